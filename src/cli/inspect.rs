//! The flags of `inspect`.

use super::values;
use crate::arch::Target;
use crate::backends::select::Selector;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  offload inspect saxpy.hsaco                        kernels, and a `run` line for each
  offload inspect libfoo.so --images                 which targets a library ships
  offload inspect libfoo.so -k gemm --arch sm_90 --block 256 --dyn-shared 48KiB
  offload inspect app -k producer -k consumer --together --block 256
  offload inspect install/ --require sm_90,gfx942    exits 1 if a file lacks one
  offload inspect new.so --baseline old.so --no-spills";

#[derive(clap::Args, Debug)]
#[command(
    about = "Show what a file holds and whether its kernels fit; needs no GPU",
    after_help = EXAMPLES,
    group = clap::ArgGroup::new("demanded").args(["require", "device"]).multiple(true)
)]
pub struct InspectArgs {
    /// Device images, programs, libraries, objects, archives, or directories of them; launch files and recordings
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,

    /// Only kernels with this symbol, demangled name or part of one; may be repeated
    #[arg(short, long = "kernel", value_name = "NAME")]
    pub kernels: Vec<String>,

    /// Only images built for these targets, such as sm_90 or gfx90a:xnack-
    #[arg(long, value_name = "TARGETS", value_delimiter = ',')]
    pub arch: Vec<Target>,

    /// List only the images; their kernels are left unread unless a gate needs them
    #[arg(long, conflicts_with_all = [
        "kernels", "block", "dyn_shared", "together", "fits", "max_registers", "max_shared",
        "max_private", "max_spills", "no_spills", "min_occupancy", "baseline", "verbose",
    ])]
    pub images: bool,

    /// Give everything a table row, however many rows that makes
    #[arg(long)]
    pub all: bool,

    /// Describe every kernel in full, however many there are
    #[arg(short, long)]
    pub verbose: bool,

    /// Write each listed image to a file in DIR
    #[arg(long, value_name = "DIR")]
    pub extract: Option<PathBuf>,

    /// Threads per group, for occupancy; give one in all, or one for each -k
    #[arg(long, value_name = "X[,Y,Z]", value_parser = values::dimensions, help_heading = "Fit")]
    pub block: Vec<[u32; 3]>,

    /// Dynamic shared bytes per group; one in all, or one for each -k [default: Triton's]
    #[arg(long, value_name = "BYTES", value_parser = values::size, allow_hyphen_values = true, help_heading = "Fit")]
    pub dyn_shared: Vec<u64>,

    /// Fail unless a group of each kernel can be resident on one compute unit at once
    #[arg(long, help_heading = "Fit")]
    pub together: bool,

    /// Fail unless the kernels' shared memory fits these targets, whatever they were built for
    #[arg(
        long,
        value_name = "TARGETS",
        value_delimiter = ',',
        help_heading = "Fit"
    )]
    pub fits: Vec<Target>,

    /// Fail unless every kernel has native code that runs on, and fits, each of these targets
    #[arg(
        long,
        value_name = "TARGETS",
        value_delimiter = ',',
        help_heading = "Gates"
    )]
    pub require: Vec<Target>,

    /// As --require for a device of this machine, such as cuda:0, with the limit that it reports
    #[arg(short, long, value_name = "DEVICE", help_heading = "Gates")]
    pub device: Option<Selector>,

    /// Let a file in which only some kernels have the target satisfy --require or --device
    #[arg(long, requires = "demanded", help_heading = "Gates")]
    pub allow_partial: bool,

    /// Let PTX that the driver would compile satisfy --require
    #[arg(long, requires = "require", help_heading = "Gates")]
    pub allow_ptx: bool,

    /// Fail if a kernel uses more registers per thread
    #[arg(long, value_name = "N", help_heading = "Gates")]
    pub max_registers: Option<u64>,

    /// Fail if a kernel uses more shared memory per group, static and dynamic together
    #[arg(long, value_name = "BYTES", value_parser = values::size, help_heading = "Gates")]
    pub max_shared: Option<u64>,

    /// Fail if a kernel uses more private (scratch) memory per thread
    #[arg(long, value_name = "BYTES", value_parser = values::size, help_heading = "Gates")]
    pub max_private: Option<u64>,

    /// Fail if a kernel has more spills, and more than it had in the baseline
    #[arg(long, value_name = "N", help_heading = "Gates")]
    pub max_spills: Option<u64>,

    /// The same as --max-spills 0
    #[arg(long, conflicts_with = "max_spills", help_heading = "Gates")]
    pub no_spills: bool,

    /// Fail if a kernel fills less of a compute unit's warp slots, such as 50%
    #[arg(long, value_name = "PERCENT", value_parser = percent, help_heading = "Gates")]
    pub min_occupancy: Option<f64>,

    /// An older build to compare each kernel with
    #[arg(long, value_name = "PATH", help_heading = "Gates")]
    pub baseline: Option<PathBuf>,

    /// Fail if a kernel has lower occupancy or more spills than in the baseline
    #[arg(long, requires = "baseline", help_heading = "Gates")]
    pub no_regressions: bool,
}

fn percent(text: &str) -> Result<f64, String> {
    let number: f64 = (text
        .strip_suffix('%')
        .unwrap_or(text)
        .trim_end()
        .parse()
        .ok())
    .filter(|number| (0.0..=100.0).contains(number))
    .ok_or_else(|| format!("`{text}` is not a percentage from 0 to 100"))?;
    if number > 0.0 && number <= 1.0 && !text.ends_with('%') {
        let as_fraction = (number * 1e8).round() / 1e6;
        return Err(format!(
            "`{text}` could be a fraction or a percentage: write {as_fraction}% or {number}%"
        ));
    }
    Ok(number)
}
