//! Limits on each kernel's figures.

use crate::cli::inspect::InspectArgs;
use crate::image::{Binary, ImageKind};
use crate::report::inspect::{Figures, Gate, GateFinding, ImageReport, KernelReport, Verdict};

pub struct Gates<'a> {
    args: &'a InspectArgs,
    max_spills: Option<u64>,
    has_checked: bool,
    file: Seen,
}

/// What the current file has shown.
#[derive(Default)]
struct Seen {
    compiled_kernel: bool,
    uncompiled_code: bool,
    unlinked_code: bool,
    unknown_dynamic_size: bool,
}

impl<'a> Gates<'a> {
    pub fn new(args: &'a InspectArgs) -> Self {
        Self {
            args,
            max_spills: args.max_spills.or(args.no_spills.then_some(0)),
            has_checked: false,
            file: Seen::default(),
        }
    }

    pub fn is_active(&self) -> bool {
        let args = self.args;
        let limits = [
            args.max_registers,
            args.max_shared,
            args.max_private,
            self.max_spills,
        ];
        limits.iter().any(Option::is_some) || args.min_occupancy.is_some()
    }

    /// `before` has the figures of each kernel in the baseline, or is empty.
    pub fn check(
        &mut self,
        path: &str,
        image: &ImageReport,
        before: &[Option<Figures>],
        findings: &mut Vec<GateFinding>,
    ) {
        let is_ptx = image.kind == ImageKind::Ptx;
        self.file.uncompiled_code |=
            !image.kind.has_kernels() || (is_ptx && !image.kernels().is_empty());
        // PTX has no figures. It usually stands beside native code that has.
        if !self.is_active() || is_ptx {
            return;
        }
        for (index, kernel) in image.kernels().iter().enumerate() {
            (self.has_checked, self.file.compiled_kernel) = (true, true);
            self.file.unlinked_code |= image.linked == Some(false);
            self.file.unknown_dynamic_size |= kernel.dyn_shared.is_none();
            let failures = [
                self.spills(kernel, before.get(index).copied().flatten()),
                self.occupancy(kernel),
            ]
            .into_iter()
            .flatten();
            findings.extend(
                self.sizes(kernel)
                    .chain(failures)
                    .map(|(kind, clause)| GateFinding {
                        kind,
                        file: Some(path.into()),
                        target: image.target.as_ref().map(ToString::to_string),
                        kernel: Some(kernel.name.clone()),
                        message: format!("{} {clause}", kernel.demangled),
                    }),
            );
        }
    }

    pub fn conclude_file(&mut self, binary: &Binary, path: &str, verdict: &mut Verdict) {
        let seen = std::mem::take(&mut self.file);
        let is_uncompiled = seen.uncompiled_code && !binary.is_source_of_triton_cubin();
        let why = binary
            .elsewhere
            .as_deref()
            .or(is_uncompiled.then_some("PTX and bitcode have no final figures"));
        if let Some(why) = why.filter(|_| self.is_active() && !seen.compiled_kernel) {
            let finding =
                GateFinding::unchecked(&format!("it has no compiled kernel to check: {why}"));
            verdict.findings.push(GateFinding {
                file: Some(path.into()),
                ..finding
            });
        }
        if seen.unlinked_code {
            verdict.notes.push(format!(
                "{path} has code that is not linked, whose figures are not final."
            ));
        }
        if seen.unknown_dynamic_size && self.args.max_shared.is_some() {
            verdict.notes.push(format!(
                "{path}: the dynamic size is unknown, so --max-shared counts static bytes alone."
            ));
        }
    }

    pub fn conclude(&self, findings: &mut Vec<GateFinding>) {
        if self.is_active() && !self.has_checked && findings.is_empty() {
            findings.push(GateFinding::unchecked(
                "no compiled kernel was found to check",
            ));
        }
    }

    fn sizes(&self, kernel: &KernelReport) -> impl Iterator<Item = (Gate, String)> {
        let args = self.args;
        let private = kernel
            .private_bytes
            .filter(|&bytes| !kernel.dynamic_stack || Some(bytes) > args.max_private);
        let is_size_known = !kernel.uses_dyn_shared || kernel.dyn_shared.is_some();
        let shared = Some(kernel.shared_bytes())
            .filter(|&bytes| is_size_known || Some(bytes) > args.max_shared);
        [
            (
                Gate::Registers,
                args.max_registers,
                kernel.registers.map(u64::from),
                "registers per thread",
            ),
            (
                Gate::Shared,
                args.max_shared,
                shared,
                "bytes of shared memory",
            ),
            (
                Gate::Private,
                args.max_private,
                private,
                "bytes of private memory",
            ),
        ]
        .into_iter()
        .filter_map(|(gate, limit, used, what)| match (limit?, used) {
            (limit, Some(used)) => (used > limit).then(|| {
                (
                    gate,
                    format!("uses {used} {what}, and the limit is {limit}"),
                )
            }),
            (_, None) => Some((Gate::Unchecked, format!("uses an unknown number of {what}"))),
        })
    }

    fn spills(&self, kernel: &KernelReport, before: Option<Figures>) -> Option<(Gate, String)> {
        let limit = self.max_spills?;
        let Some(spills) = kernel.spills else {
            let is_no_worse =
                before.is_some_and(|before| before.private_bytes >= kernel.private_bytes);
            return (!is_no_worse).then(|| {
                let bytes = kernel.private_bytes.unwrap_or(0);
                (Gate::Unchecked, format!("has {bytes} bytes of private memory, and its compiler did not record whether they are spills"))
            });
        };
        let old_spills = before.and_then(|before| before.spills).unwrap_or(0);
        let allowance = match u64::from(old_spills) > limit {
            true => format!("the baseline has {old_spills}"),
            false => format!("the limit is {limit}"),
        };
        (u64::from(spills) > limit && spills > old_spills).then(|| {
            (
                Gate::Spills,
                format!("has {}, and {allowance}", kernel.spill_count(spills)),
            )
        })
    }

    fn occupancy(&self, kernel: &KernelReport) -> Option<(Gate, String)> {
        let least = self.args.min_occupancy?;
        let Some(occupancy) = &kernel.occupancy else {
            return Some((
                Gate::Unchecked,
                "has unknown occupancy: there are no figures for its processor".into(),
            ));
        };
        (occupancy.percent < least).then(|| {
            let (percent, limit, threads) = (occupancy.percent, occupancy.limited_by, kernel.threads);
            (Gate::Occupancy, format!("has {percent}% occupancy at {threads} threads, limited by {limit}, and the minimum is {least}%"))
        })
    }
}
