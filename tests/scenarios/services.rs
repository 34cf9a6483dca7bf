//! `printf`, `assert` and `malloc` on AMD, for gfx90a.

use super::Rig;
use crate::support::{Finished, finish};
use std::process::Command;
use std::sync::LazyLock;

pub const FIXTURES: &str = "tests/fixtures/services";

/// What the host's `printf` gives for the formats, and for 160 divergent threads.
pub static NATIVE: LazyLock<[String; 2]> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("native");
    let source = format!("{FIXTURES}/native.c");
    finish(Command::new("cc").args(["-w", &source, "-o"]).arg(&program)).exits(0);
    [None, Some("160")].map(|threads| finish(Command::new(&program).args(threads)).exits(0).stdout)
});

/// A kernel of a bundle: its name, then its arguments and flags.
pub fn launch(rig: &Rig, bundle: &str, words: &str) -> Finished {
    rig.run(&format!("{FIXTURES}/{bundle}.bundle -k {words}"))
}

/// With `--json`, standard error has the kernel's text and nothing else. Groups and waves print in any order.
pub fn prints_as_the_host_does(rig: &Rig, bundle: &str, flags: &str) {
    let text = |words| {
        launch(rig, bundle, &format!("{words} {flags} --json"))
            .exits(0)
            .stderr
    };
    assert_eq!(
        text("formats i32=1 --grid 1 --block 1"),
        NATIVE[0],
        "{bundle}"
    );
    let divergent = text("divergent --grid 2 --block 80");
    let mut lines = Vec::from_iter(divergent.split_inclusive('\n'));
    lines.sort();
    assert_eq!(lines.concat(), NATIVE[1], "{bundle}");
}

/// Runs `prints` of `unusual.hip` with a format that no compiler has seen.
pub fn print_with(rig: &Rig, format: &[u8], rest: &str) -> Finished {
    let bytes = Vec::from_iter(format.iter().chain(&[0]).map(u8::to_string));
    let buffer = format!("{}xu8={}", bytes.len(), bytes.join(","));
    launch(rig, "unusual", &format!("prints {buffer} {rest} --block 1"))
}

/// By hand, from the OpenCL specification's rules for vectors.
pub const OPENCL_TEXT: &str = "1: literal b  0.50 0.1 18446744073709551615 0xff\\\n\
    1,-2,3,4|0.5,1.0,1.5|200,1|0x1,0x2,0x3,0xff|-300,1|-5000000000,1|0.25,0.5\n";

scenarios! {
    fn each_protocol_prints_as_the_host_does(rig) {
        for bundle in ["clang15", "clang19", "buffered", "rpc", "rpc-doorbell"] {
            prints_as_the_host_does(rig, bundle, "");
        }
        let opencl = launch(rig, "opencl19", "vectors i32=1 f32=0.5 --block 1 --json");
        assert_eq!(opencl.exits(0).stderr, OPENCL_TEXT);
    }

    fn text_comes_before_the_report_however_the_kernel_ends(rig) {
        for (bundle, returned) in [("clang19", 8), ("buffered", 0)] {
            let words = format!("greets out:1xi32 i32=0 --block 256 --expect out={returned} --repeat 2");
            assert!(launch(rig, bundle, &words).exits(0).stdout.starts_with("hello 0\nhello 0\ndevice "));
            for (then, flags, exit) in [(1, "", 4), (2, "--timeout 1", 124)] {
                let ended = launch(rig, bundle, &format!("greets 1xi32 i32={then} --block 256 {flags}"));
                assert!(ended.exits(exit).stdout.starts_with(&format!("hello {then}\ndevice ")));
            }
        }
    }

    fn a_failed_assertion_is_a_trap_with_its_message(rig) {
        launch(rig, "clang19", "asserts i32=500 --grid 2 --block 128").exits(0);
        let failed = launch(rig, "clang19", "asserts i32=197 --grid 2 --block 128 --json").exits(4);
        let trap = &failed.complains("asserts.hip:100: void asserts(int): Device-side").valid("run")["findings"][0];
        assert_eq!((&trap["kind"], &trap["file"], &trap["line"]), (&"trap".into(), &"asserts.hip".into(), &100.into()));
        assert_eq!(trap["assertion"], r#"THREAD != bad && "100% sure""#);
        match rig.is_emulator() {
            true => assert_eq!([&trap["site"]["group"][0], &trap["site"]["thread"][0]], [1, 69]),
            false => assert!(trap["message"].as_str().unwrap().ends_with("in lane 5 of a wave")),
        }
    }

    fn malloc_gives_small_and_large_blocks_or_null(rig) {
        for bundle in ["clang15", "clang19"] {
            // 0 + 7 + 14, and the multiples of 7 below 800.
            for (words, sum) in [(16, 21), (800, 45885)] {
                let rest = format!("--grid 2 --block 70 --expect out={sum} --repeat 2");
                launch(rig, bundle, &format!("mallocs out:140xi32 i32={words} {rest}")).exits(0);
            }
        }
        for words in [8, 1 << 20] {
            launch(rig, "rpc", &format!("mallocs out:4xi32 i32={words} --grid 2 --block 2 --expect out=21")).exits(0);
        }
        let misuse = |rest| launch(rig, "clang19", &format!("misuses out:1xi32 {rest} i32=0 --block 1"));
        misuse("u64=0x4000000000000 i32=1 --expect out=0").exits(0);
        misuse("u64=5000 i32=2").exits(4).says("freed already");
    }

    fn rpc_writes_ends_and_refuses(rig) {
        let written = launch(rig, "rpc", "writes out:2xi32 --grid 1 --block 1 --expect out=0,18").exits(0);
        assert!(written.stdout.starts_with("a line from puts\n") && written.stderr == "to stderr, (null)\n");
        for (how, said) in [
            "trap: the kernel called exit(3)",
            "trap: the kernel called abort()",
            "trap: the assertion `how != 2` failed at region.c:7, in main",
            "asked the host to open a file",
            "asked the host to run a command",
            "asked the host to remove or rename a file",
        ].into_iter().enumerate() {
            launch(rig, "rpc", &format!("ends i32={how} --grid 1 --block 1")).exits(4).says(said);
        }
        assert!(!std::path::Path::new("never-opened").exists());
        // A real region of LLVM 21.
        rig.run("tests/fixtures/openmp/unoptimised/hostcall-O1.hsaco 1xi32").exits(4).says("to call a function");
    }

    fn other_hostcalls_end_the_run_by_name(rig) {
        for (words, said) in [
            ("requests u32=1 u64=0x1000", "asked the host to call a function"),
            ("requests u32=4 u64=0", "address sanitizer"),
            ("requests u32=9 u64=0", "it asks for service 9"),
            ("requests u32=2 u64=0x7702", "a message that it has not begun"),
            ("requests u32=2 u64=3", "an empty message"),
            ("garbles i32=1", "stack of ready packets has no end"),
            ("garbles i32=0", "rang the doorbell with no packet"),
            ("phased", "the variant with phases"),
        ] {
            launch(rig, "unusual", &format!("{words} --block 1")).exits(4).says(said);
        }
        print_with(rig, b"%n", "i32=0 i32=1").exits(4).says("`%n`");
        let region = "tests/fixtures/openmp/stand-ins/hazards.hsaco -k serviced 1xi32 --grid 1 --block 1";
        rig.run(region).exits(4).says("printf through ROCm's own host services");
    }
}
