//! A wave's accesses of one sort to one memory, since its lanes last met.

use crate::emulator::checks::race_evidence::touch::Touch;
use crate::emulator::engine::access::{Order, Transfer};
use crate::emulator::engine::row::{Row, lanes};

/// A log keeps its first accesses and its latest, this many of each.
const KEPT: usize = 16;

/// True for the operations from which locks are built.
#[inline(always)]
pub fn exchanges(touch: &Touch) -> bool {
    matches!(touch.op.transfer, Transfer::Atomic { atomic, .. } if atomic.exchanges)
}

#[derive(Clone, Copy, Default)]
pub struct Entry {
    /// The lower word of each lane's address.
    pub addresses: Row,
    pub pc: u64,
    pub active: u32,
    pub bytes: u32,
    pub time: u32,
    pub is_volatile: bool,
    pub exchanges: bool,
}

#[derive(Clone, Default)]
pub struct Log {
    entries: Vec<Entry>,
    /// The span of each entry, and one that covers them all.
    starts: [u64; 2 * KEPT],
    ends: [u64; 2 * KEPT],
    hull: (u64, u64),
    /// How many accesses it has been given.
    count: usize,
}

impl Log {
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.count, self.hull) = (0, (u64::MAX, 0));
    }

    #[inline(always)]
    pub fn add(&mut self, touch: &Touch, time: u32) {
        let slot = self.count.min(KEPT + self.count % KEPT);
        if slot == self.entries.len() {
            self.entries.push(Entry::default());
        }
        let (entry, op) = (&mut self.entries[slot], touch.op);
        entry.addresses = touch.offsets.plus(touch.base as u32);
        (entry.pc, entry.active, entry.bytes, entry.time) = (op.pc, touch.active, op.bytes, time);
        entry.is_volatile = op.order == Order::Volatile;
        entry.exchanges = exchanges(touch);
        (self.starts[slot], self.ends[slot]) = (touch.start, touch.end);
        self.hull = (self.hull.0.min(touch.start), self.hull.1.max(touch.end));
        self.count += 1;
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline(always)]
    pub fn may_overlap(&self, touch: &Touch) -> bool {
        touch.start < self.hull.1 && self.hull.0 < touch.end
    }

    /// The entries whose spans overlap that of the access.
    #[inline(always)]
    pub fn near(&self, touch: &Touch) -> impl Iterator<Item = &Entry> + use<'_> {
        let mut found = 0;
        if self.may_overlap(touch) {
            for slot in 0..2 * KEPT {
                let overlaps = (touch.start < self.ends[slot]) & (self.starts[slot] < touch.end);
                found |= u32::from(overlaps) << slot;
            }
        }
        let unused = u32::MAX.unbounded_shl(self.count.min(2 * KEPT) as u32);
        lanes(found & !unused).map(|slot| &self.entries[slot])
    }
}
