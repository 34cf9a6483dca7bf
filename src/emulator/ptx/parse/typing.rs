//! Holds the operands of plain arithmetic to its type, as ptxas does.

use super::DeclaredRegister;
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::Ty;
use anyhow::{Result, ensure};

/// The type of all its operands but predicates, if the instruction is of a kind that has just one.
pub fn common_type(mnemonic: &str) -> Option<Ty> {
    const PLAIN: &str = "abs add and div fma mad max min mov mul neg not or rem selp setp sub xor";
    let (name, modifiers) = mnemonic.split_once('.')?;
    let mut types = modifiers.split('.').filter_map(Ty::named);
    let is_plain = PLAIN.split(' ').any(|plain| plain == name) && !modifiers.contains("wide");
    types
        .next()
        .filter(|&ty| is_plain && ty != Ty::Pred && types.next().is_none())
}

pub fn check(ty: Ty, operands: &[Operand], registers: &[DeclaredRegister]) -> Result<()> {
    let is_integer = |ty: Ty| ty.is_signed() || ty.is_unsigned();
    let clashes = |own: Ty| own.is_float() && is_integer(ty) || is_integer(own) && ty.is_float();
    for operand in operands {
        let fits = match *operand {
            Operand::Register(id) => match registers[id as usize].ty {
                Ty::Pred => true,
                own => own.bits() == ty.bits() && !clashes(own),
            },
            Operand::Single(_) | Operand::Double(_) => !is_integer(ty),
            _ => true,
        };
        ensure!(fits, "an operand is not of the type `.{}`", ty.name());
    }
    Ok(())
}
