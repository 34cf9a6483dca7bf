//! The entry points of `libcuda` that this back end uses, as `cuda.h` declares them.
//!
//! A call that takes only integers and handles is safe: a handle comes only from the driver, nothing
//! is ever destroyed, and the driver checks numbers and device addresses itself.
#![allow(unsafe_code)]

use crate::backends::linux::library_holding;
use crate::error::ErrorKind;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt;
use std::path::PathBuf;

/// The driver's own name. The unversioned `libcuda.so` is often the toolkit's stub.
pub const LIBRARY: &str = "libcuda.so.1";

/// Declares the driver's opaque objects, which no other file can make from an integer.
macro_rules! handles {
    ($($name:ident),*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, Default)]
        pub struct $name(*mut c_void);
    )*};
}

// The default is null, which the driver refuses, or takes for its default stream.
handles!(Context, Module, Function, Stream, Event);

pub mod status {
    pub const INVALID_VALUE: i32 = 1;
    pub const OUT_OF_MEMORY: i32 = 2;
    pub const STUB_LIBRARY: i32 = 34;
    pub const NO_DEVICE: i32 = 100;
    pub const INVALID_DEVICE: i32 = 101;
    pub const NO_BINARY_FOR_GPU: i32 = 209;
    pub const UNSUPPORTED_PTX_VERSION: i32 = 222;
    pub const NOT_FOUND: i32 = 500;
    pub const NOT_READY: i32 = 600;
    pub const ILLEGAL_ADDRESS: i32 = 700;
    pub const LAUNCH_OUT_OF_RESOURCES: i32 = 701;
    pub const LAUNCH_TIMEOUT: i32 = 702;
    pub const ASSERT: i32 = 710;
    pub const LAUNCH_FAILED: i32 = 719;
    pub const COOPERATIVE_LAUNCH_TOO_LARGE: i32 = 720;
    pub const TENSOR_MEMORY_LEAK: i32 = 721;
    pub const SYSTEM_NOT_READY: i32 = 802;
    pub const SYSTEM_DRIVER_MISMATCH: i32 = 803;
    pub const COMPAT_NOT_SUPPORTED: i32 = 804;
    pub const INVALID_CLUSTER_SIZE: i32 = 912;
}

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
pub struct LaunchAttribute {
    id: c_uint,
    padding: c_uint,
    value: [c_uint; 16],
}

impl LaunchAttribute {
    pub fn cooperative() -> Self {
        Self::new(2, &[1])
    }

    pub fn cluster(shape: [u32; 3]) -> Self {
        Self::new(4, &shape)
    }

    /// `CU_SHARED_MEMORY_MODE_ALLOW_OVERSIZED_SHARED_MEMORY`.
    pub fn oversized_shared_memory() -> Self {
        Self::new(18, &[3])
    }

    fn new(id: c_uint, words: &[c_uint]) -> Self {
        let mut value = [0; 16];
        value[..words.len()].copy_from_slice(words);
        Self {
            id,
            padding: 0,
            value,
        }
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub dynamic_shared: c_uint,
    pub stream: Stream,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Location {
    kind: c_int,
    id: c_int,
}

impl Location {
    pub fn device(id: c_int) -> Self {
        Self { kind: 1, id }
    }

    /// A NUMA node of the host.
    pub fn host_node(id: c_int) -> Self {
        Self { kind: 3, id }
    }
}

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Default)]
pub struct AllocationProperties {
    kind: c_int,
    shareable_as: c_int,
    location: Location,
    windows_metadata: usize,
    flags: [u8; 8],
}

impl AllocationProperties {
    /// Pinned memory, which is the ordinary kind.
    pub fn at(location: Location) -> Self {
        Self {
            kind: 1,
            location,
            ..Self::default()
        }
    }
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub struct AccessDescription {
    location: Location,
    flags: c_int,
}

impl AccessDescription {
    pub fn read_write(device: c_int) -> Self {
        Self {
            location: Location::device(device),
            flags: 3,
        }
    }
}

/// A driver call that did not succeed.
#[derive(Clone, Debug)]
pub struct CallError {
    pub call: &'static str,
    /// `None` when this driver is too old to have the call.
    pub status: Option<i32>,
    /// The driver's name and words for the status.
    pub meaning: String,
}

impl CallError {
    pub fn is(&self, status: i32) -> bool {
        self.status == Some(status)
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} failed: {}", self.call, self.meaning)
    }
}

impl From<CallError> for anyhow::Error {
    fn from(error: CallError) -> Self {
        ErrorKind::Driver.error(error.to_string())
    }
}

pub type CallResult<T = ()> = Result<T, CallError>;

/// The address of an entry point, or null. With `cuda-link`, the linker supplies those that
/// `cuda-driver-sys` declares; only the address is taken, because that crate types statuses as an
/// enum which newer drivers exceed. Calls newer than the crate are looked up by name.
macro_rules! address {
    (linked $name:ident in $library:ident) => {{
        #[cfg(feature = "cuda-link")]
        let address = cuda_driver_sys::$name as *mut c_void;
        #[cfg(not(feature = "cuda-link"))]
        let address = address!(newer $name in $library);
        address
    }};
    (newer $name:ident in $library:ident) => {
        $library.get::<*mut c_void>(stringify!($name)).map_or(std::ptr::null_mut(), |symbol| symbol.into_raw())
    };
}

/// A call with a result stores it through its first parameter, which the method supplies.
macro_rules! entry_points {
    (
        safe { $($binding:ident $name:ident($($parameter:ident: $type:ty),*) $(-> $result:ty)?;)* }
        unsafe { $($raw_binding:ident $raw:ident($($raw_parameter:ident: $raw_type:ty),*) $(-> $raw_result:ty)?;)* }
    ) => {
        #[allow(non_snake_case)]
        pub struct Driver {
            _library: Library,
            $($name: Option<unsafe extern "C" fn($(*mut $result,)? $($type),*) -> c_int>,)*
            $($raw: Option<unsafe extern "C" fn($(*mut $raw_result,)? $($raw_type),*) -> c_int>,)*
        }

        // The two calls that name a status are used through their pointers alone.
        #[allow(non_snake_case, dead_code, clippy::too_many_arguments, clippy::missing_transmute_annotations)]
        impl Driver {
            fn bind(library: Library) -> Self {
                // SAFETY: each signature is the one in `cuda.h`, and null becomes `None`.
                unsafe {
                    Self {
                        $($name: std::mem::transmute(address!($binding $name in library)),)*
                        $($raw: std::mem::transmute(address!($raw_binding $raw in library)),)*
                        _library: library,
                    }
                }
            }

            $(method!([] $name($($parameter: $type),*) $(-> $result)?);)*
            $(method!([unsafe] $raw($($raw_parameter: $raw_type),*) $(-> $raw_result)?);)*
        }
    };
}

macro_rules! method {
    ([$($safety:tt)?] $name:ident($($parameter:ident: $type:ty),*) $(-> $result:ty)?) => {
        /// # Safety
        /// Where the call takes pointers, they must be as the CUDA driver API documents.
        #[allow(unused_parens, unused_mut, clippy::let_unit_value)]
        pub $($safety)? fn $name(&self, $($parameter: $type),*) -> CallResult<($($result)?)> {
            crate::watchdog::entering(stringify!($name));
            let mut result = Default::default();
            // SAFETY: `result` has the type that the call stores, and the caller vouches for any other pointer.
            let status = self.$name.map(|call| unsafe { call($(&raw mut result as *mut $result,)? $($parameter),*) });
            self.check(stringify!($name), status).map(|()| result)
        }
    };
}

entry_points! {
    safe {
        linked cuInit(flags: c_uint);
        linked cuDriverGetVersion() -> c_int;
        linked cuDeviceGetCount() -> c_int;
        linked cuDeviceGet(ordinal: c_int) -> c_int;
        linked cuDeviceGetUuid(device: c_int) -> [u8; 16];
        newer cuDeviceGetUuid_v2(device: c_int) -> [u8; 16];
        linked cuDeviceTotalMem_v2(device: c_int) -> usize;
        linked cuDeviceGetAttribute(attribute: c_int, device: c_int) -> c_int;
        linked cuDevicePrimaryCtxRetain(device: c_int) -> Context;
        linked cuCtxSetCurrent(context: Context);
        linked cuCtxSetLimit(limit: c_int, value: usize);
        linked cuFuncGetAttribute(attribute: c_int, function: Function) -> c_int;
        linked cuFuncSetAttribute(function: Function, attribute: c_int, value: c_int);
        linked cuMemGetInfo_v2(total: &mut usize) -> usize;
        linked cuMemAlloc_v2(bytes: usize) -> u64;
        linked cuMemFree_v2(address: u64);
        newer cuMemGetAllocationGranularity(properties: &AllocationProperties, option: c_int) -> u64;
        newer cuMemCreate(bytes: u64, properties: &AllocationProperties, flags: u64) -> u64;
        newer cuMemAddressReserve(bytes: u64, alignment: u64, hint: u64, flags: u64) -> u64;
        linked cuMemHostAlloc(bytes: usize, flags: c_uint) -> *mut c_void;
        linked cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Stream);
        linked cuStreamCreate(flags: c_uint) -> Stream;
        linked cuStreamQuery(stream: Stream);
        linked cuStreamSynchronize(stream: Stream);
        newer cuStreamWaitValue32_v2(stream: Stream, address: u64, value: u32, flags: c_uint);
        linked cuEventCreate(flags: c_uint) -> Event;
        linked cuEventRecord(event: Event, stream: Stream);
        linked cuEventElapsedTime(start: Event, end: Event) -> f32;
    }
    unsafe {
        linked cuGetErrorName(status: c_int, text: *mut *const c_char);
        linked cuGetErrorString(status: c_int, text: *mut *const c_char);
        linked cuDeviceGetName(name: *mut u8, length: c_int, device: c_int);
        linked cuModuleLoadDataEx(
            image: *const u8, option_count: c_uint, options: *const c_int, values: *mut *mut c_void
        ) -> Module;
        linked cuModuleGetFunction(module: Module, name: *const c_char) -> Function;
        linked cuModuleGetGlobal_v2(bytes: &mut usize, module: Module, name: *const c_char) -> u64;
        newer cuMemRelease(memory: u64);
        newer cuMemAddressFree(start: u64, bytes: u64);
        newer cuMemMap(address: u64, bytes: u64, offset: u64, memory: u64, flags: u64);
        newer cuMemUnmap(address: u64, bytes: u64);
        newer cuMemSetAccess(address: u64, bytes: u64, access: *const AccessDescription, count: usize);
        linked cuMemHostGetDevicePointer_v2(memory: *mut c_void, flags: c_uint) -> u64;
        linked cuMemcpyHtoD_v2(to: u64, from: *const u8, bytes: usize);
        linked cuMemcpyDtoH_v2(to: *mut u8, from: u64, bytes: usize);
        linked cuLaunchKernel(
            function: Function, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, x: c_uint, y: c_uint, z: c_uint,
            dynamic_shared: c_uint, stream: Stream, parameters: *mut *mut c_void, extra: *mut *mut c_void
        );
        linked cuLaunchCooperativeKernel(
            function: Function, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, x: c_uint, y: c_uint, z: c_uint,
            dynamic_shared: c_uint, stream: Stream, parameters: *mut *mut c_void
        );
        newer cuTensorMapEncodeTiled(
            map: *mut u8, element: c_int, rank: c_uint, address: u64, lengths: *const u64, strides: *const u64,
            box_lengths: *const c_uint, element_strides: *const c_uint, interleave: c_int, swizzle: c_int,
            l2_promotion: c_int, fill: c_int
        );
        newer cuLaunchKernelEx(
            config: &LaunchConfig, function: Function, parameters: *mut *mut c_void, extra: *mut *mut c_void
        );
    }
}

impl Driver {
    pub fn open() -> Result<Self, libloading::Error> {
        // SAFETY: the driver's initialisers have no preconditions. With `cuda-link` the library is
        // already mapped, and this only finds it.
        unsafe { Library::open(Some(LIBRARY), RTLD_NOW | RTLD_LOCAL) }.map(Self::bind)
    }

    /// The file that the dynamic linker chose.
    pub fn path(&self) -> Option<PathBuf> {
        library_holding(self.cuInit? as *const c_void)
    }

    fn check(&self, call: &'static str, status: Option<c_int>) -> CallResult {
        let meaning = match status {
            Some(0) => return Ok(()),
            Some(status) => self.describe(status),
            None => "this NVIDIA driver is too old to have it".into(),
        };
        Err(CallError {
            call,
            status,
            meaning,
        })
    }

    /// Such as `out of memory (CUDA_ERROR_OUT_OF_MEMORY, 2)`. A stub has no words for a status.
    fn describe(&self, status: c_int) -> String {
        let [words, name] = [self.cuGetErrorString, self.cuGetErrorName].map(|call| {
            let mut text = std::ptr::null();
            // SAFETY: on success the call stores a pointer to a static string.
            unsafe {
                (call?(status, &mut text) == 0 && !text.is_null())
                    .then(|| CStr::from_ptr(text).to_string_lossy())
            }
        });
        match (words, name) {
            (Some(words), Some(name)) => format!("{words} ({name}, {status})"),
            _ => format!("error {status}"),
        }
    }
}
