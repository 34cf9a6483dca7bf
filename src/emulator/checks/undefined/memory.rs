//! What the shadows of all kinds of memory have in common.

use super::origin::{Cause, Origin};

/// A struct's padding shares an aligned block of at most this many words with a member.
const PADDED_WORDS: u64 = 4;

/// How far a struct's unused end, such as a union's, is taken to reach.
const UNUSED_WORDS: u64 = 64;

/// The undefined bits of one kind of memory, by aligned words.
pub trait Shadow {
    /// What a read of its unwritten bits is.
    fn cause(&self) -> Cause;

    fn undefined(&self, thread: usize, word: u64) -> u32;

    /// For a word with undefined bits.
    fn origin(&self, thread: usize, word: u64) -> Origin;

    /// Sets the state of the bits of `written`, which are whole bytes.
    fn set(&mut self, thread: usize, word: u64, written: u32, undefined: u32, origin: Origin);

    /// The undefined bits of up to four bytes at any address.
    fn read(&self, thread: usize, address: u64, bytes: u32) -> u32 {
        let wanted = byte_mask(bytes) << (address % 4 * 8);
        let mut both = u64::from(self.undefined(thread, address / 4));
        if wanted >> 32 != 0 {
            both |= u64::from(self.undefined(thread, address / 4 + 1)) << 32;
        }
        ((both & wanted) >> (address % 4 * 8)) as u32
    }

    /// The origin of the undefined bits that [`Self::read`] gave to the instruction at `pc`.
    fn origin_of_read(&self, thread: usize, address: u64, undefined: u32, pc: u64) -> Origin {
        let first = address.wrapping_add((undefined.trailing_zeros() / 8).into());
        let origin = (self.origin(thread, first / 4)).or_read(self.cause(), first, thread, pc);
        let block = first / 4 / PADDED_WORDS * PADDED_WORDS;
        let is_beside_data =
            || (block..block + PADDED_WORDS).any(|word| self.undefined(thread, word) != u32::MAX);
        Origin {
            may_be_padding: origin.may_be_padding || is_beside_data(),
            ..origin
        }
    }

    /// True if the place that a read found unwritten lies shortly after something that is written.
    fn follows_data(&self, read: &Origin) -> bool {
        let word = read.location / 4;
        let mut before = (word.saturating_sub(UNUSED_WORDS)..word).rev();
        before.any(|word| self.undefined(read.thread.into(), word) != u32::MAX)
    }

    /// Sets the state of up to four bytes at any address.
    fn write(&mut self, thread: usize, address: u64, bytes: u32, undefined: u32, origin: Origin) {
        let written = byte_mask(bytes) << (address % 4 * 8);
        let undefined = u64::from(undefined) << (address % 4 * 8) & written;
        for (word, shift) in [(address / 4, 0), (address / 4 + 1, 32)] {
            if let written @ 1.. = (written >> shift) as u32 {
                self.set(thread, word, written, (undefined >> shift) as u32, origin);
            }
        }
    }
}

/// The bits of the first word of an access of this many bytes.
pub fn byte_mask(bytes: u32) -> u64 {
    (1 << (8 * bytes.min(4))) - 1
}
