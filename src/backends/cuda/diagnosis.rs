//! Why an NVIDIA GPU is missing: what the driver's library says, and what the system says.

use super::NAME;
use super::api::{CallError, Driver, LIBRARY, status};
use crate::arch::Vendor;
use crate::backends::linux::{node, pci};
use crate::backends::{Diagnosis, Severity, Unavailable};
use std::io::ErrorKind;
use std::path::Path;

const CONTROL_NODE: &str = "/dev/nvidiactl";
const UVM_NODE: &str = "/dev/nvidia-uvm";

fn cause(id: &str, reason: impl Into<String>, fix: impl Into<String>) -> Unavailable {
    Unavailable::new(NAME, id, reason).with_fix(fix)
}

pub fn no_library(error: libloading::Error) -> Unavailable {
    cause(
        "library-missing",
        anyhow::Error::new(error).root_cause().to_string(),
        format!(
            "if this machine has an NVIDIA GPU, install its driver, which provides {LIBRARY}; \
             in a container, start it with GPU access (docker --gpus all, apptainer --nv)"
        ),
    )
}

pub fn explain(driver: &Driver, error: &CallError) -> Unavailable {
    let path = driver.path().unwrap_or_else(|| LIBRARY.into());
    let loaded = format!("{error}; the loaded library is {}", path.display());
    match error.status {
        Some(status::NO_DEVICE) => no_device(),
        Some(status::INVALID_DEVICE) if visibility().is_some() => no_device(),
        Some(status::STUB_LIBRARY) => cause(
            "stub-library",
            format!("{loaded}, the toolkit's stub, which is only for linking"),
            keep_off_search_path(&path),
        ),
        Some(status::SYSTEM_NOT_READY) => cause(
            "system-not-ready",
            error.to_string(),
            "on an NVSwitch machine the usual cause is the fabric manager: start \
             nvidia-fabricmanager, in the same version as the driver",
        ),
        Some(status::SYSTEM_DRIVER_MISMATCH) => cause(
            "driver-mismatch",
            loaded,
            "the library and the kernel module are of different versions: reboot after a driver \
             upgrade, or load the library that belongs to /proc/driver/nvidia/version",
        ),
        Some(status::COMPAT_NOT_SUPPORTED) => cause(
            "compat-unsupported",
            format!("{loaded}, a forward-compatibility (compat) library that this GPU cannot use"),
            keep_off_search_path(&path),
        ),
        _ => cause(
            "init-failed",
            loaded,
            "look for NVRM lines in `dmesg`, and check that the nvidia_uvm module is loaded",
        ),
    }
}

pub fn no_device() -> Unavailable {
    match visibility() {
        Some(value) => cause(
            "devices-hidden",
            format!("the driver sees no GPU with CUDA_VISIBLE_DEVICES={value:?}"),
            "unset CUDA_VISIBLE_DEVICES, or set it to indices or UUIDs that `nvidia-smi -L` lists",
        ),
        None => cause(
            "no-device",
            "the driver sees no GPU",
            "check `nvidia-smi`; under a batch system or in a container, ask for a GPU",
        ),
    }
}

fn visibility() -> Option<std::ffi::OsString> {
    std::env::var_os("CUDA_VISIBLE_DEVICES")
}

fn keep_off_search_path(library: &Path) -> String {
    let folder = library.parent().unwrap_or(library);
    let search_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    if std::env::split_paths(&search_path).any(|entry| entry == folder) {
        format!("remove {} from LD_LIBRARY_PATH", folder.display())
    } else {
        format!(
            "remove {} from /etc/ld.so.conf.d and run ldconfig",
            folder.display()
        )
    }
}

const NO_GPU: &str = "this machine has no NVIDIA GPU";

/// A GPU under WSL or in a Tegra is on no PCI bus, and may lack the usual node.
fn has_hardware() -> bool {
    let signs = [CONTROL_NODE, "/dev/nvgpu", "/usr/lib/wsl/lib/libcuda.so.1"];
    signs.iter().any(|sign| Path::new(sign).exists()) || !pci::gpus(Vendor::Nvidia).is_empty()
}

/// Neither the system nor the driver knows of a GPU. `failure` asks the driver, which may reach one that the system
/// does not show. Build machines often have the toolkit's stub in its place.
pub fn absence(failure: impl FnOnce() -> Option<Unavailable>) -> Option<String> {
    let failure = (!has_hardware()).then(failure)??;
    let mut causes = ["library-missing", "no-device", "stub-library"].into_iter();
    causes.any(|cause| failure.is(cause)).then(|| NO_GPU.into())
}

/// What is amiss, given `failure`, the reason why no device was listed, if there is one.
pub fn diagnose(failure: Option<&Unavailable>) -> Vec<Diagnosis> {
    let gpus = pci::gpus(Vendor::Nvidia);
    let unclaimed = (gpus.iter())
        .filter_map(|gpu| gpu.unclaimed(NAME, "nvidia"))
        .map(|fault| Diagnosis::new(Severity::Warning, fault));
    let Some(failure) = failure else {
        return unclaimed.collect();
    };
    let has_no_library = failure.is("library-missing");
    let has_hardware = has_hardware();
    // A container image built for every vendor has the library and finds no GPU, which is no fault.
    if !has_hardware && (has_no_library || failure.is("no-device")) {
        let none = Unavailable::new(NAME, "no-gpu", NO_GPU);
        return vec![Diagnosis::new(Severity::Note, none)];
    }
    // In these cases the user probably does not mean to use NVIDIA's GPUs here.
    let is_unwanted = has_no_library || !has_hardware || failure.is("devices-hidden");
    let severity = if is_unwanted {
        Severity::Warning
    } else {
        Severity::Error
    };
    let faults = if has_hardware {
        access_faults()
    } else {
        Vec::new()
    };
    (faults.into_iter().chain([failure.clone()]))
        .map(|fault| Diagnosis::new(severity, fault))
        .chain(unclaimed)
        .collect()
}

fn access_faults() -> Vec<Unavailable> {
    let is_loaded = |module: &str| Path::new("/sys/module").join(module).exists();
    if !is_loaded("nvidia") && !Path::new(CONTROL_NODE).exists() {
        return vec![cause(
            "module-not-loaded",
            "an NVIDIA GPU is on the PCI bus, but the nvidia kernel module is not loaded",
            "run `sudo modprobe nvidia`; after a kernel update the module must be rebuilt, and \
                 Secure Boot wants it signed",
        )];
    }
    let mut gpu_nodes: Vec<_> = (0..64).map(|minor| format!("/dev/nvidia{minor}")).collect();
    gpu_nodes.retain(|node| Path::new(node).exists());
    let check = |name: &str| match node::open(Path::new(name)).err()? {
        error
            if error.kind() == ErrorKind::NotFound
                && name == UVM_NODE
                && !is_loaded("nvidia_uvm") =>
        {
            Some(cause(
                "uvm-not-loaded",
                "the nvidia_uvm kernel module, which CUDA needs and nvidia-smi does not, is not loaded",
                "run `nvidia-modprobe -u -c 0` on the host",
            ))
        }
        error => Some(node::explain(NAME, "node", Path::new(name), &error)),
    };
    let mut faults: Vec<_> = [CONTROL_NODE, UVM_NODE]
        .into_iter()
        .filter_map(check)
        .collect();
    // A scheduler closes the GPUs of other jobs, so one that opens is enough.
    let closed: Option<Vec<_>> = gpu_nodes.iter().map(|name| check(name)).collect();
    faults.extend(closed.into_iter().flatten().take(1));
    faults
}
