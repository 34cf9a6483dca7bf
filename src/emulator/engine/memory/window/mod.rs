//! Loads and stores by 32 lanes at once, which all three memory spaces share.
//!
//! Each vector of lanes is checked against the window's end before it moves. What is not served here,
//! the caller does lane by lane, and that is where faults are reported.
//!
//! A window on global memory is read and written with plain instructions, while other threads may do
//! the same. Fences give it the order of [`Mapping`](super::Mapping)'s atomics, and its caveat about
//! a kernel that races applies here too.

#![allow(unsafe_code)]

mod anywhere;
mod consecutive;
mod nearby;

use crate::emulator::engine::registers::{Column, Register, Rows};
use crate::emulator::engine::row::{Row, RowId};
use crate::vectors::Vectors;
use std::marker::PhantomData;

/// Host memory that lanes address with offsets of 32 bits.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    start: *mut u8,
    readable: u32,
    /// Either `readable` or 0.
    writable: u32,
    /// Whether it is on global memory, which may not be in the host's caches.
    is_far: bool,
    memory: PhantomData<&'a mut [u8]>,
}

/// An offset for each lane: a register plus a constant, wrapping.
#[derive(Clone, Copy)]
pub struct Offsets {
    pub row: RowId,
    pub bias: u32,
}

impl Offsets {
    #[inline(always)]
    pub fn resolve(self, rows: &Rows) -> Row {
        rows[usize::from(self.row)].plus(self.bias)
    }
}

/// What lanes move: `bytes` each, to or from the rows that start at `data`.
#[derive(Clone, Copy)]
pub struct Move {
    pub offsets: Offsets,
    pub data: RowId,
    pub bytes: u32,
    pub stores: bool,
}

impl Move {
    /// Those of its offsets and of its data.
    #[inline(always)]
    fn registers<const BYTES: usize>(self, rows: &Rows) -> (Register, [Register; 4]) {
        (
            rows.register(self.offsets.row),
            rows.registers(self.data, BYTES.div_ceil(4)),
        )
    }
}

/// The lanes of several halves. Both slices go by column.
pub struct Batch<'a> {
    pub columns: u32,
    pub active: &'a [u32],
    /// Written only for a column in which some were not served.
    pub unserved: &'a mut [u32],
}

impl<'a> Window<'a> {
    #[inline(always)]
    pub fn of_bytes(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the slice is borrowed for as long.
        unsafe { Self::new(bytes.as_mut_ptr(), bytes.len() as u64, true) }
    }

    #[inline(always)]
    pub fn of_rows(rows: &'a mut [Row]) -> Self {
        // SAFETY: the slice is borrowed for as long, and any bytes are a valid row.
        unsafe { Self::new(rows.as_mut_ptr().cast(), size_of_val(rows) as u64, true) }
    }

    /// # Safety
    ///
    /// As for [`Mapping::new`](super::Mapping::new).
    #[inline(always)]
    pub(super) unsafe fn new(start: *mut u8, bytes: u64, is_writable: bool) -> Self {
        let readable = bytes.min(u32::MAX.into()) as u32;
        Self {
            start,
            readable,
            writable: if is_writable { readable } else { 0 },
            is_far: false,
            memory: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn far(self) -> Self {
        Self {
            is_far: true,
            ..self
        }
    }

    /// Serves the `active` lanes of one half. Gives those that were not served, whose registers are as they were.
    #[inline(always)]
    pub fn transfer<V: Vectors>(self, v: V, job: Move, active: u32, rows: &mut Rows) -> u32 {
        v.call(
            #[inline(always)]
            move || {
                let mut unserved = [0];
                let batch = Batch {
                    columns: 1,
                    active: &[active],
                    unserved: &mut unserved,
                };
                match self.transfer_batch(v, job, batch, rows) {
                    0 => 0,
                    _ => unserved[0],
                }
            },
        )
    }

    /// Gives the mask of the columns in which some lanes were not served.
    #[inline(always)]
    pub fn transfer_batch<V: Vectors>(
        self,
        v: V,
        job: Move,
        mut batch: Batch,
        rows: &mut Rows,
    ) -> u32 {
        // Most accesses move one word to or from neighbouring addresses, and make no further call.
        batch.columns = match (job.bytes, job.stores) {
            (4, true) => self.nearby_pass::<V, 4, true>(v, job, &mut batch, rows),
            (4, false) => self.nearby_pass::<V, 4, false>(v, job, &mut batch, rows),
            _ => return self.by_size::<V>(v, job, batch, rows),
        };
        if batch.columns == 0 {
            return 0;
        }
        self.by_size::<V>(v, job, batch, rows)
    }

    /// As [`Self::transfer`], for lanes that are known not to be neighbours.
    #[inline(always)]
    pub fn transfer_apart<V: Vectors>(self, v: V, job: Move, active: u32, rows: &mut Rows) -> u32 {
        let batch = Batch {
            columns: 1,
            active: &[active],
            unserved: &mut [active],
        };
        active * self.by_size(v, job, batch, rows)
    }

    #[inline(always)]
    fn by_size<V: Vectors>(self, v: V, job: Move, batch: Batch, rows: &mut Rows) -> u32 {
        macro_rules! sized {
            ($bytes:literal) => {
                match job.stores {
                    true => self.sized::<V, $bytes, true>(v, job, batch, rows),
                    false => self.sized::<V, $bytes, false>(v, job, batch, rows),
                }
            };
        }
        match job.bytes {
            4 => sized!(4),
            1 => sized!(1),
            2 => sized!(2),
            8 => sized!(8),
            12 => sized!(12),
            _ => sized!(16),
        }
    }

    /// For one word, it takes the lanes that [`Self::nearby_pass`] has left.
    #[inline(always)]
    fn sized<V: Vectors, const BYTES: usize, const STORES: bool>(
        self,
        v: V,
        job: Move,
        mut batch: Batch,
        rows: &mut Rows,
    ) -> u32 {
        v.call(
            #[inline(always)]
            move || {
                if BYTES != 4 {
                    batch.columns = self.nearby_pass::<V, BYTES, STORES>(v, job, &mut batch, rows);
                }
                self.anywhere_pass::<V, BYTES, STORES>(v, job, batch, rows)
            },
        )
    }

    /// # Safety
    ///
    /// `BYTES` bytes at the offset must be readable.
    #[inline(always)]
    unsafe fn read<const BYTES: usize>(self, offset: u32) -> [u32; 4] {
        // SAFETY: the caller vouches for the offset, and each type is `BYTES` long.
        unsafe {
            let from = self.start.add(offset as usize);
            match BYTES {
                1 => [from.read().into(), 0, 0, 0],
                2 => [from.cast::<u16>().read_unaligned().into(), 0, 0, 0],
                _ => {
                    let mut words = [0; 4];
                    from.copy_to_nonoverlapping(words.as_mut_ptr().cast(), BYTES);
                    words
                }
            }
        }
    }
}

/// One half's part in a [`Move`].
struct Moving<'a, V> {
    v: V,
    rows: &'a mut Rows,
    column: Column,
    offsets: Register,
    bias: u32,
    data: [Register; 4],
}

impl<'a, V: Vectors> Moving<'a, V> {
    #[inline(always)]
    fn new(
        v: V,
        rows: &'a mut Rows,
        column: Column,
        (offsets, data): (Register, [Register; 4]),
        job: Move,
    ) -> Self {
        Self {
            v,
            rows,
            column,
            offsets,
            bias: job.offsets.bias,
            data,
        }
    }

    /// Without the bias.
    #[inline(always)]
    fn offsets(&self) -> &Row {
        self.rows.get(self.offsets, self.column)
    }

    #[inline(always)]
    fn data(&self, word: usize) -> &Row {
        self.rows.get(self.data[word], self.column)
    }

    /// Writes the `active` lanes of the vector that starts at lane `first`.
    #[inline(always)]
    fn put(&mut self, word: usize, first: usize, active: u32, words: V::Words) {
        let (v, row) = (self.v, self.rows.get_mut(self.data[word], self.column));
        if active == v.all() {
            v.store(words, &mut row[first..]);
        } else {
            row.blend_vector(v, first, words, active);
        }
    }
}
