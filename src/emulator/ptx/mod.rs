//! The front end for NVIDIA's PTX.
//!
//! `module` loads a text and its variables. `program` parses the functions that a kernel reaches and gives their
//! registers rows. `lower` translates instructions into the engine's ops, with the arithmetic of `alu`.

mod alu;
mod asynchronous;
mod launch;
mod lower;
mod matrix;
mod module;
mod parse;
mod program;
mod sources;
mod syntax;
mod types;

pub use launch::{Call, Externals, Launch, dispatch};
pub use module::Module;
#[cfg(feature = "internals")]
pub use parse::needs::oldest_with;
pub use program::Program;
