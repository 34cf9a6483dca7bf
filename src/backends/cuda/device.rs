//! An open GPU. Work goes to the context's default stream, or to one that keeps in order with it.

use super::api::{CallError, CallResult, Context, Driver, Stream, status};
use super::discover::Gpu;
use super::memory::Allocator;
use super::safe::{self, Module, Shape};
use super::throttle;
use super::timer::Timer;
use crate::arch::tensor_map::{self, TensorMap};
use crate::backends::{Cache, Device, DeviceInfo, Launch, LoadedKernel, ModuleId, Region, linux};
use crate::error::ErrorKind;
use crate::finding::{Completion, Ending, Finding, FindingKind};
use crate::image::{Image, Kernel};
use crate::text::binary_size;
use anyhow::Result;
use std::ffi::c_int;
use std::time::{Duration, Instant};

/// Values of `CUfunction_attribute`.
mod function_attribute {
    pub const MAX_THREADS: i32 = 0;
    pub const STATIC_SHARED: i32 = 1;
    pub const REGISTERS: i32 = 4;
    pub const MAX_DYNAMIC_SHARED: i32 = 8;
    pub const CARVE_OUT: i32 = 9;
    pub const NON_PORTABLE_CLUSTER_SIZE: i32 = 14;
    pub const CLUSTER_POLICY: i32 = 15;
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
    context: Context,
    info: DeviceInfo,
    modules: Vec<Module>,
    /// A kernel's handle is its position.
    kernels: Vec<safe::Kernel>,
    /// The driver refuses to size its heap again once a kernel has used it.
    heap_is_sized: bool,
    /// Work was queued that has not been seen to finish.
    is_stuck: bool,
    timer: Option<Timer>,
    allocator: Allocator,
    /// A group with more shared memory than this needs the oversized mode.
    opt_in_shared: u64,
    /// For launches and copies on the device: the default stream, until the timer hands out its own.
    stream: Stream,
}

impl CudaDevice {
    pub fn open(driver: &'static Driver, info: &DeviceInfo) -> Result<Self> {
        let gpu = Gpu::get(driver, info.index)?;
        Ok(Self {
            driver,
            context: driver.cuDevicePrimaryCtxRetain(gpu.handle)?,
            info: info.clone(),
            modules: Vec::new(),
            kernels: Vec::new(),
            heap_is_sized: false,
            is_stuck: false,
            timer: None,
            allocator: Allocator::new(driver, gpu.handle, gpu.has_virtual_memory()),
            opt_in_shared: info
                .shared_memory_per_group_default
                .max(gpu.opt_in_shared().into()),
            stream: Stream::default(),
        })
    }

    /// Makes this GPU's context the thread's current one, since another GPU may be open too.
    fn enter(&self) -> CallResult {
        self.driver.cuCtxSetCurrent(self.context)
    }

    /// Settings that must precede the launch, some of which wait for the device.
    fn configure(&mut self, launch: &Launch) -> CallResult {
        let (driver, function) = (
            self.driver,
            self.kernels[launch.loaded.handle as usize].function(),
        );
        let shared = launch.loaded.static_shared + u64::from(launch.dynamic_shared);
        if shared > self.info.shared_memory_per_group_default && shared <= self.opt_in_shared {
            // Another build or GPU may have less room than the recorded program asked for.
            let room = (self.opt_in_shared - launch.loaded.static_shared) as u32;
            let asked = launch.attributes.max_dyn_shared.unwrap_or(0);
            let bytes = asked.clamp(launch.dynamic_shared, room) as c_int;
            driver.cuFuncSetAttribute(function, function_attribute::MAX_DYNAMIC_SHARED, bytes)?;
        }
        for (attribute, value) in [
            (function_attribute::CARVE_OUT, launch.attributes.carve_out),
            (
                function_attribute::CLUSTER_POLICY,
                launch.attributes.cluster_policy,
            ),
        ] {
            if let Some(value) = value {
                driver.cuFuncSetAttribute(function, attribute, value as c_int)?;
            }
        }
        let cluster = launch.cluster.unwrap_or([1; 3]).map(u64::from);
        if cluster.iter().product::<u64>() > PORTABLE_CLUSTER_GROUPS {
            driver.cuFuncSetAttribute(
                function,
                function_attribute::NON_PORTABLE_CLUSTER_SIZE,
                1,
            )?;
        }
        if let Some(bytes) = launch.stack_bytes {
            driver.cuCtxSetLimit(limit::STACK, bytes as usize)?;
        }
        if let Some(bytes) = launch.heap_bytes.filter(|_| !self.heap_is_sized) {
            driver.cuCtxSetLimit(limit::MALLOC_HEAP, bytes as usize)?;
            self.heap_is_sized = true;
        }
        Ok(())
    }

    fn enqueue(&self, launch: &Launch) -> CallResult {
        let shared = launch.loaded.static_shared + u64::from(launch.dynamic_shared);
        let shape = Shape {
            grid: launch.grid,
            block: launch.block,
            cluster: launch.cluster,
            dynamic_shared: launch.dynamic_shared,
            cooperative: launch.cooperative,
            is_oversized: shared > self.opt_in_shared,
        };
        self.kernels[launch.loaded.handle as usize].enqueue(&shape, launch.arguments, self.stream)
    }

    fn allocation_failure(&self, error: CallError, bytes: u64, label: &str) -> anyhow::Error {
        let mut total = 0;
        let free = match self.driver.cuMemGetInfo_v2(&mut total) {
            // The virtual memory calls take a size far beyond the GPU's for an invalid value.
            Ok(free) if error.is(status::OUT_OF_MEMORY) || bytes > free as u64 => free,
            _ => return error.into(),
        };
        ErrorKind::Refused.error(format!(
            "{label} needs {}, but {} has {} free of {}; use smaller buffers",
            binary_size(bytes),
            self.info.id,
            binary_size(free as u64),
            binary_size(total as u64)
        ))
    }

    fn wait(&mut self, timeout: Option<Duration>) -> Result<Completion> {
        self.is_stuck = true;
        let start = Instant::now();
        let result = loop {
            match self.driver.cuStreamQuery(self.stream) {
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
        // The stream is idle, so this does not block. It makes the driver hand the kernel's
        // `printf` and `assert` text to C's streams.
        let synchronized = self.driver.cuStreamSynchronize(self.stream);
        linux::flush_c_streams();
        match result.and(synchronized) {
            Ok(()) => {
                self.is_stuck = false;
                Ok(Completion::new(Ending::Finished))
            }
            Err(error) => ending_of(error),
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
    const WHERE: &str =
        "; the driver does not say where: put `compute-sanitizer` before this command to find out";
    let (kind, advice) = match error.status {
        Some(status::LAUNCH_TIMEOUT) => return Ok(Completion::new(Ending::TimedOut)),
        Some(status::ASSERT) => (FindingKind::Trap, String::new()),
        Some(status::ILLEGAL_ADDRESS) => (
            FindingKind::GlobalOutOfBounds,
            format!(", outside every buffer or outside shared memory{WHERE}"),
        ),
        // Below `LAUNCH_FAILED` lie the stack, instruction, alignment and address-space errors.
        Some(
            status::LAUNCH_OUT_OF_RESOURCES..=status::LAUNCH_FAILED | status::TENSOR_MEMORY_LEAK,
        ) => (FindingKind::DeviceFault, WHERE.into()),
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
        self.modules.push(Module::load(self.driver, image)?);
        Ok(ModuleId(self.modules.len() - 1))
    }

    fn kernel(&mut self, module: ModuleId, kernel: &Kernel) -> Result<LoadedKernel> {
        self.enter()?;
        let kernel = self.modules[module.0].kernel(&kernel.name)?;
        let function = kernel.function();
        self.kernels.push(kernel);
        let attribute = |number| self.driver.cuFuncGetAttribute(number, function);
        Ok(LoadedKernel {
            handle: self.kernels.len() as u64 - 1,
            static_shared: attribute(function_attribute::STATIC_SHARED)? as u64,
            max_threads: attribute(function_attribute::MAX_THREADS)? as u32,
            registers: Some(attribute(function_attribute::REGISTERS)? as u32),
        })
    }

    fn global(&mut self, module: ModuleId, name: &str) -> Result<Option<Region>> {
        self.enter()?;
        self.modules[module.0].global(name)
    }

    fn allocate(&mut self, bytes: u64, label: &str) -> Result<Region> {
        self.enter()?;
        (self.allocator.plain(bytes)).map_err(|error| self.allocation_failure(error, bytes, label))
    }

    fn allocate_isolated(&mut self, bytes: u64, label: &str) -> Result<Option<Region>> {
        self.enter()?;
        (self.allocator.isolated(bytes))
            .map_err(|error| self.allocation_failure(error, bytes, label))
    }

    fn granule(&self) -> u64 {
        self.allocator.granule().unwrap_or(1)
    }

    fn allocate_at(&mut self, region: Region, label: &str) -> Result<bool> {
        self.enter()?;
        (self.allocator.at(region))
            .map_err(|error| self.allocation_failure(error, region.bytes, label))
    }

    fn allocate_on_host_at(&mut self, region: Region) -> Result<bool> {
        self.enter()?;
        Ok(self.allocator.on_host_at(region))
    }

    fn free(&mut self, region: Region) -> Result<()> {
        self.allocator.free(region);
        Ok(())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.enter()?;
        Ok(self.driver.write(address, bytes)?)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.enter()?;
        Ok(self.driver.read(address, bytes)?)
    }

    fn encode_tensor_map(&mut self, map: &TensorMap) -> Result<[u8; tensor_map::BYTES]> {
        self.enter()?;
        self.driver.encode_tensor_map(map).map_err(|error| {
            ErrorKind::Refused.error(format!(
                "{} made no tensor map, which takes sm_90 and driver 525 or later: {error}",
                self.info.id
            ))
        })
    }

    fn copy(&mut self, from: Region, to: u64) -> Result<()> {
        self.enter()?;
        let (driver, bytes) = (self.driver, from.bytes as usize);
        Ok(driver.cuMemcpyDtoDAsync_v2(to, from.address, bytes, self.stream)?)
    }

    fn launch(&mut self, launch: &Launch) -> Result<Completion> {
        self.enter()?;
        self.configure(launch)
            .and_then(|()| self.enqueue(launch))
            .map_err(refusal)?;
        self.wait(launch.timeout)
    }

    fn is_usable(&self) -> bool {
        !self.is_stuck
    }

    fn time(&mut self, launch: &Launch, cache: Cache) -> Result<(Completion, Option<Duration>)> {
        self.enter()?;
        let mut timer = match self.timer.take() {
            Some(timer) => timer,
            None => Timer::new(self.driver, &self.info)?,
        };
        self.configure(launch).map_err(refusal)?;
        self.stream = timer.stream();
        self.is_stuck = true;
        timer.surround(cache, || self.enqueue(launch))?;
        // The kernel's `printf` was shown when the launch was checked.
        let completion = timer.mute.during(|| self.wait(launch.timeout))??;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernels_own_errors_are_faults_and_the_drivers_are_not() {
        let kind = |status| {
            let error = CallError {
                call: "cuStreamQuery",
                status: Some(status),
                meaning: String::new(),
            };
            ending_of(error)
                .ok()
                .map(|completion| completion.findings[0].kind)
        };
        // The numbers of `cuda.h`: illegal address, misaligned address, tensor memory leak, unknown.
        assert_eq!(
            [700, 716, 721, 999].map(kind),
            [
                Some(FindingKind::GlobalOutOfBounds),
                Some(FindingKind::DeviceFault),
                Some(FindingKind::DeviceFault),
                None
            ]
        );
    }
}
