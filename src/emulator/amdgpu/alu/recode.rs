//! Conversions between float formats that take a scale or a random number, one element at a time.

use super::Variant;
use super::integer::next_random;
use super::small_float::{Microfloat, saturated, scale_factor};
use crate::data::Minifloat;
use crate::emulator::meanings::halves::{bf16_to_f32, f16_to_f32};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    F32,
    F16,
    Bf16,
    Micro(Microfloat),
}

impl Format {
    fn named(name: &str, variant: Variant) -> Option<Self> {
        Some(match name {
            "f32" => Self::F32,
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            _ => Self::Micro(Microfloat::named(name, variant.isa)?),
        })
    }

    fn layout(self) -> Option<Minifloat> {
        match self {
            Self::F32 => None,
            Self::F16 => Some(Minifloat::F16),
            Self::Bf16 => Some(Minifloat::BF16),
            Self::Micro(format) => Some(format.layout()),
        }
    }

    pub fn bits(self) -> u32 {
        self.layout().map_or(32, Minifloat::bits)
    }

    fn widen(self, bits: u32) -> f32 {
        match self {
            Self::F32 => f32::from_bits(bits),
            Self::F16 => f16_to_f32(bits),
            Self::Bf16 => bf16_to_f32(bits),
            Self::Micro(format) => format.to_f32(bits),
        }
    }
}

/// What a mnemonic such as `v_cvt_scalef32_sr_pk32_fp6_f16` says.
#[derive(Clone, Copy)]
pub struct Recoding {
    pub from: Format,
    pub to: Format,
    /// Elements in each lane.
    pub count: u32,
    /// The elements come from two operands in turn.
    pub has_two_sources: bool,
    /// The next operand is a random number that decides the rounding.
    pub is_stochastic: bool,
    /// The last operand is a float, whose exponent is the scale of the shorter format.
    pub is_scaled: bool,
    clamps_overflow: bool,
}

impl Recoding {
    /// `name` is what follows `v_cvt_`.
    pub fn named(name: &str, variant: Variant) -> Option<Self> {
        let words: Vec<_> = name.split('_').collect();
        let [ref kinds @ .., to, from] = words[..] else {
            return None;
        };
        let (is_stochastic, is_scaled) = (kinds.contains(&"sr"), kinds.contains(&"scalef32"));
        let (from, to) = (Format::named(from, variant)?, Format::named(to, variant)?);
        let (count, has_two_sources) = match kinds.last() {
            Some(&"pk") => (2, from == Format::F32 && !is_stochastic),
            Some(&"pk32") => (32, false),
            Some(&"2xpk16") => (32, true),
            _ => (1, false),
        };
        (is_stochastic || is_scaled).then_some(Self {
            from,
            to,
            count,
            has_two_sources,
            is_stochastic,
            is_scaled,
            clamps_overflow: variant.clamps_overflow && to != Format::Bf16,
        })
    }

    pub fn operands(self) -> u32 {
        1 + u32::from(self.has_two_sources)
            + u32::from(self.is_stochastic)
            + u32::from(self.is_scaled)
    }

    /// Converts the element in the low bits, and moves `random` on for the next.
    pub fn apply(self, bits: u32, scale: u32, random: &mut u32) -> u32 {
        let mut value = f64::from(self.from.widen(bits));
        if self.is_scaled {
            let factor = scale_factor((scale >> 23) as u8);
            value = match self.to.bits() < self.from.bits() {
                true => value / factor,
                false => value * factor,
            };
        }
        let Some(layout) = self.to.layout() else {
            return (value as f32).to_bits();
        };
        if self.is_stochastic && value.is_finite() {
            // The random number is a fraction of one step, added before the rest is cut off.
            let step = layout.step_at(value);
            let steps = value.abs() / step;
            let carries = steps.fract() + f64::from(*random) / (1u64 << 32) as f64 >= 1.0;
            value = ((steps.trunc() + f64::from(carries)) * step).copysign(value);
        }
        *random = next_random(*random);
        if self.clamps_overflow {
            value = saturated(value, layout.decode(layout.max_finite()));
        }
        match self.to {
            Format::Micro(format) => format.round(value),
            _ => layout.encode(value) as u32,
        }
    }
}
