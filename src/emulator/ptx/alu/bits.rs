//! Logic, shifts, bit fields and the permutation of bytes.

use super::integer::Words;
use super::values::{Value, low_bits, refuse, require};
use crate::emulator::engine::lanes::{Operation, binary, ternary, unary};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::sgpr;
use crate::emulator::meanings::integer::{and, by_truth_table, funnel, or, shift_pair_left, xor};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::types::Ty;

/// `and`, `or` or `xor`, on lane masks.
pub type Connective = fn(u32, u32) -> u32;
pub const CONNECTIVES: [(&str, Connective); 3] = [("and", and), ("or", or), ("xor", xor)];

pub fn connect(cx: &mut Lowering, connective: Connective, a: u8, b: u8) -> u8 {
    cx.combine_masks([a, b, b], move |a, b, _| connective(a, b))
}

pub fn logic(cx: &mut Lowering, ty: Ty) -> Lowered {
    require(ty, &[Ty::Pred, Ty::B16, Ty::B32, Ty::B64])?;
    match cx.name {
        "lop3" => by_table(cx),
        _ if ty == Ty::Pred => on_predicates(cx),
        "cnot" => cx.apply_rarely(ty, &[ty], |[a, ..]| (a == 0).into()),
        "not" => {
            let [a] = cx.values([ty])?;
            let ones = cx.splat(u64::MAX, ty.words());
            cx.finish(ty, bitwise("xor", ty), &[a.row, ones])
        }
        name => cx.apply(ty, &[ty; 2], bitwise(name, ty)),
    }
}

fn bitwise(name: &str, ty: Ty) -> Operation {
    fn on_words(function: impl Fn(u32, u32) -> u32 + 'static) -> Operation {
        binary(move |a: Words, b: Words| Words {
            low: function(a.low, b.low),
            high: function(a.high, b.high),
        })
    }
    match (name, ty.words()) {
        ("and", 1) => binary(and),
        ("or", 1) => binary(or),
        (_, 1) => binary(xor),
        ("and", _) => on_words(and),
        ("or", _) => on_words(or),
        _ => on_words(xor),
    }
}

fn on_predicates(cx: &mut Lowering) -> Lowered {
    let result = match CONNECTIVES.iter().find(|(name, _)| *name == cx.name) {
        Some(&(_, connective)) => {
            let [_, a, b] = cx.operands()?;
            let (a, b) = (cx.predicate(a)?, cx.predicate(b)?);
            connect(cx, connective, a, b)
        }
        None => {
            let [_, a] = cx.operands()?;
            let a = cx.predicate(a)?;
            connect(cx, xor, a, sgpr::EXEC)
        }
    };
    cx.write_predicate(&cx.instruction.operands[0], result)
}

fn by_table(cx: &mut Lowering) -> Lowered {
    let connective = cx.choose(&CONNECTIVES[..2]);
    let inputs = cx.inputs(4 + usize::from(connective.is_some()))?;
    let mut sources = [0; 3];
    for (source, input) in sources.iter_mut().zip(inputs) {
        *source = cx.source(input, Ty::B32)?;
    }
    let table = cx.immediate(&inputs[3])? as u8;
    let result = cx.step(by_truth_table(table), &sources);
    let [word, flag] = cx.instruction.operands[0].sides();
    if let Some(connective) = connective {
        let (_, is_set) = cx.step_with_masks(unary(|word: u32| word != 0), &[result], sgpr::ZERO);
        let other = cx.predicate(&inputs[4])?;
        let mask = connect(cx, connective, is_set, other);
        cx.write_predicate(flag, mask)?;
    }
    cx.write(word, Ty::B32, result)
}

/// A count beyond the value's size shifts everything out.
pub fn shift(cx: &mut Lowering, ty: Ty) -> Lowered {
    if cx.name == "shf" {
        return funnel_shift(cx);
    }
    if ty.is_float() || !matches!(ty.bits(), 16 | 32 | 64) {
        return refuse(ty);
    }
    let [_, value, count] = cx.operands()?;
    let value = cx.value(value, ty)?;
    let is_left = cx.name == "shl";
    let value = if is_left {
        value.row
    } else {
        cx.extended(value)
    };
    let (operation, count) = match (ty.words(), cx.constant(count, Ty::U32)) {
        (words, Some(count @ ..32)) if is_left => {
            (left_by_constant(words, count as u32), row::ZERO)
        }
        _ => (by_register(ty, is_left), cx.source(count, Ty::U32)?),
    };
    cx.finish(ty, operation, &[value, count])
}

/// The commonest shift, which scales an index.
fn left_by_constant(words: u16, count: u32) -> Operation {
    match words {
        1 => unary(move |a: u32| a << count),
        _ => unary(move |a: Words| Words {
            low: a.low << count,
            high: a.high << count | a.low >> 1 >> (31 - count),
        }),
    }
}

fn by_register(ty: Ty, is_left: bool) -> Operation {
    match (ty.words(), is_left, ty.is_signed()) {
        (1, true, _) => binary(u32::unbounded_shl),
        (1, false, false) => binary(u32::unbounded_shr),
        (1, false, true) => binary(|a: i32, count: u32| a >> count.min(31)),
        (_, true, _) => binary(shift_pair_left),
        (_, false, false) => binary(u64::unbounded_shr),
        (_, false, true) => binary(|a: i64, count: u32| a >> count.min(63)),
    }
}

/// Takes `.clamp` or `.wrap`, and gives the bits of a count that matter.
pub fn count_mask(cx: &mut Lowering) -> Lowered<u32> {
    let mask = cx.choose(&[("clamp", u32::MAX), ("wrap", 31)]);
    mask.map_or_else(|| malformed("needs `.clamp` or `.wrap`"), Ok)
}

fn funnel_shift(cx: &mut Lowering) -> Lowered {
    let Some(is_left) = cx.choose(&[("l", true), ("r", false)]) else {
        return malformed("needs `.l` or `.r`");
    };
    let mask = count_mask(cx)?;
    let operation = ternary(move |low: u32, high: u32, count: u32| {
        let count = (count & mask).min(32);
        let right = if is_left { 32 - count } else { count };
        if right == 32 {
            high
        } else {
            funnel(high, low, right & 31)
        }
    });
    cx.apply(Ty::B32, &[Ty::B32; 3], operation)
}

pub fn count(cx: &mut Lowering, ty: Ty) -> Lowered {
    use Ty::{B32, B64, S32, S64, U32, U64};
    match (cx.name, ty) {
        ("popc", B32) => cx.apply(U32, &[ty], unary(u32::count_ones)),
        ("clz", B32) => cx.apply(U32, &[ty], unary(u32::leading_zeros)),
        ("brev", B32) => cx.apply(ty, &[ty], unary(u32::reverse_bits)),
        ("popc", B64) => cx.apply_rarely(U32, &[ty], |[a, ..]| a.count_ones().into()),
        ("clz", B64) => cx.apply_rarely(U32, &[ty], |[a, ..]| (a as u64).leading_zeros().into()),
        ("brev", B64) => cx.apply_rarely(ty, &[ty], |[a, ..]| (a as u64).reverse_bits().into()),
        ("bfind", U32 | S32 | U64 | S64) => {
            let top = cx.accept("shiftamt").then_some(ty.bits() - 1);
            cx.apply_rarely(U32, &[ty], move |[a, ..]| match a.max(!a).checked_ilog2() {
                Some(bit) => top.map_or(bit, |top| top - bit).into(),
                None => -1,
            })
        }
        ("fns", B32) => cx.apply_rarely(ty, &[ty, U32, S32], nth_set_bit),
        _ => refuse(ty),
    }
}

/// Counts from `base`, downward for a negative offset.
fn nth_set_bit([mask, base, offset]: [i128; 3]) -> i128 {
    let is_set = |bit: &i128| mask >> bit & 1 != 0;
    let skipped = (offset.unsigned_abs() as usize).saturating_sub(1);
    let found = match offset {
        _ if base >= 32 => None,
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base).rev().filter(is_set).nth(skipped),
    };
    found.unwrap_or(-1)
}

/// Of a position or a length, the instructions on 32 bits use the low byte, and those on 64 bits all.
pub fn field(cx: &mut Lowering, ty: Ty) -> Lowered {
    use Ty::{B32, B64, S32, S64, U32, U64};
    match (cx.name, ty) {
        ("bfe", U32 | S32) => {
            let is_signed = ty.is_signed();
            let operation = ternary(move |a: u32, start: u32, length: u32| {
                let (start, length) = (start & 0xff, length & 0xff);
                let last = (start + length).wrapping_sub(1).min(31);
                let fill = (a >> last & u32::from(is_signed & (length != 0))).wrapping_neg();
                let above = u32::MAX.unbounded_shl(length.min(32_u32.saturating_sub(start)));
                a.unbounded_shr(start) & !above | fill & above
            });
            cx.apply(ty, &[ty, U32, U32], operation)
        }
        ("bfe", U64 | S64) => {
            cx.apply_rarely(
                ty,
                &[ty, U32, U32],
                move |[a, start, length]| match length {
                    0 => 0,
                    _ => low_bits(a >> start.min(64), length.min(64) as u32, ty == S64),
                },
            )
        }
        ("bfi", B32 | B64) => insert(cx, ty),
        ("szext", U32 | S32) => {
            let mask = count_mask(cx)?;
            cx.apply_rarely(ty, &[ty, U32], move |[a, length, _]| {
                match length as u32 & mask {
                    0 => 0,
                    length => low_bits(a, length.min(32), ty == S32),
                }
            })
        }
        ("bmsk", B32) => {
            let mask = count_mask(cx)?;
            cx.apply(ty, &[U32; 2], ones(mask))
        }
        _ => refuse(ty),
    }
}

/// A run of ones, from the bits of its start and its length that `mask` has.
fn ones(mask: u32) -> Operation {
    binary(move |start: u32, length: u32| {
        (!u32::MAX.unbounded_shl(length & mask)).unbounded_shl(start & mask)
    })
}

fn insert(cx: &mut Lowering, ty: Ty) -> Lowered {
    let [field, base, start, length] = cx.values([ty, ty, Ty::U32, Ty::U32])?;
    if ty == Ty::B32 {
        let mask = cx.step(ones(0xff), &[start.row, length.row]);
        let moved = binary(|field: u32, start: u32| field.unbounded_shl(start & 0xff));
        let moved = cx.step(moved, &[field.row, start.row]);
        return cx.finish(ty, by_truth_table(0xca), &[mask, moved, base.row]);
    }
    let changed = cx.rarely(ty, &[field, base, start], |[field, base, start]| {
        field << start.min(64) ^ base
    });
    let changed = cx.rarely(
        ty,
        &[Value::new(changed, ty), start, length],
        |[changed, start, length]| changed & ((1 << length.min(64)) - 1) << start.min(64),
    );
    cx.finish(ty, bitwise("xor", ty), &[changed, base.row])
}

pub fn permute(cx: &mut Lowering, ty: Ty) -> Lowered {
    /// The selectors that a mode makes of each value of the low two bits.
    const MODES: [(&str, [u16; 4]); 6] = [
        ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
        ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
        ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
        ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
        ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
        ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
    ];
    require(ty, &[Ty::B32])?;
    let [a, b, selectors] = cx.values([ty; 3])?;
    let selectors = match cx.choose(&MODES) {
        Some(mode) => cx.rarely(ty, &[selectors], move |[c, ..]| mode[c as usize & 3].into()),
        None => selectors.row,
    };
    let permuted = select_bytes(cx, [a.row, b.row, selectors]);
    cx.give(ty, permuted)
}

/// Each nibble of the third row names one of the eight bytes of the others. Its top bit asks for that byte's sign.
fn select_bytes(cx: &mut Lowering, sources: [RowId; 3]) -> RowId {
    let operation = ternary(
        #[inline(always)]
        |low: u32, high: u32, selectors: u32| {
            let mut result = 0;
            for index in 0..4 {
                let selector = selectors >> (4 * index);
                let byte = (if selector & 4 == 0 { low } else { high }) >> (8 * (selector & 3));
                let sign = (byte >> 7 & 1).wrapping_neg();
                result |= ((if selector & 8 == 0 { byte } else { sign }) & 0xff) << (8 * index);
            }
            result
        },
    );
    cx.step(operation, &sources)
}
