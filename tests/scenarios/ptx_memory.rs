//! What PTX's manual leaves to the hardware about accesses. The alignments are those of ptxas's code for sm_90.

use super::{Named, Rig};
use crate::support::Finished;

pub const ALL: Named = named![
    a_generic_sum_flushes_only_in_global_memory,
    a_tile_faults_below_the_alignment_of_its_accesses,
];

/// `out` points to 4 KiB, and `tile` has as many.
fn launch(rig: &Rig, body: &str, rest: &str) -> Finished {
    let text = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 to, .param .u32 bytes, .param .u32 stride) {{
         .shared .align 128 .b8 tile[4096]; .reg .b32 r<8>, s; .reg .b64 out, at; .reg .pred p;
         ld.param.u64 out, [to]; {body} }}"
    );
    let file = tempfile::NamedTempFile::with_suffix(".ptx").unwrap();
    std::fs::write(&file, text).unwrap();
    rig.run(&format!("{} {rest}", file.path().display()))
}

/// Each of two threads adds the least subnormal number twice, and only the second's cell is in shared memory.
fn a_generic_sum_flushes_only_in_global_memory(rig: &Rig) {
    let body = "mov.u32 s, %tid.x; mad.wide.u32 out, s, 4, out; setp.eq.u32 p, s, 1;
        cvta.shared.u64 at, tile; selp.b64 at, at, out, p; st.u32 [at], 4;
        atom.add.f32 r0, [at], 0f00000001; red.add.f32 [at], 0f00000001;
        ld.volatile.u32 r0, [at]; st.u32 [out], r0;";
    launch(
        rig,
        body,
        "out:2xu32 u32=0 u32=0 --block 2 --expect out=0,6",
    )
    .exits(0);
}

/// `form` is such as `load.a.row.shared.f16`. The tile lies at an offset in bytes.
pub fn move_tile(rig: &Rig, form: &str, [offset, stride, lanes]: [u32; 3]) -> Finished {
    let (verb, rest) = form.split_at(form.find(".row").or(form.find(".col")).unwrap());
    let (layout, rest) = rest.split_at(4);
    let count = if rest.ends_with("s8") { 2 } else { 8 };
    let registers = Vec::from_iter((0..count).map(|number| format!("r{number}")));
    let each = |line: fn(&String) -> String| String::from_iter(registers.iter().map(line));
    let (list, is_load) = (registers.join(", "), verb.starts_with("load"));
    let body = format!(
        "ld.param.u32 s, [bytes]; mov.u64 at, {}; mad.wide.u32 at, s, 1, at; ld.param.u32 s, [stride]; {}
         wmma.{verb}.sync.aligned{layout}.m16n16k16{rest} {}, s; bar.sync 0; {}
         ld.volatile.shared.u32 s, [tile]; st.volatile.global.u32 [out+4092], s;",
        if rest.contains("shared") { "tile" } else { "out" },
        each(|register| format!("mov.u32 {register}, %tid.x;")),
        if is_load { format!("{{{list}}}, [at]") } else { format!("[at], {{{list}}}") },
        each(|register| format!("st.volatile.global.u32 [out+4092], {register};")),
    );
    launch(
        rig,
        &body,
        &format!("out:1024xu32=0 u32={offset} u32={stride} --block {lanes}"),
    )
}

fn a_tile_faults_below_the_alignment_of_its_accesses(rig: &Rig) {
    let cases = [
        ("load.a.row.shared.f16", 16, 24, 0),
        ("load.a.row.shared.f16", 8, 16, 4),
        ("load.b.row.shared.f16", 0, 20, 4),
        ("load.a.col.global.f16", 4, 18, 0),
        ("load.a.col.global.f16", 2, 16, 4),
        ("load.b.row.shared.s8", 1, 17, 0),
        ("store.d.row.global.f32", 4, 16, 4),
        ("store.d.col.global.f32", 4, 17, 0),
    ];
    let found = cases.map(|(form, offset, stride, _)| {
        let finished = move_tile(rig, form, [offset, stride, 32]);
        assert_eq!(
            finished.code == Some(4),
            finished.stdout.contains("misaligned"),
            "{finished}"
        );
        (form, offset, stride, finished.code.unwrap_or(-1))
    });
    assert_eq!(found, cases);
}
