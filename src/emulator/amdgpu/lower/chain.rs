//! Builds a vector operation as a chain of steps: modifiers of the sources, the operation
//! itself, modifiers of the result.

use super::operand::FIRST_VGPR;
use super::{Lowered, Translator, unsupported};
use crate::emulator::amdgpu::alu::small_float::saturated;
use crate::emulator::engine::halves;
use crate::emulator::engine::instruction::{Role, Use};
use crate::emulator::engine::lanes::{
    Operation, Step, Subnormals, Type, binary, plain_unary, unary,
};
use crate::emulator::engine::op::Op;
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::{Mode, Scalar, sgpr};
use crate::emulator::meanings::halves::f16_to_f32;
use crate::emulator::rounding::Rounding;

#[derive(Clone, Copy)]
pub enum Place {
    /// A 9-bit source field.
    Code(u32),
    Row(RowId),
    Uniform(Scalar),
}

/// A bit field of a register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Part {
    pub shift: u32,
    pub bits: u32,
    pub signed: bool,
}

impl Part {
    pub const WHOLE: Self = Self::unsigned(0, 32);

    pub const fn unsigned(shift: u32, bits: u32) -> Self {
        Self {
            shift,
            bits,
            signed: false,
        }
    }

    fn mask(self) -> u32 {
        u32::MAX >> (32 - self.bits) << self.shift
    }

    pub fn half(high: bool) -> Self {
        Self::unsigned(if high { 16 } else { 0 }, 16)
    }
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub place: Place,
    pub part: Part,
    pub abs: bool,
    pub neg: bool,
}

impl From<Place> for Operand {
    fn from(place: Place) -> Self {
        Self {
            place,
            part: Part::WHOLE,
            abs: false,
            neg: false,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct ResultModifiers {
    pub clamp: bool,
    /// 1 doubles, 2 quadruples and 3 halves.
    pub scale: u32,
}

/// The lane masks of a vector operation.
#[derive(Clone, Copy)]
pub struct Masks {
    pub enable: u8,
    pub input: Scalar,
    pub output: Option<u8>,
}

impl Masks {
    pub const EXEC: Self = Self {
        enable: sgpr::EXEC,
        input: Scalar::constant(0),
        output: None,
    };
}

/// A step whose lane masks are not known until its chain ends.
pub struct PendingStep {
    op: Box<dyn FnOnce(Step) -> Op>,
    sources: [RowId; 3],
    result: RowId,
    gives_mask: bool,
}

impl Translator<'_> {
    /// Adds a step, and gives the row of its result. A temporary first source is used up.
    pub(super) fn step(&mut self, operation: Operation, rows: &[RowId]) -> RowId {
        let mut sources = [row::LANE; 3];
        sources[..rows.len()].copy_from_slice(rows);
        let words = operation.result.words();
        let is_temporary = (row::TEMPORARY..row::VGPR0).contains(&sources[0]);
        let result = if is_temporary && words <= operation.sources[0].words() {
            sources[0]
        } else {
            self.temporary(words)
        };
        for (row, kind) in sources.into_iter().zip(operation.sources) {
            self.uses.read(Use {
                kind,
                ..Use::rows(row, kind.words())
            });
        }
        self.steps.push(PendingStep {
            op: operation.op,
            sources,
            result,
            gives_mask: operation.gives_mask,
        });
        result
    }

    /// Ends the chain: its last step's result goes to `destination`.
    pub(super) fn finish(&mut self, destination: RowId, words: u16, masks: Masks) {
        let (steps, output) = (
            std::mem::take(&mut self.steps),
            masks
                .output
                .filter(|&mask| words == 0 || !self.is_unread(mask))
                .unwrap_or(sgpr::DISCARD),
        );
        // The steps after the one that gives a mask must still see the old mask of enabled lanes.
        let is_deferred =
            output == masks.enable && steps.last().is_some_and(|last| !last.gives_mask);
        let mask_in = match masks.input.register() {
            Some(register) => register,
            None if masks.input == Masks::EXEC.input => sgpr::ZERO,
            None => {
                self.move_scalar(masks.input, sgpr::CONSTANT_MASK, true);
                sgpr::CONSTANT_MASK
            }
        };
        if masks.enable == sgpr::EXEC {
            self.uses.read(self.exec());
        }
        if masks.enable == sgpr::TEMPORARY && self.skips_lanes {
            self.uses
                .read(Use::rows(destination, words).with_role(Role::Kept));
        }
        self.uses.read(Use::lane_mask(masks.input));
        self.uses.write_rows(destination, words);
        self.uses.write(match output {
            sgpr::SCC => Use::scalars(output, 1),
            _ => Use::lane_mask(self.lane_mask(output)),
        });
        for (remaining, step) in (0..steps.len()).rev().zip(steps) {
            let op = (step.op)(Step {
                sources: step.sources,
                result: if remaining == 0 {
                    destination
                } else {
                    step.result
                },
                ignored: if remaining == 0 { 0 } else { u32::MAX },
                mask_in,
                merges_mask: false,
                mask_out: if is_deferred {
                    sgpr::DEFERRED_MASK
                } else {
                    output
                },
            });
            self.ops.push(op.under_mask(masks.enable));
        }
        if is_deferred {
            self.move_scalar(
                self.lane_mask(sgpr::DEFERRED_MASK),
                output,
                self.wave_size == 64,
            );
        }
    }

    /// A whole operation that copies one word in the active lanes.
    pub(super) fn copy(&mut self, from: RowId, to: RowId) {
        self.step(unary(|word: u32| word), &[from]);
        self.finish(to, 1, Masks::EXEC);
    }

    /// The rows that hold a source's raw bits.
    pub(super) fn rows_of(&mut self, place: Place, kind: Type) -> Lowered<RowId> {
        let scalar = match place {
            Place::Row(row) => return Ok(row),
            Place::Code(code @ FIRST_VGPR..) => return self.vgpr_source(code, kind.words()),
            Place::Code(code) => self.scalar(code, kind)?,
            Place::Uniform(scalar) => scalar,
        };
        self.uses.read(Use::scalar(scalar));
        Ok(self.splats.rows(scalar, kind.words().max(1), &mut self.ops))
    }

    /// The field, extended to a word.
    pub(super) fn extract(&mut self, row: RowId, part: Part) -> RowId {
        let (up, down) = (32 - part.shift - part.bits, 32 - part.bits);
        let mark = self.uses.reads.len();
        let extracted = if part.signed {
            self.step(unary(move |word: i32| word << up >> down), &[row])
        } else {
            self.step(unary(move |word: u32| word << up >> down), &[row])
        };
        self.narrow_reads(mark, part.mask());
        extracted
    }

    fn narrow_reads(&mut self, mark: usize, bits: u32) {
        self.uses.since(mark).for_each(|read| read.bits &= bits);
    }

    /// Moves a value's low bits to `part`. The other bits come from `old`; without it, those above
    /// a signed part repeat its sign and the rest are 0.
    pub(super) fn insert(&mut self, row: RowId, part: Part, old: Option<RowId>) -> RowId {
        let Part { shift, bits, .. } = part;
        let field = part.mask();
        if let Some(old) = old {
            let merge = binary(move |new: u32, old: u32| new << shift & field | old & !field);
            let mark = self.uses.reads.len();
            let merged = self.step(merge, &[row, old]);
            for read in self.uses.since(mark) {
                (read.bits, read.role) = (!field, Role::Kept);
            }
            return merged;
        }
        let kept = if part.signed { u32::MAX } else { field };
        let (up, down) = (32 - bits, 32 - bits - shift);
        self.step(
            unary(move |new: i32| (new << up >> down) as u32 & kept),
            &[row],
        )
    }

    /// Clears the bits of `clear`, then flips those of `flip`.
    pub(super) fn change_bits(&mut self, row: RowId, wide: bool, clear: u64, flip: u64) -> RowId {
        let operation = if wide {
            unary(move |bits: u64| bits & !clear ^ flip)
        } else {
            unary(move |bits: u32| bits & !clear as u32 ^ flip as u32)
        };
        self.step(operation, &[row])
    }

    fn flushes(&self, subnormals: Subnormals, kind: Type, is_result: bool) -> bool {
        kind.is_float()
            && match subnormals {
                Subnormals::Kept => false,
                Subnormals::Flushed => true,
                Subnormals::FollowMode => {
                    let field = if kind == Type::F32 { 4 } else { 6 };
                    self.mode.register >> field >> u32::from(is_result) & 1 == 0
                }
            }
    }

    /// Replaces a subnormal that lies `shift` bits up by a zero of its sign.
    fn flush(&mut self, row: RowId, kind: Type, shift: u32) -> RowId {
        let word = |exponent: u32, sign: u32| {
            unary(move |bits: u32| {
                if bits & exponent == 0 {
                    bits & sign
                } else {
                    bits
                }
            })
        };
        let operation = match kind {
            Type::F16 => word(0x7c00 << shift, 0x8000 << shift),
            Type::F32 => word(0x7f80_0000, 1 << 31),
            _ => unary(|value: f64| {
                if value.is_subnormal() {
                    value * 0.0
                } else {
                    value
                }
            }),
        };
        self.step(operation, &[row])
    }

    /// Turns a source's raw bits into what the operation's function sees.
    fn source(
        &mut self,
        mut row: RowId,
        operand: Operand,
        kind: Type,
        subnormals: Subnormals,
    ) -> Lowered<RowId> {
        let mut shift = 0;
        if kind.is_16_bit() && operand.part.bits == 16 {
            shift = operand.part.shift;
        } else if operand.part.bits < 32 {
            if kind.words() == 2 {
                return unsupported("a part of a 64-bit source");
            }
            row = self.extract(row, operand.part);
        }
        if operand.abs || operand.neg {
            let sign = match kind {
                Type::F16Pair | Type::Bf16Pair => return unsupported("a sign modifier on a pair"),
                _ if kind.is_16_bit() => 1 << (15 + shift),
                _ => 1 << (32 * kind.words() - 1),
            };
            let [clear, flip] = [operand.abs, operand.neg].map(|is_set| sign * u64::from(is_set));
            row = self.change_bits(row, kind.words() == 2, clear, flip);
        }
        if self.flushes(subnormals, kind, false) {
            row = self.flush(row, kind, shift);
        }
        Ok(match kind {
            Type::F16 => self.step(unary(move |bits: u32| f16_to_f32(bits >> shift)), &[row]),
            _ if kind.is_16_bit() => {
                let signed = kind == Type::I16;
                self.extract(
                    row,
                    Part {
                        signed,
                        ..Part::unsigned(shift, 16)
                    },
                )
            }
            _ => row,
        })
    }

    /// Adds the steps of a whole operation. A 16-bit result is in the low bits of the row given
    /// back, and the bits above it are unspecified.
    pub(super) fn compute(
        &mut self,
        operation: Operation,
        operands: &[Operand; 3],
        modifiers: ResultModifiers,
    ) -> Lowered<RowId> {
        let Operation {
            sources,
            result,
            subnormals,
            ..
        } = operation;
        let is_integer = !result.is_float() && !sources[0].is_float() && result != Type::Unused;
        if modifiers.clamp && is_integer && !operation.saturates {
            return unsupported("clamp");
        }
        let rounding = self.mode.rounding()[usize::from(result != Type::F32)];
        if result.is_float() && operation.rounds && rounding != Rounding::NearestEven {
            return unsupported(format!("the rounding mode {rounding:?}"));
        }

        let mut rows = [row::LANE; 3];
        for ((row, &operand), kind) in rows.iter_mut().zip(operands).zip(sources) {
            if kind.words() > 0 {
                // An inline constant is a half even in the integer source of a half operation.
                let is_half = sources[0] == Type::F16 && kind.is_16_bit();
                let mark = self.uses.reads.len();
                let raw = self.rows_of(operand.place, if is_half { Type::F16 } else { kind })?;
                *row = self.source(raw, operand, kind, subnormals)?;
                let is_low_half = kind.is_16_bit() && operand.part.bits == 32;
                let part = if is_low_half {
                    Part::half(false)
                } else {
                    operand.part
                };
                self.narrow_reads(mark, part.mask());
                self.uses.since(mark).for_each(|read| read.kind = kind);
            }
        }
        let mut row = self.step(operation, &rows);
        if result.is_float() {
            row = self.scale_and_clamp(row, result == Type::F64, modifiers, rounding);
        } else if modifiers.scale != 0 && !sources[0].is_float() {
            return unsupported("an output modifier");
        }
        if result == Type::F16 && self.mode.has(Mode::FP16_OVERFLOW) {
            let largest = half::f16::MAX.to_f32();
            row = self.step(plain_unary(move |value| saturated(value, largest)), &[row]);
        }
        row = match (result, rounding) {
            (Type::F16, Rounding::NearestEven) => self.step(halves::narrowing(), &[row]),
            (Type::F16, _) => self.step(plain_unary(move |value| rounding.to_f16(value)), &[row]),
            (Type::U16, _) if modifiers.clamp => self.step(unary(|a: u32| a.min(0xffff)), &[row]),
            (Type::I16, _) if modifiers.clamp => {
                self.step(unary(|a: i32| a.clamp(-0x8000, 0x7fff)), &[row])
            }
            _ => row,
        };
        if self.flushes(subnormals, result, true) {
            row = self.flush(row, result, 0);
        }
        Ok(row)
    }

    fn scale_and_clamp(
        &mut self,
        mut row: RowId,
        wide: bool,
        modifiers: ResultModifiers,
        rounding: Rounding,
    ) -> RowId {
        if modifiers.scale != 0 {
            let factor = [1.0, 2.0, 4.0, 0.5][modifiers.scale as usize];
            let scale = match (wide, rounding) {
                (true, Rounding::NearestEven) => unary(move |value: f64| value * factor),
                (_, Rounding::NearestEven) => unary(move |value: f32| value * factor as f32),
                (true, _) => plain_unary(move |value| rounding.product(value, factor)),
                (false, _) => plain_unary(move |value| rounding.product(value, factor as f32)),
            };
            row = self.step(scale, &[row]);
        }
        if modifiers.clamp {
            let keeps_nan = !self.mode.has(Mode::DX10_CLAMP);
            let clamp = move |value: f64| match value > 0.0 || keeps_nan && value.is_nan() {
                true => value.clamp(0.0, 1.0),
                false => 0.0,
            };
            let clamp = match wide {
                true => unary(clamp),
                false => unary(move |value: f32| clamp(value.into()) as f32),
            };
            row = self.step(clamp, &[row]);
        }
        row
    }
}
