//! Likely causes of a fault or a time-out that lie in the launch, not in the kernel's code.

use crate::arch::{Vendor, volume};
use crate::backends::select::Choice;
use crate::finding::{Completion, Ending, Finding, FindingKind};
use crate::image::ImageKind;
use crate::launch::openmp::{miscompiled_recursion, unset_links};
use crate::launch::plan::Step;
use crate::services;

/// How far from 0 an access through a null service pointer lands.
const NULL_REACH: u64 = 64 << 10;

/// Adds advice to a launch that did not finish.
pub fn explain(step: &Step, choice: &Choice, completion: &mut Completion) {
    match completion.ending {
        Ending::Finished | Ending::Interrupted => {}
        Ending::Faulted => {
            for finding in &mut completion.findings {
                for advice in causes_of_fault(step, choice, finding) {
                    finding.message =
                        format!("{}. {advice}", finding.message.trim_end_matches('.'));
                }
            }
        }
        Ending::TimedOut => {
            // The emulator shows where the waves stand, and whether any group was kept from starting.
            let polls = completion
                .findings
                .iter()
                .any(|it| it.kind == FindingKind::Hang && it.address.is_some());
            let may_wait = (completion.stopped).is_none_or(|it| polls && it.groups_not_started > 0);
            let causes = [
                openmp_server(step, choice),
                waiting_groups(step).filter(|_| may_wait),
            ];
            for advice in causes.into_iter().flatten() {
                let mut findings = completion.findings.iter_mut();
                match findings.find(|it| it.kind == FindingKind::Hang && it.site.is_some()) {
                    Some(place) => place.message += &format!("\n{advice}"),
                    None => (completion.findings).push(Finding::new(FindingKind::Hang, advice)),
                }
            }
        }
    }
}

fn causes_of_fault(step: &Step, choice: &Choice, finding: &Finding) -> Vec<String> {
    use FindingKind::*;
    let is_nvidia = choice.device.vendor == Vendor::Nvidia;
    // NVIDIA's driver reports a bad access with neither its address nor its address space.
    let may_be_null = finding
        .address
        .map_or(is_nvidia, |address| address < NULL_REACH);
    let image = &step.function.selected.image;
    let mut causes = match finding.kind {
        // PTX declares its dynamic shared memory.
        SharedOutOfBounds if image.kind == ImageKind::Ptx && !step.kernel().uses_dynamic_shared => {
            Vec::new()
        }
        SharedOutOfBounds => vec![dynamic_shared(step)],
        Trap | DeviceFault if is_nvidia && may_be_trap(finding) => vec![nvidia_grid_sync(step)],
        DeviceFault if is_nvidia => Vec::new(),
        GlobalOutOfBounds | DeviceFault if may_be_null => vec![
            unset_link(step),
            openmp_server(step, choice),
            amd_grid_sync(step, choice),
            dynamic_shared(step).filter(|_| image.kind == ImageKind::Cubin),
            // Its state is two words.
            nvidia_grid_sync(step).filter(|_| finding.address.is_none_or(|address| address < 8)),
        ],
        _ => Vec::new(),
    };
    let is_overrun = matches!(finding.kind, SharedOutOfBounds | GlobalOutOfBounds);
    // Overwritten registers can send an access anywhere.
    if is_overrun || matches!(finding.kind, PrivateOutOfBounds | DeviceFault) {
        causes.push(miscompiled_recursion(image, step.kernel()));
    }
    causes.push(launch_bound(step).filter(|_| is_overrun));
    causes.into_iter().flatten().collect()
}

/// NVIDIA's driver has statuses of their own for an assert and for each kind of bad access. The emulator gives none.
fn may_be_trap(finding: &Finding) -> bool {
    const ILLEGAL_INSTRUCTION: u64 = 715;
    const LAUNCH_FAILED: u64 = 719;
    let status = finding.details.get("driver_status");
    match status.and_then(|status| status.as_u64()) {
        Some(status) => [ILLEGAL_INSTRUCTION, LAUNCH_FAILED].contains(&status),
        None => finding.kind == FindingKind::Trap && !finding.details.contains_key("assertion"),
    }
}

fn launch_bound(step: &Step) -> Option<String> {
    step.geometry.block_is_launch_bound.then(|| {
        format!(
            "With no --block, each group has the {} threads of the kernel's launch bound: if it is meant for fewer, \
             give their number with --block",
            volume(step.geometry.block)
        )
    })
}

fn unset_link(step: &Step) -> Option<String> {
    let links = unset_links(&step.function.selected.image, &step.user_variables);
    let name = links.first()?;
    Some(format!(
        "{name} is null: if the kernel uses that variable, set it with --global"
    ))
}

/// Unoptimised OpenMP images carry a client whether or not they call it, so one that cannot be served is run
/// unconnected. A call then reads through a null pointer.
fn openmp_server(step: &Step, choice: &Choice) -> Option<String> {
    let image = &step.function.selected.image;
    let is_served = choice.device.vendor == Vendor::Amd && !choice.backend.uses_hip_runtime();
    let server = image
        .symbols()
        .iter()
        .find_map(|symbol| match symbol.name {
            "__llvm_rpc_client" if is_served && services::knows_rpc_client(image) => None,
            "__llvm_rpc_client" | "__llvm_libc_rpc_client" if is_served => {
                Some("LLVM's RPC in a layout")
            }
            "__llvm_rpc_client" | "__llvm_libc_rpc_client" => Some("an RPC server of LLVM's"),
            "__needs_host_services" if !is_served => Some("host services of ROCm's"),
            _ => None,
        })?;
    Some(format!(
        "The image is linked to use {server} that {} does not provide: if the kernel calls printf, malloc or a host \
         function, that is the cause. Build it without those calls, or run the host program",
        choice.device.id
    ))
}

/// HIP's `grid.sync()` keeps its state behind a hidden argument, which is filled only in a cooperative launch.
/// Many kernels list it and never touch it, and OpenMP's have no such call.
fn amd_grid_sync(step: &Step, choice: &Choice) -> Option<String> {
    let kernel = step.kernel();
    let may_sync = kernel
        .hidden_params
        .iter()
        .any(|param| param.kind == "hidden_multigrid_sync_arg");
    let is_provided = choice.backend.uses_hip_runtime() || choice.device.is_emulated();
    let needed = match (step.cooperative, is_provided) {
        _ if !may_sync || kernel.openmp.is_some() => return None,
        (true, true) => return None,
        (true, false) => "`-d hip:N` or `-d emu`",
        (false, true) => "--cooperative",
        (false, false) => "--cooperative, and `-d hip:N` or `-d emu`",
    };
    Some(format!(
        "If the kernel calls HIP's grid.sync(), it needs {needed}"
    ))
}

/// CUDA's `grid.sync()` finds its state through the `%envreg` registers, which only a cooperative
/// launch sets. PTX shows whether it reads them; a cubin does not.
fn nvidia_grid_sync(step: &Step) -> Option<String> {
    let image = &step.function.selected.image;
    let may_sync = match image.kind {
        ImageKind::Cubin => true,
        ImageKind::Ptx => image.bytes.windows(7).any(|word| word == b"%envreg"),
        _ => false,
    };
    (may_sync && may_need_cooperative(step)).then(|| {
        "If the kernel synchronises its whole grid, as grid.sync() does, add --cooperative".into()
    })
}

fn waiting_groups(step: &Step) -> Option<String> {
    (volume(step.geometry.grid) > 1 && may_need_cooperative(step)).then(|| {
        "If the groups wait for one another, as in a grid-wide sync, add --cooperative: without it they need not \
         all be running at once"
            .into()
    })
}

/// OpenMP has no such launch, and Triton's sidecar says when it needs one.
fn may_need_cooperative(step: &Step) -> bool {
    let kernel = step.kernel();
    !step.cooperative && kernel.openmp.is_none() && kernel.triton.is_none()
}

fn dynamic_shared(step: &Step) -> Option<String> {
    let has_size = step.shared.requested > 0 || step.shared.dynamic_bytes > 0;
    (!has_size && step.kernel().triton.is_none()).then(|| {
        "The launch has no dynamic shared memory: if the kernel uses any, give its size with --dyn-shared".into()
    })
}
