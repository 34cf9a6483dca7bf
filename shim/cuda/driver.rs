//! The CUDA driver's functions that the shim calls, in the driver that the program has loaded.

#![allow(non_snake_case)]

use super::lookup::Symbol;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;

/// A context, stream, module, kernel, graph or node. The shim only passes on those that it is given.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle(pub usize);

impl Handle {
    pub const NULL: Self = Self(0);
}

/// `CUresult`.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status(i32);

impl Status {
    pub const NOT_FOUND: Self = Self(500);
    pub const NOT_READY: Self = Self(600);

    pub fn is_ok(self) -> bool {
        self.0 == 0
    }

    /// `what` is the subject of the error's sentence.
    pub fn check(self, what: &str) -> Result<(), String> {
        if self.is_ok() {
            return Ok(());
        }
        let name = text(|name| cuGetErrorName(self, name));
        Err(format!(
            "{what} failed with {}",
            name.unwrap_or_else(|| format!("error {}", self.0))
        ))
    }
}

/// The value that a call puts in its output parameter.
pub fn get<T: Default>(call: impl FnOnce(&mut T) -> Status) -> Option<T> {
    let mut value = T::default();
    call(&mut value).is_ok().then_some(value)
}

/// As [`get`], for a string that the driver keeps.
pub fn text(call: impl FnOnce(&mut *const c_char) -> Status) -> Option<String> {
    let mut text = null();
    // SAFETY: the driver's strings end in NUL.
    (call(&mut text).is_ok() && !text.is_null())
        .then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}

/// `CUlaunchAttributeValue`. The attributes that are read are made of 32-bit numbers.
#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct AttributeValue(pub [u32; 16]);

/// `CUlaunchAttribute`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Attribute {
    pub id: u32,
    pub value: AttributeValue,
}

impl Attribute {
    pub const COOPERATIVE: u32 = 2;
    pub const CLUSTER: u32 = 4;
    pub const CLUSTER_POLICY: u32 = 5;
    pub const CARVEOUT: u32 = 14;
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct Config {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub stream: Handle,
    pub attributes: *const Attribute,
    pub attribute_count: u32,
}

/// A pointer to each parameter, or the `extra` list of keys and values.
pub type Pointers = *const *const u8;

/// The first version of `CUDA_KERNEL_NODE_PARAMS`, with which the later ones start.
#[repr(C)]
#[derive(Default)]
pub struct KernelNode {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub parameters: Pointers,
    pub extra: Pointers,
}

/// The later versions. `kernel` counts where `function` is null.
#[repr(C)]
#[derive(Default)]
pub struct KernelNode2 {
    pub start: KernelNode,
    pub kernel: Handle,
    pub context: Handle,
}

/// `CUdevResource`, as it is for multiprocessors.
#[repr(C)]
#[derive(Default)]
pub struct Resource {
    _head: [u64; 12],
    pub multiprocessors: u32,
    _rest: [u32; 11],
}

/// A function that an older driver lacks gives [`Status::NOT_FOUND`].
macro_rules! driver {
    ($($(@$unsafe:tt)? fn $name:ident($($parameter:ident: $type:ty),*);)*) => {$(
        pub $($unsafe)? fn $name($($parameter: $type),*) -> Status {
            static SYMBOL: Symbol = Symbol::new(concat!(stringify!($name), "\0"));
            // SAFETY: the signature is that of `cuda.h`. A function that could misuse a pointer is unsafe.
            match unsafe { SYMBOL.function::<extern "C" fn($($type),*) -> Status>() } {
                Some(function) => function($($parameter),*),
                None => Status::NOT_FOUND,
            }
        }
    )*};
}

driver! {
    fn cuGetErrorName(status: Status, name: &mut *const c_char);
    fn cuDriverGetVersion(version: &mut i32);
    @unsafe fn cuDeviceGetName(name: *mut u8, room: i32, device: i32);
    @unsafe fn cuDeviceGetPCIBusId(name: *mut u8, room: i32, device: i32);
    fn cuDeviceGetAttribute(value: &mut i32, attribute: u32, device: i32);
    fn cuCtxPushCurrent_v2(context: Handle);
    fn cuCtxPopCurrent_v2(context: &mut Handle);
    fn cuCtxGetDevice(device: &mut i32);
    fn cuCtxGetLimit(value: &mut usize, limit: u32);
    fn cuCtxGetDevResource(context: Handle, resource: &mut Resource, kind: u32);
    fn cuCtxSynchronize();
    fn cuStreamGetCtx(stream: Handle, context: &mut Handle);
    fn cuStreamIsCapturing(stream: Handle, status: &mut u32);
    fn cuStreamQuery(stream: Handle);
    fn cuStreamSynchronize(stream: Handle);
    fn cuThreadExchangeStreamCaptureMode(mode: &mut u32);

    fn cuFuncGetName(name: &mut *const c_char, function: Handle);
    fn cuFuncGetModule(module: &mut Handle, function: Handle);
    fn cuFuncGetAttribute(value: &mut i32, attribute: u32, function: Handle);
    fn cuFuncGetParamInfo(function: Handle, index: usize, offset: &mut usize, bytes: &mut usize);
    fn cuKernelGetName(name: &mut *const c_char, kernel: Handle);
    fn cuKernelGetFunction(function: &mut Handle, kernel: Handle);
    fn cuKernelGetLibrary(library: &mut Handle, kernel: Handle);
    @unsafe fn cuLibraryGetKernel(kernel: &mut Handle, library: Handle, name: *const c_char);
    @unsafe fn cuModuleGetGlobal_v2(address: &mut u64, bytes: &mut usize, module: Handle, name: *const c_char);

    fn cuMemGetAddressRange_v2(base: &mut u64, bytes: &mut usize, address: u64);
    @unsafe fn cuPointerGetAttribute(value: &mut u64, attribute: u32, address: u64);
    @unsafe fn cuMemcpyAsync(to: *mut u8, from: u64, bytes: usize, stream: Handle);

    @unsafe fn cuGraphGetNodes(graph: Handle, nodes: *mut Handle, count: &mut usize);
    @unsafe fn cuGraphGetEdges_v2(graph: Handle, from: *mut Handle, to: *mut Handle, data: *mut u64, count: &mut usize);
    fn cuGraphNodeGetType(node: Handle, kind: &mut u32);
    fn cuGraphKernelNodeGetParams_v2(node: Handle, parameters: &mut KernelNode2);
    fn cuGraphKernelNodeGetAttribute(node: Handle, attribute: u32, value: &mut AttributeValue);
    fn cuGraphChildGraphNodeGetGraph(node: Handle, graph: &mut Handle);
    fn cuGraphClone(clone: &mut Handle, graph: Handle);
    fn cuGraphNodeFindInClone(found: &mut Handle, node: Handle, clone: Handle);
    fn cuGraphDestroyNode(node: Handle);
    fn cuGraphDestroy(graph: Handle);
    fn cuGraphInstantiateWithFlags(executable: &mut Handle, graph: Handle, flags: u64);
    fn cuGraphLaunch(executable: Handle, stream: Handle);
    fn cuGraphExecGetFlags(executable: Handle, flags: &mut u64);
    fn cuGraphExecDestroy(executable: Handle);
    @unsafe fn cuGraphNodeSetParams(node: Handle, value: *const c_void);
    @unsafe fn cuGraphKernelNodeSetParams(node: Handle, value: *const c_void);
    @unsafe fn cuGraphKernelNodeSetParams_v2(node: Handle, value: *const c_void);
    @unsafe fn cuGraphMemcpyNodeSetParams(node: Handle, value: *const c_void);
    @unsafe fn cuGraphMemsetNodeSetParams(node: Handle, value: *const c_void);
    @unsafe fn cuGraphHostNodeSetParams(node: Handle, value: *const c_void);
    @unsafe fn cuGraphBatchMemOpNodeSetParams(node: Handle, value: *const c_void);
    @unsafe fn cuGraphEventRecordNodeSetEvent(node: Handle, value: *const c_void);
    @unsafe fn cuGraphEventWaitNodeSetEvent(node: Handle, value: *const c_void);
    @unsafe fn cuGraphExternalSemaphoresSignalNodeSetParams(node: Handle, value: *const c_void);
    @unsafe fn cuGraphExternalSemaphoresWaitNodeSetParams(node: Handle, value: *const c_void);
}
