//! The packet processor of a compute queue.

use crate::queue::{Queue, Step, Stopped};
use crate::{gpu_ticks, log, nanoseconds};
use offload::emulation::{self, Completion, DispatchPacket, Ending, FindingKind, KernelDescriptor};
use std::convert::Infallible;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// `hsa_packet_type_t`.
const VENDOR: u8 = 0;
const INVALID: u8 = 1;
const DISPATCH: u8 = 2;
const BARRIER_AND: u8 = 3;

/// Offsets in `amd_queue_t`, and bits of its properties.
mod queue_field {
    pub const READ_INDEX: u64 = 128;
    pub const SCRATCH_RING: u64 = 140;
    pub const PROPERTIES: u64 = 180;
    pub const INACTIVE_SIGNAL: u64 = 192;

    pub const PROFILING: u32 = 1 << 3;
    pub const USE_SCRATCH_ONCE: u32 = 1 << 4;
}

/// Offsets in `amd_signal_t`.
mod signal_field {
    pub const VALUE: u64 = 8;
    pub const MAILBOX: u64 = 16;
    pub const EVENT: u64 = 24;
    pub const START: u64 = 32;
    pub const END: u64 = 40;
}

/// An error as the firmware tells it through the inactive signal, and as the driver's exception code.
#[derive(Clone, Copy)]
struct QueueError(u64, u32);

const BAD_DIMENSIONS: QueueError = QueueError(2, 16);
const BAD_SHARED_SIZE: QueueError = QueueError(4, 17);
const BAD_PACKET: QueueError = QueueError(32, 20);
const BAD_GROUP_SIZE: QueueError = QueueError(64, 21);
const BAD_ADDRESS: QueueError = QueueError(0x2000_0000, 6);
const BAD_INSTRUCTION: QueueError = QueueError(0x4000_0000, 4);
const TRAP: QueueError = QueueError(0x8000_0000, 2);

pub fn process(queue: &Queue) -> Step<Infallible> {
    let processor = Processor {
        queue,
        fields: queue.layout.read_pointer - queue_field::READ_INDEX,
    };
    let mut index = 0;
    loop {
        processor.take(index)?;
        index += 1;
    }
}

struct Processor<'a> {
    queue: &'a Queue,
    /// The address of the `amd_queue_t`.
    fields: u64,
}

impl Processor<'_> {
    fn take(&self, index: u64) -> Step {
        let queue = self.queue;
        queue.wait_until(|| queue.doorbell() >= index as i64)?;
        let address =
            queue.layout.ring + index * DispatchPacket::BYTES as u64 % queue.layout.ring_bytes;
        let header = queue.word(address)?;
        queue.wait_until(|| header.load(Acquire) as u8 != INVALID)?;

        // Every kind of packet has its header and completion signal where a dispatch has them.
        let packet = DispatchPacket::from_bytes(&queue.read(address)?);
        let start = gpu_ticks(nanoseconds());
        match packet.header as u8 {
            DISPATCH => self.dispatch(&packet, address, index)?,
            BARRIER_AND => self.barrier(address)?,
            // A list of PM4 commands, with which the runtime flushes caches after loading code.
            VENDOR if packet.setup == 1 => {}
            VENDOR if packet.setup == 2 => self.barrier_on_value(address)?,
            _ => return Err(self.raise(BAD_PACKET)),
        }
        header.store(INVALID.into(), Release);
        queue
            .long(queue.layout.read_pointer)?
            .store(index + 1, Release);
        if packet.completion_signal != 0 {
            self.complete(packet.completion_signal, start)?;
        }
        Ok(())
    }

    fn barrier(&self, packet: u64) -> Step {
        for dependency in 1..=5 {
            let signal = self.queue.long(packet + 8 * dependency)?.load(Acquire);
            if signal != 0 {
                let value = self.queue.long(signal + signal_field::VALUE)?;
                self.queue.wait_until(|| value.load(Acquire) == 0)?;
            }
        }
        Ok(())
    }

    /// `hsa_amd_barrier_value_packet_t`, with which HIP 6 orders the work of two queues.
    fn barrier_on_value(&self, packet: u64) -> Step {
        let field = |index: u64| Ok(self.queue.long(packet + 8 * index)?.load(Acquire));
        let (signal, bound, mask, condition) = (field(1)?, field(2)?, field(3)?, field(4)?);
        if signal == 0 {
            return Ok(());
        }
        let value = self.queue.long(signal + signal_field::VALUE)?;
        self.queue.wait_until(|| {
            let order = ((value.load(Acquire) & mask) as i64).cmp(&(bound as i64));
            [order.is_eq(), order.is_ne(), order.is_lt(), order.is_ge()][condition as usize]
        })
    }

    fn dispatch(&self, packet: &DispatchPacket, address: u64, index: u64) -> Step {
        let (queue, gpu) = (self.queue, self.queue.gpu());
        let descriptor = KernelDescriptor::from_bytes(&queue.read(packet.kernel_object)?);
        // The runtime's own copy and fill kernels have a 256-byte header that declares no arguments.
        let is_runtimes_own = descriptor.entry_offset == 256 && descriptor.kernarg_bytes == 0;
        if !is_runtimes_own {
            log::dispatch(queue, packet, &descriptor)?;
            match gpu.dies.as_deref() {
                // SAFETY: the call has no preconditions.
                Some("segfault") => _ = unsafe { libc::raise(libc::SIGSEGV) },
                Some(_) => panic!("as the machine's settings ask"),
                None => {}
            }
            queue.wait_until(|| !gpu.frozen)?;
            if gpu.lazy {
                return Ok(());
            }
        }
        let threads: u64 = packet
            .workgroup_size
            .iter()
            .map(|&axis| u64::from(axis))
            .product();
        if !(1..=3).contains(&packet.setup) {
            return Err(self.raise(BAD_DIMENSIONS));
        } else if !(1..=1024).contains(&threads) {
            return Err(self.raise(BAD_GROUP_SIZE));
        } else if packet.group_segment_size > gpu.shared_memory {
            return Err(self.raise(BAD_SHARED_SIZE));
        }
        self.secure_scratch(packet.private_segment_size, descriptor.wave_size())?;
        let options = emulation::Options {
            scheduling: emulation::Scheduling {
                cancel: Some(&queue.is_destroyed),
                has_other_writers: true,
                ..Default::default()
            },
            queue_address: self.fields,
            dispatch_id: index,
            ..emulation::Options::default()
        };
        let completion =
            emulation::dispatch(&queue.memory(), &gpu.processor, packet, address, &options);
        let stray = completion
            .findings
            .first()
            .and_then(|finding| finding.address);
        // Ahead of a cooperative launch HIP sets up the hardware's barrier, which these GPUs lack.
        let sets_up_barrier =
            (completion.findings.iter()).any(|it| it.message.contains("`ds_gws_init`"));
        if let Some(address) = stray.filter(|_| gpu.late) {
            gpu.late_fault.get_or_init(|| address);
        } else if completion.ending != Ending::Finished && !sets_up_barrier {
            return Err(self.stop(&completion));
        }
        if self.has(queue_field::USE_SCRATCH_ONCE)? {
            const TAKE_SCRATCH_BACK: u64 = 512;
            self.ask_runtime(TAKE_SCRATCH_BACK)?;
            let properties = queue.word(self.fields + queue_field::PROPERTIES)?;
            queue.wait_until(|| properties.load(Acquire) & queue_field::USE_SCRATCH_ONCE == 0)?;
        }
        Ok(())
    }

    /// The emulator keeps private memory itself. The request is made so that the runtime does its
    /// part, and refuses what it would refuse on a GPU.
    fn secure_scratch(&self, bytes_per_thread: u32, wave_size: u32) -> Step {
        let processor = &self.queue.gpu().processor;
        let is_before_gfx11 = processor.starts_with("gfx9") || processor.starts_with("gfx10");
        let unit = if is_before_gfx11 { 1024 } else { 256 };
        let ring = self.queue.word(self.fields + queue_field::SCRATCH_RING)?;
        let bytes_per_wave = u64::from(ring.load(Acquire) >> 12) * unit;
        if u64::from(bytes_per_thread) * u64::from(wave_size) > bytes_per_wave {
            self.ask_runtime(if wave_size == 32 { 0x400 } else { 1 })?;
        }
        Ok(())
    }

    /// Ends a dispatch that did not finish with the nearest thing that a GPU would report.
    fn stop(&self, completion: &Completion) -> Stopped {
        let Some(finding) = completion.findings.first() else {
            return Stopped;
        };
        eprintln!("fake driver: {}", finding.message);
        match (finding.kind, finding.address) {
            (FindingKind::GlobalOutOfBounds, Some(address)) if address < 1 << 47 => {
                self.queue.fault(address)
            }
            (FindingKind::BarrierDeadlock, _) => Stopped,
            (FindingKind::Trap, _) => self.raise(TRAP),
            (FindingKind::Unsupported, _) => self.raise(BAD_INSTRUCTION),
            _ => self.raise(BAD_ADDRESS),
        }
    }

    fn raise(&self, QueueError(firmware_code, exception): QueueError) -> Stopped {
        // A runtime that takes exceptions from the driver says where in the save area's header.
        const REASON: u64 = 24;
        const EVENT: u64 = 32;

        let queue = self.queue;
        let report = || -> Step {
            match queue.long(queue.layout.save_area + REASON)?.load(Acquire) {
                0 => self.ask_runtime(firmware_code)?,
                reason => {
                    queue.long(reason)?.store(1 << (exception - 1), Release);
                    queue.interrupt(queue.word(queue.layout.save_area + EVENT)?.load(Acquire));
                }
            }
            Ok(())
        };
        report().err().unwrap_or(Stopped)
    }

    /// Stores a request in the inactive signal, and waits for the runtime to clear it.
    fn ask_runtime(&self, request: u64) -> Step {
        let signal = self
            .queue
            .long(self.fields + queue_field::INACTIVE_SIGNAL)?
            .load(Acquire);
        let value = self.queue.long(signal + signal_field::VALUE)?;
        self.change_signal(signal, || value.store(request, Release))?;
        self.queue.wait_until(|| value.load(Acquire) == 0)
    }

    fn complete(&self, signal: u64, start: u64) -> Step {
        let queue = self.queue;
        if self.has(queue_field::PROFILING)? && !queue.gpu().untimed {
            queue
                .long(signal + signal_field::START)?
                .store(start, Release);
            queue
                .long(signal + signal_field::END)?
                .store(gpu_ticks(nanoseconds()), Release);
        }
        let value = queue.long(signal + signal_field::VALUE)?;
        self.change_signal(signal, || {
            value.fetch_sub(1, AcqRel);
        })
    }

    /// Reads the signal's event first: its owner may destroy it as soon as the value changes.
    fn change_signal(&self, signal: u64, change: impl FnOnce()) -> Step {
        let has_event = self
            .queue
            .long(signal + signal_field::MAILBOX)?
            .load(Acquire)
            != 0;
        let event = self.queue.word(signal + signal_field::EVENT)?.load(Acquire);
        change();
        if has_event {
            self.queue.interrupt(event);
        }
        Ok(())
    }

    fn has(&self, property: u32) -> Step<bool> {
        let properties = self.queue.word(self.fields + queue_field::PROPERTIES)?;
        Ok(properties.load(Acquire) & property != 0)
    }
}
