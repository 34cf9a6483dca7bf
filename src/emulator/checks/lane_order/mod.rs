//! Finds races between the lanes of a wave in different instructions, where lanes need not run in step.
//!
//! Each wave logs its accesses until all its lanes meet. Most accesses overlap none of those, or have the same shape
//! as the one that they overlap, so that each lane meets only itself. The rest are compared lane by lane.

mod clock;
mod log;

use super::race_evidence::report::{Fault, Party, Reporter};
use super::race_evidence::touch::{Touch, overlap};
use crate::emulator::engine::access::{Access, Order, Purpose, Transfer};
use crate::emulator::engine::checks::SharedBatch;
use crate::emulator::engine::gathering::{Aim, Gathering};
use crate::emulator::engine::row::lanes;
use crate::emulator::engine::synchronisation::{Gate, Synchronisation};
use clock::Clock;
use log::{Entry, Log, exchanges};

/// Keeps a lane's time apart from a count of barriers, in the name of a read that another run is to watch.
const LANE_TIME: u32 = 1 << 31;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sort {
    Read,
    Write,
    Atomic,
}

impl Sort {
    const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Atomic];

    /// `None` for a read that races with nothing. The flag is set if it acquires.
    #[inline(always)]
    fn of(touch: &Touch) -> (Option<Self>, bool) {
        match (touch.op.transfer, touch.op.order) {
            (Transfer::Load { purpose, .. }, order) => match purpose {
                Purpose::Guess => (None, false),
                Purpose::Flag => (None, true),
                Purpose::Fenced if touch.has_one_address() => (None, true),
                Purpose::Tested | Purpose::Fenced if !touch.is_shared() => (None, true),
                _ if matches!(order, Order::Atomic(_)) => (None, true),
                _ => (Some(Self::Read), false),
            },
            (Transfer::Store { .. }, Order::Atomic(_)) => (Some(Self::Atomic), false),
            (Transfer::Store { .. }, _) => (Some(Self::Write), false),
            (Transfer::Atomic { returns, .. }, _) => (Some(Self::Atomic), returns.is_some()),
        }
    }

    #[inline(always)]
    fn of_ordinary(op: &Access) -> Self {
        match op.transfer {
            Transfer::Load { .. } => Self::Read,
            Transfer::Store { .. } => Self::Write,
            Transfer::Atomic { .. } => Self::Atomic,
        }
    }

    #[inline(always)]
    fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Write
    }

    fn verb(self) -> &'static str {
        ["read", "write", "atomic update"][self as usize]
    }
}

#[derive(Clone, Default)]
struct Wave {
    /// For global memory and for shared memory, by sort.
    logs: [[Log; 3]; 2],
    /// The lanes that are in any of them.
    logged: u32,
    clock: Clock,
    /// Lanes that have met others, and have yet to be heard of since they stand at another instruction.
    expected: u32,
}

impl Wave {
    #[inline(always)]
    fn meet_all(&mut self) {
        if std::mem::take(&mut self.logged) != 0 {
            self.logs.as_flattened_mut().iter_mut().for_each(Log::clear);
            self.clock.tick();
        }
    }

    /// Calls `compare` with each logged access that a lane of this one may race with, and with its sort.
    #[inline(always)]
    fn each_rival(&self, touch: &Touch, sort: Sort, mut compare: impl FnMut(Sort, &Entry)) {
        for earlier in Sort::ALL {
            let log = &self.logs[usize::from(touch.is_shared())][earlier as usize];
            if !(sort.conflicts_with(earlier) && log.may_overlap(touch)) {
                continue;
            }
            for entry in log.near(touch) {
                // A store to a lock's word gives it back.
                let unlocks = sort == Sort::Write && entry.exchanges;
                if !(unlocks || self.clock.orders(entry) || keeps_to_itself(touch, entry)) {
                    compare(earlier, entry);
                }
            }
        }
    }

    #[inline(always)]
    fn log(&mut self, touch: &Touch, sort: Sort) {
        let time = self.clock.stamp();
        self.logs[usize::from(touch.is_shared())][sort as usize].add(touch, time);
        self.logged |= touch.active;
    }

    #[inline(never)]
    fn compare_lanes(
        &self,
        touch: &Touch,
        sort: Sort,
        (earlier, entry): (Sort, &Entry),
        reporter: &mut Reporter,
    ) {
        let writes = &self.logs[usize::from(touch.is_shared())][Sort::Write as usize];
        let (overlapped, met) = touch.overlaps(&entry.addresses, entry.bytes, |lane| {
            entry.active & !(1 << lane)
        });
        for lane in lanes(met) {
            let rivals = self.clock.strangers(lane, entry, overlapped[lane]);
            let Some(rival) = lanes(rivals).next() else {
                continue;
            };
            let (own, bytes) = (touch.only(1 << lane), common(touch, lane, entry, rival));
            // Lanes that write one place either write one value, or are reported for that.
            let has_written = |writer: usize| {
                let covers =
                    |it: &Entry| overlap(&common(touch, lane, it, writer), &bytes) == bytes;
                (writes.near(touch)).any(|it| it.active >> writer & 1 != 0 && covers(it))
            };
            let is_silent = || sort == Sort::Write && own.changes(bytes.clone()).next().is_none();
            let other = Party {
                group: reporter.group,
                thread: touch.first_thread + rival,
                pc: entry.pc,
                verb: earlier.verb(),
            };
            match (sort, earlier) {
                (Sort::Read, Sort::Write) if has_written(lane) => {}
                (Sort::Read, _) => reporter.racing_read(&own, bytes, other, Fault::Unordered),
                (_, Sort::Read) if is_silent() && has_written(rival) => {}
                (_, Sort::Read) => {
                    reporter.overtaken_read(&own, bytes, other, (LANE_TIME | entry.time, rivals))
                }
                (_, Sort::Write) if is_silent() => {}
                // It takes a lock that the store gave back.
                (Sort::Atomic, _) if exchanges(touch) && self.clock.is_after_fence(entry) => {}
                _ => reporter.racing_write(&own, bytes, other, Fault::Unordered),
            }
        }
    }
}

#[inline(always)]
fn is_collective(op: &Access) -> bool {
    op.stated.is_none_or(|stated| stated.is_collective)
}

/// The bytes that a lane has in common with a lane of an earlier access.
fn common(touch: &Touch, lane: usize, entry: &Entry, other: usize) -> std::ops::Range<u64> {
    let own = touch.bytes_of(lane);
    let distance = entry.addresses[other].wrapping_sub(own.start as u32) as i32;
    let start = own.start.wrapping_add_signed(distance.into());
    overlap(&own, &(start..start.saturating_add(entry.bytes.into())))
}

/// True if the lanes have all moved by one distance since the earlier access, and lie too far apart for that to
/// bring one to another's bytes.
#[inline(always)]
fn keeps_to_itself(touch: &Touch, entry: &Entry) -> bool {
    let moved = |lane: usize| {
        (touch.offsets[lane].wrapping_add(touch.base as u32)).wrapping_sub(entry.addresses[lane])
    };
    let distance = moved(touch.active.trailing_zeros() as usize % 32);
    let mut stray = 0;
    for lane in 0..32 {
        stray |= u32::from(moved(lane) != distance) << lane;
    }
    let distance = i64::from(distance as i32);
    let room = (i64::from(touch.op.bytes) + distance).max(i64::from(entry.bytes) - distance);
    entry.active == touch.active && stray & touch.active == 0 && touch.rises_by(room as u32)
}

pub struct LaneOrder {
    waves: Vec<Wave>,
    /// True while the shared memory that it hears of is another group's, which it leaves alone.
    is_away: bool,
}

impl LaneOrder {
    pub fn new(waves: usize) -> Self {
        let mut wave = Wave::default();
        wave.logs.as_flattened_mut().iter_mut().for_each(Log::clear);
        Self {
            waves: vec![wave; waves],
            is_away: false,
        }
    }

    pub fn start_group(&mut self) {
        for wave in &mut self.waves {
            wave.meet_all();
            wave.clock.start_group();
            wave.expected = 0;
        }
    }

    pub fn swap_shared(&mut self) {
        self.is_away ^= true;
    }

    #[inline(always)]
    pub fn access(&mut self, touch: &Touch, reporter: &mut Reporter) {
        let (wave, (sort, acquires)) = (&mut self.waves[touch.wave], Sort::of(touch));
        if acquires {
            wave.clock.acquire();
        }
        let is_left_out = is_collective(touch.op) || self.is_away && touch.is_shared();
        let Some(sort) = sort.filter(|_| !is_left_out) else {
            return;
        };
        let time = wave.clock.stamp();
        if sort == Sort::Read && reporter.is_watching() {
            reporter.watch(touch, LANE_TIME | time);
        }
        wave.each_rival(touch, sort, |earlier, entry| {
            wave.compare_lanes(touch, sort, (earlier, entry), reporter)
        });
        wave.log(touch, sort);
    }

    /// True if no lane of the batch can race with an earlier one of its wave, so that [`Self::log`] is all it needs.
    #[inline(always)]
    pub fn is_clear_of(&self, batch: &SharedBatch) -> bool {
        let sort = Sort::of_ordinary(batch.op);
        let has_rivals = |wave: usize| {
            let logs = Sort::ALL.into_iter().zip(&self.waves[wave].logs[1]);
            logs.fold(false, |any, (earlier, log)| {
                any | (sort.conflicts_with(earlier) & !log.is_empty())
            })
        };
        is_collective(batch.op)
            || !lanes(batch.halves).any(has_rivals)
            || batch.all(
                #[inline(always)]
                |access| {
                    let (wave, mut is_clear) = (&self.waves[access.half.wave], true);
                    wave.each_rival(&Touch::of_shared(access), sort, |_, _| is_clear = false);
                    is_clear
                },
            )
    }

    #[inline(always)]
    pub fn log(&mut self, batch: &SharedBatch) {
        let sort = Sort::of_ordinary(batch.op);
        if !is_collective(batch.op) {
            batch.each(
                #[inline(always)]
                |access| self.waves[access.half.wave].log(&Touch::of_shared(access), sort),
            );
        }
    }

    pub fn gather(&mut self, gathering: &Gathering) {
        let wave = &mut self.waves[gathering.half.wave];
        match gathering.op.aim {
            Aim::Barrier => {
                let news = gathering.active & !wave.expected;
                wave.expected &= !gathering.active;
                for (mask, _) in gathering.by_mask(news) {
                    wave.expected |= mask & gathering.live & !gathering.active;
                    match wave.logged & !mask {
                        0 if gathering.live & !mask == 0 => wave.meet_all(),
                        _ => wave.clock.meet(mask),
                    }
                }
            }
            // An exchange orders no memory, but the lanes have made their reads by then.
            Aim::Pool | Aim::Shuffle(_) => {
                (wave.logs.iter_mut()).for_each(|logs| logs[Sort::Read as usize].clear())
            }
            Aim::Withdraw => {}
        }
    }

    pub fn fence(&mut self, waves: u32) {
        lanes(waves).for_each(|wave| self.waves[wave].clock.fence());
    }

    #[inline(always)]
    pub fn meet_all(&mut self, waves: u32) {
        lanes(waves).for_each(|wave| self.waves[wave].meet_all());
    }

    /// Gates do not say which lanes pass them, so all are taken to.
    pub fn pass(&mut self, event: Synchronisation) {
        match event {
            Synchronisation::Arrive(Gate::Named(_), waves) | Synchronisation::Leave(_, waves) => {
                self.meet_all(waves)
            }
            Synchronisation::Arrive(_, waves) => self.fence(waves),
            _ => {}
        }
    }
}
