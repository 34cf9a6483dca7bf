//! Records unmodified programs. What each launch left in the program is the reference for its replay, and the
//! program's output without the recorder is the reference for its output under it.

use crate::has_module;
use crate::support::{Finished, build_dir, command, finish, trial};
use libtest_mimic::Trial;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

const SCRIPT: &str = "tests/gpu/recorded/programs.py";

/// The need, the program in `programs.py`, and the flags.
const PYTHON: &[(&str, &str, &str)] = &[
    ("torch", "elementwise", "-k CUDAFunctor_add"),
    ("torch", "reduction", "-k reduce_kernel"),
    ("torch", "softmax", "-k softmax"),
    ("torch", "matmul", "-k nvjet -k gemm"),
    ("torch", "attention", "-k flash_fwd"),
    ("torch", "convolution", "--count 9"),
    ("torch", "fft", "--count 9"),
    ("torch", "inductor", "-k triton_poi"),
    ("torch", "training", "--nth 60 --count 40"),
    ("torch", "torch_graph", "-k sin_kernel --nth 2"),
    ("sm_90", "tma_matmul", "-k tma_product"),
    ("cupy", "cupy_kernel", "-k root_plus_one"),
    ("cupy", "worker", "-k root_plus_one"),
    ("numba", "numba_kernel", "-k triple"),
    ("jax", "jax_kernel", "-k fusion"),
    ("jax", "jax_graph", "--nth 30 --count 2"),
];

/// The program in `programs.cu`, and the flags.
const CUDA: &[(&str, &str)] = &[
    ("scale", ""),
    ("sort", "-k DeviceRadixSort --count 9"),
    ("graph", "-k scale --nth 2"),
    ("updated-graph", "--nth 5 --count 3"),
    ("variables", ""),
    ("kinds-of-memory", ""),
    ("during-capture", "-k scale"),
    ("many", "-k scale"),
];

/// The same, with the exit code and the reason that `record` gives.
const NOT_REPLAYABLE: &[(&str, &str, &[i32], &str)] = &[
    ("texture", "", &[1, 4], "texture or surface objects"),
    (
        "wait-for-host",
        "--timeout 1",
        &[124],
        "the kernel did not finish in 1 s",
    ),
    (
        "green-context",
        "",
        &[0],
        "multiprocessors, and a replay has all",
    ),
    (
        "no-opt-in",
        "",
        &[1],
        "only 49152 bytes of dynamic shared memory",
    ),
    ("fault", "", &[4], "CUDA_ERROR_ILLEGAL_ADDRESS"),
];

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = build_dir().join("gpu-tests/recorded");
    _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
});

/// nvcc links its runtime statically.
static PROGRAMS: LazyLock<String> = LazyLock::new(|| {
    let path = FOLDER.join("programs").display().to_string();
    finish(Command::new("nvcc").args([
        "-arch=native",
        "tests/gpu/recorded/programs.cu",
        "-lcuda",
        "-o",
        &path,
    ]))
    .exits(0);
    path
});

fn record(program: &[&str], name: &str, flags: &str) -> Finished {
    let run = |command: &mut Command| {
        finish(
            command
                .arg(name)
                .env("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
                // Otherwise inductor starts a Python for each core.
                .env("TORCHINDUCTOR_COMPILE_THREADS", "1"),
        )
    };
    let alone = run(Command::new(program[0]).args(&program[1..])).exits(0);
    let recorded = run(command(&format!("offload record {flags} -o"))
        .arg(FOLDER.join(name))
        .args(program));
    assert_eq!(recorded.stdout, alone.stdout, "{recorded}");
    recorded
}

fn replays(program: &[&str], name: &str, flags: &str) {
    record(program, name, flags)
        .exits(0)
        .complains("matched bit for bit");
    let report =
        finish(command("offload bench --samples 3 --json").arg(FOLDER.join(name))).exits(0);
    assert_eq!(report.json()["result_checked"], true);
}

fn a_preallocating_program_is_refused_with_its_setting() {
    // JAX's default share would leave too little for the other tests.
    let mut record = command("offload record -k fusion --max-size 256MiB -o");
    record
        .arg(FOLDER.join("refused"))
        .args(["python3", SCRIPT, "jax_kernel"]);
    record.env_remove("XLA_PYTHON_CLIENT_PREALLOCATE");
    let finished = finish(record.env("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.03")).exits(2);
    finished.complains("XLA_PYTHON_CLIENT_PREALLOCATE=false");
    assert!(!FOLDER.join("refused").exists());
}

fn a_product_that_was_there_already_is_written_again() {
    let name = "matmul_twice";
    record(&["python3", SCRIPT], name, "-k nvjet -k gemm --nth 2").exits(0);
    let (folder, copy) = (FOLDER.join(name), FOLDER.join("another-build"));
    let mut images = ["cubin", "fatbin"].map(|it| folder.join("image1").with_extension(it));
    images.sort_by_key(|path| !path.exists());
    std::fs::copy(&images[0], &copy).unwrap();
    let mut run = command("offload bench --samples 3 --json");
    let report = finish(run.arg(folder).arg("--with").arg(copy)).exits(0);
    // The product has 32 MiB, and each of its bytes was spoilt.
    let buffers = report.json()["buffers"].as_array().unwrap().clone();
    let changed = buffers.iter().map(|it| it["changed"].as_u64().unwrap());
    assert!(changed.sum::<u64>() >= 32 << 20, "{report}");
}

/// Its time is no test's business, so this asks where the memory lies.
fn pinned_memory_is_replayed_on_the_host() {
    let name = "zero-copy";
    replays(&[&PROGRAMS], name, "");
    let keys = std::fs::read_to_string(FOLDER.join(name).join("launch.toml")).unwrap();
    assert_eq!(keys.matches("host = true").count(), 1, "{keys}");
    let report = finish(command("offload run --json").arg(FOLDER.join(name))).exits(0);
    assert_eq!(report.json()["warnings"], serde_json::json!([]));
}

fn the_list_counts_the_nodes_of_graphs() {
    let listed = finish(command("offload record --list --json").args([&PROGRAMS, "graph"]))
        .exits(0)
        .json();
    let counts = listed["kernels"].as_array().unwrap().iter().map(|kernel| {
        (
            kernel["kernel"].as_str().unwrap(),
            kernel["geometries"][0]["launches_in_graphs"].as_u64(),
        )
    });
    assert_eq!(
        Vec::from_iter(counts),
        [("_Z3mixPjj", Some(6)), ("_Z5scalePj", Some(3))]
    );
}

pub fn trials(has_nvcc: bool, is_sm_90: bool) -> Vec<Trial> {
    let [torch, cupy, numba, jax] =
        ["torch", "cupy", "numba", "jax"].map(|module| has_nvcc && has_module(module));
    let has = |need| match need {
        "torch" => torch,
        "sm_90" => torch && is_sm_90 && has_module("triton"),
        "cupy" => cupy,
        "numba" => numba,
        _ => jax,
    };
    let mut trials = Vec::new();
    for &(need, name, flags) in PYTHON {
        let test = move || replays(&["python3", SCRIPT], name, flags);
        trials.push(trial(
            format!("recorded_{name}_replays_bit_for_bit"),
            need,
            has(need),
            test,
        ));
    }
    trials.push(trial(
        "recorded_product_that_was_there_already_is_written_again",
        "torch",
        torch,
        a_product_that_was_there_already_is_written_again,
    ));
    for &(name, flags) in CUDA {
        let test = move || replays(&[&PROGRAMS], name, flags);
        trials.push(trial(
            format!("recorded_{name}_replays_bit_for_bit"),
            "nvcc",
            has_nvcc,
            test,
        ));
    }
    for &(name, flags, codes, reason) in NOT_REPLAYABLE {
        let test = move || {
            let finished = record(&[&PROGRAMS], name, flags).complains(reason);
            assert!(codes.contains(&finished.code.unwrap()), "{finished}");
        };
        trials.push(trial(
            format!("recorded_{name}_says_why_it_does_not_replay"),
            "nvcc",
            has_nvcc,
            test,
        ));
    }
    let refused = a_preallocating_program_is_refused_with_its_setting;
    trials.push(trial(
        "recorded_preallocation_is_refused_with_its_setting",
        "jax",
        has("jax"),
        refused,
    ));
    trials.push(trial(
        "recorded_pinned_memory_is_replayed_on_the_host",
        "nvcc",
        has_nvcc,
        pinned_memory_is_replayed_on_the_host,
    ));
    trials.push(trial(
        "recorded_lists_count_the_nodes_of_graphs",
        "nvcc",
        has_nvcc,
        the_list_counts_the_nodes_of_graphs,
    ));
    trials
}
