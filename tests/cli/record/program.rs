//! The recorded program runs as it would alone.

use super::{Desk, listed};
use crate::support::{build_dir, finish};
use serde_json::json;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

#[test]
fn threads_and_forked_children_are_followed() {
    assert_eq!(
        listed("threads fork scale"),
        json!({"add": 400, "scale": 2})
    );
    Desk::new()
        .record("--nth 150 --count 20", "threads")
        .exits(0);
}

#[test]
fn launches_are_counted_across_processes_and_a_recording_keeps_to_one() {
    let desk = Desk::new();
    let mut record = desk.command("offload record -o r --nth 2 --count 2 -- sh -c");
    let finished =
        finish(record.arg("program add=1; program add=20; exec program add=300")).exits(0);
    finished.complains("other processes or devices were passed over");
    assert_eq!(desk.replayed(""), [20, 83]);
}

#[test]
fn a_program_may_reuse_every_descriptor_and_clear_its_environment() {
    let finished = Desk::new()
        .record("-k scale", "add=1 close factor=2 scale")
        .exits(0);
    assert_eq!(finished.stdout, "status 0, x is 2 to 128\n");
}

#[test]
fn the_programs_failure_is_passed_on_and_its_recording_kept() {
    let desk = Desk::new();
    desk.record("", "add=1 exit=7")
        .exits(7)
        .complains("matched bit for bit");
    let crashed = desk
        .command("offload record -o r program add=2 raise=11")
        .output()
        .unwrap();
    assert_eq!(crashed.status.signal(), Some(11));
    assert_eq!(desk.replayed(""), [2, 65]);
}

#[test]
fn a_signal_to_the_recorder_reaches_the_program() {
    let line = "offload record --list --json program add=1 kill-parent=15 pause";
    let ended = Desk::new().command(line).output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&ended.stdout).unwrap();
    assert_eq!(
        (ended.status.signal(), &report["program"]["signal"]),
        (Some(15), &json!(15))
    );
}

#[test]
fn the_program_inherits_what_was_to_become_of_sigpipe() {
    let offload = build_dir().join("offload");
    for (trap, expected) in [("trap '' PIPE", "alive\n"), (":", "")] {
        let script =
            format!("{trap}; {offload:?} record --list -- sh -c 'kill -PIPE $$; echo alive'");
        let ended = finish(std::process::Command::new("sh").args(["-c", &script]));
        assert_eq!(ended.stdout, expected);
    }
}

#[test]
fn the_program_outlives_its_recorder() {
    let finished = Desk::new().record("--count 3", "add=1 kill-parent=9 add=1 factor=2 scale");
    assert_eq!(
        (finished.code, &*finished.stdout),
        (None, "status 0, x is 4 to 130\n")
    );
}

#[test]
fn the_shims_path_leads_nowhere_afterwards_even_in_a_process_of_the_same_number() {
    let desk = Desk::new();
    for ending in ["true", "kill -9 $PPID"] {
        let mut record = desk.command("offload record --list -- sh -c");
        let script = format!(r#"test -s $LD_PRELOAD && echo $LD_PRELOAD && {ending}"#);
        let finished = finish(record.arg(script).env("TMPDIR", desk.path("")));
        let path = Path::new(finished.stdout.trim());
        assert!(path.is_absolute() && !path.exists(), "{finished}");
        // Root has a link in a folder of its own, which only SIGKILL leaves behind.
        let target = std::fs::read_link(path).unwrap_or(path.into());
        if path.starts_with("/run") {
            _ = std::fs::remove_dir_all(path.parent().unwrap());
        }
        // No descriptor of the next process is the file: it would have to be a folder with this random name in it.
        if let Ok(rest) = target.strip_prefix("/proc") {
            let name = rest
                .iter()
                .nth(3)
                .expect("the path goes on behind the descriptor");
            assert!(name.len() > 16, "{finished}");
        }
    }
}

#[test]
fn the_program_gets_its_own_words_and_environment() {
    let mut record = Desk::new().command("offload record --list -- sh -c");
    record.args([
        r#"echo "$@" $CUDA_LAUNCH_BLOCKING $CUDA_DEVICE_MAX_CONNECTIONS ${LD_PRELOAD%:*}"#,
        "sh",
    ]);
    record
        .args(["--trace", "1", "--json"])
        .current_dir("/")
        .env_remove("CUDA_DEVICE_MAX_CONNECTIONS");
    let finished = finish(
        record
            .env("CUDA_LAUNCH_BLOCKING", "1")
            .env("LD_PRELOAD", "libm.so.6"),
    )
    .exits(0);
    assert_eq!(finished.stdout, "--trace 1 --json 1 libm.so.6\n");
}

#[test]
fn a_program_without_the_driver_finds_none_of_its_functions() {
    let desk = Desk::new();
    let source = r#"#include <dlfcn.h>
        int main(void) { return dlsym(0, "cuLaunchKernel") || !dlerror() || !dlsym(0, "cuserid") || dlerror(); }"#;
    std::fs::write(desk.path("probe.c"), source).unwrap();
    finish(
        std::process::Command::new("cc")
            .args(["probe.c", "-ldl"])
            .current_dir(desk.path("")),
    )
    .exits(0);
    desk.run("offload record --list ./a.out")
        .exits(0)
        .complains("launched no kernel");
}
