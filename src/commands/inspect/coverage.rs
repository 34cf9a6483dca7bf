//! How much of one file has code for one target.

use crate::image::ImageKind;
use crate::report::inspect::{Code, ImageReport};
use crate::target::Target;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub struct Coverage {
    /// The best code of each kernel, by demangled name.
    kernels: BTreeMap<Arc<str>, Code>,
    best: Option<Code>,
    /// The targets of the native images that run.
    native_targets: BTreeSet<String>,
    has_unlinked_code: bool,
}

impl Coverage {
    pub fn observe(&mut self, image: &ImageReport, runs: bool) {
        let code = match image.kind {
            ImageKind::Ptx if runs => Code::PtxOnly,
            ImageKind::Hsaco | ImageKind::Cubin if runs => Code::Native,
            _ => Code::Absent,
        };
        self.best = Some(self.best().min(code));
        if code == Code::Native {
            self.native_targets
                .extend(image.target.as_ref().map(ToString::to_string));
            self.has_unlinked_code |= image.linked == Some(false);
        }
        for kernel in image.kernels() {
            let best = self.kernels.entry(kernel.demangled.clone()).or_insert(code);
            *best = code.min(*best);
        }
    }

    /// The best code of any image.
    pub fn best(&self) -> Code {
        self.best.unwrap_or(Code::Absent)
    }

    pub fn kernels(&self) -> usize {
        self.kernels.len()
    }

    /// The kernels whose code is worse than this.
    pub fn lacking(&self, accepted: Code) -> Vec<&str> {
        let lacking = self.kernels.iter().filter(|(_, code)| **code > accepted);
        lacking.map(|(name, _)| &**name).collect()
    }

    /// What narrows the answer for a target.
    pub fn caveats(&self, target: &Target, lacking: usize) -> Vec<String> {
        let only = self.native_targets.first().filter(|id| {
            self.native_targets.len() == 1 && id.contains(':') && !target.to_string().contains(':')
        });
        let caveats = [
            (lacking > 0).then(|| format!("lacks {lacking} of {} kernels", self.kernels())),
            only.map(|id| format!("{id} only")),
            self.has_unlinked_code.then(|| "not linked".into()),
        ];
        caveats.into_iter().flatten().collect()
    }
}
