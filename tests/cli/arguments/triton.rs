//! Triton's builds of every release, held to what their IR says, and found in a cache.

use crate::support::{Finished, run};
use std::path::{Path, PathBuf};

const BUILDS: &str = "tests/fixtures/types/triton";
const VERSIONS: [&str; 8] = [
    "3.2.0", "3.3.1", "3.4.0", "3.5.1", "3.6.0", "3.7.1", "3.8.0", "3.9.0",
];

/// 2 * (0 + 1 + ... + 1007).
const RIGHT: &str = "x:1024xf32=iota y:1xf32 i32=1008 f32=2 --grid 1 --expect y=1015056";

fn emulate(path: &Path, words: &str) -> Finished {
    run(&format!("offload-run -d emu {} {words}", path.display()))
}

fn build(name: &str) -> PathBuf {
    Path::new(BUILDS).join(name)
}

/// Copies one build to a folder under `root`.
fn copy(name: &str, root: &Path, folder: &str) -> PathBuf {
    let folder = root.join(folder);
    std::fs::create_dir_all(&folder).unwrap();
    for file in std::fs::read_dir(build(name)).unwrap() {
        let file = file.unwrap();
        std::fs::copy(file.path(), folder.join(file.file_name())).unwrap();
    }
    folder
}

fn edit(file: &Path, change: impl Fn(String) -> Vec<u8>) {
    std::fs::write(file, change(std::fs::read_to_string(file).unwrap())).unwrap();
}

#[test]
fn arguments_that_meet_the_ir_give_the_right_sum() {
    for version in VERSIONS {
        let folder = build(&format!("total-{version}-hip"));
        let passed = emulate(&folder, RIGHT).exits(0);
        assert!(!passed.to_string().contains("unchecked"), "{passed}");
        // 4 + 5 + ... + 19.
        let words =
            "ptr=x+16 y:1xf32 i32=16 f32=1 --buffer x:1024xf32=iota --grid 1 --expect y=184";
        emulate(&folder, words).exits(0);
    }
}

#[test]
fn arguments_that_break_the_ir_are_refused_for_both_vendors_with_no_driver() {
    let cases = [
        ("1024xf32=1 1xf32 i32=1001 f32=1", "a multiple of 16"),
        ("1024xf32=1 1xf32 i32=-8 f32=1", "a multiple of 16"),
        ("1024xf32=1 1xf32 struct=i32=8 f32=1", "a multiple of 16"),
        (
            "ptr=x+4 1xf32 i32=16 f32=1 --buffer x:64xf32=1",
            "aligned to 16 bytes",
        ),
        ("ptr=0x1004 1xf32 i32=16 f32=1", "a multiple of 16"),
        (
            "1024xf16=1 1xf32 i32=16 f32=1",
            "a buffer of f16, but the parameter is float*",
        ),
        (
            "1024xf32=1 1xf32 i32=16 i32=1",
            "of type i32, but the parameter is float",
        ),
        (
            "1024xf32=1 1xf32 i32=1 i32=16 f32=1",
            "integers that were 1",
        ),
    ];
    for version in VERSIONS {
        for backend in ["cuda", "hip"] {
            for (words, message) in cases {
                let line =
                    format!("offload-run {BUILDS}/total-{version}-{backend} {words} --grid 1");
                run(&line).exits(2).says(message);
            }
        }
    }
}

#[test]
fn a_buffer_past_32_bit_offsets_is_refused_only_where_they_were_assumed() {
    for version in VERSIONS {
        let folder = build(&format!("total-{version}-hip"));
        let dry_run = |buffers| {
            emulate(
                &folder,
                &format!("{buffers} i32=16 f32=1 --grid 1 --dry-run"),
            )
        };
        dry_run("536870912xf32 1xf32")
            .exits(2)
            .says("less than 2 GiB");
        dry_run("536870911xf32 1xf32").exits(0);
        dry_run("16xf32 536870912xf32").exits(0);
    }
}

#[test]
fn names_come_from_the_ir_and_a_swap_is_pointed_out() {
    let folder = build("total-3.9.0-hip");
    emulate(&folder, "")
        .exits(2)
        .says("arg2: int `n` (4 bytes)");
    emulate(&folder, "y:16xf32=1 x:16xf32=1 i32=16 f32=1 --grid 1")
        .exits(0)
        .says("goes to the parameter `x`");
}

#[test]
fn a_tensor_descriptor_is_given_as_its_parts() {
    let expected = "16,17,18,19,24,25,26,27,32,33,34,35,16,16,16,16";
    for (version, flags) in [
        ("3.4.0", ""),
        ("3.5.1", "bool=0"),
        ("3.7.1", "bool=0 bool=0"),
        ("3.9.0", "bool=0 bool=0"),
    ] {
        let launch = |rows: u32| {
            let descriptor = format!(
                "3x8xf32=iota i64=3 i64=8 i64=8 i64=1 {flags} i32={rows} i32=8 i64=8 i64=1"
            );
            let words = format!("out:16xf32 {descriptor} i32=16 --grid 1 --expect out={expected}");
            emulate(&build(&format!("tile-{version}-hip")), &words)
        };
        launch(3).exits(0);
        if version != "3.4.0" {
            launch(4).exits(2).says("`source.shape.0` again");
        }
    }
}

#[test]
fn a_tensor_descriptor_is_made_from_one_buffer() {
    for version in ["3.4.0", "3.5.1", "3.7.1", "3.9.0"] {
        let launch = |source: &str, expected: &str| {
            let words = format!("out:16xf32 {source} i32=16 --grid 1 --expect out={expected}");
            emulate(&build(&format!("tile-{version}-hip")), &words)
        };
        // The kernel adds 16 to the first 4 by 4 elements, and those outside the tensor are 0.
        launch(
            "3x8xf32=iota",
            "16,17,18,19,24,25,26,27,32,33,34,35,16,16,16,16",
        )
        .exits(0);
        let part = "tensormap=a+16,shape=2x3,strides=12x1 --buffer a:64xf32=iota";
        launch(part, "20,21,22,16,32,33,34,16,16,16,16,16,16,16,16,16").exits(0);
        let padded = "tensormap=a,fill=nan --buffer a:3x4xf32=0";
        let padded = launch(padded, &("16,".repeat(12) + "nan,nan,nan,nan"));
        match version {
            "3.4.0" => padded.exits(2).says("needs Triton 3.5"),
            _ => padded.exits(0),
        };
    }
}

#[test]
fn a_tensor_descriptor_is_held_to_its_build_with_no_driver() {
    let launch = |build: &str, source: &str| {
        let words = format!("16xf32 {source} i32=16 --buffer a:4x8xf32=0 --grid 1");
        run(&format!("offload-run {BUILDS}/tile-{build} {words}")).exits(2)
    };
    for build in ["3.6.0-cuda", "3.9.0-hip"] {
        launch(build, "").says("arg1: a tensor descriptor `source` of rank 2 over f32");
        launch(build, "").says(" source:16x16xf32=0 i32=");
        launch(build, "32xf32=0").says("a tensor of rank 2, and this one is 32");
        launch(build, "4x8xf16=0").says("elements of f32, and these are f16");
        launch(build, "i32=1").says("the parameter is a tensor descriptor");
        launch(build, "ptr=b").says("no buffer named `b`");
    }
    launch("3.6.0-cuda", "tensormap=a,box=4x8").says("box=4x4,swizzle=0");
    launch("3.6.0-cuda", "4x6xf32=0").says("a stride of 24 bytes");

    let root = tempfile::tempdir().unwrap();
    let folder = copy("tile-3.6.0-cuda", root.path(), "packed");
    std::fs::remove_file(folder.join("tile.ttir")).unwrap();
    let line = format!("offload-run {} 16xf32 32xf32=0 i32=16", folder.display());
    run(&line).exits(2).says("a tensor of rank 2");
    edit(&folder.join("tile.json"), |text| {
        text.replace("\"fp4_padded\": false", "\"fp4_padded\": true")
            .into()
    });
    run(&line)
        .exits(2)
        .says("takes a tensor map with packed 4-bit elements");
}

#[test]
fn an_empty_json_file_is_tritons_only_beside_its_ir() {
    let root = tempfile::tempdir().unwrap();
    let image = root.path().join("a.co");
    std::fs::copy("examples/dynshared.hsaco", &image).unwrap();
    std::fs::write(image.with_extension("json"), "").unwrap();
    emulate(&image, "--dyn-shared 256 --json").exits(0);

    let folder = copy("total-3.9.0-hip", root.path(), "emptied");
    std::fs::write(folder.join("total.json"), "").unwrap();
    emulate(&folder.join("total.hsaco"), RIGHT)
        .exits(2)
        .says("total.json: it is empty");
}

#[test]
fn without_usable_ir_an_argument_at_risk_is_named() {
    let root = tempfile::tempdir().unwrap();
    let folders = ["absent", "cut", "stale"].map(|name| copy("total-3.9.0-hip", root.path(), name));
    let [absent, cut, stale] = folders.each_ref().map(|folder| folder.join("total.ttir"));
    std::fs::remove_file(absent).unwrap();
    edit(&cut, |text| text[..text.find("tt.load").unwrap()].into());
    edit(&stale, |text| text.replace("%n: i32", "%n: i64").into());
    for (folder, cause) in
        folders
            .iter()
            .zip(["no .ttir file", "no whole function", "another build"])
    {
        emulate(folder, "1024xf32=1 1xf32 i32=1001 f32=1 --grid 1")
            .says("may be wrong for arg2 `i32=1001`")
            .says(cause);
        let safe = emulate(folder, RIGHT).exits(0);
        assert!(!safe.to_string().contains("may be wrong"), "{safe}");
    }
}

#[test]
fn an_extracted_binary_keeps_its_ir() {
    let out = tempfile::tempdir().unwrap();
    run(&format!(
        "offload inspect {BUILDS}/total-3.9.0-hip --extract {}",
        out.path().display()
    ))
    .exits(0);
    emulate(out.path(), &RIGHT.replace("1008", "1001"))
        .exits(2)
        .says("`n` to be a multiple");
}

#[test]
fn files_saved_as_utf_16_are_read() {
    let root = tempfile::tempdir().unwrap();
    for (name, encode) in [
        ("le", u16::to_le_bytes as fn(_) -> _),
        ("be", u16::to_be_bytes),
    ] {
        let folder = copy("total-3.9.0-hip", root.path(), name);
        for file in ["total.json", "total.ttir"] {
            edit(&folder.join(file), |text| {
                let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
                text.encode_utf16().flat_map(encode).collect()
            });
        }
        emulate(&folder, RIGHT).exits(0);
        emulate(&folder, &RIGHT.replace("1008", "1001"))
            .exits(2)
            .says("`n` to be a multiple");
    }
}

#[test]
fn a_kernel_is_found_under_a_caches_root() {
    let root = tempfile::tempdir().unwrap();
    // Inductor keeps a copy of a build for each GPU.
    copy("total-3.9.0-hip", root.path(), "triton/0/AAAA");
    copy("total-3.9.0-hip", root.path(), "triton/1/AAAA");
    copy("total-3.9.0-cuda", root.path(), "triton/0/BBBB");
    let damaged = copy("tile-3.9.0-hip", root.path(), "triton/0/CCCC");
    std::fs::write(damaged.join("tile.json"), "").unwrap();
    emulate(root.path(), &format!("-k tot {RIGHT}")).exits(0);
    emulate(root.path(), "")
        .exits(2)
        .says("choose one with -k:\n  tile\n  total");
    emulate(root.path(), "-k totl")
        .exits(2)
        .says("2 kernels:\n  total");

    let other = copy("total-3.9.0-hip", root.path(), "triton/0/DDDD");
    edit(&other.join("total.json"), |text| {
        text.replace("\"num_stages\": 2", "\"num_stages\": 5")
            .into()
    });
    edit(&other.join("total.ttir"), |text| {
        text.replace("%n: i32 {tt.divisibility = 16 : i32}", "%n: i32")
            .into()
    });
    emulate(root.path(), &format!("-k total {RIGHT}"))
        .exits(2)
        .says("total has 3 builds")
        .says("0/AAAA/total.hsaco\n    n=int:16 num_stages=2")
        .says("0/DDDD/total.hsaco\n    n=int num_stages=5\n");
}
