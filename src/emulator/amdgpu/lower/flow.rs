//! Follows a loaded value through the instructions after the load, to see what is done with it.

use super::{Target, Translator, instruction_at};
use crate::emulator::amdgpu::decode::Format;
use crate::emulator::engine::access::{Order, Transfer};
use crate::emulator::engine::instruction::{Comparison, Instruction, Kind, Role, Use};
use crate::emulator::engine::op::Exit;
use crate::emulator::engine::wave::sgpr;
use std::collections::HashSet;

/// How many instructions to look at, over all paths.
const MAX_INSTRUCTIONS: usize = 64;

/// Operations that give another result when they are applied twice.
const ACCUMULATING: &[&str] = &["_add", "_sub", "_mul", "_fma", "_mad", "_mac", "_xor"];

#[derive(Default)]
pub struct Flow {
    /// It decides a branch, or which lanes are active.
    pub is_tested: bool,
    /// It is compared for equality with a vector register.
    pub is_matched: bool,
    /// It goes where this cannot follow: to memory other than a buffer, or to another function.
    pub escapes: bool,
    /// The stores to the load's kind of memory of something that was added to it, or the like.
    pub sums: Vec<Instruction>,
}

/// The registers that depend on the value: whether each is a vector register, its number, and whether it has a sum.
#[derive(Clone, Default)]
struct Holders(Vec<(bool, u16, bool)>);

impl Holders {
    /// `None` unless the operand depends on the value, and then whether it is a sum.
    fn of(&self, operand: &Use) -> Option<bool> {
        let held = self
            .0
            .iter()
            .filter(|it| it.0 == operand.is_vector() && operand.registers.contains(&it.1));
        held.map(|it| it.2).max()
    }

    fn set(&mut self, result: &Use, state: Option<bool>) {
        self.0
            .retain(|it| it.0 != result.is_vector() || !result.registers.contains(&it.1));
        if let Some(is_sum) = state {
            let registers = result.registers.clone();
            self.0
                .extend(registers.map(|register| (result.is_vector(), register, is_sum)));
        }
    }

    fn read_by(&self, instruction: &Instruction, roles: &[Role]) -> Option<bool> {
        let reads = instruction
            .reads
            .iter()
            .filter(|read| roles.contains(&read.role));
        reads.filter_map(|read| self.of(read)).max()
    }
}

impl Translator<'_> {
    /// What becomes of the registers `loaded`, which the present instruction fills.
    pub(super) fn flow(&self, loaded: &Use) -> Flow {
        let target = Target {
            finds_purposes: false,
            ..self.target
        };
        let (mut flow, mut seen, mut holders) =
            (Flow::default(), HashSet::new(), Holders::default());
        holders.set(loaded, Some(false));
        let mut paths = vec![(self.next_pc(), holders)];
        while let Some((pc, mut holders)) = paths.pop() {
            if holders.0.is_empty() || seen.len() == MAX_INSTRUCTIONS || !seen.insert(pc) {
                continue;
            }
            let Some(decoded) = instruction_at(self.isa, self.fetch, pc) else {
                continue;
            };
            let mut next = Translator::new(target, self.mode, self.fetch, decoded, pc);
            let Ok(exit) = next.translate() else { continue };
            self.step_flow(
                next.describe(&exit, 0..0),
                &decoded.mnemonic(),
                &mut holders,
                &mut flow,
            );
            let after = pc + decoded.length as u64;
            match exit {
                Exit::Branch { target, .. } if decoded.name == "s_branch" => {
                    paths.push((target, holders))
                }
                Exit::Branch { target, .. } => {
                    paths.extend([(target, holders.clone()), (after, holders)])
                }
                Exit::Jump(_) => flow.escapes = true,
                Exit::Lanes(_) | Exit::End | Exit::Fault(_) => {}
                Exit::Continue | Exit::Barrier(_) | Exit::Sleep => paths.push((after, holders)),
            }
        }
        flow
    }

    fn is_volatile_store(&self, pc: u64) -> bool {
        let store = instruction_at(self.isa, self.fetch, pc);
        store.is_some_and(|it| {
            Translator::new(self.target, self.mode, self.fetch, it, pc).order(true)
                == Order::Volatile
        })
    }

    fn step_flow(&self, next: Instruction, name: &str, holders: &mut Holders, flow: &mut Flow) {
        let source = holders.read_by(&next, &[Role::Value, Role::Kept]);
        let stored = holders.read_by(&next, &[Role::Stored]);
        let writes_exec =
            |write: &Use| !write.is_vector() && write.registers.contains(&sgpr::EXEC.into());
        flow.is_tested |= holders.read_by(&next, &[Role::Control]).is_some()
            || source.is_some() && next.writes.iter().any(writes_exec);
        let is_other = |read: &Use| read.is_vector() && holders.of(read).is_none();
        flow.is_matched |= source.is_some()
            && next.comparison == Some(Comparison::Equality)
            && next.reads.iter().any(is_other);
        // Any other store may be to the stack or to shared memory. A volatile one is mostly flat, wherever it goes.
        flow.escapes |= stored == Some(false)
            && !name.starts_with("global_")
            && !self.is_volatile_store(next.pc);
        let accumulates = ACCUMULATING.iter().any(|stem| name.contains(stem));
        for write in &next.writes {
            holders.set(write, source.map(|is_sum| is_sum || accumulates));
        }
        let is_same_space = match (self.instruction.format, next.kind) {
            (Format::Flat, _) | (_, Kind::Flat) => true,
            (format, kind) => (format == Format::Ds) == (kind == Kind::Shared),
        };
        let stores =
            (next.accesses.iter()).any(|access| matches!(access.transfer, Transfer::Store { .. }));
        if stored == Some(true) && stores && is_same_space {
            flow.sums.push(next);
        }
    }
}
