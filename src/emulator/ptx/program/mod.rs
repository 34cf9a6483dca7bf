//! A kernel and the functions that it reaches, ready to be lowered.

mod allocate;
mod declared;
mod flow;
mod fuse;
mod graph;
mod layout;
mod link;
mod liveness;
mod order;
mod simplify;

pub use layout::{RESERVED_SHARED_BYTES, STACK_ALIGNMENT};

use super::lower::PARTS;
use super::module::{Module, Variable};
use super::parse::{Body, OwnVariable};
use super::syntax::{Instruction, Operand, Symbol};
use super::types::{Space, Ty};
use crate::emulator::engine::instruction::File;
use crate::emulator::engine::row::RowId;
use anyhow::Result;
use liveness::Life;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// What a launch may want otherwise.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Linking {
    /// Keeps every register and instruction as it is written, for a trace.
    pub is_literal: bool,
    /// Leaves gaps between shared and between local variables, and finds out what the checks ask of the code.
    pub is_checked: bool,
}

pub struct Program {
    /// Bytes for each group.
    pub static_shared: u32,
    /// How many of those, at their start, are the driver's and count toward no limit. 0 unless the code asks for them.
    pub reserved_shared: u32,
    /// The kernel comes first.
    pub(super) functions: Vec<Function>,
    /// The module's shared variables that it names, by their indices.
    pub(super) shared: BTreeMap<u32, Variable>,
    /// For each thread, without the stack that follows.
    pub(super) local_bytes: u32,
    /// How many of a thread's three indices it reads. They have the first rows.
    pub(super) axes: RowId,
    pub(super) stack_pointer: Option<RowId>,
    /// The first of the rows that carry a call's return address and arguments, and then its results.
    pub(super) transfer: RowId,
    /// One more than the highest row that a register has.
    pub(super) rows: RowId,
    /// For the checks: its shared and local variables with their names, sorted.
    listed: Vec<(declared::Placed, Box<str>)>,
    text: Arc<[u8]>,
}

pub struct Function {
    /// Its index in the module.
    pub declared: u32,
    /// The address of its first instruction.
    pub start: u64,
    pub code: Vec<Instruction>,
    /// How many branches go to each instruction.
    pub entries: Vec<u32>,
    pub registers: Vec<Register>,
    pub flows: flow::Flows,
    pub variables: Vec<OwnVariable>,
    pub params: Vec<Operand>,
    pub results: Vec<Operand>,
    /// Functions that can call one another have the same.
    pub component: usize,
    /// The places in the program of those that may call it.
    pub callers: Vec<usize>,
    pub is_recursive: bool,
    pub moves_stack: bool,
    /// All that it has. The first are for [`Self::link_rows`].
    pub rows: Range<RowId>,
    /// Of its variables, if they lie on the stack.
    pub frame_bytes: u64,
    pub frame_alignment: u64,
}

pub struct Register {
    /// 1 for a predicate.
    pub bits: u32,
    pub home: Home,
    /// So many of its low bits are always 0.
    pub zeros: u32,
    /// True if nothing needs its value.
    pub is_unread: bool,
    name: Range<u32>,
    life: Life,
}

impl Register {
    /// Empty unless its home is in rows.
    fn rows(&self) -> Range<RowId> {
        match self.home {
            Home::Rows(first) => first..first + self.bits.div_ceil(32) as RowId,
            _ => 0..0,
        }
    }
}

/// Where a register's value is kept.
#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    Unplaced,
    /// The first of its rows. A predicate that found no room among the masks is 0 or 1 in a row.
    Rows(RowId),
    Mask(u8),
    /// Nowhere: it always equals this operand.
    Same(Operand),
    /// Nowhere: it is a value at this offset of the kernel's arguments.
    Argument {
        offset: u32,
        ty: Ty,
    },
    /// Nowhere: it is a constant plus a second one, or plus a register if it is only an address.
    Sum(Box<[Operand; 2]>),
}

impl Program {
    pub(super) fn link(module: &Module, kernel: u32, linking: Linking) -> Result<Self> {
        let link::Reached {
            mut bodies,
            callees,
        } = link::reach(module, kernel)?;
        for (_, body) in bodies.iter_mut().filter(|_| !module.is_debug) {
            fuse::fuse(body, linking.is_literal);
        }
        let components = graph::ordered_components(&callees);
        let mut functions = Vec::from_iter(bodies.into_iter().map(Function::new));
        for (number, component) in components.iter().enumerate() {
            for &member in component {
                let function = &mut functions[member];
                function.component = number;
                function.is_recursive = graph::is_cycle(component, &callees);
                function.moves_stack |= function.is_recursive;
            }
        }
        for (caller, called) in callees.iter().enumerate() {
            (called.iter()).for_each(|&callee| functions[callee].callers.push(caller));
        }
        let mut start = 0;
        for function in &mut functions {
            function.start = start;
            start += function.code.len() as u64 * PARTS;
            if linking.is_checked {
                function.find_flows(module);
            }
            if !linking.is_literal {
                function.simplify(module);
            }
        }
        anyhow::ensure!(start >> 32 == 0, "the kernel has too many instructions");
        let mut program = Self {
            static_shared: 0,
            reserved_shared: 0,
            axes: functions.iter().map(Function::axes).max().unwrap_or(0),
            functions,
            shared: BTreeMap::new(),
            local_bytes: 0,
            stack_pointer: None,
            transfer: 0,
            rows: 0,
            listed: Vec::new(),
            text: module.text.clone(),
        };
        program.place_frames(&components, &callees, linking.is_checked)?;
        program.place_shared(module, linking.is_checked)?;
        Ok(program)
    }

    /// The function that holds an address, and the index of the instruction there.
    pub(super) fn at(&self, pc: u64) -> Option<(&Function, usize)> {
        let after = self.functions.partition_point(|it| it.start <= pc);
        let function = &self.functions[after.checked_sub(1)?];
        let index = ((pc - function.start) / PARTS) as usize;
        (index < function.code.len()).then_some((function, index))
    }

    /// The first of the rows that no path reads before it writes them.
    pub(super) fn written_rows(&self) -> RowId {
        let [kernel] = &self.functions[..] else {
            return self.rows;
        };
        let unwritten = (kernel.registers.iter()).filter(|it| it.life.may_be_unwritten);
        (unwritten.map(|it| it.rows().end)).fold(kernel.rows.start, RowId::max)
    }

    /// The text in a span, with single spaces.
    pub(super) fn text(&self, span: &Range<u32>) -> String {
        let text = String::from_utf8_lossy(&self.text[span.start as usize..span.end as usize]);
        let code = text
            .lines()
            .map(|line| line.split("//").next().unwrap_or(line));
        Vec::from_iter(code.flat_map(str::split_whitespace)).join(" ")
    }

    /// As the text has it. An instruction may have been replaced by a simpler one.
    pub(super) fn mnemonic(&self, instruction: &Instruction) -> String {
        let text = self.text(&instruction.span);
        let mut words = text
            .split([' ', '{', '[', '('])
            .filter(|word| !word.starts_with('@'));
        let written = words.next().filter(|_| !instruction.is_implied());
        written.unwrap_or(&instruction.mnemonic).to_owned()
    }

    /// The register that has a row or a mask at an instruction.
    pub(super) fn register_name(&self, pc: u64, file: File, number: u16) -> Option<String> {
        let (function, index) = self.at(pc)?;
        let has_it = |register: &&Register| match register.home {
            _ if !register.life.span.contains(&(index as u32)) => false,
            Home::Rows(_) => file == File::Vector && register.rows().contains(&number),
            Home::Mask(mask) => file != File::Vector && number == u16::from(mask),
            _ => false,
        };
        Some(self.text(&function.registers.iter().find(has_it)?.name))
    }
}

impl Function {
    fn new((declared, body): (u32, Body)) -> Self {
        let code = order::reorder(body.code);
        let lives = liveness::lives(&code, body.registers.len());
        let registers = body.registers.into_iter().zip(lives);
        let mut entries = vec![0; code.len()];
        (code.iter().flat_map(Instruction::targets)).for_each(|target| entries[target] += 1);
        let moves_stack =
            |it: &Instruction| matches!(it.name(), "alloca" | "stacksave" | "stackrestore");
        Self {
            declared,
            start: 0,
            moves_stack: code.iter().any(moves_stack),
            code,
            entries,
            registers: Vec::from_iter(registers.map(|(declared, life)| Register {
                bits: declared.ty.bits(),
                home: Home::Unplaced,
                zeros: 0,
                is_unread: false,
                name: declared.name,
                life,
            })),
            flows: flow::Flows::default(),
            variables: body.variables,
            params: body.params,
            results: body.results,
            component: 0,
            callers: Vec::new(),
            is_recursive: false,
            rows: 0..0,
            frame_bytes: 0,
            frame_alignment: STACK_ALIGNMENT,
        }
    }

    fn find_flows(&mut self, module: &Module) {
        let name = |it: &Register| &module.text[it.name.start as usize..it.name.end as usize];
        let is_frame = self
            .registers
            .iter()
            .map(|it| matches!(name(it), b"%SP" | b"%SPL"));
        self.flows = flow::Flows::of(&self.code, is_frame.collect(), |symbol| match symbol {
            Symbol::Variable(index) => module.variables[index as usize].space,
            Symbol::Own(index) => self.variables[index as usize].variable.space,
            Symbol::Function(_) => Space::Global,
        });
    }

    fn simplify(&mut self, module: &Module) {
        self.registers.iter_mut().for_each(|it| it.is_unread = true);
        for instruction in &self.code {
            instruction.each_register(|id, is_written| {
                self.registers[id as usize].is_unread &= is_written
            });
        }
        self.narrow();
        self.fold();
        self.find_zeros(|function, symbol| match symbol {
            Symbol::Variable(index) => module.variables[index as usize].alignment,
            Symbol::Own(index) => function.variables[index as usize].variable.alignment,
            Symbol::Function(_) => 1,
        });
    }

    /// One more than the highest axis of `%tid` that it reads.
    fn axes(&self) -> RowId {
        let operands = self.code.iter().flat_map(|it| &it.operands);
        let axis = |operand: &Operand| match operand {
            Operand::Special(name) => "xyz".find(name.strip_prefix("tid.")?),
            _ => None,
        };
        let highest = operands.flat_map(Operand::elements).filter_map(axis).max();
        highest.map_or(0, |axis| axis as RowId + 1)
    }

    /// How many of its rows hold no register. They have the address to return to, then the stack pointer as it was
    /// at the call, and then the address of its variables on the stack.
    pub fn link_rows(&self) -> u32 {
        match (self.is_recursive, self.moves_stack) {
            (true, _) => 3,
            (_, true) => 2,
            _ => (self.start > 0).into(),
        }
    }

    /// Its link rows and those of the registers that are live at an instruction, in runs of neighbours.
    pub fn live_rows(&self, index: usize) -> Vec<Range<RowId>> {
        let is_live = |it: &&Register| it.life.span.contains(&(index as u32));
        let link = self.rows.start..self.rows.start + self.link_rows() as RowId;
        let own = self
            .registers
            .iter()
            .filter(is_live)
            .flat_map(Register::rows);
        let mut rows = Vec::from_iter(link.chain(own));
        rows.sort_unstable();
        let runs = rows.chunk_by(|&row, &next| row + 1 == next);
        Vec::from_iter(runs.map(|run| run[0]..run[0] + run.len() as RowId))
    }

    /// Each of a list of arguments or results, with the words that carry it. It has two at least, since a constant
    /// has no size.
    pub fn slots<'a>(
        &self,
        list: &'a [Operand],
    ) -> impl Iterator<Item = (&'a Operand, Range<u64>)> {
        let mut free = 0_u64;
        list.iter().map(move |operand| {
            let words = match *operand {
                Operand::Register(_) | Operand::Vector(_) => {
                    let bits = |element: &Operand| {
                        element
                            .register()
                            .map_or(32, |id| self.registers[id as usize].bits)
                    };
                    operand
                        .elements()
                        .iter()
                        .map(|it| u64::from(bits(it)))
                        .sum::<u64>()
                        .div_ceil(32)
                }
                Operand::Symbol(Symbol::Own(index), _) => {
                    self.variables[index as usize].variable.bytes.div_ceil(4)
                }
                _ => 2,
            };
            let start = free;
            free = free.saturating_add(words.max(2));
            (operand, start..start.saturating_add(words))
        })
    }

    pub fn pc_of(&self, index: usize) -> u64 {
        self.start + index as u64 * PARTS
    }
}
