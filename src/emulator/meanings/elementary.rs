//! Sines, and powers and logarithms of two. The last two have no branch or call, so that they vectorise.
//!
//! They are worked out in double precision with an error of a few units in its last place, which the
//! rounding to single precision hides.

use crate::emulator::real::Real;
use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, TAU};

#[inline(always)]
fn polynomial<const TERMS: usize>(coefficients: [f64; TERMS], x: f64) -> f64 {
    let mut sum = coefficients[TERMS - 1];
    for index in (0..TERMS - 1).rev() {
        sum = sum.mul_add(x, coefficients[index]);
    }
    sum
}

#[inline(always)]
pub fn exp2(power: f32) -> f32 {
    /// Taylor's series of e^x, which is enough for |x| up to ln 2 / 2.
    const SERIES: [f64; 14] = {
        let (mut series, mut term) = ([1.0; 14], 1);
        while term < series.len() {
            series[term] = series[term - 1] / term as f64;
            term += 1;
        }
        series
    };
    /// Adding this rounds to a whole number, and leaves that in the low bits.
    const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
    let clamped = f64::from(power.clamp(-200.0, 200.0));
    let shifted = clamped + ROUNDER;
    let fraction = polynomial(SERIES, (clamped - (shifted - ROUNDER)) * LN_2);
    let result = f64::from_bits(fraction.to_bits().wrapping_add(shifted.to_bits() << 52)) as f32;
    if power.is_nan() {
        power.quieted()
    } else {
        result
    }
}

#[inline(always)]
pub fn log2(value: f32) -> f32 {
    /// The series of atanh(s) / s in s^2, which is enough for a mantissa between the roots of 1/2 and 2.
    const SERIES: [f64; 11] = {
        let (mut series, mut term) = ([1.0; 11], 1);
        while term < series.len() {
            series[term] = 1.0 / (2 * term + 1) as f64;
            term += 1;
        }
        series
    };
    let bits = f64::from(value).to_bits();
    let exponent = (bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) >> 32) as i32 >> 20;
    let mantissa = f64::from_bits(bits.wrapping_sub((exponent as u64) << 52));
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let result = (2.0 * LOG2_E * s).mul_add(polynomial(SERIES, s * s), exponent.into()) as f32;
    let special = if value == 0.0 {
        f32::NEG_INFINITY
    } else {
        value + 0.0
    };
    let special = if value < 0.0 { -f32::NAN } else { special };
    if value > 0.0 && value < f32::INFINITY {
        result
    } else {
        special
    }
}

pub fn sine_of_turns(turns: f32) -> f32 {
    if turns == 0.0 {
        return turns;
    }
    // Folding into a quarter turn makes the zeros exact.
    let within_half = f64::from(turns - turns.round_ties_even());
    let folded = if within_half.abs() > 0.25 {
        0.5f64.copysign(within_half) - within_half
    } else {
        within_half
    };
    (folded * TAU).sin() as f32
}

pub fn cosine_of_turns(turns: f32) -> f32 {
    let within_half = f64::from(turns - turns.round_ties_even()).abs();
    ((0.25 - within_half) * TAU).sin() as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `OFFLOAD_TEST_EXHAUSTIVE` tries every number, which takes four minutes in a release build.
    #[test]
    fn both_agree_with_the_c_library_rounded_from_double_precision() {
        let step = if std::env::var_os("OFFLOAD_TEST_EXHAUSTIVE").is_some() {
            1
        } else {
            4099
        };
        let edges = [
            0.0,
            -0.0,
            1.0,
            -149.0,
            -150.0,
            128.0,
            f32::INFINITY,
            f32::NEG_INFINITY,
        ];
        for value in (0..=u32::MAX)
            .step_by(step)
            .map(f32::from_bits)
            .chain(edges)
        {
            let wide = f64::from(value);
            for (ours, theirs) in [
                (exp2(value), wide.exp2() as f32),
                (log2(value), wide.log2() as f32),
            ] {
                assert!(
                    ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan(),
                    "{value:e}: {ours:e}, {theirs:e}"
                );
            }
        }
    }
}
