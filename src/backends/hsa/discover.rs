//! Turns the runtime's agents into [`DeviceInfo`].

use super::NAME;
use super::api::Agent;
use super::attribute::{self as at, Attribute};
use super::runtime::{PoolInfo, Runtime};
use super::topology::{self, Node};
use super::visibility;
use crate::arch::Vendor;
use crate::backends::DeviceInfo;
use serde_json::{Map, Value, json};

pub const ARCH_OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";

/// libomptarget's default.
const TEAMS_PER_COMPUTE_UNIT: u32 = 4;

/// Along each axis: what a dispatch packet's field holds.
const MAX_GRID_THREADS: u32 = u32::MAX;

/// The GPUs that the runtime offers, numbered by it.
pub fn offered(runtime: Runtime) -> Vec<(Agent, DeviceInfo)> {
    let nodes = topology::gpus();
    (runtime.agents(at::DEVICE_TYPE_GPU).into_iter().zip(0..))
        .filter_map(|(agent, index)| Some((agent, describe(runtime, agent, index, &nodes)?)))
        .collect()
}

/// Those of [`offered`] that `HIP_VISIBLE_DEVICES` leaves, renumbered.
pub fn visible(offered: &[(Agent, DeviceInfo)]) -> Vec<(Agent, DeviceInfo)> {
    let Some(list) = visibility::variable(visibility::HIP) else {
        return offered.to_vec();
    };
    let renumber = |(position, index): (usize, u32)| {
        let (agent, mut device) = offered[position].clone();
        device.index = index;
        device.id = format!("{NAME}:{index}");
        (agent, device)
    };
    let chosen = visibility::select(&list, &uuids(offered)).chosen;
    chosen.into_iter().zip(0..).map(renumber).collect()
}

pub fn uuids(devices: &[(Agent, DeviceInfo)]) -> Vec<Option<String>> {
    devices
        .iter()
        .map(|(_, device)| device.uuid.clone())
        .collect()
}

/// `None` if the agent lacks an attribute that every release of ROCr has.
fn describe(
    runtime: Runtime,
    agent: Agent,
    index: u32,
    nodes: &[Option<Node>],
) -> Option<DeviceInfo> {
    let text =
        |attribute: Attribute<Agent, at::Text>| runtime.read(agent, attribute).map(String::from);
    let arch = text(at::NAME)?;
    let pools = runtime.pools(agent);
    let shared_memory = pools
        .iter()
        .find(|pool| pool.segment == at::SEGMENT_GROUP)?
        .bytes;
    let compute_units = runtime.read(agent, at::COMPUTE_UNITS)?;
    let max_threads_per_group = runtime.read(agent, at::WORKGROUP_MAX_SIZE)?;
    let max_grid = runtime.read(agent, at::GRID_MAX_DIM)?;
    let pci_address = runtime.read(agent, at::PCI_LOCATION).map(|location| {
        topology::pci_address(runtime.read(agent, at::PCI_DOMAIN).unwrap_or(0), location)
    });
    let mut device = DeviceInfo {
        id: format!("{NAME}:{index}"),
        backend: NAME.into(),
        emulated: false,
        vendor: Vendor::Amd,
        index,
        name: text(at::PRODUCT_NAME)
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| format!("AMD {arch}")),
        target: runtime.target(agent).unwrap_or_else(|| arch.clone()),
        arch,
        pci_address,
        // The runtime gives this text for a GPU that has no UUID.
        uuid: text(at::UUID).filter(|uuid| uuid != "GPU-XX"),
        warp_size: runtime.read(agent, at::WAVEFRONT_SIZE)?,
        compute_units,
        max_warps_per_unit: runtime.read(agent, at::MAX_WAVES_PER_CU),
        max_threads_per_group,
        max_block: runtime.read(agent, at::WORKGROUP_MAX_DIM)?.map(u32::from),
        max_grid,
        max_grid_threads: Some([MAX_GRID_THREADS; 3]),
        max_teams: max_grid[0].min(MAX_GRID_THREADS.checked_div(max_threads_per_group)?),
        default_teams: compute_units * TEAMS_PER_COMPUTE_UNIT,
        shared_memory_per_group: shared_memory,
        shared_memory_per_group_default: shared_memory,
        global_memory: runtime
            .pool(agent, at::POOL_COARSE_GRAINED)
            .map(|pool| pool.bytes),
        timer_hz: runtime
            .read(agent, at::WALL_CLOCK_HZ)
            .filter(|&hertz| hertz > 0),
        // A grid-wide barrier needs a synchronisation block that only HIP's runtime sets up.
        cooperative_launch: false,
        cluster_launch: false,
        details: Map::new(),
    };
    device.details = details(runtime, agent, &device, &pools, nodes);
    Some(device)
}

fn details(
    runtime: Runtime,
    agent: Agent,
    device: &DeviceInfo,
    pools: &[PoolInfo],
    nodes: &[Option<Node>],
) -> Map<String, Value> {
    // The driver reports what it does not know as 0.
    let number = |attribute| {
        runtime
            .read::<_, u32>(agent, attribute)
            .filter(|&value| value > 0)
    };
    let caches = runtime.read(agent, at::CACHE_SIZES).unwrap_or_default();
    let cache = |level: usize| Some(caches[level - 1]).filter(|&bytes| bytes > 0);
    // The runtime renumbers nodes around those it may not open, so the address is the only link.
    let node = nodes.iter().enumerate().find_map(|(position, node)| {
        let node = node.as_ref()?;
        (Some(&node.pci_address) == device.pci_address.as_ref()).then_some((position, node))
    });
    let hardware_arch = node.and_then(|(_, node)| node.arch.as_deref());
    // RDNA, whose waves are natively 32 wide, pairs its compute units. HIP counts the pairs.
    let workgroup_processors = (device.warp_size == 32).then_some(device.compute_units / 2);
    let driver_version = std::fs::read_to_string("/sys/module/amdgpu/version").ok();
    let details = json!({
        "hardware_arch": hardware_arch,
        "arch_override": arch_override(hardware_arch, &device.arch),
        "rocr_index": device.index,
        "physical_index": node.map(|(position, _)| position),
        "chip_id": number(at::CHIP_ID).map(|id| format!("{id:#06x}")),
        "workgroup_processors": workgroup_processors,
        "simds_per_unit": number(at::SIMDS_PER_CU),
        "chiplets": number(at::CHIPLETS),
        "max_threads_per_unit": device.max_warps_per_unit.map(|warps| warps * device.warp_size),
        "clock_mhz": number(at::CLOCK_MHZ),
        "memory_clock_mhz": number(at::MEMORY_CLOCK_MHZ),
        "memory_bus_bits": number(at::MEMORY_WIDTH),
        "l1_cache_bytes": cache(1),
        "l2_cache_bytes": cache(2),
        "l3_cache_bytes": cache(3),
        "cache_line_bytes": number(at::CACHE_LINE_SIZE),
        "pools": Value::from_iter(pools.iter().map(describe_pool)),
        "firmware_version": number(at::FIRMWARE_VERSION),
        "driver_version": driver_version.as_deref().map(str::trim),
        "runtime_library": runtime.api.path().map(|path| path.display().to_string()),
    });
    serde_json::from_value(details).expect("it is an object")
}

/// The settings, as `NAME=VALUE`, that make a GPU claim to be what it is not. Newer runtimes also
/// take one variable per node, with the node's number after the name.
fn arch_override(hardware_arch: Option<&str>, reported_arch: &str) -> Option<String> {
    let settings: Vec<_> = std::env::vars_os()
        .map(|(name, value)| format!("{}={}", name.display(), value.display()))
        .filter(|setting| setting.starts_with(ARCH_OVERRIDE))
        .collect();
    (!settings.is_empty() && hardware_arch != Some(reported_arch)).then(|| settings.join(" "))
}

fn describe_pool(pool: &PoolInfo) -> Value {
    let kind = match pool.flags {
        _ if pool.segment == at::SEGMENT_GROUP => "group",
        flags if flags & at::POOL_COARSE_GRAINED != 0 => "coarse-grained",
        flags if flags & at::POOL_EXTENDED_FINE_GRAINED != 0 => "extended-fine-grained",
        flags if flags & at::POOL_FINE_GRAINED != 0 => "fine-grained",
        _ => "other",
    };
    json!({ "kind": kind, "size_bytes": pool.bytes })
}
