//! What the user asked for, as plain values.

use super::openmp::{Layout, Variables};
use crate::backends::Emulation;
use crate::backends::select::Selector;
use crate::data::Tolerance;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub file: PathBuf,
    pub kernel: Option<String>,
    pub device: Option<Selector>,

    /// These three are still text, because their meaning depends on the kernel.
    pub arguments: Vec<String>,
    pub buffers: Vec<String>,
    pub globals: Vec<(String, String)>,
    pub seed: u64,

    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub cluster: Option<[u32; 3]>,
    pub cooperative: bool,
    pub dynamic_shared: Option<SharedSize>,
    pub fallback: Fallback,
    pub stack_bytes: Option<u64>,

    pub clauses: Clauses,
    pub launch_environment: Option<Layout>,
    pub variables: Variables,

    pub prints: Vec<String>,
    pub saves: Vec<(String, PathBuf)>,
    pub expects: Vec<(String, String)>,
    pub tolerance: Tolerance,

    pub timeout: Option<Duration>,
    pub emulation: Emulation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedSize {
    Bytes(u64),
    /// All that the device allows beside the kernel's other shared memory.
    Max,
}

/// What happens when dynamic shared memory does not fit, as in OpenMP's `dyn_groupprivate`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    clap::ValueEnum,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Fallback {
    /// Refuse the launch
    #[default]
    Abort,
    /// Launch with size 0
    Null,
    /// Give each team a slice of device memory instead
    DefaultMem,
}

/// What an OpenMP host program would pass along with a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clauses {
    pub num_teams: Option<u32>,
    pub thread_limit: Option<u32>,
    pub trip_count: Option<u64>,
}
