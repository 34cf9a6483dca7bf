//! Multiplies matrices that are spread over a wave's registers. EXEC plays no part.
//!
//! Each matrix is widened to double precision a register at a time, whatever its layout. The layout is
//! then only a table of indices into those values.

mod scales;
mod sparse;

pub use scales::Scales;
pub use sparse::Sparsity;

use super::alu::small_float::Microfloat;
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::op::Action;
use crate::emulator::engine::registers::Rows;
use crate::emulator::engine::row::{ROW_LANES, Row, RowId, vector_starts};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::wave::{Scalar, Wave};
use crate::emulator::meanings::float::low_word;
use crate::emulator::meanings::halves::{bf16_to_f32, f32_to_bf16, f32_to_f16, round_to_odd};
use crate::vectors::Vectors;
use std::cell::Cell;

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    F64,
    F32,
    /// Single precision of which only ten fraction bits are read.
    ShortF32,
    F16,
    Bf16,
    Micro(Microfloat),
    Integer {
        bits: usize,
        signed: bool,
    },
}

impl Element {
    pub fn bits(self) -> usize {
        match self {
            Self::F64 => 64,
            Self::F32 | Self::ShortF32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::Micro(format) => format.layout().bits() as usize,
            Self::Integer { bits, .. } => bits,
        }
    }

    /// The values `shift` bits up in a row, or in two for doubles. A double holds every kind exactly.
    #[inline(always)]
    fn widen<'a, V: Vectors>(
        self,
        v: V,
        rows: impl Fn(usize) -> &'a Row,
        shift: u32,
        values: &mut Values,
    ) {
        #[inline(always)]
        fn each(row: &Row, shift: u32, values: &mut Values, value: impl Fn(u32) -> f64) {
            for lane in 0..ROW_LANES {
                values[lane] = value(row[lane] >> shift);
            }
        }
        let row = rows(0);
        match self {
            Self::F64 => {
                for lane in 0..ROW_LANES {
                    values[lane] =
                        f64::from_bits(u64::from(rows(1)[lane]) << 32 | u64::from(row[lane]));
                }
            }
            Self::F32 => each(row, 0, values, |word| f32::from_bits(word).into()),
            Self::ShortF32 => each(row, 0, values, |word| f32::from_bits(word & !0x1fff).into()),
            Self::F16 => {
                let mut singles = Row::default();
                for first in vector_starts::<V>() {
                    let halves = v.shift_right(v.load(&row[first..]), v.splat(shift));
                    v.store(v.widen_halves(halves), &mut singles[first..]);
                }
                each(&singles, 0, values, |word| f32::from_bits(word).into())
            }
            Self::Bf16 => each(row, shift, values, |word| bf16_to_f32(word).into()),
            Self::Micro(format) if shift as usize + self.bits() > 32 => {
                for lane in 0..ROW_LANES {
                    let bits = row[lane] >> shift | rows(1)[lane] << (32 - shift);
                    values[lane] = format.to_f32(bits).into();
                }
            }
            Self::Micro(format) => each(row, shift, values, |word| format.to_f32(word).into()),
            Self::Integer { bits, signed: true } => each(row, shift, values, |word| {
                ((word << (32 - bits)) as i32 >> (32 - bits)).into()
            }),
            Self::Integer { bits, .. } => each(row, shift, values, |word| {
                ((word << (32 - bits) >> (32 - bits)) as i32).into()
            }),
        }
    }

    #[inline(always)]
    fn narrow(self, rows: &mut Rows, first: usize, shift: u32, values: &Values, saturates: bool) {
        #[inline(always)]
        fn each(row: &mut Row, values: &Values, word: impl Fn(f64, u32) -> u32) {
            for lane in 0..ROW_LANES {
                row[lane] = word(values[lane], row[lane]);
            }
        }
        let beside = |half: u32, old: u32| old & !(0xffff << shift) | half << shift;
        let row = &mut rows[first];
        match self {
            Self::F64 => {
                each(row, values, |value, _| value.to_bits() as u32);
                each(&mut rows[first + 1], values, |value, _| {
                    (value.to_bits() >> 32) as u32
                });
            }
            Self::F16 => each(row, values, |value, old| {
                beside(f32_to_f16(round_to_odd(value)), old)
            }),
            Self::Bf16 => each(row, values, |value, old| {
                beside(f32_to_bf16(round_to_odd(value)), old)
            }),
            Self::Integer { .. } if saturates => each(row, values, |value, _| value as i32 as u32),
            Self::Integer { .. } => each(row, values, |value, _| low_word(value)),
            _ => each(row, values, |value, _| (value as f32).to_bits()),
        }
    }
}

type Values = [f64; ROW_LANES];

/// The largest matrix fills 32 registers of 64 lanes.
const MOST_VALUES: usize = 2048;

/// One matrix's values. With a fixed size and a row to spare, the inner loop needs no bounds checks.
#[repr(align(64))]
struct Widened([f64; MOST_VALUES + ROW_LANES]);

impl Widened {
    #[cold]
    fn three() -> Box<[Self; 3]> {
        Box::new([(); 3].map(|()| Self([0.0; MOST_VALUES + ROW_LANES])))
    }

    #[inline(always)]
    fn rows(&mut self, matrix: &Matrix, wave: &Wave) -> &mut [Values] {
        &mut self.0[..MOST_VALUES].as_chunks_mut().0[..matrix.positions.len() * wave.halves.len()]
    }
}

pub struct Matrix {
    element: Element,
    /// Each place in a lane that holds an element: a row, and the bits below it there.
    positions: Vec<(RowId, u32)>,
    /// Each element's index among the widened values, by block, then row, then column.
    indices: Vec<u16>,
    pub negated: bool,
}

impl Matrix {
    /// `places` has a lane and a position in it for each entry. A position counts elements from row `first`.
    pub fn new(
        element: Element,
        first: RowId,
        wave_size: usize,
        places: &[(usize, usize)],
    ) -> Self {
        let used = places
            .iter()
            .fold(0u64, |used, &(_, position)| used | 1 << position);
        let locate = |position: usize| {
            (
                first + (position * element.bits() / 32) as RowId,
                (position * element.bits() % 32) as u32,
            )
        };
        let index = |&(lane, position): &(usize, usize)| {
            ((used & !(u64::MAX << position)).count_ones() as usize * wave_size + lane) as u16
        };
        Self {
            element,
            positions: (0..64)
                .filter(|position| used >> position & 1 != 0)
                .map(locate)
                .collect(),
            indices: places.iter().map(index).collect(),
            negated: false,
        }
    }

    pub fn elements(&self) -> usize {
        self.indices.len()
    }

    #[inline(always)]
    fn read<V: Vectors>(&self, v: V, wave: &Wave, values: &mut [Values]) {
        v.call(
            #[inline(always)]
            || {
                // The commonest elements get loops of their own, with no choice inside.
                match self.element {
                    Element::F16 => self.widen(v, Element::F16, wave, values),
                    Element::F32 => self.widen(v, Element::F32, wave, values),
                    other => self.widen(v, other, wave, values),
                }
                if self.negated {
                    values
                        .as_flattened_mut()
                        .iter_mut()
                        .for_each(|value| *value = -*value);
                }
            },
        );
    }

    #[inline(always)]
    fn widen<V: Vectors>(&self, v: V, element: Element, wave: &Wave, values: &mut [Values]) {
        let halves = wave.halves.len();
        for (number, half) in wave.halves.iter().enumerate() {
            for (index, &(row, shift)) in self.positions.iter().enumerate() {
                let rows = |word| &half.rows[usize::from(row) + word];
                element.widen(v, rows, shift, &mut values[index * halves + number]);
            }
        }
    }

    #[inline(always)]
    fn write(&self, wave: &mut Wave, values: &[Values], saturates: bool) {
        match self.element {
            Element::F32 => self.narrow(Element::F32, wave, values, saturates),
            other => self.narrow(other, wave, values, saturates),
        }
    }

    #[inline(always)]
    fn narrow(&self, element: Element, wave: &mut Wave, values: &[Values], saturates: bool) {
        let halves = wave.halves.len();
        for (number, half) in wave.halves.iter_mut().enumerate() {
            for (index, &(row, shift)) in self.positions.iter().enumerate() {
                let values = &values[index * halves + number];
                element.narrow(&mut half.rows, row.into(), shift, values, saturates);
            }
        }
    }
}

pub enum Addend {
    /// It has the result's layout.
    Matrix(Matrix),
    Uniform(Scalar),
}

/// In every layout, up to 16 neighbours in a row of the second factor or of the result lie in
/// neighbouring lanes, and the rows of a block are a multiple of 4. Each four rows of the first factor lie
/// within 32 lanes, at the same distances for every depth.
pub struct Product {
    /// Of one block: rows, columns and depth.
    pub shape: [usize; 3],
    /// The first is transposed, so both go by depth.
    pub factors: [Matrix; 2],
    pub addend: Addend,
    /// Absolute value, then negation.
    pub addend_modifiers: [bool; 2],
    pub result: Matrix,
    pub saturates: bool,
    pub scales: Option<[Scales; 2]>,
    pub sparsity: Option<Sparsity>,
}

thread_local! {
    /// Shared by a thread's matrix instructions, so that it stays in the cache.
    static WIDENED: Cell<Option<Box<[Widened; 3]>>> = const { Cell::new(None) };
}

impl Action for Product {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, _: &mut Spaces) -> Executed {
        convoy.each_wave_with(
            false,
            #[inline(always)]
            |wave| {
                self.in_wave(v, wave);
                Ok(())
            },
        )
    }
}

impl Product {
    #[inline(always)]
    fn in_wave<V: Vectors>(&self, v: V, wave: &mut Wave) {
        let mut widened = WIDENED.take().unwrap_or_else(Widened::three);
        let [a, b, sums] = &mut *widened;
        self.factors[0].read(v, wave, a.rows(&self.factors[0], wave));
        self.factors[1].read(v, wave, b.rows(&self.factors[1], wave));
        self.read_addend(v, wave, sums.rows(&self.result, wave));
        if let Some([of_a, of_b]) = &self.scales {
            of_a.apply(wave, &mut a.0);
            of_b.apply(wave, &mut b.0);
        }
        // Single and double precision round after each product, as a chain of fused multiply-adds. The
        // products of shorter factors are exact in double precision, where they are summed and rounded once.
        match self.factors[0].element {
            _ if let Some(sparsity) = &self.sparsity => {
                sparsity.accumulate(self, wave, [a, b], sums)
            }
            Element::F32 => self.accumulate(v, [a, b], sums, |a, b, sum| {
                (a as f32).mul_add(b as f32, sum as f32).into()
            }),
            element if matches!(element, Element::F64) || V::FUSES => {
                self.accumulate(v, [a, b], sums, f64::mul_add)
            }
            _ => self.accumulate(v, [a, b], sums, |a, b, sum| a * b + sum),
        }
        let values = sums.rows(&self.result, wave);
        self.result.write(wave, values, self.saturates);
        WIDENED.set(Some(widened));
    }

    #[inline(always)]
    fn read_addend<V: Vectors>(&self, v: V, wave: &Wave, sums: &mut [Values]) {
        match &self.addend {
            Addend::Matrix(matrix) => matrix.read(v, wave, sums),
            Addend::Uniform(scalar) => {
                let (rows, mut values) = (
                    scalar
                        .words(|register| wave.word(register))
                        .map(|word| Row([word; ROW_LANES])),
                    [0.0; ROW_LANES],
                );
                self.result
                    .element
                    .widen(v, |word| &rows[word], 0, &mut values);
                sums.fill(values);
            }
        }
        if let [abs, neg] = self.addend_modifiers
            && (abs || neg)
        {
            for sum in sums.as_flattened_mut() {
                let size = if abs { sum.abs() } else { *sum };
                *sum = if neg { -size } else { size };
            }
        }
    }

    /// Works in tiles of as many sums as keep eight of the host's registers busy.
    #[inline(always)]
    fn accumulate<V: Vectors>(
        &self,
        v: V,
        factors: [&Widened; 2],
        sums: &mut Widened,
        step: impl Fn(f64, f64, f64) -> f64,
    ) {
        v.call(
            #[inline(always)]
            move || match (self.shape[1], V::WORDS) {
                (4, _) => self.in_tiles::<4>(factors, sums, step),
                (_, 16) => self.in_tiles::<16>(factors, sums, step),
                _ => self.in_tiles::<8>(factors, sums, step),
            },
        );
    }

    #[inline(always)]
    fn in_tiles<const COLUMNS: usize>(
        &self,
        [Widened(a), Widened(b)]: [&Widened; 2],
        Widened(sums): &mut Widened,
        step: impl Fn(f64, f64, f64) -> f64,
    ) {
        // With more, the compiler vectorises down the rows, which is five times slower.
        const ROWS: usize = 4;
        let ([rows, columns, depth], [a_indices, b_indices]) = (
            self.shape,
            self.factors.each_ref().map(|factor| &factor.indices[..]),
        );
        let place = |index: u16| usize::from(index) % MOST_VALUES;
        let (mut top, mut block) = (0, 0);
        while top * columns < self.result.indices.len() {
            block += usize::from(top == (block + 1) * rows);
            for left in (0..columns / COLUMNS).map(|tile| tile * COLUMNS) {
                let of_sums = |row: usize| place(self.result.indices[(top + row) * columns + left]);
                let mut tile = [[0.0; COLUMNS]; ROWS];
                for row in 0..ROWS {
                    tile[row].copy_from_slice(&sums[of_sums(row)..][..COLUMNS]);
                }
                let of_a = &a_indices[block * (depth - 1) * rows + top..];
                let of_b = &b_indices[block * depth * columns + left..];
                let a_rows: [&[f64]; ROWS] = std::array::from_fn(|row| {
                    &a[usize::from(of_a[row] - of_a[0])..][..MOST_VALUES]
                });
                for k in 0..depth {
                    let (a_place, b_place) = (place(of_a[k * rows]), place(of_b[k * columns]));
                    let b = &b[b_place..][..COLUMNS];
                    for row in 0..ROWS {
                        debug_assert_eq!(
                            of_a[k * rows + row] - of_a[row],
                            of_a[k * rows] - of_a[0]
                        );
                        let a = a_rows[row][a_place];
                        for column in 0..COLUMNS {
                            tile[row][column] = step(a, b[column], tile[row][column]);
                        }
                    }
                }
                for row in 0..ROWS {
                    sums[of_sums(row)..][..COLUMNS].copy_from_slice(&tile[row]);
                }
            }
            top += ROWS;
        }
    }
}
