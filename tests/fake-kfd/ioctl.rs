//! The requests of `linux/kfd_ioctl.h`. They are told apart by number alone, because their
//! structures grow at the end from one release to the next.

use crate::events::{self, Awaited};
use crate::machine::Settings;
use crate::{DRIVER, gpu_ticks, memory, nanoseconds, queue};
use libc::{EINVAL, EPERM};
use std::ffi::{c_int, c_void};
use std::slice;
use std::time::Duration;

const GET_VERSION: u8 = 0x01;
const CREATE_QUEUE: u8 = 0x02;
const DESTROY_QUEUE: u8 = 0x03;
const SET_MEMORY_POLICY: u8 = 0x04;
const GET_CLOCK_COUNTERS: u8 = 0x05;
const UPDATE_QUEUE: u8 = 0x07;
const CREATE_EVENT: u8 = 0x08;
const DESTROY_EVENT: u8 = 0x09;
const SET_EVENT: u8 = 0x0a;
const RESET_EVENT: u8 = 0x0b;
const WAIT_EVENTS: u8 = 0x0c;
const SET_SCRATCH_BACKING_VA: u8 = 0x11;
const GET_TILE_CONFIG: u8 = 0x12;
const SET_TRAP_HANDLER: u8 = 0x13;
const GET_PROCESS_APERTURES_NEW: u8 = 0x14;
const ACQUIRE_VM: u8 = 0x15;
const ALLOC_MEMORY_OF_GPU: u8 = 0x16;
const FREE_MEMORY_OF_GPU: u8 = 0x17;
const MAP_MEMORY_TO_GPU: u8 = 0x18;
const UNMAP_MEMORY_FROM_GPU: u8 = 0x19;
const SET_CU_MASK: u8 = 0x1a;
const ALLOC_QUEUE_GWS: u8 = 0x1e;
const SET_XNACK_MODE: u8 = 0x21;
const AVAILABLE_MEMORY: u8 = 0x23;
const EXPORT_DMABUF: u8 = 0x24;
const RUNTIME_ENABLE: u8 = 0x25;

#[repr(C)]
struct CreateQueue {
    ring: u64,
    write_pointer: u64,
    read_pointer: u64,
    doorbell_offset: u64,
    ring_bytes: u32,
    gpu_id: u32,
    kind: u32,
    percentage_and_priority: [u32; 2],
    queue_id: u32,
    end_of_pipe_buffer: [u64; 2],
    save_area: u64,
}

#[repr(C)]
struct CreateEvent {
    page_offset: u64,
    trigger_data: u32,
    kind: u32,
    auto_reset: u32,
    node_id: u32,
    id: u32,
    slot: u32,
}

#[repr(C)]
struct WaitEvents {
    events: *mut Awaited,
    count: u32,
    needs_all: u32,
    milliseconds: u32,
    timed_out: u32,
}

/// Each range is its first and last address.
#[repr(C)]
struct Apertures {
    shared: [u64; 2],
    private: [u64; 2],
    global: [u64; 2],
    gpu_id: u32,
}

#[repr(C)]
struct GetApertures {
    apertures: *mut Apertures,
    count: u32,
}

#[repr(C)]
struct Allocate {
    address: u64,
    bytes: u64,
    handle: u64,
    mmap_offset: u64,
    gpu_id: u32,
    flags: u32,
}

#[repr(C)]
struct Map {
    handle: u64,
    gpu_ids: *const u32,
    count: u32,
    done: u32,
}

#[repr(C)]
struct Export {
    handle: u64,
    flags: u32,
    descriptor: c_int,
}

#[repr(C)]
struct AvailableMemory {
    bytes: u64,
    gpu_id: u32,
}

#[repr(C)]
struct TileConfig {
    tables: [u64; 2],
    table_lengths: [u32; 2],
}

type Outcome = Result<(), c_int>;

/// # Safety
/// `argument` is the request's structure, and the pointers in it are valid.
pub unsafe fn handle(number: u8, argument: *mut c_void) -> Outcome {
    // SAFETY: each arm reads the structure of its own request.
    unsafe {
        match number {
            GET_VERSION => *argument.cast() = [1, minor_version()],
            RUNTIME_ENABLE if minor_version() >= 13 => {}
            EXPORT_DMABUF if minor_version() >= 12 => {
                let request = &mut *argument.cast::<Export>();
                request.descriptor = DRIVER.memory.export(request.handle)?;
            }
            GET_CLOCK_COUNTERS => {
                let now = nanoseconds();
                *argument.cast() = [gpu_ticks(now), now, now, 1_000_000_000];
            }
            GET_PROCESS_APERTURES_NEW => get_apertures(&mut *argument.cast()),
            GET_TILE_CONFIG => (*argument.cast::<TileConfig>()).table_lengths = [0; 2],
            // A negative mode only asks, and 1 would turn XNACK on.
            SET_XNACK_MODE if *argument.cast::<i32>() > 0 => return Err(EPERM),
            SET_XNACK_MODE => *argument.cast() = 0i32,
            AVAILABLE_MEMORY => {
                let request = &mut *argument.cast::<AvailableMemory>();
                request.bytes = DRIVER.gpus[gpu(request.gpu_id)?].vram;
            }
            ALLOC_MEMORY_OF_GPU => allocate(&mut *argument.cast())?,
            FREE_MEMORY_OF_GPU => DRIVER.memory.free(*argument.cast())?,
            MAP_MEMORY_TO_GPU => map(&mut *argument.cast(), true)?,
            UNMAP_MEMORY_FROM_GPU => map(&mut *argument.cast(), false)?,
            CREATE_EVENT => create_event(&mut *argument.cast())?,
            DESTROY_EVENT => DRIVER.events.destroy(*argument.cast())?,
            SET_EVENT => DRIVER.events.set(*argument.cast())?,
            RESET_EVENT => DRIVER.events.reset(*argument.cast())?,
            WAIT_EVENTS => wait_events(&mut *argument.cast())?,
            CREATE_QUEUE => create_queue(&mut *argument.cast())?,
            DESTROY_QUEUE => DRIVER.queues.destroy(*argument.cast())?,
            ACQUIRE_VM | SET_MEMORY_POLICY | SET_TRAP_HANDLER | SET_SCRATCH_BACKING_VA => {}
            UPDATE_QUEUE | SET_CU_MASK | ALLOC_QUEUE_GWS => {}
            _ => return Err(EINVAL),
        }
    }
    Ok(())
}

fn minor_version() -> u32 {
    let settings = Settings::read("/dev/kfd").unwrap_or_default();
    settings.get("version").unwrap_or(15)
}

fn gpu(id: u32) -> Result<usize, c_int> {
    DRIVER
        .gpus
        .iter()
        .position(|gpu| gpu.id == id)
        .ok_or(EINVAL)
}

/// A count of 0 only asks how many there are.
unsafe fn get_apertures(request: &mut GetApertures) {
    let window = |start: u64| [start, start + u64::from(u32::MAX)];
    let room = request.count as usize;
    for (position, gpu) in DRIVER.gpus.iter().take(room).enumerate() {
        let apertures = Apertures {
            shared: window(1 << 48),
            private: window(2 << 48),
            global: [0x10000, (1 << 47) - 1],
            gpu_id: gpu.id,
        };
        // SAFETY: the caller gave room for `count` of them.
        unsafe { request.apertures.add(position).write(apertures) };
    }
    let gpus = DRIVER.gpus.len();
    request.count = if room == 0 { gpus } else { gpus.min(room) } as u32;
}

fn allocate(request: &mut Allocate) -> Outcome {
    let gpu = gpu(request.gpu_id)?;
    (request.handle, request.mmap_offset) = DRIVER.memory.allocate(memory::Request {
        address: request.address,
        bytes: request.bytes,
        flags: request.flags,
        host: request.mmap_offset,
        gpu,
        vram: DRIVER.gpus[gpu].vram,
    })?;
    Ok(())
}

unsafe fn map(request: &mut Map, is_mapped: bool) -> Outcome {
    if request.count == 0 {
        return Err(EINVAL);
    }
    // SAFETY: the caller passes `count` ids.
    for &id in unsafe { slice::from_raw_parts(request.gpu_ids, request.count as usize) } {
        DRIVER
            .memory
            .set_mapped(request.handle, gpu(id)?, is_mapped)?;
    }
    request.done = request.count;
    Ok(())
}

fn create_event(request: &mut CreateEvent) -> Outcome {
    let id = DRIVER
        .events
        .create(request.kind, request.auto_reset != 0)?;
    (request.id, request.slot, request.trigger_data) = (id, id, id);
    // The runtime gives an event a mailbox only when this is not 0.
    request.page_offset = if request.kind == events::SIGNAL {
        4096
    } else {
        0
    };
    Ok(())
}

unsafe fn wait_events(request: &mut WaitEvents) -> Outcome {
    // SAFETY: the caller passes `count` events.
    let awaited = unsafe { slice::from_raw_parts_mut(request.events, request.count as usize) };
    // ROCr 5 can lose a wake-up when it destroys a queue: the thread that set an event may take it back before the
    // event thread waits for it, and then both sleep for good. After a time-out each looks at its signals again.
    const LONGEST_MILLISECONDS: u32 = 500;
    let limit = Duration::from_millis(request.milliseconds.min(LONGEST_MILLISECONDS).into());
    request.timed_out = (!DRIVER.events.wait(awaited, request.needs_all != 0, limit)?).into();
    Ok(())
}

fn create_queue(request: &mut CreateQueue) -> Outcome {
    const AQL: u32 = 2;
    (request.queue_id, request.doorbell_offset) = DRIVER.queues.create(queue::Layout {
        gpu: gpu(request.gpu_id)?,
        is_aql: request.kind == AQL,
        ring: request.ring,
        ring_bytes: request.ring_bytes.into(),
        read_pointer: request.read_pointer,
        save_area: request.save_area,
    });
    Ok(())
}
