//! Finds uses of registers and memory that come before the wait for an operation on them.
//!
//! The engine completes each operation at once, so this keeps count of what a GPU would still have in `flight`.
//! A block's `summary` gives its whole effect on that. Only where the summary cannot rule out a missing wait is the
//! block followed an instruction at a time, with the lanes that really take part.

mod flight;
mod footprint;
pub mod report;
mod summary;

use crate::emulator::engine::checks::{
    Checks, GlobalAccess, GlobalBatch, SharedAccess, SharedBatch,
};
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::frontend::RegisterNames;
use crate::emulator::engine::incident::{Actor, Incident, Key};
use crate::emulator::engine::instruction::counting::{QUEUES, Reach, Start};
use crate::emulator::engine::observed::{Issue, Visit};
use crate::emulator::engine::op::{Arrival, Exit};
use crate::emulator::engine::row::lanes;
use crate::emulator::engine::tally::Tally;
use crate::emulator::engine::wave::sgpr;
use crate::emulator::engine::waves::Waves;
use crate::finding::FindingKind::MissingWait;
use flight::{Counts, Flight, Ticket};
use footprint::{Effect, Footprint, Unfinished};
use std::collections::VecDeque;
use summary::{Moment, Summary};

#[derive(Clone, Default)]
struct WaveState {
    flight: Flight,
    /// Its active lanes on entering the block, or at the instruction that is being followed.
    active: u64,
    /// The lanes with which that instruction has reached shared memory.
    shared_lanes: u64,
    /// For each queue, the oldest first. Some may be complete by now.
    unfinished: [VecDeque<Unfinished>; QUEUES],
    /// Its latest copy that its own later accesses can overtake.
    last_fill: Option<Ticket>,
    /// The barrier at which it last had an access in flight, and its counts there.
    exposed_at: Option<(u64, Counts)>,
}

impl WaveState {
    #[inline(always)]
    fn is_filling(&self) -> bool {
        self.last_fill
            .is_some_and(|fill| !self.flight.counts.covers(fill))
    }

    #[inline(always)]
    fn has_unfinished(&self) -> bool {
        !self.unfinished.iter().all(VecDeque::is_empty)
    }

    fn start(&mut self, footprint: Footprint, start: Start, counts: &Counts) {
        let (ticket, queue) = (
            counts.ticket(start),
            &mut self.unfinished[start.queue.number],
        );
        while queue.pop_front_if(|it| counts.covers(it.ticket)).is_some() {}
        queue.push_back(Unfinished {
            footprint,
            ticket,
            reach: start.reach,
        });
        if start.reach == Reach::Nobody {
            self.last_fill = Some(ticket);
        }
    }

    fn in_flight(&self) -> impl Iterator<Item = &Unfinished> {
        let all = self.unfinished.iter().flatten();
        all.filter(|it| !self.flight.counts.covers(it.ticket))
    }

    /// Whatever a wait that is missing before a barrier lets through is one bug.
    fn key(&self, pc: u64, earlier_pc: u64, ticket: Ticket) -> Key {
        match self.exposed_at {
            Some((barrier, counts)) if ticket.number <= counts.started[ticket.queue.number] => {
                Key::at(MissingWait, barrier)
            }
            _ => Key::pair(MissingWait, pc, earlier_pc),
        }
    }
}

/// An access that was in flight when its wave signalled a barrier.
struct Exposed {
    access: Unfinished,
    barrier_pc: u64,
    needed: i64,
}

pub struct Waits {
    wave_size: usize,
    waves: Vec<WaveState>,
    /// A mask of the waves that may have a register or an access in flight. Only their counts matter.
    busy: u32,
    /// By the block's number.
    summaries: Vec<Option<Summary>>,
    block: usize,
    is_following: bool,
    /// The instruction that is being followed.
    moment: Option<Moment>,
    /// At the barrier that is filling, and at the last one to complete.
    arriving: Vec<Exposed>,
    exposed: Vec<Exposed>,
    exposes_global: bool,
    names: RegisterNames,
    tally: Tally,
}

#[inline(always)]
fn active_lanes(waves: &Waves, wave: usize, wave_size: usize) -> u64 {
    waves.units()[wave].pair(sgpr::EXEC) & u64::MAX >> (64 - wave_size)
}

impl Waits {
    pub fn new(dispatch: &Dispatch) -> Self {
        Self {
            wave_size: dispatch.wave_size,
            waves: vec![WaveState::default(); dispatch.waves_per_group()],
            busy: 0,
            summaries: Vec::new(),
            block: 0,
            is_following: false,
            moment: None,
            arriving: Vec::new(),
            exposed: Vec::new(),
            exposes_global: false,
            names: dispatch.frontend.register_names(),
            tally: Tally::default(),
        }
    }

    /// What the instruction at `pc` starts in one space and its [counts](Moment::counts), if its addresses
    /// are wanted.
    #[inline(always)]
    fn started(
        &self,
        pc: u64,
        space: impl Fn(&Moment) -> Option<Start>,
    ) -> Option<(Start, Counts)> {
        let moment = match self.is_following {
            true => self.moment.as_ref(),
            false => self.summaries.get(self.block)?.as_ref()?.moment(pc),
        }?;
        Some((space(moment)?, moment.counts))
    }

    /// Whether a wave of the group can overtake such an access.
    fn can_be_overtaken(&self, start: Start) -> bool {
        start.reach == Reach::Nobody || start.reach == Reach::Wave && self.waves.len() > 1
    }

    fn signal(&mut self, wave: usize, barrier_pc: u64, excused: [bool; QUEUES]) {
        let state = &mut self.waves[wave];
        if !state.has_unfinished() {
            return;
        }
        let (counts, before) = (state.flight.counts, self.arriving.len());
        for queue in &mut state.unfinished {
            while queue.pop_front_if(|it| counts.covers(it.ticket)).is_some() {}
        }
        // A load from global memory takes too long for a wait after the barrier to do.
        let exposed = (state.in_flight())
            .filter(|it| it.reach == Reach::Nobody || !excused[it.ticket.queue.number]);
        self.arriving.extend(exposed.map(|access| Exposed {
            access: access.clone(),
            barrier_pc,
            needed: counts.needed(access.ticket),
        }));
        if self.arriving.len() > before {
            state.exposed_at = Some((barrier_pc, counts));
        }
    }

    /// Holds an access to those that other waves had in flight at the last barrier.
    fn cross_barrier(&mut self, later: &Footprint, reach: Option<Reach>) {
        let mut others = self.exposed.iter().filter(|it| {
            it.access.footprint.wave != later.wave && it.access.matters_to(later.effect, reach)
        });
        let found = others.find_map(|it| Some((it, later.meets(&it.access.footprint)?)));
        if let Some((exposed, meeting)) = found {
            let key = Key::at(MissingWait, exposed.barrier_pc);
            self.tally.add(key, meeting.count, || {
                report::barrier(later, &exposed.access, exposed.needed, &meeting)
            });
            self.exposed.clear();
        } else if later.effect == Effect::Update {
            // The others may wait for this in place of the barrier.
            self.exposed
                .retain(|it| it.access.footprint.wave != later.wave);
        }
    }

    /// Holds an access to the copies with which its own wave is filling memory.
    fn overtake_fill(&mut self, later: &Footprint, reach: Option<Reach>) {
        let state = &mut self.waves[later.wave];
        let fills = (state.in_flight())
            .filter(|it| it.reach == Reach::Nobody && it.matters_to(later.effect, reach));
        let found = fills.filter_map(|it| Some((it.ticket, later.meets(&it.footprint)?)));
        if let Some((ticket, meeting)) = found.last() {
            let key = state.key(later.pc, meeting.earlier.pc, ticket);
            let needed = state.flight.counts.needed(ticket);
            self.tally.add(key, meeting.count, || {
                report::overtaken(later, ticket, needed, &meeting)
            });
            state.flight.land();
        }
    }

    #[inline(never)]
    fn examine(&mut self, footprint: Footprint, started: Option<(Start, Counts)>) {
        let (wave, reach) = (footprint.wave, started.map(|(start, _)| start.reach));
        if self.waves[wave].is_filling() {
            self.overtake_fill(&footprint, reach);
        }
        self.cross_barrier(&footprint, reach);
        if let Some((start, counts)) = started.filter(|&(start, _)| self.can_be_overtaken(start)) {
            let state = &mut self.waves[wave];
            state.start(footprint, start, &state.flight.counts.then(&counts));
        }
    }
}

impl Checks for Waits {
    fn start_group(&mut self, _index: u64) {
        // Each wave of the last group landed when it ended.
        self.arriving.clear();
        self.complete_barrier();
    }

    #[inline]
    fn enter_block(&mut self, visit: &Visit) -> bool {
        if self.summaries.len() <= visit.number {
            self.summaries.resize_with(visit.number + 1, || None);
        }
        let summary = self.summaries[visit.number].get_or_insert_with(|| Summary::of(visit.block));
        (self.block, self.is_following) = (visit.number, false);
        self.busy |= visit.members * u32::from(!summary.leaves_nothing);
        for wave in lanes(visit.members & self.busy) {
            let state = &mut self.waves[wave];
            state.active = active_lanes(visit.waves, wave, self.wave_size);
            self.is_following |= !summary.suffices(&state.flight) || state.is_filling();
        }
        self.is_following
    }

    #[inline]
    fn before_instruction(&mut self, issue: &mut Issue) {
        if !self.is_following {
            return;
        }
        let instruction = issue.instruction;
        if !instruction.accesses.is_empty() {
            self.moment = Some(Moment::of(instruction, Counts::UNKNOWN));
        }
        for wave in lanes(issue.members) {
            let (state, unit) = (&mut self.waves[wave], &issue.waves.units()[wave]);
            (state.active, state.shared_lanes) =
                (active_lanes(issue.waves, wave, self.wave_size), 0);
            let hazard =
                (state.flight).hazard(instruction, state.active, |used| used.resolve(unit));
            if let Some(hazard) = hazard {
                let load = &hazard.load;
                let shown = Some(hazard.lanes & state.active).filter(|&shown| shown != 0);
                let at = Actor {
                    thread: wave * self.wave_size + shown.map_or(0, u64::trailing_zeros) as usize,
                    pc: instruction.pc,
                };
                let count = shown.filter(|_| load.is_vector).map_or(1, u64::count_ones);
                let needed = state.flight.counts.needed(load.ticket);
                let key = state.key(at.pc, load.pc, load.ticket);
                self.tally.add(key, count.into(), || {
                    let name = (self.names)(at.pc, hazard.used.file, hazard.register);
                    report::register(&hazard, &name, needed, at)
                });
                state.flight.land();
            }
            state.flight.advance(&instruction.counting);
        }
    }

    #[inline]
    fn after_instruction(&mut self, issue: &mut Issue) {
        let counting = &issue.instruction.counting;
        if self.is_following && (!counting.starts.is_empty() || counting.is_copy) {
            for wave in lanes(issue.members) {
                let state = &mut self.waves[wave];
                let spaces = [state.shared_lanes, state.active & !state.shared_lanes];
                state.flight.fill(issue.instruction, state.active, spaces);
            }
        }
    }

    #[inline]
    fn leave_block(&mut self, visit: &Visit) {
        let busy = visit.members
            & if self.is_following {
                u32::MAX
            } else {
                self.busy
            };
        if busy == 0 {
            return;
        }
        if let (Some(summary), false) = (&self.summaries[visit.number], self.is_following) {
            for wave in lanes(busy) {
                let state = &mut self.waves[wave];
                summary.apply(&mut state.flight, state.active);
            }
        }
        match (&visit.block.exit, visit.block.listing.last()) {
            (Exit::Barrier(Arrival { signal: true, .. }), Some(barrier)) => {
                for wave in lanes(busy) {
                    self.signal(wave, barrier.pc, barrier.counting.emptied_after);
                }
            }
            (Exit::End, _) => lanes(busy).for_each(|wave| self.waves[wave].flight.land()),
            _ => {}
        }
        for wave in lanes(busy) {
            let state = &self.waves[wave];
            let is_busy = !state.flight.loads.is_empty() || state.has_unfinished();
            self.busy = self.busy & !(1 << wave) | u32::from(is_busy) << wave;
        }
    }

    /// Always true.
    #[inline]
    fn settles_shared(&mut self, batch: &SharedBatch) -> bool {
        if !self.exposed.is_empty() || self.started(batch.op.pc, |moment| moment.shared).is_some() {
            batch.each(|access| self.shared_access(access));
        }
        true
    }

    #[inline]
    fn settles_global(&mut self, batch: &GlobalBatch) -> bool {
        !self.exposes_global
            && !lanes(batch.members & self.busy).any(|wave| self.waves[wave].is_filling())
    }

    #[inline]
    fn shared_access(&mut self, access: &SharedAccess) {
        let started = self.started(access.op.pc, |moment| moment.shared);
        if started.is_some() || !self.exposed.is_empty() {
            let first_lane = access.half.first_thread % self.wave_size;
            self.waves[access.half.wave].shared_lanes |= u64::from(access.active) << first_lane;
            self.examine(Footprint::shared(access), started);
        }
    }

    #[inline]
    fn global_access(&mut self, access: &GlobalAccess) {
        let started = self.started(access.op.pc, |moment| moment.global);
        let is_kept = started.is_some_and(|(start, _)| self.can_be_overtaken(start))
            && Effect::of(access.op) != Effect::Read;
        if is_kept || self.exposes_global || self.waves[access.half.wave].is_filling() {
            self.examine(Footprint::global(access), started.filter(|_| is_kept));
        }
    }

    fn complete_barrier(&mut self) {
        self.exposed.clear();
        self.exposed.append(&mut self.arriving);
        self.exposes_global = self.exposed.iter().any(|it| !it.access.footprint.is_shared);
    }

    fn take_incidents(&mut self, _group_has_finished: bool) -> Vec<Incident> {
        self.tally.take()
    }
}
