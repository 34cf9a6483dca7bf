//! `printf`, `assert` and `malloc` in PTX. The expected text is what an H200 printed.

use super::{Named, Rig};
use crate::support::Finished;
use serde_json::json;

pub const ALL: Named = named![
    printf_gives_the_drivers_text_and_counts,
    a_warp_prints_in_the_order_of_its_lanes,
    each_thread_that_fails_an_assertion_has_a_line,
    malloc_has_a_heap_of_8_mib,
    a_bad_string_or_a_second_free_is_a_fault,
];

pub fn launch(rig: &Rig, words: &str) -> Finished {
    rig.run(&format!("tests/fixtures/services/nvidia.ptx -k {words}"))
}

fn printf_gives_the_drivers_text_and_counts(rig: &Rig) {
    let text = "plain\n\
        -1 4294967293 0xff 4464 c -2199023255552 7 9223372036854775808\n\
        1    2.500 1.000000e+10 1e-10 0x1.8p+0 100%\n\
        global  |co|s|lOcal|(null)\n\
        (nil) 0x1234     42||\n";
    let words = "formats counts:6xi32 null i32=1 --block 1 --expect counts=0,8,5,5,5,-1 --json";
    assert_eq!(launch(rig, words).exits(0).stderr, text);
}

fn a_warp_prints_in_the_order_of_its_lanes(rig: &Rig) {
    launch(rig, "lanes --block 16")
        .exits(0)
        .reports("0,3,6,9,12,15,");
}

fn each_thread_that_fails_an_assertion_has_a_line(rig: &Rig) {
    launch(rig, "asserts i32=33 --block 32").exits(0);
    let failed = launch(rig, "asserts i32=16 --block 32 --json").exits(4);
    let mut lines: Vec<_> = failed
        .stderr
        .lines()
        .filter(|line| line.contains("block: "))
        .collect();
    lines.sort();
    let line = |thread| {
        format!(
            "asserts.cu:21: void asserts(int): block: [0,0,0], thread: [{thread},0,0] \
             Assertion `x && \"100% sure\"` failed."
        )
    };
    assert_eq!(lines, [15, 31].map(line));
    let report = failed.complains("before\n").valid("run");
    assert_eq!(
        [&report["status"], &report["findings"][0]["kind"]],
        [&json!("fault"), &json!("trap")]
    );
}

fn malloc_has_a_heap_of_8_mib(rig: &Rig) {
    launch(
        rig,
        "allocates sums:4xi32 u64=5 i32=5 i32=1 --block 4 --expect sums=0,5,10,15",
    )
    .exits(0);
    for (bytes, sum) in [(0, 0), (6 << 20, 0), (9 << 20, -1)] {
        launch(
            rig,
            &format!("allocates sums:1xi32 u64={bytes} i32=0 i32=3 --block 1 --expect sums={sum}"),
        )
        .exits(0);
    }
}

fn a_bad_string_or_a_second_free_is_a_fault(rig: &Rig) {
    launch(rig, "prints_string ptr=0x40 --block 1")
        .exits(4)
        .says("global-out-of-bounds");
    launch(rig, "frees_twice 1xu64 --block 1")
        .exits(4)
        .says("device-fault");
}
