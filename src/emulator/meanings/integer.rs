//! Products, carries, shifts and logic.

use crate::emulator::engine::lanes::{Operation, ternary};

#[inline(always)]
pub fn and(a: u32, b: u32) -> u32 {
    a & b
}

#[inline(always)]
pub fn or(a: u32, b: u32) -> u32 {
    a | b
}

#[inline(always)]
pub fn xor(a: u32, b: u32) -> u32 {
    a ^ b
}

#[inline(always)]
pub fn pack(low: u32, high: u32) -> u32 {
    low & 0xffff | high << 16
}

#[inline(always)]
pub fn u24(value: u32) -> u32 {
    value & 0xff_ffff
}

#[inline(always)]
pub fn i24(value: i32) -> i32 {
    value << 8 >> 8
}

#[inline(always)]
pub fn high_product(a: u32, b: u32) -> u32 {
    ((u64::from(a) * u64::from(b)) >> 32) as u32
}

#[inline(always)]
pub fn signed_high_product(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b)) >> 32) as i32
}

#[inline(always)]
pub fn add_with_carry(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let partial = a.wrapping_add(b);
    let sum = partial.wrapping_add(carry.into());
    (sum, (partial < a) | (sum < partial))
}

#[inline(always)]
pub fn subtract_with_borrow(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    let difference = a.wrapping_sub(b).wrapping_sub(borrow.into());
    (difference, (a < b) | (a == b) & borrow)
}

/// Gives 0 for a count of 64 or more.
///
/// Works on the two words apart, as they lie in registers. The compiler turns that into fewer vector instructions.
#[inline(always)]
pub fn shift_pair_left(a: u64, count: u32) -> u64 {
    let (low, high) = (a as u32, (a >> 32) as u32);
    let carried =
        low.unbounded_shr(32u32.wrapping_sub(count)) | low.unbounded_shl(count.wrapping_sub(32));
    u64::from(high.unbounded_shl(count) | carried) << 32 | u64::from(low.unbounded_shl(count))
}

/// The low word of the pair, shifted right by less than 32.
#[inline(always)]
pub fn funnel(high: u32, low: u32, count: u32) -> u32 {
    low >> count | high << 1 << (31 - count)
}

/// `table` has the result for each combination of three bits, of which the first source's counts 4.
pub fn by_truth_table(table: u8) -> Operation {
    let entries: [u32; 8] =
        std::array::from_fn(|entry| u32::from(table >> entry & 1).wrapping_neg());
    ternary(
        #[inline(always)]
        move |a: u32, b: u32, c: u32| {
            let pick = |by: u32, clear: u32, set: u32| !by & clear | by & set;
            let by_c = |first: usize| pick(c, entries[first], entries[first + 1]);
            pick(a, pick(b, by_c(0), by_c(2)), pick(b, by_c(4), by_c(6)))
        },
    )
}
