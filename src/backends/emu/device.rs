//! An open emulated processor: its address space and its modules.

use super::amd::AmdCode;
use super::code::{Code, Stage};
use super::host;
use super::nvidia::PtxCode;
use crate::arch::Vendor;
use crate::backends::linux::host_memory;
use crate::backends::{
    Cache, Device, DeviceInfo, Launch, LoadedKernel, ModuleId, Region, TRANSFER_BYTES,
};
use crate::emulator::{self, AddressSpace, UnfilledBuffers};
use crate::fail;
use crate::finding::{Completion, Ending};
use crate::image::{Image, Kernel};
use crate::services::Services;
use crate::signals;
use anyhow::{Context, Result};
use std::time::Duration;

pub struct EmulatedDevice {
    info: DeviceInfo,
    space: AddressSpace,
    unfilled: UnfilledBuffers,
    /// A kernel's handle is the position of its module.
    modules: Vec<Module>,
    dispatches: u64,
    has_traced: bool,
}

struct Module {
    code: Box<dyn Code>,
    services: Services,
}

impl EmulatedDevice {
    pub fn new(info: &DeviceInfo) -> Self {
        Self {
            info: info.clone(),
            space: AddressSpace::new(info.global_memory.unwrap_or_else(host_memory)),
            unfilled: UnfilledBuffers::default(),
            modules: Vec::new(),
            dispatches: 0,
            has_traced: false,
        }
    }
}

impl Device for EmulatedDevice {
    fn load(&mut self, image: &Image) -> Result<ModuleId> {
        let code: Box<dyn Code> = match self.info.vendor {
            Vendor::Amd => Box::new(AmdCode::load(image, &mut self.space)?),
            Vendor::Nvidia => Box::new(PtxCode::load(image, &mut self.space)?),
        };
        let services = code.services(image)?;
        self.modules.push(Module { code, services });
        Ok(ModuleId(self.modules.len() - 1))
    }

    fn kernel(&mut self, module: ModuleId, kernel: &Kernel) -> Result<LoadedKernel> {
        let code = &mut self.modules[module.0].code;
        Ok(LoadedKernel {
            handle: module.0 as u64,
            ..code.kernel(kernel, &mut self.space, &self.info)?
        })
    }

    fn global(&mut self, module: ModuleId, name: &str) -> Result<Option<Region>> {
        self.modules[module.0].code.global(name)
    }

    fn variables(&mut self, module: ModuleId, _: &Image) -> Result<Vec<Region>> {
        self.modules[module.0].code.variables()
    }

    fn clear_heap(&mut self, module: ModuleId) {
        self.modules[module.0]
            .services
            .clear_heap(&self.space.arena);
    }

    fn allocate(&mut self, bytes: u64, label: &str) -> Result<Region> {
        let address = self.space.allocate(bytes, label)?;
        Ok(Region { address, bytes })
    }

    fn allocate_at(&mut self, region: Region, label: &str) -> Result<bool> {
        self.space.allocate_at(region.address, region.bytes, label)
    }

    fn free(&mut self, region: Region) -> Result<()> {
        self.space.free(region.address);
        self.unfilled.remove(region.address);
        Ok(())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.space
            .bytes_mut(address, bytes.len())?
            .copy_from_slice(bytes);
        self.unfilled.define(address..address + bytes.len() as u64);
        Ok(())
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(self.space.bytes_mut(address, bytes.len())?);
        Ok(())
    }

    fn host_bytes(&mut self, region: Region) -> Option<&mut [u8]> {
        self.space
            .bytes_mut(region.address, region.bytes as usize)
            .ok()
    }

    fn mark_unfilled(&mut self, region: Region, label: &str) -> Result<()> {
        let added = self.unfilled.add(region.address..region.end(), label);
        added.with_context(|| format!("no memory is left to check the use of `{label}`"))
    }

    fn copy(&mut self, from: Region, to: u64) -> Result<()> {
        for offset in (0..from.bytes).step_by(TRANSFER_BYTES) {
            let count = TRANSFER_BYTES.min((from.bytes - offset) as usize);
            let piece = self.space.bytes_mut(from.address + offset, count)?.to_vec();
            self.write(to + offset, &piece)?;
        }
        Ok(())
    }

    fn launch(&mut self, launch: &Launch) -> Result<Completion> {
        let emulation = launch.emulation;
        if !emulation.check {
            self.unfilled.forget();
        }
        let trace = (emulation.trace).filter(|_| !std::mem::replace(&mut self.has_traced, true));
        let Module { code, services } = &mut self.modules[launch.loaded.handle as usize];
        let mut run = |cancel| {
            let options = emulator::Options {
                scheduling: emulator::Scheduling {
                    jobs: emulation.jobs,
                    timeout: launch.timeout,
                    cancel,
                    progress: emulation.progress,
                    cooperative: launch.cooperative,
                    ..Default::default()
                },
                check: emulation.check,
                leads: launch.leads,
                is_openmp: launch.kernel.openmp.is_some(),
                unfilled: Some(&self.unfilled),
                profile: emulation.profile,
                trace,
                dispatch_id: self.dispatches,
                ..Default::default()
            };
            code.run(
                launch,
                &mut Stage::new(&self.info, &mut self.space),
                services,
                options,
            )
        };
        let (completion, is_interrupted) = match emulation.is_interruptible {
            true => signals::interruptible(|cancel| run(Some(cancel)))?,
            false => (run(None), false),
        };
        let mut completion = completion?;
        if is_interrupted && completion.ending != Ending::Faulted {
            completion.ending = Ending::Interrupted;
        }
        self.dispatches += 1;
        services.finish(&self.space.arena, &mut completion);
        host::note_heap(services, emulation.check, &mut completion);
        Ok(completion)
    }

    fn is_usable(&self) -> bool {
        true
    }

    fn time(&mut self, _: &Launch, _: Cache) -> Result<(Completion, Option<Duration>)> {
        fail!(
            NoDevice,
            "the emulator's speed says nothing about a GPU's, so it times no kernel"
        )
    }
}
