//! Carries undefined bits between registers and memory, lane by lane.

use super::memory::{Shadow, byte_mask};
use super::origin::{Cause, Origin};
use super::registers::{Register, Registers};
use super::report::{Effect, Reporter};
use super::suspects::Mark;
use crate::emulator::engine::access::{Access, Atomic, Transfer};
use crate::emulator::engine::checks::ScalarAccess;
use crate::emulator::engine::incident::Actor;
use crate::emulator::engine::instruction::{Instruction, Role};
use crate::emulator::engine::row::{RowId, lanes, row};
use crate::emulator::engine::wave::Half;

/// The undefined bits of one word of one lane.
#[derive(Clone, Copy, Default)]
struct Word {
    undefined: u32,
    origin: Origin,
}

/// A word with undefined bits that the current instruction has loaded.
struct Loaded {
    register: Register,
    wave: usize,
    /// Within the wave. 0 for a scalar register.
    lane: usize,
    bytes: u32,
    word: Word,
}

/// What decides whether an access to global memory stores a value to a buffer.
pub struct BufferRules<'a> {
    /// Whether an address is in a buffer.
    pub holds: &'a dyn Fn(u64) -> bool,
    /// Whether bits that are only copied are the unused end of a struct, which goes in several stores.
    pub is_unused_end: &'a dyn Fn(&Origin) -> bool,
}

/// One lane's part in an access.
#[derive(Clone, Copy)]
struct Lane<'a> {
    wave: usize,
    /// Within the wave, and within the 32 lanes of the access.
    number: usize,
    in_access: usize,
    at: Actor,
    address: u64,
    /// Set if the address is in a buffer.
    buffer: Option<&'a BufferRules<'a>>,
    bytes: u32,
}

impl Lane<'_> {
    /// The address of each word, and its number.
    fn words(self) -> impl Iterator<Item = (u64, u16)> {
        (0..self.bytes.div_ceil(4) as u16)
            .map(move |word| (self.address.wrapping_add(4 * u64::from(word)), word))
    }
}

/// The registers' side of memory instructions.
pub struct Mover {
    pub registers: Registers,
    pub reporter: Reporter,
    /// An instruction may overwrite its own operands, so what it loads is set aside until it has ended.
    loaded: Vec<Loaded>,
    /// For an instruction that stores a field of a register through a temporary: that register, and the bits
    /// below the field.
    field: Option<(Register, u32)>,
}

impl Mover {
    pub fn new(registers: Registers, reporter: Reporter) -> Self {
        Self {
            registers,
            reporter,
            loaded: Vec::new(),
            field: None,
        }
    }

    pub fn start_group(&mut self) {
        self.registers.start_group();
        self.reporter.suspects.start_group();
        self.reporter.excused.clear();
        self.reporter.mixtures.clear();
        self.loaded.clear();
        self.field = None;
    }

    #[inline(always)]
    pub fn has_loaded(&self) -> bool {
        !self.loaded.is_empty()
    }

    pub fn start_instruction(&mut self, instruction: &Instruction) {
        let stored = instruction.reads.iter().find(|it| it.role == Role::Stored);
        self.field =
            stored.and_then(|it| Some((Register::named(it).next()?, it.bits.trailing_zeros())));
    }

    /// Puts what the instruction has loaded into its results, which have been defined.
    pub fn finish_instruction(&mut self, instruction: &Instruction) {
        self.field = None;
        // A narrow load goes through a temporary, and then has just this one result.
        let result = instruction.writes.first();
        let same_register = |a: &Loaded, b: &Loaded| (a.register, a.wave) == (b.register, b.wave);
        self.loaded.sort_by_key(|it| (it.register.0, it.wave));
        for run in self.loaded.chunk_by(same_register) {
            let Some(result) = result else { break };
            let register = match is_temporary(run[0].register) {
                true => Register::named(result).next().unwrap_or(run[0].register),
                false => run[0].register,
            };
            self.registers.update(register, run[0].wave, |shadow| {
                for &Loaded {
                    lane, bytes, word, ..
                } in run
                {
                    let above = 32 - 8 * bytes.min(4);
                    let undefined = match instruction.widening.is_signed {
                        true => ((word.undefined << above) as i32 >> above) as u32,
                        false => word.undefined,
                    };
                    shadow.bits[lane] |= undefined << instruction.widening.shift & result.bits;
                    match register.as_row() {
                        Some(_) => shadow.origins[lane] = word.origin,
                        None => shadow.origins.fill(word.origin),
                    }
                }
            });
        }
        self.loaded.clear();
    }

    /// Takes the marks of an exchange between lanes, which loads nothing else.
    pub fn exchange(&mut self, half: &Half, pc: u64) {
        for Mark { lane, race, .. } in self.reporter.suspects.take_marks() {
            let thread = half.first_thread + lane;
            self.loaded.push(Loaded {
                register: Register::row(row::ZERO),
                wave: half.wave,
                lane,
                bytes: 4,
                word: Word {
                    undefined: u32::MAX,
                    origin: Origin::default().or_read(Cause::Race, race as u64, thread, pc),
                },
            });
        }
    }

    /// Makes the exchange's first result undefined in the marked lanes. It may be a mask.
    pub fn finish_exchange(&mut self, instruction: &Instruction) {
        let result = instruction.writes.iter().flat_map(Register::named).next();
        for run in self.loaded.chunk_by(|a, b| a.wave == b.wave) {
            let Some(register) = result else { break };
            self.registers.update(register, run[0].wave, |shadow| {
                for &Loaded { lane, word, .. } in run {
                    shadow.spoil(register, lane, word.origin);
                }
            });
        }
        self.loaded.clear();
    }

    /// The register that holds what is stored from a row, and the bits below it there.
    #[inline(always)]
    fn source(&self, row: RowId) -> (Register, u32) {
        let own = (Register::row(row), 0);
        self.field.filter(|_| row < row::VGPR0).unwrap_or(own)
    }

    /// The rows that lanes give to memory, each as the register and the bits of it that it stands for.
    #[inline(always)]
    fn any_given(&self, op: &Access, mut test: impl FnMut(Register, u32) -> bool) -> bool {
        let (firsts, count) = match op.transfer {
            Transfer::Load { .. } => return false,
            Transfer::Store { from } => ([from; 2], 1),
            Transfer::Atomic {
                atomic, operands, ..
            } => (operands, 1 + usize::from(atomic.two_operands)),
        };
        for &first in &firsts[..count] {
            for row in first..first + op.bytes.div_ceil(4) as RowId {
                let (register, shift) = self.source(row);
                if test(register, (byte_mask(op.bytes) << shift) as u32) {
                    return true;
                }
            }
        }
        false
    }

    /// A store may take what the same instruction has loaded.
    #[inline(always)]
    fn may_give_loaded(&self, op: &Access) -> bool {
        matches!(op.transfer, Transfer::Store { from } if from < row::VGPR0) && self.has_loaded()
    }

    /// A mask that has all the waves for which [`Self::may_give_undefined`] can be true.
    #[inline(always)]
    pub fn doubtful_givers(&self, op: &Access) -> u32 {
        let mut waves = u32::from(self.may_give_loaded(op)).wrapping_neg();
        self.any_given(op, |register, _| {
            waves |= self.registers.undefined_waves(register);
            false
        });
        waves
    }

    /// False only if everything that the lanes give to memory is defined.
    #[inline(always)]
    pub fn may_give_undefined(&self, op: &Access, half: &Half, active: u32) -> bool {
        let lanes = u64::from(active) << (half.first_thread & (self.registers.wave_size() - 1));
        let is_undefined =
            |register, bits| self.registers.undefined(register, half.wave, bits) & lanes != 0;
        self.any_given(op, is_undefined) || self.may_give_loaded(op)
    }

    /// What a lane gives to memory from a row.
    fn given(&mut self, row: RowId, lane: Lane) -> Word {
        let (register, shift) = self.source(row);
        if is_temporary(register) {
            let is_it = |it: &&Loaded| {
                (it.register, it.wave, it.lane) == (register, lane.wave, lane.number)
            };
            return self
                .loaded
                .iter()
                .find(is_it)
                .map_or_else(Word::default, |it| it.word);
        }
        if self.registers.undefined_waves(register) >> lane.wave & 1 == 0 {
            return Word::default();
        }
        let shadow = self.registers.shadow(register, lane.wave);
        let Actor { thread, pc } = lane.at;
        Word {
            undefined: shadow.bits[lane.number] >> shift & byte_mask(lane.bytes) as u32,
            origin: shadow.origins[lane.number].or_read(
                Cause::Register,
                register.0 as u64,
                thread,
                pc,
            ),
        }
    }

    /// Follows an access by up to 32 lanes. `buffer` is `None` for shared and private memory.
    #[inline(never)]
    pub fn access(
        &mut self,
        memory: &mut impl Shadow,
        (op, half, active): (&Access, &Half, u32),
        address: impl Fn(usize) -> u64,
        buffer: Option<&BufferRules>,
    ) {
        let marks = &self.reporter.suspects.take_marks();
        for in_access in lanes(active) {
            let thread = half.first_thread + in_access;
            let lane = Lane {
                wave: half.wave,
                number: thread % self.registers.wave_size(),
                in_access,
                at: Actor { thread, pc: op.pc },
                address: address(in_access),
                buffer: buffer.filter(|rules| (rules.holds)(address(in_access))),
                bytes: op.bytes,
            };
            match op.transfer {
                Transfer::Load { to, .. } => self.load(memory, lane, marks, Register::row(to)),
                Transfer::Store { from, .. } => self.store(memory, lane, from),
                Transfer::Atomic {
                    atomic,
                    operands,
                    returns,
                    ..
                } => self.update(memory, lane, marks, (atomic, operands, returns)),
            }
        }
        // A long copy takes piece after piece through the same temporaries.
        if matches!(op.transfer, Transfer::Store { from } if from < row::VGPR0) {
            let stored = u64::from(active) << (half.first_thread % self.registers.wave_size());
            (self.loaded).retain(|it| it.wave != half.wave || stored >> it.lane & 1 == 0);
        }
    }

    #[inline(never)]
    pub fn scalar_load(&mut self, memory: &impl Shadow, access: &ScalarAccess) {
        let marks = &self.reporter.suspects.take_marks();
        let lane = Lane {
            wave: access.wave,
            number: 0,
            in_access: 0,
            at: Actor {
                thread: access.thread,
                pc: access.pc,
            },
            address: access.address,
            buffer: None,
            bytes: access.bytes,
        };
        self.load(memory, lane, marks, Register::scalar(access.destination));
    }

    fn load(&mut self, memory: &impl Shadow, lane: Lane, marks: &[Mark], first: Register) {
        for (address, number) in lane.words() {
            let mut word = read(memory, lane, address);
            for mark in marks.iter().filter(|mark| mark.lane == lane.in_access) {
                let is_marked =
                    |byte: usize| mark.bytes.contains(&(4 * usize::from(number) + byte));
                let racing = [0, 1, 2, 3].map(|byte| u8::from(is_marked(byte)).wrapping_neg());
                if let racing @ 1.. = u32::from_le_bytes(racing) {
                    let Actor { thread, pc } = lane.at;
                    let mut origin =
                        Origin::default().or_read(Cause::Race, mark.race as u64, thread, pc);
                    // What it may have read can itself have come from a race.
                    if word.undefined != 0 && word.origin.cause == Cause::Race {
                        self.reporter.mixtures.mix(&mut origin, word.origin);
                    }
                    word = Word {
                        undefined: word.undefined | racing,
                        origin,
                    };
                }
            }
            if word.undefined != 0 {
                self.loaded.push(Loaded {
                    register: Register(first.0 + usize::from(number)),
                    wave: lane.wave,
                    lane: lane.number,
                    bytes: lane.bytes,
                    word,
                });
            }
        }
    }

    fn store(&mut self, memory: &mut impl Shadow, lane: Lane, from: RowId) {
        let mut words = [Word::default(); 4];
        let words = &mut words[..lane.bytes.div_ceil(4) as usize];
        for (row, word) in (from..).zip(&mut *words) {
            *word = self.given(row, lane);
        }
        if let Some(rules) = lane.buffer {
            let is_whole =
                (words.iter()).all(|word| u64::from(word.undefined) == byte_mask(lane.bytes));
            let data = (words.iter().zip(lane.words()))
                .find(|(word, (address, _))| is_data(word, *address, is_whole, rules));
            if let Some((word, _)) = data {
                self.reporter.report(word.origin, Effect::Store, lane.at);
                // Whoever reads it later has no bug of their own.
                words.fill(Word::default());
            }
        }
        for (word, (address, _)) in words.iter().zip(lane.words()) {
            memory.write(
                lane.at.thread,
                address,
                lane.bytes,
                word.undefined,
                word.origin,
            );
        }
    }

    fn update(
        &mut self,
        memory: &mut impl Shadow,
        lane: Lane,
        marks: &[Mark],
        (atomic, operands, returns): (Atomic, [RowId; 2], Option<RowId>),
    ) {
        let (thread, operands) = (
            lane.at.thread,
            &operands[..1 + usize::from(atomic.two_operands)],
        );
        // A byte or a half is updated through its word, in which the others may well be unwritten.
        let is_mixed = |undefined: u32| {
            atomic.serves_parts && lane.bytes == 4 && !matches!(undefined, 0 | u32::MAX)
        };
        let is_part = is_mixed(memory.read(thread, lane.address, 4));
        if let [_, expected] = *operands
            && atomic.exchanges
        {
            let expected = self.given(expected, lane);
            if is_mixed(expected.undefined) {
                // Its loop goes on to compare those bits with themselves.
                self.reporter.excused.insert(expected.origin.pc);
            }
            if is_part || is_mixed(expected.undefined) {
                return memory.write(thread, lane.address, 4, 0, Origin::default());
            }
        }
        if let Some(row) = returns {
            self.load(memory, lane, marks, Register::row(row));
        }
        if atomic.exchanges && !atomic.two_operands {
            return self.store(memory, lane, operands[0]);
        }
        let old = lane.words().map(|(address, _)| read(memory, lane, address));
        let mut inputs = Vec::from_iter(old.filter(|_| !is_part));
        for &first in operands {
            inputs.extend(lane.words().map(|(_, word)| self.given(first + word, lane)));
        }
        let Some(input) = inputs.iter().find(|word| word.undefined != 0) else {
            return;
        };
        let mut undefined = u32::MAX;
        if lane.buffer.is_some() {
            self.reporter.report(input.origin, Effect::Store, lane.at);
            undefined = 0;
        }
        for (address, _) in lane.words() {
            memory.write(thread, address, 4, undefined, input.origin.computed());
        }
    }
}

fn is_temporary(register: Register) -> bool {
    register.as_row().is_some_and(|row| row < row::VGPR0)
}

fn read(memory: &impl Shadow, lane: Lane, address: u64) -> Word {
    let Actor { thread, pc } = lane.at;
    match memory.read(thread, address, lane.bytes) {
        0 => Word::default(),
        undefined => Word {
            undefined,
            origin: memory.origin_of_read(thread, address, undefined, pc),
        },
    }
}

/// Whether a word that goes to `address` in a buffer has undefined bits that are its data. `is_whole` is true if
/// the lane's store has no defined bit.
///
/// Bits that were only copied are not: a struct's padding beside its members, or the neighbours of a bit-field,
/// which go back to where they came from.
fn is_data(word: &Word, address: u64, is_whole: bool, rules: &BufferRules) -> bool {
    let origin = word.origin;
    let is_put_back = origin.cause == Cause::Global
        && origin.location == address.wrapping_add((word.undefined.trailing_zeros() / 8).into());
    word.undefined != 0
        && (origin.is_computed
            || origin.cause == Cause::Race
            || !is_put_back
                && (is_whole || !origin.may_be_padding)
                && !(rules.is_unused_end)(&origin))
}
