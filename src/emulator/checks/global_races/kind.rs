//! The kinds of access to global memory, and which of them race.

use crate::emulator::engine::access::{Access, Order, Purpose, Transfer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// What an empty slot has.
    Nothing,
    Read,
    /// A plain read that an atomic operation on the same word will confirm or correct.
    Guess,
    /// A volatile read of data. One of a flag is an atomic read in all but name.
    VolatileRead,
    /// Also an atomic operation that changes nothing.
    AtomicRead,
    Write,
    /// A store that is plain or atomic; the instruction does not say.
    AnyWrite,
    VolatileWrite,
    AtomicWrite,
    /// A store that is not marked as atomic, by a group that has swapped a word of the same buffer.
    Unlock,
    /// An atomic operation that computes the new value from the old, by itself or in a compare-and-swap loop.
    Update,
    /// The same with no result, in a program that states its fences. Unless something polls it, it is data.
    Sum,
    /// A swap or a compare-and-swap, as takes a lock.
    Exchange,
}

/// A cell keeps at most two accesses of each class.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Read,
    AtomicRead,
    Store,
    Atomic,
}

impl Kind {
    /// By discriminant, padded to all that four bits can hold.
    pub const ALL: [Self; 16] = {
        use Kind::*;
        [
            Nothing,
            Read,
            Guess,
            VolatileRead,
            AtomicRead,
            Write,
            AnyWrite,
            VolatileWrite,
            AtomicWrite,
            Unlock,
            Update,
            Sum,
            Exchange,
            Nothing,
            Nothing,
            Nothing,
        ]
    };

    /// As far as the instruction alone settles it.
    #[inline(always)]
    pub fn of(op: &Access) -> Self {
        match (op.transfer, op.order) {
            (Transfer::Load { purpose, .. }, order) => match (order, purpose) {
                (Order::Atomic(_), _)
                | (_, Purpose::Flag)
                | (
                    Order::Volatile,
                    Purpose::Fenced | Purpose::Guess | Purpose::Matched | Purpose::Tested,
                ) => Self::AtomicRead,
                (Order::Volatile, _) => Self::VolatileRead,
                (_, Purpose::Guess) => Self::Guess,
                _ => Self::Read,
            },
            (Transfer::Store { .. }, Order::Plain | Order::Asynchronous(_)) => Self::Write,
            (Transfer::Store { .. }, Order::PlainOrAtomic) => Self::AnyWrite,
            (Transfer::Store { .. }, Order::Volatile) => Self::VolatileWrite,
            (Transfer::Store { .. }, _) => Self::AtomicWrite,
            (Transfer::Atomic { atomic, .. }, _) if atomic.exchanges => Self::Exchange,
            (Transfer::Atomic { returns: None, .. }, _) if op.stated.is_some() => Self::Sum,
            (Transfer::Atomic { .. }, _) => Self::Update,
        }
    }

    #[inline(always)]
    pub fn class(self) -> Class {
        match self {
            Self::Nothing | Self::Read | Self::Guess | Self::VolatileRead => Class::Read,
            Self::AtomicRead => Class::AtomicRead,
            Self::Update | Self::Sum | Self::Exchange => Class::Atomic,
            _ => Class::Store,
        }
    }

    #[inline(always)]
    pub fn writes(self) -> bool {
        matches!(self.class(), Class::Store | Class::Atomic)
    }

    pub fn verb(self) -> &'static str {
        match self.class() {
            Class::Read | Class::AtomicRead => "read",
            Class::Store => "write",
            Class::Atomic => "atomic update",
        }
    }

    /// Whether two accesses to one byte race if nothing orders them. Where machine code leaves open whether
    /// both are atomic, they race only in the patterns that are far more often bugs.
    #[inline(always)]
    pub fn conflicts_with(self, other: Self) -> bool {
        use Kind::*;
        let one_way = |a: Self, b: Self| match a {
            Read => b.writes(),
            Guess => b.class() == Class::Store,
            VolatileRead => matches!(b, Write | VolatileWrite),
            Write => b.writes(),
            // Clearing a sum while others add to it is a common bug. A swap may be waiting for the store.
            AnyWrite | VolatileWrite => {
                matches!(b, AnyWrite | VolatileWrite | Unlock | Update | Sum)
            }
            Unlock => b == Unlock,
            Nothing | AtomicRead | AtomicWrite | Update | Sum | Exchange => false,
        };
        one_way(self, other) || one_way(other, self)
    }
}
