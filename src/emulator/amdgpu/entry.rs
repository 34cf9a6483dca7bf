//! Reads a dispatch packet and its kernel descriptor, and starts waves as the hardware would.

use super::decode::Instruction;
use super::lower::{self, Target, instruction_at};
use super::processor::Isa;
use super::registers::{self, Allocation};
use crate::arch::amd_abi::{DispatchPacket, KernelDescriptor};
use crate::emulator::Options;
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::frontend::{Frontend, RegisterNames};
use crate::emulator::engine::grid::{Grid, Placement};
use crate::emulator::engine::instruction::File;
use crate::emulator::engine::memory::{Memory, read_available};
use crate::emulator::engine::op::Block;
use crate::emulator::engine::row::{Row, RowId, UNWRITTEN_WORD};
use crate::emulator::engine::wave::{Mode, ScalarUnit, sgpr};
use crate::finding::{Finding, FindingKind};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub const MAX_THREADS_PER_GROUP: u32 = 1024;

/// A wave starts with at most 31 user registers, and so many system ones.
const SYSTEM_SGPRS: usize = 5;
const FIRST_SGPRS: usize = 31 + SYSTEM_SGPRS;

/// A kernel whose arguments are preloaded starts with code for firmware that cannot do that.
const PRELOAD_PROLOGUE_BYTES: u64 = 256;

/// Base 0, swizzled, with each lane's number added: what marks a buffer as private memory.
const PRIVATE_BUFFER: [u32; 4] = [0, 1 << 31, u32::MAX, 1 << 23];

/// One dispatch packet, as the engine's front end.
pub struct Launch<'a> {
    memory: &'a dyn Memory,
    packet: DispatchPacket,
    descriptor: KernelDescriptor,
    target: Target,
    entry: u64,
    user_sgprs: Vec<u32>,
    /// Found out only once a block runs past its registers.
    names_accumulators: OnceLock<bool>,
}

fn split(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

/// With the padding, which is unwritten.
fn user_sgpr_count(descriptor: &KernelDescriptor) -> usize {
    descriptor.rsrc2 as usize >> 1 & 31
}

fn read_exactly(
    memory: &dyn Memory,
    address: u64,
    buffer: &mut [u8],
    what: &str,
) -> Result<(), Box<Finding>> {
    if read_available(memory, address, buffer) == buffer.len() {
        return Ok(());
    }
    let message =
        format!("the dispatch puts {what} at address {address:#x}, which is in no buffer");
    Err(Box::new(Finding {
        address: Some(address),
        ..Finding::new(FindingKind::GlobalOutOfBounds, message)
    }))
}

impl<'a> Launch<'a> {
    pub fn new(
        memory: &'a dyn Memory,
        isa: Isa,
        packet: DispatchPacket,
        packet_address: u64,
        options: &Options,
    ) -> Result<Self, Box<Finding>> {
        let threads: u64 = packet.workgroup_size.map(u64::from).iter().product();
        let (shared, most_shared) = (packet.group_segment_size, isa.shared_bytes());
        if !(1..=MAX_THREADS_PER_GROUP.into()).contains(&threads) || shared > most_shared {
            let message = format!(
                "the dispatch asks for groups of {threads} threads and {shared} shared bytes; the \
                 limits are 1 to {MAX_THREADS_PER_GROUP} threads and {most_shared} bytes"
            );
            return Err(Finding::new(FindingKind::DeviceFault, message).into());
        }
        let mut bytes = [0; KernelDescriptor::BYTES];
        read_exactly(
            memory,
            packet.kernel_object,
            &mut bytes,
            "the kernel's descriptor",
        )?;
        let descriptor = KernelDescriptor::from_bytes(&bytes);

        let mut user_sgprs = Vec::new();
        let offered: [&[u32]; 7] = [
            &PRIVATE_BUFFER,
            &split(packet_address),
            &split(options.queue_address),
            &split(packet.kernarg_address),
            &split(options.dispatch_id),
            // The flat scratch base, which the emulator has no use for.
            &[0, 0],
            &[packet.private_segment_size],
        ];
        for (bit, registers) in offered.into_iter().enumerate() {
            if descriptor.properties >> bit & 1 != 0 {
                user_sgprs.extend(registers);
            }
        }
        let mut entry = packet
            .kernel_object
            .wrapping_add_signed(descriptor.entry_offset);
        let (count, skipped) = (
            descriptor.kernarg_preload & 0x7f,
            descriptor.kernarg_preload >> 7,
        );
        if count > 0 {
            let mut preloaded = vec![[0; 4]; count.into()];
            let address = packet.kernarg_address.wrapping_add(4 * u64::from(skipped));
            read_exactly(
                memory,
                address,
                preloaded.as_flattened_mut(),
                "the kernel's arguments",
            )?;
            user_sgprs.extend(preloaded.into_iter().map(u32::from_le_bytes));
            entry = entry.wrapping_add(PRELOAD_PROLOGUE_BYTES);
        }
        user_sgprs.truncate(user_sgpr_count(&descriptor));

        let wave_size = if isa.generation() == 9 {
            64
        } else {
            descriptor.wave_size() as usize
        };
        Ok(Self {
            memory,
            packet,
            descriptor,
            target: Target {
                isa,
                wave_size,
                grid_barrier: options.grid_barrier,
                sramecc: options.sramecc.unwrap_or(isa.is_cdna()),
                allocation: Allocation::of(isa, &descriptor),
                splits_groups: splits_groups(isa, &descriptor),
                // Since LLVM 15 the runtime lacks some, which its user cannot mend.
                excuses_barriers: options.is_openmp,
                finds_purposes: options.check,
                is_observed: options.is_observed(),
            },
            entry,
            user_sgprs,
            names_accumulators: OnceLock::new(),
        })
    }

    /// The registers after the user's, each with the bit of `rsrc2` that asks for it: the group's three ids, its
    /// size, and the wave's offset in private memory.
    fn system_sgprs(&self) -> impl Iterator<Item = (usize, u32)> {
        let has = |&bit: &u32| {
            self.descriptor.rsrc2 >> bit & 1 != 0
                && (bit != 0 || !self.target.isa.has_architected_scratch())
        };
        (user_sgpr_count(&self.descriptor)..).zip([7, 8, 9, 10, 0].into_iter().filter(has))
    }

    fn describe(&self, pc: u64, words: impl Fn(Instruction) -> String) -> String {
        let fetch = |pc, buffer: &mut [u8]| read_available(self.memory, pc, buffer);
        instruction_at(self.target.isa, &fetch, pc).map_or_else(|| "unknown".to_owned(), words)
    }

    /// What the engine needs to run it, with no checks.
    pub fn dispatch(&self) -> Dispatch<'_> {
        Dispatch {
            frontend: self,
            memory: self.memory,
            grid: Grid::new(
                self.packet.grid_size,
                self.packet.workgroup_size.map(u32::from),
            ),
            wave_size: self.target.wave_size,
            has_independent_lanes: false,
            written_rows: RowId::MAX,
            entry: self.entry,
            mode: initial_mode(self.target.isa, self.descriptor.rsrc1),
            shared_bytes: self.packet.group_segment_size,
            static_shared_bytes: self.descriptor.static_shared,
            private_bytes: self.packet.private_segment_size,
            fixed_private_bytes: self.descriptor.private_bytes,
            reserved_shared_bytes: 0,
            is_openmp: false,
            checker: None,
        }
    }
}

impl Frontend for Launch<'_> {
    fn translate(&self, pc: u64, mode: Mode) -> Block {
        let (isa, mut target) = (self.target.isa, self.target);
        let fetch = &|pc, buffer: &mut [u8]| read_available(self.memory, pc, buffer);
        let block = lower::block(target, mode, fetch, pc);
        let search = || lower::names_accumulators(isa, fetch, self.entry);
        // Assembly kernels that have no use for accumulators take their room as further vector registers.
        if isa.has_unified_registers()
            && lower::lacks_register(&block)
            && !self.names_accumulators.get_or_init(search)
        {
            target.allocation = target.allocation.as_vector_registers();
            return lower::block(target, mode, fetch, pc);
        }
        block
    }

    fn initial_rows(&self, placement: &Placement, first_thread: usize) -> Vec<Row> {
        let axes = (self.descriptor.rsrc2 as usize >> 11 & 3).min(2) + 1;
        let row = |value: &dyn Fn([u32; 3]) -> u32| {
            Row(std::array::from_fn(|lane| {
                value(placement.thread_id(first_thread + lane))
            }))
        };
        match self.target.isa.packs_thread_ids() {
            true => vec![row(&|id| {
                (0..axes)
                    .map(|axis| (id[axis] & 0x3ff) << (10 * axis))
                    .sum()
            })],
            false => (0..axes).map(|axis| row(&|id| id[axis])).collect(),
        }
    }

    fn start_waves(&self, units: &mut [ScalarUnit], placement: &Placement) {
        let ([x, y, z], waves) = (placement.id, units.len() as u32);
        let mut first = [UNWRITTEN_WORD; FIRST_SGPRS];
        first[..self.user_sgprs.len()].copy_from_slice(&self.user_sgprs);
        let mut group_info = None;
        for (register, bit) in self.system_sgprs() {
            first[register] = match bit {
                7..=9 => placement.id[bit as usize - 7],
                _ => 0,
            };
            group_info = group_info.or((bit == 10).then_some(register));
        }
        for (number, unit) in (0..).zip(units) {
            // A copy of this length needs no call, and is enough for most kernels.
            const MOSTLY: usize = 24;
            unit.sgprs[..MOSTLY].copy_from_slice(&first[..MOSTLY]);
            if user_sgpr_count(&self.descriptor) + SYSTEM_SGPRS > MOSTLY {
                unit.sgprs[MOSTLY..FIRST_SGPRS].copy_from_slice(&first[MOSTLY..]);
            }
            if let Some(register) = group_info {
                unit.sgprs[register] = u32::from(number == 0) << 31 | number << 20 | waves;
            }
            if self.target.isa.generation() == 12 {
                unit.set_word(sgpr::TTMP0 + 7, y & 0xffff | z << 16);
                unit.set_word(sgpr::TTMP0 + 8, number << 25);
                unit.set_word(sgpr::TTMP0 + 9, x);
            }
        }
    }

    fn initial_scalars(&self) -> Vec<u8> {
        let system = self.system_sgprs().map(|(register, _)| register);
        let given = (0..self.user_sgprs.len()).chain(system);
        let ids =
            (sgpr::TTMP0 + 7..=sgpr::TTMP0 + 9).filter(|_| self.target.isa.generation() == 12);
        given.map(|register| register as u8).chain(ids).collect()
    }

    fn register_names(&self) -> RegisterNames {
        let isa = self.target.isa;
        Arc::new(move |_, file, number| {
            registers::name(isa, file == File::Vector, number..number + 1)
        })
    }

    fn registers_name(&self, _: u64, file: File, registers: Range<u16>) -> Option<String> {
        Some(registers::name(
            self.target.isa,
            file == File::Vector,
            registers,
        ))
    }

    fn instruction_name(&self, pc: u64) -> String {
        self.describe(pc, |instruction| instruction.mnemonic())
    }

    fn instruction_text(&self, pc: u64) -> String {
        self.describe(pc, |instruction| lower::inspect(self.target, instruction).0)
    }
}

/// The descriptor's `TG_SPLIT` on CDNA, and its `WGP_MODE` on RDNA.
fn splits_groups(isa: Isa, descriptor: &KernelDescriptor) -> bool {
    match isa.generation() {
        9 => isa.has_unified_registers() && descriptor.rsrc3 >> 16 & 1 != 0,
        _ => descriptor.rsrc1 >> 29 & 1 != 0,
    }
}

fn initial_mode(isa: Isa, rsrc1: u32) -> Mode {
    let flag = |bit: u32, flag: u32| if rsrc1 >> bit & 1 != 0 { flag } else { 0 };
    let nan_rules = match isa.has_nan_modes() {
        true => flag(21, Mode::DX10_CLAMP) | flag(23, Mode::IEEE),
        false => Mode::DX10_CLAMP,
    };
    Mode {
        register: rsrc1 >> 12 & 0xff | nan_rules | flag(26, Mode::FP16_OVERFLOW),
        indexing: None,
    }
}
