//! OpenMP launches that would finish with a wrong result.

use super::region::TargetRegion;
use crate::fail;
use crate::image::{ExecutionMode, Image, Kernel};
use crate::launch::request::LaunchRequest;
use anyhow::Result;

pub fn check_mode(kernel: &Kernel) -> Result<()> {
    if let Some(region) = &kernel.openmp
        && region.mode == ExecutionMode::Unknown
    {
        fail!(
            Refused,
            "{} has OpenMP execution mode {}, and offload knows only 0 to 8, so it cannot tell what arguments and \
             teams the kernel needs; run its host program",
            kernel.demangled(),
            region.mode_number
        );
    }
    Ok(())
}

/// The explanation for a kernel whose nested parallelism clang miscompiled.
pub fn miscompiled_recursion(image: &Image, kernel: &Kernel) -> Option<String> {
    let function = image.overlooked_recursion(kernel)?;
    Some(format!(
        "{function} is recursive, as nested parallel regions make it, but was compiled as if it were not. If the \
         nested region is reached, it overwrites its caller's registers, and the result is wrong with a stack of any \
         size: remove the nesting"
    ))
}

pub fn check_teams(region: &TargetRegion, threads: u64, teams: u64) -> Result<()> {
    let LaunchRequest { block, clauses, .. } = *region.request;
    let limit_is_computed =
        (region.kernel.environment.as_ref()).is_some_and(|found| found.max_threads == 0);
    if limit_is_computed && clauses.thread_limit.is_none() && block.is_none() {
        fail!(
            Refused,
            "the host program computes this region's thread limit, so the image does not hold it; \
             add --thread-limit"
        );
    }
    if let Some(most) = region.most_reducing_teams().filter(|&most| teams > most) {
        fail!(
            Refused,
            "--grid {teams} was asked, but LLVM 13's reduction across teams gives wrong sums with more than \
             {most}; use --grid {most} or fewer"
        );
    }
    match region.kernel.mode {
        ExecutionMode::Generic => check_generic(region, threads),
        ExecutionMode::CrossTeamReduction if !threads.is_power_of_two() => fail!(
            Refused,
            "--block {threads} was asked, but a cross-team reduction gives wrong results unless its team is a \
             power of two; use --block {}",
            1u64 << threads.ilog2()
        ),
        _ => Ok(()),
    }
}

fn check_generic(region: &TargetRegion, threads: u64) -> Result<()> {
    let warp = u64::from(region.warp_size);
    let lone_main_thread = region.needs_lone_main_thread();
    // With exactly a warp there are no workers, but from LLVM 14 on the main thread stands in.
    let least = warp + u64::from(lone_main_thread);
    if lone_main_thread && threads > least && threads % warp != 1 {
        fail!(
            Refused,
            "--block {threads} was asked, but LLVM 13's generic mode works only with a multiple of {warp} \
             threads plus one; use --block {}",
            (threads - 1) / warp * warp + 1
        );
    }
    let is_allowed = least <= region.max_threads.into();
    if threads >= least || (!is_allowed && region.request.block.is_some()) {
        return Ok(());
    }
    let advice = if is_allowed {
        format!("give --block {least} or more")
    } else {
        format!(
            "the kernel allows no more, so raise its thread_limit clause, or if the region has no parallel \
             construct, add --block {threads}"
        )
    };
    fail!(
        Refused,
        "in the generic mode a team of {threads}, less than {least} threads, has no workers and skips every \
         parallel region; {advice}"
    )
}
