//! AMD GPUs through HIP, for kernels that need its host services.

use super::{Backend, Device, DeviceInfo, Unavailable};
use anyhow::Result;

pub struct Hip;

impl Backend for Hip {
    fn name(&self) -> &'static str {
        "hip"
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
        super::hsa::Hsa.devices()
    }

    fn open(&self, device: &DeviceInfo) -> Result<Box<dyn Device>> {
        super::hsa::Hsa.open(device)
    }
}
