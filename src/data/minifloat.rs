//! The floating-point formats that are shorter than `f32`, rounded once from `f64`.
//!
//! The conversions only select among values, with no early return, so that loops over them can be vectorised.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Minifloat {
    exponent_bits: u32,
    fraction_bits: u32,
    bias: i64,
    specials: Specials,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Specials {
    /// The top exponent holds the infinities and NaNs.
    Ieee,
    /// No infinity; a magnitude of all ones is NaN.
    Finite,
    /// No infinity; what would be negative zero is NaN.
    FiniteUnsignedZero,
    /// Every code is a number.
    Absent,
}

impl Minifloat {
    pub const F16: Self = Self::new(5, 10, 15, Specials::Ieee);
    pub const BF16: Self = Self::new(8, 7, 127, Specials::Ieee);
    pub const TF32: Self = Self::new(8, 10, 127, Specials::Ieee);
    pub const E4M3: Self = Self::new(4, 3, 7, Specials::Finite);
    pub const E5M2: Self = Self::new(5, 2, 15, Specials::Ieee);
    pub const E4M3_FNUZ: Self = Self::new(4, 3, 8, Specials::FiniteUnsignedZero);
    pub const E5M2_FNUZ: Self = Self::new(5, 2, 16, Specials::FiniteUnsignedZero);
    pub const E2M3: Self = Self::new(2, 3, 1, Specials::Absent);
    pub const E3M2: Self = Self::new(3, 2, 3, Specials::Absent);
    pub const E2M1: Self = Self::new(2, 1, 1, Specials::Absent);

    const fn new(exponent_bits: u32, fraction_bits: u32, bias: i64, specials: Specials) -> Self {
        Self {
            exponent_bits,
            fraction_bits,
            bias,
            specials,
        }
    }

    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    /// The distance between the two numbers of this format on either side of `value`.
    pub fn step_at(self, value: f64) -> f64 {
        let exponent = (value.abs().to_bits() >> 52) as i64 - 1023;
        power_of_two(exponent.max(1 - self.bias) - i64::from(self.fraction_bits))
    }

    #[inline(always)]
    fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The bits of the largest finite number.
    #[inline(always)]
    pub fn max_finite(self) -> u64 {
        let all_ones = self.sign_bit() - 1;
        match self.specials {
            Specials::Ieee => all_ones - (1 << self.fraction_bits),
            Specials::Finite => all_ones - 1,
            Specials::FiniteUnsignedZero | Specials::Absent => all_ones,
        }
    }

    #[inline(always)]
    pub fn nan(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.max_finite() + 1 + (1 << (self.fraction_bits - 1)),
            Specials::Finite | Specials::Absent => self.sign_bit() - 1,
            Specials::FiniteUnsignedZero => self.sign_bit(),
        }
    }

    #[inline(always)]
    pub fn decode(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign_bit() - 1);
        // Subnormals share the scale of exponent 1, without the leading one.
        let exponent = (magnitude >> self.fraction_bits).max(1);
        let significand = magnitude - ((exponent - 1) << self.fraction_bits);
        let scale = power_of_two(exponent as i64 - self.bias - i64::from(self.fraction_bits));
        let value = if bits == self.nan() && self.specials != Specials::Absent {
            f64::NAN
        } else if magnitude <= self.max_finite() {
            f64::from(significand as i32) * scale
        } else if self.specials == Specials::Ieee && magnitude == self.max_finite() + 1 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign_bit() == 0 {
            value
        } else {
            -value
        }
    }

    /// Rounds to nearest even. What is too large becomes infinity, or NaN where there is none. With
    /// neither, it becomes the largest number, and so does a NaN.
    #[inline(always)]
    pub fn encode(self, value: f64) -> u64 {
        let too_large = power_of_two((1 << self.exponent_bits) - self.bias);
        let size = if value.abs() < too_large {
            value.abs()
        } else {
            too_large
        };
        let exponent = ((size.to_bits() >> 52) as i64 - 1023 + self.bias).max(1);
        // The last bit of this number is worth one step of the result, so adding it does the rounding.
        let rounder = power_of_two(exponent - self.bias + 52 - i64::from(self.fraction_bits));
        let significand = (size + rounder).to_bits() - rounder.to_bits();
        // A significand that rounds up to the next power of two carries into the exponent.
        let magnitude = significand + ((exponent as u64 - 1) << self.fraction_bits);
        let sign = if value.is_sign_negative() {
            self.sign_bit()
        } else {
            0
        };
        match self.specials {
            Specials::Absent => sign | magnitude.min(self.max_finite()),
            _ if value.is_nan() => self.nan(),
            Specials::Ieee => sign | magnitude.min(self.max_finite() + 1),
            _ if magnitude > self.max_finite() => self.nan(),
            Specials::FiniteUnsignedZero if magnitude == 0 => 0,
            _ => sign | magnitude,
        }
    }
}

#[inline(always)]
fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sixteen_bit_formats_agree_with_the_half_crate() {
        let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        for bits in 0..=u16::MAX {
            assert!(same(
                Minifloat::F16.decode(bits.into()),
                half::f16::from_bits(bits).to_f64()
            ));
            assert!(same(
                Minifloat::BF16.decode(bits.into()),
                half::bf16::from_bits(bits).to_f64()
            ));
        }
        // A step of 0x1000 lands on every tie of both formats.
        let values = (0..=u32::MAX)
            .step_by(0x1000)
            .flat_map(|bits| [bits, bits + 1])
            .map(f32::from_bits);
        for value in values.filter(|value| !value.is_nan()) {
            assert_eq!(
                Minifloat::F16.encode(value.into()),
                u64::from(half::f16::from_f32(value).to_bits())
            );
            assert_eq!(
                Minifloat::BF16.encode(value.into()),
                u64::from(half::bf16::from_f32(value).to_bits())
            );
        }
    }

    #[test]
    fn eight_bit_formats_have_their_published_ranges() {
        let formats = [
            (Minifloat::E4M3, 448.0, -9),
            (Minifloat::E5M2, 57344.0, -16),
            (Minifloat::E4M3_FNUZ, 240.0, -10),
            (Minifloat::E5M2_FNUZ, 57344.0, -17),
        ];
        for (format, largest, smallest_exponent) in formats {
            assert_eq!(format.decode(format.max_finite()), largest);
            assert_eq!(format.decode(1), 2f64.powi(smallest_exponent));
            for bits in (0..256).filter(|&bits| !format.decode(bits).is_nan()) {
                assert_eq!(format.encode(format.decode(bits)), bits);
            }
        }
    }
}
