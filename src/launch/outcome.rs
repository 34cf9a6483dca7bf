//! All that there is to say about one job, as a plain value: the JSON of `run` and `bench`.

use super::execute::benchmark::Stop;
use super::execute::instance::Instance;
use super::execute::statistics::Timing;
use super::openmp;
use super::plan::Plan;
use super::summary::{LaunchOutcome, LaunchSummary, RecordingSummary};
use super::verify::readback::BufferOutcome;
use crate::data::Tolerance;
use crate::error::{ErrorKind, Exit, Failure};
use crate::finding::{Completion, Ending, Finding, FindingKind, Profile, Stopped};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Ok,
    Failed,
    Refused,
    Fault,
    Timeout,
}

/// What was not reached before a refusal is `None` or empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    pub dry_run: bool,
    pub device: Option<String>,
    pub device_name: Option<String>,
    pub emulated: Option<bool>,
    /// Why the emulator stood in, when the user did not ask for it.
    pub emulated_because: Option<String>,
    /// This and the next four are of the last launch, or of the one that did not finish.
    pub kernel: Option<String>,
    pub demangled: Option<String>,
    /// The image's, such as `gfx90a:xnack-`.
    pub target: Option<String>,
    pub launch: Option<LaunchSummary>,
    pub openmp: Option<openmp::Summary>,
    pub launches: Vec<LaunchOutcome>,
    pub recording: Option<RecordingSummary>,
    pub against: Option<Counterpart>,
    /// Runs of the launches that were started for checking, not counting the other side of `--against`.
    pub runs: u32,
    /// Whether any buffer was compared with anything: by `--expect`, `--against`, `--repeat` or a recording.
    pub result_checked: bool,
    pub tolerance: Tolerance,
    /// Set if the emulator did not finish a launch.
    pub stopped: Option<Stopped>,
    pub buffers: Vec<BufferOutcome>,
    pub findings: Vec<Finding>,
    pub not_checked: Vec<String>,
    pub timing: Option<Timing>,
    /// The first run's.
    pub profile: Option<Box<Profile>>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// The other side of `--against`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counterpart {
    pub file: String,
    pub device: String,
    pub kernel: String,
}

impl fmt::Display for Counterpart {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} on {}", self.file, self.device)
    }
}

impl Outcome {
    /// For an error that came before any plan.
    pub fn refused(error: &anyhow::Error) -> Self {
        let mut outcome = Self::default();
        outcome.fail(error);
        outcome
    }

    /// For [`Outcome::add_timing`]. It is an outcome so that a sweep's worker can send it.
    pub(super) fn of_timing(timed: Result<Timing, Stop>, timeout: Option<Duration>) -> Self {
        let mut outcome = Self {
            runs: 1,
            ..Self::default()
        };
        match timed {
            Ok(timing) => outcome.timing = Some(timing),
            Err(Stop::Error(error)) => outcome.fail(&error),
            Err(Stop::Unfinished(completion)) => {
                _ = outcome.absorb(completion, timeout, " while it was being timed")
            }
        }
        outcome
    }

    pub fn exit(&self) -> Exit {
        Failure::exit(self.error.as_ref())
    }

    /// Takes in the outcome of timing a launch that has passed its checks.
    pub(super) fn add_timing(&mut self, timed: Self) {
        if timed.status != Status::Ok {
            (self.status, self.error) = (timed.status, timed.error);
            self.findings.extend(timed.findings);
        }
        self.warnings
            .extend(timed.timing.iter().flat_map(Timing::warnings));
        self.timing = timed.timing;
    }

    pub(super) fn describe(&mut self, plan: &Plan) {
        let device = &plan.choice.device;
        self.device = Some(device.id.clone());
        self.device_name = Some(device.name.clone());
        self.emulated = Some(device.is_emulated());
        self.emulated_because = plan.choice.emulated_because.clone();
        let launches = plan
            .steps
            .iter()
            .map(|step| LaunchOutcome::of(step, device));
        self.launches = launches.collect();
        self.single_out(plan.steps.len() - 1);
        self.recording = plan.recorded.as_deref().map(RecordingSummary::of);
        self.buffers = plan
            .buffers
            .iter()
            .map(BufferOutcome::before_launch)
            .collect();
        self.notes = plan.notes.clone();
        self.warnings = plan.warnings.clone();
        (self.warnings).extend(self.recording.iter().flat_map(RecordingSummary::warnings));
        self.tolerance = plan.tolerance;
    }

    /// Makes the keys that are about one launch describe this one.
    fn single_out(&mut self, position: usize) {
        let launch = self.launches[position].clone();
        (self.kernel, self.demangled) = (Some(launch.kernel), Some(launch.demangled));
        (self.target, self.launch) = (Some(launch.target), Some(launch.launch));
        self.openmp = launch.openmp;
    }

    /// Counts a run of the main side, and takes in what only its instance knows.
    pub(super) fn add_run(&mut self, instance: &Instance, completion: &mut Completion) {
        self.runs += 1;
        self.single_out(instance.profiles.len() - 1);
        if self.runs > 1 {
            return;
        }
        if self.launches.len() > 1 {
            for (launch, profile) in self.launches.iter_mut().zip(&instance.profiles) {
                launch.profile.clone_from(profile);
            }
        }
        if let Some(recording) = &mut self.recording {
            recording.at_recorded_addresses = Some(!instance.has_moved_memory());
            let unseen = "overruns between neighbours in the recorded memory";
            completion.not_checked.push(unseen.into());
            if instance.has_misplaced_host_memory && !instance.plan.choice.device.is_emulated() {
                let warning = "the program had some of this memory on the host, and the driver could not put it \
                               there, so the launch runs faster than it did";
                self.warnings.push(warning.into());
            }
            self.notes.extend(instance.has_moved_memory().then(|| {
                "the device did not give the recorded addresses, so each aligned word that held one was taken for a \
                 pointer and moved"
                    .into()
            }));
        }
    }

    /// Takes in how a launch ended, and says whether it finished. `which` names the launch where there
    /// is more than one.
    pub(super) fn absorb(
        &mut self,
        completion: Completion,
        timeout: Option<Duration>,
        which: &str,
    ) -> bool {
        let Completion {
            ending,
            findings,
            not_checked,
            stopped,
            profile,
            leads: _,
        } = completion;
        self.stopped = stopped;
        self.profile = self.profile.take().or(profile);
        if self.not_checked.is_empty() {
            self.not_checked = not_checked;
        }
        let is_unsupported = findings
            .iter()
            .any(|it| it.kind == FindingKind::Unsupported);
        self.add_findings(findings, which);
        let (kind, message) = match (ending, timeout) {
            (Ending::Finished, _) => return true,
            (Ending::Faulted, _) if is_unsupported => {
                (ErrorKind::NoDevice, "the emulator cannot run this kernel")
            }
            (Ending::Faulted, _) => (ErrorKind::Fault, "the kernel faulted"),
            (Ending::Interrupted, _) => (ErrorKind::Interrupted, "Ctrl-C stopped the kernel"),
            (Ending::TimedOut, None) => (
                ErrorKind::Timeout,
                "the driver stopped the kernel for taking too long",
            ),
            (Ending::TimedOut, Some(limit)) => {
                let seconds = limit.as_secs_f64();
                (
                    ErrorKind::Timeout,
                    &*format!(
                        "the kernel did not finish in {seconds} s; --timeout raises the limit"
                    ),
                )
            }
        };
        self.fail(&kind.error(format!("{message}{which}")));
        false
    }

    pub(super) fn add_findings(&mut self, findings: Vec<Finding>, which: &str) {
        if !findings.is_empty() {
            self.fail(&ErrorKind::CheckFailed.error(format!("a check failed{which}")));
        }
        self.findings.extend(findings);
    }

    pub(super) fn fail(&mut self, error: &anyhow::Error) {
        let failure = Failure::from(error);
        self.status = match failure.kind {
            ErrorKind::Timeout => Status::Timeout,
            ErrorKind::Fault => Status::Fault,
            ErrorKind::Driver | ErrorKind::CheckFailed | ErrorKind::Interrupted => Status::Failed,
            ErrorKind::BadInput | ErrorKind::Io if self.runs > 0 => Status::Failed,
            ErrorKind::BadInput | ErrorKind::Io | ErrorKind::Refused | ErrorKind::NoDevice => {
                Status::Refused
            }
        };
        self.error = Some(failure);
    }
}
