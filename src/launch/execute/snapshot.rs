//! Keeps what regions of a device hold, to put it back later.

use super::transfer::download;
use crate::backends::{Device, Region};
use anyhow::Result;
use std::collections::BTreeMap;

/// Memory is kept and put back in blocks of this size. It divides a piece of a transfer.
const BLOCK_BYTES: usize = 64 << 10;
static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

/// Regions of a device, each with what it held at one moment.
#[derive(Default)]
pub struct Snapshot(pub Vec<Saved>);

pub struct Saved {
    pub region: Region,
    /// By offset. A large variable mostly starts as zeros, so blocks of those are left out.
    blocks: BTreeMap<u64, Vec<u8>>,
}

impl Saved {
    fn block(&self, offset: u64) -> &[u8] {
        let length = (self.region.bytes - offset).min(BLOCK_BYTES as u64) as usize;
        (self.blocks.get(&offset)).map_or(&ZEROS[..length], Vec::as_slice)
    }

    /// What `keep` makes of each block that the device holds otherwise by now.
    fn changes<Kept: Send>(
        &self,
        device: &mut dyn Device,
        keep: impl Fn(u64, &[u8]) -> Kept + Sync,
    ) -> Result<Vec<Kept>> {
        let mut all = Vec::new();
        let compare = |start: u64, piece: &[u8], _: &mut ()| {
            let blocks = (start..)
                .step_by(BLOCK_BYTES)
                .zip(piece.chunks(BLOCK_BYTES));
            let changed = blocks.filter(|&(offset, now)| now != self.block(offset));
            Ok(Vec::from_iter(
                changed.map(|(offset, now)| keep(offset, now)),
            ))
        };
        download(device, self.region, compare, |_, _, found| {
            all.extend(found);
            Ok(())
        })?;
        Ok(all)
    }

    /// Says whether the region had changed. Constants may lie in read-only memory, so only changes are written.
    pub fn restore(&self, device: &mut dyn Device) -> Result<bool> {
        let changed = self.changes(device, |offset, _| offset)?;
        for &offset in &changed {
            device.write(self.region.address + offset, self.block(offset))?;
        }
        Ok(!changed.is_empty())
    }
}

impl Snapshot {
    pub fn take(
        device: &mut dyn Device,
        regions: impl IntoIterator<Item = Region>,
    ) -> Result<Self> {
        let save = |region| {
            let blocks = BTreeMap::new();
            let mut saved = Saved { region, blocks };
            let filled = saved.changes(device, |offset, block| (offset, block.to_vec()))?;
            saved.blocks.extend(filled);
            Ok(saved)
        };
        regions
            .into_iter()
            .map(save)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn regions(&self) -> impl Iterator<Item = Region> {
        self.0.iter().map(|saved| saved.region)
    }

    pub fn restore(&self, device: &mut dyn Device) -> Result<()> {
        (self.0.iter()).try_for_each(|saved| saved.restore(device).map(drop))
    }
}
