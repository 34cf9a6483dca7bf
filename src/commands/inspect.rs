use crate::cli::inspect::InspectArgs;
use crate::error::Exit;
use crate::report::Console;

pub fn execute(_args: &InspectArgs, _console: &Console) -> anyhow::Result<Exit> {
    Ok(Exit::BadInput)
}
