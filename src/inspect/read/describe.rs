//! Turns the kernels of an image into their reports.

use super::interface::{Interface, Interfaces, lock};
use crate::arch::{self, Target, Vendor, nvidia, threads_in};
use crate::image::{
    Binary, Contents, Entry, ExampleCommand, Kernel, NameFilter, Param, ParamKind, Role, demangle,
    match_name, nearest_names, short_name,
};
use crate::inspect::model::{DynamicSize, KernelReport};
use crate::inspect::options::Options;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// How many kernels the message for a wrong `-k` names.
const SUGGESTIONS: usize = 10;

pub struct Describer<'a> {
    options: &'a Options<'a>,
    pub filter: NameFilter<'a>,
    interfaces: Interfaces,
    /// For each `-k`, whether it has matched a kernel.
    matched: Vec<AtomicBool>,
    /// The symbols seen while some `-k` had matched none.
    others: Mutex<HashSet<String>>,
}

/// The value for one `-k`, of a flag that is given once in all or once for each.
fn value_for<T: Copy>(values: &[T], pattern: usize) -> Option<T> {
    values.get(pattern).or(values.first()).copied()
}

impl<'a> Describer<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            filter: NameFilter::new(options.kernels.iter().map(String::as_str)),
            interfaces: Interfaces::default(),
            matched: options.kernels.iter().map(|_| false.into()).collect(),
            others: Mutex::default(),
        }
    }

    /// The first `-k` that has matched nothing so far.
    pub fn first_unmatched(&self) -> Option<&str> {
        let mut patterns = self.options.kernels.iter().zip(&self.matched);
        let (pattern, _) = patterns.find(|(_, matched)| !matched.load(Ordering::Relaxed))?;
        Some(pattern)
    }

    pub fn unmatched_pattern(&self) -> Option<String> {
        let pattern = self.first_unmatched()?;
        let symbols = std::mem::take(&mut *lock(&self.others)).into_iter();
        let others: HashSet<_> = symbols.map(|it| demangle(&it).unwrap_or(it)).collect();
        let nearest = nearest_names(pattern, others.iter().map(|name| &**name));
        let names: String = nearest
            .iter()
            .take(SUGGESTIONS)
            .map(|name| format!("\n  {}", short_name(name, 400)))
            .collect();
        let introduction = match others.len() {
            0 => String::new(),
            1..=SUGGESTIONS => "; the kernels are, the nearest first:".into(),
            count => format!("; the nearest of the {count} kernels are:"),
        };
        Some(format!(
            "no kernel matches `{pattern}`{introduction}{names}"
        ))
    }

    /// `bytes` are those of the image.
    pub fn kernels(
        &self,
        binary: &Binary,
        contents: &mut Contents,
        bytes: &[u8],
    ) -> Vec<KernelReport> {
        let is_wanted = |&index: &usize| {
            self.options.kernels.is_empty() || self.filter.matches(&contents.kernels[index].name)
        };
        let wanted: Vec<_> = (0..contents.kernels.len()).filter(is_wanted).collect();
        let interfaces = self
            .interfaces
            .of_image(&binary.path, contents, bytes, &wanted);
        let kernels = wanted.iter().map(|&index| &contents.kernels[index]);
        let described: Vec<_> = kernels.zip(interfaces).collect();
        let (options, target) = (self.options, &contents.target);
        let path = binary.path.to_string_lossy();
        let has_other_target = |entry: &Entry| !entry.is_for_any(options.arch);
        let is_narrowed = !options.arch.is_empty() && binary.entries.iter().any(has_other_target);
        let device = is_narrowed.then(|| device_for(target));
        let users = contents.kernels.iter().filter(|it| it.role() == Role::User);
        let is_only_kernel = binary.entries.len() == 1 && users.count() == 1;
        let report = |(index, pattern): (usize, usize)| {
            let (kernel, interface) = &described[index];
            let command = ExampleCommand {
                file: &path,
                kernel: (!is_only_kernel).then_some(&kernel.name),
                device: device.as_deref(),
                block: value_for(options.block, pattern),
                dyn_shared: value_for(options.dyn_shared, pattern),
                takes_vectors: interface.takes_vectors,
                ..ExampleCommand::default()
            };
            let mut report = self.report(kernel, interface, target, pattern);
            if contents.linked && report.role == Role::User {
                report.run = Some(command.line(kernel, interface.elements, &interface.arguments));
            }
            report
        };
        let chosen = self.select(&described);
        if self.first_unmatched().is_some() {
            lock(&self.others).extend(contents.kernels.iter().map(|it| it.name.clone()));
        }
        chosen.into_iter().map(report).collect()
    }

    /// The index of each chosen kernel, with that of the `-k` that chose it.
    fn select(&self, kernels: &[(&Kernel, Arc<Interface>)]) -> Vec<(usize, usize)> {
        if self.options.kernels.is_empty() {
            return (0..kernels.len()).map(|index| (index, 0)).collect();
        }
        let mut chosen = Vec::new();
        for (number, pattern) in self.options.kernels.iter().enumerate() {
            let qualities: Vec<_> = (kernels.iter())
                .map(|(kernel, interface)| match_name(pattern, &kernel.name, &interface.demangled))
                .collect();
            if let Some(best) = qualities.iter().copied().max().flatten() {
                self.matched[number].store(true, Ordering::Relaxed);
                let indices = (0..kernels.len()).filter(|&index| qualities[index] == Some(best));
                chosen.extend(indices.map(|index| (index, number)));
            }
        }
        chosen.sort_unstable();
        // `--together -k a -k a` asks about two groups of one kernel.
        if !self.options.together {
            chosen.dedup_by_key(|(index, _)| *index);
        }
        chosen
    }

    fn report(
        &self,
        kernel: &Kernel,
        interface: &Interface,
        target: &Target,
        pattern: usize,
    ) -> KernelReport {
        let (vendor, block) = (target.vendor(), value_for(self.options.block, pattern));
        let threads = threads_in(block.unwrap_or_else(|| kernel.default_block(vendor)));
        let triton_shared = kernel.triton.as_ref().map(|triton| triton.dynamic_shared);
        let dyn_shared = value_for(self.options.dyn_shared, pattern).or(triton_shared);
        let mut usage = kernel.usage();
        if block.is_some_and(|block| !has_allowed_shape(block, kernel, vendor)) {
            usage.max_threads = Some(0);
        }
        let has_occupancy = self.options.wants_occupancy() || kernel.triton.is_some();
        KernelReport {
            name: kernel.name.clone(),
            demangled: interface.demangled.clone(),
            role: kernel.role(),
            params: interface.params.clone(),
            argument_bytes: kernel.argument_bytes,
            registers: kernel.registers,
            accumulator_registers: kernel.accumulator_registers,
            scalar_registers: kernel.scalar_registers,
            spills: kernel.spills(),
            scalar_spills: kernel.scalar_spills,
            static_shared: kernel.static_shared,
            dyn_shared,
            uses_dyn_shared: kernel.uses_dynamic_shared || triton_shared > Some(0),
            private_bytes: kernel.private_bytes,
            dynamic_stack: kernel.dynamic_stack,
            wave_size: (kernel.wave_size).or((vendor == Vendor::Nvidia).then_some(32)),
            max_threads: kernel.max_threads,
            required_block: kernel.required_block,
            required_cluster: kernel.required_cluster,
            openmp_mode: kernel.openmp.as_ref().map(|openmp| openmp.mode),
            host_services: kernel.host_services.iter().map(|it| it.name()).collect(),
            threads,
            occupancy: has_occupancy
                .then(|| arch::occupancy(target.arch(), &usage, threads, dyn_shared.unwrap_or(0)))
                .flatten(),
            run: None,
            dynamic_size: dynamic_size(kernel, dyn_shared),
            most_static_shared: None,
            usage,
            pattern,
        }
    }
}

/// The `-d` that makes `run` take this target's image. Only the emulator is named by its processor.
fn device_for(target: &Target) -> String {
    let processors = arch::processors_for(target, false);
    let is_emulated = |name: &&String| crate::emulator::processors().any(|known| known == *name);
    match (processors.iter().find(is_emulated), target.vendor()) {
        (Some(processor), _) => format!("emu:{processor}"),
        (None, Vendor::Amd) => "hsa".into(),
        (None, Vendor::Nvidia) => "cuda".into(),
    }
}

fn dynamic_size(kernel: &Kernel, dyn_shared: Option<u64>) -> DynamicSize {
    let is_local = |param: &Param| matches!(param.kind, ParamKind::SharedPointer { .. });
    match dyn_shared {
        Some(_) => DynamicSize::Known,
        None if kernel.uses_dynamic_shared || kernel.params.iter().any(is_local) => {
            DynamicSize::Needed
        }
        None => DynamicSize::NoSignOfUse,
    }
}

fn has_allowed_shape(block: [u32; 3], kernel: &Kernel, vendor: Vendor) -> bool {
    let required = kernel.fixed_block();
    required.is_none_or(|required| required == block)
        && (vendor == Vendor::Amd || block[2] <= nvidia::MAX_BLOCK[2])
}
