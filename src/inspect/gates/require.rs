//! `--require`, `--fits` and `--device`: each file against each target.

use super::coverage::Coverage;
use crate::arch::{self, Limit, Target, Unit, Usage, Vendor, nvidia};
use crate::backends::DeviceInfo;
use crate::backends::select::{self, Selector};
use crate::image::{Binary, Entry, ImageKind};
use crate::inspect::inputs::Input;
use crate::inspect::model::{
    Code, Gate, GateFinding, ImageReport, KernelReport, Requirement, Verdict,
};
use crate::inspect::options::Options;
use anyhow::Result;
use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

pub struct Demand {
    target: Target,
    device: Option<DeviceInfo>,
    /// The worst code that passes. It is `Absent` for `--fits`.
    accepts: Code,
    shared_limit: Option<u64>,
    limit_source: String,
    /// What the current file's kernels need: those that run on the target, and the others, which
    /// stand in when there are none.
    running: Need,
    others: Need,
    coverage: Coverage,
}

#[derive(Default)]
struct Need {
    largest: Largest,
    /// The largest need if each PTX kernel gets all the static shared memory that it declares.
    largest_possible: Largest,
    has_unknown_dynamic: bool,
    /// False while all are PTX, whose static bytes are unknown.
    has_static_size: bool,
    /// The first kernel that needs a dynamic size and has none.
    unsized_kernel: Option<GateFinding>,
    /// The first kernel of which no group fits for another reason.
    unfit: Option<GateFinding>,
}

/// The first kernel with the most shared bytes.
#[derive(Default)]
struct Largest {
    bytes: Option<u64>,
    known_bytes: u64,
    symbol: String,
    demangled: Arc<str>,
}

pub fn demands(options: &Options, inputs: &[Input]) -> Result<Vec<Demand>> {
    let accepts = if options.allow_ptx {
        Code::PtxOnly
    } else {
        Code::Native
    };
    let required = (options.require.iter()).map(|target| Demand::from_table(target, accepts));
    let fitted = (options.fits.iter()).map(|target| Demand::from_table(target, Code::Absent));
    let live = options.device.map(|it| Demand::from_device(it, inputs));
    Ok(required.chain(fitted).chain(live.transpose()?).collect())
}

impl Demand {
    /// Of several devices, the first that has code in every file. PTX passes, as it would in `run`.
    fn from_device(selector: &Selector, inputs: &[Input]) -> Result<Self> {
        let binaries = inputs.iter().flat_map(|input| Binary::scan(&input.path));
        let files: Vec<_> = binaries.filter(|it| !it.entries.is_empty()).collect();
        let runs_all = |device: &DeviceInfo| {
            let runs = |file: &Binary| file.entries.iter().any(|it| device.runs(file, it).is_ok());
            files.iter().all(runs).then_some(()).ok_or_else(String::new)
        };
        let (vendors, timeout) = ([Vendor::Amd, Vendor::Nvidia], Some(Duration::from_secs(30)));
        let choose = |fits| select::choose_within(Some(selector), &vendors, timeout, fits);
        // Failing that, the verdict is about the device that the files come closest to.
        let is_named = |device: &DeviceInfo| {
            let mut targets = files
                .iter()
                .flat_map(|file| &file.entries)
                .flat_map(|it| &it.target);
            targets
                .any(|it| it.arch() == device.arch)
                .then_some(())
                .ok_or_else(String::new)
        };
        let device = (choose(&runs_all).or_else(|_| choose(&is_named)))
            .or_else(|_| choose(&|_| Ok(())))?
            .device;
        let target = device.target.parse().map_err(anyhow::Error::msg)?;
        Ok(Self {
            shared_limit: Some(device.shared_memory_per_group),
            limit_source: device.id.clone(),
            device: Some(device),
            ..Self::from_table(&target, Code::PtxOnly)
        })
    }

    fn from_table(target: &Target, accepts: Code) -> Self {
        Self {
            target: target.clone(),
            device: None,
            accepts,
            shared_limit: Unit::of(target.arch(), &Usage::default())
                .map(|unit| unit.shared_per_group),
            limit_source: "table".into(),
            running: Need::default(),
            others: Need::default(),
            coverage: Coverage::default(),
        }
    }

    pub fn observe(&mut self, image: &ImageReport) {
        let is_counted = image.is_listed || self.accepts != Code::Absent;
        let Some(built_for) = image.target.as_ref().filter(|_| is_counted) else {
            return;
        };
        let is_emulated = self.device.as_ref().is_some_and(DeviceInfo::is_emulated);
        let runs = arch::runs_on(built_for, image.kind == ImageKind::Ptx, &self.target).is_ok()
            && !(is_emulated && image.lacks_ptx);
        self.coverage.observe(image, runs);
        for kernel in image.kernels() {
            if runs {
                self.running.add(kernel);
                self.running.unfit =
                    (self.running.unfit.take()).or_else(|| unfit(kernel, &self.target));
            } else if image.is_listed {
                self.others.add(kernel);
            }
        }
    }

    pub fn conclude_file(
        &mut self,
        options: &Options,
        binary: &Binary,
        input: &Input,
        verdict: &mut Verdict,
    ) {
        let (running, others) = (take(&mut self.running), take(&mut self.others));
        let (target, coverage) = (&self.target, take(&mut self.coverage));
        let is_judged = input.is_named
            || binary.elsewhere.is_some()
            || binary.entries.iter().any(|entry| entry.target.is_some());
        let is_filtered_out =
            !options.kernels.is_empty() && coverage.kernels() == 0 && !binary.entries.is_empty();
        if !is_judged || is_filtered_out || binary.is_source_of_triton_cubin() {
            return;
        }
        let (mut code, lacking) = (coverage.best(), coverage.lacking(self.accepts));
        let mut missing = (code > self.accepts).then(|| self.why_missing(binary, code));
        if let (None, Some(first)) = (&missing, lacking.first()) {
            code = Code::Partial;
            let (count, all) = (lacking.len(), coverage.kernels());
            missing = (!options.allow_partial).then(|| {
                format!("it lacks {count} of {all} kernels, such as {first}; --allow-partial accepts that")
            });
        }
        let mut need = if running.largest.bytes.is_some() {
            running
        } else {
            others
        };
        let missing = missing.map(|message| GateFinding::new(Gate::MissingTarget, message));
        let findings = [missing, self.judge_shared(&mut need), need.unfit];
        let findings: Vec<_> = findings.into_iter().flatten().collect();
        let lacks = Some(lacking.len()).filter(|_| code == Code::Partial);
        verdict.requirements.push(Requirement {
            file: input.name.clone(),
            target: target.clone(),
            code,
            caveats: coverage.caveats(target, lacks),
            shared_needed: need.largest.bytes,
            dyn_shared_known: !need.has_unknown_dynamic,
            shared_memory_per_group: self.shared_limit,
            limit_source: self.limit_source.clone(),
            passed: findings.is_empty(),
            is_undecided: findings.iter().any(|it| it.kind == Gate::Unchecked),
        });
        let locate = |finding: GateFinding| finding.in_file(&input.name).on(Some(target));
        verdict.findings.extend(findings.into_iter().map(locate));
    }

    fn why_missing(&self, binary: &Binary, code: Code) -> String {
        let entries = || binary.entries.iter();
        let runs = |entry: &Entry| match &self.device {
            Some(device) => device.runs(binary, entry),
            None => entry.runs_on(&self.target),
        };
        if code == Code::PtxOnly {
            return "PTX only, which the driver would compile at load time; --allow-ptx accepts that"
            .into();
        } else if binary.entries.is_empty() {
            return format!("absent: {}", binary.why_empty());
        } else if entries().any(|entry| runs(entry).is_ok()) {
            return "absent from what -k and --arch select, though other code in the file has it"
                .into();
        }
        let labels: BTreeSet<_> = entries().map(Entry::to_string).collect();
        // The reason helps where an image comes close: it is for this processor, or is the only kind.
        let is_close = |entry: &&Entry| {
            labels.len() == 1 || entry.target.as_ref().map(Target::arch) == Some(self.target.arch())
        };
        let reason = (entries().find(is_close)).and_then(|entry| runs(entry).err());
        let reason = reason.map_or(String::new(), |reason| format!("; {reason}"));
        let labels = Vec::from_iter(labels).join(", ");
        format!("absent: the file has {labels}{reason}")
    }

    fn judge_shared(&self, need: &mut Need) -> Option<GateFinding> {
        let (largest, possible) = (&need.largest, &need.largest_possible);
        let unchecked = |message: &str| Some(GateFinding::new(Gate::Unchecked, message));
        match (largest.bytes, self.shared_limit) {
            (Some(bytes), Some(limit)) if bytes > limit => {
                let message = format!(
                    "{} needs {bytes} of shared memory (on-chip, per block, bytes), \
                     which is {} bytes too big for the limit of {limit}",
                    largest.demangled,
                    bytes - limit
                );
                Some(GateFinding::new(Gate::DoesNotFit, message).of_kernel(&largest.symbol))
            }
            (_, Some(limit)) if !need.has_static_size && possible.bytes > Some(limit) => {
                let message = format!(
                    "{} is PTX, whose static shared memory is unknown: it fits only if that is at most {} bytes",
                    possible.demangled,
                    limit - possible.known_bytes
                );
                Some(unchecked(&message)?.of_kernel(&possible.symbol))
            }
            _ if self.accepts != Code::Absent => None,
            (_, None) => unchecked("its shared-memory limit is unknown"),
            (None, _) => unchecked("the file lists no kernel to check"),
            _ => need.unsized_kernel.take(),
        }
    }
}

impl Need {
    fn add(&mut self, kernel: &KernelReport) {
        self.has_static_size |= kernel.static_shared.is_some();
        self.has_unknown_dynamic |= kernel.dyn_shared.is_none();
        if let (None, Some(clause)) = (&self.unsized_kernel, kernel.lacks_dynamic_size()) {
            self.unsized_kernel = Some(GateFinding::about(Gate::Unchecked, kernel, clause));
        }
        self.largest.add(kernel, 0);
        let declared = kernel.most_static_shared.unwrap_or(u64::MAX);
        (self.largest_possible).add(kernel, declared.min(nvidia::DEFAULT_SHARED_BYTES));
    }
}

impl Largest {
    fn add(&mut self, kernel: &KernelReport, unknown_bytes: u64) {
        let bytes = Some(kernel.shared_bytes().saturating_add(unknown_bytes));
        if bytes > self.bytes {
            (self.bytes, self.known_bytes) = (bytes, kernel.shared_bytes());
            (self.symbol, self.demangled) = (kernel.name.clone(), kernel.demangled.clone());
        }
    }
}

fn unfit(kernel: &KernelReport, device: &Target) -> Option<GateFinding> {
    // Shared memory is judged apart, since a device can report a limit of its own.
    let limit =
        (kernel.obstacle_on(device.arch())).filter(|&limit| limit != Limit::SharedMemory)?;
    let (name, threads) = (&kernel.demangled, kernel.threads);
    let message = format!("no group of {name} with {threads} threads fits, limited by {limit}");
    Some(GateFinding::new(Gate::DoesNotFit, message).of_kernel(&kernel.name))
}
