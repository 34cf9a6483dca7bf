//! What an instruction is and which registers it uses, for those who observe a dispatch.

pub mod counting;

use super::access::{Access, Transfer};
use super::lane_exit::Condition;
use super::lanes::Type;
use super::row::RowId;
use super::wave::{Scalar, ScalarUnit};
use counting::Counting;
use std::ops::Range;

pub struct Instruction {
    pub pc: u64,
    /// Its part of the block's ops. A branch or a hint has none.
    pub ops: Range<usize>,
    pub kind: Kind,
    /// The active lanes that run it, if not all do. The checks find EXEC narrowed to them.
    pub guard: Option<Condition>,
    /// True for a further part of an instruction, and for what the program does not spell out. Neither is counted.
    pub is_auxiliary: bool,
    /// False if each active lane reads and writes only its own words and its own bit of a mask.
    pub crosses_lanes: bool,
    /// Set if it touches just one lane of its rows: the one that this names, modulo the wave's size.
    pub only_lane: Option<Scalar>,
    /// Every register whose value can affect it, whether or not the instruction names it.
    pub reads: Vec<Use>,
    /// Every register that it can change. The engine's temporaries are in neither list.
    pub writes: Vec<Use>,
    /// What its lanes do to memory, in order. The rows that these name may be temporaries.
    pub accesses: Vec<Access>,
    pub counting: Counting,
    /// A row that is only added to the upper word of a 64-bit result. A compiler that wants the lower word alone
    /// leaves it unwritten.
    pub upper_addend: Option<RowId>,
    /// How a load of less than a word fills its register.
    pub widening: Widening,
    /// Set if all that it does is to compare its sources.
    pub comparison: Option<Comparison>,
}

impl Instruction {
    pub fn touches_memory(&self) -> bool {
        !self.accesses.is_empty() || self.kind == Kind::ScalarLoad
    }

    pub fn reads_memory(&self) -> bool {
        let is_store = |access: &Access| matches!(access.transfer, Transfer::Store { .. });
        self.kind == Kind::ScalarLoad || !self.accesses.iter().all(is_store)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Widening {
    /// The lowest bit that takes what is loaded.
    pub shift: u32,
    /// True if the written bits above it repeat its sign.
    pub is_signed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// Its answer can hang on a single value.
    Equality,
    Order,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Scalar,
    Vector,
    Matrix,
    Shared,
    /// An access through a buffer descriptor is one, even where the descriptor leads to private memory.
    Global,
    Private,
    /// An access whose address decides the space.
    Flat,
    ScalarLoad,
    Branch,
    Barrier,
    Wait,
    Fence,
    /// A hint, a sleep, a trap or the end.
    Other,
}

/// Consecutive registers that an instruction reads or writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Use {
    pub file: File,
    /// Row numbers, or indices into [`ScalarUnit::sgprs`].
    pub registers: Range<u16>,
    /// The bits of each word that take part.
    pub bits: u32,
    pub role: Role,
    /// What the instruction takes the bits for, if it is arithmetic; else `U32`.
    pub kind: Type,
    /// Set if a register adds to the numbers at run time. [`Self::resolve`] applies it.
    pub index: Option<Index>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum File {
    Vector,
    Scalar,
    /// Scalar registers of which each lane has one bit. A write clears the bits of lanes that take no part.
    LaneMask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A source of arithmetic, or any result.
    Value,
    /// A part of a memory address, or of a register's number.
    Address,
    /// Goes to memory, or is an operand of an atomic operation.
    Stored,
    /// A source of arithmetic that goes on being read until the instruction has been waited for.
    Held,
    /// Decides a branch, or is its target.
    Control,
    /// The mask of the lanes that take part.
    Enable,
    /// Bits of a destination that stay as they were, or a destination that some active lanes do not write.
    Kept,
}

/// A field of a scalar register that is added to a register's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index {
    pub register: u8,
    pub shift: u32,
    pub mask: u32,
    /// The first register that it cannot reach.
    pub end: u16,
    /// The register that stands in for one out of reach. Without it, the access is dropped.
    pub fallback: Option<u16>,
}

impl Index {
    pub fn apply(self, base: u16, unit: &ScalarUnit) -> Option<u16> {
        let offset = unit.word(self.register) >> self.shift & self.mask;
        let found = u16::try_from(u64::from(base) + u64::from(offset)).ok();
        found
            .filter(|&found| offset == 0 || found < self.end)
            .or(self.fallback)
    }
}

impl Use {
    fn new(file: File, first: u16, count: u16) -> Self {
        Self {
            file,
            registers: first..first + count,
            bits: u32::MAX,
            role: Role::Value,
            kind: Type::U32,
            index: None,
        }
    }

    pub fn rows(first: RowId, count: u16) -> Self {
        Self::new(File::Vector, first, count)
    }

    pub fn scalars(first: u8, count: u16) -> Self {
        Self::new(File::Scalar, first.into(), count)
    }

    /// A constant has no registers.
    pub fn scalar(scalar: Scalar) -> Self {
        match scalar.register() {
            Some(first) => Self::scalars(first, 1 + u16::from(scalar == Scalar::pair(first))),
            None => Self::scalars(0, 0),
        }
    }

    pub fn lane_mask(scalar: Scalar) -> Self {
        Self {
            file: File::LaneMask,
            ..Self::scalar(scalar)
        }
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// The registers that a wave is about to use. Indexed rows may lie beyond those that it has so far.
    #[inline]
    pub fn resolve(&self, unit: &ScalarUnit) -> Range<u16> {
        let Range { start, end } = self.registers;
        match self.index.map(|index| index.apply(start, unit)) {
            None => start..end,
            Some(Some(first)) => first..first + (end - start),
            Some(None) => start..start,
        }
    }

    /// An index may take a use to any register of its file.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let (own, others) = (&self.registers, &other.registers);
        self.is_vector() == other.is_vector()
            && (own.start.max(others.start) < own.end.min(others.end)
                || self.index.or(other.index).is_some())
    }

    pub fn is_vector(&self) -> bool {
        self.file == File::Vector
    }
}
