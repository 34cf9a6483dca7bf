//! What the operating system tells about GPUs, libraries and memory, whatever the vendor.
#![allow(unsafe_code)]

pub mod node;
pub mod pci;

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

/// The machine's memory, or the control group's limit where that is lower.
pub fn host_memory() -> u64 {
    let system = rustix::system::sysinfo();
    let limit = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok();
    let limit = limit.and_then(|text| text.trim().parse().ok());
    (system.totalram * u64::from(system.mem_unit)).min(limit.unwrap_or(u64::MAX))
}

/// The file from which the dynamic linker loaded this function.
pub fn library_holding(function: *const c_void) -> Option<PathBuf> {
    // SAFETY: all zeros is a valid `Dl_info`, and `dladdr` only looks the address up. The name that
    // it stores lives as long as the library, and no driver is ever unloaded.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(function, &mut found) != 0 && !found.dli_fname.is_null();
        is_known.then(|| (*CStr::from_ptr(found.dli_fname).to_string_lossy()).into())
    }
}

/// Drivers print a kernel's text through C's streams, which this process does not flush on leaving.
pub fn flush_c_streams() {
    // SAFETY: null stands for every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Discards what a driver prints to standard output, for a while.
pub struct Mute {
    null: File,
    own: OwnedFd,
}

impl Mute {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            null: File::options().write(true).open("/dev/null")?,
            own: io::stdout().as_fd().try_clone_to_owned()?,
        })
    }

    /// `work` must flush what it prints.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        rustix::stdio::dup2_stdout(&self.null)?;
        let result = work();
        rustix::stdio::dup2_stdout(&self.own)?;
        Ok(result)
    }
}
