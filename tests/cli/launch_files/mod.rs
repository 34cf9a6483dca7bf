//! Launch files as people write them. The kernels are those of `tests/fixtures/launch`.

mod other_builds;
mod recordings;

use crate::scenarios::launch_files::Folder;
use crate::scenarios::printed;
use crate::support::{Finished, run};
use serde_json::json;
use std::fs;

/// `y` gets 1 to 8, and then each element is raised by 1.
const TWO: &str = r#"format = 1
buffers = ["y:8xi32"]

[[launch]]
file = "kernels"
kernel = "write_range"
block = 8
args = ["ptr=y", "u32=0", "u32=8"]

[[launch]]
file = "kernels"
kernel = "increment"
block = 8
args = ["ptr=y"]

[expect]
y = "2,3,4,5,6,7,8,9"
"#;

fn emulate(words: &str) -> Finished {
    run(&format!("offload run -d emu {words}"))
}

#[test]
fn mistakes_are_refused_with_their_line() {
    let folder = Folder::new("hsaco");
    for (from, to, message) in [
        ("block = 8", "blok = 8", "a.toml:7: unknown key `blok`"),
        (
            "format = 1",
            "format = 2\nnew = 1",
            "a.toml:1: format 2 is newer",
        ),
        ("block = 8", "rtol = 1", "go above the first [[launch]]"),
        ("block = 8", "block = '{B}'", "give --sweep B=VALUE"),
        ("format = 1", "", "begins with `format = 1`"),
        (
            "block = 8",
            "block = [8, 0]",
            "a.toml:7: block: `8,0` is not X",
        ),
        ("block = 8", "block = 8\nthread-limit = 8", "not both"),
        (
            "[\"ptr=y\"]",
            "[\"ptr=z\"]",
            "a.toml:11: launch 2: ptr=: there is no buffer named `z`",
        ),
        ("y = \"", "y = ", "a.toml:17: "),
    ] {
        emulate(&folder.write("a.toml", TWO.replacen(from, to, 1)))
            .exits(2)
            .says(message);
    }
    let file = folder.write("a.toml", TWO);
    emulate(&format!("{file} --buffer Y:8xi32"))
        .exits(2)
        .says("points to `Y`");
    emulate(&format!("{file} --grid 2"))
        .exits(2)
        .says("has 2 launches, and --grid would not say which");
    emulate(&format!("{file} --save y={file}"))
        .exits(2)
        .says("the launch file");
}

#[test]
fn a_file_may_be_saved_as_windows_saves_it() {
    let folder = Folder::new("hsaco");
    let text = format!("\u{feff}{}", TWO.replace('\n', "\r\n"));
    let wide: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), wide] {
        emulate(&folder.write("A.TOML", bytes))
            .exits(0)
            .says("ok: y is as expected");
    }
}

#[test]
fn paths_start_at_the_file_and_flags_override_keys() {
    let folder = Folder::new("hsaco");
    folder.write("y.bin", [5, 0, 0, 0, 6, 0, 0, 0]);
    fs::create_dir(folder.at("sub")).unwrap();
    let text = "format = 1\nbuffers = 'y:2xi32=@../y.bin'\nexpect = { y = [6, 6] }\nsave = { y = 'y.raw' }\n\
                [[launch]]\nfile = '../kernels'\nkernel = 'increment'\nblock = 1\nargs = ['ptr=y']";
    let file = folder.write("sub/a.toml", text);
    emulate(&file).exits(0);
    assert_eq!(
        fs::read(folder.at("sub/y.raw")).unwrap(),
        [6, 0, 0, 0, 6, 0, 0, 0]
    );
    emulate(&format!("{file} --block 2"))
        .exits(1)
        .says("y[1] is 7, expected 6");
    emulate(&format!("{file} ptr=y+4 --buffer y:2xi32=0 --expect y=0,1")).exits(0);
}

#[test]
fn a_sweep_comes_from_the_file_or_from_a_flag() {
    let folder = Folder::new("hsaco");
    let text = TWO.replace("u32=8", "u32={END}") + "[sweep]\nEND = [8, 7]";
    let file = folder.write("a.toml", text);
    let report = emulate(&format!("{file} --json")).exits(1).valid("run");
    assert_eq!(
        [0, 1].map(|row| &report["rows"][row]["status"]),
        ["ok", "failed"]
    );
    emulate(&format!("{file} --sweep END=8")).exits(0);
}

#[test]
fn a_report_tells_the_launches_apart() {
    let folder = Folder::new("hsaco");
    let file = folder.write("a.toml", TWO.replacen("ptr=y", "ptr=y+4", 1));
    let report = emulate(&format!("{file} --json")).exits(4).valid("run");
    assert_eq!(report["findings"][0]["launch"], 1);
    assert_eq!(report["kernel"], report["launches"][0]["kernel"]);

    let file = folder.write("a.toml", TWO);
    let report = emulate(&format!("{file} --profile --check --json"))
        .exits(0)
        .valid("run");
    let count = |launch: usize| {
        report["launches"][launch]["profile"]["instructions"]
            .as_u64()
            .unwrap()
    };
    assert!(
        count(0) > count(1),
        "only `write_range` compares and branches"
    );
    run(&format!("offload inspect {file}"))
        .exits(0)
        .says("a launch file of 2 launches")
        .says("launch 2   increment of kernels");
}

#[test]
fn each_side_of_against_has_its_own_launches_over_the_same_inputs() {
    let folder = Folder::new("hsaco");
    let copy = |from, to| {
        format!(
            "[[launch]]\nfile = 'kernels'\nkernel = 'copy_bytes'\nblock = 3\nargs = ['{to}', '{from}', 'u32=32']\n"
        )
    };
    // The random numbers of `x` would differ, as it is declared at another position.
    let through = copy("ptr=x", "between:8xf32") + &copy("ptr=between", "ptr=y");
    let through = folder.write(
        "through.toml",
        format!("format = 1\nbuffers = ['y:8xf32', 'x:8xf32=normal']\n{through}"),
    );
    let direct = format!(
        "{} -k copy_bytes y:8xf32 x:8xf32=normal u32=32 --block 8",
        folder.at("kernels")
    );
    emulate(&format!("{direct} --against {through}"))
        .exits(0)
        .says("only one side has between")
        .says("both sides agree");
    emulate(&format!(
        "{} --against {through}",
        direct.replace("y:8", "y:9")
    ))
    .exits(2)
    .says("y is 8xf32 here but 9xf32");

    let borrowing = format!("format = 1\n{}", copy("ptr=x", "ptr=y"));
    let other = folder.write("other.toml", &borrowing);
    let report = emulate(&format!(
        "{through} --against {other} --print x --print y --json"
    ))
    .exits(0)
    .json();
    assert_eq!(printed(&report, "y"), printed(&report, "x"));
    folder.write("other.toml", borrowing.replace("u32=32", "u32=28"));
    emulate(&format!("{through} --against {other}"))
        .exits(1)
        .says("in 1 of 8 elements");
    emulate(&format!("{through} --against {through}"))
        .exits(2)
        .reports("with itself");
}

#[test]
fn another_build_of_an_openmp_region_may_come_from_another_inode() {
    let folder = Folder::new("hsaco");
    let text = "format = 1\n[[launch]]\nfile = 'gone'\nkernel = '__omp_offloading_1_2_REGION'\ndyn-shared = 256";
    let image = "examples/dynshared.hsaco";
    let report = run(&format!("offload inspect {image} --json"))
        .exits(0)
        .json();
    let name = report["files"][0]["images"][0]["kernels"][0]["name"]
        .as_str()
        .unwrap();
    let region = name.trim_start_matches('_').splitn(5, '_').last().unwrap();
    let file = folder.write("a.toml", text.replace("REGION", region));
    let report = emulate(&format!("{file} --with {image} --dry-run --json"))
        .exits(0)
        .json();
    assert_eq!(report["kernel"], name);
}

#[test]
fn another_build_replaces_the_kernels_that_it_has() {
    let folder = Folder::new("hsaco");
    let text = "format = 1\nbuffers = ['x:1xf32=4', 'y:1xf32', 'z:1xf32']\nprint = ['z']\n\
                [[launch]]\nfile = 'tables'\nkernel = 'from_table'\nblock = 1\nargs = ['ptr=y', 'ptrs=x']\n\
                [[launch]]\nfile = 'gone'\nkernel = 'copy_bytes'\nblock = 1\nargs = ['ptr=z', 'ptr=y', 'u32=4']";
    let file = folder.write("a.toml", text);
    let report = emulate(&format!("{file} --with {} --json", folder.at("kernels")))
        .exits(0)
        .json();
    assert_eq!(*printed(&report, "z"), json!([4.0]));
    assert!(
        report["notes"]
            .to_string()
            .contains("lacks the kernel of launch 1")
    );
    emulate(&format!("{file} --with examples/saxpy.hsaco"))
        .exits(2)
        .says("has no kernel that matches");
}

#[test]
fn a_launch_that_names_no_kernel_gets_the_one_of_its_own_name() {
    let folder = Folder::new("hsaco");
    let kernel = |name: &str, value: u32| {
        format!(
            ".visible .entry {name}(.param .u64 p) {{ .reg .b64 %rd; .reg .b32 %r;\n\
             ld.param.u64 %rd, [p]; mov.u32 %r, {value}; st.u32 [%rd], %r; ret; }}\n"
        )
    };
    let image = |file, kernels: &[String]| {
        folder.write(
            file,
            format!(
                ".version 7.0\n.target sm_70\n.address_size 64\n{}",
                kernels.concat()
            ),
        )
    };
    image("first.ptx", &[kernel("first", 1)]);
    let second = image("second.ptx", &[kernel("second", 2)]);
    let both = image("both.ptx", &[kernel("second", 20), kernel("first", 10)]);
    let launch =
        |file, to| format!("[[launch]]\nfile = '{file}'\nblock = 1\nargs = ['ptr=y+{to}']\n");
    let text = format!(
        "format = 1\nbuffers = ['y:2xi32=0']\n{}",
        launch("first.ptx", 0)
    );
    let file = folder.write("a.toml", &text);
    emulate(&format!("{file} --with {both} --expect y=10,0")).exits(0);
    emulate(&format!("{file} --against {both}"))
        .exits(1)
        .says("y[0] is 1, expected 10");
    emulate(&format!("{file} --with {second} --expect y=2,0")).exits(0);
    folder.write("a.toml", text + &launch("second.ptx", 4));
    emulate(&format!("{file} --with {both} --expect y=10,20")).exits(0);
    emulate(&format!("{file} --with {second} --expect y=1,2"))
        .exits(0)
        .says("lacks the kernel of launch 1");
}
