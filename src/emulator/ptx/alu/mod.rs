//! Arithmetic, comparisons and conversions.
//!
//! Where the manual leaves a result open, such as the bits of a NaN or a quotient by zero, it is that of an H100.
//! Common spellings have ops in vector code. All others share the two portable ops of [`Lowering::rarely`].

#![allow(
    clippy::redundant_closure,
    reason = "a closure can be marked to be inlined, and a function's name cannot"
)]

mod approximate;
mod atomic;
mod bits;
mod carry;
mod compare;
mod convert;
mod float;
mod half;
mod integer;
mod narrow;
mod values;
mod video;

pub use atomic::{Adder, OPERATIONS, atomic, atomic_named};
pub use float::{canonical, rounding, with_payload};
pub use integer::sum;

use super::lower::{Lowered, Lowering, Refusal, malformed, unsupported};
use super::syntax::{Instruction, Operand};
use super::types::Ty;

/// Up to this processor the emulator has every modifier of arithmetic, so one that is left over is none.
const LAST_COMPLETE_SM: u32 = 90;

pub fn lower(cx: &mut Lowering) -> Lowered {
    lower_by_name(cx)?;
    let module = cx.launch.module;
    match cx.take(Some) {
        Some(left) if module.is_newer || module.sm > LAST_COMPLETE_SM => {
            unsupported(format!("`.{left}`"))
        }
        Some(left) => malformed(format!("cannot have `.{left}`")),
        None => Ok(()),
    }
}

fn lower_by_name(cx: &mut Lowering) -> Lowered {
    let name = cx.name;
    let family: fn(&mut Lowering, Ty) -> Lowered = match name {
        "cvt" if cx.instruction.has("rs") => return unsupported("`.rs`"),
        "cvt" => return convert::lower(cx),
        "mul" if is_fused(cx.instruction) => float::fused_product,
        "addc" | "subc" | "madc" => carry::lower,
        "add" | "sub" | "mad" if cx.accept("cc") => carry::start,
        "add" | "sub" | "mul" | "mad" | "fma" | "div" | "rem" | "abs" | "neg" | "min" | "max" => {
            arithmetic
        }
        "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" | "copysign" => {
            arithmetic
        }
        "mul24" | "mad24" | "sad" | "dp4a" | "dp2a" => integer::lower,
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" => bits::logic,
        "shl" | "shr" | "shf" => bits::shift,
        "popc" | "clz" | "brev" | "bfind" | "fns" => bits::count,
        "bfe" | "bfi" | "szext" | "bmsk" => bits::field,
        "prmt" => bits::permute,
        "setp" => compare::setp,
        "set" => compare::set,
        "selp" | "slct" => compare::select,
        "testp" => compare::testp,
        _ if video::has(name) => video::lower,
        _ => return Err(Refusal::Opcode),
    };
    let ty = cx.ty()?;
    family(cx, ty)
}

fn is_fused(product: &Instruction) -> bool {
    let is_float = product.modifiers().filter_map(Ty::named).any(Ty::is_float);
    is_float && matches!(product.operands.first(), Some(Operand::List(_)))
}

fn arithmetic(cx: &mut Lowering, ty: Ty) -> Lowered {
    // These forms of newer processors would otherwise look malformed.
    if let Ok(second) = cx.ty() {
        return values::refuse(second);
    }
    if matches!(cx.name, "min" | "max") && ty == Ty::F32 && cx.instruction.operands.len() == 4 {
        return unsupported("three sources");
    }
    if cx.accept("approx") || cx.instruction.has("full") {
        return approximate::lower(cx, ty);
    }
    match (ty, half::Format::of(ty)) {
        (Ty::F32 | Ty::F64, _) => float::lower(cx, ty),
        (_, Some(format)) => half::lower(cx, ty, format),
        _ => integer::lower(cx, ty),
    }
}
