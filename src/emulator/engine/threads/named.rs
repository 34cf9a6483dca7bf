//! A group's sixteen barriers. Each counts whole waves, up to a number of threads or until all have come.

use super::paths::Path;
use crate::emulator::engine::barrier::Barrier;
use crate::emulator::engine::incident::{Actor, Executed, Incident};
use crate::emulator::engine::lane_exit::NamedArrival;
use crate::emulator::engine::row::{ROW_LANES, lanes};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::synchronisation::{Gate, Synchronisation};
use crate::emulator::engine::wave::sgpr;
use crate::emulator::engine::waves::Waves;
use crate::finding::{Finding, FindingKind};

const BARRIERS: usize = 16;

/// An arrival with its operands read.
#[derive(Clone, Copy)]
pub struct Signal {
    pub number: u8,
    /// In waves.
    goal: Option<u32>,
    waits: bool,
    /// For and against.
    votes: Option<[u32; 2]>,
    at: Actor,
}

impl Signal {
    /// That of some waves of a path. The operands are those of the first lane.
    #[inline(always)]
    pub fn of(
        arrival: NamedArrival,
        waves: &Waves,
        (path, members): (&Path, u32),
        pc: u64,
    ) -> Executed<Self> {
        let wave = members.trailing_zeros() as usize % 32;
        let (rows, lane) = (
            &waves.halves()[wave].rows,
            path.lanes[wave].trailing_zeros() as usize,
        );
        let thread = wave * ROW_LANES + lane;
        let number = arrival.number.of(rows, lane);
        let threads = arrival.threads.map(|threads| threads.of(rows, lane));
        if number as usize >= BARRIERS || threads.is_some_and(|it| it % ROW_LANES as u32 != 0) {
            return Err(Incident::new(invalid(number, threads), thread, pc));
        }
        let votes = arrival.votes.map(|condition| {
            [condition, condition.negated()].map(|side| {
                let voting = |wave: usize| side.lanes(waves.units()[wave].word(side.mask));
                (lanes(members).map(|wave| (path.lanes[wave] & voting(wave)).count_ones())).sum()
            })
        });
        Ok(Self {
            number: number as u8,
            // The hardware takes a count of 0 for none.
            goal: threads
                .filter(|&it| it != 0)
                .map(|it| it / ROW_LANES as u32),
            waits: arrival.waits,
            votes,
            at: Actor { thread, pc },
        })
    }

    /// Adds that of other lanes of the same wave.
    pub fn join(&mut self, other: Self) {
        self.waits |= other.waits;
        self.votes = self.votes.map(|own| add(own, other.votes));
    }
}

fn add([yes, no]: [u32; 2], more: Option<[u32; 2]>) -> [u32; 2] {
    more.map_or([yes, no], |more| [yes + more[0], no + more[1]])
}

#[cold]
fn invalid(number: u32, threads: Option<u32>) -> Finding {
    let message = match threads {
        Some(threads) if (number as usize) < BARRIERS => {
            format!("a barrier is to count {threads} threads, which is no multiple of {ROW_LANES}")
        }
        _ => format!(
            "there is no barrier {number}: a group has barriers 0 to {}",
            BARRIERS - 1
        ),
    };
    Finding::new(FindingKind::DeviceFault, message)
}

/// A barrier, from its first arrival until it completes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Phase {
    /// Masks of waves. One that does not wait may arrive several times.
    arrived: u32,
    waiting: u32,
    arrivals: u32,
    goal: Option<u32>,
    votes: [u32; 2],
    /// The thread that last came to wait, and where.
    waiter: (usize, u64),
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct NamedBarriers {
    phases: [Phase; BARRIERS],
    /// A mask of those that have begun.
    begun: u32,
}

impl NamedBarriers {
    #[inline(always)]
    pub fn clear(&mut self) {
        for number in lanes(std::mem::take(&mut self.begun)) {
            self.phases[number] = Phase::default();
        }
    }

    /// `barrier` keeps which waves wait at any of them.
    #[inline(always)]
    pub fn signal(
        &mut self,
        members: u32,
        signal: Signal,
        barrier: &mut Barrier,
        waves: &mut Waves,
        spaces: &mut Spaces,
    ) {
        let number = usize::from(signal.number) % BARRIERS;
        let phase = &mut self.phases[number];
        if phase.arrivals == 0 {
            phase.goal = signal.goal;
            self.begun |= 1 << number;
        }
        phase.arrived |= members;
        phase.arrivals += members.count_ones();
        phase.votes = add(phase.votes, signal.votes);
        if signal.waits {
            phase.waiting |= members;
            phase.waiter = (signal.at.thread, signal.at.pc);
            barrier.waiting |= members;
            barrier.waiter = (signal.at.thread / ROW_LANES, signal.at.pc);
        }
        match (spaces.checks.as_mut(), phase.goal) {
            (None, _) => {}
            (Some(checks), None) => checks.arrive(members),
            (Some(checks), Some(_)) => {
                checks.synchronise(Synchronisation::Arrive(Gate::Named(signal.number), members))
            }
        }
        self.settle(number, barrier, waves, spaces);
    }

    #[inline(always)]
    pub fn end(
        &mut self,
        ended: u32,
        barrier: &mut Barrier,
        waves: &mut Waves,
        spaces: &mut Spaces,
    ) {
        barrier.live &= !ended;
        if let Some(checks) = spaces.checks {
            checks.arrive(ended);
        }
        lanes(self.begun).for_each(|number| self.settle(number, barrier, waves, spaces));
    }

    /// Completes a barrier if it lacks no wave.
    #[inline(always)]
    fn settle(
        &mut self,
        number: usize,
        barrier: &mut Barrier,
        waves: &mut Waves,
        spaces: &mut Spaces,
    ) {
        let phase = &mut self.phases[number];
        let is_complete = match phase.goal {
            Some(goal) => phase.arrivals >= goal,
            None => barrier.live & !phase.arrived == 0,
        };
        if !is_complete {
            return;
        }
        let Phase {
            waiting,
            goal,
            votes: [yes, no],
            ..
        } = std::mem::take(phase);
        self.begun &= !(1 << number);
        barrier.waiting &= !waiting;
        barrier.completed += 1;
        for wave in lanes(waiting).filter(|_| yes + no > 0) {
            let counts = u64::from(no) << 32 | u64::from(yes);
            waves.units_changing(0)[wave].write(sgpr::VOTES, true, counts);
        }
        match (spaces.checks.as_mut(), goal, Gate::Named(number as u8)) {
            (None, ..) => {}
            (Some(checks), None, _) => {
                checks.complete_barrier();
                checks.leave_barrier(waiting);
            }
            (Some(checks), Some(_), gate) => {
                checks.synchronise(Synchronisation::Complete(gate));
                checks.synchronise(Synchronisation::Leave(gate, waiting));
            }
        }
    }

    #[cold]
    pub fn deadlock(&self, barrier: &Barrier) -> Box<Incident> {
        let mut held = lanes(self.begun).filter(|&number| self.phases[number].waiting != 0);
        let (number, other) = (held.next().unwrap_or(0), held.next());
        let phase = &self.phases[number];
        let wanted = phase.goal.unwrap_or(barrier.live.count_ones());
        let rest = match other {
            Some(other) => format!("others wait at barrier {other}"),
            None => "no other is left to come".to_owned(),
        };
        let message = format!(
            "barrier {number} can never complete: it counts {} threads, {} have come, and {rest}",
            wanted as usize * ROW_LANES,
            phase.arrivals as usize * ROW_LANES,
        );
        let (thread, pc) = phase.waiter;
        let finding = Finding::new(FindingKind::BarrierDeadlock, message);
        let mut incident = Incident::new(finding, thread, pc);
        let waiter = other.map(|other| self.phases[other].waiter);
        incident.other = waiter.map(|(thread, pc)| Actor { thread, pc });
        incident
    }
}
