//! `printf`, `assert` and `malloc` for AMD's kernels, and for PTX in the emulator. `docs/services.md` is the manual.
//!
//! A back end calls [`Services::begin`] before a launch, [`Services::serve`] while it waits, and [`Services::finish`]
//! however it ended. PTX has [`Services::begin_calls`] and [`Services::call`] in place of the first two.
//!
//! Everything that a kernel sends is untrusted: no address of its is followed on the host, and a
//! request for anything but text and memory ends the launch.

mod assertion;
mod calls;
mod channel;
mod format;
mod heap;
mod hostcall;
mod memory;
mod output;
mod printf_buffer;
mod rpc;
mod stop;

pub use heap::Usage as HeapUsage;
pub use memory::Memory;
pub use rpc::CLIENT as RPC_CLIENT;

use crate::arch::amd_abi::ServiceAddresses;
use crate::emulator::ptx::Call;
use crate::finding::{Completion, Ending, Finding, FindingKind};
use crate::image::{HostService, Image, Kernel};
use anyhow::Result;
use channel::{Channel, Host};
use heap::Heap;
use hostcall::{Client, Hostcall};
use memory::Buffers;
use output::Output;
use printf_buffer::{Formats, PrintfBuffer};
use std::sync::Arc;

/// The services of one loaded image.
#[derive(Default)]
pub struct Services {
    formats: Arc<Formats>,
    /// The address of each variable through which OpenMP's runtimes find the host.
    rpc_client: Option<(u64, rpc::Layout)>,
    rocm_client: Option<u64>,
    buffers: Buffers,
    heap: Heap,
    /// The rest belongs to the launch under way.
    channels: Vec<Box<dyn Channel>>,
    heap_bytes: u64,
    output: Output,
    stop: Option<Box<Finding>>,
}

/// What a back end has to do for a launch's services before it starts.
#[derive(Default)]
pub struct Setup {
    pub addresses: ServiceAddresses,
    /// Bytes to put at addresses of the device.
    pub writes: Vec<(u64, Vec<u8>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Idle,
    Answered,
    /// A request has ended the launch, and [`Services::finish`] will say why. The kernel may still be running.
    Stopped,
}

/// Whether the image's RPC client has a layout that is served. Any other is left unconnected, so a call faults.
pub fn knows_rpc_client(image: &Image) -> bool {
    rpc_layout(image).is_some()
}

fn rpc_layout(image: &Image) -> Option<rpc::Layout> {
    rpc::Layout::of_size(image.variable(rpc::CLIENT)?.size)
}

impl Services {
    /// `address_of` finds a variable of the loaded image.
    pub fn new(
        image: &Image,
        mut address_of: impl FnMut(&str) -> Result<Option<u64>>,
    ) -> Result<Self> {
        let mut services = Self::default();
        let prints = |kernel: &Kernel| kernel.host_services.contains(&HostService::Printf);
        if image.kernels.iter().any(prints) {
            services.formats = Formats::of(image)?.into();
        }
        if let Some(layout) = rpc_layout(image) {
            services.rpc_client = address_of(rpc::CLIENT)?.map(|address| (address, layout));
        }
        let rocm_client = image.variable("service_thread_buf");
        if let Some(variable) = rocm_client.filter(|variable| variable.size == 8) {
            services.rocm_client = address_of(variable.name)?;
        }
        Ok(services)
    }

    /// Opens the channels that the kernel is linked to use. At most `most_waves` can be under way at once.
    pub fn begin(
        &mut self,
        memory: &dyn Memory,
        kernel: &Kernel,
        most_waves: u64,
    ) -> Result<Setup> {
        (self.channels, self.output, self.stop) = Default::default();
        let (mut setup, buffers) = (Setup::default(), &mut self.buffers);
        let lists = |kind| kernel.hidden_params.iter().any(|param| param.kind == kind);
        if lists("hidden_hostcall_buffer") {
            let hostcall = Hostcall::open(memory, buffers, Client::Hip, most_waves)?;
            setup.addresses.hostcall = hostcall.buffer.address;
            self.channels.push(Box::new(hostcall));
        }
        if lists("hidden_printf_buffer") {
            let printf = PrintfBuffer::open(memory, buffers, self.formats.clone())?;
            setup.addresses.printf = printf.buffer.address;
            self.channels.push(Box::new(printf));
        }
        if lists("hidden_heap_v1") {
            setup.addresses.heap = self.heap.table(memory, &mut setup.writes)?;
        }
        if let Some((client, layout)) = self.rpc_client {
            let server =
                rpc::Server::open(memory, buffers, most_waves, kernel.wave_size.unwrap_or(64))?;
            setup.writes.push((client, server.client(layout)));
            self.channels.push(Box::new(server));
        }
        if let Some(client) = self.rocm_client {
            let hostcall = Hostcall::open(memory, buffers, Client::RocmOpenMp, most_waves)?;
            setup
                .writes
                .push((client, hostcall.buffer.address.to_le_bytes().into()));
            self.channels.push(Box::new(hostcall));
        }
        Ok(setup)
    }

    /// For a launch of PTX. `heap_bytes` is the size of the heap behind `malloc`, unless it is the driver's default.
    pub fn begin_calls(&mut self, heap_bytes: Option<u64>) {
        self.output = Output::default();
        self.heap_bytes = heap_bytes.unwrap_or(calls::DEFAULT_HEAP_BYTES);
    }

    /// Answers one thread's call of a function of NVIDIA's driver. An error ends the launch.
    pub fn call(&mut self, memory: &dyn Memory, call: &Call) -> stop::Served<u64> {
        let mut host = Host {
            memory,
            heap: &mut self.heap,
            output: &mut self.output,
        };
        let answer = calls::answer(call, &mut host, self.heap_bytes);
        self.output.flush();
        answer
    }

    /// False if the launch cannot call the host, so that there is nothing to [`Services::serve`].
    pub fn is_listening(&self) -> bool {
        !self.channels.is_empty()
    }

    /// Drops the text of the launch that has just been begun.
    pub fn mute(&mut self) {
        self.output.is_muted = true;
    }

    /// Answers the requests that are waiting.
    pub fn serve(&mut self, memory: &dyn Memory) -> Activity {
        let mut has_answered = false;
        if self.stop.is_none() {
            self.each_channel(memory, |channel, host| {
                has_answered |= channel.serve(host)?;
                Ok(())
            });
        }
        match (&self.stop, has_answered) {
            (Some(_), _) => Activity::Stopped,
            (None, true) => Activity::Answered,
            (None, false) => Activity::Idle,
        }
    }

    /// Drains the channels, and puts a request that ended the launch, or a failed assertion, in its completion.
    pub fn finish(&mut self, memory: &dyn Memory, completion: &mut Completion) {
        let has_finished = completion.is_finished();
        self.each_channel(memory, |channel, host| channel.drain(host, has_finished));
        self.output.end_lines();
        self.output.flush();
        if let Some(mut stop) = self.stop.take() {
            if let awaited @ Some(_) = stop.address.take() {
                let waiting = completion.findings.iter().find(|it| it.address == awaited);
                stop.site = waiting.and_then(|hang| hang.site.clone());
            }
            completion.ending = Ending::Faulted;
            (completion.findings).retain(|finding| finding.kind != FindingKind::Hang);
            completion.findings.insert(0, *stop);
        }
        for hang in
            (completion.findings.iter_mut()).filter(|finding| finding.kind == FindingKind::Hang)
        {
            if hang
                .address
                .take_if(|address| self.buffers.hold(*address))
                .is_some()
            {
                hang.message += ". That is the short wait of a call such as printf: look for the loop around it";
            }
        }
        self.output.assertions.explain(completion);
    }

    pub fn heap_usage(&self) -> HeapUsage {
        self.heap.usage
    }

    /// Frees all that kernels have allocated.
    pub fn clear_heap(&mut self, memory: &dyn Memory) {
        self.heap.clear(memory);
    }

    /// A channel that refuses a request is closed, and the first refusal is kept.
    fn each_channel(
        &mut self,
        memory: &dyn Memory,
        mut act: impl FnMut(&mut dyn Channel, &mut Host) -> stop::Served,
    ) {
        let mut host = Host {
            memory,
            heap: &mut self.heap,
            output: &mut self.output,
        };
        self.channels.retain_mut(|channel| {
            let refusal = act(&mut **channel, &mut host).err();
            refusal.map(|stop| self.stop.get_or_insert(stop)).is_none()
        });
        self.output.flush();
    }
}
