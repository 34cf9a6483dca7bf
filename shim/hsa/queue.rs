//! Gives the program ROCr's intercept queues, whose packets pass through a handler on their way to the GPU.

use super::api::{SUCCESS, Status, Writer, api};
use super::capture;
use super::packet::Packet;
use super::signal::Signal;
use crate::lock::{Table, Turn};
use crate::recorder::Recorder;
use std::borrow::Cow;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::thread;

static QUEUES: Table<Vec<&'static Queue>> = Table::new(Vec::new());

/// `hsa_queue_type_t`.
const SINGLE_PRODUCER: u32 = 1;
const COOPERATIVE: u32 = 2;

/// The start of `hsa_queue_t`.
#[repr(C)]
pub struct RawQueue {
    _type_and_features: [u32; 2],
    packets: *mut Packet,
    doorbell: u64,
    /// In packets; a power of two.
    size: u32,
}

/// Version 1 of `hsa_amd_queue_create_desc_t`, for a compute queue.
#[repr(C)]
pub struct QueueRequest {
    version: u16,
    _flags: u16,
    engine: u8,
    ring_bytes: u32,
    priority: u32,
    on_error: usize,
    data: usize,
    queue: *mut RawQueue,
    unit_mask: *const u32,
    kind: u32,
    private_bytes: u32,
    unit_mask_bits: u32,
    _rest: [u32; 9],
}

const _: () = assert!(size_of::<QueueRequest>() == 96);

/// It is never freed, since a launch that is held refers to it.
pub struct Queue {
    raw: *mut RawQueue,
    doorbell: u64,
    pub agent: u64,
    kind: u32,
    meter: Option<Meter>,
}

// SAFETY: the runtime's queues are for use from any thread.
unsafe impl Sync for Queue {}

/// Keeps a program from filling the GPU's own queue. When that is full, ROCr 5 sets packets aside, and then sends
/// later ones ahead of them or fails an assertion. It does not tell how far the GPU has read, so marks are put among
/// the packets.
struct Meter {
    /// Lowered from 0 by each mark.
    marks: Signal,
    packets_per_mark: u64,
    written: AtomicU64,
    most_unread: u64,
}

impl Meter {
    fn new(size: u64) -> Option<Self> {
        /// For the packets of a held launch, and of threads that ring at once.
        const SPARE: u64 = 16;

        let packets_per_mark = (size / 64).max(16);
        Some(Self {
            marks: Signal::new(0).ok()?,
            packets_per_mark,
            written: AtomicU64::new(0),
            most_unread: (size - size / packets_per_mark).saturating_sub(SPARE),
        })
    }

    fn count(&self, packets: &mut Cow<[Packet]>) {
        let count = packets.len() as u64;
        let before = self.written.fetch_add(count, Relaxed);
        for _ in before / self.packets_per_mark..(before + count) / self.packets_per_mark {
            packets.to_mut().push(Packet::mark(self.marks));
        }
    }

    /// The program would wait in the same way for a slot of a full queue.
    fn wait_for_room(&self) {
        let read = || self.marks.value().unsigned_abs() * self.packets_per_mark;
        while self.written.load(Relaxed).saturating_sub(read()) > self.most_unread {
            thread::yield_now();
        }
    }
}

impl Queue {
    pub fn is_cooperative(&self) -> bool {
        self.kind == COOPERATIVE
    }

    /// The other queues of its GPU that the shim may write to. They stay alive while it has the turn.
    pub fn neighbours(&self, _: &Turn) -> Vec<&'static Self> {
        let mut all = QUEUES.with(|all| all.clone());
        all.retain(|it| it.agent == self.agent && it.raw != self.raw && it.kind != SINGLE_PRODUCER);
        all
    }

    /// Adds a packet as another producer would. False if there was no slot.
    pub fn try_write(&self, _: &Turn, packet: Packet) -> bool {
        // SAFETY: the queue is alive, and the slot is this thread's once the write index has moved past it. The
        // header goes last, because it hands the packet over.
        unsafe {
            let (raw, size) = (self.raw, u64::from((*self.raw).size));
            let index = (api().queue_load_write_index)(raw);
            let is_full = index.wrapping_sub((api().queue_load_read_index)(raw)) >= size;
            if is_full || (api().queue_cas_write_index)(raw, index, index + 1) != index {
                return false;
            }
            let slot = (*raw).packets.add((index % size) as usize).cast::<u32>();
            let words: [u32; 16] = std::mem::transmute(packet);
            slot.add(1).copy_from(words[1..].as_ptr(), 15);
            AtomicU32::from_ptr(slot).store(words[0], Release);
        }
        true
    }

    /// Sends on the packets that are complete.
    pub fn ring(&self, _: &Turn) {
        // SAFETY: the queue is alive.
        unsafe {
            let latest = (api().queue_load_write_index)(self.raw).saturating_sub(1);
            (api().signal_store)(self.doorbell, latest as i64);
        }
    }
}

pub fn forget_all() {
    QUEUES.with(Vec::clear);
}

#[allow(clippy::too_many_arguments)]
pub unsafe extern "C" fn create(
    agent: u64,
    size: u32,
    kind: u32,
    on_error: usize,
    data: usize,
    private_bytes: u32,
    shared_bytes: u32,
    out: *mut *mut RawQueue,
) -> Status {
    // SAFETY: the arguments are the program's.
    let make = |call: unsafe extern "C" fn(_, _, _, _, _, _, _, _) -> _| unsafe {
        call(
            agent,
            size,
            kind,
            on_error,
            data,
            private_bytes,
            shared_bytes,
            out,
        )
    };
    // A GPU has one cooperative queue, which all callers share.
    let is_it = |it: &&&Queue| it.is_cooperative() && kind == COOPERATIVE && it.agent == agent;
    if let Some(shared) = QUEUES.with(|all| all.iter().find(is_it).copied())
        && !out.is_null()
    {
        // SAFETY: the program gave the place.
        unsafe { *out = shared.raw };
        return SUCCESS;
    }
    if out.is_null() || make(api().intercept_create) != SUCCESS {
        return unseen(make(api().queue_create));
    }
    // SAFETY: the call has stored a new intercept queue, which no other thread has yet.
    unsafe {
        let raw = *out;
        let size = u64::from((*raw).size);
        let queue = Box::leak(Box::new(Queue {
            raw,
            doorbell: (*raw).doorbell,
            agent,
            kind,
            meter: api().is_rocm_5.then(|| Meter::new(size)).flatten(),
        }));
        if (api().intercept_register)(raw, on_packets, queue) != SUCCESS {
            return unseen(SUCCESS);
        }
        QUEUES.with(|all| all.push(queue));
    }
    SUCCESS
}

fn unseen(status: Status) -> Status {
    if let (SUCCESS, Some(recorder)) = (status, Recorder::get()) {
        recorder.note("the launches of one HSA queue cannot be seen".into());
    }
    status
}

/// `hsa_amd_queue_create`, which has no intercepting form. What it asks for is done in steps.
pub unsafe extern "C" fn create_several(
    agent: u64,
    requests: *mut QueueRequest,
    count: u32,
) -> Status {
    const COMPUTE: u8 = 0;
    const NORMAL_PRIORITY: u32 = 1;

    // SAFETY: the requests are the program's, and only those of a known version are read.
    unsafe {
        if requests.is_null() || count == 0 || (*requests).version != 1 {
            return unseen((api().queues_create)(agent, requests, count));
        }
        let mut first_error = None;
        for request in std::slice::from_raw_parts_mut(requests, count as usize) {
            request.queue = null_mut();
            let size = request.ring_bytes / size_of::<Packet>() as u32;
            let QueueRequest {
                kind,
                on_error,
                data,
                private_bytes,
                ..
            } = *request;
            let out = &raw mut request.queue;
            if request.engine != COMPUTE
                || create(
                    agent,
                    size,
                    kind,
                    on_error,
                    data,
                    private_bytes,
                    u32::MAX,
                    out,
                ) != SUCCESS
            {
                let status = (api().queues_create)(agent, request, 1);
                first_error = first_error.or((status != SUCCESS).then_some(status));
                continue;
            }
            if request.priority != NORMAL_PRIORITY {
                (api().queue_set_priority)(request.queue, request.priority);
            }
            if !request.unit_mask.is_null() {
                (api().queue_cu_set_mask)(request.queue, request.unit_mask_bits, request.unit_mask);
            }
        }
        first_error.unwrap_or(SUCCESS)
    }
}

pub unsafe extern "C" fn destroy(raw: *mut RawQueue) -> Status {
    // To destroy the wrapper of the cooperative queue would delete the queue itself, which the runtime owns.
    let is_kept = QUEUES.with(|all| {
        all.retain(|queue| queue.raw != raw || queue.is_cooperative());
        all.iter().any(|queue| queue.raw == raw)
    });
    if is_kept {
        return SUCCESS;
    }
    Turn::wait();
    // SAFETY: the argument is the program's.
    unsafe { (api().queue_destroy)(raw) }
}

pub unsafe extern "C" fn store(signal: u64, value: i64) {
    // SAFETY: the arguments are the program's.
    storing(signal, || unsafe { (api().signal_store)(signal, value) });
}

pub unsafe extern "C" fn store_relaxed(signal: u64, value: i64) {
    // SAFETY: the arguments are the program's.
    storing(signal, || unsafe {
        (api().signal_store_relaxed)(signal, value)
    });
}

/// A thread that rings a doorbell stays here while a launch is held, so that it starts nothing more. It cannot wait
/// in the handler, where it has a lock that the runtime's own thread may need.
fn storing(signal: u64, store: impl FnOnce()) {
    let rung = QUEUES.with(|all| all.iter().find(|it| it.doorbell == signal).copied());
    let Some(queue) = rung else {
        return store();
    };
    queue.meter.iter().for_each(Meter::wait_for_room);
    capture::wait_for_held();
    store();
    capture::wait_for_held();
}

/// Runs within the ring of a doorbell. ROCr 5 allows only one call of `write`.
unsafe extern "C" fn on_packets(
    first: *const Packet,
    count: u64,
    _index: u64,
    queue: &'static Queue,
    write: Writer,
) {
    // SAFETY: the runtime gives this many packets.
    let given = unsafe { std::slice::from_raw_parts(first, count as usize) };
    let mut packets = Cow::Borrowed(given);
    for (index, packet) in given.iter().enumerate() {
        if let Some(gated) = capture::hold_if_wanted(queue, packet) {
            let position = index + packets.len() - given.len();
            packets.to_mut().splice(position..=position, gated);
        }
    }
    if let Some(meter) = &queue.meter {
        meter.count(&mut packets);
    }
    // SAFETY: the writer copies the packets.
    unsafe { write(packets.as_ptr(), packets.len() as u64) };
}
