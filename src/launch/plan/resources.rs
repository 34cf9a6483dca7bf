//! Checks a group's registers and a thread's stack against what the device has.

use super::geometry::Geometry;
use crate::arch::{self, Occupancy, Usage, Vendor, amd_abi, volume};
use crate::backends::{DeviceInfo, LoadedKernel};
use crate::fail;
use crate::image::Kernel;
use crate::launch::bind::kernel::Selected;
use crate::launch::openmp::miscompiled_recursion;
use crate::launch::request::LaunchRequest;
use anyhow::Result;

/// NVIDIA's limit on a thread's local memory.
const NVIDIA_MAX_STACK_BYTES: u64 = 512 << 10;

const STACK_VARIABLE: &str = "LIBOMPTARGET_STACK_SIZE";

/// The occupancy that `inspect` gives, with the driver's figures where the file has none. A group
/// that no unit can hold is refused: a GPU would never start it.
pub fn occupancy(
    kernel: &Kernel,
    loaded: &LoadedKernel,
    device: &DeviceInfo,
    geometry: &Geometry,
    dynamic_shared: u32,
) -> Result<Option<Occupancy>> {
    let stated = kernel.usage();
    let usage = Usage {
        // PTX in the emulator has no count, which makes this an upper bound.
        registers: stated.registers.or(loaded.registers).or(Some(0)),
        static_shared: stated.static_shared.or(Some(loaded.static_shared)),
        ..stated
    };
    let threads = volume(geometry.block) as u32;
    // Shared memory has been checked against the device's own limit, which the tables may put lower.
    let unshared = Usage {
        static_shared: Some(0),
        ..usage
    };
    let unfit = |threads| {
        arch::occupancy(&device.arch, &unshared, threads, 0).filter(|fit| fit.groups_per_unit == 0)
    };
    if let Some(fit) = unfit(threads) {
        let (unit, limited_by) = (fit.unit, fit.limited_by);
        let advice = match (1..threads).rfind(|&fewer| unfit(fewer).is_none()) {
            Some(most) if kernel.fixed_block().is_none() => {
                format!("the most that fits is --block {most}")
            }
            _ => "build the kernel to use fewer".into(),
        };
        fail!(
            Refused,
            "a group of {threads} threads with {} registers each fits no {unit} of {}, for lack of \
             {limited_by}; {advice}",
            usage.registers.unwrap_or(0),
            device.arch
        );
    }
    let occupancy = arch::occupancy(&device.arch, &usage, threads, dynamic_shared.into());
    Ok(occupancy.filter(|fit| fit.groups_per_unit > 0))
}

/// The stack that was asked for each thread, if any.
pub fn stack_bytes(
    request: &LaunchRequest,
    selected: &Selected,
    device: &DeviceInfo,
    warp_size: u32,
) -> Result<Option<u32>> {
    let kernel = selected.kernel();
    if request.stack_bytes.is_some()
        && let Some(why) = miscompiled_recursion(&selected.image, kernel)
    {
        fail!(
            Refused,
            "--stack cannot help this kernel: {why}. If it is never reached, leave --stack out"
        );
    }
    let is_amd = device.vendor == Vendor::Amd;
    // On AMD, libomptarget applies its variable only to a kernel that is marked as needing a stack.
    let reads_variable = kernel.openmp.is_some() && (kernel.dynamic_stack || !is_amd);
    let (asked, origin) = match request.stack_bytes {
        None if reads_variable => (request.variables.number(STACK_VARIABLE)?, STACK_VARIABLE),
        asked => (asked, "--stack"),
    };
    let narrow = |bytes: u64| u32::try_from(bytes).unwrap_or(u32::MAX);
    if is_amd {
        let fixed = narrow(kernel.private_bytes.unwrap_or(0));
        let limit = amd_abi::max_private_bytes(warp_size);
        let total = amd_abi::private_segment_size(fixed, kernel.dynamic_stack, asked.map(narrow));
        if total > limit {
            let advice = match limit.checked_sub(fixed) {
                Some(most) => format!("the most that fits is {origin} {most}"),
                None => "give the kernel smaller local arrays".into(),
            };
            fail!(
                Refused,
                "each thread would have {fixed} bytes of private memory and {} of stack, and the limit for both is \
                 {limit} at wave size {warp_size}; {advice}",
                asked.unwrap_or((total - fixed).into())
            );
        }
    } else if let Some(bytes) = asked.filter(|&bytes| bytes > NVIDIA_MAX_STACK_BYTES) {
        fail!(
            Refused,
            "a stack of {bytes} bytes a thread was asked, and the limit is {NVIDIA_MAX_STACK_BYTES}; lower {origin}"
        );
    }
    Ok(asked.map(narrow))
}
