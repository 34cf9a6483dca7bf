//! Takes a compiled GPU kernel from a file to a checked result.
//!
//! This library exists for the three binaries and their tests. The supported interface is the
//! command line and its JSON. `docs/architecture.md` maps the modules.

mod arch;
mod backends;
mod cli;
mod commands;
mod data;
mod emulator;
mod error;
mod finding;
mod host;
mod image;
mod inspect;
mod launch;
mod record;
mod report;
mod services;
mod signals;
mod text;
mod vectors;
mod watchdog;
mod worker;

pub use cli::Program;
pub use commands::main;
use error::fail;

/// What the fake AMD driver needs in order to run a dispatch packet in the emulator.
pub mod emulation {
    pub use crate::arch::amd_abi::{DispatchPacket, KernelDescriptor};
    pub use crate::emulator::{Mapping, Memory, Options, Scheduling, dispatch};
    pub use crate::finding::{Completion, Ending, FindingKind};
    pub use crate::watchdog::leave;
}

/// What the test suites cannot reach through the binaries. An exported item counts as used, so the
/// dead-code lint sees more without this feature.
#[cfg(feature = "internals")]
pub mod internals {
    pub use crate::backends::{Backend, Region, hsa::Hsa};
    pub use crate::emulator::{AddressSpace, Options, Scheduling, decode, operands, ptx};
    pub use crate::image::Image;
}
