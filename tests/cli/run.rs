//! The main job, and what goes wrong before a launch.

use crate::scenarios::Rig;
use crate::support::{command, finish, run};
use offload::internals::Image;
use serde_json::json;

const EXAMPLE: &str = "offload-run -d emu examples/dynshared.hsaco";
const SIZE: &str = "LIBOMPTARGET_SHARED_MEMORY_SIZE";

#[test]
fn the_example_needs_only_its_shared_memory() {
    let report = run(&format!("{EXAMPLE} --dyn-shared 256 --json"))
        .exits(0)
        .says("scratch buffer")
        .valid("run");
    assert_eq!(report["buffers"][0]["preview"][0], 42);
    assert_eq!(report["buffers"][0]["bytes"], 4096);
    assert_eq!(report["launch"]["grid"], json!([1, 1, 1]));
    assert_eq!(
        report["openmp"]["device_environment"]["dynamic_shared"],
        256
    );
}

#[test]
fn four_bytes_too_few_name_the_address_the_size_and_the_thread() {
    let text = run(&format!("{EXAMPLE} --dyn-shared 252"))
        .exits(4)
        .says("shared-out-of-bounds")
        .says("thread 0 of group 0");
    let report = run(&format!("{EXAMPLE} --dyn-shared 252 --json"))
        .exits(4)
        .valid("run");
    let allowed = report["launch"]["static_shared"].as_u64().unwrap() + 252;
    assert_eq!(report["findings"][0]["address"], allowed);
    assert!(
        report["findings"][0]["message"]
            .as_str()
            .unwrap()
            .contains(&allowed.to_string()),
        "{text}"
    );
}

#[test]
fn the_variable_stands_in_for_the_flag_which_wins() {
    let with = |value: &str, flags: &str| {
        finish(command(&format!("{EXAMPLE} out:1xi32 --expect out=42 {flags}")).env(SIZE, value))
    };
    with("256", "").exits(0);
    with("252", "--dyn-shared 256").exits(0);
    with("256", "--dyn-shared 252").exits(4);
    for bad in ["-256", "lots", "256.5", "99999999999999999999999"] {
        with(bad, "").exits(2).says(&format!("{SIZE}={bad}"));
    }
}

#[test]
fn bad_sizes_are_refused_by_name() {
    for (flags, words) in [
        ("--dyn-shared -1", "`-1` is not a size"),
        ("--dyn-shared 1.5KiB", "is not a size"),
        ("--dyn-shared 99999999999999999999", "too large"),
        ("--dyn-shared 18446744073709551615", "allows 65536"),
        ("--dyn-shared 4294967552", "allows 65536"),
        ("--grid 0", "whole numbers from 1"),
        ("--grid 1,2,3,4", "X,Y,Z"),
        ("out:1xi32 --grid 4294967295", "use a smaller grid"),
        ("--block 2048", "at most 256"),
        ("--timeout -1", "number of seconds"),
        ("99999999999999999xf64", "over the limit"),
        ("4000000000000xi32", "arg0"),
    ] {
        let report = run(&format!("{EXAMPLE} {flags} --json"))
            .exits(2)
            .reports(words)
            .valid("run");
        assert_eq!(report["status"], "refused", "{flags}");
    }
}

#[test]
fn each_kind_of_unusable_file_gets_one_message() {
    let folder = tempfile::tempdir().unwrap();
    let [hsaco, cubin] = ["hsaco", "cubin"]
        .map(|extension| std::fs::read(format!("examples/dynshared.{extension}")).unwrap());
    let files: [(&str, Option<&[u8]>, &str); 5] = [
        ("missing", None, "No such file"),
        ("nothing", Some(b""), "empty"),
        ("cut.hsaco", Some(&hsaco[..hsaco.len() / 2]), "truncated"),
        ("cut.cubin", Some(&cubin[..cubin.len() - 40]), "truncated"),
        ("foreign", Some(b"\x89PNG\r\n\x1a\n and so on"), "not"),
    ];
    for (name, bytes, words) in files {
        let path = folder.path().join(name);
        if let Some(bytes) = bytes {
            std::fs::write(&path, bytes).unwrap();
        }
        let refused = run(&format!("offload-run {} --json", path.display()))
            .exits(2)
            .says(words)
            .says(name);
        assert_eq!(refused.stderr.lines().count(), 1, "{refused}");
        assert_eq!(refused.valid("run")["error"]["kind"], "bad-input");
    }
}

#[test]
fn a_wrong_or_vague_kernel_name_lists_the_real_ones() {
    let rig = Rig::emulator();
    rig.kernel("saxpy")
        .exits(2)
        .says("no kernel that matches `saxpy`")
        .says("increment(int*)");
    rig.kernel("_by")
        .exits(2)
        .says("`_by` matches 2 kernels")
        .says("copy_bytes");
    rig.run("tests/fixtures/launch/kernels.hsaco")
        .exits(2)
        .says("choose one with -k");
}

#[test]
fn an_image_that_no_device_can_run_exits_3() {
    run("offload-run examples/dynshared.cubin -d emu 1xi32")
        .exits(3)
        .says("nvcc -ptx");
    run("offload-run examples/dynshared.hsaco -d emu:gfx1030")
        .exits(3)
        .says("gfx90a");
    run("offload-run examples/dynshared.hsaco -d hsa:99")
        .exits(3)
        .says("-d emu");
    run("offload-run examples/dynshared.hsaco -d tpu")
        .exits(2)
        .says("names no device");
}

#[test]
fn the_emulator_is_never_timed() {
    let report = run("offload bench examples/dynshared.hsaco --dyn-shared 256 -d emu --json")
        .exits(3)
        .says("needs a real GPU")
        .valid("run");
    assert_eq!(
        (&report["timing"], &report["runs"]),
        (&json!(null), &json!(0))
    );
}

#[test]
fn a_default_launch_that_would_skip_most_of_a_buffer_suggests_a_grid() {
    let rig = Rig::emulator();
    rig.kernel("increment y:1000xi32=0")
        .exits(2)
        .says("--grid 4 --block 256");
    rig.kernel("increment y:1024xi32=0 --grid 4 --block 256 --expect y=1")
        .exits(0);
}

#[test]
fn a_kernel_with_dynamic_shared_memory_must_be_given_a_size() {
    run("offload-run examples/reverse.hsaco 256xi32=iota")
        .exits(2)
        .says("--dyn-shared");
}

#[test]
fn a_hip_constructor_runs_once_before_each_launch() {
    // The first also has a kernel that walks the array of constructors.
    for file in ["constructed", "constructed-directly"] {
        let words = "out:1xi32 --expect out=1 --repeat 2";
        run(&format!(
            "offload-run -d emu tests/fixtures/launch/{file}.hsaco {words}"
        ))
        .exits(0);
    }
}

#[test]
fn a_dry_run_launches_and_saves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let words = format!(
        "misbehave out:1xi32 i32=2 --dry-run --save out={}/out.npy",
        folder.path().display()
    );
    Rig::emulator()
        .kernel(&words)
        .exits(0)
        .says("the vendor's default")
        .says("nothing was launched");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn launches_that_the_device_cannot_make_are_refused() {
    Rig::emulator()
        .kernel("increment 4xi32=0 --block 1 --grid 2 --cluster 2")
        .exits(2)
        .says("sm_90");
    Rig::emulator()
        .kernel("increment 4xi32=0 --block 1 --grid 3 --cluster 2")
        .exits(2)
        .says("whole number of clusters");
    Rig::emulator()
        .kernel("increment 4xi32=0 --num-teams 2")
        .exits(2)
        .says("for OpenMP kernels");
}

#[test]
fn usage_errors_are_json_too() {
    for (line, schema) in [
        ("offload run --json", "run"),
        ("offload-run a --bogus --json", "run"),
        ("offload info --json --bogus", "info"),
    ] {
        assert_eq!(
            run(line).exits(2).valid(schema)["error"]["kind"],
            "bad-input"
        );
    }
    assert_eq!(
        run("offload --json").exits(2).json()["error"]["kind"],
        "bad-input"
    );
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let refused = run("offload-run examples/dynshared.hsaco -k \x1b[2J")
        .exits(2)
        .says("\\u{1b}[2J");
    assert!(!refused.stderr.contains('\x1b'));
}

#[test]
fn a_closed_pipe_keeps_the_exit_code_and_prints_no_panic() {
    for (line, code) in [
        (format!("{EXAMPLE} --dyn-shared 252"), 4),
        ("offload completions bash".into(), 0),
        ("offload --help".into(), 0),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(finish(command(&line).stdout(writer)).exits(code).stderr, "");
    }
}

#[test]
fn the_suggested_line_runs_for_a_name_that_starts_with_a_dash() {
    let refused = run("offload-run tests/fixtures/types/unlisted.hsaco --kernel=-sub").exits(2);
    let line = refused.stderr.lines().last().unwrap();
    run(&format!("{line} -d emu --dry-run"))
        .exits(0)
        .says("-subtract");
}

fn twin(number: u32, extension: &str) -> Vec<u8> {
    std::fs::read(format!("tests/fixtures/types/twin-{number}.{extension}")).unwrap()
}

#[test]
fn two_images_are_the_same_for_a_kernel_only_if_all_that_it_reaches_is() {
    for extension in ["hsaco", "cubin", "ptx"] {
        let [one, two, three, four] =
            [1, 2, 3, 4].map(|number| Image::parse(twin(number, extension)).unwrap());
        assert!(one.has_same_code(&two, "same"), "{extension}");
        assert!(one.has_same_code(&three, "same"), "{extension}");
        assert!(!one.has_same_code(&two, "differs"), "{extension}");
        assert!(!three.has_same_code(&four, "looks_up"), "{extension}");
    }
}

#[test]
fn different_kernels_of_one_name_are_refused_with_the_way_to_choose() {
    let mut archive = b"!<arch>\n".to_vec();
    for number in [1, 2] {
        let mut image = twin(number, "hsaco");
        image.resize(image.len().next_multiple_of(2), 0);
        let name = format!("twin{number}.o/");
        archive.extend(
            format!(
                "{name:16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n",
                0,
                0,
                0,
                644,
                image.len()
            )
            .bytes(),
        );
        archive.extend(image);
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("twins.a"), archive).unwrap();
    let within = |line: &str| finish(command(line).current_dir(folder.path()));
    within("offload-run -d emu twins.a -k same out:1xi32 i32=1 --expect out=7").exits(0);
    within("offload-run -d emu twins.a -k differs out:1xi32")
        .exits(2)
        .says("image 1: gfx90a hsaco")
        .says("twin2.o")
        .says("offload inspect twins.a --extract DIR");
    within("offload inspect twins.a --extract DIR").exits(0);
    within("offload-run -d emu DIR/twins.a.1.gfx90a.hsaco -k differs out:1xi32 --expect out=2")
        .exits(0);
}

#[test]
fn two_kernels_of_one_demangled_name_are_told_apart_by_symbol() {
    let folder = tempfile::tempdir().unwrap();
    let symbols = ["_ZN14_GLOBAL__N_1_a1kEi", "_ZN14_GLOBAL__N_1_b1kEi"];
    let entries = symbols.map(|symbol| format!(".entry {symbol}(.param .u32 n) {{ ret; }}\n"));
    let text = format!(
        ".version 7.0\n.target sm_80\n.address_size 64\n{}",
        entries.concat()
    );
    std::fs::write(folder.path().join("two.ptx"), text).unwrap();
    let choose = |name| {
        finish(command(&format!("offload-run two.ptx -k {name}")).current_dir(folder.path()))
    };
    let refused = choose("k")
        .exits(2)
        .says("the same name")
        .says(symbols[0])
        .says(symbols[1]);
    assert!(!refused.stderr.contains("more of"), "{refused}");
    choose(symbols[1]).exits(2).says("takes 1 argument");
}
