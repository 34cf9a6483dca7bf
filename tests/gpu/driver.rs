//! Tests that need only the driver and committed images.

use crate::named;
use crate::scenarios::bench::{
    a_baseline_gates_a_slowdown, each_side_is_timed_with_its_own_geometry,
};
use crate::scenarios::openmp::run_folder;
use crate::scenarios::{Named, Rig};
use crate::support::{command, finish, run};
use serde_json::json;
use std::process::Command;

pub const ANY_GPU: Named = named![
    info_agrees_with_nvidia_smi,
    doctor_launches_its_test_kernel,
    a_hidden_gpu_is_explained,
    a_jit_failure_shows_the_drivers_log,
    a_buffer_beyond_the_gpus_memory_is_refused,
    bench_checks_first_and_restores_its_inputs,
    a_timed_sweep_marks_its_best_row,
    points_that_take_turns_each_start_from_their_own_inputs,
    points_checked_before_a_fault_are_still_timed,
    a_point_that_leaves_poison_is_not_ranked,
    this_driver_gives_guard_pages,
    each_side_is_timed_with_its_own_geometry,
    a_baseline_gates_a_slowdown,
];

pub const SM_90: Named = named![
    the_example_runs_with_no_device_named,
    openmp_samples_give_their_results,
    geometry_is_libomptargets,
    one_program_agrees_across_vendors,
    the_emulator_has_this_gpus_limits_and_results,
];

fn info_agrees_with_nvidia_smi(rig: &Rig) {
    let device = &run("offload-info -d cuda:0 --json").exits(0).valid("info")["devices"][0];
    let uuid = device["uuid"].as_str().unwrap();
    let query = [
        "-i",
        uuid,
        "--format=csv,noheader",
        "--query-gpu=name,pci.bus_id,compute_cap",
    ];
    let answer = finish(Command::new("nvidia-smi").args(query))
        .exits(0)
        .stdout;
    let [name, address, capability] = answer.trim().split(", ").collect::<Vec<_>>()[..] else {
        panic!("{answer}");
    };
    assert_eq!(device["name"], name);
    assert_eq!(
        device["arch"],
        format!("sm_{}", capability.replace('.', ""))
    );
    assert_eq!(
        (
            rig.field("warp_size"),
            rig.field("shared_memory_per_group_default")
        ),
        (32, 49152)
    );
    for selector in [uuid, address] {
        Rig::new(selector, "ptx")
            .kernel("increment y:1xi32=1 --block 1 --expect y=2")
            .exits(0);
    }
}

fn doctor_launches_its_test_kernel(_: &Rig) {
    run("offload doctor --json")
        .exits(0)
        .says("cuda:0")
        .valid("doctor");
}

fn a_hidden_gpu_is_explained(_: &Rig) {
    let mut hidden = command("offload-run examples/saxpy.ptx i32=0 f32=0 null null");
    finish(hidden.env("CUDA_VISIBLE_DEVICES", ""))
        .exits(3)
        .says("CUDA_VISIBLE_DEVICES");
}

fn a_jit_failure_shows_the_drivers_log(rig: &Rig) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        std::fs::read_to_string("examples/saxpy.ptx")
            .unwrap()
            .replace("ret;", "frobnicate;"),
    )
    .unwrap();
    rig.run(&format!("{} i32=0 f32=0 null null", file.path().display()))
        .exits(2)
        .says("frobnicate");
}

fn a_buffer_beyond_the_gpus_memory_is_refused(rig: &Rig) {
    rig.kernel("increment 1000000000000xi32 --grid 1")
        .exits(2)
        .reports("arg0 needs 3.6 TiB");
}

const BENCH: &str = "offload bench tests/fixtures/launch/kernels.ptx -k";

fn bench_checks_first_and_restores_its_inputs(_: &Rig) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let line = format!("{BENCH} increment y:1xi32=6 --block 1 --samples 100 --bytes 8 --json");
    let report = run(&format!(
        "{line} --expect y=7 --save y={}",
        file.path().display()
    ))
    .exits(0)
    .valid("run");
    assert_eq!(std::fs::read(&file).unwrap(), 7i32.to_le_bytes());
    assert_eq!(
        (&report["timing"]["samples"], &report["timing"]["cache"]),
        (&json!(100), &json!("cold"))
    );
    assert!(report["timing"]["bytes_per_second"].as_f64().unwrap() > 0.0);
    assert_eq!(
        run(&format!("{line} --expect y=8")).exits(1).valid("run")["timing"],
        json!(null)
    );
    // This kernel faults if it ever sees what an earlier launch wrote.
    run(&format!("{BENCH} only_once 1xi32=0 --block 1 --cache warm"))
        .exits(0)
        .says("warm cache");
}

fn a_timed_sweep_marks_its_best_row(_: &Rig) {
    let line = format!("{BENCH} misbehave out:1xi32 i32={{MODE}} --sweep MODE=2,7 --timeout 5");
    assert_eq!(
        run(&format!("{line} --json")).exits(4).valid("run")["best"],
        1
    );
    let csv = run(&format!("{line} --csv")).exits(4).stdout;
    let rows: Vec<_> = csv.lines().collect();
    assert!(
        rows[0].starts_with("MODE,status,")
            && rows[1].starts_with("2,fault,")
            && rows[2].ends_with(",true"),
        "{csv}"
    );
}

fn points_that_take_turns_each_start_from_their_own_inputs(_: &Rig) {
    // This kernel faults if it ever sees what an earlier launch wrote.
    let line = format!(
        "{BENCH} only_once {{N}}xi32=0 --block 1 --seed {{S}} --sweep N=1,2 --sweep S=0,0,1 --samples 20 --json"
    );
    let report = run(&line).exits(0).valid("run");
    let counts: Vec<_> = report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| &row["timing"]["samples"])
        .collect();
    assert_eq!(counts, [20; 6]);
}

fn points_checked_before_a_fault_are_still_timed(_: &Rig) {
    let line = format!(
        "{BENCH} misbehave out:1xi32 i32={{M}} --expect out={{M}} --sweep M=7,2,8,1,9 --timeout 1 --samples 9 --json"
    );
    let report = run(&line).exits(124).valid("run");
    let counts: Vec<_> = report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["timing"]["samples"].as_u64())
        .collect();
    assert_eq!(counts, [Some(9), None, Some(9), None, Some(9)]);
}

fn a_point_that_leaves_poison_is_not_ranked(_: &Rig) {
    let line = format!(
        "{BENCH} write_range out:1048576xi32 u32=0 u32=1048576 --block 256 --grid {{G}} --sweep G=1,4096 --json"
    );
    let report = run(&line).exits(0).valid("run");
    assert_eq!((&report["best"], &report["tied"]), (&json!(1), &json!([])));
}

fn this_driver_gives_guard_pages(rig: &Rig) {
    let report = rig
        .stray("peek 1xu8 1000xu8=7 i64=0 --block 1 --json")
        .exits(0)
        .valid("run");
    assert_eq!(report["not_checked"], json!([]));
}

fn the_example_runs_with_no_device_named(_: &Rig) {
    run("offload-run examples/dynshared.cubin --dyn-shared 256 out:1xi32 --expect out=42")
        .exits(0)
        .says("cuda:0");
}

fn openmp_samples_give_their_results(rig: &Rig) {
    for folder in [
        "llvm14-sm_80",
        "llvm16-sm_90",
        "llvm19-sm_80",
        "llvm19-sm_90",
        "llvm22-sm_90",
    ] {
        run_folder(rig, folder, "");
    }
}

fn geometry_is_libomptargets(_: &Rig) {
    for (sample, words, variable, want) in NVIDIA_GEOMETRIES {
        let mut dry_run = command(&format!(
            "offload-run tests/fixtures/openmp/llvm19-sm_90/{sample}.cubin {words} --dry-run --json"
        ));
        let launch = &finish(dry_run.envs(variable.split_once('=')))
            .exits(0)
            .json()["launch"];
        assert_eq!(
            [&launch["grid"][0], &launch["block"][0]],
            want,
            "{variable} {sample} {words}"
        );
    }
}

fn one_program_agrees_across_vendors(_: &Rig) {
    let arguments = "i32=4096 f32=0.3 4096xf32=normal 4096xf32=normal --grid 32 --block 128";
    run(&format!(
        "offload-run examples/saxpy.ptx {arguments} --against examples/saxpy.hsaco"
    ))
    .exits(0)
    .says("emu:gfx90a");
}

fn the_emulator_has_this_gpus_limits_and_results(rig: &Rig) {
    let emulator = Rig::new("emu:sm_90", "ptx");
    let limits = "max_teams max_warps_per_unit shared_memory_per_group shared_memory_per_unit_bytes \
        shared_memory_reserved_per_group_bytes registers_per_unit max_groups_per_unit";
    for limit in limits.split(' ') {
        assert_eq!(emulator.field(limit), rig.field(limit), "{limit}");
    }
    let saxpy = "examples/saxpy.ptx i32=4096 f32=0.3 4096xf32=normal 4096xf32=normal --grid 32";
    emulator
        .run(&format!("{saxpy} --check --against cuda:0"))
        .exits(0)
        .says("cuda:0");
    rig.run(&format!("{saxpy} --against emu"))
        .exits(0)
        .says("emu:sm_60");
}

/// libomptarget 19's own choices on an NVIDIA GPU, seen in its calls to the driver: the sample, its
/// words, a variable, and the teams and threads.
const NVIDIA_GEOMETRIES: [(&str, &str, &str, [u64; 2]); 10] = [
    (
        "saxpy",
        "i32=1 1xf32 f32=1 1xf32 --trip-count 1000",
        "",
        [32, 32],
    ),
    (
        "saxpy",
        "i32=1 1xf32 f32=1 1xf32 --trip-count 200000",
        "",
        [3125, 64],
    ),
    (
        "saxpy",
        "i32=1 1xf32 f32=1 1xf32 --trip-count 10000000",
        "",
        [3200, 128],
    ),
    ("info", "6xi32", "", [3200, 128]),
    ("generic", "4xi32", "", [3200, 128]),
    ("info", "6xi32", "OMP_NUM_TEAMS=5000", [3200, 128]),
    ("heap", "1xi32", "", [1, 128]),
    ("clauses", "2xi32", "OMP_NUM_TEAMS=2", [2, 96]),
    (
        "saxpy",
        "i32=1 1xf32 f32=1 1xf32 --trip-count 1000",
        "OMP_NUM_TEAMS=7",
        [7, 32],
    ),
    (
        "saxpy",
        "i32=1 1xf32 f32=1 1xf32 --trip-count 1000",
        "OMP_TEAM_LIMIT=7",
        [32, 32],
    ),
];
