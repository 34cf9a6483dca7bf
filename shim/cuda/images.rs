//! The bytes that each module or library was loaded from. The driver does not give them back.

use super::driver::{self, Handle, get};
use crate::lock::Table;
use crate::recorder::Recorder;
use crate::system;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

type Bytes = Cow<'static, [u8]>;

pub struct Image {
    /// Counts up from 1, in the order of loading.
    pub serial: u64,
    pub bytes: Bytes,
    is_library: bool,
}

static IMAGES: Table<BTreeMap<Handle, Arc<Image>>> = Table::new(BTreeMap::new());

pub fn note(handle: Handle, is_library: bool, read: impl FnOnce() -> Option<Bytes>) {
    static SERIAL: AtomicU64 = AtomicU64::new(1);
    if Recorder::get().is_some_and(|recorder| !recorder.is_listing())
        && let Some(bytes) = read()
    {
        let serial = SERIAL.fetch_add(1, Relaxed);
        let image = Arc::new(Image {
            serial,
            bytes,
            is_library,
        });
        IMAGES.with(|images| images.insert(handle, image));
    }
}

pub fn forget(handle: Handle) {
    IMAGES.with(|images| images.remove(&handle));
}

/// The image of a function, and of the library's kernel that it was made from, if the program gave that.
pub fn find(function: Handle, kernel: Option<Handle>, symbol: &str) -> Option<Arc<Image>> {
    let owner = match kernel {
        Some(kernel) => get(|library| driver::cuKernelGetLibrary(library, kernel)),
        None => get(|module| driver::cuFuncGetModule(module, function)),
    };
    let known = owner.and_then(|owner| IMAGES.with(|images| images.get(&owner).cloned()));
    known.or_else(|| {
        // The driver makes a library's modules itself, and does not say which library a module is from.
        let symbol = CString::new(symbol).ok()?;
        let gives_function = |library| {
            // SAFETY: the name ends in NUL.
            let kernel = get(|kernel| unsafe {
                driver::cuLibraryGetKernel(kernel, library, symbol.as_ptr())
            });
            kernel.and_then(|kernel| get(|it| driver::cuKernelGetFunction(it, kernel)))
                == Some(function)
        };
        let mut all = Vec::from_iter(IMAGES.with(|images| images.clone()));
        all.sort_by_key(|(_, image)| image.serial);
        let found = all
            .into_iter()
            .rfind(|(handle, image)| image.is_library && gives_function(*handle));
        found.map(|(_, image)| image)
    })
}

pub fn in_file(path: &CStr) -> Option<Bytes> {
    std::fs::read(OsStr::from_bytes(path.to_bytes()))
        .ok()
        .map(Cow::Owned)
}

/// An image that could change or be freed is copied. A library unloads its images before it is itself unloaded.
///
/// # Safety
/// The driver has just accepted `code`, which comes with no length.
pub unsafe fn in_memory(code: *const u8) -> Option<Bytes> {
    const WRAPPER: u32 = 0x4662_43b1;
    const FATBIN: u32 = 0xba55_ed50;
    const ELF: u32 = u32::from_le_bytes(*b"\x7fELF");
    // SAFETY: each format's header is whole, and tells how far the image reaches.
    let bytes = unsafe {
        let length = match field(code, 0, 4) as u32 {
            WRAPPER => return in_memory(field(code, 8, 8) as *const u8),
            FATBIN => field(code, 6, 2) + field(code, 8, 8),
            ELF => elf_length(code),
            _ => CStr::from_ptr(code.cast()).count_bytes(),
        };
        std::slice::from_raw_parts(code, length)
    };
    if system::is_constant(bytes) {
        return Some(Cow::Borrowed(bytes));
    }
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len()).ok()?;
    copy.extend_from_slice(bytes);
    Some(Cow::Owned(copy))
}

/// A little-endian number of up to 8 bytes.
unsafe fn field(start: *const u8, offset: usize, bytes: usize) -> usize {
    let mut value = [0; size_of::<usize>()];
    // SAFETY: the caller names bytes of the image.
    unsafe { start.add(offset).copy_to(value.as_mut_ptr(), bytes) };
    usize::from_le_bytes(value)
}

/// Where the last of the two tables and of the sections ends.
unsafe fn elf_length(elf: *const u8) -> usize {
    /// Later kinds are NVIDIA's own. Those of shared memory and of variables state a size and have no bytes.
    const NO_BITS: usize = 8;
    // SAFETY: the offsets are those of `Elf64_Ehdr` and `Elf64_Shdr`.
    unsafe {
        let segments_end = field(elf, 32, 8) + field(elf, 54, 2) * field(elf, 56, 2);
        let (sections, stride) = (field(elf, 40, 8), field(elf, 58, 2));
        // With 65,280 sections or more, the first one holds their number.
        let count = match field(elf, 60, 2) {
            0 if sections > 0 => field(elf, sections + 32, 8),
            count => count,
        };
        let headers = (1..count).map(|index| elf.add(sections + index * stride));
        let stored = headers.filter(|&header| field(header, 4, 4) < NO_BITS);
        let ends = stored.map(|header| field(header, 24, 8) + field(header, 32, 8));
        ends.fold(segments_end.max(sections + count * stride), usize::max)
    }
}
