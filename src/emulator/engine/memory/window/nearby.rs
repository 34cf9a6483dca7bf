//! Lanes with neighbouring addresses, which one load or store of the host serves.

use super::{Batch, Move, Moving, Window};
use crate::emulator::engine::registers::Rows;
use crate::emulator::engine::row::{ROW_LANES, lanes, vector_starts};
use crate::vectors::{Vectors, prefetch};
use std::sync::atomic::{Ordering, fence};

impl Window<'_> {
    #[inline(always)]
    pub(super) fn nearby_pass<V: Vectors, const BYTES: usize, const STORES: bool>(
        self,
        v: V,
        job: Move,
        batch: &mut Batch,
        rows: &mut Rows,
    ) -> u32 {
        let (registers, mut left) = (job.registers::<BYTES>(rows), 0);
        let first = batch.columns.trailing_zeros() as usize;
        fence(Ordering::Release);
        for column in rows.columns(batch.columns) {
            let mut each = Moving::new(v, rows, column, registers, job);
            if self.is_far {
                self.prefetch_beyond::<V, BYTES>(&each);
            }
            let unserved = match batch.active[column.number()] {
                active if STORES && !matches!(BYTES, 4 | 8 | 16) => active,
                // A copy of the code without masks.
                u32::MAX => self.transfer_nearby::<V, BYTES, STORES>(&mut each, u32::MAX),
                active => self.transfer_nearby::<V, BYTES, STORES>(&mut each, active),
            };
            if unserved != 0 {
                batch.unserved[column.number()] = unserved;
                left |= 1 << column.number();
                // Where all of the first half's lanes are scattered, the others' are too.
                if BYTES == 4 && column.number() == first && unserved == batch.active[first] {
                    lanes(batch.columns).for_each(|it| batch.unserved[it] = batch.active[it]);
                    left = batch.columns;
                    break;
                }
            }
        }
        fence(Ordering::Acquire);
        left
    }

    /// Later waves and groups tend to go on where this access ends. So much runs between their accesses
    /// that the host does not see the pattern in time.
    #[inline(always)]
    fn prefetch_beyond<V: Vectors, const BYTES: usize>(self, each: &Moving<V>) {
        const LANES_AHEAD: usize = 512;
        const LINE_BYTES: usize = 64;
        let offset =
            each.offsets()[0].wrapping_add(each.bias) as usize + LANES_AHEAD * BYTES.max(4);
        for line in 0..(BYTES * ROW_LANES).div_ceil(LINE_BYTES) {
            prefetch(self.start.wrapping_add(offset + line * LINE_BYTES));
        }
    }

    /// Serves each vector of lanes that one access of the host can: loads that all lie within a vector's
    /// length from the first, and accesses to consecutive elements. Gives the other lanes.
    #[inline(always)]
    fn transfer_nearby<V: Vectors, const BYTES: usize, const STORES: bool>(
        self,
        each: &mut Moving<V>,
        active: u32,
    ) -> u32 {
        let mut unserved = 0;
        for first in vector_starts::<V>() {
            let active = active >> first & each.v.all();
            if active != 0 && !self.nearby::<V, BYTES, STORES>(each, first, active) {
                std::hint::cold_path();
                unserved |= active << first;
            }
        }
        unserved
    }

    #[inline(always)]
    fn nearby<V: Vectors, const BYTES: usize, const STORES: bool>(
        self,
        each: &mut Moving<V>,
        first: usize,
        active: u32,
    ) -> bool {
        if matches!(BYTES, 8 | 16) {
            let is_served =
                active == each.v.all() && self.consecutive::<V, BYTES, STORES>(each, first);
            if is_served || STORES {
                return is_served;
            }
        }
        let (v, bias, unbiased) = (each.v, each.bias, each.offsets());
        let (lane, length) = (
            active.trailing_zeros() as usize % V::WORDS,
            4 * V::WORDS as u32,
        );
        let (own, leader) = (v.load(&unbiased[first..]), unbiased[first + lane]);
        if STORES {
            let origin = leader.wrapping_sub(4 * lane as u32);
            let start = origin.wrapping_add(bias);
            let is_consecutive = v.equal(own, v.add(v.splat(origin), v.ramp(4))) & active == active;
            if !is_consecutive || u64::from(start) + u64::from(length) > self.writable.into() {
                return false;
            }
            // SAFETY: the vector ends within the window.
            unsafe {
                let (to, words) = (
                    self.start.add(start as usize),
                    v.load(&each.data(0)[first..]),
                );
                if active == v.all() {
                    to.cast::<V::Words>().write_unaligned(words)
                } else {
                    v.store_masked(active, words, to)
                }
            }
            return true;
        }
        // Consecutive lanes, lanes with one address and most mixtures of the two read within one vector.
        let (distances, start) = (v.sub(own, v.splat(leader)), leader.wrapping_add(bias));
        let near = if BYTES <= 4 { length - BYTES as u32 } else { 0 };
        let is_near = v.equal(v.and(distances, v.splat(!near)), v.splat(0)) & active == active;
        if !is_near || u64::from(start) + u64::from(length) > self.readable.into() {
            return false;
        }
        if BYTES > 4 {
            // SAFETY: the vector ends within the window, and is at least this long.
            let words = unsafe { self.read::<BYTES>(start) };
            for (word, &value) in words[..BYTES / 4].iter().enumerate() {
                each.put(word, first, active, v.splat(value));
            }
            return true;
        }
        // SAFETY: the vector ends within the window.
        let table = unsafe {
            self.start
                .add(start as usize)
                .cast::<V::Words>()
                .read_unaligned()
        };
        let mut words = v.permute(table, v.shift_right(distances, v.splat(2)));
        if BYTES < 4 {
            let shifts = v.shift_left(v.and(distances, v.splat(3)), v.splat(3));
            words = v.and(
                v.shift_right(words, shifts),
                v.splat(u32::MAX >> (32 - 8 * BYTES.min(4))),
            );
        }
        each.put(0, first, active, words);
        true
    }
}
