//! Conversions. Those to an integer saturate and take NaN to 0, as Rust's `as` does.

use super::Variant;
use super::small_float::{Microfloat, saturated};
use crate::emulator::engine::lanes::{
    Operation, Subnormals, Type, binary, plain_binary, plain_ternary, plain_unary, unary,
};
use crate::emulator::meanings::float::truncated;
use crate::emulator::meanings::halves::{bf16_to_f32, f32_to_bf16, f32_to_f16};
use crate::emulator::meanings::integer::pack;
use crate::emulator::rounding::Rounding;

/// Unlike the other conversions, these take a NaN to the bound that has its sign.
fn floor(value: f32, addend: f64) -> i32 {
    let number = if value.is_nan() {
        f32::INFINITY.copysign(value)
    } else {
        value
    };
    (f64::from(number) + addend).floor() as i32
}

fn signed_norm(value: f32) -> i32 {
    (f64::from(value).clamp(-1.0, 1.0) * 32767.0).round_ties_even() as i32
}

fn unsigned_norm(value: f32) -> u32 {
    (f64::from(value).clamp(0.0, 1.0) * 65535.0).round_ties_even() as u32
}

/// `name` is what follows `v_cvt_`: the result's type, then the source's.
pub fn operation(name: &str, variant: Variant) -> Option<Operation> {
    let same = || unary(|a: f32| a);
    let from_u32 = || unary(|a: u32| a as f32);
    let from_i32 = || unary(|a: i32| a as f32);
    let byte = |index: u32| unary(move |a: u32| (a >> (8 * index) & 0xff) as i32 as f32).exact();
    let signed_norms =
        || plain_binary(|a: f32, b: f32| pack(signed_norm(a) as u32, signed_norm(b) as u32));
    let unsigned_norms = || plain_binary(|a: f32, b: f32| pack(unsigned_norm(a), unsigned_norm(b)));
    Some(match name {
        "f32_u32" => from_u32(),
        "f32_i32" => from_i32(),
        "f16_u16" => from_u32().narrowed().exact(),
        "f16_i16" => from_i32().narrowed().exact(),
        "f64_u32" => unary(|a: u32| f64::from(a)).exact(),
        "f64_i32" => unary(|a: i32| f64::from(a)).exact(),
        "f32_ubyte0" => byte(0),
        "f32_ubyte1" => byte(1),
        "f32_ubyte2" => byte(2),
        "f32_ubyte3" => byte(3),
        "off_f32_i4" => plain_unary(|a: i32| (a << 28 >> 28) as f32 / 16.0).exact(),

        "f16_f32" => same().giving(Type::F16).exact(),
        "f32_f16" => same().reading(&[Type::F16]).exact(),
        "f32_bf16" => unary(bf16_to_f32)
            .reading(&[Type::F16Bits])
            .with(Subnormals::Kept)
            .exact(),
        "f32_f64" => unary(|a: f64| a as f32),
        "f64_f32" => unary(|a: f32| f64::from(a)).exact(),

        "u32_f32" => unary(|a: f32| truncated(a.into(), 0.0, u32::MAX.into())),
        "i32_f32" => unary(|a: f32| truncated(a.into(), i32::MIN.into(), i32::MAX.into()) as i32),
        "u32_f64" => unary(|a: f64| truncated(a, 0.0, u32::MAX.into())),
        "i32_f64" => unary(|a: f64| truncated(a, i32::MIN.into(), i32::MAX.into()) as i32),
        "u16_f16" => plain_unary(|a: f32| u32::from(a as u16)).narrowed(),
        "i16_f16" => plain_unary(|a: f32| i32::from(a as i16)).narrowed(),
        "flr_i32_f32" | "floor_i32_f32" => plain_unary(|a: f32| floor(a, 0.0)),
        "rpi_i32_f32" | "nearest_i32_f32" => plain_unary(|a: f32| floor(a, 0.5)),
        "norm_i16_f16" => plain_unary(signed_norm).narrowed(),
        "norm_u16_f16" => plain_unary(unsigned_norm).narrowed(),
        "u32_u16" => plain_unary(|a: u32| a).reading(&[Type::U16]),
        "i32_i16" => plain_unary(|a: u32| a).reading(&[Type::I16]),

        "pkrtz_f16_f32" | "pk_rtz_f16_f32" => plain_binary(|a: f32, b: f32| {
            pack(
                Rounding::TowardZero.to_f16(a),
                Rounding::TowardZero.to_f16(b),
            )
        }),
        "pk_f16_f32" => {
            let largest = if variant.clamps_overflow {
                half::f16::MAX.to_f32()
            } else {
                f32::INFINITY
            };
            binary(
                #[inline(always)]
                move |a: f32, b: f32| {
                    pack(
                        f32_to_f16(saturated(a, largest)),
                        f32_to_f16(saturated(b, largest)),
                    )
                },
            )
        }
        "pk_bf16_f32" => binary(|a: f32, b: f32| pack(f32_to_bf16(a), f32_to_bf16(b))),
        "pknorm_i16_f32" | "pk_norm_i16_f32" => signed_norms(),
        "pknorm_u16_f32" | "pk_norm_u16_f32" => unsigned_norms(),
        "pknorm_i16_f16" | "pk_norm_i16_f16" => signed_norms().reading(&[Type::F16; 2]),
        "pknorm_u16_f16" | "pk_norm_u16_f16" => unsigned_norms().reading(&[Type::F16; 2]),
        "pk_u16_f32" => plain_binary(|a: f32, b: f32| pack((a as u16).into(), (b as u16).into())),
        "pk_i16_f32" => plain_binary(|a: f32, b: f32| pack(a as i16 as u32, b as i16 as u32)),
        "pk_u16_u32" => plain_binary(|a: u32, b: u32| pack(a.min(0xffff), b.min(0xffff))),
        "pk_i16_i32" => plain_binary(|a: u32, b: u32| {
            let short = |value: u32| (value as i32).clamp(-0x8000, 0x7fff) as u32;
            pack(short(a), short(b))
        }),
        "pk_u8_f32" => plain_ternary(move |value: f32, byte: u32, old: u32| {
            let shift = 8 * (byte & 3);
            old & !(0xff << shift) | u32::from(variant.rounding[0].to_whole(value) as u8) << shift
        }),
        _ => return eight_bit(name, variant),
    })
}

fn eight_bit(name: &str, variant: Variant) -> Option<Operation> {
    let format = |name| Microfloat::named(name, variant.isa);
    if let Some(source) = name.strip_prefix("f32_") {
        let format = format(source)?;
        return Some(plain_unary(move |a: u32| format.to_f32(a)).exact());
    }
    if let Some(source) = name.strip_prefix("pk_f32_") {
        let format = format(source)?;
        let widen = move |bits: u32| u64::from(format.to_f32(bits).to_bits());
        return Some(
            plain_unary(move |a: u32| widen(a) | widen(a >> 8) << 32).reading(&[Type::U16]),
        );
    }
    let format = format(name.strip_prefix("pk_")?.strip_suffix("_f32")?)?;
    let largest = if variant.clamps_overflow {
        format.largest_value()
    } else {
        f32::INFINITY
    };
    let narrow = move |value: f32| format.round(saturated(value, largest).into());
    let operation = plain_binary(move |a: f32, b: f32| narrow(a) | narrow(b) << 8);
    Some(operation.giving(Type::U16))
}
