//! One launch of a kernel, as the engine's front end.

use super::lower::{self, Wanted, masks};
use super::module::Module;
use super::program::{Linking, Program, STACK_ALIGNMENT};
use super::sources::PtxSources;
use super::syntax::Instruction;
use crate::arch::volume;
use crate::emulator::engine::declarations::Declarations;
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::frontend::{Frontend, RegisterNames};
use crate::emulator::engine::grid::{Grid, Placement};
use crate::emulator::engine::instruction::File;
use crate::emulator::engine::memory::{Memory, owner};
use crate::emulator::engine::op::Block;
use crate::emulator::engine::row::{ROW_LANES, Row};
use crate::emulator::engine::wave::{Mode, ScalarUnit};
use crate::emulator::profile::{MemoryModel, neighbouring_phases};
use crate::emulator::{MAX_THREADS_PER_GROUP, Options};
use crate::finding::{Completion, Finding, FindingKind};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// The driver's, for each thread.
const DEFAULT_STACK_BYTES: u32 = 1024;
/// A call here saves every register, and NVIDIA's assembler needs far less of the stack.
const STACK_FACTOR: u32 = 32;

/// Shared memory has 32 banks, and global memory moves in sectors of 32 bytes.
const MEMORY_MODEL: MemoryModel = MemoryModel {
    banks: 32,
    cache_line_bytes: 32,
    phases: neighbouring_phases,
};

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub module: &'a Module,
    pub kernel: &'a Arc<Program>,
    /// In groups.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub dynamic_shared: u32,
    /// Bytes per thread for recursion and `alloca`.
    pub stack_bytes: Option<u32>,
    /// The parameters, each at the offset that the image's reader gives it, and the address of a copy of them.
    pub arguments: &'a [u8],
    pub arguments_address: u64,
    /// Where a cooperative launch has its barrier, or 0. `%envreg1` and `%envreg2` hold it.
    pub grid_workspace: u64,
    /// It counts the device's launches from 1.
    pub grid_id: u64,
    pub multiprocessors: u32,
    pub externals: Option<&'a Arc<dyn Externals>>,
    /// Where the user's file lies. Its source may lie beside it.
    pub path: Option<&'a Path>,
}

/// The functions that a module declares and the driver supplies.
pub trait Externals: Send + Sync {
    /// Gives the result, if the function has one. A finding ends the run at the call.
    fn call(&self, call: &Call) -> Result<u64, Box<Finding>>;
}

/// One thread's call of such a function.
pub struct Call<'a> {
    pub name: &'a str,
    /// Up to the first 8 bytes of each.
    pub arguments: &'a [u64],
    pub group: [u32; 3],
    pub thread: [u32; 3],
    /// Copies what the thread sees at a generic address, and says how many bytes there were.
    pub read: &'a dyn Fn(u64, &mut [u8]) -> usize,
    pub memory: &'a dyn Memory,
}

impl<'a> Launch<'a> {
    /// One thread with no services, for looking at instructions.
    pub fn bare(module: &'a Module, kernel: &'a Arc<Program>, arguments: &'a [u8]) -> Self {
        Self {
            module,
            kernel,
            grid: [1; 3],
            block: [1; 3],
            cluster: None,
            dynamic_shared: 0,
            stack_bytes: None,
            arguments,
            arguments_address: 0,
            grid_workspace: 0,
            grid_id: 1,
            multiprocessors: 1,
            externals: None,
            path: None,
        }
    }

    pub(super) fn shared_bytes(&self) -> u32 {
        (self.kernel.static_shared).saturating_add(self.dynamic_shared)
    }

    fn stack(&self) -> Range<u32> {
        let start = self
            .kernel
            .local_bytes
            .next_multiple_of(STACK_ALIGNMENT as u32);
        let bytes = self.stack_bytes.unwrap_or(DEFAULT_STACK_BYTES);
        start..start + bytes.saturating_mul(STACK_FACTOR).min(16 << 20)
    }
}

/// Runs a launch. The source map of `options` is not used, since the module has its own.
pub fn dispatch(memory: &dyn Memory, launch: &Launch, options: &Options) -> Completion {
    let refusal =
        |message: String| Completion::fault(Finding::new(FindingKind::DeviceFault, message));
    if let threads @ (0 | 1025..) = volume(launch.block) {
        return refusal(format!(
            "the launch asks for groups of {threads} threads; the limits are 1 to {MAX_THREADS_PER_GROUP}"
        ));
    }
    let linking = Linking {
        is_literal: options.trace.is_some(),
        is_checked: options.check,
    };
    let kernel = match launch.module.relink(launch.kernel, linking) {
        Ok(kernel) => kernel,
        Err(error) => return refusal(format!("{error:#}")),
    };
    let launch = &Launch {
        kernel: &kernel,
        ..*launch
    };
    let wanted = Wanted {
        listing: options.is_observed(),
        is_checked: options.check,
    };
    let declared = Arc::new(match options.check {
        true => kernel.declarations(launch.module, launch.dynamic_shared),
        false => Declarations::default(),
    });
    let dispatch = Dispatch {
        frontend: &Front {
            launch,
            wanted,
            declared,
        },
        memory,
        grid: Grid::of_groups(launch.grid, launch.block)
            .in_clusters(launch.cluster.unwrap_or([1; 3])),
        wave_size: ROW_LANES,
        has_independent_lanes: true,
        entry: 0,
        written_rows: kernel.written_rows(),
        mode: Mode::default(),
        shared_bytes: launch.shared_bytes(),
        static_shared_bytes: kernel.static_shared,
        reserved_shared_bytes: kernel.reserved_shared,
        private_bytes: (kernel.stack_pointer).map_or(kernel.local_bytes, |_| launch.stack().end),
        fixed_private_bytes: kernel.local_bytes,
        is_openmp: false,
        checker: None,
    };
    let options = Options {
        sources: Some(&PtxSources::new(launch)),
        ..*options
    };
    crate::emulator::run(dispatch, MEMORY_MODEL, &options)
}

struct Front<'a> {
    launch: &'a Launch<'a>,
    wanted: Wanted,
    declared: Arc<Declarations>,
}

impl Front<'_> {
    fn describe(&self, pc: u64, words: impl Fn(&Program, &Instruction) -> String) -> String {
        let found = self.launch.kernel.at(pc);
        let words = found.map(|(function, index)| words(self.launch.kernel, &function.code[index]));
        words.unwrap_or_else(|| "unknown".to_owned())
    }
}

impl Frontend for Front<'_> {
    fn translate(&self, pc: u64, _: Mode) -> Block {
        lower::block(self.launch, self.wanted, pc)
    }

    fn initial_rows(&self, placement: &Placement, first_thread: usize) -> Vec<Row> {
        let kernel = self.launch.kernel;
        let indices = (0..usize::from(kernel.axes)).map(|axis| {
            Row(std::array::from_fn(|lane| {
                placement.thread_id(first_thread + lane)[axis]
            }))
        });
        let stack = kernel
            .stack_pointer
            .map(|_| Row([self.launch.stack().start; ROW_LANES]));
        indices.chain(stack).collect()
    }

    fn start_waves(&self, units: &mut [ScalarUnit], placement: &Placement) {
        let count = self.launch.multiprocessors.max(1);
        let multiprocessor = placement.index as u32 % count;
        let shape = self.launch.cluster.unwrap_or([1; 3]);
        let cluster = [0, 1, 2].map(|axis| placement.id[axis] / shape[axis]);
        let within @ [x, y, z] = [0, 1, 2].map(|axis| placement.id[axis] % shape[axis]);
        for (number, unit) in (0..).zip(units) {
            unit.sgprs[masks::CLUSTER.into()..][..3].copy_from_slice(&cluster);
            unit.sgprs[masks::WITHIN_CLUSTER.into()..][..3].copy_from_slice(&within);
            unit.set_word(masks::RANK, x + shape[0] * (y + shape[1] * z));
            unit.sgprs[masks::GROUP.into()..][..3].copy_from_slice(&placement.id);
            unit.set_word(masks::WARP, number);
            unit.set_word(masks::MULTIPROCESSOR, multiprocessor);
            unit.set_word(masks::BATCHES, 0);
            if self.wanted.is_checked {
                let first_thread = number as usize * ROW_LANES;
                unit.set_word(masks::OWNER, owner::mark(placement.index, first_thread));
            }
        }
    }

    fn initial_scalars(&self) -> Vec<u8> {
        Vec::new()
    }

    fn declarations(&self) -> Option<Arc<Declarations>> {
        Some(self.declared.clone())
    }

    fn register_names(&self) -> RegisterNames {
        let kernel = self.launch.kernel.clone();
        Arc::new(move |pc, file, number| {
            let unnamed = if file == File::Vector {
                "(an argument)"
            } else {
                "CC.CF"
            };
            (kernel.register_name(pc, file, number)).unwrap_or_else(|| unnamed.to_owned())
        })
    }

    fn registers_name(&self, pc: u64, file: File, registers: Range<u16>) -> Option<String> {
        self.launch.kernel.register_name(pc, file, registers.start)
    }

    fn instruction_name(&self, pc: u64) -> String {
        self.describe(pc, Program::mnemonic)
    }

    fn instruction_text(&self, pc: u64) -> String {
        self.describe(pc, |program, instruction| match instruction.is_implied() {
            true => instruction.mnemonic.to_string(),
            false => program.text(&instruction.span),
        })
    }
}
