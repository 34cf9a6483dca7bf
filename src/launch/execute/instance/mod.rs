//! A plan's memory on the device, and the launches of its steps.

mod recording;

pub use recording::Covered;

use super::guard::{self, Guard};
use super::placement::Placement;
use super::{advice, transfer};
use crate::backends::{Cache, Device, Emulation, Launch, Region};
use crate::fail;
use crate::finding::{Completion, Ending, Leads, Profile};
use crate::launch::bind::buffer::{self, Buffer};
use crate::launch::blob::{Blob, Contents, POINTER_BYTES, Place};
use crate::launch::plan::constructors::{FunctionTable, Phase};
use crate::launch::plan::{Plan, Step};
use anyhow::Result;
use std::time::Duration;

/// Each method must be given the device that the plan is for.
pub struct Instance<'a> {
    pub plan: &'a Plan,
    /// Where the plan's buffers and its runtime buffers lie.
    pub buffers: Vec<Region>,
    pub runtime_buffers: Vec<Region>,
    /// One for each step that [`Self::launch`] has started.
    pub profiles: Vec<Option<Box<Profile>>>,
    /// What [`Self::launch`] found to differ from the recording just before the program's writes covered it.
    pub covered: Vec<Covered>,
    /// Whether some of what a recording had in the host's memory lies in the device's.
    pub has_misplaced_host_memory: bool,
    placement: Placement,
    /// Each step's argument block.
    arguments: Vec<Vec<u8>>,
    allocations: Vec<Region>,
    /// `None` for memory that is allocated as a program's would be.
    guards: Option<Vec<Guard>>,
}

impl<'a> Instance<'a> {
    pub fn new(plan: &'a Plan, is_guarded: bool) -> Self {
        Self {
            plan,
            buffers: Vec::new(),
            runtime_buffers: Vec::new(),
            profiles: Vec::new(),
            covered: Vec::new(),
            has_misplaced_host_memory: false,
            placement: Placement::default(),
            arguments: Vec::new(),
            allocations: Vec::new(),
            guards: is_guarded.then(Vec::new),
        }
    }

    /// Allocates and fills everything, and runs the constructors, whose completion this gives.
    /// `shared` may offer, for the buffer at a position, a region that holds its contents already.
    pub fn set_up(
        &mut self,
        device: &mut dyn Device,
        shared: impl Fn(usize) -> Option<Region>,
    ) -> Result<Completion> {
        let plan = self.plan;
        self.place_recording(device, &shared)?;
        for (position, buffer) in plan.buffers.iter().enumerate() {
            let (bytes, element_bytes) = (buffer.array.bytes(), buffer.array.element.size());
            let region = match (&buffer.symbol, &buffer.recorded, shared(position)) {
                (Some(symbol), ..) => Region {
                    bytes,
                    ..variable(device, &plan.steps[buffer.step], symbol)?
                },
                (_, Some(recorded), _) => Region {
                    bytes,
                    address: self.placement.address_of(recorded.address),
                },
                (.., Some(region)) => region,
                _ => self.allocate_guarded(device, bytes, element_bytes, &buffer.name)?,
            };
            self.buffers.push(region);
        }
        for buffer in &plan.runtime_buffers.0 {
            let region = self.allocate_guarded(device, buffer.bytes, 1, buffer.label)?;
            self.runtime_buffers.push(region);
        }
        for (buffer, &region) in plan.runtime_buffers.0.iter().zip(&self.runtime_buffers) {
            match &buffer.contents {
                Contents::Unspecified if plan.emulation.check => {
                    device.mark_unfilled(region, buffer.label)?
                }
                Contents::Unspecified => {}
                Contents::Zeros => transfer::upload(device, region, |_, piece| {
                    piece.fill(0);
                    Ok(())
                })?,
                Contents::Exactly(blob) => {
                    let bytes = self.resolve(device, blob, region.address)?;
                    device.write(region.address, &bytes)?
                }
            }
        }
        for step in &plan.steps {
            if let Some(constructors) = &step.constructors {
                self.write_variables(device, step, &step.runtime_variables)?;
                if let Some(unfinished) = self.run_phase(device, step, &constructors.init)? {
                    return Ok(unfinished);
                }
            }
            let arguments = self.resolve(device, &self.arguments_of(step)?, 0)?;
            self.arguments.push(arguments);
        }
        for (position, (buffer, &region)) in plan.buffers.iter().zip(&self.buffers).enumerate() {
            if shared(position) != Some(region) && !buffer.is_set_later() {
                self.fill(device, buffer, region)?;
            }
        }
        if let Some(recorded) = &plan.recorded {
            self.placement.move_pointers(device, recorded)?;
        }
        self.write_variables(device, &plan.steps[0], &plan.steps[0].user_variables)?;
        Ok(Completion::new(Ending::Finished))
    }

    fn fill(&self, device: &mut dyn Device, buffer: &Buffer, region: Region) -> Result<()> {
        transfer::upload(device, region, |offset, bytes| {
            buffer.initial(offset, bytes)
        })?;
        if self.plan.emulation.check && buffer.array.is_poisoned() {
            device.mark_unfilled(region, &buffer.name)?;
        }
        Ok(())
    }

    /// Launches the steps in order, up to the first one that does not finish or has leads. `leads` has the latest of
    /// each step.
    pub fn launch(
        &mut self,
        device: &mut dyn Device,
        leads: &mut [Option<Leads>],
    ) -> Result<Completion> {
        let (mut leads, mut profiles, mut covered) = (leads.iter_mut(), Vec::new(), Vec::new());
        let completion = self.each_step(device, |device, launch| {
            let latest = leads.next().expect("there is one for each step");
            let mut completion = device.launch(&Launch {
                leads: latest.as_ref(),
                ..launch.clone()
            })?;
            *latest = completion.leads.clone().or(latest.take());
            profiles.push(completion.profile.clone());
            guard::examine(
                self.guards.as_deref().unwrap_or_default(),
                device,
                &mut completion,
            )?;
            // Later differences would only follow from the first.
            if completion.is_finished() && covered.is_empty() {
                covered = self.compare_overwritten(device, profiles.len())?;
            }
            Ok(completion)
        })?;
        (self.profiles, self.covered) = (profiles, covered);
        if let Some(recorded) = self
            .plan
            .recorded
            .as_ref()
            .filter(|_| completion.is_finished())
        {
            self.placement.move_pointers_back(device, recorded)?;
        }
        Ok(completion)
    }

    /// As [`Device::time`], with the sum of the steps' times.
    pub fn time(
        &self,
        device: &mut dyn Device,
        cache: Cache,
    ) -> Result<(Completion, Option<Duration>)> {
        let mut total = Some(Duration::ZERO);
        let completion = self.each_step(device, |device, launch| {
            let (completion, elapsed) = device.time(launch, cache)?;
            total = total.zip(elapsed).map(|(total, elapsed)| total + elapsed);
            Ok(completion)
        })?;
        // Each sample starts from one state, and the caller puts back the variables that may point into the heap.
        // What constructors have allocated has to stay.
        let constructs = |step: &Step| {
            (step.constructors.as_ref()).is_some_and(|it| !it.init.kernels.is_empty())
        };
        if completion.is_finished() && !self.plan.steps.iter().any(constructs) {
            (self.plan.steps.iter()).for_each(|step| device.clear_heap(step.function.module));
        }
        Ok((completion, total))
    }

    pub fn run_destructors(&mut self, device: &mut dyn Device) -> Result<Completion> {
        for step in self.plan.steps.iter().rev() {
            if let Some(constructors) = &step.constructors
                && let Some(unfinished) = self.run_phase(device, step, &constructors.fini)?
            {
                return Ok(unfinished);
            }
        }
        Ok(Completion::new(Ending::Finished))
    }

    pub fn free(self, device: &mut dyn Device) -> Result<()> {
        self.allocations
            .into_iter()
            .try_for_each(|region| device.free(region))
    }

    /// Memory that lasts until [`Self::free`].
    pub fn allocate(&mut self, device: &mut dyn Device, bytes: u64, label: &str) -> Result<Region> {
        // An empty array still needs an address.
        let region = device.allocate(bytes.max(1), label)?;
        self.allocations.push(region);
        Ok(Region { bytes, ..region })
    }

    fn allocate_guarded(
        &mut self,
        device: &mut dyn Device,
        bytes: u64,
        element_bytes: usize,
        label: &str,
    ) -> Result<Region> {
        let Some(guards) = &mut self.guards else {
            return self.allocate(device, bytes, label);
        };
        let guard = Guard::allocate(device, label, bytes, element_bytes, guards.len())?;
        self.allocations.push(guard.allocation);
        guard.write_pattern(device)?;
        Ok(guards.push_mut(guard).buffer)
    }

    fn each_step(
        &self,
        device: &mut dyn Device,
        mut run: impl FnMut(&mut dyn Device, &Launch) -> Result<Completion>,
    ) -> Result<Completion> {
        let (steps, mut so_far) = (&self.plan.steps, Completion::new(Ending::Finished));
        for (position, (step, arguments)) in steps.iter().zip(&self.arguments).enumerate() {
            if position > 0 {
                self.prepare(device, position)?;
            }
            let mut completion = run(device, &self.launch_of(step, arguments))?;
            advice::explain(step, &self.plan.choice, &mut completion);
            for finding in completion.findings.iter_mut().filter(|_| steps.len() > 1) {
                finding.message = format!("launch {}: {}", position + 1, finding.message);
                finding
                    .details
                    .insert("launch".into(), (position + 1).into());
            }
            completion
                .not_checked
                .retain(|it| !so_far.not_checked.contains(it));
            completion.not_checked.splice(..0, so_far.not_checked);
            completion.findings.splice(..0, so_far.findings);
            so_far = completion;
            if !so_far.is_finished() || so_far.leads.is_some() {
                break;
            }
        }
        Ok(so_far)
    }

    /// Writes what a step after the first is to find. [`Self::set_up`] has done so for the first.
    fn prepare(&self, device: &mut dyn Device, position: usize) -> Result<()> {
        let step = &self.plan.steps[position];
        // Those of a module's first step were written ahead of its constructors.
        if step.constructors.is_none() {
            self.write_variables(device, step, &step.runtime_variables)?;
        }
        if let Some(writes) = &step.writes {
            self.placement.write(device, writes)?;
        }
        for (buffer, &region) in self.plan.buffers.iter().zip(&self.buffers) {
            if buffer.is_set_later() && buffer.step == position {
                self.fill(device, buffer, region)?;
            }
        }
        self.write_variables(device, step, &step.user_variables)
    }

    fn launch_of<'b>(&self, step: &'b Step, arguments: &'b [u8]) -> Launch<'b> {
        Launch {
            kernel: step.kernel(),
            file: Some(&step.file),
            loaded: step.function.loaded,
            grid: step.geometry.grid,
            block: step.geometry.block,
            cluster: step.geometry.cluster,
            cooperative: step.cooperative,
            dynamic_shared: step.shared.dynamic_bytes,
            stack_bytes: step.stack_bytes,
            heap_bytes: step.heap_bytes,
            attributes: step.attributes,
            arguments,
            timeout: self.plan.timeout,
            emulation: self.plan.emulation,
            leads: None,
        }
    }

    /// `destination` is where the bytes will go, or 0 for the argument block.
    fn resolve(&self, device: &mut dyn Device, blob: &Blob, destination: u64) -> Result<Vec<u8>> {
        let mut bytes = blob.resolve(|place| match place {
            Place::RuntimeBuffer(index) => self.runtime_buffers[*index].address,
            Place::PoolSize(index) => {
                let Region { address, bytes } = self.runtime_buffers[*index];
                bytes + address.saturating_sub(destination)
            }
            Place::Buffer { name, offset } => {
                let position =
                    buffer::position(&self.plan.buffers, name).expect("binding checked every name");
                self.buffers[position].address.wrapping_add_signed(*offset)
            }
        });
        for (at, request) in &blob.tensor_maps {
            let position = buffer::position(&self.plan.buffers, &request.buffer)?;
            let map = request.over(
                &self.plan.buffers[position].array,
                self.buffers[position].address,
            )?;
            let encoded = device.encode_tensor_map(&map)?;
            bytes[*at..][..encoded.len()].copy_from_slice(&encoded);
        }
        Ok(bytes)
    }

    fn write_variables(
        &self,
        device: &mut dyn Device,
        step: &Step,
        variables: &[(String, Blob)],
    ) -> Result<()> {
        for (name, blob) in variables {
            let Region { address, bytes } = variable(device, step, name)?;
            let wanted = blob.bytes.len() as u64;
            if wanted > bytes {
                fail!(
                    Refused,
                    "{name} has {bytes} bytes on the device, too few for the {wanted} to be written"
                );
            }
            let bytes = self.resolve(device, blob, address)?;
            device.write(address, &bytes)?;
        }
        Ok(())
    }

    /// The completion of the first kernel that does not finish, if there is one.
    fn run_phase(
        &mut self,
        device: &mut dyn Device,
        step: &Step,
        phase: &Phase,
    ) -> Result<Option<Completion>> {
        if let Some(table) = &phase.table {
            self.build_table(device, step, table)?;
        }
        for kernel in &phase.kernels {
            // They take nothing, but some have OpenMP's launch-environment parameter.
            let arguments = Blob::for_params(&kernel.params).bytes;
            let launch = Launch {
                kernel,
                loaded: device.kernel(step.function.module, kernel)?,
                grid: [1; 3],
                block: [1; 3],
                cluster: None,
                cooperative: false,
                dynamic_shared: 0,
                emulation: Emulation::default(),
                ..self.launch_of(step, &arguments)
            };
            let mut completion = device.launch(&launch)?;
            if !completion.is_finished() {
                advice::explain(step, &self.plan.choice, &mut completion);
                for finding in &mut completion.findings {
                    finding.message = format!("in {}: {}", kernel.name, finding.message);
                }
                return Ok(Some(completion));
            }
        }
        Ok(None)
    }

    fn build_table(
        &mut self,
        device: &mut dyn Device,
        step: &Step,
        table: &FunctionTable,
    ) -> Result<()> {
        let mut addresses = vec![0; POINTER_BYTES * table.entries.len()];
        for (name, slot) in table
            .entries
            .iter()
            .zip(addresses.chunks_mut(POINTER_BYTES))
        {
            let entry = variable(device, step, name)?;
            device.read(entry.address, slot)?;
        }
        let label = "the table of constructors or destructors";
        let region = self.allocate(device, addresses.len() as u64, label)?;
        device.write(region.address, &addresses)?;
        let [start, end] = table.bounds.clone();
        let bounds = [(start, region.address.into()), (end, region.end().into())];
        self.write_variables(device, step, &bounds)
    }
}

fn variable(device: &mut dyn Device, step: &Step, name: &str) -> Result<Region> {
    match device.global(step.function.module, name)? {
        Some(region) => Ok(region),
        None => fail!(
            Refused,
            "the image does not export its variable {name}, so the driver cannot find it; give it default or \
             protected visibility"
        ),
    }
}
