//! An image as its container lists it, before it is read.

use super::{cubin, elf, ptx};
use crate::arch::{Rank, Target, runs_on};
use crate::text::some_of;
use anyhow::{Result, ensure};
use serde::Serialize;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImageKind {
    Hsaco,
    Cubin,
    Ptx,
    Bitcode,
    /// NVIDIA's intermediate code for link-time optimisation.
    LtoIr,
    Spirv,
    Unknown,
}

impl ImageKind {
    /// Tells a bare image by its first bytes.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        match (elf::machine(bytes), bytes) {
            (Some(elf::MACHINE_AMDGPU), _) => Some(Self::Hsaco),
            (Some(elf::MACHINE_CUDA), _) => Some(Self::Cubin),
            (_, [b'B', b'C', 0xc0, 0xde, ..] | [0xde, 0xc0, 0x17, 0x0b, ..]) => Some(Self::Bitcode),
            (_, [0x03, 0x02, 0x23, 0x07, ..]) => Some(Self::Spirv),
            _ => ptx::is_ptx(bytes).then_some(Self::Ptx),
        }
    }

    /// True for the kinds that list their kernels and that a driver loads.
    pub fn has_kernels(self) -> bool {
        matches!(self, Self::Hsaco | Self::Cubin | Self::Ptx)
    }

    /// Fails for a linked AMD code object that refers to a symbol which it lacks. `ld.lld -shared`
    /// lets that pass, and no loader does. NVIDIA's linker refuses it.
    pub fn check_symbols(self, bytes: &[u8]) -> Result<()> {
        if self != Self::Hsaco {
            return Ok(());
        }
        let missing = elf::Elf::parse(bytes)?.unresolved_symbols()?;
        let names: Vec<_> = missing.into_iter().map(String::from_utf8_lossy).collect();
        ensure!(
            names.is_empty(),
            "it cannot be loaded, because it leaves {} undefined; link in the code that defines it",
            some_of(&names, ", ")
        );
        Ok(())
    }

    /// True for a cubin with dynamic shared memory. It does not say which kernels use that.
    pub fn hides_dynamic_shared(self, bytes: &[u8]) -> bool {
        self == Self::Cubin && cubin::declares_dynamic_shared(bytes).unwrap_or(false)
    }

    /// The most static shared memory that each kernel of PTX can get, by name. Other kinds give none.
    pub fn static_shared_bounds(self, bytes: &[u8]) -> HashMap<&str, u64> {
        let bounds = (self == Self::Ptx).then(|| ptx::shared_bounds(bytes));
        bounds.and_then(Result::ok).unwrap_or_default()
    }

    /// The machine code of each function of an AMD code object, by name. Other kinds give none.
    pub fn amd_functions(self, bytes: &[u8]) -> HashMap<&[u8], &[u8]> {
        let elf = (self == Self::Hsaco).then(|| elf::Elf::parse(bytes));
        elf.and_then(|elf| elf.ok()?.functions().ok())
            .unwrap_or_default()
    }

    /// `sm_90 cubin`.
    pub fn label(self, target: Option<&Target>) -> String {
        target.map_or(self.to_string(), |target| format!("{target} {self}"))
    }

    pub fn extension(self) -> &'static str {
        self.words().1
    }

    pub fn description(self) -> &'static str {
        self.words().2
    }

    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Hsaco => ("hsaco", "hsaco", "an AMD code object"),
            Self::Cubin => ("cubin", "cubin", "a cubin"),
            Self::Ptx => ("ptx", "ptx", "PTX"),
            Self::Bitcode => ("bitcode", "bc", "LLVM bitcode"),
            Self::LtoIr => ("lto-ir", "ltoir", "NVIDIA's link-time IR"),
            Self::Spirv => ("spirv", "spv", "SPIR-V"),
            Self::Unknown => ("unknown", "bin", "code of an unknown kind"),
        }
    }
}

impl fmt::Display for ImageKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.words().0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    Lz4,
    Zlib,
    Zstd,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub kind: ImageKind,
    /// `None` for bare bitcode, SPIR-V, and an image too damaged to tell.
    pub target: Option<Target>,
    /// The archive member and section that hold it; empty when the file is no host file.
    pub place: Arc<str>,
    /// Its bytes once unpacked.
    pub size: u64,
    /// Where the image lies in the file, or the compressed stream that holds it.
    pub stored: Range<usize>,
    pub(super) packing: Packing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packing {
    Plain,
    /// The stream holds this image alone.
    Alone(Codec),
    /// The stream holds a bundle, with the image at this offset.
    InBundle(Codec, u64),
}

impl Entry {
    pub fn codec(&self) -> Option<Codec> {
        match self.packing {
            Packing::Plain => None,
            Packing::Alone(codec) | Packing::InBundle(codec, _) => Some(codec),
        }
    }

    /// True for what `nvcc -rdc=true` leaves for the device linker.
    pub fn is_relocatable(&self) -> bool {
        // Windows cuts the section's name to 8 characters.
        self.place.ends_with("__nv_relfatbin") || self.place.ends_with("__nv_rel")
    }

    /// True when one of the targets selects the image's, or there are none.
    pub fn is_for_any(&self, targets: &[Target]) -> bool {
        let is_selected = |own| targets.iter().any(|target| target.selects(own));
        targets.is_empty() || self.target.as_ref().is_some_and(is_selected)
    }

    /// Whether the image runs on a device, as far as its kind and target tell.
    pub fn runs_on(&self, device: &Target) -> Result<Rank, String> {
        match &self.target {
            _ if !self.kind.has_kernels() => Err(format!(
                "{} must be compiled and linked first",
                self.kind.description()
            )),
            Some(target) => runs_on(target, self.kind == ImageKind::Ptx, device),
            None => Err("its target is unknown".into()),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.kind.label(self.target.as_ref()))
    }
}
