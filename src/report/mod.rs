//! Prints results as text, CSV or JSON, all from the same value. It decides nothing.

mod console;
pub mod csv;
pub mod doctor;
mod finding;
pub mod info;
pub mod inspect;
pub mod launch_file;
mod palette;
mod profile;
pub mod progress;
mod record;
mod run;
pub mod sweep;
mod timing;

pub use console::{Console, table};

use crate::error::Exit;
use crate::text::printable;
use std::io::{self, Write};

pub trait Report: serde::Serialize {
    /// The form for people. [`Console`] escapes control characters in it.
    fn text(&self, console: &Console) -> String;

    /// Prints that form. A report that can be too long for memory writes it piece by piece.
    fn write_text(&self, console: &Console, out: &mut dyn Write) -> io::Result<()> {
        writeln!(
            out,
            "{}",
            printable(self.text(console).trim_end_matches('\n'))
        )
    }

    fn exit(&self) -> Exit;
}

/// An enum's variant as the JSON spells it.
fn json_word(value: &impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}
