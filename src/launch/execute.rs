//! Carries a plan out on a device.

use super::blob::{Blob, Place, SupportContents};
use super::lifetime::{FunctionTable, Phase};
use super::plan::Plan;
use super::transfer;
use crate::backends::{Device, Emulation, Launch, ModuleId, Region};
use crate::error::ErrorKind;
use crate::finding::{Completion, Ending, Finding, FindingKind};
use anyhow::Result;

/// A plan's memory on the device, filled and ready for the kernel.
pub struct Staged<'a> {
    pub plan: &'a Plan,
    pub device: &'a mut dyn Device,
    module: ModuleId,
    /// One for each of the plan's buffers, and one for each of its supports.
    pub buffers: Vec<Region>,
    pub supports: Vec<Region>,
    arguments: Vec<u8>,
    allocations: Vec<Region>,
    /// After a fault or a time-out a GPU answers no more calls, or blocks in them.
    pub interrupted: bool,
}

impl<'a> Staged<'a> {
    /// Stages the plan and runs `body` between the image's constructors and destructors. The
    /// completion is the first that did not finish, or else `body`'s.
    pub fn with(
        plan: &'a Plan,
        device: &'a mut dyn Device,
        module: ModuleId,
        body: impl FnOnce(&mut Self) -> Result<Completion>,
    ) -> Result<Completion> {
        let mut staged = Self {
            plan,
            device,
            module,
            buffers: Vec::new(),
            supports: Vec::new(),
            arguments: Vec::new(),
            allocations: Vec::new(),
            interrupted: false,
        };
        let result = staged.run(body);
        if staged.interrupted && !plan.choice.device.is_emulated() {
            return result;
        }
        let freed = staged
            .allocations
            .iter()
            .try_for_each(|&region| staged.device.free(region));
        result.and_then(|completion| freed.map(|()| completion))
    }

    fn run(&mut self, body: impl FnOnce(&mut Self) -> Result<Completion>) -> Result<Completion> {
        let plan = self.plan;
        self.allocate_all()?;
        self.fill_supports()?;
        self.write_variables(&plan.runtime_variables)?;
        if let Some(failed) = self.run_phase(&plan.lifetime.constructors)? {
            return Ok(failed);
        }
        self.write_variables(&plan.user_variables)?;
        for (buffer, &region) in plan.buffers.iter().zip(&self.buffers) {
            transfer::upload(self.device, region, |offset, bytes| {
                buffer.initial(offset, bytes)
            })?;
        }
        self.arguments = self.resolve(&plan.arguments, 0);
        let completion = body(self)?;
        if completion.ending != Ending::Finished {
            return Ok(completion);
        }
        Ok(self
            .run_phase(&plan.lifetime.destructors)?
            .unwrap_or(completion))
    }

    /// Memory that lasts until the plan is done.
    pub fn allocate(&mut self, bytes: u64, label: &str) -> Result<Region> {
        // An empty array still needs an address.
        let region = self.device.allocate(bytes.max(1), label)?;
        self.allocations.push(region);
        Ok(Region { bytes, ..region })
    }

    fn allocate_all(&mut self) -> Result<()> {
        for buffer in &self.plan.buffers {
            let region = if let Some(symbol) = &buffer.symbol {
                Region {
                    bytes: buffer.array.bytes(),
                    ..self.variable(symbol)?
                }
            } else {
                self.allocate(buffer.array.bytes(), &buffer.name)?
            };
            self.buffers.push(region);
        }
        for support in &self.plan.supports.0 {
            let region = self.allocate(support.bytes, support.label)?;
            self.supports.push(region);
        }
        Ok(())
    }

    fn fill_supports(&mut self) -> Result<()> {
        for (support, &region) in self.plan.supports.0.iter().zip(&self.supports) {
            match &support.contents {
                SupportContents::Unspecified => {}
                SupportContents::Zeros => transfer::upload(self.device, region, |_, _| Ok(()))?,
                SupportContents::Exactly(blob) => {
                    let bytes = self.resolve(blob, region.address);
                    self.device.write(region.address, &bytes)?;
                }
            }
        }
        Ok(())
    }

    /// `destination` is where the bytes will go, or 0 for the argument block.
    fn resolve(&self, blob: &Blob, destination: u64) -> Vec<u8> {
        blob.resolve(|place| match place {
            Place::Support(index) => self.supports[*index].address,
            Place::Reach(index) => {
                let Region { address, bytes } = self.supports[*index];
                bytes + address.saturating_sub(destination)
            }
            Place::Buffer { name, offset } => {
                let index = self
                    .plan
                    .buffers
                    .iter()
                    .position(|buffer| buffer.name == *name);
                self.buffers[index.expect("the plan checked every name")]
                    .address
                    .wrapping_add_signed(*offset)
            }
        })
    }

    fn variable(&mut self, name: &str) -> Result<Region> {
        self.device.global(self.module, name)?.ok_or_else(|| {
            ErrorKind::Refused.error(format!(
                "the image does not export its variable {name}, so the driver cannot find it; give it default or protected visibility"
            ))
        })
    }

    fn write_variables(&mut self, variables: &[(String, Blob)]) -> Result<()> {
        for (name, blob) in variables {
            let region = self.variable(name)?;
            let bytes = self.resolve(blob, region.address);
            if bytes.len() as u64 > region.bytes {
                crate::fail!(
                    Refused,
                    "{name} has {} bytes on the device, too few for the {} to be written",
                    region.bytes,
                    bytes.len()
                );
            }
            self.device.write(region.address, &bytes)?;
        }
        Ok(())
    }

    /// The completion of the first kernel that does not finish.
    fn run_phase(&mut self, phase: &Phase) -> Result<Option<Completion>> {
        if let Some(table) = &phase.table {
            self.build_table(table)?;
        }
        for kernel in &phase.kernels {
            // They take nothing, but some have OpenMP's launch-environment parameter.
            let arguments = vec![
                0;
                kernel
                    .params
                    .last()
                    .map_or(0, |param| param.offset as usize + param.size as usize)
            ];
            let launch = Launch {
                kernel,
                loaded: self.device.kernel(self.module, kernel)?,
                grid: [1; 3],
                block: [1; 3],
                cluster: None,
                cooperative: false,
                dynamic_shared: 0,
                emulation: Emulation::default(),
                ..self.plan.launch(&arguments)
            };
            let mut completion = self.device.launch(&launch)?;
            if completion.ending != Ending::Finished {
                self.interrupted = true;
                for finding in &mut completion.findings {
                    finding.message = format!("in {}: {}", kernel.name, finding.message);
                }
                return Ok(Some(completion));
            }
        }
        Ok(None)
    }

    fn build_table(&mut self, table: &FunctionTable) -> Result<()> {
        let mut addresses = vec![0; 8 * table.entries.len()];
        for (name, slot) in table.entries.iter().zip(addresses.chunks_mut(8)) {
            let entry = self.variable(name)?;
            self.device.read(entry.address, slot)?;
        }
        let region = self.allocate(
            addresses.len() as u64,
            "the table of constructors or destructors",
        )?;
        self.device.write(region.address, &addresses)?;
        let [start, end] = table.bounds.clone();
        self.write_variables(&[
            (start, region.address.into()),
            (end, (region.address + region.bytes).into()),
        ])
    }

    /// Launches the kernel through `start`, which is [`Device::launch`] or a timed form of it.
    pub fn launch(
        &mut self,
        start: impl FnOnce(&mut dyn Device, &Launch) -> Result<Completion>,
    ) -> Result<Completion> {
        let mut completion = start(self.device, &self.plan.launch(&self.arguments))?;
        self.interrupted |= completion.ending != Ending::Finished;
        if completion.ending == Ending::Faulted {
            explain_host_services(self.plan, &mut completion);
        }
        Ok(completion)
    }
}

impl Plan {
    fn launch<'a>(&'a self, arguments: &'a [u8]) -> Launch<'a> {
        Launch {
            kernel: self.selected.kernel(),
            loaded: self.loaded,
            grid: self.geometry.grid,
            block: self.geometry.block,
            cluster: self.geometry.cluster,
            cooperative: self.cooperative,
            dynamic_shared: self.shared.dynamic_bytes,
            stack_bytes: self.stack_bytes,
            heap_bytes: self.heap_bytes,
            arguments,
            timeout: self.timeout,
            emulation: self.emulation,
        }
    }
}

/// Many kernels list a host service's buffer and never touch it, so they are run with a null one.
/// A fault near address 0 is the sign that this one did.
fn explain_host_services(plan: &Plan, completion: &mut Completion) {
    const NULL_PAGES: u64 = 1 << 16;
    const SERVICES: [&str; 3] = [
        "hidden_hostcall_buffer",
        "hidden_printf_buffer",
        "hidden_heap_v1",
    ];
    let kernel = plan.selected.kernel();
    let listed = kernel
        .hidden_params
        .iter()
        .find(|param| SERVICES.contains(&&*param.kind));
    let Some(service) = listed
        .filter(|_| plan.choice.device.backend != "hip" && plan.unset_links().next().is_none())
    else {
        return;
    };
    let is_near_null = |finding: &&mut Finding| {
        matches!(
            finding.kind,
            FindingKind::GlobalOutOfBounds | FindingKind::DeviceFault
        ) && finding.address.is_some_and(|address| address < NULL_PAGES)
    };
    for finding in completion.findings.iter_mut().filter(is_near_null) {
        finding.message += &format!(
            ". {} lists {}, which is null on {}: if it calls printf, assert or malloc, that is the cause. Those need \
             HIP's host services: install offload with `--features hip` and run with `-d hip:N`",
            kernel.demangled(),
            service.kind,
            plan.choice.device.id
        );
    }
}
