//! `--sweep`. A fault or a hang ends a process's use of the GPU, so a worker process runs the
//! points, and this one collects them and starts another worker wherever one leaves off.

use super::job::{Point, job};
use crate::cli::bench::TimingArgs;
use crate::cli::run::RunArgs;
use crate::error::{ErrorKind, Exit};
use crate::launch::{self, Outcome, Workbench, is_identifier};
use crate::report::sweep::{Row, SweepReport};
use crate::report::{Console, Report, csv, progress};
use anyhow::{Context, Result, ensure};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

const POINT_LIMIT: usize = 100_000;

pub fn execute(args: &RunArgs, timing: Option<&TimingArgs>, console: &Console) -> Result<Exit> {
    let points = points(args)?;
    if let Some(first) = args.sweep_worker {
        return work(
            args,
            timing,
            points.get(first..).unwrap_or_default(),
            console,
        );
    }
    let mut outcomes = Vec::new();
    progress::draw(0, points.len() as u64, "points");
    while outcomes.len() < points.len() {
        supervise(&mut outcomes, points.len())?;
    }
    progress::clear();
    // What is wrong with every point alike, such as a missing file, is said once.
    if outcomes
        .iter()
        .all(|outcome| outcome.launch.is_none() && outcome.error == outcomes[0].error)
    {
        return super::run::print(&outcomes[0], console);
    }
    let rows = points
        .into_iter()
        .zip(outcomes)
        .map(|(point, outcome)| Row::new(point.0, outcome));
    let report = SweepReport::new(rows.collect());
    if timing.is_some_and(|timing| timing.csv) {
        console.print_text(&csv::table(&report.rows))?;
        return Ok(report.exit());
    }
    console.print(&report)
}

/// Every combination, the last `--sweep` varying fastest.
fn points(args: &RunArgs) -> Result<Vec<Point>> {
    let mut points = vec![Point::default()];
    for sweep in &args.sweep {
        let (name, values) = (sweep
            .split_once('=')
            .filter(|(name, _)| is_identifier(name)))
        .with_context(|| {
            format!("--sweep {sweep}: write it as NAME=a,b,c, such as B=64,128,256")
        })?;
        let values: Vec<_> = values.split(',').map(str::trim).collect();
        ensure!(!values.contains(&""), "--sweep {sweep}: a value is empty");
        ensure!(
            points[0].0.iter().all(|(other, _)| other != name),
            "--sweep names {name} twice; list its values once"
        );
        let count = points.len().saturating_mul(values.len());
        ensure!(
            count <= POINT_LIMIT,
            "the sweep has {count} points or more, and the limit is {POINT_LIMIT}; use fewer values"
        );

        let placeholder = format!("{{{name}}}");
        let is_used = std::env::args_os().any(|word| word.to_string_lossy().contains(&placeholder));
        ensure!(
            is_used,
            "--sweep {name} changes nothing: put {placeholder} where its values go, as in --block {placeholder}"
        );
        for save in &args.data.save {
            ensure!(
                save.split_once('=')
                    .is_none_or(|(_, path)| path.contains(&placeholder))
                    || values.len() == 1,
                "--save {save}: each point would overwrite the last; put {placeholder} in the file's name"
            );
        }
        let extended = |point: &Point, value: &str| {
            Point([&point.0[..], &[(name.into(), value.into())]].concat())
        };
        points = points
            .iter()
            .flat_map(|point| values.iter().map(|value| extended(point, value)))
            .collect();
    }
    Ok(points)
}

/// Runs one worker until it stops, which adds at least one outcome.
fn supervise(outcomes: &mut Vec<Outcome>, total: usize) -> Result<()> {
    let mut words: Vec<_> = std::env::args_os().skip(1).collect();
    let end_of_flags = words
        .iter()
        .position(|word| word == "--")
        .unwrap_or(words.len());
    words.insert(
        end_of_flags,
        format!("--sweep-worker={}", outcomes.len()).into(),
    );
    let mut worker = Command::new(std::env::current_exe()?)
        .args(words)
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start the sweep's worker")?;
    let before = outcomes.len();
    for line in BufReader::new(worker.stdout.take().context("the worker has no output")?).lines() {
        // Only a worker that died while writing leaves a line that does not parse.
        let Ok(outcome) = serde_json::from_str(&line?) else {
            break;
        };
        outcomes.push(outcome);
        progress::draw(outcomes.len() as u64, total as u64, "points");
        if outcomes.len() == total {
            // The driver's teardown is not worth waiting for.
            return Ok(());
        }
    }
    // A hung kernel leaves the GPU only when its process has gone.
    let ending = worker.wait()?;
    if !ending.success() || outcomes.len() == before {
        outcomes.push(Outcome::refused(
            &ErrorKind::Driver.error(format!("the process that ran this point died ({ending})")),
        ));
    }
    Ok(())
}

fn work(
    args: &RunArgs,
    timing: Option<&TimingArgs>,
    points: &[Point],
    console: &Console,
) -> Result<Exit> {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let mut workbench = Workbench::new(true);
    for point in points {
        let outcome = match job(args, timing, point) {
            Ok(job) => launch::perform(&mut workbench, &job),
            Err(error) => Outcome::refused(&error),
        };
        console.stream(|out| {
            serde_json::to_writer(&mut *out, &outcome)?;
            writeln!(out)
        })?;
        if workbench.is_spent() {
            break;
        }
    }
    Ok(Exit::Fine)
}
