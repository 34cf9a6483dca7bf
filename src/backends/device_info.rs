//! What a device offers, as a plain value.

use crate::arch::{Rank, Vendor};
use crate::image::{Binary, Entry};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const NEEDS_PTX: &str = "the emulator runs NVIDIA's PTX, and a cubin holds only machine code. For PTX, build with \
    `nvcc -ptx`, or keep it in the program with `-gencode arch=compute_90,code=compute_90`. Triton and inductor leave \
    it in their caches, XLA can dump it, and CuPy uses it with CUPY_COMPILE_WITH_PTX=1. A recording takes it with \
    --with";

/// Sizes are bytes, and `None` means that the driver did not say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// What `--device` takes: `cuda:0`, `hsa:1`, `emu:gfx90a`.
    pub id: String,
    pub backend: String,
    /// Reports list such devices apart, so it is no key of theirs.
    #[serde(skip)]
    pub emulated: bool,
    pub vendor: Vendor,
    /// The runtime's number for the device, after the `*_VISIBLE_DEVICES` variables.
    pub index: u32,
    pub name: String,
    /// `gfx90a`, `sm_90`.
    pub arch: String,
    /// The architecture with its features: `gfx90a:sramecc+:xnack-`.
    pub target: String,
    /// `0000:3b:00.0`.
    pub pci_address: Option<String>,
    pub uuid: Option<String>,
    pub warp_size: u32,
    pub compute_units: u32,
    pub max_warps_per_unit: Option<u32>,
    pub max_threads_per_group: u32,
    pub max_block: [u32; 3],
    /// Groups along each axis when a group has one thread.
    pub max_grid: [u32; 3],
    /// Threads along each axis, where the vendor limits those too.
    pub max_grid_threads: Option<[u32; 3]>,
    /// Groups along x at the largest group size.
    pub max_teams: u32,
    /// What OpenMP launches when nothing says how many.
    pub default_teams: u32,
    /// The true maximum.
    pub shared_memory_per_group: u64,
    /// The maximum without opting in.
    pub shared_memory_per_group_default: u64,
    pub global_memory: Option<u64>,
    /// The rate of the clock that device code reads for wall time.
    pub timer_hz: Option<u64>,
    pub cooperative_launch: bool,
    pub cluster_launch: bool,
    /// Facts that only some vendors give. A key ends in its unit, if it has one: `_bytes`, `_mhz`.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl DeviceInfo {
    pub fn is_emulated(&self) -> bool {
        self.emulated
    }

    /// How well one of the binary's images suits this device, or why it does not.
    pub fn runs(&self, binary: &Binary, entry: &Entry) -> Result<Rank, String> {
        if self.emulated && binary.lacks_ptx_for(entry) {
            return Err(NEEDS_PTX.into());
        }
        entry.runs_on(&self.target.parse()?)
    }
}
