use crate::cli::info::InfoArgs;
use crate::error::Exit;
use crate::report::Console;

pub fn execute(_args: &InfoArgs, _console: &Console) -> anyhow::Result<Exit> {
    Ok(Exit::BadInput)
}
