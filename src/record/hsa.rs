//! What is particular to a launch that was seen as an AQL packet.
//!
//! The packet has only the address of the arguments, and the image tells the rest. Whatever belongs to the old
//! process's runtime is left out, since a replay makes its own: the hidden arguments, which lead to the queue and to
//! the buffers of `printf` and `malloc`, and OpenMP's launch environment, memory pool and RPC client.

use super::peer::Peer;
use super::protocol::{Launch, Span};
use crate::arch::Vendor;
use crate::backends::amd::statics::Layout;
use crate::image::{HostService, Image, Kernel, OPENMP_PREFIX};
use crate::launch::openmp::{DEVICE_ENVIRONMENT, MEMORY_POOL};
use crate::services::RPC_CLIENT;
use anyhow::Result;

/// Compilers and runtimes set the variables that begin so, and another build of the kernel has its own.
const FOREIGN_PREFIXES: [&str; 5] = [
    OPENMP_PREFIX,
    "__omp_rtl_",
    "__oclc_",
    "__hip_cuid_",
    RPC_CLIENT,
];

/// The variables of an image that was loaded at `code`, with their places in the program.
pub fn variables(image: &Image, code: Span) -> Result<Vec<(String, Span)>> {
    let is_kept = |name: &str| {
        name == DEVICE_ENVIRONMENT || !FOREIGN_PREFIXES.iter().any(|it| name.starts_with(it))
    };
    let state = Layout::of(&image.bytes)?.state().into_iter();
    let placed = state
        .filter(|(name, _)| is_kept(name))
        .map(|(name, range)| {
            let (address, bytes) = (code.address + range.start, range.end - range.start);
            (name, Span { address, bytes })
        });
    Ok(placed.collect())
}

/// The parameter that a replay fills with a new launch environment. Where the image leaves its layout open, the old
/// one is recorded like any other memory.
pub fn rebuilt_param(image: &Image, kernel: &Kernel) -> Option<usize> {
    let versions = kernel.openmp.as_ref()?.argument_versions.as_ref()?;
    let is_settled = *versions == (3..=3) && image.llvm_version() <= Some(22);
    (is_settled && image.target.vendor() == Vendor::Amd).then_some(0)
}

/// The grid in threads, if it ends within a group.
pub fn partial_grid(launch: &Launch) -> Option<[u32; 3]> {
    let (threads, block) = (launch.dispatch?.threads, launch.geometry.block);
    ((0..3).any(|axis| !threads[axis].is_multiple_of(block[axis]))).then_some(threads)
}

/// Gives a launch on AMD its explicit arguments and its stack, and says what a replay of it would lack.
pub fn complete(
    launch: &mut Launch,
    image: &Image,
    kernel: &Kernel,
    peer: &Peer,
) -> Result<Option<String>> {
    let Some(dispatch) = launch.dispatch else {
        return Ok(None);
    };
    let range = |offset: u32, size: u32| offset as usize..offset as usize + size as usize;
    let explicit = kernel.params.iter().map(|it| range(it.offset, it.size));
    let global_offsets = (kernel.hidden_params.iter())
        .filter(|it| it.kind.starts_with("hidden_global_offset"))
        .map(|it| range(it.offset, it.size));
    let ends = explicit.clone().chain(global_offsets.clone());
    let block = peer.read(Span {
        address: dispatch.arguments,
        bytes: ends.map(|range| range.end as u64).max().unwrap_or(0),
    })?;
    // The padding between parameters may hold the pointers of an earlier launch.
    launch.arguments = vec![0; block.len()];
    for (index, range) in explicit.enumerate() {
        if Some(index) != rebuilt_param(image, kernel) {
            launch.arguments[range.clone()].copy_from_slice(&block[range]);
        }
    }

    let fixed = kernel.private_bytes.unwrap_or(0);
    let stack = u64::from(dispatch.private_bytes).saturating_sub(fixed);
    launch.stack = (kernel.dynamic_stack || stack > 0).then_some(stack);

    let uses = |service| kernel.host_services.contains(&service);
    if uses(HostService::Heap) || uses(HostService::Rpc) || image.variable(MEMORY_POOL).is_some() {
        let what = "the kernel may use malloc, and a replay has a new heap, at other addresses";
        launch.suspects.push(what.into());
    }
    let has_offset = global_offsets
        .flat_map(|it| &block[it])
        .any(|&byte| byte != 0);
    Ok(has_offset.then(|| "the grid has an offset, and a replay's starts at 0".into()))
}
