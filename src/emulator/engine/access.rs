//! What a memory instruction does, and where.

use super::memory::{Mapping, Move, Offsets};
use super::registers::Rows;
use super::row::{ROW_LANES, Row, RowId, each_lane, lanes};
use super::synchronisation::Tracker;
use super::wave::Scalar;
use std::convert::identity;

/// A load, store or atomic operation by every active lane.
#[derive(Clone, Copy)]
pub struct Access {
    /// Per lane: 1, 2, 4, 8, 12 or 16.
    pub bytes: u32,
    pub transfer: Transfer,
    pub order: Order,
    /// `None` in machine code, which does not say.
    pub stated: Option<Stated>,
    pub pc: u64,
}

/// What a program says of an access.
#[derive(Clone, Copy, Default)]
pub struct Stated {
    pub acquires: bool,
    /// True if the wave makes it as a whole, so that its lanes stand for no threads.
    pub is_collective: bool,
    /// The [variable](super::declarations::Declarations::variables) that its address is made from, if that is known.
    pub variable: Option<u16>,
    /// True for a load through a cache that the launch's own writes do not reach.
    pub is_read_only: bool,
    /// The first row of a flat address, if one in private memory has its [owner's mark](super::memory::owner).
    pub marked_pointer: Option<RowId>,
}

/// How an access stands to those of other threads. Only the checks ask. A front end reports a fence, or the
/// release of a store, as [`Checks::fence`].
///
/// [`Checks::fence`]: super::checks::Checks::fence
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Plain,
    /// A store on a processor that has one instruction for both.
    PlainOrAtomic,
    Volatile,
    Atomic(Scope),
    /// It goes on while its wave does, and its lanes need not be the threads that started it.
    Asynchronous(Tracker),
}

/// The threads with respect to which an access is atomic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Group,
    Device,
}

impl Access {
    /// `None` for an atomic operation.
    #[inline(always)]
    pub fn moving(&self, offsets: Offsets) -> Option<Move> {
        let (data, stores) = match self.transfer {
            Transfer::Load { to, .. } => (to, false),
            Transfer::Store { from } => (from, true),
            Transfer::Atomic { .. } => return None,
        };
        Some(Move {
            offsets,
            data,
            bytes: self.bytes,
            stores,
        })
    }

    /// What the lanes of a flat access do whose addresses lie in shared memory.
    pub fn in_shared(mut self) -> Self {
        if let Transfer::Atomic { atomic, .. } = &mut self.transfer {
            atomic.function = atomic.function.in_shared().unwrap_or(atomic.function);
        }
        self
    }

    /// True if it only moves or adds to data: it is no flag, lock or guess, and nothing waits for its result.
    #[inline(always)]
    pub fn is_ordinary(&self) -> bool {
        match self.transfer {
            Transfer::Load { purpose, .. } => {
                self.order == Order::Plain && matches!(purpose, Purpose::Data | Purpose::Sum { .. })
            }
            Transfer::Store { .. } => matches!(self.order, Order::Plain | Order::PlainOrAtomic),
            Transfer::Atomic {
                atomic, returns, ..
            } => {
                returns.is_none() && !atomic.is_idempotent && matches!(self.order, Order::Atomic(_))
            }
        }
    }

    #[inline(always)]
    pub fn is_load(&self) -> bool {
        matches!(self.transfer, Transfer::Load { .. })
    }

    /// True if the access is in bounds as long as any of its bytes is. Compilers turn an atomic
    /// operation on a byte or a half into a load and an update of the aligned word around it.
    pub fn may_overhang(&self, address: u64) -> bool {
        let is_widened = match self.transfer {
            Transfer::Load { purpose, .. } => {
                self.stated.is_none()
                    || purpose == Purpose::Guess
                    || matches!(self.order, Order::Atomic(_) | Order::Volatile)
            }
            Transfer::Store { .. } => false,
            Transfer::Atomic { atomic, .. } => atomic.serves_parts,
        };
        is_widened && self.bytes == 4 && address.is_multiple_of(4)
    }
}

#[derive(Clone, Copy)]
pub enum Address {
    Shared(RowId),
    /// In the shared memory of any group of the cluster.
    Cluster(RowId),
    Private {
        base: Scalar,
        lanes: Option<RowId>,
    },
    /// A 64-bit address in each lane.
    Global(RowId),
    /// A scalar pair plus an unsigned word in each lane.
    GlobalFrom {
        base: u8,
        lanes: RowId,
    },
    /// A 64-bit address in each lane, in any of the three spaces.
    Flat(RowId),
}

#[derive(Clone, Copy)]
pub enum Transfer {
    /// Zero-extends to whole words.
    Load {
        to: RowId,
        purpose: Purpose,
    },
    Store {
        from: RowId,
    },
    Atomic {
        atomic: Atomic,
        operands: [RowId; 2],
        returns: Option<RowId>,
    },
}

impl Transfer {
    /// The word for it in a message.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Load { .. } => "read",
            Self::Store { .. } => "write",
            Self::Atomic { .. } => "atomic update",
        }
    }
}

/// What the code around a load shows it to be for. Only the race checks ask.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Data,
    /// Data that is added to, or the like, and stored by the instruction this many bytes further on.
    Sum {
        store: i32,
    },
    /// A value that each lane compares with one of its own, as when it looks who has won an election.
    Matched,
    /// A volatile value that may decide a branch, as a flag does.
    Tested,
    /// An atomic load of a flag that another wave sets.
    Flag,
    /// A load beside a fence: a flag if all lanes read one address, and data otherwise.
    Fenced,
    /// The first guess of a compare-and-swap loop, or a test whether an atomic maximum or the like is needed.
    /// The atomic operation corrects it if it is stale.
    Guess,
}

/// A global address for each lane: a base, plus the 64 bits that two registers hold.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub base: u64,
    pub low: RowId,
    pub high: RowId,
}

impl Addresses {
    #[inline(always)]
    pub fn plus(self, base: u64) -> Self {
        Self {
            base: self.base.wrapping_add(base),
            ..self
        }
    }

    #[inline(always)]
    pub fn of(self, rows: &Rows, lane: usize) -> u64 {
        let [low, high] = [self.low, self.high].map(|row| u64::from(rows[usize::from(row)][lane]));
        self.base.wrapping_add(high << 32 | low)
    }

    #[inline(always)]
    pub fn of_all(self, rows: &Rows) -> [u64; ROW_LANES] {
        let (low, high) = (&rows[usize::from(self.low)], &rows[usize::from(self.high)]);
        let offset = |lane: usize| u64::from(high[lane]) << 32 | u64::from(low[lane]);
        std::array::from_fn(|lane| self.base.wrapping_add(offset(lane)))
    }
}

pub trait AtomicFunction {
    /// Takes the value in memory and two operands, zero-extended, and gives the value to store.
    fn apply(&self, old: u64, a: u64, b: u64) -> u64;

    /// The function that shared memory has in its place, if it has another.
    fn in_shared(&self) -> Option<&'static dyn AtomicFunction> {
        None
    }

    /// Applies it for each active lane in turn, to words that no other thread uses.
    fn apply_to_words(
        &self,
        words: &mut [[u8; 4]],
        indices: &Row,
        active: u32,
        [a, b]: [&Row; 2],
        old: Option<&mut Row>,
    ) {
        let mut update = identity(
            #[inline(always)]
            |lane: usize| {
                let word = &mut words[indices[lane] as usize];
                let old = u32::from_le_bytes(*word);
                *word =
                    (self.apply(old.into(), a[lane].into(), b[lane].into()) as u32).to_le_bytes();
                old
            },
        );
        match old {
            Some(old) => lanes(active).for_each(|lane| old[lane] = update(lane)),
            None => each_lane(
                active,
                #[inline(always)]
                |lane| _ = update(lane),
            ),
        }
    }

    /// Applies it in global memory, up to the first lane whose address is not an aligned word of the mapping.
    /// Returns the lanes that are left, and whether any word changed.
    fn apply_in_mapping(
        &self,
        mapping: &Mapping,
        addresses: &[u64; ROW_LANES],
        active: u32,
        [a, b]: [&Row; 2],
        old: &mut Row,
    ) -> (u32, bool) {
        let address = addresses[active.trailing_zeros() as usize % ROW_LANES];
        // All lanes often go to one counter, and then one exchange with memory serves them all.
        if lanes(active).all(|lane| addresses[lane] == address) {
            let in_turn = |mut word: u64| {
                for lane in lanes(active) {
                    old[lane] = word as u32;
                    word = (self.apply(word, a[lane].into(), b[lane].into()) as u32).into();
                }
                word
            };
            let updated = mapping.update(address, false, in_turn);
            return updated.map_or((active, false), |(_, changed)| (0, changed));
        }
        let mut has_changed = false;
        for lane in lanes(active) {
            let function = |old| self.apply(old, a[lane].into(), b[lane].into());
            let Some((before, changed)) = mapping.update(addresses[lane], false, function) else {
                return (active >> lane << lane, has_changed);
            };
            (old[lane], has_changed) = (before as u32, has_changed | changed);
        }
        (0, has_changed)
    }
}

impl<F: Fn(u64, u64, u64) -> u64> AtomicFunction for F {
    #[inline(always)]
    fn apply(&self, old: u64, a: u64, b: u64) -> u64 {
        self(old, a, b)
    }
}

#[derive(Clone, Copy)]
pub struct Atomic {
    pub function: &'static dyn AtomicFunction,
    pub wide: bool,
    /// True if there is a second operand. For a compare-and-swap it is the value to compare with.
    pub two_operands: bool,
    /// True for the operations from which locks are built.
    pub exchanges: bool,
    /// True for those with which compilers update a byte or a half through the word around it.
    pub serves_parts: bool,
    /// True if several of them leave the same value in any order.
    pub commutes: bool,
    /// True if doing it twice is as good as doing it once.
    pub is_idempotent: bool,
    /// The bits of an operand that leaves the value as it is, if there is one.
    pub neutral: Option<u32>,
}
