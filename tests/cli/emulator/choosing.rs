//! When PTX goes to the emulator, and as which processor.

use crate::info::with_fake_cuda;
use crate::support::run;
use std::fs;

const SAXPY: &str =
    "examples/saxpy.ptx i32=4 f32=2 x:4xf32=iota y:4xf32=1 --block 4 --expect y=1,3,5,7";
const FORMATS: &str = "tests/fixtures/formats";

#[test]
fn an_emulated_sm_90_has_the_limits_that_an_h200_reports() {
    let gpu = with_fake_cuda("0", "offload-info -d cuda:0 --json")
        .exits(0)
        .json();
    let emulated = run("offload-info -d emu:sm_90a --json")
        .exits(0)
        .valid("info");
    let limits = "vendor arch warp_size compute_units max_warps_per_unit max_threads_per_group max_block max_grid \
        max_grid_threads max_teams default_teams shared_memory_per_group shared_memory_per_group_default timer_hz \
        cooperative_launch cluster_launch shared_memory_per_unit_bytes registers_per_group max_threads_per_unit";
    for key in limits.split(' ') {
        assert_eq!(
            emulated["emulated"][0].get(key),
            Some(&gpu["devices"][0][key]),
            "{key}"
        );
    }
    run("offload-info").exits(0).says("sm_50").says("sm_90");
}

#[test]
fn a_gpu_or_its_broken_driver_keeps_ptx_from_the_emulator() {
    // The stand-in lists GPUs and opens none. 803 is a library that does not match the kernel module.
    for mode in ["803", "999"] {
        let finished = with_fake_cuda(mode, &format!("offload-run {SAXPY}"));
        finished.exits(3).says("cuInit").says("add `-d emu`");
    }
    let finished = with_fake_cuda("0", &format!("offload-run {SAXPY}"));
    assert!(
        finished.code != Some(0) && !finished.stdout.contains("emu:"),
        "{finished}"
    );
}

#[test]
fn a_cubin_alone_is_refused_with_the_way_to_ptx() {
    let cubin = format!("{FORMATS}/kernels-sm_80.cubin");
    for device in ["emu", "emu:sm_80"] {
        let refusal = run(&format!("offload-run {cubin} -k tile 128xi32 -d {device}"));
        refusal.exits(3).says("nvcc -ptx");
        run(&format!("offload inspect {cubin} -d {device}"))
            .exits(1)
            .says("sm_80: absent")
            .says("nvcc -ptx");
    }
    run(&format!(
        "offload inspect {FORMATS}/kernels-sm_80.ptx -d emu"
    ))
    .exits(0)
    .says("emu:sm_80");
}

#[test]
fn a_refusal_of_ptx_gives_its_own_cause() {
    let newer = run(&format!(
        "offload-run {FORMATS}/zstd.fatbin -k tile 128xi32 -d emu:sm_70"
    ));
    assert!(
        !newer
            .exits(3)
            .says("older processor")
            .stderr
            .contains("nvcc -ptx")
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    let text = ".version 7.0\n.target sm_70\n.address_size 64\n.extern .func _Z3foov();\n\
        .visible .entry k() {\n call _Z3foov;\n ret;\n}\n";
    fs::write(&file, text).unwrap();
    run(&format!("offload-run {} -d emu", file.path().display()))
        .exits(2)
        .says("it calls foo()");
}

#[test]
fn the_processor_is_the_files_unless_one_is_named() {
    for (device, id) in [("emu", "emu:sm_60"), ("emu:sm_90", "emu:sm_90")] {
        let report = run(&format!("offload-run {SAXPY} -d {device} --json"))
            .exits(0)
            .valid("run");
        assert_eq!(report["device"], id);
    }
    run(&format!("offload-run {SAXPY} -d emu:sm_52"))
        .exits(3)
        .says("older processor");
    run(&format!("offload-run {SAXPY} -d emu:gfx90a"))
        .exits(3)
        .says("NVIDIA code");
}

#[test]
fn a_launch_is_held_to_the_processors_limits() {
    let launch = |words: &str| {
        run(&format!(
            "offload-run examples/saxpy.ptx i32=0 f32=0 null null {words} --timeout 5"
        ))
    };
    // An H100 has 132 multiprocessors, with 2,048 threads on each.
    launch("-d emu:sm_90 --cooperative --block 1024 --grid 265")
        .exits(2)
        .says("at most 264");
    launch("-d emu:sm_90 --block 32")
        .exits(0)
        .says("at most 50%, 32 groups per SM");
    launch("-d emu:sm_90 --cluster 32")
        .exits(2)
        .reports("more than 16");
    launch("-d emu:sm_80 --cluster 2")
        .exits(2)
        .says("sm_90 or later");
    launch("-d emu:sm_75 --dyn-shared 65537")
        .exits(2)
        .says("allows 65536");
}

#[test]
fn with_no_gpu_the_first_line_says_that_ptx_is_emulated() {
    // 100 is a driver that finds no GPU, and 34 the toolkit's stub.
    for mode in ["100", "34"] {
        let finished = with_fake_cuda(mode, &format!("offload-run {SAXPY}"));
        if std::path::Path::new("/dev/nvidiactl").exists() {
            finished.exits(3);
            continue;
        }
        let first =
            "device     emu:sm_60, the built-in emulator, because this machine has no NVIDIA GPU\n";
        assert!(finished.exits(0).stdout.starts_with(first));
    }
}

#[test]
fn a_folder_of_dumps_gives_the_file_that_has_the_kernel() {
    let dump = tempfile::tempdir().unwrap();
    for (file, name) in [
        ("saxpy.ptx", "a.ptx"),
        ("dynshared.ptx", "b.ptx"),
        ("rebuild", "notes.txt"),
    ] {
        fs::copy(format!("examples/{file}"), dump.path().join(name)).unwrap();
    }
    let words = SAXPY.replace("examples/saxpy.ptx", &dump.path().to_string_lossy());
    run(&format!("offload-run {words} -d emu -k saxpy")).exits(0);
    run(&format!("offload-run {words} -d emu"))
        .exits(2)
        .says("choose one with -k");
}

#[test]
fn ptx_is_taken_from_a_fatbin_and_from_beside_a_triton_cubin() {
    let launch = "-k dynamic data:32xi32=iota -d emu --expect data=0";
    run(&format!(
        "offload-run {FORMATS}/zstd.fatbin {launch} --block 32 --dyn-shared 128"
    ))
    .exits(0)
    .says("emu:sm_80");

    let cache = tempfile::tempdir().unwrap();
    let build = cache.path().join("HASH");
    fs::create_dir(&build).unwrap();
    let stem = build.join("dynamic");
    fs::write(
        stem.with_extension("json"),
        r#"{"name": "dynamic", "num_warps": 1, "shared": 128}"#,
    )
    .unwrap();
    for extension in ["cubin", "ptx"] {
        fs::copy(
            format!("{FORMATS}/kernels-sm_80.{extension}"),
            stem.with_extension(extension),
        )
        .unwrap();
    }
    for path in
        [cache.path(), &build, &stem.with_extension("cubin")].map(|path| path.display().to_string())
    {
        run(&format!("offload-run {path} {launch}"))
            .exits(0)
            .says("emu:sm_80");
        run(&format!("offload inspect {path} -d emu")).exits(0);
    }

    // A second build, whose code differs, is passed over only where the launch has code of its own to match.
    let tuned = cache.path().join("ANOTHER");
    fs::create_dir(&tuned).unwrap();
    fs::copy(stem.with_extension("json"), tuned.join("dynamic.json")).unwrap();
    fs::copy(format!("{FORMATS}/lz4.fatbin"), tuned.join("dynamic.cubin")).unwrap();
    let cache = cache.path().display();
    run(&format!("offload-run {cache} {launch}"))
        .exits(2)
        .says("builds; name the file");
    let own = format!("{FORMATS}/kernels-sm_80.cubin");
    run(&format!("offload-run {own} --with {cache} {launch}"))
        .exits(0)
        .says("emu:sm_80");
}
