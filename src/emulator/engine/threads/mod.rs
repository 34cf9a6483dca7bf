//! Runs a group in which each lane has its own place in the code.
//!
//! The lanes at one block form a [`Path`], whichever waves they are in, and their ops run as one convoy. The path in
//! the deepest call and then at the lowest address goes first, so lanes and waves that a branch has parted meet again.

mod meeting;
mod named;
mod paths;
mod run;

use super::barrier::Barrier;
use super::block_cache::BlockCache;
use super::incident::{Actor, Executed, Incident};
use super::row::{ROW_LANES, lanes};
use super::spaces::Spaces;
use super::wave::sgpr;
use super::waves::Waves;
use crate::finding::{Finding, FindingKind};
use crate::vectors::with_vectors;
use meeting::Waiter;
use named::NamedBarriers;
use paths::{Path, Paths};
use run::Runner;

#[derive(Clone, Default)]
pub struct Threads {
    /// The paths of each set of waves that may run in step.
    cohorts: Vec<Paths>,
    /// Lanes that wait for others of their wave.
    waiters: Vec<Waiter>,
    /// How often some have been let go.
    releases: u64,
    named: NamedBarriers,
    /// True once lanes no longer wait for those behind them.
    overtakes: bool,
}

impl Threads {
    /// Starts the lanes of each wave's EXEC. `cohorts` has a mask of waves for each.
    pub fn start(
        &mut self,
        cohorts: impl ExactSizeIterator<Item = u32>,
        (block, pc): (usize, u64),
        waves: &mut Waves,
    ) {
        self.cohorts.resize_with(cohorts.len(), Paths::default);
        for (cohort, members) in self.cohorts.iter_mut().zip(cohorts) {
            let mut path = Path::new(block, pc);
            for wave in lanes(members) {
                let unit = &mut waves.units_mut()[wave];
                unit.set_word(sgpr::LIVE, unit.word(sgpr::EXEC));
                path.set_lanes(wave, unit.word(sgpr::EXEC));
            }
            cohort.start(path);
        }
        self.waiters.clear();
        self.overtakes = false;
        self.named.clear();
    }

    /// Runs each free wave until all its lanes wait, or to the end of its slice. Gives the longest such run, and
    /// whether any lane slept.
    pub fn round(
        &mut self,
        cache: &mut BlockCache,
        (waves, barrier): (&mut Waves, &mut Barrier),
        spaces: &mut Spaces,
        slice: u64,
    ) -> Executed<(u64, bool)> {
        let (free, mut outcome, mut trap) = (barrier.free(), (0, false), None);
        for paths in &mut self.cohorts {
            paths.start_round(free, slice);
            let mut runner = Runner {
                paths,
                waiters: &mut self.waiters,
                releases: &mut self.releases,
                trap: &mut trap,
                named: &mut self.named,
                cache,
                waves,
                barrier,
                spaces,
            };
            // Paths are copied and merged whole, which takes a few wide vectors.
            let (length, has_slept) = with_vectors(
                #[inline(always)]
                || runner.run_ready(slice, self.overtakes),
            )?;
            outcome = (length.max(outcome.0), has_slept | outcome.1);
        }
        trap.map_or(Ok(outcome), Err)
    }

    /// From now on every path runs in every round. Says whether that is news to some lanes, and else does nothing.
    pub fn let_lanes_overtake(&mut self) -> bool {
        let (mut paths, mut seen) = (self.cohorts.iter().flat_map(Paths::parked), 0);
        let is_diverged = |path: &Path| {
            let shared = seen & path.members;
            seen |= path.members;
            shared != 0
        };
        let is_news = !self.overtakes && paths.any(is_diverged);
        self.overtakes |= is_news;
        is_news
    }

    /// Between rounds: the waves at each block. A wave is at the block that it would run first.
    pub fn places(&self) -> Vec<(u32, usize)> {
        let mut paths = Vec::from_iter(self.cohorts.iter().flat_map(Paths::parked));
        paths.sort_by_key(|path| path.order());
        let (mut seen, paths) = (0, paths.into_iter());
        let place = |path: &Path| {
            let new = path.members & !seen;
            seen |= new;
            (new != 0).then_some((new, path.block))
        };
        paths.filter_map(place).collect()
    }

    /// Whether every lane stands as it does in `other`.
    pub fn is_like(&self, other: &Self) -> bool {
        let parked = |it: &Self| {
            let waiting = it.waiters.iter().map(|waiter| &waiter.path);
            let all = it.cohorts.iter().flat_map(Paths::parked).chain(waiting);
            Vec::from_iter(all.map(Path::timeless))
        };
        self.named == other.named && parked(self) == parked(other)
    }

    /// For a group that has gone round an endless cycle since `earlier`: the lanes that it has kept waiting.
    pub fn held_lanes(&self, earlier: &Self, cache: &BlockCache) -> Option<Box<Incident>> {
        let waiter = self
            .waiters
            .first()
            .filter(|_| self.releases == earlier.releases)?;
        let (at, mut paths) = (waiter.actor(), self.cohorts.iter().flat_map(Paths::parked));
        let wave = at.thread / ROW_LANES;
        let looping = paths.find(|path| path.lanes[wave] != 0)?;
        let other = Actor {
            thread: wave * ROW_LANES + looping.lanes[wave].trailing_zeros() as usize,
            pc: cache.block(looping.block).exit_pc,
        };
        let message = format!(
            "a wait can never end: the lanes {:#010x} of wave {wave} are in a loop that nothing will end",
            looping.lanes[wave]
        );
        Some(
            Incident::between(
                Finding::new(FindingKind::BarrierDeadlock, message),
                at,
                other,
            )
            .into(),
        )
    }

    /// For a group whose waves all wait at barriers.
    pub fn deadlock(&self, barrier: &Barrier) -> Box<Incident> {
        self.named.deadlock(barrier)
    }
}
