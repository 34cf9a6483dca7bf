//! The races of `tests/fixtures/emulator/racy.c` and the correct kernels of `ordered.c`, and what must be said of
//! each. The `oracles` suite runs the same checks on other builds of those files.

use crate::support;
use serde_json::{Value, json};

pub const RACY: &str = "tests/fixtures/emulator/racy.c";

/// Each kernel, with the memory and the causes that its finding may name.
const RACES: [(&str, &str, &[&str]); 28] = [
    ("increment", "out", &["unordered", "lost-update"]),
    ("volatile_neighbour", "work", &["unordered"]),
    ("volatile_increment", "out", &["unordered"]),
    ("shift_down", "work", &["unordered"]),
    ("same_place", "out", &["unordered"]),
    ("scalar_read", "work", &["unordered"]),
    ("one_byte", "out", &["unordered"]),
    ("cleared_sum", "out", &["unordered"]),
    ("cleared_float_sum", "out", &["unordered"]),
    ("early_total", "work", &["unordered"]),
    ("flag_too_soon", "work", &["unordered"]),
    ("write_after_flag", "work", &["unordered"]),
    ("wrong_flag", "work", &["unordered"]),
    ("two_locks", "out", &["unordered"]),
    ("no_fence", "work", &["missing-fence"]),
    ("early_ticket", "work", &["unordered"]),
    ("late_write", "work", &["unordered"]),
    ("former_maximum", "work", &["unordered"]),
    ("stored_guard", "work", &["unordered"]),
    ("no_barrier", "", &["unordered"]),
    ("early_maximum", "", &["unordered"]),
    ("overtaken_maximum", "", &["unordered"]),
    ("overwritten", "", &["unordered"]),
    ("lanes_differ", "", &["conflicting-lanes"]),
    ("lanes_differ_globally", "out", &["conflicting-lanes"]),
    ("halves_differ", "out", &["conflicting-lanes", "unordered"]),
    ("lost_count", "", &["lost-update"]),
    ("lost_increment", "out", &["lost-update"]),
];

/// Each kernel, with the `out[0]` that its source calls for.
const ORDERED: [(&str, i32); 19] = [
    ("spin_lock", 4 * 4),
    ("group_lock", 1 + 2 + 3),
    ("volatile_flags", 4 + 1),
    ("last_group", 4 * 255),
    ("look_back", 1 + 2 + 3 + 4),
    ("grid_rounds", 1 + (1 + 2)),
    ("equal_values", 7 + 7),
    ("swap_loop", 4 * 16 * 2),
    ("tested_maximum", 1023),
    ("shared_maximum", 300),
    ("half_atomic", (1 << 16) + 4 * 8),
    ("widened_load", 3),
    ("dropped_value", 5 + 5),
    ("relaxed_labels", 1),
    ("shared_flag", 9),
    ("election", 4 * 2),
    ("spare_slot", 1),
    ("uniform_update", 31 * 32 / 2),
    ("lanes_in_turn", 2),
];

pub fn launch(image: &str, kernel: &str, is_mended: bool, flags: &str) -> support::Finished {
    support::run(&format!(
        "offload run {image} -d emu -k {kernel} out:1024xi32=0 work:1024xi32=0 i32={} --grid 4 --block 256 \
         --check {flags}",
        u8::from(is_mended)
    ))
}

/// The lines of the source that have `[kernel]` in their comment.
fn marked_lines(kernel: &str) -> Vec<u64> {
    let (source, marker) = (
        std::fs::read_to_string(RACY).unwrap(),
        format!("// [{kernel}]"),
    );
    let lines = (1..).zip(source.lines());
    lines
        .filter(|(_, line)| line.ends_with(&marker))
        .map(|(number, _)| number)
        .collect()
}

fn line_of(site: &Value) -> Option<u64> {
    site["source"]
        .as_str()?
        .rsplit_once("racy.c:")?
        .1
        .parse()
        .ok()
}

/// Each race but those of `unseen` gives one finding, at its two places, and none once it is mended.
pub fn check_races(image: &str, jobs: u32, unseen: &[&str]) {
    let flags = format!("--json --jobs {jobs}");
    for (kernel, buffer, causes) in RACES {
        launch(image, kernel, true, &flags).exits(0);
        if unseen.contains(&kernel) {
            continue;
        }
        let finished = launch(image, kernel, false, &flags).exits(1);
        let report = finished.json();
        let [finding] = &report["findings"].as_array().unwrap()[..] else {
            panic!("one bug is one finding: {finished}");
        };
        let expected = match buffer {
            "" => json!(["shared-race", null]),
            _ => json!(["global-race", buffer]),
        };
        assert_eq!(
            json!([finding["kind"], finding["buffer"]]),
            expected,
            "{finished}"
        );
        assert!(
            causes.iter().any(|cause| finding["cause"] == *cause),
            "{finished}"
        );
        let mut lines =
            Vec::from_iter(["site", "other_site"].map(|key| line_of(&finding[key]).unwrap_or(0)));
        lines.sort();
        lines.dedup();
        assert_eq!(lines, marked_lines(kernel), "{finished}");
    }
}

pub fn check_ordered_kernels(image: &str, jobs: u32, unseen: &[&str]) {
    for (kernel, first) in ORDERED
        .iter()
        .filter(|(kernel, _)| !unseen.contains(kernel))
    {
        let finished = launch(
            image,
            kernel,
            true,
            &format!("--json --jobs {jobs} --print out"),
        )
        .exits(0);
        let report = finished.json();
        assert_eq!(report["buffers"][0]["values"][0], *first, "{finished}");
        let gaps = report["not_checked"].as_array().unwrap();
        assert!(
            gaps.iter()
                .all(|gap| !gap.as_str().unwrap().contains("rac")),
            "{finished}"
        );
    }
}
