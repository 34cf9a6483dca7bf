//! A PTX module in the emulator: what NVIDIA's driver does for its launches.

use super::code::{Code, Stage};
use crate::arch::{Unit, nvidia, volume};
use crate::backends::{DeviceInfo, Launch, LoadedKernel, Region};
use crate::emulator::{self, AddressSpace, ptx};
use crate::fail;
use crate::finding::{Completion, Finding};
use crate::image::{Image, Kernel};
use crate::services::Services;
use anyhow::{Result, ensure};
use memchr::memmem;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// `grid_workspace` of the cooperative groups' headers: a size that they never read, and the barrier's word.
const GRID_WORKSPACE_BYTES: u64 = 8;
/// With the opt-in that the `cuda` back end makes.
const MAX_CLUSTER_GROUPS: u64 = 16;
const RACY_VARIABLE: &[u8] = b"ChunkTeamCount";
const OLD_ENVIRONMENT: &str = "omptarget_device_environment";

pub struct PtxCode {
    module: ptx::Module,
    kernels: HashMap<String, Arc<ptx::Program>>,
    /// The reductions of LLVM 14's OpenMP runtime race. PTX names no version, so this goes by a variable of theirs.
    has_racy_runtime: bool,
}

impl PtxCode {
    pub fn load(image: &Image, space: &mut AddressSpace) -> Result<Self> {
        Ok(Self {
            module: ptx::Module::load(&image.bytes, space)?,
            kernels: HashMap::new(),
            has_racy_runtime: memmem::find(&image.bytes, RACY_VARIABLE).is_some()
                && image.variable(OLD_ENVIRONMENT).is_some(),
        })
    }
}

fn region((address, bytes): (u64, u64)) -> Region {
    Region { address, bytes }
}

impl Code for PtxCode {
    fn kernel(
        &mut self,
        kernel: &Kernel,
        _: &mut AddressSpace,
        _: &DeviceInfo,
    ) -> Result<LoadedKernel> {
        let program = self.module.kernel(&kernel.name)?;
        let (static_shared, limit) = (
            (program.static_shared - program.reserved_shared).into(),
            nvidia::DEFAULT_SHARED_BYTES,
        );
        ensure!(
            static_shared <= limit,
            "the kernel has {static_shared} bytes of static shared memory, and NVIDIA's limit is {limit}; declare it \
             `extern`, and give its size with --dyn-shared"
        );
        self.kernels.insert(kernel.name.clone(), program);
        // Only NVIDIA's assembler knows the registers, which could lower the bound on threads.
        Ok(LoadedKernel {
            handle: 0,
            static_shared,
            max_threads: Unit::MAX_THREADS_PER_GROUP,
            registers: None,
        })
    }

    fn global(&self, name: &str) -> Result<Option<Region>> {
        Ok(self.module.variable(name).map(region))
    }

    fn variables(&self) -> Result<Vec<Region>> {
        Ok(self.module.changeable().into_iter().map(region).collect())
    }

    fn run(
        &self,
        launch: &Launch,
        stage: &mut Stage,
        services: &mut Services,
        options: emulator::Options,
    ) -> Result<Completion> {
        let groups = launch.cluster.map_or(1, volume);
        if groups > MAX_CLUSTER_GROUPS {
            fail!(
                Refused,
                "a cluster of {groups} groups was asked, and no GPU takes more than {MAX_CLUSTER_GROUPS}; use a \
                 smaller --cluster"
            );
        }
        let arguments_address = stage.place(launch.arguments, "the argument block")?;
        let grid_workspace =
            (launch.cooperative).then(|| stage.grid_sync_state(GRID_WORKSPACE_BYTES));
        let grid_workspace = grid_workspace.transpose()?.unwrap_or(0);
        services.begin_calls(launch.heap_bytes);
        // The first run has printed its text.
        if launch.leads.is_some() {
            services.mute();
        }
        let driver = Arc::new(Driver(Mutex::new(std::mem::take(services))));
        let run = ptx::Launch {
            module: &self.module,
            kernel: &self.kernels[&launch.kernel.name],
            grid: launch.grid,
            block: launch.block,
            cluster: launch.cluster,
            dynamic_shared: launch.dynamic_shared,
            stack_bytes: launch.stack_bytes,
            arguments: launch.arguments,
            arguments_address,
            grid_workspace,
            grid_id: options.dispatch_id + 1,
            multiprocessors: stage.device.compute_units,
            externals: Some(&(driver.clone() as _)),
            path: launch.file,
        };
        let options = emulator::Options {
            excuses_static_shared: options.check && options.is_openmp && self.has_racy_runtime,
            ..options
        };
        let completion = ptx::dispatch(stage.space, &run, &options);
        *services = std::mem::take(&mut driver.services());
        Ok(completion)
    }
}

/// Holds the services while a launch's translated code can call them.
struct Driver(Mutex<Services>);

impl Driver {
    fn services(&self) -> MutexGuard<'_, Services> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ptx::Externals for Driver {
    fn call(&self, call: &ptx::Call) -> Result<u64, Box<Finding>> {
        let arena = (call.memory.arena()).expect("the launch runs in the device's address space");
        self.services().call(arena, call)
    }
}
