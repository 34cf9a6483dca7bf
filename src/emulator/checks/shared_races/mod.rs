//! Finds races on shared memory, between the waves of a group.
//!
//! The `detector` is exact, and costs a few nanoseconds for each word. Most accesses never reach it:
//! one that overlaps nothing with which it could race waits in a backlog, and the next barrier makes the
//! backlog irrelevant. Only when an access may race, or synchronises, does the detector catch up.
//! Asynchronous accesses and those of other groups outlast a barrier, so a group that may meet them has no backlog.

mod backlog;
mod clocks;
mod detector;
mod footprints;
mod history;
mod openmp;

use super::race_evidence::report::Reporter;
use super::race_evidence::touch::Touch;
use crate::emulator::engine::access::Order;
use crate::emulator::engine::checks::{SharedAccess, SharedBatch};
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::row::{ROW_LANES, lanes};
use crate::emulator::engine::synchronisation::Synchronisation;
use crate::vectors::with_vectors;
use backlog::{Backlog, Lanes, Release};
use detector::Detector;
use footprints::{Footprints, Hulls};
use history::{Event, Kind, MAX_WAVES};

pub struct SharedRaces {
    detector: Detector,
    /// Covers all accesses since the last barrier that ordered everything before it.
    footprints: Footprints,
    /// The same, more roughly.
    hulls: Hulls,
    backlog: Backlog,
    /// How many of the backlog's last accesses `footprints` lacks. Only one that meets their hulls needs them there.
    untraced: usize,
    /// The backlog from before that barrier. A wave that has signalled it, but not waited for it,
    /// can still race with these.
    retired: Backlog,
    /// The waves that have not left that barrier, as bits.
    behind: u32,
    waves: usize,
    /// The time of each wave's last access.
    latest: [u64; MAX_WAVES],
    /// True if every access goes to the detector.
    is_exact: bool,
}

impl SharedRaces {
    pub fn new(dispatch: &Dispatch) -> Self {
        let (shared_bytes, waves) = (dispatch.shared_bytes, dispatch.waves_per_group());
        Self {
            detector: Detector::new(dispatch),
            footprints: Footprints::new(shared_bytes, waves),
            hulls: Hulls::default(),
            backlog: Backlog::default(),
            untraced: 0,
            retired: Backlog::default(),
            behind: 0,
            waves,
            latest: [0; MAX_WAVES],
            is_exact: false,
        }
    }

    /// Says whether the access acquires: whether it reads a flag or takes a lock.
    #[inline(always)]
    pub fn access(&mut self, access: &SharedAccess, reporter: &mut Reporter) -> bool {
        let event = self.detector.event_of(access);
        if let Some(event) = event {
            self.defer_or_examine(access, event, reporter);
        }
        event.is_some_and(|event| event.kind.acquires(access.op))
    }

    #[inline(always)]
    fn defer_or_examine(&mut self, access: &SharedAccess, event: Event, reporter: &mut Reporter) {
        let (wave, kind) = (access.half.wave, event.kind);
        self.latest[wave % MAX_WAVES] = event.time;
        if kind == Kind::Read && reporter.is_watching() {
            reporter.watch(&Touch::of_shared(access), self.detector.barriers(wave));
        }
        if let Some(excuse) = self.detector.follow(wave, kind, access.op, &access.span) {
            reporter.excuse(excuse);
        }
        if self.is_exact || matches!(access.op.order, Order::Asynchronous(_)) {
            self.is_exact = true;
            self.catch_up();
            return self.detector.examine(access, event, reporter);
        }
        self.trace();
        self.hulls.add(kind, 1 << wave, &access.span);
        let may_race =
            self.footprints.add(kind, wave, &access.span) || self.behind >> wave & 1 != 0;
        if may_race || kind.acquires(access.op) || !self.detector.can_wait(kind) {
            self.catch_up();
            return self.detector.examine(access, event, reporter);
        }
        let lanes = match access.is_run {
            true => Lanes::Run(access.span.start),
            false => Lanes::at(access.offsets),
        };
        self.backlog
            .push(event, access.op.bytes, access.active, lanes);
        self.keep_bounded();
    }

    /// Takes a convoy's access whole, unless it overlaps one that it could race with.
    #[inline(always)]
    pub fn defer(&mut self, batch: &SharedBatch) -> bool {
        let (op, kind) = (batch.op, Kind::of(batch.op, false));
        if self.is_exact
            || self.behind != 0
            || self.detector.may_be_runtimes(&batch.span)
            || !self.detector.can_wait(kind)
        {
            return false;
        }
        if !self.hulls.add(kind, batch.members(), &batch.span) {
            self.untraced += batch.halves.count_ones() as usize;
        } else if batch.starts.is_none() || self.trace_runs(batch, kind) {
            return false;
        }
        let row = usize::from(batch.offsets.row);
        for (half, active, span) in batch.parts() {
            let event = self.detector.event(op, half, kind);
            self.latest[half.wave % MAX_WAVES] = event.time;
            self.detector.follow(half.wave, kind, op, &span);
            let lanes = match batch.starts {
                Some(_) => Lanes::Run(span.start),
                None => Lanes::At {
                    offsets: &half.rows[row],
                    bias: batch.offsets.bias,
                    key: 32 * row + half.first_thread / ROW_LANES,
                },
            };
            self.backlog.push(event, op.bytes, active, lanes);
        }
        self.keep_bounded();
        true
    }

    /// Adds a batch to the footprints, up to the first half that may race. Says whether there is one.
    #[inline(never)]
    fn trace_runs(&mut self, batch: &SharedBatch, kind: Kind) -> bool {
        self.trace();
        (batch.parts()).any(|(half, _, span)| self.footprints.add(kind, half.wave, &span))
    }

    /// Brings the footprints up to date.
    #[inline(always)]
    fn trace(&mut self) {
        if self.untraced > 0 {
            self.trace_backlog();
        }
    }

    #[inline(never)]
    fn trace_backlog(&mut self) {
        let first = self.backlog.accesses.len() - std::mem::take(&mut self.untraced);
        with_vectors(
            #[inline(always)]
            || {
                for access in &self.backlog.accesses[first..] {
                    let Event { kind, agent, .. } = access.event;
                    self.footprints
                        .add(kind, agent.into(), &self.backlog.span(access));
                }
            },
        );
    }

    fn catch_up(&mut self) {
        self.trace();
        for backlog in [&mut self.retired, &mut self.backlog] {
            for access in &backlog.accesses {
                self.detector.record(access, &backlog.offsets(access));
            }
            for &release in &backlog.releases {
                self.detector.synchronise(release, false);
            }
            backlog.clear();
        }
    }

    #[inline(always)]
    fn keep_bounded(&mut self) {
        if self.backlog.is_full() {
            self.trace();
            if !self.backlog.shrink() {
                self.catch_up();
            }
        }
    }

    pub fn start_group(&mut self, group: u64) {
        self.detector.start_group(group);
        self.is_exact = self.detector.clocks.is_clustered();
        self.footprints.clear();
        (self.hulls, self.untraced) = Default::default();
        self.backlog.clear();
        self.retired.clear();
        self.behind = 0;
    }

    /// A lock or a flag in global memory can guard shared memory.
    #[inline(always)]
    pub fn global_access(&mut self, touch: &Touch) {
        match Kind::of(touch.op, true) {
            // Some kernels load all their data past the caches.
            Kind::Poll if !touch.has_one_address() => {}
            Kind::Read if touch.op.order == Order::Volatile && touch.has_one_address() => {
                self.synchronise(touch, Kind::Poll)
            }
            Kind::Read => {}
            // A store to one address may set a flag or unlock a lock. One to many is data.
            Kind::Write if !touch.has_one_address() => {}
            kind => self.synchronise(touch, kind),
        }
    }

    #[inline(never)]
    fn synchronise(&mut self, touch: &Touch, kind: Kind) {
        let (wave, acquires, mut previous) = (touch.wave, kind.acquires(touch.op), None);
        let distinct = lanes(touch.active)
            .map(|lane| touch.bytes_of(lane).start)
            .filter(move |&address| previous.replace(address) != Some(address));
        let time = self.detector.clocks.tick();
        self.latest[wave % MAX_WAVES] = time;
        let releases = distinct.map(|address| Release {
            address,
            time,
            wave: wave as u8,
            kind,
        });
        if acquires || self.is_exact || kind == Kind::Exchange || self.behind >> wave & 1 != 0 {
            self.catch_up();
            return releases.for_each(|release| self.detector.synchronise(release, acquires));
        }
        self.backlog.releases.extend(releases);
        self.keep_bounded();
    }

    pub fn pass(&mut self, event: Synchronisation) {
        self.catch_up();
        self.detector.pass(event);
    }

    pub fn fence(&mut self, waves: u32) {
        self.detector.fence(waves);
    }

    pub fn swap_with(&mut self, peer: &mut Self) {
        self.detector.swap_with(&mut peer.detector);
    }

    pub fn arrive(&mut self, waves: u32) {
        lanes(waves).for_each(|wave| self.detector.arrive(wave));
    }

    pub fn complete_barrier(&mut self) {
        self.detector.forget_fences();
        if self
            .detector
            .clocks
            .complete_barrier(&self.latest[..self.waves])
        {
            self.footprints.clear();
            (self.hulls, self.untraced) = Default::default();
            self.retired.clear();
            std::mem::swap(&mut self.backlog, &mut self.retired);
            self.behind = u32::MAX >> (32 - self.waves);
        } else {
            self.catch_up();
        }
    }

    pub fn leave_barrier(&mut self, waves: u32) {
        lanes(waves).for_each(|wave| self.detector.clocks.leave_barrier(wave));
        self.behind &= !waves;
        if self.behind == 0 {
            self.retired.clear();
        }
    }
}
