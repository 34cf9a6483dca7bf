//! What `run` and `bench` print when a driver's library takes the process with it.

use crate::cli::run::RunArgs;
use crate::error::Failure;
use crate::launch::Outcome;
use crate::report::Console;
use crate::watchdog::{CrashReport, Watchdog};
use crate::worker;
use anyhow::Result;

pub fn install(args: &RunArgs, console: &Console) -> Result<()> {
    let own = console.try_clone()?;
    Watchdog {
        out: console.duplicate_output()?,
        recover: crate::image::recover_from_bus_error,
        limit: Some(args.timeout.unwrap_or(RunArgs::DEFAULT_TIMEOUT))
            .filter(|limit| !limit.is_zero()),
        compose: Box::new(move |failure| compose(&own, failure)),
    }
    .install();
    Ok(())
}

/// A sweep's worker tells only its supervisor, which makes a row of it.
fn compose(console: &Console, failure: Failure) -> CrashReport {
    let outcome = Outcome::refused(&failure.kind.error(&failure.message));
    let mut report = CrashReport {
        stdout: Vec::new(),
        stderr: Vec::new(),
        exit_code: outcome.exit() as i32,
    };
    if let Some(line) = worker::crash_line(&failure) {
        report.stdout = line;
    } else {
        report.stderr = Console::complaint(&failure.message).into();
        if console.is_json() {
            (console.write_json(&mut report.stdout, &outcome)).expect("an outcome is plain data");
        }
    }
    report
}
