//! Arithmetic, comparisons and conversions.

use super::lower::{Lowered, Lowering, Refusal};
use super::types::Ty;
use crate::emulator::engine::access::Atomic;

pub fn lower(_cx: &mut Lowering) -> Lowered {
    Err(Refusal::Opcode)
}

/// Takes the operation and the type of an `atom` or a `red` from its modifiers. The function's first operand is
/// the value, and its second what `cas` compares with.
pub fn atomic(_cx: &mut Lowering) -> Lowered<(Atomic, Ty)> {
    Err(Refusal::Opcode)
}
