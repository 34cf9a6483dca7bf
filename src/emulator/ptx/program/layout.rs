//! Places a program's registers, local variables and shared variables.
//!
//! A function has what lies above all that its callers have, so a call moves nothing but its arguments. Only
//! functions that can call themselves keep their variables on a stack, and save their rows there around such a call.

use super::allocate::{Free, allocate};
use super::{Function, Program};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::ptx::lower::masks;
use crate::emulator::ptx::module::{Module, Variable};
use crate::emulator::ptx::syntax::{Operand, Symbol};
use crate::emulator::ptx::types::Space;
use crate::fail;
use anyhow::{Result, bail};
use std::collections::BTreeSet;

/// It leaves numbers for the rows that one instruction needs.
const MAX_ROWS: u32 = 32_000;
/// CUDA's limit for each thread.
const MAX_LOCAL_BYTES: u64 = 512 << 10;
/// Far beyond any GPU's, whose own limit the launch is held to.
const MAX_SHARED_BYTES: u64 = 1 << 23;
/// What the driver keeps for each group from sm_80 on. Cooperative groups has its tiles of several warps meet there.
pub const RESERVED_SHARED_BYTES: u32 = 1024;

/// What a checked launch leaves unused between variables. That in shared memory keeps each word in its bank.
const SHARED_GAP: u64 = 128;
const LOCAL_GAP: u64 = 16;
/// Until its frames take this much, it gives each function a place of its own, so that a pointer to a frame that has
/// ended leads into no other.
const MAX_APART_BYTES: u32 = 2048;

/// The stack pointer is always a multiple of this.
pub const STACK_ALIGNMENT: u64 = 16;

/// Gives a variable the first address from `end` on that suits it, and returns its end.
fn place(variable: &mut Variable, end: u64) -> u64 {
    variable.address = end.next_multiple_of(variable.alignment);
    variable.address + variable.bytes.min(1 << 40)
}

impl Function {
    /// Lays out its local variables from `start` on, and gives their end.
    fn place_locals(&mut self, start: u64, gap: u64) -> u64 {
        let mut end = start;
        for index in 0..self.variables.len() {
            let earlier = self.variables[index].after;
            let earlier = earlier.map(|earlier| &self.variables[earlier as usize].variable);
            let free = earlier.map_or(start, |it| it.address + it.bytes.min(1 << 40));
            let variable = &mut self.variables[index].variable;
            if variable.space == Space::Local {
                // Arguments are copied in whole words.
                end =
                    end.max(place(variable, (free + gap).next_multiple_of(4)).next_multiple_of(4));
                self.frame_alignment = self.frame_alignment.max(variable.alignment);
            }
        }
        end
    }
}

impl Program {
    /// `components` are those of the graph of calls, callers first.
    pub(super) fn place_frames(
        &mut self,
        components: &[Vec<usize>],
        callees: &[Vec<usize>],
        has_gaps: bool,
    ) -> Result<()> {
        let gap = LOCAL_GAP * u64::from(has_gaps);
        let has_stack = self.functions.iter().any(|function| function.moves_stack);
        let first = row::VGPR0 + self.axes;
        self.stack_pointer = has_stack.then_some(first);
        self.transfer = first + RowId::from(has_stack);
        let start = Free {
            row: u32::from(self.transfer) + self.transfer_words().min(MAX_ROWS.into()) as u32,
            mask: 0,
        };
        let (mut starts, mut rows) = (vec![(start, 0); self.functions.len()], start.row);
        let most = |(a, a_bytes): (Free, u64), (b, b_bytes): (Free, u64)| {
            let (row, mask) = (a.row.max(b.row), a.mask.max(b.mask));
            (Free { row, mask }, a_bytes.max(b_bytes))
        };
        for component in components {
            let own = component.iter().map(|&member| starts[member]);
            let (free, mut local) = own.fold((start, 0), most);
            if has_gaps && self.local_bytes <= MAX_APART_BYTES {
                local = self.local_bytes.into();
            }
            let mut end = (free, local);
            for &member in component {
                let function = &mut self.functions[member];
                // Masks could not be saved around a call.
                let mask_limit = if function.is_recursive {
                    0
                } else {
                    masks::CARRY
                };
                let row = free.row + function.link_rows();
                let own = allocate(&mut function.registers, Free { row, ..free }, mask_limit);
                function.rows = free.row as RowId..own.row as RowId;
                if function.is_recursive {
                    function.frame_bytes = function.place_locals(0, 0);
                    end = most(end, (own, local));
                } else {
                    end = most(end, (own, function.place_locals(local, gap)));
                }
                self.check_frame(end.0.row, end.1.max(self.functions[member].frame_bytes))?;
            }
            for &callee in component.iter().flat_map(|&member| &callees[member]) {
                starts[callee] = most(starts[callee], end);
            }
            (rows, self.local_bytes) = (rows.max(end.0.row), self.local_bytes.max(end.1 as u32));
        }
        self.rows = rows as RowId;
        Ok(())
    }

    fn check_frame(&self, rows: u32, local_bytes: u64) -> Result<()> {
        if rows > MAX_ROWS {
            fail!(
                Refused,
                "the kernel has more than {MAX_ROWS} words in registers and arguments at once, which is the \
                 emulator's limit; keep large values in local memory"
            );
        }
        if local_bytes > MAX_LOCAL_BYTES {
            fail!(
                Refused,
                "the kernel needs {local_bytes} bytes of local memory for each thread, and CUDA's limit is \
                 {MAX_LOCAL_BYTES}; use smaller local arrays"
            );
        }
        Ok(())
    }

    /// One row for the address to return to, and enough for any list of arguments or results.
    fn transfer_words(&self) -> u64 {
        let mut most = None;
        for (number, function) in self.functions.iter().enumerate() {
            let calls = function.code.iter().filter(|it| it.name() == "call");
            let given = calls.flat_map(|call| [0, 2].map(|at| call.operands[at].elements()));
            let own = [&function.params[..], &function.results[..]];
            let lists = given.chain(own.into_iter().filter(|_| number > 0));
            most = most.max(
                lists
                    .map(|list| {
                        function
                            .slots(list)
                            .last()
                            .map_or(0, |(_, words)| words.end)
                    })
                    .max(),
            );
        }
        // The driver's functions give up to two words, whatever their declarations say.
        most.map_or(0, |most| most.max(2).saturating_add(1))
    }

    /// Lays out the shared variables that the code names, and then dynamic shared memory.
    pub(super) fn place_shared(&mut self, module: &Module, is_checked: bool) -> Result<()> {
        let code = self.functions.iter().flat_map(|function| &function.code);
        let is_reserve = |it: &Operand| matches!(it, Operand::Special(name) if name.starts_with("reserved_smem"));
        if code.flat_map(|it| &it.operands).any(is_reserve) {
            self.reserved_shared = RESERVED_SHARED_BYTES;
        }
        let mut named = BTreeSet::new();
        let mut all = Vec::new();
        for function in &mut self.functions {
            let mut is_named = vec![false; function.variables.len()];
            for instruction in &function.code {
                instruction.each_symbol(0, |symbol| match symbol {
                    Symbol::Variable(index) => _ = named.insert(index),
                    Symbol::Own(index) => is_named[index as usize] = true,
                    Symbol::Function(_) => {}
                });
            }
            let own = function.variables.iter_mut().zip(is_named);
            all.extend(own.filter_map(|(own, is_named)| is_named.then_some(&mut own.variable)));
        }
        let mut variables = named.iter().map(|&index| &module.variables[index as usize]);
        if let Some(Variable { name, .. }) = variables.find(|variable| variable.is_missing) {
            bail!(
                "the kernel uses `{name:.200}`, which the PTX declares and does not define; give the program \
                 that `nvcc -rdc=true` links, with PTX for each of its objects"
            );
        }
        let named = named
            .into_iter()
            .map(|it| (it, &module.variables[it as usize]));
        let shared = named.filter(|(_, variable)| variable.space == Space::Shared);
        self.shared = shared.map(|(index, it)| (index, it.clone())).collect();
        let all = self.shared.values_mut().chain(all);
        let (dynamic, fixed): (Vec<_>, Vec<_>) =
            (all.filter(|it| it.space == Space::Shared)).partition(|it| it.bytes == 0);
        let mut end = self.reserved_shared.into();
        let gap = |end: u64| SHARED_GAP * u64::from(is_checked && end > 0);
        let mut listed = Vec::new();
        for variable in fixed {
            end = place(variable, end + gap(end)).min(1 << 60);
            listed.push(variable.clone());
        }
        end += if dynamic.is_empty() { 0 } else { gap(end) };
        let alignment = dynamic.iter().map(|variable| variable.alignment).max();
        end = end.next_multiple_of(alignment.map_or(1, |most| most.max(16)));
        for variable in dynamic {
            variable.address = end;
            listed.push(variable.clone());
        }
        if is_checked {
            self.list_variables(&listed);
        }
        if end > MAX_SHARED_BYTES {
            fail!(
                Refused,
                "the kernel declares {end} bytes of shared memory, more than any GPU has; use smaller shared arrays"
            );
        }
        self.static_shared = end as u32;
        Ok(())
    }
}
