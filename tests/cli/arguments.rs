//! The argument forms, and the checks of them that precede any driver.

mod tables;
mod triton;
mod types;

use crate::scenarios::{Rig, printed};
use crate::support::{command, finish, run};
use serde_json::{Value, json};

/// What a buffer argument holds before any kernel touches it.
pub fn contents(argument: &str, flags: &str) -> Value {
    let words = format!("nothing null --buffer x:{argument} --block 1 --print x {flags} --json");
    printed(&Rig::emulator().kernel(&words).exits(0).valid("run"), "x").clone()
}

fn floats(argument: &str, flags: &str) -> Vec<f64> {
    serde_json::from_value(contents(argument, flags)).unwrap()
}

#[test]
fn wrong_arguments_are_refused_with_the_signature_and_no_driver() {
    // Exit 2 rather than 3 on a machine with no NVIDIA GPU shows that no driver was asked.
    for (arguments, words) in [
        ("i32=1 f32=2 1xf32", "takes 4 arguments, and got 3"),
        (
            "i32=1 f32=2 1xf32 1xf32 i32=5",
            "takes 4 arguments, and got 5",
        ),
        (
            "i32=1 f64=2 1xf32 1xf32",
            "it has 8 bytes, but the parameter is float (4 bytes)",
        ),
        (
            "f32=1 f32=2 1xf32 1xf32",
            "a scalar of type f32, but the parameter is int",
        ),
        (
            "i32=1 f32=2 u64=4096 1xf32",
            "but the parameter is float const*",
        ),
        ("i32=1 f32=2 1xf64 1xf32", "a buffer of f64"),
        ("1xi32 f32=2 1xf32 1xf32", "give a scalar"),
        (
            "u8=300 f32=2 1xf32 1xf32",
            "300 does not fit u8, which holds 0 to 255",
        ),
        ("i32=1.5 f32=2 1xf32 1xf32", "not a whole number"),
        ("i32=1 f32=1e39 1xf32 1xf32", "does not fit f32"),
        ("1024 f32=2 1xf32 1xf32", "is no type or argument form"),
        ("i32=1 f32=2 3xf32=1,2 1xf32", "2 values for 3 elements"),
        ("i32=1 f32=2 0xf32 1xf32", "is not a length"),
    ] {
        run(&format!("offload-run examples/saxpy.ptx {arguments}"))
            .exits(2)
            .says(words)
            .says("saxpy(int, float, float const*, float*) takes:");
    }
}

#[test]
fn the_suggested_command_line_runs() {
    for file in ["examples/saxpy.hsaco", "examples/reverse.hsaco i32=1"] {
        let refused = run(&format!("offload-run {file}")).exits(2);
        run(&format!(
            "{} -d emu",
            refused.stderr.lines().last().unwrap()
        ))
        .exits(0);
    }
}

#[test]
fn the_suggested_command_line_keeps_the_flags_that_shape_the_launch() {
    const NO_LOOP: &str = "tests/fixtures/openmp/stand-ins/rocm-22.hsaco -k once";
    for (file, given, kept) in [
        (NO_LOOP, "", "--trip-count"),
        (NO_LOOP, "--trip-count 1000", "--trip-count 1000"),
        (NO_LOOP, "--grid 2", "--grid 2"),
        (
            "examples/reverse.hsaco",
            "--dyn-shared 4KiB",
            "--dyn-shared 4096",
        ),
        (
            "examples/saxpy.hsaco",
            "--cooperative --stack 64",
            "--cooperative --stack 64",
        ),
        (
            "tests/fixtures/launch/groupprivate-v4.hsaco",
            "--launch-env v4",
            "--launch-env v4",
        ),
    ] {
        let refused = run(&format!("offload-run -d emu {file} wrong {given}")).exits(2);
        let line = refused.stderr.lines().last().unwrap();
        assert!(line.contains(kept) && line.contains("-d emu"), "{line}");
        run(&format!("{line} --dry-run")).exits(0);
    }
}

#[test]
fn a_type_that_the_file_does_not_give_is_reported_as_unchecked() {
    let bare = "offload-run -d emu tests/fixtures/openmp/llvm22-gfx90a/bare.hsaco out:1xi32";
    run(&format!("{bare} i32=1"))
        .exits(0)
        .says("only a size for arg0, arg1, so the type is unchecked");
}

#[test]
fn names_must_exist_and_be_unique() {
    let rig = Rig::emulator();
    rig.kernel("copy_bytes a:4xu8 a:4xu8 u32=4")
        .exits(2)
        .says("two buffers are named `a`");
    rig.kernel("copy_bytes a:4xu8 ptr=b u32=4")
        .exits(2)
        .says("no buffer named `b`; the buffers are a");
    rig.kernel("copy_bytes a:4xu8 ptr=a+5 u32=4")
        .exits(2)
        .says("past the end of a, which has 4 bytes");
    rig.kernel("copy_bytes 4xu8 4xu8=9 u32=4 --expect arg0=9 --print arg2")
        .exits(2)
        .says("the buffers are arg0, arg1");
    rig.kernel("count_launches 1xi32 --global lunches=i32=1")
        .exits(2)
        .says("launches");
    rig.kernel("count_launches 1xi32 --global launches=i64=1")
        .exits(2)
        .says("the value has 8 bytes, but the variable has 4");
    rig.kernel("by_value 4xf32 struct=i8=1,null")
        .exits(2)
        .says("it has 16 bytes")
        .says("(32 bytes)");
}

#[test]
fn fills_give_their_values() {
    assert_eq!(
        contents("4xi8=-128,127,0xff,0", ""),
        json!([-128, 127, -1, 0])
    );
    assert_eq!(contents("2x2xf16=iota", ""), json!([0.0, 1.0, 2.0, 3.0]));
    assert_eq!(
        contents("3xf32=0.1,nan,-inf", ""),
        json!([0.1, "nan", "-inf"])
    );
    assert_eq!(contents("2xbf16=1.01", ""), json!([1.0078125, 1.0078125]));
    Rig::emulator()
        .kernel("copy_bytes 257xu8=iota null u32=0")
        .exits(2)
        .says("iota counts past the type");
}

#[test]
fn random_fills_follow_the_seed_and_their_distribution() {
    let normal = floats("20000xf32=normal", "");
    assert_eq!(normal, floats("20000xf32=normal", "--seed 0"));
    assert_ne!(normal, floats("20000xf32=normal", "--seed 1"));
    let moment =
        |power| normal.iter().map(|value| value.powi(power)).sum::<f64>() / normal.len() as f64;
    assert!(
        moment(1).abs() < 0.03 && (moment(2) - 1.0).abs() < 0.05 && (moment(4) - 3.0).abs() < 0.3
    );

    let narrow = floats("5000xbf16=uniform:-1:1", "");
    assert!(
        narrow.iter().all(|value| (-1.0..1.0).contains(value))
            && narrow.iter().any(|&value| value > 0.99)
    );
    let mut integers = floats("500xi32=uniform:-2:2", "");
    integers.sort_by(f64::total_cmp);
    integers.dedup();
    assert_eq!(integers, [-2.0, -1.0, 0.0, 1.0]);

    let report = Rig::emulator()
        .kernel("copy_bytes a:4xf32=normal b:4xf32=normal u32=0 --print a --print b --json")
        .json();
    assert_ne!(printed(&report, "a"), printed(&report, "b"));
}

#[test]
fn local_arguments_are_aligned_after_the_static_bytes_and_counted() {
    let locals =
        "offload-run -d emu tests/fixtures/launch/locals.hsaco out:3xi32 --block 1 shared=3";
    run(&format!("{locals} shared=16 --expect out=4,8,7")).exits(0);
    run(&format!("{locals} shared=65529"))
        .exits(2)
        .says("4 static + 0 dynamic + 3 for arg1 + 1 for alignment + 65529 for arg2 = 65537");
    run(&format!("{locals} 2xi64"))
        .exits(2)
        .says("write shared=BYTES");
}

#[test]
fn a_value_can_come_from_a_file_whose_name_has_commas() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a,b=c@d.bin"), 77i32.to_le_bytes()).unwrap();
    let line = "offload-run -d emu tests/fixtures/launch/kernels.hsaco -k misbehave out:1xi32 \
     bytes=@~/a,b=c@d.bin --expect out=@~/a,b=c@d.bin";
    finish(command(line).env("HOME", folder.path())).exits(0);
}

#[test]
fn a_triton_kernel_of_any_version_takes_only_the_users_arguments() {
    for version in ["3.2.0", "3.3.1", "3.6.0"] {
        let add = format!(
            "offload-run -d emu tests/fixtures/formats/triton/{version}-hip 256xf32=iota sum:1xf32 i32=100"
        );
        let report = run(&format!("{add} --expect sum=4950 --json"))
            .exits(0)
            .valid("run");
        assert_eq!(
            (
                &report["launch"]["block"][0],
                &report["launch"]["dyn_shared"]
            ),
            (&json!(256), &json!(16))
        );
        run(&format!("{add} --block 32,32,32"))
            .exits(2)
            .says("requires a block of exactly 256");
        run(&format!("{add} --dyn-shared 0"))
            .exits(2)
            .says("less than the 16 bytes");
    }
}

#[test]
fn a_triton_kernel_that_needs_too_much_shared_memory_must_be_compiled_again() {
    let (from, folder) = (
        "tests/fixtures/formats/triton/3.6.0-hip",
        tempfile::tempdir().unwrap(),
    );
    std::fs::copy(format!("{from}/add.hsaco"), folder.path().join("add.hsaco")).unwrap();
    let sidecar = std::fs::read(format!("{from}/add.json")).unwrap();
    let mut sidecar: Value = serde_json::from_slice(&sidecar).unwrap();
    sidecar["shared"] = json!(262144);
    std::fs::write(folder.path().join("add.json"), sidecar.to_string()).unwrap();
    let folder = folder.path().display();
    run(&format!(
        "offload-run -d emu {folder}/add.hsaco 256xf32=iota 1xf32 i32=100"
    ))
    .exits(2)
    .says("smaller blocks or fewer stages");
}
