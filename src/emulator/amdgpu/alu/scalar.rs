//! Scalar integer operations.

use crate::emulator::engine::lanes::Type::{self, I64, U32, U64, Unused};
use crate::emulator::engine::scalar::{Function, function as op, mask_function};

pub struct Operation {
    pub function: Function,
    pub sources: [Type; 2],
    pub result: Type,
    pub reads_scc: bool,
    pub writes_scc: bool,
}

/// How the names start of the operations that read SCC, and of those that leave it as it is.
const READING_SCC: &[&str] = &["cselect", "cmov", "addc", "subb", "add_co_ci", "sub_co_ci"];
const KEEPING_SCC: &[&str] = &[
    "mov", "cmov", "cselect", "brev", "sext", "ff", "ctz", "flbit", "clz", "cls", "pack", "mul",
    "bfm", "bitrep", "bitset", "add_nc", "sub_nc",
];

/// A bit's position, or all ones if the search ran off the end.
pub fn position_or_none(position: u32, width: u32) -> u32 {
    if position >= width { !0 } else { position }
}

/// The position from the top of the first bit that differs from the sign.
pub fn leading_sign_bits(at_top: u64, width: u32) -> u32 {
    let differing = at_top ^ (at_top as i64 >> 63) as u64;
    position_or_none(differing.leading_zeros(), width)
}

/// SCC says whether the result is not zero.
fn word(result: u64) -> (u64, bool) {
    (result, result as u32 != 0)
}

fn pair(result: u64) -> (u64, bool) {
    (result, result != 0)
}

fn carried(result: u64) -> (u64, bool) {
    (result, result >> 32 != 0)
}

fn overflowed((result, overflow): (i32, bool)) -> (u64, bool) {
    (result as u64, overflow)
}

fn chosen(first: bool, a: u64, b: u64) -> (u64, bool) {
    (if first { a } else { b }, first)
}

fn signed(value: u64) -> i64 {
    (value as i32).into()
}

/// `control` has the field's start in its low bits and its width at bit 16.
fn bit_field(value: i128, control: u64, start_mask: u64, is_signed: bool) -> u64 {
    let (shifted, width) = (value >> (control & start_mask), control >> 16 & 0x7f);
    match (width, is_signed) {
        (0, _) => 0,
        (_, true) => (shifted << (128 - width) >> (128 - width)) as u64,
        (_, false) => (shifted & i128::MAX >> (127 - width)) as u64,
    }
}

/// Bit `n` says whether any of bits `4n` to `4n + 3` is set.
fn quads(mask: u64) -> u64 {
    (0..16).fold(0, |any, quad| {
        any | u64::from(mask >> (4 * quad) & 15 != 0) << quad
    })
}

/// Repeats each of the low bits `times` times.
fn spread(bits: u64, times: u64) -> u64 {
    (0..64).fold(0, |spread, bit| spread | (bits >> (bit / times) & 1) << bit)
}

/// The two-input logic that the plain and the EXEC-saving instructions share.
fn logic(stem: &str, wide: bool) -> Option<Function> {
    macro_rules! either_width {
        (|$a:ident, $b:ident| $result:expr) => {
            if wide {
                mask_function(|$a, $b, _| pair($result))
            } else {
                mask_function(|$a, $b, _| word($result))
            }
        };
    }
    Some(match stem {
        "and" => either_width!(|a, b| a & b),
        "or" => either_width!(|a, b| a | b),
        "xor" => either_width!(|a, b| a ^ b),
        "nand" => either_width!(|a, b| !(a & b)),
        "nor" => either_width!(|a, b| !(a | b)),
        "xnor" => either_width!(|a, b| !(a ^ b)),
        "andn2" | "and_not1" => either_width!(|a, b| a & !b),
        "orn2" | "or_not1" => either_width!(|a, b| a | !b),
        "andn1" | "and_not0" => either_width!(|a, b| !a & b),
        "orn1" | "or_not0" => either_width!(|a, b| !a | b),
        _ => return None,
    })
}

/// The scalar operation called `name`, which has no `s_` in front.
pub fn operation(name: &str) -> Option<Operation> {
    let (stem, kind) = name.rsplit_once('_')?;
    let wide = kind.ends_with("64");
    let own = if wide { U64 } else { U32 };
    let is_among = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    let shaped = |sources, result, function| Operation {
        function,
        sources,
        result,
        reads_scc: is_among(READING_SCC),
        writes_scc: !is_among(KEEPING_SCC),
    };
    if let Some(function) = two_sources(name, stem).or_else(|| logic(stem, wide)) {
        return Some(shaped([own, own], own, function));
    }
    if let Some(function) = shift(name) {
        let value = if kind == "i64" { I64 } else { own };
        return Some(shaped([value, U32], own, function));
    }
    if let Some(function) = one_source(name, stem) {
        return Some(shaped([own, Unused], own, function));
    }
    if let Some(function) = bit_count(name, stem) {
        let value = if kind == "i64" { I64 } else { own };
        return Some(shaped([value, Unused], U32, function));
    }
    // The second source of `bitset` is its destination.
    let (sources, result, function): (_, _, Function) = match name {
        "bfm_b64" => (
            [U32, U32],
            U64,
            op(|a, b, scc| (((1 << (a & 63)) - 1) << (b & 63), scc)),
        ),
        "bitreplicate_b64_b32" => ([U32, Unused], U64, op(|a, _, scc| (spread(a, 2), scc))),
        "bitset0_b32" => (
            [U32, U32],
            U32,
            op(|a, old, scc| (old & !(1 << (a & 31)), scc)),
        ),
        "bitset1_b32" => (
            [U32, U32],
            U32,
            op(|a, old, scc| (old | 1 << (a & 31), scc)),
        ),
        "bitset0_b64" => (
            [U32, U64],
            U64,
            op(|a, old, scc| (old & !(1 << (a & 63)), scc)),
        ),
        "bitset1_b64" => (
            [U32, U64],
            U64,
            op(|a, old, scc| (old | 1 << (a & 63), scc)),
        ),
        "bitcmp0_b32" => (
            [U32, U32],
            Unused,
            op(|a, b, _| (0, a >> (b & 31) & 1 == 0)),
        ),
        "bitcmp1_b32" => (
            [U32, U32],
            Unused,
            op(|a, b, _| (0, a >> (b & 31) & 1 == 1)),
        ),
        "bitcmp0_b64" => (
            [U64, U32],
            Unused,
            op(|a, b, _| (0, a >> (b & 63) & 1 == 0)),
        ),
        "bitcmp1_b64" => (
            [U64, U32],
            Unused,
            op(|a, b, _| (0, a >> (b & 63) & 1 == 1)),
        ),
        _ => (
            [own, own],
            Unused,
            comparison(stem.strip_prefix("cmp_")?, kind)?,
        ),
    };
    Some(shaped(sources, result, function))
}

fn comparison(condition: &str, kind: &str) -> Option<Function> {
    Some(match (condition, kind) {
        (_, "f16" | "f32") => return None,
        ("eq", _) => op(|a, b, _| (0, a == b)),
        ("lg", _) => op(|a, b, _| (0, a != b)),
        ("lt", "u32") => op(|a, b, _| (0, a < b)),
        ("le", "u32") => op(|a, b, _| (0, a <= b)),
        ("gt", "u32") => op(|a, b, _| (0, a > b)),
        ("ge", "u32") => op(|a, b, _| (0, a >= b)),
        ("lt", "i32") => op(|a, b, _| (0, signed(a) < signed(b))),
        ("le", "i32") => op(|a, b, _| (0, signed(a) <= signed(b))),
        ("gt", "i32") => op(|a, b, _| (0, signed(a) > signed(b))),
        ("ge", "i32") => op(|a, b, _| (0, signed(a) >= signed(b))),
        _ => return None,
    })
}

fn two_sources(name: &str, stem: &str) -> Option<Function> {
    Some(match name {
        "add_u32" | "add_co_u32" => op(|a, b, _| carried(a + b)),
        "sub_u32" | "sub_co_u32" => op(|a, b, _| carried(a.wrapping_sub(b))),
        "addc_u32" | "add_co_ci_u32" => op(|a, b, scc| carried(a + b + u64::from(scc))),
        "subb_u32" | "sub_co_ci_u32" => op(|a, b, scc| carried(a.wrapping_sub(b + u64::from(scc)))),
        "add_i32" | "add_co_i32" => op(|a, b, _| overflowed((a as i32).overflowing_add(b as i32))),
        "sub_i32" | "sub_co_i32" => op(|a, b, _| overflowed((a as i32).overflowing_sub(b as i32))),
        "add_nc_u64" => op(|a, b, scc| (a.wrapping_add(b), scc)),
        "sub_nc_u64" => op(|a, b, scc| (a.wrapping_sub(b), scc)),
        "lshl1_add_u32" => op(|a, b, _| carried((a << 1) + b)),
        "lshl2_add_u32" => op(|a, b, _| carried((a << 2) + b)),
        "lshl3_add_u32" => op(|a, b, _| carried((a << 3) + b)),
        "lshl4_add_u32" => op(|a, b, _| carried((a << 4) + b)),
        "absdiff_i32" => op(|a, b, _| word(signed(a.wrapping_sub(b)).unsigned_abs())),
        "mul_i32" | "mul_u64" => op(|a, b, scc| (a.wrapping_mul(b), scc)),
        "mul_hi_u32" => op(|a, b, scc| ((a * b) >> 32, scc)),
        "mul_hi_i32" => op(|a, b, scc| (((signed(a) * signed(b)) >> 32) as u64, scc)),
        "min_u32" => op(|a, b, _| chosen(a < b, a, b)),
        "max_u32" => op(|a, b, _| chosen(a >= b, a, b)),
        "min_i32" => op(|a, b, _| chosen(signed(a) < signed(b), a, b)),
        "max_i32" => op(|a, b, _| chosen(signed(a) >= signed(b), a, b)),
        "bfm_b32" => op(|a, b, scc| (((1 << (a & 31)) - 1) << (b & 31), scc)),
        "pack_ll_b32_b16" => op(|a, b, scc| (a & 0xffff | b << 16, scc)),
        "pack_lh_b32_b16" => op(|a, b, scc| (a & 0xffff | b & 0xffff_0000, scc)),
        "pack_hl_b32_b16" => op(|a, b, scc| (a >> 16 | b << 16, scc)),
        "pack_hh_b32_b16" => op(|a, b, scc| (a >> 16 | b & 0xffff_0000, scc)),
        // The second source of `cmov` is its destination.
        _ if matches!(stem, "cselect" | "cmov") => op(|a, b, scc| chosen(scc, a, b)),
        _ => return None,
    })
}

fn shift(name: &str) -> Option<Function> {
    Some(match name {
        "lshl_b32" => op(|a, b, _| word(a << (b & 31))),
        "lshl_b64" => op(|a, b, _| pair(a << (b & 63))),
        "lshr_b32" => op(|a, b, _| word(a >> (b & 31))),
        "lshr_b64" => op(|a, b, _| pair(a >> (b & 63))),
        "ashr_i32" => op(|a, b, _| word((signed(a) >> (b & 31)) as u64)),
        "ashr_i64" => op(|a, b, _| pair((a as i64 >> (b & 63)) as u64)),
        "bfe_u32" => op(|a, b, _| word(bit_field(a.into(), b, 31, false))),
        "bfe_i32" => op(|a, b, _| word(bit_field(signed(a).into(), b, 31, true))),
        "bfe_u64" => op(|a, b, _| pair(bit_field(a.into(), b, 63, false))),
        "bfe_i64" => op(|a, b, _| pair(bit_field((a as i64).into(), b, 63, true))),
        _ => return None,
    })
}

fn one_source(name: &str, stem: &str) -> Option<Function> {
    Some(match (name, stem) {
        (_, "mov") => op(|a, _, scc| (a, scc)),
        (_, "wqm") => op(|a, _, _| pair(spread(quads(a), 4))),
        (_, "quadmask") => op(|a, _, _| pair(quads(a))),
        ("not_b32", _) => op(|a, _, _| word(!a)),
        ("not_b64", _) => op(|a, _, _| pair(!a)),
        ("brev_b32", _) => op(|a, _, scc| (a.reverse_bits() >> 32, scc)),
        ("brev_b64", _) => op(|a, _, scc| (a.reverse_bits(), scc)),
        ("abs_i32", _) => op(|a, _, _| word(signed(a).unsigned_abs())),
        ("sext_i32_i8", _) => op(|a, _, scc| (a as i8 as u64, scc)),
        ("sext_i32_i16", _) => op(|a, _, scc| (a as i16 as u64, scc)),
        _ => return None,
    })
}

fn bit_count(name: &str, stem: &str) -> Option<Function> {
    fn found(position: u32, width: u32, scc: bool) -> (u64, bool) {
        (position_or_none(position, width).into(), scc)
    }
    Some(match (name, stem) {
        (_, "bcnt1_i32") => op(|a, _, _| word(a.count_ones().into())),
        ("bcnt0_i32_b32", _) => op(|a, _, _| word((a as u32).count_zeros().into())),
        ("bcnt0_i32_b64", _) => op(|a, _, _| word(a.count_zeros().into())),
        (_, "ff1_i32" | "ctz_i32") => op(|a, _, scc| found(a.trailing_zeros(), 64, scc)),
        ("ff0_i32_b32", _) => op(|a, _, scc| found(a.trailing_ones(), 32, scc)),
        ("ff0_i32_b64", _) => op(|a, _, scc| found(a.trailing_ones(), 64, scc)),
        ("flbit_i32_b32" | "clz_i32_u32", _) => {
            op(|a, _, scc| found((a as u32).leading_zeros(), 32, scc))
        }
        ("flbit_i32_b64" | "clz_i32_u64", _) => op(|a, _, scc| found(a.leading_zeros(), 64, scc)),
        ("flbit_i32" | "cls_i32", _) => {
            op(|a, _, scc| (leading_sign_bits(a << 32, 32).into(), scc))
        }
        ("flbit_i32_i64" | "cls_i32_i64", _) => {
            op(|a, _, scc| (leading_sign_bits(a, 64).into(), scc))
        }
        _ => return None,
    })
}
