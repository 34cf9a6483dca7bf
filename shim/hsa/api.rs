//! ROCr's table of calls, as `hsa_api_trace.h` lays it out, and the entries that the shim uses or replaces.
//!
//! The runtime's opaque types are structures of one 64-bit word, and are passed here as that word.

use super::packet::Packet;
use super::queue::{Queue, QueueRequest, RawQueue};
use super::reader::PointerInfo;
use super::{code, memory, queue};
use crate::system;
use std::ffi::{c_char, c_void};
use std::mem::transmute_copy;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

pub type Status = u32;
pub const SUCCESS: Status = 0;

pub type Writer = unsafe extern "C" fn(*const Packet, u64);
type PacketHandler = unsafe extern "C" fn(*const Packet, u64, u64, &'static Queue, Writer);
/// It is given an executable and one of its items.
type Visitor = extern "C" fn(u64, u64, &mut Vec<u64>) -> Status;

/// `ApiTableVersion`. The entries follow it.
#[repr(C)]
struct Table {
    major_version: u32,
    /// Of the version and the entries.
    bytes: u32,
    _step: [u32; 2],
}

/// The start of `HsaApiTable`.
#[repr(C)]
pub struct Tables {
    _version: Table,
    core: *mut Table,
    amd: *mut Table,
}

pub struct Layout<'a> {
    tables: &'a Tables,
    is_rocm_5: bool,
    /// ROCm 5.6 put two entries into the middle of AMD's table, and kept its version.
    has_copy_engines: bool,
}

impl Tables {
    /// # Safety
    /// The tables must be ROCr's.
    pub unsafe fn layout(&self) -> Result<Layout<'_>, String> {
        // SAFETY: each table starts with its version.
        let versions = unsafe { [(*self.core).major_version, (*self.amd).major_version] };
        if let Some(version) = versions.iter().find(|it| !(1..=2).contains(*it)) {
            return Err(format!(
                "its table of calls has version {version}, and this offload knows 1 and 2"
            ));
        }
        let is_rocm_5 = versions[1] == 1;
        let has_copy_engines = !is_rocm_5
            || system::exports(
                c"libhsa-runtime64.so.1",
                c"hsa_amd_memory_async_copy_on_engine",
            )
            .ok_or("it is not called libhsa-runtime64.so.1")?;
        Ok(Layout {
            tables: self,
            is_rocm_5,
            has_copy_engines,
        })
    }
}

impl Layout<'_> {
    fn core(&self, index: usize) -> Option<*mut usize> {
        Self::entry(self.tables.core, index)
    }

    /// `index` is the one since ROCm 5.6.
    fn amd(&self, index: usize) -> Option<*mut usize> {
        let lacking = if index > 17 && !self.has_copy_engines {
            2
        } else {
            0
        };
        Self::entry(self.tables.amd, index - lacking)
    }

    fn entry(table: *mut Table, index: usize) -> Option<*mut usize> {
        let offset = size_of::<Table>() + index * size_of::<usize>();
        // SAFETY: a layout is made only of ROCr's tables.
        let bytes = unsafe { (*table).bytes } as usize;
        (offset < bytes).then(|| table.wrapping_byte_add(offset).cast())
    }
}

/// Stands for a call that is newer than the runtime. The caller cleans up, so any arguments may be passed.
extern "C" fn lacking() -> Status {
    const ERROR: Status = 0x1000;
    ERROR
}

/// Each line has the table, the index in it, the call, and the hook that takes its place, if any.
macro_rules! calls {
    ($($table:ident $index:literal $name:ident($($type:ty),*) $(-> $result:ty)? $(=> $hook:path)?;)*) => {
        /// The calls as they were before the shim replaced any.
        pub struct Api {
            pub is_rocm_5: bool,
            $(pub $name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
        }

        impl Api {
            /// # Safety
            /// No other thread may be using the tables.
            pub unsafe fn attach(layout: &Layout) {
                let mut api = Self {
                    is_rocm_5: layout.is_rocm_5,
                    // SAFETY: each entry is a function of the type that the header gives it.
                    $($name: unsafe {
                        transmute_copy(&layout.$table($index).map_or(lacking as *const () as usize, |at| *at))
                    },)*
                };
                API.store(Box::into_raw(Box::new(Self { ..api })), Release);
                $($(if let Some(entry) = layout.$table($index) {
                    // Going through the field checks the hook's type.
                    api.$name = $hook;
                    // SAFETY: the entry is in the table.
                    unsafe { *entry = api.$name as usize };
                })?)*
            }
        }
    };
}

calls! {
    core 2 system_get_info(u32, *mut c_void) -> Status;
    core 6 agent_get_info(u64, u32, *mut c_void) -> Status;
    core 7 queue_create(u64, u32, u32, usize, usize, u32, u32, *mut *mut RawQueue) -> Status => queue::create;
    core 9 queue_destroy(*mut RawQueue) -> Status => queue::destroy;
    core 11 queue_load_read_index(*mut RawQueue) -> u64;
    core 13 queue_load_write_index(*mut RawQueue) -> u64;
    core 17 queue_cas_write_index(*mut RawQueue, u64, u64) -> u64;
    core 34 memory_free(u64) -> Status => memory::free;
    core 35 memory_copy(u64, u64, u64) -> Status;
    core 38 signal_destroy(u64) -> Status;
    core 40 signal_load(u64) -> i64;
    core 41 signal_store_relaxed(u64, i64) => queue::store_relaxed;
    core 42 signal_store(u64, i64) => queue::store;
    core 84 executable_destroy(u64) -> Status => code::destroy;
    core 85 executable_load_code_object(u64, u64, u64, *const c_char) -> Status => code::load_object;
    core 93 symbol_get_info(u64, u32, *mut c_void) -> Status;
    core 94 executable_iterate_symbols(u64, Visitor, &mut Vec<u64>) -> Status;
    core 98 get_extension_table(u16, u16, usize, *mut c_void) -> Status;
    core 109 isa_get_info(u64, u32, *mut c_void) -> Status;
    core 120 executable_load_agent_code_object(u64, u64, u64, *const c_char, *mut u64) -> Status => code::load;
    amd 10 queue_cu_set_mask(*mut RawQueue, u32, *const u32) -> Status;
    amd 14 pool_free(u64) -> Status => memory::free_to_pool;
    amd 15 async_copy(u64, u64, u64, u64, u64, u32, *const u64, u64) -> Status;
    amd 22 lock(u64, u64, *const u64, i32, *mut u64) -> Status => memory::lock;
    amd 23 unlock(u64) -> Status => memory::unlock;
    amd 28 pointer_info(u64, &mut PointerInfo, usize, usize, usize) -> Status;
    amd 33 signal_create(i64, u32, *const u64, u64, &mut u64) -> Status;
    amd 37 intercept_create(u64, u32, u32, usize, usize, u32, u32, *mut *mut RawQueue) -> Status;
    amd 38 intercept_register(*mut RawQueue, PacketHandler, &'static Queue) -> Status;
    amd 39 queue_set_priority(*mut RawQueue, u32) -> Status;
    amd 42 lock_to_pool(u64, u64, *const u64, i32, u64, u32, *mut u64) -> Status => memory::lock_to_pool;
    amd 46 svm_attributes_set(u64, u64, usize, usize) -> Status => memory::manage;
    amd 59 vmem_map(u64, u64, u64, u64, u64) -> Status => memory::map;
    amd 60 vmem_unmap(u64, u64) -> Status => memory::unmap;
    amd 62 vmem_get_access(u64, &mut u32, u64) -> Status;
    amd 86 queues_create(u64, *mut QueueRequest, u32) -> Status => queue::create_several;
}

static API: AtomicPtr<Api> = AtomicPtr::new(null_mut());

/// For the hooks, and for what they start.
pub fn api() -> &'static Api {
    // SAFETY: it is stored before the first hook is installed, and never freed.
    unsafe { &*API.load(Acquire) }
}

/// The start of `hsa_ven_amd_loader_1_01_pfn_t`.
#[repr(C)]
#[derive(Default)]
pub struct Loader {
    _queries: [usize; 3],
    pub iterate_objects: Option<unsafe extern "C" fn(u64, Visitor, &mut Vec<u64>) -> Status>,
    pub object_get_info: Option<unsafe extern "C" fn(u64, u32, *mut c_void) -> Status>,
}

pub extern "C" fn collect(_executable: u64, item: u64, items: &mut Vec<u64>) -> Status {
    items.push(item);
    SUCCESS
}

pub type Getter = unsafe extern "C" fn(u64, u32, *mut c_void) -> Status;

/// # Safety
/// The owner must be alive, and the attribute must be a number of at most 64 bits.
pub unsafe fn number(get: Getter, owner: u64, attribute: u32) -> Option<u64> {
    let mut value = 0_u64;
    // SAFETY: the caller vouches for the size.
    let status = unsafe { get(owner, attribute, (&raw mut value).cast()) };
    (status == SUCCESS).then_some(value)
}

/// # Safety
/// The owner must be alive, `attribute` must be text, and the one before it that text's length.
pub unsafe fn text(get: Getter, owner: u64, attribute: u32) -> Option<String> {
    // SAFETY: the caller vouches for the attributes, and the buffer has room for a NUL too.
    unsafe {
        let mut bytes = vec![0_u8; number(get, owner, attribute - 1)? as usize + 1];
        let status = get(owner, attribute, bytes.as_mut_ptr().cast());
        let text = String::from_utf8_lossy(&bytes);
        (status == SUCCESS).then(|| text.trim_end_matches('\0').into())
    }
}

pub fn checked(call: &str, status: Status) -> Result<(), String> {
    match status {
        SUCCESS => Ok(()),
        _ => Err(format!("{call} failed with status {status:#x}")),
    }
}
