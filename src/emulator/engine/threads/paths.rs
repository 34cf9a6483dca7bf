//! Where lanes stand, and which of them run next.

use crate::emulator::engine::row::lanes;

/// The lanes at one block, in one depth of calls. Its alignment makes a copy whole vectors, which do not overlap.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(align(64))]
pub struct Path {
    /// Those of each wave, and a mask of the waves that have any.
    pub lanes: [u32; 32],
    pub members: u32,
    pub block: usize,
    pub pc: u32,
    pub depth: u32,
    /// As for a [`Position`](crate::emulator::engine::cohort::Position).
    pub clock: u64,
    pub slice_end: u64,
    /// How often it has gone round a loop that polls since it last gave way, and the clock after the first time.
    pub polls: u32,
    pub first_poll: u64,
    /// Whether it has polled since it last went round.
    pub has_polled: bool,
}

impl Path {
    /// With no lanes.
    pub fn new(block: usize, pc: u64) -> Self {
        Self {
            lanes: [0; 32],
            members: 0,
            block,
            pc: pc as u32,
            depth: 0,
            clock: 0,
            slice_end: 0,
            polls: 0,
            first_poll: 0,
            has_polled: false,
        }
    }

    /// The lowest runs first. It is the same only for paths that can merge.
    #[inline(always)]
    pub fn order(&self) -> u64 {
        u64::from(!self.depth) << 32 | u64::from(self.pc)
    }

    #[inline(always)]
    pub fn set_lanes(&mut self, wave: usize, lanes: u32) {
        self.lanes[wave] = lanes;
        self.members = self.members & !(1 << wave) | u32::from(lanes != 0) << wave;
    }

    /// Takes out the lanes that `chosen` gives for each of some waves, as a path of their own.
    #[inline(always)]
    pub fn split(&mut self, waves: u32, chosen: impl Fn(usize) -> u32) -> Self {
        let mut other = Self {
            lanes: [0; 32],
            members: 0,
            ..*self
        };
        for wave in lanes(waves & self.members) {
            let own = self.lanes[wave];
            other.set_lanes(wave, own & chosen(wave));
            self.set_lanes(wave, own & !other.lanes[wave]);
        }
        other
    }

    #[inline(always)]
    fn merge(&mut self, other: &Self) {
        for (own, more) in self.lanes.iter_mut().zip(other.lanes) {
            *own |= more;
        }
        self.members |= other.members;
        self.clock = self.clock.max(other.clock);
        self.slice_end = self.slice_end.min(other.slice_end);
        self.polls = self.polls.max(other.polls);
        self.has_polled |= other.has_polled;
    }

    /// All that decides what it does next.
    pub fn timeless(&self) -> Self {
        Self {
            clock: 0,
            slice_end: 0,
            first_poll: 0,
            ..*self
        }
    }
}

/// The paths of the waves that may run in step.
#[derive(Clone, Default)]
pub struct Paths {
    /// Those that have yet to run in this round, by falling order.
    ready: Vec<Path>,
    parked: Vec<Path>,
}

impl Paths {
    pub fn start(&mut self, path: Path) {
        self.ready.clear();
        self.parked.clear();
        self.parked.push(path);
    }

    /// Gives the `free` waves a slice of this many instructions.
    #[inline(always)]
    pub fn start_round(&mut self, free: u32, slice: u64) {
        for index in (0..self.parked.len()).rev() {
            let mut path = match self.parked[index].members {
                members if members & free == 0 => continue,
                members if members & !free == 0 => self.parked.swap_remove(index),
                _ => self.parked[index].split(free, |_| u32::MAX),
            };
            path.slice_end = path.clock + slice;
            self.make_ready(&path);
        }
    }

    #[inline(always)]
    pub fn make_ready(&mut self, path: &Path) {
        let order = path.order();
        let later = self.ready.iter().rposition(|other| other.order() >= order);
        match later {
            _ if path.members == 0 => {}
            Some(index) if self.ready[index].order() == order => self.ready[index].merge(path),
            _ => self.ready.insert(later.map_or(0, |index| index + 1), *path),
        }
    }

    /// Sets the lanes aside until the next round in which no barrier holds their wave.
    #[inline(always)]
    pub fn park(&mut self, path: &Path) {
        match self.parked.iter_mut().find(|it| it.order() == path.order()) {
            _ if path.members == 0 => {}
            Some(same) => same.merge(path),
            None => self.parked.push(*path),
        }
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<Path> {
        self.ready.pop()
    }

    /// The order at which the path that runs must give way.
    #[inline(always)]
    pub fn horizon(&self) -> u64 {
        self.ready.last().map_or(u64::MAX, Path::order)
    }

    pub fn parked(&self) -> &[Path] {
        &self.parked
    }
}
