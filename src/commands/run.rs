//! `offload run` and `offload bench`, which differ only in whether the job is timed.

use super::job::{Point, job};
use super::sweep;
use crate::cli::bench::TimingArgs;
use crate::cli::run::RunArgs;
use crate::error::Exit;
use crate::launch::{self, Outcome, Workbench};
use crate::report::sweep::Row;
use crate::report::{Console, csv, progress};
use anyhow::Result;

pub fn execute(args: &RunArgs, timing: Option<&TimingArgs>, console: &Console) -> Result<Exit> {
    if !args.sweep.is_empty() {
        return sweep::execute(args, timing, console)
            .or_else(|error| print(&Outcome::refused(&error), console));
    }
    let as_csv = timing.is_some_and(|timing| timing.csv);
    let outcome = match job(args, timing, &Point::default()) {
        Ok(job) => {
            if !as_csv {
                console.share_with_kernel()?;
            }
            launch::perform(&mut Workbench::new(job.launches_more_than_once()), &job)
        }
        Err(error) => Outcome::refused(&error),
    };
    progress::clear();
    if as_csv && outcome.launch.is_some() {
        let exit = outcome.exit();
        console.print_text(&csv::table(&[Row {
            point: Default::default(),
            outcome,
        }]))?;
        return Ok(exit);
    }
    print(&outcome, console)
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
