//! `run` and `bench` through the HSA back end.

use crate::machine::Machine;
use crate::suite::{BOTH_WAVE_SIZES, Gpu, test};
use crate::support::Finished;
use libtest_mimic::Trial;
use serde_json::json;
use std::time::{Duration, Instant};

const FIXTURES: &str = "tests/fixtures/amd";

pub fn trials() -> Vec<Trial> {
    [
        test("the_packet_has_static_plus_dynamic_bytes").on_each_gpu(shared_sizes),
        test("shared_memory_fits_to_the_byte").on_each_gpu(shared_limit),
        test("code_object_v4_sees_its_geometry")
            .on_each_gpu(|machine, gpu| geometry(machine, gpu, 4)),
        test("code_object_v5_sees_its_geometry")
            .on_each_gpu(|machine, gpu| geometry(machine, gpu, 5)),
        test("code_object_v6_sees_its_geometry")
            .with_recent_runtime()
            .on_each_gpu(|machine, gpu| geometry(machine, gpu, 6)),
        test("a_dynamic_stack_gets_room").on_each_gpu(dynamic_stack),
        test("globals_and_large_buffers_arrive").on_each_gpu(globals_and_buffers),
        test("a_static_variable_is_found").on_each_gpu(static_variable),
        test("faults_end_in_a_report").on_each_gpu(faults),
        test("a_spinning_kernel_times_out").on_machine(spin),
        test("too_large_a_buffer_is_refused").on_machine(out_of_memory),
        test("bench_reads_the_gpus_timestamps").on_machine(bench),
        test("the_packet_is_what_the_specification_asks").staged(BOTH_WAVE_SIZES, packet),
        test("an_older_drivers_queue_errors_end_in_a_report")
            .with_recent_runtime()
            .staged(&["gfx90a"], older_driver),
        test("the_target_id_must_match").staged(&["gfx90a"], target_ids),
        test("a_stripped_image_gets_advice_that_works")
            .with_recent_runtime()
            .staged(&["gfx90a"], stripped),
        test("wave64_and_generic_code_suit_rdna3").staged(&["gfx1100"], rdna3),
        #[cfg(not(feature = "hip"))]
        test("rocm7s_grid_limits_count_groups").staged(&["gfx90a"], rocm7_grid),
        test("missing_timestamps_are_no_time").staged(&["gfx90a"], untimed),
        test("mi300_is_timed_with_its_arguments_in_vram")
            .staged(&["gfx90a", "gfx942"], timed_arguments),
        test("the_first_gpu_that_fits_is_chosen").staged(BOTH_WAVE_SIZES, choice),
        test("a_broken_gpu_is_no_reason_to_emulate").staged(&["gfx90a"], broken_gpu),
        // A build with HIP is linked to the runtime, and does not start with a broken one.
        #[cfg(not(feature = "hip"))]
        test("a_broken_runtime_is_no_reason_to_emulate").staged(&["gfx90a"], broken_runtime),
        test("an_nvidia_gpu_with_no_driver_is_no_reason_to_emulate")
            .staged(&[], nvidia_without_driver),
        test("with_no_gpu_the_emulator_stands_in").staged(&[], no_gpu),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Launches a kernel of `kernels.c`, built as code object v5.
fn launch(machine: &Machine, device: &str, kernel_and_arguments: &str) -> Finished {
    machine.run(&format!(
        "offload-run {FIXTURES}/v5.bundle -d {device} -k {kernel_and_arguments}"
    ))
}

fn shared_sizes(machine: &Machine, gpu: &Gpu) {
    launch(
        machine,
        &gpu.id,
        "shared_sizes --dyn-shared 256 out:3xu32 --expect out=1280,256,42",
    )
    .exits(0);
}

fn shared_limit(machine: &Machine, gpu: &Gpu) {
    let limit = machine
        .run(&format!(
            "offload-info -d {} --get shared_memory_per_group",
            gpu.id
        ))
        .stdout;
    let limit: u32 = limit.trim().parse().unwrap();
    let asking = |bytes| {
        format!("shared_sizes --dyn-shared {bytes} out:3xu32 --expect out={limit},{bytes},42")
    };
    launch(machine, &gpu.id, &asking(limit - 1024)).exits(0);
    launch(machine, &gpu.id, &asking(limit - 1023))
        .exits(2)
        .says("1024")
        .says(&limit.to_string());
}

fn geometry(machine: &Machine, gpu: &Gpu, version: u32) {
    let image = format!("{FIXTURES}/v{version}.bundle -d {}", gpu.id);
    let shape = "--grid 5,3,2 --block 7,4,3 out:8xu32 i8=9 --expect out=7,4,3,5,3,2,3,9";
    machine
        .run(&format!("offload-run {image} -k geometry {shape}"))
        .exits(0);
}

fn dynamic_stack(machine: &Machine, gpu: &Gpu) {
    launch(
        machine,
        &gpu.id,
        "recurse --block 64 out:1xu32 u32=100 --expect out=5050",
    )
    .exits(0);
}

/// The buffer is several pieces of a transfer, and its last piece is a partial one.
fn globals_and_buffers(machine: &Machine, gpu: &Gpu) {
    let arguments = "--grid 4100 --block 256 x:1049600xu32=3 --global scale=u32=5 --expect x=15";
    launch(machine, &gpu.id, &format!("multiply {arguments}")).exits(0);
}

fn static_variable(machine: &Machine, gpu: &Gpu) {
    launch(
        machine,
        &gpu.id,
        "count --block 1 out:1xu32 --repeat 3 --expect out=8",
    )
    .exits(0);
    launch(
        machine,
        &gpu.id,
        "count --block 1 out:1xu32 --global counter=u32=20 --expect out=21",
    )
    .exits(0);
}

fn fault_kind(finished: Finished) -> String {
    let report = finished.exits(4).json();
    assert_eq!(report["status"], "fault");
    report["findings"][0]["kind"].as_str().unwrap().into()
}

fn faults(machine: &Machine, gpu: &Gpu) {
    let unmapped = launch(machine, &gpu.id, "store_at u64=0x123456000 --json");
    assert_eq!(fault_kind(unmapped), "global-out-of-bounds");
    let beyond_any_aperture = launch(machine, &gpu.id, "store_at u64=0x7700000000000000 --json");
    assert_eq!(fault_kind(beyond_any_aperture), "global-out-of-bounds");
    assert_eq!(fault_kind(launch(machine, &gpu.id, "trap --json")), "trap");
}

fn older_driver(machine: Machine) {
    machine.set("/dev/kfd", "version 11");
    assert_eq!(fault_kind(launch(&machine, "hsa:0", "trap --json")), "trap");
}

fn spin(machine: Machine) {
    let start = Instant::now();
    let report = launch(
        &machine,
        "hsa:0",
        "spin --block 64 1xu32=0 --timeout 1 --json",
    )
    .exits(124)
    .json();
    assert_eq!(report["status"], "timeout");
    // The kernel never ends, so the limit ended the run, and must not have done so early.
    assert!(start.elapsed() >= Duration::from_secs(1));
    launch(&machine, "hsa:0", "spin --block 64 1xu32=1").exits(0);
}

fn out_of_memory(machine: Machine) {
    launch(&machine, "hsa:0", "spin --block 64 1000000000000xu32").exits(2);
}

fn bench(machine: Machine) {
    let kernel = format!("{FIXTURES}/v5.bundle -d hsa:0 -k multiply --grid 4 --block 256");
    machine
        .run(&format!(
            "offload bench --samples 3 {kernel} x:1024xu32=3 --global scale=u32=5 --expect x=15"
        ))
        .exits(0);
}

fn packet(machine: Machine) {
    launch(
        &machine,
        "hsa:1",
        "shared_sizes --dyn-shared 256 --grid 3,2 --block 96 3xu32",
    )
    .exits(0);
    launch(&machine, "hsa:0", "recurse --block 64 1xu32 u32=1").exits(0);
    let [shared, stack] = &machine.take_dispatches()[..] else {
        panic!("not two dispatches");
    };
    let fields = [
        "gpu",
        "header",
        "setup",
        "workgroup_size",
        "grid_size",
        "group_segment_size",
    ];
    assert_eq!(
        json!(fields.map(|field| &shared[field])),
        json!([1, 0x1502, 2, [96, 1, 1], [288, 2, 1], 1280])
    );
    assert_eq!(shared["private_segment_size"], 0);
    assert!(stack["private_segment_size"].as_u64().unwrap() >= 16 << 10);
}

const GEOMETRY: &str = "-k geometry --block 64 out:8xu32 i8=9 --expect out=64,1,1,1,1,1,1,9";

fn target_ids(machine: Machine) {
    let run = |image: &str| machine.run(&format!("offload-run {FIXTURES}/{image} {GEOMETRY}"));
    run("gfx90a-xnack-off.hsaco").exits(0).says("hsa:0");
    run("gfx90a-xnack-on.hsaco")
        .exits(3)
        .says("xnack")
        .says("-d emu");
    run("gfx906.hsaco").exits(3).says("gfx906").says("gfx90a");
}

fn stripped(machine: Machine) {
    let run = format!("offload-run {FIXTURES}/gfx90a-stripped.hsaco {GEOMETRY}");
    machine.run(&run).exits(2).says("LOADER_USE_DYNSYM=1");
    machine.run(&format!("LOADER_USE_DYNSYM=1 {run}")).exits(0);
}

fn rdna3(machine: Machine) {
    let run = |image_and_flags: &str| {
        machine.run(&format!(
            "offload-run {FIXTURES}/{image_and_flags} {GEOMETRY}"
        ))
    };
    run("gfx1100-wave64.hsaco").exits(0).says("hsa:0");
    // The GPU suits it, and then it is up to the runtime: 6.3.3 does not know this target.
    let generic = run("gfx11-generic.hsaco");
    if generic.code != Some(0) {
        generic
            .exits(3)
            .says("does not know the image's target")
            .says("newer ROCm");
    }
}

/// The grids are too large to emulate, so the GPU only takes the packets.
#[cfg(not(feature = "hip"))]
fn rocm7_grid(machine: Machine) {
    machine.set("/dev/dri/renderD128", "lazy 1");
    let altered = |line: &str| machine.run_altered("rocm7-grid", line);
    let device = &altered("offload-info -d hsa:0 --json").exits(0).json()["devices"][0];
    assert_eq!(device["max_grid"], json!([i32::MAX, 65535, 65535]));
    assert_eq!(device["max_grid_threads"], json!([u32::MAX; 3].as_slice()));
    assert_eq!(device["max_teams"], u32::MAX / 1024);

    let run = format!("offload-run {FIXTURES}/v4.bundle -d hsa:0 -k geometry 8xu32=0 i8=9");
    for (shape, threads) in [
        ("--grid 64,4096 --block 16,16", [1024, 65536, 1]),
        ("--grid 1,1,65535 --block 1,1,64", [1, 1, 65535 * 64]),
        ("--grid 16777215 --block 256", [u32::MAX - 255, 1, 1]),
    ] {
        altered(&format!("{run} {shape}")).exits(0);
        assert_eq!(machine.take_dispatches()[0]["grid_size"], json!(threads));
    }
    altered(&format!("{run} --grid 16777216 --block 256"))
        .exits(2)
        .says("16777215");
}

fn untimed(machine: Machine) {
    machine.set("/dev/dri/renderD128", "untimed 1");
    let kernel = format!("{FIXTURES}/v4.bundle -d hsa:0 {GEOMETRY}");
    let failed = machine.run(&format!("offload bench --samples 3 --cache warm {kernel}"));
    failed.exits(3).reports("no valid timestamps");
}

fn timed_arguments(machine: Machine) {
    for (device, is_in_vram) in [("hsa:0", false), ("hsa:1", true)] {
        let kernel = format!("{FIXTURES}/v4.bundle -d {device} {GEOMETRY}");
        machine
            .run(&format!("offload bench --samples 3 --cache warm {kernel}"))
            .exits(0);
        let dispatches = machine.take_dispatches();
        let (checked, timed) = (&dispatches[0], dispatches.last().unwrap());
        assert_eq!(checked["kernarg_in_vram"], false);
        assert_eq!(timed["kernarg_in_vram"], is_in_vram);
        // The byte after the buffer's address.
        assert_eq!(timed["kernarg"][8], 9);
    }
}

fn choice(machine: Machine) {
    let gpu_used = |settings: &str, image: &str| {
        machine
            .run(&format!(
                "{settings} offload-run {FIXTURES}/{image} {GEOMETRY}"
            ))
            .exits(0);
        machine.take_dispatches()[0]["gpu"].clone()
    };
    assert_eq!(gpu_used("", "v4.bundle"), 0);
    assert_eq!(gpu_used("", "v4.bundle -d 02:00.0"), 1);
    assert_eq!(gpu_used("", "v4.bundle -d GPU-0000000000abc002"), 1);
    assert_eq!(gpu_used("HIP_VISIBLE_DEVICES=1", "v4.bundle -d hsa:0"), 1);
    assert_eq!(
        gpu_used("ROCR_VISIBLE_DEVICES=1,0", "gfx90a-xnack-off.hsaco"),
        0
    );
}

fn broken_gpu(machine: Machine) {
    machine.set("/dev/kfd", &format!("errno {}", libc::EACCES));
    let failed = machine
        .run(&format!(
            "offload-run {FIXTURES}/v4.bundle {GEOMETRY} --json"
        ))
        .exits(3);
    assert_eq!(
        failed.says("/dev/kfd").says("-d emu").json()["error"]["kind"],
        "no-device"
    );
}

fn nvidia_without_driver(machine: Machine) {
    const SAXPY: &str = "offload-run examples/saxpy.ptx i32=4 f32=2 4xf32=iota 4xf32=1";
    // An empty file is found before the system's library, and cannot be loaded. 100 is a library that finds no GPU.
    machine.set("/lib/libcuda.so.1", "");
    let machine = machine.with_fake_cuda();
    let launches = || {
        let mut no_library = machine.command(SAXPY);
        no_library.env("LD_LIBRARY_PATH", machine.file("/lib"));
        [
            crate::support::finish(&mut no_library),
            machine.run(&format!("FAKE_CUDA=100 {SAXPY}")),
        ]
    };
    for launch in launches() {
        launch.exits(0).says("this machine has no NVIDIA GPU");
    }
    machine.add_nvidia_gpu();
    for launch in launches() {
        launch.exits(3).says("cuda: ").says("add `-d emu`");
    }
}

#[cfg(not(feature = "hip"))]
fn broken_runtime(machine: Machine) {
    machine.set("/lib/libhsa-runtime64.so.1", "not a library");
    let mut run = machine.command(&format!("offload-run {FIXTURES}/v4.bundle {GEOMETRY}"));
    crate::support::finish(run.env("LD_LIBRARY_PATH", machine.file("/lib")))
        .exits(3)
        .says("cannot be loaded")
        .says("-d emu");
}

fn no_gpu(machine: Machine) {
    let text = machine
        .run(&format!("offload-run {FIXTURES}/v4.bundle {GEOMETRY}"))
        .exits(0)
        .stdout;
    let first_line = text.lines().next().unwrap();
    assert!(
        first_line.contains("emu") && first_line.contains("no AMD GPU"),
        "{text}"
    );
}
