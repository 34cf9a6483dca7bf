//! What a program's code shows of its barriers.

use crate::emulator::engine::declarations::Barriers;
use crate::emulator::ptx::program::{Function, Program};
use crate::emulator::ptx::syntax::{Instruction, Operand};
use std::ops::RangeInclusive;
use std::sync::Arc;

impl Program {
    pub(super) fn barriers(self: &Arc<Self>) -> Barriers {
        let (functions, program) = (self.functions.iter(), self.clone());
        Barriers {
            are_bare: self.functions[0].is_bare(),
            in_plain_loops: functions
                .flat_map(Function::barriers_in_plain_loops)
                .collect(),
            is_gone_round: Some(Box::new(move |last, missed| {
                program.is_gone_round(last, missed) == Some(true)
            })),
        }
    }

    /// See [`GoneRound`](crate::emulator::engine::declarations::GoneRound). `None` unless both lie in one function.
    fn is_gone_round(&self, last: Option<u64>, missed: u64) -> Option<bool> {
        let (function, missed) = self.at(missed)?;
        let (own, index) = self.at(last.unwrap_or(0))?;
        let start = index + usize::from(last.is_some());
        (own.start == function.start).then(|| !function.can_end(start, function.between(missed)))
    }
}

/// True for `__syncthreads` and its forms with a result.
fn is_of_group(instruction: &Instruction) -> bool {
    let is_aligned = instruction.name() == "bar" || instruction.has("aligned");
    let operands = if instruction.has("red") { 3 } else { 1 };
    matches!(instruction.name(), "bar" | "barrier")
        && is_aligned
        && !(instruction.has("warp") || instruction.has("cluster"))
        && instruction.operands.len() == operands
}

impl Function {
    /// For each instruction, whether it lies on a way from this barrier to another. Branches back do not count,
    /// since an optimiser may send a return from a loop through the loop's end.
    fn between(&self, barrier: usize) -> Vec<bool> {
        let ahead = |index: usize| {
            let all = self.code[index].successors(index);
            all.filter(move |&next| next > index)
        };
        let mut is_on_way = vec![false; self.code.len()];
        for index in barrier..self.code.len() {
            if index == barrier || is_on_way[index] {
                ahead(index).for_each(|next| is_on_way[next] = true);
            }
        }
        for index in (barrier..self.code.len()).rev() {
            is_on_way[index] = is_on_way[index]
                && (is_of_group(&self.code[index]) || ahead(index).any(|next| is_on_way[next]));
        }
        is_on_way
    }

    /// Whether a thread can get from `start` to a return, past no barrier and no instruction that `is_barred`.
    fn can_end(&self, start: usize, mut is_barred: Vec<bool>) -> bool {
        let mut pending = Vec::from_iter((start < self.code.len()).then_some(start));
        while let Some(index) = pending.pop() {
            let instruction = &self.code[index];
            let is_passed = is_of_group(instruction) && instruction.guard.is_none();
            if std::mem::replace(&mut is_barred[index], true) || is_passed {
                continue;
            } else if instruction.name() == "ret" {
                return true;
            }
            pending.extend(instruction.successors(index));
        }
        false
    }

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
