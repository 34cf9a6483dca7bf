//! The products that are chains of fused multiply-adds: those of doubles, and sm_70's `m8n8k4` of halves.

use super::{Shape, destinations, register_count, sources};
use crate::emulator::engine::instruction::Kind;
use crate::emulator::engine::registers::Rows;
use crate::emulator::engine::row::{Row, RowId};
use crate::emulator::meanings::halves::{f16_to_f32, f32_to_f16};
use crate::emulator::ptx::alu::{canonical, rounding, with_payload};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::types::Ty;
use crate::vectors::Portable;
use std::array::from_fn;

/// `word` gives a lane's word of each of the result's rows, from the registers as they were.
fn emit(
    cx: &mut Lowering,
    result: Vec<RowId>,
    word: impl Fn(&Rows, usize, usize) -> u32 + 'static,
) {
    cx.part.kind = Some(Kind::Matrix);
    cx.each_warp(move |wave, _| {
        let (active, rows) = (wave.exec() as u32, &mut wave.halves[0].rows);
        let made = (0..result.len()).map(|index| Row(from_fn(|lane| word(rows, index, lane))));
        for (&row, words) in result.iter().zip(&Vec::from_iter(made)) {
            rows[usize::from(row)].blend(Portable, words, active);
        }
        Ok(())
    });
}

pub fn doubles(cx: &mut Lowering, Shape { m, n, k }: Shape) -> Lowered {
    if !matches!((m, n, k), (8, 8, 4) | (16, 8, 4 | 8 | 16)) {
        return malformed("has a shape that doubles lack");
    }
    let rounding = rounding(cx, false)?;
    let ([d, a, b, c], count) = (cx.operands()?, |elements| register_count(elements, Ty::F64));
    let a = sources(cx, a, count(m * k), Ty::F64)?;
    let b = sources(cx, b, count(n * k), Ty::F64)?;
    let c = sources(cx, c, count(m * n), Ty::F64)?;
    let d = destinations(cx, d, count(m * n), Ty::F64)?;
    let words = d.iter().flat_map(|&row| [row, row + 1]).collect();
    emit(cx, words, move |rows, word, lane| {
        let double = |row: RowId, lane: usize| {
            let [low, high] = [row, row + 1].map(|row| u64::from(rows[usize::from(row)][lane]));
            f64::from_bits(high << 32 | low)
        };
        let (is_lower, column) = (word / 4, lane % 4 * 2 + word / 2 % 2);
        let sum = (0..k).fold(double(c[word / 2], lane), |sum, depth| {
            let a = double(a[depth / 4 * (m / 8) + is_lower], lane / 4 * 4 + depth % 4);
            let b = double(b[depth / 4], 4 * column + depth % 4);
            with_payload(rounding.fma(a, b, sum), [b, sum, a])
        });
        (sum.to_bits() >> (32 * (word % 2))) as u32
    });
    Ok(())
}

/// Four products at once, each in two fours of lanes that lie 16 apart. `layouts` are true for `.row`.
pub fn quad_pairs(cx: &mut Lowering, layouts: [bool; 2], addend: Ty, result: Ty) -> Lowered {
    if !matches!(
        (addend, result),
        (Ty::F16, Ty::F16) | (Ty::F16 | Ty::F32, Ty::F32)
    ) {
        return malformed("has types that do not go together");
    }
    let [d, a, b, c] = cx.operands()?;
    let [a, b] = [sources(cx, a, 2, Ty::F16)?, sources(cx, b, 2, Ty::F16)?];
    let c = sources(cx, c, register_count(256, addend), addend)?;
    let d = destinations(cx, d, register_count(256, result), result)?;
    let sum = move |rows: &Rows, element: usize, lane: usize| {
        let half = |list: &[RowId], lane: usize, element: usize| {
            f16_to_f32(rows[usize::from(list[element / 2])][lane] >> (16 * (element % 2)))
        };
        let lane_of = |outer: usize, place: usize| outer / 4 * 16 + lane / 4 % 4 * 4 + place % 4;
        let (row, column) = match result {
            Ty::F16 => (lane % 4, element),
            _ => (lane & 1 | element & 2, element & 5 | lane & 2),
        };
        let row = lane / 16 * 4 + row;
        let factor = |list, outer: usize, depth: usize, is_by_depth| match is_by_depth {
            true => half(list, lane_of(outer, outer), depth),
            false => half(list, lane_of(outer, depth), outer % 4),
        };
        let own = match addend {
            Ty::F16 => half(&c, lane_of(row, row), column),
            _ => f32::from_bits(rows[usize::from(c[element])][lane]),
        };
        let products = (0..4).map(|depth| {
            factor(&a, row, depth, layouts[0]) * factor(&b, column, depth, !layouts[1])
        });
        canonical(match result {
            Ty::F16 => products.fold(own, |sum, product| sum + product),
            _ => products.fold(0.0, |sum, product| sum + product) + own,
        })
    };
    emit(cx, d, move |rows, word, lane| match result {
        Ty::F16 => {
            f32_to_f16(sum(rows, 2 * word, lane)) | f32_to_f16(sum(rows, 2 * word + 1, lane)) << 16
        }
        _ => sum(rows, word, lane).to_bits(),
    });
    Ok(())
}
