//! The files that Triton writes beside each binary in its cache: its settings as JSON, and its IR.

mod cache;
mod descriptors;
mod ir;

pub use cache::{build_differences, builds_under};

use super::elf::Elf;
use super::{Assumptions, ImageKind, Kernel, ParamKind, TritonSidecar, limits};
use crate::arch::threads_in;
use anyhow::{Context, Result, ensure};
use descriptors::MapSettings;
use ir::IrParam;
use memchr::memmem;
use serde::Deserialize;
use std::path::{Path, PathBuf};

/// A large attention kernel has under 1 MiB of IR.
const IR_BYTES: u64 = 64 << 20;

/// A Gluon kernel has only the second.
const IR_EXTENSIONS: [&str; 2] = ["ttir", "ttgir"];

#[derive(Debug, Deserialize)]
pub struct Sidecar {
    name: String,
    num_warps: u32,
    shared: u64,
    num_ctas: Option<u32>,
    /// Up to 3.5. Later clusters lie along x.
    cluster_dims: Option<[u32; 3]>,
    target: Option<SidecarTarget>,
    triton_version: Option<String>,
    #[serde(default)]
    launch_cooperative_grid: bool,
    global_scratch_size: Option<u64>,
    profile_scratch_size: Option<u64>,
    tensordesc_meta: Option<Vec<MapSettings>>,
    /// The error says why there is none to use.
    #[serde(skip, default = "no_ir")]
    ir: Result<Ir, String>,
}

#[derive(Debug)]
struct Ir {
    path: PathBuf,
    params: Vec<IrParam>,
}

fn no_ir() -> Result<Ir, String> {
    Err("no .ttir file is beside it".into())
}

/// `None` for what is no file, or is larger than `limit`.
fn read_text(path: &Path, limit: u64) -> std::io::Result<Option<String>> {
    if !(path.metadata()).is_ok_and(|file| file.is_file() && file.len() <= limit) {
        return Ok(None);
    }
    Ok(Some(
        encoding_rs::UTF_8.decode(&std::fs::read(path)?).0.into(),
    ))
}

impl Ir {
    fn beside(binary: &Path, kernel: &str) -> Result<Self, String> {
        let mut problem = None;
        for extension in IR_EXTENSIONS {
            let path = binary.with_extension(extension);
            let why = match read_text(&path, IR_BYTES) {
                Ok(None) => continue,
                Ok(Some(text)) => match ir::parameters(&text, kernel) {
                    Some(params) => return Ok(Self { path, params }),
                    None => format!(
                        "the .{extension} file beside it has no whole function of that name"
                    ),
                },
                Err(error) => format!("the .{extension} file beside it is unreadable ({error})"),
            };
            problem.get_or_insert(why);
        }
        problem.map_or_else(no_ir, Err)
    }

    /// Names and types the user's parameters.
    fn apply(&self, kernel: &mut Kernel) -> Result<Assumptions, String> {
        let users = kernel.user_range();
        let pairs = self.params.iter().zip(kernel.user_params());
        let described: Option<Vec<_>> = pairs.map(|(ir, param)| ir.describe(param)).collect();
        let described = described
            .filter(|_| self.params.len() == users.len())
            .ok_or("the IR beside it has other parameters, so it is from another build")?;
        kernel.params.splice(users, described);
        let assumed = self.params.iter().map(|param| param.assumed);
        Ok(Assumptions::Stated(assumed.collect()))
    }
}

#[derive(Debug, Deserialize)]
struct SidecarTarget {
    warp_size: u32,
}

impl Sidecar {
    /// `None` when there is no JSON file of the binary's name, or it is not Triton's.
    pub fn beside(binary: &Path) -> Result<Option<Self>> {
        let path = binary.with_extension("json");
        let has_ir = || {
            IR_EXTENSIONS
                .iter()
                .any(|it| binary.with_extension(it).is_file())
        };
        let read = || match read_text(&path, limits::SIDECAR_BYTES)? {
            // The shell has made `a.json` before `offload run a.co --json > a.json` starts.
            Some(text) if text.is_empty() && !has_ir() => Ok(None),
            Some(text) => Self::parse(&text),
            None => Ok(None),
        };
        let sidecar = read().with_context(|| format!("cannot read Triton's {}", path.display()))?;
        Ok(sidecar.map(|sidecar| Self {
            ir: Ir::beside(binary, &sidecar.name),
            ..sidecar
        }))
    }

    pub fn parse(text: &str) -> Result<Option<Self>> {
        ensure!(
            !text.trim_ascii().is_empty(),
            "it is empty, as when `>` has written over it; compile the kernel again"
        );
        let is_tritons = text.contains("\"num_warps\"") || text.contains("{\"hash\"");
        Ok(is_tritons.then(|| serde_json::from_str(text)).transpose()?)
    }

    /// The file of IR that has to stay beside the binary, as the JSON file has to.
    pub fn ir_path(&self) -> Option<&Path> {
        self.ir.as_ref().ok().map(|ir| &*ir.path)
    }

    /// The pointers that follow the user's: one from Triton 3.3 on, and two from 3.5 on.
    fn scratch(&self) -> Vec<u64> {
        // AMD kernels have the first pointer with no key to say so. The version's key came with it.
        let global = self
            .global_scratch_size
            .or(self.triton_version.as_ref().map(|_| 0));
        match self.profile_scratch_size {
            Some(profile) => vec![global.unwrap_or(0), profile],
            None => global.into_iter().collect(),
        }
    }

    pub fn annotate(&self, kernels: &mut [Kernel]) -> Result<()> {
        ensure!(
            kernels.iter().any(|kernel| kernel.name == self.name),
            "it describes the kernel {}, which the image lacks",
            self.name
        );
        for kernel in kernels.iter_mut().filter(|kernel| kernel.name == self.name) {
            let scratch = self.scratch();
            let trailing = kernel
                .params
                .iter_mut()
                .rev()
                .take(scratch.len())
                .filter(|param| param.size == 8);
            let pointers = trailing
                .map(|param| param.kind = ParamKind::Pointer)
                .count();
            ensure!(
                pointers == scratch.len(),
                "it is from another build: {} lacks the scratch pointers that it implies",
                self.name
            );
            let warp_size = self
                .target
                .as_ref()
                .map(|target| target.warp_size)
                .or(kernel.wave_size)
                .unwrap_or(32);
            let threads = self.num_warps.saturating_mul(warp_size);
            ensure!(threads > 0, "it gives {} no threads", self.name);
            kernel.triton = Some(TritonSidecar {
                threads,
                dynamic_shared: self.shared,
                cooperative: self.launch_cooperative_grid,
                scratch,
                descriptors: Vec::new(),
            });
            let cluster = (self.cluster_dims.filter(|&shape| threads_in(shape) > 1)).unwrap_or([
                self.num_ctas.unwrap_or(1),
                1,
                1,
            ]);
            if threads_in(cluster) > 1 {
                kernel.required_cluster.get_or_insert(cluster);
            }
            let ir = self.ir.as_ref().map_err(Clone::clone);
            kernel.assumptions =
                (ir.and_then(|ir| ir.apply(kernel))).unwrap_or_else(Assumptions::Unknown);
            self.add_descriptors(kernel);
        }
        Ok(())
    }

    fn add_descriptors(&self, kernel: &mut Kernel) {
        let users = kernel.user_range();
        let found = match (
            self.tensordesc_meta.as_deref(),
            &self.ir,
            &kernel.assumptions,
        ) {
            (Some(maps @ [_, ..]), ..) => descriptors::with_maps(maps, &mut kernel.params[users]),
            (_, Ok(ir), Assumptions::Stated(_)) => descriptors::lowered(&ir.params),
            _ => Vec::new(),
        };
        if let Some(triton) = &mut kernel.triton {
            triton.descriptors = found;
        }
    }
}

/// Marks the kernel of a Triton binary that was copied without its .json and .ttir files. It is
/// recognised by its line information, which Triton writes by default.
pub(super) fn mark_if_alone(kind: ImageKind, bytes: &[u8], kernels: &mut [Kernel]) {
    let [kernel] = kernels else {
        return;
    };
    if kernel.triton.is_some() || kernel.name.starts_with("_Z") {
        return;
    }
    let has = |bytes: &[u8], mark: &str| memmem::find(bytes, mark.as_bytes()).is_some();
    let section = |name| Some(Elf::parse(bytes).ok()?.section(name)?.data);
    let is_tritons = match kind {
        ImageKind::Hsaco => section(".debug_str").is_some_and(|strings| {
            has(strings, ".py\0")
                && strings
                    .split(|&byte| byte == 0)
                    .any(|text| text == b"triton")
        }),
        _ if kernel.required_block.is_none() => false,
        ImageKind::Ptx => has(bytes, ".py\""),
        _ => section(".debug_line").is_some_and(|files| has(files, ".py\0")),
    };
    if is_tritons {
        let maximum = kernel.max_threads.map(|threads| [threads, 1, 1]);
        kernel.required_block = kernel.required_block.or(maximum);
        kernel.assumptions =
            Assumptions::Unknown("its .json and .ttir files are not beside it".into());
    }
}
