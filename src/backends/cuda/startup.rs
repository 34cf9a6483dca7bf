//! Starts the driver once, and explains why it would not start.

use super::driver::{CallError, Driver, LIBRARY, status};
use crate::backends::Unavailable;
use std::path::Path;
use std::sync::LazyLock;

pub fn driver() -> Result<&'static Driver, Unavailable> {
    static DRIVER: LazyLock<Result<Driver, Unavailable>> = LazyLock::new(start);
    DRIVER.as_ref().map_err(Clone::clone)
}

fn start() -> Result<Driver, Unavailable> {
    let driver = Driver::open().map_err(|error| {
        unavailable(
            "cuda-library-missing",
            format!("{:#}", anyhow::Error::new(error).root_cause()),
            &format!(
                "if this machine has an NVIDIA GPU, install its driver, which provides {LIBRARY}; \
                 in a container, start it with GPU access (docker --gpus all, apptainer --nv)"
            ),
        )
    })?;
    // SAFETY: the flags must be 0.
    match unsafe { driver.cuInit(0) } {
        Ok(()) => Ok(driver),
        Err(error) => Err(explain(&driver, &error)),
    }
}

pub fn explain(driver: &Driver, error: &CallError) -> Unavailable {
    let path = driver.path().unwrap_or_else(|| LIBRARY.into());
    let loaded = format!("{error}; the loaded library is {}", path.display());
    match error.status {
        Some(status::NO_DEVICE) => no_device(),
        Some(status::INVALID_DEVICE) if visibility().is_some() => no_device(),
        Some(status::STUB_LIBRARY) => unavailable(
            "cuda-stub-library",
            format!("{loaded}, the toolkit's stub, which is only for linking"),
            &keep_off_search_path(&path),
        ),
        Some(status::SYSTEM_NOT_READY) => unavailable(
            "cuda-system-not-ready",
            error.to_string(),
            "on an NVSwitch machine the usual cause is the fabric manager: start \
             nvidia-fabricmanager, in the same version as the driver",
        ),
        Some(status::SYSTEM_DRIVER_MISMATCH) => unavailable(
            "cuda-driver-mismatch",
            loaded,
            "the library and the kernel module are of different versions: reboot after a driver \
             upgrade, or load the library that belongs to /proc/driver/nvidia/version",
        ),
        Some(status::COMPAT_NOT_SUPPORTED) => unavailable(
            "cuda-compat-unsupported",
            format!("{loaded}, a forward-compatibility (compat) library that this GPU cannot use"),
            &keep_off_search_path(&path),
        ),
        _ => unavailable(
            "cuda-init-failed",
            loaded,
            "look for NVRM lines in `dmesg`, and check that the nvidia_uvm module is loaded",
        ),
    }
}

pub fn no_device() -> Unavailable {
    match visibility() {
        Some(value) => unavailable(
            "cuda-devices-hidden",
            format!("the driver sees no GPU with CUDA_VISIBLE_DEVICES={value:?}"),
            "unset CUDA_VISIBLE_DEVICES, or set it to indices or UUIDs that `nvidia-smi -L` lists",
        ),
        None => unavailable(
            "cuda-no-device",
            "the driver sees no GPU".into(),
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

fn unavailable(id: &str, reason: String, fix: &str) -> Unavailable {
    Unavailable {
        backend: "cuda".into(),
        id: id.into(),
        reason,
        fix: Some(fix.into()),
    }
}
