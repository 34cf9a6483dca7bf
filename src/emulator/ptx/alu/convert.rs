//! `cvt` among integers, singles and doubles, and from the formats of 16 bits. Those to an integer saturate.

use super::float::{self, canonical, double, flushed_if, flushed_result, single, within_unit};
use super::half::{self, Format};
use super::integer::Words;
use super::narrow::{self, Narrowing};
use super::values::{Value, clamped, is_integer, low_bits, refuse};
use crate::emulator::engine::lanes::{Operation, plain_unary, unary};
use crate::emulator::engine::row::RowId;
use crate::emulator::meanings::float::{flushed, quiet, truncated};
use crate::emulator::meanings::halves::{f32_to_bf16, f32_to_f16};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed, unsupported};
use crate::emulator::ptx::types::Ty;
use crate::emulator::rounding::Rounding;

const TO_WHOLE: [(&str, Rounding); 4] = [
    ("rni", Rounding::NearestEven),
    ("rzi", Rounding::TowardZero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

#[derive(Clone, Copy)]
struct Conversion {
    to: Ty,
    from: Ty,
    rounding: Rounding,
    to_whole: Option<Rounding>,
    /// For a source or a result that is a single.
    flushes: bool,
    saturates: bool,
}

pub fn lower(cx: &mut Lowering) -> Lowered {
    if cx.accept("pack") {
        return pack(cx);
    }
    let (to, from) = (cx.ty()?, cx.ty()?);
    let is_plain = |ty| is_integer(ty) || matches!(ty, Ty::F16 | Ty::Bf16 | Ty::F32 | Ty::F64);
    if !is_plain(to)
        || ["relu", "satfinite"]
            .iter()
            .any(|it| cx.instruction.has(it))
    {
        return narrow::lower(cx, to, from);
    }
    if !is_plain(from) {
        return refuse(from);
    }
    let is_inexact = to.is_float() && (!from.is_float() || to.bits() < from.bits());
    let conversion = Conversion {
        to,
        from,
        rounding: float::rounding(cx, is_inexact)?,
        to_whole: cx.choose(&TO_WHOLE),
        // The hardware does not flush on the way to a half.
        flushes: cx.accept("ftz") && to != Ty::F16,
        saturates: cx.accept("sat"),
    };
    if from.is_float() && !to.is_float() && conversion.to_whole.is_none() {
        return malformed("needs a rounding to a whole number, such as `.rzi`");
    }
    let [source] = cx.values([from])?;
    let quick = match (from.is_float(), to.is_float()) {
        (false, _) if conversion.saturates => None,
        (false, false) => Some(resize(cx, source, to)),
        (false, true) => conversion.quick_from_integer(cx, source),
        (true, false) => conversion.quick_to_integer(cx, source),
        (true, true) => conversion.quick_among_floats(cx, source),
    };
    let row = quick.unwrap_or_else(|| cx.rarely(to, &[source], move |[a, ..]| conversion.of(a)));
    cx.give(to, row)
}

fn resize(cx: &mut Lowering, source: Value, to: Ty) -> RowId {
    if to.bits() <= source.ty.bits() {
        return source.row;
    }
    let (low, fill) = (
        cx.extended(source),
        u32::from(source.ty.is_signed()).wrapping_neg(),
    );
    if to.words() == 1 {
        return low;
    }
    let operation = unary(move |low: u32| Words {
        low,
        high: (low as i32 >> 31) as u32 & fill,
    });
    cx.step(operation, &[low])
}

fn to_whole(ty: Ty, rounding: Rounding) -> Operation {
    match ty {
        Ty::F64 => unary(move |a: f64| quiet(rounding.to_whole(a))),
        _ => unary(move |a: f32| canonical(rounding.to_whole(a))),
    }
}

/// Each `quick_` method gives a row of results if there is vector code for the conversion.
impl Conversion {
    fn quick_from_integer(self, cx: &mut Lowering, source: Value) -> Option<RowId> {
        let is_nearest = self.rounding == Rounding::NearestEven;
        let operation = match (self.to, self.from.words(), self.from.is_signed()) {
            (Ty::F32, 1, true) if is_nearest => unary(|a: i32| a as f32),
            (Ty::F32, 1, false) if is_nearest => unary(|a: u32| a as f32),
            (Ty::F64, 1, true) => unary(|a: i32| f64::from(a)),
            (Ty::F64, 1, false) => unary(|a: u32| f64::from(a)),
            (Ty::F32, _, true) if is_nearest => plain_unary(|a: i64| a as f32),
            (Ty::F64, _, true) if is_nearest => plain_unary(|a: i64| a as f64),
            _ => return None,
        };
        let row = cx.extended(source);
        Some(cx.step(operation, &[row]))
    }

    fn quick_to_integer(self, cx: &mut Lowering, Value { mut row, ty }: Value) -> Option<RowId> {
        if self.to.words() != 1 || ty.bits() == 16 {
            return None;
        }
        if self.flushes {
            row = float::flush(cx, row);
        }
        if let Some(rounding) = self.to_whole.filter(|&it| it != Rounding::TowardZero) {
            row = cx.step(to_whole(ty, rounding), &[row]);
        }
        let bound = |value| clamped(value, self.to.bits(), self.to.is_signed()) as f64;
        let (lowest, highest, nan) = (
            bound(i128::MIN),
            bound(i128::MAX),
            self.integer_for_nan() as u32,
        );
        let operation = match ty {
            Ty::F64 => unary(move |a: f64| {
                if a.is_nan() {
                    nan
                } else {
                    truncated(a, lowest, highest)
                }
            }),
            _ => unary(move |a: f32| truncated(a.into(), lowest, highest)),
        };
        Some(cx.step(operation, &[row]))
    }

    fn quick_among_floats(self, cx: &mut Lowering, source: Value) -> Option<RowId> {
        let flushes = self.flushes;
        let operation = match (self.to, self.from, self.to_whole, self.saturates) {
            (Ty::F32, Ty::F32, None, false) | (Ty::F64, Ty::F64, None, false) if !flushes => {
                return Some(source.row);
            }
            _ if self.rounding != Rounding::NearestEven && self.to.bits() <= self.from.bits() => {
                return None;
            }
            (Ty::F32, Ty::F32, None, true) => unary(move |a| within_unit(flushed_if(flushes, a))),
            (Ty::F32, Ty::F32, Some(rounding), false) if flushes => {
                let row = float::flush(cx, source.row);
                return Some(cx.step(to_whole(Ty::F32, rounding), &[row]));
            }
            (_, _, _, true) => return None,
            (Ty::F32, Ty::F16, None, _) => unary(|a| canonical(Format::F16.widen(a))),
            _ if flushes => return None,
            (Ty::F32, Ty::F32, Some(rounding), _) | (Ty::F64, Ty::F64, Some(rounding), _) => {
                to_whole(self.to, rounding)
            }
            (_, _, Some(_), _) => return None,
            (Ty::F64, Ty::F32, ..) => unary(|a: f32| f64::from(a)),
            (Ty::F32, Ty::F64, ..) => unary(|a: f64| a as f32),

            (Ty::F32, Ty::Bf16, ..) => {
                return Some(half::widen(cx, Format::Bf16, source.row, 0, false));
            }
            (Ty::F16, Ty::F32, ..) => unary(|a| Format::F16.narrow(a)),
            (Ty::Bf16, Ty::F32, ..) => unary(|a| Format::Bf16.narrow(a)),
            _ => return None,
        };
        Some(cx.step(operation, &[source.row]))
    }

    fn integer_for_nan(self) -> i128 {
        match self.from == Ty::F64 || self.to.words() == 2 {
            true => 1 << (self.to.bits() - 1),
            false => 0,
        }
    }

    /// Any conversion, of one lane.
    fn of(self, source: i128) -> i128 {
        let as_integer = |value| clamped(value, self.to.bits(), self.to.is_signed());
        let value = match (self.from, Format::of(self.from)) {
            (Ty::F64, _) => double(source),
            (Ty::F32, _) if self.flushes => canonical(flushed(single(source))).into(),
            (Ty::F32, _) => single(source).into(),
            (_, Some(format)) => format.widen(source as u32).into(),
            _ if !self.to.is_float() => return as_integer(source),
            _ if self.to == Ty::F64 => self.rounding.of_integer(source),
            _ => {
                // An odd last bit stands for those that are dropped.
                let inner = Rounding::TowardZero.of_integer(source);
                f64::from_bits(inner.to_bits() | u64::from(inner as i128 != source))
            }
        };
        let value = self.to_whole.map_or(value, |it| it.to_whole(value));
        let number = if self.saturates {
            within_unit(value)
        } else {
            quiet(value)
        };
        // Only from a double does a NaN keep its payload.
        let keeps_nan = self.from == Ty::F64 && number.is_nan();
        match self.to {
            Ty::F64 => number.to_bits().into(),
            Ty::F32 if keeps_nan => (number as f32).to_bits().into(),
            Ty::F16 if keeps_nan => f32_to_f16(number as f32).into(),
            Ty::Bf16 if keeps_nan => f32_to_bf16(number as f32).into(),
            Ty::F32 => {
                let scaled = |scale| self.rounding.narrow(f64::from(scale) * number);
                canonical(flushed_result(self.flushes, scaled))
                    .to_bits()
                    .into()
            }
            Ty::F16 | Ty::Bf16 => Narrowing::plain(self.to, self.rounding).of(number).into(),
            _ if value.is_nan() => self.integer_for_nan(),
            _ => as_integer(value as i128),
        }
    }
}

/// Two saturated integers, and above them the low bits of a third source.
fn pack(cx: &mut Lowering) -> Lowered {
    let size = cx.take(|name| {
        let bits = name.strip_prefix(['u', 's'])?.parse().ok();
        bits.filter(|bits| matches!(bits, 2 | 4 | 8 | 16))
            .zip(Some(name.starts_with('s')))
    });
    let Some((bits, is_signed)) = size.filter(|_| cx.accept("sat") && cx.accept("s32")) else {
        return unsupported("those types");
    };
    let count = if cx.accept("b32") { 3 } else { 2 };
    cx.apply_rarely(Ty::B32, &[Ty::S32; 3][..count], move |[a, b, c]| {
        let field = |value| low_bits(clamped(value, bits, is_signed), bits, false);
        (c << bits | field(a)) << bits | field(b)
    })
}
