//! Floating-point arithmetic.

#![allow(
    clippy::redundant_closure,
    reason = "a closure can be marked to be inlined, and a function's name cannot"
)]

use super::division;
use crate::emulator::engine::lanes::{
    Operation, Subnormals, Type, binary, plain_binary, plain_ternary, plain_unary, ternary,
    ternary_with_flag, unary,
};
use crate::emulator::meanings::elementary;
use crate::emulator::meanings::float::{Nans, extreme, flushed, quiet};
use crate::emulator::meanings::halves::round_to_odd;
use crate::emulator::real::Real;

pub const HALF_BELOW_ONE: f32 = 1.0 - 1.0 / 2048.0;

pub fn operation(name: &str, ieee: bool) -> Option<Operation> {
    let (stem, kind) = name.rsplit_once('_')?;
    // gfx12 spells out that its minimum and maximum prefer a number to any NaN.
    let (stem, ieee) = stem
        .strip_suffix("_num")
        .map_or((stem, ieee), |stem| (stem, false));
    match kind {
        "f16" => half(stem.trim_end_matches("_legacy"), ieee),
        "f32" => single(stem).or_else(|| any_width::<f32>(stem, ieee)),
        "f64" if stem == "trig_preop" => Some(plain_binary(two_over_pi_segment).exact()),
        "f64" => any_width::<f64>(stem, ieee),
        _ => None,
    }
}

/// Single precision has more than twice the digits of half, so rounding twice does no harm except
/// in the operations named here.
fn half(stem: &str, ieee: bool) -> Option<Operation> {
    let operation = match stem {
        "fma" => ternary(|a: f32, b: f32, c: f32| {
            round_to_odd(f64::from(a) * f64::from(b) + f64::from(c))
        }),
        "mad" => plain_ternary(|a: f32, b: f32, c: f32| {
            let product = half::f16::from_f32(a * b);
            let is_subnormal = product.to_f32().abs() < half::f16::MIN_POSITIVE.to_f32();
            product.to_f32() * if is_subnormal { 0.0 } else { 1.0 } + c
        })
        .with(Subnormals::Flushed),
        "fract" => plain_unary(|a: f32| fraction(a - a.floor(), HALF_BELOW_ONE)),
        "frexp_exp_i16" => any_width::<f32>("frexp_exp_i32", ieee)?,
        "pack_b32" => {
            let pack = binary(|low: u32, high: u32| low | high << 16);
            return Some(pack.reading(&[Type::F16Bits; 2]));
        }
        _ => single(stem)
            .or_else(|| any_width::<f32>(stem, ieee))?
            .with(Subnormals::FollowMode),
    };
    Some(operation.narrowed())
}

/// Operations that only single precision has, or in which it differs.
fn single(stem: &str) -> Option<Operation> {
    let approximate = |operation: Operation| operation.with(Subnormals::Flushed).exact();
    Some(match stem {
        "mad" => ternary(|a: f32, b: f32, c: f32| flushed(a * b) + c).with(Subnormals::Flushed),
        "mad_legacy" => plain_ternary(|a: f32, b: f32, c: f32| flushed(legacy_product(a, b)) + c)
            .with(Subnormals::Flushed),
        "mul_legacy" | "mul_dx9_zero" => plain_binary(legacy_product),
        "mullit" => plain_ternary(|a: f32, b: f32, c: f32| {
            if b > f32::MIN && c > 0.0 {
                legacy_product(a, b)
            } else {
                f32::MIN
            }
        }),
        "fma_legacy" | "fma_dx9_zero" => plain_ternary(|a: f32, b: f32, c: f32| {
            if a == 0.0 || b == 0.0 {
                0.0 + c
            } else {
                a.mul_add(b, c)
            }
        }),
        // Double precision holds every such product exactly.
        "ldexp" => binary(|a: f32, power: i32| {
            (f64::from(a) * f64::power_of_two(power.clamp(-400, 400))) as f32
        }),
        "rcp" | "rcp_iflag" => approximate(unary(|a: f32| 1.0 / a)),
        "sqrt" => approximate(unary(f32::sqrt)),
        "rsq" => approximate(unary(|a: f32| (1.0 / f64::from(a).sqrt()) as f32)),
        "exp" | "exp_legacy" => approximate(unary(
            #[inline(always)]
            |a| elementary::exp2(a),
        )),
        "log" | "log_legacy" => approximate(unary(
            #[inline(always)]
            |a| elementary::log2(a),
        )),
        "sin" => plain_unary(elementary::sine_of_turns).exact(),
        "cos" => plain_unary(elementary::cosine_of_turns).exact(),
        "cubeid" => plain_ternary(|x, y, z| cube_face(x, y, z)[0]).exact(),
        "cubesc" => plain_ternary(|x, y, z| cube_face(x, y, z)[1]).exact(),
        "cubetc" => plain_ternary(|x, y, z| cube_face(x, y, z)[2]).exact(),
        "cubema" => plain_ternary(|x, y, z| cube_face(x, y, z)[3]).exact(),
        _ => return None,
    })
}

fn any_width<F: Real>(stem: &str, ieee: bool) -> Option<Operation> {
    Some(match stem {
        "add" => binary(|a: F, b: F| a + b),
        "sub" => binary(|a: F, b: F| a - b),
        "subrev" => binary(|a: F, b: F| b - a),
        "mul" => binary(|a: F, b: F| a * b),
        "fma" => ternary(F::mul_add),
        "ldexp" => plain_binary(F::ldexp),
        "fract" => plain_unary(|a: F| fraction(a - a.floor(), F::ONE.next_down())),
        "div_scale" => ternary(
            #[inline(always)]
            |a, b, c| division::scale::<F>(a, b, c),
        )
        .with(Subnormals::Kept)
        .exact(),
        "div_fmas" => ternary_with_flag(division::fused_step::<F>).with(Subnormals::Kept),
        "div_fixup" => ternary(
            #[inline(always)]
            |a, b, c| division::fix_up::<F>(a, b, c),
        ),
        _ => independent_of_rounding::<F>(stem, ieee)?.exact(),
    })
}

fn independent_of_rounding<F: Real>(stem: &str, ieee: bool) -> Option<Operation> {
    let nans = match (stem.contains("imum"), ieee) {
        (true, _) => Nans::Propagated,
        (false, true) => Nans::IgnoredIfQuiet,
        (false, false) => Nans::Ignored,
    };
    let two = |largest| binary(move |a: F, b: F| extreme(a, b, largest, nans));
    let three = |first, second| {
        ternary(move |a: F, b: F, c: F| extreme(extreme(a, b, first, nans), c, second, nans))
    };
    Some(match stem {
        "floor" => unary(|a: F| quiet(a.floor())),
        "ceil" => unary(|a: F| quiet(a.ceil())),
        "trunc" => unary(|a: F| quiet(a.trunc())),
        "rndne" => unary(|a: F| quiet(a.round_ties_even())),
        "rcp" => unary(|a: F| F::ONE / a),
        "sqrt" => plain_unary(F::sqrt),
        "rsq" => unary(|a: F| F::ONE / a.sqrt()),
        "frexp_mant" => plain_unary(|a: F| a.frexp().0),
        "frexp_exp_i32" => plain_unary(|a: F| a.frexp().1),
        "min" | "minimum" => two(false),
        "max" | "maximum" => two(true),
        "min3" | "minimum3" => three(false, false),
        "max3" | "maximum3" => three(true, true),
        "minmax" | "minimummaximum" => three(false, true),
        "maxmin" | "maximumminimum" => three(true, false),
        "med3" => plain_ternary(move |a: F, b: F, c: F| {
            let (low, high) = (extreme(a, b, false, nans), extreme(a, b, true, nans));
            if a.is_nan() | b.is_nan() | c.is_nan() {
                extreme(low, c, false, nans)
            } else {
                extreme(low, extreme(high, c, false, nans), true, nans)
            }
        }),
        _ => return None,
    })
}

/// `difference` is a number less its floor, which may have rounded up to 1.
pub fn fraction<F: Real>(difference: F, limit: F) -> F {
    if difference > limit {
        limit
    } else {
        difference
    }
}

/// Direct3D 9's rule: zero times anything is zero.
fn legacy_product(a: f32, b: f32) -> f32 {
    if a == 0.0 || b == 0.0 { 0.0 } else { a * b }
}

/// A direction's cube-map face, its two coordinates on the face, and twice its major axis.
fn cube_face(x: f32, y: f32, z: f32) -> [f32; 4] {
    if z.abs() >= x.abs() && z.abs() >= y.abs() {
        let (face, s) = if z < 0.0 { (5.0, -x) } else { (4.0, x) };
        [face, s, -y, 2.0 * z]
    } else if y.abs() >= x.abs() {
        let (face, t) = if y < 0.0 { (3.0, -z) } else { (2.0, z) };
        [face, x, t, 2.0 * y]
    } else {
        let (face, s) = if x < 0.0 { (1.0, z) } else { (0.0, -z) };
        [face, s, -y, 2.0 * x]
    }
}

/// The 53 bits of 2/pi that matter to the range reduction of `value`, or a later 53.
fn two_over_pi_segment(value: f64, segment: u32) -> f64 {
    /// The first 1201 bits after the point.
    const BITS: [u64; 19] = [
        0xa2f9836e4e441529,
        0xfc2757d1f534ddc0,
        0xdb6295993c439041,
        0xfe5163abdebbc561,
        0xb7246e3a424dd2e0,
        0x06492eea09d1921c,
        0xfe1deb1cb129a73e,
        0xe88235f52ebb4484,
        0xe99c7026b45f7e41,
        0x3991d639835339f4,
        0x9c845f8bbdf9283b,
        0x1ff897ffde05980f,
        0xef2f118b5a0a6d1f,
        0x6d367ecf27cb09b7,
        0x4f463f669e5fea2d,
        0x7527bac7ebe5f17b,
        0x3d0739f78a5292ea,
        0x6bfb5fb11f8d5d08,
        0x56033046fc7b0000,
    ];
    let skipped = (segment & 31) as i32 * 53 + (value.exponent() - 1077).max(0);
    let word = |index: i32| u128::from(*BITS.get(index as usize).unwrap_or(&0));
    let window = (word(skipped / 64) << 64 | word(skipped / 64 + 1)) << (skipped % 64);
    let boost = if value.exponent() >= 1968 { 128 } else { 0 };
    ((window >> (128 - 53)) as f64).ldexp(boost - 53 - skipped)
}
