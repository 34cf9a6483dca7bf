//! The shim's side of the protocol, for both vendors. Where the recorder is missing or has gone, each call here
//! does nothing, and the program goes on.

use crate::lock::{self, Table, Turn};
use crate::protocol::*;
use crate::system;
use crate::wire::{Wire, receive, send};
use std::collections::BTreeMap;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

/// Read while the shim is loaded, since a program may clear its environment later.
static ADDRESS: OnceLock<Option<SocketAddr>> = OnceLock::new();
static SEEN: Table<BTreeMap<Key, Option<&Slot>>> = Table::new(BTreeMap::new());

/// A kernel's handle, and under `--list` one of its geometries.
type Key = (u64, Option<Geometry>);

/// A launch that is held back, and the device that it is for.
pub trait Held {
    /// Waits for the work that was queued before the launch.
    fn settle(&mut self) -> Result<(), String>;
    fn image(&mut self) -> Result<Vec<u8>, String>;
    /// The whole allocation that holds an address, if the device can reach it.
    fn allocation(&mut self, address: u64) -> Option<Span>;
    /// As [`Self::allocation`], but never the host memory in which a runtime keeps its signals and queues.
    fn device_allocation(&mut self, address: u64) -> Option<Span> {
        self.allocation(address)
    }
    /// Only a back end that can put memory there needs to know.
    fn is_on_host(&mut self, _address: u64) -> bool {
        false
    }
    fn variable(&mut self, name: &str) -> Option<Span>;
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), String>;
    /// Launches, and waits for the end. It is called at most once.
    fn run(&mut self) -> Result<(), String>;
}

/// No driver lists its allocations, so this asks at each address where one could begin.
fn allocations_in(held: &mut dyn Held, range: Span) -> Vec<Span> {
    const ALIGNMENT: u64 = 256;
    let (mut found, mut address) = (Vec::new(), range.address.next_multiple_of(ALIGNMENT));
    while address < range.end() {
        let allocation = held.device_allocation(address);
        found.extend(allocation.filter(|it| range.holds(it.address)));
        address = (allocation.map_or(0, Span::end).max(address + 1)).next_multiple_of(ALIGNMENT);
    }
    found
}

pub struct Recorder {
    board: &'static Board,
}

pub fn address() -> Option<&'static SocketAddr> {
    let read = || SocketAddr::from_abstract_name(env::var(SOCKET_VARIABLE).ok()?).ok();
    ADDRESS.get_or_init(read).as_ref()
}

fn open(opening: &Opening) -> Option<UnixStream> {
    let socket = loop {
        match UnixStream::connect_addr(address()?) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => break result.ok().filter(system::is_same_user)?,
        }
    };
    send(&socket, opening).ok()?;
    Some(socket)
}

fn ask<T: Wire>(opening: &Opening) -> Option<T> {
    receive(&open(opening)?).ok()
}

impl Recorder {
    pub fn get() -> Option<&'static Self> {
        static RECORDER: OnceLock<Option<Recorder>> = OnceLock::new();
        let meet = || {
            lock::prepare_for_fork();
            let path: String = ask(&Opening::Hello)?;
            let file = fs::File::options().read(true).write(true).open(path).ok()?;
            let board = system::map_shared(&file, size_of::<Board>())?;
            // SAFETY: the mapping has the board's size and is never removed, and any bytes are a board.
            let board = unsafe { &*board.cast() };
            Some(Self { board })
        };
        RECORDER.get_or_init(meet).as_ref()
    }

    pub fn is_listing(&self) -> bool {
        self.board.is_listing.load(Relaxed)
    }

    /// The slot of the kernel that a driver's handle stands for. `symbol` is called only for a new handle.
    pub fn slot(
        &self,
        handle: u64,
        geometry: &Geometry,
        symbol: impl FnOnce() -> Option<String>,
    ) -> Option<&'static Slot> {
        let geometry = self.is_listing().then_some(*geometry);
        if let Some(slot) = SEEN.with(|seen| seen.get(&(handle, geometry)).copied()) {
            return slot;
        }
        let symbol = symbol()?;
        let index = ask::<u32>(&Opening::Kernel(Sighting { symbol, geometry }));
        let slot = index.and_then(|index| self.board.slots.get(index as usize));
        SEEN.with(|seen| seen.insert((handle, geometry), slot));
        slot
    }

    /// Call this when code is unloaded, because its handles may then be given to other kernels.
    pub fn forget_handles(&self) {
        SEEN.with(BTreeMap::clear);
    }

    /// Counts one launch, and says whether to [`offer`](Self::offer) it.
    pub fn count(&self, slot: &Slot, is_in_graph: bool) -> bool {
        if self.is_listing()
            && let Some(kernel) = self.board.slots.get(slot.kernel.load(Relaxed))
        {
            let position = kernel.kernel_launches.fetch_add(1, Relaxed) + 1;
            if slot.launches.fetch_add(1, Relaxed) == 0 {
                slot.first.store(position, Relaxed);
            }
            (slot.launches_in_graphs).fetch_add(is_in_graph.into(), Relaxed);
        }
        let pass_over = |skip: u64| skip.checked_sub(1);
        self.wants(slot) && (self.board.skip.fetch_update(Relaxed, Relaxed, pass_over)).is_err()
    }

    pub fn wants(&self, slot: &Slot) -> bool {
        slot.is_wanted.load(Relaxed) && self.left() > 0
    }

    /// How many more launches may be recorded.
    pub fn left(&self) -> u64 {
        self.board.left.load(Relaxed)
    }

    /// Answers the recorder's questions about a launch. If they did not include [`Held::run`], the caller
    /// still has to launch.
    pub fn offer(&self, _: &Turn, mut launch: Launch, held: &mut impl Held) {
        launch.process = std::process::id();
        if let Some(socket) = open(&Opening::Launch(launch.into())) {
            while self.answer(&socket, held).is_ok() {}
        }
    }

    fn answer(&self, socket: &UnixStream, held: &mut impl Held) -> io::Result<()> {
        match receive(socket)? {
            Question::Settle => send(socket, &held.settle()),
            Question::Image => send(socket, &held.image()),
            Question::Maps => {
                let maps = fs::read("/proc/self/maps").map_err(|error| error.to_string());
                let maps = maps.map(|maps| String::from_utf8_lossy(&maps).into_owned());
                send(socket, &maps)
            }
            Question::Allocations(addresses) => {
                let mut found: Vec<Span> = Vec::new();
                for address in addresses {
                    if !found.last().is_some_and(|last| last.holds(address)) {
                        found.extend(held.allocation(address));
                    }
                }
                send(socket, &Ok(found))
            }
            Question::AllocationsIn(range) => send(socket, &Ok(allocations_in(held, range))),
            Question::IsOnHost(address) => send(socket, &Ok(held.is_on_host(address))),
            Question::Variables(names) => {
                let spans = Vec::from_iter(names.iter().map(|name| held.variable(name)));
                send(socket, &Ok(spans))
            }
            Question::Read(Transfer { span, window }) => {
                let window = self.board.windows.get(window as usize);
                // SAFETY: the window is this thread's until it answers.
                let window = window.map(|window| unsafe { &mut *window.get() });
                let into = window.and_then(|window| window.get_mut(..span.bytes as usize));
                let into = into.ok_or(io::ErrorKind::InvalidInput)?;
                send(socket, &held.read(span.address, into))
            }
            Question::Run => send(socket, &held.run()),
        }
    }

    /// Says why a launch that [`count`](Self::count) chose cannot be offered.
    pub fn fail(&self, reason: String) {
        ask::<()>(&Opening::Failure(reason));
    }

    pub fn note(&self, text: String) {
        ask::<()>(&Opening::Note(text));
    }

    /// Polls until `poll` has a result. The wait is limited, because the device may itself be waiting for
    /// something that this thread does only after its launch. `what` goes into the error.
    pub fn wait_for<T>(
        &self,
        what: &str,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<T, String> {
        let patience = Duration::from_millis(self.board.patience.load(Relaxed));
        let start = Instant::now();
        loop {
            if let Some(result) = poll() {
                return Ok(result);
            }
            let waited = start.elapsed();
            if !patience.is_zero() && waited > patience {
                return Err(format!(
                    "{what} did not finish in {} s. If it is only slow, raise --timeout. If it waits for \
                     the host or for another kernel, it cannot be replayed",
                    patience.as_secs_f64()
                ));
            }
            thread::sleep((waited / 8).min(Duration::from_millis(5)));
        }
    }
}
