//! What `atom` and `red` do to the value in memory.

use super::float::{canonical, flushed_if, with_payload};
use super::half::{Format, on_both};
use super::values::refuse;
use crate::emulator::engine::access::{Atomic, AtomicFunction};
use crate::emulator::meanings::atomic::{described, on_integers, op};
use crate::emulator::meanings::float::{Nans, extreme};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::types::Ty;

pub const OPERATIONS: [(&str, &str); 10] = [
    ("add", "add"),
    ("inc", "inc"),
    ("dec", "dec"),
    ("min", "min"),
    ("max", "max"),
    ("and", "and"),
    ("or", "or"),
    ("xor", "xor"),
    ("exch", "swap"),
    ("cas", "cmpswap"),
];

/// What adds floats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Adder {
    Shared,
    Global,
    /// That of global memory, taking subnormal singles for zeros.
    Flushing,
}

/// Takes the operation and the type of an `atom` or a `red` from its modifiers. The function's first operand is
/// the value, and its second what `cas` compares with.
pub fn atomic(cx: &mut Lowering) -> Lowered<(Atomic, Ty)> {
    let Some(name) = cx.choose(&OPERATIONS) else {
        return malformed("needs an operation, such as `.add`");
    };
    let ty = cx.ty()?;
    let is_shared = cx
        .instruction
        .modifiers()
        .any(|it| it.starts_with("shared"));
    let adder = match (cx.accept("noftz"), is_shared) {
        (_, true) => Adder::Shared,
        (true, _) => Adder::Global,
        _ => Adder::Flushing,
    };
    atomic_named(name, ty, adder).map_or_else(|| refuse(ty), |atomic| Ok((atomic, ty)))
}

/// `name` is the second of a pair of [`OPERATIONS`]. Halves are taken two to a word.
pub fn atomic_named(name: &str, ty: Ty, adder: Adder) -> Option<Atomic> {
    let wide = ty.words() == 2;
    let function = match (name, ty) {
        ("add", Ty::F32) if adder == Adder::Flushing => Some(&FlushingSum as _),
        ("add", Ty::F32) => Some(shared_singles()),
        ("add", Ty::F64) if adder == Adder::Shared => Some(shared_doubles()),
        ("add", Ty::F64) => Some(&GlobalDoubleSum as _),
        (_, Ty::F16 | Ty::F16x2) => on_halves::<false>(name),
        (_, Ty::Bf16 | Ty::Bf16x2) => on_halves::<true>(name),
        _ if ty.is_float() => None,
        _ => on_integers(name, ty.is_signed(), wide),
    };
    Some(described(function?, name, ty.is_float(), wide))
}

fn shared_singles() -> &'static dyn AtomicFunction {
    op(|old, a, _| add_singles(old, a, false))
}

fn shared_doubles() -> &'static dyn AtomicFunction {
    op(|old, a, _| add_doubles(old, a))
}

struct FlushingSum;

impl AtomicFunction for FlushingSum {
    fn apply(&self, old: u64, a: u64, _: u64) -> u64 {
        add_singles(old, a, true)
    }

    fn in_shared(&self) -> Option<&'static dyn AtomicFunction> {
        Some(shared_singles())
    }
}

/// Global memory's adder does not quiet a NaN.
struct GlobalDoubleSum;

impl AtomicFunction for GlobalDoubleSum {
    fn apply(&self, old: u64, a: u64, _: u64) -> u64 {
        let nan = [a, old].into_iter().find(|&it| f64::from_bits(it).is_nan());
        nan.unwrap_or(add_doubles(old, a))
    }

    fn in_shared(&self) -> Option<&'static dyn AtomicFunction> {
        Some(shared_doubles())
    }
}

fn add_singles(a: u64, b: u64, flushes: bool) -> u64 {
    let read = |bits: u64| flushed_if(flushes, f32::from_bits(bits as u32));
    canonical(flushed_if(flushes, read(a) + read(b)))
        .to_bits()
        .into()
}

fn add_doubles(a: u64, b: u64) -> u64 {
    let (a, b) = (f64::from_bits(a), f64::from_bits(b));
    with_payload(a + b, [a, b, b]).to_bits()
}

/// The format is a constant, so that the closures capture nothing.
fn on_halves<const IS_BF16: bool>(name: &str) -> Option<&'static dyn AtomicFunction> {
    fn each<const IS_BF16: bool>(a: u64, b: u64, function: fn(f32, f32) -> f32) -> u64 {
        let format = if IS_BF16 { Format::Bf16 } else { Format::F16 };
        let half = |a, b, _| format.narrow(function(format.widen(a), format.widen(b)));
        on_both([a as u32, b as u32, 0], half).into()
    }
    Some(match name {
        "add" => op(|old, a, _| each::<IS_BF16>(old, a, |a, b| a + b)),
        "min" => {
            op(|old, a, _| each::<IS_BF16>(old, a, |a, b| extreme(a, b, false, Nans::Ignored)))
        }
        "max" => op(|old, a, _| each::<IS_BF16>(old, a, |a, b| extreme(a, b, true, Nans::Ignored))),
        _ => return None,
    })
}
