//! The calls of the C library that the standard library does not wrap.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::ptr::null_mut;

unsafe extern "C" {
    pub fn pthread_atfork(
        prepare: extern "C" fn(),
        parent: extern "C" fn(),
        child: extern "C" fn(),
    ) -> c_int;
    pub fn dlvsym(library: *mut c_void, name: *const c_char, version: *const c_char)
    -> *mut c_void;
    pub safe fn dlerror() -> *const c_char;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dl_iterate_phdr(
        visit: extern "C" fn(&LoadedObject, usize, &[usize; 2]) -> c_int,
        range: &[usize; 2],
    ) -> c_int;
    fn mmap(
        at: *mut c_void,
        bytes: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void;
    fn getsockopt(
        socket: c_int,
        level: c_int,
        name: c_int,
        value: *mut c_void,
        bytes: &mut u32,
    ) -> c_int;
    safe fn geteuid() -> u32;
}

/// The start of `dl_phdr_info`.
#[repr(C)]
struct LoadedObject {
    base: usize,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

/// `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: usize,
    physical_address: u64,
    file_bytes: u64,
    bytes: usize,
    alignment: u64,
}

/// A library that the program has loaded already. It then stays loaded.
pub fn loaded_library(name: &CStr) -> Option<*mut c_void> {
    const LAZY_WITHOUT_LOADING: c_int = 1 | 4;
    // SAFETY: the name ends in NUL, and no code is loaded.
    Some(unsafe { dlopen(name.as_ptr(), LAZY_WITHOUT_LOADING) }).filter(|it| !it.is_null())
}

/// Whether a library that the program has loaded has this symbol.
pub fn exports(library: &CStr, symbol: &CStr) -> Option<bool> {
    // SAFETY: the handle is the loader's, and the name ends in NUL. A failure's message is not left for the program.
    let address = unsafe { dlsym(loaded_library(library)?, symbol.as_ptr()) };
    dlerror();
    Some(!address.is_null())
}

/// True for bytes in a read-only segment of the program or of a library.
pub fn is_constant(bytes: &[u8]) -> bool {
    extern "C" fn holds(object: &LoadedObject, _: usize, &[start, end]: &[usize; 2]) -> c_int {
        const LOAD: u32 = 1;
        const WRITABLE: u32 = 2;
        // SAFETY: the loader gives this many program headers.
        let segments =
            unsafe { std::slice::from_raw_parts(object.segments, object.segment_count.into()) };
        let holds = |segment: &Segment| {
            let first = object.base.wrapping_add(segment.address);
            segment.kind == LOAD
                && segment.flags & WRITABLE == 0
                && first <= start
                && end <= first + segment.bytes
        };
        segments.iter().any(holds).into()
    }
    let range = bytes.as_ptr_range();
    // SAFETY: the callback has the loader's signature, and the range outlives the call.
    unsafe { dl_iterate_phdr(holds, &[range.start.addr(), range.end.addr()]) != 0 }
}

/// Maps a whole file for reading and writing, for the rest of the process.
pub fn map_shared(file: &File, bytes: usize) -> Option<*mut c_void> {
    const READ_WRITE: c_int = 3;
    const SHARED: c_int = 1;
    if file.metadata().ok()?.len() != bytes as u64 {
        return None;
    }
    // SAFETY: the system picks a free address.
    let at = unsafe { mmap(null_mut(), bytes, READ_WRITE, SHARED, file.as_raw_fd(), 0) };
    (at.addr() != usize::MAX).then_some(at)
}

/// Anybody can take the name of an abstract socket once its recorder has gone.
pub fn is_same_user(socket: &UnixStream) -> bool {
    const SOL_SOCKET: c_int = 1;
    const SO_PEERCRED: c_int = if cfg!(target_arch = "powerpc64") {
        21
    } else {
        17
    };
    let (mut peer, mut bytes) = ([0_u32; 3], 12);
    let value = peer.as_mut_ptr().cast();
    // SAFETY: a `ucred` is a process, a user and a group, of 32 bits each.
    let status = unsafe {
        getsockopt(
            socket.as_raw_fd(),
            SOL_SOCKET,
            SO_PEERCRED,
            value,
            &mut bytes,
        )
    };
    status == 0 && peer[1] == geteuid()
}
