//! The exact check for races on shared memory.
//!
//! Each word remembers its last accesses and when they happened, and the `clocks` say which of those are ordered
//! before the next. The lanes of one wave have checks of their own.

use super::backlog::{Deferred, Release};
use super::clocks::{Clocks, is_tracker};
use super::history::{AGENTS, Event, Kind, MAX_WAVES, Word};
use super::openmp::Runtime;
use crate::emulator::checks::fences::Fences;
use crate::emulator::checks::gates::Gates;
use crate::emulator::checks::race_evidence::report::{Fault, Party, Reporter};
use crate::emulator::checks::race_evidence::touch::Touch;
use crate::emulator::checks::waits::report::{Unawaited, unawaited};
use crate::emulator::engine::access::{Access, Order, Purpose, Transfer};
use crate::emulator::engine::checks::SharedAccess;
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::memory::SHARED_APERTURE;
use crate::emulator::engine::row::lanes;
use crate::emulator::engine::synchronisation::{Synchronisation, Tracker};
use crate::emulator::engine::wave::Half;
use std::collections::HashMap;
use std::ops::Range;

/// Bounds the memory that a group spends on remembering its atomic operations.
const MAX_LOCKS: usize = 1 << 16;

/// What atomic operations have left at one address.
#[derive(Default)]
struct Lock {
    released: Vec<u64>,
    /// The waves that swapped it, as bits. A plain store by one of them is an unlock.
    takers: u32,
}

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
    /// Each wave's latest access if it was a plain read: its instruction and its span.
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
        self.forget_fences();
    }

    pub fn fence(&mut self, waves: u32) {
        if let Some(fences) = &mut self.fences {
            let time = self.clocks.tick();
            lanes(waves).for_each(|wave| fences.add(wave, time));
        }
    }

    #[inline(always)]
    pub fn forget_fences(&mut self) {
        self.fences.iter_mut().for_each(Fences::clear);
        self.has_flags = false;
    }

    /// Finds the plain reads that only a flag or a lock puts after another wave's write, with no fence between.
    #[inline(never)]
    fn find_unfenced(&self, touch: &Touch, reporter: &mut Reporter) {
        let (Some(fences), known) = (&self.fences, self.clocks.known(touch.wave)) else {
            return;
        };
        for lane in lanes(touch.active) {
            for (word, bytes) in words_of(touch.offsets[lane] as usize, touch.op.bytes) {
                let [write, _] = self.shadow.words[word].history_of(bytes.start).writes.0;
                let flag = known[usize::from(write.agent)];
                let is_unfenced = |writer: usize| {
                    writer != touch.wave && !fences.lie_between(writer, write.time, flag)
                };
                if write.time < flag
                    && !self.clocks.is_behind_barrier(&write)
                    && self.clocks.wave_of(write.agent).is_some_and(is_unfenced)
                {
                    let bytes = (4 * word + bytes.start) as u64..(4 * word + bytes.end) as u64;
                    let other = party(&self.clocks, self.entry, write);
                    reporter.racing_read(&touch.only(1 << lane), bytes, other, Fault::Unfenced);
                }
            }
        }
    }

    /// See [`Checks::swap_shared`](crate::emulator::engine::checks::Checks::swap_shared).
    pub fn swap_with(&mut self, peer: &mut Self) {
        std::mem::swap(&mut self.shadow, &mut peer.shadow);
        // Waves of the two may share a number, and then time must not run backwards between them.
        let now = self.clocks.now.max(peer.clocks.now);
        (self.clocks.now, peer.clocks.now) = (now, now);
    }

    pub fn pass(&mut self, event: Synchronisation) {
        self.fence(event.releasing());
        let (clocks, gates) = (&mut self.clocks, &mut self.shadow.gates);
        match event {
            Synchronisation::Arrive(gate, waves) => {
                lanes(waves).for_each(|wave| clocks.release(wave, clocks.now, gates.filling(gate)));
            }
            Synchronisation::Deliver(tracker, gate, waves) => {
                lanes(waves).for_each(|wave| clocks.deliver(wave, tracker, gates.filling(gate)));
            }
            Synchronisation::Complete(gate) => gates.complete(gate),
            Synchronisation::Leave(gate, waves) => {
                let released = gates.last_complete(gate).map_or(&[][..], Vec::as_slice);
                lanes(waves).for_each(|wave| clocks.acquire(wave, released));
            }
            Synchronisation::Commit(queue, waves) => {
                lanes(waves).for_each(|wave| clocks.commit(wave, queue));
            }
            Synchronisation::Wait {
                queue,
                left,
                wave,
                team,
            } => clocks.wait(wave, queue, left, team),
        }
    }

    pub fn arrive(&mut self, wave: usize) {
        self.clocks.arrive(wave);
        self.barriers[wave] = self.barriers[wave].wrapping_add(1);
    }

    pub fn barriers(&self, wave: usize) -> u32 {
        self.barriers[wave]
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

    /// Notes a wave's access. Gives the instruction of the read before it, if this corrects that one's guess.
    #[inline(always)]
    pub fn follow(
        &mut self,
        wave: usize,
        kind: Kind,
        op: &Access,
        span: &Range<u32>,
    ) -> Option<u64> {
        let latest = (kind == Kind::Read).then(|| (op.pc, span.clone()));
        let (pc, read) = std::mem::replace(&mut self.previous[wave % MAX_WAVES], latest)?;
        let corrects =
            matches!(op.transfer, Transfer::Atomic { atomic, .. } if atomic.is_idempotent);
        (corrects && read.start < span.end && span.start < read.end).then_some(pc)
    }

    pub fn record(&mut self, access: &Deferred) {
        let Event {
            time,
            agent: wave,
            kind,
            thread,
            ..
        } = access.event;
        let mut previous = None;
        for lane in lanes(access.active) {
            let start = access.offsets[lane] as usize;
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

    fn has_taken(&self, wave: usize, address: u64) -> bool {
        self.shadow
            .locks
            .get(&address)
            .is_some_and(|lock| lock.takers >> wave & 1 != 0)
    }

    /// Memory order is not in the instruction, so every atomic operation is taken to release.
    pub fn synchronise(&mut self, release: Release, acquires: bool) {
        let Release {
            address,
            time,
            kind,
            ..
        } = release;
        let wave = usize::from(release.wave);
        self.has_flags |= acquires && self.fences.is_some();
        let is_new = match kind {
            Kind::Atomic | Kind::Exchange => self.shadow.locks.len() < MAX_LOCKS,
            // Few plain stores set a flag, so they get only a small share of the table.
            Kind::Write => self.shadow.locks.len() < MAX_LOCKS / 16,
            Kind::Read | Kind::Poll => false,
        };
        let lock = match is_new {
            true => Some(self.shadow.locks.entry(address).or_default()),
            false => self.shadow.locks.get_mut(&address),
        };
        let Some(lock) = lock else { return };
        if acquires {
            self.clocks.acquire(wave, &lock.released);
        }
        if kind != Kind::Poll {
            self.clocks.release(wave, time, &mut lock.released);
        }
        lock.takers |= u32::from(kind == Kind::Exchange) << wave;
        self.shadow.has_takers |= lock.takers != 0 && address >= SHARED_APERTURE;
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

    /// The store that set a flag is taken to have been a release.
    fn acquire_from_writer(&mut self, wave: usize, address: usize) {
        let history = self.shadow.words[address / 4].history_of(address % 4);
        let [write, _] = history.writes.0;
        if write.time > self.clocks.group_start {
            self.clocks.acquire_write(wave, &write);
        }
    }

    /// `touch` has one lane, and `bytes` are those of `word` that it touches.
    #[inline(always)]
    fn visit(
        &mut self,
        touch: &Touch,
        word: usize,
        bytes: Range<usize>,
        event: Event,
        reporter: &mut Reporter,
    ) {
        let known = self.clocks.known(touch.wave);
        let addresses =
            |bytes: Range<usize>| (4 * word + bytes.start) as u64..(4 * word + bytes.end) as u64;
        let is_whole = bytes.len() == 4 && self.shadow.words[word].bytes.is_none();
        let is_silent =
            event.kind == Kind::Write && touch.changes(addresses(bytes.clone())).next().is_none();
        let (publishes, mut reported) = (self.runtime.publishes(touch), [0; 4]);
        for (history, byte) in self.shadow.words[word].histories(bytes) {
            let conflicts = history.conflicts(event, known, is_silent);
            history.record(event, is_silent);
            for (earlier, reported) in conflicts.into_iter().zip(&mut reported) {
                let Some(earlier) = earlier else { continue };
                // A narrow atomic operation exchanges its neighbours too, and leaves them as they were.
                let kinds = [event.kind, earlier.kind];
                if !is_whole && kinds.contains(&Kind::Read) && kinds.contains(&Kind::Exchange) {
                    continue;
                }
                if publishes && earlier.kind == Kind::Read {
                    continue;
                }
                let other = party(&self.clocks, self.entry, earlier);
                let racing = addresses(byte..if is_whole { 4 } else { byte + 1 });
                let tracker = self.shadow.trackers.get(usize::from(earlier.agent));
                let missing = tracker
                    .copied()
                    .flatten()
                    .and_then(|tracker| match tracker {
                        Tracker::Gate(address) => Some(Unawaited::Gate(address)),
                        Tracker::Queue(_) if other.group != reporter.group => None,
                        Tracker::Queue(queue) => {
                            let needed = (self.clocks).needed(
                                other.thread / self.wave_size,
                                queue,
                                &earlier,
                            );
                            Some(Unawaited::Batch(queue, needed?))
                        }
                    });
                let reader =
                    (self.clocks.wave_of(earlier.agent)).filter(|_| earlier.kind == Kind::Read);
                // Only a value that goes to one of the group's registers can be shown not to matter.
                if let Some(missing) = missing {
                    let describe = |this| unawaited(racing.start, this, other, missing);
                    reporter.missing_wait(touch, other.pc, describe);
                } else if event.kind == Kind::Read && !is_tracker(event.agent) {
                    reporter.racing_read(touch, racing, other, Fault::Unordered);
                } else if let Some(wave) = reader {
                    let has_arrived = self.clocks.has_arrived_since(wave, earlier.time);
                    let barriers = self.barriers[wave].wrapping_sub(has_arrived.into());
                    reporter.overtaken_read(touch, racing, other, (barriers, u32::MAX));
                } else if std::mem::replace(reported, earlier.time) != earlier.time {
                    reporter.racing_write(touch, racing, other, Fault::Unordered);
                }
            }
        }
    }
}

fn party(clocks: &Clocks, entry: u64, event: Event) -> Party {
    Party {
        group: clocks.group_of(event.agent),
        thread: event.thread.into(),
        pc: entry.wrapping_add_signed(event.pc.into()),
        verb: event.kind.verb(),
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
