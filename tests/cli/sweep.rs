//! `--sweep`, on the emulator.

use crate::support::{Finished, run};
use serde_json::json;

fn reverse(flags: &str) -> Finished {
    run(&format!(
        "offload run -d emu examples/reverse.hsaco data:{{B}}xi32=iota --block {{B}} {flags}"
    ))
}

#[test]
fn sweeps_are_crossed_and_a_misfit_is_only_a_row() {
    let flags = "--dyn-shared {S} --sweep B=2,64 --sweep S=1KiB,32KiB,65KiB";
    let report = reverse(&format!("{flags} --json")).exits(0).valid("run");
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(
        rows.iter().map(|row| &row["status"]).collect::<Vec<_>>(),
        ["ok", "ok", "refused"].repeat(2)
    );
    assert_eq!(rows[4]["point"], json!({"B": "64", "S": "32KiB"}));
    assert_eq!(rows[4]["buffers"][0]["preview"][0], 63);
    assert_eq!(rows[4]["launch"]["occupancy"]["groups_per_unit"], 2);
    assert_eq!(report["best"], json!(null));
    reverse(flags)
        .exits(0)
        .says("occupancy")
        .says("B=2 S=65KiB: shared memory does not fit")
        .says("4 of 6 points passed");
}

#[test]
fn a_point_that_was_refused_for_a_mistake_fails_the_sweep() {
    run("offload run -d emu examples/saxpy.hsaco i32={N} f32=2 {N}xf32=1 {N}xf32=1 --sweep N=64,4096").exits(2).says("--grid 16");
}

#[test]
fn a_sweep_in_which_nothing_fits_fails() {
    reverse("--dyn-shared 65KiB --sweep B=2,64")
        .exits(2)
        .says("does not fit");
}

#[test]
fn each_point_saves_to_its_own_file() {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!(
        "--dyn-shared 256 --sweep B=1,2 --save data={}",
        folder.path().display()
    );
    reverse(&format!("{flags}/same"))
        .exits(2)
        .says("each point would overwrite the last");
    reverse(&format!("{flags}/{{B}}")).exits(0);
    assert_eq!(
        std::fs::read(folder.path().join("2")).unwrap(),
        [1, 0, 0, 0, 0, 0, 0, 0]
    );
}

#[test]
fn a_malformed_sweep_is_refused() {
    reverse("--sweep B").exits(2).says("NAME=a,b,c");
    reverse("--sweep B=1,,2").exits(2).says("a value is empty");
    reverse("--sweep B=1 --sweep B=2").exits(2).says("twice");
    reverse("--sweep B=1 --sweep UNUSED=1,2 --json")
        .exits(2)
        .says("put {UNUSED} where")
        .valid("run");
    let missing = run("offload run nowhere.hsaco --block {B} --sweep B=1,2,3").exits(2);
    assert_eq!(missing.stderr.lines().count(), 1, "{missing}");
}
