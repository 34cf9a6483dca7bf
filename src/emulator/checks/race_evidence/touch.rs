//! One form for an access to shared or global memory, by some lanes or by the scalar unit.

use crate::emulator::engine::access::{Access, Transfer};
use crate::emulator::engine::checks::{GlobalAccess, ScalarAccess, SharedAccess};
use crate::emulator::engine::memory::{Memory, read_available};
use crate::emulator::engine::row::{ROW_LANES, Row, RowId, lanes};
use crate::emulator::engine::wave::Half;
use crate::vectors::with_vectors;
use std::ops::Range;

#[derive(Clone, Copy)]
pub enum Space<'a> {
    Shared(&'a [u8]),
    Global(&'a dyn Memory),
}

#[derive(Clone, Copy)]
pub struct Touch<'a> {
    pub op: &'a Access,
    pub space: Space<'a>,
    pub wave: usize,
    /// The thread of lane 0.
    pub first_thread: usize,
    pub active: u32,
    /// A lane's address is this plus its offset.
    pub base: u64,
    pub offsets: &'a Row,
    /// The lowest address that an active lane touches, and just past the highest.
    pub start: u64,
    pub end: u64,
    /// True only if the lanes form a [run](Row::run) from `start` to `end`.
    pub is_run: bool,
    /// `None` for the scalar unit, which counts as lane 0.
    pub half: Option<&'a Half>,
}

/// All ones if the lane is in the mask. Loops that use it in place of a branch are vectorised.
#[inline(always)]
fn enabled(mask: u32, lane: usize) -> u32 {
    (mask >> lane & 1).wrapping_neg()
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl<'a> Touch<'a> {
    #[inline(always)]
    pub fn of_shared(access: &SharedAccess<'a>) -> Self {
        Self {
            op: access.op,
            space: Space::Shared(access.memory),
            wave: access.half.wave,
            first_thread: access.half.first_thread,
            active: access.active,
            base: 0,
            offsets: access.offsets,
            start: access.span.start.into(),
            end: access.span.end.into(),
            is_run: access.is_run,
            half: Some(access.half),
        }
    }

    /// The lowest of the lanes `among`, and the others whose addresses have the same upper word.
    #[inline(always)]
    pub fn of_global(access: &GlobalAccess<'a>, among: u32) -> Self {
        let rows = &access.half.rows;
        let offsets = &rows[usize::from(access.addresses.low)];
        let high = &rows[usize::from(access.addresses.high)];
        let leading = high[among.trailing_zeros() as usize % ROW_LANES];
        let base = access.addresses.base.wrapping_add(u64::from(leading) << 32);
        let (active, Range { start, end }) = match &access.run {
            Some(run) => (among, run.clone()),
            None => {
                let (mut active, mut lowest, mut highest) = (0, u32::MAX, 0);
                for lane in 0..ROW_LANES {
                    let is_near =
                        enabled(among, lane) & u32::from(high[lane] == leading).wrapping_neg();
                    active |= is_near & 1 << lane;
                    lowest = lowest.min(offsets[lane] | !is_near);
                    highest = highest.max(offsets[lane] & is_near);
                }
                let end = u64::from(highest) + u64::from(access.op.bytes);
                (
                    active,
                    base.wrapping_add(lowest.into())..base.wrapping_add(end),
                )
            }
        };
        Self {
            op: access.op,
            space: Space::Global(access.memory),
            wave: access.half.wave,
            first_thread: access.half.first_thread,
            active,
            base,
            offsets,
            start,
            end,
            is_run: access.run.is_some(),
            half: Some(access.half),
        }
    }

    #[inline(always)]
    pub fn of_scalar(access: &ScalarAccess<'a>, op: &'a Access) -> Self {
        Self {
            op,
            space: Space::Global(access.memory),
            wave: access.wave,
            first_thread: access.thread,
            active: 1,
            base: access.address,
            offsets: &Row([0; ROW_LANES]),
            start: access.address,
            end: access.address.wrapping_add(op.bytes.into()),
            is_run: true,
            half: None,
        }
    }

    pub fn only(&self, active: u32) -> Self {
        Self {
            active,
            is_run: self.is_run && active == self.active,
            ..*self
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.space, Space::Shared(_))
    }

    pub fn span(&self) -> Range<u64> {
        self.start..self.end
    }

    pub fn has_one_address(&self) -> bool {
        self.end.wrapping_sub(self.start) == u64::from(self.op.bytes)
    }

    /// The addresses that a lane touches.
    #[inline(always)]
    pub fn bytes_of(&self, lane: usize) -> Range<u64> {
        let start = self.base.wrapping_add(self.offsets[lane].into());
        start..start.saturating_add(self.op.bytes.into())
    }

    /// Each active lane that touches any of `bytes`, with those of them that it touches.
    pub fn lanes_at(&self, bytes: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        let parts =
            lanes(self.active).map(move |lane| (lane, overlap(&self.bytes_of(lane), &bytes)));
        parts.filter(|(_, part)| !part.is_empty())
    }

    /// True if the active lanes are neighbours, and each one's address is at least `step` above the last one's.
    #[inline(always)]
    pub fn rises_by(&self, step: u32) -> bool {
        if self.is_run && step <= self.op.bytes {
            return true;
        }
        let (pairs, mut falls) = (self.active & self.active >> 1, 0);
        // The first 16 pairs and the last 16 overlap, so that each run is a whole vector.
        for first in [0, ROW_LANES / 2 - 1] {
            let (own, next) = (
                &self.offsets[first..][..ROW_LANES / 2],
                &self.offsets[first + 1..][..ROW_LANES / 2],
            );
            for lane in 0..ROW_LANES / 2 {
                falls |= u32::from(next[lane].saturating_sub(own[lane]) < step) << (first + lane);
            }
        }
        falls & pairs == 0 && (self.active ^ pairs).is_power_of_two()
    }

    /// For each active lane, those of its `rivals` that it overlaps, and the mask of the lanes that have any.
    /// The rivals touch so many `bytes`, and `others` has the lower words of their addresses.
    pub fn overlaps(&self, others: &Row, bytes: u32, rivals: impl Fn(usize) -> u32) -> (Row, u32) {
        let (mut found, mut colliding) = (Row::default(), 0);
        let (bias, reach) = (
            (self.base as u32).wrapping_sub(bytes - 1),
            bytes + self.op.bytes - 2,
        );
        with_vectors(
            #[inline(always)]
            || {
                for lane in lanes(self.active) {
                    let (lowest, mut near) = (self.offsets[lane].wrapping_add(bias), 0);
                    for (other, address) in others.iter().enumerate() {
                        near |= u32::from(address.wrapping_sub(lowest) <= reach) << other;
                    }
                    found[lane] = near & rivals(lane);
                    colliding |= u32::from(found[lane] != 0) << lane;
                }
            },
        );
        (found, colliding)
    }

    pub fn register(&self, row: RowId, lane: usize) -> u32 {
        self.half
            .map_or(0, |half| half.rows[usize::from(row)][lane])
    }

    /// What a lane stores at one of its addresses. `None` unless this is a store.
    pub fn stored(&self, lane: usize, address: u64) -> Option<u8> {
        let Transfer::Store { from } = self.op.transfer else {
            return None;
        };
        let index = (address - self.bytes_of(lane).start) as usize;
        Some(
            self.register(from + (index / 4) as RowId, lane)
                .to_le_bytes()[index % 4],
        )
    }

    /// Each lane that is about to change any of `bytes`, which are at most 64, with the first that it changes.
    pub fn changes(&self, bytes: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
        let (mut present, start, count) =
            ([0; 64], bytes.start, (bytes.end - bytes.start) as usize);
        match self.space {
            Space::Shared(memory) => {
                present[..count].copy_from_slice(&memory[start as usize..][..count])
            }
            Space::Global(memory) => _ = read_available(memory, start, &mut present[..count]),
        }
        self.lanes_at(bytes).filter_map(move |(lane, mut part)| {
            let differs = |&at: &u64| self.stored(lane, at) != Some(present[(at - start) as usize]);
            Some((lane, part.find(differs)?))
        })
    }
}
