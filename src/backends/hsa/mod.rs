//! AMD GPUs through the HSA runtime, ROCr, which is opened when it is first needed.
#![allow(unsafe_code)]

mod api;
mod attribute;
mod device;
mod diagnosis;
mod discover;
mod fault;
mod host;
mod isolated;
mod memory;
mod queue;
mod runtime;
mod signal;
mod topology;
mod visibility;

use super::{Backend, Device, DeviceInfo, Diagnosis, Unavailable, opening};
use crate::arch::Vendor;
use crate::error::ErrorKind;
use anyhow::Result;
use api::{Agent, LoadError};
use runtime::Runtime;

const NAME: &str = "hsa";

pub struct Hsa;

impl Backend for Hsa {
    fn name(&self) -> &'static str {
        NAME
    }

    fn vendor(&self) -> Option<Vendor> {
        Some(Vendor::Amd)
    }

    /// A machine with no HSA library counts, since many have AMD graphics and no ROCm. Except under WSL, this starts
    /// no driver.
    fn absence(&self) -> Option<String> {
        if !diagnosis::has_hardware() {
            return Some(diagnosis::no_hardware().reason);
        }
        matches!(api::library(), Err(LoadError::Missing)).then(|| diagnosis::no_library().reason)
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
        let (_, gpus) = gpus()?;
        Ok(gpus.into_iter().map(|(_, device)| device).collect())
    }

    fn passed_over(&self) -> Option<Unavailable> {
        diagnosis::left_out(Runtime::get().ok()?)
    }

    fn diagnose(&self, failure: Option<&Unavailable>) -> Vec<Diagnosis> {
        diagnosis::diagnose(failure)
    }

    fn open(&self, device: &DeviceInfo) -> Result<Box<dyn Device>> {
        let (runtime, gpus) = gpus()?;
        let (agent, _) = (gpus.get(device.index as usize))
            .ok_or_else(|| ErrorKind::NoDevice.error(format!("there is no {}", device.id)))?;
        opening(device, || device::HsaDevice::open(runtime, *agent, device))
    }
}

/// At least one GPU, in the order of their ids.
fn gpus() -> Result<(Runtime, Vec<(Agent, DeviceInfo)>), Unavailable> {
    if !diagnosis::has_hardware() {
        return Err(diagnosis::no_hardware());
    }
    let runtime = Runtime::get().map_err(diagnosis::not_started)?;
    let offered = discover::offered(runtime);
    let visible = discover::visible(&offered);
    if visible.is_empty() {
        return Err(diagnosis::none_visible(runtime, offered.len()));
    }
    Ok((runtime, visible))
}

/// For HIP, which drives the same runtime: has memory faults recorded for [`first_fault`], where the
/// runtime would abort.
#[cfg(feature = "hip")]
pub fn listen_for_faults() -> Result<()> {
    fault::listen(gpus()?.0)
}

/// For HIP: makes the runtime's event thread start its wait anew.
///
/// If another thread was waiting for one of its signals when it began, it polls them without asking the
/// driver, and so never hears of a memory fault. HIP's own waits can cause that.
#[cfg(feature = "hip")]
pub fn wake_event_thread() -> Result<()> {
    fault::wake_event_thread(Runtime::get().map_err(diagnosis::not_started)?)
}

#[cfg(feature = "hip")]
pub fn first_fault() -> Option<crate::finding::Finding> {
    Some(fault::first()?.finding())
}
