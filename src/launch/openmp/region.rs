//! A target region on one device, and the faults of old runtimes that bear on its teams.

use super::derived::Derived;
use super::device_environment;
use crate::arch::Vendor;
use crate::backends::DeviceInfo;
use crate::image::{ExecutionMode, Image, KernelEnvironment, OpenMpKernel};
use crate::launch::request::LaunchRequest;
use anyhow::Result;

pub struct TargetRegion<'a> {
    pub request: &'a LaunchRequest,
    pub image: &'a Image,
    pub kernel: &'a OpenMpKernel,
    pub device: &'a DeviceInfo,
    /// The kernel's own: 32 or 64.
    pub warp_size: u32,
    /// What the loaded kernel allows.
    pub max_threads: u32,
}

impl TargetRegion<'_> {
    /// An environment variable for which 0 means unset.
    pub(super) fn variable(&self, name: &str) -> Result<Option<u64>> {
        Ok(self
            .request
            .variables
            .number(name)?
            .filter(|&number| number > 0))
    }

    pub(super) fn cap_by_variable(&self, number: &mut Derived, name: &str) -> Result<()> {
        number.cap(self.variable(name)?, name);
        Ok(())
    }

    /// A field of the kernel environment, if the image has one and the field is positive.
    pub(super) fn stated(&self, field: fn(&KernelEnvironment) -> i32) -> Option<u64> {
        let value = field(self.kernel.environment.as_ref()?);
        u64::try_from(value).ok().filter(|&value| value > 0)
    }

    pub(super) fn default_threads(&self) -> Derived {
        Derived::new(
            self.device.vendor.default_threads(),
            "by the vendor's default",
        )
    }

    /// The most teams of this size that the device launches.
    pub(super) fn device_teams(&self, threads: u64) -> u64 {
        let limits = self.device.max_grid_threads;
        let by_threads = limits.map_or(u64::MAX, |limits| u64::from(limits[0]) / threads);
        by_threads.min(self.device.max_grid[0].into())
    }

    fn is_amd(&self) -> bool {
        self.image.target.vendor() == Vendor::Amd
    }

    /// LLVM 16 renamed the device environment and replaced the AMD runtime.
    pub(super) fn has_old_amd_runtime(&self) -> bool {
        let is_old = match self.image.llvm_version() {
            Some(major) => major <= 15,
            None => self.image.variable(device_environment::SYMBOL).is_none(),
        };
        self.is_amd() && self.kernel.environment.is_none() && is_old
    }

    /// In LLVM 13's AMD code, the other threads of the main thread's warp enter the workers' loop
    /// before the main thread has written the state that they read. They do no work, so they can go.
    pub(super) fn needs_lone_main_thread(&self) -> bool {
        self.is_amd()
            && self.kernel.mode == ExecutionMode::Generic
            && self.image.llvm_version() == Some(13)
    }

    /// The most teams whose reduction comes out right, where that is limited.
    ///
    /// LLVM 13's AMD code reads the count of finished teams ahead of the barrier that publishes it, so
    /// only one thread of the last team goes on to add the sums. Below 64 teams one thread is enough.
    pub(super) fn most_reducing_teams(&self) -> Option<u64> {
        let reduces = || {
            self.image
                .symbols()
                .iter()
                .any(|symbol| symbol.name.contains("teams_reduc"))
        };
        (self.is_amd() && self.image.llvm_version() == Some(13) && reduces()).then_some(63)
    }
}
