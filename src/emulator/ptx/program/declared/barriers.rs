//! What a program's code shows of its barriers.

use crate::emulator::engine::declarations::Barriers;
use crate::emulator::ptx::program::{Function, Program};
use crate::emulator::ptx::syntax::{Instruction, Operand};
use std::ops::RangeInclusive;

impl Program {
    pub(super) fn barriers(&self) -> Barriers {
        let functions = self.functions.iter();
        Barriers {
            are_bare: self.functions[0].is_bare(),
            in_plain_loops: functions
                .flat_map(Function::barriers_in_plain_loops)
                .collect(),
        }
    }
}

impl Function {
    /// See [`Barriers::are_bare`].
    fn is_bare(&self) -> bool {
        let is_tested = |it: &Instruction| it.writes(|id| self.flows.is_tested(id));
        let is_own_index = |name: &str| name.starts_with("tid.") || name == "laneid";
        let varies = |it: &Operand| matches!(it, Operand::Special(name) if !is_own_index(name));
        self.code.iter().all(|it| match it.name() {
            "ld" if ["param", "const", "local", "nc"]
                .iter()
                .any(|space| it.has(space)) =>
            {
                !is_tested(it)
            }
            "ld" | "ldu" | "ldmatrix" | "wmma" | "wgmma" | "cp" | "atom" | "red" | "mbarrier"
            | "call" => false,
            "bar" | "barrier" => !it.has("red"),
            _ => !(it.operands.iter().any(varies) && is_tested(it)),
        })
    }

    fn barriers_in_plain_loops(&self) -> Vec<u64> {
        let is_barrier = |&index: &usize| matches!(self.code[index].name(), "bar" | "barrier");
        let barriers = Vec::from_iter((0..self.code.len()).filter(is_barrier));
        // For each barrier in a loop, whether all the loops around it are plain.
        let mut are_plain = vec![None; barriers.len()];
        // A loop lies together, and only the branch at its end goes back.
        for (end, instruction) in self.code.iter().enumerate() {
            for start in instruction.targets().filter(|&start| start <= end) {
                let [first, last] = [start, end].map(|at| barriers.partition_point(|&it| it < at));
                let is_plain = first < last && self.exits_of(start..=end) == 1;
                for known in &mut are_plain[first..last] {
                    *known = Some(is_plain && *known != Some(false));
                }
            }
        }
        let plain = barriers
            .iter()
            .zip(are_plain)
            .filter(|it| it.1 == Some(true));
        plain.map(|(&index, _)| self.pc_of(index)).collect()
    }

    fn exits_of(&self, body: RangeInclusive<usize>) -> usize {
        let leaves = |it: &&Instruction| {
            matches!(it.name(), "ret" | "exit")
                || it.targets().any(|target| !body.contains(&target))
        };
        let runs_out = self.code[*body.end()].runs_on();
        self.code[body.clone()].iter().filter(leaves).count() + usize::from(runs_out)
    }
}
