//! Finds the branches that only choose between values. Unoptimised code has them in place of selects.

use crate::emulator::engine::declarations::{Choice, ChosenStore};
use crate::emulator::engine::instruction::Use;
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::Scalar;
use crate::emulator::ptx::program::{Function, Home, Program};
use crate::emulator::ptx::syntax::{Instruction, Operand, RegisterId, Symbol};
use crate::emulator::ptx::types::{Space, Ty};
use std::collections::BTreeSet;

/// How long the sides may be together, how deep their calls, and how many steps may lead to a store's address.
const MAX_INSTRUCTIONS: usize = 256;
const MAX_CALLS: u32 = 3;
const MAX_STEPS: usize = 8;

impl Program {
    pub(super) fn choice(&self, pc: u64) -> Option<Choice> {
        let (function, branch) = self.at(pc)?;
        let (sides, join) = function.sides_of(branch)?;
        let (mut written, mut stores) = (BTreeSet::new(), Vec::new());
        for instruction in &sides {
            match instruction.name() {
                "st" => stores.push(function.chosen_store(instruction, &sides)?),
                "ret" => return None,
                _ if !self.only_computes(instruction, MAX_CALLS) => return None,
                _ => {}
            }
            instruction.each_register(|id, is_written| written.extend(is_written.then_some(id)));
        }
        // The rows of one that is dead by then may be another's.
        let written = written.iter().map(|&id| &function.registers[id as usize]);
        let live = written.filter(|it| it.life.span.contains(&(join as u32)));
        let registers = live.filter_map(|register| match register.home {
            Home::Rows(first) => Some(Use::rows(first, register.bits.div_ceil(32) as u16)),
            Home::Mask(mask) => Some(Use::lane_mask(Scalar::word(mask))),
            _ => None,
        });
        Some(Choice {
            join: function.pc_of(join),
            registers: registers.collect(),
            stores,
        })
    }

    /// For anything but a store: whether it changes only the thread's registers, and waits for no other thread.
    fn only_computes(&self, instruction: &Instruction, calls: u32) -> bool {
        match (instruction.name(), &instruction.operands[..]) {
            ("call", &[_, Operand::Symbol(Symbol::Function(index), _), _]) if calls > 0 => {
                let callee = self.functions.iter().find(|it| it.declared == index);
                callee.is_some_and(|callee| {
                    callee.code.iter().all(|it| match it.name() {
                        "st" => callee.stores_to_own_frame(it),
                        _ => self.only_computes(it, calls - 1),
                    })
                })
            }
            ("call" | "exit" | "trap" | "brkpt" | "alloca" | "stackrestore", _)
            | ("atom" | "red" | "cp" | "tensormap" | "fence" | "membar", _)
            | ("bar" | "barrier" | "mbarrier" | "shfl" | "vote", _) => false,
            _ => !instruction.has("sync"),
        }
    }
}

impl Function {
    /// The instructions that a branch may lead to before its sides meet, and the index of the one where they do.
    fn sides_of(&self, branch: usize) -> Option<(Vec<&Instruction>, usize)> {
        let (mut sides, mut ahead) = (Vec::new(), BTreeSet::new());
        let mut index = Some(branch).filter(|&it| self.code[it].name() == "bra")?;
        while sides.len() < MAX_INSTRUCTIONS {
            let instruction = *sides.push_mut(&self.code[index]);
            ahead.extend(instruction.successors(index));
            index = ahead.pop_first().filter(|&next| next > index)?;
            if ahead.is_empty() {
                return Some((sides, index));
            }
        }
        None
    }

    fn local_address(&self, symbol: Symbol) -> Option<u64> {
        let Symbol::Own(index) = symbol else {
            return None;
        };
        let variable = &self.variables[index as usize].variable;
        (variable.space == Space::Local && !self.is_recursive).then_some(variable.address)
    }

    fn stores_to_own_frame(&self, store: &Instruction) -> bool {
        let object = store.operands.first().and_then(|it| self.flows.object(it));
        object.is_some_and(|it| self.local_address(it.symbol).is_some())
    }

    /// `None` unless it may go to local memory, at an address that is known before the sides part.
    fn chosen_store(&self, store: &Instruction, sides: &[&Instruction]) -> Option<ChosenStore> {
        let [Operand::Address(address), values] = &store.operands[..] else {
            return None;
        };
        let has = |space: &str| store.modifiers().any(|it| it.starts_with(space));
        if has("global") || has("shared") {
            return None;
        }
        let ty = store.modifiers().last().and_then(Ty::named)?;
        let (mut operand, mut offset) = (&address.base, address.offset);
        let mut is_flat = !has("local") && !has("param");
        let found = |base: RowId, is_flat, offset| ChosenStore {
            base,
            is_flat,
            offset,
            bytes: ty.bits() / 8 * values.elements().len() as u32,
        };
        for _ in 0..MAX_STEPS {
            if let Operand::Symbol(symbol, more) = *operand {
                let start = more.wrapping_add_unsigned(self.local_address(symbol)?);
                return Some(found(row::ZERO, false, offset.wrapping_add(start)));
            }
            let register = &self.registers[operand.register()? as usize];
            let terms = match (&register.home, writer_among(sides, operand.register()?)) {
                (Home::Same(same), _) => std::slice::from_ref(same),
                (Home::Sum(terms), _) => &terms[..],
                (&Home::Rows(first), None) if register.bits == 64 || !is_flat => {
                    return Some(found(first, is_flat, offset));
                }
                (_, Some(writer)) if register.life.is_set_once() => {
                    match writer.name() {
                        "cvta" if writer.has("local") => is_flat = false,
                        "mov" | "add" => {}
                        _ => return None,
                    }
                    &writer.operands[1..]
                }
                _ => return None,
            };
            (operand, offset) = match terms {
                [only] => (only, offset),
                [Operand::Integer(more), other] | [other, Operand::Integer(more)] => {
                    (other, offset.wrapping_add_unsigned(*more))
                }
                _ => return None,
            };
        }
        None
    }
}

fn writer_among<'a>(code: &[&'a Instruction], register: RegisterId) -> Option<&'a Instruction> {
    code.iter()
        .copied()
        .find(|it| it.writes(|id| id == register))
}
