//! The stamps of one buffer.
//!
//! Each KiB is a block of equal cells, as large as the accesses so far allow, and each cell has as many slots for
//! stamps as any of them has needed. So 32 lanes that touch consecutive words share one stamp, and a byte that
//! is touched by itself gets its own.

use super::stamp::Stamp;
use crate::emulator::checks::race_evidence::inquiry::lock;
use crate::vectors::prefetch;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};

const BLOCK_BYTES: u64 = 1024;
/// Blocks are made this many at a time, when one of them is first touched.
const REGION_BLOCKS: u64 = 1024;
/// A block's first slots are not counted, so that threads seldom touch the shared count.
const FREE_SLOTS: usize = 16;
/// The bytes of slots allowed for each block of the buffers in use, and besides. With the blocks themselves and
/// their free slots, that is three times the buffers.
const ALLOWED_FOR_BLOCK: i64 = 2850;
const ALLOWED_ANYWAY: i64 = 32 << 20;

/// The bytes that the shadows of a dispatch may yet take.
pub struct Allowance(AtomicI64);

impl Allowance {
    pub fn new() -> Self {
        Self(AtomicI64::new(ALLOWED_ANYWAY))
    }

    pub fn add_buffer(&self, bytes: u64) {
        self.0
            .fetch_add((bytes / BLOCK_BYTES) as i64 * ALLOWED_FOR_BLOCK, Relaxed);
    }

    fn grow(&self, slots: usize, to: usize) -> bool {
        let more = ((to.max(FREE_SLOTS) - slots.max(FREE_SLOTS)) * size_of::<Stamp>()) as i64;
        let take = |left| Some(left - more).filter(|&left| left >= 0);
        more == 0 || self.0.fetch_update(Relaxed, Relaxed, take).is_ok()
    }
}

#[derive(Default)]
struct Block {
    /// `depth` slots for each cell. Empty until the block is touched.
    slots: Box<[Stamp]>,
    depth: u8,
    /// A cell has 2 to this power bytes.
    shift: u8,
}

impl Block {
    /// Makes cells smaller or deeper, if that is allowed.
    #[inline(never)]
    fn reshape(&mut self, shift: u8, depth: u8, allowance: &Allowance) -> bool {
        let (old_depth, new_depth) = (usize::from(self.depth), usize::from(depth));
        let count = (BLOCK_BYTES >> shift) as usize * new_depth;
        if !allowance.grow(self.slots.len(), count) {
            return false;
        }
        let mut slots: Box<[Stamp]> = vec![Stamp::NONE; count].into();
        if old_depth > 0 {
            for (cell, new) in slots.chunks_exact_mut(new_depth).enumerate() {
                let old = &self.slots[(cell >> (self.shift - shift)) * old_depth..];
                new.iter_mut()
                    .zip(&old[..old_depth])
                    .for_each(|(new, old)| *new = *old);
            }
        }
        *self = Self {
            slots,
            depth,
            shift,
        };
        true
    }

    #[inline(always)]
    fn cell(&mut self, number: u64) -> &mut [Stamp] {
        let depth = usize::from(self.depth);
        &mut self.slots[number as usize * depth..][..depth]
    }

    /// The numbers of the cells that hold any of `bytes`.
    #[inline(always)]
    fn cells(&self, bytes: &Range<u64>) -> Range<u64> {
        bytes.start >> self.shift..((bytes.end - 1) >> self.shift) + 1
    }
}

type Region = OnceLock<Box<[Mutex<Block>]>>;

pub struct Shadow {
    blocks: u64,
    regions: Box<[Region]>,
}

/// Keeps the last block that it visited locked. A thread has one at a time.
pub struct Cursor<'a> {
    shadow: &'a Shadow,
    locked: Option<(u64, MutexGuard<'a, Block>)>,
}

impl Shadow {
    pub fn new(bytes: u64) -> Self {
        let blocks = bytes.div_ceil(BLOCK_BYTES);
        let regions = (0..blocks.div_ceil(REGION_BLOCKS)).map(|_| OnceLock::new());
        Self {
            blocks,
            regions: regions.collect(),
        }
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor {
            shadow: self,
            locked: None,
        }
    }

    #[inline(always)]
    fn block(&self, number: u64) -> &Mutex<Block> {
        let first = number / REGION_BLOCKS * REGION_BLOCKS;
        let blocks = first..self.blocks.min(first + REGION_BLOCKS);
        let region = self.regions[(number / REGION_BLOCKS) as usize]
            .get_or_init(|| blocks.map(|_| Mutex::default()).collect());
        &region[(number - first) as usize]
    }
}

impl Cursor<'_> {
    /// Calls `visit` for each block that holds any of `bytes`, with the block's offset and those bytes within it.
    #[inline(always)]
    fn each_block(
        &mut self,
        bytes: Range<u64>,
        mut visit: impl FnMut(&mut Block, u64, Range<u64>),
    ) {
        let mut at = bytes.start;
        while at < bytes.end {
            let number = at / BLOCK_BYTES;
            // The old lock goes first, since another thread may take the two in the other order.
            self.locked.take_if(|(locked, _)| *locked != number);
            let (_, block) =
                (self.locked).get_or_insert_with(|| (number, lock(self.shadow.block(number))));
            let base = number * BLOCK_BYTES;
            visit(block, base, at - base..BLOCK_BYTES.min(bytes.end - base));
            at = base + BLOCK_BYTES;
        }
    }

    /// Asks for the stamps at `offset` ahead of their use, so that scattered lanes wait for memory together.
    #[inline(always)]
    pub fn prefetch(&mut self, offset: u64) {
        self.each_block(offset..offset + 1, |block, _, bytes| {
            let first = block.cells(&bytes).start as usize * usize::from(block.depth);
            prefetch(block.slots.as_ptr().wrapping_add(first).cast());
        });
    }

    pub fn inspect(&mut self, bytes: Range<u64>, mut visit: impl FnMut(Stamp)) {
        self.each_block(bytes, |block, _, bytes| {
            for cell in block.cells(&bytes) {
                block.cell(cell).iter().copied().for_each(&mut visit);
            }
        });
    }

    /// Calls `visit` with the bytes and the slots of each cell within `bytes`. It gives back a stamp for which it
    /// found no slot. False if the allowance ran out, and some stamp was dropped.
    #[inline(always)]
    pub fn update(
        &mut self,
        bytes: Range<u64>,
        allowance: &Allowance,
        mut visit: impl FnMut(Range<u64>, &mut [Stamp]) -> Option<Stamp>,
    ) -> bool {
        let mut is_recorded = true;
        self.each_block(
            bytes,
            #[inline(always)]
            |block, base, bytes| {
                let shift = (bytes.start | bytes.end).trailing_zeros() as u8;
                let fits = block.depth > 0 && block.shift <= shift
                    || block.reshape(shift, block.depth.max(1), allowance);
                is_recorded &= fits;
                let mut copy;
                for cell in block.cells(&bytes) {
                    let start = bytes.start.max(cell << block.shift);
                    let end = bytes.end.min((cell + 1) << block.shift);
                    let mut slots = block.cell(cell);
                    if !fits {
                        copy = slots.to_vec();
                        slots = &mut copy;
                    }
                    if let Some(stamp) = visit(base + start..base + end, slots).filter(|_| fits) {
                        let depth = block.depth;
                        match block.reshape(block.shift, depth + 1, allowance) {
                            true => block.cell(cell)[usize::from(depth)] = stamp,
                            false => is_recorded = false,
                        }
                    }
                }
            },
        );
        is_recorded
    }
}
