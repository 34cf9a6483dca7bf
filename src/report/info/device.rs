//! A device's fields as text.

use crate::backends::DeviceInfo;
use crate::report::{Console, table};
use crate::text::{binary_size, printable};
use serde_json::Value;

pub fn describe(device: &DeviceInfo, console: &Console) -> String {
    // Naming every field makes a new one break the build until it is shown.
    let DeviceInfo {
        id,
        backend: _,
        emulated,
        vendor: _,
        index,
        name,
        arch,
        target,
        pci_address,
        uuid,
        warp_size,
        compute_units,
        max_warps_per_unit,
        max_threads_per_group,
        max_block,
        max_grid,
        max_grid_threads,
        max_teams,
        default_teams,
        shared_memory_per_group,
        shared_memory_per_group_default,
        global_memory,
        timer_hz,
        cooperative_launch,
        cluster_launch,
        details,
    } = device;
    let known = |text: Option<String>| text.unwrap_or_else(|| "unknown".into());
    let axes = |[x, y, z]: [u32; 3]| format!("{x} x {y} x {z}");
    let rows = [
        ("arch", arch_with_override(arch, device)),
        ("target", target.clone()),
        ("warp size", warp_size.to_string()),
        ("max teams", max_teams.to_string()),
        ("default teams (OpenMP)", default_teams.to_string()),
        (
            "shared memory per group (on-chip)",
            size(*shared_memory_per_group),
        ),
        (
            "  without opting in",
            size(*shared_memory_per_group_default),
        ),
        ("compute units", compute_units.to_string()),
        (
            "max warps per unit",
            known(max_warps_per_unit.map(|warps| warps.to_string())),
        ),
        ("max threads per group", max_threads_per_group.to_string()),
        ("max block, in threads", axes(*max_block)),
        (
            if max_grid_threads.is_some() {
                "max grid, in groups of one thread"
            } else {
                "max grid, in groups"
            },
            axes(*max_grid),
        ),
        (
            "max grid, in threads",
            max_grid_threads.map_or("no separate limit".into(), axes),
        ),
        ("global memory", known(global_memory.map(size))),
        ("timer", known(timer_hz.map(|hertz| format!("{hertz} Hz")))),
        ("cooperative launch", yes_or_no(*cooperative_launch)),
        ("cluster launch", yes_or_no(*cluster_launch)),
        ("runtime index", index.to_string()),
        ("PCI address", known(pci_address.clone())),
        ("UUID", known(uuid.clone())),
    ];
    // What a vendor does not say of this device would only lengthen the table.
    let details = details.iter().filter(|(_, value)| !value.is_null());
    let mut table = table(console);
    for (label, value) in (rows.into_iter().map(|(label, value)| (label.into(), value)))
        .chain(details.map(|(key, value)| detail(key, value)))
    {
        table.add_row([printable(&label), printable(&value)]);
    }
    let source = if *emulated {
        "the built-in table"
    } else {
        "the driver"
    };
    format!("{id}  {name}; limits from {source}\n{table}")
}

fn arch_with_override(arch: &str, device: &DeviceInfo) -> String {
    let text = |key| device.details.get(key).and_then(Value::as_str);
    match (text("arch_override"), text("hardware_arch")) {
        (Some(_), Some(hardware)) => format!("{arch} by override, really {hardware}"),
        _ => arch.into(),
    }
}

fn size(bytes: u64) -> String {
    if bytes < 1024 {
        return binary_size(bytes);
    }
    format!("{bytes} bytes ({})", binary_size(bytes))
}

fn yes_or_no(flag: bool) -> String {
    if flag { "yes" } else { "no" }.into()
}

/// A label and a value for one of a vendor's own facts, whose key ends in its unit.
fn detail(key: &str, value: &Value) -> (String, String) {
    type Format = fn(u64) -> String;
    const UNITS: [(&str, Format); 4] = [
        ("_bytes", size),
        ("_bytes_per_second", |rate| {
            format!("{:.0} GB/s", rate as f64 / 1e9)
        }),
        ("_mhz", |rate| format!("{rate} MHz")),
        ("_bits", |bits| format!("{bits} bits")),
    ];
    let with_unit = UNITS
        .iter()
        .find_map(|(unit, format)| Some((key.strip_suffix(unit)?, format(value.as_u64()?))));
    let (name, text) = with_unit.unwrap_or_else(|| (key, plain(value)));
    (name.replace('_', " "), text)
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(flag) => yes_or_no(*flag),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join("\n"),
        Value::Object(fields) => {
            let values: Vec<_> = fields
                .iter()
                .map(|(key, value)| detail(key, value).1)
                .collect();
            values.join(", ")
        }
        other => other.to_string(),
    }
}

/// A value with no quotes or brackets, as the flags that take such values spell it.
pub fn bare(value: &Value) -> String {
    match value {
        Value::String(text) => text.replace('\n', " "),
        Value::Array(items) if items.iter().all(Value::is_number) => {
            items.iter().map(bare).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    }
}
