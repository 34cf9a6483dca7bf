//! Asynchronous copies, `wgmma`, mbarriers and clusters, in kernels whose PTX is written out.
//!
//! What each needs is worked out from the PTX manual, and an H200 gives the results of those with no bug.

use super::FIXTURES;
use crate::support::{Finished, run};
use serde_json::Value;

fn launch(kernel: &str, bug: u32, flags: &str) -> Finished {
    let (threads, geometry) = match kernel {
        "ring" => (128, "--grid 1 --block 160"),
        "exchange" => (256, "--grid 4 --block 64"),
        _ => (128, "--grid 1 --block 128"),
    };
    let arguments = format!("out:{threads}xu32=0 in:768xu32=iota u32={bug}");
    run(&format!(
        "offload-run -d emu {FIXTURES}/pipelines.ptx -k {kernel} {arguments} {geometry} --jobs 1 {flags}"
    ))
}

#[track_caller]
fn is_right(kernel: &str, expected: impl Fn(u32) -> u32) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.bin");
    for flags in ["", "--check"] {
        launch(kernel, 0, &format!("{flags} --save out={}", path.display())).exits(0);
        let bytes = std::fs::read(&path).unwrap();
        for (thread, word) in (0..).zip(bytes.as_chunks().0) {
            assert_eq!(
                u32::from_le_bytes(*word),
                expected(thread),
                "thread {thread}"
            );
        }
    }
}

/// The bug gives one finding of its kind, which has these words.
#[track_caller]
fn finds(kernel: &str, bug: u32, (code, kind): (i32, &str), words: &str) -> Value {
    let finished = launch(kernel, bug, "--check --json").exits(code);
    let report = finished.valid("run");
    let all = report["findings"].as_array().unwrap().iter();
    let [finding] = Vec::from_iter(all.filter(|it| it["kind"] == kind))[..] else {
        panic!("one bug is one finding: {finished}");
    };
    let message = finding["message"].as_str().unwrap();
    assert!(message.contains(words), "{finished}");
    finding.clone()
}

/// The finding's two sites are the lines with these comments.
#[track_caller]
fn assert_sites(finding: &Value, comments: [&str; 2]) {
    let text = std::fs::read_to_string(format!("{FIXTURES}/pipelines.ptx")).unwrap();
    let line = |comment| 1 + text.lines().position(|it| it.ends_with(comment)).unwrap();
    let found = ["site", "other_site"].map(|site| &finding[site]["ptx_line"]);
    assert_eq!(
        found,
        comments.map(line).map(Value::from).each_ref(),
        "{finding}"
    );
}

const MISSING_WAIT: (i32, &str) = (1, "missing-wait");
const RACE: (i32, &str) = (1, "shared-race");
const DEADLOCK: (i32, &str) = (4, "barrier-deadlock");

#[test]
fn a_threads_copy_needs_its_wait_and_then_a_barrier() {
    is_right("copies", |thread| 2 * ((thread + 96) % 128) + 128);
    let early = finds(
        "copies",
        1,
        MISSING_WAIT,
        "cp.async.wait_group to fall to 0",
    );
    assert_sites(&early, ["copies: second read", "copies: second copy"]);
    launch("copies", 2, "--check")
        .exits(1)
        .reports("no barrier separates");
}

#[test]
fn mbarriers_order_a_ring_of_bulk_copies() {
    is_right("ring", |thread| 6 * thread + 15 * 128);
    let early = finds(
        "ring",
        1,
        MISSING_WAIT,
        "wait for the barrier at shared-memory address",
    );
    assert_sites(&early, ["ring: read", "ring: copy"]);
    let freed = finds("ring", 2, RACE, "no barrier separates");
    assert_sites(&freed, ["ring: read", "ring: copy"]);
    launch("ring", 5, "--check").exits(1).reports("shared-race");
}

#[test]
fn a_barrier_that_cannot_complete_says_what_it_lacks() {
    finds("ring", 3, DEADLOCK, "16 bytes that no copy has delivered");
    finds("ring", 4, (4, "device-fault"), "is not initialised");
    finds("product", 5, DEADLOCK, "warp 1 of the warpgroup");
    launch("exchange", 3, "")
        .exits(4)
        .reports("a wait can never end");
}

#[test]
fn a_warpgroups_product_holds_its_operands_until_the_wait() {
    is_right("product", |_| 32);
    for (bug, words, comment) in [
        (1, "%d2 is read", "product: early read"),
        (2, "meets an asynchronous read", "product: early store"),
        (3, "%a1 is overwritten", "product: early move"),
    ] {
        let finding = finds("product", bug, MISSING_WAIT, words);
        assert_eq!(finding["counter"], "wgmma.wait_group");
        assert_sites(&finding, [comment, "product: wgmma"]);
    }
    launch("product", 4, "--check")
        .exits(1)
        .reports("shared-race");
    finds("product", 6, (1, "uninitialized-shared"), "");
}

#[test]
fn a_bulk_store_holds_its_source_and_then_its_destination() {
    is_right("drain", |thread| 2 * thread);
    launch("drain", 1, "--check")
        .exits(1)
        .reports("wait_group.read to fall to 0");
    let early = finds("drain", 2, MISSING_WAIT, "while a copy into it");
    assert_sites(&early, ["drain: read", "drain: copy"]);
}

#[test]
fn a_clusters_barrier_orders_both_memories_between_its_groups() {
    is_right("exchange", |thread| 2 * (thread ^ 64));
    let early = finds("exchange", 1, RACE, "another group's");
    assert_sites(&early, ["exchange: write", "exchange: early read"]);
    let stray = (4, "device-fault");
    finds("exchange", 2, stray, "that group has ended");
    finds("exchange", 4, stray, "the cluster has 2 groups");
}

/// An H100 stops at the first three too.
#[test]
fn operands_that_no_gpu_takes_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("k.ptx");
    let load = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes";
    let store = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group";
    let product = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32";
    for (body, code, words) in [
        (
            format!("{load} [tile], [%map, {{1, 0}}], [gate]"),
            4,
            "innermost coordinate is 1",
        ),
        (
            format!("{load} [tile+16], [%map, {{0, 0}}], [gate]"),
            4,
            "must be a multiple of 128",
        ),
        (
            format!("{store} [%map, {{0, -1}}], [tile]"),
            4,
            "only a load may have negative ones",
        ),
        (
            format!("{load} [tile+896], [%map, {{0, 0}}], [gate]"),
            4,
            "shared-out-of-bounds",
        ),
        (
            format!("{load}.im2col [tile], [%map, {{0, 0}}], [gate]"),
            3,
            "`.im2col`",
        ),
        (
            "mbarrier.arrive.shared.b64 _, [gate], 2".into(),
            4,
            "expects only 1 more",
        ),
        (
            "cp.async.ca.shared.global [tile+4], [%map], 8".into(),
            4,
            "misaligned-access",
        ),
        (
            "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r}, [tile+8]".into(),
            4,
            "a line of a matrix",
        ),
        (
            format!("{product} {{%r}}, {{%r}}, {{%r}}, {{%r}}"),
            2,
            "need 4",
        ),
        (
            format!("{product} {{%r,%r,%r,%r}}, {{%r,%r,%r,%r}}, {{%r,%r}}, {{%r,%r,%r,%r}}"),
            4,
            "needs all 32 lanes of its warp, and runs with 1",
        ),
    ] {
        let text = format!(
            ".version 8.0\n.target sm_90a\n.address_size 64\n.visible .entry k(.param .u64 a, .param .u64 map) {{\n\
             .shared .align 8 .b64 gate; .shared .align 128 .b8 tile[1024]; .reg .b64 %map; .reg .b32 %r;\n\
             ld.param.u64 %map, [map]; mbarrier.init.shared.b64 [gate], 1;\n{body};\n}}\n"
        );
        std::fs::write(&path, text).unwrap();
        let arguments = "a:16x16xf32=1 tensormap=a,box=8x8 --block 1";
        let finished = run(&format!(
            "offload-run -d emu {} {arguments}",
            path.display()
        ))
        .exits(code);
        match code {
            2 => finished.complains(words),
            _ => finished.reports(words),
        };
    }
}
