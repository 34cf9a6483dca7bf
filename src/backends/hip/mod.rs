//! AMD GPUs through HIP, whose runtime also provides grid-wide sync.
//!
//! HIP runs on the same HSA runtime as the `hsa` back end, which therefore supplies the facts about
//! each GPU, the reasons for a missing one, and the reports of memory faults.
#![allow(unsafe_code)]

mod abort;
mod api;
mod device;
mod discover;

use super::{Backend, Device, DeviceInfo, Unavailable, opening};
use crate::arch::Vendor;

const NAME: &str = "hip";

pub struct Hip;

impl Backend for Hip {
    fn name(&self) -> &'static str {
        NAME
    }

    fn vendor(&self) -> Option<Vendor> {
        Some(Vendor::Amd)
    }

    fn uses_hip_runtime(&self) -> bool {
        true
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
        discover::devices()
    }

    fn open(&self, device: &DeviceInfo) -> anyhow::Result<Box<dyn Device>> {
        opening(device, || device::HipDevice::open(device))
    }
}
