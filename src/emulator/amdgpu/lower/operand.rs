//! Operand codes: registers, constants and literals.

use super::{Lowered, Translator, unsupported};
use crate::emulator::amdgpu::decode::LITERAL;
use crate::emulator::engine::instruction::{Index, Role, Use};
use crate::emulator::engine::lanes::Type;
use crate::emulator::engine::memory::{PRIVATE_APERTURE, SHARED_APERTURE};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::{Scalar, sgpr};
use crate::emulator::meanings::halves::f32_to_f16;
use std::ops::Range;

/// The code of v0 in a 9-bit source field.
pub const FIRST_VGPR: u32 = 256;

/// Codes 240 to 248. The last is 1 / 2pi, as the hardware has it.
pub const FLOAT_CONSTANTS: [f64; 9] = [
    0.5,
    -0.5,
    1.0,
    -1.0,
    2.0,
    -2.0,
    4.0,
    -4.0,
    f64::from_bits(0x3fc4_5f30_6dc9_c882),
];

/// The fields of M0 that the `movrel` or `swaprel` called `name` adds to its source and its destination, in
/// the register file `file`. Out of range, the hardware reads the file's first register and drops the write.
pub fn relative_indices(name: &str, file: Range<u16>) -> [Option<Index>; 2] {
    let (whole, low, high) = (Some((0, u32::MAX)), Some((0, 0x3ff)), Some((16, 0x3ff)));
    let [from, to] = match name.rsplit_once('_').map_or(name, |(stem, _)| stem) {
        "swap" => [None, None],
        "movrels" => [whole, None],
        "movreld" => [None, whole],
        "movrelsd" => [whole, whole],
        _ => [low, high],
    };
    [(from, Some(file.start)), (to, None)].map(|(field, fallback)| {
        field.map(|(shift, mask)| Index {
            register: sgpr::M0,
            shift,
            mask,
            end: file.end,
            fallback,
        })
    })
}

impl Translator<'_> {
    /// The first of `count` vector registers, in the accumulator file if `accumulator`.
    pub(super) fn registers(&mut self, number: u32, count: u16, accumulator: bool) -> RowId {
        let first = number as RowId + if accumulator { row::AGPR0 } else { row::VGPR0 };
        // A comparison has other bits where its destination's number would be.
        if count > 0 {
            self.rows = self.rows.max(first + count);
        }
        first
    }

    pub(super) fn vgprs(&mut self, number: u32, count: u16) -> RowId {
        self.registers(number, count, false)
    }

    pub(super) fn temporary(&mut self, count: u16) -> RowId {
        let first = self.next_temporary;
        self.next_temporary += count;
        debug_assert!(self.next_temporary <= row::VGPR0);
        first
    }

    /// Where a 7-bit register code is kept.
    pub(super) fn scalar_register(&self, code: u32) -> u8 {
        match (code & 0x7f, self.generation) {
            (125, ..=10) | (124, 11..) => sgpr::DISCARD,
            (125, _) => sgpr::M0,
            (code, _) => code as u8,
        }
    }

    pub(super) fn lane_mask(&self, register: u8) -> Scalar {
        if self.wave_size == 64 {
            Scalar::pair(register)
        } else {
            Scalar::word(register)
        }
    }

    pub(super) fn exec(&self) -> Use {
        Use::lane_mask(self.lane_mask(sgpr::EXEC)).with_role(Role::Enable)
    }

    /// A source that is not a vector register. Constants take the form that `kind` calls for.
    pub(super) fn scalar(&self, code: u32, kind: Type) -> Lowered<Scalar> {
        let wide = kind.words() == 2 || kind == Type::Flag && self.wave_size == 64;
        let constant = match code {
            _ if kind == Type::Unused => 0,
            ..128 => match self.scalar_register(code) {
                sgpr::DISCARD => 0,
                register if wide => return Ok(Scalar::pair(register)),
                register => return Ok(Scalar::word(register)),
            },
            128..=192 => u64::from(code - 128),
            193..=208 => u64::from(code - 192).wrapping_neg(),
            235 => SHARED_APERTURE,
            236 => SHARED_APERTURE | u64::from(u32::MAX),
            237 => PRIVATE_APERTURE,
            238 => PRIVATE_APERTURE | u64::from(u32::MAX),
            240..=248 => {
                let value = FLOAT_CONSTANTS[code as usize - 240];
                let is_bf16 = kind == Type::Bf16Pair || self.instruction.name == "v_cvt_f32_bf16";
                match kind {
                    _ if wide => value.to_bits(),
                    _ if is_bf16 => ((value as f32).to_bits() >> 16).into(),
                    Type::F16 | Type::F16Bits | Type::F16Pair => f32_to_f16(value as f32).into(),
                    _ => (value as f32).to_bits().into(),
                }
            }
            253 => return Ok(Scalar::word(sgpr::SCC)),
            LITERAL => match kind {
                Type::F64 => u64::from(self.instruction.literal()) << 32,
                Type::I64 => self.instruction.literal() as i32 as u64,
                _ => self.instruction.literal().into(),
            },
            _ => return unsupported(format!("source operand {code}")),
        };
        // A dot product with a 16-bit result has an inline constant in both halves of a pair.
        if matches!(kind, Type::F16Pair | Type::Bf16Pair)
            && matches!(self.bare_name(), "dot2_f16_f16" | "dot2_bf16_bf16")
            && code != LITERAL
        {
            return Ok(Scalar::constant((constant & 0xffff) * 0x1_0001));
        }
        let kept = if wide { u64::MAX } else { u32::MAX.into() };
        Ok(Scalar::constant(constant & kept))
    }

    /// A source that has to be a vector register.
    pub(super) fn vgpr_source(&mut self, code: u32, count: u16) -> Lowered<RowId> {
        match code.checked_sub(FIRST_VGPR) {
            Some(number) => Ok(self.vgprs(number, count)),
            None => unsupported("a source that is not a vector register"),
        }
    }
}
