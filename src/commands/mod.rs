//! A module per subcommand: wiring and file I/O.

mod doctor;
mod info;
mod inspect;

use crate::cli::{Cli, Command, Program};
use crate::report::Console;
use clap::Parser;

pub fn main(program: Program) -> ! {
    let mut words: Vec<_> = std::env::args_os().collect();
    if program == Program::Info {
        words.insert(1, "info".into());
    }
    let cli = Cli::parse_from(words);
    let console = Console::claim(cli.json).unwrap();
    let result = match &cli.command {
        Command::Info(args) => info::execute(args, &console),
        Command::Inspect(args) => inspect::execute(args, &console),
        Command::Doctor(args) => doctor::execute(args, &console),
    };
    let exit = result.unwrap_or_else(|error| console.print_failure(&(&error).into()));
    std::process::exit(exit as i32)
}
