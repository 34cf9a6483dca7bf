//! The JSON file that Triton writes beside each binary in its cache.

use super::{Kernel, ParamKind, TritonSidecar, limits};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::path::Path;

#[derive(Debug, Deserialize)]
pub struct Sidecar {
    name: String,
    num_warps: u32,
    shared: u64,
    num_ctas: Option<u32>,
    target: Option<SidecarTarget>,
    triton_version: Option<String>,
    #[serde(default)]
    launch_cooperative_grid: bool,
    global_scratch_size: Option<u64>,
    profile_scratch_size: Option<u64>,
}

#[derive(Debug, Deserialize)]
struct SidecarTarget {
    warp_size: u32,
}

impl Sidecar {
    /// `None` when there is no JSON file of the binary's name, or it is not Triton's.
    pub fn beside(binary: &Path) -> Result<Option<Self>> {
        let path = binary.with_extension("json");
        if !path
            .metadata()
            .is_ok_and(|file| file.is_file() && file.len() <= limits::SIDECAR_BYTES)
        {
            return Ok(None);
        }
        let read = || Self::parse(&std::fs::read(&path)?);
        read().with_context(|| format!("cannot read Triton's {}", path.display()))
    }

    pub fn parse(text: &[u8]) -> Result<Option<Self>> {
        ensure!(!text.trim_ascii().is_empty(), "it is empty");
        let is_tritons = [&b"\"num_warps\""[..], b"{\"hash\""]
            .iter()
            .any(|key| memchr::memmem::find(text, key).is_some());
        Ok(is_tritons
            .then(|| serde_json::from_slice(super::bytes::without_byte_order_mark(text)))
            .transpose()?)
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
                groups_per_program: self.num_ctas.unwrap_or(1).max(1),
                cooperative: self.launch_cooperative_grid,
                scratch,
            });
        }
        Ok(())
    }
}
