//! Loads a module: finds its functions, and places its variables.

use super::program::Program;
use crate::emulator::engine::memory::AddressSpace;
use anyhow::{Result, bail};
use std::sync::Arc;

pub struct Module {}

impl Module {
    pub fn load(_text: &[u8], _space: &mut AddressSpace) -> Result<Self> {
        bail!("the emulator cannot load PTX yet")
    }

    /// The address and the size of a global or constant variable.
    pub fn variable(&self, _name: &str) -> Option<(u64, u64)> {
        None
    }

    /// The same for each variable that a kernel can change.
    pub fn changeable(&self) -> Vec<(u64, u64)> {
        Vec::new()
    }

    /// Parses a kernel and the functions that it reaches. An error gives the line of what is malformed.
    pub fn kernel(&self, _name: &str) -> Result<Arc<Program>> {
        bail!("the emulator cannot load PTX yet")
    }
}
