//! Runs the paths of one cohort, block by block.

use super::meeting::Waiter;
use super::named::NamedBarriers;
use super::paths::{Path, Paths};
use crate::emulator::engine::barrier::Barrier;
use crate::emulator::engine::block_cache::BlockCache;
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::execute::run_ops;
use crate::emulator::engine::incident::{Executed, Incident};
use crate::emulator::engine::lane_exit::{Condition, LaneExit, PerLane};
use crate::emulator::engine::op::Exit;
use crate::emulator::engine::row::{ROW_LANES, lanes};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::wave::{Mode, sgpr};
use crate::emulator::engine::waves::Waves;
use crate::finding::FindingKind;

/// Lanes that have polled in so many rounds of a loop may be waiting for lanes that have left it. There are more
/// rounds than lanes, so that those of a compare-and-swap loop all finish it and go on together.
const POLLS_BEFORE_YIELD: u32 = 40;
/// Rounds that take longer than this in all are doing work.
const MAX_WAITING_INSTRUCTIONS: u64 = 64 * POLLS_BEFORE_YIELD as u64;

pub struct Runner<'a, 'code, 'spaces, 'memory> {
    pub paths: &'a mut Paths,
    pub waiters: &'a mut Vec<Waiter>,
    pub releases: &'a mut u64,
    /// The first of this round.
    pub trap: &'a mut Option<Box<Incident>>,
    pub named: &'a mut NamedBarriers,
    pub cache: &'a mut BlockCache<'code>,
    pub waves: &'a mut Waves,
    pub barrier: &'a mut Barrier,
    pub spaces: &'a mut Spaces<'spaces, 'memory>,
}

/// Why a path gave way.
enum Pause {
    Regroup,
    /// The other lanes of its waves must not overtake it.
    OutOfTime,
    /// It lets them.
    Yield,
    Sleep,
}

impl Runner<'_, '_, '_, '_> {
    /// Gives the longest run of a path, and whether any slept.
    #[inline(always)]
    pub fn run_ready(&mut self, slice: u64, overtakes: bool) -> Executed<(u64, bool)> {
        let (mut longest, mut slept, mut stopped) = (0, false, 0);
        while let Some(mut path) = self.paths.next() {
            if path.members & stopped != 0 {
                self.paths.park(&path.split(stopped, |_| u32::MAX));
                self.paths.make_ready(&path);
                continue;
            }
            let before = *self.spaces.activity;
            let pause = match self.run(&mut path) {
                Ok(pause) => pause,
                // A trap stops its own waves at once, and the others when the round ends. So each that fails the same
                // assertion says so, as on a GPU.
                Err(incident)
                    if self.trap.is_some() || incident.finding.kind == FindingKind::Trap =>
                {
                    self.trap.get_or_insert(incident);
                    stopped |= path.members;
                    continue;
                }
                Err(incident) => return Err(incident),
            };
            longest = longest.max((path.clock + slice).saturating_sub(path.slice_end));
            let after = &self.spaces.activity;
            match pause {
                Pause::Regroup => continue,
                Pause::OutOfTime if overtakes => {}
                Pause::OutOfTime => stopped |= path.members,
                // Lanes that poll global memory in a short loop and write nothing are waiting for another group.
                Pause::Yield => {
                    slept |= path.clock.saturating_sub(path.first_poll) < MAX_WAITING_INSTRUCTIONS
                        && after.global_reads > before.global_reads
                        && (after.effects, after.vain_waits) == (before.effects, before.vain_waits)
                }
                Pause::Sleep => slept = true,
            }
            self.paths.park(&path);
        }
        Ok((longest, slept))
    }

    /// Runs a path until another should. Only with [`Pause::Regroup`] has it been handed back.
    #[inline(always)]
    fn run(&mut self, path: &mut Path) -> Executed<Pause> {
        self.enable(path);
        loop {
            let (from, from_pc) = (path.block, path.pc);
            self.run_block(path)?;
            let block = self.cache.block(from);
            let (polls, pc) = (block.polls, block.exit_pc);
            path.has_polled |= polls;
            match block.exit {
                Exit::Continue => self.go_on(path),
                Exit::Lanes(LaneExit::Fork { condition, target }) => {
                    self.fork(path, condition, target)
                }
                Exit::Lanes(LaneExit::Await { mask, retry }) => {
                    let units = self.waves.units();
                    let mut failed = path.split(u32::MAX, |wave| !units[wave].word(mask));
                    self.go_to(&mut failed, retry);
                    self.paths.park(&failed);
                    self.go_on(path);
                    self.enable(path);
                }
                Exit::Lanes(LaneExit::Jump { targets, calls }) => {
                    path.depth = path.depth.wrapping_add_signed(calls);
                    match targets {
                        PerLane::Constant(target) => self.go_to(path, target.into()),
                        PerLane::Row(_) => self.jump(path, targets),
                    }
                }
                Exit::Lanes(LaneExit::Meet(meeting)) => {
                    self.go_on(path);
                    self.meet(path, meeting, pc)?;
                }
                Exit::Lanes(LaneExit::Barrier(arrival)) => {
                    self.go_on(path);
                    self.arrive(path, arrival, pc)?;
                }
                Exit::Sleep => {
                    self.go_on(path);
                    return Ok(Pause::Sleep);
                }
                Exit::End => return self.end(path).map(|()| Pause::Regroup),
                Exit::Fault(ref finding) => {
                    let wave = path.members.trailing_zeros() as usize;
                    let thread = wave * ROW_LANES + path.lanes[wave].trailing_zeros() as usize;
                    return Err(Incident::new((**finding).clone(), thread, pc));
                }
                Exit::Branch { .. } | Exit::Jump(_) | Exit::Barrier(_) => {
                    unreachable!("these waves do not branch as a whole")
                }
            }
            if path.members == 0 {
                return Ok(Pause::Regroup);
            }
            if path.has_polled && path.pc <= from_pc {
                if path.polls == 0 {
                    path.first_poll = path.clock;
                }
                (path.polls, path.has_polled) = ((path.polls + 1) % POLLS_BEFORE_YIELD, false);
                if path.polls == 0 {
                    return Ok(Pause::Yield);
                }
            }
            if path.clock >= path.slice_end {
                return Ok(if polls {
                    Pause::Yield
                } else {
                    Pause::OutOfTime
                });
            }
            if path.order() >= self.paths.horizon() {
                self.paths.make_ready(path);
                return Ok(Pause::Regroup);
            }
        }
    }

    /// Makes the path's lanes the active ones of its waves.
    #[inline(always)]
    pub fn enable(&mut self, path: &Path) {
        self.waves.set_exec(path.members, &path.lanes);
    }

    #[inline(always)]
    pub fn run_block(&mut self, path: &mut Path) -> Executed {
        let mut convoy = Convoy::new(self.waves, path.members, path.clock);
        run_ops(self.cache, path.block, &mut convoy, self.spaces)?;
        path.clock = convoy.clock;
        Ok(())
    }

    #[inline(always)]
    pub fn go_on(&mut self, path: &mut Path) {
        path.pc = self.cache.block(path.block).next_pc as u32;
        path.block = self.cache.follow(path.block, false);
    }

    #[inline(always)]
    pub fn go_to(&mut self, path: &mut Path, pc: u64) {
        path.block = self.cache.jump(path.block, pc, Mode::default());
        path.pc = pc as u32;
    }

    /// The path goes on as the side that comes first.
    #[inline(always)]
    fn fork(&mut self, path: &mut Path, condition: Condition, target: u64) {
        let units = self.waves.units();
        let taking = |wave: usize| condition.lanes(units[wave].word(condition.mask));
        let (mut taken, mut left) = (0, 0);
        for wave in lanes(path.members) {
            taken |= path.lanes[wave] & taking(wave);
            left |= path.lanes[wave] & !taking(wave);
        }
        if left == 0 {
            return self.go_to(path, target);
        } else if taken == 0 {
            return self.go_on(path);
        }
        let is_backward = target < self.cache.block(path.block).next_pc;
        let flip = u32::from(is_backward).wrapping_neg();
        let mut later = path.split(u32::MAX, |wave| taking(wave) ^ flip);
        let [jumping, staying] = match is_backward {
            true => [&mut *path, &mut later],
            false => [&mut later, &mut *path],
        };
        self.go_to(jumping, target);
        self.go_on(staying);
        self.paths.make_ready(&later);
        self.enable(path);
    }

    /// The path goes on as the lanes with the last target to be looked at.
    fn jump(&mut self, path: &mut Path, targets: PerLane) {
        loop {
            let halves = self.waves.halves();
            let first = path.members.trailing_zeros() as usize;
            let target = targets.of(
                &halves[first].rows,
                path.lanes[first].trailing_zeros() as usize,
            );
            let mut same = path.split(u32::MAX, |wave| targets.equal(&halves[wave].rows, target));
            self.go_to(&mut same, target.into());
            if path.members == 0 {
                *path = same;
                return self.enable(path);
            }
            self.paths.make_ready(&same);
        }
    }

    #[inline(always)]
    fn end(&mut self, path: &Path) -> Executed {
        let (units, mut ended) = (self.waves.units_changing(0), 0);
        for wave in lanes(path.members) {
            let live = units[wave].word(sgpr::LIVE) & !path.lanes[wave];
            units[wave].set_word(sgpr::LIVE, live);
            ended |= u32::from(live == 0) << wave;
        }
        if ended != 0 {
            (self.named).end(ended, self.barrier, self.waves, self.spaces);
        }
        lanes(path.members & !ended).try_for_each(|wave| self.release(wave, path))
    }
}
