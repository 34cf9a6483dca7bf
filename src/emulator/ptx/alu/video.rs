//! The video instructions, on parts of a word and on two or four parts at once.
//!
//! Recent processors lack them, so the assembler expands each. For those on one part its code departs from the manual,
//! in the ways that comments here point out. The GPU's results are followed.

use super::bits::count_mask;
use super::compare::condition;
use super::values::{Value, clamped, low_bits, require};
use crate::emulator::engine::row::row;
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::Ty;

/// Whether it is one of these instructions.
pub fn has(name: &str) -> bool {
    const STEMS: [&str; 7] = ["vadd", "vsub", "vabsdiff", "vmin", "vmax", "vset", "vavrg"];
    matches!(name, "vshl" | "vshr" | "vmad") || STEMS.contains(&name.trim_end_matches(['2', '4']))
}

/// An operand without its sign and its selector.
struct Written {
    bare: Operand,
    is_negated: bool,
    /// The size of the parts that it selects, or 32.
    bits: u32,
    /// Their numbers, from the lowest place up.
    parts: Vec<u32>,
}

impl Written {
    fn of(operand: &Operand) -> Lowered<Self> {
        let (bare, bits, digits) = match operand {
            Operand::Minus(inner) => {
                return Ok(Self {
                    is_negated: true,
                    ..Self::of(inner)?
                });
            }
            Operand::Selected(id, selector) => match selector.split_at_checked(1) {
                Some(("b", digits)) => (Operand::Register(*id), 8, digits),
                Some(("h", digits)) => (Operand::Register(*id), 16, digits),
                _ => return malformed("has a selector that is neither `.b` nor `.h`"),
            },
            _ => (operand.clone(), 32, ""),
        };
        let parts: Option<_> = digits
            .chars()
            .rev()
            .map(|it| it.to_digit(64 / bits))
            .collect();
        match parts {
            Some(parts) => Ok(Self {
                bare,
                is_negated: false,
                bits,
                parts,
            }),
            None => malformed("selects a part that there is not"),
        }
    }

    /// The one part of a word that it selects.
    fn field(&self, is_signed: bool) -> Lowered<Field> {
        let (bits, shift) = (self.bits, self.bits * self.parts.first().unwrap_or(&0));
        match self.parts.len() <= 1 && shift < 32 {
            true => Ok(Field {
                shift,
                bits,
                is_signed,
            }),
            false => malformed("must select one part of a word"),
        }
    }
}

#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
    is_signed: bool,
}

impl Field {
    fn of(self, word: i128) -> i128 {
        low_bits(word >> self.shift, self.bits, self.is_signed)
    }

    /// Replaces its bits of `word` by those that lie at the same place in `from`.
    fn merge(self, word: i128, from: i128) -> i128 {
        word ^ (word ^ from) & ((1 << self.bits) - 1) << self.shift
    }
}

type Function = Box<dyn Fn([i128; 3]) -> i128>;

pub fn lower(cx: &mut Lowering, first: Ty) -> Lowered {
    let stem = cx.name.trim_end_matches(['2', '4']);
    // A comparison names no type for its result.
    let types = match stem {
        "vset" => [first, first, cx.ty()?],
        _ => [first, cx.ty()?, cx.ty()?],
    };
    types
        .iter()
        .try_for_each(|&ty| require(ty, &[Ty::U32, Ty::S32]))?;
    let signed = types.map(Ty::is_signed);
    let is_short = stem == cx.name && stem != "vmad" && cx.instruction.operands.len() == 3;
    cx.inputs(if is_short { 2 } else { 3 })?;
    let written = cx
        .instruction
        .operands
        .iter()
        .map(Written::of)
        .collect::<Lowered<Vec<_>>>()?;
    let function = match &cx.name[stem.len()..] {
        "" if stem == "vmad" => multiply(cx, &written, signed)?,
        "" => on_one_part(cx, &written, signed)?,
        count => on_all_parts(cx, stem, if count == "2" { 2 } else { 4 }, &written, signed)?,
    };
    let mut sources = [Value::new(row::ZERO, Ty::B32); 3];
    for (source, operand) in sources.iter_mut().zip(&written[1..]) {
        *source = cx.value(&operand.bare, Ty::B32)?;
    }
    let row = cx.rarely(Ty::B32, &sources, function);
    cx.write(&written[0].bare, Ty::B32, row)
}

fn primary(cx: &mut Lowering, stem: &str) -> Lowered<Box<dyn Fn(i128, i128) -> i128>> {
    Ok(match stem {
        "vadd" => Box::new(|a, b| a + b),
        "vsub" => Box::new(|a, b| a - b),
        "vabsdiff" => Box::new(|a, b| (a - b).abs()),
        "vmin" => Box::new(i128::min),
        "vmax" => Box::new(i128::max),
        "vavrg" => Box::new(|a, b| (a + b + i128::from(a + b >= 0)) >> 1),
        "vset" => {
            let condition = condition(cx)?;
            Box::new(move |a, b| condition.holds(a, b).into())
        }
        _ => {
            let (mask, is_left) = (count_mask(cx)?, stem == "vshl");
            Box::new(move |a, count| {
                let count = (count as u32 & mask).min(32);
                if is_left { a << count } else { a >> count }
            })
        }
    })
}

fn on_one_part(cx: &mut Lowering, written: &[Written], signed: [bool; 3]) -> Lowered<Function> {
    let (name, is_signed) = (cx.name, signed[0]);
    let (result, a, b) = (
        written[0].field(is_signed)?,
        written[1].field(signed[1])?,
        written[2].field(signed[2])?,
    );
    let (primary, saturates, is_shift) = (
        primary(cx, name)?,
        cx.accept("sat"),
        name.starts_with("vsh"),
    );
    let saturate = move |value: i128| match (result.bits, is_signed) {
        _ if !saturates => value,
        // A shift keeps 34 bits, and saturates to a word even if only a part is written.
        _ if is_shift => clamped(low_bits(value, 34, true), 32, is_signed),
        (32, true) => clamped(value, 32, true),
        // An unsigned word has no upper limit, and a negative value goes to a part's upper one.
        (32, false) => value.max(0),
        (bits, _) => clamped(if value < 0 { i128::MAX } else { value }, bits, is_signed),
    };
    let secondary = cx.choose(&[("add", None), ("min", Some(false)), ("max", Some(true))]);
    // Before a minimum or a maximum, these results are taken as signed words.
    let is_cut = matches!(name, "vadd" | "vsub") || is_shift && saturates;
    Ok(Box::new(move |[x, y, other]| {
        let value = saturate(primary(a.of(x), b.of(y)));
        match secondary {
            Some(None) => value + other,
            Some(Some(largest)) => {
                let value = low_bits(
                    low_bits(value, if is_cut { 32 } else { 64 }, true),
                    64,
                    is_signed,
                );
                let other = low_bits(other, 32, is_signed);
                if largest {
                    value.max(other)
                } else {
                    value.min(other)
                }
            }
            // `.h1` gets the result's upper half, not its lower.
            None if result.bits == 16 => result.merge(other, value),
            None => result.merge(other, value << result.shift),
        }
    }))
}

/// Whole words are taken as signed, whatever their types.
fn multiply(cx: &mut Lowering, written: &[Written], signed: [bool; 3]) -> Lowered<Function> {
    let (a, b) = (written[1].field(signed[1])?, written[2].field(signed[2])?);
    let sign = |is_negated| if is_negated { -1 } else { 1 };
    let signs = [
        written[1].is_negated != written[2].is_negated,
        written[3].is_negated,
    ]
    .map(sign);
    let is_signed = signed[1] || signed[2] || signs != [1; 2];
    let (extra, saturates) = (i128::from(cx.accept("po")), cx.accept("sat"));
    let dropped = cx.choose(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0);
    Ok(Box::new(move |[x, y, z]| {
        let [x, y, z] = [a.of(x), b.of(y), z].map(|word| low_bits(word, 32, true));
        let sum = low_bits(signs[0] * x * y + signs[1] * z + extra, 64, is_signed) >> dropped;
        if saturates {
            clamped(low_bits(sum, 64, true), 32, is_signed)
        } else {
            sum
        }
    }))
}

/// A source's selector picks from the parts of both sources. The destination's says which places are written or summed.
fn on_all_parts(
    cx: &mut Lowering,
    stem: &str,
    count: u32,
    written: &[Written],
    signed: [bool; 3],
) -> Lowered<Function> {
    let bits = 32 / count;
    let fields = |index: usize, first: u32| {
        let parts = match &written[index] {
            Written { bits: 32, .. } => Vec::from_iter(first..first + count),
            it if it.bits == bits && (index == 0 || it.parts.len() == count as usize) => {
                it.parts.clone()
            }
            _ => return malformed(format!("needs selectors of {count} parts")),
        };
        let field = |part| Field {
            shift: part * bits,
            bits,
            is_signed: signed[index],
        };
        Ok(Vec::from_iter(parts.into_iter().map(field)))
    };
    let (places, left, right) = (fields(0, 0)?, fields(1, 0)?, fields(2, count)?);
    if places.iter().any(|place| place.shift >= 32) {
        return malformed("selects a part that there is not");
    }
    let (primary, saturates, sums) = (primary(cx, stem)?, cx.accept("sat"), cx.accept("add"));
    Ok(Box::new(move |[a, b, other]| {
        places.iter().fold(other, |result, place| {
            let (both, index) = (b << 32 | a, (place.shift / bits) as usize);
            let value = primary(left[index].of(both), right[index].of(both));
            let value = if saturates {
                clamped(value, bits, place.is_signed)
            } else {
                value
            };
            if sums {
                result + value
            } else {
                place.merge(result, value << place.shift)
            }
        })
    }))
}
