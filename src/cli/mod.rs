//! The command line. Shell completions and man pages are made from these declarations.

pub mod bench;
pub mod doctor;
pub mod info;
pub mod inspect;
pub mod record;
pub mod run;
pub mod values;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use std::ffi::OsString;

const EXAMPLES: &str = "\
Examples:
  offload info
  offload run kernel.hsaco --dyn-shared 256
  offload inspect libfoo.so --require sm_90,gfx942
  offload bench kernel.cubin out:65536xf32 --grid 512
  offload record -k gemm -o gemm -- python train.py

`offload COMMAND --help` has more for each.";

#[derive(Parser, Debug)]
#[command(name = "offload", version, about, after_help = EXAMPLES, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args, Debug)]
pub struct OutputArgs {
    /// Print exactly one JSON document on standard output, on failure too
    #[arg(long, global = true, help_heading = "Options")]
    pub json: bool,
}

#[derive(Subcommand, Debug)]
pub enum Command {
    Info(info::InfoArgs),
    Run(run::RunArgs),
    Inspect(inspect::InspectArgs),
    Bench(bench::BenchArgs),
    Record(record::RecordArgs),
    Doctor(doctor::DoctorArgs),
    /// Print a shell's completion script for all three binaries
    #[command(
        after_help = "Examples:\n  offload completions bash > ~/.local/share/bash-completion/completions/offload"
    )]
    Completions {
        /// The shell to write for
        shell: clap_complete::Shell,
    },
}

/// Which of the installed binaries is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Offload,
    Info,
    Run,
}

impl Program {
    pub const ALL: [Self; 3] = [Self::Offload, Self::Info, Self::Run];

    pub fn command(self) -> clap::Command {
        let alone = |name| {
            clap::Command::new(name)
                .version(env!("CARGO_PKG_VERSION"))
                .max_term_width(110)
        };
        match self {
            Self::Offload => Cli::command(),
            Self::Info => {
                info::InfoArgs::augment_args(OutputArgs::augment_args(alone("offload-info")))
            }
            Self::Run => run::RunArgs::augment_args(OutputArgs::augment_args(alone("offload-run"))),
        }
    }

    pub fn parse(self, words: &[OsString]) -> Result<Cli, clap::Error> {
        let matches = self
            .command()
            .try_get_matches_from(with_trace_value(words))?;
        let command = match self {
            Self::Offload => return Cli::from_arg_matches(&matches),
            Self::Info => Command::Info(info::InfoArgs::from_arg_matches(&matches)?),
            Self::Run => Command::Run(run::RunArgs::from_arg_matches(&matches)?),
        };
        Ok(Cli {
            command,
            output: OutputArgs::from_arg_matches(&matches)?,
        })
    }
}

/// Joins `--trace` to a next word that is only numbers. Any other word there is one of the kernel's arguments.
fn with_trace_value(words: &[OsString]) -> Vec<OsString> {
    let is_wave = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_digit())
            && word.chars().all(|c| c.is_ascii_digit() || ",:".contains(c))
    };
    let mut joined: Vec<OsString> = Vec::new();
    let mut is_own = true;
    for word in words {
        // What follows `--` may be another program's command line.
        is_own &= word != "--";
        match (joined.last_mut(), word.to_str()) {
            (Some(last), Some(value)) if is_own && last == "--trace" && is_wave(value) => {
                last.push(format!("={value}"))
            }
            _ => joined.push(word.clone()),
        }
    }
    joined
}
