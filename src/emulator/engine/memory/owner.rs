//! Marks that say whose private memory a flat address is meant for.
//!
//! All threads have one aperture, so a pointer that is handed to another thread leads into that thread's own memory. A
//! checked launch may tell them apart by the 16 bits above the offset, which are otherwise 0.

use super::PRIVATE_APERTURE;
use crate::emulator::engine::row::Row;
use crate::vectors::Portable;

pub const MARK_BITS: u64 = 0xffff << 32;

const THREADS: u32 = 1024;
/// As many as fit. Groups this far apart have the same marks.
const GROUPS: u64 = 63;

/// It is never 0, and rises by one from each thread to the next.
pub fn mark(group: u64, thread: usize) -> u32 {
    1 + (group % GROUPS) as u32 * THREADS + thread as u32
}

pub fn thread_of(mark: u32) -> u32 {
    (mark - 1) % THREADS
}

/// `None` outside the aperture. An address just below a thread's memory is an underrun of it.
#[inline(always)]
pub fn mark_of(address: u64) -> Option<u32> {
    let mark = address.wrapping_sub(PRIVATE_APERTURE - (1 << 31)) >> 32;
    (mark <= MARK_BITS >> 32).then_some(mark as u32)
}

/// True only if each active lane's upper word of an address has its own mark. `first` is that of lane 0.
#[inline(always)]
pub fn are_own(upper: &Row, active: u32, first: u32) -> bool {
    let first = (PRIVATE_APERTURE >> 32) as u32 | first;
    let others = Row(std::array::from_fn(|lane| {
        upper[lane].wrapping_sub(lane as u32)
    }));
    active & !others.equal(Portable, first) == 0
}
