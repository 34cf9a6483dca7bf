//! A whole examination: each vendor's faults, then a launch on each GPU.

use super::{Question, ask_all, nvidia};
use crate::backends::select::Selector;
use crate::backends::{Backend, DeviceInfo, Unavailable, hsa};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A GPU that is meant to work does not.
    Error,
    /// Probably a mistake, but it may be intended.
    Warning,
    Note,
}

/// One thing found, with its cause and fix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub severity: Severity,
    /// The id of the GPU, when it is about one that was listed.
    pub device: Option<String>,
    #[serde(flatten)]
    pub cause: Unavailable,
}

impl Diagnosis {
    pub fn new(severity: Severity, cause: Unavailable) -> Self {
        Self {
            severity,
            device: None,
            cause,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TestResult {
    Passed,
    Failed,
}

#[derive(Default)]
pub struct Checkup {
    pub devices: Vec<(DeviceInfo, TestResult)>,
    /// The gravest first.
    pub findings: Vec<Diagnosis>,
}

/// Examines the back ends, and launches a kernel on each GPU that is `wanted`. Each of the two
/// steps takes at most `limit`, unless that is zero.
pub fn checkup(
    backends: &[&dyn Backend],
    wanted: Option<&Selector>,
    limit: Duration,
) -> Result<Checkup> {
    /// A job that starts next may need the GPU to itself, so a test gets this long to let go.
    const RELEASE: Duration = Duration::from_millis(500);

    let examinations = backends
        .iter()
        .map(|backend| Question::Checkup(backend.name().into()));
    let mut checkup = Checkup::default();
    let mut listed = Vec::new();
    for answer in ask_all::<Examination>(examinations, limit, Duration::ZERO)? {
        let (devices, findings) =
            answer.unwrap_or_else(|why| (Vec::new(), vec![Diagnosis::new(Severity::Error, why)]));
        listed.extend(devices);
        checkup.findings.extend(findings);
    }
    if let Some(wanted) = wanted {
        listed.retain(|device| wanted.matches(device));
        if listed.is_empty() {
            checkup
                .findings
                .push(Diagnosis::new(Severity::Error, not_found(wanted)));
        }
    }
    let launches = listed
        .iter()
        .map(|device| Question::TestLaunch(device.clone().into()));
    let answers = ask_all::<Result<(), _>>(launches, limit, RELEASE)?;
    for (device, answer) in listed.into_iter().zip(answers) {
        let result = match answer.flatten() {
            Ok(()) => TestResult::Passed,
            Err(why) => {
                checkup.findings.push(Diagnosis {
                    device: Some(device.id.clone()),
                    ..Diagnosis::new(Severity::Error, why)
                });
                TestResult::Failed
            }
        };
        checkup.devices.push((device, result));
    }
    checkup.findings.sort_by_key(|finding| finding.severity);
    Ok(checkup)
}

fn not_found(wanted: &Selector) -> Unavailable {
    Unavailable {
        backend: wanted.backend().unwrap_or("gpu").into(),
        id: "device-not-found".into(),
        reason: format!("there is no {wanted} here"),
        fix: Some("`offload info` lists the devices that there are".into()),
    }
}

type Examination = (Vec<DeviceInfo>, Vec<Diagnosis>);

/// The child's side of the first step.
pub(super) fn examine(backend: &dyn Backend) -> Examination {
    let listed = backend.devices();
    let failure = listed.as_ref().err();
    let found = match backend.name() {
        "cuda" => nvidia::checkup(failure),
        "hsa" => hsa::checkup(failure),
        // HIP stands on HSA, whose findings explain its failure.
        _ => Vec::from_iter(failure.map(|why| Diagnosis::new(Severity::Note, why.clone()))),
    };
    let mut findings: Vec<Diagnosis> = Vec::new();
    for finding in found {
        if !findings
            .iter()
            .any(|earlier| earlier.cause == finding.cause)
        {
            findings.push(finding);
        }
    }
    (listed.unwrap_or_default(), findings)
}
