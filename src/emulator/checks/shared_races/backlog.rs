//! Accesses that race with nothing so far, and that the detector has not been told of.

use super::history::{Event, Kind};
use crate::emulator::engine::row::{ROW_LANES, lanes};
use std::collections::HashMap;

/// These keep a backlog within about a megabyte.
const MAX_ACCESSES: usize = 4096;
const MAX_RELEASES: usize = 16_384;

#[derive(Default)]
pub struct Deferred {
    /// The event of lane 0. The other lanes differ only in their thread.
    pub event: Event,
    pub bytes: u32,
    pub active: u32,
    pub offsets: [u32; ROW_LANES],
}

/// An access to an address that may be a lock or a flag.
#[derive(Clone, Copy)]
pub struct Release {
    pub address: u64,
    pub time: u64,
    pub wave: u8,
    pub kind: Kind,
}

#[derive(Default)]
pub struct Backlog {
    pub accesses: Vec<Deferred>,
    /// Accesses to global memory that may release a lock or set a flag.
    pub releases: Vec<Release>,
}

impl Backlog {
    pub fn clear(&mut self) {
        self.accesses.clear();
        self.releases.clear();
    }

    #[inline(always)]
    pub fn push(&mut self, event: Event, bytes: u32, active: u32, offsets: &[u32; ROW_LANES]) {
        // Filled in place, since a copy of a value that was just built stalls the host.
        let deferred = self.accesses.push_mut(Deferred::default());
        (deferred.event, deferred.offsets) = (event, *offsets);
        (deferred.bytes, deferred.active) = (bytes, active);
    }

    pub fn is_full(&self) -> bool {
        self.accesses.len() >= MAX_ACCESSES || self.releases.len() >= MAX_RELEASES
    }

    /// Drops each access that its wave has repeated since, and says whether that made enough room.
    #[cold]
    pub fn shrink(&mut self) -> bool {
        // For each sort of access, the waves that made one at each offset.
        let mut seen: HashMap<(Kind, u32), Vec<u32>> = HashMap::new();
        for access in self.accesses.iter_mut().rev() {
            let (waves, wave) = (
                seen.entry((access.event.kind, access.bytes)).or_default(),
                1 << access.event.agent,
            );
            for lane in lanes(access.active) {
                let offset = access.offsets[lane] as usize;
                if waves.len() <= offset {
                    waves.resize(offset + 1, 0);
                }
                access.active &= !(u32::from(waves[offset] & wave != 0) << lane);
                waves[offset] |= wave;
            }
        }
        self.accesses.retain(|access| access.active != 0);
        self.accesses.len() <= MAX_ACCESSES / 2 && self.releases.len() < MAX_RELEASES
    }
}
