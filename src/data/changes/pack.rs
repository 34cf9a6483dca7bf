//! Finds what has changed in some memory, and compresses it.

use super::{Entry, Frames, STRETCH_BYTES, Unit, mask_bytes};
use anyhow::Result;
use std::io::Cursor;
use zstd::bulk::Compressor;

/// Scratch space for one thread.
#[derive(Default)]
pub struct Packer {
    compressor: Option<Compressor<'static>>,
    plain: Vec<u8>,
}

impl Packer {
    /// Adds to `frames` what turns `old`, or zeros without it, into `new`. Both are the memory from `address` on.
    pub fn pack(
        &mut self,
        unit: Unit,
        address: u64,
        old: Option<&[u8]>,
        new: &[u8],
        frames: &mut Frames,
    ) -> Result<()> {
        static ZEROS: [u8; STRETCH_BYTES] = [0; STRETCH_BYTES];
        for (at, new) in (0..).step_by(STRETCH_BYTES).zip(new.chunks(STRETCH_BYTES)) {
            let old = &old.map_or(&ZEROS[..], |old| &old[at..])[..new.len()];
            if old != new {
                let offset = frames.bytes.len() as u64;
                let frame_bytes = self.pack_stretch(old, new, unit as usize, &mut frames.bytes)?;
                frames.entries.push(Entry {
                    address: address + at as u64,
                    bytes: new.len() as u32,
                    offset,
                    frame_bytes: frame_bytes as u32,
                });
            }
        }
        Ok(())
    }

    /// Appends a frame to `out`, and gives its length.
    fn pack_stretch(
        &mut self,
        old: &[u8],
        new: &[u8],
        unit: usize,
        out: &mut Vec<u8>,
    ) -> Result<usize> {
        self.plain.clear();
        self.plain.resize(mask_bytes(new.len(), unit), 0);
        for (index, (old, new)) in old.chunks(unit).zip(new.chunks(unit)).enumerate() {
            if old != new {
                self.plain[index / 8] |= 1 << (index % 8);
                self.plain.extend_from_slice(new);
            }
        }
        let compressor = match &mut self.compressor {
            Some(compressor) => compressor,
            none => {
                let mut compressor = Compressor::new(1)?;
                compressor.include_checksum(true)?;
                none.insert(compressor)
            }
        };
        let end = out.len() as u64;
        out.reserve(zstd::compress_bound(self.plain.len()));
        let mut out = Cursor::new(out);
        out.set_position(end);
        Ok(compressor.compress_to_buffer(&self.plain, &mut out)?)
    }
}
