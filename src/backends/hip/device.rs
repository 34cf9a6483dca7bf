//! An open GPU. All work goes to HIP's default stream, in order.

use super::abort;
use super::api::{self, Event, Function, Limit, Module};
use crate::backends::amd::{self, statics::Layout};
use crate::backends::{Cache, Device, DeviceInfo, Launch, LoadedKernel, ModuleId, Region};
use crate::backends::{hsa, linux};
use crate::error::ErrorKind;
use crate::fail;
use crate::finding::{Completion, Ending, Finding, FindingKind};
use crate::image::{Image, Kernel, Role};
use crate::text::binary_size;
use crate::watchdog;
use anyhow::{Context, Result};
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

pub struct HipDevice {
    info: DeviceInfo,
    modules: Vec<LoadedModule>,
    /// A kernel's handle is its position, which stays when its module is loaded anew.
    kernels: Vec<LoadedFunction>,
    started: Event,
    finished: Event,
    /// A kernel did not finish.
    is_stuck: bool,
    flush_buffer: Option<Region>,
}

struct LoadedModule {
    handle: Module,
    image: &'static [u8],
    /// The only variables that HIP can read and write.
    listed: Vec<&'static str>,
    has_unlisted_data: bool,
    has_run: bool,
}

struct LoadedFunction {
    handle: Function,
    module: ModuleId,
    name: CString,
}

fn load_module(image: &'static [u8]) -> Result<Module> {
    let mut module = null_mut();
    // SAFETY: HIP takes the length from the ELF header, which parsing the image has checked.
    let load = || unsafe { api::hipModuleLoadData(&mut module, image.as_ptr().cast()) };
    watchdog::loading(load).map_err(|error| {
        ErrorKind::NoDevice.error(format!(
            "{error}; this HIP may be older than the image's code object version"
        ))
    })?;
    Ok(module)
}

/// HIP may put off loading until this call.
fn find_function(module: Module, name: &CStr) -> Result<Function> {
    let mut function = null_mut();
    // SAFETY: the module is HIP's own, and the name is a C string.
    watchdog::loading(|| unsafe {
        api::hipModuleGetFunction(&mut function, module, name.as_ptr())
    })?;
    Ok(function)
}

fn pointer(address: u64) -> *mut c_void {
    address as *mut c_void
}

impl HipDevice {
    pub fn open(info: &DeviceInfo) -> Result<Self> {
        hsa::listen_for_faults()?;
        let (mut started, mut finished) = (null_mut(), null_mut());
        // SAFETY: HIP checks the index, and each of the other calls stores one handle.
        unsafe {
            api::hipSetDevice(info.index as c_int)?;
            api::hipEventCreate(&mut started)?;
            api::hipEventCreate(&mut finished)?;
        }
        Ok(Self {
            info: info.clone(),
            modules: Vec::new(),
            kernels: Vec::new(),
            started,
            finished,
            is_stuck: false,
            flush_buffer: None,
        })
    }

    fn function(&self, launch: &Launch) -> &LoadedFunction {
        &self.kernels[launch.loaded.handle as usize]
    }

    /// Queues the kernel between the two events. HIP adds the hidden arguments.
    fn submit(&self, launch: &Launch) -> Result<()> {
        // `HIP_LAUNCH_PARAM_*`.
        const BUFFER_POINTER: u64 = 1;
        const BUFFER_SIZE: u64 = 2;
        const END: u64 = 3;

        if amd::remainders(launch) != [0; 3] {
            fail!(
                Refused,
                "the grid ends within a group, and this back end launches whole ones; use -d hsa:N"
            );
        }
        if let Some(bytes) = launch.stack_bytes {
            if !launch.kernel.dynamic_stack && launch.kernel.role() == Role::User {
                fail!(
                    Refused,
                    "HIP gives a stack only to a kernel that is marked as needing one, and this is \
                     not; leave --stack out, or use -d hsa:N"
                );
            }
            api::set_limit(Limit::hipLimitStackSize, bytes as usize)?;
        }
        if let Some(bytes) = launch.heap_bytes {
            api::set_limit(Limit::hipLimitMallocHeapSize, bytes as usize)?;
        }
        // HIP copies as many bytes as the metadata gives, whatever size it is told.
        let mut arguments = launch.arguments.to_vec();
        arguments.resize(
            arguments.len().max(launch.kernel.argument_bytes as usize),
            0,
        );
        let mut bytes = launch.arguments.len();
        let mut extra = [
            pointer(BUFFER_POINTER),
            arguments.as_mut_ptr().cast(),
            pointer(BUFFER_SIZE),
            (&raw mut bytes).cast(),
            pointer(END),
        ];
        let ([grid_x, grid_y, grid_z], [x, y, z]) = (launch.grid, launch.block);
        // SAFETY: the handles are HIP's own, and it has read `extra` when the launch call returns.
        unsafe {
            api::hipEventRecord(self.started, null_mut())?;
            api::hipModuleLaunchKernel(
                self.function(launch).handle,
                grid_x,
                grid_y,
                grid_z,
                x,
                y,
                z,
                launch.dynamic_shared,
                null_mut(),
                null_mut(),
                extra.as_mut_ptr(),
            )?;
            api::hipEventRecord(self.finished, null_mut())?;
        }
        Ok(())
    }

    /// Polls, because HIP's own waits have no limit.
    fn wait(&self, limit: Option<Duration>, aborts: &abort::Guard) -> Result<Completion> {
        const LONGEST_PAUSE: Duration = Duration::from_millis(10);

        let start = Instant::now();
        loop {
            if let Some(finding) = hsa::first_fault() {
                return Ok(Completion::fault(finding));
            } else if aborts.has_aborted() {
                let message = "the kernel trapped, as a failed assertion does, or the GPU refused \
                               it; HIP does not say which";
                return Ok(Completion::fault(Finding::new(FindingKind::Trap, message)));
            }
            // SAFETY: the event is HIP's own.
            match unsafe { api::hipEventQuery(self.finished) } {
                Ok(()) => return Ok(Completion::new(Ending::Finished)),
                Err(error) if error.status == api::NOT_READY => {}
                Err(error) => {
                    return Ok(Completion::fault(Finding::new(
                        FindingKind::DeviceFault,
                        error.to_string(),
                    )));
                }
            }
            if limit.is_some_and(|limit| start.elapsed() >= limit) {
                return Ok(Completion::new(Ending::TimedOut));
            }
            let pause = (start.elapsed() / 16).min(LONGEST_PAUSE);
            if pause == LONGEST_PAUSE {
                hsa::wake_event_thread()?;
            }
            std::thread::sleep(pause);
        }
    }
}

impl Device for HipDevice {
    fn load(&mut self, image: &Image) -> Result<ModuleId> {
        amd::loadable::check(&image.bytes)?;
        // HIP reads the image again when a kernel is first used.
        let image: &'static [u8] = image.bytes.to_vec().leak();
        let layout = Layout::of(image)?;
        self.modules.push(LoadedModule {
            handle: load_module(image)?,
            image,
            listed: layout.listed().collect(),
            has_unlisted_data: layout.has_unlisted_data(),
            has_run: false,
        });
        Ok(ModuleId(self.modules.len() - 1))
    }

    fn kernel(&mut self, module: ModuleId, kernel: &Kernel) -> Result<LoadedKernel> {
        let name = CString::new(&*kernel.name).context("the kernel's name has a NUL in it")?;
        let is_it = |known: &LoadedFunction| known.module == module && known.name == name;
        let position = self.kernels.iter().position(is_it);
        let handle = position.unwrap_or(self.kernels.len()) as u64;
        if position.is_none() {
            self.kernels.push(LoadedFunction {
                handle: find_function(self.modules[module.0].handle, &name)?,
                module,
                name,
            });
        }
        let static_shared = kernel.static_shared.unwrap_or(0);
        Ok(amd::loaded(kernel, handle, static_shared, &self.info))
    }

    fn global(&mut self, module: ModuleId, name: &str) -> Result<Option<Region>> {
        let module = &self.modules[module.0];
        // HIP 5.2 aborts when it is asked for a variable that it cannot find.
        if !module.listed.contains(&name) {
            return Ok(None);
        }
        let (name, mut address, mut bytes) = (CString::new(name)?, null_mut(), 0);
        // SAFETY: the module is HIP's own, and the name is a C string.
        unsafe { api::hipModuleGetGlobal(&mut address, &mut bytes, module.handle, name.as_ptr()) }?;
        Ok(Some(Region {
            address: address as u64,
            bytes: bytes as u64,
        }))
    }

    fn variables(&mut self, module: ModuleId, _image: &Image) -> Result<Vec<Region>> {
        let loaded = &self.modules[module.0];
        // `reset` loads such a module anew, which restores its variables at other addresses.
        if loaded.has_unlisted_data {
            return Ok(Vec::new());
        }
        let names = loaded.listed.clone().into_iter();
        names
            .filter_map(|name| self.global(module, name).transpose())
            .collect()
    }

    fn reset(&mut self, module: ModuleId) -> Result<()> {
        let loaded = &mut self.modules[module.0];
        if !(loaded.has_unlisted_data && std::mem::take(&mut loaded.has_run)) {
            return Ok(());
        }
        let used = std::mem::replace(&mut loaded.handle, load_module(loaded.image)?);
        for kernel in self.kernels.iter_mut().filter(|own| own.module == module) {
            kernel.handle = find_function(loaded.handle, &kernel.name)?;
        }
        // SAFETY: its kernels have finished, and no handle into it is left.
        Ok(unsafe { api::hipModuleUnload(used) }?)
    }

    fn allocate(&mut self, bytes: u64, label: &str) -> Result<Region> {
        let mut address = null_mut();
        // SAFETY: the call stores one pointer.
        match unsafe { api::hipMalloc(&mut address, bytes as usize) } {
            Ok(()) => Ok(Region {
                address: address as u64,
                bytes,
            }),
            Err(error) if error.status == api::OUT_OF_MEMORY => {
                fail!(
                    Refused,
                    "there is no room for the {} of {label} on the GPU",
                    binary_size(bytes)
                )
            }
            Err(error) => Err(error.into()),
        }
    }

    fn free(&mut self, region: Region) -> Result<()> {
        // SAFETY: HIP looks the address up, and refuses one that it did not hand out.
        Ok(unsafe { api::hipFree(pointer(region.address)) }?)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let from = bytes.as_ptr().cast_mut().cast();
        // SAFETY: the call only reads the slice, and has done so when it returns.
        Ok(unsafe { api::hipMemcpyHtoD(pointer(address), from, bytes.len()) }?)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let to = bytes.as_mut_ptr().cast();
        // SAFETY: the call fills exactly the slice before it returns.
        Ok(unsafe { api::hipMemcpyDtoH(to, pointer(address), bytes.len()) }?)
    }

    fn copy(&mut self, from: Region, to: u64) -> Result<()> {
        // SAFETY: both ends are device memory.
        Ok(unsafe { api::hipMemcpyDtoD(pointer(to), pointer(from.address), from.bytes as usize) }?)
    }

    fn launch(&mut self, launch: &Launch) -> Result<Completion> {
        let module = self.function(launch).module;
        self.modules[module.0].has_run = true;
        let aborts = abort::Guard::new();
        self.submit(launch)?;
        let completion = self.wait(launch.timeout, &aborts)?;
        self.is_stuck |= completion.ending != Ending::Finished;
        linux::flush_c_streams();
        Ok(completion)
    }

    fn is_usable(&self) -> bool {
        !self.is_stuck && hsa::first_fault().is_none()
    }

    fn time(&mut self, launch: &Launch, cache: Cache) -> Result<(Completion, Option<Duration>)> {
        if self.modules[self.function(launch).module.0].has_unlisted_data {
            fail!(
                Refused,
                "the image has static variables, which HIP cannot put back between samples, so each \
                 sample would start from other data; time it with -d hsa:N, or remove their `static`"
            );
        }
        if cache == Cache::Cold {
            let buffer = match self.flush_buffer {
                Some(buffer) => buffer,
                None => self.allocate(
                    amd::flush_bytes(&self.info),
                    "the buffer that evicts the cache",
                )?,
            };
            self.flush_buffer = Some(buffer);
            // SAFETY: the range is one allocation of this GPU.
            unsafe { api::hipMemset(pointer(buffer.address), 0, buffer.bytes as usize) }?;
        }
        let completion = self.launch(launch)?;
        if completion.ending != Ending::Finished {
            return Ok((completion, None));
        }
        let mut milliseconds = 0.0;
        // SAFETY: both events have completed, and the call stores one `float`.
        unsafe { api::hipEventElapsedTime(&mut milliseconds, self.started, self.finished) }?;
        Ok((
            completion,
            Duration::try_from_secs_f32(milliseconds / 1000.0).ok(),
        ))
    }
}
