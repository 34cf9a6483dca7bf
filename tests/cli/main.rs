//! Drives the real binaries. Nothing here needs a GPU, a driver or a GPU compiler.

mod doctor;
mod emulator;
mod info;
mod inspect;
#[path = "../support/mod.rs"]
mod support;
