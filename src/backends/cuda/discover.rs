//! Reads a device's attributes, which needs no context.

use super::NAME;
use super::api::{CallResult, Driver};
use crate::arch::{Vendor, nvidia};
use crate::backends::DeviceInfo;
use Reading::{Flag, Kilohertz, Number};
use serde_json::{Map, Value, json};
use std::ffi::c_int;

/// Values of `CUdevice_attribute`.
mod attribute {
    pub const MAX_THREADS_PER_BLOCK: i32 = 1;
    pub const MAX_BLOCK: [i32; 3] = [2, 3, 4];
    pub const MAX_GRID: [i32; 3] = [5, 6, 7];
    pub const SHARED_PER_BLOCK: i32 = 8;
    pub const WARP_SIZE: i32 = 10;
    pub const MULTIPROCESSORS: i32 = 16;
    pub const COMPUTE_MODE: i32 = 20;
    pub const PCI_DOMAIN_BUS_DEVICE: [i32; 3] = [50, 33, 34];
    pub const MEMORY_CLOCK_KHZ: i32 = 36;
    pub const MEMORY_BUS_BITS: i32 = 37;
    pub const THREADS_PER_UNIT: i32 = 39;
    pub const COMPUTE_CAPABILITY: [i32; 2] = [75, 76];
    pub const COOPERATIVE_LAUNCH: i32 = 95;
    pub const SHARED_PER_BLOCK_OPT_IN: i32 = 97;
    pub const VIRTUAL_MEMORY: i32 = 102;
    pub const CLUSTER_LAUNCH: i32 = 120;
    pub const SHARED_PER_BLOCK_OVERSIZED: i32 = 150;
}

#[derive(Clone, Copy)]
enum Reading {
    Number,
    Flag,
    /// Shown in megahertz.
    Kilohertz,
}

/// JSON key, `CUdevice_attribute`, and how to read it.
const DETAILS: &[(&str, c_int, Reading)] = &[
    ("shared_memory_per_unit_bytes", 81, Number),
    ("shared_memory_reserved_per_group_bytes", 111, Number),
    ("constant_memory_bytes", 9, Number),
    ("l2_cache_bytes", 38, Number),
    ("l2_persisting_max_bytes", 108, Number),
    ("registers_per_group", 12, Number),
    ("registers_per_unit", 82, Number),
    ("max_threads_per_unit", attribute::THREADS_PER_UNIT, Number),
    ("max_groups_per_unit", 106, Number),
    ("clock_mhz", 13, Kilohertz),
    ("memory_clock_mhz", attribute::MEMORY_CLOCK_KHZ, Kilohertz),
    ("memory_bus_bits", attribute::MEMORY_BUS_BITS, Number),
    ("max_pitch_bytes", 11, Number),
    ("texture_alignment_bytes", 14, Number),
    ("f32_to_f64_speed_ratio", 87, Number),
    ("copy_engines", 40, Number),
    ("concurrent_kernels", 31, Flag),
    ("kernel_time_limit", 17, Flag),
    ("compute_preemption", 90, Flag),
    ("ecc", 32, Flag),
    ("integrated", 18, Flag),
    ("maps_host_memory", 19, Flag),
    ("unified_addressing", 41, Flag),
    ("managed_memory", 83, Flag),
    ("concurrent_managed_access", 89, Flag),
    ("pageable_memory_access", 88, Flag),
    ("host_native_atomics", 86, Flag),
    ("multi_gpu_board", 84, Flag),
];

pub fn devices(driver: &Driver) -> CallResult<Vec<DeviceInfo>> {
    (0..driver.cuDeviceGetCount()? as u32)
        .map(|index| Gpu::get(driver, index)?.describe(index))
        .collect()
}

pub struct Gpu<'a> {
    driver: &'a Driver,
    pub handle: c_int,
}

impl<'a> Gpu<'a> {
    pub fn get(driver: &'a Driver, index: u32) -> CallResult<Self> {
        let handle = driver.cuDeviceGet(index as c_int)?;
        Ok(Self { driver, handle })
    }

    fn attribute(&self, number: c_int) -> CallResult<u32> {
        Ok(self.driver.cuDeviceGetAttribute(number, self.handle)? as u32)
    }

    fn has(&self, number: c_int) -> bool {
        self.attribute(number).is_ok_and(|value| value != 0)
    }

    pub fn has_virtual_memory(&self) -> bool {
        self.has(attribute::VIRTUAL_MEMORY)
    }

    /// The most shared memory that a function's attribute can allow a group; 0 with no opt-in.
    pub fn opt_in_shared(&self) -> u32 {
        self.attribute(attribute::SHARED_PER_BLOCK_OPT_IN)
            .unwrap_or(0)
    }

    fn attributes<const N: usize>(&self, numbers: [c_int; N]) -> CallResult<[u32; N]> {
        let mut values = [0; N];
        for (value, number) in values.iter_mut().zip(numbers) {
            *value = self.attribute(number)?;
        }
        Ok(values)
    }

    fn describe(&self, index: u32) -> CallResult<DeviceInfo> {
        let [major, minor] = self.attributes(attribute::COMPUTE_CAPABILITY)?;
        let arch = format!("sm_{major}{minor}");
        let warp_size = self.attribute(attribute::WARP_SIZE)?;
        let max_grid = self.attributes(attribute::MAX_GRID)?;
        let default_shared = self.attribute(attribute::SHARED_PER_BLOCK)?;
        // Oversized shared memory takes the place of nearly all the L1 cache, from sm_107 on.
        let oversized_shared = self
            .attribute(attribute::SHARED_PER_BLOCK_OVERSIZED)
            .unwrap_or(0);
        let most_shared = default_shared
            .max(self.opt_in_shared())
            .max(oversized_shared);
        let pci = self.attributes(attribute::PCI_DOMAIN_BUS_DEVICE).ok();
        let memory = self.driver.cuDeviceTotalMem_v2(self.handle);
        Ok(DeviceInfo {
            id: format!("{NAME}:{index}"),
            backend: NAME.into(),
            emulated: false,
            vendor: Vendor::Nvidia,
            index,
            name: self.driver.name_of(self.handle)?,
            target: arch.clone(),
            arch,
            pci_address: pci
                .map(|[domain, bus, slot]| format!("{domain:04x}:{bus:02x}:{slot:02x}.0")),
            uuid: self.uuid(),
            warp_size,
            compute_units: self.attribute(attribute::MULTIPROCESSORS)?,
            max_warps_per_unit: (self.attribute(attribute::THREADS_PER_UNIT).ok())
                .and_then(|threads| threads.checked_div(warp_size)),
            max_threads_per_group: self.attribute(attribute::MAX_THREADS_PER_BLOCK)?,
            max_block: self.attributes(attribute::MAX_BLOCK)?,
            max_grid,
            max_grid_threads: None,
            max_teams: max_grid[0],
            default_teams: nvidia::OPENMP_DEFAULT_TEAMS,
            shared_memory_per_group: most_shared.into(),
            shared_memory_per_group_default: default_shared.into(),
            global_memory: memory.ok().map(|bytes| bytes as u64),
            timer_hz: Some(nvidia::TIMER_HZ),
            cooperative_launch: self.has(attribute::COOPERATIVE_LAUNCH),
            cluster_launch: self.has(attribute::CLUSTER_LAUNCH),
            details: self.details(),
        })
    }

    /// As `nvidia-smi -L` prints it. On a MIG instance the first call names the whole GPU and the
    /// second the instance.
    fn uuid(&self) -> Option<String> {
        let whole = self.driver.cuDeviceGetUuid(self.handle).ok();
        let own = self.driver.cuDeviceGetUuid_v2(self.handle).ok();
        let is_instance = matches!((whole, own), (Some(whole), Some(own)) if whole != own);
        let hex = format!("{:032x}", u128::from_be_bytes(own.or(whole)?));
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]);
        let prefix = if is_instance { "MIG" } else { "GPU" };
        Some(format!("{prefix}-{}", groups.join("-")))
    }

    fn details(&self) -> Map<String, Value> {
        let mut details = Map::new();
        for &(key, number, reading) in DETAILS {
            let value = self.attribute(number).ok().map(|value| match reading {
                Number => json!(value),
                Flag => json!(value != 0),
                Kilohertz => json!(value / 1000),
            });
            details.insert(key.into(), json!(value));
        }
        // Two transfers a clock.
        let bandwidth = self
            .attributes([attribute::MEMORY_CLOCK_KHZ, attribute::MEMORY_BUS_BITS])
            .map(|[khz, bits]| u64::from(khz) * 1000 * 2 * u64::from(bits / 8));
        details.insert(
            "memory_bandwidth_bytes_per_second".into(),
            json!(bandwidth.ok()),
        );
        let mode = match self.attribute(attribute::COMPUTE_MODE) {
            Ok(0) => Some("default"),
            Ok(2) => Some("prohibited"),
            Ok(3) => Some("exclusive process"),
            _ => None,
        };
        details.insert("compute_mode".into(), json!(mode));
        let version = (self.driver.cuDriverGetVersion())
            .map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
        details.insert("cuda_version".into(), json!(version.ok()));
        details
    }
}
