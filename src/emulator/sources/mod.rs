//! From a guest address to the file, and to the source that it was compiled from.
//!
//! `dwarf` reads an ELF file's frames. `blame` and `text` know no format, and serve any reader.

mod blame;
mod dwarf;
mod text;

pub use blame::{Frame, blame};
pub use dwarf::{ElfSources, readable};
pub use text::{SourceFile, SourceTexts};

use crate::finding::Location;

/// The images that are loaded, as far as a report needs them.
pub trait SourceMap: Sync {
    /// `None` for an address in no image.
    fn locate(&self, pc: u64) -> Option<Location>;
}
