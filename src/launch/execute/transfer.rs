//! Moves a region to or from a device in pieces, so that host memory stays small.
//!
//! Several threads make or examine the pieces. Only the calling one uses the device.

use crate::backends::{Device, Region};
use crate::data::parallel::{fill_pieces, in_order, pieces};
use anyhow::Result;
use std::cell::RefCell;

/// Buffers are used again, because the page faults of a new one cost more than filling it.
#[derive(Default)]
struct Spares(RefCell<Vec<Vec<u8>>>);

impl Spares {
    fn take(&self, length: usize) -> Vec<u8> {
        let mut piece = self.0.borrow_mut().pop().unwrap_or_default();
        piece.resize(length, 0);
        piece
    }

    fn give_back(&self, piece: Vec<u8>) {
        self.0.borrow_mut().push(piece);
    }
}

/// `fill` gets the offset of each piece, and must set all of its bytes.
pub fn upload(
    device: &mut dyn Device,
    to: Region,
    fill: impl Fn(u64, &mut [u8]) -> Result<()> + Sync,
) -> Result<()> {
    if let Some(all) = device.host_bytes(to) {
        return fill_pieces(all, fill);
    }
    let spares = Spares::default();
    in_order(
        pieces(to.bytes).map(|(offset, length)| Ok((offset, spares.take(length)))),
        |(offset, mut piece), _: &mut ()| fill(offset, &mut piece).map(|()| (offset, piece)),
        |(offset, piece)| {
            device.write(to.address + offset, &piece)?;
            spares.give_back(piece);
            Ok(())
        },
    )
}

/// `examine` gets the pieces in any order, with its thread's scratch space. `take` then gets them in order.
pub fn download<Found: Send, Scratch: Default>(
    device: &mut dyn Device,
    from: Region,
    examine: impl Fn(u64, &[u8], &mut Scratch) -> Result<Found> + Sync,
    mut take: impl FnMut(u64, &[u8], Found) -> Result<()>,
) -> Result<()> {
    if let Some(all) = device.host_bytes(from) {
        return in_order(
            pieces(from.bytes)
                .map(|(offset, length)| Ok((offset, &all[offset as usize..][..length]))),
            |(offset, piece), scratch| Ok((offset, piece, examine(offset, piece, scratch)?)),
            |(offset, piece, found)| take(offset, piece, found),
        );
    }
    let spares = Spares::default();
    let read = |(offset, length)| {
        let mut piece = spares.take(length);
        device.read(from.address + offset, &mut piece)?;
        Ok((offset, piece))
    };
    in_order(
        pieces(from.bytes).map(read),
        |(offset, piece), scratch| Ok((offset, examine(offset, &piece, scratch)?, piece)),
        |(offset, found, piece)| {
            take(offset, &piece, found)?;
            spares.give_back(piece);
            Ok(())
        },
    )
}

pub fn read_all(device: &mut dyn Device, from: Region) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(from.bytes as usize)?;
    for (offset, length) in pieces(from.bytes) {
        bytes.resize(bytes.len() + length, 0);
        device.read(from.address + offset, &mut bytes[offset as usize..])?;
    }
    Ok(bytes)
}
