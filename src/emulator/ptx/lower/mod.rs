//! Translates instructions into the engine's ops.
//!
//! A family of instructions is a function in [`FAMILIES`]. It takes its modifiers and operands from a [`Lowering`],
//! which notes the registers that they use. Its ops work on the lanes of EXEC, and the guard is applied around them.

pub mod memory;
mod modifiers;
mod operands;
mod steps;

use super::alu;
use super::launch::Launch;
use super::program::Function;
use super::syntax::{Instruction, Operand};
use crate::emulator::engine::access::Access;
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::instruction::counting::Counting;
use crate::emulator::engine::instruction::{Comparison, Kind, Use, Widening};
use crate::emulator::engine::lane_exit::{LaneExit, Meeting, PerLane, Venue};
use crate::emulator::engine::op::{Action, Exit, Op};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::splats::Splats;
use crate::emulator::engine::wave::Wave;
use crate::vectors::Vectors;
use steps::PendingStep;

/// Each is asked in turn, until one gives other than [`Refusal::Opcode`].
const FAMILIES: &[fn(&mut Lowering) -> Lowered] = &[alu::lower];

/// Instructions lie this far apart, so that each [`Part`] has an address.
pub const PARTS: u64 = 16;

/// Scalar registers with a fixed use. Predicates have those below [`CARRY`](masks::CARRY).
pub mod masks {
    use crate::emulator::engine::wave::sgpr;
    use std::ops::Range;

    /// Each lane's carry flag.
    pub const CARRY: u8 = sgpr::VCC;
    /// The group's three indices in the grid.
    pub const GROUP: u8 = 128;
    /// For the intermediate values of one instruction.
    pub const TEMPORARY: Range<u8> = 192..224;
}

/// Why an instruction cannot be run.
#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is not of this family.
    Opcode,
    /// It may be valid, and stops a thread that reaches it. Completes "`mnemonic` with ...".
    Unsupported(String),
    /// No assembler would take it, so the kernel is not started. Completes "`mnemonic` ...".
    Malformed(String),
}

pub type Lowered<T = ()> = Result<T, Refusal>;

pub fn unsupported<T>(with: impl Into<String>) -> Lowered<T> {
    Err(Refusal::Unsupported(with.into()))
}

pub fn malformed<T>(problem: impl Into<String>) -> Lowered<T> {
    Err(Refusal::Malformed(problem.into()))
}

/// What the checks see as one instruction. Most instructions are one part.
///
/// A part that touches memory only moves data between memory and whole registers, since the check of values follows
/// its accesses. Any other part must be a pure function of its reads, since that check runs it again.
pub struct Part {
    ops: Vec<Op>,
    pub reads: Vec<Use>,
    pub writes: Vec<Use>,
    pub accesses: Vec<Access>,
    /// `None` is [`Kind::Vector`] if it has ops, and otherwise [`Kind::Other`].
    pub kind: Option<Kind>,
    pub crosses_lanes: bool,
    pub comparison: Option<Comparison>,
    pub widening: Widening,
    pub counting: Counting,
    /// True if the order in which waves run it may show in the result.
    pub is_ordered: bool,
    /// True if it reads something that a loop may be waiting on. Lanes in such a loop soon let others run.
    pub polls: bool,
    exit: Exit,
}

impl Part {
    fn new() -> Self {
        Self {
            ops: Vec::new(),
            reads: Vec::new(),
            writes: Vec::new(),
            accesses: Vec::new(),
            kind: None,
            crosses_lanes: false,
            comparison: None,
            widening: Widening::default(),
            counting: Counting::default(),
            is_ordered: false,
            polls: false,
            exit: Exit::Continue,
        }
    }
}

/// The state of translating one instruction.
pub struct Lowering<'a> {
    pub launch: &'a Launch<'a>,
    pub instruction: &'a Instruction,
    /// The mnemonic up to its first dot.
    pub name: &'a str,
    pub pc: u64,
    /// The part that is being made.
    pub part: Part,
    function: &'a Function,
    /// Those that have not been taken yet.
    modifiers: Vec<&'a str>,
    earlier_parts: Vec<Part>,
    /// The last step, whose result may yet be sent straight to a destination.
    pending: Option<PendingStep>,
    splats: Splats,
    next_temporary: RowId,
    next_mask: u8,
    /// One more than the highest row in use. Those past the program's own are for this instruction alone.
    rows: RowId,
}

impl<'a> Lowering<'a> {
    fn new(
        launch: &'a Launch<'a>,
        function: &'a Function,
        instruction: &'a Instruction,
        pc: u64,
    ) -> Self {
        Self {
            launch,
            instruction,
            name: instruction.name(),
            pc,
            part: Part::new(),
            function,
            modifiers: instruction.modifiers().collect(),
            earlier_parts: Vec::new(),
            pending: None,
            splats: Splats::default(),
            next_temporary: row::TEMPORARY,
            next_mask: masks::TEMPORARY.start,
            rows: launch.kernel.rows,
        }
    }

    fn lower(&mut self) -> Lowered {
        let mut outcomes = FAMILIES.iter().map(|family| {
            self.modifiers.clear();
            self.modifiers.extend(self.instruction.modifiers());
            family(self)
        });
        let outcome = outcomes.find(|outcome| *outcome != Err(Refusal::Opcode));
        outcome.unwrap_or(Err(Refusal::Opcode))?;
        self.flush();
        match self.modifiers.first() {
            Some(left) => unsupported(format!("`.{left}`")),
            None => Ok(()),
        }
    }

    /// All its operands, which must be this many.
    pub fn operands<const COUNT: usize>(&self) -> Lowered<&'a [Operand; COUNT]> {
        let all = self.instruction.operands.as_slice();
        all.try_into().or_else(|_| {
            let wanted = crate::text::counted(COUNT as u64, "operand");
            malformed(format!("takes {wanted}, and has {}", all.len()))
        })
    }

    pub fn push(&mut self, op: Op) {
        self.flush();
        self.part.ops.push(op);
    }

    /// An op that runs once for each warp. Its rows are `wave.halves[0].rows`, and it must write only the lanes
    /// of `wave.exec()` in a destination.
    pub fn each_warp(&mut self, action: impl Fn(&mut Wave, &mut Spaces) -> Executed + 'static) {
        self.push(Op::portable(EachWarp(action)));
    }

    /// Rows for intermediate values, which the checks do not follow. They last until lanes may give way.
    pub fn temporary(&mut self, words: u16) -> RowId {
        if self.next_temporary + words > row::VGPR0 {
            return self.staging(words);
        }
        self.next_temporary += words;
        self.next_temporary - words
    }

    /// Rows that carry values from one part to the next. The checks follow them like registers, so each part
    /// must list them among its uses.
    pub fn staging(&mut self, words: u16) -> RowId {
        self.rows += words;
        self.rows - words
    }

    /// A scalar register for an intermediate mask.
    pub fn temporary_mask(&mut self) -> u8 {
        debug_assert!(masks::TEMPORARY.contains(&self.next_mask));
        self.next_mask += 1;
        self.next_mask - 1
    }

    /// Ends the current part, and begins the next.
    pub fn next_part(&mut self) {
        self.exit(Exit::Continue);
    }

    /// Ends the current part with an exit. Other lanes may run before the next part does, so nothing is left
    /// then in temporaries, in staging rows or in the rows of constants.
    pub fn exit(&mut self, exit: Exit) {
        self.flush();
        let part = std::mem::replace(&mut self.part, Part::new());
        self.earlier_parts.push(Part { exit, ..part });
    }

    /// The address of the current part. The first address of an instruction is its guard's.
    fn part_pc(&self) -> u64 {
        self.pc + 1 + self.earlier_parts.len() as u64
    }

    /// For an `.aligned` instruction: what follows runs with all lanes of the warp that have not ended. It is
    /// an [exit](Self::exit), so it comes before any operand is read.
    pub fn converge(&mut self) {
        self.exit(Exit::Lanes(LaneExit::Meet(Meeting {
            masks: PerLane::Constant(u32::MAX),
            venue: Venue::Here,
        })));
    }

    /// Lanes that are not in the mask let all others run, and then run the current part again.
    pub fn wait_until(&mut self, mask: u8) {
        let retry = self.part_pc();
        self.exit(Exit::Lanes(LaneExit::Await { mask, retry }));
    }
}

struct EachWarp<F>(F);

impl<F: Fn(&mut Wave, &mut Spaces) -> Executed + 'static> Action for EachWarp<F> {
    #[inline(always)]
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        convoy.each_wave_with(false, |wave| self.0(wave, spaces))
    }
}
