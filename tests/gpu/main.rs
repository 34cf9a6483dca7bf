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

/// It is not imported, which takes seconds for some.
fn has_module(name: &str) -> bool {
    let script = format!("import importlib.util as u; assert u.find_spec('{name}')");
    succeeds("python3", &["-c", &script])
}

fn main() -> ExitCode {
    let arch = support::run("offload-info -d cuda:0 --get arch");
    let has_gpu = arch.code == Some(0);
    let is_sm_90 = arch.stdout.trim() == "sm_90";
    let has_nvcc = has_gpu && succeeds("nvcc", &["--version"]) && has_module("numpy");
    let has_triton = has_gpu && has_module("torch") && has_module("triton");

    // Tests start in this order, so those that wait for Python or a compiler come first.
    let mut trials = recorded::trials(has_nvcc, is_sm_90);
    for (need, present, tests) in [
        ("torch", has_triton, compiled::TRITON),
        ("nvcc", has_nvcc, compiled::NVCC),
        ("nvcc", has_nvcc && is_sm_90, compiled::NVCC_SM_90),
        ("cuda", has_gpu, scenarios::launch::ALL),
        ("cuda", has_gpu, scenarios::launch_files::ALL),
        ("cuda", has_gpu, scenarios::spoilt::ALL),
        ("cuda", has_gpu, scenarios::guards::ALL),
        ("cuda", has_gpu, scenarios::driver_calls::ALL),
        ("cuda", has_gpu, driver::ANY_GPU),
        ("sm_90", is_sm_90, driver::SM_90),
        ("sm_90", is_sm_90, scenarios::tensor_maps::ALL),
        ("sm_90", is_sm_90, scenarios::ptx_memory::ALL),
    ] {
        trials.extend(
            tests
                .iter()
                .map(|(name, test)| trial(*name, need, present, || test(&gpu()))),
        );
    }
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}
