//! Conversions of many elements at once, by the scalar rules of [`ElementType`].

use super::ElementType;
use super::parallel::{in_order, pieces};
use super::vector::{BLOCK, for_size, for_type, load, pairs, store};
use crate::vectors::with_vectors;
use anyhow::{Result, bail, ensure};

impl ElementType {
    /// Stores `bits(0)`, `bits(1)`, ... until `bytes` is full.
    pub fn store_each(self, bytes: &mut [u8], mut bits: impl FnMut(u64) -> u64) {
        for_size!(SIZE = self.size(), {
            for (index, element) in bytes.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
                store(element, bits(index as u64));
            }
        })
    }

    /// Stores the nearest values to `value(0)`, `value(1)`, ... until `bytes` is full.
    pub(super) fn store_floats(self, bytes: &mut [u8], value: impl Fn(u64) -> f64 + Copy) {
        let mut values = [0.0; BLOCK];
        for (first, block) in (0..)
            .step_by(BLOCK)
            .zip(bytes.chunks_mut(BLOCK * self.size()))
        {
            let values = &mut values[..block.len() / self.size()];
            let slots = values.iter_mut();
            with_vectors(
                #[inline(always)]
                move || {
                    for (index, slot) in slots.enumerate() {
                        *slot = value(first + index as u64);
                    }
                },
            );
            self.encode(values, block);
        }
    }

    fn encode(self, values: &[f64], bytes: &mut [u8]) {
        for_type!(TYPE = self, {
            for (element, &value) in bytes
                .as_chunks_mut::<{ TYPE.size() }>()
                .0
                .iter_mut()
                .zip(values)
            {
                store(element, TYPE.nearest(value));
            }
        })
    }

    fn decode<'a>(self, bytes: &[u8], values: &'a mut [f64; BLOCK]) -> &'a [f64] {
        let slots = &mut *values;
        for_type!(TYPE = self, {
            for (slot, element) in slots.iter_mut().zip(bytes.as_chunks::<{ TYPE.size() }>().0) {
                *slot = TYPE.float(load(element));
            }
        });
        &values[..bytes.len() / self.size()]
    }

    /// How many elements differ in their bits.
    pub fn count_differing(self, a: &[u8], b: &[u8]) -> u64 {
        for_size!(SIZE = self.size(), {
            let mut count = 0;
            for (a, b) in pairs::<SIZE>(a, b) {
                count += u64::from(a != b);
            }
            count
        })
    }

    pub(super) fn swap_bytes(self, bytes: &mut [u8]) {
        for_size!(SIZE = self.size(), {
            for element in bytes.as_chunks_mut::<SIZE>().0 {
                store(element, load(element).swap_bytes() >> (64 - 8 * SIZE));
            }
        })
    }
}

/// From any type to a float type, or from one integer type to another.
#[derive(Clone, Copy)]
pub(super) struct Conversion {
    pub from: ElementType,
    pub to: ElementType,
}

/// What a conversion does to some elements.
#[derive(Default)]
struct Losses {
    /// The position and bits of the first element that is too large.
    misfit: Option<(u64, u64)>,
    has_nonzero: bool,
    keeps_nonzero: bool,
}

impl Conversion {
    pub fn apply(self, original: &[u8], converted: &mut [u8]) {
        let Self { from, to } = self;
        let (mut values, mut integers) = ([0.0; BLOCK], [0; BLOCK]);
        let blocks = original
            .chunks(BLOCK * from.size())
            .zip(converted.chunks_mut(BLOCK * to.size()));
        for (original, converted) in blocks {
            if to.is_float() {
                to.encode(from.decode(original, &mut values), converted);
                continue;
            }
            for (slot, bits) in integers.iter_mut().zip(from.elements(original)) {
                *slot = from.integer(bits) as u64;
            }
            to.store_each(converted, |index| integers[index as usize % BLOCK]);
        }
    }

    /// Rounding must not turn a reference into one that a wrong output matches. `read` gives the original bytes.
    pub fn check_fits(
        self,
        bytes: u64,
        read: impl Fn(u64, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let Self { from, to } = self;
        let (mut has_nonzero, mut keeps_nonzero) = (false, false);
        let survey = |(offset, length), piece: &mut Vec<u8>| {
            piece.resize(length, 0);
            read(offset, piece)?;
            Ok(self.losses(offset / from.size() as u64, piece))
        };
        in_order(pieces(bytes).map(Ok), survey, |losses| {
            if let Some((index, bits)) = losses.misfit {
                bail!(
                    "element {index} is {}, which does not fit the buffer's type {to}",
                    from.number(bits)
                );
            }
            has_nonzero |= losses.has_nonzero;
            keeps_nonzero |= losses.keeps_nonzero;
            Ok(())
        })?;
        ensure!(
            keeps_nonzero || !has_nonzero,
            "every value would become 0 as {to}, so an output of zeros would pass"
        );
        Ok(())
    }

    fn losses(self, first: u64, original: &[u8]) -> Losses {
        let Self { from, to } = self;
        let mut losses = Losses::default();
        let numbered = || (first..).zip(from.elements(original));
        if !to.is_float() {
            let range = to.integer_range();
            // Rounding cannot bring a value strictly inside, so exact arithmetic is seldom needed.
            let (least, most) = (*range.start() as f64 - 1.0, *range.end() as f64 + 1.0);
            let (mut values, block_bytes) = ([0.0; BLOCK], BLOCK * from.size());
            let is_doubtful = original.chunks(block_bytes).any(|block| {
                let values = from.decode(block, &mut values);
                let is_outside = |any, &value| any | (value <= least) | (value >= most);
                with_vectors(
                    #[inline(always)]
                    || values.iter().fold(false, is_outside),
                )
            });
            if is_doubtful {
                losses.misfit = numbered().find(|&(_, bits)| !range.contains(&from.integer(bits)));
            }
            return losses;
        }
        // Rounding keeps the order of magnitudes, so the largest one tells what happens to them all. The bits of
        // magnitudes have that order too, and their maximum can be vectorised.
        let (mut values, mut largest) = ([0.0; BLOCK], 0);
        for block in original.chunks(BLOCK * from.size()) {
            let values = from.decode(block, &mut values);
            let (finite, any) = with_vectors(
                #[inline(always)]
                || {
                    let (mut finite, mut any) = (0, 0);
                    for value in values {
                        let magnitude = value.abs().to_bits();
                        finite = finite.max(if value.is_finite() { magnitude } else { 0 });
                        any = any.max(magnitude);
                    }
                    (finite, any)
                },
            );
            largest = largest.max(finite);
            losses.has_nonzero |= any != 0;
            losses.keeps_nonzero |= to.rounded(f64::from_bits(any)) != 0.0;
        }
        let overflows = |value: f64| value.is_finite() && !to.rounded(value).is_finite();
        if overflows(f64::from_bits(largest)) {
            losses.misfit = numbered().find(|&(_, bits)| overflows(from.float(bits)));
        }
        losses
    }
}
