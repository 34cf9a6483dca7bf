//! `doctor` on machines that are broken in each way that it knows.

use crate::machine::Machine;
use crate::suite::{BOTH_WAVE_SIZES, test};
use libtest_mimic::Trial;
use serde_json::Value;

const KFD: &str = "/dev/kfd";
const SECOND_RENDER_NODE: &str = "/dev/dri/renderD129";

pub fn trials() -> Vec<Trial> {
    let staged = |name, body: fn(Machine)| test(name).staged(BOTH_WAVE_SIZES, body);
    [
        test("doctor_passes").on_each_gpu(|machine, gpu| {
            let report = machine
                .run(&format!("offload doctor -d {} --json", gpu.id))
                .exits(0)
                .valid("doctor");
            assert_eq!(
                [&report["devices"][0]["id"], &report["devices"][0]["test"]],
                [&gpu.id, "passed"]
            );
        }),
        staged("doctor_launches_on_every_gpu", launches_everywhere),
        staged("each_errno_of_kfd_has_its_own_finding", kfd_errors),
        staged("a_forbidden_node_names_its_real_group", forbidden_node),
        staged("render_nodes_are_checked_too", render_nodes),
        staged("a_gpu_that_hangs_or_miscomputes_fails_alone", bad_gpus),
        staged("forgotten_variables_are_pointed_out", variables),
        staged("nvidia_faults_are_found_below_its_library", nvidia_faults),
        test("a_gpu_newer_than_the_runtime_is_named").staged(BOTH_WAVE_SIZES, gpu_too_new),
        test("a_machine_with_no_gpu_fails_the_check").staged(&[], no_gpu),
    ]
    .into_iter()
    .flatten()
    .collect()
}

struct Diagnosis(Value);

/// Runs `doctor` after these settings, and checks its exit code.
#[track_caller]
fn diagnose(machine: &Machine, settings: &str, flags: &str, exit: i32) -> Diagnosis {
    Diagnosis(
        machine
            .run(&format!("{settings} offload doctor --json {flags}"))
            .exits(exit)
            .valid("doctor"),
    )
}

impl Diagnosis {
    /// The finding's severity, reason and fix, joined.
    #[track_caller]
    fn finding(&self, id: &str) -> String {
        let found = self.0["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|finding| finding["id"] == id);
        let found = found.unwrap_or_else(|| panic!("no {id} in {}", self.0));
        ["severity", "reason", "fix"]
            .map(|key| found[key].as_str().unwrap_or_default())
            .join(": ")
    }

    #[track_caller]
    fn says(&self, id: &str, text: &str) -> &Self {
        assert!(
            self.finding(id).contains(text),
            "no {text:?} in {}",
            self.finding(id)
        );
        self
    }

    fn tests(&self) -> Vec<&str> {
        self.0["devices"]
            .as_array()
            .unwrap()
            .iter()
            .map(|device| device["test"].as_str().unwrap())
            .collect()
    }
}

fn launches_everywhere(machine: Machine) {
    machine
        .run("offload doctor -d hsa")
        .exits(0)
        .says("2 devices passed the test launch");
    let mut gpus: Vec<_> = machine
        .take_dispatches()
        .iter()
        .map(|dispatch| dispatch["gpu"].as_u64())
        .collect();
    gpus.sort();
    assert_eq!(gpus, [Some(0), Some(1)]);
    diagnose(&machine, "", "-d hsa:2", 3).says("device-not-found", "hsa:2");
}

fn kfd_errors(machine: Machine) {
    for (errno, id) in [
        (libc::EACCES, "hsa-kfd-permission-denied"),
        (libc::EPERM, "hsa-kfd-blocked"),
        (libc::EINVAL, "hsa-kfd-not-initialized"),
        (libc::ENOMEM, "hsa-kfd-out-of-memory"),
    ] {
        machine.set(KFD, &format!("errno {errno}"));
        diagnose(&machine, "", "-d hsa", 3).says(id, "error: cannot open /dev/kfd");
        let info = machine.run("offload-info --json").exits(0).json();
        assert!(
            info["unavailable"]
                .as_array()
                .unwrap()
                .iter()
                .any(|why| why["id"] == id),
            "{info}"
        );
    }
    machine.remove(KFD);
    diagnose(&machine, "", "-d hsa", 3).says("hsa-kfd-missing", "--device /dev/kfd");
    machine.remove("/sys/module/amdgpu");
    machine.remove("/sys/devices/virtual/kfd");
    diagnose(&machine, "", "-d hsa", 3).says("hsa-module-not-loaded", "modprobe amdgpu");
}

fn forbidden_node(machine: Machine) {
    let advice = |gid: u32| {
        machine.set(KFD, &format!("errno {}\ngid {gid}", libc::EACCES));
        diagnose(&machine, "", "-d hsa", 3).finding("hsa-kfd-permission-denied")
    };
    let own = rustix::process::getegid().as_raw();
    assert!(!advice(own).contains("usermod"));
    assert!(advice(54321).contains("usermod -aG 54321 "));

    let joined = rustix::process::getgroups().unwrap();
    let groups = std::fs::read_to_string("/etc/group").unwrap();
    let (name, gid) = (groups.lines())
        .filter_map(|line| {
            Some((
                line.split(':').next()?,
                line.split(':').nth(2)?.parse().ok()?,
            ))
        })
        .find(|&(_, gid)| {
            gid != 0 && gid != own && joined.iter().all(|joined| joined.as_raw() != gid)
        })
        .unwrap();
    assert!(advice(gid).contains(&format!("usermod -aG {name} ")));
}

fn render_nodes(machine: Machine) {
    // A scheduler's cgroup takes one GPU away and leaves the other working.
    machine.set(SECOND_RENDER_NODE, &format!("errno {}", libc::EPERM));
    let shared = diagnose(&machine, "", "-d hsa", 0);
    assert_eq!(
        shared
            .says(
                "hsa-render-node-blocked",
                "note: cannot open /dev/dri/renderD129"
            )
            .tests(),
        ["passed"]
    );

    machine.set(
        SECOND_RENDER_NODE,
        &format!("errno {}\ngid 54321", libc::EACCES),
    );
    diagnose(&machine, "", "-d hsa", 3).says("hsa-render-node-permission-denied", "group 54321");
}

fn bad_gpus(machine: Machine) {
    machine.set(SECOND_RENDER_NODE, "lazy 1");
    let wrong = diagnose(&machine, "", "-d hsa", 1);
    assert_eq!(
        wrong.says("hsa-test-wrong-result", "256 of 256").tests(),
        ["passed", "failed"]
    );

    machine.set(SECOND_RENDER_NODE, "frozen 1");
    // The limit leaves the healthy GPU time to pass on a busy machine.
    let hung = diagnose(&machine, "", "-d hsa --timeout 15", 1);
    assert_eq!(
        hung.says("hsa-hung", "hsa_signal_wait").tests(),
        ["passed", "failed"]
    );
    assert_eq!(hung.0["findings"][0]["device"], "hsa:1");
}

fn variables(machine: Machine) {
    diagnose(
        &machine,
        "HIP_VISIBLE_DEVICES=1,2 HSA_ENABLE_INTERRUPT=0",
        "-d hsa",
        0,
    )
    .says("hsa-some-hidden", "1 of 2")
    .says("hsa-bad-visible-entry", "`2`")
    .says("hsa-interrupts-off", "warning");
    diagnose(
        &machine,
        "ROCR_VISIBLE_DEVICES=1 HIP_VISIBLE_DEVICES=1",
        "-d hsa",
        3,
    )
    .says("hsa-devices-hidden", "renumbered");
    diagnose(&machine, "HSA_OVERRIDE_GFX_VERSION=10.3.1", "-d hsa:1", 0)
        .says("hsa-arch-overridden", "HSA_OVERRIDE_GFX_VERSION=10.3.1");
    diagnose(&machine, "HSA_OVERRIDE_GFX_VERSION=gfx1030", "-d hsa", 3)
        .says("hsa-bad-arch-override", "10.3.0");
}

fn nvidia_faults(machine: Machine) {
    let machine = machine.with_fake_cuda();
    let slot = machine.add_nvidia_gpu();
    std::os::unix::fs::symlink("../nouveau", machine.file(&format!("{slot}/driver"))).unwrap();
    // The AMD GPUs go on working, so the machine is degraded and not dead.
    diagnose(&machine, "FAKE_CUDA=100", "", 1)
        .says("cuda-module-not-loaded", "modprobe nvidia")
        .says("cuda-other-driver", "nouveau");

    machine.set("/sys/module/nvidia/initstate", "live");
    machine.set(
        "/dev/nvidiactl",
        &format!("errno {}\ngid 54321", libc::EACCES),
    );
    machine.set("/dev/nvidia0", &format!("errno {}", libc::EPERM));
    diagnose(&machine, "FAKE_CUDA=100", "-d cuda", 3)
        .says("cuda-node-permission-denied", "/dev/nvidiactl")
        .says("cuda-node-blocked", "/dev/nvidia0")
        .says("cuda-uvm-not-loaded", "nvidia-modprobe");
    diagnose(&machine, "FAKE_CUDA=802", "-d cuda", 3).says("cuda-system-not-ready", "error");
}

fn gpu_too_new(machine: Machine) {
    let properties = machine.file("/sys/devices/virtual/kfd/kfd/topology/nodes/2/properties");
    let text = std::fs::read_to_string(&properties).unwrap();
    let future = text
        .replace("version 100300", "version 190000")
        .replace("device_id 29631", "device_id 1");
    std::fs::write(&properties, future).unwrap();
    let report = diagnose(&machine, "", "-d hsa", 1);
    assert_eq!(
        report
            .says("hsa-gpu-unsupported", "gfx1900 at 0000:02:00.0")
            .tests(),
        ["passed"]
    );
    // A batch system sets the variable on every job.
    diagnose(&machine, "ROCR_VISIBLE_DEVICES=0,1", "-d hsa", 1)
        .says("hsa-gpu-unsupported", "gfx1900");
    diagnose(&machine, "ROCR_VISIBLE_DEVICES=0,7", "-d hsa", 0)
        .says("hsa-bad-visible-entry", "`7`");
    machine
        .run("offload-info")
        .exits(0)
        .says("hsa:0")
        .says("does not support the gfx1900");
}

fn no_gpu(machine: Machine) {
    let machine = machine.with_fake_cuda();
    let report = diagnose(&machine, "FAKE_CUDA=100", "", 3);
    assert!(
        report
            .says("hsa-no-gpu", "note")
            .says("cuda-no-gpu", "note")
            .tests()
            .is_empty()
    );
}
