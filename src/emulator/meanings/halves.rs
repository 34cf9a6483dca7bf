//! Conversions between `f32` and the two floating-point formats of 16 bits.

use crate::emulator::real::Real;

/// Widens the low 16 bits exactly, signalling NaNs included. It has no branch, so it vectorises.
#[inline(always)]
pub fn f16_to_f32(bits: u32) -> f32 {
    let (sign, size) = ((bits & 0x8000) << 16, bits & 0x7fff);
    let subnormal = (size as i32 as f32 * f32::power_of_two(-24)).to_bits();
    let rebias = if size >= 0x7c00 { 224 << 23 } else { 112 << 23 };
    let normal = (size << 13) + rebias;
    f32::from_bits(sign | if size < 0x400 { subnormal } else { normal })
}

/// Rounds to nearest even, without a branch.
#[inline(always)]
pub fn f32_to_f16(value: f32) -> u32 {
    let (sign, size) = (value.to_bits() >> 16 & 0x8000, value.abs().to_bits());
    // A half's subnormals have the spacing of the singles above 0.5, so the addition rounds.
    let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let rounded = size
        .wrapping_sub(112 << 23)
        .wrapping_add(0xfff + (size >> 13 & 1));
    let number = if size < 113 << 23 {
        subnormal
    } else {
        (rounded >> 13).min(0x7c00)
    };
    let nan = 0x7e00 | size >> 13 & 0x3ff;
    sign | if value.is_nan() { nan } else { number }
}

#[inline(always)]
pub fn bf16_to_f32(bits: u32) -> f32 {
    f32::from_bits(bits << 16)
}

/// Rounds to nearest even, without a branch.
#[inline(always)]
pub fn f32_to_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() {
        value.quieted().to_bits()
    } else {
        rounded
    }) >> 16
}

/// Narrows so that rounding the result to a shorter format equals rounding `value` to it.
#[inline(always)]
pub fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let overshot = f64::from(nearest).abs() > value.abs();
    let inexact = overshot | (f64::from(nearest).abs() < value.abs());
    f32::from_bits((nearest.to_bits() - u32::from(overshot)) | u32::from(inexact))
}

#[cfg(test)]
mod tests {
    use super::*;
    use half::{bf16, f16};

    #[test]
    fn halves_convert_as_the_half_crate_converts_them() {
        for bits in 0..=u16::MAX {
            let expected = f16::from_bits(bits).to_f32();
            let widened = f16_to_f32(bits.into());
            assert!(
                widened.to_bits() == expected.to_bits() || widened.is_nan() && expected.is_nan()
            );
        }
        for bits in (0..=u32::MAX).step_by(1 << 12) {
            for value in [bits, bits + 1, bits + 0xfff].map(f32::from_bits) {
                assert_eq!(f32_to_f16(value), u32::from(f16::from_f32(value).to_bits()));
                assert_eq!(
                    f32_to_bf16(value),
                    u32::from(bf16::from_f32(value).to_bits())
                );
            }
        }
    }
}
