//! One launch of a kernel, as the engine's front end.

use super::module::Module;
use super::program::Program;
use crate::emulator::Options;
use crate::emulator::engine::memory::Memory;
use crate::finding::{Completion, Finding, FindingKind};
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub module: &'a Module,
    pub kernel: &'a Arc<Program>,
    /// In groups.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub dynamic_shared: u32,
    /// Bytes per thread for recursion and `alloca`.
    pub stack_bytes: Option<u32>,
    /// The parameters, each at the offset that the image's reader gives it, and the address of a copy of them.
    pub arguments: &'a [u8],
    pub arguments_address: u64,
    /// Where a cooperative launch has its barrier, or 0. `%envreg1` and `%envreg2` hold it.
    pub grid_workspace: u64,
    pub multiprocessors: u32,
    pub externals: Option<&'a Arc<dyn Externals>>,
    /// Where the user's file lies. Its source may lie beside it.
    pub path: Option<&'a Path>,
}

/// The functions that a module declares and the driver supplies.
pub trait Externals: Send + Sync {
    /// Gives the result, if the function has one. A finding ends the run at the call.
    fn call(&self, call: &Call) -> Result<u64, Box<Finding>>;
}

/// One thread's call of such a function.
pub struct Call<'a> {
    pub name: &'a str,
    /// Up to the first 8 bytes of each.
    pub arguments: &'a [u64],
    pub group: [u32; 3],
    pub thread: [u32; 3],
    /// Copies what the thread sees at a generic address, and says how many bytes there were.
    pub read: &'a dyn Fn(u64, &mut [u8]) -> usize,
    pub memory: &'a dyn Memory,
}

/// Runs a launch. The source map of `options` is not used, since the module has its own.
pub fn dispatch(_memory: &dyn Memory, _launch: &Launch, _options: &Options) -> Completion {
    let message = "the emulator cannot run PTX yet";
    Completion::fault(Finding::new(FindingKind::Unsupported, message))
}
