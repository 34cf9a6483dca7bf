//! Calls, returns and the stack.
//!
//! The caller copies its arguments to the program's transfer rows, after the address to return to, and the callee
//! copies them out. Results go the other way.

use super::memory::Place;
use super::{Lowered, Lowering, Refusal, malformed, unsupported};
use crate::emulator::engine::access::{Address, Purpose, Transfer};
use crate::emulator::engine::instruction::{Kind, Role, Use};
use crate::emulator::engine::lane_exit::{LaneExit, PerLane};
use crate::emulator::engine::lanes::{Operation, plain_binary, unary};
use crate::emulator::engine::op::Exit;
use crate::emulator::engine::row::RowId;
use crate::emulator::engine::wave::Scalar;
use crate::emulator::ptx::module::function_address;
use crate::emulator::ptx::parse::ENTER;
use crate::emulator::ptx::program::STACK_ALIGNMENT;
use crate::emulator::ptx::syntax::{Operand, Symbol};
use crate::emulator::ptx::types::{Space, Ty};
use std::collections::HashMap;
use std::ops::Range;

/// The places among a function's [link rows](crate::emulator::ptx::program::Function::link_rows).
const RETURN_ADDRESS: RowId = 0;
const CALLERS_STACK: RowId = 1;
pub const FRAME: RowId = 2;

pub fn lower(cx: &mut Lowering) -> Lowered {
    let is_kernel = cx.function.start == 0;
    match cx.name {
        ENTER if is_kernel => Ok(()),
        ENTER => cx.enter(),
        "ret" | "call" => {
            cx.accept("uni");
            match cx.name {
                "call" => cx.call(),
                _ if is_kernel => {
                    cx.end_thread();
                    Ok(())
                }
                _ => cx.leave(),
            }
        }
        "alloca" | "stacksave" | "stackrestore" => cx.move_stack(),
        _ => Err(Refusal::Opcode),
    }
}

/// Adds to an address in the stack, and rounds up to a power of two. A stack that has overflowed stays beyond its end.
fn advanced(bytes: i64, alignment: u64) -> Operation {
    let (bytes, spare) = (bytes as u32, alignment as u32 - 1);
    unary(move |top: u32| (top.wrapping_add(bytes).min(1 << 31) + spare) & !spare)
}

impl Lowering<'_> {
    fn stack_pointer(&self) -> RowId {
        (self.launch.kernel.stack_pointer).expect("a program that moves its stack has one")
    }

    fn enter(&mut self) -> Lowered {
        let (function, link) = (self.function, self.function.rows.start);
        self.copy(self.launch.kernel.transfer, link + RETURN_ADDRESS, 1);
        if function.moves_stack {
            self.copy(self.stack_pointer(), link + CALLERS_STACK, 1);
        }
        if function.is_recursive {
            let (alignment, stack) = (function.frame_alignment, self.stack_pointer());
            let frame = self.step(advanced(0, alignment), &[stack]);
            self.copy(frame, link + FRAME, 1);
            self.advance_stack(link + FRAME, function.frame_bytes as i64);
        }
        self.receive(&function.params)
    }

    fn leave(&mut self) -> Lowered {
        let (function, link) = (self.function, self.function.rows.start);
        self.send(&function.results)?;
        if function.moves_stack {
            self.copy(link + CALLERS_STACK, self.stack_pointer(), 1);
        }
        self.transfer_control(PerLane::Row(link + RETURN_ADDRESS), -1);
        Ok(())
    }

    fn transfer_control(&mut self, targets: PerLane, calls: i32) {
        self.part.kind = Some(Kind::Branch);
        self.exit(Exit::Lanes(LaneExit::Jump { targets, calls }));
    }

    fn call(&mut self) -> Lowered {
        let [results, callee, arguments] = self.operands()?;
        let (module, program, own) = (self.launch.module, self.launch.kernel, self.function);
        let direct = match *callee {
            Operand::Symbol(Symbol::Function(index), 0) => {
                let declared = &module.functions[index as usize];
                if declared.arguments.is_some() {
                    return malformed("names a kernel, which only a launch can start");
                } else if declared.body.is_none() {
                    self.send(arguments.elements())?;
                    self.call_external(&declared.name, arguments.elements())?;
                    return self.receive(results.elements());
                }
                program.functions.iter().find(|it| it.declared == index)
            }
            Operand::Register(_) => None,
            _ => return malformed("needs a function, or a register with the address of one"),
        };
        let counts = [results, arguments].map(|list| list.elements().len());
        if direct.is_some_and(|it| counts != [it.results.len(), it.params.len()]) {
            return malformed("has not as many results and arguments as its function");
        }
        let saves = own.is_recursive && direct.is_none_or(|it| it.component == own.component);
        let saved_bytes = (4 * own.rows.len() as u64).next_multiple_of(STACK_ALIGNMENT) as i64;
        if saves {
            self.spill_live_rows(true);
            self.next_part();
            self.advance_stack(self.stack_pointer(), saved_bytes);
        }
        let mut arguments = arguments.elements().to_vec();
        let params = direct
            .iter()
            .flat_map(|callee| callee.slots(&callee.params));
        for (argument, (_, words)) in arguments.iter_mut().zip(params) {
            if let (&mut Operand::Double(value), 1) = (&mut *argument, words.end - words.start) {
                *argument = Operand::Single((value as f32).to_bits());
            }
        }
        self.send(&arguments)?;
        let back = self.splat(self.part_pc() + 1, 1);
        self.copy(back, program.transfer, 1);
        let targets = match direct {
            Some(function) => PerLane::Constant(function.start as u32),
            None => self.entries_of(callee)?,
        };
        self.transfer_control(targets, 1);
        if saves {
            self.advance_stack(self.stack_pointer(), -saved_bytes);
            self.next_part();
            self.spill_live_rows(false);
            self.next_part();
        }
        self.receive(results.elements())
    }

    /// Where the functions start that a register points to.
    fn entries_of(&mut self, pointer: &Operand) -> Lowered<PerLane> {
        let callable = self.launch.kernel.functions[1..].iter();
        let starts: HashMap<u64, u32> = callable
            .map(|function| (function_address(function.declared), function.start as u32))
            .collect();
        let pointers = self.source_for(pointer, Ty::B64, Role::Control)?;
        Ok(self.look_up(pointers, 2, move |address| {
            let nothing = || {
                format!("a call goes to address {address:#x}, where the module defines no function")
            };
            starts.get(&address).copied().ok_or_else(nothing)
        }))
    }

    /// Each operand of a list, with its transfer rows.
    pub(super) fn slots<'o>(&self, list: &'o [Operand]) -> Vec<(&'o Operand, Range<RowId>)> {
        let first = self.launch.kernel.transfer + 1;
        let rows = |words: Range<u64>| first + words.start as RowId..first + words.end as RowId;
        Vec::from_iter(
            self.function
                .slots(list)
                .map(|(operand, words)| (operand, rows(words))),
        )
    }

    /// The type of an argument or a result, or of each of its elements.
    fn type_of(&self, operand: &Operand) -> Ty {
        let first = operand.elements().first();
        let own = first.and_then(|first| Ty::of_bits(self.register_bits(first)?));
        own.unwrap_or(if matches!(operand, Operand::Vector(_)) {
            Ty::B32
        } else {
            Ty::B64
        })
    }

    /// Copies operands to the transfer rows.
    fn send(&mut self, list: &[Operand]) -> Lowered {
        for (operand, rows) in self.move_variables(list, true)? {
            self.part
                .writes
                .push(Use::rows(rows.start, rows.len() as u16));
            self.pack(operand.elements(), self.type_of(operand), rows.start)?;
        }
        Ok(())
    }

    /// Copies the transfer rows to operands.
    fn receive(&mut self, list: &[Operand]) -> Lowered {
        for (operand, rows) in self.move_variables(list, false)? {
            self.part
                .reads
                .push(Use::rows(rows.start, rows.len() as u16));
            self.unpack(rows.start, self.type_of(operand), operand.elements())?;
        }
        Ok(())
    }

    /// Moves those of a list that lie in local memory, in a part of their own, and gives the others.
    fn move_variables<'o>(
        &mut self,
        list: &'o [Operand],
        loads: bool,
    ) -> Lowered<Vec<(&'o Operand, Range<RowId>)>> {
        let is_variable = |it: &(&Operand, _)| matches!(it.0, Operand::Symbol(Symbol::Own(_), _));
        let (variables, others): (Vec<_>, _) = self.slots(list).into_iter().partition(is_variable);
        if variables.is_empty() {
            return Ok(others);
        }
        if !self.part.is_empty() || self.pending.is_some() {
            self.next_part();
        }
        for (operand, rows) in variables {
            if !matches!(operand, Operand::Symbol(symbol, _) if self.space_of(*symbol) == Space::Local)
            {
                return unsupported(
                    "an argument that is neither a register nor a call's own `.param`",
                );
            }
            let place = self.place(operand, Space::Local)?;
            self.spill(rows, place, !loads);
        }
        self.next_part();
        Ok(others)
    }

    /// Stores rows to local memory, or loads them from there.
    fn spill(&mut self, rows: Range<RowId>, mut place: Place, stores: bool) {
        let used = Use::rows(rows.start, rows.len() as u16);
        match stores {
            true => self.part.reads.push(used.with_role(Role::Stored)),
            false => self.part.writes.push(used),
        }
        for first in rows.clone().step_by(4) {
            let transfer = match stores {
                true => Transfer::Store { from: first },
                false => Transfer::Load {
                    to: first,
                    purpose: Purpose::Data,
                },
            };
            let bytes = 4 * u32::from(rows.end - first).min(4);
            self.unaligned_access(place, bytes, transfer, super::memory::Consistency::WEAK);
            place.offset += i64::from(bytes);
        }
        self.part.kind = None;
    }

    /// The same for the rows that hold a value during this call, each at its own place on the stack.
    fn spill_live_rows(&mut self, stores: bool) {
        let address = Address::Private {
            base: Scalar::constant(0),
            lanes: Some(self.stack_pointer()),
        };
        for rows in self.function.live_rows(self.index) {
            let place = Place {
                address,
                offset: 4 * i64::from(rows.start - self.function.rows.start),
                variable: None,
            };
            self.spill(rows, place, stores);
        }
    }

    /// Sets the stack pointer to so many bytes after what a row holds.
    fn advance_stack(&mut self, from: RowId, bytes: i64) {
        let top = self.step(advanced(bytes, STACK_ALIGNMENT), &[from]);
        self.copy(top, self.stack_pointer(), 1);
    }

    fn move_stack(&mut self) -> Lowered {
        let (ty, stack) = (self.ty()?, self.stack_pointer());
        match (self.name, &self.instruction.operands[..]) {
            ("stacksave", [saved]) if ty.bits() >= 32 => self.write(saved, Ty::U32, stack),
            ("stackrestore", [saved]) => {
                let saved = self.source(saved, Ty::U32)?;
                self.advance_stack(saved, 0);
                Ok(())
            }
            ("alloca", [pointer, bytes, alignment @ ..]) if alignment.len() <= 1 => {
                let alignment = alignment.first().map_or(Ok(8), |it| self.immediate(it))?;
                if !alignment.is_power_of_two() || alignment > 1 << 23 {
                    return malformed("needs an alignment that is a power of two up to 2^23");
                }
                let bytes = self.source(bytes, Ty::U32)?;
                let start = self.step(advanced(0, alignment), &[stack]);
                let end = self.step(plain_binary(u32::saturating_add), &[start, bytes]);
                self.advance_stack(end, 0);
                self.write(pointer, Ty::U32, start)
            }
            _ => malformed("has the wrong operands"),
        }
    }
}
