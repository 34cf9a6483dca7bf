//! The flags of `info`.

#[derive(clap::Args, Debug)]
pub struct InfoArgs {}
