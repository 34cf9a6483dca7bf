//! Works out what a load is for.
//!
//! An atomic load of shared memory compiles to the same instruction as a plain one, and a flag may be merely
//! volatile. The race checks tell them from data by what surrounds them.

use super::control::{is_fence, is_hint};
use super::{Translator, instruction_at};
use crate::emulator::amdgpu::decode::{Format, Instruction};
use crate::emulator::engine::access::{Order, Purpose};
use crate::emulator::engine::instruction::{self, Role, Use};

/// How far from the load to look.
const MAX_INSTRUCTIONS: usize = 48;
/// Ahead of an atomic operation, compilers put code that combines the operands of all lanes.
const MAX_INSTRUCTIONS_TO_ATOMIC: usize = 128;

/// What a waiting loop may hold besides its load. Nothing here can step an address.
const IDLE_WORK: &[&str] = &[
    "s_sleep",
    "s_cbranch",
    "s_branch",
    "s_cmp",
    "s_bitcmp",
    "s_cselect",
    "s_mov",
    "s_and",
    "s_or",
    "s_xor",
    "v_cmp",
    "v_mov",
    "v_and_b32",
    "v_readfirstlane",
];

fn is_idle(instruction: &Instruction) -> bool {
    let name = instruction.name;
    is_hint(name) || is_fence(name) || IDLE_WORK.iter().any(|prefix| name.starts_with(prefix))
}

impl Translator<'_> {
    /// The purpose of the load being translated, which fills `loaded` from the address in the registers `address`.
    pub(super) fn purpose(&self, loaded: Use, address: &[Use], order: Order) -> Purpose {
        let is_narrow = loaded.registers.len() <= 2;
        if !self.finds_purposes || !is_narrow && order != Order::Volatile {
            return Purpose::Data;
        }
        // A loop whose load overwrites its own address is walking a list.
        let overlaps = |part: &Use| {
            part.file == loaded.file && part.registers.contains(&loaded.registers.start)
        };
        if !address.iter().any(overlaps) && self.is_polling() {
            return Purpose::Flag;
        } else if self.is_acquiring() && self.is_tested() {
            return Purpose::Fenced;
        } else if loaded.is_vector() && self.is_guessing() {
            return Purpose::Guess;
        }
        let flow = self.flow(&loaded);
        let has_address = |store: &&instruction::Instruction| {
            let is_part = |read: &Use| address.iter().any(|part| part.registers == read.registers);
            store
                .reads
                .iter()
                .all(|read| read.role != Role::Address || is_part(read))
        };
        match flow.sums.iter().find(has_address).or(flow.sums.first()) {
            _ if flow.is_tested && !flow.is_matched && self.guards_extreme() => Purpose::Guess,
            _ if flow.is_matched => Purpose::Matched,
            _ if order == Order::Volatile && (flow.is_tested || flow.escapes) => Purpose::Tested,
            Some(store) => Purpose::Sum {
                store: store.pc.wrapping_sub(self.pc) as i32,
            },
            None => Purpose::Data,
        }
    }

    /// Whether another access has the load's offset, and its address registers too if `with_registers`.
    fn has_address_of_load(&self, other: &Instruction, with_registers: bool) -> bool {
        let fields: &[(u32, u32)] = match (self.instruction.format, self.generation) {
            (Format::Ds, _) => &[(39, 32), (15, 0)],
            (_, 12) => &[(71, 64), (95, 72), (6, 0)],
            _ => &[(39, 32), (54, 48), (11, 0)],
        };
        let mut compared = fields.iter().skip((!with_registers).into());
        compared.all(|&(high, low)| other.field(high, low) == self.field(high, low))
    }

    /// The next access of the load's kind, unless a barrier comes first.
    fn next_access(&self, within: usize) -> Option<Instruction> {
        let after = self.all_code_from(self.next_pc()).take(within);
        let mut before_barrier = after
            .map(|(next, _)| next)
            .take_while(|next| !next.name.starts_with("s_barrier"));
        before_barrier.find(|next| next.format == self.instruction.format)
    }

    /// True if the next access is a compare-and-swap at the same address, or of shared memory with the loaded value.
    fn is_guessing(&self) -> bool {
        self.next_access(MAX_INSTRUCTIONS).is_some_and(|next| {
            let compared = [next.field(47, 40), next.field(55, 48)];
            let takes_value = next.format == Format::Ds && compared.contains(&self.field(63, 56));
            next.name.contains("_cmp") && (self.has_address_of_load(&next, true) || takes_value)
        })
    }

    /// True if the next access is an atomic minimum or maximum with the same offset.
    fn guards_extreme(&self) -> bool {
        self.next_access(MAX_INSTRUCTIONS_TO_ATOMIC)
            .is_some_and(|next| {
                (next.name.contains("min") || next.name.contains("max"))
                    && self.has_address_of_load(&next, false)
            })
    }

    /// The instructions from `pc` on, each with the address after it.
    fn all_code_from(&self, mut pc: u64) -> impl Iterator<Item = (Instruction, u64)> {
        let next = move || {
            let instruction = instruction_at(self.isa, self.fetch, pc)?;
            pc += instruction.length as u64;
            Some((instruction, pc))
        };
        std::iter::from_fn(next)
    }

    /// The first few of those.
    pub(super) fn code_from(&self, pc: u64) -> impl Iterator<Item = (Instruction, u64)> {
        self.all_code_from(pc).take(MAX_INSTRUCTIONS)
    }

    fn idle_run(&self, pc: u64) -> impl Iterator<Item = (Instruction, u64)> {
        self.code_from(pc)
            .take_while(|(instruction, _)| is_idle(instruction))
    }

    /// True if an invalidation of the caches follows, which is how a load acquires, and it is not
    /// the fence of a barrier.
    fn is_acquiring(&self) -> bool {
        let mut invalidates = false;
        for (Instruction { name, .. }, _) in self.code_from(self.next_pc()) {
            if is_fence(name) {
                invalidates |= name.contains("inv");
            } else if !is_hint(name) {
                return invalidates && !name.starts_with("s_barrier");
            }
        }
        false
    }

    /// True if a conditional branch follows, with no barrier before it.
    fn is_tested(&self) -> bool {
        let names = self.code_from(self.pc).map(|(next, _)| next.name);
        let mut before =
            names.take_while(|name| !name.starts_with("s_barrier") && *name != "s_endpgm");
        before.any(|name| name.starts_with("s_cbranch"))
    }

    /// True in a loop that does nothing but load, test and go round again, or in such a loop's first round,
    /// which compilers put ahead of it.
    fn is_polling(&self) -> bool {
        let mut after = self.code_from(self.next_pc());
        let again = after.find(|(next, _)| !is_idle(next));
        let is_same = |next: &Instruction| {
            next.name == self.instruction.name && next.field(15, 0) == self.field(15, 0)
        };
        self.is_in_idle_loop(self.pc, self.next_pc())
            || again.is_some_and(|(load, end)| {
                is_same(&load) && self.is_in_idle_loop(end - load.length as u64, end)
            })
    }

    /// For the instruction that lies from `pc` to `end`.
    fn is_in_idle_loop(&self, pc: u64, end: u64) -> bool {
        self.idle_run(end).any(|(instruction, next)| {
            let is_branch =
                instruction.format == Format::Sopp && instruction.name.contains("branch");
            let top = next.wrapping_add_signed(4 * i64::from(instruction.signed_field(15, 0)));
            is_branch && top <= pc && (top == pc || self.idle_run(top).any(|(_, next)| next == pc))
        })
    }
}
