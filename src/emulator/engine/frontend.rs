//! All that the engine asks of an instruction set.

use super::declarations::Declarations;
use super::grid::Placement;
use super::instruction::File;
use super::op::Block;
use super::row::Row;
use super::wave::{Mode, ScalarUnit};
use std::ops::Range;
use std::sync::Arc;

/// What a program calls a row, or a scalar register, at an instruction. Checks keep it, so it borrows nothing.
pub type RegisterNames = Arc<dyn Fn(u64, File, u16) -> String + Send + Sync>;

pub trait Frontend: Sync {
    /// The block that starts at `pc`. What cannot be run becomes its exit.
    fn translate(&self, pc: u64, mode: Mode) -> Block;

    /// The first vector registers of the 32 threads from `first_thread` on. They may depend on the
    /// group's size but not on its place, so that they can be kept from group to group.
    fn initial_rows(&self, placement: &Placement, first_thread: usize) -> Vec<Row>;

    /// Sets the scalar registers of a group's waves, which are about to start.
    fn start_waves(&self, units: &mut [ScalarUnit], placement: &Placement);

    /// The scalar registers that [`Self::start_waves`] sets.
    fn initial_scalars(&self) -> Vec<u8>;

    /// `None` for machine code.
    fn declarations(&self) -> Option<Arc<Declarations>> {
        None
    }

    fn register_names(&self) -> RegisterNames;

    /// One name for consecutive registers at an instruction. `None` if the program has no name for them.
    fn registers_name(&self, pc: u64, file: File, registers: Range<u16>) -> Option<String>;

    /// The mnemonic of the instruction at `pc`.
    fn instruction_name(&self, pc: u64) -> String;

    /// The same with its operands.
    fn instruction_text(&self, pc: u64) -> String;
}
