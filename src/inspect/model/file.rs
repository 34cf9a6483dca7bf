//! A file and its images.

use super::kernel::KernelReport;
use crate::arch::{self, Target, Unit, Usage};
use crate::image::{Codec, Entry, Format, ImageKind};
use serde::Serialize;

/// Its images follow it one by one.
#[derive(Default, Serialize)]
pub struct FileReport {
    pub path: String,
    pub format: Option<Format>,
    /// Where the file's code went, or why it has none.
    pub note: Option<String>,
    /// Damage outside any listed image.
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub struct ImageReport {
    /// Its position among all of the file's images, whatever is filtered out.
    pub index: usize,
    pub kind: ImageKind,
    pub arch: Option<String>,
    pub target: Option<Target>,
    /// The processors in the tables that can run it.
    pub runs_on: Vec<String>,
    pub place: Option<String>,
    pub size: u64,
    pub compression: Option<Codec>,
    /// The most that one group may have on `arch`, from the tables.
    pub shared_memory_per_group: Option<u64>,
    pub linked: Option<bool>,
    pub compiler: Option<String>,
    pub code_object_version: Option<u8>,
    pub extracted: Option<String>,
    pub error: Option<String>,
    /// Left out by `--images`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Vec<KernelReport>>,
    /// What a summary needs, so that `kernels` can be dropped.
    #[serde(skip)]
    pub tally: Tally,
    /// False for an image that `--arch` leaves out, and that is read for `--require` alone.
    #[serde(skip)]
    pub is_listed: bool,
    /// True for a cubin that the emulator has no PTX for.
    #[serde(skip)]
    pub lacks_ptx: bool,
}

/// What a summary says of many kernels.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub kernels: usize,
    pub most_registers: Option<u32>,
    pub most_static_shared: Option<u64>,
    pub spilling: usize,
    /// Kernels of which no group fits a compute unit.
    pub unfit: usize,
}

impl Tally {
    pub fn of(kernel: &KernelReport) -> Self {
        Self {
            kernels: 1,
            most_registers: kernel.registers,
            most_static_shared: kernel.static_shared,
            spilling: (kernel.spills > Some(0)).into(),
            unfit: (kernel.groups_per_unit() == Some(0)).into(),
        }
    }

    pub fn sum(tallies: impl Iterator<Item = Self>) -> Self {
        tallies.fold(Self::default(), |sum, next| Self {
            kernels: sum.kernels + next.kernels,
            most_registers: sum.most_registers.max(next.most_registers),
            most_static_shared: sum.most_static_shared.max(next.most_static_shared),
            spilling: sum.spilling + next.spilling,
            unfit: sum.unfit + next.unfit,
        })
    }
}

impl ImageReport {
    /// What the container alone says about an image.
    pub fn new(index: usize, entry: &Entry, is_listed: bool) -> Self {
        let target = entry.target.as_ref();
        let runnable = target.filter(|_| entry.kind.has_kernels());
        Self {
            index,
            kind: entry.kind,
            arch: target.map(|target| target.arch().into()),
            target: entry.target.clone(),
            runs_on: runnable.map_or(Vec::new(), |target| {
                arch::processors_for(target, entry.kind == ImageKind::Ptx)
            }),
            place: (!entry.place.is_empty()).then(|| entry.place.to_string()),
            size: entry.size,
            compression: entry.codec(),
            shared_memory_per_group: target
                .and_then(|target| Unit::of(target.arch(), &Usage::default()))
                .map(|unit| unit.shared_per_group),
            linked: None,
            compiler: None,
            code_object_version: None,
            extracted: None,
            error: None,
            kernels: None,
            tally: Tally::default(),
            is_listed,
            lacks_ptx: false,
        }
    }

    pub fn kernels(&self) -> &[KernelReport] {
        self.kernels.as_deref().unwrap_or_default()
    }

    /// PTX has no figures until the driver compiles it.
    pub fn compiled_kernels(&self) -> &[KernelReport] {
        if self.kind == ImageKind::Ptx {
            &[]
        } else {
            self.kernels()
        }
    }

    pub fn label(&self) -> String {
        self.kind.label(self.target.as_ref())
    }

    /// The error, with the image that it is about.
    pub fn problem(&self) -> Option<String> {
        let error = self.error.as_ref()?;
        Some(format!("image {} ({}): {error}", self.index, self.label()))
    }
}
