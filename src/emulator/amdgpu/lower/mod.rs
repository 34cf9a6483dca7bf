//! Translates machine instructions into [`Op`]s.
//!
//! Everything that differs between families, or depends on the wave size or the floating-point
//! mode, is settled here, once for each instruction.

mod addresses;
mod chain;
mod control;
mod counting;
mod cross_lane;
mod flow;
mod grid_barrier;
mod lds;
mod liveness;
mod matrix;
mod memory;
mod operand;
mod order;
mod packed;
mod packing;
mod purpose;
mod recode;
mod scalar;
mod scalar_memory;
mod skips;
mod text;
mod transpose;
mod uses;
mod vector;

pub use skips::block;

use super::decode::{Format, Instruction, MAX_BYTES};
use super::processor::Isa;
use super::registers::Allocation;
use crate::emulator::engine::access::Access;
use crate::emulator::engine::instruction::{self, Comparison, Kind, Role, Use, Widening};
use crate::emulator::engine::op::{Block, Exit, Op};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::splats::Splats;
use crate::emulator::engine::wave::{Mode, Scalar, Wave};
use crate::finding::{Finding, FindingKind};
use addresses::Translated;
use std::ops::Range;
use uses::Uses;

/// Blocks overlap where code jumps into the middle of one, so their length is bounded.
const MAX_BLOCK_INSTRUCTIONS: u64 = 256;

/// Copies the code at an address into the buffer, and says how many bytes there were.
pub type Fetch<'a> = &'a dyn Fn(u64, &mut [u8]) -> usize;

#[derive(Clone, Copy)]
pub struct Target {
    pub isa: Isa,
    pub wave_size: usize,
    /// With error correction, a load into half a register clears the other half.
    pub sramecc: bool,
    pub allocation: Allocation,
    /// True if the waves of a group may run on compute units with separate caches.
    pub splits_groups: bool,
    /// Takes every barrier to wait for what is in flight.
    pub excuses_barriers: bool,
    /// Works out what each load is for, which only the race check needs.
    pub finds_purposes: bool,
    /// Fills in each block's [listing](Block::listing).
    pub is_observed: bool,
    /// The address of a zeroed word for `ds_gws_barrier` to count in, in a cooperative launch.
    pub grid_barrier: Option<u64>,
}

impl Target {
    /// For looking at an instruction outside any launch.
    pub fn bare(isa: Isa, wave_size: usize) -> Self {
        Self {
            isa,
            wave_size,
            sramecc: false,
            allocation: Allocation::WHOLE,
            splits_groups: false,
            excuses_barriers: false,
            finds_purposes: false,
            is_observed: false,
            grid_barrier: Some(0),
        }
    }
}

/// Why an instruction cannot be run.
#[derive(Debug, PartialEq, Eq)]
pub enum Unsupported {
    Opcode,
    /// Completes "`mnemonic` with ...".
    With(String),
}

type Lowered<T = ()> = Result<T, Unsupported>;

fn unsupported<T>(with: impl Into<String>) -> Lowered<T> {
    Err(Unsupported::With(with.into()))
}

pub fn instruction_at(isa: Isa, fetch: Fetch, pc: u64) -> Option<Instruction> {
    let mut bytes = [0; 2 * MAX_BYTES];
    let available = fetch(pc, &mut bytes);
    Instruction::decode(isa, &bytes[..available])
}

/// Translates `code` up to its first branch or barrier. What cannot be run becomes the block's
/// exit, and so is reported only if a wave gets there.
fn straight_block(target: Target, mode: Mode, fetch: Fetch, code: Range<u64>) -> Block {
    let mut pc = code.start;
    let (mut ops, mut rows, mut instructions) = (Vec::new(), 0, 0);
    let (mut listing, mut unobserved, mut is_ordered) = (Vec::new(), Vec::new(), false);
    let (exit, length) = loop {
        instructions += 1;
        let Some(instruction) = instruction_at(target.isa, fetch, pc) else {
            break (Exit::Fault(undecodable(fetch, pc).into()), 0);
        };
        let length = instruction.length as u64;
        let mut translator = Translator::new(target, mode, fetch, instruction, pc);
        let exit = match translator.translate() {
            Ok(exit) => exit,
            Err(reason) => break (Exit::Fault(refusal(instruction, reason).into()), length),
        };
        if let Some(finding) = translator.beyond_allocation() {
            break (Exit::Fault(finding.into()), length);
        }
        if target.is_observed {
            listing.push(translator.describe(&exit, ops.len()..ops.len() + translator.ops.len()));
            ops.append(&mut translator.ops);
        } else {
            unobserved.push(Translated {
                writes_active_lanes: !translator.crosses_lanes && translator.only_lane.is_none(),
                ops: translator.ops,
                uses: translator.uses,
                step: translator.address_step,
            });
        }
        is_ordered |= translator.is_ordered || matches!(exit, Exit::Sleep);
        rows = rows.max(translator.rows);
        instructions += translator.extra_cost;
        let is_full = instructions >= MAX_BLOCK_INSTRUCTIONS || pc + length >= code.end;
        if is_full || !matches!(exit, Exit::Continue) {
            break (exit, length);
        }
        pc += length;
    };
    ops.extend(addresses::joined(
        unobserved,
        target.wave_size,
        matches!(exit, Exit::End),
    ));
    let reads_memory = |&position: &usize| listing[position].reads_memory();
    Block {
        ops,
        reading_memory: (0..listing.len()).filter(reads_memory).collect(),
        listing,
        exit,
        exit_pc: pc,
        next_pc: pc + length,
        instructions,
        rows: rows.into(),
        is_ordered,
        polls: false,
    }
}

/// Whether any instruction from `pc` to the end of the code names an accumulator.
pub fn names_accumulators(isa: Isa, fetch: Fetch, mut pc: u64) -> bool {
    let mut target = Target::bare(isa, 64);
    target.allocation.accumulator = 0;
    while instruction_at(isa, fetch, pc).is_some() {
        let block = straight_block(target, Mode::default(), fetch, pc..u64::MAX);
        if lacks_register(&block) {
            return true;
        }
        pc = block.next_pc;
    }
    false
}

pub fn lacks_register(block: &Block) -> bool {
    matches!(&block.exit, Exit::Fault(finding) if finding.kind == FindingKind::RegisterOutOfRange)
}

/// Whether the instruction can be run in the default mode.
pub fn support(isa: Isa, wave_size: usize, instruction: Instruction) -> Lowered {
    let target = Target::bare(isa, wave_size);
    let mut translator = Translator::new(target, Mode::default(), &|_, _| 0, instruction, 0);
    translator.translate().map(drop)
}

/// The instruction as a disassembler writes it, and what it does in the default mode. One that cannot be run has
/// only its mnemonic.
pub fn inspect(
    target: Target,
    instruction: Instruction,
) -> (String, Option<instruction::Instruction>) {
    let mut translator = Translator::new(target, Mode::default(), &|_, _| 0, instruction, 0);
    let exit = translator.translate().ok();
    let text = exit.as_ref().and_then(|_| translator.text().ok());
    (
        text.unwrap_or_else(|| instruction.mnemonic()),
        exit.map(|exit| translator.describe(&exit, 0..0)),
    )
}

fn undecodable(fetch: Fetch, pc: u64) -> Finding {
    let mut word = [0; 4];
    if fetch(pc, &mut word) < word.len() {
        let message = format!("the kernel jumped to address {pc:#x}, where there is no code");
        return Finding::new(FindingKind::GlobalOutOfBounds, message);
    }
    let word = u32::from_le_bytes(word);
    let message = format!("the word {word:#010x} starts no instruction that the emulator knows");
    Finding::new(FindingKind::Unsupported, message)
}

fn refusal(instruction: Instruction, reason: Unsupported) -> Finding {
    let with = match reason {
        Unsupported::Opcode => String::new(),
        Unsupported::With(what) => format!(" with {what}"),
    };
    let name = instruction.mnemonic();
    let message = format!("the emulator does not implement `{name}`{with}");
    Finding::new(FindingKind::Unsupported, message)
}

/// The state of translating one instruction.
struct Translator<'a> {
    target: Target,
    isa: Isa,
    generation: u32,
    wave_size: usize,
    sramecc: bool,
    finds_purposes: bool,
    grid_barrier: Option<u64>,
    mode: Mode,
    fetch: Fetch<'a>,
    instruction: Instruction,
    pc: u64,
    ops: Vec<Op>,
    /// One more than the highest row named.
    rows: RowId,
    next_temporary: RowId,
    splats: Splats,
    /// Extra instructions to charge to the wave's time slice for this one.
    extra_cost: u64,
    /// The parts of the vector operation that is being put together.
    steps: Vec<chain::PendingStep>,
    /// See [`Block::is_ordered`].
    is_ordered: bool,
    uses: Uses,
    accesses: Vec<Access>,
    widening: Widening,
    only_lane: Option<Scalar>,
    crosses_lanes: bool,
    /// True if DPP may leave active lanes of the destination as they were.
    skips_lanes: bool,
    address_step: Option<addresses::Step>,
}

impl<'a> Translator<'a> {
    fn new(
        target: Target,
        mode: Mode,
        fetch: Fetch<'a>,
        instruction: Instruction,
        pc: u64,
    ) -> Self {
        Self {
            target,
            isa: target.isa,
            generation: target.isa.generation(),
            wave_size: target.wave_size,
            sramecc: target.sramecc,
            finds_purposes: target.finds_purposes,
            grid_barrier: target.grid_barrier,
            mode,
            fetch,
            instruction,
            pc,
            ops: Vec::new(),
            rows: row::VGPR0,
            next_temporary: row::TEMPORARY,
            splats: Splats::default(),
            extra_cost: 0,
            is_ordered: false,
            uses: Uses::default(),
            accesses: Vec::new(),
            widening: Widening::default(),
            only_lane: None,
            crosses_lanes: false,
            skips_lanes: false,
            address_step: None,
            steps: Vec::new(),
        }
    }

    fn is_skipped(&self) -> bool {
        let is_skipping = self.generation == 9 && self.mode.has(Mode::VECTOR_SKIP);
        is_skipping && !self.instruction.name.starts_with("s_")
    }

    fn translate(&mut self) -> Lowered<Exit> {
        if self.is_skipped() {
            return Ok(Exit::Continue);
        }
        if let Some(exit) = self.control()? {
            if let Exit::Branch { tested: read, .. } | Exit::Jump(read) = exit {
                self.uses.read(Use::scalar(read).with_role(Role::Control));
            }
            return Ok(exit);
        }
        match self.instruction.format {
            Format::Sop1 | Format::Sop2 | Format::Sopc | Format::Sopk => self.scalar_alu(),
            Format::Vop1 | Format::Vop2 | Format::Vopc | Format::Vop3 => self.vector_alu(),
            Format::Vopd => self.dual(),
            Format::Vop3p => self.packed(),
            Format::Smem => self.scalar_memory(),
            Format::Ds => self.lds(),
            Format::Flat | Format::Scratch | Format::Global | Format::Buffer => {
                self.vector_memory()
            }
            Format::Sopp
            | Format::TypedBuffer
            | Format::Image
            | Format::Sample
            | Format::Export => Err(Unsupported::Opcode),
        }?;
        Ok(Exit::Continue)
    }

    /// The finding for the first register that it names and the wave does not have.
    fn beyond_allocation(&self) -> Option<Finding> {
        // A compiler may index past the end and drop the result, which does no harm.
        if self.mode.indexing.is_some() {
            return None;
        }
        let mut named = self.uses.reads.iter().chain(&self.uses.writes);
        named.find_map(|used| self.target.allocation.refusal(self.isa, used))
    }

    fn kind(&self, exit: &Exit) -> Kind {
        let name = self.instruction.name;
        match (self.instruction.format, exit) {
            _ if name.starts_with("s_wait") => Kind::Wait,
            _ if control::is_fence(name) => Kind::Fence,
            (_, Exit::Barrier(_)) => Kind::Barrier,
            (_, Exit::Branch { .. }) => Kind::Branch,
            (_, Exit::Jump(_)) if name.ends_with("pc_b64") => Kind::Branch,
            _ if self.ops.is_empty() => Kind::Other,
            _ if name.contains("mfma") || name.contains("wmma") => Kind::Matrix,
            (Format::Smem, _) if name.contains("load") => Kind::ScalarLoad,
            _ if name.starts_with("s_") => Kind::Scalar,
            _ if self.accesses.is_empty() => Kind::Vector,
            (Format::Ds, _) => Kind::Shared,
            (Format::Flat, _) => Kind::Flat,
            (Format::Scratch, _) => Kind::Private,
            _ => Kind::Global,
        }
    }

    fn upper_addend(&self) -> Option<RowId> {
        let name = self.bare_name();
        let widens = name.starts_with("mad_") && name.ends_with("64_u32");
        let reads = &self.uses.reads;
        let is_pair = |read: &&Use| read.is_vector() && read.registers.len() == 2;
        let upper = reads
            .iter()
            .find(is_pair)
            .filter(|_| widens)?
            .registers
            .start
            + 1;
        let has_it = |read: &&Use| read.is_vector() && read.registers.contains(&upper);
        (reads.iter().filter(has_it).count() == 1).then_some(upper)
    }

    fn comparison(&self) -> Option<Comparison> {
        let mut words = self.bare_name().split('_');
        match (words.next()?, words.next()?) {
            ("cmp" | "cmpx" | "cmpk", "eq" | "ne" | "lg" | "neq" | "nlg" | "class") => {
                Some(Comparison::Equality)
            }
            ("cmp" | "cmpx" | "cmpk", _) => Some(Comparison::Order),
            _ => None,
        }
    }

    /// After [`Self::translate`] has given `exit`. `ops` is where the block has this instruction's.
    fn describe(&self, exit: &Exit, ops: Range<usize>) -> instruction::Instruction {
        let kind = self.kind(exit);
        instruction::Instruction {
            pc: self.pc,
            ops,
            kind,
            guard: None,
            is_auxiliary: false,
            counting: self.counting(kind),
            crosses_lanes: self.crosses_lanes,
            reads: self.uses.distinct_reads(),
            writes: self.uses.writes.clone(),
            accesses: self.accesses.clone(),
            widening: self.widening,
            upper_addend: self.upper_addend(),
            only_lane: self.only_lane,
            comparison: self.comparison(),
        }
    }

    fn next_pc(&self) -> u64 {
        self.pc + self.instruction.length as u64
    }

    fn field(&self, high: u32, low: u32) -> u32 {
        self.instruction.field(high, low)
    }

    fn bit(&self, position: u32) -> bool {
        self.instruction.bit(position)
    }

    /// The mnemonic after its first underscore.
    fn bare_name(&self) -> &'static str {
        let name = self.instruction.name;
        name.split_once('_').map_or(name, |(_, rest)| rest)
    }

    /// An op that does whatever `action` does, which must be to use just these registers.
    fn custom(&mut self, reads: &[Use], writes: &[Use], action: impl Fn(&mut Wave) + 'static) {
        reads.iter().for_each(|read| self.uses.read(read.clone()));
        writes
            .iter()
            .for_each(|write| self.uses.write(write.clone()));
        self.ops.push(Op::custom(action));
    }
}
