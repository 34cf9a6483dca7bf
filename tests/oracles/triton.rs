//! Kernels that Triton compiles, against NumPy.

use crate::tools::{self, HAVE_LLVM, KERNELS};
use crate::{decoder, support};
use libtest_mimic::Trial;
use std::path::PathBuf;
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

const TARGETS: [(&str, u32); 4] = [
    ("gfx942", 64),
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
    TARGETS.map(trial).into()
}

fn check(processor: &str, wave: u32) -> Result<(), String> {
    let mut command = Command::new("python3");
    command
        .arg(format!("{KERNELS}/triton_kernels.py"))
        .args([processor, &wave.to_string()]);
    command.arg(tools::cache_dir().join(format!("triton-{processor}")));
    command.env("TRITON_CACHE_DIR", tools::cache_dir().join("triton-cache"));
    let launches = String::from_utf8(tools::output(&mut command)?).unwrap();
    assert!(launches.lines().count() >= 4, "too few kernels: {launches}");
    tools::none_of(launches.lines().filter_map(|launch| {
        let finished = support::run(&format!("offload run {launch} -d emu --check"));
        if finished.code != Some(0) {
            return Some(finished.to_string());
        }
        decoder::compare(launch.split(' ').next()?.as_ref(), processor, wave).err()
    }))
}
