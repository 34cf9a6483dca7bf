//! Finds the allocation that holds an address, and reads it.

use super::api::{SUCCESS, Status, api, checked};
use super::memory::{LOCKED, MANAGED, MAPPED, RELEASES};
use super::signal::Signal;
use crate::protocol::Span;
use crate::recorder::Recorder;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::ptr::null;
use std::thread;

/// The start of `hsa_amd_pointer_info_t`.
#[repr(C)]
#[derive(Default)]
pub struct PointerInfo {
    size: u32,
    kind: u32,
    address: u64,
    _host_address: u64,
    bytes: u64,
    _user_data: u64,
    owner: u64,
}

impl PointerInfo {
    const POOL: u32 = 1;
    const GRAPHICS: u32 = 3;
    const IPC: u32 = 4;

    fn of(address: u64) -> (Status, Self) {
        let mut info = Self {
            size: size_of::<Self>() as u32,
            ..Self::default()
        };
        // SAFETY: any address may be asked about, and no list of agents is asked for.
        let status = unsafe { (api().pointer_info)(address, &mut info, 0, 0, 0) };
        (status, info)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    /// A pool or a region, which `hsa_memory_copy` knows.
    Pool,
    /// The process's own memory, which the host sees at an address that is higher by this much.
    Host(u64),
    /// Virtual memory, which `hsa_memory_copy` would take for the host's.
    Mapped,
}

/// Memory as one GPU sees it during one launch.
pub struct Reader {
    recorder: &'static Recorder,
    agent: u64,
    /// What the hooks have listed, in order and with no overlap.
    listed: Vec<(Span, Home)>,
    /// Whether an address was asked about that is another process's or a graphics API's.
    pub has_met_foreign: bool,
}

impl Reader {
    pub fn new(recorder: &'static Recorder, agent: u64) -> Self {
        Self {
            recorder,
            agent,
            listed: listed(agent),
            has_met_foreign: false,
        }
    }

    pub fn allocation(&mut self, address: u64) -> Option<Span> {
        self.find(address).map(|(span, _)| span)
    }

    /// Whether the address lies in one of this GPU's pools.
    pub fn is_on_gpu(&self, address: u64) -> bool {
        let (status, info) = PointerInfo::of(address);
        status == SUCCESS && info.kind == PointerInfo::POOL && info.owner == self.agent
    }

    fn find(&mut self, address: u64) -> Option<(Span, Home)> {
        let after = (self.listed).partition_point(|(span, _)| span.address <= address);
        let listed = self.listed[..after].last().copied();
        let listed = listed.filter(|(span, _)| span.holds(address));
        if let Some((_, Home::Mapped)) = listed {
            return listed;
        }
        let (status, info) = PointerInfo::of(address);
        let span = Span {
            address: info.address,
            bytes: info.bytes,
        };
        self.has_met_foreign |= [PointerInfo::GRAPHICS, PointerInfo::IPC].contains(&info.kind);
        match info.kind {
            PointerInfo::POOL if status == SUCCESS && span.holds(address) => {
                Some((span, Home::Pool))
            }
            _ => listed,
        }
    }

    pub fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), String> {
        let bytes = into.len() as u64;
        if bytes == 0 {
            return Ok(());
        }
        let _no_release = RELEASES.write();
        if let Some((_, Home::Mapped)) = self.find(address) {
            self.listed = listed(self.agent);
        }
        match self.find(address) {
            Some((span, home)) if bytes <= span.end() - address => match home {
                Home::Pool => self.copy(address, into),
                Home::Mapped => self.copy_mapped(address, into),
                // The program can unmap such memory at any time, and through this file that is only an error.
                Home::Host(shift) => File::open("/proc/self/mem")
                    .and_then(|memory| memory.read_exact_at(into, address.wrapping_add(shift)))
                    .map_err(|error| format!("cannot read host memory at {address:#x}: {error}")),
            },
            _ => Err(format!(
                "no allocation holds the {bytes} bytes at {address:#x}; another thread may have freed them"
            )),
        }
    }

    /// The call has no time limit, and may queue behind a copy of the program's that waits for the held launch. So
    /// another thread makes it. `into` is the recorder's window, which outlasts that thread.
    fn copy(&self, from: u64, into: &mut [u8]) -> Result<(), String> {
        let (to, bytes) = (into.as_mut_ptr() as u64, into.len() as u64);
        // SAFETY: the runtime knows the source, and locks the target for the copy.
        let copy = move || unsafe { (api().memory_copy)(to, from, bytes) };
        let copying = (thread::Builder::new().spawn(copy)).map_err(|error| error.to_string())?;
        (self.recorder).wait_for("a copy from the GPU", || {
            copying.is_finished().then_some(())
        })?;
        checked("hsa_memory_copy", copying.join().unwrap_or(SUCCESS))
    }

    fn copy_mapped(&self, from: u64, into: &mut [u8]) -> Result<(), String> {
        let (host, bytes) = (into.as_mut_ptr() as u64, into.len() as u64);
        let (gpu, done, mut to) = (self.agent, Signal::new(1)?, 0);
        // SAFETY: the GPU may access the source, and the target stays locked until the copy is over.
        unsafe {
            let locked = (api().lock)(host, bytes, &gpu, 1, &mut to);
            checked("hsa_amd_memory_lock", locked)?;
            let started = (api().async_copy)(to, gpu, from, gpu, bytes, 0, null(), done.0);
            checked("hsa_amd_memory_async_copy", started)?;
            (self.recorder)
                .wait_for("a copy from the GPU", || (done.value() == 0).then_some(()))?;
            checked("hsa_amd_memory_unlock", (api().unlock)(host))
        }
    }
}

/// Pieces of virtual memory that touch are one allocation, since a kernel may walk from one into the next. Host
/// ranges are joined only where they overlap.
fn listed(agent: u64) -> Vec<(Span, Home)> {
    let can_access = |piece: &Span| {
        let mut permissions = 0;
        // SAFETY: the runtime refuses an address that is not mapped.
        let status = unsafe { (api().vmem_get_access)(piece.address, &mut permissions, agent) };
        status == SUCCESS && permissions & 1 != 0
    };
    let mapped = MAPPED.with(|it| it.clone()).into_iter().filter(can_access);
    let locked = LOCKED.with(|it| it.clone()).into_iter();
    let mut all = Vec::from_iter(mapped.map(|span| (span, Home::Mapped)));
    all.extend(locked.map(|(span, host)| (span, Home::Host(host.wrapping_sub(span.address)))));
    all.extend(managed().into_iter().map(|span| (span, Home::Host(0))));
    all.sort_by_key(|(span, _)| *span);
    all.dedup_by(|(next, next_home), (kept, home)| {
        let touches = next.address == kept.end() && [*home, *next_home] == [Home::Mapped; 2];
        let is_joined = touches || next.address < kept.end();
        if is_joined && home == next_home {
            kept.bytes = kept.end().max(next.end()) - kept.address;
        }
        is_joined
    });
    all
}

/// The managed memory of which the process can still read all.
fn managed() -> Vec<Span> {
    let mut managed = Vec::from_iter(MANAGED.with(|it| it.clone()));
    if managed.is_empty() {
        return managed;
    }
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let readable = Span::mapped(&maps).filter(|(_, is_readable)| *is_readable);
    let readable = Vec::from_iter(readable.map(|(range, _)| range));
    managed.retain(|span| {
        let reach = |at, range: &Span| if range.holds(at) { range.end() } else { at };
        readable.iter().fold(span.address, reach) >= span.end()
    });
    managed
}
