//! What can be done with a recording, and what is refused of one that comes from a stranger.

use super::emulate;
use crate::scenarios::launch_files::{Folder, UNREACHABLE, USUAL, floats, words};
use crate::scenarios::printed;
use crate::scenarios::spoilt::{recording, repeated_copy};
use crate::support::run;
use serde_json::json;
use std::fs;
use std::os::unix::fs::symlink;

/// `saxpy` on 1, 2, 3, 4 and four ones, which lie in one allocation with four more numbers behind them. The
/// parameters are split so that nothing gives the buffers a type.
fn saxpy(result: [f32; 4]) -> Folder {
    let folder = Folder::new("hsaco");
    fs::copy("examples/saxpy.hsaco", folder.at("saxpy.hsaco")).unwrap();
    let memory = |y| {
        [(
            USUAL,
            floats([[1.0, 2.0, 3.0, 4.0], y, [9.0; 4]].as_flattened()),
        )]
    };
    folder.write_data("before.data", 4096, &memory([1.0; 4]));
    folder.write_data("after.data", 4096, &memory(result));
    let text = format!(
        r#"format = 1
[[launch]]
file = "saxpy.hsaco"
block = 4
params = ["04000000", "00000040", "ptr=x", "ptr=y+0"]
[recording]
before = "before.data"
after = "after.data"
source = {{ device = "a GPU", target = "gfx90a" }}
memory = [{{ address = "{USUAL:#x}", bytes = 48, buffers = {{ x = 0, y = 16 }} }}]
"#
    );
    folder.write("launch.toml", text);
    folder
}

const RIGHT: [f32; 4] = [3.0, 5.0, 7.0, 9.0];

#[test]
fn recorded_bytes_can_be_viewed_saved_and_expected() {
    let folder = saxpy(RIGHT);
    let (dir, saved) = (folder.at(""), folder.at("y.bin"));
    let line = format!("{dir} --view y=2x2xf32 --print y --save y={saved} --check --json");
    let report = emulate(&line).exits(0).valid("run");
    assert_eq!(*printed(&report, "y"), json!(RIGHT));
    assert_eq!(fs::read(saved).unwrap(), floats(&RIGHT));
    let shapes =
        [0, 1, 2].map(|at| ["name", "type", "bytes"].map(|key| &report["buffers"][at][key]));
    assert_eq!(
        json!(shapes),
        json!([["x", "f32", 16], ["y", "f32", 16], ["y_rest", "u8", 16]])
    );
    assert!(
        report["not_checked"]
            .to_string()
            .contains("overruns between neighbours")
    );

    emulate(&format!("{dir} --view y=4xf32 --expect y=3,5,7,8"))
        .exits(1)
        .says("y differs from --expect");
    emulate(&format!("{dir} --view y=9xf32"))
        .exits(2)
        .says("ends 32 bytes after its start");
    emulate(&format!("{dir} --view z=f32"))
        .exits(2)
        .says("no buffer named `z`");
    emulate(&format!("{dir} --save y={}", folder.at("after.data")))
        .exits(2)
        .says("a part of the recording");
}

#[test]
fn a_tolerance_needs_a_type() {
    let folder = saxpy([3.0, 5.0, 7.0, 9.001]);
    let dir = folder.at("");
    emulate(&dir)
        .exits(1)
        .says("y differs from the recording")
        .says("--view y=TYPE");
    emulate(&format!("{dir} --expect y=1.5"))
        .exits(2)
        .says("--view y=");
    // The bytes differ by less than this.
    emulate(&format!("{dir} --atol 255")).exits(1);
    emulate(&format!("{dir} --view f32 --rtol 1e-3"))
        .exits(0)
        .says("ok: all memory is as recorded within rtol 1e-3");
    emulate(&format!("{dir} --view f32 --rtol 1e-5"))
        .exits(1)
        .says("y[3] is 9, expected 9.001");
    emulate(&format!("{dir} --view f32 --atol 100"))
        .exits(1)
        .says("empty-check");
    folder.edit("ptr=x", "ptr=x+0");
    emulate(&format!("{dir} --rtol 1e-3"))
        .exits(2)
        .says("--view y=bf16");
}

#[test]
fn a_launch_that_changed_nothing_shows_nothing() {
    let folder = saxpy([1.0; 4]);
    folder.edit("04000000", "00000000");
    emulate(&folder.at(""))
        .exits(1)
        .says("the recorded launch changed none of the memory");
    emulate(&format!("{} --ignore all --repeat 2", folder.at("")))
        .exits(0)
        .says("no result was checked");
    // Nor does a check that leaves out all that changed.
    let folder = saxpy(RIGHT);
    emulate(&format!("{} --ignore y", folder.at("")))
        .exits(1)
        .says("empty-check");
}

#[test]
fn other_kernels_run_over_the_recorded_memory() {
    let folder = saxpy([1.0, 2.0, 3.0, 4.0]);
    folder.edit("00000040", "0000803f");
    folder.write_data(
        "before.data",
        4096,
        &[
            (USUAL, floats(&[1.0, 2.0, 3.0, 4.0])),
            (USUAL + 32, floats(&[9.0; 4])),
        ],
    );
    let (dir, kernels) = (folder.at(""), folder.at("kernels"));
    emulate(&format!("{dir} --with {kernels} -k copy_bytes"))
        .exits(2)
        .says("have [4, 4, 8, 8] bytes");
    // With `a` 1 and `y` zeros, a copy gives the same.
    emulate(&format!(
        "{dir} --with {kernels} -k copy_bytes ptr=y ptr=x u32=16"
    ))
    .exits(0)
    .says("as recorded");
    let text = "format = 1\n[[launch]]\nfile = 'kernels'\nkernel = 'copy_bytes'\nblock = 2\n\
                args = ['ptr=y', 'ptr=x', 'u32=16']";
    let copy = folder.write("copy.toml", text);
    emulate(&format!("{dir} --against {copy}"))
        .exits(0)
        .says("as recorded, both sides agree");
    folder.write("copy.toml", text.replace("u32=16", "u32=12"));
    emulate(&format!("{copy} --against {dir}"))
        .exits(1)
        .says("y differs from");
}

#[test]
fn variables_are_held_to_the_image_of_the_recorded_target() {
    let folder = Folder::new("hsaco");
    fs::copy("tests/fixtures/launch/sized.hipfb", folder.at("sized")).unwrap();
    folder.write_data("before.data", 4096, &[(USUAL, words(&[5]))]);
    folder.write_data("after.data", 4096, &[(USUAL, words(&[6]))]);
    let text = format!(
        "format = 1\nlaunch = [{{ file = 'sized', block = 1, params = [] }}]\n\
         [recording]\nbefore = 'before.data'\nafter = 'after.data'\nsource.target = 'gfx90a'\n\
         variable = [{{ file = 'sized', name = 'counts', address = '{USUAL:#x}', bytes = 8 }}]"
    );
    let file = folder.write("launch.toml", text);
    emulate(&file).exits(0).says("emu:gfx90a");
    emulate(&format!("{file} -d emu:gfx1030"))
        .exits(2)
        .says("counts was recorded with 8 bytes, and has 4");
}

#[test]
fn poison_serves_where_the_recorded_build_cannot_run() {
    let folder = repeated_copy("hsaco", [7, 7, 9, 0]);
    let other = folder.at("other");
    fs::copy("tests/fixtures/launch/kernels.ptx", folder.at("kernels")).unwrap();
    folder.edit("08000000", "00000000");
    let with = format!("{} --with {other} -d emu:gfx90a", folder.at(""));
    run(&format!("offload run {with}"))
        .exits(0)
        .says("warning: y did not change")
        .says("The recorded build could not be asked");
    run(&format!("offload run {with} --poison y --view y=1xu64"))
        .exits(1)
        .says("y[0] was never written, expected 7");
    folder.edit("00000000", "08000000");
    run(&format!("offload run {with} --poison y"))
        .exits(1)
        .says("give its shape with --view");
    let line = format!("offload run {with} --poison y --view y=1xu64 --json");
    let report = run(&line).exits(0).valid("run");
    assert_eq!(
        json!([report["buffers"][1]["as_recorded"], report["warnings"]]),
        json!([true, []])
    );
}

#[test]
fn a_launch_that_did_not_finish_in_the_program_has_no_result() {
    let folder = saxpy([1.0; 4]);
    folder.edit("[recording]", "[recording]\nno-result = 'it faulted'");
    emulate(&folder.at(""))
        .exits(0)
        .says("the recording has no result: it faulted")
        .says("no result was checked");
}

#[test]
fn memory_may_begin_between_words() {
    let folder = saxpy(RIGHT);
    folder.edit(
        &format!("{USUAL:#x}\", bytes = 48"),
        &format!("{:#x}\", bytes = 52", USUAL - 4),
    );
    folder.edit("x = 0, y = 16", "x = 4, y = 20");
    emulate(&folder.at("")).exits(0);
}

#[test]
fn inspect_describes_a_recording() {
    let folder = saxpy(RIGHT);
    folder.edit(
        "[recording]",
        "[recording]\nnot-replayable = [\"it reads a \\u001b[1mtexture\"]",
    );
    let dir = folder.at("");
    let report = run(&format!("offload inspect {dir} --json"))
        .exits(0)
        .valid("inspect");
    let y = json!({"name": "y", "is_variable": false, "address": USUAL + 16, "bytes": 32, "changed_bytes": 8});
    assert_eq!(report["launch_files"][0]["recorded"][1], y);
    assert_eq!(report["files"].as_array().unwrap().len(), 1);
    let warning = r"not faithful: it reads a \u{1b}[1mtexture";
    run(&format!("offload inspect {dir}"))
        .exits(0)
        .says("48 bytes from a GPU")
        .says(warning);
    emulate(&dir).exits(0).says(warning);
}

#[test]
fn paths_stay_inside_the_folder() {
    let outside = saxpy(RIGHT);
    let up = format!("../{}/", outside.path().file_name().unwrap().display());
    for (from, to) in [
        ("\"saxpy", format!("\"{}saxpy", outside.at(""))),
        ("\"after", format!("\"{up}after")),
        (
            "format = 1",
            format!("format = 1\nbuffers = ['z:48xu8=@{up}tables']"),
        ),
    ] {
        let folder = saxpy(RIGHT);
        folder.edit(from, &to);
        emulate(&folder.at("launch.toml"))
            .exits(2)
            .says("must stay inside it");
    }
    for (link, target) in [
        ("before.data", "before.data"),
        ("launch.toml", "launch.toml"),
        ("saxpy.json", "tables"),
    ] {
        let folder = saxpy(RIGHT);
        _ = fs::remove_file(folder.at(link));
        symlink(outside.at(target), folder.at(link)).unwrap();
        emulate(&folder.at("")).exits(2).says("must stay inside it");
    }
    for key in ["save = 'y=y.npy'", "against = 'gpu'"] {
        let folder = saxpy(RIGHT);
        folder.edit("format = 1", &format!("format = 1\n{key}"));
        emulate(&folder.at(""))
            .exits(2)
            .says("may not have the key");
    }
}

#[test]
fn sizes_and_damage_are_refused() {
    for (from, to, message) in [
        (
            "bytes = 48",
            "bytes = 1099511627776",
            "1 TiB of memory, and the limit is 4 GiB",
        ),
        (
            "bytes = 48",
            "bytes = 9223372036854775807",
            "beyond the addresses",
        ),
        ("bytes = 48", "bytes = 40", "where no memory is recorded"),
        ("y = 16", "y = 48", "y begins at byte 48"),
        (
            "[{",
            "[{ address = '0x7e3a00200008', bytes = 1 }, {",
            "overlap other memory",
        ),
        ("00000040", "0000004", "neither pairs of hexadecimal digits"),
    ] {
        let folder = saxpy(RIGHT);
        folder.edit(from, to);
        emulate(&folder.at("")).exits(2).says(message);
    }
    let folder = saxpy(RIGHT);
    let (dir, sound) = (folder.at(""), fs::read(folder.at("before.data")).unwrap());
    emulate(&format!("{dir} --max-size 47"))
        .exits(2)
        .says("the limit is 47 bytes");
    let huge = saxpy(RIGHT);
    let image = fs::File::options().write(true).open(huge.at("saxpy.hsaco"));
    image.unwrap().set_len(100 << 30).unwrap();
    emulate(&huge.at(""))
        .exits(2)
        .says("the limit for an image");
    // A frame that unpacks to far more than its entry says.
    folder.write_data("before.data", 4096, &[(USUAL, vec![0; 1 << 20])]);
    let mut bomb = fs::read(folder.at("before.data")).unwrap();
    let length = bomb.len() - 16;
    bomb[length..][..4].copy_from_slice(&48u32.to_le_bytes());
    for damaged in [&sound[..sound.len() - 3], &bomb, &[0; 64]] {
        folder.write("before.data", damaged);
        let report = emulate(&format!("{dir} --json")).exits(2).json();
        assert!(
            report["error"]["message"]
                .to_string()
                .contains("before.data is damaged")
        );
    }
}

/// The folders hold what `record` stored in format 1, on an NVIDIA GPU and over the fake AMD driver.
#[test]
fn recordings_of_format_1_still_replay() {
    for runtime in ["cuda", "cuda-checksums", "hip"] {
        let line =
            format!("tests/fixtures/format-1/{runtime} --view total=i32 --print total --json");
        let report = emulate(&line).exits(0).valid("run");
        assert_eq!(
            *printed(&report, "total"),
            json!([(0..63).map(|i| i * i).sum::<i32>()])
        );
        let buffers = report["buffers"].as_array().unwrap();
        assert!(buffers.iter().all(|buffer| buffer["as_recorded"] == true));
    }
}

#[test]
fn another_build_does_not_hide_a_missing_recording() {
    let folder = saxpy(RIGHT);
    let with = format!("--with {} -k increment", folder.at("kernels"));
    emulate(&format!("{} {with}", folder.at("misspelt")))
        .exits(2)
        .says("misspelt");
    emulate(&format!("{} {with}", folder.at("after.data")))
        .exits(2)
        .says("after.data");
    fs::remove_file(folder.at("launch.toml")).unwrap();
    emulate(&format!("{} {with}", folder.at("")))
        .exits(2)
        .says("has no launch.toml");
}

#[test]
fn the_launch_that_the_emulator_cannot_run_is_the_one_that_is_named() {
    let folder = recording(
        "ptx",
        &[("increment", 1, "'ptr=y'"); 2],
        "y = 0",
        [&[0], &[2]],
    );
    let ptx = fs::read_to_string(folder.at("kernels")).unwrap();
    let target = ptx.lines().find(|it| it.starts_with(".target")).unwrap();
    folder.write("other", ptx.replace(target, ".target sm_80"));
    folder.edit("file = 'kernels'", "file = 'other'");
    fs::copy("examples/dynshared.cubin", folder.at("kernels")).unwrap();
    folder.edit(
        "'kernels'\nkernel = 'increment'\nblock = 1\nparams = ['ptr=y']",
        "'kernels'\nargs = ['ptr=y']",
    );
    emulate(&folder.at(""))
        .exits(3)
        .says("kernels: the emulator runs NVIDIA's PTX");
}

#[test]
fn a_recorded_buffer_may_get_other_contents() {
    let folder = saxpy(RIGHT);
    let line = format!("{} --buffer x:2xf32=10 --view y=4xf32", folder.at(""));
    emulate(&line)
        .exits(0)
        .says("with other contents in x")
        .says("no result was checked");
    // The rest of x is as recorded.
    emulate(&format!("{line} --expect y=21,21,7,9")).exits(0);
    let copy = folder.write("copy.hsaco", fs::read("examples/saxpy.hsaco").unwrap());
    emulate(&format!("{line} --against {copy} --expect y=21,21,7,9"))
        .exits(0)
        .says("both sides agree");
    emulate(&line.replace("2xf32", "13xf32"))
        .exits(2)
        .says("--buffer x: 13xf32 has 52 bytes");
    emulate(&format!("{line} --view x=f32"))
        .exits(2)
        .says("give one");
    emulate(&format!(
        "{} --buffer x:8xf32=0 --buffer y:4xf32=0",
        folder.at("")
    ))
    .exits(2)
    .says("`y` lies within");
}

/// `write_range` stores 5 to 8 at elements 4 to 7 of its pointer, which span two allocations.
#[test]
fn neighbours_and_a_pointer_below_them_move_together() {
    let (folder, [low, high]) = (Folder::new("hsaco"), [UNREACHABLE, UNREACHABLE + 8]);
    folder.write_data("before.data", 4096, &[]);
    let after = [(low, words(&[5 | 6 << 32])), (high, words(&[7 | 8 << 32]))];
    folder.write_data("after.data", 4096, &after);
    let text = format!(
        "format = 1\n[[launch]]\nfile = 'kernels'\nkernel = 'write_range'\nblock = 8\n\
         params = ['ptr=y-16', '04000000', '08000000']\n\
         [recording]\nbefore = 'before.data'\nafter = 'after.data'\nsource = {{}}\n\
         memory = [{{ address = '{low:#x}', bytes = 8, buffers.y = 0 }}, {{ address = '{high:#x}', bytes = 8 }}]\n\
         reach = [{{ address = '{:#x}', bytes = 16 }}]",
        low - 16
    );
    let file = folder.write("launch.toml", text);
    let report = emulate(&format!("{file} --json")).exits(0).json();
    assert_eq!(report["recording"]["at_recorded_addresses"], false);
    folder.edit("bytes = 16", "bytes = 1099511627776");
    emulate(&file).exits(2).says("the limit is 16 MiB");
}
