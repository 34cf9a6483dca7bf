//! The functions of NVIDIA's driver, in the emulator.

use crate::scenarios::Rig;
use crate::scenarios::driver_calls::{ALL, launch};
use serde_json::json;

fn rig() -> Rig<'static> {
    Rig::new("emu", "ptx")
}

#[test]
fn they_behave_as_on_a_gpu() {
    ALL.iter().for_each(|(_, test)| test(&rig()));
}

#[test]
fn every_warp_that_fails_an_assertion_has_its_lines() {
    let failed = launch(&rig(), "asserts i32=40 --block 128").exits(4);
    let threads = failed
        .stderr
        .lines()
        .filter_map(|it| it.split_once("thread: ["));
    let threads = Vec::from_iter(threads.filter_map(|(_, rest)| rest.split(',').next()));
    assert_eq!(threads, ["39", "79", "119"]);
    failed.reports("at thread 39 of group 0");
}

#[test]
fn a_failed_assertion_names_its_place_and_thread() {
    let report = launch(&rig(), "asserts i32=16 --block 32 --json")
        .exits(4)
        .json();
    let finding = &report["findings"][0];
    assert!(finding["site"]["ptx_line"].is_u64());
    assert_eq!(
        [
            &finding["file"],
            &finding["line"],
            &finding["site"]["thread"]
        ],
        [&json!("asserts.cu"), &json!(21), &json!([15, 0, 0])]
    );
}

#[test]
fn a_block_from_malloc_is_checked_to_the_byte() {
    let overrun = launch(&rig(), "allocates 1xi32 u64=5 i32=6 i32=1 --block 1");
    overrun.exits(4).says("offset 5 in `malloc(5)`");
}

#[test]
fn a_conversion_that_the_driver_garbles_gets_a_warning() {
    let printed = launch(&rig(), "prints_size u64=12 --block 2")
        .exits(0)
        .reports("12\n12\n");
    assert_eq!(printed.stderr.matches("`%zu`").count(), 1, "{printed}");
}
