//! The flags of `info`.

use super::values;
use crate::backends::select::Selector;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args, Debug)]
#[command(
    about = "Show what each GPU offers: warp size, teams, shared memory and the rest",
    after_help = "Examples:
  offload info                                       a table for each GPU
  offload info -d gpu --get shared_memory_per_group  one bare value for each GPU
  offload info -d emu:gfx1030                        what the emulator offers as that target
  srun offload info --json | offload info --from -   which nodes differ from the rest"
)]
pub struct InfoArgs {
    /// Only this device: cuda:0, hsa:1, a PCI address, a UUID, gpu, emu, emu:sm_90 or emu:gfx1030
    #[arg(short, long, value_name = "DEVICE")]
    pub device: Option<Selector>,

    /// Print only this field, named as in the JSON, on one line for each device
    #[arg(long, value_name = "FIELD")]
    pub get: Option<String>,

    /// Compare the hosts in saved `info --json` output instead of asking this one; - is standard input
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "timeout")]
    pub from: Vec<PathBuf>,

    /// Give up on a driver that has not answered by then; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    #[arg(value_parser = values::seconds, allow_negative_numbers = true)]
    pub timeout: Duration,
}
