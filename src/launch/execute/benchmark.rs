//! One launch on its device, which gives sample after sample on the same inputs.

use super::context::{Context, Module};
use super::instance::Instance;
use super::snapshot::Snapshot;
use super::statistics::{FEWEST_SAMPLES, Sampling, Timing};
use crate::backends::{Device, Region};
use crate::data::Array;
use crate::data::parallel::pieces;
use crate::finding::Completion;
use crate::launch::bind::buffer::Buffer;
use crate::launch::blob::Contents;
use crate::launch::plan::Plan;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A turn ends after this many samples, or this much time.
pub const TURN_SAMPLES: usize = 8;
const LONGEST_TURN: Duration = Duration::from_millis(20);

/// Stability is looked at after each batch.
const BATCH: usize = 64;

/// A plan that has passed its checks.
pub struct Side {
    pub plan: Plan,
    /// Which buffers the kernel wrote when it was checked.
    pub changed: Vec<bool>,
}

/// Why a launch could not be timed.
pub enum Stop {
    Error(anyhow::Error),
    Unfinished(Completion),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Error(error)
    }
}

fn finished(completion: Completion) -> Result<(), Stop> {
    match completion.is_finished() {
        true => Ok(()),
        false => Err(Stop::Unfinished(completion)),
    }
}

/// Between samples its buffers hold their inputs.
pub struct Benchmark<'a> {
    /// Tells it from the others that are on a device with it.
    serial: usize,
    side: &'a Side,
    sampling: &'a Sampling,
    pub instance: Instance<'a>,
    /// The module's variables as this launch needs them. Another benchmark may share the module.
    variables: Snapshot,
    /// A copy on the device of each region that the kernel changes, with that region's address.
    backups: Vec<(Region, u64)>,
    pub series: Series,
}

impl<'a> Benchmark<'a> {
    const BACKUP: &'static str = "a copy to restore the inputs from";

    /// Shares inputs and backups with the `others` on the same device, and with the `rival` that it is compared to.
    pub fn new(
        context: &mut Context,
        (side, sampling): (&'a Side, &'a Sampling),
        others: &[&Benchmark],
        rival: Option<&Benchmark>,
    ) -> Result<Self, Stop> {
        let mut benchmark = Self {
            serial: others.len() + usize::from(rival.is_some()),
            side,
            sampling,
            instance: Instance::new(&side.plan, false),
            variables: Snapshot::default(),
            backups: Vec::new(),
            series: Series::default(),
        };
        let peers = rival.into_iter().chain(others.iter().copied());
        let peers = Vec::from_iter(peers.filter(|peer| peer.device_id() == benchmark.device_id()));
        let find = |ours: &Buffer| {
            peers.iter().find_map(|peer| {
                // Two launch files may name the same data in two ways.
                let is_rival = rival.is_some_and(|rival| rival.serial == peer.serial);
                let mut theirs = peer.side.plan.buffers.iter();
                Some(
                    peer.instance.buffers
                        [theirs.position(|theirs| is_same_input(ours, theirs, is_rival))?],
                )
            })
        };
        let shared = Vec::from_iter(side.plan.buffers.iter().map(find));
        let (device, modules) = context.open(&side.plan);
        match benchmark.set_up(device, &modules, &shared, &peers) {
            Ok(()) => Ok(benchmark),
            Err(stop) => {
                // The first failure is the one to report, and the context notes a second.
                _ = context.release(benchmark.instance);
                Err(stop)
            }
        }
    }

    pub fn device_id(&self) -> &'a str {
        &self.side.plan.choice.device.id
    }

    pub fn sampling(&self) -> &Sampling {
        self.sampling
    }

    /// `shared` has, for each buffer, a region that holds its contents already.
    fn set_up(
        &mut self,
        device: &mut dyn Device,
        modules: &[&Module],
        shared: &[Option<Region>],
        peers: &[&Benchmark],
    ) -> Result<(), Stop> {
        let plan = self.instance.plan;
        let variables = || modules.iter().flat_map(|module| module.initial.regions());
        for module in modules {
            module.initial.restore(device)?;
        }
        finished(self.instance.set_up(device, |position| shared[position])?)?;
        self.variables = Snapshot::take(device, variables())?;

        let buffers = plan.buffers.iter().zip(self.instance.buffers.clone());
        let buffers = buffers.zip(&self.side.changed);
        for ((buffer, region), _) in buffers.filter(|(_, changed)| **changed) {
            let mut shareable = peers.iter().flat_map(|peer| &peer.backups);
            let copy =
                match shareable.find(|(_, of)| buffer.symbol.is_none() && *of == region.address) {
                    Some((copy, _)) => *copy,
                    None => {
                        let copy = self.instance.allocate(device, region.bytes, Self::BACKUP)?;
                        device.copy(region, copy.address)?;
                        copy
                    }
                };
            self.backups.push((copy, region.address));
        }

        // One launch shows which variables and runtime structures the kernel changes too. It also
        // makes the timer take its memory before a later benchmark can.
        let filled = (plan
            .runtime_buffers
            .0
            .iter()
            .zip(&self.instance.runtime_buffers))
        .filter(|(buffer, _)| !matches!(buffer.contents, Contents::Unspecified))
        .map(|(_, region)| *region);
        let before = Snapshot::take(device, variables().chain(filled))?;
        self.sample(device)?;
        for saved in before.0 {
            if saved.restore(device)? {
                let region = saved.region;
                let copy = self.instance.allocate(device, region.bytes, Self::BACKUP)?;
                device.copy(region, copy.address)?;
                self.backups.push((copy, region.address));
            }
        }
        Ok(())
    }

    /// One launch's microseconds.
    pub fn sample(&mut self, device: &mut dyn Device) -> Result<f64, Stop> {
        let (completion, elapsed) = self.instance.time(device, self.sampling.cache)?;
        let Some(elapsed) = elapsed else {
            return Err(Stop::Unfinished(completion));
        };
        for &(copy, address) in &self.backups {
            device.copy(copy, address)?;
        }
        Ok(elapsed.as_nanos() as f64 / 1e3)
    }

    /// The device, with the module's variables as this benchmark left them. `launched_last` is the serial
    /// number of the one that used a device last.
    pub fn enter<'c>(
        &self,
        context: &'c mut Context,
        launched_last: &mut Option<usize>,
    ) -> Result<&'c mut dyn Device, Stop> {
        let (device, _) = context.open(&self.side.plan);
        if launched_last.replace(self.serial) != Some(self.serial) {
            self.variables.restore(device)?;
        }
        Ok(device)
    }

    /// Takes `exactly` that many samples, or else a usual turn's.
    pub fn take_turn(
        &mut self,
        context: &mut Context,
        launched_last: &mut Option<usize>,
        exactly: Option<usize>,
    ) -> Result<(), Stop> {
        let follows_itself = *launched_last == Some(self.serial);
        let device = self.enter(context, launched_last)?;
        // The first launch after another's would pay for the caches that the other filled.
        if !follows_itself {
            self.sample(device)?;
        }
        let start = Instant::now();
        for _ in 0..exactly.unwrap_or(TURN_SAMPLES) {
            let sample = self.sample(device)?;
            self.series.add(sample, self.sampling);
            if exactly.is_none() && (!self.may_have_more() || start.elapsed() >= LONGEST_TURN) {
                break;
            }
        }
        self.series.spent += start.elapsed();
        Ok(())
    }

    pub fn run_destructors(&mut self, device: &mut dyn Device) -> Result<(), Stop> {
        finished(self.instance.run_destructors(device)?)
    }

    pub fn may_have_more(&self) -> bool {
        let (sampling, count) = (self.sampling, self.series.samples.len());
        match sampling.samples {
            Some(wanted) => count < wanted as usize,
            None => count < FEWEST_SAMPLES || self.series.spent < sampling.max_time,
        }
    }

    /// `None` before the first sample.
    pub fn timing(&self) -> Option<Timing> {
        (!self.series.samples.is_empty()).then(|| self.series.timing(self.sampling))
    }
}

/// Whether two launches can use one allocation for these buffers. `may_read` allows comparing their contents.
fn is_same_input(ours: &Buffer, theirs: &Buffer, may_read: bool) -> bool {
    let have_same_bytes = |ours: &Array, theirs: &Array| {
        ours.bytes() == theirs.bytes()
            && pieces(ours.bytes()).all(|(offset, length)| {
                let [ours, theirs] = [ours, theirs].map(|array| {
                    let mut piece = vec![0; length];
                    array.read(offset, &mut piece).ok().map(|()| piece)
                });
                ours.is_some() && ours == theirs
            })
    };
    let address = |buffer: &Buffer| buffer.recorded.as_ref().map(|it| it.address);
    ours.name == theirs.name
        && address(ours) == address(theirs)
        && ours.symbol.is_none()
        && theirs.symbol.is_none()
        && (Arc::ptr_eq(&ours.array, &theirs.array)
            || (may_read && have_same_bytes(&ours.array, &theirs.array)))
}

#[derive(Default)]
pub struct Series {
    pub samples: Vec<f64>,
    spent: Duration,
    /// The median at the end of the last whole batch.
    pub median_us: Option<f64>,
    /// Never set under `--samples`.
    pub has_settled: bool,
    /// How many samples there were when the device was last asked about throttling.
    asked_after: usize,
    throttled_samples: usize,
    throttled_by: Option<String>,
}

impl Series {
    fn add(&mut self, sample: f64, sampling: &Sampling) {
        self.samples.push(sample);
        if sampling.samples.is_none() && self.samples.len().is_multiple_of(BATCH) {
            let timing = self.timing(sampling);
            (self.median_us, self.has_settled) = (Some(timing.median_us), timing.stable);
        }
    }

    /// `ask` says what holds the clocks down, for the samples since it was last called.
    pub fn note_throttling(&mut self, ask: impl FnOnce() -> Option<String>) {
        let fresh =
            self.samples.len() - std::mem::replace(&mut self.asked_after, self.samples.len());
        if fresh > 0
            && let Some(cause) = ask()
        {
            self.throttled_samples += fresh;
            self.throttled_by = Some(cause);
        }
    }

    fn timing(&self, sampling: &Sampling) -> Timing {
        let timing = Timing::new(self.samples.clone(), sampling);
        Timing {
            stable: timing.stable || self.has_settled,
            throttled_samples: self.throttled_samples,
            throttled_by: self.throttled_by.clone(),
            ..timing
        }
    }
}
