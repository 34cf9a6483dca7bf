//! Everything about a job's launches, decided before the device does any of it.

pub mod constructors;
mod geometry;
pub mod lost;
mod resources;
pub mod shared_memory;
mod validate;

pub use validate::validate;

use super::bind::buffer::{self, Buffer, RecordedBuffer};
use super::bind::kernel::Selected;
use super::bind::recorded;
use super::bind::syntax::Arrays;
use super::blob::{Blob, Contents, POINTER_BYTES, RuntimeBuffers};
use super::file::{Recorded, Variable};
use super::openmp::{self, TargetRegion};
use super::request::{LaunchRequest, Request};
use crate::arch::{Occupancy, volume};
use crate::backends::select::Choice;
use crate::backends::{Attributes, Emulation, LoadedKernel, ModuleId};
use crate::data::{Changes, Tolerance};
use crate::fail;
use crate::image::{ExecutionMode, Kernel, unqualified};
use crate::text::some_of;
use anyhow::Result;
use constructors::Constructors;
use geometry::Geometry;
use shared_memory::{Budget, SharedMemory};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use validate::{bind, constructors_of, first_buffers, suited_to};

/// Memory on one device, and the launches that use it.
pub struct Plan {
    pub choice: Choice,
    pub buffers: Vec<Buffer>,
    pub runtime_buffers: RuntimeBuffers,
    /// In the order of their launches.
    pub steps: Vec<Step>,
    pub recorded: Option<Arc<Recorded>>,
    /// The recording's variables that the steps' images have, each with the position of such a step.
    pub recorded_variables: Vec<(usize, Variable)>,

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
    pub arguments: Blob,
    /// Whether the bytes of `arguments` are a recording's.
    pub has_recorded_addresses: bool,
    pub writes: Option<Arc<Changes>>,
    pub overwritten: Option<Arc<Changes>>,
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
    pub attributes: Attributes,
    pub openmp: Option<openmp::Summary>,
}

impl Plan {
    /// `functions` has each launch's kernel. `main` is as for [`validate()`].
    pub fn new(
        request: &Request,
        (choice, functions): (Choice, Vec<Function>),
        main: Option<&[Buffer]>,
        arrays: &mut Arrays,
    ) -> Result<Self> {
        let kernels: Vec<_> = functions.iter().map(|it| &it.selected).collect();
        let variables = recorded::variables(request, &kernels).into_iter();
        let mut plan = Self {
            choice,
            buffers: first_buffers(request, &kernels, main, arrays)?,
            runtime_buffers: RuntimeBuffers::default(),
            steps: Vec::new(),
            recorded: request.recorded.clone(),
            recorded_variables: Vec::from_iter(variables.map(|(step, it)| (step, it.clone()))),
            tolerance: request.tolerance,
            timeout: request.timeout,
            emulation: request.emulation,
            notes: request.notes.clone(),
            warnings: Vec::new(),
        };
        for (launch, function) in request.launches.iter().zip(functions) {
            let suited = suited_to(launch, function.selected.kernel());
            plan = launch.blame(plan.with_step(request, &suited, function, arrays))?;
        }
        match main {
            None => {
                plan.notes.extend(changed_inputs(request));
                buffer::attach_outputs(&mut plan.buffers, request, arrays)?
            }
            Some(main) => {
                let mut buffers = std::mem::take(&mut plan.buffers);
                buffers.retain(|it| !it.is_offered || !plan.uses_of(it).is_empty());
                buffer::match_checks(&mut buffers, main);
                plan.buffers = buffers;
            }
        }
        Ok(plan)
    }

    /// Adds a launch and the buffers that it declares. It may point to those of earlier steps too.
    fn with_step(
        mut self,
        whole: &Request,
        request: &LaunchRequest,
        function: Function,
        arrays: &mut Arrays,
    ) -> Result<Self> {
        let Function {
            selected,
            module,
            loaded,
        } = &function;
        let (image, kernel, device) = (&*selected.image, selected.kernel(), &self.choice.device);
        let (position, is_raw) = (self.steps.len(), request.params.is_some());
        let (mut call, wanted) = bind(
            whole,
            (position, request),
            selected,
            self.buffers,
            &mut self.runtime_buffers,
            arrays,
        )?;
        let emulation = whole.emulation;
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
        let geometry = match kernel.openmp.as_ref().filter(|_| !is_raw) {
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
        if let Some(wave) = emulation.trace.filter(|_| position == 0) {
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
            call.size_scratch(geometry.threads())?;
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
            .then(|| constructors_of(whole, request, image, is_hip))
            .transpose()?;
        wanted.require_for_openmp(kernel, device)?;

        let groups = volume(geometry.grid);
        if !is_raw {
            add_triton_scratch(
                kernel,
                groups,
                &mut self.runtime_buffers,
                &mut call.arguments,
            );
        }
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
        let mut runtime = setup.supply(
            &mut self.runtime_buffers,
            &mut call.arguments,
            &call.variables,
        )?;

        runtime.leave_out(|symbol| {
            let is_it = |it: &Buffer| it.recorded.is_some() && it.symbol.as_deref() == Some(symbol);
            call.buffers.iter().any(is_it)
        });

        let about = |text| match whole.launches.len() {
            1 => text,
            _ => format!("launch {}: {text}", position + 1),
        };
        let warnings = selected.warnings.iter().cloned().chain(call.warnings);
        (self.notes).extend(call.notes.into_iter().chain(runtime.notes).map(about));
        self.warnings.extend(warnings.map(about));
        self.buffers = call.buffers;
        self.steps.push(Step {
            file: request.file.clone(),
            function,
            constructors,
            arguments: call.arguments,
            has_recorded_addresses: is_raw,
            writes: request.writes.clone(),
            overwritten: request.overwritten.clone(),
            runtime_variables: runtime.variables,
            user_variables: call.variables,
            warp_size,
            geometry,
            cooperative,
            shared,
            occupancy,
            stack_bytes,
            heap_bytes: request.attributes.heap.or(runtime.heap_bytes),
            attributes: request.attributes,
            openmp: runtime.summary,
        });
        Ok(self)
    }

    pub fn last_step(&self) -> &Step {
        self.steps
            .last()
            .expect("a plan is used only once it has a step")
    }

    /// Whether both launch the same code in the same way.
    pub fn has_same_steps(&self, other: &Self) -> bool {
        let shape = |step: &Step| {
            let Geometry {
                grid,
                block,
                cluster,
                ..
            } = step.geometry;
            (grid, block, cluster, step.shared.dynamic_bytes)
        };
        let is_same = |(ours, theirs): (&Step, &Step)| {
            ours.function.selected.image.bytes == theirs.function.selected.image.bytes
                && ours.kernel().name == theirs.kernel().name
                && shape(ours) == shape(theirs)
                && ours.arguments == theirs.arguments
        };
        self.steps.len() == other.steps.len() && self.steps.iter().zip(&other.steps).all(is_same)
    }

    /// Whether the kernels get the buffer only through parameters that point to `const`.
    pub fn is_read_only(&self, buffer: &Buffer) -> bool {
        // A recorded buffer may reach over other arrays.
        if buffer.symbol.is_some() || buffer.recorded.is_some() {
            return false;
        }
        let uses = self.uses_of(buffer);
        !uses.is_empty() && !uses.contains(&false)
    }

    /// Makes the recorded buffers start with these changes, until [`Self::unspoil`].
    pub fn spoil(&mut self, spoils: &[Arc<Changes>]) -> Result<()> {
        let Some(recorded) = &self.recorded else {
            return Ok(());
        };
        (self.buffers.iter_mut()).try_for_each(|buffer| buffer.spoil(recorded, spoils))
    }

    pub fn unspoil(&mut self) {
        self.buffers.iter_mut().for_each(Buffer::unspoil);
    }

    /// Whether a step at one of the meant positions may write a recorded buffer. One that is no step's argument may
    /// be reached through memory by any.
    pub fn may_write(&self, buffer: &Buffer, is_meant: impl Fn(usize) -> bool) -> bool {
        let mut uses = Vec::new();
        for (position, step) in self.steps.iter().enumerate() {
            let writes = |offset| is_meant(position) && !points_to_const(step.kernel(), offset);
            uses.extend(step.pointers_to(buffer).map(writes));
        }
        buffer.symbol.is_some() || uses.is_empty() || uses.contains(&true)
    }

    /// For each pointer to the buffer, whether it is a parameter that points to `const`.
    fn uses_of(&self, buffer: &Buffer) -> Vec<bool> {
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
        uses
    }
}

impl Step {
    pub fn kernel(&self) -> &Kernel {
        self.function.selected.kernel()
    }

    /// The offsets of the arguments that point into the buffer, by its name or by a recorded address.
    fn pointers_to(&self, buffer: &Buffer) -> impl Iterator<Item = usize> {
        let is_inside = |word: &[u8; POINTER_BYTES]| {
            let offset = |it: &RecordedBuffer| u64::from_le_bytes(*word).wrapping_sub(it.address);
            (buffer.recorded.as_ref()).is_some_and(|it| offset(it) < buffer.array.bytes())
        };
        let words = (0..)
            .step_by(POINTER_BYTES)
            .zip(self.arguments.bytes.as_chunks().0);
        let recorded = words.filter_map(move |(at, word)| is_inside(word).then_some(at));
        recorded.chain(self.arguments.pointers_to(&buffer.name))
    }
}

fn changed_inputs(request: &Request) -> Option<String> {
    let names = request.changed_inputs();
    (!names.is_empty()).then(|| {
        format!(
            "with other contents in {}, the recorded result is not compared; --expect and --against still are",
            some_of(&names, ", ")
        )
    })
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
