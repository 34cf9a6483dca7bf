//! `offload run` and `offload bench`, which differ only in whether the job is timed.

use super::job::Flags;
use crate::cli::bench::TimingArgs;
use crate::cli::run::RunArgs;
use crate::error::Exit;
use crate::launch::sweep::{self, Point, Row, Sweep, SweepOutcome, WorkQueue};
use crate::launch::{Baseline, Outcome, spoil};
use crate::report::{Console, Report, csv, progress};
use crate::worker::Parent;
use anyhow::Result;
use serde::Deserialize;
use signal_hook::consts::SIGINT;

/// What this process is for, if it is a worker.
#[derive(Deserialize)]
#[serde(untagged)]
enum Task {
    Sweep(WorkQueue),
    Spoil(spoil::Task),
}

pub fn execute(args: &RunArgs, timing: Option<&TimingArgs>, console: &Console) -> Result<Exit> {
    let flags = Flags { run: args, timing };
    if let Some((parent, task)) = Parent::connect(console.duplicate_output()?)? {
        return work(&flags, parent, task).map(|()| Exit::Fine);
    }
    let as_csv = timing.is_some_and(|timing| timing.csv);
    if let Some(points) = flags.points().transpose() {
        return (points.and_then(|points| run_sweep(&flags, &points, as_csv, console)))
            .or_else(|error| print(&Outcome::refused(&error), console));
    }
    if !as_csv {
        console.share_with_kernel()?;
    }
    let point = Point::default();
    let perform = || {
        let job = flags.job_at(&point)?;
        let baseline = read_baseline(timing, std::slice::from_ref(&point))?;
        let mut outcome = job.perform();
        if let Some(baseline) = baseline {
            baseline.judge(&point, &mut outcome);
        }
        Ok(outcome)
    };
    let outcome = perform().unwrap_or_else(|error| Outcome::refused(&error));
    progress::clear();
    if as_csv && outcome.launch.is_some() {
        let table = SweepOutcome::new(vec![Row { point, outcome }]);
        console.print_text(&csv::table(&table))?;
        return Ok(table.exit());
    }
    let exit = print(&outcome, console)?;
    if exit == Exit::Interrupted {
        end_by(SIGINT)?;
    }
    Ok(exit)
}

fn work(flags: &Flags, parent: Parent, task: Task) -> Result<()> {
    match task {
        Task::Sweep(queue) => {
            let sweep = Sweep {
                points: &flags.points()?.unwrap_or_default(),
                job_at: &|point| flags.job_at(point),
            };
            sweep::work(sweep, parent, queue)
        }
        Task::Spoil(task) => {
            let recording = flags.as_recorded(task.recording());
            spoil::work(task, recording, &parent)
        }
    }
}

fn read_baseline(timing: Option<&TimingArgs>, points: &[Point]) -> Result<Option<Baseline>> {
    let read = |args: &TimingArgs| {
        Some(Baseline::read(
            args.baseline.as_ref()?,
            args.max_slowdown,
            points,
        ))
    };
    timing.and_then(read).transpose()
}

/// A shell leaves its own loop only if the signal is what ended the command.
fn end_by(signal: i32) -> Result<()> {
    Ok(signal_hook::low_level::emulate_default_handler(signal)?)
}

fn run_sweep(flags: &Flags, points: &[Point], as_csv: bool, console: &Console) -> Result<Exit> {
    let sweep = Sweep {
        points,
        job_at: &|point| flags.job_at(point),
    };
    let baseline = read_baseline(flags.timing, sweep.points)?;
    let mut outcome = sweep::supervise(sweep, |done, total| progress::draw(done, total, "points"))?;
    if let Some(baseline) = baseline {
        outcome = baseline.judge_sweep(outcome);
    }
    progress::clear();
    match outcome.common_refusal() {
        Some(refusal) => return print(refusal, console),
        None if as_csv => console.print_text(&csv::table(&outcome))?,
        None => drop(console.print(&outcome)?),
    }
    if let Some(signal) = outcome.signal {
        end_by(signal)?;
    }
    Ok(outcome.exit())
}

/// An outcome with no launch to show is just its error, on standard error.
pub fn print(outcome: &Outcome, console: &Console) -> Result<Exit> {
    match &outcome.error {
        Some(failure) if outcome.launch.is_none() => {
            console.complain(&failure.message);
            if console.is_json() {
                console.print_json(outcome)?;
            }
            Ok(outcome.exit())
        }
        _ => console.print(outcome),
    }
}
