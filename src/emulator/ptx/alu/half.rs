//! Exact arithmetic on `f16` and `bf16`. One op serves a pair and a single value, whose upper half is then ignored.

use super::float::{Choice, terms, within_unit};
use super::values::refuse;
use crate::emulator::engine::lanes::{binary, ternary, unary};
use crate::emulator::engine::row::RowId;
use crate::emulator::meanings::halves::{
    bf16_to_f32, f16_to_f32, f32_to_bf16, f32_to_f16, round_to_odd,
};
use crate::emulator::meanings::integer::pack;
use crate::emulator::ptx::lower::{Lowered, Lowering};
use crate::emulator::ptx::types::Ty;
use crate::emulator::rounding::sum_to_odd;

/// The one NaN that arithmetic gives, in either format.
pub const NAN: u32 = 0x7fff;
/// The NaN with which a tensor copy fills what lies out of bounds.
const OUT_OF_BOUNDS: u32 = 0x7ff7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    F16,
    Bf16,
}

impl Format {
    pub fn of(ty: Ty) -> Option<Self> {
        match ty {
            Ty::F16 | Ty::F16x2 => Some(Self::F16),
            Ty::Bf16 | Ty::Bf16x2 => Some(Self::Bf16),
            _ => None,
        }
    }

    /// Widens the low 16 bits.
    #[inline(always)]
    pub fn widen(self, bits: u32) -> f32 {
        match self {
            Self::F16 => f16_to_f32(bits),
            Self::Bf16 => bf16_to_f32(bits),
        }
    }

    /// Rounds to nearest even.
    #[inline(always)]
    pub fn narrow(self, value: f32) -> u32 {
        let bits = match self {
            Self::F16 => f32_to_f16(value),
            Self::Bf16 => f32_to_bf16(value),
        };
        if value.is_nan() { NAN } else { bits }
    }

    /// A subnormal in the low 16 bits becomes zero if `flushes`.
    #[inline(always)]
    pub fn flushed_if(self, flushes: bool, bits: u32) -> u32 {
        let exponent = if self == Self::F16 { 0x7c00 } else { 0x7f80 };
        if flushes & (bits & exponent == 0) {
            bits & 0x8000
        } else {
            bits
        }
    }

    /// `a * b + c` on the low 16 bits, as a single that narrows to the right answer.
    #[inline(always)]
    pub fn fma(self, a: u32, b: u32, c: u32) -> f32 {
        let product = f64::from(self.widen(a)) * f64::from(self.widen(b));
        round_to_odd(sum_to_odd(product, self.widen(c).into()))
    }
}

/// The half that lies `shift` bits up in a row, as a single.
pub fn widen(cx: &mut Lowering, format: Format, row: RowId, shift: u32, flushes: bool) -> RowId {
    cx.step(
        unary(move |word: u32| format.widen(format.flushed_if(flushes, word >> shift))),
        &[row],
    )
}

/// Applies a function to the low halves of three words, and to the high ones.
#[inline(always)]
pub fn on_both([a, b, c]: [u32; 3], function: impl Fn(u32, u32, u32) -> u32) -> u32 {
    pack(function(a, b, c), function(a >> 16, b >> 16, c >> 16))
}

/// What `.relu` does.
#[inline(always)]
pub fn rectified(value: f32) -> f32 {
    if value <= 0.0 { 0.0 } else { value }
}

pub fn lower(cx: &mut Lowering, ty: Ty, format: Format) -> Lowered {
    let flushes = cx.accept("ftz");
    let read = move |bits| format.widen(format.flushed_if(flushes, bits));
    match cx.name {
        "add" | "sub" | "mul" | "fma" => sum_or_product(cx, ty, format, flushes),
        "min" | "max" => {
            let choice = Choice::take(cx);
            let operation = binary(
                #[inline(always)]
                move |a, b| {
                    on_both(
                        [a, b, 0],
                        #[inline(always)]
                        |a, b, _| format.narrow(choice.of(read(a), read(b))),
                    )
                },
            );
            cx.apply(ty, &[ty; 2], operation)
        }
        "abs" | "neg" => {
            let (kept, flipped) = if cx.name == "abs" {
                (0x7fff, 0)
            } else {
                (0xffff, 0x8000)
            };
            let infinity = format.narrow(f32::INFINITY);
            let change = move |a: u32, _, _| match a & 0x7fff > infinity {
                true => NAN,
                false => format.flushed_if(flushes, a & kept ^ flipped),
            };
            cx.apply(ty, &[ty], unary(move |a| on_both([a; 3], change)))
        }
        _ => refuse(ty),
    }
}

fn sum_or_product(cx: &mut Lowering, ty: Ty, format: Format, flushes: bool) -> Lowered {
    cx.accept("rn");
    let (saturates, rectifies, is_bounded) =
        (cx.accept("sat"), cx.accept("relu"), cx.accept("oob"));
    let constants = [1.0, -1.0, -0.0].map(|value| u64::from(format.narrow(value)) * 0x1_0001);
    let terms = terms(cx, ty, constants)?;
    if !(flushes || saturates || rectifies || is_bounded) {
        let operation = ternary(
            #[inline(always)]
            move |a, b, c| {
                on_both(
                    [a, b, c],
                    #[inline(always)]
                    |a, b, c| format.narrow(format.fma(a, b, c)),
                )
            },
        );
        return cx.finish(ty, operation, &terms.map(|it| it.row));
    }
    let flush = move |bits| format.flushed_if(flushes, bits);
    let each = move |a: u32, b: u32, c: u32| {
        let result = match format.fma(flush(a), flush(b), flush(c)) {
            _ if is_bounded && [a, b].iter().any(|it| it & 0x7fff == OUT_OF_BOUNDS) => 0.0,
            result if saturates => within_unit(result),
            result if rectifies => rectified(result),
            result => result,
        };
        // As for singles, a result is subnormal or not after rounding to full precision.
        let is_tiny = flushes && format.narrow(2.0 * result.abs()) < 0x800;
        format.narrow(if is_tiny {
            0f32.copysign(result)
        } else {
            result
        })
    };
    let row = cx.rarely(ty, &terms, move |terms| {
        on_both(terms.map(|it| it as u32), each).into()
    });
    cx.give(ty, row)
}
