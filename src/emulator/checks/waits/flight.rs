//! What one wave has in flight, and whether an instruction gets in its way.

use crate::emulator::engine::instruction::counting::{Counting, Lanes, QUEUES, Queue, Start};
use crate::emulator::engine::instruction::{Instruction, Role, Use};
use std::ops::Range;

/// One operation's place in its queue.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub queue: &'static Queue,
    pub number: i64,
}

/// For each queue, the number of the last operation to start and of the last that is sure to be complete.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub started: [i64; QUEUES],
    pub complete: [i64; QUEUES],
}

impl Counts {
    /// The start of a stretch of code that is looked at alone. Earlier operations have numbers up to 0.
    pub const UNKNOWN: Self = Self {
        started: [0; QUEUES],
        complete: [i64::MIN / 2; QUEUES],
    };

    /// These counts after a stretch of code that takes [`Self::UNKNOWN`] to `stretch`.
    #[inline(always)]
    pub fn then(mut self, stretch: &Self) -> Self {
        for queue in 0..QUEUES {
            let started = self.started[queue];
            self.complete[queue] = self.complete[queue].max(started + stretch.complete[queue]);
            self.started[queue] = started + stretch.started[queue];
        }
        self
    }

    #[inline(always)]
    pub fn covers(&self, ticket: Ticket) -> bool {
        ticket.number <= self.complete[ticket.queue.number]
    }

    /// The highest count for which a wait now would cover the operation.
    pub fn needed(&self, ticket: Ticket) -> i64 {
        match ticket.queue.depth {
            Some(_) => (self.started[ticket.queue.number] - ticket.number).max(0),
            None => 0,
        }
    }

    /// The ticket of the operation that has just started.
    #[inline(always)]
    pub fn ticket(&self, start: Start) -> Ticket {
        Ticket {
            queue: start.queue,
            number: self.started[start.queue.number] + i64::from(!start.ends_batch),
        }
    }

    fn leave(&mut self, queue: &Queue, left: u32) {
        let complete = &mut self.complete[queue.number];
        *complete = (self.started[queue.number] - i64::from(left)).max(*complete);
    }

    fn advance(&mut self, counting: &Counting) {
        for wait in &counting.waits {
            self.leave(wait.queue, wait.left);
        }
        for start in counting.starts.iter().filter(|start| start.ends_batch) {
            self.started[start.queue.number] += 1;
            if let Some(depth) = start.queue.depth {
                self.leave(start.queue, depth);
            }
        }
    }
}

/// Registers that an operation in flight will write, or has yet to read.
#[derive(Clone)]
pub struct Load {
    pub ticket: Ticket,
    pub pc: u64,
    pub is_source: bool,
    pub is_vector: bool,
    pub registers: Range<u16>,
    bits: u32,
    pub lanes: u64,
    /// What [`Start::lanes`] said.
    pub served: Lanes,
}

/// A use of a register that a load has yet to fill.
pub struct Hazard<'a> {
    pub load: Load,
    pub used: &'a Use,
    /// The first that they have in common.
    pub register: u16,
    pub is_write: bool,
    pub lanes: u64,
}

#[derive(Clone, Default)]
pub struct Flight {
    pub counts: Counts,
    /// The oldest first.
    pub loads: Vec<Load>,
}

impl Flight {
    /// The instruction's first use of a register in flight. `resolve` gives the registers of a use.
    pub fn hazard<'a>(
        &self,
        instruction: &'a Instruction,
        active: u64,
        resolve: impl Fn(&Use) -> Range<u16>,
    ) -> Option<Hazard<'a>> {
        if self.loads.is_empty() || instruction.counting.is_copy {
            return None;
        }
        let is_masked = instruction.reads.iter().any(|it| it.role == Role::Enable);
        let own = if is_masked { active } else { u64::MAX };
        let read = if instruction.crosses_lanes && own != 0 {
            u64::MAX
        } else {
            own
        };
        // What a write keeps can come to no harm that the write itself does not show.
        let reads = instruction.reads.iter().filter(|it| it.role != Role::Kept);
        let reads = reads.map(|used| (used, false, read));
        let writes = instruction.writes.iter();
        let writes = writes.map(|used| (used, true, if used.is_vector() { own } else { u64::MAX }));
        let follows = |load: &Load| {
            let (queue, mut starts) = (load.ticket.queue, instruction.counting.starts.iter());
            queue.fills_in_order && starts.any(|start| start.queue.number == queue.number)
        };
        reads.chain(writes).find_map(|(used, is_write, lanes)| {
            let registers = resolve(used);
            // The newest load is the one that asks for the strongest wait.
            let load = self.loads.iter().rfind(|load| {
                load.registers.start < registers.end
                    && registers.start < load.registers.end
                    && load.is_vector == used.is_vector()
                    && load.bits & used.bits != 0
                    && load.lanes & lanes != 0
                    && if is_write {
                        !follows(load)
                    } else {
                        !load.is_source
                    }
            })?;
            Some(Hazard {
                load: load.clone(),
                used,
                register: registers.start.max(load.registers.start),
                is_write,
                lanes: load.lanes & lanes,
            })
        })
    }

    /// Does an instruction's waits, and counts what it starts.
    pub fn advance(&mut self, counting: &Counting) {
        if !counting.waits.is_empty() || !counting.starts.is_empty() {
            self.counts.advance(counting);
            self.retire();
        }
    }

    /// Notes the registers of the instruction that has just started. `shared` has the lanes of `active` whose
    /// address was in shared memory, and `unshared` the others.
    pub fn fill(&mut self, instruction: &Instruction, active: u64, [shared, unshared]: [u64; 2]) {
        if instruction.counting.is_copy {
            return self.copy(instruction);
        }
        for &start in &instruction.counting.starts {
            let held = instruction.reads.iter().filter(|it| it.role == Role::Held);
            for write in instruction.writes.iter().chain(held) {
                let lanes = match start.lanes {
                    _ if !write.is_vector() => u64::MAX,
                    Lanes::All => active,
                    Lanes::Shared => shared,
                    Lanes::Unshared => unshared,
                };
                self.loads.push(Load {
                    ticket: self.counts.ticket(start),
                    pc: instruction.pc,
                    is_source: write.role == Role::Held,
                    is_vector: write.is_vector(),
                    registers: write.registers.clone(),
                    bits: write.bits,
                    lanes,
                    served: start.lanes,
                });
            }
        }
    }

    fn copy(&mut self, instruction: &Instruction) {
        let source = instruction.reads.iter().find(|it| it.is_vector());
        let (Some(source), Some(result)) = (source, instruction.writes.first()) else {
            return;
        };
        let fills = |load: &&Load| {
            load.is_vector && !load.is_source && load.registers.contains(&source.registers.start)
        };
        if let Some(load) = self.loads.iter().rfind(fills).cloned() {
            let registers = result.registers.clone();
            self.loads.push(Load { registers, ..load });
        }
    }

    #[inline(always)]
    pub fn retire(&mut self) {
        if !self.loads.is_empty() {
            self.loads.retain(|load| !self.counts.covers(load.ticket));
        }
    }

    /// Goes on as if the wave had waited for everything, so that one missing wait is found once.
    pub fn land(&mut self) {
        self.counts.complete = self.counts.started;
        self.loads.clear();
    }
}
