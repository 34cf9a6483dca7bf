//! Times one kernel with events, keeping the host's launch latency out.
//!
//! The stream waits at a gate while the host queues the events and the kernel, so the GPU meets
//! them back to back however slowly they were submitted. Recording an event takes the GPU over a
//! microsecond itself, so each sample measures that cost too and leaves it out.

use super::device::load_module;
use super::driver::{CallResult, Driver, Handle, output};
use crate::backends::{Cache, DeviceInfo};
use anyhow::Result;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

pub struct Timer {
    driver: &'static Driver,
    /// Host memory that the stream watches, and its address on the device.
    gate: &'static AtomicU32,
    gate_address: u64,
    /// The first one is the one in use.
    lanes: Vec<Lane>,
    cache_bytes: u64,
    evictor: Option<Evictor>,
}

#[derive(Clone, Copy)]
struct Lane {
    stream: Handle,
    /// Three events in a row: nothing lies between the first two, and the kernel between the last two.
    events: [Handle; 3],
}

impl Timer {
    /// Each stream has a bias of its own, of up to 0.15 microseconds on an H200, and another in the
    /// next process. Taking turns among many evens that out.
    const LANES: usize = 32;

    pub fn new(driver: &'static Driver, device: &DeviceInfo) -> Result<Self> {
        const DEVICE_MAPPED: u32 = 2;
        // SAFETY: each call stores one value. The pinned word is page-aligned and never freed.
        unsafe {
            let word = output(|word| driver.cuMemHostAlloc(word, 4, DEVICE_MAPPED))?;
            word.cast::<u32>().write(0);
            let event = || output(|event| driver.cuEventCreate(event, 0));
            let lane = || {
                let stream = output(|stream| driver.cuStreamCreate(stream, 0))?;
                Ok(Lane {
                    stream,
                    events: [event()?, event()?, event()?],
                })
            };
            Ok(Self {
                driver,
                gate: AtomicU32::from_ptr(word.cast()),
                gate_address: output(|address| {
                    driver.cuMemHostGetDevicePointer_v2(address, word, 0)
                })?,
                lanes: (0..Self::LANES)
                    .map(|_| lane())
                    .collect::<CallResult<_>>()?,
                cache_bytes: device.details["l2_cache_bytes"].as_u64().unwrap_or(0),
                evictor: None,
            })
        }
    }

    /// Where the next sample's work goes.
    pub fn stream(&self) -> Handle {
        self.lanes[0].stream
    }

    /// Moves on to the next stream. The present one must be idle.
    pub fn advance(&mut self) {
        self.lanes.rotate_left(1);
    }

    /// Queues whatever `enqueue` does between the events, and lets the stream go.
    pub fn surround(&mut self, cache: Cache, enqueue: impl FnOnce() -> CallResult) -> Result<()> {
        const UNTIL_EQUAL: u32 = 1;
        let Lane {
            stream,
            events: [idle, start, end],
        } = self.lanes[0];
        if cache == Cache::Cold {
            let evictor = match &mut self.evictor {
                Some(evictor) => evictor,
                unset => unset.insert(Evictor::new(self.driver, self.cache_bytes)?),
            };
            evictor.enqueue(self.driver, stream)?;
        }
        let open = self.gate.load(Ordering::Relaxed).wrapping_add(1);

        // SAFETY: the gate and the events belong to this context.
        let queued = unsafe {
            (self
                .driver
                .cuStreamWaitValue32_v2(stream, self.gate_address, open, UNTIL_EQUAL))
            .and_then(|()| self.driver.cuEventRecord(idle, stream))
            .and_then(|()| self.driver.cuEventRecord(start, stream))
            .and_then(|()| enqueue())
            .and_then(|()| self.driver.cuEventRecord(end, stream))
        };
        // Opened after a failure too, or the stream would wait forever.
        self.gate.store(open, Ordering::Release);
        Ok(queued?)
    }

    /// Valid once the stream is idle.
    pub fn elapsed(&self) -> Result<Duration> {
        let [idle, start, end] = self.lanes[0].events;
        // SAFETY: the call stores one float.
        let between =
            |from, to| output(|time| unsafe { self.driver.cuEventElapsedTime(time, from, to) });
        let milliseconds = between(start, end)? - between(idle, start)?;
        Ok(Duration::from_secs_f64(
            f64::from(milliseconds).max(0.0) / 1e3,
        ))
    }
}

struct Evictor {
    function: Handle,
    address: u64,
    bytes: u64,
}

impl Evictor {
    /// The cache is not strictly least-recently-used, so reading its own size would leave survivors.
    const CACHE_MULTIPLE: u64 = 4;
    const THREADS: u32 = 256;
    const BYTES_PER_THREAD: u64 = 16;

    fn new(driver: &Driver, cache_bytes: u64) -> Result<Self> {
        let module = load_module(driver, include_bytes!("evict.ptx"))?;
        let bytes = (Self::CACHE_MULTIPLE * cache_bytes).max(32 << 20);
        // SAFETY: each call stores one value.
        unsafe {
            Ok(Self {
                function: output(|function| {
                    driver.cuModuleGetFunction(function, module, c"evict".as_ptr())
                })?,
                address: output(|address| driver.cuMemAlloc_v2(address, bytes as usize))?,
                bytes,
            })
        }
    }

    fn enqueue(&mut self, driver: &Driver, stream: Handle) -> CallResult {
        let groups =
            self.bytes
                .div_ceil(u64::from(Self::THREADS) * Self::BYTES_PER_THREAD) as u32;
        let mut parameters: [*mut c_void; 2] =
            [(&raw mut self.address).cast(), (&raw mut self.bytes).cast()];
        // SAFETY: the parameters are the two that `evict.ptx` declares.
        unsafe {
            let parameters = parameters.as_mut_ptr();
            driver.cuLaunchKernel(
                self.function,
                groups,
                1,
                1,
                Self::THREADS,
                1,
                1,
                0,
                stream,
                parameters,
                null_mut(),
            )
        }
    }
}
