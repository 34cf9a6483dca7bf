//! Holds the emulator to authorities outside it: native builds, LLVM's disassembler, and code
//! that others wrote. `docs/emulator-testing.md` says what each part shows.

mod aiter;
mod bugs;
mod cuda;
mod decoder;
mod differential;
mod handwritten;
mod hardware;
mod inputs;
mod instructions;
mod operands;
mod races;
mod random;
mod rocrand;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod snippets;
#[path = "../support/mod.rs"]
mod support;
mod tools;
mod triton;
mod unwritten;

fn main() {
    let trials = [
        triton::trials(),
        handwritten::trials(),
        random::trials(),
        hardware::trials(),
        instructions::trials(),
        snippets::trials(),
        rocrand::trials(),
        aiter::trials(),
        bugs::trials(),
        cuda::trials(),
        races::trials(),
        unwritten::trials(),
    ];
    let trials = trials.into_iter().flatten().collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit();
}
