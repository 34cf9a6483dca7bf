//! Results as plain values. Text and JSON are both printed from the same value.

mod console;
pub mod csv;
pub mod doctor;
pub mod info;
pub mod inspect;
pub mod progress;
mod run;
pub mod sweep;
mod timing;

pub use console::{Console, table};

use crate::error::Exit;

pub trait Report: serde::Serialize {
    /// The form for people. [`Console`] escapes control characters in it.
    fn text(&self, console: &Console) -> String;

    fn exit(&self) -> Exit;
}
