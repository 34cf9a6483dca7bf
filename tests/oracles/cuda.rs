//! CUDA programs from two compilers, held to a GPU's answers, and the scenarios that `tests/gpu` runs on a GPU.

use crate::scenarios::{self, Rig};
use crate::support;
use crate::tools::{CLANG, HAVE_LLVM, KERNELS, cached, none_of, output, trial};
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
    for (name, test) in [
        (
            "instructions_need_what_ptxas_asks",
            check_needs as fn() -> _,
        ),
        ("a_program_in_parts_is_linked", check_parts),
    ] {
        let name = format!("cuda::{name}");
        trials.push(trial(name, "cuda-toolkit", TOOLKIT.is_some(), test));
    }
    trials
}

fn check_needs() -> Result<(), String> {
    let listed = output(Command::new("python3").args(["-B", "tests/oracles/ptx/needs.py"]))?;
    let listed = String::from_utf8(listed).unwrap();
    assert!(listed.lines().count() > 5000);
    none_of(listed.lines().filter_map(|line| {
        let (spelling, theirs) = line.split_once(' ').unwrap();
        let ([major, minor], sm) = offload::internals::ptx::oldest_with(spelling);
        // ptxas does not say that sm_89 has these too, from PTX 8.1 on.
        let is_fp8 = spelling.starts_with("cvt") && spelling.contains("x2") && sm == 89;
        let ours = format!("{major} {minor} {}", if is_fp8 { 90 } else { sm });
        (ours != theirs).then(|| format!("{spelling} needs {ours}, and for ptxas {theirs}"))
    }))
}

/// The expected values are worked out from the sources. The second file is built for an older processor.
fn check_parts() -> Result<(), String> {
    let path = |name: &str| format!("{KERNELS}/cuda/parts/{name}");
    let sources = ["first.cu", "second.cu", "shared.h"].map(|it| fs::read(path(it)).unwrap());
    let nvcc = |flags: &str, inputs: &[&Path], extension| {
        cached((&sources, flags, inputs), extension, |made| {
            let mut command = Command::new("nvcc");
            command.args(flags.split(' ')).args(inputs);
            output(command.arg("-o").arg(made)).map(drop)
        })
    };
    let object = |name, flags| nvcc(flags, &[Path::new(&path(name))], "o");
    let first = object("first.cu", "-dc -lineinfo -arch=sm_86")?;
    let second = object("second.cu", "-dc -lineinfo -arch=sm_80")?;
    let program = nvcc("-arch=sm_86 -cudart=shared", &[&first, &second], "out")?;
    let archive = nvcc("-lib", &[&first, &second], "a")?;
    let run = |file: &Path, words: &str| {
        support::run(&format!(
            "offload-run {} -d emu --block 1 {words}",
            file.display()
        ))
    };
    for file in [&program, &archive] {
        run(
            file,
            "-k gather out:5xi32 --check --expect out=13,140,35,4,41",
        )
        .exits(0)
        .reports("first\nsecond\n");
    }
    run(&program, "-k hidden(int*) out:1xi32 --expect out=100").exits(0);
    run(&program, "-k gather out:4xi32")
        .exits(4)
        .says("second.cu:21");
    run(&first, "-k gather out:5xi32")
        .exits(2)
        .says("weigh(int)");
    Ok(())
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
