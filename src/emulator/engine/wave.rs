//! The registers and private memory of one wave.
//!
//! Vector work is done 32 lanes at a time, so a wave of 64 is two [`Half`]s and no handler
//! exists twice for the two wave sizes.

use super::registers::Rows;
use super::row::{ROW_LANES, Row, RowId, UNWRITTEN_WORD};
use crate::vectors::Portable;
use std::ops::{Deref, DerefMut};

/// The layout of [`ScalarUnit::sgprs`]. Below 128 it is gfx10's operand numbering.
pub mod sgpr {
    pub const VCC: u8 = 106;
    pub const TTMP0: u8 = 108;
    pub const M0: u8 = 124;
    pub const EXEC: u8 = 126;
    /// 0 or 1. The next word is spare, so that a lane mask can be written here.
    pub const SCC: u8 = 160;
    /// A pair that always holds the mask of lane 0.
    pub const FIRST_LANE: u8 = 162;
    /// A pair that is always 0.
    pub const ZERO: u8 = FIRST_LANE + 1;
    /// A pair for an intermediate value of one instruction, and one for a lane mask that is a constant.
    pub const TEMPORARY: u8 = 166;
    pub const CONSTANT_MASK: u8 = 168;
    /// Sixteen words that take whatever is written to `null`.
    pub const DISCARD: u8 = 170;
    /// A pair for a lane mask that must not reach its own register before its instruction ends.
    pub const DEFERRED_MASK: u8 = 186;
    /// For lanes that branch on their own: those that have met, and those that have not ended.
    pub const MET: u8 = 188;
    pub const LIVE: u8 = 189;
    /// A pair: how many threads voted for the last barrier, and how many against.
    pub const VOTES: u8 = 190;

    #[inline(always)]
    pub fn overlaps_exec(first: u8, words: u8) -> bool {
        first <= EXEC + 1 && first + words > EXEC
    }
}

/// A value that is the same for every lane: a register, a pair of them or a constant. What it does not
/// use is 0, so reading it takes no branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    low: u8,
    high: u8,
    constant: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Word {
    Register(u8),
    Constant(u32),
}

impl Scalar {
    pub const fn word(register: u8) -> Self {
        Self {
            low: register,
            ..Self::constant(0)
        }
    }

    pub const fn pair(register: u8) -> Self {
        Self {
            high: register.wrapping_add(1),
            ..Self::word(register)
        }
    }

    pub const fn constant(constant: u64) -> Self {
        Self {
            low: sgpr::ZERO,
            high: sgpr::ZERO,
            constant,
        }
    }

    /// Its low and its high word.
    pub fn parts(self) -> [Word; 2] {
        [(self.low, 0), (self.high, 32)].map(|(register, shift)| match register {
            sgpr::ZERO => Word::Constant((self.constant >> shift) as u32),
            _ => Word::Register(register),
        })
    }

    pub fn of_parts(parts: [Word; 2]) -> Self {
        let [(low, low_bits), (high, high_bits)] = parts.map(|part| match part {
            Word::Register(register) => (register, 0),
            Word::Constant(word) => (sgpr::ZERO, u64::from(word)),
        });
        let constant = high_bits << 32 | low_bits;
        Self {
            low,
            high,
            constant,
        }
    }

    /// The first register, unless it is a constant.
    pub fn register(self) -> Option<u8> {
        Some(self.low).filter(|&low| low != sgpr::ZERO)
    }

    /// Its low and its high word. `read` gives a register.
    #[inline(always)]
    pub fn words(self, read: impl Fn(u8) -> u32) -> [u32; 2] {
        [
            read(self.low) | self.constant as u32,
            read(self.high) | (self.constant >> 32) as u32,
        ]
    }
}

/// The state that changes what instructions mean. Code is translated once for each value of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mode {
    /// The MODE hardware register.
    pub register: u32,
    /// While gfx9's register indexing is on: the index, and at bit 12 the operands that take it.
    pub indexing: Option<u16>,
}

/// Thirty-two lanes of a wave.
pub struct Half {
    /// Grown as code that names more registers is reached.
    pub rows: Rows,
    /// Row `n` has word `n` of each lane's private memory. Grown as it is written.
    pub private: Vec<Row>,
    /// Its wave's index and its first thread's index, both within the group.
    pub wave: usize,
    pub first_thread: usize,
}

/// A wave's scalar state, which all its lanes share.
#[derive(Clone, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct ScalarUnit {
    pub sgprs: [u32; 256],
    pub mode: Mode,
}

impl ScalarUnit {
    pub fn new() -> Self {
        let mut sgprs = [0; 256];
        sgprs[usize::from(sgpr::FIRST_LANE)] = 1;
        Self {
            sgprs,
            mode: Mode::default(),
        }
    }

    /// Makes the registers that a program can name unwritten.
    #[inline(always)]
    pub fn reset(&mut self, mode: Mode) {
        // Hidden, or this would be a call of `memset`, which takes longer than the stores.
        self.sgprs[..=usize::from(sgpr::EXEC) + 1].fill(std::hint::black_box(UNWRITTEN_WORD));
        self.set_word(sgpr::SCC, UNWRITTEN_WORD & 1);
        self.mode = mode;
    }

    #[inline(always)]
    pub fn word(&self, register: u8) -> u32 {
        self.sgprs[usize::from(register)]
    }

    #[inline(always)]
    pub fn pair(&self, register: u8) -> u64 {
        u64::from(self.word(register)) | u64::from(self.word(register.wrapping_add(1))) << 32
    }

    #[inline(always)]
    pub fn read(&self, scalar: Scalar) -> u64 {
        let [low, high] = scalar.words(|register| self.word(register));
        u64::from(high) << 32 | u64::from(low)
    }

    #[inline(always)]
    pub fn set_word(&mut self, register: u8, value: u32) {
        self.sgprs[usize::from(register)] = value;
    }

    /// Writes one word, or two if `wide`.
    #[inline(always)]
    pub fn write(&mut self, register: u8, wide: bool, value: u64) {
        self.set_word(register, value as u32);
        if wide {
            self.set_word(register.wrapping_add(1), (value >> 32) as u32);
        }
    }
}

/// One wave of a group.
pub struct Wave<'a> {
    pub unit: &'a mut ScalarUnit,
    pub halves: &'a mut [Half],
}

impl Deref for Wave<'_> {
    type Target = ScalarUnit;

    #[inline(always)]
    fn deref(&self) -> &ScalarUnit {
        self.unit
    }
}

impl DerefMut for Wave<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut ScalarUnit {
        self.unit
    }
}

impl Wave<'_> {
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.halves.len() * ROW_LANES
    }

    /// A lane mask, which is one register in a wave of 32 and two in a wave of 64.
    #[inline(always)]
    pub fn mask(&self, register: u8) -> u64 {
        if self.halves.len() == 2 {
            self.pair(register)
        } else {
            self.word(register).into()
        }
    }

    #[inline(always)]
    pub fn set_mask(&mut self, register: u8, mask: u64) {
        self.unit.write(register, self.halves.len() == 2, mask);
    }

    #[inline(always)]
    pub fn exec(&self) -> u64 {
        self.mask(sgpr::EXEC)
    }

    /// The lowest active lane, or 0 if there is none.
    pub fn first_lane(&self) -> usize {
        self.exec().trailing_zeros() as usize % 64
    }

    /// The number within the group of the thread in [`Self::first_lane`].
    pub fn first_thread(&self) -> usize {
        self.halves[0].first_thread + self.first_lane()
    }

    /// A register across the whole wave; zero beyond its size.
    pub fn gather(&self, row: RowId) -> [u32; 64] {
        let mut values = [0; 64];
        for (half, values) in self.halves.iter().zip(values.as_chunks_mut().0) {
            *values = half.rows[usize::from(row)].0;
        }
        values
    }

    /// Writes the lanes of `mask`.
    pub fn scatter(&mut self, row: RowId, values: &[u32; 64], mask: u64) {
        for (number, half) in self.halves.iter_mut().enumerate() {
            let values = Row(values.as_chunks().0[number]);
            half.rows[usize::from(row)].blend(Portable, &values, (mask >> (32 * number)) as u32);
        }
    }

    /// One lane of a register. The lane number wraps at the wave's size.
    #[inline]
    pub fn lane(&self, row: RowId, lane: usize) -> u32 {
        let half = (lane / ROW_LANES) & (self.halves.len() - 1);
        self.halves[half].rows[usize::from(row)][lane % ROW_LANES]
    }

    #[inline]
    pub fn lane_mut(&mut self, row: RowId, lane: usize) -> &mut u32 {
        let half = (lane / ROW_LANES) & (self.halves.len() - 1);
        &mut self.halves[half].rows[usize::from(row)][lane % ROW_LANES]
    }
}
