//! A module for each subcommand, which turns flags into options, makes one call and prints.

mod completions;
mod crash_report;
mod doctor;
mod info;
mod inspect;
mod job;
mod keys;
mod record;
mod request;
mod run;

use crate::backends;
use crate::cli::{Command, Program};
use crate::error::{ErrorKind, Exit, Failure};
use crate::launch::Outcome;
use crate::report::Console;
use crate::text::printable;
use anyhow::Result;
use std::ffi::OsString;
use std::io::Write;

pub fn main(program: Program) -> ! {
    let words: Vec<_> = std::env::args_os().collect();
    let parsed = program.parse(&words);
    let json = match &parsed {
        Ok(cli) => cli.output.json,
        // Help and the version are what was asked for, not failures.
        Err(error) if !error.use_stderr() => error.exit(),
        Err(_) => (words.iter().take_while(|word| *word != "--")).any(|word| word == "--json"),
    };
    let exit = match (Console::claim(json), parsed) {
        (Ok(console), Ok(cli)) => execute(&cli.command, &console)
            .unwrap_or_else(|error| console.print_failure(&(&error).into())),
        (Ok(console), Err(error)) => refuse_usage(program, &words, &error, &console),
        (Err(error), _) => {
            let _ = writeln!(
                std::io::stderr(),
                "error: cannot take over standard output: {error}"
            );
            Exit::BadInput
        }
    };
    crate::watchdog::leave(exit as i32)
}

fn execute(command: &Command, console: &Console) -> Result<Exit> {
    // A recorded program gets the environment as it is.
    if !matches!(command, Command::Record(_)) {
        backends::cuda::prepare_environment();
    }
    match command {
        Command::Info(args) => info::execute(args, console),
        Command::Run(args) => {
            crash_report::install(args, console)?;
            run::execute(args, None, console)
        }
        Command::Inspect(args) => inspect::execute(args, console),
        Command::Bench(args) => {
            crash_report::install(&args.run, console)?;
            run::execute(&args.run, Some(&args.timing), console)
        }
        Command::Record(args) => record::execute(args, console),
        Command::Doctor(args) => doctor::execute(args, console),
        Command::Completions { shell } => completions::execute(*shell, console),
    }
}

/// A command line that clap refused still gets the JSON that its command would give.
fn refuse_usage(
    program: Program,
    words: &[OsString],
    error: &clap::Error,
    console: &Console,
) -> Exit {
    let text = error.render().to_string();
    let Some(message) = text
        .strip_prefix("error: ")
        .or(console.is_json().then_some("no command was given"))
    else {
        let _ = write!(std::io::stderr(), "{}", printable(&text));
        return Exit::BadInput;
    };
    let message = message.trim_end().to_owned();
    let subcommand = words.iter().skip(1).find(|word| *word != "--json");
    if program == Program::Run || subcommand.is_some_and(|word| word == "run" || word == "bench") {
        run::print(
            &Outcome::refused(&ErrorKind::BadInput.error(message)),
            console,
        )
        .unwrap_or(Exit::BadInput)
    } else {
        console.print_failure(&Failure {
            kind: ErrorKind::BadInput,
            message,
        })
    }
}
