//! The flags of `run`, which `bench` shares.

use super::values;
use crate::emulator::TracedWave;
use crate::launch::{EnvironmentLayout, Fallback};
use clap::{ValueHint, value_parser};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

const ARGUMENTS: &str = "\
The kernel's arguments in order. Hidden, OpenMP and Triton ones are filled in.

  i32=1024  f32=2.5  u64=0xff       a scalar
  1024xf32  out:64x64xf16           a buffer, poisoned so that unwritten elements show
  8xf32=0  4xi32=1,2,3,4            filled; also =iota, =normal, =uniform:-1:1
  x:@x.npy  x:@in.safetensors       from a file; in safetensors or .npz, the tensor named x or the only one
  w:@in.npz:layers.0.weight         another tensor of the file
  4096xbf16=@w.bin                  raw bytes, whose count must match
  null  ptr=x+64  shared=1024       a pointer; an OpenCL __local argument
  ptrs=a,b+64,null                  a table of pointers in device memory
  tensormap=a,box=64x64             a tensor map over a buffer, for NVIDIA's TMA
  struct=f32=1.5,ptr=x  bytes=@p    by value, in C layout

Types: i8 to i64, u8 to u64, f16, bf16, f32, f64, bool, f8e4m3, f8e5m2 and their fnuz forms.
An unnamed buffer is called argN, counting from 0.";

const EXAMPLES: &str = "\
Examples:
  offload run kernel.hsaco --dyn-shared 256
  offload run saxpy.cubin i32=4096 f32=2 x:@x.npy y:4096xf32=1 --grid 32 --expect y=@want.npy
  offload run ./a.out -k main_l8 i32=1000 y:1000xf32=1 f32=2 x:1000xf32=iota --trip-count 1000
  offload run new.hsaco out:256xf32 --against old.hsaco --repeat 100
  offload run sum.toml
  offload run gemm --with faster.cubin --view bf16 --rtol 1e-2

Exit codes: 0 fine, 1 a check failed, 2 bad input or launch refused, 3 no device can run it,
4 the kernel faulted, 124 time limit.";

/// The flags that are kept as text may hold a sweep's `{NAME}`.
#[derive(clap::Args, Clone, Debug)]
#[command(about = "Launch a kernel, a launch file or a recording, and check what it did", long_about = None, after_help = EXAMPLES)]
pub struct RunArgs {
    /// A code object, cubin or PTX file, or anything that holds one: an executable, a library, a bundle. Or a
    /// launch file (.toml), or the folder of a recording
    #[arg(value_hint = ValueHint::AnyPath)]
    pub file: PathBuf,

    #[arg(value_name = "ARG")]
    #[arg(help = "The kernel's arguments, such as i32=7 out:1024xf32 x:@x.npy (see --help)", long_help = ARGUMENTS)]
    pub arguments: Vec<String>,

    /// The kernel's symbol, demangled name, or a unique part of one
    #[arg(short, long, value_name = "NAME")]
    pub kernel: Option<String>,

    /// Launch this build of the kernel in place of the one that the recording or launch file has
    #[arg(long, value_name = "IMAGE", value_hint = ValueHint::AnyPath)]
    pub with: Option<PathBuf>,

    /// cuda:0, hsa:1, hip:0, a PCI address, a UUID, gpu (any real one), emu, emu:sm_90 or emu:gfx1030
    #[arg(short, long, overrides_with = "device")]
    pub device: Option<String>,

    /// Seconds that a launch may take; 0 for no limit [default: 60]
    #[arg(long, value_name = "SECONDS")]
    #[arg(value_parser = values::seconds, allow_negative_numbers = true)]
    pub timeout: Option<Duration>,

    /// Print the plan, with how each number came about, and launch nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Run once for each value, which replaces {NAME} in the geometry, sizes, arguments and paths. Several
    /// sweeps are crossed
    #[arg(long, value_name = "NAME=A,B,C")]
    pub sweep: Vec<String>,

    #[command(flatten)]
    pub shape: ShapeArgs,

    #[command(flatten)]
    pub data: DataArgs,

    #[command(flatten)]
    pub checks: CheckArgs,

    #[command(flatten)]
    pub openmp: OpenMpArgs,
}

impl RunArgs {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Launch")]
pub struct ShapeArgs {
    /// Groups, never work-items [default: 1]
    #[arg(long, value_name = "X[,Y,Z]", allow_negative_numbers = true)]
    pub grid: Option<String>,

    /// Threads per group [default: what the kernel requires or declares as its bound, else 256 on AMD and 128
    /// on NVIDIA]
    #[arg(long, value_name = "X[,Y,Z]", allow_negative_numbers = true)]
    pub block: Option<String>,

    /// Dynamic shared memory per group: 256, 48KiB or max [default: LIBOMPTARGET_SHARED_MEMORY_SIZE for OpenMP,
    /// a Triton sidecar, else 0]
    #[arg(long, value_name = "BYTES", allow_negative_numbers = true)]
    pub dyn_shared: Option<String>,

    /// Groups per cluster (NVIDIA sm_90 and later)
    #[arg(long, value_name = "X[,Y,Z]", allow_negative_numbers = true)]
    pub cluster: Option<String>,

    /// Keep all groups resident at once, for a kernel that synchronises its grid
    #[arg(long)]
    pub cooperative: bool,

    /// Stack per thread, beyond the kernel's fixed private memory [default: LIBOMPTARGET_STACK_SIZE for OpenMP,
    /// else 16KiB for an AMD kernel that is marked as needing one, and the driver's on NVIDIA]
    #[arg(long, value_name = "BYTES", value_parser = values::size, allow_negative_numbers = true)]
    pub stack: Option<u64>,

    /// Host threads for the emulator and for data; 1 is deterministic [default: every core]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub jobs: Option<NonZeroUsize>,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Data")]
pub struct DataArgs {
    /// A named buffer that is no argument, for ptr=NAME to point to. Or new contents for a launch file's or a
    /// recording's buffer of that name
    #[arg(long, value_name = "ARG")]
    pub buffer: Vec<String>,

    /// Set a device variable to a value written as an argument is
    #[arg(long, value_name = "SYMBOL=VALUE")]
    pub global: Vec<String>,

    /// The seed of the normal and uniform fills [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub seed: Option<String>,

    /// Take a recorded buffer's bytes as a type, such as arg2=bf16 or arg2=64x64xf32. A type alone is for all that
    /// have none
    #[arg(long, value_name = "[NAME=]TYPE")]
    pub view: Vec<String>,

    /// Start a recorded output as poison, since the program may have left the right result there before
    #[arg(long, value_name = "NAME")]
    pub poison: Vec<String>,

    /// The most memory that a recording may hold [default: 4GiB]
    #[arg(long, value_name = "BYTES", value_parser = values::size, allow_negative_numbers = true)]
    pub max_size: Option<u64>,

    /// Show every element of a buffer
    #[arg(long, value_name = "NAME")]
    pub print: Vec<String>,

    /// Write a buffer to a .safetensors file, which may take several, to a .npy file, or as raw bytes
    #[arg(long, value_name = "NAME=FILE")]
    pub save: Vec<String>,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Checks")]
pub struct CheckArgs {
    /// What a buffer must hold afterwards: 0, 1,2,3, iota or @FILE. Exact unless a tolerance is given
    #[arg(long, value_name = "NAME=VALUE")]
    pub expect: Vec<String>,

    /// Compare this buffer with nothing, as for a workspace. `all` is every buffer without --expect
    #[arg(long, value_name = "NAME")]
    pub ignore: Vec<String>,

    /// Allow an error of this fraction of the expected value
    #[arg(long, value_name = "X", value_parser = values::non_negative, allow_negative_numbers = true)]
    pub rtol: Option<f64>,

    /// Allow an error of this size, on top of --rtol
    #[arg(long, value_name = "X", value_parser = values::non_negative, allow_negative_numbers = true)]
    pub atol: Option<f64>,

    /// Allow a value this many representable steps away
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub ulp: Option<u64>,

    /// Run another build or launch file, or the same one on another device, on the same inputs, and compare every buffer
    #[arg(long, value_name = "FILE|DEVICE", value_hint = ValueHint::AnyPath)]
    pub against: Option<PathBuf>,

    /// The device for the file of --against [default: as --device]
    #[arg(long, value_name = "DEVICE")]
    pub against_device: Option<String>,

    /// Launch this many times on fresh inputs, and stop at the first run that differs [default: 1]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    pub repeat: Option<u32>,

    /// On the emulator, also look for races, missing waits and uses of unwritten values
    #[arg(long)]
    pub check: bool,

    /// On the emulator, count instructions, memory traffic and bank conflicts by source line
    #[arg(long)]
    pub profile: bool,

    /// On the emulator, print each instruction of one wave with its values. GROUP may be X,Y,Z [default: 0:0]
    #[arg(long, value_name = "GROUP:WAVE", conflicts_with = "sweep")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "0:0")]
    pub trace: Option<TracedWave>,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "OpenMP")]
pub struct OpenMpArgs {
    /// The num_teams clause
    #[arg(
        long,
        value_name = "N",
        conflicts_with = "grid",
        allow_negative_numbers = true
    )]
    pub num_teams: Option<String>,

    /// The thread_limit clause
    #[arg(
        long,
        value_name = "N",
        conflicts_with = "block",
        allow_negative_numbers = true
    )]
    pub thread_limit: Option<String>,

    /// The iterations of the region's loop, from which teams and threads follow
    #[arg(
        long,
        value_name = "N",
        conflicts_with = "grid",
        allow_negative_numbers = true
    )]
    pub trip_count: Option<String>,

    /// What happens when the dynamic shared memory does not fit [default: abort]
    #[arg(long, value_name = "FALLBACK", value_enum)]
    pub dyn_shared_fallback: Option<Fallback>,

    /// The layout of the launch environment, where the image does not reveal it
    #[arg(long, value_name = "LAYOUT", value_enum)]
    pub launch_env: Option<EnvironmentLayout>,
}
