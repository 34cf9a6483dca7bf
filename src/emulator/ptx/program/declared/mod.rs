//! What the checks are told of a program: its variables and frames, and what its code shows.

mod barriers;
mod choices;
mod products;

use super::{Function, Program};
use crate::emulator::engine::declarations::{self, Declarations, Frame};
use crate::emulator::ptx::module::{Module, Variable};
use crate::emulator::ptx::syntax::Symbol;
use crate::emulator::ptx::types::Space;
use crate::emulator::sources::readable;
use std::collections::BTreeMap;
use std::sync::Arc;

/// PTX for an older processor may count on the lanes of a warp being in step.
const FIRST_WITH_INDEPENDENT_THREADS: u32 = 70;

/// Tells variables apart once they are placed: whether it is shared, its address and its size.
pub type Placed = (bool, u64, u64);

fn placed(variable: &Variable) -> Placed {
    let is_shared = variable.space == Space::Shared;
    (is_shared, variable.address, variable.bytes)
}

impl Function {
    fn frame(&self, module: &Module) -> Frame {
        let all = self.variables.iter().map(|it| &it.variable);
        let fixed = all.filter(|it| it.space == Space::Local && !self.is_recursive);
        let spans =
            fixed.map(|it| it.address as u32..(it.address + it.bytes).next_multiple_of(4) as u32);
        let hull = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        Frame {
            function: readable(&module.functions[self.declared as usize].name),
            start: self.start,
            bytes: hull.unwrap_or_default(),
            callers: self.callers.clone(),
        }
    }
}

impl Program {
    /// For a program that was linked to be checked.
    pub(in crate::emulator::ptx) fn declarations(
        self: &Arc<Self>,
        module: &Module,
        dynamic_shared: u32,
    ) -> Declarations {
        let (mut code, program) = (self.functions.iter().flat_map(|it| &it.code), self.clone());
        let (product_steps, product_registers) = self.product_steps(module.is_debug);
        Declarations {
            variables: self.declared_variables(dynamic_shared),
            lanes_can_race: module.sm >= FIRST_WITH_INDEPENDENT_THREADS,
            has_heap: module.symbols.contains_key("malloc"),
            frames: self.functions.iter().map(|it| it.frame(module)).collect(),
            stack_pointer: self.stack_pointer,
            barriers: self.barriers(),
            has_asynchronous_reads: code
                .any(|it| it.name() == "wgmma" || it.name() == "cp" && it.has("bulk")),
            product_steps,
            product_registers,
            choices: Some(Box::new(move |pc| program.choice(pc))),
        }
    }

    /// Lists the variables that have fixed addresses. Several names of one place count as the first.
    pub(super) fn list_variables(&mut self, shared: &[Variable]) {
        let mut names = BTreeMap::new();
        let mut add =
            |it: &Variable| _ = names.entry(placed(it)).or_insert_with(|| it.name.clone());
        shared.iter().for_each(&mut add);
        for function in self.functions.iter().filter(|it| !it.is_recursive) {
            let local = |index: usize| {
                Some(&function.variables[index].variable).filter(|it| it.space == Space::Local)
            };
            (0..function.variables.len())
                .filter_map(local)
                .for_each(&mut add);
            for object in function.flows.objects() {
                if let Symbol::Own(index) = object.symbol
                    && let Some(whole) = local(index as usize)
                {
                    add(&function.flows.part_of(whole, object));
                }
            }
        }
        self.listed = names.into_iter().collect();
    }

    /// Its place among [`Self::declared_variables`].
    pub(in crate::emulator::ptx) fn number_of(&self, variable: &Variable) -> Option<u16> {
        let is_on_chip = matches!(variable.space, Space::Shared | Space::Local);
        let found = (self.listed).binary_search_by_key(&placed(variable), |it| it.0);
        found.ok().filter(|_| is_on_chip)?.try_into().ok()
    }

    fn declared_variables(&self, dynamic_shared: u32) -> Vec<declarations::Variable> {
        let declared = |&((is_shared, address, bytes), ref name): &(Placed, Box<str>)| {
            let bytes = match (is_shared, bytes) {
                (true, 0) => dynamic_shared,
                (true, _) => bytes as u32,
                // Arguments are copied in whole words.
                (false, _) => bytes.next_multiple_of(4) as u32,
            };
            declarations::Variable {
                name: readable(name),
                is_shared,
                bytes: address as u32..(address as u32).saturating_add(bytes),
            }
        };
        self.listed.iter().map(declared).collect()
    }
}
