//! The few functions of libdrm that the runtime calls. A device handle is a descriptor of its node.

use crate::GPU_CLOCK_HZ;
use crate::hooks::{node_of, open_node};
use crate::machine::Settings;
use std::ffi::{CString, c_char, c_int};

/// The start of `amdgpu_gpu_info`.
#[repr(C)]
#[derive(Default)]
struct GpuInfo {
    identity: [u32; 4],
    flags_and_clocks: [u64; 3],
    engines_and_pipes: [u32; 8],
    counter_khz: u32,
}

#[unsafe(no_mangle)]
extern "C" fn drmOpenRender(minor: c_int) -> c_int {
    open_node(&format!("/dev/dri/renderD{minor}"))
}

#[unsafe(no_mangle)]
extern "C" fn drmClose(descriptor: c_int) -> c_int {
    // SAFETY: the caller owns the descriptor.
    unsafe { libc::close(descriptor) }
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_initialize(
    descriptor: c_int,
    major: &mut u32,
    minor: &mut u32,
    device: &mut usize,
) -> c_int {
    let Some(node) = node_of(descriptor) else {
        return -libc::EBADF;
    };
    (*major, *minor, *device) = (3, 57, open_node(&node) as usize);
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_deinitialize(device: usize) -> c_int {
    drmClose(device as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_get_fd(device: usize) -> c_int {
    device as c_int
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_get_marketing_name(device: usize) -> *const c_char {
    let name =
        node_of(device as c_int).and_then(|node| Settings::read(&node)?.get::<String>("name"));
    // The caller never frees it.
    name.map_or(std::ptr::null(), |name| {
        CString::new(name).unwrap().into_raw()
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amdgpu_query_gpu_info(_device: usize, info: *mut GpuInfo) -> c_int {
    let known = GpuInfo {
        counter_khz: (GPU_CLOCK_HZ / 1000) as u32,
        ..GpuInfo::default()
    };
    // SAFETY: the caller passes a whole `amdgpu_gpu_info`.
    unsafe { info.write(known) };
    0
}
