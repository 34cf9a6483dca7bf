//! The flags of `record`.

use super::values;
use clap::ValueHint;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

const EXAMPLES: &str = "\
Examples:
  offload record --list -- python train.py            which kernels ran, how often, with what geometry
  offload record -k nvjet -o gemm -- python train.py  the first launch of a kernel
  offload record -k RadixSort --count 6 -o sort -- ./a.out
  offload run gemm                                    replay it, and compare with what the program got

The report goes to standard error, so the program keeps its standard output. With --json they change places.
A program that fails gives its own exit code. Otherwise: 0 recorded, and the replay matched; 1 the replay
differed or showed nothing; 2 nothing was recorded; 3, 4 and 124 as for `run`, from the replay.";

#[derive(clap::Args, Debug)]
#[command(about = "Take a launch out of a running program, for `run` and `bench`", after_help = EXAMPLES)]
pub struct RecordArgs {
    /// The folder to write. An earlier recording there is replaced once the new one is whole
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath, required_unless_present = "list")]
    pub output: Option<PathBuf>,

    /// Record nothing, and list the kernels that the program launches
    #[arg(long, conflicts_with_all = ["output", "nth", "count", "max_size", "timeout"])]
    pub list: bool,

    /// The kernel's symbol, demangled name, or a part of one; may be repeated [default: every kernel]
    #[arg(short, long, value_name = "NAME")]
    pub kernel: Vec<String>,

    /// Start at this one of the matching launches, counting from 1
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = values::whole_number(1, u64::MAX), allow_negative_numbers = true)]
    pub nth: u64,

    /// Record up to this many matching launches, over shared buffers
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = values::whole_number(1, u64::MAX), allow_negative_numbers = true)]
    pub count: u64,

    /// The most device memory that the recording may hold, before compression [default: 4GiB]
    #[arg(long, value_name = "BYTES", value_parser = values::size, allow_negative_numbers = true)]
    pub max_size: Option<u64>,

    /// Seconds to wait for a recorded kernel, and for the work before it; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value = "20")]
    #[arg(value_parser = values::seconds, allow_negative_numbers = true)]
    pub timeout: Duration,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}
