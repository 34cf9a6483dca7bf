//! An open GPU: its code objects, and the packing of a launch into a packet.

use super::api::{Agent, CallError, Executable, Reader, Symbol, status};
use super::attribute::{self as at, Attribute};
use super::fault;
use super::host::ServiceMemory;
use super::memory::{DeviceMemory, HostBuffer};
use super::queue::Queue;
use super::runtime::Runtime;
use super::signal::Waited;
use crate::arch::amd_abi::{DispatchPacket, KernelDescriptor};
use crate::backends::amd::statics::{Layout, loaded_at};
use crate::backends::{Cache, Device, DeviceInfo, Launch, LoadedKernel, ModuleId, Region, amd};
use crate::error::ErrorKind;
use crate::fail;
use crate::finding::{Completion, Ending};
use crate::image::{Image, Kernel};
use crate::services::Services;
use crate::watchdog;
use anyhow::{Result, anyhow, bail};
use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::time::Duration;

pub struct HsaDevice {
    runtime: Runtime,
    gpu: Agent,
    info: DeviceInfo,
    memory: DeviceMemory,
    queue: Queue,
    arguments: HostBuffer,
    /// A copy of the argument block in the GPU's own memory, with the bytes that it holds.
    device_arguments: Option<(Region, Vec<u8>)>,
    service_memory: ServiceMemory,
    modules: Vec<Module>,
    /// Each kernel's module, and its descriptor with its address. A kernel's handle is its position.
    kernels: Vec<(ModuleId, (u64, KernelDescriptor))>,
    /// After a fault or a time-out the queue still holds that packet, and may still read its arguments.
    is_stuck: bool,
}

struct Module {
    executable: Executable,
    image: &'static [u8],
    services: Services,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ArgumentHome {
    Host,
    Device,
}

impl HsaDevice {
    pub fn open(runtime: Runtime, gpu: Agent, info: &DeviceInfo) -> Result<Self> {
        fault::listen(runtime)?;
        let memory = DeviceMemory::new(runtime, gpu)?;
        Ok(Self {
            runtime,
            gpu,
            info: info.clone(),
            service_memory: ServiceMemory::new(runtime, gpu, memory.pool)?,
            memory,
            queue: Queue::new(runtime, gpu)?,
            arguments: HostBuffer::new(runtime, gpu, at::POOL_KERNARG)?,
            device_arguments: None,
            modules: Vec::new(),
            kernels: Vec::new(),
            is_stuck: false,
        })
    }

    /// The loader trusts the file, so only a checked image may come here.
    fn load_code_object(&self, bytes: &[u8]) -> Result<Module, CallError> {
        // What HIP asks for on every GPU.
        const FULL_PROFILE: u32 = 1;
        const DEFAULT_ROUNDING: u32 = 0;

        // The executable refers to these bytes for as long as it lives, which is to the end. The
        // copy also aligns an image that was embedded in a host file.
        let bytes: &'static [u8] = bytes.to_vec().leak();
        let (api, gpu, start) = (self.runtime.api, self.gpu, bytes.as_ptr().cast());
        let (mut reader, mut executable) = (Reader::default(), Executable::default());
        // SAFETY: each call gets handles that the ones before it made, and null for its options.
        unsafe {
            api.hsa_code_object_reader_create_from_memory(start, bytes.len(), &mut reader)?;
            api.hsa_executable_create_alt(FULL_PROFILE, DEFAULT_ROUNDING, null(), &mut executable)?;
            api.hsa_executable_load_agent_code_object(executable, gpu, reader, null(), null_mut())?;
            api.hsa_executable_freeze(executable, null())?;
        }
        Ok(Module {
            executable,
            image: bytes,
            services: Services::default(),
        })
    }

    /// Processor and features have been matched already, so what is left is mostly an old runtime.
    fn explain_refusal(&self, error: CallError, image: &Image) -> anyhow::Error {
        let library = self
            .runtime
            .api
            .path()
            .unwrap_or_else(|| "the HSA runtime".into());
        let too_old = |what: &str| {
            ErrorKind::NoDevice.error(format!(
                "{} cannot load this image ({error}). {what}, install a newer ROCm, or use -d emu",
                library.display()
            ))
        };
        match error.status {
            status::INVALID_CODE_OBJECT => too_old(&format!(
                "It is code object v{}, which is probably too new: v5 needs ROCm 5.2 and v6 ROCm 6.3. \
                 Compile with -mcode-object-version=4",
                image.code_object_version.unwrap_or_default()
            )),
            status::INVALID_ISA_NAME | status::INVALID_ISA | status::INCOMPATIBLE_ARGUMENTS => {
                too_old(&format!(
                    "It does not know the image's target. Compile for {}",
                    self.info.arch
                ))
            }
            status::VARIABLE_UNDEFINED => {
                anyhow!("the image uses a symbol that it does not define ({error}); link it fully")
            }
            status::OUT_OF_RESOURCES => ErrorKind::Refused.error(format!(
                "there is no room for the image on the GPU: {error}"
            )),
            status::ERROR | status::INVALID_ARGUMENT | status::VARIABLE_ALREADY_DEFINED => anyhow!(
                "AMD's loader refused the code object ({error}). The file is probably damaged: \
                 build or copy it again"
            ),
            _ => error.into(),
        }
    }

    /// `kind` is a `SYMBOL_KIND_*`.
    fn symbol(&self, module: ModuleId, name: &str, kind: u32) -> Result<Option<Symbol>> {
        let Ok(name) = CString::new(name) else {
            return Ok(None);
        };
        let (executable, mut symbol) = (self.modules[module.0].executable, Symbol::default());
        let api = self.runtime.api;
        // SAFETY: the executable is frozen, and the name is a C string.
        let found = unsafe {
            api.hsa_executable_get_symbol_by_name(executable, name.as_ptr(), &self.gpu, &mut symbol)
        };
        match found {
            Ok(()) => Ok((self.property(symbol, at::SYMBOL_KIND)? == kind).then_some(symbol)),
            Err(error) if error.status == status::INVALID_SYMBOL_NAME => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn property<V: Default>(&self, symbol: Symbol, attribute: Attribute<Symbol, V>) -> Result<V> {
        let value = self.runtime.read(symbol, attribute);
        value.ok_or_else(|| ErrorKind::Driver.error("hsa_executable_symbol_get_info failed"))
    }

    /// Where the file's address 0 was loaded.
    fn base(&self, module: ModuleId, layout: &Layout) -> Result<u64> {
        for (name, address) in layout.descriptors() {
            if let Some(descriptor) = self.symbol(module, name, at::SYMBOL_KIND_KERNEL)? {
                let loaded = self.property(descriptor, at::KERNEL_OBJECT)?;
                return Ok(loaded.wrapping_sub(address));
            }
        }
        bail!("the HSA runtime finds none of the image's kernels, and so none of its variables")
    }

    fn local_variable(&self, module: ModuleId, name: &str) -> Result<Option<Region>> {
        let layout = Layout::of(self.modules[module.0].image)?;
        let Some(variable) = layout.variable(name)? else {
            return Ok(None);
        };
        Ok(Some(loaded_at(self.base(module, &layout)?, variable)))
    }

    /// Gives the address of an argument block that holds these bytes.
    fn place_arguments(&mut self, packed: Vec<u8>, home: ArgumentHome) -> Result<u64> {
        if home == ArgumentHome::Host || packed.is_empty() {
            let block = self.arguments.first(packed.len())?;
            block.copy_from_slice(&packed);
            return Ok(block.as_ptr() as u64);
        }
        let bytes = packed.len() as u64;
        let block = match self.device_arguments.take() {
            Some((block, held)) if held == packed => {
                return Ok(self.device_arguments.insert((block, held)).0.address);
            }
            Some((block, _)) if block.bytes >= bytes => block,
            outgrown => {
                if let Some((block, _)) = outgrown {
                    self.memory.free(block)?;
                }
                self.memory.allocate(bytes, "the argument block")?
            }
        };
        self.memory.write(block.address, &packed)?;
        self.device_arguments = Some((block, packed));
        Ok(block.address)
    }

    /// Opens the launch's services, and gives its packet.
    fn prepare(&mut self, launch: &Launch, home: ArgumentHome) -> Result<DispatchPacket> {
        /// No compute unit holds more.
        const WAVES_PER_UNIT: u32 = 40;

        let (module, kernel) = self.kernels[launch.loaded.handle as usize];
        let resident =
            self.info.compute_units * self.info.max_warps_per_unit.unwrap_or(WAVES_PER_UNIT);
        let waves = amd::wave_count(launch).min(resident.into());
        let services = &mut self.modules[module.0].services;
        let setup = services.begin(&self.service_memory, launch.kernel, waves)?;
        for (address, bytes) in &setup.writes {
            self.memory.write(*address, bytes)?;
        }
        let provided = (self.queue.facts(), setup.addresses);
        amd::packet(launch, kernel, provided, |arguments| {
            self.place_arguments(arguments, home)
        })
    }

    /// A timed launch repeats one that has been seen, so it prints nothing.
    fn run(&mut self, launch: &Launch, home: ArgumentHome, is_timed: bool) -> Result<Completion> {
        if self.is_stuck {
            let id = &self.info.id;
            fail!(
                Driver,
                "{id} is still held by an earlier kernel of this process"
            );
        }
        let packet = self.prepare(launch, home)?;
        let (module, _) = self.kernels[launch.loaded.handle as usize];
        let services = &mut self.modules[module.0].services;
        if is_timed {
            services.mute();
        }
        self.memory.settle();
        let finished = self.queue.submit(packet);
        let waited = match services.is_listening() {
            true => finished.wait_in_slices(launch.timeout, self.service_memory.serving(services)),
            false => finished.wait(launch.timeout),
        };
        self.is_stuck = !matches!(waited, Waited::Done);
        let mut completion = match waited {
            Waited::Done => Completion::new(Ending::Finished),
            Waited::Faulted(fault) => Completion::fault(fault.finding()),
            Waited::TimedOut => Completion::new(Ending::TimedOut),
            Waited::Failed => fail!(
                Driver,
                "the GPU gave the kernel's completion signal an error value"
            ),
        };
        services.finish(&self.service_memory, &mut completion);
        Ok(completion)
    }
}

impl Device for HsaDevice {
    fn load(&mut self, image: &Image) -> Result<ModuleId> {
        amd::loadable::check(&image.bytes)?;
        let module = watchdog::loading(|| self.load_code_object(&image.bytes))
            .map_err(|error| self.explain_refusal(error, image))?;
        let id = ModuleId(self.modules.len());
        self.modules.push(module);
        let address_of = |name: &str| Ok(self.global(id, name)?.map(|variable| variable.address));
        self.modules[id.0].services = Services::new(image, address_of)?;
        Ok(id)
    }

    fn kernel(&mut self, module: ModuleId, kernel: &Kernel) -> Result<LoadedKernel> {
        let name = format!("{}.kd", kernel.name);
        let Some(symbol) = self.symbol(module, &name, at::SYMBOL_KIND_KERNEL)? else {
            bail!(
                "the HSA runtime finds no `{name}` in the image. It looks in the full symbol table: \
                 if the image was stripped, use the original, or set LOADER_USE_DYNSYM=1 with ROCm 6"
            );
        };
        let address = self.property(symbol, at::KERNEL_OBJECT)?;
        let descriptor = KernelDescriptor {
            kernarg_bytes: self.property(symbol, at::KERNARG_SIZE)?,
            static_shared: self.property(symbol, at::GROUP_SEGMENT_SIZE)?,
            private_bytes: self.property(symbol, at::PRIVATE_SEGMENT_SIZE)?,
            ..KernelDescriptor::default()
        };
        let (handle, shared) = (self.kernels.len() as u64, descriptor.static_shared.into());
        self.kernels.push((module, (address, descriptor)));
        Ok(amd::loaded(kernel, handle, shared, &self.info))
    }

    fn global(&mut self, module: ModuleId, name: &str) -> Result<Option<Region>> {
        let Some(symbol) = self.symbol(module, name, at::SYMBOL_KIND_VARIABLE)? else {
            return self.local_variable(module, name);
        };
        Ok(Some(Region {
            address: self.property(symbol, at::VARIABLE_ADDRESS)?,
            bytes: self.property(symbol, at::VARIABLE_SIZE)?.into(),
        }))
    }

    fn variables(&mut self, module: ModuleId, image: &Image) -> Result<Vec<Region>> {
        let layout = Layout::of(&image.bytes)?;
        let base = self.base(module, &layout)?;
        let parts = layout.changeable().into_iter();
        Ok(parts.map(|part| loaded_at(base, part)).collect())
    }

    fn clear_heap(&mut self, module: ModuleId) {
        let services = &mut self.modules[module.0].services;
        services.clear_heap(&self.service_memory);
    }

    fn allocate(&mut self, bytes: u64, label: &str) -> Result<Region> {
        self.memory.allocate(bytes, label)
    }

    fn allocate_isolated(&mut self, bytes: u64, _label: &str) -> Result<Option<Region>> {
        self.memory.allocate_isolated(bytes)
    }

    fn granule(&self) -> u64 {
        self.memory.granule()
    }

    fn allocate_at(&mut self, region: Region, _label: &str) -> Result<bool> {
        self.memory.allocate_at(region)
    }

    fn free(&mut self, region: Region) -> Result<()> {
        self.memory.free(region)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.memory.write(address, bytes)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.memory.read(address, bytes)
    }

    fn copy(&mut self, from: Region, to: u64) -> Result<()> {
        self.memory.copy(from, to)
    }

    fn launch(&mut self, launch: &Launch) -> Result<Completion> {
        self.run(launch, ArgumentHome::Host, false)
    }

    fn is_usable(&self) -> bool {
        !self.is_stuck && !self.memory.is_stuck && fault::first().is_none()
    }

    fn time(&mut self, launch: &Launch, cache: Cache) -> Result<(Completion, Option<Duration>)> {
        if cache == Cache::Cold {
            self.memory.evict_caches(amd::flush_bytes(&self.info))?;
        }
        // HIP keeps arguments in the GPU's memory on these, which spares a short kernel a read over
        // the bus. The copy that puts them there is waited for, so they need no memory fence.
        let home = match &*self.info.arch {
            "gfx940" | "gfx941" | "gfx942" | "gfx950" => ArgumentHome::Device,
            _ => ArgumentHome::Host,
        };
        let completion = self.run(launch, home, true)?;
        let is_finished = completion.ending == Ending::Finished;
        let duration = is_finished.then(|| self.queue.last_duration());
        Ok((completion, duration.transpose()?))
    }
}
