//! A kernel and the functions that it reaches, ready to be lowered.

use super::syntax::{Instruction, Operand};
use crate::emulator::engine::row::RowId;

pub struct Program {
    /// Bytes for each group.
    pub static_shared: u32,
    /// One more than the highest row that a register has.
    pub(super) rows: RowId,
}

pub struct Function {
    pub code: Vec<Instruction>,
    pub registers: Vec<Register>,
}

pub struct Register {
    /// 1 for a predicate.
    pub bits: u32,
    pub home: Home,
}

/// Where a register's value is kept.
#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    /// The first of its rows. A predicate that found no room among the masks is 0 or 1 in a row.
    Rows(RowId),
    Mask(u8),
    /// Nowhere: it always equals this operand.
    Same(Operand),
}
