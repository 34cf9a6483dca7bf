//! Puts the parts of instructions together into blocks.

use super::{Lowering, PARTS, Part, Refusal, Stand};
use crate::emulator::engine::guard::Guarded;
use crate::emulator::engine::instruction::{self, Kind, Role, Use};
use crate::emulator::engine::lane_exit::{Condition, LaneExit, Meeting, PerLane, Venue};
use crate::emulator::engine::op::{Block, Exit, Op};
use crate::emulator::engine::wave::{Scalar, sgpr};
use crate::emulator::ptx::launch::Launch;
use crate::emulator::ptx::program::Function;
use crate::emulator::ptx::syntax::Instruction;
use crate::finding::{Finding, FindingKind};

/// Only the end of a block lets other lanes and waves run.
const MAX_BLOCK_INSTRUCTIONS: u64 = 256;
/// A longer body gains little from being part of its branch's block.
const MAX_SKIPPED_INSTRUCTIONS: usize = 64;

/// What the engine needs besides a block's ops.
#[derive(Clone, Copy, Default)]
pub struct Wanted {
    /// [Each instruction](Block::listing), and so each branch as an exit.
    pub listing: bool,
    /// The ops that only tell the checks of something.
    pub is_checked: bool,
}

/// An instruction, lowered. The first part reads its guard.
struct Translation {
    parts: Vec<Part>,
    /// What its other parts are still to be put under.
    guard: Option<Condition>,
    rows: usize,
}

struct Builder<'a> {
    launch: &'a Launch<'a>,
    function: &'a Function,
    wanted: Wanted,
    block: Block,
    /// True if all the lanes of a wave are sure to be here together.
    is_converged: bool,
}

/// The block that starts at `pc`. What cannot be run becomes its exit, so it stops only a thread that reaches it.
pub fn block(launch: &Launch, wanted: Wanted, pc: u64) -> Block {
    let mut block = Block {
        ops: Vec::new(),
        listing: Vec::new(),
        reading_memory: Vec::new(),
        exit: Exit::Continue,
        exit_pc: pc,
        next_pc: pc,
        instructions: 0,
        rows: launch.kernel.rows.into(),
        is_ordered: false,
        polls: false,
    };
    let Some((function, index)) = launch.kernel.at(pc) else {
        let message =
            "the kernel returns to an address that no call has left: its stack is overwritten";
        block.exit = Exit::Fault(Finding::new(FindingKind::DeviceFault, message).into());
        return block;
    };
    let mut builder = Builder {
        launch,
        function,
        wanted,
        block,
        is_converged: pc == 0,
    };
    builder.build(index, (pc % PARTS) as usize);
    let mut block = builder.block;
    let reads_memory = |&position: &usize| {
        block.listing[position].reads_memory() || block.listing[position].crosses_lanes
    };
    block.reading_memory = (0..block.listing.len()).filter(reads_memory).collect();
    block
}

impl Builder<'_> {
    fn build(&mut self, mut index: usize, mut first_part: usize) {
        if let Some(stand) = Stand::apart_at(first_part) {
            let translation = self.translate(index, stand);
            self.add(index, translation, 1);
            self.block.next_pc = self.function.pc_of(index + 1);
            return;
        }
        loop {
            let translation = self.translate(index, Stand::Together);
            let mut entries = 0;
            match self.skipped_body(index, &translation) {
                Some((condition, body)) => {
                    let end = index + 1 + body.len();
                    self.add_skippable(condition, (translation, body));
                    (index, entries) = (end, 1);
                }
                None if self.add(index, translation, first_part) => return,
                None => index += 1,
            }
            (self.block.next_pc, first_part) = (self.function.pc_of(index), 0);
            // Lanes can only meet where a block starts.
            let is_join = self.function.entries.get(index) != Some(&entries);
            if is_join || self.block.instructions >= MAX_BLOCK_INSTRUCTIONS {
                return;
            }
        }
    }

    fn translate(&self, index: usize, stand: Stand) -> Translation {
        let mut cx = Lowering::new(self.launch, self.function, index);
        (cx.stand, cx.is_checked) = (stand, self.wanted.is_checked);
        if let Err(refusal) = cx.lower() {
            cx.earlier_parts.resize_with(1, Part::new);
            (cx.pending, cx.part) = (None, Part::new());
            cx.exit(Exit::Fault(finding(cx.instruction, refusal).into()));
        }
        let (mut parts, mut guard) = (cx.earlier_parts, cx.guard);
        if parts.len() == 1 || !cx.part.is_empty() {
            parts.push(cx.part);
        }
        debug_assert!(parts.len() < Stand::FIRST_APART - 1);
        // Lanes that give way in the middle of an instruction are a path of their own.
        if let Some(condition) = guard.take_if(|_| parts.iter().any(Part::has_exit)) {
            parts[0].exit = Exit::Lanes(LaneExit::Fork {
                condition: condition.negated(),
                target: self.function.pc_of(index + 1),
            });
        }
        let rows = cx.rows.into();
        Translation { parts, guard, rows }
    }

    /// Adds an instruction's parts from `first` on. Says whether one of them ends the block.
    fn add(&mut self, index: usize, translation: Translation, first: usize) -> bool {
        let Translation { parts, guard, rows } = translation;
        let (pc, count) = (self.function.pc_of(index), parts.len());
        let earlier = first.checked_sub(1).and_then(|it| parts.get(it));
        self.is_converged |= earlier.is_some_and(|part| converges(&part.exit));
        let principal = principal(&parts).filter(|_| !self.function.code[index].is_implied());
        self.block.rows = self.block.rows.max(rows);
        self.block.instructions += 1;
        self.block.exit_pc = pc;
        for (number, mut part) in parts.into_iter().enumerate().skip(first) {
            let exit = std::mem::replace(&mut part.exit, Exit::Continue);
            let guard = guard.filter(|_| number > 0);
            self.add_part(pc, part, guard, Some(number) == principal);
            self.block.next_pc = match number + 1 < count {
                true => pc + number as u64 + 1,
                false => pc + PARTS,
            };
            match exit {
                Exit::Continue => {}
                Exit::Lanes(LaneExit::Meet(_)) if self.is_converged => {}
                exit => {
                    self.block.exit = exit;
                    return true;
                }
            }
        }
        false
    }

    fn add_part(&mut self, pc: u64, mut part: Part, guard: Option<Condition>, is_principal: bool) {
        let is_listed = self.wanted.listing && (is_principal || !part.is_empty());
        let (start, block) = (self.block.ops.len(), &mut self.block);
        let plain_kind = if part.ops.is_empty() {
            Kind::Other
        } else {
            Kind::Vector
        };
        match guard.filter(|_| !part.ops.is_empty()) {
            Some(condition) => block.ops.push(guarded(condition, part.ops)),
            None => block.ops.append(&mut part.ops),
        }
        block.is_ordered |= part.is_ordered;
        block.polls |= part.polls;
        if !is_listed {
            return;
        }
        (part.reads).push(Use::lane_mask(Scalar::word(sgpr::EXEC)).with_role(Role::Enable));
        block.listing.push(instruction::Instruction {
            pc,
            ops: start..block.ops.len(),
            kind: part.kind.unwrap_or(plain_kind),
            guard,
            is_auxiliary: !is_principal,
            crosses_lanes: part.crosses_lanes,
            only_lane: None,
            reads: part.reads,
            writes: part.writes,
            accesses: part.accesses,
            counting: part.counting,
            upper_addend: None,
            widening: part.widening,
            comparison: part.comparison,
        });
    }

    /// For a short branch forward over straight code: the lanes that run that code, and its instructions.
    fn skipped_body(
        &self,
        index: usize,
        branch: &Translation,
    ) -> Option<(Condition, Vec<Translation>)> {
        let Exit::Lanes(LaneExit::Fork { condition, .. }) = branch.parts.last()?.exit else {
            return None;
        };
        let body = index + 1..self.function.code[index].targets().next()?;
        let is_entered = body.clone().any(|index| self.function.entries[index] != 0);
        if self.wanted.listing
            || is_entered
            || !(1..=MAX_SKIPPED_INSTRUCTIONS).contains(&body.len())
        {
            return None;
        }
        // Ordered code changes how every group is scheduled, so it must count only once a lane reaches it.
        let is_plain = |part: &Part| !part.has_exit() && !part.is_ordered && !part.polls;
        let straight = |index| {
            Some(self.translate(index, Stand::Together)).filter(|it| it.parts.iter().all(is_plain))
        };
        Some((
            condition.negated(),
            body.map(straight).collect::<Option<_>>()?,
        ))
    }

    fn add_skippable(
        &mut self,
        condition: Condition,
        (branch, body): (Translation, Vec<Translation>),
    ) {
        let test = branch.parts.into_iter().flat_map(|part| part.ops);
        self.block.ops.extend(test);
        let (start, exit_pc) = (self.block.ops.len(), self.block.exit_pc);
        body.into_iter()
            .for_each(|translation| _ = self.add(0, translation, 0));
        let ops = self.block.ops.split_off(start);
        self.block.ops.push(guarded(condition, ops));
        self.block.exit_pc = exit_pc;
    }
}

fn guarded(condition: Condition, ops: Vec<Op>) -> Op {
    Op::portable(Guarded { condition, ops })
}

/// Whether the part after this exit is run only by whole waves.
fn converges(exit: &Exit) -> bool {
    matches!(
        exit,
        Exit::Lanes(LaneExit::Meet(Meeting {
            masks: PerLane::Constant(u32::MAX),
            venue: Venue::Here | Venue::Exchange { .. },
        }))
    )
}

/// The part that a profile counts as the instruction.
fn principal(parts: &[Part]) -> Option<usize> {
    let own = 1..parts.len();
    let marked = own.clone().find(|&number| parts[number].kind.is_some());
    marked.or(own.last())
}

fn finding(instruction: &Instruction, refusal: Refusal) -> Finding {
    let name = &instruction.mnemonic;
    let message = match refusal {
        Refusal::Opcode => format!("the emulator does not implement `{name}`"),
        Refusal::Unsupported(what) => {
            format!("the emulator does not implement `{name}` with {what}")
        }
        Refusal::Malformed(problem) => format!("`{name}` {problem}"),
    };
    Finding::new(FindingKind::Unsupported, message)
}
