//! What the user asked for, as plain values.

use super::file::Recorded;
use super::variables::Variables;
use crate::backends::select::Selector;
use crate::backends::{Attributes, Emulation};
use crate::data::{Changes, Tolerance};
use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Launches on one device, over buffers that they share.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// What the user named for these launches, by which a report tells them from the other side's.
    pub named: PathBuf,
    pub launch_file: Option<PathBuf>,
    /// In order. There is at least one.
    pub launches: Vec<LaunchRequest>,
    pub device: Option<Selector>,

    /// Arguments, buffers and globals are still text, because their meaning depends on the kernel.
    pub buffers: Vec<String>,
    /// Set for the other side of `--against` if it has a launch file of its own. The main side's buffers are then
    /// there for it to point to, and one that it declares by the same name gets the main side's contents.
    pub takes_inputs: bool,
    pub seed: u64,
    /// The recording that memory comes from, and whether its result is what these launches should give.
    pub recorded: Option<Arc<Recorded>>,
    pub checks_recorded: bool,
    /// The most that all buffers may hold.
    pub max_bytes: Option<u64>,
    pub views: Vec<String>,
    pub poisons: Vec<String>,

    pub prints: Vec<String>,
    pub saves: Vec<(String, PathBuf)>,
    pub expects: Vec<(String, String)>,
    pub ignores: Vec<String>,
    pub tolerance: Tolerance,

    pub timeout: Option<Duration>,
    pub emulation: Emulation,
    pub notes: Vec<String>,
}

impl Request {
    /// The recorded buffer that this one of `buffers` gives other contents, if it names one.
    pub fn replaced_by<'a>(&self, buffer: &'a str) -> Option<&'a str> {
        let (name, _) = buffer.split_once(':')?;
        self.recorded
            .as_ref()?
            .keys
            .has_buffer(name)
            .then_some(name)
    }

    /// The recording's buffers and variables that get other contents, after which its result says nothing.
    pub fn changed_inputs(&self) -> Vec<&str> {
        let buffers = self.buffers.iter().filter_map(|it| self.replaced_by(it));
        let globals = self.launches.iter().flat_map(|it| &it.globals);
        let is_recorded =
            |name: &&str| (self.recorded.as_ref()).is_some_and(|it| it.has_variable(name));
        let variables = globals.map(|(name, _)| &**name).filter(is_recorded);
        buffers.chain(variables).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct LaunchRequest {
    pub file: PathBuf,
    pub kernel: Option<String>,
    /// Where a launch file has it, such as `sum.toml:5: launch 1`.
    pub place: Option<String>,

    pub arguments: Vec<String>,
    /// The bytes of each parameter as a recording has them, in place of `arguments`.
    pub params: Option<Vec<String>>,
    pub globals: Vec<(String, String)>,
    /// What the recorded program changed just ahead of this launch.
    pub writes: Option<Arc<Changes>>,
    pub overwritten: Option<Arc<Changes>>,

    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub cluster: Option<[u32; 3]>,
    pub cooperative: bool,
    pub dynamic_shared: Option<SharedSize>,
    pub fallback: Fallback,
    pub stack_bytes: Option<u64>,
    pub attributes: Attributes,
    pub as_recorded: AsRecorded,

    pub clauses: Clauses,
    pub launch_environment: Option<EnvironmentLayout>,
    pub variables: Variables,
}

impl LaunchRequest {
    /// Whether no flag says how many threads to launch.
    pub fn has_default_geometry(&self) -> bool {
        self.grid.or(self.block).is_none() && self.clauses == Clauses::default()
    }

    /// How many of the kernel's parameters are not left to a runtime.
    pub fn given_count(&self) -> usize {
        let is_given = |param: &&String| !param.is_empty();
        (self.params.as_ref()).map_or(self.arguments.len(), |all| {
            all.iter().filter(is_given).count()
        })
    }

    /// Says in an error which launch of a file it is about.
    pub fn blame<T>(&self, result: Result<T>) -> Result<T> {
        match &self.place {
            Some(place) => result.with_context(|| place.clone()),
            None => result,
        }
    }
}

/// Which of a launch's values are still a recording's. They give way to what another build says that it needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct AsRecorded {
    pub block: bool,
    pub shared: bool,
    /// No flag has taken the place of any of the launch's keys, or added one.
    pub all_keys: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedSize {
    Bytes(u64),
    /// All that the device allows beside the kernel's other shared memory.
    Max,
}

/// What happens when dynamic shared memory does not fit, as in OpenMP's `dyn_groupprivate`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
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

/// The layout of OpenMP's launch environment, named after the version of libomptarget's
/// argument block that goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EnvironmentLayout {
    /// First parameter, 16 bytes, no fallback fields (LLVM 19 to 22)
    V3,
    /// First parameter, 32 bytes, with the dyn_groupprivate fields
    V3Groupprivate,
    /// As v3-groupprivate, but the last parameter
    V4,
    /// Last parameter, 32 bytes, with one reduction counter (LLVM 23)
    V5,
}

/// Refuses `1,024` where commas separate values. Only the leading zero gives it away: `16,384` is
/// two numbers.
pub fn refuse_grouped_digits(list: &str) -> Result<(), String> {
    let parts: Vec<_> = list.split(',').map(str::trim).collect();
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_grouped = |pair: &[&str]| {
        (1..=3).contains(&pair[0].len())
            && !pair[0].starts_with('0')
            && pair[1].len() == 3
            && pair[1].starts_with('0')
            && pair.iter().all(|part| is_digits(part))
    };
    if parts.windows(2).any(is_grouped) {
        return Err(format!(
            "`{list}` has a thousands separator, but here a comma separates numbers; write 1,024 as 1024"
        ));
    }
    Ok(())
}
