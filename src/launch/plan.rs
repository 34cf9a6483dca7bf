//! Everything about a launch, decided before the device does any of it.

use super::argument::Arrays;
use super::blob::{Blob, SupportContents, Supports};
use super::buffer::Buffer;
use super::call::Call;
use super::geometry::{Geometry, volume};
use super::lifetime::Lifetime;
use super::openmp::{self, DeviceEnvironment, LaunchEnvironment, Region};
use super::request::Request;
use super::shared::{Budget, SharedMemory};
use super::source::Selected;
use crate::backends::select::Choice;
use crate::backends::{Emulation, LoadedKernel};
use crate::data::Tolerance;
use crate::fail;
use crate::image::ExecutionMode;
use crate::target::{Occupancy, Usage, occupancy};
use anyhow::Result;
use std::time::Duration;

pub struct Plan {
    pub selected: Selected,
    pub choice: Choice,
    pub loaded: LoadedKernel,
    pub warp_size: u32,
    pub geometry: Geometry,
    pub cooperative: bool,
    pub shared: SharedMemory,
    pub occupancy: Option<Occupancy>,

    pub buffers: Vec<Buffer>,
    pub supports: Supports,
    pub arguments: Blob,
    /// Device variables to write before the constructors run, and the user's, after them.
    pub runtime_variables: Vec<(String, Blob)>,
    pub user_variables: Vec<(String, Blob)>,
    pub lifetime: Lifetime,
    pub openmp: Option<openmp::Summary>,

    pub stack_bytes: Option<u32>,
    pub heap_bytes: Option<u64>,
    pub tolerance: Tolerance,
    pub timeout: Option<Duration>,
    pub emulation: Emulation,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn new(
        request: &Request,
        selected: Selected,
        choice: Choice,
        loaded: LoadedKernel,
        arrays: &mut Arrays,
    ) -> Result<Self> {
        let (image, kernel, device) = (&*selected.image, selected.kernel(), &choice.device);
        let mut call = Call::new(request, &selected, arrays)?;
        if request.emulation.check && !device.is_emulated() {
            fail!(
                Refused,
                "--check needs the emulator, and this launch would run on {}; for an AMD image add `-d emu`",
                device.id
            );
        }

        let warp_size = kernel.wave_size.unwrap_or(device.warp_size);
        let max_threads = loaded
            .max_threads
            .min(device.max_threads_per_group)
            .min(kernel.max_threads.unwrap_or(u32::MAX))
            .max(1);
        let geometry = match &kernel.openmp {
            Some(region) => {
                let lone_main_thread = openmp::needs_lone_main_thread(image, region);
                let old_amd_runtime = openmp::is_for_old_amd_runtime(image, region);
                Region {
                    request,
                    kernel: region,
                    device,
                    warp_size,
                    max_threads,
                    old_amd_runtime,
                    lone_main_thread,
                    most_reducing_teams: openmp::most_reducing_teams(image),
                }
                .geometry()?
            }
            None => Geometry::plain(request, kernel, device.vendor, Some(max_threads)),
        };
        geometry.check_kernel(kernel, Some(max_threads))?;
        geometry.check_device(device)?;
        if call.uses_scratch {
            call.size_scratch(geometry.threads(), request, arrays)?;
        }

        let budget = Budget {
            static_bytes: loaded.static_shared,
            locals: &call.locals,
            device,
        };
        let blind = LaunchEnvironment::blind_to_fallback(call.launch_environment.as_ref());
        let shared = budget.fit(call.shared, request.fallback, blind)?;
        for (local, &offset) in call.locals.iter().zip(&shared.local_offsets) {
            call.arguments.put(local.slot, offset as u32);
        }

        let usage = Usage {
            registers: kernel.registers.or(loaded.registers),
            static_shared: Some(loaded.static_shared),
            ..kernel.usage()
        };
        let occupancy = occupancy(
            &device.arch,
            &usage,
            volume(geometry.block) as u32,
            shared.dynamic_bytes.into(),
        );
        let cooperative = request.cooperative
            || kernel
                .triton
                .as_ref()
                .is_some_and(|triton| triton.cooperative);
        if cooperative {
            geometry.check_cooperative(
                device,
                occupancy
                    .as_ref()
                    .map(|occupancy| occupancy.groups_per_unit),
            )?;
        }

        let openmp_variable = |name| {
            if kernel.openmp.is_some() {
                request.variables.number(name)
            } else {
                Ok(None)
            }
        };
        let stack_bytes = match request.stack_bytes {
            Some(bytes) => Some(bytes),
            None => openmp_variable("LIBOMPTARGET_STACK_SIZE")?,
        };
        let mut plan = Self {
            loaded,
            warp_size,
            geometry,
            cooperative,
            shared,
            occupancy,
            buffers: call.buffers,
            supports: Supports::default(),
            arguments: call.arguments,
            runtime_variables: Vec::new(),
            user_variables: call.variables,
            lifetime: Lifetime::of(image)?,
            openmp: None,
            stack_bytes: stack_bytes.map(checked_stack).transpose()?,
            heap_bytes: openmp_variable("LIBOMPTARGET_HEAP_SIZE")?,
            tolerance: request.tolerance,
            timeout: request.timeout,
            emulation: request.emulation,
            notes: call.notes,
            warnings: selected.warnings.clone(),
            selected,
            choice,
        };
        plan.add_triton_scratch();
        plan.add_openmp(request, call.launch_environment)?;
        Ok(plan)
    }

    /// The pointers through which the image reaches host-mapped variables, and which nothing sets.
    pub fn unset_links(&self) -> impl Iterator<Item = &str> {
        let is_set = |name: &str| self.user_variables.iter().any(|(set, _)| set == name);
        self.selected
            .image
            .variables()
            .map(|variable| variable.name)
            .filter(move |name| name.ends_with("_decl_tgt_ref_ptr") && !is_set(name))
    }

    fn add_triton_scratch(&mut self) {
        let kernel = self.selected.kernel();
        let Some(triton) = &kernel.triton else {
            return;
        };
        for (param, &bytes_per_group) in kernel.params.iter().rev().zip(triton.scratch.iter().rev())
        {
            let bytes = bytes_per_group.saturating_mul(volume(self.geometry.grid));
            if bytes > 0 {
                let pointer =
                    self.supports
                        .add("Triton's scratch memory", bytes, SupportContents::Zeros);
                self.arguments.put(param.offset as usize, pointer);
            }
        }
    }

    /// The runtime's variables belong to the image, so they are written whichever kernel runs.
    fn add_openmp(
        &mut self,
        request: &Request,
        launch_environment: Option<LaunchEnvironment>,
    ) -> Result<()> {
        let (image, kernel) = (&*self.selected.image, self.selected.kernel());
        let device_environment = DeviceEnvironment::new(
            image,
            &self.choice,
            &request.variables,
            self.shared.dynamic_bytes,
        )?;
        self.runtime_variables.extend(
            device_environment
                .iter()
                .map(|environment| (environment.symbol.clone(), environment.encode())),
        );
        let memory_pool_bytes = openmp::memory_pools(
            image,
            self.heap_bytes,
            &mut self.supports,
            &mut self.runtime_variables,
        );
        let Some(region) = &kernel.openmp else {
            return Ok(());
        };
        let mut summary = openmp::Summary {
            mode: region.mode,
            device_environment,
            launch_environment: None,
            memory_pool_bytes,
        };
        if let Some(environment) = launch_environment {
            let teams = volume(self.geometry.grid);
            let (pointer, written) = environment.build(
                region.environment.as_ref(),
                teams,
                &self.shared,
                &mut self.supports,
            )?;
            self.arguments
                .put(kernel.params[environment.param].offset as usize, pointer);
            summary.launch_environment = Some(written);
        }
        if region.mode == ExecutionMode::Generic
            && volume(self.geometry.block) <= self.warp_size.into()
        {
            self.warnings.push(format!(
                "the generic mode keeps a warp of {} threads for the main thread, which leaves no workers for a parallel region",
                self.warp_size
            ));
        }
        if openmp::needs_lone_main_thread(image, region)
            && volume(self.geometry.block) % u64::from(self.warp_size) != 1
        {
            self.warnings.push(format!("LLVM 13's generic mode works only with a block of a multiple of {} threads plus one", self.warp_size));
        }
        if let Some(most) =
            openmp::most_reducing_teams(image).filter(|&most| volume(self.geometry.grid) > most)
        {
            self.warnings.push(format!(
                "LLVM 13's reduction across teams gives wrong sums with more than {most} teams"
            ));
        }
        let limit_is_computed = region
            .environment
            .as_ref()
            .is_some_and(|environment| environment.max_threads == 0);
        if limit_is_computed && request.clauses.thread_limit.is_none() && request.block.is_none() {
            self.warnings.push("the host program computes this region's thread limit, so the default was taken; --thread-limit sets it".into());
        }
        self.notes.extend(self.unset_links().map(|name| format!("{name} is null, as no host program maps that `declare target link` variable; set it with --buffer and --global {name}=ptr=NAME")).collect::<Vec<_>>());
        self.openmp = Some(summary);
        Ok(())
    }
}

fn checked_stack(bytes: u64) -> Result<u32> {
    /// NVIDIA's limit on a thread's local memory, which is above AMD's.
    const LIMIT: u64 = 512 << 10;
    if bytes > LIMIT {
        fail!(
            Refused,
            "a stack of {bytes} bytes a thread was asked, and the limit is {LIMIT}; lower --stack or LIBOMPTARGET_STACK_SIZE"
        );
    }
    Ok(bytes as u32)
}
