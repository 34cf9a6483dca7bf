//! Runs a program under the shim, and lists its kernels or writes a recording. `docs/record.md` is the manual.
//!
//! `server` takes the shim's connections, `roster` decides which kernels are wanted, and `capture` asks the
//! questions about one held launch, through `peer`. `memory` keeps what those give, and `destination` puts the
//! finished folder in place. `program` starts the program, with the shim at the path that `preload` makes.

mod capture;
mod destination;
mod hsa;
mod image;
mod memory;
mod offset;
mod peer;
mod pointers;
mod preload;
mod program;
#[path = "../../shim/protocol.rs"]
#[allow(unsafe_code)]
mod protocol;
mod replay;
mod roster;
mod server;
mod shared;
mod sigpipe;
mod summary;
#[path = "../../shim/wire.rs"]
mod wire;

pub use replay::Verdict;
pub use roster::NAME_WIDTH;
pub use summary::{KernelUse, Shape, Summary};

use anyhow::{Context, Result};
use destination::Destination;
use preload::Preload;
use program::Supervisor;
use server::Server;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Options {
    /// Without it the kernels are only listed.
    pub output: Option<PathBuf>,
    pub patterns: Vec<String>,
    pub nth: u64,
    pub count: u64,
    pub max_bytes: u64,
    /// Zero sets no limit.
    pub timeout: Duration,
}

/// `output` becomes the program's standard output. An error means that the program was not started.
pub fn record(options: Options, command: &[OsString], output: File) -> Result<Summary> {
    let mut supervisor = Supervisor::new()?;
    let destination = options
        .output
        .as_deref()
        .map(Destination::new)
        .transpose()?;
    let shim = Preload::new()
        .context("cannot make a path for the shim; set TMPDIR to a folder that can be written")?;
    let server = Server::start(options.clone(), destination)?;
    let ending = supervisor.run_program(command, output, &shim.path, server.socket_name())?;
    drop(shim);
    let mut summary = server.finish(ending);
    if let Some(recording) = &summary.recording {
        summary.replay = Some(replay::replay(&mut supervisor, recording, &options));
    }
    Ok(summary)
}
