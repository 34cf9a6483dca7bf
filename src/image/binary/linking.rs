//! The PTX of a file that was built with `nvcc -rdc=true`, which has a module for each source file.

use super::Binary;
use crate::arch::Target;
use crate::image::{Entry, Image, ImageKind, limits, ptx};
use anyhow::{Context, Result, ensure};
use std::cmp::Reverse;

impl Binary {
    /// Adds to `entries` the PTX that its cubins were linked from.
    pub fn with_link_inputs(mut self) -> Self {
        self.entries.append(&mut self.link_inputs);
        self
    }

    /// Joins its relocatable PTX for a target, with any for older ones that this needs. All kernels of one target get
    /// the same image, and so share its variables.
    pub fn link(&self, target: &Target) -> Result<Image> {
        let is_input = |entry: &&Entry| entry.kind == ImageKind::Ptx && entry.is_relocatable();
        let ranked = |entry| Some((Reverse(Entry::runs_on(entry, target).ok()?), entry));
        let mut inputs = Vec::from_iter(self.entries.iter().filter(is_input).filter_map(ranked));
        inputs.sort_by_key(|&(rank, _)| rank);
        let link = || {
            ensure!(
                inputs.iter().map(|(_, entry)| entry.size).sum::<u64>() <= limits::IMAGE_BYTES,
                "it has more than {} bytes; give an archive of the objects that the kernel needs",
                limits::IMAGE_BYTES
            );
            let mut unpacker = self.unpacker();
            let unpack = |&(_, entry): &(_, &Entry)| Ok(unpacker.bytes(entry)?.to_vec());
            let texts: Result<Vec<_>> = inputs.iter().map(unpack).collect();
            Image::parse(ptx::link::link(&texts?, target)?)
        };
        let image = link();
        (self.check_unchanged().and(image))
            .with_context(|| format!("cannot link the {target} PTX of {}", self.path.display()))
    }
}
