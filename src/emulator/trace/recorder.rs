//! Copies the registers that the traced wave reads and writes.

use super::TracedWave;
use crate::emulator::engine::checks::Checks;
use crate::emulator::engine::grid::Grid;
use crate::emulator::engine::incident::Incident;
use crate::emulator::engine::instruction::{Instruction, Role, Use};
use crate::emulator::engine::observed::{Issue, Visit};
use crate::emulator::engine::op::Exit;
use crate::emulator::engine::wave::Wave;
use std::sync::mpsc::SyncSender;

/// What some registers held.
pub struct Value {
    /// With any index applied.
    pub used: Use,
    /// For each register: one word, or one for each lane of the wave.
    pub words: Vec<Vec<u32>>,
    /// The lanes that take part.
    pub lanes: u64,
}

pub struct Step {
    pub pc: u64,
    pub reads: Vec<Value>,
    pub writes: Vec<Value>,
    pub ending: Ending,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Ran,
    /// The run stopped in it, for this wave's fault or for that of a wave in step with it.
    Unfinished,
    EndsWave,
}

pub struct Recorder {
    wave: TracedWave,
    grid: Grid,
    /// `None` once nobody reads the trace.
    steps: Option<SyncSender<Step>>,
    is_traced_group: bool,
    /// The address of the last instruction of the block, if that ends the wave.
    end_pc: Option<u64>,
    /// The instruction under way. Its writes have no words yet.
    current: Option<Step>,
    /// The parts of the last instruction that have run, and whether the program spells out any of them.
    earlier: Option<(Step, bool)>,
}

fn words(wave: &Wave, used: &Use) -> Vec<Vec<u32>> {
    let of = |register| match used.is_vector() {
        true => wave.gather(register)[..wave.size()].to_vec(),
        false => vec![wave.word(register as u8)],
    };
    used.registers.clone().map(of).collect()
}

impl Recorder {
    pub(super) fn new(wave: TracedWave, grid: Grid, steps: SyncSender<Step>) -> Self {
        Self {
            wave,
            grid,
            steps: Some(steps),
            is_traced_group: false,
            end_pc: None,
            current: None,
            earlier: None,
        }
    }

    fn follows(&self, members: u32) -> bool {
        let is_member = members
            .checked_shr(self.wave.wave)
            .is_some_and(|rest| rest & 1 != 0);
        self.is_traced_group && self.steps.is_some() && is_member
    }

    fn send(&mut self, step: Step) {
        self.steps.take_if(|steps| steps.send(step).is_err());
    }

    fn send_earlier(&mut self) {
        if let Some((step, is_spelled)) = self.earlier.take()
            && (is_spelled || step.ending != Ending::Ran || !step.writes.is_empty())
        {
            self.send(step);
        }
    }

    /// Joins the parts of an instruction into one step.
    fn add_part(&mut self, part: Step, is_spelled: bool) {
        let (step, was_spelled) = match &mut self.earlier {
            Some(earlier) => earlier,
            None => return self.earlier = Some((part, is_spelled)),
        };
        step.reads.extend(part.reads);
        step.writes.extend(part.writes);
        (step.ending, *was_spelled) = (part.ending, *was_spelled || is_spelled);
    }

    fn begin(wave: &Wave, instruction: &Instruction) -> Step {
        let is_masked = instruction.reads.iter().any(|it| it.role == Role::Enable);
        let active = if is_masked { wave.exec() } else { u64::MAX };
        let value = |used: &Use, lanes| Value {
            used: Use {
                registers: used.resolve(wave),
                ..used.clone()
            },
            words: Vec::new(),
            lanes,
        };
        let read = |used| {
            let mut value = value(
                used,
                if instruction.crosses_lanes {
                    u64::MAX
                } else {
                    active
                },
            );
            value.words = words(wave, &value.used);
            value
        };
        // The marks of inactive lanes show the one, and the result shows the other.
        let reads =
            (instruction.reads.iter()).filter(|it| !matches!(it.role, Role::Enable | Role::Kept));
        Step {
            pc: instruction.pc,
            reads: reads.map(read).collect(),
            writes: instruction
                .writes
                .iter()
                .map(|used| value(used, active))
                .collect(),
            ending: Ending::Ran,
        }
    }
}

impl Checks for Recorder {
    fn start_group(&mut self, index: u64) {
        self.is_traced_group = self.grid.placement(index).id == self.wave.group;
    }

    fn enter_block(&mut self, visit: &Visit) -> bool {
        self.end_pc = matches!(visit.block.exit, Exit::End).then_some(visit.block.exit_pc);
        self.follows(visit.members)
    }

    fn before_instruction(&mut self, issue: &mut Issue) {
        if self.follows(issue.members) {
            if (self.earlier.as_ref()).is_some_and(|(step, _)| step.pc != issue.instruction.pc) {
                self.send_earlier();
            }
            let wave = issue.waves.wave(self.wave.wave as usize);
            self.current = Some(Self::begin(&wave, issue.instruction));
        }
    }

    fn after_instruction(&mut self, issue: &mut Issue) {
        let Some(mut step) = self.current.take() else {
            return;
        };
        let wave = issue.waves.wave(self.wave.wave as usize);
        for write in &mut step.writes {
            write.words = words(&wave, &write.used);
        }
        if self.end_pc == Some(step.pc) {
            step.ending = Ending::EndsWave;
        }
        self.add_part(step, !issue.instruction.is_auxiliary);
    }

    fn leave_block(&mut self, _visit: &Visit) {
        self.send_earlier();
    }

    /// The group's turn is over, so an instruction that is still under way has faulted.
    fn take_incidents(&mut self, _group_has_finished: bool) -> Vec<Incident> {
        if let Some(step) = self.current.take() {
            let unfinished = Step {
                writes: Vec::new(),
                ending: Ending::Unfinished,
                ..step
            };
            self.add_part(unfinished, true);
        }
        self.send_earlier();
        Vec::new()
    }
}
