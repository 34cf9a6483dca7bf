//! Finds threads that fail to come to one barrier together, where the barrier says that they will.
//!
//! A barrier does not wait for a thread that has ended, and an early return is the same code as a barrier under a
//! condition. So a thread that ends without it is reported only if there is a [`Sign`] that it belonged there.

use crate::emulator::engine::access::Transfer;
use crate::emulator::engine::checks::{Checks, GlobalAccess, SharedAccess, SharedBatch};
use crate::emulator::engine::declarations::Declarations;
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::gathering::{Aim, Gathering};
use crate::emulator::engine::incident::{Actor, Incident, Key};
use crate::emulator::engine::lane_exit::{LaneExit, NamedArrival};
use crate::emulator::engine::observed::Visit;
use crate::emulator::engine::op::Exit;
use crate::emulator::engine::row::{ROW_LANES, lanes};
use crate::emulator::engine::synchronisation::{Gate, Synchronisation};
use crate::emulator::engine::tally::Tally;
use crate::emulator::engine::wave::sgpr;
use crate::finding::{Finding, FindingKind};
use foldhash::HashMap;
use std::sync::Arc;

const KIND: FindingKind = FindingKind::BarrierDivergence;

/// The first thread to come to a barrier.
#[derive(Clone, Copy)]
struct First {
    at: Actor,
    is_aligned: bool,
}

/// What shows that threads which ended should have come to a barrier.
#[derive(Clone, Copy)]
enum Sign {
    /// They have written shared memory, and a barrier orders the accesses only of those that come.
    Shares,
    /// They have made a store that the others make after the barrier, or run code between it and a later one.
    Bypasses,
    /// They have left a loop by its only way out, in an earlier round than the others.
    LeavesLoop,
    /// It does nothing for those that come, and the threads' indices alone decide which those are.
    IsBare,
}

/// Some lanes of a wave, and the instruction that they ran.
#[derive(Clone, Copy, Default)]
struct Deed {
    lanes: u32,
    pc: u64,
}

#[derive(Clone, Copy, Default)]
struct Wave {
    /// At a barrier that counts only some threads. Other waves may do their part elsewhere.
    first: Option<First>,
    /// Since the group's last barrier, but for those that have `withdrawn`.
    ended: Deed,
    withdrawn: u32,
    /// The lanes that have written shared memory since they last came to a barrier.
    sharing: u32,
    /// The last store to global memory, without the lanes that have come to a barrier since.
    store: Deed,
    /// The address of the last store that some lanes made before a barrier.
    store_before: Option<u64>,
}

/// Threads that a barrier went without.
#[derive(Clone, Copy)]
struct Absence {
    barrier: Actor,
    first: Actor,
    count: u64,
}

pub struct Divergence {
    declared: Arc<Declarations>,
    /// At the barrier that counts the whole group, and the address of the last such barrier to complete.
    of_group: Option<First>,
    previous: Option<u64>,
    waves: Vec<Wave>,
    /// The mask of those in which a thread has ended since.
    ending: u32,
    /// Threads whose last store, at the instruction of `first`, may yet prove to lie after the barrier.
    suspected: Vec<Absence>,
    /// What the program has said of a barrier, by the one before it.
    gone_round: HashMap<(Option<u64>, u64), bool>,
    tally: Tally,
}

/// For each wave at the end of a block: its number, and its active lanes.
fn active(visit: &Visit) -> impl Iterator<Item = (usize, u32)> {
    lanes(visit.members).map(|wave| (wave, visit.waves.units()[wave].word(sgpr::EXEC)))
}

fn actor(wave: usize, lanes: u32, pc: u64) -> Actor {
    let thread = wave * ROW_LANES + lanes.trailing_zeros() as usize;
    Actor { thread, pc }
}

impl Divergence {
    pub fn new(dispatch: &Dispatch, declared: Arc<Declarations>) -> Self {
        Self {
            declared,
            of_group: None,
            previous: None,
            waves: vec![Wave::default(); dispatch.waves_per_group()],
            ending: 0,
            suspected: Vec::new(),
            gone_round: HashMap::default(),
            tally: Tally::default(),
        }
    }

    fn come(&mut self, visit: &Visit, arrival: NamedArrival) {
        for (wave, lanes) in active(visit) {
            let state = &mut self.waves[wave];
            state.sharing &= !lanes;
            if state.store.lanes & lanes != 0 {
                state.store.lanes &= !lanes;
                state.store_before = Some(state.store.pc);
            }
            let (at, is_aligned) = (actor(wave, lanes, visit.block.exit_pc), arrival.is_aligned);
            let (first, whole) = match arrival.threads {
                None => (&mut self.of_group, "group"),
                Some(_) => (&mut state.first, "wave"),
            };
            let first = *first.get_or_insert(First { at, is_aligned });
            if first.at.pc == at.pc || !(is_aligned || first.is_aligned) {
                continue;
            }
            let key = Key::pair(KIND, at.pc, first.at.pc);
            self.tally.add(key, lanes.count_ones().into(), || {
                let message = format!(
                    "threads of one {whole} wait at different barriers, and all of them must come to the same one"
                );
                let finding = Finding::new(KIND, message);
                let finding = finding.with_detail("cause", "different-barriers");
                Incident::between(finding, at, first.at)
            });
        }
    }

    fn end(&mut self, visit: &Visit) {
        self.ending |= visit.members;
        for (wave, lanes) in active(visit) {
            let Wave {
                ended, withdrawn, ..
            } = &mut self.waves[wave];
            (ended.lanes, ended.pc) = (ended.lanes | lanes & !*withdrawn, visit.block.exit_pc);
        }
    }

    /// Looks at the threads that have ended in place of coming to this barrier.
    #[inline(never)]
    fn miss(&mut self, barrier: Actor) {
        let barriers = &self.declared.barriers;
        let has_looped =
            self.previous >= Some(barrier.pc) && barriers.in_plain_loops.contains(&barrier.pc);
        let ask = |&(last, missed): &_| barriers.is_gone_round.iter().any(|it| it(last, missed));
        let known = self.gone_round.entry((self.previous, barrier.pc));
        let signs = [
            (has_looped, Sign::LeavesLoop),
            (barriers.are_bare, Sign::IsBare),
            (*known.or_insert_with_key(ask), Sign::Bypasses),
        ];
        let of_all = (signs.into_iter()).find_map(|(holds, sign)| holds.then_some(sign));
        for wave in lanes(self.ending) {
            let Wave {
                ended,
                sharing,
                store,
                ..
            } = self.waves[wave];
            let absence = |deed: Deed, lanes: u32| {
                (lanes & ended.lanes != 0).then(|| Absence {
                    barrier,
                    first: actor(wave, lanes & ended.lanes, deed.pc),
                    count: (lanes & ended.lanes).count_ones().into(),
                })
            };
            if let Some((sign, all)) = of_all.zip(absence(ended, u32::MAX)) {
                self.report(sign, all);
            } else if let Some(writers) = absence(ended, sharing) {
                self.report(Sign::Shares, writers);
            } else if self
                .waves
                .iter()
                .all(|it| it.store_before != Some(store.pc))
            {
                self.suspected.extend(absence(store, store.lanes));
            }
        }
    }

    #[inline(never)]
    fn confirm(&mut self, store: u64) {
        let confirmed = Vec::from_iter(self.suspected.extract_if(.., |it| it.first.pc == store));
        confirmed
            .into_iter()
            .for_each(|it| self.report(Sign::Bypasses, it));
    }

    fn report(&mut self, sign: Sign, absence: Absence) {
        let Absence {
            barrier,
            first,
            count,
        } = absence;
        self.tally.add(Key::at(KIND, barrier.pc), count, || {
            let what = match sign {
                Sign::Shares => "write shared memory and then end without coming to this barrier",
                Sign::Bypasses => "skip this barrier, and run the code after it",
                Sign::LeavesLoop => "leave the loop around this barrier before the others do",
                Sign::IsBare => "never come to this barrier, and it passes nothing between the others",
            };
            let message = format!(
                "some threads of the group {what}; let all of them come to it, and guard their work instead"
            );
            let finding = Finding::new(KIND, message).with_detail("cause", "skipped-barrier");
            Incident::between(finding, barrier, first)
        });
    }
}

impl Checks for Divergence {
    fn start_group(&mut self, _: u64) {
        (self.of_group, self.previous, self.ending) = (None, None, 0);
        self.waves.fill(Wave::default());
        self.suspected.clear();
    }

    #[inline(always)]
    fn leave_block(&mut self, visit: &Visit) {
        match visit.block.exit {
            Exit::Lanes(LaneExit::Barrier(arrival)) => self.come(visit, arrival),
            Exit::End => self.end(visit),
            _ => {}
        }
    }

    #[inline(always)]
    fn settles_shared(&mut self, batch: &SharedBatch) -> bool {
        if !batch.op.is_load() {
            (batch.parts()).for_each(|(half, active, _)| self.waves[half.wave].sharing |= active);
        }
        true
    }

    #[inline(always)]
    fn shared_access(&mut self, access: &SharedAccess) {
        if !access.op.is_load() {
            self.waves[access.half.wave].sharing |= access.active;
        }
    }

    #[inline(always)]
    fn global_access(&mut self, access: &GlobalAccess) {
        if let Transfer::Store { .. } = access.op.transfer {
            let (lanes, pc) = (access.active, access.op.pc);
            self.waves[access.half.wave].store = Deed { lanes, pc };
            if !self.suspected.is_empty() {
                self.confirm(pc);
            }
        }
    }

    fn gather(&mut self, gathering: &Gathering) {
        if let Aim::Withdraw = gathering.op.aim {
            self.waves[gathering.half.wave].withdrawn |= gathering.active;
        }
    }

    /// Only the first barrier that a thread misses is reported, since the later ones are the same bug.
    fn complete_barrier(&mut self) {
        let Some(first) = self.of_group.take() else {
            return;
        };
        if self.ending != 0 && first.is_aligned {
            self.miss(first.at);
        }
        lanes(std::mem::take(&mut self.ending)).for_each(|wave| self.waves[wave].ended.lanes = 0);
        self.previous = Some(first.at.pc);
    }

    fn synchronise(&mut self, event: Synchronisation) {
        lanes(event.releasing()).for_each(|wave| self.waves[wave].sharing = 0);
        if let Synchronisation::Arrive(Gate::Named(_), waves) = event {
            lanes(waves).for_each(|wave| self.waves[wave].first = None);
        }
    }

    fn take_incidents(&mut self, _: bool) -> Vec<Incident> {
        self.tally.take()
    }
}
