//! CUDA programs from two compilers, held to a GPU's answers, and the scenarios that `tests/gpu` runs on a GPU.

use crate::scenarios::{self, Rig};
use crate::support;
use crate::tools::{CLANG, HAVE_LLVM, KERNELS, cached, output, trial};
use libtest_mimic::Trial;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

/// The folder above nvcc's.
static TOOLKIT: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folders = env::var_os("PATH")?;
    let bin = env::split_paths(&folders).find(|folder| folder.join("nvcc").is_file())?;
    Some(bin.parent()?.into())
});

/// A name, the compiler and its flags.
const BUILDS: [(&str, &str, &str); 4] = [
    ("nvcc", "nvcc", "-arch=sm_90"),
    ("nvcc_sm_75", "nvcc", "-arch=sm_75 -lineinfo"),
    ("nvcc_debug", "nvcc", "-arch=sm_80 -G"),
    ("clang", CLANG, "--offload-arch=sm_80 -O2"),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (name, test) in [
        scenarios::launch::ALL,
        scenarios::launch_files::ALL,
        scenarios::guards::ALL,
    ]
    .into_iter()
    .flatten()
    {
        // Its kernel reads the clock, which in the emulator starts anew with each launch.
        if *name == "a_run_that_differs_from_the_first_is_named" {
            continue;
        }
        let run = || test(&Rig::new("emu:sm_90", "ptx"));
        trials.push(support::trial(
            format!("cuda::scenario::{name}"),
            "",
            true,
            run,
        ));
    }
    for source in ["cub_block", "groups", "language", "maths"] {
        for (build, compiler, flags) in BUILDS {
            let is_present = TOOLKIT.is_some() && (compiler != CLANG || *HAVE_LLVM);
            let test = move || compile(source, compiler, flags).map(|ptx| check(source, &ptx));
            trials.push(trial(
                format!("cuda::{source}::{build}"),
                "cuda-toolkit",
                is_present,
                test,
            ));
        }
    }
    let blame = || compile("groups", "nvcc", "-arch=sm_75 -lineinfo").map(|ptx| check_blame(&ptx));
    trials.push(trial(
        "cuda::a_headers_fault_has_the_users_line",
        "cuda-toolkit",
        TOOLKIT.is_some(),
        blame,
    ));
    trials
}

fn check_blame(ptx: &Path) {
    let line = format!(
        "offload-run {} -d emu -k whole_grid 128xu32=0 512xu32 --block 128",
        ptx.display()
    );
    support::run(&line)
        .exits(4)
        .says("--cooperative")
        .says("called from")
        .says("groups.cu:");
}

fn compile(source: &str, compiler: &str, flags: &str) -> Result<PathBuf, String> {
    let (source, toolkit) = (
        format!("{KERNELS}/cuda/{source}.cu"),
        TOOLKIT.as_ref().unwrap(),
    );
    cached(
        (fs::read(&source).unwrap(), compiler, flags),
        "ptx",
        |path| {
            let (mut command, headers) = (Command::new(compiler), tempfile::tempdir().unwrap());
            if compiler == CLANG {
                // clang includes this header of cuRAND's whether or not it is used.
                fs::write(headers.path().join("curand_mtgp32_kernel.h"), "").unwrap();
                let include = toolkit.join("targets/x86_64-linux/include");
                command.args(["-x", "cuda", "--cuda-device-only", "-S"]);
                command.arg(format!("--cuda-path={}", toolkit.display()));
                for folder in [headers.path(), &include, &include.join("cccl")] {
                    command.arg("-I").arg(folder);
                }
            } else {
                command.arg("-ptx");
            }
            output(
                command
                    .args(flags.split(' '))
                    .args(["-w", &source, "-o"])
                    .arg(path),
            )
            .map(drop)
        },
    )
}

/// Each line of `cases.txt` has a source, a kernel, the type of its results, and any flags.
fn check(source: &str, ptx: &Path) {
    let cases = fs::read_to_string(format!("{KERNELS}/cuda/cases.txt")).unwrap();
    let cases: Vec<_> = cases
        .lines()
        .filter_map(|line| line.strip_prefix(source))
        .collect();
    assert!(!cases.is_empty());
    for case in cases {
        let [kernel, element, ref flags @ ..] = case.split_whitespace().collect::<Vec<_>>()[..]
        else {
            panic!("{case}");
        };
        // libdevice builds on approximate instructions.
        let tolerance = if element.starts_with('f') {
            "--ulp 4"
        } else {
            ""
        };
        support::run(&format!(
            "offload-run {} -k {kernel} -d emu --check in:1024xu32=uniform out:1024x{element} --grid 2 --block 128 {} \
             --expect out=@{KERNELS}/cuda/answers/{kernel}.npy {tolerance}",
            ptx.display(),
            flags.join(" ")
        ))
        .exits(0);
    }
}
