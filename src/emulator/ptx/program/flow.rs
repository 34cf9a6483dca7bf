//! Where the values of a function's registers come from and go to, as far as the checks need to know.

use crate::emulator::ptx::module::Variable;
use crate::emulator::ptx::syntax::{Instruction, Operand, RegisterId, Symbol};
use crate::emulator::ptx::types::Space;

/// Real code settles in three or four. A function that does not is taken to show nothing.
const MOST_PASSES: usize = 32;

/// A variable, or an object within one.
///
/// LLVM puts a function's arrays and structs in one local variable. It takes the address of each by adding a
/// constant to `%SP` or `%SPL`, and makes all other addresses in it from that one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Object {
    pub symbol: Symbol,
    start: Option<u32>,
}

/// What a value has to do with shared and local variables.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Root {
    /// No instruction has been seen to write it yet.
    Open,
    Nothing,
    /// The object's address, plus something.
    Variable(Object),
    Unclear,
}

impl Root {
    fn either(self, other: Self) -> Self {
        match (self, other) {
            (Self::Open, only) | (only, Self::Open) => only,
            _ if self == other => self,
            _ => Self::Unclear,
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Open, _) | (_, Self::Open) => Self::Open,
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            _ => Self::Unclear,
        }
    }

    /// After any other arithmetic.
    fn scrambled(self) -> Self {
        match self {
            Self::Variable(_) => Self::Unclear,
            _ => self,
        }
    }
}

/// Each list is by register, and empty unless the launch is checked.
#[derive(Default)]
pub struct Flows {
    roots: Vec<Root>,
    is_tested: Vec<bool>,
    is_frame: Vec<bool>,
    /// Not by register: where objects start within the function's frame, in rising order.
    starts: Vec<u32>,
}

impl Flows {
    /// `is_frame` says of each register whether it is `%SP` or `%SPL`.
    pub fn of(code: &[Instruction], is_frame: Vec<bool>, space: impl Fn(Symbol) -> Space) -> Self {
        let mut flows = Self {
            roots: vec![Root::Open; is_frame.len()],
            is_tested: vec![false; is_frame.len()],
            is_frame,
            starts: Vec::new(),
        };
        flows.starts = code.iter().filter_map(|it| flows.start_taken(it)).collect();
        flows.starts.sort_unstable();
        flows.starts.dedup();
        let is_on_chip = |symbol| matches!(space(symbol), Space::Shared | Space::Local);
        if (0..MOST_PASSES).all(|_| flows.spread_roots(code, &is_on_chip)) {
            flows.roots.fill(Root::Unclear);
        }
        flows.find_tested(code);
        flows
    }

    /// The object that an address is made from, if that is always the same shared or local one.
    pub fn object(&self, address: &Operand) -> Option<Object> {
        match *address {
            Operand::Address(ref address) => self.object(&address.base),
            Operand::Symbol(symbol, _) => Some(Object {
                symbol,
                start: None,
            }),
            _ => match self.roots.get(address.register()? as usize)? {
                Root::Variable(object) => Some(*object),
                _ => None,
            },
        }
    }

    /// Those that some register points into.
    pub fn objects(&self) -> impl Iterator<Item = Object> {
        self.roots.iter().filter_map(|root| match root {
            Root::Variable(object) => Some(*object),
            _ => None,
        })
    }

    /// The object's part of its variable, which reaches up to the next object.
    pub fn part_of(&self, variable: &Variable, object: Object) -> Variable {
        let Some(start) = object
            .start
            .filter(|&it| self.starts.len() > 1 && u64::from(it) < variable.bytes)
        else {
            return variable.clone();
        };
        let next = self
            .starts
            .get(self.starts.partition_point(|&it| it <= start));
        let end = next.map_or(variable.bytes, |&next| variable.bytes.min(next.into()));
        Variable {
            name: format!("{}+{start}", variable.name).into(),
            address: variable.address + u64::from(start),
            bytes: end - u64::from(start),
            ..variable.clone()
        }
    }

    /// Where the object starts whose address the instruction takes, if it does.
    fn start_taken(&self, instruction: &Instruction) -> Option<u32> {
        match (&*instruction.mnemonic, &instruction.operands[..]) {
            ("add.u64", &[_, Operand::Register(id), Operand::Integer(start)])
                if self.is_frame[id as usize] =>
            {
                start.try_into().ok()
            }
            _ => None,
        }
    }

    /// False only if the value is data: it is never compared, and goes nowhere but to global memory.
    pub fn is_tested(&self, register: RegisterId) -> bool {
        self.is_tested.get(register as usize) != Some(&false)
    }

    fn root(&self, operand: &Operand, is_on_chip: &impl Fn(Symbol) -> bool) -> Root {
        match *operand {
            Operand::Register(id) | Operand::Plus(id, _) => self.roots[id as usize],
            Operand::Symbol(symbol, _) if is_on_chip(symbol) => Root::Variable(Object {
                symbol,
                start: None,
            }),
            Operand::Address(_) => Root::Nothing,
            _ => operand.inner().fold(Root::Nothing, |all, inner| {
                all.plus(self.root(inner, is_on_chip).scrambled())
            }),
        }
    }

    /// Says whether anything has changed.
    fn spread_roots(&mut self, code: &[Instruction], is_on_chip: &impl Fn(Symbol) -> bool) -> bool {
        let mut has_changed = false;
        for instruction in code.iter().filter(|it| it.writes_first()) {
            let Some((_, sources)) = instruction.operands.split_first() else {
                continue;
            };
            let root = |operand| self.root(operand, is_on_chip);
            let is_single = instruction.operands[0].register().is_some();
            let start = self.start_taken(instruction);
            let result = match (instruction.name(), sources) {
                ("setp" | "ld" | "ldu" | "atom", _) => Root::Nothing,
                ("mov" | "cvt" | "cvta", [only]) if is_single => root(only),
                ("add", [frame, _]) if start.is_some() => match root(frame) {
                    Root::Variable(whole) => Root::Variable(Object { start, ..whole }),
                    other => other,
                },
                ("add" | "or" | "xor", [a, b]) => root(a).plus(root(b)),
                ("sub", [a, b]) => root(a).plus(root(b).scrambled()),
                ("mad", [a, b, c]) => root(c).plus(root(a).plus(root(b)).scrambled()),
                ("selp", [a, b, _]) => root(a).either(root(b)),
                _ => (sources.iter().map(root).fold(Root::Nothing, Root::plus)).scrambled(),
            };
            instruction.each_register(|id, is_written| {
                let known = &mut self.roots[id as usize];
                let new = known.either(if is_written { result } else { Root::Open });
                has_changed |= std::mem::replace(known, new) != new;
            });
        }
        has_changed
    }

    fn find_tested(&mut self, code: &[Instruction]) {
        let (mut pending, mut writers) = (Vec::new(), vec![Vec::new(); self.roots.len()]);
        for instruction in code {
            let tests = match (instruction.name(), &instruction.operands[..]) {
                ("ld" | "ldu", _) => continue,
                ("st", [address, ..]) => {
                    let is_elsewhere =
                        |it: &str| it.starts_with("shared") || it.starts_with("param");
                    instruction.modifiers().any(is_elsewhere) || self.object(address).is_some()
                }
                (name, _) => matches!(name, "setp" | "set" | "match" | "brx" | "call" | "atom"),
            };
            instruction.each_register(|id, is_written| match is_written {
                true => writers[id as usize].push(instruction),
                false => pending.extend(tests.then_some(id)),
            });
        }
        while let Some(id) = pending.pop() {
            self.is_tested[id as usize] = true;
            for writer in std::mem::take(&mut writers[id as usize]) {
                writer.each_register(|id, is_written| pending.extend((!is_written).then_some(id)));
            }
        }
    }
}
