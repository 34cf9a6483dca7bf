//! Holds a wanted launch between two gates in its queue, and offers it to the recorder.
//!
//! The queue gets a fence, a gate, the dispatch, a fence and a gate. Each fence tells the shim that the GPU has come
//! that far, and each gate waits for the shim. The last takes over the dispatch's completion signal, so nothing that
//! depends on the kernel starts before its results have been read. A thread of the shim's own opens the gates,
//! because the handler may be running on the runtime's thread, which a kernel needs for its scratch memory.

use super::agent;
use super::code::{self, Kernel};
use super::packet::{Packet, Shape};
use super::queue::Queue;
use super::reader::Reader;
use super::signal::Signal;
use crate::lock::{Table, Turn, wait_while_own};
use crate::protocol::{Dispatch, Geometry, Launch, Span};
use crate::recorder::{Held, Recorder};
use std::array::from_fn;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};
use std::{process, ptr, thread};

/// The launches whose gates are shut, in the order of their packets.
static WAITING: Table<Vec<Gated>> = Table::new(Vec::new());
/// The process whose thread is opening gates, or 0. It changes only with `WAITING` locked.
static SERVING_IN: AtomicU32 = AtomicU32::new(0);

struct Gated {
    queue: &'static Queue,
    kernel: Arc<Kernel>,
    packet: Packet,
    shape: Shape,
    /// The fences that the GPU has still to pass.
    fences_left: Signal,
    gates: [Signal; 2],
}

impl Drop for Gated {
    fn drop(&mut self) {
        self.gates.iter().for_each(|gate| gate.set(0));
    }
}

fn geometry(packet: &Packet, shape: &Shape, kernel: &Kernel) -> Geometry {
    Geometry {
        grid: from_fn(|axis| shape.threads[axis].div_ceil(shape.block[axis])),
        block: shape.block,
        cluster: shape.cluster,
        dynamic_shared: packet.shared_bytes.saturating_sub(kernel.static_shared),
    }
}

/// Counts a packet's launch, and gives the packets to send in its place if it is to be recorded.
pub fn hold_if_wanted(queue: &'static Queue, packet: &Packet) -> Option<[Packet; 5]> {
    let (recorder, shape) = (Recorder::get()?, packet.shape()?);
    let kernel = code::kernel(packet.kernel_object)?;
    let geometry = geometry(packet, &shape, &kernel);
    let slot = recorder.slot(packet.kernel_object, &geometry, || {
        Some(kernel.symbol.clone())
    })?;
    if !recorder.count(slot, false) {
        return None;
    }
    let held = hold(recorder, queue, kernel, *packet, shape);
    held.map_err(|why| recorder.fail(why)).ok()
}

fn hold(
    recorder: &'static Recorder,
    queue: &'static Queue,
    kernel: Arc<Kernel>,
    mut packet: Packet,
    shape: Shape,
) -> Result<[Packet; 5], String> {
    let (fences_left, gates) = (Signal::new(2)?, [Signal::new(1)?, Signal::new(1)?]);
    let mut last = Packet::gate(gates[1]);
    last.completion = take(&mut packet.completion);
    let gated = Gated {
        queue,
        kernel,
        packet,
        shape,
        fences_left,
        gates,
    };
    let is_served = WAITING.with(|waiting| {
        waiting.push(gated);
        SERVING_IN.swap(process::id(), Release) == process::id()
    });
    if !is_served && let Err(error) = thread::Builder::new().spawn(move || serve(recorder)) {
        drop(WAITING.with(take));
        SERVING_IN.store(0, Release);
        return Err(format!("cannot start a thread: {error}"));
    }
    let fence = Packet::fence(fences_left);
    let first = Packet::gate(gates[0]);
    Ok([fence.ahead_of(&packet), first, packet, fence, last])
}

/// Returns at once unless a launch is held.
pub fn wait_for_held() {
    wait_while_own(&SERVING_IN);
}

/// Offers each launch once its queue has reached it, which for two queues may not be in the order of their packets.
fn serve(recorder: &'static Recorder) {
    let is_over = |waiting: &mut Vec<Gated>| {
        if waiting.is_empty() {
            SERVING_IN.store(0, Release);
        }
        waiting.is_empty()
    };
    while !WAITING.with(is_over) {
        let next = match recorder.left() {
            0 => None,
            _ => (recorder.wait_for("the work ahead of the launch", take_reached))
                .map_err(|why| recorder.fail(why))
                .ok(),
        };
        match next {
            Some(gated) => gated.offer(recorder),
            None => drop(WAITING.with(take)),
        }
    }
}

fn take_reached() -> Option<Gated> {
    // Other threads only add to the end.
    let signals = WAITING.with(|all| Vec::from_iter(all.iter().map(|it| it.fences_left)));
    let reached = signals.iter().position(|left| left.value() < 2)?;
    Some(WAITING.with(|all| all.remove(reached)))
}

impl Gated {
    fn offer(self, recorder: &'static Recorder) {
        let turn = Turn::take();
        let (agent, object) = (self.queue.agent, &self.kernel.object);
        let xnack = "with XNACK on, a kernel may use any host memory, and only what was locked or managed is recorded";
        let launch = Launch {
            context: agent,
            device: agent::pci_address(agent).unwrap_or_else(|| "hsa".into()),
            device_name: agent::name(agent),
            driver: agent::runtime(),
            target: agent::target(agent).unwrap_or_default(),
            module: object.number,
            symbol: self.kernel.symbol.clone(),
            geometry: geometry(&self.packet, &self.shape, &self.kernel),
            is_cooperative: self.queue.is_cooperative(),
            suspects: Vec::from_iter(agent::reaches_all_host_memory().then(|| xnack.into())),
            dispatch: Some(Dispatch {
                code: object.loaded,
                arguments: self.packet.arguments,
                threads: self.shape.threads,
                private_bytes: self.packet.private_bytes,
            }),
            ..Launch::default()
        };
        let mut offered = Offered {
            gated: &self,
            recorder,
            turn: &turn,
            reader: Reader::new(recorder, agent),
        };
        recorder.offer(&turn, launch, &mut offered);
        if offered.reader.has_met_foreign {
            let what =
                "memory of another process or of a graphics API was in reach, and is not recorded";
            recorder.note(what.into());
        }
    }
}

struct Offered<'a> {
    gated: &'a Gated,
    recorder: &'static Recorder,
    turn: &'a Turn,
    reader: Reader,
}

impl Held for Offered<'_> {
    /// The launch's own queue has reached the gate. This waits for the GPU's others, which may be using other parts
    /// of the same allocations. One may also be waiting for this launch or for the host, so the wait is short.
    fn settle(&mut self) -> Result<(), String> {
        const LONGEST: Duration = Duration::from_secs(5);

        let start = Instant::now();
        for queue in self.gated.queue.neighbours(self.turn) {
            let (busy, mut is_written) = (Signal::new(1)?, false);
            let is_gated = || WAITING.with(|all| all.iter().any(|it| ptr::eq(it.queue, queue)));
            while busy.value() > 0 && !is_gated() {
                if start.elapsed() > LONGEST {
                    let what = "another queue was still busy while a launch was recorded";
                    self.recorder.note(what.into());
                    return Ok(());
                }
                is_written = is_written || queue.try_write(self.turn, Packet::fence(busy));
                // The fence may lie behind a packet of a thread that is now kept from its doorbell.
                queue.ring(self.turn);
                thread::sleep(Duration::from_micros(200));
            }
        }
        Ok(())
    }

    fn image(&mut self) -> Result<Vec<u8>, String> {
        Ok(self.gated.kernel.object.file.to_vec())
    }

    /// A pointer into the kernel's own image is to a variable or a function, which the replay's image has too.
    fn allocation(&mut self, address: u64) -> Option<Span> {
        let code = self.gated.kernel.object.loaded;
        (self.reader.allocation(address)).filter(|span| !span.holds(code.address))
    }

    fn device_allocation(&mut self, address: u64) -> Option<Span> {
        self.reader
            .is_on_gpu(address)
            .then(|| self.allocation(address))?
    }

    /// The runtime lists no `static` variable, so the recorder finds them all from [`Dispatch::code`].
    fn variable(&mut self, _: &str) -> Option<Span> {
        None
    }

    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), String> {
        self.reader.read(address, into)
    }

    fn run(&mut self) -> Result<(), String> {
        self.gated.gates[0].set(0);
        let has_finished = || (self.gated.fences_left.value() == 0).then_some(());
        self.recorder.wait_for("the kernel", has_finished)
    }
}
