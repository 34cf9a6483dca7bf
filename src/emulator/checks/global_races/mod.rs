//! Finds races on global memory, between the waves of a group and between groups.
//!
//! Each access leaves a stamp in its buffer's `shadow`, and races with the stamps there that its wave's `clocks`
//! do not put before it. That depends on barriers, flags and locks alone, and not on the order in which the groups
//! happened to run. Machine code does not say which stores set flags, so every write is taken to release, and every
//! atomic read to acquire. Where a program states its fences, data that a flag orders has to be fenced as well.

mod buffer;
mod cell;
mod clocks;
mod kind;
mod knowledge;
mod landing;
mod runs;
mod shadow;
mod stamp;
mod verdict;

use super::race_evidence::inquiry::lock;
use super::race_evidence::report::Reporter;
use super::race_evidence::touch::{Space, Touch};
use crate::emulator::engine::access::{Order, Scope, Transfer};
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::memory::Memory;
use crate::emulator::engine::row::lanes;
use buffer::Buffer;
use cell::{Encounter, Visitor};
use clocks::Clocks;
use kind::{Class, Kind};
use landing::{Flight, Flights};
use runs::Run;
use shadow::Allowance;
use stamp::{Layout, Site, SiteCache, SiteSet, Sites, Stamp};
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// A buffer that finished groups have read this often, and nothing has written, is presumed to be constant.
const READS_BEFORE_PRESUMING: u32 = 1024;

/// The stamps of an access that spans more than this are unlikely to be in the host's caches.
const SCATTERED_BYTES: u64 = 256 << 10;

/// What all groups share.
pub struct GlobalMemory {
    layout: Layout,
    /// By address.
    buffers: Mutex<HashMap<u64, Arc<Buffer>>>,
    /// The addresses of the buffers that an earlier run wrongly presumed to be constant.
    written_late: HashSet<u64>,
    allowance: Allowance,
    sites: Sites,
    flights: Flights,
    /// Set once an access could not be recorded in full.
    has_gaps: AtomicBool,
}

impl GlobalMemory {
    /// `None` for a grid of billions of threads.
    pub fn new(dispatch: &Dispatch, written_late: HashSet<u64>) -> Option<Self> {
        Some(Self {
            layout: Layout::new(dispatch)?,
            buffers: Mutex::default(),
            written_late,
            allowance: Allowance::new(),
            sites: Sites::default(),
            flights: Flights::default(),
            has_gaps: AtomicBool::new(false),
        })
    }

    /// The addresses of the buffers that this run wrongly presumed to be constant.
    pub fn written_late(&self) -> Vec<u64> {
        let buffers = lock(&self.buffers);
        let late = buffers
            .iter()
            .filter(|(_, buffer)| buffer.was_written_late());
        late.map(|(&address, _)| address).collect()
    }

    pub fn has_gaps(&self) -> bool {
        self.has_gaps.load(Relaxed)
    }

    fn buffer(&self, addresses: Range<u64>) -> Arc<Buffer> {
        let mut buffers = lock(&self.buffers);
        let buffer = buffers.entry(addresses.start).or_insert_with(|| {
            self.allowance.add_buffer(addresses.end - addresses.start);
            Arc::new(Buffer::new(addresses))
        });
        buffer.clone()
    }
}

/// Memory that the group, or one before it on this host thread, has touched.
struct Known {
    addresses: Range<u64>,
    /// `None` if kernels cannot write it.
    buffer: Option<Arc<Buffer>>,
    reads: u32,
    /// Whether the group has swapped a word of it, as it would to take a lock.
    is_swapped: bool,
}

/// An atomic read whose wave has yet to learn what was released to it. That has to wait until the read has
/// happened, since another host thread may set the flag just before.
struct Acquiring {
    wave: usize,
    buffer: Arc<Buffer>,
    /// True for a load that says that it does not acquire.
    is_relaxed: bool,
}

/// A wave's last post to all readers of a buffer.
#[derive(Clone, Copy, Default)]
struct Posting {
    buffer: u64,
    /// What [`Clocks::news`] was then.
    news: u64,
    pc: u64,
}

pub struct GlobalRaces {
    all: Arc<GlobalMemory>,
    clocks: Clocks,
    known: Vec<Known>,
    sites: SiteCache,
    /// Where the group has stored.
    stored_at: SiteSet,
    flight: Flight,
    /// Whether the last event was a store or an atomic read, which the next one has to complete.
    is_unsettled: bool,
    acquiring: Option<Acquiring>,
    /// By wave.
    posted: Vec<Posting>,
    /// Of the last access.
    runs: Vec<Run>,
    encounters: Vec<Encounter>,
}

impl GlobalRaces {
    pub fn new(all: Arc<GlobalMemory>, waves: usize, states_fences: bool) -> Self {
        Self {
            clocks: Clocks::new(all.layout, waves, states_fences),
            known: Vec::new(),
            sites: SiteCache::new(),
            stored_at: SiteSet::default(),
            flight: all.flights.add(),
            is_unsettled: false,
            acquiring: None,
            posted: vec![Posting::default(); waves],
            runs: Vec::new(),
            encounters: Vec::new(),
            all,
        }
    }

    pub fn start_group(&mut self, group: u64) {
        self.clocks.start_group(group);
        self.stored_at.clear();
        self.posted.fill(Posting::default());
        for known in &mut self.known {
            known.is_swapped = false;
            if known.reads >= READS_BEFORE_PRESUMING
                && let Some(buffer) = &known.buffer
            {
                if !self.all.written_late.contains(&known.addresses.start) {
                    buffer.presume_constant();
                }
                known.reads = 0;
            }
        }
    }

    /// For whatever happens next in the group, other than an access to global memory.
    #[inline(always)]
    pub fn clocks(&mut self) -> &mut Clocks {
        self.settle();
        &mut self.clocks
    }

    /// Completes the last access, which has happened by now. It must be called before the group's turn ends.
    #[inline(always)]
    pub fn settle(&mut self) {
        if std::mem::take(&mut self.is_unsettled) {
            self.flight.end();
            if let Some(acquiring) = self.acquiring.take() {
                self.acquire(acquiring);
            }
        }
    }

    /// Stamps come first: one that is displaced meanwhile is in a mailbox before its successor is stored.
    #[inline(never)]
    fn acquire(
        &mut self,
        Acquiring {
            wave,
            buffer,
            is_relaxed,
        }: Acquiring,
    ) {
        if !buffer.is_written() {
            return;
        }
        let mut cursor = buffer.shadow.cursor();
        for run in &self.runs {
            cursor.inspect(run.bytes.clone(), |stamp| {
                if stamp.kind().class() == Class::Store {
                    self.clocks.acquire_store(wave, stamp);
                }
            });
        }
        drop(cursor);
        let runs = self.runs.iter().map(|run| run.bytes.clone());
        buffer.collect(runs, |knowledge| {
            self.clocks.acquire(wave, knowledge, is_relaxed)
        });
    }

    /// The index in `known` of the memory at `address`, if there is any.
    #[inline(always)]
    fn find(&mut self, address: u64, memory: &dyn Memory) -> Option<usize> {
        let known = self
            .known
            .iter()
            .position(|it| it.addresses.contains(&address));
        known.or_else(|| self.look_up(address, memory))
    }

    #[cold]
    fn look_up(&mut self, address: u64, memory: &dyn Memory) -> Option<usize> {
        let mapping = (memory.mapping(address)).filter(|_| !memory.belongs_to_host(address))?;
        self.known.push(Known {
            addresses: mapping.addresses(),
            buffer: (mapping.is_writable()).then(|| self.all.buffer(mapping.addresses())),
            reads: 0,
            is_swapped: false,
        });
        Some(self.known.len() - 1)
    }

    #[inline(always)]
    pub fn is_read_only(&mut self, address: u64, memory: &dyn Memory) -> bool {
        let index = self.find(address, memory);
        index.is_some_and(|index| self.known[index].buffer.is_none())
    }

    /// True if these addresses lie in one buffer that cannot be written, or is presumed not to be.
    #[inline(always)]
    pub fn is_constant(&mut self, addresses: &Range<u64>, memory: &dyn Memory) -> bool {
        self.settle();
        self.find(addresses.start, memory).is_some_and(|index| {
            let known = &self.known[index];
            addresses.end <= known.addresses.end
                && (known.buffer.as_ref()).is_none_or(|buffer| buffer.is_presumed_constant())
        })
    }

    /// False for an access to memory that is the host's or nobody's, in which no race is looked for.
    #[inline(always)]
    pub fn access(&mut self, touch: &Touch, reporter: &mut Reporter) -> bool {
        let Space::Global(memory) = touch.space else {
            return false;
        };
        let mut left = touch.active;
        while left != 0 {
            self.settle();
            let leader = touch.bytes_of(left.trailing_zeros() as usize).start;
            let Some(index) = self.find(leader, memory) else {
                return false;
            };
            let addresses = &self.known[index].addresses;
            if addresses.start <= touch.start && touch.end <= addresses.end {
                self.access_buffer(touch, index, reporter);
                break;
            }
            let inside =
                lanes(left).filter(|&lane| addresses.contains(&touch.bytes_of(lane).start));
            let part = touch.only(inside.fold(0, |mask, lane| mask | 1 << lane));
            left &= !part.active;
            self.access_buffer(&part, index, reporter);
        }
        true
    }

    #[inline(always)]
    fn access_buffer(&mut self, touch: &Touch, index: usize, reporter: &mut Reporter) {
        let (known, mut kind) = (&mut self.known[index], Kind::of(touch.op));
        let Some(buffer) = &known.buffer else { return };
        if kind == Kind::Read && buffer.is_presumed_constant() {
            return;
        }
        runs::divide(touch, &known.addresses, &mut self.runs);
        match kind.class() {
            Class::Read => known.reads = known.reads.saturating_add(1),
            Class::Store if known.is_swapped && kind != Kind::AtomicWrite => kind = Kind::Unlock,
            Class::Atomic if runs::changes_nothing(touch) => kind = Kind::AtomicRead,
            _ => known.is_swapped |= kind == Kind::Exchange,
        }
        self.record(touch, index, kind, reporter);
    }

    /// Checks and stamps `self.runs`.
    #[inline(never)]
    fn record(&mut self, touch: &Touch, index: usize, kind: Kind, reporter: &mut Reporter) {
        // Out of `self` meanwhile, which costs less than a clone.
        let Some(buffer) = self.known[index].buffer.take() else {
            return;
        };
        let (layout, wave) = (self.all.layout, touch.wave);
        let is_narrow = touch.op.order == Order::Atomic(Scope::Group);
        let time = self.clocks.advance(wave, kind);
        let stamp = layout.stamp(kind, is_narrow, reporter.group, touch.first_thread, time);
        if kind.writes() {
            buffer.note_write();
            self.release(touch, &buffer, stamp, reporter.group);
        } else if reporter.is_watching() {
            reporter.watch(touch, layout.barriers(stamp));
        }
        let is_recorded = self.stamp_runs(touch, &buffer, stamp);
        if !is_recorded && kind.writes() {
            buffer.post(None, &self.clocks.released_by(stamp));
        }
        if !is_recorded || layout.barriers(stamp) == layout.max_barriers {
            self.all.has_gaps.store(true, Relaxed);
        }
        if !self.encounters.is_empty() {
            self.judge(touch, &buffer, kind, reporter);
        }
        let acquires = match touch.op.transfer {
            Transfer::Load { .. } => !matches!(kind, Kind::Read | Kind::Guess),
            Transfer::Store { .. } => false,
            Transfer::Atomic { returns, .. } => returns.is_some(),
        };
        if acquires {
            let (op, buffer) = (touch.op, buffer.clone());
            let is_relaxed = matches!(
                (op.transfer, op.order),
                (Transfer::Load { .. }, Order::Atomic(_))
            ) && op.stated.is_some_and(|stated| !stated.acquires);
            (self.acquiring, self.is_unsettled) = (
                Some(Acquiring {
                    wave,
                    buffer,
                    is_relaxed,
                }),
                true,
            );
        }
        self.known[index].buffer = Some(buffer);
    }

    /// A store's own stamp tells its readers of the storing wave and its barriers. What that wave has acquired
    /// goes by mail, as does all of an atomic operation's past, since its successors pass that on.
    #[inline(always)]
    fn release(&mut self, touch: &Touch, buffer: &Buffer, write: Stamp, group: u64) {
        let (last, news, pc) = (self.posted[touch.wave], self.clocks.news, touch.op.pc);
        let has_posted = last.buffer == buffer.addresses.start;
        let knowledge = if write.kind().class() == Class::Store {
            self.flight.begin(group);
            self.is_unsettled = true;
            if !self.clocks.has_acquired(touch.wave) || has_posted && last.news == news {
                return;
            }
            self.clocks.acquired(touch.wave)
        } else {
            self.clocks.released_by(write)
        };
        // The last lane of a compare-and-swap loop posts where the others did, or every word would get a clock.
        let is_retry = has_posted && last.pc == pc && write.kind() == Kind::Exchange;
        let place = (self.runs.first()).filter(|_| touch.has_one_address() && !is_retry);
        if place.is_none() {
            let buffer = buffer.addresses.start;
            self.posted[touch.wave] = Posting { buffer, news, pc };
        }
        buffer.post(place.map(|run| run.bytes.clone()), &knowledge);
    }

    /// False if some stamp had to be dropped.
    #[inline(always)]
    fn stamp_runs(&mut self, touch: &Touch, buffer: &Buffer, stamp: Stamp) -> bool {
        let (all, op) = (&*self.all, touch.op);
        let mut visitor = Visitor {
            layout: &all.layout,
            clocks: &self.clocks,
            buffer,
            wave: touch.wave,
            corrects_guess: matches!(op.transfer, Transfer::Atomic { atomic, .. } if atomic.is_idempotent),
            is_read_only: op.stated.is_some_and(|it| it.is_read_only),
            encounters: &mut self.encounters,
            in_word: 0,
        };
        let (mut cursor, mut is_recorded) = (buffer.shadow.cursor(), true);
        if touch.end.wrapping_sub(touch.start) > SCATTERED_BYTES {
            (self.runs.iter()).for_each(|run| cursor.prefetch(run.bytes.start));
        }
        for run in &self.runs {
            let (pc, bytes, in_word) = (op.pc, op.bytes, run.in_word);
            let Some(site) = self.sites.number(Site { pc, bytes, in_word }, &all.sites) else {
                is_recorded = false;
                continue;
            };
            if stamp.kind().class() == Class::Store {
                self.stored_at.insert(site);
            }
            let (stamp, has_lanes) = (
                stamp.with_site(site),
                run.bytes.end - run.bytes.start > bytes.into(),
            );
            let stamp = match runs::element(run.bytes.start, bytes).filter(|_| has_lanes) {
                Some(element) => all.layout.with_lanes(stamp, run.first_lane, element),
                None => all.layout.with_lane(stamp, run.first_lane),
            };
            visitor.in_word = in_word;
            is_recorded &= cursor.update(
                run.bytes.clone(),
                &all.allowance,
                #[inline(always)]
                |bytes, slots| visitor.visit(stamp, bytes, slots),
            );
        }
        is_recorded
    }
}
