//! NVIDIA's multiprocessors, from the CUDA programming guide's table of compute capabilities and
//! the allocation rules in `cuda_occupancy.h`.

use super::unit::{Barriers, Unit};
use std::sync::LazyLock;

/// libomptarget's number of teams on any NVIDIA GPU.
pub const OPENMP_DEFAULT_TEAMS: u32 = 3200;
/// `%globaltimer` counts nanoseconds.
pub const TIMER_HZ: u64 = 1_000_000_000;
/// The most static shared memory that a kernel may have, and the most of both kinds without opting in.
pub const DEFAULT_SHARED_BYTES: u64 = 48 << 10;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];

/// The compute capabilities in the table, times ten.
pub fn listed() -> impl Iterator<Item = u32> {
    static LISTED: LazyLock<Vec<u32>> =
        LazyLock::new(|| (0..1000).filter(|&sm| unit(sm).is_some()).collect());
    LISTED.iter().copied()
}

pub fn unit(sm: u32) -> Option<Unit> {
    // Resident warps, resident groups, then KiB of shared memory per unit and per group.
    let (warps, max_groups, shared, shared_per_group): (u32, u32, u64, u64) = match sm {
        30 | 32 | 35 => (64, 16, 48, 48),
        37 => (64, 16, 112, 48),
        50 | 53 | 60 | 62 => (64, 32, 64, 48),
        52 | 61 => (64, 32, 96, 48),
        70 | 72 => (64, 32, 96, 96),
        75 => (32, 16, 64, 64),
        80 => (64, 32, 164, 163),
        86 => (48, 16, 100, 99),
        87 => (48, 16, 164, 163),
        89 | 120 | 121 => (48, 24, 100, 99),
        90 | 100 | 103 => (64, 32, 228, 227),
        101 | 110 => (48, 24, 228, 227),
        // Beyond 227 KiB a launch must ask for oversized shared memory.
        107 => (32, 16, 328, 327),
        _ => return None,
    };
    let simds = if sm == 60 { 2 } else { 4 };
    let registers_per_unit = if sm == 37 { 131_072 } else { 65_536 };
    let registers_per_group = if matches!(sm, 32 | 53 | 62) {
        32_768
    } else {
        65_536
    };
    Some(Unit {
        name: "SM",
        warp_size: 32,
        simds,
        warps_per_simd: warps / simds,
        max_groups,
        registers: registers_per_unit / 32 / simds,
        register_granule: 8,
        registers_per_group: Some(registers_per_group / 32),
        scalar_register_steps: &[],
        barriers: match sm {
            ..90 => Barriers::Plenty,
            90 | 100 => Barriers::Named(2 * max_groups),
            _ => Barriers::Named(max_groups),
        },
        shared: shared << 10,
        shared_per_group: shared_per_group << 10,
        shared_reserved_per_group: if sm >= 80 { 1024 } else { 0 },
        shared_granule: if sm >= 80 { 128 } else { 256 },
    })
}
