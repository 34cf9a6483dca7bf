//! Dot products of packed elements, added to the third source.

use super::Variant;
use super::small_float::Microfloat;
use crate::emulator::engine::lanes::{Operation, Subnormals, Type, plain_ternary, ternary};
use crate::emulator::meanings::halves::{bf16_to_f32, f16_to_f32, f32_to_bf16, round_to_odd};

/// Sums in double precision, so that the result is in effect rounded once.
#[inline(always)]
fn of_pairs(a: u32, b: u32, addend: f32, widen: impl Fn(u32) -> f32) -> f64 {
    let product = |shift: u32| f64::from(widen(a >> shift)) * f64::from(widen(b >> shift));
    product(0) + product(16) + f64::from(addend)
}

pub fn operation(name: &str, variant: Variant) -> Option<Operation> {
    let halves = [Type::F16Pair, Type::F16Pair];
    let operation = match name {
        "dot2_f32_f16" => ternary(|a, b, c| of_pairs(a, b, c, f16_to_f32) as f32).reading(&halves),
        "dot2_f16_f16" => plain_ternary(|a, b, c| round_to_odd(of_pairs(a, b, c, f16_to_f32)))
            .narrowed()
            .reading(&halves),
        "dot2_f32_bf16" => plain_ternary(|a, b, c| of_pairs(a, b, c, bf16_to_f32) as f32)
            .reading(&[Type::Bf16Pair; 2]),
        "dot2_bf16_bf16" => plain_ternary(|a, b, c| {
            f32_to_bf16(round_to_odd(of_pairs(a, b, bf16_to_f32(c), bf16_to_f32)))
        })
        .narrowed()
        .reading(&[Type::Bf16Pair; 2]),
        "dot2_i32_i16" => integers(16, [true; 2], true, variant.clamp),
        "dot2_u32_u16" => integers(16, [false; 2], false, variant.clamp),
        "dot4_i32_i8" => integers(8, [true; 2], true, variant.clamp),
        "dot4_u32_u8" => integers(8, [false; 2], false, variant.clamp),
        "dot4_i32_iu8" => integers(8, variant.signed, true, variant.clamp),
        "dot8_i32_i4" => integers(4, [true; 2], true, variant.clamp),
        "dot8_u32_u4" => integers(4, [false; 2], false, variant.clamp),
        "dot8_i32_iu4" => integers(4, variant.signed, true, variant.clamp),
        _ => {
            let (first, second) = name.strip_prefix("dot4_f32_")?.split_once('_')?;
            let first = Microfloat::named(first, variant.isa)?;
            let second = Microfloat::named(second, variant.isa)?;
            plain_ternary(move |a: u32, b: u32, addend: f32| {
                let product = |shift: u32| first.to_f32(a >> shift) * second.to_f32(b >> shift);
                let products = [0, 8, 16, 24].map(|shift| f64::from(product(shift)));
                (products.iter().sum::<f64>() + f64::from(addend)) as f32
            })
        }
    };
    Some(operation.with(Subnormals::Kept))
}

fn integers(bits: u32, signed: [bool; 2], signed_sum: bool, clamp: bool) -> Operation {
    let element = move |word: u32, shift: u32, signed: bool| {
        let at_top = word << shift;
        if signed {
            i64::from(at_top as i32 >> (32 - bits))
        } else {
            i64::from(at_top >> (32 - bits))
        }
    };
    let (lowest, highest) = match (clamp, signed_sum) {
        (false, _) => (i64::MIN, i64::MAX),
        (true, true) => (i32::MIN.into(), i32::MAX.into()),
        (true, false) => (0, u32::MAX.into()),
    };
    plain_ternary(move |a: u32, b: u32, addend: u32| {
        let mut sum = if signed_sum {
            i64::from(addend as i32)
        } else {
            i64::from(addend)
        };
        for shift in (0..32).step_by(bits as usize) {
            sum += element(a, shift, signed[0]) * element(b, shift, signed[1]);
        }
        sum.clamp(lowest, highest) as u32
    })
    .saturating()
}
