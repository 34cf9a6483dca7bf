//! The per-launch structure that newer OpenMP kernels get through one extra parameter.

use crate::error::ErrorKind;
use crate::fail;
use crate::image::{Image, Kernel, KernelEnvironment};
use crate::launch::blob::{Blob, Contents, RuntimeBuffers};
use crate::launch::request::{EnvironmentLayout as Layout, Fallback, LaunchRequest};
use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

impl Layout {
    fn argument_version(self) -> u8 {
        match self {
            Self::V3 | Self::V3Groupprivate => 3,
            Self::V4 => 4,
            Self::V5 => 5,
        }
    }

    fn param(self, kernel: &Kernel) -> usize {
        match self.argument_version() {
            3 => 0,
            _ => kernel.params.len() - 1,
        }
    }

    /// The structure's size, the offset of the reduction buffer, and where the layout has them, those
    /// of the fallback buffer, the dynamic size and the fallback kind.
    fn offsets(self) -> (usize, usize, Option<[usize; 3]>) {
        match self {
            Self::V3 => (16, 8, None),
            Self::V3Groupprivate | Self::V4 => (32, 0, Some([8, 24, 28])),
            Self::V5 => (32, 0, Some([8, 20, 24])),
        }
    }
}

pub struct LaunchEnvironment {
    /// The parameter that points to the structure.
    pub param: usize,
    pub layout: Layout,
    /// The other layouts that the image leaves possible.
    alternatives: Vec<Layout>,
    /// False for a kernel that has the parameter and never reads it.
    pub is_read: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchEnvironmentSummary {
    pub layout: Layout,
    /// True when the image leaves other layouts possible, which would give this same launch.
    pub assumed: bool,
    pub param: usize,
    /// False when the kernel needs none, and the parameter holds all ones.
    pub allocated: bool,
    pub reduction_bytes: u64,
    /// These three are `None` in a layout without the fields.
    pub dynamic_shared: Option<u32>,
    pub fallback_kind: Option<u8>,
    pub fallback_bytes: Option<u64>,
}

impl LaunchEnvironment {
    pub fn find(request: &LaunchRequest, image: &Image, kernel: &Kernel) -> Result<Option<Self>> {
        let found = (kernel.openmp.as_ref())
            .and_then(|region| Some((region, region.argument_versions.as_ref()?)));
        let Some((region, versions)) = found else {
            if request.launch_environment.is_some() {
                fail!(
                    Refused,
                    "--launch-env was given, but this kernel has no OpenMP launch environment; leave the flag out"
                );
            }
            return Ok(None);
        };
        let is_possible = |layout: &Layout| match request.launch_environment {
            Some(stated) => *layout == stated,
            // No release has this one.
            None if *layout == Layout::V3Groupprivate && image.llvm_version() <= Some(22) => false,
            None => versions.contains(&layout.argument_version()),
        };
        let layouts = Layout::value_variants().iter().copied();
        let mut alternatives: Vec<_> = layouts.filter(is_possible).collect();
        let layout = alternatives
            .pop()
            .expect("each argument version has a layout");
        let param = layout.param(kernel);
        let is_placed = alternatives.iter().all(|it| it.param(kernel) == param);
        let is_read = !region.mode.is_specialised() || region.environment.is_some();
        let found = Self {
            param,
            layout,
            alternatives,
            is_read,
        };
        if !is_placed {
            let question = "whether the runtime's own parameter is the kernel's first or its last";
            return Err(found.unsettled(question));
        }
        Ok(Some(found))
    }

    fn unsettled(&self, question: &str) -> anyhow::Error {
        let layouts = self.alternatives.iter().chain([&self.layout]);
        let names: Vec<_> = layouts
            .filter_map(|layout| Some(layout.to_possible_value()?.get_name().to_owned()))
            .collect();
        ErrorKind::Refused.error(format!(
            "the image does not show {question}; add --launch-env with one of {} (LLVM 22 and earlier have v3, \
             and LLVM 23.1 has v5)",
            names.join(", ")
        ))
    }

    /// The parameter's value, and a record of what it points to. `requested` is the dynamic shared
    /// memory that was asked for, and `fallback` is set if that did not fit.
    pub fn build(
        &self,
        kernel: Option<&KernelEnvironment>,
        teams: u64,
        (requested, fallback): (u64, Option<Fallback>),
        buffers: &mut RuntimeBuffers,
    ) -> Result<(Blob, LaunchEnvironmentSummary)> {
        let (size, reduction_offset, groupprivate) = self.layout.offsets();
        let reduction_bytes = kernel.map_or(0, |kernel| {
            let stated = kernel
                .reduction_elements
                .filter(|_| self.layout != Layout::V5);
            let elements = stated.map_or(teams, u64::from);
            elements.saturating_mul(kernel.reduction_element_bytes.into())
        });
        let mut summary = LaunchEnvironmentSummary {
            layout: self.layout,
            assumed: !self.alternatives.is_empty(),
            param: self.param,
            allocated: reduction_bytes > 0
                || (self.is_read && groupprivate.is_some() && requested > 0),
            reduction_bytes,
            dynamic_shared: None,
            fallback_kind: None,
            fallback_bytes: None,
        };
        if !summary.allocated {
            return Ok((u64::MAX.into(), summary));
        }
        if summary.assumed {
            let question = "the layout of the launch environment, which this launch needs";
            return Err(self.unsettled(question));
        }
        let mut environment = Blob::zeroed(size);
        let mut allocate = |label, bytes| buffers.add(label, bytes, Contents::Unspecified);
        if reduction_bytes > 0 {
            let buffer = allocate("the OpenMP reduction buffer", reduction_bytes);
            environment.put(reduction_offset, buffer);
        }
        if let Some([buffer_offset, size_offset, kind_offset]) = groupprivate {
            let (size, kind, bytes) = match fallback {
                Some(Fallback::Null) => (0, 1, 0),
                Some(Fallback::DefaultMem) => (requested, 2, requested.saturating_mul(teams)),
                Some(Fallback::Abort) | None => (requested, 0, 0),
            };
            let Ok(size) = u32::try_from(size) else {
                fail!(
                    Refused,
                    "--dyn-shared {size} is over the {} bytes that the launch environment can state",
                    u32::MAX
                );
            };
            if bytes > 0 {
                let buffer = allocate("the dyn_groupprivate fallback", bytes);
                environment.put(buffer_offset, buffer);
            }
            environment.put(size_offset, size);
            environment.put(kind_offset, vec![kind]);
            summary.dynamic_shared = Some(size);
            summary.fallback_kind = Some(kind);
            summary.fallback_bytes = Some(bytes);
        }
        let contents = Contents::Exactly(environment);
        let pointer = buffers.add("the OpenMP launch environment", size as u64, contents);
        Ok((pointer, summary))
    }
}
