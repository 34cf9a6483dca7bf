//! `cvt` to the formats of machine learning: pairs, `tf32` and 8 bits, with `.relu` and `.satfinite`.

use super::float::{rounding, single};
use super::half::{self, Format, on_both, rectified};
use super::values::{refuse, require};
use crate::data::Minifloat;
use crate::emulator::engine::lanes::{Operation, binary, unary};
use crate::emulator::meanings::integer::pack;
use crate::emulator::ptx::lower::{Lowered, Lowering, unsupported};
use crate::emulator::ptx::types::Ty;
use crate::emulator::rounding::Rounding;

#[derive(Clone, Copy)]
pub struct Narrowing {
    format: Minifloat,
    rounding: Rounding,
    rectifies: bool,
    /// A larger size is replaced by this one.
    largest: f64,
}

fn format_of(ty: Ty) -> Minifloat {
    match ty {
        Ty::F16 | Ty::F16x2 => Minifloat::F16,
        Ty::Bf16 | Ty::Bf16x2 => Minifloat::BF16,
        Ty::E4m3x2 => Minifloat::E4M3,
        Ty::E5m2x2 => Minifloat::E5M2,
        _ => Minifloat::TF32,
    }
}

impl Narrowing {
    pub fn plain(ty: Ty, rounding: Rounding) -> Self {
        Self {
            format: format_of(ty),
            rounding,
            rectifies: false,
            largest: f64::INFINITY,
        }
    }

    fn take(cx: &mut Lowering, ty: Ty) -> Lowered<Self> {
        let mut narrowing = Self::plain(ty, rounding(cx, true)?);
        narrowing.rectifies = cx.accept("relu");
        if cx.accept("satfinite") {
            narrowing.largest = narrowing.format.decode(narrowing.format.max_finite());
        }
        Ok(narrowing)
    }

    #[inline(always)]
    fn with(self, value: f64, round: impl Fn(f64) -> u32) -> u32 {
        let size = if value.abs() > self.largest {
            self.largest
        } else {
            value.abs()
        };
        let number = if self.rectifies & (value <= 0.0) {
            0.0
        } else {
            size.copysign(value)
        };
        if value.is_nan() {
            (1 << (self.format.bits() - 1)) - 1
        } else {
            round(number)
        }
    }

    pub fn of(self, value: f64) -> u32 {
        self.with(value, |number| {
            self.rounding.to_minifloat(self.format, number)
        })
    }

    /// To nearest, with no branch.
    #[inline(always)]
    fn nearest(self, value: f32) -> u32 {
        self.with(
            value.into(),
            #[inline(always)]
            |number| self.format.encode(number) as u32,
        )
    }
}

pub fn lower(cx: &mut Lowering, to: Ty, from: Ty) -> Lowered {
    match (to, from) {
        (Ty::Tf32, Ty::F32) if cx.accept("rna") => to_tf32_ties_away(cx),
        (Ty::F16 | Ty::Bf16 | Ty::Tf32, Ty::F32) => {
            let narrowing = Narrowing::take(cx, to)?;
            let shift = to.bits() - narrowing.format.bits();
            cx.apply_rarely(to, &[from], move |[a, ..]| {
                (narrowing.of(single(a).into()) << shift).into()
            })
        }
        (Ty::F16x2 | Ty::Bf16x2, Ty::F32) => to_halves(cx, to),
        (Ty::E4m3x2 | Ty::E5m2x2, _) => to_bytes(cx, to, from),
        (Ty::F16x2, Ty::E4m3x2 | Ty::E5m2x2) => from_bytes(cx, from),
        (Ty::F16x2, _) => refuse(from),
        _ => refuse(to),
    }
}

fn to_tf32_ties_away(cx: &mut Lowering) -> Lowered {
    const HALF_STEP: u32 = 0x1000;
    let is_finite = cx.accept("satfinite");
    let operation = unary(move |a: f32| {
        let rounded =
            (a.to_bits() + if a.is_finite() { HALF_STEP } else { 0 }) & !(2 * HALF_STEP - 1);
        let overflows = is_finite & !f32::from_bits(rounded).is_finite();
        rounded - if overflows { 2 * HALF_STEP } else { 0 }
    });
    cx.apply(Ty::Tf32, &[Ty::F32], operation)
}

/// The first source goes to the upper half.
fn to_halves(cx: &mut Lowering, to: Ty) -> Lowered {
    let narrowing = Narrowing::take(cx, to)?;
    let is_plain = narrowing.rounding == Rounding::NearestEven && narrowing.largest.is_infinite();
    let Some(format) = Format::of(to).filter(|_| is_plain) else {
        let each = move |bits| narrowing.of(single(bits).into());
        return cx.apply_rarely(to, &[Ty::F32; 2], move |[a, b, _]| {
            pack(each(b), each(a)).into()
        });
    };
    let rectifies = narrowing.rectifies;
    let read = move |value| if rectifies { rectified(value) } else { value };
    let operation = binary(
        #[inline(always)]
        move |a, b| pack(format.narrow(read(b)), format.narrow(read(a))),
    );
    cx.apply(to, &[Ty::F32; 2], operation)
}

fn to_bytes(cx: &mut Lowering, to: Ty, from: Ty) -> Lowered {
    require(from, &[Ty::F32, Ty::F16x2, Ty::Bf16x2])?;
    let narrowing = Narrowing::take(cx, to)?;
    if narrowing.rounding != Rounding::NearestEven {
        return unsupported("that rounding");
    }
    let sources = match Format::of(from) {
        Some(format) => {
            let [pair] = cx.values([from])?;
            [16, 0].map(|shift| half::widen(cx, format, pair.row, shift, false))
        }
        None => cx.values([from; 2])?.map(|it| it.row),
    };
    let operation = match to {
        Ty::E4m3x2 => byte_pair::<true>(narrowing),
        _ => byte_pair::<false>(narrowing),
    };
    cx.finish(to, operation, &sources)
}

/// The format must be a constant for the loop to be vectorised.
fn byte_pair<const IS_E4M3: bool>(narrowing: Narrowing) -> Operation {
    binary(
        #[inline(always)]
        move |a, b| {
            let format = if IS_E4M3 {
                Minifloat::E4M3
            } else {
                Minifloat::E5M2
            };
            let narrowing = Narrowing {
                format,
                ..narrowing
            };
            narrowing.nearest(a) << 8 | narrowing.nearest(b)
        },
    )
}

/// Every such number is a half too. An `e5m2` is the upper byte of one, and an `e4m3` has an exponent bit less.
fn from_bytes(cx: &mut Lowering, from: Ty) -> Lowered {
    cx.accept("rn");
    let (is_e4m3, rectifies) = (from == Ty::E4m3x2, cx.accept("relu"));
    let (shift, scale) = if is_e4m3 { (7, 256.0) } else { (8, 1.0) };
    let operation = unary(
        #[inline(always)]
        move |bytes: u32| {
            on_both(
                [pack(bytes, bytes >> 8); 3],
                #[inline(always)]
                |byte, _, _| {
                    let value =
                        scale * Format::F16.widen((byte & 0x80) << 8 | (byte & 0x7f) << shift);
                    let half = Format::F16.narrow(if rectifies { rectified(value) } else { value });
                    if byte & 0x7f == 0x7f { half::NAN } else { half }
                },
            )
        },
    );
    cx.apply(Ty::F16x2, &[from], operation)
}
