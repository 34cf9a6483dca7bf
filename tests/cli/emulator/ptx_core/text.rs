//! PTX that is malformed, oddly written or past a limit.

use super::{HEADER, run_text};

/// The statement is on line 7.
fn kernel_with(statement: &str) -> String {
    format!("{HEADER}.entry k()\n{{\n.reg .b32 r<2>; .reg .b16 h; .reg .pred p;\n{statement}\n}}\n")
}

#[test]
fn a_malformed_instruction_is_refused_with_its_line() {
    for (statement, problem) in [
        ("frob.u32 r0, r1;", "`frob` is no instruction"),
        ("add.u32 r0, r1, r2;", "`r2` is not declared"),
        ("add.u32 r0, r1;", "takes 3 operands, and has 2"),
        ("add.u32 r0, r1, h;", "not of the type `.u32`"),
        ("mul.lo.u32 r0, r1, 1.5;", "not of the type `.u32`"),
        ("shl.b32 r0, h, 1;", "cannot hold a `.b32`"),
        ("add.u33 r0, r1, r1;", "lacks a type"),
        ("add.rq.f32 r0, r1, r1;", "cannot have `.rq`"),
        (".reg .b64 d; mul.wide.u64 d, d, d;", "16 or 32 bits"),
        ("st.const.u32 [r0], r1;", "cannot write to constant memory"),
        ("mov.u32 r0, 1\nret;", "`ret` stands where `;` belongs"),
        ("sqrt.rn.f32 r0, 2;", "floating-point constant"),
        ("@r0 ret;", "no predicate"),
        ("bra nowhere;", "no label `nowhere`"),
        ("a: a: ret;", "defined twice"),
        ("{ .reg .b32 x; } mov.u32 x, 0;", "`x` is not declared"),
        ("mov.u32 r0, 1 / 0;", "divides by zero"),
        ("ld.global.v2.u32 r0, [r1];", "needs 2"),
        (".local .align 3 .b8 x[4];", "power of two"),
    ] {
        let refused = run_text(kernel_with(statement), "--block 1").exits(2);
        refused.complains("line 7").complains(problem);
    }
}

/// ptxas 13.0 refuses the same.
#[test]
fn what_the_target_or_the_version_lacks_is_refused() {
    let (sum, wait) = (
        "redux.sync.add.u32 r0, 1, 1;",
        "wgmma.wait_group.sync.aligned 0;",
    );
    let registers = "setmaxnreg.inc.sync.aligned.u32 64;";
    for (version, target, statement, problem) in [
        ("8.0", "sm_70", sum, "sm_80 or later, and this is sm_70"),
        ("7.0", "sm_80", "bmsk .wrap.b32 r0, 1, 2;", "`.version 7.6`"),
        (
            "8.0",
            "sm_80",
            "mov.u32 r0, %clusterid.x;",
            "sm_90 or later",
        ),
        ("8.0", "sm_90", wait, "sm_90a"),
        ("8.8", "sm_100a", wait, "sm_90a"),
        ("8.8", "sm_100", registers, "a later one with `a`"),
        ("6.4", "sm_70", "vote.any.pred p, 1;", "needs `.sync`"),
    ] {
        let text = kernel_with(statement).replace("8.0", version);
        let refused = run_text(text.replace("sm_80", target), "--block 1").exits(2);
        refused.complains("line 7").complains(problem);
    }
    let text = kernel_with(registers).replace("8.0", "8.8");
    run_text(text.replace("sm_80", "sm_100f"), "--block 128").exits(0);
}

#[test]
fn an_argument_of_a_call_needs_no_alignment() {
    let call = ".param .b32 a; .param .b8 b[8]; .reg .b64 d; st.param.b32 [a], 1; st.param.b64 [b], 1; call f, (a, b);";
    let callee =
        ".func f(.param .b32 a, .param .b8 b[8]) { .reg .b64 d; ld.param.b64 d, [b]; } .entry k";
    run_text(kernel_with(call).replace(".entry k", callee), "--block 1").exits(0);
}

#[test]
fn a_last_parameter_may_have_any_length() {
    let text = format!(
        "{HEADER}.func put(.reg .b64 to, .reg .b64 at, .param .align 4 .b8 rest[]) {{ .reg .b32 x; .reg .b64 from;
         mov.u64 from, rest; add.u64 from, from, at; ld.local.u32 x, [from]; st.u32 [to], x; }}
         .entry k(.param .u64 out) {{ .reg .b64 to; .param .align 4 .b8 one[4], three[12]; ld.param.u64 to, [out];
         st.param.u32 [one], 5; call put, (to, 0, one); add.u64 to, to, 4;
         st.param.u32 [three+8], 6; call put, (to, 8, three); }}"
    );
    run_text(text, "out:2xu32 --block 1 --check --expect out=5,6").exits(0);
}

#[test]
fn an_old_target_takes_a_new_version_and_128_bits_a_constant() {
    let old = kernel_with("bar.warp.sync 1;").replace("sm_80", "sm_30");
    run_text(old, "--block 1").exits(0);
    let text = format!(
        "{HEADER}.entry k(.param .u64 out) {{ .reg .b64 to; .reg .b128 q; ld.param.u64 to, [out];
         mov.b128 q, 41; st.b128 [to], q; }}"
    );
    run_text(
        text.replace("8.0", "8.3"),
        "out:2xu64 --block 1 --expect out=41,0",
    )
    .exits(0);
}

#[test]
fn a_malformed_declaration_is_refused_with_its_line() {
    for (declaration, problem) in [
        (".global .u32 x[2] = {1, 2, 3};", "more values than fit"),
        (".global .u64 x = missing;", "`missing`"),
        ("global .u32 x;", "`global` starts no declaration"),
        (".const .b8 x[70000];", "65536"),
        (".global .u32 x[;", "`;`"),
    ] {
        let text = format!("{HEADER}{declaration}\n.entry k() {{ ret; }}");
        let refused = run_text(text, "--block 1").exits(2);
        refused.complains("line 4").complains(problem);
    }
}

#[test]
fn a_missing_version_is_refused_with_its_line() {
    let text = kernel_with("ret;").replace(".version 8.0", "// A comment.");
    let refused = run_text(text, "--block 1").exits(2);
    refused.complains("line 2").complains("`.version`");
}

#[test]
fn an_unknown_modifier_for_a_newer_processor_stops_the_run_by_name() {
    let text = kernel_with("add.rq.f32 r0, r1, r1;").replace("8.0", "8.8");
    run_text(text.replace("sm_80", "sm_100"), "--block 1")
        .exits(3)
        .reports("with `.rq`");
}

#[test]
fn an_instruction_of_a_newer_ptx_stops_the_run_by_name() {
    let text = kernel_with("frob.u32 r0, r1;").replace("8.0", "9.9");
    run_text(text, "--block 1")
        .exits(3)
        .reports("does not implement `frob.u32`");
}

#[test]
fn what_needs_another_module_or_other_arguments_is_refused() {
    let declarations = ".extern .global .u32 e; .func f(.reg .b32 x) { ret; } .entry k";
    for (statement, problem) in [
        (
            "ld.global.u32 r0, [e];",
            "uses `e`, which the PTX declares and does not define",
        ),
        ("call f, (r0, r1);", "not as many results and arguments"),
    ] {
        let text = kernel_with(statement).replace(".entry k", declarations);
        run_text(text, "--block 1").exits(2).complains(problem);
    }
}

#[test]
fn only_what_the_kernel_reaches_is_parsed() {
    let text = format!("{}.entry other() {{ frob; }}", kernel_with("ret;"));
    run_text(text, "-k k --block 1").exits(0);
}

#[test]
fn spacing_comments_and_line_ends_make_no_difference() {
    let text = format!(
        "{HEADER}.entry k(.param.u64 out){{.reg.b32 $a,%b<1000000000>;.reg .b64 _p; /* é }}\n */ mov .u32 %b999999999\n\
         ,-1 ;ld.param.u64 _p,[ out + 0 ];.pragma \"nounroll\";sub.u32 $a,3U,%b999999999;st.u32[_p],$a;}} // {{\n\0"
    );
    let rest = "out:1xu32 --block 1 --expect out=4";
    run_text(text.replace('\n', "\r\n"), rest).exits(0);
}

#[test]
fn what_is_past_a_limit_is_refused() {
    for (statement, limit) in [
        (".local .b8 x[600000];".to_owned(), "524288"),
        (
            ".shared .b8 x[99999999999]; mov.u32 r0, x;".to_owned(),
            "shared memory",
        ),
        (
            format!("{}{}", "{".repeat(300), "}".repeat(300)),
            "256 deep",
        ),
        (format!("mov.u32 r0, {}1;", "-".repeat(300)), "64 deep"),
    ] {
        run_text(kernel_with(&statement), "--block 1")
            .exits(2)
            .complains(limit);
    }
}
