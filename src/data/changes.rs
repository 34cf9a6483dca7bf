//! A file of changes to device memory, by address: the data of a recording.
//!
//! It holds [`MAGIC`], the bytes of a unit (u64), a zstd frame for each stretch that has a changed unit, an [`Entry`]
//! for each frame, and their number (u64). A frame unpacks to a bit for each unit of its stretch, and then the units
//! whose bits are set. Numbers are little-endian.

use super::parallel::{PIECE_BYTES, in_order};
use super::source::{Source, file_error};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::fs::File;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use zstd::bulk::{Compressor, Decompressor};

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

pub struct ChangesWriter {
    file: File,
    unit: Unit,
    length: u64,
    entries: Vec<Entry>,
}

impl ChangesWriter {
    pub fn new(mut file: File, unit: Unit) -> Result<Self> {
        let header = [*MAGIC, (unit as u64).to_le_bytes()];
        file.write_all(header.as_flattened()).map_err(file_error)?;
        Ok(Self {
            file,
            unit,
            length: HEADER_BYTES,
            entries: Vec::new(),
        })
    }

    /// Stores what turns `old`, or zeros without it, into `new`, on all cores. Calls may come in any order, but
    /// must not overlap.
    pub fn add(&mut self, address: u64, old: Option<&[u8]>, new: &[u8]) -> Result<()> {
        ensure!(
            old.is_none_or(|old| old.len() == new.len()),
            "the two states of the memory at {address:#x} differ in length"
        );
        let unit = self.unit;
        let pack = |(at, new): (usize, &[u8]), packer: &mut Packer| {
            let (old, mut frames) = (old.map(|old| &old[at..]), Frames::default());
            (packer.pack(unit, address + at as u64, old, new, &mut frames)).map(|()| frames)
        };
        let pieces = (0..).step_by(PIECE_BYTES).zip(new.chunks(PIECE_BYTES));
        in_order(pieces.map(Ok), pack, |frames| self.append(&frames))
    }

    fn append(&mut self, frames: &Frames) -> Result<()> {
        self.file.write_all(&frames.bytes).map_err(file_error)?;
        (self.entries).extend(frames.entries.iter().map(|entry| entry.behind(self.length)));
        self.length += frames.bytes.len() as u64;
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.entries.sort_by_key(|entry| entry.address);
        let mut index: Vec<_> = self.entries.iter().flat_map(Entry::encode).collect();
        index.extend((self.entries.len() as u64).to_le_bytes());
        self.file.write_all(&index).map_err(file_error)
    }
}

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
