//! What the back ends for AMD's code objects have in common.

pub mod loadable;
pub mod statics;

use super::{DeviceInfo, Launch, LoadedKernel};
use crate::arch::amd_abi::{
    self, DispatchPacket, Geometry, HiddenSlot, HiddenValues, KernelDescriptor, QueueFacts,
    ServiceAddresses,
};
use crate::arch::volume;
use crate::image::Kernel;
use anyhow::Result;
use std::array::from_fn;

/// Loading leaves an AMD kernel's registers and its bound on threads as its metadata gives them.
pub fn loaded(
    kernel: &Kernel,
    handle: u64,
    static_shared: u64,
    device: &DeviceInfo,
) -> LoadedKernel {
    let bound = kernel.max_threads.unwrap_or(u32::MAX);
    LoadedKernel {
        handle,
        static_shared,
        max_threads: bound.min(device.max_threads_per_group),
        registers: kernel.registers,
    }
}

/// The packet for a launch of the kernel whose descriptor lies at `address`. `place` puts the
/// argument block where the device can read it, and gives its address.
pub fn packet(
    launch: &Launch,
    (address, descriptor): (u64, KernelDescriptor),
    (queue, services): (QueueFacts, ServiceAddresses),
    place: impl FnOnce(Vec<u8>) -> Result<u64>,
) -> Result<DispatchPacket> {
    let Launch {
        kernel,
        grid,
        block,
        dynamic_shared,
        ..
    } = *launch;
    let geometry = Geometry { grid, block };
    let remainders = remainders(launch);
    let values = HiddenValues {
        geometry,
        remainders,
        dynamic_shared,
        queue,
        services,
    };
    let hidden = kernel.hidden_params.iter().map(|param| HiddenSlot {
        kind: &param.kind,
        offset: param.offset,
        size: param.size,
    });
    // Older compilers leave the descriptor's size 0.
    let bytes = descriptor.kernarg_bytes.max(kernel.argument_bytes);
    let arguments = amd_abi::pack_kernarg(launch.arguments, bytes, hidden, &values)?;
    let has_stack = descriptor.uses_dynamic_stack() || kernel.dynamic_stack;
    let whole = DispatchPacket::new(geometry)?;
    let lacking = |axis: usize| (block[axis] - remainders[axis]) % block[axis];
    Ok(DispatchPacket {
        grid_size: from_fn(|axis| whole.grid_size[axis] - lacking(axis)),
        private_segment_size: amd_abi::private_segment_size(
            descriptor.private_bytes,
            has_stack,
            launch.stack_bytes,
        ),
        group_segment_size: descriptor.static_shared.saturating_add(dynamic_shared),
        kernel_object: address,
        kernarg_address: place(arguments)?,
        ..whole
    })
}

/// The threads of the last group along each axis, or 0 where that is whole. With another grid or block than was
/// recorded, every group is whole.
pub fn remainders(launch: &Launch) -> [u32; 3] {
    let groups = |threads: [u32; 3]| from_fn(|axis| threads[axis].div_ceil(launch.block[axis]));
    let threads = (launch.attributes.threads).filter(|&threads| groups(threads) == launch.grid);
    threads.map_or([0; 3], |threads| {
        from_fn(|axis| threads[axis] % launch.block[axis])
    })
}

/// The waves of a whole launch.
pub fn wave_count(launch: &Launch) -> u64 {
    let wave_size = launch.kernel.wave_size.unwrap_or(32);
    volume(launch.grid).saturating_mul(volume(launch.block).div_ceil(wave_size.into()))
}

/// The size of the flush buffer: twice the largest cache, so that writing it evicts everything else.
pub fn flush_bytes(device: &DeviceInfo) -> u64 {
    /// The Infinity Cache of an MI300, for drivers that describe only the first level.
    const LARGEST_KNOWN: u64 = 256 << 20;

    let sizes = ["l2_cache_bytes", "l3_cache_bytes"].map(|key| device.details[key].as_u64());
    2 * sizes.into_iter().flatten().max().unwrap_or(LARGEST_KNOWN)
}

#[cfg(test)]
mod tests {
    use crate::image;
    use crate::watchdog::{CrashReport, Watchdog, loading};

    #[test]
    fn a_file_that_is_cut_short_during_a_load_is_an_error_and_no_crash() {
        let watchdog = Watchdog {
            out: tempfile::tempfile().unwrap(),
            recover: image::recover_from_bus_error,
            limit: None,
            compose: Box::new(|failure| CrashReport {
                stdout: Vec::new(),
                stderr: failure.message.into(),
                exit_code: 1,
            }),
        };
        watchdog.install();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::copy("examples/saxpy.hsaco", &file).unwrap();
        let binary = image::open(file.path()).unwrap();
        file.as_file().set_len(0).unwrap();
        assert!(loading(|| binary.load(&binary.entries[0])).is_err());
    }
}
