//! Threads and teams, chosen as libomptarget 19 chooses them.

use super::derived::Derived;
use super::region::TargetRegion;
use super::{refusals, specialised};
use crate::arch::{Vendor, volume};
use crate::fail;
use crate::image::ExecutionMode;
use crate::launch::request::LaunchRequest;
use crate::text::axes;
use anyhow::{Result, ensure};

/// The smallest team that a short loop is shrunk to.
const LOW_TRIP_COUNT_THREADS: u64 = 32;

/// The older AMD runtime's bound on its default number of teams.
const OLD_AMD_TEAM_LIMIT: u64 = 65535;

pub struct Teams {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// How each number came about.
    pub derivation: [String; 2],
}

pub fn teams(region: &TargetRegion) -> Result<Teams> {
    let (LaunchRequest { grid, block, .. }, mode) = (region.request, region.kernel.mode);
    let is_flat = grid
        .iter()
        .chain(block)
        .all(|lengths| lengths[1..] == [1, 1]);
    ensure!(
        is_flat || mode == ExecutionMode::Bare,
        "the OpenMP runtime counts teams and threads along x alone, so more axes would repeat its work; \
         give --grid and --block one number each"
    );
    let from_flag = |lengths, flag| Derived {
        value: volume(lengths),
        steps: format!("{} from {flag}", axes(lengths)),
    };
    let mut threads = match *block {
        Some(block) => from_flag(block, "--block"),
        None if mode.is_specialised() => specialised::threads(region)?,
        None => thread_count(region)?,
    };
    let teams = match *grid {
        Some(grid) => from_flag(grid, "--grid"),
        None if mode.is_specialised() => specialised::teams(region, threads.value)?,
        None => team_count(region, &mut threads)?,
    };
    refusals::check_teams(region, threads.value, teams.value)?;
    // Both were capped by limits of 32 bits.
    Ok(Teams {
        grid: grid.unwrap_or([teams.value as u32, 1, 1]),
        block: block.unwrap_or([threads.value as u32, 1, 1]),
        derivation: [
            format!("threads: {}", threads.steps),
            format!("teams: {}", teams.steps),
        ],
    })
}

/// With no clause the compiler records the vendor's default, so any other value is the clause.
fn thread_limit(region: &TargetRegion) -> Option<Derived> {
    match region.request.clauses.thread_limit {
        Some(limit) => Some(Derived::new(limit, "from --thread-limit")),
        None => (region.stated(|image| image.max_threads))
            .filter(|&limit| limit != region.default_threads().value)
            .map(|limit| Derived::new(limit, "from the image's thread_limit clause")),
    }
}

fn thread_count(region: &TargetRegion) -> Result<Derived> {
    let (kernel, warp) = (region.kernel, u64::from(region.warp_size));
    let mut threads = match thread_limit(region) {
        Some(limit) if kernel.mode == ExecutionMode::Bare => return Ok(limit),
        Some(mut limit) => {
            if kernel.mode == ExecutionMode::Generic {
                let reason = "with a warp for the generic mode's main thread";
                limit.change(limit.value + warp, reason);
            }
            limit
        }
        None => {
            let mut default = region.default_threads();
            let minimum = region.stated(|image| image.min_threads).unwrap_or(0);
            default.change(default.value.max(minimum), "by the image's minimum");
            // ROCm's figure for a generic-SPMD kernel counts a main thread that it no longer has.
            if let Some(size) = kernel.team_size
                && kernel.mode != ExecutionMode::GenericSpmd
            {
                default.change(size.into(), "by the image's team size");
            }
            default
        }
    };
    let maximum = region.stated(|image| image.max_threads);
    threads.cap(maximum, "the image's maximum");
    threads.cap(kernel.team_size, "the image's team size");
    threads.cap(
        Some(region.max_threads),
        "the kernel's maximum on this device",
    );
    region.cap_by_variable(&mut threads, "OMP_TEAMS_THREAD_LIMIT")?;
    if region.needs_lone_main_thread() {
        let workers = (threads.value - 1) / warp * warp;
        let reason = "to leave LLVM 13's main thread alone in its warp";
        threads.change(workers + 1, reason);
    }
    Ok(threads)
}

/// The count that the host program would pass, or `None` for a `teams` region with no clause.
fn stated_teams(region: &TargetRegion) -> Result<Option<Derived>> {
    let clauses = region.request.clauses;
    if let Some(teams) = clauses.num_teams {
        return Ok(Some(Derived::new(teams, "from --num-teams")));
    }
    let environment = region.kernel.environment.as_ref();
    let (teams, origin) = match environment.map(|image| (image.min_teams, image.max_teams)) {
        Some((1.., ..0)) => fail!(
            Refused,
            "the host program computes this region's num_teams, so the image does not hold it; add --num-teams"
        ),
        Some((_, 0)) => return Ok(None),
        Some((_, ..0 | 1)) => (1, "as the image shows a region of one team"),
        Some((_, teams)) => (teams as u64, "from the image's num_teams clause"),
        None if clauses.trip_count.is_some() => return Ok(None),
        None => (
            1,
            "as this image does not show whether the region has `teams`; --num-teams or --trip-count says so",
        ),
    };
    Ok(Some(Derived::new(teams, origin)))
}

fn team_count(region: &TargetRegion, threads: &mut Derived) -> Result<Derived> {
    let old_variable = |name| match region.has_old_amd_runtime() {
        true => region.variable(name),
        false => Ok(None),
    };
    let max_default = old_variable("OMP_MAX_TEAMS_DEFAULT")?;
    let team_limit = old_variable("OMP_TEAM_LIMIT")?;
    let mut teams = match stated_teams(region)? {
        Some(teams) if region.kernel.mode == ExecutionMode::Bare => return Ok(teams),
        Some(mut teams) => {
            teams.cap(max_default, "OMP_MAX_TEAMS_DEFAULT");
            teams
        }
        None => {
            let mut default = default_teams(region, max_default)?;
            default.cap(team_limit, "OMP_TEAM_LIMIT");
            match (region.request.clauses.trip_count, team_limit) {
                (Some(trips), None) => teams_for_loop(region, trips, &default, threads)?,
                _ => default,
            }
        }
    };
    region.cap_by_variable(&mut teams, "OMP_NUM_TEAMS")?;
    let most = region.most_reducing_teams();
    teams.cap(most, "a fault in LLVM 13's reduction across teams");
    teams.cap(Some(region.device_teams(threads.value)), "the device");
    Ok(teams)
}

fn default_teams(region: &TargetRegion, max_default: Option<u64>) -> Result<Derived> {
    let device = region.device;
    let mut default = Derived::new(device.default_teams, "by the device's default");
    let name = match region.has_old_amd_runtime() {
        true => "OMP_TARGET_TEAMS_PER_PROC",
        false => "LIBOMPTARGET_AMDGPU_TEAMS_PER_CU",
    };
    if device.vendor == Vendor::Amd
        && let Some(per_unit) = region.variable(name)?
    {
        let teams = per_unit.saturating_mul(device.compute_units.into());
        default.change(teams, &format!("by {name}"));
    }
    if let Some(teams) = max_default {
        default.change(teams, "by OMP_MAX_TEAMS_DEFAULT");
        default.cap(Some(OLD_AMD_TEAM_LIMIT), "the older runtime's limit");
    }
    Ok(default)
}

fn teams_for_loop(
    region: &TargetRegion,
    trips: u64,
    default: &Derived,
    threads: &mut Derived,
) -> Result<Derived> {
    let (mode, request) = (region.kernel.mode, region.request);
    if mode == ExecutionMode::Spmd && request.block.is_none() && thread_limit(region).is_none() {
        let minimum = region.variable("LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT")?;
        let minimum = minimum.unwrap_or(LOW_TRIP_COUNT_THREADS).min(threads.value);
        let fills_default_teams = |threads| trips >= default.value.saturating_mul(threads);
        if !fills_default_teams(threads.value) {
            let spread = match fills_default_teams(minimum) {
                true => trips.div_ceil(default.value).next_power_of_two(),
                false => minimum,
            };
            let reason = "to spread a short loop over more teams";
            threads.change(threads.value.min(spread), reason);
        }
    }
    let mut teams = match mode {
        ExecutionMode::Generic | ExecutionMode::GenericSpmd => {
            Derived::new(trips, "for an iteration a team")
        }
        _ => Derived::covering(trips, threads.value),
    };
    let reuses_teams = request
        .variables
        .switch("LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT")?;
    if reuses_teams.unwrap_or(true) && mode != ExecutionMode::Bare {
        let name = format!("the default ({})", default.steps);
        teams.cap(Some(default.value), &name);
    }
    Ok(teams)
}
