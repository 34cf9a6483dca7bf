//! What the race check remembers about each word, and which accesses conflict.

use crate::emulator::engine::access::{Access, Order, Purpose, Transfer};
use std::ops::Range;

pub const MAX_WAVES: usize = 32;

/// How many numbers there are for those who make accesses.
pub const AGENTS: usize = 256;

/// A vector clock: a time for each agent.
pub type Clock = [u64; AGENTS];

pub fn join(into: &mut [u64], other: &[u64]) {
    for (time, &other) in into.iter_mut().zip(other) {
        *time = other.max(*time);
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    #[default]
    Read,
    Write,
    Atomic,
    /// A swap or compare-and-swap, or the store that releases a lock taken by one.
    Exchange,
    /// A read that waits for a flag.
    Poll,
}

#[derive(Clone, Copy, Default)]
pub struct Event {
    pub time: u64,
    /// The instruction's offset from the kernel's entry.
    pub pc: i32,
    pub thread: u16,
    /// Outside a cluster, a wave's number is its own.
    pub agent: u8,
    pub kind: Kind,
}

impl Event {
    #[inline(always)]
    pub fn precedes(&self, known: &Clock) -> bool {
        self.time <= known[usize::from(self.agent)]
    }

    /// Its bit in [`History::authors`]. Only waves have one.
    #[inline(always)]
    fn author(&self) -> u64 {
        1_u64.unbounded_shl(self.agent.into())
    }
}

/// The latest event, and the latest by any other agent. One of the two is by an agent other than
/// whichever comes next.
#[derive(Clone, Copy, Default)]
pub struct Latest(pub [Event; 2]);

impl Latest {
    #[inline(always)]
    pub fn record(&mut self, event: Event) {
        if self.0[0].agent != event.agent {
            self.0[1] = self.0[0];
        }
        self.0[0] = event;
    }
}

#[derive(Clone, Copy, Default)]
pub struct History {
    /// Two, since a write of the same value is no race, and what follows it may still race with the first.
    pub writes: Latest,
    pub reads: Latest,
    pub atomics: Latest,
    /// The waves that have written the present value, as bits. It is all one to them whose write they read.
    pub authors: u64,
}

/// A word has one history until some access touches only part of it.
#[derive(Clone, Default)]
pub struct Word {
    pub whole: History,
    pub bytes: Option<Box<[History; 4]>>,
}

impl Word {
    pub fn history_of(&self, byte: usize) -> &History {
        (self.bytes.as_ref()).map_or(&self.whole, |bytes| &bytes[byte])
    }

    /// The histories of some of its bytes, each with the number of the first byte that it is for.
    #[inline(always)]
    pub fn histories(
        &mut self,
        bytes: Range<usize>,
    ) -> impl Iterator<Item = (&mut History, usize)> {
        let first = bytes.start;
        let histories = match &mut self.bytes {
            None if bytes.len() == 4 => std::slice::from_mut(&mut self.whole),
            split => &mut split.get_or_insert_with(|| Box::new([self.whole; 4]))[bytes],
        };
        histories.iter_mut().zip(first..)
    }
}

impl History {
    /// The earlier accesses that `event` races with. `is_silent` is set for a write that changes nothing.
    #[inline(always)]
    pub fn conflicts(&self, event: Event, known: &Clock, is_silent: bool) -> [Option<Event>; 4] {
        // An asynchronous access is not ordered before its own wave's, and may meet its own record.
        let is_itself =
            |earlier: &Event| (earlier.time, earlier.agent) == (event.time, event.agent);
        let unordered = |earlier: &Event| !earlier.precedes(known) && !is_itself(earlier);
        let among = |latest: Latest| latest.0.into_iter().find(unordered);
        let is_author = |event: &Event| self.authors & event.author() != 0;
        // Either read may be the one whose value matters.
        let [read, earlier_read] = self.reads.0.map(|read| {
            Some(read).filter(|read| unordered(read) && !(is_silent && is_author(read)))
        });
        let (write, atomic) = (among(self.writes), among(self.atomics));
        match event.kind {
            Kind::Read => [write.filter(|_| !is_author(&event)), atomic, None, None],
            Kind::Write => [write.filter(|_| !is_silent), atomic, read, earlier_read],
            Kind::Atomic | Kind::Exchange => [write, None, read, earlier_read],
            Kind::Poll => [None; 4],
        }
    }

    #[inline(always)]
    pub fn record(&mut self, event: Event, is_silent: bool) {
        match event.kind {
            Kind::Read => self.reads.record(event),
            Kind::Write => {
                self.writes.record(event);
                self.authors = if is_silent { self.authors } else { 0 } | event.author();
            }
            Kind::Atomic | Kind::Exchange => {
                self.atomics.record(event);
                self.authors = 0;
            }
            Kind::Poll => {}
        }
    }
}

impl Kind {
    /// `has_one_address` is set if all the lanes have the same.
    #[inline(always)]
    pub fn of(op: &Access, has_one_address: bool) -> Self {
        let is_atomic = matches!(op.order, Order::Atomic(_));
        match op.transfer {
            Transfer::Load { purpose, .. } => match purpose {
                Purpose::Flag => Self::Poll,
                Purpose::Fenced if has_one_address => Self::Poll,
                _ if is_atomic => Self::Poll,
                _ => Self::Read,
            },
            Transfer::Store { .. } if is_atomic => Self::Exchange,
            Transfer::Store { .. } => Self::Write,
            Transfer::Atomic { atomic, .. } if atomic.exchanges => Self::Exchange,
            Transfer::Atomic { .. } => Self::Atomic,
        }
    }

    /// Memory order is not in the instruction, so every atomic operation whose result is used is taken to acquire.
    #[inline(always)]
    pub fn acquires(self, op: &Access) -> bool {
        self == Self::Poll
            || matches!(
                op.transfer,
                Transfer::Atomic {
                    returns: Some(_),
                    ..
                }
            )
    }

    pub fn verb(self) -> &'static str {
        match self {
            Self::Read | Self::Poll => "read",
            Self::Write => "write",
            Self::Atomic | Self::Exchange => "atomic update",
        }
    }
}
