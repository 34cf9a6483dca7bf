//! The exact check for races on shared memory.
//!
//! Each word remembers its last accesses and when they happened, and the `clocks` say which of those are ordered
//! before the next. The lanes of one wave have checks of their own.

mod ordering;
mod verdict;

use super::backlog::{Deferred, Release};
use super::clocks::Clocks;
use super::history::{AGENTS, Event, Kind, MAX_WAVES, Word};
use super::openmp::Runtime;
use crate::emulator::checks::fences::Fences;
use crate::emulator::checks::gates::Gates;
use crate::emulator::checks::race_evidence::inquiry::Excuse;
use crate::emulator::checks::race_evidence::report::Reporter;
use crate::emulator::checks::race_evidence::touch::Touch;
use crate::emulator::engine::access::{Access, Order, Purpose, Transfer};
use crate::emulator::engine::checks::SharedAccess;
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::memory::SHARED_APERTURE;
use crate::emulator::engine::row::{Row, lanes};
use crate::emulator::engine::synchronisation::Tracker;
use crate::emulator::engine::wave::Half;
use ordering::Lock;
use std::collections::HashMap;
use std::ops::Range;

/// What belongs to a group's shared memory, whichever group of the cluster comes to it.
#[derive(Default)]
struct Shadow {
    words: Vec<Word>,
    locks: HashMap<u64, Lock>,
    has_takers: bool,
    gates: Gates<Vec<u64>>,
    /// By agent, the trackers of the accesses that it has seen.
    trackers: Vec<Option<Tracker>>,
}

pub struct Detector {
    shadow: Shadow,
    pub clocks: Clocks,
    wave_size: usize,
    entry: u64,
    runtime: Runtime,
    /// Since the last barrier, if the program states them, and whether any wave has read a flag or a lock since.
    fences: Option<Fences>,
    has_flags: bool,
    /// How many barriers each wave has signalled.
    barriers: [u32; MAX_WAVES],
    /// Each wave's latest access since its last barrier, if it was a plain read: its instruction and its span.
    previous: [Option<(u64, Range<u32>)>; MAX_WAVES],
}

impl Detector {
    pub fn new(dispatch: &Dispatch) -> Self {
        Self {
            shadow: Shadow {
                words: vec![Word::default(); dispatch.shared_bytes.div_ceil(4) as usize],
                ..Shadow::default()
            },
            clocks: Clocks::new(dispatch),
            wave_size: dispatch.wave_size,
            entry: dispatch.entry,
            runtime: Runtime::new(dispatch.static_shared_bytes * u32::from(dispatch.is_openmp)),
            fences: (dispatch.frontend.declarations())
                .map(|_| Fences::new(dispatch.waves_per_group())),
            has_flags: false,
            barriers: [0; MAX_WAVES],
            previous: Default::default(),
        }
    }

    pub fn start_group(&mut self, group: u64) {
        self.clocks.start_group(group);
        if self.clocks.is_clustered() {
            self.shadow.words.fill(Word::default());
        }
        self.shadow.locks.clear();
        self.shadow.gates.clear();
        self.runtime.start_group();
        self.shadow.has_takers = false;
        self.barriers = [0; MAX_WAVES];
        self.previous = Default::default();
        self.forget_fences();
    }

    /// See [`Checks::swap_shared`](crate::emulator::engine::checks::Checks::swap_shared).
    pub fn swap_with(&mut self, peer: &mut Self) {
        std::mem::swap(&mut self.shadow, &mut peer.shadow);
        // Waves of the two may share a number, and then time must not run backwards between them.
        let now = self.clocks.now.max(peer.clocks.now);
        (self.clocks.now, peer.clocks.now) = (now, now);
    }

    /// The access as an event of lane 0. `None` for the first load of a compare-and-swap loop, whose
    /// compare-and-swap is checked instead.
    #[inline(always)]
    pub fn event_of(&mut self, access: &SharedAccess) -> Option<Event> {
        if let Transfer::Load {
            purpose: Purpose::Guess,
            ..
        } = access.op.transfer
        {
            return None;
        }
        let kind = match self.runtime.polls(access) {
            true => Kind::Poll,
            false => Kind::of(access.op, access.span.len() == access.op.bytes as usize),
        };
        let mut event = self.event(access.op, access.half, kind);
        if let Order::Asynchronous(tracker) = access.op.order {
            event.agent = self.clocks.tracker_agent(access.half.wave, tracker);
            self.shadow.trackers.resize(AGENTS, None);
            self.shadow.trackers[usize::from(event.agent)] = Some(tracker);
        }
        Some(event)
    }

    #[inline(always)]
    pub fn event(&mut self, op: &Access, half: &Half, kind: Kind) -> Event {
        Event {
            time: self.clocks.tick(),
            pc: op.pc.wrapping_sub(self.entry) as i32,
            thread: half.first_thread as u16,
            agent: self.clocks.agent(half.wave),
            kind,
        }
    }

    #[inline(always)]
    pub fn may_be_runtimes(&self, span: &Range<u32>) -> bool {
        span.start < self.runtime.static_bytes
    }

    /// For an access that cannot race. Says whether there is nothing else to find or to pass on, so that
    /// [`Self::record`] can be called later in place of [`Self::examine`], or never.
    #[inline(always)]
    pub fn can_wait(&self, kind: Kind) -> bool {
        matches!(kind, Kind::Read | Kind::Atomic) || kind == Kind::Write && !self.shadow.has_takers
    }

    /// Notes a wave's access. Gives the excuse of the read before it, if this corrects that one's guess.
    #[inline(always)]
    pub fn follow(
        &mut self,
        wave: usize,
        kind: Kind,
        op: &Access,
        span: &Range<u32>,
    ) -> Option<Excuse> {
        let latest = (kind == Kind::Read).then(|| (op.pc, span.clone()));
        let (pc, read) = std::mem::replace(&mut self.previous[wave % MAX_WAVES], latest)?;
        let corrects =
            matches!(op.transfer, Transfer::Atomic { atomic, .. } if atomic.is_idempotent);
        (corrects && read.start < span.end && span.start < read.end)
            .then(|| Excuse::ahead_of(op, pc))
    }

    pub fn record(&mut self, access: &Deferred, offsets: &Row) {
        let Event {
            time,
            agent: wave,
            kind,
            thread,
            ..
        } = access.event;
        let mut previous = None;
        for lane in lanes(access.active) {
            let start = offsets[lane] as usize;
            if previous.replace(start) == Some(start) {
                continue;
            }
            let event = Event {
                thread: thread + lane as u16,
                ..access.event
            };
            for (word, bytes) in words_of(start, access.bytes) {
                self.shadow.words[word]
                    .histories(bytes)
                    .for_each(|(history, _)| history.record(event, false));
            }
            if kind == Kind::Atomic {
                self.synchronise(
                    Release {
                        address: SHARED_APERTURE + start as u64,
                        time,
                        wave,
                        kind,
                    },
                    false,
                );
            }
        }
    }

    pub fn examine(&mut self, access: &SharedAccess, mut event: Event, reporter: &mut Reporter) {
        let (Event { time, kind, .. }, wave) = (event, access.half.wave as u8);
        let (touch, acquires, mut synchronised) =
            (Touch::of_shared(access), kind.acquires(access.op), None);
        if self.has_flags && kind == Kind::Read && access.op.order == Order::Plain {
            self.find_unfenced(&touch, reporter);
        }
        for lane in lanes(self.record_orderly(access, event)) {
            let start = access.offsets[lane] as usize;
            let address = SHARED_APERTURE + start as u64;
            let unlocks = kind == Kind::Write
                && self.shadow.has_takers
                && self.has_taken(access.half.wave, address);
            event.thread = (access.half.first_thread + lane) as u16;
            event.kind = if unlocks { Kind::Exchange } else { kind };
            if kind == Kind::Poll {
                self.acquire_from_writer(access.half.wave, start);
            }
            for (word, bytes) in words_of(start, access.op.bytes) {
                self.visit(&touch.only(1 << lane), word, bytes, event, reporter);
            }
            let is_plain = matches!(event.kind, Kind::Read | Kind::Write);
            if !is_plain && synchronised.replace(address) != Some(address) {
                self.synchronise(
                    Release {
                        address,
                        time,
                        wave,
                        kind: event.kind,
                    },
                    acquires,
                );
            }
        }
    }

    /// Records the lanes that read or write whole words, with no atomic operation in their past
    /// and nothing to report. That is nearly all of them; the others are given back.
    fn record_orderly(&mut self, access: &SharedAccess, mut event: Event) -> u32 {
        let count = access.op.bytes as usize / 4;
        if count == 0 || !matches!(event.kind, Kind::Read | Kind::Write) {
            return access.active;
        }
        let (known, group_start) = (self.clocks.known(access.half.wave), self.clocks.group_start);
        let (is_ordered, mut left) = (|earlier: &Event| earlier.precedes(known), 0);
        let mut previous = (u32::MAX, 0);
        for lane in lanes(access.active) {
            let offset = access.offsets[lane];
            // Each lane that reads a racing word has its own use for the value.
            if offset == previous.0 {
                left |= (left >> previous.1 & 1) << lane;
                continue;
            }
            (previous, event.thread) = ((offset, lane), (access.half.first_thread + lane) as u16);
            for word in &mut self.shadow.words[offset as usize / 4..][..count] {
                let history = &mut word.whole;
                let is_simple = offset.is_multiple_of(4)
                    && word.bytes.is_none()
                    && history.atomics.0[0].time <= group_start
                    && history.writes.0.iter().all(is_ordered)
                    && (event.kind == Kind::Read || history.reads.0.iter().all(is_ordered));
                match is_simple {
                    true => history.record(event, false),
                    false => left |= 1 << lane,
                }
            }
        }
        left
    }
}

/// Each word that an access touches, with the bytes of it.
fn words_of(start: usize, bytes: u32) -> impl Iterator<Item = (usize, Range<usize>)> {
    let end = start + bytes as usize;
    (start / 4..end.div_ceil(4)).map(move |word| {
        (
            word,
            start.max(4 * word) - 4 * word..(end - 4 * word).min(4),
        )
    })
}
