//! The flags of `doctor`.

#[derive(clap::Args, Debug)]
pub struct DoctorArgs {}
