//! Runs the real binaries on an NVIDIA GPU. Without one, every test shows as ignored.
//!
//! `OFFLOAD_REQUIRE` lists needs whose absence fails instead: `cuda`, `sm_90`, `nvcc`, `torch`
//! for PyTorch with Triton, `cupy`, `numba` and `jax`.

mod compiled;
mod driver;
mod recorded;
#[path = "../scenarios/mod.rs"]
mod scenarios;
#[path = "../support/mod.rs"]
mod support;

use scenarios::Rig;
use std::process::{Command, ExitCode};
use support::trial;

fn gpu() -> Rig<'static> {
    Rig::new("cuda:0", "ptx")
}

fn succeeds(program: &str, arguments: &[&str]) -> bool {
    Command::new(program)
        .args(arguments)
        .output()
        .is_ok_and(|output| output.status.success())
}

fn main() -> ExitCode {
    let arch = support::run("offload-info -d cuda:0 --get arch");
    let has_gpu = arch.code == Some(0);
    let is_sm_90 = arch.stdout.trim() == "sm_90";
    let has_nvcc =
        has_gpu && succeeds("nvcc", &["--version"]) && succeeds("python3", &["-c", "import numpy"]);
    let has_triton = has_gpu && succeeds("python3", &["-c", "import torch, triton"]);

    let mut trials = Vec::new();
    for (need, present, tests) in [
        ("cuda", has_gpu, scenarios::launch::ALL),
        ("cuda", has_gpu, scenarios::launch_files::ALL),
        ("cuda", has_gpu, scenarios::spoilt::ALL),
        ("cuda", has_gpu, scenarios::guards::ALL),
        ("cuda", has_gpu, scenarios::driver_calls::ALL),
        ("cuda", has_gpu, driver::ANY_GPU),
        ("sm_90", is_sm_90, driver::SM_90),
        ("sm_90", is_sm_90, scenarios::tensor_maps::ALL),
        ("nvcc", has_nvcc, compiled::NVCC),
        ("nvcc", has_nvcc && is_sm_90, compiled::NVCC_SM_90),
        ("torch", has_triton, compiled::TRITON),
    ] {
        trials.extend(
            tests
                .iter()
                .map(|(name, test)| trial(*name, need, present, || test(&gpu()))),
        );
    }
    trials.extend(recorded::trials(has_nvcc, is_sm_90));
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}
