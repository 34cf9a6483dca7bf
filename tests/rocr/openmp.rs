//! Holds `offload-run` against the real libomptarget 19, and runs the shared scenarios through HSA.

use crate::machine::Machine;
use crate::scenarios::{self, Rig};
use crate::suite::test;
use crate::support::finish;
use libtest_mimic::Trial;
use serde_json::Value;
use std::path::Path;
use std::process::Command;

/// The hidden arguments for the hostcall buffer, the heap, the dynamic shared size and the queue.
/// `offload` fills them in.
const LEFT_ZERO_BY_LIBOMPTARGET: [usize; 4] = [80, 96, 120, 200];

pub const RUNTIME_FOLDER: &str = "/usr/lib/llvm-19/lib";

/// A host program with its own arguments, the words that make `offload-run` do the same, and
/// variables for both.
const PROGRAMS: [(&str, &str, &str); 13] = [
    (
        "saxpy 1000",
        "i32=1000 1000xf32=1 f32=2 1000xf32=iota --trip-count 1000",
        "",
    ),
    (
        "saxpy 20000",
        "i32=20000 20000xf32=1 f32=2 20000xf32=iota --trip-count 20000",
        "",
    ),
    (
        "saxpy 200000",
        "i32=200000 200000xf32=1 f32=2 200000xf32=iota --trip-count 200000",
        "",
    ),
    (
        "saxpy 1000",
        "i32=1000 1000xf32=1 f32=2 1000xf32=iota --trip-count 1000",
        "OMP_NUM_TEAMS=7",
    ),
    (
        "saxpy 1000",
        "i32=1000 1000xf32=1 f32=2 1000xf32=iota --trip-count 1000",
        "OMP_TEAM_LIMIT=7 LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT=128",
    ),
    (
        "saxpy 200000",
        "i32=200000 200000xf32=1 f32=2 200000xf32=iota --trip-count 200000",
        "LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT=false",
    ),
    (
        "generic",
        "4xi32=0",
        "LIBOMPTARGET_AMDGPU_TEAMS_PER_CU=1 OMP_TEAMS_THREAD_LIMIT=192",
    ),
    ("genspmd", "4xi32=0", "OMP_NUM_TEAMS=5000"),
    ("reduce 3000", "i32=3000 1xi64=0 --trip-count 3000", ""),
    ("clauses", "2xi32", ""),
    ("clauses", "2xi32", "OMP_NUM_TEAMS=2"),
    (
        "scalars",
        "6xf64 i8=-1 i16=-2 i32=-3 i64=-4 f32=5.5 f64=6.25",
        "",
    ),
    (
        "dynshared",
        "i32=42 3xi32",
        "LIBOMPTARGET_SHARED_MEMORY_SIZE=256",
    ),
];

pub fn has_runtime() -> bool {
    Path::new(RUNTIME_FOLDER)
        .join("libomptarget.so.19.1")
        .exists()
}

pub fn trials() -> Vec<Trial> {
    let mut trials = test("openmp::packets_and_arguments_are_libomptargets")
        .needing("libomptarget", has_runtime())
        .staged(&["gfx90a"], |machine| {
            PROGRAMS
                .iter()
                .for_each(|program| compare(&machine, program))
        });
    for folder in [
        "14-gfx90a",
        "14-gfx1030",
        "15-gfx90a",
        "16-gfx90a",
        "19-gfx90a",
        "19-gfx1030",
        "19-gfx1100",
        "22-gfx90a",
    ] {
        // LLVM 22 writes code object v6.
        let samples =
            test(format!("openmp::llvm{folder}_samples")).with_images_for(&[&folder[3..]]);
        let samples = if folder.starts_with("22") {
            samples.with_recent_runtime()
        } else {
            samples
        };
        trials.extend(samples.on_each_gpu(move |machine, gpu| {
            scenarios::openmp::run_folder(&machine.rig(&gpu.id), &format!("llvm{folder}"), "")
        }));
    }
    trials.extend(
        test("openmp::llvm13-gfx906_samples").staged(&["gfx906"], |machine| {
            scenarios::openmp::run_folder(&machine.rig("hsa:0"), "llvm13-gfx906", "");
        }),
    );
    let own: scenarios::Named = crate::named![
        rocm_modes_give_their_results,
        a_region_needs_its_dynamic_size,
        a_stack_is_given_or_refused
    ];
    for (name, scenario) in own {
        let trial = test(format!("openmp::{name}"))
            .with_images_for(&["gfx90a"])
            .with_recent_runtime();
        trials.extend(trial.on_each_gpu(move |machine, gpu| scenario(&machine.rig(&gpu.id))));
    }
    let shared = [
        scenarios::launch::ALL,
        scenarios::launch_files::ALL,
        scenarios::spoilt::ALL,
    ];
    for (name, scenario) in shared.concat() {
        let shared = test(format!("launch::{name}"))
            .with_images_for(&["gfx90a"])
            .with_recent_runtime();
        trials.extend(shared.on_each_gpu(move |machine, gpu| scenario(&machine.rig(&gpu.id))));
    }
    trials
}

fn rocm_modes_give_their_results(rig: &Rig) {
    scenarios::openmp::run_specialised(rig, 19);
}

fn a_region_needs_its_dynamic_size(rig: &Rig) {
    rig.run("tests/fixtures/openmp/llvm19-gfx90a/dynshared.hsaco i32=7 out:3xi32")
        .exits(2)
        .says("--dyn-shared");
}

fn a_stack_is_given_or_refused(rig: &Rig) {
    let line = "tests/fixtures/openmp/stand-ins/hazards.hsaco -k understated out:1xi32=0 i32=100 --block 1";
    rig.run(&format!("{line} --stack 1KiB --expect out=4950"))
        .exits(0);
    rig.run(&format!("{line} --stack 128KiB"))
        .exits(2)
        .says("131056");
}

fn compare(machine: &Machine, (program, words, variables): &(&str, &str, &str)) {
    let mut host_words = program.split_whitespace();
    let file = format!(
        "tests/fixtures/openmp/llvm19-gfx90a/{}.host",
        host_words.next().unwrap()
    );
    let mut host = Command::new(&file);
    machine
        .enter(&mut host)
        .args(host_words)
        .env("OMP_TARGET_OFFLOAD", "mandatory");
    let libraries = host
        .get_envs()
        .find(|(name, _)| *name == "LD_LIBRARY_PATH")
        .and_then(|(_, value)| value)
        .unwrap();
    host.env(
        "LD_LIBRARY_PATH",
        format!("{}:{RUNTIME_FOLDER}", libraries.display()),
    );
    // Its exit code says nothing here: `clauses` fails its own check under OMP_NUM_TEAMS.
    let host = finish(
        host.envs(
            variables
                .split_whitespace()
                .map(|setting| setting.split_once('=').unwrap()),
        ),
    );
    let theirs = machine.take_dispatches();
    machine
        .run(&format!("{variables} offload-run -d hsa:0 {file} {words}"))
        .exits(0);
    let ours = machine.take_dispatches();

    assert_eq!((ours.len(), theirs.len()), (1, 1), "{host}");
    for field in [
        "setup",
        "workgroup_size",
        "grid_size",
        "group_segment_size",
        "private_segment_size",
    ] {
        assert_eq!(
            ours[0][field], theirs[0][field],
            "{field} of {variables} {program}"
        );
    }
    // The launch environment comes first; then an argument for each word before the flags.
    let arguments: Vec<_> = ["environment"]
        .into_iter()
        .chain(words.split_whitespace())
        .take_while(|word| !word.starts_with("--"))
        .collect();
    let [ours, theirs] = [&ours[0], &theirs[0]].map(kernarg_words);
    for (slot, (ours, theirs)) in ours.into_iter().zip(theirs).enumerate() {
        let is_address = arguments
            .get(slot)
            .is_some_and(|word| word.contains('x') || slot == 0)
            && theirs != u64::MAX;
        if LEFT_ZERO_BY_LIBOMPTARGET
            .iter()
            .any(|offset| slot == arguments.len() + offset / 8)
        {
            continue;
        }
        if is_address {
            assert!(![0, u64::MAX].contains(&ours), "slot {slot} of {program}");
        } else {
            assert_eq!(ours, theirs, "slot {slot} of {variables} {program}");
        }
    }
}

fn kernarg_words(dispatch: &Value) -> Vec<u64> {
    let bytes: Vec<u8> = serde_json::from_value(dispatch["kernarg"].clone()).unwrap();
    assert!(bytes.len() > 256, "the hidden arguments are missing");
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| u64::from_le_bytes(*word))
        .collect()
}
