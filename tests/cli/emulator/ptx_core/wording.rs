//! What findings name, and what they advise.

use super::{HEADER, run_text};
use crate::support::Finished;

/// Each thread has its index in `t`, and the buffer's address in `to`.
fn check(declarations: &str, code: &str, flags: &str) -> Finished {
    let text = format!(
        "{HEADER}{declarations}\n.entry k(.param .u64 out) {{ .reg .pred p; .reg .b32 t, a, x<8>; .reg .b64 to, q;
         ld.param.u64 to, [out]; mov.u32 t, %tid.x;\n{code} }}"
    );
    run_text(text, &format!("out:32xu32=0 --check {flags}"))
}

#[test]
fn a_lane_does_not_race_with_itself() {
    let code = "st.shared.u32 [n], 0; bar.sync 0; shfl.sync.bfly.b32 a, t, 1, 31, -1;
        ld.shared.u32 a, [n]; add.u32 a, a, 1; st.shared.u32 [n], a; bar.sync 0;
        ld.shared.u32 a, [n]; st.global.u32 [to], a;";
    let report = check(".shared .u32 n;", code, "--block 32 --json").exits(1);
    let race = &report.json()["findings"][0];
    assert_eq!(race["cause"], "unordered-lanes");
    assert_ne!(race["site"]["thread"], race["other_site"]["thread"]);
}

#[test]
fn a_tile_races_with_the_lanes_that_fill_it() {
    let code = |barrier| {
        format!(
            "mov.u32 a, s; mad.lo.u32 a, t, 16, a; st.shared.v4.u32 [a], {{t, t, t, t}}; {barrier}
             wmma.load.a.sync.aligned.row.m16n16k16.shared.f16 {{x0, x1, x2, x3, x4, x5, x6, x7}}, [s], 16;
             mad.wide.u32 to, t, 4, to; st.global.u32 [to], x0;"
        )
    };
    let run = |barrier| {
        check(
            ".shared .align 32 .b8 s[512];",
            &code(barrier),
            "--block 32",
        )
    };
    run("").exits(1).says("such as `__syncwarp`");
    run("bar.warp.sync -1;").exits(0);
}

#[test]
fn a_copy_that_is_waited_for_and_not_committed_is_said_to_be() {
    let run = |middle| {
        let code = format!(
            "cp.async.ca.shared.global [s], [to], 4; {middle} ld.shared.u32 a, [s]; st.global.u32 [to+4], a;"
        );
        check(".shared .u32 s;", &code, "--block 1").exits(1)
    };
    run("cp.async.wait_group 0;").says("no commit has put in a batch");
    run("cp.async.commit_group;")
        .says("in flight: wait for cp.async.wait_group to fall to 0 first");
}

#[test]
fn an_overrun_of_all_memory_names_the_variable_that_it_left() {
    let shared = "mov.u32 a, s; mad.lo.u32 a, t, 4, a; ld.shared.u32 x0, [a+-4];";
    (check(".shared .u32 s[4];", shared, "--block 1").exits(4))
        .reports("offset -4 in `s`, which has 16 bytes");
    let local = ".local .u32 b[4]; mov.u64 q, b; mad.wide.u32 q, t, 4, q; st.local.u32 [q], t;";
    (check("", local, "--block 5").exits(4)).reports("offset 16 in `b`, which has 16 bytes");
}

#[test]
fn names_are_those_of_the_source() {
    let function = "_ZN30_INTERNAL_e0ea9ea0_4_d_cu_B_or4peekEv";
    let declarations = format!(
        ".const .u32 _ZZ1kE1w[5];
         .func {function}() {{ .reg .b32 v; ld.const.u32 v, [_ZZ1kE1w+20]; }}"
    );
    (check(&declarations, &format!("call {function};"), "--block 1").exits(4))
        .reports("offset 20 in `k::w`")
        .reports("in peek()");
}

/// As `cuda::barrier` waits with `-G`: it reads a constant and a clock in each round.
#[test]
fn a_hang_at_an_mbarrier_names_the_barrier() {
    let code = "setp.eq.u32 p, t, 0; @p mbarrier.init.shared.b64 [gate], 65; bar.sync 0;
        mbarrier.arrive.shared.b64 q, [gate];
        again: ld.global.u32 a, [limit]; mov.u64 to, %globaltimer; mbarrier.test_wait.shared.b64 p, [gate], q;
        @!p bra again;";
    let declarations = ".shared .b64 gate; .global .u32 limit;";
    (check(declarations, code, "--block 64 --timeout 1").exits(124))
        .reports("2 waves of 1 group are waiting at a barrier: the mbarrier")
        .reports("lacks 1 of 65 arrivals");
}
