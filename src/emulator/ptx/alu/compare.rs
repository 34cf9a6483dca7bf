//! Comparisons and selections.

use super::bits::{CONNECTIVES, connect};
use super::float;
use super::half::{self, Format};
use super::integer::Words;
use super::values::{Value, refuse, require};
use crate::emulator::engine::instruction::Comparison;
use crate::emulator::engine::lanes::{binary, ternary};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::sgpr;
use crate::emulator::meanings::compare::{
    Condition, comparison, quick_comparison, wide_comparison,
};
use crate::emulator::meanings::integer::{or, xor};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::types::Ty;
use std::num::FpCategory;

/// As [`Condition::of_bits`] takes them.
const CONDITIONS: [(&str, usize); 18] = [
    ("eq", 2),
    ("ne", 5),
    ("lt", 1),
    ("le", 3),
    ("gt", 4),
    ("ge", 6),
    ("lo", 1),
    ("ls", 3),
    ("hi", 4),
    ("hs", 6),
    ("equ", 10),
    ("neu", 13),
    ("ltu", 9),
    ("leu", 11),
    ("gtu", 12),
    ("geu", 14),
    ("num", 7),
    ("nan", 8),
];

pub fn condition(cx: &mut Lowering) -> Lowered<Condition> {
    match cx.choose(&CONDITIONS) {
        Some(bits) => Ok(Condition::of_bits(bits)),
        None => malformed("needs a comparison, such as `.eq`"),
    }
}

/// The mask of the lanes in which it holds.
fn compare(
    cx: &mut Lowering,
    condition: Condition,
    sides: [Value; 2],
    flushes: bool,
) -> Lowered<u8> {
    let ty = sides[0].ty;
    let operation = match ty {
        Ty::F32 => quick_comparison::<f32>(condition, false),
        Ty::F64 => comparison::<f64>(condition),
        Ty::S16 | Ty::S32 => quick_comparison::<i32>(condition, true),
        Ty::U16 | Ty::U32 | Ty::B16 | Ty::B32 => quick_comparison::<u32>(condition, true),
        Ty::S64 => wide_comparison::<i64>(condition),
        Ty::U64 | Ty::B64 => wide_comparison::<u64>(condition),
        _ => return refuse(ty),
    };
    let rows = sides.map(|side| match flushes && ty == Ty::F32 {
        true => float::flush(cx, side.row),
        false => cx.extended(side),
    });
    Ok(cx.step_with_masks(operation, &rows, sgpr::ZERO).1)
}

/// The answers of `set` or `setp`. If `wants_second`, there are two: for each half of a pair, or else the answer and
/// its opposite.
fn answers(cx: &mut Lowering, ty: Ty, wants_second: bool) -> Lowered<Vec<u8>> {
    let (condition, connective, flushes) =
        (condition(cx)?, cx.choose(&CONNECTIVES), cx.accept("ftz"));
    let inputs = cx.inputs(2 + usize::from(connective.is_some()))?;
    let sides = [cx.value(&inputs[0], ty)?, cx.value(&inputs[1], ty)?];
    let mut answers = Vec::new();
    match Format::of(ty) {
        Some(format) => {
            for shift in (0..ty.bits()).step_by(16) {
                let widened = sides
                    .map(|it| Value::new(half::widen(cx, format, it.row, shift, flushes), Ty::F32));
                answers.push(compare(cx, condition, widened, false)?);
            }
        }
        None => answers.push(compare(cx, condition, sides, flushes)?),
    }
    if wants_second && answers.len() == 1 {
        answers.push(connect(cx, xor, answers[0], sgpr::EXEC));
    }
    if let Some(connective) = connective {
        let other = cx.predicate(&inputs[2])?;
        for answer in &mut answers {
            *answer = connect(cx, connective, *answer, other);
        }
    } else if ["eq", "ne", "equ", "neu"]
        .iter()
        .any(|name| cx.instruction.has(name))
    {
        cx.part.comparison = Some(Comparison::Equality);
    } else {
        cx.part.comparison = Some(Comparison::Order);
    }
    Ok(answers)
}

pub fn setp(cx: &mut Lowering, ty: Ty) -> Lowered {
    let first = cx.instruction.operands.first();
    let answers = answers(cx, ty, first.is_some_and(|it| it.sides()[0] != it))?;
    let mut results = cx.instruction.operands[0].sides().into_iter().zip(answers);
    results.try_for_each(|(predicate, answer)| cx.write_predicate(predicate, answer))
}

pub fn set(cx: &mut Lowering, result: Ty) -> Lowered {
    let truth = match (result, Format::of(result)) {
        (_, Some(format)) => format.narrow(1.0),
        (Ty::F32, _) => 1f32.to_bits(),
        (Ty::U16 | Ty::S16 | Ty::U32 | Ty::S32, _) => u32::MAX,
        _ => return refuse(result),
    };
    let ty = cx.ty()?;
    let spread = |cx: &mut Lowering, truth: u32, answer| {
        let truth = cx.splat(truth.into(), 1);
        selected(cx, Ty::B32, [truth, row::ZERO], answer)
    };
    let row = match answers(cx, ty, false)?[..] {
        [low, high] => {
            let halves = [
                spread(cx, truth & 0xffff, low),
                spread(cx, truth << 16, high),
            ];
            cx.step(binary(or), &halves)
        }
        ref answers => spread(cx, truth, answers[0]),
    };
    cx.give(result, row)
}

/// The first row in the lanes of the mask, and the second in the others.
fn selected(cx: &mut Lowering, ty: Ty, choices: [RowId; 2], mask: u8) -> RowId {
    let operation = match ty.words() {
        1 => ternary(|a: u32, b: u32, is_first: bool| if is_first { a } else { b }),
        _ => ternary(|a: Words, b: Words, is_first: bool| if is_first { a } else { b }),
    };
    cx.step_with_masks(operation, &choices, mask).0
}

pub fn select(cx: &mut Lowering, ty: Ty) -> Lowered {
    if !matches!(ty.bits(), 16 | 32 | 64) {
        return refuse(ty);
    }
    let [_, a, b, test] = cx.operands()?;
    let mask = if cx.name == "selp" {
        cx.predicate(test)?
    } else {
        let (tested, flushes) = (cx.ty()?, cx.accept("ftz"));
        require(tested, &[Ty::S32, Ty::F32])?;
        let sides = [cx.value(test, tested)?, Value::new(row::ZERO, tested)];
        compare(cx, Condition::of_bits(GREATER_OR_EQUAL), sides, flushes)?
    };
    let choices = [cx.source(a, ty)?, cx.source(b, ty)?];
    let row = selected(cx, ty, choices, mask);
    cx.give(ty, row)
}

const GREATER_OR_EQUAL: usize = 6;

/// Zero counts as normal.
pub fn testp(cx: &mut Lowering, ty: Ty) -> Lowered {
    use FpCategory::{Infinite, Nan, Normal, Subnormal, Zero};
    const TESTS: [(&str, &[FpCategory]); 6] = [
        ("finite", &[Zero, Subnormal, Normal]),
        ("infinite", &[Infinite]),
        ("number", &[Zero, Subnormal, Normal, Infinite]),
        ("notanumber", &[Nan]),
        ("normal", &[Zero, Normal]),
        ("subnormal", &[Subnormal]),
    ];
    require(ty, &[Ty::F32, Ty::F64])?;
    let Some(categories) = cx.choose(&TESTS) else {
        return malformed("needs a test, such as `.finite`");
    };
    let value = cx.values([ty])?;
    let passes = cx.rarely(Ty::S32, &value, move |[bits, ..]| {
        let category = match ty {
            Ty::F32 => f32::from_bits(bits as u32).classify(),
            _ => f64::from_bits(bits as u64).classify(),
        };
        i128::from(categories.contains(&category)) - 1
    });
    let sides = [passes, row::ZERO].map(|row| Value::new(row, Ty::S32));
    let mask = compare(cx, Condition::of_bits(GREATER_OR_EQUAL), sides, false)?;
    cx.write_predicate(&cx.instruction.operands[0], mask)
}
