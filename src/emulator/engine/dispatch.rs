//! What is the same for every group of a launch.

use super::checks::Checker;
use super::frontend::Frontend;
use super::grid::Grid;
use super::memory::Memory;
use super::row::RowId;
use super::wave::Mode;

pub struct Dispatch<'a> {
    pub frontend: &'a dyn Frontend,
    pub memory: &'a dyn Memory,
    pub grid: Grid,
    pub wave_size: usize,
    /// True if each lane has its own place in the code. Its waves are then of 32.
    pub has_independent_lanes: bool,
    pub entry: u64,
    pub mode: Mode,
    /// The rows from this one on are always written before they are read, so a group need not reset them.
    pub written_rows: RowId,
    /// Per group: the total, and the part that the kernel declares.
    pub shared_bytes: u32,
    pub static_shared_bytes: u32,
    /// The driver's part, at the start. Its users set some bits of a word and leave others, so all count as written.
    pub reserved_shared_bytes: u32,
    /// Per thread: the total, and the part that is not dynamic stack.
    pub private_bytes: u32,
    pub fixed_private_bytes: u32,
    /// True if the kernel may hold LLVM's OpenMP runtime.
    pub is_openmp: bool,
    pub checker: Option<&'a dyn Checker>,
}

impl Dispatch<'_> {
    /// For a group of full size; one at the grid's edge may have fewer.
    pub fn waves_per_group(&self) -> usize {
        self.grid.threads_per_group().div_ceil(self.wave_size)
    }
}
