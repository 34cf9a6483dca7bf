//! The op that multiplies tiles in registers.
//!
//! A column of a tile is one vector of the host. The order of the rows in it, and that of the products along the
//! depth, make no difference as long as all operands agree, so each is the order that is cheapest to get.

use super::sparse::Sparsity;
use super::sums::{self, Column, Factors, HEIGHT, Terms, to_half, widened};
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::instruction::Kind;
use crate::emulator::engine::op::{Action, Op};
use crate::emulator::engine::registers::Rows;
use crate::emulator::engine::row::{ROW_LANES, Row, RowId};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::meanings::halves::f32_to_f16;
use crate::emulator::ptx::alu::canonical;
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::types::Ty;
use crate::vectors::Vectors;
use std::cell::Cell;

#[derive(Clone, Copy)]
pub enum Summing {
    /// With the bits that each term keeps below the greatest exponent.
    Fused(i32),
    /// `mma` widens 8-bit floats to halves. It sums half of the products, adds the others, and then the addend.
    InTwoSteps,
    Integers {
        saturates: bool,
    },
    Bits {
        are_xored: bool,
    },
}

/// The types of an instruction's operands, and how it sums them.
#[derive(Clone, Copy)]
pub struct Product {
    pub factors: [Ty; 2],
    /// The type that it sums in. An addend or a result of halves beside one of singles is converted.
    pub sums: Ty,
    pub summing: Summing,
    pub is_negated: bool,
}

impl Product {
    /// Takes the modifiers that say how to sum.
    pub fn take(cx: &mut Lowering, result: Ty, factors: [Ty; 2], addend: Ty) -> Lowered<Self> {
        use Ty::*;
        let summing = match (factors, [addend, result]) {
            ([F16, F16], [F16 | F32, F16 | F32]) | ([Bf16, Bf16] | [Tf32, Tf32], [F32, F32]) => {
                Summing::Fused(25)
            }
            ([E4m3 | E5m2, E4m3 | E5m2], [F16, F16] | [F32, F32]) => match cx.name {
                "wgmma" => Summing::Fused(13),
                _ => Summing::InTwoSteps,
            },
            ([S8 | U8, S8 | U8] | [S4 | U4, S4 | U4], [S32, S32]) => Summing::Integers {
                saturates: cx.accept("satfinite"),
            },
            ([B1, B1], [S32, S32]) if cx.accept("popc") => {
                let Some(are_xored) = cx.choose(&[("xor", true), ("and", false)]) else {
                    return malformed("needs `.xor` or `.and`");
                };
                Summing::Bits { are_xored }
            }
            _ => return malformed("has types that do not go together"),
        };
        Ok(Self {
            factors,
            sums: if addend == result { result } else { F32 },
            summing,
            is_negated: false,
        })
    }

    /// How many elements of a factor are taken from a word. Single bits are taken together.
    fn parts(&self) -> usize {
        match self.factors[0] {
            Ty::B1 => 1,
            element => 32 / element.bits() as usize,
        }
    }
}

/// Sixteen rows of the first factor, and the tiles of sums that they go into.
pub struct Strip {
    /// Along the depth, each register of the upper eight rows with that of the lower eight. One or two pairs.
    pub left: Vec<[RowId; 2]>,
    pub tiles: Vec<Tile>,
}

pub struct Tile {
    /// Along the depth. There are as many as the strip has pairs, or twice as many if that is sparse.
    pub right: Vec<RowId>,
    /// Four registers, or two of halves.
    pub addend: Vec<RowId>,
    pub result: Vec<RowId>,
}

/// Each tile is written before the next is read.
pub struct Multiply {
    pub product: Product,
    pub strips: Vec<Strip>,
    pub sparsity: Option<Sparsity>,
    /// A mask without which the addend is taken to be zero.
    pub adds: Option<u8>,
}

/// Each step is one element from every word of a register, or of a pair: four places along the depth.
#[repr(align(64))]
struct Operands {
    left: [[Terms<HEIGHT>; 4]; 16],
    right: [Terms<ROW_LANES>; 32],
    /// For each element of a sparse `left`: 4 times the step of `right` that it meets, plus the place in that step.
    picks: [[Column; 4]; 16],
}

thread_local! {
    /// Shared by a thread's matrix instructions, so that it stays in the cache.
    static OPERANDS: Cell<Option<Box<Operands>>> = const { Cell::new(None) };
}

impl Operands {
    #[cold]
    fn new() -> Box<Self> {
        Box::new(Self {
            left: [[Terms::ZERO; 4]; 16],
            right: [Terms::ZERO; 32],
            picks: Default::default(),
        })
    }
}

/// Some of the products of one column.
#[derive(Clone, Copy)]
struct Steps<'a, const IS_SPARSE: bool> {
    operands: &'a Operands,
    first: usize,
    count: usize,
    column: usize,
}

impl<const IS_SPARSE: bool> Factors for Steps<'_, IS_SPARSE> {
    #[inline(always)]
    fn steps(&self) -> usize {
        self.count
    }

    #[inline(always)]
    fn at(&self, step: usize, place: usize) -> [Terms<HEIGHT>; 2] {
        let Operands { left, right, picks } = self.operands;
        let (step, mut met) = ((self.first + step) % 16, Terms::ZERO);
        for (row, &pick) in picks[step][place].iter().enumerate() {
            let (step, place) = match IS_SPARSE {
                true => (pick as usize / 4 % 32, pick as usize % 4),
                false => (step, place),
            };
            let (terms, lane) = (&right[step], self.column % 8 * 4 + place);
            (met.digits[row], met.exponents[row]) = (terms.digits[lane], terms.exponents[lane]);
        }
        [left[step][place], met]
    }
}

/// The words of two registers, by the lanes' places in their fours. It is its own inverse.
#[inline(always)]
fn regrouped<V: Vectors>(v: V, words: &[u32]) -> [Column; 4] {
    let mut columns = [[0; HEIGHT]; 4];
    for first in (0..HEIGHT / V::WORDS).map(|vector| vector * V::WORDS) {
        let vectors = v.transpose([
            v.load(&words[first..]),
            v.load(&words[first + HEIGHT..]),
            v.load(&words[first + 2 * HEIGHT..]),
            v.load(&words[first + 3 * HEIGHT..]),
        ]);
        for (column, vector) in columns.iter_mut().zip(vectors) {
            v.store(vector, &mut column[first..]);
        }
    }
    columns
}

#[inline(always)]
fn columns_of<V: Vectors>(v: V, rows: &Rows, [upper, lower]: [RowId; 2]) -> [Column; 4] {
    let words = [rows[usize::from(upper)].0, rows[usize::from(lower)].0];
    regrouped(v, words.as_flattened())
}

#[inline(always)]
fn write_columns<V: Vectors>(
    v: V,
    rows: &mut Rows,
    (pair, active): ([RowId; 2], u32),
    columns: &[Column; 4],
) {
    let words = regrouped(v, columns.as_flattened());
    for (row, words) in pair.into_iter().zip(words.as_flattened().as_chunks().0) {
        rows[usize::from(row)].blend(v, &Row(*words), active);
    }
}

impl Action for Multiply {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, _: &mut Spaces) -> Executed {
        let mut operands = OPERANDS.take().unwrap_or_else(Operands::new);
        let outcome = convoy.each_wave_with(
            false,
            #[inline(always)]
            |wave| {
                let active = wave.exec() as u32;
                let adds = self.adds.is_none_or(|mask| wave.word(mask) & active != 0);
                let rows = &mut wave.halves[0].rows;
                for strip in &self.strips {
                    self.read_left(v, rows, strip, &mut operands);
                    for tile in &strip.tiles {
                        self.read_right(rows, tile, &mut operands);
                        let mut sums = self.read_addend(v, rows, tile, adds);
                        self.accumulate(v, &operands, strip, &mut sums);
                        self.write(v, rows, (tile, active), &sums);
                    }
                }
                Ok(())
            },
        );
        OPERANDS.set(Some(operands));
        outcome
    }
}

impl Multiply {
    pub fn emit(self, cx: &mut Lowering) {
        (cx.part.kind, cx.part.crosses_lanes) = (Some(Kind::Matrix), true);
        cx.push(Op::vectorised(self));
    }

    #[inline(always)]
    fn terms<const COUNT: usize>(
        &self,
        words: &[u32; COUNT],
        side: usize,
        part: usize,
    ) -> Terms<COUNT> {
        let element = self.product.factors[side];
        let format = match self.product.summing {
            Summing::InTwoSteps => Ty::F16,
            _ => element,
        };
        Terms::of(
            &widened(words, element, part as u32 * element.bits()),
            format,
        )
    }

    #[inline(always)]
    fn read_left<V: Vectors>(&self, v: V, rows: &Rows, strip: &Strip, operands: &mut Operands) {
        let sign = u32::from(self.product.is_negated) << 31;
        for (number, &pair) in strip.left.iter().enumerate() {
            let columns = columns_of(v, rows, pair);
            for part in 0..self.product.parts() {
                let step = part * strip.left.len() + number;
                for (terms, words) in operands.left[step].iter_mut().zip(&columns) {
                    *terms = self.terms(words, 0, part);
                    terms.digits.iter_mut().for_each(|digits| *digits ^= sign);
                }
                if let Some(sparsity) = self.sparsity {
                    let picks = sparsity.picks(
                        rows,
                        self.product.factors[0],
                        strip.left.len(),
                        number,
                        part,
                    );
                    operands.picks[step] = regrouped(v, &picks);
                }
            }
        }
    }

    #[inline(always)]
    fn read_right(&self, rows: &Rows, tile: &Tile, operands: &mut Operands) {
        for (number, &row) in tile.right.iter().enumerate() {
            for part in 0..self.product.parts() {
                operands.right[part * tile.right.len() + number] =
                    self.terms(&rows[usize::from(row)], 1, part);
            }
        }
    }

    /// The even columns, and the odd ones.
    #[inline(always)]
    fn read_addend<V: Vectors>(
        &self,
        v: V,
        rows: &Rows,
        tile: &Tile,
        adds: bool,
    ) -> [[Column; 4]; 2] {
        let mut sums = [[[0; HEIGHT]; 4]; 2];
        match tile.addend[..] {
            _ if !adds => {}
            [upper, lower] => {
                for (place, words) in columns_of(v, rows, [upper, lower]).iter().enumerate() {
                    sums[0][place] = widened(words, Ty::F16, 0);
                    sums[1][place] = widened(words, Ty::F16, 16);
                }
            }
            ref four => {
                sums[0] = columns_of(v, rows, [four[0], four[2]]);
                sums[1] = columns_of(v, rows, [four[1], four[3]]);
            }
        }
        sums
    }

    #[inline(always)]
    fn write<V: Vectors>(
        &self,
        v: V,
        rows: &mut Rows,
        (tile, active): (&Tile, u32),
        sums: &[[Column; 4]; 2],
    ) {
        match tile.result[..] {
            [upper, lower] => {
                let mut pairs = sums[0];
                for (low, &high) in
                    (pairs.as_flattened_mut().iter_mut()).zip(sums[1].as_flattened())
                {
                    *low =
                        f32_to_f16(f32::from_bits(*low)) | f32_to_f16(f32::from_bits(high)) << 16;
                }
                write_columns(v, rows, ([upper, lower], active), &pairs);
            }
            ref four => {
                write_columns(v, rows, ([four[0], four[2]], active), &sums[0]);
                write_columns(v, rows, ([four[1], four[3]], active), &sums[1]);
            }
        }
    }

    #[inline(always)]
    fn accumulate<V: Vectors>(
        &self,
        v: V,
        operands: &Operands,
        strip: &Strip,
        sums: &mut [[Column; 4]; 2],
    ) {
        let count = self.product.parts() * strip.left.len();
        match self.sparsity {
            None => v.call(
                #[inline(always)]
                || self.in_columns::<false>(operands, count, sums),
            ),
            Some(_) => self.sparsely(operands, count, sums),
        }
    }

    #[inline(never)]
    fn sparsely(&self, operands: &Operands, count: usize, sums: &mut [[Column; 4]; 2]) {
        self.in_columns::<true>(operands, count, sums);
    }

    #[inline(always)]
    fn in_columns<const IS_SPARSE: bool>(
        &self,
        operands: &Operands,
        count: usize,
        sums: &mut [[Column; 4]; 2],
    ) {
        let result = self.product.sums;
        for column in 0..8 {
            let sums = &mut sums[column % 2][column / 2];
            let steps = |first, count| Steps::<IS_SPARSE> {
                operands,
                first,
                count,
                column,
            };
            *sums = match self.product.summing {
                Summing::Fused(kept) => {
                    sums::fused(&steps(0, count), &Terms::of(sums, result), kept, result)
                }
                Summing::InTwoSteps => {
                    let mut total = [0; HEIGHT];
                    for first in [0, count / 2] {
                        let so_far = Terms::of(&total, result);
                        total = sums::fused(&steps(first, count / 2), &so_far, 25, result);
                    }
                    for (total, &addend) in total.iter_mut().zip(&*sums) {
                        let sum = f32::from_bits(*total) + f32::from_bits(addend);
                        *total =
                            canonical(if result == Ty::F16 { to_half(sum) } else { sum }).to_bits();
                    }
                    total
                }
                Summing::Integers { saturates } => {
                    sums::whole(&steps(0, count), sums, saturates, u32::wrapping_mul)
                }
                Summing::Bits { are_xored } => {
                    sums::whole(&steps(0, count), sums, false, |a, b| {
                        (if are_xored { a ^ b } else { a & b }).count_ones()
                    })
                }
            };
        }
    }
}
