//! The GPUs that the kernel driver knows, read from sysfs without the runtime's filters.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub const KFD: &str = "/dev/kfd";
const NODES: &str = "/sys/devices/virtual/kfd/kfd/topology/nodes";

pub struct Node {
    pub pci_address: String,
    /// What the silicon is, whatever `HSA_OVERRIDE_GFX_VERSION` says. Kernels before 5.15 omit it.
    pub arch: Option<String>,
    pub render_node: PathBuf,
}

/// One entry per GPU, in the driver's order. An entry is `None` when the device cgroup denies this
/// process that GPU, which also closes its files in sysfs.
pub fn gpus() -> Vec<Option<Node>> {
    (0..)
        .map(|number| fs::read_to_string(format!("{NODES}/{number}/properties")))
        .map_while(|properties| match properties {
            Ok(text) => Some(Node::parse(&text).map(Some)),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Some(Some(None)),
            Err(_) => None,
        })
        .flatten()
        .collect()
}

/// False when the driver is not loaded, and in sandboxes that leave sysfs out.
pub fn is_visible() -> bool {
    Path::new(NODES).exists()
}

impl Node {
    /// `None` for a CPU.
    fn parse(properties: &str) -> Option<Self> {
        let values: HashMap<&str, u32> = properties
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter_map(|(name, value)| Some((name, value.trim().parse().ok()?)))
            .collect();
        let value = |name| values.get(name).copied().unwrap_or(0);
        let version = value("gfx_target_version");
        let (major, minor, step) = (version / 10000, version / 100 % 100, version % 100);
        (value("simd_count") > 0).then(|| Self {
            pci_address: pci_address(value("domain"), value("location_id")),
            arch: (version > 0).then(|| format!("gfx{major}{minor:x}{step:x}")),
            render_node: format!("/dev/dri/renderD{}", value("drm_render_minor")).into(),
        })
    }
}

/// `location` has the bus, device and function in bits 15:8, 7:3 and 2:0.
pub fn pci_address(domain: u32, location: u32) -> String {
    let (bus, device, function) = (location >> 8 & 0xff, location >> 3 & 0x1f, location & 7);
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_gives_its_address_and_a_hexadecimal_stepping() {
        let text = "simd_count 416\ngfx_target_version 90010\ndomain 1\nlocation_id 49417\n\
                    drm_render_minor 129\nunique_id 18446744073709551615\n";
        let node = Node::parse(text).unwrap();
        assert_eq!(node.pci_address, "0001:c1:01.1");
        assert_eq!(node.arch.as_deref(), Some("gfx90a"));
        assert_eq!(node.render_node, Path::new("/dev/dri/renderD129"));
        assert!(Node::parse("cpu_cores_count 64\nsimd_count 0\n").is_none());
    }
}
