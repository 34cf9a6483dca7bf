//! Compiles `shim/` for the binary to embed, since `cargo install` installs no shared library.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=shim");
    let variable = |name| env::var(name).expect("Cargo sets it");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args(["shim/lib.rs", "--edition=2024", "--crate-type=cdylib"])
        .args([
            "-Cpanic=abort",
            "-Cstrip=symbols",
            "-Ctarget-feature=-crt-static",
        ])
        // The loader looks at return addresses, which optimisation changes, so tests get the shim that users do.
        .arg("-Copt-level=3")
        .args(["--target", &variable("TARGET"), "-o"])
        .arg(Path::new(&variable("OUT_DIR")).join("shim.so"));
    // Cargo sets this where the target has a linker of its own, as for the wheel's older glibc.
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let status = rustc.status().expect("the compiler starts");
    assert!(status.success(), "the shim did not compile");
}
