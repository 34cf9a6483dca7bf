//! The flags that `bench` adds to those of `run`.

use super::run::RunArgs;
use super::values;
use crate::backends::Cache;
use clap::{ValueHint, value_parser};
use std::path::PathBuf;
use std::time::Duration;

const EXAMPLES: &str = "\
Examples:
  offload bench saxpy.cubin i32=1048576 f32=2 x:1048576xf32=normal y:1048576xf32=0 --grid 8192 --bytes 12MiB
  offload bench scan.cubin out:65536xi32 --grid 132 --block {B} --sweep B=64,128,256,512 --csv
  offload bench new.cubin out:65536xi32 --grid 132 --against old.cubin
  offload bench new.cubin out:65536xi32 --grid 132 --baseline old.json --max-slowdown 3%

The kernel is run and checked once before it is timed. Clocks are never changed, and the
emulator is never timed. With --against, both sides are timed in turns.";

#[derive(clap::Args, Debug)]
#[command(about = "Time a kernel on a real GPU", long_about = None, after_help = EXAMPLES)]
pub struct BenchArgs {
    #[command(flatten)]
    pub run: RunArgs,

    #[command(flatten)]
    pub timing: TimingArgs,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Timing")]
pub struct TimingArgs {
    /// The state of the last-level cache when each sample starts [default: cold]
    #[arg(long, value_enum)]
    pub cache: Option<Cache>,

    /// Take exactly this many samples [default: until the median is stable]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(TimingArgs::MAX_SAMPLES)))]
    #[arg(allow_negative_numbers = true)]
    pub samples: Option<u32>,

    /// Stop sampling after this long, stable or not [default: 2]
    #[arg(long, value_name = "SECONDS")]
    #[arg(value_parser = values::seconds, conflicts_with = "samples", allow_negative_numbers = true)]
    pub max_time: Option<Duration>,

    /// Bytes that one launch reads and writes, to get a bandwidth
    #[arg(long, value_name = "BYTES", allow_negative_numbers = true)]
    pub bytes: Option<String>,

    /// Operations that one launch does, such as 2e9, to get a rate
    #[arg(
        long,
        visible_alias = "flops",
        value_name = "N",
        allow_negative_numbers = true
    )]
    pub ops: Option<String>,

    /// Exit 1 when slower than this saved output of `bench --json`
    #[arg(long, value_name = "OLD.json", value_hint = ValueHint::FilePath)]
    pub baseline: Option<PathBuf>,

    /// How much slower than --baseline may pass. A slowdown within the noise passes too
    #[arg(
        long,
        value_name = "PERCENT",
        default_value = "3%",
        requires = "baseline"
    )]
    #[arg(value_parser = percentage, allow_hyphen_values = true)]
    pub max_slowdown: f64,

    /// Print CSV: a header, and a row for each point
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
}

impl TimingArgs {
    pub const MAX_SAMPLES: u32 = 1_000_000;
    pub const DEFAULT_MAX_TIME: Duration = Duration::from_secs(2);
}

/// Gives a fraction. The sign is required, since a bare 0.5 could mean either.
fn percentage(text: &str) -> Result<f64, String> {
    let percent =
        (text.strip_suffix('%')).and_then(|number| values::non_negative(number.trim_end()).ok());
    let fraction = percent.map(|percent| percent / 100.0);
    fraction.ok_or_else(|| format!("`{text}` is not a percentage from 0 up, such as 3% or 0.5%"))
}
