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
    /// The mnemonic up to its first dot.
    pub fn name(&self) -> &str {
        self.mnemonic.split('.').next().unwrap_or_default()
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
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Read,
    Written,
    /// Read and written.
    Updated,
}

impl Operand {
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
