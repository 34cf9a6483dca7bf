//! Vectors as plain arrays, for any host.

use super::Vectors;
use std::array::from_fn;

#[derive(Clone, Copy)]
pub struct Portable;

type Words = [u32; 4];

#[inline(always)]
fn mask(test: impl Fn(usize) -> bool) -> u32 {
    (0..4).fold(0, |mask, index| mask | u32::from(test(index)) << index)
}

impl Vectors for Portable {
    type Words = Words;
    const WORDS: usize = 4;
    const FUSES: bool = cfg!(target_arch = "aarch64");
    const IS_FALLBACK: bool = cfg!(target_arch = "x86_64");

    #[inline(never)]
    fn call<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn narrow_to_halves(self, singles: Words) -> Words {
        singles.map(|bits| half::f16::from_f32(f32::from_bits(bits)).to_bits().into())
    }

    #[inline(always)]
    fn widen_halves(self, halves: Words) -> Words {
        halves.map(|bits| half::f16::from_bits(bits as u16).to_f32_const().to_bits())
    }

    #[inline(always)]
    fn splat(self, word: u32) -> Words {
        [word; 4]
    }

    #[inline(always)]
    fn add(self, a: Words, b: Words) -> Words {
        from_fn(|index| a[index].wrapping_add(b[index]))
    }

    #[inline(always)]
    fn sub(self, a: Words, b: Words) -> Words {
        from_fn(|index| a[index].wrapping_sub(b[index]))
    }

    #[inline(always)]
    fn min(self, a: Words, b: Words) -> Words {
        from_fn(|index| a[index].min(b[index]))
    }

    #[inline(always)]
    fn and(self, a: Words, b: Words) -> Words {
        from_fn(|index| a[index] & b[index])
    }

    #[inline(always)]
    fn shift_left(self, words: Words, counts: Words) -> Words {
        from_fn(|index| words[index].wrapping_shl(counts[index]))
    }

    #[inline(always)]
    fn shift_right(self, words: Words, counts: Words) -> Words {
        from_fn(|index| words[index].wrapping_shr(counts[index]))
    }

    #[inline(always)]
    fn equal(self, a: Words, b: Words) -> u32 {
        mask(|index| a[index] == b[index])
    }

    #[inline(always)]
    fn above(self, a: Words, b: Words) -> u32 {
        mask(|index| a[index] > b[index])
    }

    #[inline(always)]
    fn negative(self, words: Words) -> u32 {
        mask(|index| words[index] >> 31 != 0)
    }

    #[inline(always)]
    fn select(self, mask: u32, set: Words, clear: Words) -> Words {
        from_fn(|index| {
            if mask >> index & 1 != 0 {
                set[index]
            } else {
                clear[index]
            }
        })
    }

    #[inline(always)]
    unsafe fn store_masked(self, mask: u32, words: Words, to: *mut u8) {
        for index in (0..4).filter(|index| mask >> index & 1 != 0) {
            // SAFETY: the caller vouches for all four words.
            unsafe { to.cast::<u32>().add(index).write_unaligned(words[index]) };
        }
    }

    #[inline(always)]
    fn permute(self, table: Words, indices: Words) -> Words {
        indices.map(|index| table[index as usize % 4])
    }

    #[inline(always)]
    fn join(self, group: impl Fn(usize) -> [u32; 4]) -> Words {
        group(0)
    }

    #[inline(always)]
    fn transpose(self, vectors: [Words; 4]) -> [Words; 4] {
        from_fn(|column| vectors.map(|words| words[column]))
    }
}
