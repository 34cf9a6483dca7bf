//! The read-modify-write operations of every memory space.

use crate::emulator::engine::access::{Atomic, AtomicFunction};
use crate::emulator::meanings::float::{Nans, extreme};
use crate::emulator::meanings::halves::{bf16_to_f32, f16_to_f32, f32_to_bf16, f32_to_f16};

/// A closure that captures nothing has no size, so nothing is leaked.
fn op(function: impl Fn(u64, u64, u64) -> u64 + 'static) -> &'static dyn AtomicFunction {
    Box::leak(Box::new(function))
}

fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn choose(condition: bool, a: u64, b: u64) -> u64 {
    if condition { a } else { b }
}

fn add_halves(a: u64, b: u64, widen: fn(u32) -> f32, narrow: fn(f32) -> u32) -> u64 {
    let sum = |shift: u32| narrow(widen(a as u32 >> shift) + widen(b as u32 >> shift));
    (sum(0) | sum(16) << 16).into()
}

fn single_extreme(a: u64, b: u64, largest: bool) -> u64 {
    let chosen = extreme(single(a), single(b), largest, Nans::Ignored);
    chosen.to_bits().into()
}

fn double_extreme(a: u64, b: u64, largest: bool) -> u64 {
    extreme(f64::from_bits(a), f64::from_bits(b), largest, Nans::Ignored).to_bits()
}

/// `name` is the operation and its type in any generation's spelling: `smax_x2`, `max_i64`.
pub fn operation(name: &str) -> Option<Atomic> {
    let name = name.replace("_num", "");
    let wide = name.ends_with("64") || name.ends_with("_x2");
    let name = name.trim_end_matches("_x2");
    let (stem, kind) = match name {
        "smin" | "smax" => (&name[1..], "i"),
        "umin" | "umax" | "fmin" | "fmax" | "fcmpswap" => (&name[1..], &name[..1]),
        "pk_add_f16" | "pk_add_bf16" => (name, ""),
        _ => name
            .rsplit_once('_')
            .map_or((name, "u"), |(stem, kind)| (stem, &kind[..1])),
    };
    let stem = match stem {
        "wrxchg" | "storexchg" => "swap",
        "cmpst" | "cmpstore" => "cmpswap",
        other => other,
    };
    let function = match (stem, kind, wide) {
        ("swap", ..) => op(|_, new, _| new),
        ("cmpswap", "f", false) => {
            op(|old, new, want| choose(single(old) == single(want), new, old))
        }
        ("cmpswap", "f", true) => {
            op(|old, new, want| choose(f64::from_bits(old) == f64::from_bits(want), new, old))
        }
        ("cmpswap", ..) => op(|old, new, want| choose(old == want, new, old)),
        ("add", "f", false) => op(|old, a, _| (single(old) + single(a)).to_bits().into()),
        ("add", "f", true) => op(|old, a, _| (f64::from_bits(old) + f64::from_bits(a)).to_bits()),
        ("min", "f", false) => op(|old, a, _| single_extreme(old, a, false)),
        ("max", "f", false) => op(|old, a, _| single_extreme(old, a, true)),
        ("min", "f", true) => op(|old, a, _| double_extreme(old, a, false)),
        ("max", "f", true) => op(|old, a, _| double_extreme(old, a, true)),
        ("pk_add_f16", ..) => op(|old, a, _| add_halves(old, a, f16_to_f32, f32_to_f16)),
        ("pk_add_bf16", ..) => op(|old, a, _| add_halves(old, a, bf16_to_f32, f32_to_bf16)),
        ("add", ..) => op(|old, a, _| old.wrapping_add(a)),
        ("sub", ..) => op(|old, a, _| old.wrapping_sub(a)),
        ("rsub", ..) => op(|old, a, _| a.wrapping_sub(old)),
        ("csub" | "sub_clamp", ..) => op(|old, a, _| old.saturating_sub(a)),
        ("cond_sub", ..) => op(|old, a, _| old.checked_sub(a).unwrap_or(old)),
        ("wrap", ..) => op(|old, a, b| old.checked_sub(a).unwrap_or(old + b)),
        ("inc", ..) => op(|old, limit, _| choose(old >= limit, 0, old.wrapping_add(1))),
        ("dec", ..) => {
            op(|old, limit, _| choose(old == 0 || old > limit, limit, old.wrapping_sub(1)))
        }
        ("min", "u", _) => op(|old, a, _| old.min(a)),
        ("max", "u", _) => op(|old, a, _| old.max(a)),
        ("min", "i", false) => op(|old, a, _| (old as i32).min(a as i32) as u64),
        ("max", "i", false) => op(|old, a, _| (old as i32).max(a as i32) as u64),
        ("min", "i", true) => op(|old, a, _| (old as i64).min(a as i64) as u64),
        ("max", "i", true) => op(|old, a, _| (old as i64).max(a as i64) as u64),
        ("and", ..) => op(|old, a, _| old & a),
        ("or", ..) => op(|old, a, _| old | a),
        ("xor", ..) => op(|old, a, _| old ^ a),
        ("mskor", ..) => op(|old, mask, bits| old & !mask | bits),
        _ => return None,
    };
    Some(Atomic {
        function,
        wide,
        two_operands: matches!(stem, "cmpswap" | "mskor" | "wrap"),
        exchanges: matches!(stem, "cmpswap" | "swap"),
        commutes: kind != "f"
            && matches!(stem, "add" | "sub" | "min" | "max" | "and" | "or" | "xor"),
        is_idempotent: matches!(stem, "cmpswap" | "swap" | "min" | "max" | "and" | "or"),
        neutral: match stem {
            "add" | "sub" | "or" | "xor" => Some(0),
            "and" => Some(u32::MAX),
            _ => None,
        },
        serves_parts: matches!(stem, "cmpswap" | "and" | "or" | "xor"),
    })
}
