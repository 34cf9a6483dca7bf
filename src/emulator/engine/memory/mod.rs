//! Memory as a kernel sees it: guest addresses, never host pointers.

mod address_space;
mod arena;
mod mapping;
pub mod owner;
mod view;
mod window;

pub use address_space::{AddressSpace, Part};
pub use arena::Arena;
pub use mapping::{Mapping, Pages};
pub use view::View;
pub use window::{Batch, Move, Offsets, Window};

/// Flat addresses from here on, for 4 GiB, are the group's shared memory.
pub const SHARED_APERTURE: u64 = 1 << 48;
/// Flat addresses from here on, for 4 GiB, are the thread's private memory.
pub const PRIVATE_APERTURE: u64 = 2 << 48;

pub trait Memory: Sync {
    /// The allocation that holds `address`. Answers are kept until the dispatch ends.
    fn mapping(&self, address: u64) -> Option<Mapping<'_>>;

    /// True where the host, too, reads and writes during a dispatch. No race is looked for there.
    fn belongs_to_host(&self, _address: u64) -> bool {
        false
    }

    /// Where a kernel's `malloc` gets its blocks.
    fn arena(&self) -> Option<&Arena> {
        None
    }

    /// The allocation that a stray `address` was probably meant for, to name in a finding.
    fn nearest(&self, _address: u64) -> Option<Allocation> {
        None
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub label: String,
    pub address: u64,
    pub bytes: u64,
}

/// Copies what lies at `address` in one allocation, and says how many bytes there were.
pub fn read_available(memory: &dyn Memory, address: u64, buffer: &mut [u8]) -> usize {
    let mapping = memory.mapping(address);
    mapping.map_or(0, |mapping| mapping.read_available(address, buffer))
}

/// A group's shared memory.
pub struct SharedMemory {
    /// Padded to whole words.
    pub bytes: Vec<u8>,
    pub allowed: u32,
    pub static_bytes: u32,
}

impl SharedMemory {
    #[inline(always)]
    pub fn window(&mut self) -> Window<'_> {
        Window::of_bytes(&mut self.bytes[..self.allowed as usize])
    }

    pub fn new(bytes: u32, static_bytes: u32) -> Self {
        Self {
            bytes: vec![0; bytes.next_multiple_of(4) as usize],
            allowed: bytes,
            static_bytes: static_bytes.min(bytes),
        }
    }
}
