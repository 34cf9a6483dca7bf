//! Integer arithmetic.

use super::values::{Value, clamped, is_integer, low_bits, refuse, require};
use crate::emulator::engine::lanes::{
    LaneInput, LaneOutput, Operation, Type, binary, plain_binary, ternary, unary,
};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::meanings::float::low_word;
use crate::emulator::meanings::integer::{high_product, pack, signed_high_product};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::types::Ty;

/// A 64-bit value as it lies in two rows. Working on the words apart spares the host's vector code from
/// interleaving them.
#[derive(Clone, Copy)]
pub struct Words {
    pub low: u32,
    pub high: u32,
}

impl LaneInput for Words {
    const TYPE: Type = Type::U64;

    #[inline(always)]
    fn from_lane(low: u32, high: u32, _: bool) -> Self {
        Self { low, high }
    }
}

impl LaneOutput for Words {
    const TYPE: Type = Type::U64;

    #[inline(always)]
    fn into_lane(self) -> (u32, u32, bool) {
        (self.low, self.high, false)
    }
}

impl Words {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        let low = self.low.wrapping_add(other.low);
        let carry = u32::from(low < self.low);
        let high = self.high.wrapping_add(other.high).wrapping_add(carry);
        Self { low, high }
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        let low = self.low.wrapping_sub(other.low);
        let borrow = u32::from(self.low < other.low);
        let high = self.high.wrapping_sub(other.high).wrapping_sub(borrow);
        Self { low, high }
    }
}

/// Which bits of a product are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Low,
    High,
    Wide,
}

pub fn part(cx: &mut Lowering) -> Lowered<Part> {
    let part = cx.choose(&[("lo", Part::Low), ("hi", Part::High), ("wide", Part::Wide)]);
    part.map_or_else(|| malformed("needs `.lo` or `.hi`"), Ok)
}

pub fn lower(cx: &mut Lowering, ty: Ty) -> Lowered {
    if matches!(ty, Ty::U16x2 | Ty::S16x2) {
        return on_pairs(cx, ty);
    }
    if !is_integer(ty) || ty.bits() == 8 {
        return refuse(ty);
    }
    let (name, is_wide) = (cx.name, ty.words() == 2);
    match name {
        "add" | "sub" if ty == Ty::S32 && cx.accept("sat") => {
            let sign = if cx.name == "add" { 1 } else { -1 };
            cx.apply_rarely(ty, &[ty; 2], move |[a, b, _]| {
                clamped(a + sign * b, 32, true)
            })
        }
        "add" => cx.apply(ty, &[ty; 2], sum(ty)),
        "sub" => cx.apply(ty, &[ty; 2], difference(ty)),
        "neg" => {
            let [a] = cx.values([ty])?;
            let zero = cx.splat(0, ty.words());
            cx.finish(ty, difference(ty), &[zero, a.row])
        }
        "abs" if is_wide => cx.apply_rarely(ty, &[ty], |[a, ..]| a.abs()),
        "abs" => {
            let [a] = cx.values([ty])?.map(|it| cx.extended(it));
            cx.finish(ty, unary(i32::wrapping_abs), &[a])
        }
        "min" | "max" => extreme(cx, ty),
        "mul" | "mad" => multiply(cx, ty),
        "div" | "rem" => divide(cx, ty),
        "mul24" | "mad24" => multiply_24(cx, ty),
        "sad" => cx.apply_rarely(ty, &[ty; 3], |[a, b, c]| (a - b).abs() + c),
        "dp4a" | "dp2a" => dot(cx, ty),
        _ => refuse(ty),
    }
}

pub fn sum(ty: Ty) -> Operation {
    match ty.words() {
        1 => binary(u32::wrapping_add),
        _ => binary(Words::plus),
    }
}

fn difference(ty: Ty) -> Operation {
    match ty.words() {
        1 => binary(u32::wrapping_sub),
        _ => binary(Words::minus),
    }
}

fn on_pairs(cx: &mut Lowering, ty: Ty) -> Lowered {
    let function: fn(i128, i128) -> i128 = match cx.name {
        "add" => |a, b| a + b,
        "min" => i128::min,
        "max" => i128::max,
        _ => return refuse(ty),
    };
    let least = if cx.accept("relu") { 0 } else { i128::MIN };
    let is_signed = ty.is_signed();
    cx.apply_rarely(ty, &[ty; 2], move |[a, b, _]| {
        let half = |word: i128, at: u32| low_bits(word >> at, 16, is_signed);
        let result = |at| function(half(a, at), half(b, at)).max(least) as u32;
        pack(result(0), result(16)).into()
    })
}

fn extreme(cx: &mut Lowering, ty: Ty) -> Lowered {
    let operation = match (cx.name, ty) {
        ("min", Ty::U64) => binary(u64::min),
        ("min", Ty::S64) => binary(i64::min),
        ("min", Ty::S16 | Ty::S32) => binary(i32::min),
        ("min", _) => binary(u32::min),
        (_, Ty::U64) => binary(u64::max),
        (_, Ty::S64) => binary(i64::max),
        (_, Ty::S16 | Ty::S32) => binary(i32::max),
        _ => binary(u32::max),
    };
    let sources = cx.values([ty; 2])?.map(|it| cx.extended(it));
    let chosen = cx.step(operation, &sources);
    match ty == Ty::S32 && cx.accept("relu") {
        true => cx.finish(ty, binary(i32::max), &[chosen, row::ZERO]),
        false => cx.give(ty, chosen),
    }
}

fn multiply(cx: &mut Lowering, ty: Ty) -> Lowered {
    let part = part(cx)?;
    let result = match (part, ty.bits()) {
        (Part::Wide, 16) => Ty::B32,
        (Part::Wide, 32) => Ty::B64,
        (Part::Wide, _) => return malformed("needs factors of 16 or 32 bits"),
        _ => ty,
    };
    if cx.name == "mul" {
        let factors = cx.values([ty; 2])?;
        let product = product(cx, part, factors);
        return cx.give(result, product);
    }
    if (part, ty) == (Part::High, Ty::S32) && cx.accept("sat") {
        return cx.apply_rarely(ty, &[ty; 3], |[a, b, c]| {
            clamped(((a * b) >> 32) + c, 32, true)
        });
    }
    if part == Part::Low && ty.words() == 1 {
        let operation = ternary(|a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c));
        return cx.apply(ty, &[ty; 3], operation);
    }
    let [a, b, c] = cx.values([ty, ty, result])?;
    let product = product(cx, part, [a, b]);
    cx.finish(result, sum(result), &[product, c.row])
}

pub fn product(cx: &mut Lowering, part: Part, factors: [Value; 2]) -> RowId {
    let ty = factors[0].ty;
    let operation = match (part, ty) {
        (Part::Low, Ty::U64 | Ty::S64) => binary(u64::wrapping_mul),
        (Part::Low, _) => binary(u32::wrapping_mul),
        (Part::High, Ty::U32) => binary(high_product),
        (Part::High, Ty::S32) => binary(signed_high_product),
        (Part::High, _) => {
            let bits = ty.bits();
            return cx.rarely(ty, &factors, move |[a, b, _]| a.wrapping_mul(b) >> bits);
        }
        (Part::Wide, Ty::U32) => binary(|a: u32, b: u32| u64::from(a) * u64::from(b)),
        (Part::Wide, Ty::S32) => binary(|a: i32, b: i32| i64::from(a) * i64::from(b)),
        (Part::Wide, _) => {
            let factors = factors.map(|it| cx.extended(it));
            return cx.step(binary(u32::wrapping_mul), &factors);
        }
    };
    cx.step(operation, &factors.map(|it| it.row))
}

/// A quotient or a remainder by zero has all bits set.
fn divide(cx: &mut Lowering, ty: Ty) -> Lowered {
    let (wants_rest, is_signed) = (cx.name == "rem", ty.is_signed());
    if ty.words() == 2 {
        let operation = plain_binary(move |a: u64, b: u64| {
            let quotient = match b {
                0 => return u64::MAX,
                _ if is_signed => (a as i64).wrapping_div(b as i64) as u64,
                _ => a / b,
            };
            if wants_rest {
                a.wrapping_sub(quotient.wrapping_mul(b))
            } else {
                quotient
            }
        });
        return cx.apply(ty, &[ty; 2], operation);
    }
    // The host has no vector division of integers. That of doubles never rounds up to the next whole number.
    let operation = binary(
        #[inline(always)]
        move |a: u32, b: u32| {
            let quotient = match is_signed {
                true => f64::from(a as i32) / f64::from(b as i32),
                false => f64::from(a) / f64::from(b),
            };
            let quotient = low_word(quotient.trunc());
            let rest = a.wrapping_sub(quotient.wrapping_mul(b));
            let wanted = if wants_rest { rest } else { quotient };
            if b == 0 { u32::MAX } else { wanted }
        },
    );
    let sources = cx.values([ty; 2])?.map(|it| cx.extended(it));
    cx.finish(ty, operation, &sources)
}

fn multiply_24(cx: &mut Lowering, ty: Ty) -> Lowered {
    require(ty, &[Ty::U32, Ty::S32])?;
    let dropped = if part(cx)? == Part::High { 16 } else { 0 };
    let (is_signed, saturates) = (ty.is_signed(), cx.accept("sat"));
    let count = if cx.name == "mul24" { 2 } else { 3 };
    cx.apply_rarely(ty, &[ty; 3][..count], move |[a, b, c]| {
        let product = low_bits(a, 24, is_signed) * low_bits(b, 24, is_signed);
        let sum = (product >> dropped) + c;
        if saturates {
            clamped(sum, 32, true)
        } else {
            sum
        }
    })
}

/// The bytes of the second source, times the bytes or the halves of the first.
fn dot(cx: &mut Lowering, first: Ty) -> Lowered {
    #[inline(always)]
    fn element(word: u32, index: u32, bits: u32, is_signed: bool) -> u32 {
        let sign = u32::from(is_signed) << (bits - 1);
        (word >> (index * bits) & ((1 << bits) - 1) ^ sign).wrapping_sub(sign)
    }
    let signed = [first.is_signed(), cx.ty()?.is_signed()];
    if cx.name == "dp2a" {
        let skipped = if part(cx)? == Part::High { 2 } else { 0 };
        return cx.apply_rarely(Ty::B32, &[Ty::B32; 3], move |[a, b, c]| {
            let product = |at| {
                element(a as u32, at, 16, signed[0]).wrapping_mul(element(
                    b as u32,
                    skipped + at,
                    8,
                    signed[1],
                ))
            };
            c + i128::from(product(0)) + i128::from(product(1))
        });
    }
    let operation = ternary(
        #[inline(always)]
        move |a: u32, b: u32, mut sum: u32| {
            for at in 0..4 {
                sum = sum.wrapping_add(
                    element(a, at, 8, signed[0]).wrapping_mul(element(b, at, 8, signed[1])),
                );
            }
            sum
        },
    );
    cx.apply(Ty::B32, &[Ty::B32; 3], operation)
}
