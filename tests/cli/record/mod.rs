//! `record` over the stand-in CUDA driver of `tests/fake-cuda`. Its program starts with x = 0, 1, ... 63, and the
//! expected numbers are worked out by hand from the steps that it is given.

mod folder;
mod graphs;
mod program;

use crate::support::{Finished, build_dir, command, finish};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use tempfile::TempDir;

/// The folder of the driver and its program.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let (folder, sources) = (build_dir().join("fake-cuda"), Path::new("tests/fake-cuda"));
    std::fs::create_dir_all(&folder).unwrap();
    let driver = folder.join("libcuda.so.1");
    let mut cc = Command::new("cc");
    cc.args([
        "-shared",
        "-fPIC",
        "-pthread",
        "-Wl,-Bsymbolic,-soname,libcuda.so.1",
    ]);
    finish(cc.arg(sources.join("driver.c")).arg("-o").arg(&driver)).exits(0);
    let ptx = sources.join("kernels.ptx").canonicalize().unwrap();
    let mut cc = Command::new("cc");
    cc.arg(format!("-DPTX_FILE={ptx:?}"))
        .arg(sources.join("program.c"))
        .arg(driver);
    finish(
        cc.args(["-pthread", "-ldl", "-o"])
            .arg(folder.join("program")),
    )
    .exits(0);
    folder
});

/// A working folder, from which the stand-in driver and its `program` are found.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = command(line);
        let path = format!("{}:{}", BUILT.display(), std::env::var("PATH").unwrap());
        command
            .current_dir(&self.0)
            .env("LD_LIBRARY_PATH", &*BUILT)
            .env("PATH", path);
        command
    }

    fn run(&self, line: &str) -> Finished {
        finish(&mut self.command(line))
    }

    /// Records into `r`.
    fn record(&self, flags: &str, steps: &str) -> Finished {
        self.run(&format!("offload record -o r {flags} -- program {steps}"))
    }

    /// The first and last of x after a replay of `r`.
    fn replayed(&self, flags: &str) -> [u32; 2] {
        self.run(&format!("offload run r --save arg0=x.bin {flags}"))
            .exits(0);
        let bytes = std::fs::read(self.path("x.bin")).unwrap();
        [0, 63].map(|index| u32::from_le_bytes(bytes.as_chunks().0[index]))
    }

    fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(&self.0).unwrap();
        entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect()
    }
}

/// Each kernel with its launches.
fn listed(steps: &str) -> Value {
    let report = Desk::new()
        .run(&format!("offload record --list --json -- program {steps}"))
        .exits(0)
        .json();
    let kernels = report["kernels"].as_array().unwrap().iter();
    Value::from_iter(kernels.map(|it| (it["kernel"].as_str().unwrap(), it["launches"].clone())))
}

#[test]
fn a_launch_replays_on_the_driver_and_in_the_emulator() {
    let desk = Desk::new();
    let finished = desk
        .record("-k scale", "add=2 factor=3 scale add_one")
        .exits(0);
    assert_eq!(
        finished.complains("matched bit for bit").stdout,
        "status 0, x is 7 to 196\n"
    );
    assert_eq!(desk.replayed(""), [6, 195]);
    assert_eq!(desk.replayed("-d emu --check"), [6, 195]);
}

#[test]
fn a_recorded_variable_may_get_another_value() {
    let desk = Desk::new();
    desk.record("-k scale", "add=2 factor=3 scale").exits(0);
    for device in ["cuda", "emu"] {
        let flags = format!("-d {device} --global factor=u32=10");
        assert_eq!(desk.replayed(&flags), [20, 650]);
        assert_eq!(
            desk.replayed(&format!("{flags} --buffer arg0:64xu32=7")),
            [70, 70]
        );
    }
}

#[test]
fn every_route_to_the_driver_is_seen() {
    let routes = [
        "linked",
        "dlsym",
        "default",
        "next",
        "proc",
        "per-thread",
        "library",
    ];
    let steps = routes
        .map(|route| format!("route={route} add_one"))
        .join(" ");
    assert_eq!(listed(&steps), json!({"add_one": 7}));
}

#[test]
fn a_handle_that_is_given_out_again_gets_its_new_name() {
    assert_eq!(
        listed("add=1 reload scale scale"),
        json!({"add": 1, "scale": 2})
    );
}

#[test]
fn the_list_has_each_geometry() {
    let line = "offload record --list -k add -- program route=library add=1 scale add=1 extended";
    let finished = Desk::new().run(line).exits(0);
    let rows = Vec::from_iter(
        finished
            .stderr
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()).join(" ")),
    );
    assert_eq!(
        rows[1..],
        [
            "2 0 1 2 32 - 0 add",
            "1 0 3 2 32 2 96 add",
            "3 launches of 1 kernel"
        ]
    );
    Desk::new()
        .run(&line.replace("--list", "--list --json"))
        .valid("record");
}

#[test]
fn packed_arguments_and_attributes_of_a_librarys_function_are_kept() {
    let desk = Desk::new();
    let report = desk
        .record("--json", "route=library extended")
        .exits(0)
        .complains("x is 7 to 70")
        .valid("record");
    assert_eq!(report["replay"]["verdict"], "matched");
    let launch = &desk.run("offload run r --json").exits(0).json()["launch"];
    assert_eq!(
        (&launch["cluster"], &launch["dyn_shared"]),
        (&json!([2, 1, 1]), &json!(96))
    );
}

#[test]
fn pointers_are_followed_through_memory_variables_and_packed_structures() {
    let desk = Desk::new();
    let report = desk
        .record("--json --count 2", "gather unpack")
        .exits(0)
        .json();
    // The table, three arrays, one more that only the table points to, and the two variables.
    assert_eq!(
        report["recording"]["memory_bytes"],
        4 * 256 + (2 << 20) + 12
    );
    // That last array does not fit, and the kernel does not use it.
    let report = desk
        .record("--json --max-size 1MiB", "gather")
        .exits(0)
        .json();
    assert_eq!(report["recording"]["memory_bytes"], 4 * 256 + 12);
}

#[test]
fn a_pointer_below_an_allocation_takes_it_and_an_integer_does_not() {
    let desk = Desk::new();
    let report = desk.record("--json", "from_one").exits(0).json();
    // x and the two variables.
    assert_eq!(report["recording"]["memory_bytes"], 256 + 12);
    assert_eq!(desk.replayed(""), [1, 64]);
    assert_eq!(desk.replayed("-d emu --check"), [1, 64]);
}

#[test]
fn an_allocation_larger_than_all_windows_is_read_whole() {
    let desk = Desk::new();
    desk.record("", "size=19 stripes add=1").exits(0);
    assert_eq!(desk.replayed(""), [1, 64]);
    let saved = std::fs::read(desk.path("x.bin")).unwrap();
    assert!((1..19).all(|mebibyte| saved[mebibyte << 20] == mebibyte as u8));
}

#[test]
fn a_better_match_that_comes_later_wins() {
    let desk = Desk::new();
    desk.record("-k add --nth 2", "add_one add_one add=10 add=100 add_one")
        .exits(0);
    assert_eq!(desk.replayed(""), [112, 175]);
    let others = desk.record("-k ad", "add_one add=10").exits(0);
    others.complains(
        "-k also matches 1 other kernel; give more of the name for one of those:\n  add\n",
    );
}

#[test]
fn several_launches_keep_what_happened_between_them() {
    let desk = Desk::new();
    let steps = "add=1 set=50 add_one factor=2 scale factor=3 scale";
    desk.record("-k add -k scale --count 9", steps)
        .exits(0)
        .complains("after 3 of the 9 launches");
    assert_eq!(desk.replayed(""), [306, 390]);
    assert_eq!(desk.replayed("-d emu"), [306, 390]);
}

#[test]
fn an_allocation_may_give_way_to_a_smaller_one_between_launches() {
    let desk = Desk::new();
    desk.record("--count 2", "size=1 add=1 shrink add=2")
        .exits(0);
    assert_eq!(desk.replayed(""), [2, 65]);
    // In the emulator, a seam where the smaller one ends would put the first launch out of bounds.
    let text = std::fs::read_to_string(desk.path("r/launch.toml")).unwrap();
    assert!(text.contains("bytes = 1048576\n"), "{text}");
}

#[test]
fn a_result_that_the_program_had_already_must_be_written_again() {
    let desk = Desk::new();
    // The launch changes nothing, and faults if its first array is zeros.
    desk.record("", "pick")
        .exits(0)
        .complains("matched bit for bit");
    for device in ["cuda", "emu"] {
        let line = format!("offload run r -d {device} --block {{B}} --sweep B=32,31 --json");
        let rows = &desk.run(&line).exits(1).valid("run")["rows"];
        assert_eq!([&rows[0]["status"], &rows[1]["status"]], ["ok", "failed"]);
        // Two threads fewer leave two numbers of four bytes.
        assert_eq!(rows[1]["findings"][0]["count"], 8);
    }
}

#[test]
fn nothing_recorded_is_an_error_that_says_why() {
    let desk = Desk::new();
    desk.record("-k scal3", "add=1 scale")
        .exits(2)
        .complains("the program has 2 kernels:\n  scale\n  add\n");
    desk.record("--nth 3", "add=1 scale")
        .exits(2)
        .complains("--nth is 3, but the program's matching launches came to 2");
    desk.record("--json", "")
        .exits(2)
        .complains("launched no kernel")
        .valid("record");
    let large = desk
        .record("--max-size 1MiB", "size=2 add_one")
        .exits(2)
        .reports("x is 1 to 64");
    large
        .complains("reaches 2.0 MiB of memory, and --max-size is 1 MiB")
        .complains("PYTORCH_NO_CUDA_MEMORY_CACHING");
    desk.run("offload record -o r --json -- ./missing")
        .exits(2)
        .complains("cannot start ./missing")
        .valid("record");
    assert_eq!(desk.names(), [""; 0]);
}

#[test]
fn a_replay_that_shows_nothing_or_goes_wrong_does_not_pass() {
    let desk = Desk::new();
    desk.record("", "add=0")
        .exits(1)
        .complains("the launch changed no byte");
    desk.record("", "unmask")
        .exits(4)
        .complains("replay: FAILED")
        .complains("a pointer that is hidden");
    let fault = desk
        .record("", "fault")
        .exits(4)
        .reports("status 700")
        .complains("does not finish here either");
    fault.complains("no result: the kernel failed with CUDA_ERROR_ILLEGAL_ADDRESS");
    let stuck = desk
        .record("--timeout 0.1", "wait")
        .exits(124)
        .reports("status 0, x is 1 to 63");
    stuck.complains("the kernel did not finish in 0.1 s");
}
