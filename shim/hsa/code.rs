//! The code objects that the program has loaded, and the kernels in them.

use super::api::{Loader, SUCCESS, Status, api, collect, number, text};
use super::memory;
use crate::lock::Table;
use crate::protocol::Span;
use crate::recorder::Recorder;
use crate::system;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// By the address at which each was loaded.
static OBJECTS: Table<BTreeMap<u64, Arc<CodeObject>>> = Table::new(BTreeMap::new());
/// Those that have been launched, by the address of their descriptor.
static KERNELS: Table<BTreeMap<u64, Option<Arc<Kernel>>>> = Table::new(BTreeMap::new());

pub struct CodeObject {
    /// Unlike its address, this is never given to another.
    pub number: u64,
    pub executable: u64,
    pub loaded: Span,
    /// Empty under `--list`.
    pub file: Cow<'static, [u8]>,
}

pub struct Kernel {
    pub object: Arc<CodeObject>,
    /// Without `.kd`.
    pub symbol: String,
    pub static_shared: u32,
}

pub unsafe extern "C" fn load(
    executable: u64,
    agent: u64,
    reader: u64,
    options: *const c_char,
    loaded: *mut u64,
) -> Status {
    // SAFETY: the arguments are the program's.
    let status = unsafe {
        (api().executable_load_agent_code_object)(executable, agent, reader, options, loaded)
    };
    note_load(executable, status)
}

/// The older call, which libomptarget 19 makes.
pub unsafe extern "C" fn load_object(
    executable: u64,
    agent: u64,
    object: u64,
    options: *const c_char,
) -> Status {
    // SAFETY: the arguments are the program's.
    let status = unsafe { (api().executable_load_code_object)(executable, agent, object, options) };
    note_load(executable, status)
}

pub unsafe extern "C" fn destroy(executable: u64) -> Status {
    forget(|object| object.executable == executable);
    // SAFETY: the argument is the program's.
    memory::releasing(|| unsafe { (api().executable_destroy)(executable) })
}

pub fn forget(is_gone: impl Fn(&CodeObject) -> bool) {
    OBJECTS.with(|objects| objects.retain(|_, object| !is_gone(object)));
    KERNELS.with(BTreeMap::clear);
    Recorder::get().map(Recorder::forget_handles);
}

fn note_load(executable: u64, status: Status) -> Status {
    if status == SUCCESS
        && let Some(object) = newest_object(executable)
    {
        OBJECTS.with(|objects| objects.insert(object.loaded.address, object.into()));
    }
    status
}

/// The program may free the file's bytes as soon as the load returns, so they are copied now.
fn newest_object(executable: u64) -> Option<CodeObject> {
    const LOADER_EXTENSION: u16 = 0x201;
    const STORAGE_BASE: u32 = 5;
    const STORAGE_SIZE: u32 = 6;
    const LOAD_BASE: u32 = 9;
    const LOAD_SIZE: u32 = 10;
    static COUNT: AtomicU64 = AtomicU64::new(0);

    let (mut loader, mut objects) = (Loader::default(), Vec::new());
    // SAFETY: the runtime fills as much of its loader's table as is asked for. The attributes are numbers, and the
    // storage is what the load has just read.
    let (loaded, file) = unsafe {
        let table = (&raw mut loader).cast();
        (api().get_extension_table)(LOADER_EXTENSION, 1, size_of::<Loader>(), table);
        loader.iterate_objects?(executable, collect, &mut objects);
        let get = |attribute| number(loader.object_get_info?, *objects.last()?, attribute);
        let loaded = Span {
            address: get(LOAD_BASE)?,
            bytes: get(LOAD_SIZE)?,
        };
        let start = get(STORAGE_BASE).filter(|&start| start != 0)? as *const u8;
        let file = std::slice::from_raw_parts(start, get(STORAGE_SIZE)? as usize);
        (loaded, file)
    };
    let file = match Recorder::get()?.is_listing() {
        true => Cow::default(),
        false if system::is_constant(file) => file.into(),
        false => file.to_vec().into(),
    };
    Some(CodeObject {
        number: COUNT.fetch_add(1, Relaxed),
        executable,
        loaded,
        file,
    })
}

/// The kernel whose descriptor is at this address, unless a runtime launches it for its own ends.
pub fn kernel(descriptor: u64) -> Option<Arc<Kernel>> {
    if let Some(known) = KERNELS.with(|kernels| kernels.get(&descriptor).cloned()) {
        return known;
    }
    let kernel = find_kernel(descriptor);
    if kernel.is_none() {
        let why =
            "a kernel was launched that no load of a code object explains, and was passed over";
        Recorder::get()?.note(why.into());
    }
    let kernel = kernel.filter(|kernel| !is_runtimes_own(&kernel.symbol));
    let kernel = kernel.map(Arc::new);
    KERNELS.with(|kernels| kernels.insert(descriptor, kernel.clone()));
    kernel
}

/// HIP's copies and fills, and the kernels that construct and destroy an image's objects.
fn is_runtimes_own(symbol: &str) -> bool {
    symbol.starts_with("__amd_rocclr_") || symbol.starts_with("amdgcn.device.")
}

fn find_kernel(descriptor: u64) -> Option<Kernel> {
    const KIND: u32 = 0;
    const KERNEL: u64 = 1;
    const NAME: u32 = 2;
    const GROUP_SEGMENT_SIZE: u32 = 13;
    const KERNEL_OBJECT: u32 = 22;

    let object = OBJECTS.with(|objects| Some(objects.range(..=descriptor).next_back()?.1.clone()));
    let object = object.filter(|object| object.loaded.holds(descriptor))?;
    let (get, mut symbols) = (api().symbol_get_info, Vec::new());
    // SAFETY: the executable is alive while its kernel is launched, and the attributes have those types.
    unsafe {
        (api().executable_iterate_symbols)(object.executable, collect, &mut symbols);
        let symbol = symbols.into_iter().find(|&symbol| {
            number(get, symbol, KIND) == Some(KERNEL)
                && number(get, symbol, KERNEL_OBJECT) == Some(descriptor)
        })?;
        let name = text(get, symbol, NAME)?;
        Some(Kernel {
            object,
            symbol: name.strip_suffix(".kd").unwrap_or(&name).into(),
            static_shared: number(get, symbol, GROUP_SEGMENT_SIZE)? as u32,
        })
    }
}
