//! The emulator's own global memory.

use super::mapping::Pages;
use super::{Allocation, Arena, Mapping, Memory};
use crate::fail;
use crate::text::binary_size;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::ops::Range;

/// Allocations lie at least this far apart, so that no 32-bit index into words reaches a neighbour.
const GAP: u64 = 1 << 34;
const FIRST_ADDRESS: u64 = 1 << 40;
/// gfx12 sign-extends its program counter from 48 bits.
const END_ADDRESS: u64 = 1 << 47;

struct Owned {
    label: String,
    pages: Pages,
    parts: Vec<Part>,
}

/// A part of an allocation that a kernel may reach.
pub struct Part {
    pub range: Range<usize>,
    pub is_writable: bool,
    /// Set if findings should name it as a buffer of its own.
    pub label: Option<String>,
}

impl Part {
    pub fn new(range: Range<usize>, is_writable: bool) -> Self {
        Self {
            range,
            is_writable,
            label: None,
        }
    }
}

impl Owned {
    fn bytes(&self) -> u64 {
        self.pages.len() as u64
    }
}

pub struct AddressSpace {
    allocations: BTreeMap<u64, Owned>,
    capacity: u64,
    pub arena: Arena,
}

impl AddressSpace {
    /// A space that refuses to hold more than `capacity` bytes at once.
    pub fn new(capacity: u64) -> Self {
        Self {
            allocations: BTreeMap::new(),
            capacity,
            arena: Arena::new(capacity / 2),
        }
    }

    /// Zeroed, writable memory, which costs nothing until it is touched.
    pub fn allocate(&mut self, bytes: u64, label: &str) -> Result<u64> {
        self.allocate_in_parts(bytes, label, vec![Part::new(0..bytes as usize, true)])
    }

    /// As [`Self::allocate`], but a kernel may reach only `parts`.
    pub fn allocate_in_parts(&mut self, bytes: u64, label: &str, parts: Vec<Part>) -> Result<u64> {
        let mut address = FIRST_ADDRESS;
        for (&start, owned) in &self.allocations {
            if address + bytes.min(END_ADDRESS) + GAP <= start {
                break;
            }
            address = address.max((start + owned.bytes()).next_multiple_of(GAP) + GAP);
        }
        self.insert(address, bytes, label, parts)?;
        Ok(address)
    }

    /// As [`Self::allocate`], however near to others that is. False if the addresses are taken or no guest's, or
    /// if a word of them would not be one of the host's.
    pub fn allocate_at(&mut self, address: u64, bytes: u64, label: &str) -> Result<bool> {
        let end = address.saturating_add(bytes);
        let before = self.allocations.range(..end).next_back();
        let is_free = (GAP / 4..END_ADDRESS).contains(&address)
            && address.is_multiple_of(8)
            && end <= END_ADDRESS
            && before.is_none_or(|(start, owned)| start + owned.bytes() <= address);
        if is_free {
            self.insert(
                address,
                bytes,
                label,
                vec![Part::new(0..bytes as usize, true)],
            )?;
        }
        Ok(is_free)
    }

    fn insert(&mut self, address: u64, bytes: u64, label: &str, parts: Vec<Part>) -> Result<()> {
        let used: u64 = self.allocations.values().map(Owned::bytes).sum();
        let free = self.capacity - used;
        let asked = format!("`{label}` needs {}", binary_size(bytes));
        if bytes > free {
            fail!(
                Refused,
                "{asked}, and the emulator has {} left of this machine's {}; use smaller buffers",
                binary_size(free),
                binary_size(self.capacity)
            );
        }
        if address + bytes > END_ADDRESS {
            let count = self.allocations.len();
            fail!(
                Refused,
                "{asked}, and the emulator holds no more than {count} buffers at once"
            );
        }
        let pages = match Pages::new(bytes as usize) {
            Ok(pages) => pages,
            Err(error) => fail!(
                Refused,
                "{asked}, which this machine would not give: {error}"
            ),
        };
        let label = label.to_owned();
        self.allocations.insert(
            address,
            Owned {
                label,
                pages,
                parts,
            },
        );
        Ok(())
    }

    pub fn free(&mut self, address: u64) {
        self.allocations.remove(&address);
    }

    /// For the host, which may write even what is read-only to a kernel.
    pub fn bytes_mut(&mut self, address: u64, count: usize) -> Result<&mut [u8]> {
        if Arena::holds(address) {
            return self
                .arena
                .bytes_mut(address, count)
                .context("no block holds those bytes");
        }
        let found = self.allocations.range_mut(..=address).next_back();
        found
            .and_then(|(start, owned)| {
                owned
                    .pages
                    .bytes_mut()
                    .get_mut((address - start) as usize..)
            })
            .and_then(|rest| rest.get_mut(..count))
            .with_context(|| format!("no buffer holds {count} bytes at address {address:#x}"))
    }
}

impl Memory for AddressSpace {
    fn mapping(&self, address: u64) -> Option<Mapping<'_>> {
        if Arena::holds(address) {
            return self.arena.mapping(address);
        }
        let (&start, owned) = self.allocations.range(..=address).next_back()?;
        let offset = (address - start) as usize;
        let part = owned.parts.iter().find(|it| it.range.contains(&offset))?;
        Some(
            owned
                .pages
                .mapping(start, part.range.clone(), part.is_writable),
        )
    }

    fn arena(&self) -> Option<&Arena> {
        Some(&self.arena)
    }

    fn belongs_to_host(&self, address: u64) -> bool {
        Arena::holds(address)
    }

    fn nearest(&self, address: u64) -> Option<Allocation> {
        if Arena::holds(address) {
            return self.arena.nearest(address);
        }
        let below = (self.allocations.range(..=address).next_back())
            .map(|(start, owned)| (address.saturating_sub(start + owned.bytes()), start, owned))
            .filter(|(distance, ..)| *distance < GAP);
        let above = (self.allocations.range(address..).next())
            .map(|(start, owned)| (start - address, start, owned))
            .filter(|(distance, ..)| *distance <= GAP / 2);
        let (_, &start, owned) =
            (below.into_iter().chain(above)).min_by_key(|(distance, ..)| *distance)?;
        let distance = |part: &&Part| {
            let [first, end] = [part.range.start, part.range.end].map(|at| start + at as u64);
            first
                .saturating_sub(address)
                .max(address.saturating_sub(end))
        };
        let named = owned.parts.iter().filter(|part| part.label.is_some());
        let (label, range) = match named.min_by_key(distance) {
            Some(part) => (part.label.as_ref()?, part.range.clone()),
            None => (&owned.label, 0..owned.pages.len()),
        };
        Some(Allocation {
            label: label.clone(),
            address: start + range.start as u64,
            bytes: range.len() as u64,
        })
    }
}
