//! What arithmetic instructions compute, looked up by mnemonic.
//!
//! Nothing here knows of encodings or operand modifiers. Sixteen-bit operations reuse the
//! 32-bit ones: their [`Type`]s tell the translator to widen the sources and narrow the result.

pub mod atomic;
mod compare;
mod convert;
mod directed;
mod division;
mod dot;
mod float;
mod integer;
pub mod recode;
pub mod scalar;
pub mod small_float;

use super::processor::Isa;
use crate::emulator::engine::lanes::{Operation, Subnormals, Type};
use crate::emulator::meanings::integer::by_truth_table;
use crate::emulator::rounding::Rounding;

/// What, besides its mnemonic, decides an operation's meaning.
#[derive(Clone, Copy)]
pub struct Variant {
    pub isa: Isa,
    /// Integer results saturate.
    pub clamp: bool,
    /// A signalling NaN makes `min` and `max` give NaN.
    pub ieee: bool,
    /// A finite value too large for an 8-bit float becomes the largest one.
    pub clamps_overflow: bool,
    /// Which of the first two sources of a mixed-sign dot product are signed.
    pub signed: [bool; 2],
    /// For single precision, then for half and double.
    pub rounding: [Rounding; 2],
    /// What `bitop3` gives for each combination of three bits, of which the first source's counts 4.
    pub truth_table: u8,
}

/// The vector operation called `name`, which has no `v_` in front.
pub fn vector_operation(name: &str, variant: Variant) -> Option<Operation> {
    if let Some(rest) = name.strip_prefix("cmp_").or(name.strip_prefix("cmpx_")) {
        return compare::operation(rest);
    }
    if let Some(operation) = directed::operation(name, variant.rounding) {
        return Some(operation);
    }
    if let Some(kind) = name.strip_prefix("bitop3_") {
        let operation = by_truth_table(variant.truth_table);
        return Some(if kind == "b16" {
            operation.narrowed()
        } else {
            operation
        });
    }
    if let Some(rest) = name.strip_prefix("cvt_") {
        return convert::operation(rest, variant);
    }
    if name.starts_with("dot") {
        return dot::operation(name, variant);
    }
    let name = name.replace("_nc_", "_");
    integer::operation(&name, variant.clamp).or_else(|| float::operation(&name, variant.ieee))
}

impl Operation {
    /// The same operation on 16-bit registers.
    fn narrowed(mut self) -> Self {
        for kind in self.sources.iter_mut().chain([&mut self.result]) {
            *kind = match *kind {
                Type::F32 => Type::F16,
                Type::U32 => Type::U16,
                Type::I32 => Type::I16,
                other => other,
            };
        }
        self
    }

    fn reading(mut self, sources: &[Type]) -> Self {
        self.sources[..sources.len()].copy_from_slice(sources);
        self
    }

    fn giving(self, result: Type) -> Self {
        Self { result, ..self }
    }

    fn saturating(self) -> Self {
        Self {
            saturates: true,
            ..self
        }
    }

    fn exact(self) -> Self {
        Self {
            rounds: false,
            ..self
        }
    }

    fn with(self, subnormals: Subnormals) -> Self {
        Self { subnormals, ..self }
    }
}
