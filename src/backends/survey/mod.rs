//! Asks drivers what they have without trusting them to answer, and finds out why they have nothing.

mod checkup;
mod child;
pub mod node;
mod nvidia;
pub mod pci;
mod test_launch;
mod watch;

pub use checkup::{Checkup, Diagnosis, Severity, TestResult, checkup};
pub use watch::{devices_within, entering};

use super::{Backend, DeviceInfo, Unavailable, hardware};
use anyhow::{Context, Result};
use child::Pending;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::thread::ScopedJoinHandle;
use std::time::Duration;

/// What a child process is asked. Back ends go by name.
#[derive(Serialize, Deserialize)]
enum Question {
    Devices(String),
    Checkup(String),
    TestLaunch(Box<DeviceInfo>),
}

impl Question {
    fn backend(&self) -> &str {
        match self {
            Self::Devices(backend) | Self::Checkup(backend) => backend,
            Self::TestLaunch(device) => &device.backend,
        }
    }
}

/// Asks all at once, and gives the answers in the same order. See [`Pending::answer`] for the times.
fn ask_all<A: DeserializeOwned + Send>(
    questions: impl Iterator<Item = Question>,
    limit: Duration,
    grace: Duration,
) -> Result<Vec<Result<A, Unavailable>>> {
    std::thread::scope(|scope| {
        let mut listeners = Vec::new();
        for question in questions {
            let child = Pending::ask(question.backend(), &question)
                .context("cannot start a process to question the driver")?;
            listeners.push(scope.spawn(move || child.answer(limit, grace)));
        }
        let answer =
            |listener: ScopedJoinHandle<_>| listener.join().expect("a listener does not panic");
        Ok(listeners.into_iter().map(answer).collect())
    })
}

/// A command that uses [`list`] or [`checkup`] calls this first. It returns true in the processes
/// that those start, which have then done their work.
pub fn serve() -> Result<bool> {
    Ok(child::serve(|question: Question| {
        let backend = hardware()
            .iter()
            .find(|backend| backend.name() == question.backend())?;
        Some(match &question {
            Question::Devices(_) => serde_json::json!(
                backend
                    .devices()
                    .map(|devices| (devices, backend.passed_over()))
            ),
            Question::Checkup(_) => serde_json::json!(checkup::examine(*backend)),
            Question::TestLaunch(device) => serde_json::json!(test_launch::run(*backend, device)),
        })
    })?)
}

/// What some back ends offer.
#[derive(Default)]
pub struct Listing {
    pub devices: Vec<DeviceInfo>,
    pub unavailable: Vec<Unavailable>,
}

/// Lists the back ends' devices side by side, and returns within `limit`, unless that is zero.
pub fn list(backends: &[&dyn Backend], limit: Duration) -> Result<Listing> {
    let questions = backends
        .iter()
        .map(|backend| Question::Devices(backend.name().into()));
    let mut listing = Listing::default();
    for answer in ask_all::<Result<(Vec<_>, Option<_>), _>>(questions, limit, Duration::ZERO)? {
        match answer.flatten() {
            Ok((devices, passed_over)) => {
                listing.devices.extend(devices);
                listing.unavailable.extend(passed_over);
            }
            Err(why) => listing.unavailable.push(why),
        }
    }
    Ok(listing)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
