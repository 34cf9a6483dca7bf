//! Kernels that Triton compiles, against NumPy.

use crate::tools::{self, HAVE_LLVM, KERNELS};
use crate::{decoder, support};
use libtest_mimic::Trial;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The folder of the `triton` package of the first `python3` on the path, if NumPy is there too.
pub static PACKAGE: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let script =
        "from importlib.util import find_spec as f; f('numpy').origin; print(f('triton').origin)";
    let origin = tools::output(Command::new("python3").args(["-c", script])).ok()?;
    Some(
        PathBuf::from(String::from_utf8(origin).ok()?.trim())
            .parent()?
            .into(),
    )
});

const TARGETS: [(&str, u32); 6] = [
    ("gfx942", 64),
    ("gfx950", 64),
    ("gfx1170", 32),
    ("gfx1100", 32),
    ("gfx90a", 64),
    ("gfx1201", 32),
];

pub fn trials() -> Vec<Trial> {
    let trial = |(processor, wave)| {
        let name = format!("triton::{processor}");
        tools::trial(name, "triton", PACKAGE.is_some() && *HAVE_LLVM, move || {
            check(processor, wave)
        })
    };
    let parted = tools::trial(
        "triton::parted",
        "triton",
        PACKAGE.is_some(),
        a_binary_parted_from_its_files,
    );
    let prints = tools::trial(
        "triton::prints",
        "triton",
        PACKAGE.is_some(),
        prints_and_asserts,
    );
    let nvidia = ["sm_80", "sm_90a"].map(|processor| {
        let name = format!("triton::{processor}");
        tools::trial(name, "triton", PACKAGE.is_some(), move || {
            check_nvidia(processor)
        })
    });
    TARGETS
        .map(trial)
        .into_iter()
        .chain(nvidia)
        .chain([parted, prints])
        .collect()
}

fn prints_and_asserts() -> Result<(), String> {
    let script = format!("{KERNELS}/triton_prints.py");
    let source = std::fs::read_to_string(&script).unwrap();
    let line = 1 + source
        .lines()
        .position(|line| line.contains("tl.device_assert"))
        .unwrap();
    for (processor, wave) in &TARGETS[..2] {
        let image = tools::cache_dir().join(format!("triton-prints-{processor}.hsaco"));
        let mut compile = Command::new("python3");
        compile
            .args([&script, *processor, &wave.to_string()])
            .arg(&image);
        tools::output(compile.env("TRITON_CACHE_DIR", tools::cache_dir().join("triton-cache")))?;
        let launch = |limit: u32| {
            let words = format!("64xf32=iota f32={limit} null null --grid 1 --check --json");
            support::run(&format!("offload run {} -d emu {words}", image.display()))
        };
        let text = launch(64).exits(0).stderr;
        let mut lines = Vec::from_iter(text.lines());
        lines.sort();
        let expected = (0..64).map(|at| format!("pid (0, 0, 0) idx ({at:2}) x: {at}.000000"));
        assert_eq!(lines, Vec::from_iter(expected));
        let trap = &launch(41).exits(4).valid("run")["findings"][0];
        assert_eq!(trap["assertion"], "x % 100 is too large");
        assert_eq!([&trap["line"], &trap["site"]["thread"][0]], [line, 41]);
    }
    Ok(())
}

/// The arguments of `offload run`, a line for each kernel.
fn launches(processor: &str, wave: u32) -> Result<String, String> {
    let mut command = Command::new("python3");
    command
        .arg(format!("{KERNELS}/triton_kernels.py"))
        .args([processor, &wave.to_string()]);
    command.arg(tools::cache_dir().join(format!("triton-{processor}")));
    command.env("TRITON_CACHE_DIR", tools::cache_dir().join("triton-cache"));
    let launches = String::from_utf8(tools::output(&mut command)?).unwrap();
    assert!(launches.lines().count() >= 4, "too few kernels: {launches}");
    Ok(launches)
}

fn check(processor: &str, wave: u32) -> Result<(), String> {
    tools::none_of(launches(processor, wave)?.lines().filter_map(|launch| {
        let finished = support::run(&format!("offload run {launch} -d emu --check"));
        if finished.code != Some(0) {
            return Some(finished.to_string());
        }
        decoder::compare(launch.split(' ').next()?.as_ref(), processor, wave).err()
    }))
}

fn check_nvidia(processor: &str) -> Result<(), String> {
    let launches = launches(processor, 32)?;
    for launch in launches.lines() {
        support::run(&format!("offload run {launch} -d emu --check")).exits(0);
    }
    let waits = [
        ("flash", "cp.async.wait_group", "//"),
        ("flash", "wgmma.wait_group", "//"),
        ("tma", "mbarrier.try_wait", "setp.eq.u32 complete, 0, 0; //"),
        ("flash", "wgmma.fence", "//"),
        ("flash", "fence.proxy.async", "//"),
    ];
    let count = if processor == "sm_80" { 1 } else { waits.len() };
    for (kernel, wait, replacement) in &waits[..count] {
        let launch = (launches.lines()).find(|it| it.contains(&format!("/{kernel}-out.npy")));
        let (image, words) = launch.unwrap().split_once(' ').unwrap();
        let (image, folder) = (Path::new(image), tempfile::tempdir().unwrap());
        let mutant = folder.path().join(image.file_name().unwrap());
        let text = std::fs::read_to_string(image).unwrap();
        std::fs::write(&mutant, text.replace(wait, replacement)).unwrap();
        std::fs::copy(image.with_extension("json"), mutant.with_extension("json")).unwrap();
        std::fs::copy(image.with_extension("ttir"), mutant.with_extension("ttir")).unwrap();
        support::run(&format!(
            "offload run {} {words} -d emu --check",
            mutant.display()
        ))
        .exits(1)
        .reports(if wait.contains("fence") {
            wait
        } else {
            "missing-wait"
        });
    }
    Ok(())
}

/// The fixtures have no line information, which is all that shows such a binary to be Triton's.
fn a_binary_parted_from_its_files() -> Result<(), String> {
    let cache = tempfile::tempdir().unwrap();
    let mut compile = Command::new("python3");
    compile.args([
        "tests/fixtures/types/triton_kernels.py",
        "total",
        "hip",
        "gfx1100",
        "32",
    ]);
    tools::output(compile.env("TRITON_CACHE_DIR", cache.path()))?;
    let mut builds = std::fs::read_dir(cache.path()).unwrap();
    let binary =
        builds.find_map(|build| std::fs::read(build.unwrap().path().join("total.hsaco")).ok());
    let parted = tools::stored(binary.unwrap(), "hsaco");
    let launch = |words: &str| {
        let buffers = "x:1024xf32=1 y:1xf32";
        support::run(&format!(
            "offload run {} -d emu --grid 1 {buffers} {words}",
            parted.display()
        ))
    };
    launch("i32=1008 f32=2 null null --expect y=2016").exits(0);
    launch("i32=1008 f32=2 null null --block 64")
        .exits(2)
        .says("exactly 128");
    launch("i32=1001 f32=2 null null").says("may be wrong for arg2");
    Ok(())
}
