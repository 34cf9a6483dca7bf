//! The part of planning that needs no device.

use super::constructors::Constructors;
use super::geometry::Geometry;
use super::shared_memory::SharedRequest;
use crate::fail;
use crate::image::{Image, Kernel};
use crate::launch::bind::arguments::Call;
use crate::launch::bind::buffer::{self, Buffer};
use crate::launch::bind::kernel::Selected;
use crate::launch::bind::recorded;
use crate::launch::bind::syntax::Arrays;
use crate::launch::blob::RuntimeBuffers;
use crate::launch::request::{Clauses, LaunchRequest, Request};
use crate::text::binary_size;
use anyhow::Result;

/// Makes every check that needs no driver, so that bad input never waits for one to load. Gives the buffers.
/// `kernels` has each launch's, and `main` the main side's buffers if this is the other side of `--against`.
pub fn validate(
    request: &Request,
    kernels: &[&Selected],
    main: Option<&[Buffer]>,
    arrays: &mut Arrays,
) -> Result<Vec<Buffer>> {
    let mut buffers = first_buffers(request, kernels, main, arrays)?;
    let (mut runtime_buffers, mut uses_scratch) = (RuntimeBuffers::default(), false);
    for (position, (launch, selected)) in request.launches.iter().zip(kernels).enumerate() {
        launch.blame(constructors_of(request, launch, &selected.image, false))?;
        let launch = &suited_to(launch, selected.kernel());
        let bound = bind(
            request,
            (position, launch),
            selected,
            buffers,
            &mut runtime_buffers,
            arrays,
        );
        let (call, _) = launch.blame(bound)?;
        (buffers, uses_scratch) = (call.buffers, uses_scratch || call.uses_scratch);
    }
    let bytes = buffers
        .iter()
        .map(|it| it.array.bytes())
        .fold(0, u64::saturating_add);
    if let Some(limit) = request.max_bytes.filter(|&limit| bytes > limit) {
        fail!(
            Refused,
            "{} has {} of memory, and the limit is {}; if you trust it, raise that with --max-size",
            request
                .launch_file
                .as_ref()
                .unwrap_or(&request.named)
                .display(),
            binary_size(bytes),
            binary_size(limit)
        );
    }
    // Scratch buffers have no size yet.
    if main.is_none() && !uses_scratch {
        buffer::attach_outputs(&mut buffers, request, arrays)?;
    }
    Ok(buffers)
}

/// The buffers that are there before any launch declares one.
pub fn first_buffers(
    request: &Request,
    kernels: &[&Selected],
    main: Option<&[Buffer]>,
    arrays: &mut Arrays,
) -> Result<Vec<Buffer>> {
    let mut buffers = recorded::buffers(request, kernels, main, arrays)?;
    let inputs = main.filter(|_| request.takes_inputs).unwrap_or_default();
    let is_offered = |it: &&Buffer| it.recorded.is_none() && it.symbol.is_none();
    buffers.extend(inputs.iter().filter(is_offered).map(Buffer::as_input));
    Ok(buffers)
}

/// A recorded image has none: the recording holds the objects as the program had them.
pub fn constructors_of(
    request: &Request,
    launch: &LaunchRequest,
    image: &Image,
    is_hip: bool,
) -> Result<Constructors> {
    match &request.recorded {
        Some(recorded) if recorded.has_image(&launch.file) => Ok(Constructors::default()),
        _ => Constructors::of(image, is_hip),
    }
}

/// Leaves out the recorded values that this build of the kernel settles itself.
pub fn suited_to(launch: &LaunchRequest, kernel: &Kernel) -> LaunchRequest {
    let mut launch = launch.clone();
    if launch.as_recorded.block {
        launch.block = kernel.fixed_block().or(launch.block);
    }
    if launch.as_recorded.shared && kernel.triton.is_some() {
        launch.dynamic_shared = None;
    }
    launch
}

pub fn bind(
    request: &Request,
    (position, launch): (usize, &LaunchRequest),
    selected: &Selected,
    earlier: Vec<Buffer>,
    runtime_buffers: &mut RuntimeBuffers,
    arrays: &mut Arrays,
) -> Result<(Call, SharedRequest)> {
    let kernel = selected.kernel();
    let call = Call::new(
        request,
        (position, launch),
        selected,
        earlier,
        runtime_buffers,
        arrays,
    )?;
    let shared = SharedRequest::new(launch, kernel, !call.locals.is_empty())?;
    if kernel.openmp.is_none() || launch.params.is_some() {
        if launch.clauses != Clauses::default() {
            fail!(
                Refused,
                "--num-teams, --thread-limit and --trip-count are for OpenMP kernels{}; use --grid and --block",
                if kernel.openmp.is_some() {
                    " that are not recorded"
                } else {
                    ", and this is none"
                }
            );
        }
        let vendor = selected.image.target.vendor();
        let geometry = Geometry::plain(launch, kernel, vendor, kernel.max_threads);
        geometry.check_kernel(kernel, kernel.max_threads)?;
        if launch.has_default_geometry() {
            // A launch file passes its buffers by name.
            let is_passed = |(at, buffer): &(usize, &Buffer)| {
                let is_named = || call.arguments.pointers_to(&buffer.name).next().is_some();
                call.passed.contains(at) || (launch.place.is_some() && is_named())
            };
            let passed = call.buffers.iter().enumerate().filter(is_passed);
            geometry.check_coverage(passed.map(|(_, buffer)| buffer), kernel)?;
        }
    }
    Ok((call, shared))
}
