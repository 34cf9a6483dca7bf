//! AMD occupancy, against the figure that clang prints for the same kernels.

use crate::{inspect, is_installed, support};
use libtest_mimic::Trial;
use std::collections::HashMap;
use std::process::Command;

const CLANG: &str = "clang-22";

/// One processor of each family, and RDNA in each wave size and mode.
const BUILDS: [&str; 15] = [
    "gfx700",
    "gfx803",
    "gfx906",
    "gfx908",
    "gfx90a",
    "gfx942",
    "gfx950",
    "gfx1010",
    "gfx1030",
    "gfx1030 -mcumode",
    "gfx1100",
    "gfx1100 -mwavefrontsize64",
    "gfx1102 -mwavefrontsize64 -mcumode",
    "gfx1151",
    "gfx1201",
];
const BLOCKS: [u32; 5] = [32, 128, 192, 256, 1024];

pub fn trials() -> Vec<Trial> {
    let present = is_installed(CLANG);
    let trial = |build| {
        support::trial(
            format!("clang::occupancy on {build}"),
            "clang",
            present,
            move || agrees(build),
        )
    };
    BUILDS.map(trial).into()
}

/// Kernels named `BLOCK_NUMBER`, each pressing on registers, shared memory or both.
fn source(has_accumulators: bool) -> String {
    let mut registers = vec![
        "v0", "v24", "v40", "v63", "v64", "v84", "v96", "v127", "v168", "v255", "s73", "s85", "s95",
    ];
    registers.extend(["a40", "a127"].iter().filter(|_| has_accumulators));
    let shared = [
        1, 2048, 2049, 4097, 6553, 9300, 13000, 21800, 32768, 32769, 65536,
    ];
    let pressures = registers
        .iter()
        .map(|register| (*register, 1))
        .chain(shared.map(|bytes| ("v40", bytes)));
    let mut source = String::new();
    for (number, (register, bytes)) in pressures.enumerate() {
        for block in BLOCKS {
            source += &format!(
                "__attribute__((reqd_work_group_size({block}, 1, 1))) kernel void k{block}_{number}(void) {{
                    local char tile[{bytes}];
                    __asm__ volatile(\"\" :: \"v\"(tile) : \"{register}\");
                }}\n"
            );
        }
    }
    source
}

fn agrees(build: &str) {
    let folder = tempfile::tempdir().unwrap();
    let has_accumulators = ["gfx908", "gfx90a", "gfx942", "gfx950"].contains(&build);
    std::fs::write(folder.path().join("k.cl"), source(has_accumulators)).unwrap();
    let flags = format!(
        "-target amdgcn-amd-amdhsa -nogpulib -O1 -w -c k.cl -Rpass-analysis=kernel-resource-usage -mcpu={build}"
    );
    let remarks = support::finish(
        Command::new(CLANG)
            .args(flags.split(' '))
            .current_dir(&folder),
    )
    .exits(0)
    .stderr;
    let values = |label| {
        remarks
            .split(label)
            .skip(1)
            .map(|rest: &str| rest.split(' ').next().unwrap())
    };
    let theirs: HashMap<_, _> = values("Function Name: ")
        .zip(values("Occupancy [waves/SIMD]: "))
        .collect();

    let (mut compared, mut differences) = (0, Vec::new());
    for block in BLOCKS {
        for kernel in &inspect(
            &folder.path().join("k.o"),
            &format!("-k k{block}_ --block {block}"),
        )[0]
        .kernels
        {
            let (ours, theirs) = (
                kernel.occupancy.as_ref().unwrap(),
                theirs[kernel.name.as_str()],
            );
            // clang gives a figure even where a whole group does not fit the register file.
            if ours.groups_per_unit == 0 {
                assert!(
                    theirs.parse::<u32>().unwrap() * 4 * 64 < 2 * block,
                    "{}",
                    kernel.name
                );
            } else if ours.waves_per_simd.to_string() == theirs {
                compared += 1;
            } else {
                differences.push(format!(
                    "{} with {:?} shared: {} against {theirs}",
                    kernel.name, kernel.static_shared, ours.waves_per_simd
                ));
            }
        }
    }
    assert!(
        differences.is_empty() && compared >= 100,
        "{compared} agree; these do not: {differences:#?}"
    );
}
