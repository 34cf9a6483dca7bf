//! Floating-point formats of 8 bits and fewer.

use crate::data::Minifloat;
use crate::emulator::amdgpu::processor::Isa;
use crate::emulator::real::Real;
use std::sync::LazyLock;

/// What the mode that clamps overflow does before narrowing. An infinity stays one.
#[inline(always)]
pub fn saturated<F: Real>(value: F, largest: F) -> F {
    match value.is_finite() && value.abs() > largest {
        true if value.is_sign_negative() => -largest,
        true => largest,
        false => value,
    }
}

/// The value of a block's scale, which is a float's exponent alone.
pub fn scale_factor(exponent: u8) -> f64 {
    match exponent {
        0xff => f64::NAN,
        _ => f64::power_of_two(i32::from(exponent) - 127),
    }
}

/// A format of eight, six or four bits, as the instructions convert it.
#[derive(Clone, Copy, PartialEq)]
pub struct Microfloat(Minifloat, &'static [f32; 256]);

impl Microfloat {
    pub fn named(name: &str, isa: Isa) -> Option<Self> {
        const FORMATS: [(&str, Minifloat); 7] = [
            ("fp8", Minifloat::E4M3_FNUZ),
            ("bf8", Minifloat::E5M2_FNUZ),
            ("fp8", Minifloat::E4M3),
            ("bf8", Minifloat::E5M2),
            ("fp6", Minifloat::E2M3),
            ("bf6", Minifloat::E3M2),
            ("fp4", Minifloat::E2M1),
        ];
        static VALUES: LazyLock<[[f32; 256]; 7]> = LazyLock::new(|| {
            FORMATS.map(|(_, format)| std::array::from_fn(|bits| format.decode(bits as u64) as f32))
        });
        // Only gfx942 has the formats without a negative zero.
        let first = if isa == Isa::Gfx942 { 0 } else { 2 };
        let index = (first..FORMATS.len()).find(|&index| FORMATS[index].0 == name)?;
        Some(Self(FORMATS[index].1, &VALUES[index]))
    }

    pub fn layout(self) -> Minifloat {
        self.0
    }

    pub fn largest_value(self) -> f32 {
        self.to_f32(self.0.max_finite() as u32)
    }

    /// Widens the low bits.
    #[inline(always)]
    pub fn to_f32(self, bits: u32) -> f32 {
        self.1[usize::from(bits as u8)]
    }

    /// Rounds as [`Minifloat::encode`] does. A NaN keeps its sign and has all other bits set, in the formats
    /// that have more than one.
    pub fn round(self, value: f64) -> u32 {
        match self.0.encode(value) {
            bits @ 0x40..0x80 if bits == self.0.nan() => {
                u32::from(value.is_sign_negative()) << 7 | 0x7f
            }
            bits => bits as u32,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eight_bit_formats_have_their_published_ranges_and_survive_a_round_trip() {
        for (name, isa, largest) in [
            ("fp8", Isa::Gfx942, 240.0),
            ("bf8", Isa::Gfx942, 57344.0),
            ("fp8", Isa::Gfx120, 448.0),
            ("bf8", Isa::Gfx120, 57344.0),
        ] {
            let format = Microfloat::named(name, isa).unwrap();
            assert_eq!(format.largest_value(), largest);
            for bits in (0..256).filter(|&bits| !format.to_f32(bits).is_nan()) {
                assert_eq!(
                    format.round(format.to_f32(bits).into()),
                    bits,
                    "{name} on {isa:?}"
                );
            }
        }
    }
}
