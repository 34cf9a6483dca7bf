//! Turns the bytes of a file into device images and their kernels.
//!
//! [`open`] lists a file's images from their headers alone. [`Binary::load`] then unpacks one,
//! validates it and reads its kernels. `docs/formats.md` describes the formats and the limits.

mod binary;
mod bytes;
mod containers;
mod contents;
mod cubin;
mod debug_info;
mod elf;
mod entry;
mod example;
#[cfg(test)]
#[path = "../../fuzz/mod.rs"]
mod fuzz;
mod hsaco;
mod kernel;
pub mod limits;
mod matcher;
mod message_pack;
mod openmp;
pub(crate) mod ptx;
mod same_code;
mod signature;
mod symbols;
pub(crate) mod triton;
mod unpack;
mod vector;

pub use binary::{Binary, Search, open, recover_from_bus_error};
pub use containers::Format;
pub use contents::{Contents, Symbol, SymbolKind};
pub use entry::{Codec, Entry, ImageKind};
pub use example::{ExampleCommand, example_arguments};
pub use kernel::*;
pub use matcher::*;
pub use signature::{Signature, demangle, number_type, pointee, unqualified};
pub use triton::{build_differences, builds_under};
pub use unpack::Unpacker;
pub use vector::vector_type;

use crate::arch::Target;
use anyhow::{Result, bail};
use contents::llvm_version;
use std::sync::OnceLock;

/// One validated hsaco, cubin or PTX module.
#[derive(Clone, Debug)]
pub struct Image {
    pub kind: ImageKind,
    pub target: Target,
    /// PTX has no NUL at its end.
    pub bytes: Vec<u8>,
    pub kernels: Vec<Kernel>,
    pub compiler: Option<String>,
    /// False for an object file, which no driver loads before it is linked.
    pub linked: bool,
    /// AMD's, from 2 on.
    pub code_object_version: Option<u8>,
    /// Read when it is first asked for.
    symbol_table: OnceLock<Vec<symbols::Stored>>,
}

impl Image {
    /// Reads a bare image, whose kind is told by its content.
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let Some(kind) = ImageKind::of(&bytes) else {
            bail!("it is not an AMD code object, a cubin or PTX");
        };
        let contents = Contents::skim(kind, &bytes)?;
        Ok(Self::new(kind, bytes, contents))
    }

    fn new(kind: ImageKind, bytes: Vec<u8>, mut contents: Contents) -> Self {
        contents.read_debug_info(&bytes);
        for kernel in &mut contents.kernels {
            if let Some(signature) = Signature::of(&kernel.name) {
                signature.apply(&mut kernel.params);
            }
        }
        triton::mark_if_alone(kind, &bytes, &mut contents.kernels);
        Self {
            kind,
            target: contents.target,
            bytes,
            kernels: contents.kernels,
            compiler: contents.compiler,
            linked: contents.linked,
            code_object_version: contents.code_object_version,
            symbol_table: OnceLock::new(),
        }
    }

    pub fn llvm_version(&self) -> Option<u32> {
        llvm_version(self.compiler.as_deref()?)
    }
}

impl Kernel {
    /// The C++ or Rust name with its parameter types, or else the symbol.
    pub fn demangled(&self) -> String {
        demangle(&self.name).unwrap_or_else(|| self.name.clone())
    }
}

impl Contents {
    /// Validates an image and reads its kernels. Debug information can take longer than all else, so where
    /// every kernel is a C++ function it is left for [`Self::read_debug_info`].
    pub fn skim(kind: ImageKind, bytes: &[u8]) -> Result<Self> {
        let mut contents = match kind {
            ImageKind::Hsaco => hsaco::read(bytes)?,
            ImageKind::Cubin => cubin::read(bytes)?,
            ImageKind::Ptx => ptx::read(bytes)?,
            _ => bail!(
                "it holds {}, which must be compiled and linked first",
                kind.description()
            ),
        };
        for kernel in &contents.kernels {
            check_layout(kernel)?;
        }
        if kind == ImageKind::Ptx {
            debug_info::annotate_ptx(bytes, &mut contents.kernels);
        }
        if !contents.kernels.iter().all(|it| it.name.starts_with("_Z")) {
            contents.read_debug_info(bytes);
        }
        let is_openmp = |kernel: &Kernel| kernel.name.starts_with(OPENMP_PREFIX);
        if contents.kernels.iter().any(is_openmp) {
            openmp::annotate(&mut contents, &symbols::read(kind, bytes)?);
        }
        Ok(contents)
    }

    /// `bytes` are those that were skimmed.
    pub fn read_debug_info(&mut self, bytes: &[u8]) {
        if std::mem::take(&mut self.has_unread_debug_info) {
            debug_info::annotate_elf(bytes, &mut self.kernels);
        }
    }

    /// A digest of every name in the unread debug information: those of the source file, and of its
    /// functions, parameters and types, in the order of their first use.
    pub fn debug_names_digest(&self, bytes: &[u8]) -> Option<u128> {
        (self.has_unread_debug_info).then(|| debug_info::names_digest(bytes))?
    }
}

/// A launch writes each parameter at its offset without checking that again.
fn check_layout(kernel: &Kernel) -> Result<()> {
    let (name, bytes) = (&kernel.name, kernel.argument_bytes);
    if bytes > limits::ARGUMENT_BYTES {
        bail!(
            "kernel {name} claims {bytes} bytes of arguments, and the limit is {}",
            limits::ARGUMENT_BYTES
        );
    }
    let explicit = kernel.params.iter().map(|param| (param.offset, param.size));
    let hidden = kernel
        .hidden_params
        .iter()
        .map(|param| (param.offset, param.size));
    for (offset, size) in explicit.chain(hidden) {
        if offset.saturating_add(size) > bytes {
            bail!(
                "kernel {name} has a parameter of {size} bytes at offset {offset}, \
                 outside its {bytes} bytes of arguments"
            );
        }
    }
    Ok(())
}
