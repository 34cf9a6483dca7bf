//! An open GPU. Work goes to the context's default stream, or to one that keeps in order with it.

use super::describe::Gpu;
use super::driver::{
    CallError, CallResult, Driver, Handle, LaunchAttribute, LaunchConfig, output, status,
};
use super::throttle;
use super::timer::Timer;
use crate::backends::{Cache, Device, DeviceInfo, Launch, LoadedKernel, ModuleId, Region};
use crate::error::ErrorKind;
use crate::fail;
use crate::finding::{Completion, Ending, Finding, FindingKind};
use crate::image::{Image, Kernel};
use crate::text::binary_size;
use anyhow::Result;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

/// Values of `CUfunction_attribute`.
mod function_attribute {
    pub const MAX_THREADS: i32 = 0;
    pub const STATIC_SHARED: i32 = 1;
    pub const REGISTERS: i32 = 4;
    pub const MAX_DYNAMIC_SHARED: i32 = 8;
    pub const NON_PORTABLE_CLUSTER_SIZE: i32 = 14;
}

/// Values of `CUlimit`.
mod limit {
    pub const STACK: i32 = 0;
    pub const MALLOC_HEAP: i32 = 2;
}

/// Larger clusters need an opt-in.
const PORTABLE_CLUSTER_GROUPS: u64 = 8;

pub struct CudaDevice {
    driver: &'static Driver,
    context: Handle,
    info: DeviceInfo,
    modules: Vec<Handle>,
    /// The driver refuses to size its heap again once a kernel has used it.
    heap_is_sized: bool,
    timer: Option<Timer>,
    /// Freed regions, kept until one of another size is wanted. A sweep asks for the same sizes at
    /// every point, and the driver takes about a millisecond for each.
    spare: Vec<Region>,
    /// For launches and copies on the device: the default stream, until the timer hands out its own.
    stream: Handle,
}

impl CudaDevice {
    pub fn open(driver: &'static Driver, info: &DeviceInfo) -> Result<Self> {
        let gpu = Gpu::get(driver, info.index)?;
        // SAFETY: the call stores one handle.
        let context =
            output(|context| unsafe { driver.cuDevicePrimaryCtxRetain(context, gpu.handle) })?;
        Ok(Self {
            driver,
            context,
            info: info.clone(),
            modules: Vec::new(),
            heap_is_sized: false,
            timer: None,
            spare: Vec::new(),
            stream: null_mut(),
        })
    }

    /// Makes this GPU's context the thread's current one, since another GPU may be open too.
    fn enter(&self) -> CallResult {
        // SAFETY: the context is retained and never released.
        unsafe { self.driver.cuCtxSetCurrent(self.context) }
    }

    /// Settings that must precede the launch, some of which wait for the device.
    fn configure(&mut self, launch: &Launch) -> CallResult {
        let function = launch.loaded.handle as Handle;
        let shared = launch.loaded.static_shared + u64::from(launch.dynamic_shared);
        let cluster_groups: u64 = launch
            .cluster
            .iter()
            .flatten()
            .map(|&n| u64::from(n))
            .product();
        // SAFETY: the function came from `kernel`, and the rest are integers.
        unsafe {
            if shared > self.info.shared_memory_per_group_default {
                let (attribute, bytes) = (
                    function_attribute::MAX_DYNAMIC_SHARED,
                    launch.dynamic_shared,
                );
                self.driver
                    .cuFuncSetAttribute(function, attribute, bytes as c_int)?;
            }
            if cluster_groups > PORTABLE_CLUSTER_GROUPS {
                let attribute = function_attribute::NON_PORTABLE_CLUSTER_SIZE;
                self.driver.cuFuncSetAttribute(function, attribute, 1)?;
            }
            if let Some(bytes) = launch.stack_bytes {
                self.driver.cuCtxSetLimit(limit::STACK, bytes as usize)?;
            }
            if let Some(bytes) = launch.heap_bytes.filter(|_| !self.heap_is_sized) {
                self.driver
                    .cuCtxSetLimit(limit::MALLOC_HEAP, bytes as usize)?;
                self.heap_is_sized = true;
            }
        }
        Ok(())
    }

    fn wait(&self, timeout: Option<Duration>) -> Result<Completion> {
        let start = Instant::now();
        let result = loop {
            // SAFETY: no stream is ever destroyed.
            match unsafe { self.driver.cuStreamQuery(self.stream) } {
                Err(error) if error.is(status::NOT_READY) => {}
                result => break result,
            }
            let waited = start.elapsed();
            if timeout.is_some_and(|limit| waited >= limit) {
                return Ok(Completion::new(Ending::TimedOut));
            }
            // Spin through a short kernel; sleep through a long one, at most 5% past its end.
            if waited > Duration::from_millis(2) {
                std::thread::sleep((waited / 20).min(Duration::from_millis(10)));
            }
        };
        // SAFETY: the stream is idle, so this does not block. It makes the driver hand the kernel's
        // `printf` and `assert` text to C's streams, which the process would not flush on leaving.
        let synchronized = unsafe {
            let synchronized = self.driver.cuStreamSynchronize(self.stream);
            libc::fflush(null_mut());
            synchronized
        };
        match result.and(synchronized) {
            Ok(()) => Ok(Completion::new(Ending::Finished)),
            Err(error) => ending_of(error),
        }
    }
}

/// Compiles PTX or loads a cubin.
pub fn load_module(driver: &Driver, image: &[u8]) -> Result<Handle> {
    const ERROR_LOG_AND_ITS_SIZE: [c_int; 2] = [5, 6];
    // The driver takes no length: PTX ends at a NUL, and a cubin's extent was validated on reading.
    let terminated = [image, &[0]].concat();
    let mut log = vec![0u8; 16 << 10];
    let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
    // SAFETY: the image is terminated, and the log is as long as its option says.
    let loaded = output(|module| unsafe {
        let options = ERROR_LOG_AND_ITS_SIZE.as_ptr();
        driver.cuModuleLoadDataEx(module, terminated.as_ptr(), 2, options, values.as_mut_ptr())
    });
    loaded.map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log)
            .unwrap_or_default()
            .to_string_lossy();
        let (kind, advice) = match error.status {
            Some(status::UNSUPPORTED_PTX_VERSION) => (
                ErrorKind::NoDevice,
                "; update the driver, or compile the PTX to a cubin with ptxas",
            ),
            Some(status::NO_BINARY_FOR_GPU) => (ErrorKind::NoDevice, ""),
            Some(status::OUT_OF_MEMORY) => (ErrorKind::Refused, ""),
            _ => (ErrorKind::BadInput, ""),
        };
        let message = format!(
            "the driver cannot load the image: {}{advice}\n{log}",
            error.meaning
        );
        kind.error(message.trim_end())
    })
}

/// Queues a kernel without waiting for it.
fn enqueue(driver: &Driver, stream: Handle, launch: &Launch) -> CallResult {
    const BUFFER_POINTER: usize = 1;
    const BUFFER_SIZE: usize = 2;
    let mut size = launch.arguments.len();
    let mut extra: [*mut c_void; 5] = [
        BUFFER_POINTER as _,
        launch.arguments.as_ptr() as _,
        BUFFER_SIZE as _,
        (&raw mut size).cast(),
        null_mut(),
    ];
    let extra = if launch.arguments.is_empty() {
        null_mut()
    } else {
        extra.as_mut_ptr()
    };
    let function = launch.loaded.handle as Handle;
    let attributes: Vec<_> = (launch.cluster.map(LaunchAttribute::cluster).into_iter())
        .chain(launch.cooperative.then(LaunchAttribute::cooperative))
        .collect();
    let config = LaunchConfig {
        grid: launch.grid,
        block: launch.block,
        dynamic_shared: launch.dynamic_shared,
        stream,
        attributes: attributes.as_ptr(),
        attribute_count: attributes.len() as u32,
    };
    let ([gx, gy, gz], [bx, by, bz]) = (launch.grid, launch.block);
    // SAFETY: the driver copies the arguments and attributes before it returns. What the kernel
    // then does stays on the device.
    unsafe {
        if attributes.is_empty() {
            // The older call, which drivers before CUDA 11.8 have too.
            let shared = launch.dynamic_shared;
            driver.cuLaunchKernel(
                function,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shared,
                stream,
                null_mut(),
                extra,
            )
        } else {
            driver.cuLaunchKernelEx(&config, function, null_mut(), extra)
        }
    }
}

fn refusal(error: CallError) -> anyhow::Error {
    match error.status {
        Some(
            status::INVALID_VALUE
            | status::OUT_OF_MEMORY
            | status::LAUNCH_OUT_OF_RESOURCES
            | status::COOPERATIVE_LAUNCH_TOO_LARGE
            | status::INVALID_CLUSTER_SIZE,
        ) => ErrorKind::Refused.error(format!("the driver refused the launch: {error}")),
        _ => error.into(),
    }
}

/// Tells a kernel's own failure from the driver's.
fn ending_of(error: CallError) -> Result<Completion> {
    let (kind, advice) = match error.status {
        Some(status::LAUNCH_TIMEOUT) => return Ok(Completion::new(Ending::TimedOut)),
        Some(status::ASSERT) => (FindingKind::Trap, ""),
        // Between these two lie the stack, instruction, alignment and address-space errors.
        Some(status::ILLEGAL_ADDRESS..=status::LAUNCH_FAILED) => (
            FindingKind::DeviceFault,
            "; the driver does not say where: put `compute-sanitizer` before this command to find out",
        ),
        _ => return Err(error.into()),
    };
    let mut finding = Finding::new(kind, format!("{}{advice}", error.meaning));
    finding
        .details
        .insert("driver_status".into(), error.status.into());
    Ok(Completion::fault(finding))
}

impl Device for CudaDevice {
    fn load(&mut self, image: &Image) -> Result<ModuleId> {
        self.enter()?;
        self.modules.push(load_module(self.driver, &image.bytes)?);
        Ok(ModuleId(self.modules.len() - 1))
    }

    fn kernel(&mut self, module: ModuleId, kernel: &Kernel) -> Result<LoadedKernel> {
        self.enter()?;
        let (driver, module, name) = (
            self.driver,
            self.modules[module.0],
            CString::new(&*kernel.name)?,
        );
        // SAFETY: the module is loaded and the name is terminated.
        let function = output(|function| unsafe {
            driver.cuModuleGetFunction(function, module, name.as_ptr())
        })?;
        // SAFETY: the call stores one integer.
        let attribute =
            |number| output(|value| unsafe { driver.cuFuncGetAttribute(value, number, function) });
        Ok(LoadedKernel {
            handle: function as u64,
            static_shared: attribute(function_attribute::STATIC_SHARED)? as u64,
            max_threads: attribute(function_attribute::MAX_THREADS)? as u32,
            registers: Some(attribute(function_attribute::REGISTERS)? as u32),
        })
    }

    fn global(&mut self, module: ModuleId, name: &str) -> Result<Option<Region>> {
        self.enter()?;
        let (module, name) = (self.modules[module.0], CString::new(name)?);
        let (mut address, mut bytes) = (0, 0);
        // SAFETY: the module is loaded and the name is terminated.
        match unsafe {
            self.driver
                .cuModuleGetGlobal_v2(&mut address, &mut bytes, module, name.as_ptr())
        } {
            Ok(()) => Ok(Some(Region {
                address,
                bytes: bytes as u64,
            })),
            Err(error) if error.is(status::NOT_FOUND) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn allocate(&mut self, bytes: u64, label: &str) -> Result<Region> {
        self.enter()?;
        if let Some(index) = self.spare.iter().position(|region| region.bytes == bytes) {
            return Ok(self.spare.remove(index));
        }
        for region in self.spare.drain(..) {
            // SAFETY: the driver checks the address.
            unsafe { self.driver.cuMemFree_v2(region.address) }?;
        }
        // SAFETY: the call stores one address.
        match output(|address| unsafe { self.driver.cuMemAlloc_v2(address, bytes as usize) }) {
            Ok(address) => Ok(Region { address, bytes }),
            Err(error) if error.is(status::OUT_OF_MEMORY) => {
                let (mut free, mut total) = (0, 0);
                // SAFETY: the call stores two `size_t`.
                unsafe { self.driver.cuMemGetInfo_v2(&mut free, &mut total) }?;
                fail!(
                    Refused,
                    "{label} needs {}, but {} has {} free of {}; use smaller buffers",
                    binary_size(bytes),
                    self.info.id,
                    binary_size(free as u64),
                    binary_size(total as u64)
                )
            }
            Err(error) => Err(error.into()),
        }
    }

    fn free(&mut self, region: Region) -> Result<()> {
        self.spare.push(region);
        Ok(())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.enter()?;
        // SAFETY: the driver has read the slice by the time it returns.
        Ok(unsafe {
            self.driver
                .cuMemcpyHtoD_v2(address, bytes.as_ptr(), bytes.len())
        }?)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.enter()?;
        // SAFETY: the driver has filled the slice by the time it returns.
        Ok(unsafe {
            self.driver
                .cuMemcpyDtoH_v2(bytes.as_mut_ptr(), address, bytes.len())
        }?)
    }

    fn copy(&mut self, from: Region, to: u64) -> Result<()> {
        self.enter()?;
        // SAFETY: no host memory is involved.
        Ok(unsafe {
            self.driver
                .cuMemcpyDtoDAsync_v2(to, from.address, from.bytes as usize, self.stream)
        }?)
    }

    fn launch(&mut self, launch: &Launch) -> Result<Completion> {
        self.enter()?;
        self.configure(launch)
            .and_then(|()| enqueue(self.driver, self.stream, launch))
            .map_err(refusal)?;
        self.wait(launch.timeout)
    }

    fn time(&mut self, launch: &Launch, cache: Cache) -> Result<(Completion, Option<Duration>)> {
        self.enter()?;
        let mut timer = match self.timer.take() {
            Some(timer) => timer,
            None => Timer::new(self.driver, &self.info)?,
        };
        self.configure(launch).map_err(refusal)?;
        self.stream = timer.stream();
        timer.surround(cache, || enqueue(self.driver, self.stream, launch))?;
        let completion = self.wait(launch.timeout)?;
        let elapsed = (completion.ending == Ending::Finished)
            .then(|| timer.elapsed())
            .transpose()?;
        timer.advance();
        self.stream = timer.stream();
        self.timer = Some(timer);
        Ok((completion, elapsed))
    }

    fn throttling(&mut self) -> Option<String> {
        throttle::reasons(self.info.pci_address.as_deref()?)
    }
}
