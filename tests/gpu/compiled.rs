//! Kernels that nvcc and Triton compile on the spot, checked against NumPy where they compute.

use crate::named;
use crate::scenarios::{Named, Rig};
use crate::support::{Finished, command, finish};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub const NVCC: Named = named![
    a_matmul_in_a_whole_executable_matches_numpy_and_is_timed,
    printf_reaches_the_user_and_stays_out_of_json,
    a_failed_assert_is_a_trap,
    a_cub_reduction_gets_the_block_that_it_declares,
    debug_information_types_a_kernel_that_then_runs,
    a_cooperative_launch_is_refused_one_group_past_its_limit,
];

pub const NVCC_SM_90: Named = named![
    clusters_run_and_an_odd_grid_is_refused,
    a_tensor_map_gives_the_box_that_numpy_cuts
];

pub const TRITON: Named = named![
    a_triton_softmax_needs_only_the_users_arguments,
    a_kernel_is_found_in_inductors_cache,
    tritons_descriptors_are_built_on_the_host_and_on_the_device
];

/// A folder under the build's own, with NumPy's references in it.
fn prepared(name: &str, arguments: &[&str]) -> PathBuf {
    let folder = crate::support::build_dir().join("gpu-tests").join(name);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    let script = std::fs::canonicalize("tests/gpu/references.py").unwrap();
    finish(
        Command::new("python3")
            .arg(script)
            .args(arguments)
            .current_dir(&folder),
    )
    .exits(0);
    folder
}

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = prepared("nvcc", &[]);
    let flags = [
        "-O2",
        "-arch=native",
        "tests/fixtures/cuda/features.cu",
        "-o",
    ];
    finish(
        Command::new("nvcc")
            .args(flags)
            .arg(folder.join("features")),
    )
    .exits(0);
    folder
});

fn within(folder: &Path, line: &str) -> Finished {
    finish(command(line).current_dir(folder))
}

fn feature(words: &str) -> Finished {
    within(&BUILT, &format!("offload-run features -k {words}"))
}

fn a_matmul_in_a_whole_executable_matches_numpy_and_is_timed(_: &Rig) {
    let line = "offload bench features -k matmul c:384x384xf32 @a.npy @b.npy i32=384 \
     --grid 4,4 --block 32,32 --dyn-shared 72KiB";
    within(
        &BUILT,
        &format!("{line} --expect c=@product.npy --atol 1e-3 --ops 113246208"),
    )
    .exits(0)
    .says("op/s");
}

fn printf_reaches_the_user_and_stays_out_of_json(_: &Rig) {
    assert!(
        feature("greet i32=7")
            .exits(0)
            .stdout
            .contains("the kernel says 7\n")
    );
    let scripted = feature("greet i32=7 --json").exits(0);
    assert_eq!(
        (&*scripted.stderr, &scripted.valid("run")["status"]),
        ("the kernel says 7\n", &"ok".into())
    );
    let timed = within(&BUILT, "offload bench features -k greet i32=7 --samples 9").exits(0);
    let text = timed.stdout + &timed.stderr;
    assert_eq!(text.matches("the kernel says 7").count(), 1, "{text}");
}

fn a_cub_reduction_gets_the_block_that_it_declares(_: &Rig) {
    feature("block_sum 256xi32=iota sum:1xi32 --expect sum=32640").exits(0);
}

fn debug_information_types_a_kernel_that_then_runs(rig: &Rig) {
    let axpy = "tests/fixtures/types/debug.ptx -k axpy i32=4 f32=2";
    rig.run(&format!("{axpy} 4xf32=iota y:4xf32=1 --expect y=1,3,5,7"))
        .exits(0);
    rig.run(&format!("{axpy} 4xf64=iota y:4xf32=1"))
        .exits(2)
        .says("float const* `x`");
}

fn a_failed_assert_is_a_trap(_: &Rig) {
    feature("insist i32=1").exits(0);
    assert_eq!(
        feature("insist i32=2 --block 1 --json")
            .exits(4)
            .complains("value == 1")
            .valid("run")["findings"][0]["kind"],
        "trap"
    );
}

fn a_cooperative_launch_is_refused_one_group_past_its_limit(rig: &Rig) {
    let launch = |groups: u64| {
        feature(&format!(
            "grid_sync 1xi32=0 complete:1xi32=0 --cooperative --block 256 --grid {groups} \
             --expect complete={groups} --json"
        ))
    };
    let per_unit = launch(2).exits(0).json()["launch"]["occupancy"]["groups_per_unit"]
        .as_u64()
        .unwrap();
    let most = per_unit * rig.field("compute_units");
    launch(most).exits(0);
    launch(most + 1).exits(2).says(&format!("at most {most}"));
}

fn clusters_run_and_an_odd_grid_is_refused(_: &Rig) {
    feature("cluster_ranks out:4xi32 --grid 4 --cluster 2 --expect out=0,1,0,1").exits(0);
    feature("cluster_ranks out:16xi32 --cluster 16 --expect out=iota").exits(0);
    feature("cluster_ranks out:4xi32 --grid 3 --cluster 2")
        .exits(2)
        .says("whole number of clusters");
    feature("cluster_ranks out:64xi32 --cluster 64")
        .exits(2)
        .reports("cluster misconfiguration");
}

fn a_tensor_map_gives_the_box_that_numpy_cuts(_: &Rig) {
    for (kernel, count, corner, map, expected) in [
        ("value", 512, [3, 8], "a,box=16x32", "box"),
        (
            "pointer",
            512,
            [3, 8],
            "a,box=16x32,l2-promotion=256",
            "box",
        ),
        ("value", 512, [3, 8], "a,box=16x32,swizzle=128", "swizzled"),
        (
            "value",
            256,
            [3, 8],
            "a,box=16x32,element-strides=2x1",
            "stepped",
        ),
        (
            "value",
            512,
            [0, 0],
            "a+4640,shape=9x20,strides=384x1,box=16x32,fill=nan",
            "padded",
        ),
    ] {
        let [row, column] = corner;
        feature(&format!(
            "box_by_{kernel} out:{count}xf32 i32={count} i32={row} i32={column} tensormap={map} \
             --buffer a:@a.npy --block 1 --expect out=@{expected}.npy"
        ))
        .exits(0);
    }
}

fn tritons_descriptors_are_built_on_the_host_and_on_the_device(_: &Rig) {
    let folder = prepared("descriptors", &["descriptors"]);
    let tensors = "a:@a16.npy b:@b16.npy c:384x384xf32 i32=384";
    for kernel in ["on_host", "on_device"] {
        let checks = "--grid 6,6 --expect c=@product16.npy --atol 1e-3 --samples 5";
        within(
            &folder,
            &format!("offload bench cache -k {kernel} {tensors} {checks}"),
        )
        .exits(0);
    }
}

fn a_triton_softmax_needs_only_the_users_arguments(_: &Rig) {
    let folder = prepared("triton", &["triton"]);
    let entries = std::fs::read_dir(folder.join("cache")).unwrap();
    let cubin = entries
        .map(|entry| entry.unwrap().path().join("softmax.cubin"))
        .find(|path| path.exists())
        .unwrap();
    let words = format!(
        "{} out:384x384xf32 @a.npy i32=384 --grid 384",
        cubin.display()
    );
    let report = within(
        &folder,
        &format!("offload bench {words} --expect out=@softmax.npy --rtol 1e-5 --json"),
    )
    .exits(0)
    .valid("run");
    assert_eq!(report["launch"]["block"][0], 256);
    assert!(
        report["launch"]["dyn_shared"].as_u64().unwrap() > 0
            && report["timing"]["median_us"].as_f64().unwrap() > 0.0
    );
    within(&folder, &format!("offload-run {words} --block 32,32,32"))
        .exits(2)
        .says("exactly 256");
    within(&folder, &format!("offload-run {words} -k matmul"))
        .exits(2)
        .says("softmax");
    let by_name = "offload-run cache -k softmax out:384x384xf32 @a.npy --grid 384";
    within(
        &folder,
        &format!("{by_name} i32=384 --expect out=@softmax.npy --rtol 1e-5"),
    )
    .exits(0);
    within(&folder, &format!("{by_name} i32=383"))
        .exits(2)
        .says("a multiple of 16");
}

fn a_kernel_is_found_in_inductors_cache(_: &Rig) {
    let folder = prepared("inductor", &["inductor"]);
    let launch = |input: &str| {
        let words = format!("{input} out:4xf32 i32=4 --grid 1 --expect out=1,3,5,7");
        within(&folder, &format!("offload-run cache -k triton_poi {words}"))
    };
    launch("4xf32=iota").exits(0);
    launch("4xf16=iota").exits(2).says("a buffer of f16");
}
