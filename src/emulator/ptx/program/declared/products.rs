//! What a program's instructions do to the registers that `wgmma` uses, and to those that those are made from.

use crate::emulator::engine::declarations::ProductStep;
use crate::emulator::ptx::program::{Function, Program};
use crate::emulator::ptx::syntax::{Instruction, Operand, RegisterId};
use std::collections::HashMap;

/// The registers that it reads, and those that it writes.
fn registers_of(instruction: &Instruction) -> [Vec<RegisterId>; 2] {
    let mut lists = [Vec::new(), Vec::new()];
    instruction.each_register(|id, is_written| lists[usize::from(is_written)].push(id));
    lists
}

/// Those of a `wgmma`'s sums, or of its first factor unless that is in memory.
fn fragment(instruction: &Instruction, operand: usize) -> impl Iterator<Item = RegisterId> {
    let listed = match instruction.operands.get(operand) {
        Some(Operand::Vector(all)) if instruction.name() == "wgmma" => &all[..],
        _ => &[],
    };
    listed.iter().filter_map(Operand::register)
}

/// Whether its result is not made from its registers.
fn is_opaque(instruction: &Instruction) -> bool {
    matches!(instruction.name(), "ld" | "ldmatrix" | "wgmma")
}

impl Program {
    /// With the number of their registers.
    pub(super) fn product_steps(&self, is_debug: bool) -> (Vec<(u64, ProductStep)>, usize) {
        let (mut steps, mut count) = (Vec::new(), 0);
        for function in &self.functions {
            // Unoptimised code fetches each operand just before its use, and leaves the fence to the assembler.
            let numbers = match is_debug {
                true => HashMap::new(),
                false => function.product_registers(count),
            };
            count += numbers.len();
            for (index, instruction) in function.code.iter().enumerate() {
                if !numbers.is_empty() || instruction.name() == "wgmma" {
                    let own = steps_of(instruction, &numbers).into_iter();
                    steps.extend(own.map(|step| (function.pc_of(index), step)));
                }
            }
        }
        (steps, count)
    }
}

impl Function {
    /// Numbers them from `first` on.
    fn product_registers(&self, first: usize) -> HashMap<RegisterId, usize> {
        let products = self.code.iter().filter(|it| it.name() == "wgmma");
        let mut pending =
            Vec::from_iter(products.flat_map(|it| fragment(it, 0).chain(fragment(it, 1))));
        let (mut numbers, mut sources) = (HashMap::new(), HashMap::<_, Vec<RegisterId>>::new());
        for instruction in self
            .code
            .iter()
            .filter(|it| !pending.is_empty() && !is_opaque(it))
        {
            let [read, written] = registers_of(instruction);
            (written.into_iter()).for_each(|id| sources.entry(id).or_default().extend(&read));
        }
        while let Some(id) = pending.pop() {
            let next = first + numbers.len();
            numbers.entry(id).or_insert(next);
            pending.extend(sources.remove(&id).unwrap_or_default());
        }
        numbers
    }
}

fn steps_of(instruction: &Instruction, numbers: &HashMap<RegisterId, usize>) -> Vec<ProductStep> {
    let number = |id| numbers.get(&id).copied();
    let [read, written] = registers_of(instruction).map(|ids| ids.into_iter().filter_map(number));
    match instruction.name() {
        "wgmma" if instruction.has("fence") => vec![ProductStep::Fence],
        "wgmma" if instruction.has("commit_group") => vec![ProductStep::Commit],
        "ld" | "ldmatrix"
            if !["nc", "const", "param", "local"]
                .iter()
                .any(|it| instruction.has(it)) =>
        {
            written.map(ProductStep::Load).collect()
        }
        "wgmma" if instruction.has("mma_async") => {
            let [sums, factor] =
                [0, 1].map(|at| fragment(instruction, at).filter_map(number).collect());
            vec![ProductStep::Product { sums, factor }]
        }
        name => {
            let (from, is_move) = (Vec::from_iter(read), name == "mov");
            let reads = from
                .iter()
                .filter(|_| !is_move)
                .map(|&it| ProductStep::Read(it));
            let from = if is_opaque(instruction) {
                &[]
            } else {
                &from[..]
            };
            let compute = |to| ProductStep::Compute {
                to,
                from: from.to_vec(),
                is_move,
            };
            reads.chain(written.map(compute)).collect()
        }
    }
}
