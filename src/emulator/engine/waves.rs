//! The state of a group's waves.

#![allow(unsafe_code)]

use super::registers::{Column, RegisterFile, Rows};
use super::row::{ROW_LANES, Row, RowId, UNWRITTEN_WORD, lanes, row};
use super::wave::{Half, Scalar, ScalarUnit, Wave, sgpr};
use std::marker::PhantomData;

pub struct Waves {
    units: Vec<ScalarUnit>,
    /// One for each wave of 32, and two for each wave of 64. Each has a view of its own column.
    halves: Vec<Half>,
    file: RegisterFile,
    /// A view of every column. Each accessor lends either this or the halves, never both.
    rows: Rows,
    /// The base-2 logarithm of the halves in a wave.
    shift: usize,
    /// The lanes that ops enable in each half, and the mask of the halves that have any. It is a copy of
    /// EXEC for all halves but the `stale` ones.
    enabled: [u32; 32],
    active: u32,
    stale: u32,
    /// For each row from [`row::SPLAT`] on: a word, and the mask of the columns that hold it in every lane.
    splats: [(u32, u32); row::SPLATS],
}

impl Waves {
    pub fn new(count: usize, size: usize) -> Self {
        let shift = usize::from(size > ROW_LANES);
        let mut file = RegisterFile::new(count << shift);
        file.grow(row::VGPR0.into());
        let private = vec![Vec::new(); count << shift];
        let mut waves = Self::of_parts(vec![ScalarUnit::new(); count], file, private, shift);
        for half in &mut waves.halves {
            let first_lane = half.first_thread % size;
            half.rows[row::LANE.into()] =
                Row(std::array::from_fn(|lane| (first_lane + lane) as u32));
        }
        for (row, constant) in (row::CONSTANT..).zip(row::CONSTANTS) {
            waves.fill(row, u32::MAX, constant);
        }
        waves
    }

    fn of_parts(
        units: Vec<ScalarUnit>,
        mut file: RegisterFile,
        private: Vec<Vec<Row>>,
        shift: usize,
    ) -> Self {
        let count = private.len();
        let half = |(number, private)| Half {
            // SAFETY: `grow` renews the views, and the accessors keep their uses apart.
            rows: unsafe { file.view(number, 1) },
            private,
            wave: number >> shift,
            first_thread: number * ROW_LANES,
        };
        Self {
            halves: private.into_iter().enumerate().map(half).collect(),
            // SAFETY: as above.
            rows: unsafe { file.view(0, count) },
            units,
            file,
            shift,
            enabled: [0; 32],
            active: 0,
            stale: u32::MAX,
            splats: Default::default(),
        }
    }

    #[inline(always)]
    pub fn wave_size(&self) -> usize {
        ROW_LANES << self.shift
    }

    /// The mask of the halves of the waves in a mask.
    #[inline(always)]
    pub fn halves_of(&self, waves: u32) -> u32 {
        if self.shift == 0 {
            return waves;
        }
        // Moves bit `n` of 16 to bit `2n`.
        let steps = [
            (8, 0x00ff_00ff),
            (4, 0x0f0f_0f0f),
            (2, 0x3333_3333),
            (1, 0x5555_5555),
        ];
        let spread = steps
            .into_iter()
            .fold(waves, |bits, (shift, kept)| (bits | bits << shift) & kept);
        spread | spread << 1
    }

    #[inline(always)]
    pub fn units(&self) -> &[ScalarUnit] {
        &self.units
    }

    #[inline(always)]
    pub fn units_mut(&mut self) -> &mut [ScalarUnit] {
        self.units_changing(u32::MAX)
    }

    /// For a caller that changes the EXEC of no halves but these, which are those of whole waves.
    #[inline(always)]
    pub(super) fn units_changing(&mut self, halves: u32) -> &mut [ScalarUnit] {
        self.stale |= halves;
        &mut self.units
    }

    #[inline(always)]
    pub fn halves(&self) -> &[Half] {
        &self.halves
    }

    /// A half, and its wave's scalar unit.
    #[inline(always)]
    pub fn half(&mut self, number: usize) -> (&ScalarUnit, &mut Half) {
        (
            &self.units[number >> (self.shift & 1)],
            &mut self.halves[number],
        )
    }

    #[inline(always)]
    pub fn wave(&mut self, index: usize) -> Wave<'_> {
        self.wave_changing(index, u32::MAX)
    }

    /// As [`Self::units_changing`].
    #[inline(always)]
    pub(super) fn wave_changing(&mut self, index: usize, halves: u32) -> Wave<'_> {
        self.stale |= halves;
        Wave {
            unit: &mut self.units[index],
            halves: &mut self.halves[index << self.shift..][..1 << self.shift],
        }
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    #[inline(always)]
    pub fn reserve_rows(&mut self, count: usize) {
        if self.rows.len() < count {
            self.grow(count);
        }
    }

    #[cold]
    fn grow(&mut self, count: usize) {
        self.file.grow(count);
        // SAFETY: these take the place of all the old views.
        unsafe {
            self.rows = self.file.view(0, self.halves.len());
            for (number, half) in self.halves.iter_mut().enumerate() {
                half.rows = self.file.view(number, 1);
            }
        }
    }

    #[inline(always)]
    fn fill(&mut self, row: RowId, halves: u32, word: u32) {
        let register = self.rows.register(row);
        for column in self.rows.columns(halves) {
            *self.rows.get_mut(register, column) = Row([word; ROW_LANES]);
        }
    }

    /// Makes one of the rows from [`row::SPLAT`] on hold `word` in these halves. In a loop, and from group
    /// to group, it mostly does already.
    #[inline(always)]
    pub fn splat(&mut self, row: RowId, halves: u32, word: u32) {
        let held = &mut self.splats[usize::from(row - row::SPLAT) % row::SPLATS];
        let ready = if held.0 == word { held.1 } else { 0 };
        if halves & !ready != 0 {
            *held = (word, ready | halves);
            self.fill(row, halves & !ready, word);
        }
    }

    /// Makes the rows below `end` but the first, and private memory, unwritten, so that no result depends
    /// on which group ran here before. `initial` has the first registers, each for every half.
    #[inline(always)]
    pub fn reset_halves(&mut self, initial: &[Vec<Row>], end: RowId) {
        self.reserve_rows(usize::from(row::VGPR0) + initial.len());
        for (row, initial) in (row::VGPR0..).zip(initial) {
            let register = self.rows.register(row);
            for (column, initial) in self.rows.columns(u32::MAX).zip(initial) {
                *self.rows.get_mut(register, column) = *initial;
            }
        }
        for row in row::VGPR0 + initial.len() as RowId..end.min(self.rows.len() as RowId) {
            self.fill(row, u32::MAX, UNWRITTEN_WORD);
        }
        for half in self
            .halves
            .iter_mut()
            .filter(|half| !half.private.is_empty())
        {
            half.private.clear();
        }
    }

    /// Sets the EXEC of some waves of 32.
    #[inline(always)]
    pub(super) fn set_exec(&mut self, members: u32, lanes_of: &[u32; 32]) {
        let mut active = self.active & !members;
        for wave in lanes(members) {
            self.units[wave].set_word(sgpr::EXEC, lanes_of[wave]);
            self.enabled[wave] = lanes_of[wave];
            active |= u32::from(lanes_of[wave] != 0) << wave;
        }
        (self.active, self.stale) = (active, self.stale & !members);
    }

    /// Enables the lanes of EXEC in `halves`, which are those of whole waves.
    #[inline(always)]
    pub(super) fn enable_exec(&mut self, halves: u32) {
        if self.stale & halves != 0 {
            self.enable(halves, sgpr::EXEC);
        }
    }

    #[inline(always)]
    pub(super) fn exec(&self) -> Scalar {
        [Scalar::word(sgpr::EXEC), Scalar::pair(sgpr::EXEC)][self.shift & 1]
    }

    /// A mask of waves that is right for those of `halves`: whether each has a lane in EXEC.
    #[inline(always)]
    pub(super) fn active_waves(&mut self, halves: u32) -> u32 {
        self.enable_exec(halves);
        self.waves_of(self.active)
    }

    /// The mask of the waves that have a half in a mask.
    #[inline(always)]
    pub fn waves_of(&self, halves: u32) -> u32 {
        if self.shift == 0 {
            return halves;
        }
        // Moves bit `2n` to bit `n`.
        let steps = [
            (1, 0x3333_3333),
            (2, 0x0f0f_0f0f),
            (4, 0x00ff_00ff),
            (8, 0xffff),
        ];
        let either = (halves | halves >> 1) & 0x5555_5555;
        steps
            .into_iter()
            .fold(either, |bits, (shift, kept)| (bits | bits >> shift) & kept)
    }

    /// Enables the lanes of any mask, until the next [`Self::enable_exec`].
    #[inline(never)]
    pub(super) fn enable(&mut self, halves: u32, register: u8) {
        self.enable_after(halves, register, |_| {});
        self.stale = if register == sgpr::EXEC {
            self.stale & !halves
        } else {
            self.stale | halves
        };
    }

    /// Lets `change` set the EXEC of the waves with these halves, whose lanes are enabled, and enables the new lanes.
    #[inline(always)]
    pub(super) fn change_exec(&mut self, halves: u32, change: impl Fn(&mut ScalarUnit)) {
        self.enable_after(halves, sgpr::EXEC, change);
    }

    #[inline(always)]
    fn enable_after(&mut self, halves: u32, register: u8, change: impl Fn(&mut ScalarUnit)) {
        let (units, mut active) = (&mut self.units[..], self.active & !halves);
        if self.shift == 0 {
            for half in lanes(halves) {
                change(&mut units[half]);
                let enabled = units[half].word(register);
                self.enabled[half] = enabled;
                active |= u32::from(enabled != 0) << half;
            }
        } else {
            for half in lanes(halves & 0x5555_5555) {
                let unit = &mut units[half / 2];
                change(unit);
                let pair = [unit.word(register), unit.word(register.wrapping_add(1))];
                self.enabled.as_chunks_mut().0[half / 2] = pair;
                active |= (u32::from(pair[0] != 0) | u32::from(pair[1] != 0) << 1) << half;
            }
        }
        self.active = active;
    }

    /// The lanes that ops enable in each half.
    #[inline(always)]
    pub fn enabled(&self) -> &[u32; 32] {
        &self.enabled
    }

    /// `halves`, for an op that walks them itself.
    #[inline(always)]
    pub(super) fn columns(&mut self, halves: u32) -> Columns<'_> {
        Columns {
            rows: &mut self.rows,
            lanes: &self.enabled,
            active: self.active & halves,
            halves,
            units: self.units.as_mut_ptr().cast(),
            unit_words: &UNIT_WORDS[self.shift & 1],
            stale: &mut self.stale,
            borrowed_units: PhantomData,
        }
    }
}

impl Clone for Waves {
    fn clone(&self) -> Self {
        let private = self
            .halves
            .iter()
            .map(|half| half.private.clone())
            .collect();
        Self {
            splats: self.splats,
            ..Self::of_parts(self.units.clone(), self.file.clone(), private, self.shift)
        }
    }
}

impl PartialEq for Waves {
    fn eq(&self, other: &Self) -> bool {
        let mut pairs = self.halves.iter().zip(&other.halves);
        self.units == other.units
            && self.file == other.file
            && pairs.all(|(a, b)| a.private == b.private)
    }
}

/// For waves of one half and of two: where each column's word of a lane mask in register 0 lies, in words
/// from the first unit.
static UNIT_WORDS: [[u32; 32]; 2] = {
    let (mut words, mut column) = ([[0; 32]; 2], 0);
    let unit = size_of::<ScalarUnit>() as u32 / 4;
    assert!(std::mem::offset_of!(ScalarUnit, sgprs) == 0);
    while column < 32 {
        words[0][column as usize] = column * unit;
        words[1][column as usize] = column / 2 * unit + column % 2;
        column += 1;
    }
    words
};

/// Some halves of a group, as columns of its registers.
pub struct Columns<'a> {
    pub rows: &'a mut Rows,
    /// The enabled lanes of each column.
    pub lanes: &'a [u32; 32],
    /// A mask of the columns that have any, and one of them all.
    pub active: u32,
    pub halves: u32,
    units: *mut u32,
    unit_words: &'static [u32; 32],
    stale: &'a mut u32,
    borrowed_units: PhantomData<&'a mut [ScalarUnit]>,
}

impl Columns<'_> {
    /// The columns of a mask that pass a test, as nearly all do.
    #[inline(always)]
    pub fn those(&self, mut mask: u32, test: impl Fn(Column) -> bool) -> u32 {
        for column in self.rows.columns(mask) {
            if !test(column) {
                std::hint::cold_path();
                mask ^= 1 << column.number();
            }
        }
        mask
    }

    /// The word of a lane mask that belongs to a column of [`Self::rows`].
    #[inline(always)]
    fn place(&self, register: u8, column: Column) -> *mut u32 {
        // The second word of a pair must stay inside the unit too.
        let first = self.units.wrapping_add(register.min(u8::MAX - 1).into());
        first.wrapping_add(self.unit_words[column.number() % 32] as usize)
    }

    #[inline(always)]
    pub fn mask(&self, register: u8, column: Column) -> u32 {
        // SAFETY: each column has a unit, and the units are borrowed.
        unsafe { self.place(register, column).read() }
    }

    /// The last call for a register must be followed by [`Self::finish_mask`].
    #[inline(always)]
    pub fn set_mask(&mut self, register: u8, column: Column, lanes: u32) {
        // SAFETY: as above.
        unsafe { self.place(register, column).write(lanes) }
    }

    /// Clears the mask in the columns that have no enabled lane.
    #[inline(always)]
    pub fn finish_mask(&mut self, register: u8) {
        for column in self.rows.columns(self.halves & !self.active) {
            self.set_mask(register, column, 0);
        }
        if sgpr::overlaps_exec(register, 2) {
            *self.stale |= self.halves;
        }
    }

    /// A scalar register of a column's wave.
    #[inline(always)]
    pub fn word(&self, register: u8, column: Column) -> u32 {
        let unit = self.unit_words[column.number() % 32] as usize & !1;
        // SAFETY: as above.
        unsafe { self.units.add(unit + usize::from(register)).read() }
    }
}
