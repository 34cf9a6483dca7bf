//! Vector integer and bit operations.

use super::scalar::{leading_sign_bits, position_or_none};
use crate::emulator::engine::lanes::{
    LaneInput, LaneOutput, Operation, Type, binary, plain_binary, plain_ternary, plain_unary,
    ternary, unary,
};
use crate::emulator::meanings::integer::{
    add_with_carry, and, funnel, high_product, i24, or, shift_pair_left, signed_high_product,
    subtract_with_borrow, u24, xor,
};

#[inline(always)]
fn low_bits(count: u32) -> u32 {
    (1u32 << (count & 31)).wrapping_sub(1)
}

pub fn operation(name: &str, clamp: bool) -> Option<Operation> {
    let word = |name| match clamp {
        true => saturating(name).map(Operation::saturating),
        false => None,
    };
    let word = |name| word(name).or_else(|| arithmetic(name).or_else(|| bitwise(name)));
    let (stem, kind) = name.rsplit_once('_')?;
    let widened;
    let operation = match (stem, kind) {
        ("mad_u32", "u16") => return Some(word("mad_u32_u24")?.reading(&[Type::U16; 2])),
        ("mad_i32", "i16") => return Some(word("mad_i32_i24")?.reading(&[Type::I16; 2])),
        ("sad", "u16") => return word(name),
        ("sat_pk_u8", "i16") => {
            let byte_pair = plain_unary(|a: u32| {
                let saturated = |half: u32| (half as i16).clamp(0, 255) as u32;
                saturated(a) | saturated(a >> 16) << 8
            });
            return Some(byte_pair.giving(Type::U16));
        }
        ("ashr_pk_i8" | "ashr_pk_u8", _) => {
            let lowest = if stem.ends_with("i8") { -128 } else { 0 };
            let byte_pair = plain_ternary(move |a: i32, b: i32, count: u32| {
                let byte = |value: i32| (value >> (count & 31)).clamp(lowest, lowest + 255) as u8;
                u32::from_le_bytes([byte(a), byte(b), 0, 0])
            });
            return Some(byte_pair.giving(Type::U16));
        }
        ("mad" | "mad_legacy", "u16") => word("mad_u32_u24")?,
        ("mad" | "mad_legacy", "i16") => word("mad_i32_i24")?,
        ("lshlrev", "b16") => binary(|count: u32, a: u32| a << (count & 15)),
        ("lshrrev", "b16") => binary(|count: u32, a: u32| a >> (count & 15)),
        ("ashrrev", "i16") => binary(|count: u32, a: i32| a >> (count & 15)),
        (_, "u16" | "i16" | "b16") => {
            widened = format!("{stem}_{}32", &kind[..1]);
            word(&widened)?
        }
        _ => return word(name),
    };
    Some(operation.narrowed())
}

/// The forms that the clamp bit selects.
fn saturating(name: &str) -> Option<Operation> {
    Some(match name {
        "add_u32" => binary(u32::saturating_add),
        "sub_u32" => binary(u32::saturating_sub),
        "subrev_u32" => plain_binary(|a: u32, b: u32| b.saturating_sub(a)),
        "add_i32" => plain_binary(i32::saturating_add),
        "sub_i32" => plain_binary(i32::saturating_sub),
        "add_co_u32" => plain_binary(|a: u32, b: u32| (a.saturating_add(b), b > !a)),
        "sub_co_u32" => plain_binary(|a: u32, b: u32| (a.saturating_sub(b), b > a)),
        "subrev_co_u32" => plain_binary(|a: u32, b: u32| (b.saturating_sub(a), a > b)),
        "mul_u32_u24" => plain_binary(|a: u32, b: u32| u24(a).saturating_mul(u24(b))),
        "mul_i32_i24" => plain_binary(|a: i32, b: i32| i24(a).saturating_mul(i24(b))),
        "mad_u32_u24" => {
            plain_ternary(|a: u32, b: u32, c: u32| u24(a).saturating_mul(u24(b)).saturating_add(c))
        }
        "mad_i32_i24" => plain_ternary(|a: i32, b: i32, c: i32| {
            let sum = i64::from(i24(a)) * i64::from(i24(b)) + i64::from(c);
            sum.clamp(i32::MIN.into(), i32::MAX.into()) as i32
        }),
        _ => return None,
    })
}

fn arithmetic(name: &str) -> Option<Operation> {
    let add = || binary(u32::wrapping_add);
    let subtract = || binary(u32::wrapping_sub);
    let signed = |operation: Operation| operation.reading(&[Type::I32; 2]).giving(Type::I32);
    Some(match name {
        "add_u32" => add(),
        "add_i32" => signed(add()),
        "sub_u32" => subtract(),
        "sub_i32" => signed(subtract()),
        "subrev_u32" => binary(|a: u32, b: u32| b.wrapping_sub(a)),
        "add_co_u32" => binary(|a, b| add_with_carry(a, b, false)),
        "sub_co_u32" => binary(|a, b| subtract_with_borrow(a, b, false)),
        "subrev_co_u32" => binary(|a, b| subtract_with_borrow(b, a, false)),
        "addc_co_u32" | "add_co_ci_u32" => ternary(add_with_carry),
        "subb_co_u32" | "sub_co_ci_u32" => ternary(subtract_with_borrow),
        "subbrev_co_u32" | "subrev_co_ci_u32" => {
            ternary(|a, b, borrow| subtract_with_borrow(b, a, borrow))
        }
        "add3_u32" => ternary(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "xad_u32" => ternary(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "lshl_add_u32" => ternary(|a: u32, count: u32, c: u32| (a << (count & 31)).wrapping_add(c)),
        "lshl_add_u64" => ternary(|a: u64, count: u32, c: u64| (a << (count & 7)).wrapping_add(c)),
        "add_lshl_u32" => ternary(|a: u32, b: u32, count: u32| a.wrapping_add(b) << (count & 31)),

        "mul_lo_u32" | "mul_lo_i32" => binary(u32::wrapping_mul),
        "mul_hi_u32" => binary(high_product),
        "mul_hi_i32" => binary(signed_high_product),
        "mul_u32_u24" => binary(|a: u32, b: u32| u24(a).wrapping_mul(u24(b))),
        "mul_i32_i24" => binary(|a: i32, b: i32| i24(a).wrapping_mul(i24(b))),
        "mul_hi_u32_u24" => {
            plain_binary(|a: u32, b: u32| ((u64::from(u24(a)) * u64::from(u24(b))) >> 32) as u32)
        }
        "mul_hi_i32_i24" => {
            plain_binary(|a: i32, b: i32| ((i64::from(i24(a)) * i64::from(i24(b))) >> 32) as i32)
        }
        "mad_u32_u24" => {
            ternary(|a: u32, b: u32, c: u32| u24(a).wrapping_mul(u24(b)).wrapping_add(c))
        }
        "mad_i32_i24" => {
            ternary(|a: i32, b: i32, c: i32| i24(a).wrapping_mul(i24(b)).wrapping_add(c))
        }
        "mad_u64_u32" | "mad_co_u64_u32" => ternary(|a: u32, b: u32, c: u64| {
            let sum = (u64::from(a) * u64::from(b)).wrapping_add(c);
            (sum, sum < c)
        }),
        // The mask takes bit 64 of the exact sum, which is its sign.
        "mad_i64_i32" | "mad_co_i64_i32" => ternary(|a: i32, b: i32, c: i64| {
            let product = i64::from(a) * i64::from(b);
            (product.wrapping_add(c), c < -product)
        }),

        "sad_u8" => plain_ternary(|a, b, c| byte_differences(a, b, false).wrapping_add(c)),
        "msad_u8" => plain_ternary(|a, b, c| byte_differences(a, b, true).wrapping_add(c)),
        "sad_hi_u8" => {
            plain_ternary(|a, b, c| (byte_differences(a, b, false) << 16).wrapping_add(c))
        }
        "sad_u16" => plain_ternary(|a: u32, b: u32, c: u32| {
            c.wrapping_add((a & 0xffff).abs_diff(b & 0xffff) + (a >> 16).abs_diff(b >> 16))
        }),
        "sad_u32" => plain_ternary(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        "qsad_pk_u16_u8" => plain_ternary(|a, b, c| sliding_differences(a, b, c, false)),
        "mqsad_pk_u16_u8" => plain_ternary(|a, b, c| sliding_differences(a, b, c, true)),
        "lerp_u8" => plain_ternary(|a: u32, b: u32, round: u32| {
            let byte = |word: u32, index: usize| word >> (8 * index) & 0xff;
            let mean = |index| (byte(a, index) + byte(b, index) + (byte(round, index) & 1)) / 2;
            u32::from_le_bytes(std::array::from_fn(|index| mean(index) as u8))
        }),
        _ => match name.rsplit_once('_')? {
            (stem, "u32") => ordering::<u32>(stem)?,
            (stem, "i32") => ordering::<i32>(stem)?,
            _ => return None,
        },
    })
}

fn ordering<T: LaneInput + LaneOutput + Ord>(stem: &str) -> Option<Operation> {
    Some(match stem {
        "min" => binary(T::min),
        "max" => binary(T::max),
        "min3" => ternary(|a: T, b: T, c: T| a.min(b).min(c)),
        "max3" => ternary(|a: T, b: T, c: T| a.max(b).max(c)),
        "med3" => ternary(|a: T, b: T, c: T| a.min(b).max(a.max(b).min(c))),
        "minmax" => plain_ternary(|a: T, b: T, c: T| a.min(b).max(c)),
        "maxmin" => plain_ternary(|a: T, b: T, c: T| a.max(b).min(c)),
        _ => return None,
    })
}

/// If `masked`, bytes whose reference is 0 are left out.
fn byte_differences(bytes: u32, reference: u32, masked: bool) -> u32 {
    let pairs = bytes.to_le_bytes().into_iter().zip(reference.to_le_bytes());
    let counted = pairs.filter(|&(_, reference)| !masked || reference != 0);
    counted.map(|(a, b)| u32::from(a.abs_diff(b))).sum()
}

fn sliding_differences(bytes: u64, reference: u32, sums: u64, masked: bool) -> u64 {
    (0..4).fold(0, |packed, index| {
        let difference = byte_differences((bytes >> (8 * index)) as u32, reference, masked);
        let sum = ((sums >> (16 * index)) as u16).wrapping_add(difference as u16);
        packed | u64::from(sum) << (16 * index)
    })
}

fn bitwise(name: &str) -> Option<Operation> {
    Some(match name {
        "mov_b32" => unary(|a: u32| a),
        "mov_b64" => unary(|a: u64| a),
        "cndmask_b32" => ternary(|a: u32, b: u32, second: bool| if second { b } else { a }),
        "not_b32" => unary(|a: u32| !a),
        "and_b32" => binary(and),
        "or_b32" => binary(or),
        "xor_b32" => binary(xor),
        "xnor_b32" => binary(|a: u32, b: u32| !(a ^ b)),
        "or3_b32" => ternary(|a: u32, b: u32, c: u32| a | b | c),
        "xor3_b32" => ternary(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "and_or_b32" => ternary(|a: u32, b: u32, c: u32| a & b | c),
        "lshl_or_b32" => ternary(|a: u32, count: u32, c: u32| a << (count & 31) | c),

        "lshlrev_b32" => binary(|count: u32, a: u32| a << (count & 31)),
        "lshrrev_b32" => binary(|count: u32, a: u32| a >> (count & 31)),
        "ashrrev_i32" => binary(|count: u32, a: i32| a >> (count & 31)),
        "lshlrev_b64" => binary(|count: u32, a| shift_pair_left(a, count & 63)),
        "lshrrev_b64" => binary(|count: u32, a: u64| a >> (count & 63)),
        "ashrrev_i64" => binary(|count: u32, a: i64| a >> (count & 63)),
        // The count is typed as a half because true 16-bit code may name one.
        "alignbit_b32" => ternary(|high, low, count: u32| funnel(high, low, count & 31))
            .reading(&[Type::U32, Type::U32, Type::U16]),
        "alignbyte_b32" => plain_ternary(|high, low, count: u32| funnel(high, low, count % 4 * 8))
            .reading(&[Type::U32, Type::U32, Type::U16]),

        "bfe_u32" => ternary(|a: u32, start: u32, width: u32| a >> (start & 31) & low_bits(width)),
        "bfe_i32" => ternary(|a: i32, start: u32, width: u32| {
            let unused = width.wrapping_neg() & 31;
            let field = a >> (start & 31) << unused >> unused;
            if unused == 0 { 0 } else { field }
        }),
        "bfi_b32" => ternary(|mask: u32, a: u32, b: u32| mask & a | !mask & b),
        "bfm_b32" => plain_binary(|width: u32, start: u32| low_bits(width) << (start & 31)),
        "bfrev_b32" => unary(u32::reverse_bits),
        "bcnt_u32_b32" => binary(|a: u32, b: u32| a.count_ones().wrapping_add(b)),
        "ffbh_u32" | "clz_i32_u32" => plain_unary(|a: u32| position_or_none(a.leading_zeros(), 32)),
        "ffbl_b32" | "ctz_i32_b32" => {
            plain_unary(|a: u32| position_or_none(a.trailing_zeros(), 32))
        }
        "ffbh_i32" | "cls_i32" => plain_unary(|a: u32| leading_sign_bits(u64::from(a) << 32, 32)),
        // The translator gives these two the lane's number as a third source.
        "mbcnt_lo_u32_b32" => ternary(|mask: u32, addend: u32, lane: u32| {
            let below = if lane < 32 { low_bits(lane) } else { !0 };
            (mask & below).count_ones().wrapping_add(addend)
        }),
        "mbcnt_hi_u32_b32" => ternary(|mask: u32, addend: u32, lane: u32| {
            let below = if lane < 32 { 0 } else { low_bits(lane) };
            (mask & below).count_ones().wrapping_add(addend)
        }),
        "prng_b32" => plain_unary(next_random),
        "perm_b32" => ternary(permute_bytes),
        _ => return None,
    })
}

/// One step of a linear-feedback shift register.
pub fn next_random(state: u32) -> u32 {
    state << 1 ^ if state >> 31 == 0 { 0 } else { 197 }
}

#[inline(always)]
fn permute_bytes(high: u32, low: u32, selectors: u32) -> u32 {
    let mut result = 0;
    for shift in [0, 8, 16, 24] {
        let selector = selectors >> shift & 0xff;
        let byte = (if selector & 4 == 0 { low } else { high }) >> (8 * (selector & 3));
        let sign = (if selector & 2 == 0 { low } else { high }) >> (15 + 16 * (selector & 1));
        let picked = match selector {
            0..8 => byte,
            8..12 => (sign & 1).wrapping_neg(),
            12 => 0,
            _ => !0,
        };
        result |= (picked & 0xff) << shift;
    }
    result
}
