//! A register of 32 lanes, and the lanes of a mask.

use crate::vectors::Vectors;
use std::hint::black_box;
use std::ops::{Deref, DerefMut, Range};

/// Every byte of registers, shared memory and private memory until it is written. The hardware leaves
/// whatever was there, so zeros would let a kernel that counts on them pass.
pub const UNWRITTEN: u8 = 0xcd;
pub const UNWRITTEN_WORD: u32 = u32::from_le_bytes([UNWRITTEN; 4]);

pub const ROW_LANES: usize = 32;

/// One word for each of 32 lanes.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
#[repr(align(64))]
pub struct Row(pub [u32; ROW_LANES]);

impl Deref for Row {
    type Target = [u32; ROW_LANES];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Row {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Row {
    pub const UNWRITTEN: Self = Self([UNWRITTEN_WORD; ROW_LANES]);

    #[inline(always)]
    pub fn plus(mut self, offset: u32) -> Self {
        for word in self.iter_mut() {
            *word = word.wrapping_add(offset);
        }
        self
    }

    /// Takes the lanes of `mask` from `source`.
    #[inline(always)]
    pub fn blend<V: Vectors>(&mut self, v: V, source: &Row, mask: u32) {
        for first in vector_starts::<V>() {
            self.blend_vector(v, first, v.load(&source[first..]), mask >> first);
        }
    }

    /// The same for the one vector that starts at lane `first`.
    #[inline(always)]
    pub fn blend_vector<V: Vectors>(&mut self, v: V, first: usize, words: V::Words, mask: u32) {
        // Hidden, or the compiler would use a masked store, which the next load has to wait for.
        let old = v.load(&black_box(&*self)[first..]);
        v.store(v.select(mask, words, old), &mut self[first..]);
    }

    /// What `change` makes of each vector. It is also given the vector's first lane.
    #[inline(always)]
    pub fn map_vectors<V: Vectors>(
        &self,
        v: V,
        change: impl Fn(V::Words, usize) -> V::Words,
    ) -> Row {
        let mut changed = Row::default();
        for first in vector_starts::<V>() {
            v.store(change(v.load(&self[first..]), first), &mut changed[first..]);
        }
        changed
    }

    /// The lanes of `mask`, and 0 in the others.
    #[inline(always)]
    pub fn only<V: Vectors>(&self, v: V, mask: u32) -> Row {
        self.map_vectors(
            v,
            #[inline(always)]
            |words, first| v.select(mask >> first, words, v.splat(0)),
        )
    }

    /// The lanes that pass a test, which gives the mask of one vector.
    #[inline(always)]
    pub fn mask<V: Vectors>(&self, v: V, test: impl Fn(V::Words) -> u32) -> u32 {
        let mut mask = 0;
        for first in vector_starts::<V>() {
            mask |= test(v.load(&self[first..])) << first;
        }
        mask
    }

    #[inline(always)]
    pub fn equal<V: Vectors>(&self, v: V, word: u32) -> u32 {
        self.mask(
            v,
            #[inline(always)]
            |words| v.equal(words, v.splat(word)),
        )
    }

    #[inline(always)]
    pub fn above<V: Vectors>(&self, v: V, word: u32) -> u32 {
        self.mask(
            v,
            #[inline(always)]
            |words| v.above(words, v.splat(word)),
        )
    }

    /// The lanes for which `bytes` bytes at their offset do not fit in `allowed`.
    #[inline(always)]
    pub fn beyond<V: Vectors>(&self, v: V, bytes: u32, allowed: u32) -> u32 {
        match allowed.checked_sub(bytes) {
            Some(last) => self.above(v, last),
            None => u32::MAX,
        }
    }

    /// The bytes at these offsets, if the lanes of `mask` form a run: they are neighbours, and each one's `bytes`
    /// come right after the last one's. `mask` is not 0.
    #[inline(always)]
    pub fn run<V: Vectors>(&self, v: V, mask: u32, bytes: u32) -> Option<Range<u32>> {
        let leader = mask.trailing_zeros() % ROW_LANES as u32;
        let (start, neighbours) = (self[leader as usize], mask >> leader);
        let mut in_place = 0;
        for first in vector_starts::<V>() {
            let origin =
                start.wrapping_add((first as u32).wrapping_sub(leader).wrapping_mul(bytes));
            in_place |= v.equal(
                v.load(&self[first..]),
                v.add(v.splat(origin), v.ramp(bytes)),
            ) << first;
        }
        let end = start.checked_add(mask.count_ones() * bytes)?;
        (mask & !in_place == 0 && neighbours & neighbours.wrapping_add(1) == 0)
            .then_some(start..end)
    }

    /// The lanes whose offset is no multiple of `bytes`, a power of two.
    #[inline(always)]
    pub fn misaligned<V: Vectors>(&self, v: V, bytes: u32) -> u32 {
        !self.mask(
            v,
            #[inline(always)]
            |words| v.equal(v.and(words, v.splat(bytes - 1)), v.splat(0)),
        )
    }

    /// The lowest and the highest word of the lanes of `mask`, which has at least one.
    #[inline(always)]
    pub fn extremes<V: Vectors>(&self, v: V, mask: u32) -> (u32, u32) {
        let mut extremes = Extremes::new(v);
        extremes.add(self, mask);
        extremes.finish()
    }
}

/// Finds the lowest and the highest word of some lanes of several rows.
pub struct Extremes<V: Vectors> {
    v: V,
    lowest: V::Words,
    /// The highest word is the one with the lowest complement.
    complement: V::Words,
}

impl<V: Vectors> Extremes<V> {
    #[inline(always)]
    pub fn new(v: V) -> Self {
        let ones = v.splat(u32::MAX);
        Self {
            v,
            lowest: ones,
            complement: ones,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, row: &Row, mask: u32) {
        let (v, ones) = (self.v, self.v.splat(u32::MAX));
        for first in vector_starts::<V>() {
            let words = v.load(&row[first..]);
            self.lowest = v.min(self.lowest, v.select(mask >> first, words, ones));
            self.complement = v.min(
                self.complement,
                v.select(mask >> first, v.sub(ones, words), ones),
            );
        }
    }

    #[inline(always)]
    pub fn finish(self) -> (u32, u32) {
        (self.v.least(self.lowest), !self.v.least(self.complement))
    }
}

/// The first lane of each vector in a row.
#[inline(always)]
pub fn vector_starts<V: Vectors>() -> impl Iterator<Item = usize> {
    (0..ROW_LANES / V::WORDS).map(|vector| vector * V::WORDS)
}

/// The numbers of the set bits, lowest first.
#[inline(always)]
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize % ROW_LANES)?;
        mask &= mask - 1;
        Some(lane)
    })
}

/// Calls `action` for each set bit, by a simpler loop if all are set.
#[inline(always)]
pub fn each_lane(mask: u32, mut action: impl FnMut(usize)) {
    if mask == u32::MAX {
        // A hidden count keeps the compiler from making 32 copies of the action.
        for quad in 0..black_box(ROW_LANES / 4).min(ROW_LANES / 4) {
            for lane in 0..4 {
                action(4 * quad + lane);
            }
        }
    } else {
        for lane in lanes(mask) {
            action(lane);
        }
    }
}

/// An index into the rows of a wave's half.
pub type RowId = u16;

/// The layout of those rows.
#[allow(clippy::module_inception, reason = "its users write `row::ZERO`")]
pub mod row {
    use super::RowId;

    /// Each lane's number within its wave.
    pub const LANE: RowId = 0;
    /// Always 0.
    pub const ZERO: RowId = 1;
    /// The first of the rows that always hold [`CONSTANTS`].
    pub const CONSTANT: RowId = ZERO;
    /// The commonest sources that are the same in every lane.
    pub const CONSTANTS: [u32; 13] = [0, 1, 2, 3, 4, 5, 6, 8, 16, 31, 32, u32::MAX, 1f32.to_bits()];
    /// The first of the rows that hold other scalars, each until a later one takes its place.
    pub const SPLAT: RowId = CONSTANT + CONSTANTS.len() as RowId;
    pub const SPLATS: usize = 32;
    /// Two rows that an op may use while it runs.
    pub const SCRATCH: RowId = SPLAT + SPLATS as RowId;
    /// Intermediate values of one instruction, up to `VGPR0`.
    pub const TEMPORARY: RowId = SCRATCH + 2;
    pub const VGPR0: RowId = TEMPORARY + 24;
    pub const AGPR0: RowId = VGPR0 + 256;
}
