//! What the code around a load shows it to be for. PTX states which loads are atomic, but not which are flags.

use super::{Lowering, PARTS};
use crate::emulator::engine::access::{Order, Purpose};
use crate::emulator::ptx::syntax::{Instruction, Operand, RegisterId};
use std::collections::HashSet;

/// How far after a load its value is followed, and how far the end of a loop that waits is looked for.
const NEAR: usize = 64;
const FAR: usize = 256;

fn is_access(instruction: &&Instruction) -> bool {
    let name = instruction.name();
    matches!(name, "ld" | "st" | "atom" | "red" | "bar" | "barrier")
}

/// Whether a register's value follows from what an earlier round of a loop has left in registers or in memory.
fn moves(body: &[Instruction], register: RegisterId) -> bool {
    let mut moving = HashSet::new();
    for instruction in body {
        instruction.each_register(|id, is_written| moving.extend(is_written.then_some(id)));
    }
    let is_stored = |address: Option<&Operand>| {
        (body.iter()).any(|it| it.name() == "st" && it.operands.first() == address)
    };
    for instruction in body {
        let mut follows = instruction.name() == "ld" && is_stored(instruction.operands.get(1));
        instruction.each_register(|id, is_written| match (is_written, follows) {
            (false, _) => follows |= moving.contains(&id),
            (true, true) => _ = moving.insert(id),
            (true, false) => _ = moving.remove(&id),
        });
    }
    moving.contains(&register)
}

impl Lowering<'_> {
    /// For the current instruction, which loads `to` from `address`.
    pub(super) fn purpose(&self, to: &[Operand], address: &Operand, order: Order) -> Purpose {
        let mut registers = to.iter().filter_map(Operand::register);
        let is_tested = registers.any(|id| self.function.flows.is_tested(id));
        let corrects = |next: &Instruction| {
            (next.has("cas") || is_tested && (next.has("min") || next.has("max")))
                && next.operands.contains(address)
        };
        if self
            .later(NEAR)
            .iter()
            .find(is_access)
            .is_some_and(corrects)
        {
            return Purpose::Guess;
        } else if !self.is_checked {
            return Purpose::Data;
        }
        match (order, to) {
            (Order::Atomic(_), _) => Purpose::Flag,
            // Code from before PTX had a memory model waits with loads that bypass the nearest cache.
            _ if is_tested && self.part.polls && self.loop_at(address) == Some(true) => {
                Purpose::Flag
            }
            (_, [only]) if let Some(store) = self.stored_sum(only, address) => {
                Purpose::Sum { store }
            }
            (Order::Volatile, _) if !is_tested => Purpose::Data,
            (Order::Volatile, _) if self.is_before_fence() || self.loop_at(address).is_some() => {
                Purpose::Fenced
            }
            (Order::Volatile, _) => Purpose::Tested,
            (_, [only]) if self.is_matched(only) => Purpose::Matched,
            _ => Purpose::Data,
        }
    }

    fn later(&self, most: usize) -> &[Instruction] {
        let later = &self.function.code[self.index + 1..];
        &later[..most.min(later.len())]
    }

    /// For a load in a loop that may be a wait, or one that the compiler took out of its first round: whether each
    /// round has the same address.
    fn loop_at(&self, address: &Operand) -> Option<bool> {
        let code = &self.function.code;
        let body = (self.index + 1..)
            .zip(self.later(FAR))
            .find_map(|(end, it)| {
                let start = it
                    .targets()
                    .find(|&start| start <= end && end - start <= FAR)?;
                let reads = |it: &Instruction| it.name() == "ld" && it.operands.contains(address);
                Some(&code[start..end]).filter(|body| body.iter().any(reads))
            })?;
        let base = address.inner().next().and_then(Operand::register);
        let (mut is_fixed, mut stores) = (true, false);
        for instruction in body {
            instruction.each_register(|id, is_written| is_fixed &= !is_written || base != Some(id));
            match instruction.name() {
                "bar" | "barrier" if !instruction.has("warp") => return None,
                "st" if instruction.operands.contains(address) => return None,
                "st" => stores |= !instruction.has("param"),
                _ => {}
            }
        }
        // Unoptimised code works the address out again in each round.
        is_fixed |= self.launch.module.is_debug && base.is_some_and(|it| !moves(body, it));
        (is_fixed || !stores).then_some(is_fixed)
    }

    fn is_before_fence(&self) -> bool {
        let mut between = self.later(NEAR).iter().take_while(|it| !is_access(it));
        between.any(|it| matches!(it.name(), "fence" | "membar"))
    }

    /// The first later instruction that reads a register, with its distance.
    fn first_use(&self, register: &Operand, from: usize) -> Option<(usize, &Instruction)> {
        let straight = self.later(NEAR).iter().take_while(|it| it.runs_on());
        let reads =
            |(_, it): &(usize, &Instruction)| it.operands.iter().skip(1).any(|it| it == register);
        (1..).zip(straight).skip(from).find(reads)
    }

    /// The distance in addresses to the store that puts the value back, added to or the like.
    fn stored_sum(&self, loaded: &Operand, address: &Operand) -> Option<i32> {
        let (distance, sum) = self.first_use(loaded, 0)?;
        let (distance, store) = self.first_use(sum.operands.first()?, distance)?;
        let is_sum = matches!(sum.name(), "add" | "sub" | "mul" | "mad" | "fma" | "xor");
        (is_sum && store.name() == "st" && store.operands[0] == *address)
            .then_some(distance as i32 * PARTS as i32)
    }

    /// Whether the value is compared with another of the thread's own, for equality.
    fn is_matched(&self, loaded: &Operand) -> bool {
        self.first_use(loaded, 0).is_some_and(|(_, test)| {
            let is_variable = |it: &Operand| it.register().is_some();
            test.name() == "setp"
                && (test.has("eq") || test.has("ne"))
                && test.operands[1..].iter().all(is_variable)
        })
    }
}
