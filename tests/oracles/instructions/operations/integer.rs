//! Integer and bitwise operations.

use super::{Shape, Table, bytewise, compare, compare_holds, part};
use crate::inputs::low_bits;
use crate::instructions::state::signed;

pub(super) fn add_all(table: &mut Table) {
    bitwise(table);
    carries(table);
    for width in [16, 32, 64] {
        integers(table, 'i', width);
        integers(table, 'u', width);
    }
    sums_of_parts(table);
}

/// The position of the first bit, counted from the top, that differs from the sign; -1 if none.
pub fn leading_sign_bits(value: u64, width: u32) -> u64 {
    let value = signed(value, width);
    first_from_top((value ^ value >> 63) as u64, width)
}

pub fn first_from_top(value: u64, width: u32) -> u64 {
    value
        .checked_ilog2()
        .map_or(u64::MAX, |top| (width - 1 - top).into())
}

pub fn first_from_bottom(value: u64) -> u64 {
    if value == 0 {
        u64::MAX
    } else {
        value.trailing_zeros().into()
    }
}

fn permuted_byte(data: u64, selector: u64) -> u64 {
    match selector {
        0..=7 => data >> (selector * 8) & 0xff,
        8..=11 => (data >> ((selector - 8) * 16 + 15) & 1) * 0xff,
        12 => 0,
        _ => 0xff,
    }
}

fn bitwise(t: &mut Table) {
    t.bits("mov_b32", "w=w", |a, _, _| a);
    t.bits("mov_b16", "s=s", |a, _, _| a);
    t.bits("mov_b64", "l=l", |a, _, _| a);
    t.bits("not_b32", "w=w", |a, _, _| !a);
    t.bits("not_b16", "s=s", |a, _, _| !a);
    t.bits("and_b32", "w=ww", |a, b, _| a & b);
    t.bits("and_b16", "s=ss", |a, b, _| a & b);
    t.bits("or_b32", "w=ww", |a, b, _| a | b);
    t.bits("or_b16", "s=ss", |a, b, _| a | b);
    t.bits("xor_b32", "w=ww", |a, b, _| a ^ b);
    t.bits("xor_b16", "s=ss", |a, b, _| a ^ b);
    t.bits("xnor_b32", "w=ww", |a, b, _| !(a ^ b));
    t.bits("or3_b32", "w=www", |a, b, c| a | b | c);
    t.bits("xor3_b32", "w=www", |a, b, c| a ^ b ^ c);
    t.bits("and_or_b32", "w=www", |a, b, c| a & b | c);
    t.bits("add3_u32", "w=www", |a, b, c| a + b + c);
    t.bits("xad_u32", "w=www", |a, b, c| (a ^ b) + c);
    t.bits("lshl_or_b32", "w=www", |a, b, c| a << (b % 32) | c);
    t.bits("lshl_add_u32", "w=www", |a, b, c| (a << (b % 32)) + c);
    t.bits("add_lshl_u32", "w=www", |a, b, c| (a + b) << (c % 32));
    t.bits("lshlrev_b16", "s=ss", |a, b, _| b << (a % 16));
    t.bits("pk_lshlrev_b16", "S=SS", |a, b, _| b << (a % 16));
    t.bits("lshlrev_b32", "w=ww", |a, b, _| b << (a % 32));
    t.bits("lshlrev_b64", "l=wl", |a, b, _| b << (a % 64));
    t.bits("lshrrev_b16", "s=ss", |a, b, _| b >> (a % 16));
    t.bits("pk_lshrrev_b16", "S=SS", |a, b, _| b >> (a % 16));
    t.bits("lshrrev_b32", "w=ww", |a, b, _| b >> (a % 32));
    t.bits("lshrrev_b64", "l=wl", |a, b, _| b >> (a % 64));
    t.add("ashrrev_i16", "s=ss", |a, b, _| {
        (signed(b, 16) >> (a % 16)).into()
    });
    t.add("pk_ashrrev_i16", "S=SS", |a, b, _| {
        (signed(b, 16) >> (a % 16)).into()
    });
    t.add("ashrrev_i32", "w=ww", |a, b, _| {
        (signed(b, 32) >> (a % 32)).into()
    });
    t.add("ashrrev_i64", "l=wl", |a, b, _| {
        (b as i64 >> (a % 64)).into()
    });
    t.bits("bfi_b32", "w=www", |a, b, c| a & b | !a & c);
    t.bits("bfm_b32", "w=ww", |a, b, _| {
        low_bits(a as u32 % 32) << (b % 32)
    });
    t.bits("bfe_u32", "w=www", |a, b, c| {
        a >> (b % 32) & low_bits(c as u32 % 32)
    });
    t.add("bfe_i32", "w=www", |a, b, c| match c as u32 % 32 {
        0 => 0,
        width => signed((signed(a, 32) >> (b % 32)) as u64, width).into(),
    });
    t.bits("alignbit_b32", "w=www", |a, b, c| (a << 32 | b) >> (c % 32));
    t.bits("alignbyte_b32", "w=www", |a, b, c| {
        (a << 32 | b) >> (c % 4 * 8)
    });
    t.bits("perm_b32", "w=www", |a, b, c| {
        bytewise(|i| permuted_byte(a << 32 | b, part(c, i, 8)))
    });
    t.bits("bfrev_b32", "w=w", |a, _, _| a.reverse_bits() >> 32);
    t.bits("bcnt_u32_b32", "w=ww", |a, b, _| {
        u64::from(a.count_ones()) + b
    });
    t.bits("ffbh_u32", "w=w", |a, _, _| first_from_top(a, 32));
    t.bits("ffbh_i32", "w=w", |a, _, _| leading_sign_bits(a, 32));
    t.bits("ffbl_b32", "w=w", |a, _, _| first_from_bottom(a));
    t.bits("cndmask_b32", "w=ww", |a, b, c| if c == 1 { b } else { a })
        .shape(Shape::Select);
    t.bits("cndmask_b16", "s=ss", |a, b, c| if c == 1 { b } else { a })
        .shape(Shape::Select);
}

fn carries(t: &mut Table) {
    let add = |a: u64, b: u64, c: u64| i128::from(a + b + c);
    let subtract = |a: u64, b: u64, c: u64| i128::from(a) - i128::from(b + c);
    let reversed = move |a, b, c| subtract(b, a, c);
    t.add("add_co_u32", "w=ww", add)
        .shape(Shape::CarryOut)
        .saturating(false);
    t.add("sub_co_u32", "w=ww", subtract)
        .shape(Shape::CarryOut)
        .saturating(false);
    t.add("subrev_co_u32", "w=ww", reversed)
        .shape(Shape::CarryOut);
    t.add("addc_co_u32 add_co_ci_u32", "w=ww", add)
        .shape(Shape::CarryInOut);
    t.add("subb_co_u32 sub_co_ci_u32", "w=ww", subtract)
        .shape(Shape::CarryInOut);
    t.add("subbrev_co_u32 subrev_co_ci_u32", "w=ww", reversed)
        .shape(Shape::CarryInOut);
}

const INTEGER_COMPARES: [&str; 8] = ["f", "lt", "eq", "le", "gt", "ne", "ge", "t"];
fn integers(t: &mut Table, kind: char, width: u32) {
    let is_signed = kind == 'i';
    let extend = move |bits: u64, width: u32| -> i128 {
        if is_signed {
            signed(bits, width).into()
        } else {
            (bits & low_bits(width)).into()
        }
    };
    let x = ['s', 'w', 'l'][width as usize / 32];
    for (index, name) in INTEGER_COMPARES.iter().enumerate() {
        compare(
            t,
            &format!("{name}_{kind}{width}"),
            &format!("w={x}{x}"),
            move |a, b| compare_holds(index, extend(a, width).partial_cmp(&extend(b, width))),
        );
    }
    if width == 64 {
        let wide = move |a, b, c| extend(a, 32) * extend(b, 32) + extend(c, 64);
        t.add(&format!("mad_{kind}64_{kind}32"), "l=wwl", wide)
            .shape(Shape::WideMultiply);
        return;
    }
    type Formula = fn(i128, i128, i128) -> i128;
    let formulas: [(&str, usize, Formula); 12] = [
        ("add add_nc pk_add", 2, |a, b, _| a + b),
        ("sub sub_nc pk_sub", 2, |a, b, _| a - b),
        ("subrev subrev_nc", 2, |a, b, _| b - a),
        ("mad mad_legacy pk_mad", 3, |a, b, c| a * b + c),
        ("mul_lo pk_mul_lo", 2, |a, b, _| a * b),
        ("mul_hi", 2, |a, b, _| (a * b) >> 32),
        ("min pk_min", 2, |a, b, _| a.min(b)),
        ("max pk_max", 2, |a, b, _| a.max(b)),
        ("min3", 3, |a, b, c| a.min(b).min(c)),
        ("max3", 3, |a, b, c| a.max(b).max(c)),
        ("med3", 3, |a, b, c| a.min(b).max(a.max(b).min(c))),
        ("minmax", 3, |a, b, c| a.min(b).max(c)),
    ];
    let last: (&str, usize, Formula) = ("maxmin", 3, |a, b, c| a.max(b).min(c));
    for (index, (names, count, formula)) in formulas.into_iter().chain([last]).enumerate() {
        for name in names.split(' ') {
            let x = if name.starts_with("pk_") { 'S' } else { x };
            let signature = format!("{x}={}", x.to_string().repeat(count));
            let added = t.add(
                &format!("{name}_{kind}{width}"),
                &signature,
                move |a, b, c| formula(extend(a, width), extend(b, width), extend(c, width)),
            );
            if index < 4 {
                added.saturating(is_signed);
            }
        }
    }
    let narrow = if width == 16 { 16 } else { 24 };
    let product = move |a, b| extend(a, narrow) * extend(b, narrow);
    let suffix = format!("{kind}32_{kind}{narrow}");
    t.add(
        &format!("mad_{suffix}"),
        &format!("w={x}{x}w"),
        move |a, b, c| product(a, b) + extend(c, 32),
    );
    t.add(&format!("mul_{suffix}"), "w=ww", move |a, b, _| {
        product(a, b)
    });
    t.add(&format!("mul_hi_{suffix}"), "w=ww", move |a, b, _| {
        product(a, b) >> 32
    });
}

fn differences(a: u64, b: u64, width: u32) -> u64 {
    (0..32 / width)
        .map(|i| part(a, i, width).abs_diff(part(b, i, width)))
        .sum()
}

fn sums_of_parts(t: &mut Table) {
    t.bits("sad_u8", "w=www", |a, b, c| differences(a, b, 8) + c);
    t.bits("sad_hi_u8", "w=www", |a, b, c| {
        (differences(a, b, 8) << 16) + c
    });
    t.bits("sad_u16", "w=www", |a, b, c| differences(a, b, 16) + c);
    t.bits("sad_u32", "w=www", |a, b, c| differences(a, b, 32) + c);
    t.bits("msad_u8", "w=www", |a, b, c| {
        differences(
            a & bytewise(|i| if part(b, i, 8) == 0 { 0 } else { 0xff }),
            b,
            8,
        ) + c
    });
    t.bits("lerp_u8", "w=www", |a, b, c| {
        bytewise(|i| (part(a, i, 8) + part(b, i, 8) + part(c, i, 8) % 2) / 2)
    });
    for (count, width) in [(2, 16), (4, 8), (8, 4)] {
        let dot = move |a: u64, b: u64, c: u64| -> i128 {
            let product = |i| signed(part(a, i, width), width) * signed(part(b, i, width), width);
            ((0..count).map(product).sum::<i64>() + signed(c, 32)).into()
        };
        t.add(&format!("dot{count}_i32_i{width}"), "w=SSw", dot)
            .saturating(true);
        t.add(&format!("dot{count}c_i32_i{width}"), "w=SSw", dot)
            .shape(Shape::Accumulate);
        t.add(
            &format!("dot{count}_u32_u{width}"),
            "w=SSw",
            move |a, b, c| {
                ((0..count)
                    .map(|i| part(a, i, width) * part(b, i, width))
                    .sum::<u64>()
                    + c)
                    .into()
            },
        )
        .saturating(false);
    }
}
