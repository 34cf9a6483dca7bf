//! Lanes that each move two or four words, one lane's right after the other's.

use super::{Moving, Window};
use crate::vectors::Vectors;

/// A vector of indices.
#[inline(always)]
fn indices<V: Vectors>(v: V, index: impl Fn(usize) -> usize) -> V::Words {
    v.load(&std::array::from_fn::<_, 16, _>(|word| index(word) as u32))
}

/// Takes each word of the result from one of two vectors: from the second for the words of `mask`.
#[inline(always)]
fn pick<V: Vectors>(v: V, [first, second, ..]: [V::Words; 4], mask: u32, at: V::Words) -> V::Words {
    v.select(mask, v.permute(second, at), v.permute(first, at))
}

/// From vectors as they lie in memory to one for each of a lane's words.
#[inline(always)]
fn to_registers<V: Vectors, const BYTES: usize>(v: V, stored: [V::Words; 4]) -> [V::Words; 4] {
    let (mut words, quads) = (stored, V::WORDS / 4);
    if BYTES == 8 {
        for (word, vector) in words[..2].iter_mut().enumerate() {
            let at = indices(v, |lane| 2 * lane + word);
            *vector = pick(v, stored, u32::MAX << (V::WORDS / 2), at);
        }
        return words;
    }
    words = v.transpose(stored);
    for vector in &mut words {
        *vector = v.permute(*vector, indices(v, |lane| lane % quads * 4 + lane / quads));
    }
    words
}

/// The other way round.
#[inline(always)]
fn to_memory<V: Vectors, const BYTES: usize>(v: V, words: [V::Words; 4]) -> [V::Words; 4] {
    let (mut stored, quads) = (words, V::WORDS / 4);
    if BYTES == 8 {
        for (number, vector) in stored[..2].iter_mut().enumerate() {
            let at = indices(v, |word| (number * V::WORDS + word) / 2);
            *vector = pick(v, words, 0xaaaa, at);
        }
        return stored;
    }
    for vector in &mut stored {
        *vector = v.permute(*vector, indices(v, |word| word % 4 * quads + word / 4));
    }
    v.transpose(stored)
}

impl Window<'_> {
    /// Serves the whole vector of lanes that starts at `first` if they are such, and says whether it did.
    /// `BYTES` is 8 or 16.
    #[inline(always)]
    pub(super) fn consecutive<V: Vectors, const BYTES: usize, const STORES: bool>(
        self,
        each: &mut Moving<V>,
        first: usize,
    ) -> bool {
        let (v, unbiased) = (each.v, &each.offsets()[first..]);
        let start = unbiased[0].wrapping_add(each.bias);
        let expected = v.add(v.splat(unbiased[0]), v.ramp(BYTES as u32));
        let allowed = if STORES { self.writable } else { self.readable };
        if v.equal(v.load(unbiased), expected) != v.all()
            || u64::from(start) + (BYTES * V::WORDS) as u64 > allowed.into()
        {
            return false;
        }
        let memory = self.start.wrapping_add(start as usize).cast::<V::Words>();
        let mut vectors = [v.splat(0); 4];
        for (word, vector) in vectors[..BYTES / 4].iter_mut().enumerate() {
            *vector = match STORES {
                true => v.load(&each.data(word)[first..]),
                // SAFETY: the vectors end within the window.
                false => unsafe { memory.add(word).read_unaligned() },
            };
        }
        let vectors = match STORES {
            true => to_memory::<V, BYTES>(v, vectors),
            false => to_registers::<V, BYTES>(v, vectors),
        };
        for (word, &vector) in vectors[..BYTES / 4].iter().enumerate() {
            match STORES {
                // SAFETY: as above.
                true => unsafe { memory.add(word).write_unaligned(vector) },
                false => each.put(word, first, v.all(), vector),
            }
        }
        true
    }
}
