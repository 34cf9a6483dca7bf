//! The instructions with `.approx` or `.full`.
//!
//! The hardware reads these functions from tables. Here each is worked out in full, with the steps that the assembler
//! puts around it. So limits, overflows and special values are the GPU's, and only the last bits differ.

use super::float::{canonical, double, flushed_if, square_root, with_payload};
use super::half::{Format, on_both};
use super::narrow::Narrowing;
use super::values::refuse;
use crate::emulator::engine::lanes::{Operation, binary, plain_unary, unary};
use crate::emulator::meanings::elementary::{cosine_of_turns, exp2, log2, sine_of_turns};
use crate::emulator::meanings::float::flushed;
use crate::emulator::ptx::lower::{Lowered, Lowering};
use crate::emulator::ptx::types::Ty;
use crate::emulator::real::Real;
use crate::emulator::rounding::Rounding;
use std::f32::consts::FRAC_1_PI;

pub fn lower(cx: &mut Lowering, ty: Ty) -> Lowered {
    let flushes = cx.accept("ftz");
    match (cx.name, ty, Format::of(ty)) {
        ("div", Ty::F32, _) => {
            let operation = quotient(flushes, cx.accept("full"));
            cx.apply(ty, &[ty; 2], operation)
        }
        (name, Ty::F32, _) => match on_singles(name, flushes) {
            Some(operation) => cx.apply(ty, &[ty], operation),
            None => refuse(ty),
        },
        ("rcp", Ty::F64, _) if flushes => on_upper_word(cx, f64::recip),
        ("rsqrt", Ty::F64, _) if flushes => on_upper_word(cx, |a| a.sqrt().recip()),
        ("rsqrt", Ty::F64, _) => cx.apply(
            ty,
            &[ty],
            unary(|a: f64| with_payload(a.sqrt().recip(), [a; 3])),
        ),
        ("ex2" | "tanh", _, Some(format)) => {
            // The hardware truncates these, but overflows to infinity.
            let function = if cx.name == "ex2" { exp2 } else { tanh };
            let flush = move |bits| format.flushed_if(flushes, bits);
            let truncation = Narrowing::plain(ty, Rounding::TowardZero);
            let each = move |a, _, _| {
                let result = function(format.widen(flush(a)));
                match format.narrow(result) {
                    nearest if format.widen(nearest).is_infinite() => nearest,
                    _ => flush(truncation.of(result.into())),
                }
            };
            cx.apply_rarely(ty, &[ty], move |[a, ..]| {
                on_both([a as u32; 3], each).into()
            })
        }
        _ => refuse(ty),
    }
}

fn on_singles(name: &str, flushes: bool) -> Option<Operation> {
    fn with(flushes: bool, function: impl Fn(f32) -> f32 + 'static) -> Operation {
        unary(
            #[inline(always)]
            move |a| canonical(flushed_if(flushes, function(flushed_if(flushes, a)))),
        )
    }
    Some(match name {
        "rcp" => with(flushes, f32::recip),
        "sqrt" => with(flushes, square_root),
        "rsqrt" => with(flushes, |a| f64::from(a).sqrt().recip() as f32),
        "ex2" => with(
            flushes,
            #[inline(always)]
            |a| exp2(a),
        ),
        "lg2" => with(
            flushes,
            #[inline(always)]
            |a| log2(a),
        ),
        "tanh" => with(
            flushes,
            #[inline(always)]
            |a| tanh(a),
        ),
        "sin" | "cos" => {
            let function = if name == "sin" {
                sine_of_turns
            } else {
                cosine_of_turns
            };
            let turns = |angle| Rounding::TowardZero.single_fma(angle, FRAC_1_PI / 2.0, -0.0);
            plain_unary(move |angle| canonical(function(flushed(turns(angle)))))
        }
        _ => return None,
    })
}

/// Its relative error stays below 2^-19.
#[inline(always)]
fn tanh(value: f32) -> f32 {
    let (size, square) = (value.abs(), value * value);
    let series =
        size * (1.0 - square * (1.0 / 3.0 - square * (2.0 / 15.0 - square * 17.0 / 315.0)));
    let power = exp2(-2.0 * std::f32::consts::LOG2_E * size);
    (if size < 0.125 {
        series
    } else {
        (1.0 - power) / (1.0 + power)
    })
    .copysign(value)
}

/// A product with the reciprocal, which is never subnormal. Only `.full` scales a large divisor so that it need not be.
fn quotient(flushes: bool, is_full: bool) -> Operation {
    let read = move |value| flushed_if(flushes, value);
    binary(
        #[inline(always)]
        move |a: f32, b: f32| {
            let is_large = is_full & (b.abs() > f32::power_of_two(126));
            let scale = if is_large { 0.25 } else { 1.0 };
            let scale = if b.abs() < f32::MIN_POSITIVE {
                f32::power_of_two(24)
            } else {
                scale
            };
            let scale = if flushes & !is_large { 1.0 } else { scale };
            canonical(read(
                read(read(a) * scale) * flushed((read(b) * scale).recip()),
            ))
        },
    )
}

/// The start of a refinement: only the upper word is read, and only that is written.
fn on_upper_word(cx: &mut Lowering, function: fn(f64) -> f64) -> Lowered {
    let normal = |value: f64| {
        if value.is_subnormal() {
            0f64.copysign(value)
        } else {
            value
        }
    };
    cx.apply_rarely(Ty::F64, &[Ty::F64], move |[a, ..]| {
        let result = normal(function(normal(double(a >> 32 << 32))));
        let bits = if result.is_nan() {
            i64::MAX as u64
        } else {
            result.to_bits()
        };
        (bits >> 32 << 32).into()
    })
}
