//! Facts about GPU architectures.

mod amd;
pub mod amd_abi;
mod compatibility;
mod id;
pub mod nvidia;
mod occupancy;
pub mod tensor_map;
mod unit;

pub use compatibility::{Rank, device_clause, processors_for, runs_on};
pub use id::Target;
pub use occupancy::{Group, Limit, Occupancy, Usage, occupancy, together};
pub use unit::Unit;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Amd,
    Nvidia,
}

impl Vendor {
    /// Threads per group when neither the user nor the kernel says.
    pub fn default_threads(self) -> u32 {
        match self {
            Self::Amd => 256,
            Self::Nvidia => 128,
        }
    }
}

/// The threads in a block, or the groups in a grid. It saturates far beyond any device's limit.
pub fn volume(lengths: [u32; 3]) -> u64 {
    lengths
        .map(u64::from)
        .into_iter()
        .fold(1, u64::saturating_mul)
}

/// [`volume`], or `u32::MAX` if that is more.
pub fn threads_in(block: [u32; 3]) -> u32 {
    volume(block).try_into().unwrap_or(u32::MAX)
}
