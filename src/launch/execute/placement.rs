//! Where a recording's memory and variables lie on a device.
//!
//! Memory goes back to its recorded addresses if the device can put it there, and variables never can. Pointers to
//! whatever has moved are moved with it before the launches, and back after them. So results are compared and saved
//! as the program saw them. A pointer is any aligned word whose value lies in or at the end of what was recorded.

use super::transfer;
use crate::backends::{Device, Region, spans};
use crate::data::Changes;
use crate::data::parallel::{in_order, pieces};
use crate::launch::blob::POINTER_BYTES;
use crate::launch::file::{Memory, Recorded};
use anyhow::Result;
use std::collections::BTreeSet;

/// Memory moves by a multiple of this. A `char` or a `short` whose padding still holds the rest of an old pointer is
/// moved as that pointer, and so keeps its value.
pub const MOVE_UNIT: u64 = 1 << 16;

/// From each region to the address at which it now begins. The regions rise, and do not overlap.
#[derive(Default)]
struct Moves(Vec<(Region, u64)>);

impl Moves {
    fn new(moves: impl Iterator<Item = (Region, u64)>) -> Self {
        let mut moves: Vec<_> = moves.collect();
        moves.sort_by_key(|(region, _)| region.address);
        Self(moves)
    }

    /// `None` for a word that is no pointer, or points to something that has stayed.
    fn moved(&self, word: &[u8; POINTER_BYTES]) -> Option<[u8; POINTER_BYTES]> {
        let address = u64::from_le_bytes(*word);
        // Nearly all data fails this, which spares it the search.
        if address < self.0.first()?.0.address || address > self.0.last()?.0.end() {
            return None;
        }
        let after = self.0.partition_point(|(from, _)| from.address <= address);
        let (from, to) = self.0[after - 1];
        (address <= from.end() && to != from.address)
            .then(|| (to + (address - from.address)).to_le_bytes())
    }

    fn finds_any(&self, bytes: &[u8]) -> bool {
        (bytes.as_chunks().0.iter()).any(|word| self.moved(word).is_some())
    }

    /// Moves the words of `bytes` for which `is_pointer` holds. It gets each with the word of `guide` at its place.
    fn apply(&self, bytes: &mut [u8], guide: &[u8], is_pointer: impl Fn(&Word, &Word) -> bool) {
        for (word, guide) in bytes.as_chunks_mut().0.iter_mut().zip(guide.as_chunks().0) {
            if is_pointer(word, guide) {
                *word = self.moved(word).unwrap_or(*word);
            }
        }
    }
}

type Word = [u8; POINTER_BYTES];

#[derive(Default)]
pub struct Placement {
    to_device: Moves,
    /// The same for only the memory and the variables, whose bytes were recorded.
    data: Vec<(Region, u64)>,
    /// The recorded addresses of the pieces that began with pointers which had to move.
    with_pointers: BTreeSet<u64>,
    /// Whether any memory, as against a variable, is not at its recorded address.
    pub has_moved_memory: bool,
}

/// Puts what it can of `memory` at its recorded addresses. Gives the allocations, each with whether it is on the host.
pub fn allocate_in_place(
    device: &mut dyn Device,
    memory: &[&Memory],
) -> Result<Vec<(Region, bool)>> {
    let regions: Vec<_> = memory.iter().map(|memory| memory.region()).collect();
    let mut allocations = Vec::new();
    for span in spans(&regions, device.granule()) {
        let first = memory[regions.partition_point(|region| region.address < span.address)];
        let mut place = || match first.host && device.allocate_on_host_at(span)? {
            true => Ok(Some((span, true))),
            false => Ok(device
                .allocate_at(span, &label(first))?
                .then_some((span, false))),
        };
        match place() {
            Ok(placed) => allocations.extend(placed),
            Err(error) => {
                allocations
                    .into_iter()
                    .try_for_each(|(it, _)| device.free(it))?;
                return Err(error);
            }
        }
    }
    Ok(allocations)
}

/// The part of `span` that is nearer to `memory[index]` than to its neighbours there.
pub fn share_of(span: Region, memory: &[Region], index: usize) -> Region {
    let own = memory[index];
    let neighbour = |index: usize| memory.get(index).copied().filter(|it| span.contains(*it));
    let address =
        neighbour(index.wrapping_sub(1)).map_or(span.address, |it| it.end().midpoint(own.address));
    let end = neighbour(index + 1).map_or(span.end(), |it| own.end().midpoint(it.address));
    Region {
        address,
        bytes: end - address,
    }
}

/// What findings call an allocation.
pub fn label(memory: &Memory) -> String {
    let first = memory.buffers.iter().min_by_key(|(_, offset)| **offset);
    match (first, memory.buffers.len()) {
        (Some((name, 0)), 1) => name.clone(),
        (Some((name, _)), _) => format!("the allocation around {name}"),
        (None, _) => format!("the allocation at {:#x}", memory.address.0),
    }
}

impl Placement {
    /// Each list has the recorded regions, with the addresses at which they lie on the device.
    /// `code` is for whole images, whose functions and constants may be pointed to. `reaches` has the arguments
    /// that point below their arrays, as regions of no bytes.
    pub fn new(
        memory: Vec<(Region, u64)>,
        variables: Vec<(Region, u64)>,
        code: Vec<(Region, u64)>,
        mut reaches: Vec<(Region, u64)>,
    ) -> Self {
        let has_moved_memory = memory.iter().any(|(from, to)| from.address != *to);
        let data = [memory, variables].concat();
        let is_apart =
            |(part, _): &&(Region, u64)| !code.iter().any(|(all, _)| all.contains(*part));
        let whole = Vec::from_iter(data.iter().filter(is_apart).chain(&code).copied());
        reaches.retain(|(pointer, _)| !whole.iter().any(|(region, _)| region.contains(*pointer)));
        Self {
            has_moved_memory,
            to_device: Moves::new(whole.into_iter().chain(reaches)),
            data,
            with_pointers: BTreeSet::new(),
        }
    }

    /// Where the byte that was recorded at `address` lies.
    pub fn address_of(&self, address: u64) -> u64 {
        (self.to_device.moved(&address.to_le_bytes())).map_or(address, u64::from_le_bytes)
    }

    /// Moves the pointers of an argument block. An error has the offset of one that is not aligned.
    pub fn move_arguments(&self, block: &mut [u8]) -> Result<(), usize> {
        let is_pointer = |at: usize| {
            let word = block.get(at..).and_then(<[u8]>::first_chunk);
            word.is_some_and(|word| self.to_device.moved(word).is_some())
        };
        let aligned = |at: usize| at - at % POINTER_BYTES;
        // Two fields side by side can look like a pointer, so only what overlaps no aligned one counts.
        let is_stray = |&at: &usize| {
            is_pointer(at) && !is_pointer(aligned(at)) && !is_pointer(aligned(at) + POINTER_BYTES)
        };
        if let Some(offset) = (0..block.len()).find(is_stray) {
            return Err(offset);
        }
        let recorded = block.to_vec();
        self.to_device.apply(block, &recorded, |_, _| true);
        Ok(())
    }

    /// Each piece of what was placed: its recorded address, and where it lies.
    fn pieces(&self) -> Vec<(u64, Region)> {
        let of_region = |&(from, to): &(Region, u64)| {
            pieces(from.bytes).map(move |(offset, length)| {
                let (address, bytes) = (to + offset, length as u64);
                (from.address + offset, Region { address, bytes })
            })
        };
        self.data.iter().flat_map(of_region).collect()
    }

    /// Calls `found` for each wanted piece that has pointers to move once `state` is applied, with those bytes.
    fn search(
        &self,
        state: &[&Changes],
        is_wanted: impl Fn(u64, u64) -> bool,
        mut found: impl FnMut(u64, Region, &[u8]) -> Result<()>,
    ) -> Result<()> {
        // The others would only widen the range of values that have to be looked up.
        let moves = self.to_device.0.iter().copied();
        let moves = Moves::new(moves.filter(|(from, to)| from.address != *to));
        let mut pieces = self.pieces();
        pieces.retain(|(address, piece)| !moves.0.is_empty() && is_wanted(*address, piece.bytes));
        let examine = |(address, piece): (u64, Region), bytes: &mut Vec<u8>| {
            bytes.clear();
            bytes.resize(piece.bytes as usize, 0);
            (state.iter()).try_for_each(|changes| changes.apply(address, bytes))?;
            Ok((moves.finds_any(bytes)).then(|| (address, piece, bytes.clone())))
        };
        in_order(pieces.into_iter().map(Ok), examine, |hit| {
            hit.map_or(Ok(()), |(address, piece, bytes)| {
                found(address, piece, &bytes)
            })
        })
    }

    /// Call it once the memory and the variables hold their recorded bytes.
    pub fn move_pointers(&mut self, device: &mut dyn Device, recorded: &Recorded) -> Result<()> {
        let (before, mut with_pointers) = (&*recorded.before, BTreeSet::new());
        let is_wanted = |address, bytes| before.may_touch(address, bytes);
        self.search(&[before], is_wanted, |address, piece, bytes| {
            with_pointers.insert(address);
            // A word that differs has been moved already, or is another build's own.
            rewrite(device, piece, |now| {
                self.to_device.apply(now, bytes, |word, was| word == was);
                Ok(())
            })
        })?;
        self.with_pointers = with_pointers;
        Ok(())
    }

    /// Only a word that was a pointer at the end of the recording is moved back, so no other result is touched.
    pub fn move_pointers_back(&self, device: &mut dyn Device, recorded: &Recorded) -> Result<()> {
        let reversed =
            |&(from, address): &(Region, u64)| (Region { address, ..from }, from.address);
        let to_recorded = Moves::new(self.to_device.0.iter().map(reversed));
        let is_wanted = |address, bytes| {
            self.with_pointers.contains(&address) || recorded.after.may_touch(address, bytes)
        };
        let state = [&*recorded.before, &*recorded.after];
        self.search(&state, is_wanted, |_, piece, bytes| {
            rewrite(device, piece, |now| {
                to_recorded.apply(now, bytes, |_, was| self.to_device.moved(was).is_some());
                Ok(())
            })
        })
    }

    /// Repeats what the program wrote between two launches.
    pub fn write(&self, device: &mut dyn Device, writes: &Changes) -> Result<()> {
        for (address, piece) in self.pieces() {
            if writes.may_touch(address, piece.bytes) {
                rewrite(device, piece, |now| self.apply(writes, address, now))?;
            }
        }
        Ok(())
    }

    /// As [`Changes::apply`] for bytes from the device, whose pointers are the device's.
    pub fn apply(&self, changes: &Changes, address: u64, bytes: &mut [u8]) -> Result<()> {
        let earlier = bytes.to_vec();
        changes.apply(address, bytes)?;
        let skipped = (address.wrapping_neg() as usize % POINTER_BYTES).min(bytes.len());
        (self.to_device).apply(&mut bytes[skipped..], &earlier[skipped..], |word, was| {
            word != was
        });
        Ok(())
    }
}

fn rewrite(
    device: &mut dyn Device,
    piece: Region,
    edit: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<()> {
    let mut bytes = transfer::read_all(device, piece)?;
    edit(&mut bytes)?;
    device.write(piece.address, &bytes)
}
