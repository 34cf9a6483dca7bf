//! The flags of `inspect`.

#[derive(clap::Args, Debug)]
pub struct InspectArgs {}
