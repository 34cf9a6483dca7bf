//! Finds the results that a recording held before its launches, as in a loop, so that they can be spoilt.
//!
//! A build that never wrote those would otherwise match. Only the recorded build can tell them from inputs, by
//! running on memory that has been overwritten. It may then fault or hang, so `search` does that in a worker process.
//! `overwrite` has the work on bytes.

mod overwrite;
mod search;

pub use search::{Task, work};

use super::bind::buffer::Buffer;
use super::execute::context::{Context, Spoils};
use super::file::Recorded;
use super::request::Request;
use crate::data::Changes;
use crate::worker::Worker;
use anyhow::{Context as _, Result, bail};
use search::{Message, Question};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

/// What to change in the recorded memory ahead of these requests. `buffers` are the main side's. Call it before a
/// device is opened if possible, since some take only one process at a time.
pub fn find(
    context: &mut Context,
    (main, other): (&Request, Option<&Request>),
    buffers: &[Buffer],
) -> Spoils {
    let Some(question) = question(main, other, buffers) else {
        return Ok(Vec::new());
    };
    let key = serde_json::to_string(&question).expect("a question is plain data");
    let answer = || ask(question).map_err(|error| format!("{error:#}"));
    context.spoils.entry(key).or_insert_with(answer).clone()
}

/// `None` if no result of a recording is compared, or the recorded build runs and has a change to show.
fn question(main: &Request, other: Option<&Request>, buffers: &[Buffer]) -> Option<Question> {
    let recorded = (main.recorded.as_deref()).filter(|it| it.keys.no_result.is_none())?;
    let buffers = buffers.iter().filter(|it| it.recorded.is_some());
    let (ignored, compared): (Vec<_>, Vec<_>) = buffers.clone().partition(|it| it.is_ignored);
    let compares = main.checks_recorded || !main.expects.is_empty() || other.is_some();
    if !compares || compared.is_empty() {
        return None;
    }
    let sides = || [main].into_iter().chain(other);
    let all = 0..recorded.writes.len();
    let is_replaced = |&position: &usize| sides().any(|it| !repeats(it, recorded, position));
    let mut launches = Vec::from_iter(all.clone().filter(is_replaced));
    if launches.is_empty() {
        let changes = |it: &&Buffer| it.array.is_poisoned() || it.is_touched_by(&recorded.after);
        if compared.iter().any(changes) {
            return None;
        }
        launches.extend(all);
    }
    let own_side = sides().find(|it| it.launch_file.as_ref() == Some(&recorded.path))?;
    let views = buffers.filter(|it| !it.is_raw());
    Some(Question {
        recording: recorded.path.clone().into(),
        launches,
        device: own_side.device.as_ref().map(ToString::to_string),
        views: Vec::from_iter(views.map(|it| format!("{}={}", it.name, it.shape_text()))),
        ignores: Vec::from_iter(ignored.iter().map(|it| it.name.clone())),
        tolerance: main.tolerance,
        timeout: main.timeout,
    })
}

/// Whether the request makes the recorded launch at this position, with its image, arguments and geometry.
fn repeats(request: &Request, recorded: &Recorded, position: usize) -> bool {
    request.launch_file.as_ref() == Some(&recorded.path) && {
        let launch = &request.launches[position];
        launch.as_recorded.all_keys && recorded.has_image(&launch.file)
    }
}

/// Starts one worker after another, each where a fault or a hang ended the last.
fn ask(question: Question) -> Result<Vec<Arc<Changes>>> {
    let (mut task, mut found) = (Task::new(question), Vec::new());
    while !task.is_done() {
        let mut worker = Worker::start(&task, Stdio::null()).context("cannot start a process")?;
        let (mut left, mut failure) = (None, None);
        while let Ok(message) = worker.receive(Duration::MAX) {
            match message {
                Message::Found(frames) => found.push(Changes::of(frames).into()),
                Message::Left(trials) => left = Some(trials),
                Message::Failed(why) => failure = Some(why),
            }
        }
        // A hung kernel leaves the GPU only when its process has gone.
        let ending = (worker.wait(Duration::MAX)).context("cannot wait for a process")?;
        match (failure, left, worker.trail().crash) {
            (Some(why), ..) => bail!(why),
            (_, Some(trials), _) => task.left = Some(trials),
            (.., Some(crash)) => bail!(crash.message),
            _ => bail!("its process died ({ending})"),
        }
    }
    Ok(found)
}
