//! Limits on each kernel's figures.

use super::compare::Baseline;
use crate::cli::inspect::InspectArgs;
use crate::image::ImageKind;
use crate::report::inspect::{Gate, GateFinding, ImageReport, KernelReport};

pub struct Gates<'a> {
    args: &'a InspectArgs,
    max_spills: Option<u64>,
    has_checked: bool,
}

impl<'a> Gates<'a> {
    pub fn new(args: &'a InspectArgs) -> Self {
        Self {
            args,
            max_spills: args.max_spills.or(args.no_spills.then_some(0)),
            has_checked: false,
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

    pub fn check(
        &mut self,
        path: &str,
        image: &ImageReport,
        baseline: Option<&Baseline>,
        findings: &mut Vec<GateFinding>,
    ) {
        // PTX has no figures. It usually stands beside native code that has.
        if !self.is_active() || image.kind == ImageKind::Ptx {
            return;
        }
        for kernel in image.kernels() {
            self.has_checked = true;
            let failures = [self.spills(image, kernel, baseline), self.occupancy(kernel)]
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

    pub fn conclude(&self, findings: &mut Vec<GateFinding>) {
        if self.is_active() && !self.has_checked {
            findings.push(GateFinding::unchecked(
                "no compiled kernel was found to check: PTX and bitcode have no final figures",
            ));
        }
    }

    fn sizes(&self, kernel: &KernelReport) -> impl Iterator<Item = (Gate, String)> {
        let args = self.args;
        let private = kernel
            .private_bytes
            .filter(|&bytes| !kernel.dynamic_stack || Some(bytes) > args.max_private);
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
                Some(kernel.shared_bytes()),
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

    fn spills(
        &self,
        image: &ImageReport,
        kernel: &KernelReport,
        baseline: Option<&Baseline>,
    ) -> Option<(Gate, String)> {
        let limit = self.max_spills?;
        let before = baseline.and_then(|baseline| baseline.figures(image, kernel));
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
