//! `offload completions`.

use crate::cli::Program;
use crate::error::Exit;
use crate::report::Console;
use anyhow::Result;
use clap_complete::Shell;

pub fn execute(shell: Shell, console: &Console) -> Result<Exit> {
    let mut script = Vec::new();
    for program in Program::ALL {
        let mut command = program.command();
        let name = command.get_name().to_owned();
        clap_complete::generate(shell, &mut command, name, &mut script);
    }
    let script = String::from_utf8(script)?;
    if console.is_json() {
        console.print_json(&serde_json::json!({ "shell": shell.to_string(), "script": script }))?;
    } else {
        console.stream(|out| std::io::Write::write_all(out, script.as_bytes()))?;
    }
    Ok(Exit::Fine)
}
