//! What a report says of a plan's launches and of a recording.

use super::file::{Recorded, Source};
use super::openmp;
use super::plan::Step;
use super::plan::constructors::Phase;
use super::plan::shared_memory::SharedUser;
use super::request::Fallback;
use crate::arch::Occupancy;
use crate::backends::DeviceInfo;
use crate::finding::Profile;
use crate::text::on_one_line;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchOutcome {
    pub file: String,
    pub kernel: String,
    pub demangled: String,
    pub target: String,
    pub launch: LaunchSummary,
    pub openmp: Option<openmp::Summary>,
    /// Only where there are several launches.
    pub profile: Option<Box<Profile>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchSummary {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub cooperative: bool,
    pub warp_size: u32,
    pub registers: Option<u32>,
    pub static_shared: u64,
    pub dyn_shared: u32,
    pub shared_limit: u64,
    pub shared_users: Vec<SharedUser>,
    pub dyn_shared_fallback: Option<Fallback>,
    pub occupancy: Option<Occupancy>,
    pub constructors: Vec<String>,
    pub destructors: Vec<String>,
    /// How each number came about.
    pub derivation: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordingSummary {
    /// Its launch file.
    pub file: String,
    pub source: Source,
    /// Of all memory and variables.
    pub bytes: u64,
    pub not_replayable: Vec<String>,
    /// Why the launch did not finish in the program, if it did not.
    pub no_result: Option<String>,
    /// False if pointers had to be moved. Unknown until a launch.
    pub at_recorded_addresses: Option<bool>,
}

impl LaunchOutcome {
    pub(super) fn of(step: &Step, device: &DeviceInfo) -> Self {
        let (kernel, constructors) = (step.kernel(), step.constructors.as_ref());
        let names = |phase: &Phase| phase.kernels.iter().map(|it| it.name.clone()).collect();
        let launch = LaunchSummary {
            grid: step.geometry.grid,
            block: step.geometry.block,
            cluster: step.geometry.cluster,
            cooperative: step.cooperative,
            warp_size: step.warp_size,
            registers: kernel.registers.or(step.function.loaded.registers),
            static_shared: step.shared.static_bytes,
            dyn_shared: step.shared.dynamic_bytes,
            shared_limit: device.shared_memory_per_group,
            shared_users: step.shared.users.clone(),
            dyn_shared_fallback: step.shared.fallback,
            occupancy: step.occupancy.clone(),
            constructors: constructors.map_or(Vec::new(), |it| names(&it.init)),
            destructors: constructors.map_or(Vec::new(), |it| names(&it.fini)),
            derivation: [
                &step.geometry.derivation,
                std::slice::from_ref(&step.shared.derivation),
            ]
            .concat(),
        };
        Self {
            file: step.file.display().to_string(),
            kernel: kernel.name.clone(),
            demangled: kernel.demangled(),
            target: step.function.selected.image.target.to_string(),
            launch,
            openmp: step.openmp.clone(),
            profile: None,
        }
    }
}

impl RecordingSummary {
    pub(super) fn of(recorded: &Recorded) -> Self {
        Self {
            file: recorded.path.display().to_string(),
            source: recorded.keys.source.clone(),
            bytes: recorded.bytes(),
            not_replayable: recorded.keys.not_replayable.clone(),
            no_result: recorded.keys.no_result.clone(),
            at_recorded_addresses: None,
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let lacks = (self.not_replayable.iter()).map(|why| ("the replay is not faithful", why));
        let no_result = (self.no_result.iter()).map(|why| ("the recording has no result", why));
        (lacks.chain(no_result)).map(|(what, why)| format!("{what}: {}", on_one_line(why)))
    }
}
