//! The host's part of `malloc`. AMD's device libraries ask for large blocks one by one, and cut small ones from slabs.

use super::memory::Memory;
use super::stop::{Served, refused};
use anyhow::Result;
use std::collections::HashMap;

const SLAB_BYTES: u64 = 2 << 20;
const TABLE_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct Heap {
    /// Each block's size, by its address.
    blocks: HashMap<u64, u64>,
    /// The sum of those sizes.
    bytes: u64,
    /// Where HIP's allocator keeps track of its slabs.
    table: Option<u64>,
    pub usage: Usage,
}

/// What kernels have asked of a heap.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub has_blocks: bool,
    pub has_slabs: bool,
    /// True if a library in the kernel has asked, which may keep its own records in a block.
    pub is_by_library: bool,
}

impl Heap {
    /// 0 if there is no room.
    pub fn allocate(&mut self, memory: &dyn Memory, bytes: u64) -> u64 {
        let address = self.allocate_within(memory, bytes, u64::MAX);
        self.usage.is_by_library = true;
        self.usage.has_slabs |= address != 0 && bytes == SLAB_BYTES;
        address
    }

    /// For a `malloc` that asks the host for every block, and whose heap has `limit` bytes.
    pub fn allocate_within(&mut self, memory: &dyn Memory, bytes: u64, limit: u64) -> u64 {
        if bytes > limit.saturating_sub(self.bytes) {
            return 0;
        }
        let Ok(address) = memory.allocate(bytes.max(1), &format!("malloc({bytes})")) else {
            return 0;
        };
        self.blocks.insert(address, bytes);
        self.bytes += bytes;
        self.usage.has_blocks = true;
        address
    }

    pub fn free(&mut self, memory: &dyn Memory, address: u64) -> Served {
        if let Some(bytes) = self.blocks.remove(&address) {
            self.bytes -= bytes;
            memory.free(address);
        } else if address != 0 {
            return refused(format!(
                "the kernel called free on address {address:#x}, which malloc did not give or which is freed already"
            ));
        }
        Ok(())
    }

    /// The value of `hidden_heap_v1`. A new table's contents are added to `writes`.
    pub fn table(&mut self, memory: &dyn Memory, writes: &mut Vec<(u64, Vec<u8>)>) -> Result<u64> {
        if let Some(table) = self.table {
            return Ok(table);
        }
        let table = memory.allocate(TABLE_BYTES as u64, "the table of malloc")?;
        writes.push((table, empty_table()));
        Ok(*self.table.insert(table))
    }

    pub fn clear(&mut self, memory: &dyn Memory) {
        let Self { blocks, table, .. } = std::mem::take(self);
        for address in blocks.into_keys().chain(table) {
            memory.free(address);
        }
    }
}

/// As `__ockl_dm_init_v1` leaves it, with no first slabs: for each size of block, room to record 256 slabs.
fn empty_table() -> Vec<u8> {
    const SIZES: usize = 16;
    /// Each counter has a cache line to itself, and these come after two other arrays of them.
    const LINE: usize = 128;

    let mut table = vec![0; TABLE_BYTES];
    for counter in table.chunks_mut(LINE).skip(2 * SIZES).take(SIZES) {
        counter[..4].copy_from_slice(&256u32.to_le_bytes());
    }
    table
}
