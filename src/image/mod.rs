//! Turns the bytes of a file into device images and their kernels.

mod kernel;

pub use kernel::*;
