//! The driver's functions that the shim replaces, and what it does in each.

#![allow(non_snake_case, clippy::too_many_arguments)]

use super::driver::{self, Config, Handle, Pointers, Status};
use super::launch::{self, Call};
use super::lookup::{self, Hook, Symbol};
use super::{graph, images};
use std::ffi::{CStr, c_char, c_void};

/// The call that the program made.
pub struct Real<'a> {
    name: &'static str,
    call: &'a dyn Fn() -> Status,
}

impl Real<'_> {
    pub fn call(&self) -> Status {
        (self.call)()
    }

    /// Makes the call, and does `then` if it succeeds.
    fn then(&self, then: impl FnOnce()) -> Status {
        let status = self.call();
        if status.is_ok() {
            then();
        }
        status
    }

    /// The stream that the call means, in a form that means the same to every other call.
    fn stream(&self, stream: Handle) -> Handle {
        const PER_THREAD: Handle = Handle(2);
        match stream {
            Handle::NULL if self.name.ends_with("_ptsz") => PER_THREAD,
            _ => stream,
        }
    }
}

macro_rules! hook {
    ($name:ident ($($parameter:ident: $type:ty),* $(,)?) $real:ident $body:expr) => {
        mod $name {
            use super::*;

            pub static HOOK: Hook = Hook {
                symbol: Symbol::new(concat!(stringify!($name), "\0")),
                replacement: || replacement as *mut c_void,
                export: || $name as *mut c_void,
            };

            #[allow(unused_unsafe)]
            unsafe extern "C" fn replacement($($parameter: $type),*) -> Status {
                // SAFETY: the signature is that of `cuda.h`, and the program vouches for the arguments.
                unsafe {
                    let Some(function) = HOOK.symbol.function::<extern "C" fn($($type),*) -> Status>() else {
                        return Status::NOT_FOUND;
                    };
                    let $real = Real { name: stringify!($name), call: &|| function($($parameter),*) };
                    $body
                }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($parameter: $type),*) -> Status {
                // SAFETY: as above.
                unsafe { replacement($($parameter),*) }
            }
        }
    };
}

/// Names that are joined by `|` have one signature and one body, in which `$real` is the program's call.
macro_rules! hooks {
    ($real:ident; $($($name:ident)|+: $parameters:tt => $body:expr;)*) => {
        $($(hook!($name $parameters $real $body);)+)*
        pub static HOOKS: &[&Hook] = &[$($(&$name::HOOK,)+)*];
    };
}

type Opaque = *const c_void;

hooks! {
    real;

    cuGetProcAddress: (name: *const c_char, found: *mut *mut c_void, version: i32, flags: u64) =>
        real.then(|| lookup::intercept(CStr::from_ptr(name), &mut *found));
    cuGetProcAddress_v2: (name: *const c_char, found: *mut *mut c_void, version: i32, flags: u64, result: Opaque) =>
        real.then(|| lookup::intercept(CStr::from_ptr(name), &mut *found));

    cuLaunchKernel | cuLaunchKernel_ptsz: (
        kernel: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle,
        parameters: Pointers, extra: Pointers,
    ) => {
        let call = Call::new(kernel, [gx, gy, gz], [bx, by, bz], shared, parameters, extra);
        launch::intercept(&real, &call, real.stream(stream))
    };
    cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz: (
        kernel: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle,
        parameters: Pointers,
    ) => {
        let mut call = Call::new(kernel, [gx, gy, gz], [bx, by, bz], shared, parameters, std::ptr::null());
        call.is_cooperative = true;
        launch::intercept(&real, &call, real.stream(stream))
    };
    cuLaunchKernelEx | cuLaunchKernelEx_ptsz: (
        config: Option<&Config>, kernel: Handle, parameters: Pointers, extra: Pointers,
    ) => {
        let Some(config) = config else { return real.call() };
        let mut call = Call::new(kernel, config.grid, config.block, config.dynamic_shared, parameters, extra);
        for index in (0..config.attribute_count as usize).filter(|_| !config.attributes.is_null()) {
            call.apply(&*config.attributes.add(index));
        }
        launch::intercept(&real, &call, real.stream(config.stream))
    };

    cuModuleLoadData | cuModuleLoadFatBinary: (module: *mut Handle, code: *const u8) =>
        real.then(|| images::note(*module, false, || images::in_memory(code)));
    cuModuleLoadDataEx: (module: *mut Handle, code: *const u8, count: u32, keys: Opaque, values: Opaque) =>
        real.then(|| images::note(*module, false, || images::in_memory(code)));
    cuModuleLoad: (module: *mut Handle, path: *const c_char) =>
        real.then(|| images::note(*module, false, || images::in_file(CStr::from_ptr(path))));
    cuLibraryLoadData: (
        library: *mut Handle, code: *const u8,
        jit_keys: Opaque, jit_values: Opaque, jit_count: u32, keys: Opaque, values: Opaque, count: u32,
    ) => real.then(|| images::note(*library, true, || images::in_memory(code)));
    cuLibraryLoadFromFile: (
        library: *mut Handle, path: *const c_char,
        jit_keys: Opaque, jit_values: Opaque, jit_count: u32, keys: Opaque, values: Opaque, count: u32,
    ) => real.then(|| images::note(*library, true, || images::in_file(CStr::from_ptr(path))));
    cuModuleUnload | cuLibraryUnload: (handle: Handle) => {
        // Once the call returns, another thread may be given the same handle.
        images::forget(handle);
        real.then(launch::forget_handles)
    };
    cuCtxDestroy | cuCtxDestroy_v2: (context: Handle) => real.then(launch::forget_handles);
    cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2 | cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2: (
        device: i32
    ) => real.then(launch::forget_handles);

    cuTexObjectCreate: (object: Opaque, resource: Opaque, texture: Opaque, view: Opaque) =>
        real.then(launch::note_texture);
    cuSurfObjectCreate: (object: Opaque, resource: Opaque) => real.then(launch::note_texture);

    cuStreamBeginCapture | cuStreamBeginCapture_ptsz: (stream: Handle) => launch::begin_capture(&real);
    cuStreamBeginCapture_v2 | cuStreamBeginCapture_v2_ptsz: (stream: Handle, mode: u32) => launch::begin_capture(&real);
    cuStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph_ptsz: (
        stream: Handle, graph: Handle, nodes: Opaque, edges: Opaque, count: usize, mode: u32,
    ) => launch::begin_capture(&real);
    cuStreamEndCapture | cuStreamEndCapture_ptsz: (stream: Handle, graph: Opaque) => real.then(launch::end_capture);

    cuGraphInstantiate | cuGraphInstantiate_v2: (
        executable: *mut Handle, source: Handle, node: Opaque, log: Opaque, log_bytes: usize,
    ) => real.then(|| graph::follow(*executable, source));
    cuGraphInstantiateWithFlags: (executable: *mut Handle, source: Handle, flags: u64) =>
        real.then(|| graph::follow(*executable, source));
    cuGraphInstantiateWithParams | cuGraphInstantiateWithParams_ptsz: (
        executable: *mut Handle, source: Handle, options: Opaque,
    ) => real.then(|| graph::follow(*executable, source));
    cuGraphExecUpdate: (executable: Handle, source: Handle, node: Opaque, result: Opaque) =>
        real.then(|| graph::follow(executable, source));
    cuGraphExecUpdate_v2: (executable: Handle, source: Handle, result: Opaque) =>
        real.then(|| graph::follow(executable, source));
    cuGraphExecDestroy: (executable: Handle) => {
        graph::forget(executable);
        real.call()
    };
    cuGraphLaunch | cuGraphLaunch_ptsz: (executable: Handle, stream: Handle) =>
        graph::intercept(&real, executable, real.stream(stream));

    cuGraphNodeSetEnabled: (executable: Handle, node: Handle, is_enabled: u32) =>
        real.then(|| graph::enable(executable, node, is_enabled != 0));
    cuGraphExecChildGraphNodeSetParams: (executable: Handle, node: Handle, child: Handle) =>
        real.then(|| graph::set_child(executable, node, child));
    cuGraphExecNodeSetParams: (executable: Handle, node: Handle, value: Opaque) =>
        real.then(|| graph::set_any(executable, node, value));
    cuGraphExecKernelNodeSetParams: (executable: Handle, node: Handle, value: Opaque) =>
        real.then(|| graph::set_kernel(executable, node, value, driver::cuGraphKernelNodeSetParams, value));
    cuGraphExecKernelNodeSetParams_v2: (executable: Handle, node: Handle, value: Opaque) =>
        real.then(|| graph::set_kernel(executable, node, value, driver::cuGraphKernelNodeSetParams_v2, value));
    cuGraphExecMemcpyNodeSetParams: (executable: Handle, node: Handle, value: Opaque, context: Handle) =>
        real.then(|| graph::set(executable, node, driver::cuGraphMemcpyNodeSetParams, value));
    cuGraphExecMemsetNodeSetParams: (executable: Handle, node: Handle, value: Opaque, context: Handle) =>
        real.then(|| graph::set(executable, node, driver::cuGraphMemsetNodeSetParams, value));
    cuGraphExecHostNodeSetParams: (executable: Handle, node: Handle, value: Opaque) =>
        real.then(|| graph::set(executable, node, driver::cuGraphHostNodeSetParams, value));
    cuGraphExecBatchMemOpNodeSetParams: (executable: Handle, node: Handle, value: Opaque) =>
        real.then(|| graph::set(executable, node, driver::cuGraphBatchMemOpNodeSetParams, value));
    cuGraphExecEventRecordNodeSetEvent: (executable: Handle, node: Handle, value: Opaque) =>
        real.then(|| graph::set(executable, node, driver::cuGraphEventRecordNodeSetEvent, value));
    cuGraphExecEventWaitNodeSetEvent: (executable: Handle, node: Handle, value: Opaque) =>
        real.then(|| graph::set(executable, node, driver::cuGraphEventWaitNodeSetEvent, value));
    cuGraphExecExternalSemaphoresSignalNodeSetParams: (executable: Handle, node: Handle, value: Opaque) =>
        real.then(|| graph::set(executable, node, driver::cuGraphExternalSemaphoresSignalNodeSetParams, value));
    cuGraphExecExternalSemaphoresWaitNodeSetParams: (executable: Handle, node: Handle, value: Opaque) =>
        real.then(|| graph::set(executable, node, driver::cuGraphExternalSemaphoresWaitNodeSetParams, value));
}
