//! What a block does to any wave's flight, worked out once, so that most blocks need not be followed.

use super::flight::{Counts, Flight, Load};
use crate::emulator::engine::instruction::counting::{Lanes, QUEUES, Reach, Start};
use crate::emulator::engine::instruction::{Instruction, Kind, Use};
use crate::emulator::engine::op::{Block, Exit};
use crate::emulator::engine::wave::sgpr;

/// An instruction whose addresses are wanted.
#[derive(Clone, Copy)]
pub struct Moment {
    pub pc: u64,
    /// What it starts in each space.
    pub shared: Option<Start>,
    pub global: Option<Start>,
    /// From the wave's counts as they stand to those just after it.
    pub counts: Counts,
}

impl Moment {
    pub fn of(instruction: &Instruction, counts: Counts) -> Self {
        let other_than = |lanes| {
            let mut starts = instruction.counting.starts.iter().copied();
            starts.find(|start| start.lanes != lanes)
        };
        Self {
            pc: instruction.pc,
            shared: other_than(Lanes::Unshared),
            global: other_than(Lanes::Shared),
            counts,
        }
    }
}

/// In [`Summary::first_uses`], a register that the block leaves alone.
const UNUSED: u16 = u16::MAX;

pub struct Summary {
    /// True if only the lanes, addresses or indices of a wave can tell what the block does.
    needs_following: bool,
    /// True if it has nothing to follow, and a wave that enters it with nothing in flight leaves it so.
    pub leaves_nothing: bool,
    /// False if it neither waits nor starts anything.
    counts_anything: bool,
    counts: Counts,
    /// The loads that are in flight at its end.
    loads: Vec<Load>,
    /// What is complete at each point where that changes.
    stages: Vec<[i64; QUEUES]>,
    /// For each scalar register, and for each row: the stage at which the block first uses it.
    first_uses: [Vec<u16>; 2],
    /// Sorted by address.
    moments: Vec<Moment>,
}

impl Summary {
    pub fn of(block: &Block) -> Self {
        let mut summary = Self {
            needs_following: false,
            leaves_nothing: false,
            counts_anything: false,
            counts: Counts::UNKNOWN,
            loads: Vec::new(),
            stages: Vec::new(),
            first_uses: Default::default(),
            moments: Vec::new(),
        };
        let mut flight = Flight {
            counts: Counts::UNKNOWN,
            loads: Vec::new(),
        };
        let (mut accesses, mut exec_changes_at) = (Vec::new(), u64::MAX);
        for instruction in &block.listing {
            for used in instruction.reads.iter().chain(&instruction.writes) {
                summary.note_use(used, flight.counts);
            }
            let hazard = flight.hazard(instruction, u64::MAX, |used| used.registers.clone());
            let mut starts = instruction.counting.starts.iter();
            summary.needs_following |=
                hazard.is_some() || starts.any(|start| start.reach == Reach::Nobody);
            flight.advance(&instruction.counting);
            flight.fill(instruction, u64::MAX, [u64::MAX; 2]);
            if instruction.writes.iter().any(is_exec) {
                exec_changes_at = exec_changes_at.min(instruction.pc);
            }
            if !instruction.accesses.is_empty() {
                accesses.push((instruction, Moment::of(instruction, flight.counts)));
            }
        }
        if matches!(block.exit, Exit::End) {
            flight.land();
        }
        summary.needs_following |= (flight.loads.iter())
            .any(|load| load.is_vector && (load.served != Lanes::All || load.pc > exec_changes_at));
        let last = block.listing.last();
        let excused = last.map_or([false; QUEUES], |last| last.counting.emptied_after);
        for (instruction, mut moment) in accesses {
            let only_reads = instruction.accesses[0].is_load();
            let is_in = |kind| instruction.kind == kind || instruction.kind == Kind::Flat;
            let counts = moment.counts;
            let lingers = |start: &Start| {
                start.reach != Reach::Group
                    && !excused[start.queue.number]
                    && !flight.counts.covers(counts.ticket(*start))
            };
            moment.global =
                (moment.global.filter(lingers)).filter(|_| is_in(Kind::Global) && !only_reads);
            moment.shared = (moment.shared.filter(lingers)).filter(|_| is_in(Kind::Shared));
            if moment.shared.or(moment.global).is_some() {
                summary.moments.push(moment);
            }
        }
        summary.counts_anything = flight.counts != Counts::UNKNOWN || !flight.loads.is_empty();
        summary.leaves_nothing =
            !summary.needs_following && flight.loads.is_empty() && summary.moments.is_empty();
        (summary.counts, summary.loads) = (flight.counts, flight.loads);
        summary
    }

    fn note_use(&mut self, used: &Use, counts: Counts) {
        self.needs_following |= used.index.is_some();
        if self.stages.last() != Some(&counts.complete) {
            self.stages.push(counts.complete);
        }
        let stages = &mut self.first_uses[usize::from(used.is_vector())];
        let registers = usize::from(used.registers.start)..used.registers.end.into();
        stages.resize(stages.len().max(registers.end), UNUSED);
        for stage in &mut stages[registers] {
            *stage = (self.stages.len() as u16 - 1).min(*stage);
        }
    }

    /// True if [`Self::apply`] is all that the block does to a wave with this in flight.
    #[inline(always)]
    pub fn suffices(&self, flight: &Flight) -> bool {
        let comes_first = |load: &Load| {
            let stages = &self.first_uses[usize::from(load.is_vector)];
            let stages = stages.iter().skip(load.registers.start.into());
            let first = stages.take(load.registers.len()).min();
            let queue = load.ticket.queue.number;
            first
                .and_then(|&stage| self.stages.get(usize::from(stage)))
                .is_none_or(|complete| {
                    load.ticket.number <= flight.counts.started[queue] + complete[queue]
                })
        };
        !self.needs_following && flight.loads.iter().all(comes_first)
    }

    /// `active` has the lanes with which the wave entered the block.
    #[inline(always)]
    pub fn apply(&self, flight: &mut Flight, active: u64) {
        if !self.counts_anything {
            return;
        }
        let started = flight.counts.started;
        flight.counts = flight.counts.then(&self.counts);
        flight.retire();
        for load in &self.loads {
            let load = flight.loads.push_mut(load.clone());
            load.ticket.number += started[load.ticket.queue.number];
            if load.is_vector {
                load.lanes = active;
            }
        }
    }

    #[inline(always)]
    pub fn moment(&self, pc: u64) -> Option<&Moment> {
        let found = self.moments.binary_search_by_key(&pc, |moment| moment.pc);
        found.ok().map(|index| &self.moments[index])
    }
}

fn is_exec(used: &Use) -> bool {
    let exec = u16::from(sgpr::EXEC);
    !used.is_vector() && used.registers.start < exec + 2 && exec < used.registers.end
}
