//! Runs the real binaries on AMD's real runtime, over the fake driver or on AMD GPUs.
//!
//! | variable | effect |
//! |---|---|
//! | `OFFLOAD_TEST_ROCR6` | the prefix of a ROCr 6.3 or later, which is tested besides the system's |
//! | `OFFLOAD_TEST_HARDWARE` | when 1, the tests that need no staged machine use this machine's GPUs |
//! | `OFFLOAD_TEST_MUTANTS` | how many damaged code objects each runtime is given; 60 by default |
//! | `OFFLOAD_REQUIRE` | needs whose absence fails: `rocr`, `rocr6`, `rocminfo`, `llvm-offload` |

mod bench;
mod doctor;
#[path = "../fixtures/drivers/mod.rs"]
mod drivers;
mod guards;
#[cfg(feature = "hip")]
mod hip;
mod info;
mod loader;
mod machine;
mod openmp;
mod record;
mod run;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod services;
mod suite;
#[path = "../support/mod.rs"]
mod support;
mod variables;

fn main() -> std::process::ExitCode {
    if std::env::var_os(guards::AS_CLIENT).is_some() {
        guards::use_isolated_memory();
        offload::emulation::leave(0);
    }
    let mut arguments = libtest_mimic::Arguments::from_args();
    if suite::is_on_hardware() {
        // One test's spinning kernel would hold up another's.
        arguments.test_threads = Some(1);
    }
    let trials = [
        info::trials(),
        doctor::trials(),
        run::trials(),
        bench::trials(),
        guards::trials(),
        loader::trials(),
        variables::trials(),
        openmp::trials(),
        services::trials(),
        record::trials(),
        #[cfg(feature = "hip")]
        hip::trials(),
    ];
    libtest_mimic::run(&arguments, trials.into_iter().flatten().collect()).exit_code()
}
