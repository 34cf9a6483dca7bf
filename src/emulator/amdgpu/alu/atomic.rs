//! The read-modify-write operations of every memory space.

use crate::emulator::engine::access::Atomic;
use crate::emulator::meanings::atomic::{choose, described, on_integers, op};
use crate::emulator::meanings::float::{Nans, extreme};
use crate::emulator::meanings::halves::{bf16_to_f32, f16_to_f32, f32_to_bf16, f32_to_f16};

fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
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
        ("cmpswap", "f", false) => {
            op(|old, new, want| choose(single(old) == single(want), new, old))
        }
        ("cmpswap", "f", true) => {
            op(|old, new, want| choose(f64::from_bits(old) == f64::from_bits(want), new, old))
        }
        ("add", "f", false) => op(|old, a, _| (single(old) + single(a)).to_bits().into()),
        ("add", "f", true) => op(|old, a, _| (f64::from_bits(old) + f64::from_bits(a)).to_bits()),
        ("min", "f", false) => op(|old, a, _| single_extreme(old, a, false)),
        ("max", "f", false) => op(|old, a, _| single_extreme(old, a, true)),
        ("min", "f", true) => op(|old, a, _| double_extreme(old, a, false)),
        ("max", "f", true) => op(|old, a, _| double_extreme(old, a, true)),
        ("pk_add_f16", ..) => op(|old, a, _| add_halves(old, a, f16_to_f32, f32_to_f16)),
        ("pk_add_bf16", ..) => op(|old, a, _| add_halves(old, a, bf16_to_f32, f32_to_bf16)),
        ("sub", ..) => op(|old, a, _| old.wrapping_sub(a)),
        ("rsub", ..) => op(|old, a, _| a.wrapping_sub(old)),
        ("csub" | "sub_clamp", ..) => op(|old, a, _| old.saturating_sub(a)),
        ("cond_sub", ..) => op(|old, a, _| old.checked_sub(a).unwrap_or(old)),
        ("wrap", ..) => op(|old, a, b| old.checked_sub(a).unwrap_or(old + b)),
        ("mskor", ..) => op(|old, mask, bits| old & !mask | bits),
        _ => on_integers(stem, kind == "i", wide)?,
    };
    Some(described(function, stem, kind == "f", wide))
}
