//! The emulator as a back end.

mod amd;
mod code;
mod device;
mod discover;
mod host;
mod nvidia;

use super::{Backend, Device, DeviceInfo, Unavailable};
use crate::arch::Vendor;

const NAME: &str = "emu";

pub struct Emulator;

impl Backend for Emulator {
    fn name(&self) -> &'static str {
        NAME
    }

    fn vendor(&self) -> Option<Vendor> {
        None
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
        Ok(discover::devices())
    }

    fn open(&self, device: &DeviceInfo) -> anyhow::Result<Box<dyn Device>> {
        Ok(Box::new(device::EmulatedDevice::new(device)))
    }
}
