//! The keys of a launch file, for reading and for writing. Those that are not a recording's are the flags' names.

use super::value::{Address, List, Pairs, Value};
use crate::backends::Attributes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Not;

/// Raised when a release writes what an earlier one would misread. Every release reads all earlier formats.
pub const FORMAT: u32 = 1;

/// What comes before `argN` in the name of a buffer that the launch at this position passes without one.
pub fn launch_prefix(position: usize) -> String {
    match position {
        0 => String::new(),
        _ => format!("launch{}_", position + 1),
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct LaunchFile {
    pub format: Value,
    pub device: Option<Value>,
    pub timeout: Option<Value>,
    pub jobs: Option<Value>,
    #[serde(skip_serializing_if = "Pairs::is_empty")]
    pub sweep: Pairs,

    #[serde(alias = "buffer", skip_serializing_if = "List::is_empty")]
    pub buffers: List,
    pub seed: Option<Value>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub print: List,
    #[serde(skip_serializing_if = "Pairs::is_empty")]
    pub save: Pairs,
    #[serde(skip_serializing_if = "Pairs::is_empty")]
    pub view: Pairs,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub poison: List,

    #[serde(skip_serializing_if = "Pairs::is_empty")]
    pub expect: Pairs,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub ignore: List,
    pub rtol: Option<Value>,
    pub atol: Option<Value>,
    pub ulp: Option<Value>,
    pub against: Option<Value>,
    pub against_device: Option<Value>,
    pub repeat: Option<Value>,
    #[serde(skip_serializing_if = "Not::not")]
    pub check: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub profile: bool,

    pub cache: Option<Value>,
    pub samples: Option<Value>,
    pub max_time: Option<Value>,
    pub bytes: Option<Value>,
    #[serde(alias = "flops")]
    pub ops: Option<Value>,

    #[serde(rename = "launch")]
    pub launches: Vec<Launch>,
    pub recording: Option<Recording>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Launch {
    pub file: Option<Value>,
    pub kernel: Option<Value>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub args: List,
    #[serde(skip_serializing_if = "Pairs::is_empty")]
    pub global: Pairs,

    pub grid: Option<Value>,
    pub block: Option<Value>,
    pub cluster: Option<Value>,
    #[serde(skip_serializing_if = "Not::not")]
    pub cooperative: bool,
    pub dyn_shared: Option<Value>,
    pub stack: Option<Value>,

    pub num_teams: Option<Value>,
    pub thread_limit: Option<Value>,
    pub trip_count: Option<Value>,
    pub dyn_shared_fallback: Option<Value>,
    pub launch_env: Option<Value>,

    /// A recording has these in place of `args`: each parameter's bytes, as words that are hexadecimal or `ptr=NAME`.
    pub params: Option<List>,
    /// A file of what the program changed in memory between the launch before and this one.
    pub writes: Option<Value>,
    /// A file of what those writes replaced, which is how the launches before this one left it.
    pub overwritten: Option<Value>,
    #[serde(skip_serializing_if = "Attributes::is_empty")]
    pub attributes: Attributes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Recording {
    /// A file of changes to zeros, for all memory and variables.
    pub before: Value,
    /// A file of changes to `before`.
    pub after: Value,
    /// Why the last launch did not finish in the program, if it did not. `after` is then no result.
    pub no_result: Option<String>,
    /// Each thing that the program's launches had and a replay will lack, as a sentence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_replayable: Vec<String>,
    pub source: Source,
    /// By the name of a data file: the checksum of its index.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub checksums: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memory: Vec<Memory>,
    #[serde(default, rename = "reach", skip_serializing_if = "Vec::is_empty")]
    pub reaches: Vec<Reach>,
    #[serde(default, rename = "variable", skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<Variable>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub code: Vec<Code>,
}

/// Where a recording was made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    /// Such as `NVIDIA H200`.
    pub device: String,
    /// Such as `sm_90` or `gfx90a:xnack-`.
    pub target: String,
    /// Such as `CUDA 13.0`.
    pub driver: String,
}

/// One of the program's allocations.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Memory {
    pub address: Address,
    pub bytes: u64,
    /// It lay in the host's memory, which a GPU reads far more slowly than its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub host: bool,
    /// The byte at which each named buffer begins. It reaches to the next one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub buffers: BTreeMap<String, u64>,
}

/// From an argument that may point below its array, to the start of the last allocation that could be that array.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reach {
    pub address: Address,
    pub bytes: u64,
}

pub const MAX_REACH_BYTES: u64 = 16 << 20;

/// A device variable of the image in `file`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variable {
    pub file: String,
    pub name: String,
    pub address: Address,
    pub bytes: u64,
}

/// Where the image in `file` was loaded, if it is loaded in one piece. Pointers to its functions lie there.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Code {
    pub file: String,
    pub address: Address,
    pub bytes: u64,
}
