//! The processors that the emulator offers as devices.

use super::NAME;
use crate::arch::{Unit, Usage, Vendor, nvidia};
use crate::backends::DeviceInfo;
use crate::backends::linux::host_memory;
use crate::emulator::{self, MAX_THREADS_PER_GROUP};
use serde_json::Map;

/// What the real-time clock of AMD's GPUs counts in a second. The emulator's counts instructions.
const AMD_TIMER_HZ: u64 = 100_000_000;
/// PTX for a processor before this one runs on it, as it would on a GPU.
const OLDEST_SM: u32 = 50;

/// The compute units of a large part built on each processor.
fn compute_units(processor: &str) -> u32 {
    match processor {
        "gfx942" => 304,
        "gfx950" => 256,
        "gfx908" => 120,
        "gfx90a" => 110,
        "gfx1100" => 96,
        "gfx1030" => 80,
        "gfx900" | "gfx906" | "gfx1201" => 64,
        "gfx1101" => 60,
        "gfx1010" | "gfx1011" | "gfx1013" | "gfx1031" | "gfx1151" => 40,
        "gfx1032" | "gfx1102" | "gfx1200" => 32,
        "gfx904" | "gfx1012" => 24,
        "gfx1034" | "gfx1150" => 16,
        "gfx902" | "gfx1035" | "gfx1103" => 12,
        "gfx909" | "gfx1036" | "gfx1153" => 4,
        "sm_120" => 188,
        "sm_100" | "sm_103" | "sm_107" => 148,
        "sm_89" => 142,
        "sm_90" => 132,
        "sm_80" => 108,
        "sm_86" => 84,
        "sm_70" => 80,
        "sm_75" => 72,
        "sm_60" => 56,
        "sm_121" => 48,
        "sm_61" => 30,
        "sm_52" => 24,
        "sm_101" | "sm_110" => 20,
        "sm_87" => 16,
        "sm_50" => 5,
        "sm_53" | "sm_62" => 2,
        _ => 8,
    }
}

/// Each vendor's go from old to new, so the first that runs an image is the one that the image names.
pub fn devices() -> Vec<DeviceInfo> {
    let memory = host_memory();
    let amd = emulator::processors().map(String::from);
    let nvidia = nvidia::listed().filter(|&sm| sm >= OLDEST_SM);
    let processors =
        (amd.map(|name| (name, None))).chain(nvidia.map(|sm| (format!("sm_{sm}"), Some(sm))));
    let describe = |((processor, sm), index): ((String, Option<u32>), u32)| {
        let unit = Unit::of(&processor, &Usage::default())?;
        let device = DeviceInfo {
            id: format!("{NAME}:{processor}"),
            backend: NAME.to_owned(),
            emulated: true,
            vendor: Vendor::Amd,
            index,
            name: format!("emulated {processor}"),
            arch: processor.clone(),
            target: processor.clone(),
            pci_address: None,
            uuid: None,
            warp_size: unit.warp_size,
            compute_units: compute_units(&processor),
            max_warps_per_unit: Some(32),
            max_threads_per_group: MAX_THREADS_PER_GROUP,
            max_block: [MAX_THREADS_PER_GROUP; 3],
            max_grid: [u32::MAX; 3],
            max_grid_threads: Some([u32::MAX; 3]),
            max_teams: u32::MAX / MAX_THREADS_PER_GROUP,
            default_teams: 4 * compute_units(&processor),
            shared_memory_per_group: unit.shared_per_group,
            shared_memory_per_group_default: unit.shared_per_group,
            global_memory: Some(memory),
            timer_hz: Some(AMD_TIMER_HZ),
            cooperative_launch: true,
            cluster_launch: false,
            details: Map::new(),
        };
        Some(match sm {
            Some(sm) => with_nvidias_limits(device, sm, &unit),
            None => device,
        })
    };
    processors.zip(0..).filter_map(describe).collect()
}

/// The details have the names that the `cuda` back end gives them.
fn with_nvidias_limits(device: DeviceInfo, sm: u32, unit: &Unit) -> DeviceInfo {
    let threads = |warps: u32| u64::from(warps * unit.warp_size);
    let details = [
        ("shared_memory_per_unit_bytes", unit.shared),
        (
            "shared_memory_reserved_per_group_bytes",
            unit.shared_reserved_per_group,
        ),
        (
            "registers_per_group",
            threads(unit.registers_per_group.unwrap_or(0)),
        ),
        ("registers_per_unit", threads(unit.registers * unit.simds)),
        ("max_threads_per_unit", threads(unit.max_warps())),
        ("max_groups_per_unit", unit.max_groups.into()),
    ];
    DeviceInfo {
        vendor: Vendor::Nvidia,
        max_warps_per_unit: Some(unit.max_warps()),
        max_block: nvidia::MAX_BLOCK,
        max_grid: nvidia::MAX_GRID,
        max_grid_threads: None,
        max_teams: nvidia::MAX_GRID[0],
        default_teams: nvidia::OPENMP_DEFAULT_TEAMS,
        shared_memory_per_group_default: nvidia::DEFAULT_SHARED_BYTES,
        timer_hz: Some(nvidia::TIMER_HZ),
        cooperative_launch: sm >= 60,
        cluster_launch: sm >= 90,
        details: Map::from_iter(details.map(|(key, value)| (key.into(), value.into()))),
        ..device
    }
}
