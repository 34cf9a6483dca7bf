//! One work-group: its waves take turns, and meet at barriers.

mod survey;
mod waiting;

use super::barrier::Barrier;
use super::block_cache::BlockCache;
use super::checks::Checks;
use super::cluster::Membership;
use super::cohort::Cohort;
use super::convoy::{Convoy, SLICE_INSTRUCTIONS};
use super::dispatch::Dispatch;
use super::execute::{self, Pause};
use super::grid::Placement;
use super::incident::{Actor, Executed, Incident};
use super::memory::{SharedMemory, View};
use super::row::{ROW_LANES, Row, UNWRITTEN, lanes, row};
use super::spaces::{Activity, Spaces};
use super::stall::Spinning;
use super::threads::Threads;
use super::wave::sgpr;
use super::waves::Waves;
use crate::finding::{Finding, FindingKind};
use crate::vectors::with_vectors;

/// Roughly how many instructions a wave runs before the scheduler looks at the clock and at other groups.
const TURN_INSTRUCTIONS: u64 = 8 * SLICE_INSTRUCTIONS;
/// A round in which a wave slept counts as a whole slice, and any other as at least this.
const LEAST_ROUND_INSTRUCTIONS: u64 = 64;

/// Deadlock detection takes its first snapshot after this many instructions. Most groups end sooner.
const INSTRUCTIONS_BEFORE_SNAPSHOT: u64 = 4 * TURN_INSTRUCTIONS;
/// Lanes wait no longer than this for others of their wave that are in a loop.
const INSTRUCTIONS_BEFORE_OVERTAKING: u64 = 1 << 24;
/// The rounds until the second snapshot. Each later one comes after twice as many.
const FIRST_CYCLE_ROUNDS: u64 = 32;

/// Waves run in step only as far as their registers and private memory stay in the host's nearest caches.
const CONVOY_BYTES: usize = 64 << 10;

/// Waves that run in step hide a missing barrier. So in one group out of this many, and in the last,
/// each wave runs as far as it can before the next one starts.
const SERIAL_EVERY: u64 = 64;

pub enum Turn {
    Finished,
    Busy,
    /// It has slept, so it probably needs another group to act.
    Sleeping,
    /// It has come back to an earlier state, so only a change to global memory can move it on.
    Spinning,
}

/// An earlier state of the group.
struct Snapshot {
    waves: Waves,
    shared: Vec<u8>,
    barrier: Barrier,
    places: Vec<(u32, usize)>,
    threads: Option<Threads>,
    activity: Activity,
}

pub struct Group {
    pub placement: Placement,
    pub spinning: Spinning,
    waves: Waves,
    /// The vector registers that waves start with, each for every half.
    initial_rows: Vec<Vec<Row>>,
    shared: SharedMemory,
    checks: Option<Box<dyn Checks>>,
    barrier: Barrier,
    membership: Option<Membership>,
    /// Where its waves stand: in `threads` if their lanes branch on their own, and else in `cohorts`.
    cohorts: Vec<Cohort>,
    threads: Option<Threads>,
    activity: Activity,
    /// Instructions run so far, counted as for [`TURN_INSTRUCTIONS`].
    length: u64,
    /// Rounds run since the first snapshot.
    rounds: u64,
    snapshot: Option<Snapshot>,
}

impl Group {
    pub fn new(dispatch: &Dispatch) -> Self {
        Self {
            placement: Placement::default(),
            spinning: Spinning::default(),
            waves: Waves::new(dispatch.waves_per_group(), dispatch.wave_size),
            initial_rows: Vec::new(),
            shared: SharedMemory::new(dispatch.shared_bytes, dispatch.static_shared_bytes),
            checks: dispatch.checker.map(|checker| checker.for_group(dispatch)),
            barrier: Barrier::default(),
            membership: None,
            cohorts: Vec::new(),
            threads: dispatch.has_independent_lanes.then(Threads::default),
            activity: Activity::default(),
            length: 0,
            rounds: 0,
            snapshot: None,
        }
    }

    /// Becomes group `index` of the grid, about to run `entry_block`.
    pub fn start(
        &mut self,
        dispatch: &Dispatch,
        index: u64,
        entry_block: usize,
        cache: &BlockCache,
    ) {
        let (placement, size) = (dispatch.grid.placement(index), dispatch.wave_size);
        let count = placement.threads().div_ceil(size);
        if placement.size != self.placement.size {
            let firsts = (0..count * size).step_by(ROW_LANES);
            let by_half: Vec<_> = firsts
                .map(|first| dispatch.frontend.initial_rows(&placement, first))
                .collect();
            self.initial_rows = (0..by_half[0].len())
                .map(|row| by_half.iter().map(|half| half[row]).collect())
                .collect();
        }
        self.placement = placement;
        let (waves, initial_rows, shared) =
            (&mut self.waves, &self.initial_rows, &mut self.shared.bytes);
        with_vectors(
            #[inline(always)]
            || {
                waves.reset_halves(initial_rows, dispatch.written_rows);
                for (wave, unit) in waves.units_mut()[..count].iter_mut().enumerate() {
                    unit.reset(dispatch.mode);
                    let lanes = (placement.threads() - wave * size).min(size);
                    unit.write(sgpr::EXEC, true, u64::MAX >> (64 - lanes));
                }
                shared.fill(UNWRITTEN);
            },
        );
        dispatch
            .frontend
            .start_waves(&mut self.waves.units_mut()[..count], &placement);
        if let Some(checks) = &mut self.checks {
            checks.start_group(index);
        }
        self.barrier = Barrier::new(count);
        // The first group to run here also shows how many registers there are, and whether order matters.
        self.waves.reserve_rows(cache.explored_rows.unwrap_or(0));
        let is_serial = self.length == 0 && cache.explored_rows.is_none()
            || cache.has_ordered
            || index.is_multiple_of(SERIAL_EVERY)
            || index + 1 == dispatch.grid.group_count();
        let shift = if is_serial {
            0
        } else {
            self.cohort_shift(dispatch)
        };
        let (live, cohorts) = (self.barrier.live, ((count - 1) >> shift) + 1);
        let members =
            (0..cohorts).map(|number| live & u32::MAX >> (32 - (1 << shift)) << (number << shift));
        if let Some(threads) = &mut self.threads {
            threads.start(members, (entry_block, dispatch.entry), &mut self.waves);
        } else {
            self.cohorts.resize_with(cohorts, Cohort::default);
            for (cohort, members) in self.cohorts.iter_mut().zip(members) {
                cohort.start(members, entry_block);
            }
        }
        (self.length, self.rounds, self.snapshot, self.spinning) =
            (0, 0, None, Spinning::default());
    }

    /// Roughly how many instructions it has run.
    pub fn work(&self) -> u64 {
        self.length * self.waves.units().len() as u64
    }

    /// What the checks have found since this was last called.
    pub fn take_incidents(&mut self) -> Vec<Incident> {
        let checks = self.checks.as_mut();
        checks.map_or_else(Vec::new, |checks| {
            checks.take_incidents(self.barrier.live == 0)
        })
    }

    /// Runs for a short while.
    pub fn turn(
        &mut self,
        dispatch: &Dispatch,
        cache: &mut BlockCache,
        global: &mut View,
    ) -> Executed<Turn> {
        let (end, mut slept) = (self.length + TURN_INSTRUCTIONS, false);
        while self.length < end {
            let (length, has_slept) = self.round(dispatch, cache, global, SLICE_INSTRUCTIONS)?;
            self.length += if has_slept {
                SLICE_INSTRUCTIONS
            } else {
                length.max(LEAST_ROUND_INSTRUCTIONS)
            };
            slept |= has_slept;
            if self.barrier.live == 0 {
                return Ok(Turn::Finished);
            }
            if self.barrier.free() == 0 {
                return Err(match &self.threads {
                    Some(threads) => threads.deadlock(&self.barrier),
                    None => {
                        self.deadlock(dispatch, "waits for it without having signalled it", None)
                    }
                });
            }
            if self.length < INSTRUCTIONS_BEFORE_SNAPSHOT {
                continue;
            }
            let is_spinning = self.is_spinning();
            let may_starve = is_spinning || self.length >= INSTRUCTIONS_BEFORE_OVERTAKING;
            if may_starve
                && self
                    .threads
                    .as_mut()
                    .is_some_and(Threads::let_lanes_overtake)
            {
                (self.rounds, self.snapshot) = (0, None);
            } else if is_spinning {
                return Ok(Turn::Spinning);
            }
        }
        Ok(if slept { Turn::Sleeping } else { Turn::Busy })
    }

    /// Runs each free wave to a barrier, a sleep or the end of its slice. Gives the longest such run, and
    /// whether any wave slept.
    #[inline(always)]
    fn round(
        &mut self,
        dispatch: &Dispatch,
        cache: &mut BlockCache,
        global: &mut View,
        slice: u64,
    ) -> Executed<(u64, bool)> {
        let mut spaces = Spaces {
            global,
            shared: &mut self.shared,
            private_bytes: dispatch.private_bytes,
            checks: &mut self.checks,
            activity: &mut self.activity,
            membership: &mut self.membership,
        };
        if let Some(threads) = &mut self.threads {
            return threads.round(
                cache,
                (&mut self.waves, &mut self.barrier),
                &mut spaces,
                slice,
            );
        }
        let (free, mut longest, mut slept) = (self.barrier.free(), 0, false);
        for number in 0..self.cohorts.len() {
            self.cohorts[number].start_round(free, slice, cache);
            let before = *spaces.activity;
            while let Some((position, horizon)) = self.cohorts[number].next(cache) {
                let mut convoy = Convoy::new(&mut self.waves, position.members, position.clock);
                let pause = execute::run(
                    cache,
                    &mut convoy,
                    &mut self.cohorts[number],
                    (position, horizon),
                    &mut self.barrier,
                    &mut spaces,
                )?;
                longest = longest.max(convoy.clock + slice - position.slice_end);
                match pause {
                    Pause::Regroup => {}
                    // Waves that fence again and again and write nothing are waiting for another.
                    Pause::OutOfTime => {
                        slept |= spaces.activity.fences > before.fences
                            && spaces.activity.effects == before.effects
                    }
                    Pause::Sleep => slept = true,
                }
            }
        }
        Ok((longest, slept))
    }

    /// The base-2 logarithm of how many waves may run in step.
    fn cohort_shift(&self, dispatch: &Dispatch) -> u32 {
        // Code touches only a part of its private memory at a time.
        let lane_bytes = 4 * (self.waves.rows() - usize::from(row::VGPR0) + 1)
            + dispatch.fixed_private_bytes as usize / 4;
        CONVOY_BYTES
            .ilog2()
            .saturating_sub(
                (lane_bytes * dispatch.wave_size)
                    .next_power_of_two()
                    .ilog2(),
            )
            .min(5)
    }

    fn places(&self) -> impl Iterator<Item = (u32, usize)> {
        let of_threads = self.threads.iter().flat_map(Threads::places);
        (self.cohorts.iter().flat_map(Cohort::places)).chain(of_threads)
    }

    /// Brent's cycle detection: compares with a snapshot that is retaken at each power of two.
    fn is_spinning(&mut self) -> bool {
        self.rounds += 1;
        if self.rounds == 1 || self.rounds >= FIRST_CYCLE_ROUNDS && self.rounds.is_power_of_two() {
            self.activity.awaited = None;
            self.snapshot = Some(Snapshot {
                waves: self.waves.clone(),
                shared: self.shared.bytes.clone(),
                barrier: self.barrier,
                places: self.places().collect(),
                threads: self.threads.clone(),
                activity: self.activity,
            });
            return false;
        }
        self.snapshot.as_ref().is_some_and(|snapshot| {
            snapshot.barrier.is_like(&self.barrier)
                && snapshot.activity.effects == self.activity.effects
                && self.places().eq(snapshot.places.iter().copied())
                && (self.threads.iter().zip(&snapshot.threads)).all(|(now, then)| now.is_like(then))
                && self.waves == snapshot.waves
                && snapshot.shared == self.shared.bytes
        })
    }

    pub fn effects(&self) -> u64 {
        self.activity.effects
    }

    /// After [`Turn::Spinning`]: the barrier that an [endless](Self::is_endless) cycle keeps from completing.
    pub fn held_barrier(
        &mut self,
        dispatch: &Dispatch,
        cache: &BlockCache,
        is_frozen: bool,
    ) -> Option<Box<Incident>> {
        if !self.is_endless(is_frozen) {
            return None;
        }
        if let Some(incident) = self.shut_gate() {
            return Some(incident);
        }
        let snapshot = self.snapshot.as_ref()?;
        let is_held =
            self.barrier.waiting != 0 && snapshot.barrier.completed == self.barrier.completed;
        let looping = lanes(self.barrier.free()).next()?;
        let (_, block) = self
            .places()
            .find(|(members, _)| members >> looping & 1 != 0)?;
        let other = Actor {
            thread: self.waves.wave(looping).first_thread(),
            pc: cache.block(block).exit_pc,
        };
        if !is_held {
            return self
                .threads
                .as_ref()?
                .held_lanes(snapshot.threads.as_ref()?, cache);
        }
        Some(self.deadlock(dispatch, "is in a loop that nothing will end", Some(other)))
    }

    #[cold]
    fn deadlock(
        &mut self,
        dispatch: &Dispatch,
        reason: &str,
        other: Option<Actor>,
    ) -> Box<Incident> {
        let missing = match other {
            Some(actor) => actor.thread / dispatch.wave_size,
            None => (self.barrier.live & !self.barrier.signalled).trailing_zeros() as usize,
        };
        let message = format!("a barrier can never complete: wave {missing} {reason}");
        let (wave, pc) = self.barrier.waiter;
        let finding = Finding::new(FindingKind::BarrierDeadlock, message);
        let mut incident = Incident::new(finding, self.waves.wave(wave).first_thread(), pc);
        incident.other = other;
        incident
    }
}
