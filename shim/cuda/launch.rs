//! Counts each launch, and describes a wanted one to the recorder.

use super::driver::{self, Attribute, Handle, Pointers, Status, get, text};
use super::held::{Context, HeldLaunch};
use super::hooks::Real;
use super::images;
use crate::lock::Turn;
use crate::protocol::{Geometry, Launch, Slot};
use crate::recorder::Recorder;
use std::ffi::CStr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64};

/// Streams that are being captured into graphs. One that ends in an error stays counted, which is the safe side.
static CAPTURES: AtomicI64 = AtomicI64::new(0);
static HAS_TEXTURES: AtomicBool = AtomicBool::new(false);

/// A launch, whichever function or graph node it came by.
pub struct Call {
    /// A `CUfunction`, or a library's `CUkernel`.
    kernel: Handle,
    geometry: Geometry,
    pub is_cooperative: bool,
    carveout: Option<u32>,
    cluster_policy: Option<u32>,
    parameters: Pointers,
    extra: Pointers,
}

impl Call {
    /// # Safety
    /// While the call is used, the pointers are as `cuLaunchKernel` needs them for this kernel.
    pub unsafe fn new(
        kernel: Handle,
        grid: [u32; 3],
        block: [u32; 3],
        dynamic_shared: u32,
        parameters: Pointers,
        extra: Pointers,
    ) -> Self {
        let geometry = Geometry {
            grid,
            block,
            dynamic_shared,
            ..Geometry::default()
        };
        Self {
            kernel,
            geometry,
            is_cooperative: false,
            carveout: None,
            cluster_policy: None,
            parameters,
            extra,
        }
    }

    /// The other attributes order or steer a launch among its neighbours, which a replay does not have.
    pub fn apply(&mut self, attribute: &Attribute) {
        let [x, y, z, ..] = attribute.value.0;
        match attribute.id {
            Attribute::COOPERATIVE => self.is_cooperative = x != 0,
            Attribute::CLUSTER => self.geometry.cluster = (x != 0).then_some([x, y, z]),
            Attribute::CLUSTER_POLICY => self.cluster_policy = Some(x),
            Attribute::CARVEOUT => self.carveout = Some(x).filter(|&percent| percent <= 100),
            _ => {}
        }
    }

    pub fn slot(&self, recorder: &Recorder) -> Option<&'static Slot> {
        recorder.slot(self.kernel.0 as u64, &self.geometry, || {
            let symbol = self.identify().map(|(symbol, _)| symbol);
            if symbol.is_none() {
                recorder.note(
                    "the CUDA driver did not name a kernel; `record` needs driver 550 or later"
                        .into(),
                );
            }
            symbol
        })
    }

    /// The symbol, and whether the handle is a library's kernel.
    fn identify(&self) -> Option<(String, bool)> {
        let function = text(|name| driver::cuFuncGetName(name, self.kernel));
        let kernel = || text(|name| driver::cuKernelGetName(name, self.kernel));
        function
            .map(|symbol| (symbol, false))
            .or_else(|| Some((kernel()?, true)))
    }

    /// Lets the recorder take the launch that `launch` makes. It is made exactly once, whatever goes wrong.
    pub fn offer(
        &self,
        recorder: &Recorder,
        turn: &Turn,
        stream: Handle,
        launch: &dyn Fn() -> Status,
    ) -> Status {
        match self.describe(recorder, stream, launch) {
            Ok((description, mut held)) => {
                recorder.offer(turn, description, &mut held);
                held.status.unwrap_or_else(launch)
            }
            Err(reason) => {
                recorder.fail(reason);
                launch()
            }
        }
    }

    fn describe<'a>(
        &self,
        recorder: &'a Recorder,
        stream: Handle,
        launch: &'a dyn Fn() -> Status,
    ) -> Result<(Launch, HeldLaunch<'a>), String> {
        const MAX_DYNAMIC_SHARED: u32 = 8;
        const CARVEOUT: u32 = 9;
        const CLUSTER_POLICY: u32 = 15;
        let context = Context::of(stream).ok_or("the launch's stream has no context")?;
        let _current = context.enter();
        let (symbol, is_kernel) = self
            .identify()
            .ok_or("the driver did not name the kernel")?;
        let mut function = self.kernel;
        if is_kernel {
            driver::cuKernelGetFunction(&mut function, self.kernel).check("loading the kernel")?;
        }
        let image = images::find(function, is_kernel.then_some(self.kernel), &symbol);
        let attribute = |it| {
            u32::try_from(get(|value| {
                driver::cuFuncGetAttribute(value, it, function)
            })?)
            .ok()
        };
        let parameters = parameters_of(function)?;
        let description = Launch {
            module: image.as_ref().map_or(0, |image| image.serial),
            symbol,
            geometry: self.geometry,
            arguments: self.arguments(&parameters),
            parameters: Some(parameters),
            is_cooperative: self.is_cooperative,
            carveout: self.carveout.or(attribute(CARVEOUT)),
            max_dynamic_shared: attribute(MAX_DYNAMIC_SHARED).filter(|&bytes| bytes > 48 << 10),
            cluster_policy: (self.cluster_policy.or(attribute(CLUSTER_POLICY)))
                .filter(|&policy| policy != 0),
            ..surroundings(context)
        };
        let allowed = attribute(MAX_DYNAMIC_SHARED).filter(|&it| it < self.geometry.dynamic_shared);
        let cause = allowed.map(|bytes| {
            format!(
                ". The program had allowed the kernel only {bytes} bytes of dynamic shared memory, and must raise \
                 cudaFuncAttributeMaxDynamicSharedMemorySize, as a replay does"
            )
        });
        let held = HeldLaunch {
            cause: cause.unwrap_or_default(),
            recorder,
            context,
            stream,
            function,
            image,
            launch,
            status: None,
        };
        Ok((description, held))
    }

    fn arguments(&self, parameters: &[[u32; 2]]) -> Vec<u8> {
        let mut block = Vec::new();
        for (index, place) in parameters.iter().enumerate() {
            let [offset, bytes] = place.map(|number| number as usize);
            block.resize(block.len().max(offset + bytes), 0);
            if !self.parameters.is_null() {
                // SAFETY: the list has a pointer for each of the kernel's parameters, to a value of its size.
                unsafe {
                    block
                        .as_mut_ptr()
                        .add(offset)
                        .copy_from(*self.parameters.add(index), bytes)
                };
            }
        }
        block
            .iter_mut()
            .zip(self.packed_arguments())
            .for_each(|(to, from)| *to = *from);
        block
    }

    fn packed_arguments(&self) -> &[u8] {
        const END: usize = 0;
        const BUFFER: usize = 1;
        const SIZE: usize = 2;
        let (mut pair, mut buffer, mut bytes) = (self.extra, std::ptr::null(), 0);
        // SAFETY: the list has keys and values in turns, up to the key that ends it.
        unsafe {
            while self.parameters.is_null() && !pair.is_null() && (*pair).addr() != END {
                match (*pair).addr() {
                    BUFFER => buffer = *pair.add(1),
                    SIZE => bytes = (*pair.add(1)).cast::<usize>().read_unaligned(),
                    _ => {}
                }
                pair = pair.add(2);
            }
            if buffer.is_null() {
                &[]
            } else {
                std::slice::from_raw_parts(buffer, bytes)
            }
        }
    }
}

fn parameters_of(function: Handle) -> Result<Vec<[u32; 2]>, String> {
    let mut places = Vec::new();
    loop {
        let (mut offset, mut bytes) = (0, 0);
        match driver::cuFuncGetParamInfo(function, places.len(), &mut offset, &mut bytes) {
            Status::NOT_FOUND => return Err("`record` needs CUDA driver 550 or later".into()),
            status if status.is_ok() => places.push([offset as u32, bytes as u32]),
            _ => return Ok(places),
        }
    }
}

/// What all launches in the current context have in common.
fn surroundings(context: Context) -> Launch {
    /// Each with its default.
    const STACK_AND_HEAP: [(u32, usize); 2] = [(0, 1024), (2, 8 << 20)];
    const COMPUTE_CAPABILITY: [u32; 2] = [75, 76];
    let device = get(driver::cuCtxGetDevice).unwrap_or(0);
    let [major, minor] = COMPUTE_CAPABILITY
        .map(|it| get(|value| driver::cuDeviceGetAttribute(value, it, device)).unwrap_or(0));
    let [stack, heap] = STACK_AND_HEAP.map(|(limit, default)| {
        let bytes = get(|bytes| driver::cuCtxGetLimit(bytes, limit));
        bytes
            .filter(|&bytes| bytes > default)
            .map(|bytes| bytes as u64)
    });
    let name = |call: unsafe fn(*mut u8, i32, i32) -> Status| {
        let mut name = [0; 256];
        // SAFETY: the driver writes at most that many bytes.
        unsafe { call(name.as_mut_ptr(), 255, device) }
            .is_ok()
            .then_some(())?;
        Some(
            CStr::from_bytes_until_nul(&name)
                .ok()?
                .to_string_lossy()
                .into(),
        )
    };
    let version = get(driver::cuDriverGetVersion).unwrap_or(0);
    let textures = "the program made texture or surface objects, and a recording cannot hold one";
    Launch {
        context: context.0.0 as u64,
        // The program may have numbered the devices in its own way.
        device: name(driver::cuDeviceGetPCIBusId).unwrap_or(format!("cuda:{device}")),
        device_name: name(driver::cuDeviceGetName).unwrap_or_default(),
        driver: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
        target: format!("sm_{major}{minor}"),
        stack,
        heap,
        lacks: Vec::from_iter(share_of_gpu(context, device)),
        suspects: Vec::from_iter(HAS_TEXTURES.load(Relaxed).then(|| textures.into())),
        ..Launch::default()
    }
}

/// A green context has only some of the multiprocessors.
fn share_of_gpu(context: Context, device: i32) -> Option<String> {
    const MULTIPROCESSOR_COUNT: u32 = 16;
    const MULTIPROCESSORS: u32 = 1;
    let all = get(|count| driver::cuDeviceGetAttribute(count, MULTIPROCESSOR_COUNT, device))?;
    let own =
        get(|it| driver::cuCtxGetDevResource(context.0, it, MULTIPROCESSORS))?.multiprocessors;
    (i64::from(own) < all.into()).then(|| {
        format!("the launch had {own} of the GPU's {all} multiprocessors, and a replay has all, so its time differs")
    })
}

pub fn intercept(real: &Real, call: &Call, stream: Handle) -> Status {
    if let Some(recorder) = Recorder::get()
        && let Some(slot) = call.slot(recorder)
        && (recorder.is_listing() || recorder.wants(slot))
        && !is_captured(stream)
        && recorder.count(slot, false)
    {
        return call.offer(recorder, &Turn::take(), stream, &|| real.call());
    }
    Turn::wait();
    real.call()
}

/// A launch into such a stream only adds a node to a graph.
pub fn is_captured(stream: Handle) -> bool {
    get(|status| driver::cuStreamIsCapturing(stream, status)) != Some(0)
}

/// Waiting for a whole context would then make the capture fail.
pub fn is_any_stream_captured() -> bool {
    CAPTURES.load(SeqCst) > 0
}

pub fn begin_capture(real: &Real) -> Status {
    CAPTURES.fetch_add(1, SeqCst);
    Turn::wait();
    let status = real.call();
    if !status.is_ok() {
        end_capture();
    }
    status
}

pub fn end_capture() {
    CAPTURES.fetch_sub(1, SeqCst);
}

pub fn note_texture() {
    HAS_TEXTURES.store(true, Relaxed);
}

pub fn forget_handles() {
    Recorder::get().inspect(|recorder| recorder.forget_handles());
}
