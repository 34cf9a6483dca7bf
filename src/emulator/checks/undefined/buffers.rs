//! Which bytes of the buffers that were given no contents have been written since.
//!
//! A device keeps this from launch to launch, and all host threads of a launch share it. It has a byte for each
//! word, in pages that cost nothing until they are touched.

use super::heap::Heap;
use super::memory::Shadow;
use super::origin::{Cause, Origin};
use crate::emulator::engine::checks::GlobalAccess;
use crate::emulator::engine::memory::{Arena, Pages};
use crate::emulator::engine::row::lanes;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

const WHOLE_WORD: u8 = 0b1111;

struct Buffer {
    label: String,
    addresses: Range<u64>,
    /// For each word, a bit for each byte that has been written. The order of the kernel's own accesses orders these.
    written: Pages,
}

impl Buffer {
    #[inline(always)]
    fn flags(&self, word: u64) -> Option<&AtomicU8> {
        let index = word.wrapping_sub(self.addresses.start / 4);
        self.written.atomic_bytes().get(index as usize)
    }

    #[inline(always)]
    fn overlaps(&self, addresses: &Range<u64>) -> bool {
        self.addresses.start < addresses.end && addresses.start < self.addresses.end
    }

    /// Marks those of the addresses that lie in its words.
    fn define(&self, addresses: Range<u64>) {
        let first = addresses.start.max(self.addresses.start) / 4;
        for word in first..addresses.end.min(self.addresses.end).div_ceil(4) {
            let is_inside = |byte: &u64| addresses.contains(&(4 * word + byte));
            let bytes = (0..4)
                .filter(is_inside)
                .fold(0, |all, byte| all | 1 << byte);
            self.flags(word).inspect(|flags| add(flags, bytes));
        }
    }
}

/// Neighbouring bytes may belong to other host threads.
#[inline(always)]
fn add(flags: &AtomicU8, bytes: u8) {
    if bytes == WHOLE_WORD {
        flags.store(WHOLE_WORD, Relaxed);
    } else if flags.load(Relaxed) & bytes != bytes {
        flags.fetch_or(bytes, Relaxed);
    }
}

/// A bit for each byte of the word that has any of `bits`.
fn bytes_with(bits: u32) -> u8 {
    (0..4).fold(0, |bytes, byte| {
        bytes | u8::from(bits >> (8 * byte) & 0xff != 0) << byte
    })
}

/// A clone shares the state of each buffer.
#[derive(Clone, Default)]
pub struct UnfilledBuffers {
    buffers: Vec<Arc<Buffer>>,
    heap: Arc<Heap>,
    follows_heap: bool,
    has_lost_heap: bool,
}

impl UnfilledBuffers {
    /// A clone for one dispatch. It follows the heap if each block there is one that the kernel has asked for.
    pub(super) fn for_dispatch(&self, follows_heap: bool) -> Self {
        Self {
            follows_heap: follows_heap && !self.has_lost_heap,
            ..self.clone()
        }
    }

    /// For a launch whose writes nothing will note. All that exists then counts as written.
    pub fn forget(&mut self) {
        self.buffers.clear();
        self.has_lost_heap = true;
    }

    /// Such an access has to be followed lane by lane.
    #[inline(always)]
    pub(super) fn is_in_heap(&self, access: &GlobalAccess) -> bool {
        let address = |lane| access.addresses.of(&access.half.rows, lane);
        self.follows_heap && lanes(access.active).map(address).any(Arena::holds)
    }

    /// False only if all these addresses hold something, whatever has happened.
    #[inline(always)]
    pub(super) fn follow_any(&self, addresses: &Range<u64>) -> bool {
        let ends = [addresses.start, addresses.end - 1];
        self.overlap(addresses) || self.follows_heap && ends.into_iter().any(Arena::holds)
    }

    fn heap(&self) -> Option<&Heap> {
        self.follows_heap.then_some(&self.heap)
    }

    /// From now on, these addresses hold nothing until they are written.
    pub fn add(&mut self, addresses: Range<u64>, label: &str) -> std::io::Result<()> {
        self.remove(addresses.start);
        if addresses.is_empty() {
            return Ok(());
        }
        let Range { start, end } = addresses;
        let buffer = Buffer {
            label: label.to_owned(),
            addresses,
            written: Pages::new((end.div_ceil(4) - start / 4) as usize)?,
        };
        // Its first and last word may have bytes of something else.
        buffer.define(start / 4 * 4..start);
        buffer.define(end..end.next_multiple_of(4));
        self.buffers.push(Arc::new(buffer));
        Ok(())
    }

    /// Forgets the buffer that starts at `address`, if there is one.
    pub fn remove(&mut self, address: u64) {
        self.buffers
            .retain(|buffer| buffer.addresses.start != address);
    }

    /// Notes a write by the host.
    pub fn define(&self, addresses: Range<u64>) {
        let touched = self.buffers.iter().filter(|it| it.overlaps(&addresses));
        touched.for_each(|buffer| buffer.define(addresses.clone()));
    }

    /// The label of the buffer that holds an address, and the offset in it.
    pub(super) fn locate(&self, address: u64) -> Option<(&str, u64)> {
        let buffer = self
            .buffers
            .iter()
            .find(|it| it.addresses.contains(&address))?;
        Some((&buffer.label, address - buffer.addresses.start))
    }

    #[inline(always)]
    fn flags(&self, word: u64) -> Option<&AtomicU8> {
        self.buffers.iter().find_map(|buffer| buffer.flags(word))
    }

    #[inline(always)]
    pub(super) fn overlap(&self, addresses: &Range<u64>) -> bool {
        self.buffers.iter().any(|buffer| buffer.overlaps(addresses))
    }

    /// Calls `see` with the flags of each word that an access touches here, and with the mask of its bytes.
    #[inline(always)]
    fn each_word(&self, access: &GlobalAccess, mut see: impl FnMut(&AtomicU8, u8)) {
        if self.buffers.is_empty() {
            return;
        }
        let (addresses, rows, bytes) = (access.addresses, &access.half.rows, access.op.bytes);
        let reach = access.run.clone().unwrap_or_else(|| {
            let high = &rows[usize::from(addresses.high)];
            let base = addresses.base.wrapping_add(u64::from(high[0]) << 32);
            match high.iter().fold(0, |stray, word| stray | word ^ high[0]) {
                0 => base..base.saturating_add((1 << 32) + u64::from(bytes)),
                _ => 0..u64::MAX,
            }
        });
        for buffer in self.buffers.iter().filter(|buffer| buffer.overlaps(&reach)) {
            let (flags, start) = (
                buffer.written.atomic_bytes(),
                buffer.addresses.start / 4 * 4,
            );
            let from = |offset: u64| flags.get(offset as usize / 4..).unwrap_or_default();
            if let Some(run) = &access.run
                && (run.start | run.end).is_multiple_of(4)
                && let count = run.end.wrapping_sub(run.start) as usize / 4
                && let Some(words) = from(run.start.wrapping_sub(start)).get(..count)
            {
                words.iter().for_each(|word| see(word, WHOLE_WORD));
                continue;
            }
            for lane in lanes(access.active) {
                let offset = addresses.of(rows, lane).wrapping_sub(start);
                let mut touched = ((1u32 << bytes) - 1) << (offset % 4);
                for word in from(offset) {
                    see(word, touched as u8 & WHOLE_WORD);
                    touched >>= 4;
                    if touched == 0 {
                        break;
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn is_defined(&self, access: &GlobalAccess) -> bool {
        let mut missing = 0;
        self.each_word(access, |flags, bytes| {
            missing |= bytes & !flags.load(Relaxed)
        });
        missing == 0
    }

    /// Notes a store of defined data.
    #[inline(always)]
    pub(super) fn define_stored(&self, access: &GlobalAccess) {
        self.each_word(access, add);
    }
}

/// All other global memory is defined, whatever is stored to it.
impl Shadow for UnfilledBuffers {
    fn cause(&self) -> Cause {
        Cause::Global
    }

    fn undefined(&self, _: usize, word: u64) -> u32 {
        let in_heap = || self.heap()?.with_flags(word, |flags| *flags);
        let written = self.flags(word).map(|it| it.load(Relaxed));
        let written = written.or_else(in_heap).unwrap_or(WHOLE_WORD);
        u32::from_le_bytes([0, 1, 2, 3].map(|byte| (written >> byte & 1).wrapping_sub(1)))
    }

    fn origin(&self, _: usize, _: u64) -> Origin {
        Origin::default()
    }

    /// A byte counts as written if any of its bits is defined.
    fn set(&mut self, _: usize, word: u64, written: u32, undefined: u32, _: Origin) {
        let defined = bytes_with(written & !undefined);
        let Some(flags) = self.flags(word) else {
            let change = |flags: &mut u8| *flags = *flags & !bytes_with(written) | defined;
            self.heap().and_then(|heap| heap.with_flags(word, change));
            return;
        };
        add(flags, defined);
        if let lost @ 1.. = bytes_with(written) & !defined {
            flags.fetch_and(!lost, Relaxed);
        }
    }
}
