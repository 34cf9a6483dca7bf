//! The files that `bench --baseline` reads, or refuses before it looks for a device.

use crate::support::{Finished, run};

/// What `bench --json` printed on an H200, in the first release.
const FIRST: &str = include_str!("../fixtures/bench/first-release.json");

/// The emulator is never timed, so exit 3 shows that the file was accepted.
fn with_baseline(contents: impl AsRef<[u8]>, flags: &str) -> Finished {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let kernel = "examples/dynshared.hsaco -d emu --dyn-shared 256";
    run(&format!(
        "offload bench {kernel} --baseline {} {flags}",
        file.path().display()
    ))
}

#[test]
fn the_first_releases_report_is_read_however_it_was_saved() {
    let marked = format!("\u{feff}{}", FIRST.replace(",\"", ",\r\n\""));
    let utf_16 = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
    for contents in [FIRST.as_bytes(), marked.as_bytes(), &utf_16] {
        with_baseline(contents, "--max-slowdown 0.5%")
            .exits(3)
            .says("needs a real GPU");
    }
}

#[test]
fn a_report_that_cannot_serve_is_refused() {
    let emulated =
        run("offload run examples/dynshared.hsaco -d emu --dyn-shared 256 --json").stdout;
    for (contents, message) in [
        ("", "it is empty"),
        (&FIRST[..500], "not the output of `offload bench --json`"),
        ("{}", "it has no timing"),
        (&emulated, "it is of the emulator"),
        (
            &FIRST.replace("\"median_us\":", "\"median_us\":-"),
            "no time",
        ),
        (
            &FIRST.replace("\"samples_us\":", "\"samples_us\":[1],\"x\":"),
            "fewer than 5 samples",
        ),
    ] {
        with_baseline(contents, "").exits(2).says(message);
    }
    with_baseline(FIRST, "--block {B} --sweep B=1,2")
        .exits(2)
        .says("no point B=1");
    for limit in ["3", "-3%", "nan%"] {
        with_baseline(FIRST, &format!("--max-slowdown {limit}"))
            .exits(2)
            .says("such as 3%");
    }
    run("offload bench examples/dynshared.hsaco --max-slowdown 3%")
        .exits(2)
        .says("--baseline");
}
