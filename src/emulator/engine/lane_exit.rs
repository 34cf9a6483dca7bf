//! How a block ends where each lane of a wave of 32 has its own place in the code.

use super::registers::Rows;
use super::row::RowId;
use crate::vectors::Portable;

/// A word for each lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PerLane {
    Constant(u32),
    Row(RowId),
}

impl PerLane {
    #[inline(always)]
    pub fn of(self, rows: &Rows, lane: usize) -> u32 {
        match self {
            Self::Constant(word) => word,
            Self::Row(row) => rows[usize::from(row)][lane],
        }
    }

    /// The lanes that have this word.
    pub fn equal(self, rows: &Rows, word: u32) -> u32 {
        match self {
            Self::Constant(own) => u32::from(own == word).wrapping_neg(),
            Self::Row(row) => rows[usize::from(row)].equal(Portable, word),
        }
    }
}

/// The lanes whose bit is set in a scalar register, or those whose bit is clear.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Condition {
    pub mask: u8,
    pub is_negated: bool,
}

impl Condition {
    /// `word` is what the register holds.
    #[inline(always)]
    pub fn lanes(self, word: u32) -> u32 {
        word ^ u32::from(self.is_negated).wrapping_neg()
    }

    pub fn negated(self) -> Self {
        Self {
            is_negated: !self.is_negated,
            ..self
        }
    }
}

/// Lanes that it sends nowhere else go on to the next block.
#[derive(Clone, Copy)]
pub enum LaneExit {
    Fork {
        condition: Condition,
        target: u64,
    },
    /// The lanes that are not in the mask let all others run, and then go back to `retry`.
    Await {
        mask: u8,
        retry: u64,
    },
    /// Each lane goes to its own address. `calls` is 1 for a call, -1 for a return and else 0.
    Jump {
        targets: PerLane,
        calls: i32,
    },
    Meet(Meeting),
    Barrier(NamedArrival),
}

impl LaneExit {
    /// Where it is known to send lanes, besides the next block.
    pub fn target(self) -> Option<u64> {
        match self {
            Self::Fork { target, .. } => Some(target),
            Self::Jump {
                targets: PerLane::Constant(target),
                ..
            } => Some(target.into()),
            _ => None,
        }
    }

    /// False if no lane comes to the next block from it, even after a call.
    pub fn goes_on(self) -> bool {
        !matches!(self, Self::Jump { calls: ..=0, .. })
    }
}

/// Each lane waits for those of its mask that have not ended.
#[derive(Clone, Copy)]
pub struct Meeting {
    pub masks: PerLane,
    pub venue: Venue,
}

/// Where the lanes of a meeting may stand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Venue {
    /// All at this instruction.
    Here,
    /// At any instruction of this kind.
    Anywhere { kind: u32 },
    /// The same, and they exchange values. If they stand apart, those at each place run the block at `deposit`.
    /// Then they run the block at `collect` in place of the next, with the mask of them all in
    /// [`sgpr::MET`](super::wave::sgpr::MET).
    Exchange {
        kind: u32,
        deposit: u64,
        collect: u64,
    },
}

/// What a wave does at one of its group's barriers, once all its lanes have come.
#[derive(Clone, Copy)]
pub struct NamedArrival {
    pub number: PerLane,
    /// How many threads complete it. `None` for all that have not ended.
    pub threads: Option<PerLane>,
    pub waits: bool,
    /// True if the program promises that all come to this same instruction. Only the checks ask.
    pub is_aligned: bool,
    /// The lanes that vote for it. [`sgpr::VOTES`](super::wave::sgpr::VOTES) gets the counts.
    pub votes: Option<Condition>,
}

impl NamedArrival {
    /// True if several waves can arrive as one.
    pub fn is_uniform(self) -> bool {
        matches!((self.number, self.threads), (PerLane::Constant(_), None))
    }
}
