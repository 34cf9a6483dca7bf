//! Runs GPU code on the host. `docs/emulator.md` says what it covers, and `docs/emulator-design.md` how.

mod amdgpu;
mod checks;
mod engine;
mod findings;
mod hangs;
mod meanings;
mod options;
mod profile;
pub mod ptx;
mod real;
mod rounding;
mod sources;
mod trace;

pub use amdgpu::entry::MAX_THREADS_PER_GROUP;
pub use amdgpu::loader::CodeObject;
pub use checks::UnfilledBuffers;
pub use engine::memory::{
    AddressSpace, Arena, Mapping, Memory, PRIVATE_APERTURE, Part, SHARED_APERTURE,
};
pub use engine::schedule::{Host, Scheduling};
pub use options::Options;
pub use trace::TracedWave;

use crate::arch::amd_abi::DispatchPacket;
use crate::finding::{Completion, Ending, Finding, FindingKind};
use amdgpu::entry::Launch;
use amdgpu::processor::{Isa, PROCESSORS};
use checks::DispatchChecks;
use engine::checks::Checker;
use engine::dispatch::Dispatch;
use profile::{MemoryModel, Profiler};

/// The processors that can be emulated. A generic target runs on any of its members.
pub fn processors() -> impl Iterator<Item = &'static str> {
    PROCESSORS.iter().map(|&(name, _)| name)
}

/// Runs the dispatch that `packet`, which lies at `packet_address`, describes. Shared and private
/// memory are the emulator's own.
pub fn dispatch(
    memory: &dyn Memory,
    processor: &str,
    packet: &DispatchPacket,
    packet_address: u64,
    options: &Options,
) -> Completion {
    let Some(isa) = Isa::of(processor) else {
        let message = format!("the emulator does not support {processor}");
        return Completion::fault(Finding::new(FindingKind::Unsupported, message));
    };
    let launch = match Launch::new(memory, isa, *packet, packet_address, options) {
        Ok(launch) => launch,
        Err(finding) => return Completion::fault(*finding),
    };
    run(launch.dispatch(), amdgpu::memory_model::of(isa), options)
}

/// Runs a front end's dispatch under the checks, the profile and the trace that are asked for.
fn run(dispatch: Dispatch, model: MemoryModel, options: &Options) -> Completion {
    let is_openmp = options.is_openmp;
    let mut dispatch = Dispatch {
        is_openmp,
        ..dispatch
    };
    let profiler = (options.profile).then(|| Profiler::new(model));
    let checks = (options.check)
        .then(|| DispatchChecks::new(&dispatch, options.leads, options.unfilled, profiler.clone()));
    let checker = checks.as_ref().map(|checks| checks as &dyn Checker);
    dispatch.checker = checker.or(profiler.as_ref().map(|profiler| profiler as _));
    let sites = findings::Sites {
        dispatch: &dispatch,
        sources: options.sources,
    };
    let schedule = |dispatch: &Dispatch| engine::schedule::run(dispatch, &options.scheduling);
    let mut run = match options.trace {
        Some(wave) => trace::during(wave, &sites, schedule),
        None => schedule(&dispatch),
    };
    let has_finished = run.ending == Ending::Finished;
    let verdict = checks
        .as_ref()
        .map(|checks| checks.review(&mut run.ledger, has_finished));
    let mut completion = sites.conclude(run, options.excuses_static_shared);
    completion.profile = profiler
        .as_ref()
        .map(|it| it.profile(&sites, completion.is_finished()).into());
    if options.check && options.is_openmp {
        let note = "waits before barriers, some of which the OpenMP runtime itself lacks";
        completion.not_checked.push(note.to_owned());
    }
    match checks.as_ref().zip(verdict) {
        Some((checks, verdict)) => checks.finish(verdict, &mut completion),
        None => {
            let gap = "races, unwritten reads and missing waits (use --check)";
            completion.not_checked.insert(0, gap.to_owned());
        }
    }
    completion
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded {
    /// In bytes.
    pub length: usize,
    /// LLVM's, without an encoding suffix. A dual-issue pair is `v_dual_x :: v_dual_y`.
    pub mnemonic: String,
    /// False if running it, with these operands, would give an `unsupported` finding.
    pub implemented: bool,
}

/// The instruction that `bytes` start with, if they start with one and the processor is known.
pub fn decode(processor: &str, wave_size: u32, bytes: &[u8]) -> Option<Decoded> {
    let isa = Isa::of(processor)?;
    let instruction = amdgpu::decode::Instruction::decode(isa, bytes)?;
    let wave_size = if wave_size == 32 { 32 } else { 64 };
    Some(Decoded {
        length: instruction.length,
        mnemonic: instruction.mnemonic(),
        implemented: amdgpu::lower::support(isa, wave_size, instruction).is_ok(),
    })
}

/// An instruction's text as a trace has it, and the names of the registers that it reads and of those that it writes.
#[cfg(feature = "internals")]
pub fn operands(
    processor: &str,
    wave_size: usize,
    bytes: &[u8],
) -> Option<(String, [Vec<String>; 2])> {
    let isa = Isa::of(processor)?;
    let instruction = amdgpu::decode::Instruction::decode(isa, bytes)?;
    let (text, described) =
        amdgpu::lower::inspect(amdgpu::lower::Target::bare(isa, wave_size), instruction);
    let names = |uses: Vec<engine::instruction::Use>| {
        let name = |used: engine::instruction::Use| {
            amdgpu::registers::name(isa, used.is_vector(), used.registers)
        };
        uses.into_iter().map(name).collect()
    };
    described.map(|it| (text, [it.reads, it.writes].map(names)))
}
