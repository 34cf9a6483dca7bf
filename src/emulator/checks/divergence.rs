//! Finds threads that fail to come to one barrier together, where the barrier says that they will.
//!
//! Kernels send the threads past the end of their data home, and the rest go on to share memory through barriers. That
//! is the same code as a barrier under a condition, so it is left alone only if those threads have done nothing.

use crate::emulator::engine::access::Transfer;
use crate::emulator::engine::checks::{Checks, GlobalAccess, SharedAccess};
use crate::emulator::engine::declarations::Declarations;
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

const KIND: FindingKind = FindingKind::BarrierDivergence;

/// The first thread to come to a barrier.
#[derive(Clone, Copy)]
struct First {
    at: Actor,
    is_aligned: bool,
}

#[derive(Default)]
pub struct Divergence {
    /// At the barrier that counts the whole group.
    of_group: Option<First>,
    /// For each wave, at a barrier that counts only some. Other waves may do their part elsewhere.
    of_waves: [Option<First>; 32],
    /// The first of the threads that have ended since the last such barrier, and how many they are.
    ended: Option<(Actor, u64)>,
    /// The lanes of each wave that do not count among those: they have withdrawn, or have so far written nothing
    /// and come to no barrier.
    excused: [u32; 32],
    has_shared_variables: bool,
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
    pub fn new(declared: &Declarations) -> Self {
        Self {
            has_shared_variables: declared.variables.iter().any(|it| it.is_shared),
            ..Self::default()
        }
    }

    fn come(&mut self, visit: &Visit, arrival: NamedArrival) {
        for (wave, lanes) in active(visit) {
            self.excused[wave] &= !lanes;
            let (at, is_aligned) = (actor(wave, lanes, visit.block.exit_pc), arrival.is_aligned);
            let (first, whole) = match arrival.threads {
                None => (&mut self.of_group, "group"),
                Some(_) => (&mut self.of_waves[wave], "wave"),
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
        for (wave, lanes) in active(visit) {
            if let lanes @ 1.. = lanes & !self.excused[wave] {
                let first = (actor(wave, lanes, visit.block.exit_pc), 0);
                self.ended.get_or_insert(first).1 += u64::from(lanes.count_ones());
            }
        }
    }
}

impl Checks for Divergence {
    fn start_group(&mut self, _: u64) {
        (self.of_group, self.of_waves) = (None, [None; 32]);
        let excused = u32::from(self.has_shared_variables).wrapping_neg();
        (self.ended, self.excused) = (None, [excused; 32]);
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
    fn shared_access(&mut self, access: &SharedAccess) {
        if !matches!(access.op.transfer, Transfer::Load { .. }) {
            self.excused[access.half.wave] &= !access.active;
        }
    }

    #[inline(always)]
    fn global_access(&mut self, access: &GlobalAccess) {
        if !matches!(access.op.transfer, Transfer::Load { .. }) {
            self.excused[access.half.wave] &= !access.active;
        }
    }

    fn gather(&mut self, gathering: &Gathering) {
        if let Aim::Withdraw = gathering.op.aim {
            self.excused[gathering.half.wave] |= gathering.active;
        }
    }

    /// Only the first barrier that a thread misses is reported, since the later ones are the same bug.
    fn complete_barrier(&mut self) {
        let Some(first) = self.of_group.take().filter(|first| first.is_aligned) else {
            return;
        };
        let Some((ended, count)) = self.ended.take() else {
            return;
        };
        self.tally.add(Key::at(KIND, first.at.pc), count, || {
            let message = "some threads of the group end without coming to this barrier, which only GPUs from \
                           sm_70 on allow for; keep them until the last barrier, and guard their work instead";
            let finding = Finding::new(KIND, message).with_detail("cause", "skipped-barrier");
            Incident::between(finding, first.at, ended)
        });
    }

    fn synchronise(&mut self, event: Synchronisation) {
        if let Synchronisation::Arrive(Gate::Named(_), waves) = event {
            lanes(waves).for_each(|wave| self.of_waves[wave] = None);
        }
    }

    fn take_incidents(&mut self, _: bool) -> Vec<Incident> {
        self.tally.take()
    }
}
