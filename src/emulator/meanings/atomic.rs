//! Read-modify-write operations.

use crate::emulator::engine::access::{Atomic, AtomicFunction};

/// A closure that captures nothing has no size, so nothing is leaked.
pub fn op(function: impl Fn(u64, u64, u64) -> u64 + 'static) -> &'static dyn AtomicFunction {
    Box::leak(Box::new(function))
}

pub fn choose(condition: bool, a: u64, b: u64) -> u64 {
    if condition { a } else { b }
}

pub fn on_integers(name: &str, is_signed: bool, wide: bool) -> Option<&'static dyn AtomicFunction> {
    Some(match (name, is_signed, wide) {
        ("swap", ..) => op(|_, new, _| new),
        ("cmpswap", ..) => op(|old, new, want| choose(old == want, new, old)),
        ("add", ..) => op(|old, a, _| old.wrapping_add(a)),
        ("inc", ..) => op(|old, limit, _| choose(old >= limit, 0, old.wrapping_add(1))),
        ("dec", ..) => {
            op(|old, limit, _| choose(old == 0 || old > limit, limit, old.wrapping_sub(1)))
        }
        ("min", false, _) => op(|old, a, _| old.min(a)),
        ("max", false, _) => op(|old, a, _| old.max(a)),
        ("min", true, false) => op(|old, a, _| (old as i32).min(a as i32) as u64),
        ("max", true, false) => op(|old, a, _| (old as i32).max(a as i32) as u64),
        ("min", true, true) => op(|old, a, _| (old as i64).min(a as i64) as u64),
        ("max", true, true) => op(|old, a, _| (old as i64).max(a as i64) as u64),
        ("and", ..) => op(|old, a, _| old & a),
        ("or", ..) => op(|old, a, _| old | a),
        ("xor", ..) => op(|old, a, _| old ^ a),
        _ => return None,
    })
}

/// Adds what the checks need to know of the operation of this name.
pub fn described(
    function: &'static dyn AtomicFunction,
    name: &str,
    is_float: bool,
    wide: bool,
) -> Atomic {
    Atomic {
        function,
        wide,
        two_operands: matches!(name, "cmpswap" | "mskor" | "wrap"),
        exchanges: matches!(name, "cmpswap" | "swap"),
        commutes: !is_float && matches!(name, "add" | "sub" | "min" | "max" | "and" | "or" | "xor"),
        is_idempotent: matches!(name, "cmpswap" | "swap" | "min" | "max" | "and" | "or"),
        neutral: match name {
            "add" | "sub" | "or" | "xor" => Some(0),
            "and" => Some(u32::MAX),
            _ => None,
        },
        serves_parts: matches!(name, "cmpswap" | "and" | "or" | "xor"),
    }
}
