//! An image's variables and functions.

use super::{Image, ImageKind, Symbol, SymbolKind, elf, ptx};
use anyhow::Result;
use std::borrow::Cow;
use std::ops::Range;

/// A [`Symbol`] that borrows nothing. An ELF file's data can be large, so it is not copied.
#[derive(Clone, Debug)]
pub(super) struct Stored {
    name: String,
    kind: SymbolKind,
    size: u64,
    initial: Initial,
}

#[derive(Clone, Debug)]
enum Initial {
    InImage(Range<usize>),
    Decoded(Vec<u8>),
}

pub(super) fn read(kind: ImageKind, bytes: &[u8]) -> Result<Vec<Symbol<'_>>> {
    match kind {
        ImageKind::Ptx => ptx::symbols(bytes),
        _ => elf::Elf::parse(bytes)?.image_symbols(),
    }
}

impl Image {
    /// Every variable and function, local and undefined ones too.
    pub fn symbols(&self) -> Vec<Symbol<'_>> {
        self.each_symbol().collect()
    }

    pub fn variables(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.each_symbol()
            .filter(|symbol| symbol.kind == SymbolKind::Variable)
    }

    pub fn variable(&self, name: &str) -> Option<Symbol<'_>> {
        self.variables().find(|variable| variable.name == name)
    }

    /// The functions that PTX declares, and that neither it nor NVIDIA's driver defines.
    pub fn unlinked_functions(&self) -> Vec<String> {
        let names = ptx::unlinked_functions(&self.bytes).into_iter();
        names
            .map(|name| super::demangle(name).unwrap_or_else(|| name.into()))
            .collect()
    }

    fn each_symbol(&self) -> impl Iterator<Item = Symbol<'_>> {
        let store = |symbol: Symbol| Stored {
            name: symbol.name.into(),
            kind: symbol.kind,
            size: symbol.size,
            initial: match symbol.initial {
                Cow::Borrowed(part) if !part.is_empty() => {
                    let start = part.as_ptr().addr() - self.bytes.as_ptr().addr();
                    Initial::InImage(start..start + part.len())
                }
                decoded => Initial::Decoded(decoded.into()),
            },
        };
        // Reading the kernels has already validated the symbol table.
        let parse = || {
            read(self.kind, &self.bytes)
                .into_iter()
                .flatten()
                .map(store)
                .collect()
        };
        self.symbol_table
            .get_or_init(parse)
            .iter()
            .map(|stored| Symbol {
                name: &stored.name,
                kind: stored.kind,
                size: stored.size,
                initial: Cow::Borrowed(match &stored.initial {
                    Initial::InImage(range) => &self.bytes[range.clone()],
                    Initial::Decoded(bytes) => bytes,
                }),
            })
    }
}
