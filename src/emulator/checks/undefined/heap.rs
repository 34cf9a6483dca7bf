//! Which bytes of the blocks from `malloc` have been written. Their addresses are never reused.

use crate::emulator::checks::race_evidence::inquiry::lock;
use crate::emulator::engine::memory::Arena;
use foldhash::HashMap;
use std::sync::Mutex;

/// Most blocks are small, and they lie far apart.
const PAGE_WORDS: u64 = 32;

/// For each word, a bit for each byte.
#[derive(Default)]
pub struct Heap(Mutex<HashMap<u64, [u8; PAGE_WORDS as usize]>>);

impl Heap {
    /// Lets `change` see the bits of a word, if it lies in the heap.
    pub fn with_flags<T>(&self, word: u64, change: impl FnOnce(&mut u8) -> T) -> Option<T> {
        Arena::holds(4 * word).then(|| {
            let mut pages = lock(&self.0);
            change(&mut pages.entry(word / PAGE_WORDS).or_default()[(word % PAGE_WORDS) as usize])
        })
    }
}
