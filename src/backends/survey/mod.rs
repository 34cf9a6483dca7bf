//! Asks drivers what they have without trusting them to answer.

pub mod pci;
mod watch;

pub use watch::{devices_within, entering};
