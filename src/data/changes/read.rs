//! Applies changes to memory.

use super::{Entry, Frames, HEADER_BYTES, MAGIC, STRETCH_BYTES, Unit, index_checksum, mask_bytes};
use crate::data::source::Source;
use anyhow::{Context, Result, ensure};
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use zstd::bulk::Decompressor;

/// An open file of changes. It may come from anyone, so no number in it is trusted.
#[derive(Debug)]
pub struct Changes {
    path: PathBuf,
    source: Source,
    unit: usize,
    /// By rising address.
    entries: Vec<Entry>,
}

impl Changes {
    /// Enough for 512 GiB.
    pub const MAX_STRETCHES: usize = 1 << 22;

    pub fn open(path: &Path) -> Result<Self> {
        let mut source = Source::open(path)?;
        // A recording of many launches has more small files than a process may keep open.
        if source.length() <= 64 << 10 {
            source = Source::Memory(source.part(0, source.length())?);
        }
        let mut changes = Self {
            path: path.into(),
            source,
            unit: Unit::Word as usize,
            entries: Vec::new(),
        };
        changes.read_index().with_context(|| changes.damaged())?;
        Ok(changes)
    }

    /// `frames` must have been packed in words, and must not overlap.
    pub fn of(Frames { bytes, mut entries }: Frames) -> Self {
        entries.sort_by_key(|entry| entry.address);
        Self {
            path: PathBuf::new(),
            source: Source::Memory(bytes),
            unit: Unit::Word as usize,
            entries,
        }
    }

    /// The address and the bytes of each.
    pub fn stretches(&self) -> impl ExactSizeIterator<Item = (u64, u64)> {
        (self.entries.iter()).map(|entry| (entry.address, entry.bytes.into()))
    }

    /// What its writer gave when it finished, unless the index is damaged.
    pub fn checksum(&self) -> String {
        index_checksum(&self.entries)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn damaged(&self) -> String {
        format!(
            "{} is damaged; copy or record it again",
            self.path.display()
        )
    }

    fn read_index(&mut self) -> Result<()> {
        let (source, length) = (&self.source, self.source.length());
        ensure!(
            length >= HEADER_BYTES + 8 && source.part(0, 8)? == MAGIC,
            "it does not begin as a recording's data does"
        );
        let word = |offset| {
            let mut bytes = [0; 8];
            source.read(offset, &mut bytes)?;
            anyhow::Ok(u64::from_le_bytes(bytes))
        };
        let (unit, count) = (word(8)?, word(length - 8)?);
        let is_known = [Unit::Word as u64, Unit::Block as u64].contains(&unit);
        ensure!(is_known, "its unit is {unit} bytes");
        let index_bytes = count.saturating_mul(Entry::BYTES as u64);
        ensure!(
            count <= Self::MAX_STRETCHES as u64 && index_bytes <= length - HEADER_BYTES - 8,
            "it is cut short"
        );
        let index_start = length - 8 - index_bytes;
        let index = source.part(index_start, index_bytes)?;
        self.entries = index.as_chunks().0.iter().map(Entry::decode).collect();
        self.unit = unit as usize;
        let is_sound = |entry: &Entry| {
            (1..=STRETCH_BYTES).contains(&(entry.bytes as usize))
                && entry.frame_bytes as usize <= 2 * STRETCH_BYTES
                && entry.offset.saturating_add(entry.frame_bytes.into()) <= index_start
        };
        // A file that is cut short may end in zeros, which would read as an empty index.
        let framed: u64 = (self.entries.iter().map(|it| u64::from(it.frame_bytes))).sum();
        ensure!(
            HEADER_BYTES + framed == index_start
                && self.entries.iter().all(is_sound)
                && (self.entries).is_sorted_by(|one, next| one.end() <= next.address),
            "its index is wrong"
        );
        Ok(())
    }

    fn within(&self, address: u64, bytes: u64) -> &[Entry] {
        let first = self.entries.partition_point(|it| it.end() <= address);
        let rest = &self.entries[first..];
        &rest[..rest.partition_point(|it| it.address < address + bytes)]
    }

    /// False only if nothing changes in the range.
    pub fn may_touch(&self, address: u64, bytes: u64) -> bool {
        !self.within(address, bytes).is_empty()
    }

    /// Makes the changes to `bytes`, which is the memory from `address` on.
    pub fn apply(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        thread_local! {
            static UNPACKER: RefCell<(Decompressor<'static>, Vec<u8>, Vec<u8>)> = RefCell::default();
        }
        UNPACKER.with_borrow_mut(|(decompressor, frame, plain)| {
            plain.resize(STRETCH_BYTES + mask_bytes(STRETCH_BYTES, self.unit), 0);
            for entry in self.within(address, bytes.len() as u64) {
                frame.resize(entry.frame_bytes as usize, 0);
                self.source.read(entry.offset, frame)?;
                let length = decompressor.decompress_to_buffer(frame, &mut plain[..]);
                let plain = &plain[..length.with_context(|| self.damaged())?];
                (self.scatter(entry, plain, address, bytes)).with_context(|| self.damaged())?;
            }
            Ok(())
        })
    }

    /// `None` if `plain` is not as long as its own mask says.
    fn scatter(&self, entry: &Entry, plain: &[u8], address: u64, bytes: &mut [u8]) -> Option<()> {
        let stretch = entry.bytes as usize;
        let (mask, mut units) = plain.split_at_checked(mask_bytes(stretch, self.unit))?;
        for (index, at) in (0..stretch).step_by(self.unit).enumerate() {
            if mask[index / 8] >> (index % 8) & 1 == 0 {
                continue;
            }
            let unit = units.split_off(..self.unit.min(stretch - at))?;
            let start = entry.address + at as u64;
            let from = unit.get(address.saturating_sub(start) as usize..);
            let to = bytes.get_mut(start.saturating_sub(address) as usize..);
            if let Some((from, to)) = from.zip(to) {
                let count = from.len().min(to.len());
                to[..count].copy_from_slice(&from[..count]);
            }
        }
        units.is_empty().then_some(())
    }
}
