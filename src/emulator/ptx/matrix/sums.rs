//! How an H100's tensor cores add up products, for a column of 16 sums at a time.
//!
//! The products are exact. They and the addend are lined up at the greatest of their exponents, where that of a
//! product is the sum of its factors'. Each is cut off a fixed number of bits below it, toward zero. Their sum is
//! exact, and is then cut off to single precision or rounded to half precision.

#![allow(unsafe_code)]

use crate::emulator::meanings::halves::{bf16_to_f32, f16_to_f32, f32_to_f16, round_to_odd};
use crate::emulator::ptx::alu::canonical;
use crate::emulator::ptx::types::Ty;
use crate::emulator::real::Real;
use std::hint::black_box;

pub const HEIGHT: usize = 16;

/// The bits of an `f32`, or an integer, for each row.
pub type Column = [u32; HEIGHT];

/// The exponents that mark a zero, and an infinity or a NaN. Each outweighs any real one, and the second the first.
const OF_ZERO: i32 = -1000;
const OF_SPECIAL: i32 = 4000;

/// The terms are never lined up at an exponent below this.
const LEAST_ALIGNMENT: i32 = -133;

/// Numbers as the sums take them. An integer is all digits.
#[derive(Clone, Copy)]
pub struct Terms<const COUNT: usize> {
    /// Those of a float are an `f32` of a size below 2. An infinity has 1, and a NaN 1.5.
    pub digits: [u32; COUNT],
    pub exponents: [i32; COUNT],
}

#[inline(always)]
fn each<T: Copy + Default, const COUNT: usize>(value: impl Fn(usize) -> T) -> [T; COUNT] {
    let mut values = [T::default(); COUNT];
    for (index, place) in values.iter_mut().enumerate() {
        *place = value(index);
    }
    values
}

/// The elements that lie `shift` bits up in some words, each as an `f32` or an `i32`. Single bits stay in their words.
#[inline(always)]
pub fn widened<const COUNT: usize>(words: &[u32; COUNT], element: Ty, shift: u32) -> [u32; COUNT] {
    macro_rules! of_each {
        (|$bits:ident| $value:expr) => {
            each(
                #[inline(always)]
                |index| {
                    let $bits = words[index] >> shift;
                    $value
                },
            )
        };
    }
    let spare = 32 - element.bits().min(32);
    match element {
        Ty::F16 => of_each!(|bits| f16_to_f32(bits).to_bits()),
        Ty::Bf16 => of_each!(|bits| bf16_to_f32(bits).to_bits()),
        Ty::Tf32 => of_each!(|bits| bits & !0x1fff),
        Ty::E5m2 => of_each!(|bits| f16_to_f32(bits << 8).to_bits()),
        Ty::E4m3 => of_each!(|bits| {
            let value = 256.0 * f16_to_f32((bits & 0x80) << 8 | (bits & 0x7f) << 7);
            (if bits & 0x7f == 0x7f { f32::NAN } else { value }).to_bits()
        }),
        Ty::S8 | Ty::S4 => of_each!(|bits| ((bits << spare) as i32 >> spare) as u32),
        Ty::U8 | Ty::U4 => of_each!(|bits| bits << spare >> spare),
        _ => *words,
    }
}

impl<const COUNT: usize> Terms<COUNT> {
    pub const ZERO: Self = Self {
        digits: [0; COUNT],
        exponents: [OF_ZERO; COUNT],
    };

    /// Takes [`widened`] values. A number that is subnormal in `format` keeps that format's least exponent.
    #[inline(always)]
    pub fn of(values: &[u32; COUNT], format: Ty) -> Self {
        let mut terms = Self {
            digits: *values,
            ..Self::ZERO
        };
        let least = match format {
            Ty::F16 | Ty::E5m2 => -14,
            Ty::E4m3 => -6,
            Ty::F32 | Ty::Tf32 | Ty::Bf16 => -126,
            _ => return terms,
        };
        for (digits, exponent) in terms.digits.iter_mut().zip(&mut terms.exponents) {
            let value = f32::from_bits(*digits);
            let own = (value.exponent() - f32::BIAS).max(least);
            let special = if value.is_nan() { 1.5_f32 } else { 1.0 };
            let (scaled, own) = match value.is_finite() {
                true => (value * f32::power_of_two(1 - own.min(127)) * 0.5, own),
                false => (special.copysign(value), OF_SPECIAL),
            };
            (*digits, *exponent) = (scaled.to_bits(), if value == 0.0 { OF_ZERO } else { own });
        }
        terms
    }

    #[inline(always)]
    fn number(&self, index: usize) -> f32 {
        f32::from_bits(self.digits[index])
    }

    /// The infinity or the NaN that it stands for, or else some small number that is zero only if it is.
    fn roughly(&self, index: usize) -> f32 {
        match (self.exponents[index], self.number(index)) {
            (OF_SPECIAL, number) if number.abs() == 1.0 => f32::INFINITY * number,
            (OF_SPECIAL, _) => f32::NAN,
            (_, number) => number,
        }
    }
}

/// The factors of a column's products.
pub trait Factors: Copy {
    /// Each sum has four products for each.
    fn steps(&self) -> usize;

    fn at(&self, step: usize, place: usize) -> [Terms<HEIGHT>; 2];
}

/// Calls `visit` with each row's number and the factors of each of its products.
#[inline(always)]
fn each_product(factors: &impl Factors, mut visit: impl FnMut(usize, &[Terms<HEIGHT>; 2])) {
    for step in 0..factors.steps() {
        // Without this the compiler vectorises along the depth, which is three times slower.
        black_box(());
        for place in 0..4 {
            let pair = factors.at(step, place);
            for row in 0..HEIGHT {
                visit(row, &pair);
            }
        }
    }
}

/// `number` times 2 to the `power`, cut off toward zero. The number's size is below 4, and the power at most 25.
#[inline(always)]
fn cut(number: f32, power: i32) -> i32 {
    // SAFETY: digits are finite, and the product fits in 27 bits.
    unsafe { (number * f32::power_of_two(power.max(-64))).to_int_unchecked() }
}

/// Adds up to 16 products to each addend, or 32 if at most 24 bits are `kept` below the greatest exponent.
/// The result is [`widened`] from `result`.
#[inline(always)]
pub fn fused(factors: &impl Factors, addend: &Terms<HEIGHT>, kept: i32, result: Ty) -> Column {
    assert!(kept <= 25);
    let mut top = addend.exponents;
    each_product(
        factors,
        #[inline(always)]
        |row, [a, b]| top[row] = top[row].max(a.exponents[row] + b.exponents[row]),
    );
    let unit: [i32; HEIGHT] = each(|row| top[row].max(LEAST_ALIGNMENT) - kept);
    let mut products = [0_i32; HEIGHT];
    each_product(
        factors,
        #[inline(always)]
        |row, [a, b]| {
            let power = a.exponents[row] + b.exponents[row] - unit[row];
            products[row] = products[row].wrapping_add(cut(a.number(row) * b.number(row), power));
        },
    );
    let exact: [f64; HEIGHT] = each(
        #[inline(always)]
        |row| {
            let own = cut(addend.number(row), addend.exponents[row] - unit[row]);
            (f64::from(products[row]) + f64::from(own)) * f64::power_of_two(unit[row].min(512))
        },
    );
    // Adding 0 takes the sign off a result that has vanished.
    let mut sums: Column = match result {
        Ty::F16 => each(
            #[inline(always)]
            |row| (to_half(round_to_odd(exact[row])) + 0.0).to_bits(),
        ),
        _ => each(
            #[inline(always)]
            |row| (toward_zero(exact[row], kept.min(23)) + 0.0).to_bits(),
        ),
    };
    if top.iter().fold(0, |all, &top| top.max(all)) > OF_SPECIAL / 2 {
        sums = with_specials(*factors, *addend, sums);
    }
    sums
}

#[inline(always)]
pub fn to_half(value: f32) -> f32 {
    f16_to_f32(f32_to_f16(value))
}

/// Keeps so many bits of the fraction. What is too large for an `f32` even then is infinite.
#[inline(always)]
fn toward_zero(value: f64, bits: i32) -> f32 {
    let kept = f64::from_bits(value.to_bits() & u64::MAX << (f64::FRACTION_BITS - bits));
    // Only a subnormal number is rounded here.
    let nearest = kept as f32;
    let overshot = (f64::from(nearest).abs() > kept.abs()) & nearest.is_finite();
    f32::from_bits(nearest.to_bits() - u32::from(overshot))
}

#[cold]
fn with_specials(factors: impl Factors, addend: Terms<HEIGHT>, mut sums: Column) -> Column {
    let mut rough: [f32; HEIGHT] = each(|row| addend.roughly(row));
    each_product(&factors, |row, [a, b]| {
        rough[row] += a.roughly(row) * b.roughly(row)
    });
    for (sum, rough) in sums.iter_mut().zip(rough).filter(|it| !it.1.is_finite()) {
        *sum = canonical(rough).to_bits();
    }
    sums
}

/// Adds what `product` makes of each pair of integers.
#[inline(always)]
pub fn whole(
    factors: &impl Factors,
    addend: &Column,
    saturates: bool,
    product: impl Fn(u32, u32) -> u32,
) -> Column {
    let mut sums = [0_u32; HEIGHT];
    each_product(
        factors,
        #[inline(always)]
        |row, [a, b]| sums[row] = sums[row].wrapping_add(product(a.digits[row], b.digits[row])),
    );
    each(|row| match saturates {
        true => (sums[row] as i32).saturating_add(addend[row] as i32) as u32,
        false => sums[row].wrapping_add(addend[row]),
    })
}
