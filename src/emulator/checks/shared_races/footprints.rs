//! Roughly which parts of shared memory each wave has read, written and updated atomically.

use super::history::Kind;
use std::ops::Range;

/// Each set has a bit for a granule of at least this many bytes, and at most this many bits.
const LEAST_GRANULE: u32 = 16;
const MOST_GRANULES: u32 = 1024;

/// 64 granules, for reads, writes and atomic operations.
type Sets = [u64; 3];

/// Which of the [`Sets`] an access goes in, and all ones for those that it can race with.
#[inline(always)]
fn classify(kind: Kind) -> (usize, Sets) {
    match kind {
        Kind::Read | Kind::Poll => (0, [0, !0, !0]),
        Kind::Write => (1, [!0, !0, !0]),
        Kind::Atomic | Kind::Exchange => (2, [!0, !0, 0]),
    }
}

/// For reads, writes and atomic operations: one span that covers them all, and a mask of the waves that made any.
#[derive(Default)]
pub struct Hulls([(Range<u32>, u32); 3]);

impl Hulls {
    /// Adds an access by some waves, and says whether it may overlap an earlier one that it could race with.
    #[inline(always)]
    pub fn add(&mut self, kind: Kind, waves: u32, bytes: &Range<u32>) -> bool {
        let ((class, conflicts), mut meets) = (classify(kind), false);
        for ((hull, earlier), conflicts) in self.0.iter().zip(conflicts) {
            let overlaps = (hull.start < bytes.end) & (bytes.start < hull.end);
            meets |= (conflicts != 0) & overlaps & !(earlier | waves).is_power_of_two();
        }
        let (hull, earlier) = &mut self.0[class];
        let start = if *earlier == 0 { u32::MAX } else { hull.start };
        (*hull, *earlier) = (
            start.min(bytes.start)..hull.end.max(bytes.end),
            *earlier | waves,
        );
        meets
    }
}

pub struct Footprints {
    granule_shift: u32,
    /// For each 64 granules: those that any wave has touched, those that several have, and then each wave's own.
    sets: Vec<Sets>,
    stride: usize,
    is_empty: bool,
}

impl Footprints {
    pub fn new(shared_bytes: u32, waves: usize) -> Self {
        let granule = shared_bytes
            .div_ceil(MOST_GRANULES)
            .max(LEAST_GRANULE)
            .next_power_of_two();
        let stride = 2 + waves;
        Self {
            granule_shift: granule.ilog2(),
            sets: vec![[0; 3]; shared_bytes.div_ceil(64 * granule) as usize * stride],
            stride,
            is_empty: true,
        }
    }

    pub fn clear(&mut self) {
        if !std::mem::replace(&mut self.is_empty, true) {
            self.sets.fill([0; 3]);
        }
    }

    /// Adds an access, and says whether it overlaps one by another wave that it could race with.
    #[inline(always)]
    pub fn add(&mut self, kind: Kind, wave: usize, bytes: &Range<u32>) -> bool {
        let (class, conflicts) = classify(kind);
        let (first, last) = (
            bytes.start >> self.granule_shift,
            (bytes.end - 1) >> self.granule_shift,
        );
        let (mut overlap, mut touched) = (0, u64::MAX << (first % 64));
        for word in first / 64..last / 64 + 1 {
            if word == last / 64 {
                touched &= u64::MAX >> (63 - last % 64);
            }
            let [any, several, waves @ ..] = &mut self.sets[word as usize * self.stride..] else {
                break;
            };
            let own = &mut waves[wave];
            let by_others = [0, 1, 2].map(|class| any[class] & !own[class] | several[class]);
            overlap |= touched
                & (by_others[0] & conflicts[0]
                    | by_others[1] & conflicts[1]
                    | by_others[2] & conflicts[2]);
            several[class] |= touched & by_others[class];
            any[class] |= touched;
            own[class] |= touched;
            touched = u64::MAX;
        }
        self.is_empty = false;
        overlap != 0
    }
}
