//! NVIDIA GPUs through the CUDA driver API.

mod api;
mod device;
mod diagnosis;
mod discover;
mod memory;
mod safe;
mod throttle;
mod timer;

use super::{Backend, Device, DeviceInfo, Diagnosis, Region, Unavailable, opening};
use crate::arch::Vendor;
use api::Driver;
use std::sync::LazyLock;

const NAME: &str = "cuda";

pub struct Cuda;

impl Backend for Cuda {
    fn name(&self) -> &'static str {
        NAME
    }

    fn vendor(&self) -> Option<Vendor> {
        Some(Vendor::Nvidia)
    }

    fn absence(&self) -> Option<String> {
        diagnosis::absence(|| self.devices().err())
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
        let driver = driver()?;
        let devices =
            discover::devices(driver).map_err(|error| diagnosis::explain(driver, &error))?;
        if devices.is_empty() {
            return Err(diagnosis::no_device());
        }
        Ok(devices)
    }

    fn diagnose(&self, failure: Option<&Unavailable>) -> Vec<Diagnosis> {
        diagnosis::diagnose(failure)
    }

    fn reserve(&self, regions: &[Region]) -> bool {
        driver().is_ok_and(|driver| memory::reserve(driver, regions))
    }

    fn open(&self, device: &DeviceInfo) -> anyhow::Result<Box<dyn Device>> {
        let driver = driver()?;
        opening(device, || device::CudaDevice::open(driver, device))
    }
}

/// The driver, which is started once.
fn driver() -> Result<&'static Driver, Unavailable> {
    static DRIVER: LazyLock<Result<Driver, Unavailable>> = LazyLock::new(|| {
        let driver = Driver::open().map_err(diagnosis::no_library)?;
        (driver.cuInit(0)).map_err(|error| diagnosis::explain(&driver, &error))?;
        Ok(driver)
    });
    DRIVER.as_ref().map_err(Clone::clone)
}

/// Sets the variables that the driver reads when it starts. It does nothing in a process that has a
/// second thread, which could be reading the environment.
#[allow(unsafe_code)]
pub fn prepare_environment() {
    const CONNECTIONS: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
    if !std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1) {
        return;
    }
    // SAFETY: the process has one thread, so nothing reads the environment meanwhile.
    unsafe {
        // One work queue is all that a single stream uses, and it halves the time to make a context.
        if std::env::var_os(CONNECTIONS).is_none() {
            std::env::set_var(CONNECTIONS, "1");
        }
        // A blocking launch would never come back to check the time limit.
        std::env::remove_var("CUDA_LAUNCH_BLOCKING");
    }
}
