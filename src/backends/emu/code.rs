//! What the emulated device needs of each vendor's code, and what it lends to a launch.

use crate::backends::{DeviceInfo, Launch, LoadedKernel, Region};
use crate::emulator::{AddressSpace, Options};
use crate::finding::Completion;
use crate::image::{Image, Kernel};
use crate::services::Services;
use anyhow::Result;

/// An image that is loaded in an address space.
pub trait Code {
    fn services(&self, _image: &Image) -> Result<Services> {
        Ok(Services::default())
    }

    /// The device replaces the handle with its own.
    fn kernel(
        &mut self,
        kernel: &Kernel,
        space: &mut AddressSpace,
        device: &DeviceInfo,
    ) -> Result<LoadedKernel>;

    fn global(&self, name: &str) -> Result<Option<Region>>;

    /// All that a kernel can change.
    fn variables(&self) -> Result<Vec<Region>>;

    /// Begins the services and runs the kernel. `options` has what is the same for every vendor.
    fn run(
        &self,
        launch: &Launch,
        stage: &mut Stage,
        services: &mut Services,
        options: Options,
    ) -> Result<Completion>;
}

/// The device during one launch. What is allocated through it is freed when it is dropped.
pub struct Stage<'a> {
    pub device: &'a DeviceInfo,
    pub space: &'a mut AddressSpace,
    allocated: Vec<u64>,
}

impl<'a> Stage<'a> {
    pub fn new(device: &'a DeviceInfo, space: &'a mut AddressSpace) -> Self {
        Self {
            device,
            space,
            allocated: Vec::new(),
        }
    }

    /// Copies `bytes` to memory that kernels may only read.
    pub fn place(&mut self, bytes: &[u8], label: &str) -> Result<u64> {
        let parts = vec![crate::emulator::Part::new(0..bytes.len(), false)];
        let address = (self.space).allocate_in_parts(bytes.len() as u64, label, parts)?;
        self.allocated.push(address);
        (self.space.bytes_mut(address, bytes.len())?).copy_from_slice(bytes);
        Ok(address)
    }

    /// Zeros for the barrier of a cooperative launch.
    pub fn grid_sync_state(&mut self, bytes: u64) -> Result<u64> {
        let address = self.space.allocate(bytes, "the state of grid.sync()")?;
        Ok(*self.allocated.push_mut(address))
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        for &address in &self.allocated {
            self.space.free(address);
        }
    }
}
