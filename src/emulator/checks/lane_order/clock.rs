//! Which of a wave's logged accesses are ordered before the next of each lane.

use super::log::Entry;
use crate::emulator::engine::row::{ROW_LANES, Row, lanes};

/// Each time here is the first that is not yet ordered.
#[derive(Clone, Default)]
pub struct Clock {
    /// It moves on only if an access has it, so the rounds of a loop that waits do not count.
    now: u32,
    is_used: bool,
    /// Of the last fence.
    fenced: u32,
    /// For all lanes: of any access, and of a volatile one.
    known: u32,
    known_volatile: u32,
    /// For each lane, of each other. Empty until some lanes meet without the rest.
    by_lane: Vec<Row>,
}

impl Clock {
    pub fn start_group(&mut self) {
        let mut by_lane = std::mem::take(&mut self.by_lane);
        by_lane.clear();
        *self = Self {
            by_lane,
            ..Self::default()
        };
    }

    /// The time of an access.
    #[inline(always)]
    pub fn stamp(&mut self) -> u32 {
        self.is_used = true;
        self.now
    }

    #[inline(always)]
    pub fn tick(&mut self) -> u32 {
        self.now = (self.now).saturating_add(std::mem::take(&mut self.is_used).into());
        self.now
    }

    pub fn fence(&mut self) {
        self.fenced = self.tick();
    }

    /// Some lane reads a flag or takes a lock. Any lane may have set that, after the last fence.
    #[inline(always)]
    pub fn acquire(&mut self) {
        (self.known, self.known_volatile) = (self.fenced, self.tick());
    }

    pub fn meet(&mut self, members: u32) {
        let (now, mut joined) = (self.tick(), Row::default());
        self.by_lane.resize(ROW_LANES, Row::default());
        for lane in lanes(members) {
            for (time, &known) in joined.iter_mut().zip(self.by_lane[lane].iter()) {
                *time = known.max(*time);
            }
            joined[lane] = now;
        }
        lanes(members).for_each(|lane| self.by_lane[lane] = joined);
    }

    #[inline(always)]
    pub fn orders(&self, entry: &Entry) -> bool {
        entry.time < self.known || entry.is_volatile && entry.time < self.known_volatile
    }

    pub fn is_after_fence(&self, entry: &Entry) -> bool {
        0 < self.fenced && self.fenced <= entry.time
    }

    /// Those of the entry's lanes `among` that are others, and that this lane has not met since.
    #[inline(always)]
    pub fn strangers(&self, lane: usize, entry: &Entry, among: u32) -> u32 {
        let others = among & entry.active & !(1 << lane);
        self.by_lane.get(lane).map_or(others, |known| {
            let unmet = lanes(others).filter(|&other| known[other] <= entry.time);
            unmet.fold(0, |mask, other| mask | 1 << other)
        })
    }
}
