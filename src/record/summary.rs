//! All that there is to say about one run of a program: the JSON of `record`.

use super::program::Ending;
use super::protocol::Geometry;
use super::replay::Replay;
use crate::error::{Exit, Failure};
use serde::Serialize;
use std::path::PathBuf;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub program: Ending,
    /// Under `--list`.
    pub kernels: Option<Vec<KernelUse>>,
    pub recording: Option<Recording>,
    pub replay: Option<Replay>,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

impl Summary {
    /// For a program that succeeded.
    pub fn exit(&self) -> Exit {
        let of_replay = self
            .replay
            .as_ref()
            .map_or(Exit::Fine, |replay| replay.exit);
        of_replay.max(Failure::exit(self.error.as_ref()))
    }
}

#[derive(Debug, Serialize)]
pub struct KernelUse {
    pub kernel: String,
    pub demangled: String,
    pub launches: u64,
    pub geometries: Vec<ShapeUse>,
}

#[derive(Debug, Serialize)]
pub struct ShapeUse {
    #[serde(flatten)]
    pub shape: Shape,
    pub launches: u64,
    /// Those of `launches` that were nodes of a graph.
    pub launches_in_graphs: u64,
    /// The `--nth` of the first, where `-k` matches this kernel alone.
    pub nth: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub dyn_shared: u32,
}

impl From<Geometry> for Shape {
    fn from(geometry: Geometry) -> Self {
        Self {
            grid: geometry.grid,
            block: geometry.block,
            cluster: geometry.cluster,
            dyn_shared: geometry.dynamic_shared,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Recording {
    /// As it was given.
    pub path: String,
    #[serde(skip)]
    pub folder: PathBuf,
    /// As `-d` names it.
    pub device: String,
    pub launches: Vec<TakenLaunch>,
    /// Device memory and variables, before compression.
    pub memory_bytes: u64,
    pub stored_bytes: u64,
    /// Spent on reading and writing, without the waits for kernels and without the replay.
    pub seconds: f64,
    pub not_replayable: Vec<String>,
    #[serde(skip)]
    pub has_result: bool,
    /// What would explain a replay that goes wrong.
    #[serde(skip)]
    pub suspects: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct TakenLaunch {
    pub kernel: String,
    pub demangled: String,
    #[serde(flatten)]
    pub shape: Shape,
}
