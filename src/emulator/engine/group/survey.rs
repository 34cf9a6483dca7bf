//! Finds where the waves of a stopped group stand.
//!
//! The clock stops a wave anywhere in its loop. So the group runs on for a short while, a block at a time, and a
//! wave's place is then chosen from all that it did. For an endless loop that is the same in every run.

use super::Group;
use crate::emulator::engine::access::{Access, Transfer};
use crate::emulator::engine::block_cache::BlockCache;
use crate::emulator::engine::checks::{Checks, GlobalAccess, ScalarAccess, SharedAccess};
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::incident::{Actor, Incident};
use crate::emulator::engine::lane_exit::LaneExit;
use crate::emulator::engine::memory::{View, read_available};
use crate::emulator::engine::op::Exit;
use crate::emulator::engine::row::{ROW_LANES, lanes};
use crate::emulator::engine::spaces::Awaited;
use crate::emulator::engine::standing::{Doing, Polled, Stand};
use crate::emulator::engine::wave::Half;
use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// What one wave has been seen to do.
#[derive(Clone, Default)]
struct Trail {
    /// The block that it will run next, unless it has ended.
    block: Option<usize>,
    /// How often it went back from the first block to the second.
    returns: BTreeMap<(usize, usize), u32>,
    /// By address of the instruction. Only the first half of the wave to run each is followed.
    reads: BTreeMap<u64, Read>,
    /// Whether each is in shared memory, and its address.
    stores: BTreeSet<(bool, u64)>,
    /// Its last wait in vain at a barrier in memory, and whether the one before had found the same.
    gate: Option<(Awaited, bool)>,
}

/// The first active lane's part in a read.
#[derive(Clone, Copy)]
struct Read {
    at: Actor,
    polled: Polled,
    times: u32,
    has_moved: bool,
}

/// Takes the place of the group's checks, which have given their findings.
struct Watcher(Rc<RefCell<Vec<Trail>>>);

impl Watcher {
    /// `lane` is the first active one.
    fn note(&self, op: &Access, half: &Half, lane: usize, (is_shared, address): (bool, u64)) {
        let trail = &mut self.0.borrow_mut()[half.wave];
        let at = Actor {
            thread: half.first_thread + lane,
            pc: op.pc,
        };
        match op.transfer {
            Transfer::Store { .. } => _ = trail.stores.insert((is_shared, address)),
            Transfer::Atomic { returns: None, .. } => {}
            _ => trail.read(at, Polled::new(is_shared, address, op.bytes)),
        }
    }
}

impl Checks for Watcher {
    fn start_group(&mut self, _index: u64) {}

    fn shared_access(&mut self, access: &SharedAccess) {
        if let Some(lane) = lanes(access.active).next() {
            self.note(
                access.op,
                access.half,
                lane,
                (true, access.offsets[lane].into()),
            );
        }
    }

    fn global_access(&mut self, access: &GlobalAccess) {
        if let Some(lane) = lanes(access.active).next() {
            let address = access.addresses.of(&access.half.rows, lane);
            self.note(access.op, access.half, lane, (false, address));
        }
    }

    fn scalar_load(&mut self, access: &ScalarAccess) {
        let &ScalarAccess { thread, pc, .. } = access;
        let polled = Polled::new(false, access.address, access.bytes);
        self.0.borrow_mut()[access.wave].read(Actor { thread, pc }, polled);
    }

    fn take_incidents(&mut self, _: bool) -> Vec<Incident> {
        Vec::new()
    }
}

impl Trail {
    fn read(&mut self, at: Actor, polled: Polled) {
        let read = self.reads.entry(at.pc).or_insert(Read {
            at,
            polled,
            times: 0,
            has_moved: false,
        });
        if read.at.thread / ROW_LANES == at.thread / ROW_LANES {
            read.times += 1;
            read.has_moved |= read.polled != polled;
        }
    }

    /// A read of one address again and again, by a wave that neither stores there nor reads its way through data.
    fn poll(&self) -> Option<&Read> {
        let is_poll = |read: &&Read| {
            let Polled {
                is_shared, address, ..
            } = read.polled;
            read.times > 1 && !self.stores.contains(&(is_shared, address))
        };
        (self.reads.values().find(is_poll)).filter(|_| !self.is_streaming())
    }

    fn is_streaming(&self) -> bool {
        self.reads.values().any(|read| read.has_moved)
    }

    /// A barrier in memory that does not move, if the wave does no work between its tests of it.
    fn shut_gate(&self) -> Option<Awaited> {
        let (awaited, is_repeated) = self.gate?;
        (is_repeated && self.stores.is_empty() && !self.is_streaming()).then_some(awaited)
    }

    /// The instruction that closes the widest loop that it went round more than once. A call or a return
    /// may go backwards too, so a branch comes first.
    fn loop_end(&self, cache: &BlockCache) -> Option<u64> {
        let repeated = self.returns.iter().filter(|&(_, &times)| times > 1);
        let ranks = repeated.map(|(&(from, to), _)| {
            let from = cache.block(from);
            let is_jump = matches!(
                from.exit,
                Exit::Jump(_) | Exit::Lanes(LaneExit::Jump { calls: 1 | -1, .. })
            );
            (is_jump, cache.start_of(to), Reverse(from.exit_pc))
        });
        ranks.min().map(|(_, _, Reverse(pc))| pc)
    }
}

/// A group keeps the note of one wave. It stands for all that have run the same block.
fn note_gate(trails: &mut [Trail], awaited: Awaited, wave_size: usize) {
    let block = trails[awaited.at.thread / wave_size].block;
    for trail in trails.iter_mut().filter(|it| it.block == block) {
        let is_repeated = (trail.gate).is_some_and(|(last, _)| last.state == awaited.state);
        trail.gate = Some((awaited, is_repeated));
    }
}

impl Group {
    /// The place of each wave that has not ended, after up to `steps` more blocks. The group is then spent.
    pub fn survey(
        &mut self,
        dispatch: &Dispatch,
        cache: &mut BlockCache,
        global: &mut View,
        steps: usize,
    ) -> Vec<Stand> {
        let trails = Rc::new(RefCell::new(vec![
            Trail::default();
            dispatch.waves_per_group()
        ]));
        self.checks = Some(Box::new(Watcher(trails.clone())));
        self.follow(&mut trails.borrow_mut(), 0, cache);
        let live = lanes(self.barrier.live);
        let at_stop = Vec::from_iter(live.filter_map(|wave| self.stand(wave, cache)));

        // The waves that have been at the barrier for the whole second half of the survey.
        let (mut held, mut has_faulted) = (self.barrier.waiting, false);
        for step in 0..steps {
            let free = self.barrier.free();
            if free == 0 {
                held = self.barrier.waiting;
                break;
            }
            self.activity.awaited = None;
            has_faulted = self.round(dispatch, cache, global, 1).is_err();
            if has_faulted {
                break;
            }
            if let Some(awaited) = self.activity.awaited {
                note_gate(&mut trails.borrow_mut(), awaited, dispatch.wave_size);
            }
            self.follow(&mut trails.borrow_mut(), free, cache);
            held = self.barrier.waiting & if step < steps / 2 { !0 } else { held & !free };
        }
        if has_faulted {
            return at_stop;
        }
        let trails = trails.borrow();
        let settle = |stand: Stand| {
            let wave = stand.at.thread / dispatch.wave_size;
            let (trail, thread) = (&trails[wave], stand.at.thread);
            let (doing, at) = match (trail.poll(), trail.loop_end(cache)) {
                _ if trail.block.is_none() => return stand,
                _ if held >> wave & 1 != 0 => return self.stand(wave, cache).unwrap_or(stand),
                _ if let Some(awaited) = trail.shut_gate() => {
                    let pc = awaited.at.pc;
                    (Doing::AtGate(awaited), Actor { thread, pc })
                }
                (Some(read), _) => (
                    Doing::Polling(self.with_value(read.polled, dispatch)),
                    read.at,
                ),
                (None, Some(pc)) => (Doing::Looping, Actor { thread, pc }),
                (None, None) => return stand,
            };
            Stand { doing, at }
        };
        at_stop.into_iter().map(settle).collect()
    }

    /// Notes where each wave is now. Those of `moved` have run one block.
    fn follow(&self, trails: &mut [Trail], moved: u32, cache: &BlockCache) {
        for (members, to) in self.places() {
            for wave in lanes(members) {
                let from = trails[wave]
                    .block
                    .replace(to)
                    .filter(|_| moved >> wave & 1 != 0);
                if let Some(from) = from.filter(|&from| cache.start_of(to) <= cache.start_of(from))
                {
                    *trails[wave].returns.entry((from, to)).or_default() += 1;
                }
            }
        }
        lanes(moved & !self.barrier.live).for_each(|wave| trails[wave].block = None);
    }

    /// Where the wave is at this moment.
    fn stand(&mut self, wave: usize, cache: &BlockCache) -> Option<Stand> {
        let (_, block) = self
            .places()
            .find(|(members, _)| members >> wave & 1 != 0)?;
        let (doing, pc) = match cache.barrier_before(block) {
            Some(pc) if self.barrier.waiting >> wave & 1 != 0 => (Doing::AtBarrier, pc),
            _ => (Doing::Running, cache.start_of(block)),
        };
        let at = Actor {
            thread: self.waves.wave(wave).first_thread(),
            pc,
        };
        Some(Stand { doing, at })
    }

    fn with_value(&self, polled: Polled, dispatch: &Dispatch) -> Polled {
        let mut bytes = [0; 8];
        let wanted = &mut bytes[..polled.bytes as usize];
        match polled.is_shared {
            true => wanted
                .copy_from_slice(&self.shared.bytes[polled.address as usize..][..wanted.len()]),
            false => _ = read_available(dispatch.memory, polled.address, wanted),
        }
        Polled {
            value: u64::from_le_bytes(bytes),
            ..polled
        }
    }
}
