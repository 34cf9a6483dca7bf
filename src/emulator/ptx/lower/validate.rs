//! Refuses a kernel whose instructions no assembler would take, before it starts.

use super::{Lowering, Refusal};
use crate::emulator::ptx::launch::Launch;
use crate::emulator::ptx::module::Module;
use crate::emulator::ptx::program::{Function, Program};
use crate::emulator::ptx::syntax::{Operand, Symbol};
use anyhow::Result;
use foldhash::HashSet;
use foldhash::quality::FixedState;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

/// Lowers one instruction of each spelling and shape. A large kernel has a few hundred.
pub fn validate(module: &Module, kernel: &Arc<Program>) -> Result<()> {
    let declared = &module.functions[kernel.functions[0].declared as usize];
    let arguments = vec![0; declared.arguments.as_ref().map_or(0, |it| it.1 as usize)];
    let launch = Launch::bare(module, kernel, &arguments);
    let mut known = HashSet::default();
    for function in &kernel.functions {
        for (index, instruction) in function.code.iter().enumerate() {
            let mut shape = FixedState::default().build_hasher();
            instruction.mnemonic.hash(&mut shape);
            let operands = instruction.guard.iter().chain(&instruction.operands);
            operands.for_each(|operand| describe(operand, function, &mut shape));
            if known.insert(shape.finish())
                && let Err(Refusal::Malformed(problem)) =
                    Lowering::new(&launch, function, index).lower()
            {
                let problem = format!("`{}` {problem}", kernel.mnemonic(instruction));
                return Err(module.error_at(instruction.span.start as usize, problem));
            }
        }
    }
    Ok(())
}

fn describe(operand: &Operand, function: &Function, shape: &mut impl Hasher) {
    std::mem::discriminant(operand).hash(shape);
    match operand {
        Operand::Register(id) | Operand::Not(id) => {
            function.registers[*id as usize].bits.hash(shape)
        }
        Operand::Symbol(Symbol::Function(index), _) => index.hash(shape),
        Operand::Symbol(symbol, _) => std::mem::discriminant(symbol).hash(shape),
        _ => operand
            .inner()
            .for_each(|inner| describe(inner, function, shape)),
    }
}
