//! Which bits of shared and private memory are undefined.

use super::memory::{Shadow, byte_mask};
use super::origin::{Cause, Origin};
use crate::emulator::engine::checks::SharedAccess;
use crate::emulator::engine::row::{ROW_LANES, Row, lanes};
use std::ops::Range;

/// Variables lie apart, so each needs its own range of defined words.
const MAX_RANGES: usize = 8;

pub type SharedShadow = OnChip<1>;
/// That of 32 threads, whose words are interleaved.
pub type PrivateShadow = OnChip<ROW_LANES>;

/// Where up to 32 lanes are in shared or private memory.
pub struct Footprint<'a> {
    pub active: u32,
    pub offsets: &'a Row,
    pub bytes: u32,
    pub span: &'a Range<u32>,
    /// True only if the lanes form a [run](Row::run).
    pub is_run: bool,
}

impl<'a> Footprint<'a> {
    #[inline(always)]
    pub fn of_shared(access: &'a SharedAccess) -> Self {
        Self {
            active: access.active,
            offsets: access.offsets,
            bytes: access.op.bytes,
            span: &access.span,
            is_run: access.is_run,
        }
    }

    /// True if no lane's part of a word runs on into the next word.
    #[inline(always)]
    fn is_aligned(&self) -> bool {
        self.offsets.iter().fold(0, |all, offset| all | offset) & (self.bytes.min(4) - 1) == 0
    }
}

/// `COPIES` is how many threads have words of their own.
#[derive(Clone, Default)]
pub struct OnChip<const COPIES: usize> {
    /// The undefined bits of each word. It grows as it is written, and all bits beyond it are undefined.
    undefined: Vec<u32>,
    /// Empty until something undefined is stored.
    origins: Vec<Origin>,
    /// Indices of words that are all defined. Most kernels soon have each array that they use in one of these.
    defined: Vec<Range<usize>>,
}

impl<const COPIES: usize> OnChip<COPIES> {
    pub fn start_group(&mut self) {
        self.undefined.clear();
        self.origins.clear();
        self.defined.clear();
    }

    /// For a group that has just started.
    pub fn define_first(&mut self, words: usize) {
        self.undefined.resize(words, 0);
    }

    #[inline(always)]
    fn index(thread: usize, word: usize) -> usize {
        word * COPIES + thread % COPIES
    }

    /// Those of every thread's words in the span.
    #[inline(always)]
    fn indices(span: &Range<u32>) -> Range<usize> {
        span.start as usize / 4 * COPIES..span.end.div_ceil(4) as usize * COPIES
    }

    /// True if the lanes touch every byte of those words, as a row of a tile or a spill does.
    #[inline(always)]
    fn is_solid(at: &Footprint) -> bool {
        let is_uniform = at.active == u32::MAX && at.span.len() == at.bytes as usize;
        (at.span.start | at.span.end).is_multiple_of(4) && (is_uniform || COPIES == 1 && at.is_run)
    }

    /// True only if the whole span is defined. It is much quicker than [`Self::is_defined`].
    #[inline(always)]
    pub fn is_known_defined(&self, span: &Range<u32>) -> bool {
        let Range { start, end } = Self::indices(span);
        (self.defined.iter()).any(|it| it.start <= start && end <= it.end)
    }

    /// Makes the range of defined words around `seed` as long as it can be. A new one may displace the shortest.
    #[inline(always)]
    fn extend_defined(&mut self, seed: usize) {
        const CHUNK: usize = 16;
        let (words, ranges) = (&self.undefined, &mut self.defined);
        let known = (ranges.iter()).position(|it| (it.start..=it.end).contains(&seed));
        let Range { mut start, mut end } = known.map_or(seed..seed, |at| ranges[at].clone());
        while (words[end..].first_chunk::<CHUNK>()).is_some_and(|chunk| union(chunk) == 0) {
            end += CHUNK;
        }
        end += words[end..].iter().take_while(|&&word| word == 0).count();
        start -= words[..start]
            .iter()
            .rev()
            .take_while(|&&word| word == 0)
            .count();
        let shortest = || (0..MAX_RANGES).min_by_key(|&at| ranges[at].len());
        match known.or_else(|| (ranges.len() == MAX_RANGES).then(shortest)?) {
            Some(at) => ranges[at] = start..end,
            None => ranges.push(start..end),
        }
    }

    /// As [`Self::is_known_defined`], once that has been brought up to date.
    #[inline(always)]
    pub fn is_all_defined(&mut self, span: &Range<u32>) -> bool {
        let indices = Self::indices(span);
        let has_defined = |index: usize| self.undefined.get(index) == Some(&0);
        has_defined(indices.start) && has_defined(indices.end - 1) && {
            self.extend_defined(indices.start);
            self.is_known_defined(span)
        }
    }

    /// True only if the lanes touch no undefined bit. It may be false for a defined part of a word.
    #[inline(always)]
    pub fn is_defined(&mut self, at: &Footprint) -> bool {
        let indices = Self::indices(at.span);
        if indices.end > self.undefined.len() {
            return false;
        }
        if self.is_all_defined(at.span) {
            return true;
        }
        if Self::is_solid(at) {
            return union(&self.undefined[indices]) == 0;
        }
        // The first byte of each word that is moved, and the last byte, cover every word that is touched.
        let (last, mut any) = ((!at.is_aligned()).then_some(at.bytes - 1), 0);
        for skipped in (0..at.bytes).step_by(4).chain(last) {
            for lane in lanes(at.active) {
                any |= self.undefined[Self::index(lane, (at.offsets[lane] + skipped) as usize / 4)];
            }
        }
        any == 0
    }

    /// Notes a store of defined data.
    #[inline(always)]
    pub fn define(&mut self, at: &Footprint) {
        let indices = Self::indices(at.span);
        self.reserve(indices.end);
        if Self::is_solid(at) {
            return self.undefined[indices].fill(0);
        }
        let (is_aligned, written) = (at.is_aligned(), byte_mask(at.bytes) as u32);
        for skipped in (0..at.bytes).step_by(4) {
            for lane in lanes(at.active) {
                let offset = at.offsets[lane] + skipped;
                if is_aligned {
                    let index = Self::index(lane, offset as usize / 4);
                    self.undefined[index] &= !(written << (offset % 4 * 8));
                } else {
                    self.write(lane, offset.into(), at.bytes, 0, Origin::default());
                }
            }
        }
    }

    #[inline(always)]
    fn reserve(&mut self, end: usize) {
        if self.undefined.len() < end {
            self.undefined.resize(end, u32::MAX);
        }
    }
}

#[inline(always)]
fn union(words: &[u32]) -> u32 {
    words.iter().fold(0, |any, word| any | word)
}

impl<const COPIES: usize> Shadow for OnChip<COPIES> {
    fn cause(&self) -> Cause {
        if COPIES == 1 {
            Cause::Shared
        } else {
            Cause::Private
        }
    }

    fn undefined(&self, thread: usize, word: u64) -> u32 {
        let found = self.undefined.get(Self::index(thread, word as usize));
        found.copied().unwrap_or(u32::MAX)
    }

    fn origin(&self, thread: usize, word: u64) -> Origin {
        let found = self.origins.get(Self::index(thread, word as usize));
        found.copied().unwrap_or_default()
    }

    fn set(&mut self, thread: usize, word: u64, written: u32, undefined: u32, origin: Origin) {
        let index = Self::index(thread, word as usize);
        self.reserve(index + 1);
        self.undefined[index] = self.undefined[index] & !written | undefined;
        if undefined != 0 {
            for range in self.defined.iter_mut().filter(|it| it.contains(&index)) {
                range.end = index;
            }
            if self.origins.len() <= index {
                self.origins.resize(index + 1, Origin::default());
            }
            self.origins[index] = origin;
        }
    }
}
