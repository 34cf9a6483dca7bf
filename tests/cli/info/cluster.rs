//! `info --from`, on reports as `srun`, `pdsh` and editors leave them.

use super::with_fake_cuda;
use crate::support::{Finished, command, finish, run};
use serde_json::{Value, json};
use std::sync::LazyLock;

/// What a healthy host with two GPUs prints.
static HEALTHY: LazyLock<Value> =
    LazyLock::new(|| with_fake_cuda("0", "offload-info -d cuda --json").json());

fn host(name: &str) -> Value {
    let mut report = HEALTHY.clone();
    report["host"] = name.into();
    report["devices"][0]["uuid"] = format!("GPU-{name}").into();
    report
}

/// Two healthy hosts, one that has lost a GPU and one that has a slow one.
fn cluster() -> [Value; 4] {
    let mut hosts = ["a", "b", "lost", "slow"].map(host);
    hosts[2]["devices"].as_array_mut().unwrap().pop();
    hosts[3]["devices"][1]["clock_mhz"] = 345.into();
    hosts
}

fn read(contents: impl AsRef<[u8]>, flags: &str) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("nodes.json"), contents).unwrap();
    finish(command(&format!("offload-info --from nodes.json {flags}")).current_dir(&folder))
}

fn lines(format: impl Fn(&Value) -> String) -> String {
    cluster().iter().map(format).collect()
}

#[test]
fn hosts_that_differ_from_the_rest_are_named_with_the_difference() {
    let plain = lines(|host| format!("{host}\n"));
    let report = read(&plain, "--json").exits(0).valid("info");
    assert_eq!(report["differing"], json!(["lost", "slow"]));
    assert_eq!(report["groups"][0]["hosts"], json!(["a", "b"]));
    assert_eq!(
        json!([
            &report["groups"][1]["differences"],
            &report["groups"][2]["differences"]
        ]),
        json!([
            [{"device": "cuda:1", "field": "clock_mhz", "value": 345, "usual": 1980}],
            [{"device": "cuda", "field": "devices", "value": 1, "usual": 2}],
        ])
    );
    read(&plain, "")
        .exits(0)
        .says("2 hosts with 2 x Fake H200")
        .says("2 hosts differ");
    assert_eq!(
        read(&plain, "-d cuda:1 --get clock_mhz").stdout,
        "a cuda:1 1980\nb cuda:1 1980\nslow cuda:1 345\n"
    );
}

#[test]
fn every_way_of_saving_gives_the_same_result() {
    let clean = read(lines(|host| format!("{host}\n")), "--json").json();
    for variant in [
        format!("\u{feff}{}", lines(|host| format!("{host}\r\n\r\n"))),
        lines(|host| format!("{host}")),
        lines(|host| format!("{host:#}\n")),
        lines(|host| format!(" 12: {host}\n")),
        lines(|host| format!("node[1]: {host}\n")),
        lines(|host| format!("{host}\n{host}\n")),
        format!("{:#}", json!(cluster())),
    ] {
        assert_eq!(read(&variant, "--json").exits(0).json(), clean, "{variant}");
    }
}

#[test]
fn lines_that_are_no_report_are_passed_on() {
    let log = format!(
        "Welcome\n{}\nsrun: error: dead: task 1: Killed\u{1b}[2J\n{}\n",
        host("a"),
        host("b")
    );
    let finished = read(&log, "")
        .exits(0)
        .says("All hosts are alike")
        .says("nodes.json, line 3: srun: error: dead");
    assert!(!finished.stdout.contains('\u{1b}'));
    assert_eq!(
        read(&log, "--json").valid("info")["skipped"][0]["text"],
        "Welcome"
    );
}

#[test]
fn one_hosts_report_is_shown_whole() {
    read(host("a").to_string(), "")
        .exits(0)
        .says("Saved on a")
        .says("232448 bytes");
}

#[test]
fn damaged_input_is_refused_with_its_place() {
    let whole = host("a").to_string();
    read(format!("{whole}\n{}\n{whole}\n", &whole[..200]), "")
        .exits(2)
        .says("nodes.json, line 2")
        .says("cut short");
    read(whole.replace("\"schema\":1", "\"schema\":2"), "")
        .exits(2)
        .says("schema 2");
    read(whole.replace("\"warp_size\"", "\"warp\""), "")
        .exits(2)
        .says("warp_size");
    read(b"\xff\xfe{\0", "").exits(2).says("UTF-8");
    read("", "--json")
        .exits(2)
        .says("offload info --json")
        .valid("info");
    run("offload-info --from no-such-file")
        .exits(2)
        .says("no-such-file");
}
