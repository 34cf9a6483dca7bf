//! Asynchronous copies, the barriers in memory that track them, and clusters.
//!
//! A copy is made at once, which is one of the timings that a correct kernel must bear. The checks are told what
//! tracks it, and take it to last until that has been waited for.

mod boxes;
mod bulk;
mod cluster;
mod copies;
mod maps;
mod mbarrier;
mod stores;
mod transport;
mod warp;

use super::lower::{Lowered, Lowering, Refusal};
use super::syntax::Instruction;
use crate::emulator::engine::instruction::Kind;
use crate::finding::{Finding, FindingKind};

pub fn lower(cx: &mut Lowering) -> Lowered {
    let has = |modifier| cx.instruction.has(modifier);
    match cx.name {
        "cp" if has("bulk") => bulk::lower(cx),
        "cp" if has("mbarrier") => mbarrier::arrive_after_copies(cx),
        "cp" => copies::lower(cx),
        "mbarrier" => mbarrier::lower(cx),
        "st" | "red" if has("async") => stores::lower(cx),
        "tensormap" => maps::lower(cx),
        "barrier" if has("cluster") => cluster::barrier(cx),
        "mapa" => cluster::map_address(cx),
        "getctarank" => cluster::rank_of_address(cx),
        "fence" if fences_shared_proxy(cx.instruction) => {
            cx.each_active_warp(|warp, spaces| {
                (spaces.checks.iter_mut()).for_each(|checks| checks.fence_proxy(warp.number));
                Ok(())
            });
            ignore(cx, Kind::Fence)
        }
        // Every proxy sees one memory, registers are never short, and one launch runs at a time.
        "fence" | "membar" if has("proxy") || has("mbarrier_init") => ignore(cx, Kind::Fence),
        "fence" if has("sync_restrict::shared::cta") || has("sync_restrict::shared::cluster") => {
            ignore(cx, Kind::Fence)
        }
        "setmaxnreg" | "griddepcontrol" => ignore(cx, Kind::Other),
        _ => Err(Refusal::Opcode),
    }
}

fn fences_shared_proxy(fence: &Instruction) -> bool {
    let is_async = fence.has("async") || fence.has("async::generic");
    fence.has("proxy") && is_async && !fence.has("global")
}

fn ignore(cx: &mut Lowering, kind: Kind) -> Lowered {
    while cx.take(Some).is_some() {}
    cx.part.kind = Some(kind);
    Ok(())
}

#[cold]
pub fn misaligned(what: &str, address: u64, alignment: u32) -> Finding {
    let message =
        format!("{what} is at address {address:#x}, which must be a multiple of {alignment}");
    let mut finding = Finding::new(FindingKind::MisalignedAccess, message);
    finding.address = Some(address);
    finding.with_detail("alignment", alignment)
}

/// For an operand with which the GPU would stop the kernel, or do what the manual does not define.
#[cold]
fn invalid(message: impl Into<String>) -> Finding {
    Finding::new(FindingKind::DeviceFault, message)
}
