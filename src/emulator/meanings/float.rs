//! Minima, maxima, flushing and conversion to integers.

use crate::emulator::real::Real;

/// What a minimum or maximum does when one side is NaN.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nans {
    Ignored,
    IgnoredIfQuiet,
    Propagated,
}

/// The larger or the smaller, with -0 below +0.
#[inline(always)]
pub fn extreme<F: Real>(a: F, b: F, largest: bool, nans: Nans) -> F {
    let wins = |value: F| {
        value.is_nan() & (nans == Nans::Propagated)
            | value.is_signalling() & (nans == Nans::IgnoredIfQuiet)
    };
    let a_is_below = (a < b) | (a == b) & a.is_sign_negative();
    let takes_a = wins(a) | !wins(b) & (b.is_nan() | !a.is_nan() & (a_is_below != largest));
    let chosen = if takes_a { a } else { b };
    if chosen.is_nan() {
        chosen.quieted()
    } else {
        chosen
    }
}

#[inline(always)]
pub fn flushed(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE {
        0f32.copysign(value)
    } else {
        value
    }
}

/// The C library's rounding passes a signalling NaN on, where a GPU and vector code quiet it.
#[inline(always)]
pub fn quiet<F: Real>(value: F) -> F {
    if value.is_nan() {
        value.quieted()
    } else {
        value
    }
}

/// The low word of a whole number of up to 51 bits, in two's complement. The sum leaves it in the low bits.
#[inline(always)]
pub fn low_word(whole: f64) -> u32 {
    (whole + 1.5 * (1u64 << 52) as f64).to_bits() as u32
}

/// The low word of what `as` gives for an integer type with these bounds. `as` itself does not vectorise.
#[inline(always)]
pub fn truncated(value: f64, lowest: f64, highest: f64) -> u32 {
    let whole = if value.is_nan() {
        0.0
    } else {
        value.clamp(lowest, highest).trunc()
    };
    low_word(whole)
}
