//! Turns the entries of a file into image reports, filtered by `--arch` and `-k`.

mod describe;
pub mod extract;
mod interface;
mod shared_memory;

use super::model::{ImageReport, Tally};
use super::options::Options;
use crate::image::{Binary, Entry, Search, Unpacker};
use anyhow::Result;
use describe::Describer;

pub type Encoder = fn(&ImageReport) -> Result<Vec<u8>>;

pub struct Reader<'a> {
    options: &'a Options<'a>,
    pub describer: Describer<'a>,
}

/// What the caller needs of each image.
#[derive(Default)]
pub struct Wanted {
    pub encoder: Option<Encoder>,
    /// Set when nothing needs the kernels once they are counted and encoded.
    pub drops_kernels: bool,
    pub extract: Option<extract::Names>,
}

impl<'a> Reader<'a> {
    pub fn new(options: &'a Options) -> Self {
        let describer = Describer::new(options);
        Self { options, describer }
    }

    /// Passes each image that the filters leave, and its encoded form, in the file's order.
    pub fn read(
        &self,
        binary: &Binary,
        wanted: &Wanted,
        mut consume: impl FnMut(ImageReport, &[u8]) -> Result<()>,
    ) -> Result<()> {
        // A kernel that lacks a required target shows only in the images for other targets.
        let is_read =
            |entry: &Entry| self.options.requires_targets() || entry.is_for_any(self.options.arch);
        let report = |index, unpacker: &mut Unpacker| {
            let image = self.image(binary, index, wanted, unpacker)?;
            Some(self.encode(image, wanted))
        };
        let search = Search {
            filter: &self.describer.filter,
            is_found: &|| self.describer.first_unmatched().is_none(),
        };
        // A gate that passes vouches for the whole file.
        let is_search = !self.options.kernels.is_empty() && !self.options.has_gates();
        binary.read_each(is_read, is_search.then_some(search), report, |reported| {
            (reported.transpose()?).map_or(Ok(()), |(image, encoded)| consume(image, &encoded))
        })
    }

    /// `None` for an image with none of the kernels that `-k` names.
    fn image(
        &self,
        binary: &Binary,
        index: usize,
        wanted: &Wanted,
        unpacker: &mut Unpacker,
    ) -> Option<ImageReport> {
        let (options, entry) = (self.options, &binary.entries[index]);
        let mut image = ImageReport::new(index, entry, entry.is_for_any(options.arch));
        image.lacks_ptx = binary.lacks_ptx_for(entry);
        image.kernels = (!options.images_only).then(Vec::new);
        // Headers do not tell whether every kernel has a target, so `--require` overrides `--images`.
        let reads_kernels =
            entry.kind.has_kernels() && (!options.images_only || options.requires_targets());
        let is_selected =
            |image: &ImageReport| options.kernels.is_empty() || !image.kernels().is_empty();
        if !reads_kernels && wanted.extract.is_none() {
            return is_selected(&image).then_some(image);
        }
        let outcome = unpacker.bytes(entry).and_then(|bytes| {
            let read = reads_kernels.then(|| self.add_kernels(&mut image, binary, bytes));
            // A damaged image is written too: looking into it is a reason to extract it.
            if let Some(names) = &wanted.extract
                && image.is_listed
                && is_selected(&image)
            {
                image.extracted = Some(names.write(binary, index, bytes)?.to_string_lossy().into());
            }
            read.unwrap_or(Ok(()))
        });
        let outcome = outcome.or_else(|error| binary.check_unchanged().and(Err(error)));
        image.error = outcome.err().map(|error| format!("{error:#}"));
        (image.error.is_some() || is_selected(&image)).then_some(image)
    }

    fn add_kernels(&self, image: &mut ImageReport, binary: &Binary, bytes: &[u8]) -> Result<()> {
        let mut contents = binary.contents(&binary.entries[image.index], bytes)?;
        image.kernels = Some(self.describer.kernels(binary, &mut contents, bytes));
        image.linked = Some(contents.linked);
        image.compiler = contents.compiler;
        image.code_object_version = contents.code_object_version;
        if contents.linked && (self.options.requires_targets() || !self.options.fits.is_empty()) {
            shared_memory::bound_static(image, bytes);
        }
        if self.options.judges_shared_memory() {
            shared_memory::mark_dynamic(image, bytes);
        }
        image.kind.check_symbols(bytes)
    }

    fn encode(&self, mut image: ImageReport, wanted: &Wanted) -> Result<(ImageReport, Vec<u8>)> {
        image.tally = Tally::sum(image.kernels().iter().map(Tally::of));
        let for_gates_only = image.kernels.take_if(|_| self.options.images_only);
        let encoded = wanted.encoder.map(|encode| encode(&image)).transpose()?;
        image.kernels = image
            .kernels
            .or(for_gates_only)
            .filter(|_| !wanted.drops_kernels);
        Ok((image, encoded.unwrap_or_default()))
    }
}
