//! The command line. Shell completions and man pages are made from these declarations.

pub mod doctor;
pub mod info;
pub mod inspect;
pub mod values;

use clap::{Parser, Subcommand};

/// Which of the installed binaries is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Offload,
    Info,
    Run,
}

#[derive(Parser, Debug)]
#[command(name = "offload", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Print exactly one JSON document on standard output, on failure too
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand, Debug)]
pub enum Command {
    Info(info::InfoArgs),
    Inspect(inspect::InspectArgs),
    Doctor(doctor::DoctorArgs),
}
