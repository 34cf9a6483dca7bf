//! The program's shared and local variables, as the checks know them.

use super::Program;
use crate::emulator::engine::declarations;
use crate::emulator::ptx::module::Variable;
use crate::emulator::ptx::syntax::Symbol;
use crate::emulator::ptx::types::Space;
use crate::emulator::sources::readable;
use std::collections::BTreeMap;

/// Tells variables apart once they are placed: whether it is shared, its address and its size.
pub type Placed = (bool, u64, u64);

fn placed(variable: &Variable) -> Placed {
    let is_shared = variable.space == Space::Shared;
    (is_shared, variable.address, variable.bytes)
}

impl Program {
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

    pub(in crate::emulator::ptx) fn declared_variables(
        &self,
        dynamic_shared: u32,
    ) -> Vec<declarations::Variable> {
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
