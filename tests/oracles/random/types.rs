//! The types that random programs compute with.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Signed,
    Unsigned,
    Float,
}

/// A scalar, or a vector if it has several lanes. It prints as its name in `portable.h`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    pub bits: u32,
    pub lanes: usize,
}

pub const SCALARS: [&str; 11] = [
    "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "f32", "f64",
];

pub const VECTORS: [&str; 22] = [
    "u8x2", "u8x4", "i8x4", "u8x8", "i16x2", "u16x2", "i16x4", "u16x3", "u16x8", "i32x2", "u32x3",
    "u32x4", "i32x8", "u64x2", "f16x2", "f16x3", "f16x4", "f32x2", "f32x3", "f32x4", "f32x8",
    "f64x2",
];

impl Type {
    pub fn named(name: &str) -> Self {
        let kind = match &name[..1] {
            "i" => Kind::Signed,
            "u" => Kind::Unsigned,
            "f" => Kind::Float,
            _ => panic!("{name} is no type"),
        };
        let (bits, lanes) = name[1..].split_once('x').unwrap_or((&name[1..], "1"));
        Self {
            kind,
            bits: bits.parse().unwrap(),
            lanes: lanes.parse().unwrap(),
        }
    }

    pub fn is_float(self) -> bool {
        self.kind == Kind::Float
    }

    pub fn is_vector(self) -> bool {
        self.lanes > 1
    }

    pub fn element(self) -> Self {
        Self { lanes: 1, ..self }
    }

    pub fn unsigned(self) -> Self {
        Self {
            kind: Kind::Unsigned,
            ..self
        }
    }

    /// Without the padding of a vector of three.
    pub fn bytes(self) -> usize {
        self.bits as usize / 8 * self.lanes
    }

    /// The member of `Inputs` that holds values of this type.
    pub fn pool(self) -> String {
        format!("{}{}s", if self.is_float() { 'f' } else { 'u' }, self.bits)
    }

    /// A C expression with the given bits. The type is a scalar.
    pub fn literal(self, bits: u64) -> String {
        if self.is_float() {
            format!("BIT_CAST({self}, ({}){bits:#x})", self.unsigned())
        } else {
            format!("({self}){bits:#x}")
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = match self.kind {
            Kind::Signed => 'i',
            Kind::Unsigned => 'u',
            Kind::Float => 'f',
        };
        write!(f, "{letter}{}", self.bits)?;
        if self.is_vector() {
            write!(f, "x{}", self.lanes)?;
        }
        Ok(())
    }
}
