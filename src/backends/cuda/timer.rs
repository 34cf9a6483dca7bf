//! Times one kernel with events, keeping the host's launch latency out.
//!
//! The stream waits at a gate while the host queues the events and the kernel, so the GPU meets
//! them back to back however slowly they were submitted. Recording an event takes the GPU over a
//! microsecond itself, so each sample measures that cost too and leaves it out.

use super::api::{CallResult, Driver, Event, Stream};
use super::safe::{Kernel, Module, Shape};
use crate::backends::linux::Mute;
use crate::backends::{Cache, DeviceInfo};
use crate::image::{Binary, Image};
use anyhow::Result;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

pub struct Timer {
    driver: &'static Driver,
    /// Host memory that the stream watches, and its address on the device.
    gate: &'static AtomicU32,
    gate_address: u64,
    /// The first one is the one in use.
    tracks: Vec<Track>,
    cache_bytes: u64,
    evictor: Option<Evictor>,
    pub mute: Mute,
}

#[derive(Clone, Copy)]
struct Track {
    stream: Stream,
    /// Three events in a row: nothing lies between the first two, and the kernel between the last two.
    events: [Event; 3],
}

impl Timer {
    /// Each stream has a bias of its own, of up to 0.15 microseconds on an H200, and another in the
    /// next process. Taking turns among many evens that out.
    const TRACKS: usize = 32;

    pub fn new(driver: &'static Driver, device: &DeviceInfo) -> Result<Self> {
        let (gate, gate_address) = driver.mapped_word()?;
        let event = || driver.cuEventCreate(0);
        let track = |_| {
            Ok(Track {
                stream: driver.cuStreamCreate(0)?,
                events: [event()?, event()?, event()?],
            })
        };
        Ok(Self {
            driver,
            gate,
            gate_address,
            tracks: (0..Self::TRACKS).map(track).collect::<CallResult<_>>()?,
            cache_bytes: device.details["l2_cache_bytes"].as_u64().unwrap_or(0),
            evictor: None,
            mute: Mute::new()?,
        })
    }

    /// Where the next sample's work goes.
    pub fn stream(&self) -> Stream {
        self.tracks[0].stream
    }

    /// Moves on to the next stream. The present one must be idle.
    pub fn advance(&mut self) {
        self.tracks.rotate_left(1);
    }

    /// Queues whatever `enqueue` does between the events, and lets the stream go.
    pub fn surround(&mut self, cache: Cache, enqueue: impl FnOnce() -> CallResult) -> Result<()> {
        const UNTIL_EQUAL: u32 = 1;
        let Track {
            stream,
            events: [idle, start, end],
        } = self.tracks[0];
        if cache == Cache::Cold {
            let evictor = match &mut self.evictor {
                Some(evictor) => evictor,
                unset => unset.insert(Evictor::new(self.driver, self.cache_bytes)?),
            };
            evictor.enqueue(stream)?;
        }
        let open = self.gate.load(Ordering::Relaxed).wrapping_add(1);
        let driver = self.driver;
        let queued = (driver.cuStreamWaitValue32_v2(stream, self.gate_address, open, UNTIL_EQUAL))
            .and_then(|()| driver.cuEventRecord(idle, stream))
            .and_then(|()| driver.cuEventRecord(start, stream))
            .and_then(|()| enqueue())
            .and_then(|()| driver.cuEventRecord(end, stream));
        // Opened after a failure too, or the stream would wait forever.
        self.gate.store(open, Ordering::Release);
        Ok(queued?)
    }

    /// Valid once the stream is idle.
    pub fn elapsed(&self) -> Result<Duration> {
        let [idle, start, end] = self.tracks[0].events;
        let between = |from, to| self.driver.cuEventElapsedTime(from, to);
        let (span, overhead) = (between(start, end)?, between(idle, start)?);
        // Another process may hold the GPU while the overhead is measured. Such a sample is better too slow than 0.
        let milliseconds = if overhead < span {
            span - overhead
        } else {
            span
        };
        Ok(Duration::from_secs_f64(
            f64::from(milliseconds).max(0.0) / 1e3,
        ))
    }
}

/// A kernel that reads a flush buffer, which pushes everything else out of the cache.
struct Evictor {
    kernel: Kernel,
    address: u64,
    bytes: u64,
}

impl Evictor {
    /// The cache is not strictly least-recently-used, so reading its own size would leave survivors.
    const CACHE_MULTIPLE: u64 = 4;
    const THREADS: u32 = 256;
    const BYTES_PER_THREAD: u64 = 16;

    fn image() -> Result<Image> {
        let binary = Binary::from_bytes(Path::new("evict.ptx"), include_bytes!("evict.ptx").into());
        binary.load(&binary.entries[0])
    }

    fn new(driver: &'static Driver, cache_bytes: u64) -> Result<Self> {
        let bytes = (Self::CACHE_MULTIPLE * cache_bytes).max(32 << 20);
        Ok(Self {
            kernel: Module::load(driver, &Self::image()?)?.kernel("evict")?,
            address: driver.cuMemAlloc_v2(bytes as usize)?,
            bytes,
        })
    }

    fn enqueue(&self, stream: Stream) -> CallResult {
        let group_bytes = u64::from(Self::THREADS) * Self::BYTES_PER_THREAD;
        let shape = Shape {
            grid: [self.bytes.div_ceil(group_bytes) as u32, 1, 1],
            block: [Self::THREADS, 1, 1],
            ..Shape::default()
        };
        let arguments = [self.address, self.bytes].map(u64::to_le_bytes);
        (self.kernel).enqueue(&shape, arguments.as_flattened(), stream)
    }
}

#[cfg(test)]
#[test]
fn the_evictor_takes_an_address_and_a_size() {
    let image = Evictor::image().unwrap();
    let places = image.kernels[0]
        .params
        .iter()
        .map(|param| (param.offset, param.size));
    assert_eq!(Vec::from_iter(places), [(0, 8), (8, 8)]);
}
