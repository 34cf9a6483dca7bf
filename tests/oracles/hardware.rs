//! PTX instructions and random programs, against the answers of an NVIDIA GPU. `ptx/hardware.py` does the work.

use crate::{support, tools};
use libtest_mimic::Trial;
use std::fs;
use std::process::Command;

const FOLDER: &str = "tests/oracles/ptx";

fn python(script: &str, arguments: &[&str]) -> Result<(), String> {
    let mut command = Command::new("python3");
    command
        .args(["-B", &format!("{FOLDER}/{script}")])
        .args(arguments);
    support::finish(&mut command).exits(0);
    Ok(())
}

fn check(group: &str, options: &[&str]) -> Result<(), String> {
    let offload = support::build_dir().join("offload").display().to_string();
    let arguments = ["check", group, "--jobs=1", "--offload", &offload];
    python("hardware.py", &[&arguments, options].concat())
}

pub fn trials() -> Vec<Trial> {
    let has_python = tools::output(Command::new("python3").arg("--version")).is_ok();
    let mut trials = vec![
        tools::trial("hardware::coverage", "python", has_python, || {
            python("coverage.py", &[])
        }),
        tools::trial(
            "hardware::programs_under_check",
            "python",
            has_python,
            || check("programs", &["--every=25", "--flag=--check"]),
        ),
        tools::trial(
            "hardware::pipelines_under_check",
            "python",
            has_python,
            || {
                (["clusters", "copies", "wgmma"].iter())
                    .try_for_each(|group| check(group, &["--every=7", "--flag=--check"]))
            },
        ),
    ];
    for table in fs::read_dir(format!("{FOLDER}/answers")).unwrap() {
        let group = table
            .unwrap()
            .path()
            .file_stem()
            .unwrap()
            .display()
            .to_string();
        let name = format!("hardware::{group}");
        trials.push(tools::trial(name, "python", has_python, move || {
            check(&group, &[])
        }));
    }
    trials
}
