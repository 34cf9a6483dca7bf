//! Binds the user's arguments to the kernel's parameters.

mod bound;
mod descriptor;
mod raw;
mod triton;
mod unlisted;
mod usage;
mod variable;

use super::buffer::{self, Buffer};
use super::kernel::Selected;
use super::syntax::{Argument, Arrays, Parser};
use super::typecheck;
use crate::arch::Vendor;
use crate::backends::select::Selector;
use crate::data::{Array, ElementType};
use crate::fail;
use crate::image::{DescriptorForm, Image, Param, ParamKind};
use crate::launch::blob::{Blob, POINTER_BYTES, Place, RuntimeBuffers};
use crate::launch::file::launch_prefix;
use crate::launch::openmp::RuntimeParams;
use crate::launch::request::{LaunchRequest, Request};
use crate::text::counted;
use anyhow::{Context, Result, anyhow, bail, ensure};
use bound::{Bound, Passed, misplaced_names, unchecked_types, unsigned};
use descriptor::Pending;
use std::ops::Range;
use std::sync::Arc;
use usage::usage;

/// An OpenCL `__local` argument.
pub struct LocalArgument {
    pub label: String,
    pub bytes: u64,
    pub align: u64,
    /// Where in the argument block its offset goes.
    pub slot: usize,
}

pub struct Call {
    /// Among the request's launches.
    position: usize,
    /// Those of earlier launches, then the arguments', then those of `--buffer` and `--global`.
    pub buffers: Vec<Buffer>,
    /// The positions of the arguments' buffers.
    pub passed: Range<usize>,
    /// The explicit argument block, with the slots that are not the user's still zero.
    pub arguments: Blob,
    pub locals: Vec<LocalArgument>,
    /// Device variables that are set to a structure or a pointer.
    pub variables: Vec<(String, Blob)>,
    pub runtime_params: RuntimeParams,
    /// True when no arguments were given. The buffers are then empty until [`Call::size_scratch`].
    pub uses_scratch: bool,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Call {
    /// `launch` is the request's at `position`. `earlier` are the buffers so far, which the arguments may point to.
    pub fn new(
        request: &Request,
        (position, launch): (usize, &LaunchRequest),
        selected: &Selected,
        earlier: Vec<Buffer>,
        runtime_buffers: &mut RuntimeBuffers,
        arrays: &mut Arrays,
    ) -> Result<Self> {
        let (image, kernel) = (&*selected.image, selected.kernel());
        let runtime_params = RuntimeParams::find(launch, image, kernel)?;
        let params = runtime_params.user_params(kernel);
        let mut call = Self {
            position,
            passed: earlier.len()..earlier.len(),
            buffers: earlier,
            arguments: Blob::for_params(&kernel.params),
            locals: Vec::new(),
            variables: Vec::new(),
            runtime_params,
            uses_scratch: launch.arguments.is_empty()
                && launch.params.is_none()
                && !params.is_empty()
                && params.iter().all(|param| param.kind == ParamKind::Pointer),
            notes: Vec::new(),
            warnings: Vec::new(),
        };
        let parser = &mut Parser {
            arrays,
            runtime_buffers,
            seed: request.seed,
        };
        let (mut bound, mut pending) = (Vec::new(), Vec::new());
        if let Some(texts) = &launch.params {
            let recorded = request.recorded.as_deref();
            call.arguments = raw::arguments(texts, kernel, recorded)?;
            // Another build may assume what the recorded one did not.
            if recorded.is_some_and(|it| !it.has_image(&launch.file)) {
                bound = raw::bound(&call.arguments, params);
            }
        } else if call.uses_scratch {
            call.bind_scratch(params)?;
        } else {
            let device = request.device.as_ref();
            (bound, pending) = call.bind_all(parser, (launch, device), selected, params)?;
        }
        call.passed.end = call.buffers.len();
        let is_new = |text: &&String| position == 0 && request.replaced_by(text).is_none();
        for text in request.buffers.iter().filter(is_new) {
            (call.add_extra(parser, text)).with_context(|| format!("--buffer {text}"))?;
        }
        for (symbol, text) in &launch.globals {
            let mut later = request.launches[position + 1..]
                .iter()
                .flat_map(|it| &it.globals);
            let is_last = later.all(|(other, _)| other != symbol);
            (call.add_variable(parser, image, (symbol, text), is_last))
                .with_context(|| format!("--global {symbol}"))?;
        }
        for pending in pending {
            let context = format!("{} `{}`", pending.label, pending.text);
            bound.extend(
                call.bind_descriptor(parser, params, pending)
                    .context(context)?,
            );
        }
        bound.sort_by_key(|argument| argument.param.offset);
        call.check_pointers(runtime_buffers, image)?;

        call.notes = unchecked_types(&bound, &call.buffers);
        let at_risk = triton::check(kernel, &bound, &call.buffers).map_err(anyhow::Error::msg)?;
        call.warnings = misplaced_names(&bound).into_iter().chain(at_risk).collect();
        Ok(call)
    }

    /// Gives each scratch buffer its size, now that the number of threads is known.
    pub fn size_scratch(&mut self, threads: u64) -> Result<()> {
        const BYTES_PER_THREAD: u64 = 16;
        const LEAST_BYTES: u64 = 4096;
        let bytes = threads.saturating_mul(BYTES_PER_THREAD).max(LEAST_BYTES);
        let array = Array::zeroed(ElementType::I32, vec![bytes / 4]);
        let array = Arc::new(array.context("scratch buffers; give the arguments")?);
        for buffer in &mut self.buffers[self.passed.clone()] {
            buffer.array = array.clone();
        }
        self.notes.push(format!(
            "no arguments were given, so each pointer got a zeroed i32 scratch buffer of {bytes} bytes"
        ));
        Ok(())
    }

    /// The stream of random numbers for the next buffer.
    fn stream(&self) -> u64 {
        self.buffers.len() as u64
    }

    fn add(&mut self, buffer: Buffer) -> Result<Blob> {
        let name = buffer.name.clone();
        match self.buffers.iter_mut().find(|other| other.name == name) {
            Some(input) if input.is_offered => input.accept_as(&buffer)?,
            Some(_) => bail!("two buffers are named `{name}`; to pass one twice, write ptr={name}"),
            None => self.buffers.push(buffer),
        }
        Ok(Blob::pointer(Place::Buffer { name, offset: 0 }))
    }

    fn bind_scratch(&mut self, params: &[Param]) -> Result<()> {
        for (index, param) in params.iter().enumerate() {
            let empty = Arc::new(Array::zeroed(ElementType::I32, vec![0])?);
            let pointer = self.add(Buffer::new(
                format!("{}arg{index}", launch_prefix(self.position)),
                empty,
            ))?;
            self.arguments.put(param.offset as usize, pointer);
        }
        Ok(())
    }

    fn bind_all<'a>(
        &mut self,
        parser: &mut Parser,
        (request, device): (&'a LaunchRequest, Option<&Selector>),
        selected: &'a Selected,
        params: &'a [Param],
    ) -> Result<(Vec<Bound>, Vec<Pending<'a>>)> {
        let with_signature =
            |problem: String| anyhow!("{problem}\n{}", usage(request, device, selected, params));
        let (kernel, given) = (selected.kernel(), request.arguments.len());
        for descriptor in kernel.descriptors() {
            if let DescriptorForm::Unsupported(what) = descriptor.form {
                let kernel = kernel.demangled();
                fail!(
                    Refused,
                    "{kernel} takes {what}, which offload cannot build; `offload record` takes a launch as it is"
                );
            }
        }
        let mut layout = kernel
            .params_are_unlisted
            .then(unlisted::StructLayout::default);
        // Descriptors may also be given part by part.
        let slots = match given == params.len() {
            true => params.iter().map(|param| (param, None)).collect(),
            false => kernel.as_arguments(params),
        };
        if layout.is_none() && given != slots.len() {
            let wanted = counted(slots.len(), "argument");
            return Err(with_signature(format!(
                "the kernel takes {wanted}, and got {given}"
            )));
        }
        let (mut bound, mut pending) = (Vec::new(), Vec::new());
        for (index, text) in request.arguments.iter().enumerate() {
            let label = format!("arg{index}");
            let wrong = |why: String| with_signature(format!("{label} `{text}`: {why}"));
            let failed = |error: anyhow::Error| wrong(format!("{error:#}"));
            let argument = (parser.parse(Some(&label), text, self.stream())).map_err(failed)?;
            let param = match &mut layout {
                Some(layout) => layout.next(&argument).map_err(wrong)?,
                None => slots[index].0.clone(),
            };
            let starts_here = kernel
                .descriptors()
                .iter()
                .find(|it| it.params.start == index);
            let argument = match (slots.get(index), starts_here, argument) {
                (Some(&(_, Some(descriptor))), _, argument) => {
                    let request = self.described_by(&label, argument).map_err(failed)?;
                    pending.push(Pending {
                        label,
                        text,
                        descriptor,
                        request,
                    });
                    continue;
                }
                (_, Some(descriptor), Argument::TensorMap(map)) if given == params.len() => {
                    Argument::TensorMap(descriptor::with_sidecar(descriptor, map).map_err(failed)?)
                }
                (.., argument) => argument,
            };
            let checked =
                typecheck::check(&param, &argument, kernel.openmp.is_some()).map_err(wrong)?;
            let passed = self.pass(parser, &label, &param, argument)?;
            bound.push(Bound {
                label,
                text: text.clone(),
                param,
                passed,
                checked,
            });
        }
        let fills = layout.map_or(Ok(()), |layout| layout.check_fills(kernel.argument_bytes));
        fills.map(|()| (bound, pending)).map_err(with_signature)
    }

    fn pass(
        &mut self,
        parser: &mut Parser,
        label: &str,
        param: &Param,
        argument: Argument,
    ) -> Result<Passed> {
        let of_pointer = |blob: &Blob| match (blob.pointers.first(), blob.bytes.first_chunk()) {
            (Some((_, place)), _) => Passed::Pointer(place.clone()),
            (None, Some(&address)) => Passed::Integer(u64::from_le_bytes(address).into()),
            (None, None) => Passed::Other,
        };
        let (passed, value) = match argument {
            Argument::Scalar(element, bits) if element.is_float() => {
                (Passed::Other, element.bytes_of(bits).into())
            }
            Argument::Scalar(element, bits) => (
                Passed::Integer(typecheck::integer_value(element, bits)),
                element.bytes_of(bits).into(),
            ),
            Argument::Buffer { name, array } => {
                let blob = self.add(Buffer::new(
                    name.unwrap_or(launch_prefix(self.position) + label),
                    array,
                ))?;
                (of_pointer(&blob), blob)
            }
            Argument::Pointer(blob) => (of_pointer(&blob), blob),
            Argument::Table(pointer, places) => (Passed::Table(places), pointer),
            Argument::TensorMap(request) if param.size as usize == POINTER_BYTES => {
                let map = Blob::tensor_map(request);
                (
                    Passed::Other,
                    parser.runtime_buffers.holding("a tensor map", map),
                )
            }
            Argument::TensorMap(request) => (Passed::Other, Blob::tensor_map(request)),
            Argument::ByValue(blob)
                if param.kind == ParamKind::Integer && blob.bytes.len() <= 8 =>
            {
                (Passed::Integer(unsigned(&blob.bytes)), blob)
            }
            Argument::ByValue(blob) => (Passed::Other, blob),
            Argument::Shared(bytes) => {
                let ParamKind::SharedPointer { align } = param.kind else {
                    unreachable!("the type check allows shared= only for such a parameter");
                };
                self.locals.push(LocalArgument {
                    label: label.into(),
                    bytes,
                    align: align.max(1).into(),
                    slot: param.offset as usize,
                });
                return Ok(Passed::Other);
            }
        };
        self.arguments.put(param.offset as usize, value);
        Ok(passed)
    }

    fn add_extra(&mut self, parser: &mut Parser, text: &str) -> Result<()> {
        let (name, array) = parser.named_buffer(text, self.stream())?;
        self.add(Buffer::new(name, array)).map(drop)
    }

    /// Numbers make a buffer of the variable, unless it is one already or a later launch sets it again.
    /// A negative offset is allowed, because OpenMP passes `p[lo:n]` as the address that `p[0]` would have.
    fn check_pointers(&self, runtime_buffers: &RuntimeBuffers, image: &Image) -> Result<()> {
        let variables = self.variables.iter().map(|(_, blob)| blob);
        let blobs = Vec::from_iter(
            variables
                .chain([&self.arguments])
                .chain(runtime_buffers.blobs()),
        );
        for (_, request) in blobs.iter().flat_map(|blob| &blob.tensor_maps) {
            if image.target.vendor() != Vendor::Nvidia {
                fail!(
                    Refused,
                    "tensormap= makes NVIDIA's tensor maps, and this image is for {}",
                    image.target
                );
            }
            // Any buffer is aligned enough, so only the offset counts.
            (buffer::position(&self.buffers, &request.buffer))
                .and_then(|position| request.over(&self.buffers[position].array, 0))
                .with_context(|| format!("the tensor map over {}", request.buffer))?;
        }
        for (_, place) in blobs.iter().flat_map(|blob| &blob.pointers) {
            if let Place::Buffer { name, offset } = place {
                let position = buffer::position(&self.buffers, name).context("ptr=")?;
                let bytes = self.buffers[position].array.bytes();
                ensure!(
                    *offset <= bytes as i64 || self.uses_scratch,
                    "ptr={name}+{offset} lies past the end of {name}, which has {bytes} bytes"
                );
            }
        }
        Ok(())
    }
}
