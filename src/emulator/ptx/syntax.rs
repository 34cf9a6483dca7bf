//! An instruction as it is written: a name, modifiers and operands.

use std::ops::Range;
use std::sync::Arc;

/// An index into its function's registers.
pub type RegisterId = u32;

#[derive(Clone, Debug)]
pub struct Instruction {
    /// The name with its modifiers, such as `ld.global.v4.f32`.
    pub mnemonic: Arc<str>,
    /// A register, or [the negation](Operand::Not) of one.
    pub guard: Option<Operand>,
    pub operands: Vec<Operand>,
    /// Where it stands in the module's text.
    pub span: Range<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Register(RegisterId),
    /// `!p`.
    Not(RegisterId),
    /// `-a`, of `vmad`.
    Minus(Box<Operand>),
    /// `a.b0`, `a.h10` or `a.b3210`, of a video instruction. The selector has no dot.
    Selected(RegisterId, Box<str>),
    /// `a+1`.
    Plus(RegisterId, i64),
    /// In two's complement.
    Integer(u64),
    /// The bits of a `0f` constant.
    Single(u32),
    Double(f64),
    /// A special register's name, without its `%`: `tid.x`.
    Special(Arc<str>),
    /// An address, in the symbol's own space.
    Symbol(Symbol, i64),
    /// An index into its function's instructions.
    Label(u32),
    /// `_`.
    Sink,
    /// `{a, b}`, or the name of a vector register.
    Vector(Vec<Operand>),
    /// `a|p`.
    Pair(Box<[Operand; 2]>),
    /// `(a, b)`, of a call.
    List(Vec<Operand>),
    Address(Box<Address>),
}

/// `[base + offset]`, or `[base, rest...]` as a tensor's coordinates are given.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// A register, a symbol or an integer.
    pub base: Operand,
    pub offset: i64,
    pub rest: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbol {
    /// An index into the module's variables.
    Variable(u32),
    /// An index into the module's functions.
    Function(u32),
    /// An index into the variables and parameters of the function that names it.
    Own(u32),
}

impl Instruction {
    /// One that the text does not spell out, near an offset of it.
    pub fn implied(mnemonic: &str, operands: Vec<Operand>, offset: u32) -> Self {
        Self {
            mnemonic: mnemonic.into(),
            guard: None,
            operands,
            span: offset..offset,
        }
    }

    pub fn is_implied(&self) -> bool {
        self.span.is_empty()
    }

    /// The mnemonic up to its first dot.
    pub fn name(&self) -> &str {
        let length = self.mnemonic.bytes().position(|byte| byte == b'.');
        &self.mnemonic[..length.unwrap_or(self.mnemonic.len())]
    }

    /// Without their dots.
    pub fn modifiers(&self) -> impl Iterator<Item = &str> {
        self.mnemonic.split('.').skip(1)
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|own| own == modifier)
    }

    /// What it does to the registers of its first operand. It reads those of all others, and of any address.
    pub fn first_operand(&self) -> Flow {
        match self.name() {
            "bar" | "barrier" if self.has("red") => Flow::Written,
            "bar" | "barrier" | "brx" | "nanosleep" | "ret" | "stackrestore" => Flow::Read,
            "wgmma" => Flow::Updated,
            _ => Flow::Written,
        }
    }

    pub fn writes_first(&self) -> bool {
        (self.operands.first()).is_some_and(|first| self.first_operand().writes(first))
    }

    /// Visits each register that it reads, and then each that it writes. The flag is true for those.
    pub fn each_register(&self, mut visit: impl FnMut(RegisterId, bool)) {
        let flow = self.first_operand();
        let written = self.operands.first().filter(|first| flow.writes(first));
        let skipped = written.is_some() && flow == Flow::Written;
        for operand in self.guard.iter().chain(&self.operands[skipped.into()..]) {
            operand.each_register(&mut |id| visit(id, false));
        }
        written.inspect(|operand| operand.each_register(&mut |id| visit(id, true)));
    }

    /// Whether it writes a register for which `test` holds.
    pub fn writes(&self, test: impl Fn(RegisterId) -> bool) -> bool {
        let mut is_found = false;
        self.each_register(|id, is_written| is_found |= is_written && test(id));
        is_found
    }

    /// Visits the symbols that its operands name, from operand `first` on.
    pub fn each_symbol(&self, first: usize, mut visit: impl FnMut(Symbol)) {
        for operand in self.operands.iter().skip(first) {
            operand.each_leaf(&mut |leaf| {
                if let Operand::Symbol(symbol, _) = *leaf {
                    visit(symbol);
                }
            });
        }
    }

    /// The indices of the instructions that it may branch to.
    pub fn targets(&self) -> impl Iterator<Item = usize> {
        let last = self.operands.last().map_or(&[][..], Operand::elements);
        last.iter().map_while(|operand| match *operand {
            Operand::Label(index) => Some(index as usize),
            _ => None,
        })
    }

    pub fn labels_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        let last = match self.operands.last_mut() {
            Some(Operand::List(all)) => &mut all[..],
            other => other.map_or(&mut [][..], std::slice::from_mut),
        };
        last.iter_mut().map_while(|operand| match operand {
            Operand::Label(index) => Some(index),
            _ => None,
        })
    }

    /// Whether a thread can go from it to the next instruction.
    pub fn runs_on(&self) -> bool {
        self.guard.is_some() || !matches!(self.name(), "bra" | "brx" | "ret" | "exit" | "trap")
    }

    /// Where a thread can go from it, if it lies at `index`: to its labels, and then on. A function's last never runs on.
    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> {
        self.targets().chain(self.runs_on().then_some(index + 1))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Read,
    Written,
    /// Read and written.
    Updated,
}

impl Flow {
    fn writes(self, operand: &Operand) -> bool {
        self != Self::Read && !matches!(operand, Operand::Address(_))
    }
}

impl Operand {
    pub fn register(&self) -> Option<RegisterId> {
        match *self {
            Self::Register(id) => Some(id),
            _ => None,
        }
    }

    /// The operands that it is made of.
    pub fn inner(&self) -> impl Iterator<Item = &Self> {
        let (first, others): (_, &[Self]) = match self {
            Self::Minus(operand) => (Some(&**operand), &[]),
            Self::Vector(all) | Self::List(all) => (None, all),
            Self::Pair(pair) => (None, &pair[..]),
            Self::Address(address) => (Some(&address.base), &address.rest),
            _ => (None, &[]),
        };
        first.into_iter().chain(others)
    }

    fn each_leaf(&self, visit: &mut impl FnMut(&Self)) {
        match self {
            Self::Minus(_) | Self::Vector(_) | Self::List(_) | Self::Pair(_) | Self::Address(_) => {
                self.inner().for_each(|inner| inner.each_leaf(visit))
            }
            _ => visit(self),
        }
    }

    fn each_register(&self, visit: &mut impl FnMut(RegisterId)) {
        self.each_leaf(&mut |leaf| {
            if let Self::Register(id) | Self::Not(id) | Self::Selected(id, _) | Self::Plus(id, _) =
                *leaf
            {
                visit(id);
            }
        });
    }

    /// The elements of a vector or a list. Any other operand is its own one element.
    pub fn elements(&self) -> &[Self] {
        match self {
            Self::Vector(elements) | Self::List(elements) => elements,
            _ => std::slice::from_ref(self),
        }
    }

    /// The two sides of `a|p`, or the operand and a sink.
    pub fn sides(&self) -> [&Self; 2] {
        match self {
            Self::Pair(pair) => [&pair[0], &pair[1]],
            _ => [self, &Self::Sink],
        }
    }
}
