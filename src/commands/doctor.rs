use crate::cli::doctor::DoctorArgs;
use crate::error::Exit;
use crate::report::Console;

pub fn execute(_args: &DoctorArgs, _console: &Console) -> anyhow::Result<Exit> {
    Ok(Exit::BadInput)
}
