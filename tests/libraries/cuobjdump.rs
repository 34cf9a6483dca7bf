//! Every kernel's registers and shared memory, against `cuobjdump -res-usage`.

use crate::{inspect, support};
use std::collections::HashSet;
use std::path::Path;
use std::process::Command;

pub fn agrees(library: &Path) {
    let dump = support::finish(Command::new("cuobjdump").arg("-res-usage").arg(library))
        .exits(0)
        .stdout;
    let mut theirs = HashSet::new();
    let (mut target, mut name) = ("", "");
    for line in dump.lines().map(str::trim) {
        let field = |key| {
            line.split(' ')
                .find_map(|word| word.strip_prefix(key)?.parse::<u64>().ok())
        };
        if let Some(text) = line.strip_prefix("arch = ") {
            target = text.trim_end_matches(['a', 'f']);
        } else if let Some(text) = line.strip_prefix("Function ") {
            name = text.trim_end_matches(':');
        } else if let (Some(registers), Some(shared)) = (field("REG:"), field("SHARED:")) {
            theirs.insert((target, name, registers, shared));
        }
    }
    let images = inspect(library, "");
    let cubins = images
        .iter()
        .filter(|image| image.kind == "cubin" && image.place.as_deref() != Some(".cask_resource"));
    let mut compared = 0;
    for image in cubins {
        // cuobjdump counts the driver's reserve, which linked code has from sm_90 on.
        let has_reserve = image.arch["sm_".len()..].parse::<u32>().unwrap() >= 90
            && library.extension().unwrap() != "a";
        for kernel in &image.kernels {
            let (registers, shared) = (kernel.registers.unwrap(), kernel.static_shared.unwrap());
            let is_listed = |shared| {
                theirs.contains(&(image.arch.as_str(), kernel.name.as_str(), registers, shared))
            };
            let agrees = is_listed(shared + if has_reserve { 1024 } else { 0 })
                || (shared == 0 && is_listed(0));
            assert!(
                agrees,
                "{} {}: {registers} registers, {shared} shared",
                image.target, kernel.name
            );
            compared += 1;
        }
    }
    assert!(compared > 0);
}
