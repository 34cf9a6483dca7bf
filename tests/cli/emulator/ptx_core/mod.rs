//! PTX's variables, calls, divergence and barriers, held to what a GPU gave.

mod findings;
mod mutants;
mod text;
mod wording;

use crate::scenarios::{Rig, ptx_memory};
use crate::support::{self, Finished};
use md5::{Digest, Md5};
use std::fmt::Write;

const FIXTURES: &str = "tests/fixtures/ptx-core";
const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

/// Runs PTX that the test makes.
fn run_text(text: impl AsRef<[u8]>, rest: &str) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kernel.ptx");
    std::fs::write(&path, text).unwrap();
    support::run(&format!("offload run {} -d emu {rest}", path.display()))
}

fn agrees_with_the_gpu(flags: &str) {
    let answers = std::fs::read_to_string(format!("{FIXTURES}/answers.tsv")).unwrap();
    let saved = tempfile::NamedTempFile::new().unwrap();
    for row in answers.lines() {
        let [file, kernel, wanted] = Vec::from_iter(row.split('\t'))[..] else {
            panic!("{row}");
        };
        support::run(&format!(
            "offload run {FIXTURES}/{file}.ptx -k {kernel} -d emu out:288xu32=0 --grid 3 --block 96 \
             --dyn-shared 384 --save out={} {flags}",
            saved.path().display()
        ))
        .exits(0);
        let digest = Md5::digest(std::fs::read(saved.path()).unwrap());
        let digest = String::from_iter(digest.iter().map(|byte| format!("{byte:02x}")));
        assert_eq!(digest, wanted, "{kernel}");
    }
    assert_eq!(answers.lines().count(), 20);
}

#[test]
fn kernels_give_what_the_gpu_gave() {
    agrees_with_the_gpu("");
}

#[test]
fn they_are_clean_under_check() {
    agrees_with_the_gpu("--check");
}

#[test]
fn atomics_and_tiles_go_by_their_space() {
    let rig = Rig::new("emu", "ptx");
    ptx_memory::ALL.iter().for_each(|(_, test)| test(&rig));
}

#[test]
fn a_tile_needs_a_whole_warp_and_a_stride_that_a_gpu_does_not_round() {
    let rig = Rig::new("emu", "ptx");
    for form in ["load.a.row.global.f16", "store.d.row.shared.f32"] {
        let launch = |stride, lanes| ptx_memory::move_tile(&rig, form, [0, stride, lanes]).exits(4);
        launch(17, 32).says("misaligned-access: a tile's stride of 17");
        launch(16, 16).says("barrier-divergence: `wmma` needs all 32");
    }
}

#[test]
fn predicates_beyond_the_masks_keep_their_values() {
    let mut text = format!(
        "{HEADER}.entry k(.param .u64 out) {{ .reg .pred p<200>; .reg .b32 t, n; .reg .b64 at;\n"
    );
    text += "mov.u32 t, %tid.x; mul.lo.u32 t, t, 60; mov.u32 n, 0;\n";
    (0..200).for_each(|bound| writeln!(text, "setp.gt.u32 p{bound}, t, {bound};").unwrap());
    (0..200).for_each(|bound| writeln!(text, "@p{bound} add.u32 n, n, 1;").unwrap());
    text +=
        "ld.param.u64 at, [out]; mov.u32 t, %tid.x; mad.wide.u32 at, t, 4, at; st.u32 [at], n; }";
    run_text(
        text,
        "out:5xu32 --block 5 --check --expect out=0,60,120,180,200",
    )
    .exits(0);
}

/// Each group counts itself and then waits for all, so none can finish until the last has started.
#[test]
fn groups_that_wait_for_each_other_all_finish() {
    let text = format!(
        "{HEADER}.entry k(.param .u64 count) {{ .reg .pred p; .reg .b32 n; .reg .b64 at;
         ld.param.u64 at, [count];
         red.release.gpu.global.add.u32 [at], 1;
         wait: ld.acquire.gpu.global.u32 n, [at]; setp.lt.u32 p, n, 12; @p bra wait; }}"
    );
    for flags in ["--jobs 1", "--cooperative --check"] {
        let rest = format!("count:1xu32=0 --grid 6 --block 2 --expect count=12 {flags}");
        run_text(&text, &rest).exits(0);
    }
}

const HALVES: &str = ".entry k(.param .u64 out) {
    .shared .u32 table[64];
    .reg .pred p; .reg .b32 t, at, a, b; .reg .b64 to;
    mov.u32 t, %tid.x;
    mov.u32 at, table;
    mad.lo.u32 at, t, 8, at;
    st.shared.u32 [at], t;
    setp.lt.u32 p, t, 8;
    @!p bra done;
    ld.param.u64 to, [out];
    ld.global.v2.u32 {a, b}, [to];
    done: ret;
}";

#[test]
fn a_profile_counts_each_instruction_once() {
    let report = run_text(
        format!("{HEADER}{HALVES}"),
        "out:2xu32=5,6 --block 32 --profile --json",
    );
    let profile = &report.exits(0).json()["profile"];
    assert_eq!(profile["instructions"], 9);
    // The two loads run on 8 lanes.
    assert_eq!(profile["active_lanes"], 7 * 32 + 2 * 8);
    // Words two apart fall twice on each of 16 banks.
    assert_eq!(profile["bank_conflicts"], 1);
    assert_eq!(profile["lines"][3]["ptx_line"], 10);
}

#[test]
fn a_trace_has_the_names_of_registers_and_the_lines_of_the_text() {
    let traced = run_text(
        format!("{HEADER}{HALVES}"),
        "out:2xu32=5,6 --block 32 --trace",
    )
    .exits(0);
    let line = traced
        .stdout
        .lines()
        .find(|line| line.contains("ld.global"));
    assert!(
        line.is_some_and(|line| line.trim().starts_with("14  ")),
        "{traced}"
    );
    (traced.says("p <- 0xff").says("a <- [5").says("b <- [6"))
        .says("the wave ended after 9 instructions");
}
