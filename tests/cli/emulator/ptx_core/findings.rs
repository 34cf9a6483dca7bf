//! What stops a PTX kernel, and what the checks find in one.

use super::FIXTURES;
use crate::support::{self, Finished};
use serde_json::{Value, json};

fn run(kernel: &str, rest: &str) -> Finished {
    let takes_buffer = source().contains(&format!(" {kernel}(.param"));
    let buffer = if takes_buffer { "out:128xu32=0" } else { "" };
    let block = if rest.contains("--block") {
        ""
    } else {
        "--block 64"
    };
    support::run(&format!(
        "offload run {FIXTURES}/bugs.ptx -d emu -k {kernel} {buffer} {block} {rest}"
    ))
}

fn source() -> String {
    std::fs::read_to_string(format!("{FIXTURES}/bugs.ptx")).unwrap()
}

fn line(marker: &str) -> usize {
    let is_marked = |line: &str| line.ends_with(&format!("// at {marker}"));
    source().lines().position(is_marked).unwrap() + 1
}

fn first_finding(kernel: &str, rest: &str, code: i32) -> Value {
    run(kernel, &format!("{rest} --json")).exits(code).json()["findings"][0].take()
}

#[test]
fn a_fault_has_its_kind_its_thread_and_its_line() {
    for (kernel, code, kind, thread, words) in [
        ("misaligned", 4, "misaligned-access", 1, "offset 4 in `out`"),
        ("misaligned_shared", 4, "misaligned-access", 0, "address 2"),
        (
            "next_variable",
            4,
            "global-out-of-bounds",
            4,
            "offset 16 in `before`",
        ),
        ("writes_constant", 4, "global-out-of-bounds", 0, "read-only"),
        (
            "short_count",
            4,
            "barrier-deadlock",
            32,
            "others wait at barrier 1",
        ),
        ("absent_lanes", 4, "barrier-divergence", 0, "0xffffff00"),
        (
            "endless_recursion",
            4,
            "private-out-of-bounds",
            0,
            "--stack",
        ),
        ("null_call", 4, "device-fault", 0, "address 0x0"),
        (
            "past_table",
            4,
            "device-fault",
            2,
            "target 2 of a list of 2",
        ),
        ("traps", 4, "trap", 37, "trap"),
        ("texture", 3, "unsupported", 37, "`tex.1d.v4.f32.s32`"),
        ("launches", 3, "unsupported", 0, "cudaLaunchDeviceV2"),
    ] {
        let finding = first_finding(kernel, "", code);
        let site = &finding["site"];
        assert_eq!(
            json!([finding["kind"], site["thread"][0], site["ptx_line"]]),
            json!([kind, thread, line(kernel)]),
            "{finding}"
        );
        assert!(
            finding["message"].as_str().unwrap().contains(words),
            "{finding}"
        );
    }
}

#[test]
fn a_site_gives_the_line_of_the_ptx_and_of_the_source() {
    let place = format!("(PTX line {}, bugs.cu:12)", line("misaligned"));
    run("misaligned", "").exits(4).says(&place);
}

#[test]
fn a_race_between_warps_is_found() {
    assert_eq!(first_finding("races", "--check", 1)["kind"], "shared-race");
}

#[test]
fn a_register_that_a_guard_left_unwritten_is_named() {
    let finding = first_finding("unwritten", "--check", 1);
    let site = &finding["site"];
    assert_eq!(
        json!([
            finding["register"],
            finding["count"],
            site["thread"][0],
            site["ptx_line"]
        ]),
        json!(["value", 1, 37, line("unwritten")]),
    );
}

#[test]
fn an_unwritten_value_may_not_decide_a_guard() {
    let finding = first_finding("unwritten_guard", "--check", 1);
    assert_eq!(finding["kind"], "uninitialized-private");
    assert_eq!(finding["use_site"]["ptx_line"], line("unwritten_guard"));
}

#[test]
fn a_lane_that_polls_for_ever_is_a_deadlock_at_the_barrier() {
    let report = run("waits_for_ever", "--json").exits(4).json();
    let [deadlock, poll, ..] = &report["findings"].as_array().unwrap()[..] else {
        panic!("{report}");
    };
    assert_eq!(deadlock["kind"], "barrier-deadlock");
    assert_eq!(deadlock["site"]["ptx_line"], line("held_barrier"));
    assert_eq!(
        json!([
            poll["state"],
            poll["offset"],
            poll["site"]["thread"][0],
            poll["site"]["ptx_line"]
        ]),
        json!(["polling", 8, 37, line("waits_for_ever")]),
    );
}

#[test]
fn so_it_is_when_only_its_own_warp_waits() {
    let finding = first_finding("holds_its_warp", "--block 2 --timeout 20", 4);
    let threads = ["site", "other_site"].map(|site| &finding[site]["thread"][0]);
    assert_eq!(
        json!([finding["kind"], threads]),
        json!(["barrier-deadlock", [1, 0]])
    );
    assert_eq!(finding["site"]["ptx_line"], line("holds_its_warp"));
}
