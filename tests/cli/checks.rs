//! `--expect`, `--against` and `--repeat`.

use crate::scenarios::Rig;
use crate::support::{Finished, run};
use serde_json::json;

/// Holds a buffer that no kernel touches against an expected value.
fn expect(actual: &str, expected: &str) -> Finished {
    Rig::emulator().kernel(&format!(
        "nothing null --block 1 --buffer x:{actual} --expect x={expected}"
    ))
}

#[test]
fn a_failure_gives_the_count_the_first_and_the_worst() {
    let report = expect("2x2xf32=1,2.5,3,8", "1,2,3,4 --json")
        .exits(1)
        .says("x[0,1] is 2.5, expected 2")
        .says("x[1,1] is 8")
        .valid("run");
    let finding = &report["findings"][0];
    assert_eq!(
        (&report["status"], &finding["kind"], &finding["count"]),
        (&json!("failed"), &json!("mismatch"), &json!(2))
    );
    assert_eq!(finding["first"]["index"], 1);
    // From 4 to 8 is one binade of 2^23 floats.
    let worst = json!({"index": 3, "actual": 8.0, "expected": 4.0, "never_written": false, "absolute_error": 4.0, "relative_error": 1.0, "ulp_error": 1 << 23});
    assert_eq!(finding["worst"], worst);
}

#[test]
fn a_check_is_exact_until_a_tolerance_is_given() {
    for (actual, expected, code) in [
        ("1xf32=1.0000001", "1", 1),
        ("1xf32=1.0000001", "1 --ulp 1", 0),
        ("1xf32=1.0000002", "1 --ulp 1", 1),
        ("1xf32=-0", "0", 0),
        ("1xf32=101", "100 --rtol 0.01", 0),
        ("1xf32=102", "100 --rtol 0.01", 1),
        ("1xf32=102", "100 --rtol 0.01 --atol 1", 0),
        ("1xi64=9007199254740993", "9007199254740992", 1),
        ("1xi64=9007199254740993", "9007199254740992 --atol 0.5", 1),
        ("1xf32=nan", "1 --atol 1e30 --ulp 4000000000", 1),
        ("1xf32=1", "nan --atol 1e30", 1),
        ("1xf32=inf", "3e38 --rtol 1", 1),
        ("1xf32=nan", "nan", 0),
    ] {
        expect(actual, expected).exits(code);
    }
}

#[test]
fn an_unwritten_element_fails_even_where_its_poison_is_expected() {
    for (buffer, poison) in [
        ("4xu8", "165"),
        ("4xu8", "164 --atol 2"),
        ("4xi32", "0xa5a5a5a5"),
        ("4xf32", "nan"),
        ("4xf8e4m3", "nan"),
    ] {
        expect(buffer, poison)
            .exits(1)
            .says("4 elements never written");
    }
    Rig::emulator()
        .kernel("copy_bytes to:4xu8 4xu8=165 u32=4 --expect to=165")
        .exits(0);
}

#[test]
fn a_tolerance_for_floats_does_not_loosen_the_integers_beside_them() {
    expect("1xi32=1001", "1003 --ulp 4").exits(0);
    expect("1xi32=1001", "1003 --ulp 4 --buffer v:1xf32=1 --expect v=1").exits(1);
}

#[test]
fn a_reference_that_rounding_would_ruin_is_refused() {
    expect("2xf16=0", "@tests/fixtures/npy/tiny.npy")
        .exits(2)
        .says("every value would become 0");
    expect("2xf16=inf", "@tests/fixtures/npy/huge.npy")
        .exits(2)
        .says("element 1 is 1e300, which does not fit");
    expect("6xbool=1", "@tests/fixtures/npy/i64.npy")
        .exits(2)
        .says("element 2 is 2");
}

#[test]
fn a_tolerance_that_zeros_would_pass_is_warned_of() {
    expect("4xf32=4e-6", "4e-6 --atol 1e-2")
        .exits(0)
        .says("all-zero output would pass");
    assert!(
        !expect("4xf32=4", "4 --atol 1e-2")
            .exits(0)
            .stdout
            .contains("warning")
    );
}

#[test]
fn a_reference_file_is_typed_as_the_buffer_but_never_reshaped() {
    expect("6xf32=iota", "@tests/fixtures/npy/i64.npy").exits(0);
    expect("6xf16=iota", "@tests/fixtures/npy/f64.npy").exits(0);
    expect("6xi32=iota", "@tests/fixtures/npy/f32.npy")
        .exits(2)
        .says("holds f32, not i32");
    expect("2x3xf32=iota", "@tests/fixtures/npy/transposed.npy")
        .exits(2)
        .says("3x2xf32, not 2x3xf32");
    expect("5xf32=iota", "@tests/fixtures/npy/f32.npy")
        .exits(2)
        .says("not 5xf32");
}

#[test]
fn two_builds_are_compared_on_the_same_inputs() {
    let good = "offload-run -d emu examples/reverse.hsaco data:256xi32=uniform --dyn-shared 1024";
    run(&format!(
        "{good} --against examples/reverse.hsaco --repeat 1000"
    ))
    .exits(0)
    .says("1000 runs agree");
    let report = run(&format!(
        "{good} --against examples/reverse-racy.hsaco --repeat 1000 --json"
    ))
    .exits(1)
    .valid("run");
    let finding = &report["findings"][0];
    assert_eq!(
        (&finding["kind"], &finding["run"], &finding["buffer"]),
        (&json!("mismatch"), &json!(1), &json!("data"))
    );
}

#[test]
fn two_devices_are_compared_with_one_file_or_two() {
    let saxpy = |arch: &str| format!("tests/fixtures/openmp/llvm19-{arch}/saxpy.hsaco");
    let first = format!(
        "offload-run -d emu:gfx90a {} i32=500 500xf32=normal f32=2 500xf32=normal --trip-count 500 --json",
        saxpy("gfx90a")
    );
    let report = run(&format!(
        "{first} --against {} --against-device emu:gfx1030",
        saxpy("gfx1030")
    ))
    .exits(0)
    .valid("run");
    assert_eq!(report["against"]["device"], "emu:gfx1030");
    run(&format!("{first} --against emu:gfx90a")).exits(0);
    run(&format!("{first} --against emu:gfx1030"))
        .exits(3)
        .says("--against");
}

#[test]
fn agreeing_on_nothing_is_no_pass() {
    run("offload-run -d emu examples/saxpy.hsaco i32=4 f32=2 x:4xf32 y:4xf32=1 --against emu")
        .exits(1)
        .says("anything but NaN");
    Rig::emulator()
        .kernel("nothing 4xf32 --against emu")
        .exits(1)
        .says("neither side changed any buffer");
    Rig::emulator()
        .kernel("write_range 4xi32 u32=0 u32=1 --against emu")
        .exits(0)
        .says("3 elements of arg0 still hold the poison on both sides");
}
