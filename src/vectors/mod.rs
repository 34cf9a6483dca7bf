//! The host's vector instructions, chosen when the program runs.
//!
//! Code that is generic over [`Vectors`] is written once and compiled for each kind of host. Most of it
//! is plain loops, which the compiler vectorises. The trait has what the compiler does badly: lane masks,
//! permutations and transpositions.

#![allow(unsafe_code)]

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86::{Avx2, Avx512, with_features};

use std::sync::LazyLock;

/// A value of an implementing type proves that the host has its instructions. In a mask, bit 0 is the
/// first word, and the bits from [`Self::WORDS`] on are 0 in a result and ignored in an argument.
pub trait Vectors: Copy + 'static {
    /// [`Self::WORDS`] words, for which any bits are valid.
    type Words: Copy;
    const WORDS: usize;
    /// Whether `mul_add` is one instruction.
    const FUSES: bool;
    /// True where most hosts have something better, so that small code matters more than fast code.
    const IS_FALLBACK: bool = false;

    /// Calls `body` in a function of its own that is compiled for these instructions. Mark the closure
    /// `#[inline(always)]`, and all that it calls.
    fn call<R>(self, body: impl FnOnce() -> R) -> R;

    fn splat(self, word: u32) -> Self::Words;
    fn add(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn sub(self, a: Self::Words, b: Self::Words) -> Self::Words;
    /// Unsigned.
    fn min(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn and(self, a: Self::Words, b: Self::Words) -> Self::Words;
    /// Each count is below 32.
    fn shift_left(self, words: Self::Words, counts: Self::Words) -> Self::Words;
    fn shift_right(self, words: Self::Words, counts: Self::Words) -> Self::Words;
    fn equal(self, a: Self::Words, b: Self::Words) -> u32;
    /// Unsigned.
    fn above(self, a: Self::Words, b: Self::Words) -> u32;
    fn negative(self, words: Self::Words) -> u32;
    fn select(self, mask: u32, set: Self::Words, clear: Self::Words) -> Self::Words;
    /// The indices are taken modulo [`Self::WORDS`].
    fn permute(self, table: Self::Words, indices: Self::Words) -> Self::Words;
    /// Joins groups of four words.
    fn join(self, group: impl Fn(usize) -> [u32; 4]) -> Self::Words;
    /// Transposes the 4 by 4 matrix that each group of four words forms across the vectors.
    fn transpose(self, vectors: [Self::Words; 4]) -> [Self::Words; 4];

    /// Rounds singles to nearest even, and gives each half's bits in a word.
    fn narrow_to_halves(self, singles: Self::Words) -> Self::Words;
    /// Widens the half in each word's low 16 bits to a single. A signalling NaN becomes quiet.
    fn widen_halves(self, halves: Self::Words) -> Self::Words;

    #[inline(always)]
    fn load(self, words: &[u32]) -> Self::Words {
        // SAFETY: the slice is as long as a vector.
        unsafe {
            words[..Self::WORDS]
                .as_ptr()
                .cast::<Self::Words>()
                .read_unaligned()
        }
    }

    #[inline(always)]
    fn store(self, value: Self::Words, words: &mut [u32]) {
        // SAFETY: the slice is as long as a vector.
        unsafe {
            words[..Self::WORDS]
                .as_mut_ptr()
                .cast::<Self::Words>()
                .write_unaligned(value)
        }
    }

    /// Writes only the words of `mask`, so that another thread's writes to the others are not undone.
    ///
    /// # Safety
    ///
    /// `to` must be valid for a whole vector, aligned or not.
    unsafe fn store_masked(self, mask: u32, words: Self::Words, to: *mut u8);

    /// 0, `step`, twice `step` and so on.
    #[inline(always)]
    fn ramp(self, step: u32) -> Self::Words {
        self.load(&std::array::from_fn::<_, 16, _>(|index| {
            index as u32 * step
        }))
    }

    /// The least of the words, unsigned.
    #[inline(always)]
    fn least(self, mut words: Self::Words) -> u32 {
        for power in 0..Self::WORDS.ilog2() {
            let rotated = self.permute(words, self.add(self.ramp(1), self.splat(1 << power)));
            words = self.min(words, rotated);
        }
        let mut stored = [0; 16];
        self.store(words, &mut stored);
        stored[0]
    }

    /// The mask of every word.
    #[inline(always)]
    fn all(self) -> u32 {
        u32::MAX >> (32 - Self::WORDS)
    }
}

#[derive(Clone, Copy)]
pub enum Host {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
}

impl Host {
    /// The widest that the processor has. `OFFLOAD_VECTORS=avx2` or `portable` caps it, to test and time
    /// the others.
    pub fn best() -> Self {
        static BEST: LazyLock<Host> = LazyLock::new(|| {
            let cap = std::env::var("OFFLOAD_VECTORS").unwrap_or_default();
            let found = Host::available();
            let capped = found.iter().find(|(name, _)| *name == cap);
            capped.unwrap_or(&found[found.len() - 1]).1
        });
        *BEST
    }

    /// The narrowest first.
    fn available() -> Vec<(&'static str, Self)> {
        let found = [
            Some(("portable", Self::Portable)),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(|proof| ("avx2", Self::Avx2(proof))),
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(|proof| ("avx512", Self::Avx512(proof))),
        ];
        found.into_iter().flatten().collect()
    }
}

/// Asks for a line of memory that may soon be used. Any address is allowed.
#[inline(always)]
pub fn prefetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, which reads nothing and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

/// Calls plain code in a copy that is compiled for the best vectors. Mark the closure `#[inline(always)]`.
#[inline(always)]
pub fn with_vectors<R>(body: impl FnOnce() -> R) -> R {
    match Host::best() {
        Host::Portable => body(),
        #[cfg(target_arch = "x86_64")]
        Host::Avx2(proof) => proof.call(body),
        #[cfg(target_arch = "x86_64")]
        Host::Avx512(proof) => proof.call(body),
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    /// Holds each operation against its definition on plain arrays.
    fn agrees_with_arrays<V: Vectors>(v: V) {
        let word = |seed: u32, index: usize| {
            (seed + index as u32)
                .wrapping_mul(0x9e37_79b9)
                .rotate_left(seed)
        };
        let array = |f: &dyn Fn(usize) -> u32| (0..V::WORDS).map(f).collect::<Vec<_>>();
        let mask = |f: &dyn Fn(usize) -> bool| {
            (0..V::WORDS)
                .map(|index| u32::from(f(index)) << index)
                .sum::<u32>()
        };
        let out = |words| {
            let mut stored = vec![0; V::WORDS];
            v.store(words, &mut stored);
            stored
        };
        for seed in 0..64 {
            let a = array(&|i| word(seed, i));
            let b = array(&|i| if i % 3 == 0 { a[i] } else { word(seed + 7, i) });
            let (x, y, bits) = (v.load(&a), v.load(&b), word(seed, 99));
            let counts = v.and(y, v.splat(31));
            assert_eq!(
                out(v.sub(v.add(x, y), v.ramp(3))),
                array(&|i| a[i].wrapping_add(b[i]).wrapping_sub(3 * i as u32))
            );
            assert_eq!(
                out(v.shift_left(x, counts)),
                array(&|i| a[i] << (b[i] & 31))
            );
            assert_eq!(
                out(v.shift_right(x, counts)),
                array(&|i| a[i] >> (b[i] & 31))
            );
            assert_eq!(Some(v.least(x)), a.iter().copied().min());
            assert_eq!(v.equal(x, y), mask(&|i| a[i] == b[i]));
            assert_eq!(v.above(x, y), mask(&|i| a[i] > b[i]));
            assert_eq!(v.negative(x), mask(&|i| a[i] >> 31 == 1));
            assert_eq!(
                out(v.select(bits, x, y)),
                array(&|i| if bits >> i & 1 == 1 { a[i] } else { b[i] })
            );
            assert_eq!(
                out(v.permute(x, y)),
                array(&|i| a[b[i] as usize % V::WORDS])
            );
            let half = |i: usize| {
                half::f16::from_f32_const(f32::from_bits(a[i]))
                    .to_bits()
                    .into()
            };
            assert_eq!(out(v.narrow_to_halves(x)), array(&half));
            let single = |i: usize| half::f16::from_bits(a[i] as u16).to_f32_const().to_bits();
            assert_eq!(out(v.widen_halves(x)), array(&single));
            let mut masked = b.clone();
            // SAFETY: it is as long as a vector.
            unsafe { v.store_masked(bits, x, masked.as_mut_ptr().cast()) };
            assert_eq!(masked, out(v.select(bits, x, y)));
            let rows = [0, 1, 2, 3]
                .map(|row| v.join(|group| [0, 1, 2, 3].map(|at| word(seed + row, 4 * group + at))));
            for (column, words) in v.transpose(rows).into_iter().enumerate() {
                assert_eq!(
                    out(words),
                    array(&|i| word(seed + i as u32 % 4, i / 4 * 4 + column))
                );
            }
        }
    }

    #[test]
    fn every_kind_of_vector_that_this_host_has_agrees_with_plain_arrays() {
        for (_, host) in Host::available() {
            match host {
                Host::Portable => agrees_with_arrays(Portable),
                Host::Avx2(proof) => agrees_with_arrays(proof),
                Host::Avx512(proof) => agrees_with_arrays(proof),
            }
        }
    }
}
