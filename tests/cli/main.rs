//! Drives the real binaries. Nothing here needs a GPU, a driver or a GPU compiler.

mod arguments;
mod baseline;
mod checks;
mod doctor;
mod emulator;
mod files;
mod info;
mod inspect;
mod launch_files;
mod manual;
mod openmp;
mod record;
mod run;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod services;
#[path = "../support/mod.rs"]
mod support;
mod sweep;
mod terminal;
