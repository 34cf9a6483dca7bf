//! Host memory that many threads read and write at once.
//!
//! Every access is atomic. Loads acquire and stores release, which costs nothing on x86-64 and gives
//! other hosts the order that a GPU's waits would.
//!
//! Atomics of 8, 32 and 64 bits overlay the same bytes. Rust leaves racing accesses of different sizes
//! undefined, so for a kernel that races this rests on the processor: it gets mixed values, and no
//! address is ever computed from them without a bounds check.

#![allow(unsafe_code)]

use super::Window;
use crate::emulator::engine::row::UNWRITTEN;
use memmap2::{Advice, MmapMut, MmapRaw};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// A range of guest addresses and the host memory behind it. The default is empty.
#[derive(Clone, Copy, Default)]
pub struct Mapping<'a> {
    start: u64,
    bytes: &'a [AtomicU8],
    /// The guest address of `words` and `pairs`: the first that is a multiple of 8.
    aligned_start: u64,
    words: &'a [AtomicU32],
    pairs: &'a [AtomicU64],
    writable: bool,
}

/// What one lane moves, in as many words as it takes.
pub type Words = [u32; 4];

impl<'a> Mapping<'a> {
    /// # Safety
    ///
    /// `host` must be valid for reads of `bytes` bytes throughout `'a`, and for writes if
    /// `writable`. No Rust reference other than to atomics may cover them meanwhile.
    ///
    /// # Panics
    ///
    /// If `start` and `host` differ modulo 8.
    pub unsafe fn new(start: u64, host: *mut u8, bytes: u64, writable: bool) -> Self {
        assert_eq!(start % 8, host.addr() as u64 % 8);
        // SAFETY: the caller vouches for the range, and any bits are a valid atomic integer.
        let (bytes, (head, pairs, _), (_, words, _)) = unsafe {
            let bytes = std::slice::from_raw_parts(host.cast::<AtomicU8>(), bytes as usize);
            let pairs = bytes.align_to::<AtomicU64>();
            (bytes, pairs, bytes[pairs.0.len()..].align_to::<AtomicU32>())
        };
        Self {
            start,
            bytes,
            aligned_start: start + head.len() as u64,
            words,
            pairs,
            writable,
        }
    }

    #[inline(always)]
    pub(crate) fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes.len() as u64
    }

    pub(crate) fn addresses(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.writable
    }

    /// The part that `base` plus 32 bits can reach, and what to add to those 32 bits to get an offset in it.
    #[inline(always)]
    pub(crate) fn window(&self, base: u64) -> (Window<'a>, u32) {
        let (skipped, before) = (
            base.saturating_sub(self.start),
            self.start.saturating_sub(base),
        );
        let part = self.bytes.get(skipped as usize..).unwrap_or_default();
        let bytes = (part.len() as u64).min((1u64 << 32).saturating_sub(before));
        // SAFETY: the range lies in this mapping, whose atomics may be written through a shared reference.
        let window = unsafe { Window::new(part.as_ptr().cast_mut().cast(), bytes, self.writable) };
        (window.far(), (before as u32).wrapping_neg())
    }

    #[inline(always)]
    fn bytes_from(&self, address: u64) -> Option<&'a [AtomicU8]> {
        self.bytes.get(address.wrapping_sub(self.start) as usize..)
    }

    /// Rotating makes the index of an unaligned address huge, so one comparison checks both.
    #[inline(always)]
    fn index(&self, address: u64, element_bytes: u32) -> usize {
        let offset = address.wrapping_sub(self.aligned_start);
        offset.rotate_right(element_bytes.ilog2()) as usize
    }

    #[inline(always)]
    pub(crate) fn words_at(&self, address: u64, count: usize) -> Option<&'a [AtomicU32]> {
        let first = self.index(address, 4);
        if count == 1 {
            return self.words.get(first).map(std::slice::from_ref);
        }
        self.words.get(first..)?.get(..count)
    }

    /// `None` unless all the bytes are inside. An aligned load of up to 8 bytes is indivisible.
    #[inline(always)]
    pub(crate) fn load(&self, address: u64, bytes: usize) -> Option<Words> {
        let mut value = [0; 4];
        if bytes == 8
            && let Some(pair) = self.pairs.get(self.index(address, 8))
        {
            let pair = pair.load(Acquire);
            value = [pair as u32, (pair >> 32) as u32, 0, 0];
        } else if bytes >= 4
            && let Some(words) = self.words_at(address, bytes / 4)
        {
            for index in 0..bytes / 4 {
                value[index] = words[index].load(Acquire);
            }
        } else {
            for (index, byte) in self.bytes_from(address)?.get(..bytes)?.iter().enumerate() {
                value[index / 4] |= u32::from(byte.load(Acquire)) << (index % 4 * 8);
            }
        }
        Some(value)
    }

    /// `None`, with nothing stored, unless all the bytes are inside and writable.
    #[inline(always)]
    pub(crate) fn store(&self, address: u64, bytes: usize, value: Words) -> Option<()> {
        if !self.writable {
            return None;
        }
        if bytes == 8
            && let Some(pair) = self.pairs.get(self.index(address, 8))
        {
            pair.store(u64::from(value[0]) | u64::from(value[1]) << 32, Release);
        } else if bytes >= 4
            && let Some(words) = self.words_at(address, bytes / 4)
        {
            for index in 0..bytes / 4 {
                words[index].store(value[index], Release);
            }
        } else {
            for (index, byte) in self.bytes_from(address)?.get(..bytes)?.iter().enumerate() {
                byte.store((value[index / 4] >> (index % 4 * 8)) as u8, Release);
            }
        }
        Some(())
    }

    /// Replaces an aligned word or pair atomically, and gives its old value and whether it changed.
    #[inline(always)]
    pub(crate) fn update(
        &self,
        address: u64,
        wide: bool,
        mut function: impl FnMut(u64) -> u64,
    ) -> Option<(u64, bool)> {
        if !self.writable {
            return None;
        }
        let outcome = if wide {
            let changed = |old| Some(function(old)).filter(|&new| new != old);
            let pair = self.pairs.get(self.index(address, 8))?;
            pair.fetch_update(SeqCst, SeqCst, changed)
        } else {
            let changed = |old: u32| Some(function(old.into()) as u32).filter(|&new| new != old);
            let word = self.words.get(self.index(address, 4))?;
            let outcome = word.fetch_update(SeqCst, SeqCst, changed);
            outcome.map(u64::from).map_err(u64::from)
        };
        Some(outcome.map_or_else(|old| (old, false), |old| (old, true)))
    }

    /// As [`Self::update`], for a word of which only the first bytes are inside.
    pub(crate) fn update_tail(
        &self,
        address: u64,
        function: impl Fn(u64) -> u64,
    ) -> Option<(u64, bool)> {
        static TAILS: Mutex<()> = Mutex::new(());
        let tail = self
            .bytes_from(address)
            .filter(|tail| (1..4).contains(&tail.len()))?;
        let _alone = TAILS.lock();
        let mut old = [0; 8];
        old[..4].fill(UNWRITTEN);
        self.read_available(address, &mut old);
        let (new, mut changed) = (function(u64::from_le_bytes(old)).to_le_bytes(), false);
        for (index, byte) in tail.iter().enumerate() {
            if new[index] != old[index] && self.writable {
                byte.store(new[index], SeqCst);
                changed = true;
            }
        }
        Some((u64::from_le_bytes(old), changed))
    }

    /// Copies as much as lies between `address` and the end, and says how much that was.
    pub(crate) fn read_available(&self, address: u64, buffer: &mut [u8]) -> usize {
        let rest = self.bytes_from(address).unwrap_or_default();
        for (to, from) in buffer.iter_mut().zip(rest) {
            *to = from.load(Acquire);
        }
        buffer.len().min(rest.len())
    }
}

/// Zeroed host memory that costs nothing until it is touched.
pub struct Pages(MmapRaw);

impl Pages {
    pub fn new(bytes: usize) -> std::io::Result<Self> {
        let map = MmapMut::map_anon(bytes)?;
        // Huge pages make the first touch six times cheaper. A kernel that lacks them says no, which is fine.
        let _ = map.advise(Advice::HugePage);
        Ok(Self(map.into()))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the map is ours alone, and every `Mapping` of it borrows `self`.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len()) }
    }

    #[inline(always)]
    pub fn atomic_bytes(&self) -> &[AtomicU8] {
        // SAFETY: any bits are a valid atomic integer, and `bytes_mut` cannot be called during the borrow.
        unsafe { std::slice::from_raw_parts(self.0.as_mut_ptr().cast(), self.0.len()) }
    }

    /// Part of the pages, where their first byte has the guest address `base`.
    pub fn mapping(&self, base: u64, range: Range<usize>, writable: bool) -> Mapping<'_> {
        assert!(range.start <= range.end && range.end <= self.len());
        // SAFETY: the range lies in the map, and `bytes_mut` cannot be called during the borrow.
        unsafe {
            let host = self.0.as_mut_ptr().add(range.start);
            Mapping::new(
                base + range.start as u64,
                host,
                range.len() as u64,
                writable,
            )
        }
    }
}
