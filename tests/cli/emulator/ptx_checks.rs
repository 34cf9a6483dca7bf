//! The bugs of `planted.cu`, their correct twins, and the correct kernels of `idioms.cu`.

use crate::support::{self, Finished};
use serde_json::{Value, json};

const FIXTURES: &str = "tests/fixtures/ptx-checks";

/// A kernel, and what the line before it says.
struct Case {
    kernel: String,
    geometry: String,
    expected: String,
    bug: String,
}

fn read(file: &str) -> String {
    std::fs::read_to_string(format!("{FIXTURES}/{file}")).unwrap()
}

fn cases(source: &str) -> Vec<Case> {
    let case = |text: &str| {
        let (note, code) = text.split_once('\n')?;
        let mut words = note.split([' ', ':']);
        let (grid, block) = words.next()?.split_once('x')?;
        Some(Case {
            kernel: code.split(['(', ')']).nth(1)?.to_owned(),
            geometry: format!("--grid {grid} --block {block}"),
            expected: words.next()?.to_owned(),
            bug: note.split_once(": ").unwrap_or_default().1.to_owned(),
        })
    };
    let texts = source.split("\n//: ").skip(1);
    texts.map(|text| case(text).expect(text)).collect()
}

fn run(path: &str, kernel: &str, flags: &str) -> Finished {
    support::run(&format!(
        "offload run {path} -d emu --check -k {kernel} --dyn-shared 256 {flags} \
         out:1024xi32=0 work:1024xi32=0 blank:1024xi32 i32=1"
    ))
}

impl Case {
    fn run(&self, file: &str) -> Finished {
        let flags = format!("{} --json", self.geometry);
        run(&format!("{FIXTURES}/{file}"), &self.kernel, &flags)
    }
}

#[test]
fn each_planted_bug_gives_one_finding_at_its_line() {
    let source = read("planted.cu");
    let is_marked = |site: &Value| {
        let line = site["source"]
            .as_str()
            .and_then(|it| it.split_once("planted.cu:"));
        let line = line.and_then(|(_, line)| source.lines().nth(line.parse::<usize>().ok()? - 1));
        site["ptx_line"].is_u64() && line.is_some_and(|line| line.ends_with("// here"))
    };
    for case in cases(&source) {
        let finished = case.run("planted.ptx");
        let report = finished.json();
        let [finding] = &report["findings"].as_array().unwrap()[..] else {
            panic!("{finished}");
        };
        let mut expected = case.expected.split('/').zip(["kind", "cause"]);
        assert!(
            expected.all(|(value, key)| finding[key] == value),
            "{finished}"
        );
        assert!(
            is_marked(&finding["site"]) || is_marked(&finding["other_site"]),
            "{finished}"
        );
    }
}

#[test]
fn their_twins_are_clean() {
    for case in cases(&read("planted.cu")) {
        case.run("fixed.ptx").exits(0);
    }
}

/// Each kernel is clean and leaves the number that its line gives, or has the finding that it names.
fn hold_to_their_lines(build: &str, least: usize) {
    let name = build.trim_end_matches("-G");
    let all = cases(&read(&format!("{name}.cu")));
    assert!(all.len() >= least);
    for case in all {
        let saved = tempfile::NamedTempFile::new().unwrap();
        let flags = format!("{} --save out={}", case.geometry, saved.path().display());
        let finished = run(&format!("{FIXTURES}/{build}.ptx"), &case.kernel, &flags);
        let Ok(expected) = case.expected.parse::<i32>() else {
            finished.exits(1).reports(&case.expected);
            continue;
        };
        finished.exits(0);
        let first = i32::from_le_bytes(std::fs::read(saved.path()).unwrap().as_chunks().0[0]);
        assert_eq!(first, expected, "{}", case.kernel);
    }
}

#[test]
fn usual_idioms_are_clean_and_right() {
    hold_to_their_lines("idioms", 29);
}

#[test]
fn a_branch_that_only_chooses_values_is_held_to_what_becomes_of_them() {
    hold_to_their_lines("unoptimised", 7);
}

#[test]
fn atomics_volatiles_and_barriers_get_one_verdict_at_any_level() {
    hold_to_their_lines("levels", 13);
    hold_to_their_lines("levels-G", 13);
}

#[test]
fn an_overrun_names_its_variable_its_offset_and_its_thread() {
    let path = format!("{FIXTURES}/planted.ptx");
    for (kernel, offset, thread, count) in
        [("lds_overrun", 1024, 255, 1), ("far_overrun", 1280, 0, 256)]
    {
        let report = run(&path, kernel, "--block 256 --json").exits(1).json();
        let found = &report["findings"][0];
        assert!(
            found["variable"].as_str().unwrap().ends_with("::a"),
            "{found}"
        );
        assert_eq!(
            json!([
                found["offset"],
                found["allowed"],
                found["site"]["thread"][0],
                found["count"]
            ]),
            json!([offset, 1024, thread, count])
        );
    }
}

#[test]
fn lanes_are_in_step_before_sm_70_and_still_lose_updates() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("old.ptx");
    std::fs::write(
        &path,
        read("planted.ptx").replace(".target sm_90a", ".target sm_60"),
    )
    .unwrap();
    let run = |kernel| run(path.to_str().unwrap(), kernel, "--block 32 --json");
    run("volatile_reduction").exits(0);
    assert_eq!(
        run("lds_hist").exits(1).json()["findings"][0]["cause"],
        "lost-update"
    );
}

#[test]
fn the_docs_have_each_bug_with_what_the_sanitizer_gave() {
    let (page, sanitizer) = (
        std::fs::read_to_string("docs/ptx-checks.md").unwrap(),
        read("sanitizer.tsv"),
    );
    for case in cases(&read("planted.cu")) {
        let own = |row: &&str| row.split('\t').next() == Some(&case.kernel);
        let row = sanitizer.lines().find(own);
        let tools = row.map_or("not run", |row| row.split('\t').nth(1).unwrap());
        let kind = case.expected.split('/').next().unwrap();
        let row = format!("| {} | `{kind}` | {tools}", case.bug);
        assert!(page.contains(&row), "{row}");
    }
}

/// Two arrays of 16 bytes, as nvcc lays them out. Each thread writes its element of the first.
#[test]
fn the_arrays_of_one_local_depot_are_told_apart() {
    let file = tempfile::NamedTempFile::with_suffix(".ptx").unwrap();
    let text = ".version 8.0\n.target sm_80\n.address_size 64
        .entry k() { .local .align 4 .b8 __local_depot0[32]; .reg .b64 %SPL, a, b; .reg .b32 t;
        mov.u64 %SPL, __local_depot0; add.u64 a, %SPL, 0; add.u64 b, %SPL, 16; mov.u32 t, %tid.x;
        st.local.u32 [b], t; mad.wide.u32 a, t, 4, a; st.local.u32 [a], t; ret; }";
    std::fs::write(file.path(), text).unwrap();
    let path = file.path().display();
    let run = |block| {
        support::run(&format!(
            "offload run {path} -d emu --check --block {block}"
        ))
    };
    run(4).exits(0);
    run(5).exits(1).says("offset 16 in `__local_depot0+0`");
}

/// The limit leaves room for the variable's addresses, and none for a copy of it.
#[test]
fn a_large_variable_is_not_copied_to_be_checked() {
    let file = tempfile::NamedTempFile::with_suffix(".ptx").unwrap();
    let text = ".version 8.0\n.target sm_80\n.address_size 64
        .global .u32 large[134217728];
        .entry k() { st.global.u32 [large+4096], 1; ret; }";
    std::fs::write(file.path(), text).unwrap();
    let script = r#"ulimit -v 1000000 && exec "$0" run "$1" -d emu --check --block 1 --jobs 1"#;
    let mut command = std::process::Command::new("sh");
    command.args(["-c", script]);
    command.arg(support::build_dir().join("offload"));
    support::finish(command.arg(file.path())).exits(0);
}

/// nvcc 13.0 has been seen to put such a `mul` after the fence that follows it in the source.
#[test]
fn after_a_wgmma_fence_a_load_needs_another_and_arithmetic_does_not() {
    let run = |fence: &str, change: &str| {
        let file = tempfile::NamedTempFile::with_suffix(".ptx").unwrap();
        let text = format!(
            ".version 8.0\n.target sm_90a\n.address_size 64
            .global .f32 given;
            .entry k() {{ .shared .align 128 .b8 tile[2048]; .reg .f32 d<5>; .reg .b64 place;
            mov.u64 place, tile; shr.u64 place, place, 4; {fence} {change}
            wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{d0, d1, d2, d3}}, place, place, 1, 1, 1, 0, 0;
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; ret; }}"
        );
        std::fs::write(file.path(), text).unwrap();
        let path = file.path().display();
        support::run(&format!("offload run {path} -d emu --check --block 128"))
    };
    let fence = "wgmma.fence.sync.aligned;";
    run(fence, "mul.f32 d0, d0, d1;").exits(0);
    let load = "ld.global.f32 d4, [given]; mul.f32 d0, d0, d4;";
    run(fence, load).exits(1).says("writes its registers");
    run("", "").exits(1).says("before the wave's first product");
}
