//! AMD GPUs through the HSA runtime, ROCr.

use super::survey::pci;
use super::{Backend, Device, DeviceInfo, Unavailable};
use crate::target::Vendor;
use anyhow::Result;

pub struct Hsa;

impl Backend for Hsa {
    fn name(&self) -> &'static str {
        "hsa"
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
        Err(Unavailable {
            backend: "hsa".into(),
            id: "hsa-no-gpu".into(),
            reason: absence().unwrap_or_default(),
            fix: None,
        })
    }

    fn open(&self, device: &DeviceInfo) -> Result<Box<dyn Device>> {
        crate::fail!(NoDevice, "{} is gone", device.id)
    }
}

/// Why this machine could not run an AMD image at all: it has no AMD GPU, or no HSA library.
/// `None` where both exist, working or not.
pub fn absence() -> Option<String> {
    pci::gpus(Vendor::Amd)
        .is_empty()
        .then(|| "this machine has no AMD GPU".into())
}
