//! The two traits that every back end implements, and the values that pass through them.
//!
//! Validation, geometry and the OpenMP set-up happen once, in `launch`. A back end trusts what it
//! is given and reports only what its driver says.

pub mod amd;
pub mod cuda;
mod device_info;
mod diagnosis;
pub mod emu;
#[cfg(feature = "hip")]
pub mod hip;
pub mod hsa;
mod linux;
pub mod select;

pub use device_info::DeviceInfo;
pub use diagnosis::{Diagnosis, Severity, Unavailable};

use crate::arch::Vendor;
use crate::arch::tensor_map::{self, TensorMap};
use crate::emulator::TracedWave;
use crate::finding::{Completion, Leads};
use crate::image::{Image, Kernel};
use crate::watchdog;
use anyhow::Result;
use std::path::Path;
use std::time::Duration;

pub trait Backend: Send + Sync {
    /// The prefix of its device ids: `cuda`, `hsa`, `hip` or `emu`.
    fn name(&self) -> &'static str;

    /// The one vendor whose code it runs. The emulator has devices of each.
    fn vendor(&self) -> Option<Vendor>;

    /// Why the machine has nothing for this back end, so that the emulator may stand in. `None` where it has a GPU,
    /// working or not.
    fn absence(&self) -> Option<String> {
        None
    }

    /// Whether HIP's runtime loads and launches the kernels. It runs their constructors and serves their calls itself.
    fn uses_hip_runtime(&self) -> bool {
        false
    }

    /// At least one device, or the reason why there is none. Creates no context.
    fn devices(&self) -> Result<Vec<DeviceInfo>, Unavailable>;

    /// Why GPUs that the machine has are missing from a list of [`Backend::devices`] that is not empty.
    fn passed_over(&self) -> Option<Unavailable> {
        None
    }

    /// What is wrong on this machine, given the error from [`Backend::devices`] if there was one.
    fn diagnose(&self, failure: Option<&Unavailable>) -> Vec<Diagnosis> {
        Vec::from_iter(failure.map(|why| Diagnosis::new(Severity::Note, why.clone())))
    }

    /// Keeps these addresses free for `Device::allocate_at`, ahead of [`Backend::open`]. False if something of
    /// this process is in their way, which need not be so in a new one.
    fn reserve(&self, _regions: &[Region]) -> bool {
        true
    }

    /// Opens one of [`Backend::devices`].
    fn open(&self, device: &DeviceInfo) -> Result<Box<dyn Device>>;
}

/// Opens a real GPU within the watchdog's time limit.
fn opening<D: Device + 'static>(
    device: &DeviceInfo,
    open: impl FnOnce() -> Result<D>,
) -> Result<Box<dyn Device>> {
    let doing = format!("opening {}", device.id);
    Ok(Box::new(watchdog::limited(&doing, open)?))
}

/// An open device. Dropping it frees nothing on a real GPU: teardown can wait forever on a hung
/// kernel, and the end of the process releases everything.
pub trait Device {
    fn load(&mut self, image: &Image) -> Result<ModuleId>;

    fn kernel(&mut self, module: ModuleId, kernel: &Kernel) -> Result<LoadedKernel>;

    /// A device variable, or `None` if the image exports none of that name.
    fn global(&mut self, module: ModuleId, name: &str) -> Result<Option<Region>>;

    /// All of the module's variables, which are put back between launches.
    fn variables(&mut self, module: ModuleId, image: &Image) -> Result<Vec<Region>> {
        let found = image
            .variables()
            .map(|variable| self.global(module, variable.name));
        found.filter_map(Result::transpose).collect()
    }

    /// Puts back whatever launches changed in the module that [`Device::variables`] does not list.
    /// Addresses from [`Device::global`] may not hold after it.
    fn reset(&mut self, _module: ModuleId) -> Result<()> {
        Ok(())
    }

    /// Frees what the module's kernels have allocated with `malloc`, unless the driver keeps that heap.
    fn clear_heap(&mut self, _module: ModuleId) {}

    /// Device memory with unspecified contents. `bytes` is not 0. `label` names it in findings.
    /// Running out of memory is an error of kind `Refused`.
    fn allocate(&mut self, bytes: u64, label: &str) -> Result<Region>;

    /// As [`Device::allocate`], but with [`ISOLATION_BYTES`] of unmapped addresses on each
    /// side, so that an overrun faults. The region is all that is mapped: `bytes` rounded up to the
    /// driver's granule. `None` where the driver has no virtual memory calls.
    fn allocate_isolated(&mut self, _bytes: u64, _label: &str) -> Result<Option<Region>> {
        Ok(None)
    }

    /// What the address and the size that [`Device::allocate_at`] gets are multiples of.
    fn granule(&self) -> u64 {
        1
    }

    /// As [`Device::allocate`], at these very addresses. False if the device cannot give them.
    fn allocate_at(&mut self, _region: Region, _label: &str) -> Result<bool> {
        Ok(false)
    }

    /// The same in the host's memory, for the device to reach.
    fn allocate_on_host_at(&mut self, _region: Region) -> Result<bool> {
        Ok(false)
    }

    /// Frees what any way of allocating gave.
    fn free(&mut self, region: Region) -> Result<()>;

    /// Callers move large buffers in pieces of at most [`TRANSFER_BYTES`].
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()>;

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()>;

    /// The region itself, if it is ordinary host memory. Threads can then fill and examine it in place.
    fn host_bytes(&mut self, _region: Region) -> Option<&mut [u8]> {
        None
    }

    /// Says that whatever the region holds now is no data, for a device that can find uses of it.
    fn mark_unfilled(&mut self, _region: Region, _label: &str) -> Result<()> {
        Ok(())
    }

    /// The bytes that a kernel takes for a map that has passed its check. A driver makes its own.
    fn encode_tensor_map(&mut self, map: &TensorMap) -> Result<[u8; tensor_map::BYTES]> {
        Ok(map.encode())
    }

    /// Copies between two allocations of this device.
    fn copy(&mut self, from: Region, to: u64) -> Result<()>;

    /// Runs the kernel and waits for it, at most for its time limit.
    fn launch(&mut self, launch: &Launch) -> Result<Completion>;

    /// As [`Device::launch`], with the time between the kernel's start and end on the device's own
    /// clock if it finished. The same launch must have finished once through [`Device::launch`].
    /// The emulator has no such clock and gives an error.
    fn time(&mut self, launch: &Launch, cache: Cache) -> Result<(Completion, Option<Duration>)>;

    /// False once a kernel or a copy has faulted, hung or been lost by the driver, after which
    /// this process must not use the device again, not even to free memory.
    fn is_usable(&self) -> bool;

    /// What is holding the GPU's clocks down right now, where the driver tells.
    fn throttling(&mut self) -> Option<String> {
        None
    }
}

/// The largest piece that one [`Device::write`] or [`Device::read`] is asked to move.
pub const TRANSFER_BYTES: usize = crate::data::parallel::PIECE_BYTES;

/// As far as a 32-bit index into 4-byte elements can reach.
pub const ISOLATION_BYTES: u64 = 16 << 30;

/// An index that only the device which gave it out can interpret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModuleId(pub usize);

/// A kernel on a device, with the figures that only loading settles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadedKernel {
    /// Only the device which gave it out can interpret it.
    pub handle: u64,
    pub static_shared: u64,
    pub max_threads: u32,
    pub registers: Option<u32>,
}

/// A range of device addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub address: u64,
    pub bytes: u64,
}

impl Region {
    pub fn end(self) -> u64 {
        self.address + self.bytes
    }

    pub fn contains(self, other: Self) -> bool {
        self.address <= other.address && other.end() <= self.end()
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.address < other.end() && other.address < self.end()
    }
}

/// The regions, which must rise, rounded outward to multiples of `unit`. Those that then overlap are joined.
pub fn spans(regions: &[Region], unit: u64) -> Vec<Region> {
    let mut spans: Vec<Region> = Vec::new();
    for region in regions {
        let (address, end) = (
            region.address / unit * unit,
            region.end().next_multiple_of(unit),
        );
        match spans.last_mut() {
            Some(last) if address < last.end() => last.bytes = end - last.address,
            _ => spans.push(Region {
                address,
                bytes: end - address,
            }),
        }
    }
    spans
}

/// One validated launch.
#[derive(Clone, Debug)]
pub struct Launch<'a> {
    pub kernel: &'a Kernel,
    /// What the user named to get the kernel. Its source may lie beside that.
    pub file: Option<&'a Path>,
    pub loaded: LoadedKernel,
    /// In groups.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub cooperative: bool,
    /// Bytes per group after the static ones.
    pub dynamic_shared: u32,
    /// Bytes per thread for a kernel with a dynamic call stack; `None` leaves the default.
    pub stack_bytes: Option<u32>,
    /// Bytes for device-side `malloc`, where the driver provides it; `None` leaves the default.
    pub heap_bytes: Option<u64>,
    pub attributes: Attributes,
    /// The explicit parameters, each at its offset. The back end adds the hidden ones.
    pub arguments: &'a [u8],
    pub timeout: Option<Duration>,
    pub emulation: Emulation,
    /// The [`Completion::leads`] of the last run, if this launch repeats it.
    pub leads: Option<&'a Leads>,
}

/// What a program may set for a launch, with the driver's own numbers. All but `threads` are NVIDIA's.
/// `None` leaves the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Attributes {
    pub max_dyn_shared: Option<u32>,
    /// The percentage of the L1 cache that is to be shared memory.
    pub carve_out: Option<u32>,
    /// A `CUclusterSchedulingPolicy`.
    pub cluster_policy: Option<u32>,
    /// The bytes of the context's heap for `malloc`.
    pub heap: Option<u64>,
    /// AMD's grid in threads, if it ends within a group.
    pub threads: Option<[u32; 3]>,
}

impl Attributes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Settings that only the emulator acts on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Emulation {
    /// Host threads; `None` uses every core.
    pub jobs: Option<std::num::NonZeroUsize>,
    /// Also look for races, missing waits and uses of unwritten values.
    pub check: bool,
    pub profile: bool,
    /// Only a device's first launch that asks for it is traced.
    pub trace: Option<TracedWave>,
    /// Whether Ctrl-C stops the launch, in place of the process.
    pub is_interruptible: bool,
    /// Called now and then during a long run, with the groups finished and the groups in all.
    pub progress: Option<fn(u64, u64)>,
}

/// The state of the GPU's last-level cache when a timed kernel starts.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Cache {
    /// Evicted before the timed span.
    Cold,
    /// Left as earlier work left it.
    Warm,
}
