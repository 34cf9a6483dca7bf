//! Removes work that an assembler would remove too: copies, constants and most of the arithmetic of addresses.

use super::{Function, Home};
use crate::emulator::ptx::syntax::{Instruction, Operand, RegisterId, Symbol};
use crate::emulator::ptx::types::{Space, Ty};

/// No access needs more low bits of its address to be 0.
const MOST_ZEROS: u32 = 5;

/// The instruction's last type.
fn type_of(instruction: &Instruction) -> Option<Ty> {
    instruction.mnemonic.rsplit('.').next().and_then(Ty::named)
}

/// The register in the address of a plain access.
fn address_base(instruction: &Instruction) -> Option<RegisterId> {
    let is_plain = matches!(instruction.name(), "ld" | "ldu" | "st" | "atom" | "red");
    let mut operands = instruction.operands.iter().filter(|_| is_plain);
    operands.find_map(|operand| match operand {
        Operand::Address(address) if !instruction.has("async") => address.base.register(),
        _ => None,
    })
}

/// Calls `visit` for each register that it reads, but once less for `except`.
fn each_read(
    instruction: &Instruction,
    mut except: Option<RegisterId>,
    mut visit: impl FnMut(usize),
) {
    instruction.each_register(|id, is_written| {
        if !is_written && except.take_if(|except| *except == id).is_none() {
            visit(id as usize);
        }
    });
}

impl Function {
    /// Takes the rows from each register that one instruction sets to a constant, to another register, or to the
    /// sum of the two for use as an address.
    pub(super) fn fold(&mut self) {
        let mut is_data = vec![false; self.registers.len()];
        for instruction in &self.code {
            each_read(instruction, address_base(instruction), |id| {
                is_data[id] = true
            });
        }
        // Whether a register has been written, by the only instruction that does and on every path to its uses.
        let mut is_settled = vec![false; self.registers.len()];
        let mut borrowed = Vec::new();
        for instruction in self.code.iter().filter(|it| it.guard.is_none()) {
            let written = instruction.operands.first().and_then(Operand::register);
            if let Some(id) = written.map(|id| id as usize)
                && self.registers[id].life.is_set_once()
                && let Some(home) = self.folded(instruction, id, &is_settled, is_data[id])
            {
                self.registers[id].home = home;
                each_read(instruction, None, |source| borrowed.push((id, source)));
            }
            instruction.each_register(|id, is_written| {
                is_settled[id as usize] |=
                    is_written && self.registers[id as usize].life.is_set_once();
            });
        }
        for (id, source) in borrowed.into_iter().rev() {
            let span = self.registers[id].life.span.clone();
            self.registers[source].life.cover(span);
        }
    }

    fn folded(
        &self,
        instruction: &Instruction,
        id: usize,
        is_settled: &[bool],
        is_data: bool,
    ) -> Option<Home> {
        let (ty, bits) = (type_of(instruction)?, self.registers[id].bits);
        let is_stable = |operand: &Operand| match operand {
            Operand::Register(id) => {
                is_settled[*id as usize] && self.registers[*id as usize].bits == bits
            }
            Operand::Special(name) => {
                bits == 32 && (name.starts_with("tid.") || name.starts_with("ctaid."))
                    || self.is_constant(operand)
            }
            Operand::Single(_) => bits == 32,
            Operand::Double(_) => bits == 64,
            _ => self.is_constant(operand),
        };
        let spelling = instruction.mnemonic.rsplit_once('.')?.0;
        match (spelling, &instruction.operands[1..]) {
            _ if !(16..=64).contains(&bits) => None,
            ("ld.param" | "ld.param::entry", [Operand::Address(address)]) if ty.bits() <= bits => {
                let Operand::Symbol(Symbol::Own(index), _) = address.base else {
                    return None;
                };
                let variable = &self.variables[index as usize].variable;
                let offset = variable.argument(address.offset, ty)?;
                Some(Home::Argument { offset, ty })
            }
            _ if ty.bits() != bits => None,
            ("mov" | "cvta.global" | "cvta.to.global", [source]) if is_stable(source) => {
                Some(Home::Same(match *source {
                    Operand::Single(bits) => Operand::Integer(bits.into()),
                    Operand::Double(value) => Operand::Integer(value.to_bits()),
                    _ => source.clone(),
                }))
            }
            ("add", [a, b]) if bits >= 32 && is_integer(ty) && is_stable(a) && is_stable(b) => {
                let [constant, other] = if self.is_constant(a) { [a, b] } else { [b, a] };
                let is_address = !is_data && other.register().is_some();
                (self.is_constant(constant) && (is_address || self.is_constant(other)))
                    .then(|| Home::Sum([constant.clone(), other.clone()].into()))
                    .filter(|_| self.depth_of(constant).max(self.depth_of(other)) < MOST_LINKS)
            }
            _ => None,
        }
        .filter(|home| !matches!(home, Home::Same(source) if self.depth_of(source) >= MOST_LINKS))
    }

    /// How many registers stand between an operand and its value.
    fn depth_of(&self, operand: &Operand) -> u32 {
        match operand
            .register()
            .map(|id| &self.registers[id as usize].home)
        {
            Some(Home::Same(source)) => 1 + self.depth_of(source),
            Some(Home::Sum(terms)) => 1 + self.depth_of(&terms[0]).max(self.depth_of(&terms[1])),
            _ => 0,
        }
    }

    /// Whether it is the same throughout a launch.
    fn is_constant(&self, operand: &Operand) -> bool {
        match operand {
            Operand::Integer(_) => true,
            Operand::Special(name) => name.starts_with("ntid.") || name.starts_with("nctaid."),
            Operand::Symbol(Symbol::Own(index), _) => {
                !self.is_recursive || self.variables[*index as usize].variable.space != Space::Local
            }
            Operand::Symbol(..) => true,
            Operand::Register(id) => match &self.registers[*id as usize].home {
                Home::Same(source) => self.is_constant(source),
                Home::Sum(terms) => self.is_constant(&terms[1]),
                home => matches!(home, Home::Argument { .. }),
            },
            _ => false,
        }
    }

    /// Works out in 32 bits what has 64 and is only an address in shared or local memory.
    pub(super) fn narrow(&mut self) {
        // The registers whose upper words matter, and for each register those whose upper words it is made of.
        let (mut pending, mut sources) = (Vec::new(), vec![Vec::new(); self.registers.len()]);
        for instruction in &self.code {
            let first = instruction.operands.first().and_then(Operand::register);
            if let Some(id) = first.filter(|_| narrowed(instruction).is_some()) {
                each_read(instruction, None, |source| {
                    sources[id as usize].push(source)
                });
                continue;
            }
            instruction.each_register(|id, is_written| {
                pending.extend(is_written.then_some(id as usize));
            });
            let is_short = |space| matches!(space, "shared" | "shared::cta" | "local");
            let low_only = match &*instruction.mnemonic {
                "cvt.u32.u64" => instruction.operands.get(1).and_then(Operand::register),
                _ => address_base(instruction).filter(|_| instruction.modifiers().any(is_short)),
            };
            each_read(instruction, low_only, |id| pending.push(id));
        }
        let mut is_wide = Vec::from_iter(self.registers.iter().map(|_| false));
        pending.extend((0..is_wide.len()).filter(|&id| self.registers[id].bits != 64));
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut is_wide[id], true) {
                pending.append(&mut sources[id]);
            }
        }
        for instruction in &mut self.code {
            let register = |index: usize| instruction.operands.get(index)?.register();
            let is_narrow = |index| register(index).is_some_and(|id| !is_wide[id as usize]);
            if &*instruction.mnemonic == "cvt.u32.u64" && is_narrow(1) {
                instruction.mnemonic = "mov.b32".into();
            } else if let Some(mnemonic) = narrowed(instruction).filter(|_| is_narrow(0)) {
                instruction.mnemonic = mnemonic.into();
            }
        }
        for (register, _) in self.registers.iter_mut().zip(is_wide).filter(|it| !it.1) {
            register.bits = 32;
        }
    }

    /// Finds how many low bits of each register are always 0, so that most accesses need no test of alignment.
    /// `alignment` gives that of a variable.
    pub(super) fn find_zeros(&mut self, alignment: impl Fn(&Self, Symbol) -> u64) {
        /// Each pass can only lower the counts, and two or three settle real code.
        const MOST_PASSES: usize = 8;
        let known = |it: &super::Register| MOST_ZEROS * u32::from(!it.life.may_be_unwritten);
        let mut zeros = Vec::from_iter(self.registers.iter().map(known));
        for _ in 0..MOST_PASSES {
            let mut has_changed = false;
            for instruction in &self.code {
                let of = |index: usize| match instruction.operands.get(index) {
                    Some(&Operand::Register(id)) => zeros[id as usize],
                    Some(&Operand::Integer(bits)) => bits.trailing_zeros(),
                    Some(&Operand::Symbol(symbol, offset)) => {
                        (alignment(self, symbol) | offset as u64).trailing_zeros()
                    }
                    _ => 0,
                };
                let found = match (
                    instruction.mnemonic.rsplit_once('.'),
                    &instruction.operands[..],
                ) {
                    (_, [Operand::Register(_), ..])
                        if !type_of(instruction).is_some_and(is_integer) =>
                    {
                        0
                    }
                    (Some((spelling, _)), [Operand::Register(_), .., last]) => {
                        match (spelling, last) {
                            ("mov" | "cvt.u32" | "cvt.u64" | "cvt.s64", _) => of(1),
                            ("add" | "sub" | "or" | "xor" | "selp", _) => of(1).min(of(2)),
                            ("and", _) => of(1).max(of(2)),
                            ("mul.lo" | "mul.wide", _) => of(1) + of(2),
                            ("mad.lo" | "mad.wide", _) => of(3).min(of(1) + of(2)),
                            ("shl", &Operand::Integer(count)) => of(1) + (count as u32).min(64),
                            _ => 0,
                        }
                    }
                    _ => 0,
                };
                instruction.each_register(|id, is_written| {
                    if is_written && found < zeros[id as usize] {
                        (zeros[id as usize], has_changed) = (found, true);
                    }
                });
            }
            if !has_changed {
                return (self.registers.iter_mut().zip(zeros))
                    .for_each(|(it, zeros)| it.zeros = zeros);
            }
        }
    }
}

/// How long a chain of folded registers may be. Each use walks it.
const MOST_LINKS: u32 = 6;

fn is_integer(ty: Ty) -> bool {
    use Ty::*;
    matches!(ty, B32 | B64 | U32 | U64 | S32 | S64)
}

/// The instruction that gives the lower word of its result from the lower words of its sources.
fn narrowed(instruction: &Instruction) -> Option<&'static str> {
    let is_plain = |operand: &Operand| {
        use Operand::{Integer, Register, Symbol};
        matches!(operand, Register(_) | Integer(_) | Symbol(..))
    };
    let mnemonic = match &*instruction.mnemonic {
        "add.s64" | "add.u64" => "add.s32",
        "sub.s64" | "sub.u64" => "sub.s32",
        "mul.wide.s32" | "mul.wide.u32" | "mul.lo.s64" | "mul.lo.u64" => "mul.lo.s32",
        "mad.wide.s32" | "mad.wide.u32" | "mad.lo.s64" | "mad.lo.u64" => "mad.lo.s32",
        "mov.b64" | "mov.u64" | "mov.s64" | "cvt.u64.u32" | "cvt.s64.s32" => "mov.b32",
        "shl.b64" => "shl.b32",
        "and.b64" => "and.b32",
        "or.b64" => "or.b32",
        _ => return None,
    };
    instruction
        .operands
        .iter()
        .all(is_plain)
        .then_some(mnemonic)
}
