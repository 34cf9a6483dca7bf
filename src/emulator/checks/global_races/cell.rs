//! Compares an access with the stamps of one cell, and adds its own.

use super::buffer::Buffer;
use super::clocks::{Clocks, Relation};
use super::kind::{Class, Kind};
use super::knowledge::Knowledge;
use super::stamp::{Layout, Stamp, WHOLE_WORD};
use crate::emulator::checks::race_evidence::report::Fault;
use std::ops::Range;

/// What an access came upon. It is acted on once no lock is held.
pub enum Encounter {
    Conflict(Conflict),
    /// The same wave's plain read, which this atomic operation follows up.
    Guess(Stamp),
    /// A store that an atomic read overlaps in time, so that it is meant to be atomic too.
    Competing(Stamp),
}

pub struct Conflict {
    /// Offsets in the buffer.
    pub bytes: Range<u64>,
    /// The bytes of each word that the present access touches.
    pub in_word: u8,
    pub earlier: Stamp,
    pub fault: Fault,
    /// Whether the cell also has a store that is ordered before the present access, and how many stores it has.
    pub after_store: bool,
    pub stores: usize,
}

/// One wave's access, on its way through the cells that it touches.
pub struct Visitor<'a> {
    pub layout: &'a Layout,
    pub clocks: &'a Clocks,
    pub buffer: &'a Buffer,
    pub wave: usize,
    /// True for an atomic operation that leaves the right result if it acts on a stale read.
    pub corrects_guess: bool,
    /// True for a read that may miss even the writes that are ordered before it.
    pub is_read_only: bool,
    pub encounters: &'a mut Vec<Encounter>,
    /// The bytes of each word that it touches, as bits.
    pub in_word: u8,
}

impl Visitor<'_> {
    /// Gives the stamp back if it needs another slot.
    #[inline(always)]
    pub fn visit(&mut self, stamp: Stamp, bytes: Range<u64>, slots: &mut [Stamp]) -> Option<Stamp> {
        // Most cells are new, or have only this wave's own read or write.
        if let [only] = slots
            && (*only == Stamp::NONE
                || self.layout.is_same_wave(*only, stamp) && replaces(stamp.kind(), only.kind()))
        {
            *only = stamp;
            return None;
        }
        self.examine(stamp, bytes, slots)
    }

    fn relation(&self, stamp: Stamp, earlier: Stamp) -> Relation {
        match self.layout.is_same_wave(stamp, earlier) {
            true => Relation::Ordered,
            false => self.clocks.relation(self.wave, earlier),
        }
    }

    #[inline(never)]
    fn examine(
        &mut self,
        mut stamp: Stamp,
        bytes: Range<u64>,
        slots: &mut [Stamp],
    ) -> Option<Stamp> {
        if self.corrects_guess {
            stamp = self.follow_guess(stamp, slots);
        }
        let (kind, first_encounter) = (stamp.kind(), self.encounters.len());
        let (mut after_store, mut stores) = (false, 0);
        // A free slot, and those of unordered accesses of the same class.
        let (mut free, mut peers) = (None, [None; 2]);
        for index in 0..slots.len() {
            let earlier = slots[index];
            if earlier == Stamp::NONE {
                free = Some(index);
                continue;
            }
            let (class, relation) = (earlier.kind().class(), self.relation(stamp, earlier));
            stores += usize::from(class == Class::Store);
            if relation != Relation::Ordered {
                self.meet(stamp, earlier, relation, (&bytes, slots));
                if class == kind.class() {
                    peers = [peers[1], Some(index)];
                }
                continue;
            }
            after_store |= class == Class::Store;
            if self.is_read_only && earlier.kind().writes() {
                self.conflict(kind, earlier, Fault::ReadOnly, &bytes);
            }
            if replaces(kind, earlier.kind()) {
                (slots[index], free) = (Stamp::NONE, Some(index));
            }
        }
        for encounter in &mut self.encounters[first_encounter..] {
            if let Encounter::Conflict(conflict) = encounter {
                (conflict.after_store, conflict.stores) = (after_store, stores);
            }
        }
        if let [Some(first), Some(second)] = peers {
            // One from another group is the likelier to be unordered with whatever comes next.
            let is_own = |index: usize| self.layout.group(slots[index]) == self.layout.group(stamp);
            let index = if is_own(first) && !is_own(second) {
                first
            } else {
                second
            };
            if kind.class() == Class::Store {
                // An atomic read may just have seen the value of the store whose stamp goes.
                let mut knowledge = Knowledge::default();
                self.clocks.add_store(&mut knowledge, slots[index]);
                self.buffer
                    .post(Some(bytes).filter(|it| it.end - it.start <= 8), &knowledge);
            }
            free = Some(index);
        }
        let Some(index) = free else {
            return Some(stamp);
        };
        slots[index] = stamp;
        None
    }

    /// An exchange that follows the wave's own read is part of a compare-and-swap loop.
    fn follow_guess(&mut self, stamp: Stamp, slots: &[Stamp]) -> Stamp {
        let is_own_read = |earlier: &&Stamp| {
            **earlier != Stamp::NONE
                && !earlier.kind().writes()
                && self.layout.is_same_wave(**earlier, stamp)
        };
        let Some(&read) = slots.iter().find(is_own_read) else {
            return stamp;
        };
        if read.kind() != Kind::AtomicRead {
            self.encounters.push(Encounter::Guess(read));
        }
        match stamp.kind() {
            Kind::Exchange => stamp.with_kind(Kind::Update),
            _ => stamp,
        }
    }

    /// For two accesses that a flag orders. A cell that is read atomically is itself a flag.
    fn needs_fence(&self, kind: Kind, earlier: Kind, slots: &[Stamp]) -> bool {
        match self.clocks.states_fences() {
            false => kind == Kind::Read,
            true => {
                (matches!(kind, Kind::Read | Kind::VolatileRead) || earlier == Kind::Write)
                    && slots.iter().all(|slot| slot.kind() != Kind::AtomicRead)
            }
        }
    }

    #[inline(always)]
    fn meet(
        &mut self,
        stamp: Stamp,
        earlier: Stamp,
        relation: Relation,
        (bytes, slots): (&Range<u64>, &[Stamp]),
    ) {
        let (kind, earlier_kind) = (stamp.kind(), earlier.kind());
        if !kind.writes() && !earlier_kind.writes() {
            return;
        }
        let is_out_of_scope = (stamp.is_narrow() || earlier.is_narrow())
            && self.layout.group(stamp) != self.layout.group(earlier);
        let fault = match (kind.conflicts_with(earlier_kind), relation) {
            (true, Relation::Unfenced) if self.needs_fence(kind, earlier_kind, slots) => {
                Fault::Unfenced
            }
            (true, Relation::Unacquired) if self.needs_fence(kind, earlier_kind, slots) => {
                Fault::Unacquired
            }
            (_, Relation::Unfenced | Relation::Unacquired) => return,
            (true, _) => Fault::Unordered,
            (false, _) if is_out_of_scope => Fault::NarrowScope,
            (false, _) => {
                let may_be_atomic =
                    |kind| matches!(kind, Kind::AnyWrite | Kind::VolatileWrite | Kind::Unlock);
                for (store, read) in [(stamp, earlier), (earlier, stamp)] {
                    if may_be_atomic(store.kind()) && !read.kind().writes() {
                        self.encounters.push(Encounter::Competing(store));
                    }
                }
                return;
            }
        };
        self.conflict(kind, earlier, fault, bytes);
    }

    #[inline(always)]
    fn conflict(&mut self, kind: Kind, earlier: Stamp, fault: Fault, bytes: &Range<u64>) {
        self.encounters.push(Encounter::Conflict(Conflict {
            bytes: bytes.clone(),
            in_word: if kind.writes() {
                self.in_word
            } else {
                WHOLE_WORD
            },
            earlier,
            fault,
            after_store: false,
            stores: 0,
        }));
    }
}

/// Whether an access stands for one that is ordered before it: whatever races with that races with this too.
#[inline(always)]
fn replaces(kind: Kind, earlier: Kind) -> bool {
    kind.class() == earlier.class() || kind.class() == Class::Store
}
