//! Floating-point arithmetic under a rounding mode other than to nearest.

use super::division;
use super::float::{HALF_BELOW_ONE, fraction};
use crate::emulator::engine::lanes::{
    LaneInput, Operation, Subnormals, plain_binary, plain_ternary, plain_unary, ternary_with_flag,
};
use crate::emulator::meanings::float::flushed;
use crate::emulator::real::Real;
use crate::emulator::rounding::Rounding;

/// `None` if the operation does not depend on the mode, or if its mode is to nearest. `single` is the mode for
/// single precision, and `other` that for half and double.
pub fn operation(name: &str, [single, other]: [Rounding; 2]) -> Option<Operation> {
    let directed = |mode| Some(mode).filter(|&mode| mode != Rounding::NearestEven);
    let operation = match name.rsplit_once('_')? {
        ("cvt_f32", "u32") => directed(single).map(converted::<u32>)?,
        ("cvt_f32", "i32") => directed(single).map(converted::<i32>)?,
        // LLVM sets the mode of the source for this one.
        ("cvt_f32", "f64") => directed(other).map(converted::<f64>)?,
        (stem, "f32") => of_singles(stem, directed(single)?)?,
        (stem, "f64") => any_width::<f64>(stem, directed(other)?)?,
        (stem, "f16") => of_halves(stem.trim_end_matches("_legacy"), directed(other)?)?,
        _ => return None,
    };
    Some(operation.exact())
}

fn converted<T: LaneInput + Into<f64>>(mode: Rounding) -> Operation {
    plain_unary(move |value: T| mode.narrow::<f32>(value.into()))
}

/// The translator narrows the result in the same direction.
fn of_halves(stem: &str, mode: Rounding) -> Option<Operation> {
    let operation = match stem {
        "fract" => plain_unary(move |a: f32| fraction(mode.sum(a, -a.floor()), HALF_BELOW_ONE)),
        _ => any_width::<f32>(stem, mode)?,
    };
    Some(operation.narrowed())
}

fn of_singles(stem: &str, mode: Rounding) -> Option<Operation> {
    // Direct3D 9's rule: zero times anything is zero.
    let is_legacy = stem.ends_with("_legacy") || stem.ends_with("_dx9_zero");
    let factors = move |a: f32, b: f32| match is_legacy && (a == 0.0 || b == 0.0) {
        true => (0.0, 0.0),
        false => (a, b),
    };
    Some(match stem {
        "mad" | "mad_legacy" => plain_ternary(move |a, b, c| {
            let (a, b) = factors(a, b);
            mode.sum(flushed(mode.product(a, b)), c)
        })
        .with(Subnormals::Flushed),
        "mul_legacy" | "mul_dx9_zero" => plain_binary(move |a, b| {
            let (a, b) = factors(a, b);
            mode.product(a, b)
        }),
        "fma_legacy" | "fma_dx9_zero" => plain_ternary(move |a, b, c| {
            let (a, b) = factors(a, b);
            mode.fma(a, b, c)
        }),
        _ => any_width::<f32>(stem, mode)?,
    })
}

fn any_width<F: Real>(stem: &str, mode: Rounding) -> Option<Operation> {
    Some(match stem {
        "add" => plain_binary(move |a: F, b: F| mode.sum(a, b)),
        "sub" => plain_binary(move |a: F, b: F| mode.sum(a, -b)),
        "subrev" => plain_binary(move |a: F, b: F| mode.sum(b, -a)),
        "mul" => plain_binary(move |a: F, b: F| mode.product(a, b)),
        "fma" => plain_ternary(move |a: F, b: F, c: F| mode.fma(a, b, c)),
        "ldexp" => plain_binary(move |a: F, power: i32| mode.ldexp(a, power)),
        "fract" => plain_unary(move |a: F| fraction(mode.sum(a, -a.floor()), F::ONE.next_down())),
        "div_fmas" => ternary_with_flag(move |a: F, b, quotient, is_scaled| {
            let power = if is_scaled {
                division::unscaling(quotient)
            } else {
                0
            };
            mode.scaled_fma(a, b, quotient, power)
        })
        .with(Subnormals::Kept),
        "div_fixup" => plain_ternary(move |quotient, denominator, numerator| {
            fix_up::<F>(quotient, [denominator, numerator], mode)
        }),
        _ => return None,
    })
}

/// The quotient of two ordinary numbers is infinite or zero only where the mode rounds to that.
fn fix_up<F: Real>(quotient: F, operands: [F; 2], mode: Rounding) -> F {
    let fixed = division::fix_up(quotient, operands[0], operands[1]);
    let is_ordinary = |value: F| value.is_finite() && value != F::ZERO;
    let tiny = F::MIN_POSITIVE;
    match (fixed.is_finite(), fixed.is_sign_negative()) {
        _ if is_ordinary(fixed) || !operands.into_iter().all(is_ordinary) => fixed,
        (true, is_negative) => mode.product(tiny, if is_negative { -tiny } else { tiny }),
        (false, is_negative) => mode.overflow(is_negative),
    }
}
