//! `offload record`: runs a program, and lists its kernels or records some launches.

use crate::cli::record::RecordArgs;
use crate::error::Exit;
use crate::launch::file::DEFAULT_MAX_BYTES;
use crate::record::{self, Options};
use crate::report::Console;
use anyhow::Result;

pub fn execute(args: &RecordArgs, console: &Console) -> Result<Exit> {
    let options = Options {
        output: args.output.clone(),
        patterns: args.kernel.clone(),
        nth: args.nth,
        count: args.count,
        max_bytes: args.max_size.unwrap_or(DEFAULT_MAX_BYTES),
        timeout: args.timeout,
    };
    // Descriptor 1 leads to standard error by now.
    let on_standard_error = Console::claim(false)?;
    let (for_report, for_program) = match console.is_json() {
        true => (console, &on_standard_error),
        false => (&on_standard_error, console),
    };
    let summary = record::record(options, &args.command, for_program.duplicate_output()?)?;
    let exit = for_report.print(&summary);
    if let Some(failure) = &summary.error {
        console.complain(&failure.message);
    }
    summary.program.pass_on_failure();
    exit
}
