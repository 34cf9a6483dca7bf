//! `--baseline`: each kernel against the same kernel of an older build.

use super::inputs;
use super::reader::{Reader, Wanted};
use crate::cli::inspect::InspectArgs;
use crate::image::{Binary, ImageKind, stable_name};
use crate::report::inspect::{
    Change, Comparison, Figures, Gate, GateFinding, ImageReport, KernelReport, Verdict,
};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::path::Path;

pub struct Baseline {
    path: String,
    /// By target and name, so that a kernel may move between images and files.
    kernels: BTreeMap<(String, String), Change>,
}

fn key(image: &ImageReport, kernel: &KernelReport) -> (String, String) {
    (
        image
            .target
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default(),
        stable_name(&kernel.name).into(),
    )
}

/// A name can recur in the images of one target. The worst of each figure stands for them all.
fn merge(known: Option<Figures>, kernel: &KernelReport) -> Figures {
    let new = Figures {
        registers: kernel.registers,
        spills: kernel.spills,
        private_bytes: kernel.private_bytes,
        shared: kernel.shared_bytes(),
        occupancy_percent: kernel.occupancy.as_ref().map(|occupancy| occupancy.percent),
    };
    known.map_or(new, |known| Figures {
        registers: known.registers.max(new.registers),
        spills: known.spills.max(new.spills),
        private_bytes: known.private_bytes.max(new.private_bytes),
        shared: known.shared.max(new.shared),
        occupancy_percent: known
            .occupancy_percent
            .into_iter()
            .chain(new.occupancy_percent)
            .reduce(f64::min),
    })
}

impl Baseline {
    pub fn read(path: &Path, args: &InspectArgs) -> Result<Self> {
        let mut baseline = Self {
            path: path.to_string_lossy().into(),
            kernels: BTreeMap::new(),
        };
        baseline
            .fill(path, args)
            .context("cannot use the baseline")?;
        Ok(baseline)
    }

    fn fill(&mut self, path: &Path, args: &InspectArgs) -> Result<()> {
        let reader = Reader::new(args, false);
        let wanted = Wanted {
            kernels: true,
            ..Wanted::default()
        };
        let mut has_code = false;
        for input in inputs::collect(&[path.into()])? {
            let binary = if input.is_named {
                crate::image::open(&input.path)?
            } else {
                Binary::scan(&input.path)?
            };
            if let Some(damage) = binary.damage.first() {
                bail!("{}: {damage}", input.path.display());
            }
            has_code |= !binary.entries.is_empty();
            reader.read(&binary, &wanted, |image, _| {
                if let Some(error) = &image.error {
                    bail!("{}: image {}: {error}", input.path.display(), image.index);
                }
                self.record(&image, |change| &mut change.before);
                Ok(())
            })?;
        }
        ensure!(has_code, "{} holds no GPU code", path.display());
        Ok(())
    }

    pub fn observe(&mut self, image: &ImageReport) {
        self.record(image, |change| &mut change.after);
    }

    fn record(&mut self, image: &ImageReport, side: fn(&mut Change) -> &mut Option<Figures>) {
        for kernel in image
            .kernels()
            .iter()
            .filter(|_| image.kind != ImageKind::Ptx)
        {
            let change =
                self.kernels
                    .entry(key(image, kernel))
                    .or_insert_with_key(|(target, _)| Change {
                        target: target.clone(),
                        name: String::new(),
                        demangled: String::new(),
                        before: None,
                        after: None,
                    });
            // An OpenMP kernel's name changes between builds, and the new one is shown.
            (change.name, change.demangled) = (kernel.name.clone(), kernel.demangled.to_string());
            let figures = side(change);
            *figures = Some(merge(*figures, kernel));
        }
    }

    pub fn figures(&self, image: &ImageReport, kernel: &KernelReport) -> Option<Figures> {
        self.kernels.get(&key(image, kernel))?.before
    }

    pub fn conclude(self, forbids_regressions: bool, verdict: &mut Verdict) {
        let total = self.kernels.len();
        let has_common_kernel = self
            .kernels
            .values()
            .any(|change| change.before.is_some() && change.after.is_some());
        let mut changes: Vec<_> = self
            .kernels
            .into_values()
            .filter(|change| change.before != change.after)
            .collect();
        changes.sort_by_cached_key(|change| {
            (
                regression(change).is_none(),
                change.before.is_none(),
                change.after.is_none(),
            )
        });
        if forbids_regressions {
            verdict.findings.extend(changes.iter().filter_map(|change| {
                Some(GateFinding {
                    message: format!("{} {}", change.demangled, regression(change)?),
                    kind: Gate::Regression,
                    file: None,
                    target: Some(change.target.clone()),
                    kernel: Some(change.name.clone()),
                })
            }));
            if !has_common_kernel {
                verdict.findings.push(GateFinding::unchecked(
                    "the baseline has no compiled kernel of the same name and target",
                ));
            }
        }
        verdict.comparison = Some(Comparison {
            baseline: self.path,
            unchanged: total - changes.len(),
            changes,
        });
    }
}

fn regression(change: &Change) -> Option<String> {
    let (before, after) = (change.before?, change.after?);
    let occupancy = before
        .occupancy_percent
        .zip(after.occupancy_percent)
        .filter(|(old, new)| new < old);
    let spills = before
        .spills
        .zip(after.spills)
        .filter(|(old, new)| new > old);
    let occupancy = occupancy.map(|(old, new)| format!("fell from {old}% to {new}% occupancy"));
    occupancy.or(spills.map(|(old, new)| format!("went from {old} to {new} spills")))
}
