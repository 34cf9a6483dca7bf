//! Computed contents. Each element depends only on its index, so any part can be made again.

use super::ElementType;
use anyhow::{Context, Result, bail, ensure};

#[derive(Clone, Debug)]
pub enum Fill {
    Constant(u64),
    Iota,
    Normal {
        key: u64,
    },
    /// From `low` up to but not including `high`.
    UniformFloat {
        key: u64,
        low: f64,
        high: f64,
    },
    UniformInteger {
        key: u64,
        low: i128,
        span: u128,
    },
}

impl Fill {
    /// A fill by its name, or `None` for text that names none. `key` selects the random sequence.
    pub fn named(text: &str, element: ElementType, count: u64, key: u64) -> Result<Option<Self>> {
        Ok(Some(match text.split(':').collect::<Vec<_>>()[..] {
            ["iota"] => {
                let last = count.saturating_sub(1).to_string();
                element
                    .parse(&last)
                    .context("iota counts past the type; use a wider one, or uniform:LOW:HIGH")?;
                Self::Iota
            }
            ["normal"] => {
                ensure!(
                    element.is_float(),
                    "normal needs a float type; for {element} use uniform:LOW:HIGH"
                );
                Self::Normal { key }
            }
            ["uniform"] if element.is_float() => Self::UniformFloat {
                key,
                low: 0.0,
                high: 1.0,
            },
            ["uniform"] => {
                let (low, last) = element.integer_range().into_inner();
                Self::UniformInteger {
                    key,
                    low,
                    span: (last - low) as u128 + 1,
                }
            }
            ["uniform", low, high] => Self::uniform(element, low, high, key)?,
            ["uniform", ..] => bail!("write uniform:LOW:HIGH, such as uniform:-1:1"),
            _ => return Ok(None),
        }))
    }

    fn uniform(element: ElementType, low: &str, high: &str, key: u64) -> Result<Self> {
        const EMPTY: &str =
            "uniform:LOW:HIGH needs finite bounds, with LOW below HIGH (HIGH is excluded)";
        let low = element.parse(low)?;
        if element.is_float() {
            let (low, high) = (element.float(low), element.float(element.parse(high)?));
            ensure!(low < high && (high - low).is_finite(), EMPTY);
            return Ok(Self::UniformFloat { key, low, high });
        }
        // Being excluded, the upper bound may be one past the type's largest value.
        let past_largest = element.integer_range().end() + 1;
        let high = if high.parse() == Ok(past_largest) {
            past_largest
        } else {
            element.integer(element.parse(high)?)
        };
        let low = element.integer(low);
        ensure!(low < high, EMPTY);
        Ok(Self::UniformInteger {
            key,
            low,
            span: (high - low) as u128,
        })
    }

    /// True when making an element costs much more than copying it.
    pub fn is_random(&self) -> bool {
        !matches!(self, Self::Constant(_) | Self::Iota)
    }

    pub fn write(&self, element: ElementType, first: u64, bytes: &mut [u8]) {
        match *self {
            Self::Constant(bits) => element.store_each(bytes, |_| bits),
            Self::Iota if element.is_float() => {
                element.store_each(bytes, |i| element.nearest((first + i) as f64))
            }
            Self::Iota => element.store_each(bytes, |i| first + i),
            Self::Normal { key } => {
                element.store_each(bytes, |i| element.nearest(normal(random(key, first + i))))
            }
            Self::UniformFloat { key, low, high } => element.store_each(bytes, |i| {
                let bits = element.nearest(low + (high - low) * unit(random(key, first + i)));
                // Rounding to a narrow type can reach the excluded bound.
                if element.float(bits) < high {
                    bits
                } else {
                    element.nearest(low)
                }
            }),
            Self::UniformInteger { key, low, span } => element.store_each(bytes, |i| {
                (low + ((u128::from(random(key, first + i)) * span) >> 64) as i128) as u64
            }),
        }
    }
}

/// Output `index` of the SplitMix64 generator seeded with `key`. Users' seeds depend on it staying
/// as it is.
pub fn random(key: u64, index: u64) -> u64 {
    let mut bits = key.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// In [0, 1).
fn unit(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

/// The Box-Muller transform.
fn normal(bits: u64) -> f64 {
    let radius = (-2.0 * (1.0 - unit(bits)).ln()).sqrt();
    radius * (std::f64::consts::TAU * unit(random(bits, 0))).cos()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_generator_gives_splitmix64s_published_sequence() {
        let outputs = [0, 1, 2].map(|index| super::random(1234567, index));
        assert_eq!(
            outputs,
            [
                6457827717110365317,
                3203168211198807973,
                9817491932198370423
            ]
        );
    }
}
