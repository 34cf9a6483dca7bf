//! Sums that take or leave a carry.
//!
//! As in the hardware, a difference is a sum with the complement, so it leaves the flag set if it did *not* borrow.
//! That shows only in a chain that mixes sums and differences.

use super::integer::{Part, part, product};
use super::values::require;
use crate::emulator::engine::lanes::{binary, ternary};
use crate::emulator::engine::wave::sgpr;
use crate::emulator::meanings::integer::{add_with_carry, xor};
use crate::emulator::ptx::lower::{Lowered, Lowering, unsupported};
use crate::emulator::ptx::types::Ty;

/// `add.cc`, `sub.cc` and `mad.cc`.
pub fn start(cx: &mut Lowering, ty: Ty) -> Lowered {
    let carry = if cx.name == "sub" {
        sgpr::EXEC
    } else {
        sgpr::ZERO
    };
    let carry = add(cx, ty, carry)?;
    cx.write_carry(carry);
    Ok(())
}

/// `addc`, `subc` and `madc`.
pub fn lower(cx: &mut Lowering, ty: Ty) -> Lowered {
    let carry = cx.carry();
    let carry = add(cx, ty, carry)?;
    if cx.accept("cc") {
        cx.write_carry(carry);
    }
    Ok(())
}

/// Takes and gives the mask of the lanes with a carry.
fn add(cx: &mut Lowering, ty: Ty, mut carry: u8) -> Lowered<u8> {
    require(ty, &[Ty::U32, Ty::S32, Ty::U64, Ty::S64])?;
    let [left, right] = if cx.name.starts_with("mad") {
        let [a, b, c] = cx.values([ty; 3])?;
        match part(cx)? {
            Part::Wide => return unsupported("`.wide`"),
            part => [product(cx, part, [a, b]), c.row],
        }
    } else {
        cx.values([ty; 2])?.map(|it| it.row)
    };
    let result = cx.destination(&cx.instruction.operands[0], ty)?;
    for word in 0..ty.words() {
        let mut addend = right + word;
        if cx.name.starts_with("sub") {
            let ones = cx.splat(u32::MAX.into(), 1);
            addend = cx.step(binary(xor), &[addend, ones]);
        }
        let sum;
        (sum, carry) = cx.step_with_masks(ternary(add_with_carry), &[left + word, addend], carry);
        cx.copy(sum, result + word, 1);
    }
    Ok(carry)
}
