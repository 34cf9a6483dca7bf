//! The emulator on committed code objects.

mod choosing;
mod driver_calls;
mod findings;
mod hangs;
mod pipelines;
mod planted;
mod profile;
mod ptx_checks;
mod ptx_core;
mod races;
mod racing;
mod seen;
mod state;
mod trace;
mod unwritten;
mod values;
mod waits;

use crate::support;
use planted::{assert_line, assert_thread, finding, launch};

const FIXTURES: &str = "tests/fixtures/emulator";

fn images(name: &str) -> [String; 3] {
    ["gfx90a", "gfx1100", "gfx1201"].map(|processor| format!("{FIXTURES}/{name}-{processor}.hsaco"))
}

#[test]
fn overruns_are_found_at_the_first_bad_element() {
    for image in images("bugs") {
        for overrun in &planted::OVERRUNS {
            overrun.check(&image);
        }
    }
}

#[test]
fn a_global_overrun_names_the_buffer() {
    let [image, ..] = images("bugs");
    let flags = "--grid 2 --block 64";
    let [before, after] = [-1, 64].map(|n| {
        finding(
            &image,
            "global_write_overrun",
            n,
            flags,
            4,
            "global-out-of-bounds",
        )
    });
    let address = |finding: &serde_json::Value| finding["address"].as_u64().unwrap();
    assert_eq!(address(&after) - address(&before), 65 * 4);
    for finding in [before, after] {
        let mut words = finding["message"]
            .as_str()
            .unwrap()
            .split(|c: char| !c.is_alphanumeric());
        assert!(words.any(|word| word == "out"), "{finding}");
    }
}

#[test]
fn a_null_pointer_is_a_fault() {
    for image in images("bugs") {
        let flags = "--grid 2 --block 64";
        let finding = finding(&image, "null_pointer", 3, flags, 4, "global-out-of-bounds");
        assert_eq!(finding["address"], 12);
        assert_thread(&finding["site"], [1, 0, 0], [37, 0, 0]);
        assert_line(&finding["site"], "null_pointer");
    }
}

#[test]
fn runaway_recursion_overflows_the_stack() {
    for image in images("bugs") {
        let flags = "--grid 2 --block 64";
        launch(&image, "stack_overflow", 8, flags).exits(0);
        let finding = finding(
            &image,
            "stack_overflow",
            1 << 30,
            flags,
            4,
            "private-out-of-bounds",
        );
        assert_eq!(finding["site"]["group"][0], 1);
    }
}

#[test]
fn a_trap_names_its_thread_in_three_dimensions() {
    for image in images("bugs") {
        let flags = "--grid 1,3 --block 8,4,4";
        launch(&image, "trap", 4, flags).exits(0);
        let finding = finding(&image, "trap", 2, flags, 4, "trap");
        assert_thread(&finding["site"], [0, 2, 0], [3, 1, 2]);
        assert_line(&finding["site"], "trap");
    }
}

#[test]
fn a_barrier_that_spinning_threads_never_reach_is_a_deadlock() {
    for image in images("bugs") {
        let flags = "--block 128 --timeout 20";
        let finding = finding(
            &image,
            "barrier_against_flag",
            0,
            flags,
            4,
            "barrier-deadlock",
        );
        assert_line(&finding["site"], "barrier_against_flag");
    }
}

#[test]
fn a_wait_with_no_signal_is_a_deadlock() {
    let [.., gfx12] = images("bugs");
    let finding = finding(
        &gfx12,
        "wait_without_signal",
        0,
        "--block 64",
        4,
        "barrier-deadlock",
    );
    assert_line(&finding["site"], "wait_without_signal");
}

#[test]
fn a_race_names_both_sides_and_spares_threads_of_one_wave() {
    for image in images("bugs") {
        for kernel in planted::RACES {
            planted::check_race(&image, kernel);
        }
    }
}

#[test]
fn leaving_out_any_needed_barrier_is_a_race() {
    for image in images("bugs") {
        planted::check_missing_barriers(&image);
    }
}

#[test]
fn what_races_depends_on_the_wave_size() {
    let [wave64, wave32, _] = images("bugs");
    let flags = "--grid 2 --block 128 --check";
    launch(&wave64, "read_races_with_write", 40, flags).exits(0);
    finding(
        &wave32,
        "read_races_with_write",
        40,
        flags,
        1,
        "shared-race",
    );
}

#[test]
fn a_barrier_missing_at_the_end_of_a_loop_is_a_race() {
    for image in images("bugs") {
        let (kernel, flags) = ("tile_reused_too_soon", "--block 128 --check");
        launch(&image, kernel, 1, flags).exits(0);
        let finding = finding(&image, kernel, 2, flags, 1, "shared-race");
        let mut sites = [&finding["site"], &finding["other_site"]];
        sites.sort_by_key(|site| site["source"].as_str());
        assert_line(sites[0], "tile_reused_too_soon write");
        assert_line(sites[1], "tile_reused_too_soon read");
        let [writer, reader] = sites.map(|site| site["thread"][0].as_u64().unwrap());
        assert_eq!(
            (finding["address"].as_u64(), reader),
            (Some(writer * 4), 127 - writer)
        );
    }
}

#[test]
fn the_text_report_gives_both_sides_of_a_race() {
    let [image, ..] = images("bugs");
    let sites = planted::check_race(&image, "read_races_with_write");
    let mut text = launch(
        &image,
        "read_races_with_write",
        100,
        "--grid 2 --block 128 --check",
    );
    for site in sites {
        text = text.says(site["instruction"].as_str().unwrap());
        text = text.says(site["source"].as_str().unwrap());
    }
}

#[test]
fn the_summary_says_what_was_not_checked() {
    let [image, ..] = images("bugs");
    let says = |finished: support::Finished, what: &str| {
        let mut lines = finished.stdout.lines();
        let said =
            lines.any(|line| line.to_lowercase().contains("not checked") && line.contains(what));
        assert!(said, "{finished}");
    };
    says(
        launch(&image, "writes_race", 100, "--grid 2 --block 128").exits(0),
        "race",
    );
    says(
        launch(&image, "missing_wait", 0, "--block 64").exits(0),
        "wait",
    );
}

#[test]
fn an_unimplemented_instruction_is_never_a_pass() {
    let expected = [
        ("ds_gws_init", "unimplemented gfx9"),
        ("image_load", "unimplemented"),
        ("image_load", "unimplemented"),
    ];
    for (image, (name, marker)) in images("bugs").iter().zip(expected) {
        let finding = finding(
            image,
            "unimplemented",
            0,
            "--grid 2 --block 64",
            3,
            "unsupported",
        );
        assert!(
            finding["site"]["instruction"]
                .as_str()
                .unwrap()
                .contains(name),
            "{finding}"
        );
        assert_line(&finding["site"], marker);
    }
}

#[test]
fn an_unsupported_processor_is_refused_by_name() {
    let line = format!("offload run {FIXTURES}/geometry-gfx1250.hsaco -d emu 7xu32 i8=1");
    support::run(&line).exits(3).says("gfx1250");
}

#[test]
fn correct_kernels_give_no_finding() {
    for image in images("correct") {
        planted::check_correct_kernels(&image);
    }
}

#[test]
fn a_narrow_atomic_on_the_last_element_is_in_bounds() {
    for image in images("correct") {
        let arguments = "--block 256 counts:3xi16=0 --expect counts=0,0,256";
        support::run(&format!(
            "offload run {image} -d emu -k last_half {arguments}"
        ))
        .exits(0);
    }
}

#[test]
fn groups_that_wait_for_each_other_all_finish() {
    let [image, ..] = images("correct");
    for flags in ["--jobs 1", "--cooperative"] {
        support::run(&format!(
            "offload run {image} -d emu -k grid_barrier --grid 200 --block 128 {flags} \
             out:200xi32 1xi32=0 i32=200 --expect out=200"
        ))
        .exits(0);
    }
}

#[test]
fn one_job_repeats_the_order_of_atomics() {
    let [_, image, _] = images("correct");
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("tickets.bin");
    let draw = |jobs: u32| {
        support::run(&format!(
            "offload run {image} -d emu -k tickets --grid 400 --block 256 --jobs {jobs} \
             out:102400xi32 next:1xi32=0 --expect next=102400 --save out={}",
            saved.display()
        ))
        .exits(0);
        let bytes = std::fs::read(&saved).unwrap();
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| i32::from_le_bytes(word))
            .collect::<Vec<_>>()
    };
    let first = draw(1);
    assert!((0..3).all(|_| draw(1) == first));
    let mut in_parallel = draw(4);
    in_parallel.sort();
    assert!(
        in_parallel.into_iter().eq(0..102_400),
        "a ticket was drawn twice"
    );
}

#[test]
fn sizes_are_the_same_under_every_code_object_version() {
    for version in 4..=6 {
        support::run(&format!(
            "offload run {FIXTURES}/geometry-v{version}.hsaco -d emu -k geometry \
             --block 7,5,3 --grid 4,6,2 out:7xu32 i8=9 --expect out=7,5,3,4,6,2,9"
        ))
        .exits(0);
    }
}

#[test]
fn each_hidden_argument_is_at_its_offset() {
    for version in 5..=6 {
        support::run(&format!(
            "offload run {FIXTURES}/geometry-v{version}.hsaco -d emu -k hidden --dyn-shared 256 \
             --block 7,5,3 --grid 4,6,2 out:14xu32 i8=9 --expect out=4,6,2,7,5,3,0,0,0,0,0,0,3,256"
        ))
        .exits(0);
    }
}
