//! Translates instructions into the engine's ops.
//!
//! A family of instructions is a function in [`FAMILIES`]. It takes its modifiers and operands from a [`Lowering`],
//! which notes the registers that they use. Its ops work on the lanes of EXEC, and the guard is applied around them.

mod block;
mod call;
mod control;
mod external;
pub mod memory;
mod modifiers;
mod moves;
mod operands;
mod purpose;
mod special;
mod steps;
mod transfer;
mod validate;
mod warp;

pub use block::{Wanted, block};
pub use validate::validate;

use super::launch::Launch;
use super::program::Function;
use super::syntax::{Instruction, Operand};
use super::{alu, asynchronous, matrix};
use crate::emulator::engine::access::Access;
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::instruction::counting::Counting;
use crate::emulator::engine::instruction::{Comparison, Kind, Use, Widening};
use crate::emulator::engine::lane_exit::{Condition, LaneExit, Meeting, PerLane, Venue};
use crate::emulator::engine::op::{Action, Exit, Op};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::splats::Splats;
use crate::emulator::engine::wave::Wave;
use crate::vectors::Vectors;
use std::convert::Infallible;
use steps::PendingStep;

/// Each is asked in turn, until one gives other than [`Refusal::Opcode`].
const FAMILIES: &[fn(&mut Lowering) -> Lowered] = &[
    moves::lower_folded,
    alu::lower,
    asynchronous::lower,
    matrix::lower,
    moves::lower,
    transfer::lower,
    warp::lower,
    control::lower,
    call::lower,
];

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
    pub const WARP: u8 = 131;
    pub const MULTIPROCESSOR: u8 = 132;
    /// The three indices of its cluster in the grid, its own three in the cluster, and its rank there.
    pub const CLUSTER: u8 = 133;
    pub const WITHIN_CLUSTER: u8 = 136;
    pub const RANK: u8 = 139;
    /// In a checked launch, the [mark](crate::emulator::engine::memory::owner::mark) of the warp's first thread.
    pub const OWNER: u8 = 140;
    /// How many batches of `wgmma` the warp has committed.
    pub const BATCHES: u8 = 224;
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

    fn has_exit(&self) -> bool {
        !matches!(self.exit, Exit::Continue)
    }

    /// True if neither the engine nor a check needs it, but for its exit.
    fn is_empty(&self) -> bool {
        let is_counted = !self.counting.waits.is_empty() || !self.counting.starts.is_empty();
        let has_uses = !self.reads.is_empty() || !self.writes.is_empty();
        self.ops.is_empty() && self.kind.is_none() && !(is_counted || has_uses || self.polls)
    }
}

/// Where the lanes of an exchange stand. See [`Venue::Exchange`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stand {
    Together,
    Deposit,
    Collect,
}

impl Stand {
    /// The last addresses of an instruction are those of its forms for lanes that stand apart.
    const FIRST_APART: usize = PARTS as usize - 2;

    fn part(self) -> u64 {
        Self::FIRST_APART as u64 + u64::from(self == Self::Collect)
    }

    fn apart_at(part: usize) -> Option<Self> {
        [Self::Deposit, Self::Collect]
            .get(part.checked_sub(Self::FIRST_APART)?)
            .copied()
    }
}

/// One lane's value in one row or two.
fn value_in(wave: &Wave, (first, words): (RowId, u16), lane: usize) -> u64 {
    let word = |word: u16| u64::from(wave.lane(first + word, lane)) << (32 * word);
    (0..words).map(word).sum()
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
    /// The instruction's place in it.
    index: usize,
    /// The lanes that run it, unless all the active ones do.
    guard: Option<Condition>,
    stand: Stand,
    is_checked: bool,
    /// The row that the last address came from, and how many of its low bits are always 0.
    known_zeros: (RowId, u32),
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
    fn new(launch: &'a Launch<'a>, function: &'a Function, index: usize) -> Self {
        let instruction = &function.code[index];
        Self {
            launch,
            instruction,
            name: instruction.name(),
            pc: function.pc_of(index),
            part: Part::new(),
            function,
            index,
            guard: None,
            stand: Stand::Together,
            is_checked: false,
            known_zeros: (row::ZERO, u32::BITS),
            modifiers: Vec::new(),
            earlier_parts: Vec::new(),
            pending: None,
            splats: Splats::default(),
            next_temporary: row::TEMPORARY,
            next_mask: masks::TEMPORARY.start,
            rows: launch.kernel.rows,
        }
    }

    fn lower(&mut self) -> Lowered {
        let guard = self.instruction.guard.as_ref();
        if let Some(guard) = guard.filter(|_| self.stand == Stand::Together) {
            self.guard = Some(self.condition(guard)?);
        }
        self.next_part();
        let all = Vec::from_iter(self.instruction.modifiers());
        let mut outcomes = FAMILIES.iter().map(|family| {
            self.modifiers.clone_from(&all);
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
    /// of `wave.exec()` in a destination. A warp's fault does not keep it from the others.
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

    /// The address of the current part. The first part reads the guard.
    fn part_pc(&self) -> u64 {
        self.pc + self.earlier_parts.len() as u64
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
        let mut fault = None;
        let Ok(()) = convoy.each_wave_with::<Infallible>(false, |wave| {
            if let Err(incident) = self.0(wave, spaces) {
                fault.get_or_insert(incident);
            }
            Ok(())
        });
        fault.map_or(Ok(()), Err)
    }
}
