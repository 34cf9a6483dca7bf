//! Everything about a job's launches, decided before the device does any of it.

pub mod constructors;
mod geometry;
mod resources;
pub mod shared_memory;

use super::bind::arguments::Call;
use super::bind::buffer::Buffer;
use super::bind::kernel::Selected;
use super::bind::syntax::Arrays;
use super::blob::{Blob, Contents, RuntimeBuffers};
use super::openmp::{self, TargetRegion};
use super::request::{Clauses, Request};
use crate::arch::{Occupancy, volume};
use crate::backends::select::Choice;
use crate::backends::{Emulation, LoadedKernel, ModuleId};
use crate::data::Tolerance;
use crate::fail;
use crate::image::{ExecutionMode, Kernel, unqualified};
use anyhow::Result;
use constructors::Constructors;
use geometry::Geometry;
use shared_memory::{Budget, SharedMemory, SharedRequest};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

/// Memory on one device, and the launches that use it.
pub struct Plan {
    pub choice: Choice,
    pub buffers: Vec<Buffer>,
    pub runtime_buffers: RuntimeBuffers,
    /// In the order of their launches.
    pub steps: Vec<Step>,

    pub tolerance: Tolerance,
    pub timeout: Option<Duration>,
    pub emulation: Emulation,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// A kernel of a module that is loaded on the plan's device.
#[derive(Clone)]
pub struct Function {
    pub selected: Selected,
    pub module: ModuleId,
    pub loaded: LoadedKernel,
}

/// One launch.
pub struct Step {
    pub file: PathBuf,
    pub function: Function,
    /// Only a module's first step has them, so that they run once however many steps share it.
    pub constructors: Option<Constructors>,
    /// The positions of the plan's buffers that this step declared.
    pub buffers: Range<usize>,
    pub arguments: Blob,
    /// Device variables that a runtime sets. They are written before the constructors run, and the
    /// user's after them.
    pub runtime_variables: Vec<(String, Blob)>,
    pub user_variables: Vec<(String, Blob)>,

    pub warp_size: u32,
    pub geometry: Geometry,
    pub cooperative: bool,
    pub shared: SharedMemory,
    pub occupancy: Option<Occupancy>,
    pub stack_bytes: Option<u32>,
    pub heap_bytes: Option<u64>,
    pub openmp: Option<openmp::Summary>,
}

/// Makes every check that needs no driver, so that bad input never waits for one to load.
pub fn validate(request: &Request, selected: &Selected, arrays: &mut Arrays) -> Result<()> {
    Constructors::of(&selected.image, false)?;
    bind(
        request,
        selected,
        Vec::new(),
        &mut RuntimeBuffers::default(),
        arrays,
    )
    .map(drop)
}

fn bind(
    request: &Request,
    selected: &Selected,
    earlier: Vec<Buffer>,
    runtime_buffers: &mut RuntimeBuffers,
    arrays: &mut Arrays,
) -> Result<(Call, SharedRequest)> {
    let kernel = selected.kernel();
    let call = Call::new(request, selected, earlier, runtime_buffers, arrays)?;
    let shared = SharedRequest::new(request, kernel, !call.locals.is_empty())?;
    if kernel.openmp.is_none() {
        if request.clauses != Clauses::default() {
            fail!(
                Refused,
                "--num-teams, --thread-limit and --trip-count are for OpenMP kernels, and this is none; \
                 use --grid and --block"
            );
        }
        let vendor = selected.image.target.vendor();
        let geometry = Geometry::plain(request, kernel, vendor, kernel.max_threads);
        geometry.check_kernel(kernel, kernel.max_threads)?;
        if request.has_default_geometry() {
            geometry.check_coverage(call.buffers[call.passed.clone()].iter(), kernel)?;
        }
    }
    Ok((call, shared))
}

impl Plan {
    /// A plan with no memory and no steps yet.
    pub fn new(request: &Request, choice: Choice) -> Self {
        Self {
            choice,
            buffers: Vec::new(),
            runtime_buffers: RuntimeBuffers::default(),
            steps: Vec::new(),
            tolerance: request.tolerance,
            timeout: request.timeout,
            emulation: request.emulation,
            notes: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Adds a launch and the buffers that it declares. It may point to those of earlier steps too.
    pub fn with_step(
        mut self,
        request: &Request,
        function: Function,
        arrays: &mut Arrays,
    ) -> Result<Self> {
        let Function {
            selected,
            module,
            loaded,
        } = &function;
        let (image, kernel, device) = (&*selected.image, selected.kernel(), &self.choice.device);
        let (mut call, wanted) = bind(
            request,
            selected,
            self.buffers,
            &mut self.runtime_buffers,
            arrays,
        )?;
        let emulation = request.emulation;
        let flags = [
            ("--check", emulation.check),
            ("--profile", emulation.profile),
            ("--trace", emulation.trace.is_some()),
        ];
        if let Some((flag, _)) = flags.iter().find(|(_, is_given)| *is_given)
            && !device.is_emulated()
        {
            fail!(
                Refused,
                "{flag} needs the emulator, and this launch would run on {}; add `-d emu`",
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
            Some(kernel) => {
                let region = TargetRegion {
                    request,
                    image,
                    kernel,
                    device,
                    warp_size,
                    max_threads,
                };
                Geometry::of_teams(openmp::teams(&region)?, request)
            }
            None => Geometry::plain(request, kernel, device.vendor, Some(max_threads)),
        };
        geometry.check_kernel(kernel, Some(max_threads))?;
        geometry.check_device(device)?;
        if let Some(wave) = emulation.trace {
            geometry.check_traced(wave, warp_size)?;
        }
        // No runtime spreads a bare kernel's work over its threads, so it is checked as a CUDA or HIP kernel is.
        let is_bare = kernel
            .openmp
            .as_ref()
            .is_some_and(|region| region.mode == ExecutionMode::Bare);
        if is_bare && request.has_default_geometry() {
            let is_passed =
                |buffer: &&Buffer| call.arguments.pointers_to(&buffer.name).next().is_some();
            geometry.check_coverage(call.buffers.iter().take_while(is_passed), kernel)?;
        }
        if call.uses_scratch {
            call.size_scratch(geometry.threads(), request, arrays)?;
        }

        let budget = Budget {
            static_bytes: loaded.static_shared,
            locals: &call.locals,
            device,
        };
        let shared = budget.fit(
            wanted,
            request.fallback,
            call.runtime_params.why_no_fallback(),
        )?;
        for (local, &offset) in call.locals.iter().zip(&shared.local_offsets) {
            call.arguments.put(local.slot, offset as u32);
        }
        let occupancy =
            resources::occupancy(kernel, loaded, device, &geometry, shared.dynamic_bytes)?;
        let cooperative = request.cooperative
            || kernel
                .triton
                .as_ref()
                .is_some_and(|triton| triton.cooperative);
        if cooperative {
            geometry.check_cooperative(kernel, device, occupancy.as_ref())?;
        }
        let stack_bytes = resources::stack_bytes(request, selected, device, warp_size)?;
        let starts_module = self
            .steps
            .iter()
            .all(|step| step.function.module != *module);
        let is_hip = self.choice.backend.uses_hip_runtime();
        let constructors = starts_module
            .then(|| Constructors::of(image, is_hip))
            .transpose()?;
        wanted.require_for_openmp(kernel, device)?;

        let groups = volume(geometry.grid);
        add_triton_scratch(
            kernel,
            groups,
            &mut self.runtime_buffers,
            &mut call.arguments,
        );
        let setup = openmp::Setup {
            request,
            image,
            kernel,
            choice: &self.choice,
            params: &call.runtime_params,
            starts_module,
            teams: groups,
            requested_shared: shared.requested,
            dynamic_shared: shared.dynamic_bytes,
            fallback: shared.fallback,
        };
        let runtime = setup.supply(
            &mut self.runtime_buffers,
            &mut call.arguments,
            &call.variables,
        )?;

        self.notes
            .extend(call.notes.into_iter().chain(runtime.notes));
        self.warnings
            .extend(selected.warnings.iter().cloned().chain(call.warnings));
        self.buffers = call.buffers;
        self.steps.push(Step {
            file: request.file.clone(),
            function,
            constructors,
            buffers: call.passed.start..self.buffers.len(),
            arguments: call.arguments,
            runtime_variables: runtime.variables,
            user_variables: call.variables,
            warp_size,
            geometry,
            cooperative,
            shared,
            occupancy,
            stack_bytes,
            heap_bytes: runtime.heap_bytes,
            openmp: runtime.summary,
        });
        Ok(self)
    }

    /// The step that a report describes.
    pub fn last_step(&self) -> &Step {
        self.steps
            .last()
            .expect("a plan is used only once it has a step")
    }

    /// Whether the kernels get the buffer only through parameters that point to `const`.
    pub fn is_read_only(&self, buffer: &Buffer) -> bool {
        let mut uses = Vec::new();
        for step in &self.steps {
            let offsets = step.arguments.pointers_to(&buffer.name);
            uses.extend(offsets.map(|offset| points_to_const(step.kernel(), offset)));
            let in_variables = step
                .user_variables
                .iter()
                .flat_map(|(_, blob)| blob.pointers_to(&buffer.name));
            uses.extend(in_variables.map(|_| false));
        }
        let tables = self.runtime_buffers.blobs();
        uses.extend(
            tables
                .flat_map(|blob| blob.pointers_to(&buffer.name))
                .map(|_| false),
        );
        buffer.symbol.is_none() && !uses.is_empty() && !uses.contains(&false)
    }
}

impl Step {
    pub fn kernel(&self) -> &Kernel {
        self.function.selected.kernel()
    }
}

fn add_triton_scratch(
    kernel: &Kernel,
    groups: u64,
    runtime_buffers: &mut RuntimeBuffers,
    arguments: &mut Blob,
) {
    let sizes = kernel.triton.iter().flat_map(|triton| &triton.scratch);
    for (param, bytes_per_group) in kernel.params.iter().rev().zip(sizes.rev()) {
        let bytes = bytes_per_group.saturating_mul(groups);
        if bytes > 0 {
            let pointer = runtime_buffers.add("Triton's scratch memory", bytes, Contents::Zeros);
            arguments.put(param.offset as usize, pointer);
        }
    }
}

fn points_to_const(kernel: &Kernel, offset: usize) -> bool {
    let param = kernel
        .params
        .iter()
        .find(|param| param.offset as usize == offset);
    let pointee =
        param.and_then(|param| unqualified(param.type_name.as_deref()?).strip_suffix(['*', '&']));
    pointee.is_some_and(|pointee| pointee[unqualified(pointee).len()..].contains(" const"))
}
