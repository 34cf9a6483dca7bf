//! Finds the kernel and binds the arguments to it, with no driver loaded.

pub mod arguments;
pub mod buffer;
pub mod kernel;
pub mod recorded;
pub mod syntax;
mod typecheck;
