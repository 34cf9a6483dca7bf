//! A file of changes to device memory, by address: the data of a recording.
//!
//! It holds [`MAGIC`], the bytes of a unit (u64), a zstd frame for each stretch that has a changed unit, an [`Entry`]
//! for each frame, and their number (u64). A frame unpacks to a bit for each unit of its stretch, and then the units
//! whose bits are set. Numbers are little-endian.

mod pack;
mod read;
mod write;

pub use pack::Packer;
pub use read::Changes;
pub use write::{ChangesWriter, SharedBytes};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

const MAGIC: &[u8; 8] = b"offload1";
const HEADER_BYTES: u64 = 16;

/// A reader's pieces begin anywhere, so the stretch at each end of one is unpacked twice. Short ones keep that cheap.
const STRETCH_BYTES: usize = 128 << 10;

/// What counts as changed when one of its bytes has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Word = 8,
    Block = 4096,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    address: u64,
    bytes: u32,
    /// Where the frame lies in the file.
    offset: u64,
    frame_bytes: u32,
}

impl Entry {
    const BYTES: usize = 24;

    fn encode(&self) -> impl Iterator<Item = u8> {
        let lengths = u64::from(self.bytes) | u64::from(self.frame_bytes) << 32;
        [self.address, self.offset, lengths]
            .into_iter()
            .flat_map(u64::to_le_bytes)
    }

    fn decode(bytes: &[u8; Self::BYTES]) -> Self {
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        Self {
            address: word(0),
            offset: word(1),
            bytes: word(2) as u32,
            frame_bytes: (word(2) >> 32) as u32,
        }
    }

    fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes.into())
    }

    /// The same entry, once so many bytes have been put ahead of its frame.
    fn behind(&self, bytes: u64) -> Self {
        let offset = self.offset + bytes;
        Self { offset, ..*self }
    }
}

fn mask_bytes(stretch: usize, unit: usize) -> usize {
    stretch.div_ceil(unit).div_ceil(8)
}

/// Covers where each stretch goes. A frame has a checksum of its own, which a wrong place in the file fails too.
fn index_checksum(entries: &[Entry]) -> String {
    let words = entries.iter().flat_map(|it| [it.address, it.bytes.into()]);
    let bytes = Vec::from_iter(words.flat_map(u64::to_le_bytes));
    format!("{:032x}", XxHash3_128::oneshot(&bytes))
}

/// Packed stretches, in memory.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Frames {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl Frames {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn append(&mut self, next: &Self) {
        let length = self.bytes.len() as u64;
        (self.entries).extend(next.entries.iter().map(|entry| entry.behind(length)));
        self.bytes.extend(&next.bytes);
    }
}
