//! Replays a new recording once, in a fresh process, since only that can have the recorded addresses.

use super::Options;
use super::program::Supervisor;
use super::summary::Recording;
use crate::error::{ErrorKind, Exit, Failure};
use crate::finding::FindingKind;
use crate::launch::{Outcome, Status};
use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Serialize;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Matched,
    Differed,
    /// The launch changed no byte in the program and was not seen to write any, so a match shows nothing.
    Unchanged,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Replay {
    pub verdict: Verdict,
    /// What `run` found, or its error.
    pub problems: Vec<String>,
    /// What the recording is known to lack, if the replay differed or failed.
    pub possible_causes: Vec<String>,
    /// True if the kernel faulted or hung, in the program too.
    #[serde(skip)]
    pub went_as_in_program: bool,
    #[serde(skip)]
    pub exit: Exit,
}

pub fn replay(supervisor: &mut Supervisor, recording: &Recording, options: &Options) -> Replay {
    let mut outcome =
        run(supervisor, recording, options).unwrap_or_else(|error| Outcome::refused(&error));
    if outcome.status == Status::Ok && !recording.has_result {
        let why = "the kernel finished in the replay, though not in the program";
        outcome = Outcome::refused(&ErrorKind::CheckFailed.error(why));
    }
    let has = |kind| outcome.findings.iter().any(|finding| finding.kind == kind);
    let verdict = match outcome.status {
        Status::Ok => Verdict::Matched,
        Status::Failed if has(FindingKind::Mismatch) => Verdict::Differed,
        Status::Failed if has(FindingKind::EmptyCheck) => Verdict::Unchanged,
        _ => Verdict::Failed,
    };
    let mut problems = Vec::from_iter(
        outcome
            .findings
            .iter()
            .map(|finding| finding.message.clone()),
    );
    if problems.is_empty() {
        problems.extend(outcome.error.iter().map(|failure| failure.message.clone()));
    }
    let mut possible_causes = recording.suspects.clone();
    match (verdict, outcome.status) {
        // The launch went wrong in the program too.
        _ if !recording.has_result => possible_causes.clear(),
        (Verdict::Differed, _) => possible_causes.push(
            "the result may depend on the order of the threads, as with atomics, on work in another stream, or on memory that is mapped at two addresses".into(),
        ),
        (_, Status::Fault) => possible_causes.push(
            "the kernel may follow a pointer that is hidden or packed, or one far below its array as for an array \
             section, use memory from another kernel's `malloc`, or call a function through a stored pointer"
                .into(),
        ),
        (_, Status::Timeout) => possible_causes.push("the kernel may wait for the host or for another kernel".into()),
        _ => possible_causes.clear(),
    }
    let exit = Failure::exit(outcome.error.as_ref());
    Replay {
        verdict,
        problems,
        possible_causes,
        went_as_in_program: !recording.has_result
            && matches!(outcome.status, Status::Fault | Status::Timeout),
        exit,
    }
}

fn run(supervisor: &mut Supervisor, recording: &Recording, options: &Options) -> Result<Outcome> {
    let mut report = File::from(memfd_create("offload-replay", MemfdFlags::CLOEXEC)?);
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("offload")
        .args(["run", "--json", "--device", &recording.device])
        .arg(format!("--max-size={}", options.max_bytes))
        .arg(format!("--timeout={}", options.timeout.as_secs_f64()))
        .arg(&recording.folder)
        .stdin(Stdio::null())
        .stdout(report.try_clone()?)
        // What the kernel prints has been shown once, by the program.
        .stderr(Stdio::null());
    let status = supervisor.run(command).context("cannot start the replay")?;
    report.rewind()?;
    (serde_json::from_reader(BufReader::new(report)).ok())
        .with_context(|| format!("the replay ended with {status}"))
}
