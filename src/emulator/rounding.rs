//! IEEE 754's rounding directions, for any instruction set.
//!
//! The host always rounds to nearest. The other directions are worked out in integers, so nothing here
//! changes the host's floating-point state. Rounding twice in one such direction equals rounding once, so an
//! operation on a shorter format is the one on doubles, narrowed.

use super::real::Real;
use crate::data::Minifloat;
use half::f16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    Up,
    Down,
    TowardZero,
}

/// The exponent of the smallest subnormal double.
const LEAST_EXPONENT: i32 = f64::MIN_EXP - f64::MANTISSA_DIGITS as i32;

/// The number `digits * 2^exponent`.
#[derive(Clone, Copy)]
struct Term {
    digits: i128,
    exponent: i32,
}

impl Term {
    /// `value` is finite.
    fn of(value: f64) -> Self {
        let (fraction, exponent) = value.frexp();
        Self {
            digits: (fraction.ldexp(53) as i64).into(),
            exponent: exponent - 53,
        }
    }

    fn times(self, other: Self) -> Self {
        Self {
            digits: self.digits * other.digits,
            exponent: self.exponent + other.exponent,
        }
    }

    fn width(self) -> i32 {
        128 - self.digits.unsigned_abs().leading_zeros() as i32
    }

    /// Bits that drop off the end leave the last one set, so the result still shows as inexact.
    fn digits_at(self, exponent: i32) -> i128 {
        let dropped = (exponent - self.exponent).min(126);
        match dropped {
            ..=0 => self.digits << -dropped,
            _ => self.digits >> dropped | i128::from(self.digits << (128 - dropped) != 0),
        }
    }

    /// Both have at most 106 bits. One loses bits only if it is too small to cancel much of the other.
    fn plus(self, other: Self) -> Self {
        if self.digits == 0 || other.digits == 0 {
            return if self.digits == 0 { other } else { self };
        }
        let exponent = (self.exponent + self.width()).max(other.exponent + other.width()) - 125;
        Self {
            digits: self.digits_at(exponent) + other.digits_at(exponent),
            exponent,
        }
    }
}

/// Adds so that rounding the result to a shorter format equals rounding the exact sum to it.
#[inline(always)]
pub fn sum_to_odd(a: f64, b: f64) -> f64 {
    let nearest = a + b;
    let from_b = nearest - a;
    let excess = (a - (nearest - from_b)) + (b - from_b);
    let inexact = excess.abs() > 0.0;
    let overshot = inexact & (excess.is_sign_negative() != nearest.is_sign_negative());
    f64::from_bits((nearest.to_bits() - u64::from(overshot)) | u64::from(inexact))
}

/// A number with the sign of `a - b * c`. All three are finite.
fn remainder<F: Real>(a: F, b: F, c: F) -> i128 {
    let [a, b, c] = [a, -b, c].map(|value| Term::of(value.widened()));
    b.times(c).plus(a).digits
}

impl Rounding {
    /// `(a * b + c) * 2^power`, rounded once.
    pub fn scaled_fma<F: Real>(self, a: F, b: F, c: F, power: i32) -> F {
        if self == Self::NearestEven || !(a.is_finite() && b.is_finite() && c.is_finite()) {
            return a.mul_add(b, c).ldexp(power);
        }
        let [a, b, c] = [a, b, c].map(F::widened);
        let mut sum = Term::of(a).times(Term::of(b)).plus(Term::of(c));
        sum.exponent += power.clamp(-5000, 5000);
        let negatives = [(a * b).is_sign_negative(), c.is_sign_negative()];
        self.narrow(match sum.digits {
            0 if negatives == [true; 2] || self == Self::Down && negatives != [false; 2] => -0.0,
            0 => 0.0,
            _ => self.to_double(sum),
        })
    }

    pub fn fma<F: Real>(self, a: F, b: F, c: F) -> F {
        self.scaled_fma(a, b, c, 0)
    }

    /// The same for singles, with no branch, so that it vectorises.
    #[inline(always)]
    pub fn single_fma(self, a: f32, b: f32, c: f32) -> f32 {
        // Negating the terms and their sum gives the -0 that terms which cancel have when rounding down.
        let sign = if self == Self::Down { -1.0 } else { 1.0 };
        let exact = sign * sum_to_odd(sign * f64::from(a) * f64::from(b), sign * f64::from(c));
        let nearest = exact as f32;
        let correction = self.correction(nearest.into(), exact);
        f32::from_bits(nearest.to_bits().wrapping_add_signed(correction))
    }

    pub fn sum<F: Real>(self, a: F, b: F) -> F {
        self.fma(a, F::ONE, b)
    }

    pub fn product<F: Real>(self, a: F, b: F) -> F {
        self.fma(a, b, self.neutral_zero())
    }

    pub fn quotient<F: Real>(self, a: F, b: F) -> F {
        let nearest = a / b;
        if !(a.is_finite() && b.is_finite()) || b == F::ZERO {
            return nearest;
        }
        if !nearest.is_finite() {
            return self.overflow(nearest.is_sign_negative());
        }
        let rest = remainder(a, nearest, b);
        self.adjust(nearest, if b < F::ZERO { -rest } else { rest })
    }

    pub fn sqrt<F: Real>(self, value: F) -> F {
        match value.sqrt() {
            nearest if nearest.is_finite() => {
                self.adjust(nearest, remainder(value, nearest, nearest))
            }
            nearest => nearest,
        }
    }

    /// `value` has at most 64 bits and a sign.
    pub fn of_integer(self, value: i128) -> f64 {
        let nearest = value as f64;
        self.adjust(nearest, value - nearest as i128)
    }

    /// `excess` has the sign of the exact result less `nearest`.
    fn adjust<F: Real>(self, nearest: F, excess: i128) -> F {
        match (self, excess.signum(), nearest.is_sign_negative()) {
            (Self::Up, 1, _) | (Self::TowardZero, 1, true) => nearest.next_up(),
            (Self::Down, -1, _) | (Self::TowardZero, -1, false) => nearest.next_down(),
            _ => nearest,
        }
    }

    pub fn ldexp<F: Real>(self, value: F, power: i32) -> F {
        self.scaled_fma(value, F::ONE, self.neutral_zero(), power)
    }

    #[inline(always)]
    pub fn to_whole<F: Real>(self, value: F) -> F {
        match self {
            Self::NearestEven => value.round_ties_even(),
            Self::Up => value.ceil(),
            Self::Down => value.floor(),
            Self::TowardZero => value.trunc(),
        }
    }

    pub fn narrow<F: Real>(self, value: f64) -> F {
        let nearest = F::nearest(value);
        match (self.correction(nearest.widened(), value), value > 0.0) {
            (0, _) => nearest,
            (1, true) | (-1, false) => nearest.next_up(),
            _ => nearest.next_down(),
        }
    }

    /// The bits of a half.
    pub fn to_f16(self, value: f32) -> u32 {
        let nearest = f16::from_f32(value);
        let correction = self.correction(nearest.to_f64(), value.into());
        u32::from(nearest.to_bits()).wrapping_add_signed(correction)
    }

    /// The bits of a number in a format that has infinities.
    pub fn to_minifloat(self, format: Minifloat, value: f64) -> u32 {
        let nearest = format.encode(value);
        (nearest as u32).wrapping_add_signed(self.correction(format.decode(nearest), value))
    }

    /// What a result that is too large for its format becomes.
    pub fn overflow<F: Real>(self, is_negative: bool) -> F {
        let size = match self == Self::NearestEven || self.enlarges(is_negative) {
            true => F::INFINITY,
            false => F::INFINITY.next_down(),
        };
        if is_negative { -size } else { size }
    }

    /// The zero that changes the sign of no sum.
    pub fn neutral_zero<F: Real>(self) -> F {
        if self == Self::Down {
            F::ZERO
        } else {
            -F::ZERO
        }
    }

    /// True if it goes away from zero, for results of this sign.
    #[inline(always)]
    fn enlarges(self, is_negative: bool) -> bool {
        self == if is_negative { Self::Down } else { Self::Up }
    }

    /// What to add to the bits of `nearest`, the closest value in some format to `exact`.
    #[inline(always)]
    fn correction(self, nearest: f64, exact: f64) -> i32 {
        match self {
            Self::NearestEven => 0,
            _ if self.enlarges(exact < 0.0) => i32::from(nearest.abs() < exact.abs()),
            _ => -i32::from(nearest.abs() > exact.abs()),
        }
    }

    /// For a term that is not zero, in a direction other than to nearest.
    fn to_double(self, term: Term) -> f64 {
        let (is_negative, top) = (term.digits < 0, term.exponent + term.width());
        if top > f64::MAX_EXP {
            return self.overflow(is_negative);
        }
        let last = (top - 53).max(LEAST_EXPONENT);
        let size = Term {
            digits: term.digits.abs(),
            ..term
        };
        // The extra bit says whether anything was lost.
        let digits = size.digits_at(last - 1) as u64;
        let kept = digits / 2 + (digits & u64::from(self.enlarges(is_negative)));
        // The leading one, and a carry out of the fraction, add to the exponent field.
        let bits = (((last - LEAST_EXPONENT) as u64) << 52) + kept;
        f64::from_bits(bits | u64::from(is_negative) << 63)
    }
}
