//! Records HIP and OpenMP programs, and replays them on the GPU and in the emulator.
//!
//! The expected values are worked out from the programs' sources, and each replay is also held to what the program
//! itself got.

use crate::machine::Machine;
use crate::openmp;
use crate::suite::test;
use crate::support::{Finished, build_dir, finish};
use crate::variables;
use libtest_mimic::Trial;
use serde_json::json;
use std::os::unix::fs::symlink;
use std::path::Path;

const HIP: &str = "tests/fixtures/recorded/program.host";
const PROPERTIES: &str = "/sys/devices/virtual/kfd/kfd/topology/nodes/1/properties";

pub fn trials() -> Vec<Trial> {
    type Body = fn(&Recorder);
    let of_hip: &[(&str, Body)] = &[
        ("kernels_are_listed_without_the_runtimes_own", listing),
        ("several_launches_replay_with_what_came_between", several),
        (
            "pointers_are_followed_through_structures_and_tables",
            pointers,
        ),
        (
            "variables_and_pointers_into_the_image_replay",
            device_variables,
        ),
        ("dynamic_shared_memory_is_kept", shared),
        ("host_and_managed_memory_replay", host_memory),
        ("other_streams_finish_first", streams),
        ("threads_take_turns", threads),
        ("a_child_process_is_followed", child),
        ("a_node_of_a_graph_replays", graph),
        ("a_last_group_may_be_partial", partial),
        ("printf_is_served_anew", printf),
        ("a_cooperative_launch_is_named", cooperative),
        ("a_kernel_that_waits_for_the_host_is_let_go", handshake),
        ("a_fault_leaves_the_kernels_inputs", fault),
        ("a_refusal_leaves_the_program_alone", refusal),
        ("a_full_queue_keeps_its_order", flood),
    ];
    let has_hip = ["/usr/lib/x86_64-linux-gnu", "/opt/rocm/lib"]
        .iter()
        .any(|folder| Path::new(folder).join("libamdhip64.so").exists());
    let needing = |name: &str, (need, is_present), body: Body| {
        (test(format!("record::{name}")).needing(need, is_present))
            .staged(&["gfx90a"], move |machine| body(&Recorder::new(machine)))
    };
    let omp = ("libomptarget", openmp::has_runtime());
    let mut trials = Vec::from_iter(
        (of_hip.iter()).flat_map(|&(name, body)| needing(name, ("libamdhip64", has_hip), body)),
    );
    trials.extend(needing("openmp_regions_replay", omp, regions));
    trials.extend(needing("openmp_array_sections_replay", omp, sections));
    trials.extend(needing(
        "openmp_keeps_its_device_environment",
        omp,
        environment,
    ));
    trials.extend(needing(
        "plain_hsa_and_unnamed_variables",
        ("rocr", true),
        plain,
    ));
    let recent = |name| test(format!("record::{name}")).with_recent_runtime();
    let hidden = recent("hidden_arguments_and_the_stack_are_hips").needing("libamdhip64", has_hip);
    trials.extend(hidden.staged(&["gfx90a"], |it| hidden_arguments(&Recorder::new(it))));
    let in_vram = recent("arguments_may_lie_in_device_memory");
    trials.extend(in_vram.staged(&["gfx942"], |it| arguments_in_vram(&Recorder::new(it))));
    #[cfg(feature = "hip")]
    trials.extend(needing(
        "hip_replays_or_says_why_not",
        ("rocr", true),
        through_hip,
    ));
    trials
}

struct Recorder {
    machine: Machine,
    /// The recording.
    folder: String,
}

impl Recorder {
    /// The HIP program is linked to HIP 5, and gets whichever HIP lies beside the runtime.
    fn new(mut machine: Machine) -> Self {
        let newer = machine.libraries[0].join("libamdhip64.so.6");
        if newer.exists() {
            symlink(newer, machine.file("/libamdhip64.so.5")).unwrap();
        }
        // Each of the runtime's copies keeps every compute unit busy, which takes the emulator long.
        machine.set(PROPERTIES, "simd_count 32");
        let folders = [machine.file("/"), openmp::RUNTIME_FOLDER.into()];
        machine.libraries.extend(folders);
        let folder = machine.file("/recording").display().to_string();
        Self { machine, folder }
    }

    fn record(&self, settings: &str, flags: &str, program: &str) -> Finished {
        let folder = &self.folder;
        (self.machine).run(&format!(
            "{settings} offload record -o {folder} {flags} -- {program}"
        ))
    }

    /// Records a scenario of the HIP program, which must print only this sum.
    fn matches(&self, flags: &str, scenario: &str, sum: i64) -> Finished {
        let recorded = self
            .record("", flags, &format!("{HIP} {scenario}"))
            .exits(0);
        assert_eq!(recorded.stdout, format!("sum {sum}\n"));
        recorded.complains("matched bit for bit")
    }

    fn run(&self, flags: &str) -> Finished {
        (self.machine).run(&format!("offload run {} {flags}", self.folder))
    }

    fn replays(&self, buffer: &str, values: &[i32]) {
        self.replays_on(&["hsa", "emu --check"], buffer, values);
    }

    /// On each device the buffer starts with these values, and all else is as in the program.
    fn replays_on(&self, devices: &[&str], buffer: &str, values: &[i32]) {
        let saved = self.machine.file("/saved.bin");
        let expected = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        for device in devices {
            (self.run(&format!("-d {device} --save {buffer}={}", saved.display()))).exits(0);
            assert_eq!(
                std::fs::read(&saved).unwrap()[..expected.len()],
                expected,
                "{device}"
            );
            std::fs::remove_file(&saved).unwrap();
        }
    }

    fn launch_file(&self) -> String {
        std::fs::read_to_string(format!("{}/launch.toml", self.folder)).unwrap()
    }
}

fn listing(recorder: &Recorder) {
    let line = format!("offload record --list --json -- {HIP} steps 7");
    let listed = recorder.machine.run(&line).exits(7);
    assert_eq!(listed.stderr, "sum 25132\n");
    let mut rows = Vec::new();
    for kernel in listed.json()["kernels"].as_array().unwrap() {
        let shapes = kernel["geometries"].as_array().unwrap().iter();
        rows.extend(shapes.map(|it| json!([kernel["kernel"], it["grid"][0], it["launches"]])));
    }
    assert_eq!(
        json!(rows),
        json!([["add", 2, 2], ["add", 1, 1], ["twice", 2, 1]])
    );
}

/// Every kernel works in place. Elements 4 to 7 are a copy of the last four.
fn several(recorder: &Recorder) {
    recorder.matches("--count 4", "steps", 25132);
    recorder.replays("arg0", &[110, 110, 110, 110, 360, 362, 364, 366, 128]);
    recorder.matches("-k add --nth 2", "steps", 25132);
    recorder.replays("arg0", &[10, 10, 10, 10, 260, 262, 264, 266, 28]);
}

/// The tag, the list's 123, and a lane's element of each row. The kernel also stores a pointer.
fn pointers(recorder: &Recorder) {
    recorder.matches("", "pointers", 748);
    recorder.replays("arg0_24", &[184, 186, 188, 190]);
}

/// The third call adds 9 to 5 + 3 + 6.
fn device_variables(recorder: &Recorder) {
    recorder.matches("-k tally --nth 3", "variables", 34);
    recorder.replays("arg0", &[23, 3, 7, 1]);
    // This kernel's only result is the address of a function.
    recorder.matches("-k choose", "variables", 34);
    recorder.replays("arg0", &[]);
}

fn shared(recorder: &Recorder) {
    recorder.matches("", "shared", 66016);
    let in_program = recorder.machine.take_dispatches();
    let sizes = in_program.iter().filter(|it| it["workgroup_size"][0] == 64);
    let sizes = Vec::from_iter(sizes.map(|it| &it["group_segment_size"]));
    assert!(sizes.ends_with(&[&json!(512); 2]), "{sizes:?}");
    recorder.replays("arg0", &[1063, 1062]);
}

fn host_memory(recorder: &Recorder) {
    recorder.matches("", "host", 666);
    recorder.replays("arg0", &[0, 111, 222, 333]);
}

fn streams(recorder: &Recorder) {
    recorder.matches("-k add", "streams", 1_294_304);
    let values = Vec::from_iter((1..=64).chain(10_064..10_128));
    recorder.replays("arg0", &values);
}

fn threads(recorder: &Recorder) {
    let recorded = recorder.matches("--count 20", "threads", 33920);
    assert!(!recorded.stderr.contains("note:"), "{recorded}");
    assert_eq!(recorder.launch_file().matches("[[launch]]").count(), 20);
    recorder.replays("arg0", &[]);
}

fn child(recorder: &Recorder) {
    let folder = &recorder.folder;
    let mut command =
        (recorder.machine).command(&format!("offload record -o {folder} -k mirror -- sh -c"));
    let recorded = finish(command.arg(format!("{HIP} pointers; {HIP} shared; exit 5"))).exits(5);
    assert_eq!(recorded.stdout, "sum 748\nsum 66016\n");
    recorder.replays("arg0", &[1063, 1062]);
}

/// The graph adds 1 and doubles, and is launched twice.
fn graph(recorder: &Recorder) {
    recorder.matches("-k twice --nth 2", "graph", 8448);
    recorder.replays("arg0", &[6, 10, 14]);
    recorder.matches("--count 4", "graph", 8448);
    recorder.replays("arg0", &[6, 10, 14]);
}

fn partial(recorder: &Recorder) {
    recorder.matches("", "partial", 74128);
    recorder.replays("arg0", &Vec::from_iter((1000..1066).chain(66..128)));
}

/// One whole group, of 64 by 1 by 1 threads, and 2 more threads along x. The sizes and remainders have 16 bits.
fn hidden_arguments(recorder: &Recorder) {
    recorder.matches("", "partial 1", 203_019);
    recorder.replays("arg0", &[1, 1, 1, 64 | 1 << 16, 1 | 2 << 16, 0, 5, 18]);
    let dispatches = recorder.machine.take_dispatches();
    let own = dispatches.iter().filter(|it| it["grid_size"][0] == 66);
    let stacks = Vec::from_iter(own.map(|it| &it["private_segment_size"]));
    assert_eq!(json!(stacks), json!([1024, 1024, 1024]));
}

/// On this GPU `offload bench` keeps them there for its timed launches, as HIP does.
fn arguments_in_vram(recorder: &Recorder) {
    let bench = "bench tests/fixtures/amd/v5.bundle -d hsa --samples 3 --cache warm";
    let launch = "-k multiply --block 64 x:64xu32=3 --global scale=u32=5";
    let program = format!("{} {bench} {launch}", build_dir().join("offload").display());
    recorder.record("", "--nth 3", &program).exits(0);
    assert_eq!(
        recorder.machine.take_dispatches()[2]["kernarg_in_vram"],
        true
    );
    recorder
        .run("-d emu --check --view u32 --expect arg0=15")
        .exits(0);
}

fn printf(recorder: &Recorder) {
    const GREETING: &str = "hello from the GPU, 41\n";

    let recorded = recorder.record("", "", &format!("{HIP} greet")).exits(0);
    assert_eq!(recorded.stdout, format!("{GREETING}sum 42\n"));
    recorder.replays("arg0", &[42]);
    recorder.run("-d hsa").exits(0).reports(GREETING);
}

/// As real GPUs have, this one has a cooperative queue. HIP then makes its own copies through it.
fn cooperative(recorder: &Recorder) {
    recorder.machine.set(PROPERTIES, "num_gws 64");
    let recorded = recorder.record("", "", &format!("{HIP} cooperative"));
    assert_eq!(recorded.stdout, "sum 2080\n", "{recorded}");
    recorded
        .complains("replay: FAILED")
        .complains("cooperative");
    recorder.run("-d emu --check").exits(0);
}

fn handshake(recorder: &Recorder) {
    let program = format!("{HIP} handshake");
    let waiting = recorder.record("", "--timeout 1 -k await", &program);
    assert_eq!(waiting.stdout, "sum 8\n");
    waiting
        .complains("not replayable")
        .complains("waits for the host");
    let behind = recorder.record("", "--timeout 1 -k add", &program).exits(2);
    assert_eq!(behind.stdout, "sum 8\n");
    behind.complains("the work ahead of the launch did not finish");
}

/// The runtime aborts the program, with the recorder or without.
fn fault(recorder: &Recorder) {
    let recorded = recorder.record("", "", &format!("{HIP} fault"));
    assert_eq!(recorded.code, None, "{recorded}");
    recorded.complains("the recording has no result");
    recorder.run("-d emu").exits(4).reports("0x123456000");
}

fn refusal(recorder: &Recorder) {
    let refused = recorder.record("", "--max-size 100", &format!("{HIP} steps"));
    assert_eq!(refused.stdout, "sum 25132\n");
    refused.exits(2).complains("--max-size");
    assert!(!Path::new(&recorder.folder).exists());
}

/// ROCr 5 aborts on this unless the shim keeps the queue from filling.
fn flood(recorder: &Recorder) {
    let (flags, program) = ("--nth 400 --count 2", format!("{HIP} flood 500"));
    let recorded = recorder.record("ROC_AQL_QUEUE_SIZE=64", flags, &program);
    assert_eq!(recorded.exits(0).stdout, "sum 500\n");
    recorder.replays("arg0", &[401]);
}

fn openmp_program(words: &str) -> String {
    let (name, rest) = words.split_once(' ').unwrap_or((words, ""));
    format!("tests/fixtures/openmp/llvm19-gfx90a/{name}.host {rest}")
}

/// The first parameter is the launch environment.
fn regions(recorder: &Recorder) {
    const SETTINGS: &str =
        "OMP_TARGET_OFFLOAD=mandatory OMP_NUM_TEAMS=3 LIBOMPTARGET_SHARED_MEMORY_SIZE=256";

    let floats = [1_f32, 3.0, 5.0].map(|value| value.to_bits() as i32);
    let cases: [(&str, &str, &[i32]); 9] = [
        ("saxpy 1000", "arg2", &floats),
        ("reduce 3000", "arg2", &[4_498_500, 0]),
        ("generic", "arg1", &[3, 576, 192, 3]),
        ("genspmd", "arg1", &[3, 768, 256, 3]),
        ("clauses", "arg1", &[3, 96]),
        ("scalars", "arg1", &[0, 0xbff0_0000_u32 as i32]),
        ("dynshared", "arg2", &[42, 1, 256]),
        ("ctor", "arg1", &[42]),
        ("heap", "arg1", &[7]),
    ];
    for (words, buffer, values) in cases {
        let recorded = recorder.record(SETTINGS, "--json", &openmp_program(words));
        assert_eq!(recorded.stderr.lines().count(), 1, "{recorded}");
        let summary = recorded.exits(0).json();
        // The runtime's pool has 512 MiB.
        assert!(summary["recording"]["memory_bytes"].as_u64() < Some(20_000));
        assert_eq!(summary["recording"]["launches"][0]["dyn_shared"], 256);
        recorder.replays(buffer, values);
    }
}

/// Two arrays of 4 KiB lie side by side, so the second one's pointer falls into the first, at its start, or below both.
fn sections(recorder: &Recorder) {
    let record = |first: u32| {
        let program = format!("tests/fixtures/openmp/section-gfx90a.host {first}");
        recorder
            .record("OMP_TARGET_OFFLOAD=mandatory", "", &program)
            .reports("1123")
    };
    for first in [1, 1024, 1_000_000] {
        record(first)
            .exits(0)
            .complains("8.0 KiB of device memory")
            .complains("matched bit for bit");
        recorder.run("-d emu --check").exits(0);
    }
    record(10_000_000)
        .complains("replay: FAILED")
        .complains("far below its array");
}

/// The program runs on the second of two GPUs. The emulator is the only device, and still gives 1 of 2.
fn environment(recorder: &Recorder) {
    let machine = Machine::staged(&["gfx90a", "gfx90a"], &recorder.machine.libraries[0]);
    let recorder = Recorder::new(machine);
    let settings = "OMP_DEFAULT_DEVICE=1 OMP_NUM_TEAMS=2";
    let recorded = recorder.record(settings, "", &openmp_program("info"));
    recorded.exits(0).reports("device_num=1 num_devices=2");
    let gpus = recorder.machine.take_dispatches();
    assert_eq!(
        json!(Vec::from_iter(gpus.iter().map(|it| &it["gpu"]))),
        json!([1, 1])
    );
    recorder.replays("arg1", &[1, 2, 2, 256, 256, 0]);
}

/// The program is `offload` itself, whose buffers are virtual memory on ROCr 6. The variable starts at 2.
fn plain(recorder: &Recorder) {
    let (offload, file) = (
        build_dir().join("offload"),
        recorder.machine.file("/twice.toml"),
    );
    for image in variables::IMAGES {
        let image = Path::new(image).canonicalize().unwrap();
        let launch = format!(
            "[[launch]]\nfile = {image:?}\nkernel = 'second'\nblock = 1\nargs = ['ptr=out']\n"
        );
        let text = format!("format = 1\nbuffers = ['out:1024xi32=0']\n{launch}{launch}");
        std::fs::write(&file, text).unwrap();
        let program = format!("{} run {} -d hsa", offload.display(), file.display());
        recorder.record("", "--nth 2", &program).exits(0);
        recorder.replays("arg0", &[3]);
    }
}

#[cfg(feature = "hip")]
fn through_hip(recorder: &Recorder) {
    recorder.matches("", "pointers", 748);
    recorder.replays_on(&["hip"], "arg0_24", &[184, 186, 188, 190]);
    recorder.matches("", "partial", 74128);
    recorder.run("-d hip").exits(2).reports("within a group");
    recorder.matches("-k tally", "variables", 34);
    recorder.run("-d hip").exits(2).reports("does not export");
    recorder.matches("", "shared", 66016);
    recorder
        .run("-d hip --cooperative")
        .exits(2)
        .complains("cannot make a cooperative launch");
}
