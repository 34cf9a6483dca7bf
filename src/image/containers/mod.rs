//! Finds the images in a file from headers alone.

mod bundle;
pub mod cupy;
mod fatbin;
mod host;
mod offload_binary;
mod search;

use super::bytes::without_byte_order_mark;
use super::elf::{self, Elf};
use super::entry::{Entry, ImageKind, Packing};
use super::{cubin, hsaco, limits, ptx};
use crate::arch::Target;
use anyhow::{Result, ensure};
use std::sync::Arc;

/// The outermost layer of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Image,
    Fatbin,
    Bundle,
    CompressedBundle,
    OffloadBinary,
    Elf,
    Pe,
    Coff,
    Archive,
    CupyCache,
}

impl Format {
    fn of(bytes: &[u8]) -> Option<Self> {
        const MAGICS: [(&[u8], Format); 7] = [
            (fatbin::MAGIC, Format::Fatbin),
            (bundle::MAGIC, Format::Bundle),
            (bundle::COMPRESSED_MAGIC, Format::CompressedBundle),
            (offload_binary::MAGIC, Format::OffloadBinary),
            (elf::MAGIC, Format::Elf),
            (b"!<arch>\n", Format::Archive),
            (b"\x64\x86", Format::Coff),
        ];
        if ImageKind::of(without_byte_order_mark(bytes)).is_some() {
            return Some(Self::Image);
        }
        let known = MAGICS.iter().find(|(magic, _)| bytes.starts_with(magic));
        let format = known
            .map(|(_, format)| *format)
            .or(host::is_pe(bytes).then_some(Self::Pe));
        format.filter(|&format| format != Self::Coff || host::is_coff(bytes))
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Image => "device image",
            Self::Fatbin => "fatbin",
            Self::Bundle => "offload bundle",
            Self::CompressedBundle => "compressed offload bundle",
            Self::OffloadBinary => "LLVM offload binary",
            Self::Elf => "ELF file",
            Self::Pe => "Windows binary",
            Self::Coff => "Windows object file",
            Self::Archive => "archive",
            Self::CupyCache => "file of CuPy's cache",
        }
    }
}

#[derive(Default)]
pub struct Listing {
    pub format: Option<Format>,
    pub entries: Vec<Entry>,
    /// The PTX that a device link left behind.
    pub link_inputs: Vec<Entry>,
    pub damage: Vec<String>,
    pub elsewhere: Option<String>,
}

/// `release` is called now and then, when the pages read so far are no longer needed.
pub fn list(file: &[u8], release: &dyn Fn()) -> Listing {
    let mut walker = Walker {
        file,
        release,
        released_at: 0,
        listing: Listing {
            format: Format::of(file),
            ..Listing::default()
        },
        place: "".into(),
        depth: 0,
        budget: file.len().saturating_mul(limits::NESTING),
    };
    if walker.listing.format.is_some() {
        walker.within("", |walker| walker.any(file, None));
    }
    walker.listing
}

/// Says what a file of no known format is, as far as that helps the user.
pub fn recognize_foreign(bytes: &[u8]) -> Option<String> {
    let what = match bytes {
        [] => return Some("the file is empty".into()),
        [b'P', b'K', 3, 4, ..] => "a zip archive or a Python wheel: unpack it first",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            "a compressed file: unpack it first"
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "UTF-16 text: if it is PTX, save it as UTF-8",
        [b'K', b'P', b'A', b'K', ..] => {
            "a ROCm kpack archive, which offload cannot read: unpack it with ROCm's kpack tools"
        }
        _ if bytes.starts_with(b"!<thin>") => {
            "a thin archive, which only names its members: give those files"
        }
        _ if bytes.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer: fetch the real file with `git lfs pull`"
        }
        _ => return None,
    };
    Some(format!("it is {what}"))
}

/// Walks nested containers. Every slice that it is given is a part of `file`.
struct Walker<'a> {
    file: &'a [u8],
    release: &'a dyn Fn(),
    /// How far the walk had come when `release` was last called.
    released_at: usize,
    listing: Listing,
    place: Arc<str>,
    depth: usize,
    /// Bytes that may still be walked or listed. Headers can point at the same bytes any number
    /// of times, which would multiply the work at each level.
    budget: usize,
}

impl<'a> Walker<'a> {
    /// Runs a step inside a named part of the file. If it fails, that is noted and the walk goes on.
    fn within(&mut self, name: &str, step: impl FnOnce(&mut Self) -> Result<()>) {
        const MOST_REPORTED: usize = 100;
        let outer = self.place.clone();
        if !name.is_empty() {
            let separator = if outer.is_empty() { "" } else { ": " };
            self.place = format!("{outer}{separator}{name:.0$}", limits::LABEL_BYTES).into();
        }
        if let Err(error) = step(self) {
            let separator = if self.place.is_empty() { "" } else { ": " };
            let message = format!("{}{separator}{error:#}", self.place);
            if self.listing.damage.len() < MOST_REPORTED
                && self.listing.damage.last() != Some(&message)
            {
                self.listing.damage.push(message);
            }
        }
        self.place = outer;
    }

    /// Notes that the walk has come to this part of the file.
    fn reach(&mut self, part: &[u8]) {
        const RESIDENT_BYTES: usize = 32 << 20;
        let offset = self.offset_of(part);
        if offset.abs_diff(self.released_at) > RESIDENT_BYTES {
            (self.release)();
            self.released_at = offset;
        }
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        ensure!(
            bytes <= self.budget,
            "its parts overlap: they add up to more than {} times its size",
            limits::NESTING
        );
        self.budget -= bytes;
        Ok(())
    }

    /// Lists an image or a container. `stated` is the target that the enclosing container gave.
    fn any(&mut self, bytes: &'a [u8], stated: Option<Target>) -> Result<()> {
        let format = Format::of(bytes);
        if matches!(format, None | Some(Format::Image)) {
            return self.image(bytes, stated);
        }
        ensure!(
            self.depth < limits::NESTING,
            "containers are nested more than {} deep",
            limits::NESTING
        );
        self.depth += 1;
        let result = match format {
            Some(Format::Elf) => host::elf(self, bytes),
            Some(Format::Pe | Format::Coff) => host::windows(self, bytes),
            Some(Format::Archive) => host::archive(self, bytes),
            _ => self.run(bytes),
        };
        self.depth -= 1;
        result
    }

    /// As [`Self::any`], for bytes that a container says are code.
    fn stated(&mut self, bytes: &'a [u8], target: Option<Target>) -> Result<()> {
        match (Format::of(bytes), &target) {
            // OpenMP can also offload to the host's own processor.
            (Some(Format::Elf), None) => Ok(()),
            (None, Some(target)) if !bytes.is_ascii() => {
                anyhow::bail!(
                    "the {target} image at byte {} starts with no known magic number",
                    self.offset_of(bytes)
                )
            }
            _ => self.any(bytes, target),
        }
    }

    /// Lists containers that follow one another, with zeros between them.
    fn run(&mut self, mut bytes: &'a [u8]) -> Result<()> {
        while let Some(start) = bytes.iter().position(|&byte| byte != 0) {
            bytes = &bytes[start..];
            match self.container(bytes) {
                Ok(length) => bytes = &bytes[length..],
                Err(error) => {
                    let offset = self.offset_of(bytes);
                    self.within("", |_| {
                        Err(error.context(format!("the container at byte {offset} is damaged")))
                    });
                    return search::search(self, &bytes[1..], false);
                }
            }
        }
        Ok(())
    }

    /// Lists the container at the start of `bytes`, and returns its length.
    fn container(&mut self, bytes: &'a [u8]) -> Result<usize> {
        self.spend(16)?;
        match Format::of(bytes) {
            Some(Format::Fatbin) => fatbin::list(self, bytes),
            Some(Format::Bundle) => bundle::list(self, bytes),
            Some(Format::CompressedBundle) => bundle::list_compressed(self, bytes),
            Some(Format::OffloadBinary) => offload_binary::list(self, bytes),
            _ => anyhow::bail!("it starts with no known magic number"),
        }
    }

    fn image(&mut self, bytes: &'a [u8], stated: Option<Target>) -> Result<()> {
        let bytes = without_byte_order_mark(bytes);
        let kind = ImageKind::of(bytes).unwrap_or(ImageKind::Unknown);
        let target = match kind {
            ImageKind::Hsaco => hsaco::header_target(bytes)
                .or(stated)
                .or_else(|| Some(hsaco::read(bytes).ok()?.target)),
            ImageKind::Cubin => Elf::parse(bytes)
                .ok()
                .map(|elf| cubin::target(bytes, &elf))
                .or(stated),
            ImageKind::Ptx => ptx::header_target(bytes).or(stated),
            _ => stated,
        };
        // An image with no target is never loaded, so its damage has to be reported here.
        if kind.has_kernels() && target.is_none() {
            super::Contents::skim(kind, bytes)
                .map_err(|error| error.context(format!("the {kind} is damaged")))?;
        }
        self.add(kind, target, bytes, Packing::Plain, bytes.len() as u64)
    }

    fn add(
        &mut self,
        kind: ImageKind,
        target: Option<Target>,
        stored: &'a [u8],
        packing: Packing,
        size: u64,
    ) -> Result<()> {
        ensure!(
            self.listing.entries.len() < limits::IMAGES_PER_FILE,
            "it holds more than {} images",
            limits::IMAGES_PER_FILE
        );
        if !matches!(packing, Packing::InBundle(..)) {
            self.spend(stored.len())?;
        }
        self.reach(stored);
        let start = self.offset_of(stored);
        self.listing.entries.push(Entry {
            kind,
            target,
            place: self.place.clone(),
            size,
            stored: start..start + stored.len(),
            packing,
        });
        Ok(())
    }

    fn offset_of(&self, part: &[u8]) -> usize {
        // An empty slice need not point into the file.
        if part.is_empty() {
            0
        } else {
            part.as_ptr().addr() - self.file.as_ptr().addr()
        }
    }
}
