//! What `--profile` counts. `docs/emulator-debugging.md` defines each figure.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::AddAssign;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    /// False if the kernel stopped early, so that these are the counts up to the stop.
    pub complete: bool,
    pub wave_size: u32,
    pub banks: u32,
    pub cache_line_bytes: u32,
    #[serde(flatten)]
    pub total: Counts,
    /// They add up to `total`, and are in the order of the source or else of the code.
    pub lines: Vec<ProfileLine>,
}

/// One source line. Code with none has a row for each function, or for each instruction if no code has a line.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProfileLine {
    pub source: Option<String>,
    /// What stands on the line, or the instruction with its operands.
    pub text: Option<String>,
    /// For a row with no line.
    pub function: Option<String>,
    /// The row's first instruction.
    pub pc: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ptx_line: Option<u64>,
    /// For a row that is one instruction.
    pub instruction: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    /// One for each wave that runs an instruction.
    pub instructions: u64,
    pub kinds: BTreeMap<String, u64>,
    /// Over the instructions that obey the mask of active lanes: the lanes that were active, and all lanes.
    pub active_lanes: u64,
    pub lanes: u64,
    #[serde(flatten)]
    pub memory: MemoryCounts,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct MemoryCounts {
    pub global: Traffic,
    pub shared: Traffic,
    pub private: Traffic,
    /// Loads of global memory for a whole wave, which are not in `global`.
    pub scalar_bytes_read: u64,
    /// The lines that each global instruction of each wave touches, and the fewest that could hold its bytes.
    pub cache_lines: u64,
    pub least_cache_lines: u64,
    /// The turns that the banks take to serve shared accesses, and those of them that conflicts add.
    pub bank_turns: u64,
    pub bank_conflicts: u64,
}

/// Summed over lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// By atomic operations.
    pub bytes_updated: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.bytes_read += other.bytes_read;
        self.bytes_written += other.bytes_written;
        self.bytes_updated += other.bytes_updated;
    }
}

impl AddAssign for MemoryCounts {
    fn add_assign(&mut self, other: Self) {
        self.global += other.global;
        self.shared += other.shared;
        self.private += other.private;
        self.scalar_bytes_read += other.scalar_bytes_read;
        self.cache_lines += other.cache_lines;
        self.least_cache_lines += other.least_cache_lines;
        self.bank_turns += other.bank_turns;
        self.bank_conflicts += other.bank_conflicts;
    }
}

impl AddAssign<&Self> for Counts {
    fn add_assign(&mut self, other: &Self) {
        self.instructions += other.instructions;
        for (kind, count) in &other.kinds {
            *self.kinds.entry(kind.clone()).or_default() += count;
        }
        self.active_lanes += other.active_lanes;
        self.lanes += other.lanes;
        self.memory += other.memory;
    }
}
