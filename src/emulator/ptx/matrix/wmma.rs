//! `wmma.mma`, and how its fragments lie in registers.
//!
//! The manual calls that opaque. These are an H100's, which lays out the registers of `mma` one tile after another.

use super::multiply::{Multiply, Product, Strip, Tile};
use super::{
    Shape, chains, listed, mma, register_count, register_type, require_whole_warp, sources,
    take_layout,
};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::types::Ty;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Matrix {
    A,
    B,
    Sums,
}

/// Each register of lane `4g + q` has neighbouring elements along one axis of its matrix.
pub struct Fragment {
    /// Where each register's first element is in lane 0: across that axis, and along it. `g` adds to the first.
    pub places: Vec<[usize; 2]>,
    /// What each `q` adds to the second.
    pub spread: usize,
    /// The matrix's size across that axis and along it.
    pub sizes: [usize; 2],
    /// True if a row of the matrix runs along that axis.
    pub is_along_rows: bool,
    /// How many registers differ. The others repeat them.
    distinct: usize,
}

impl Shape {
    /// A wide product is made as the transpose of a tall one.
    fn is_turned(self) -> bool {
        self.n > self.m
    }

    fn suits(self, matrix: Matrix, element: Ty) -> bool {
        use Ty::*;
        let (factors, sums): (&[Ty], &[Ty]) = match (self.m, self.n, self.k) {
            (16, 16, 16) | (32, 8, 16) | (8, 32, 16) => (&[F16, Bf16, S8, U8], &[F16, F32, S32]),
            (16, 16, 8) => (&[Tf32], &[F32]),
            (8, 8, 4) => (&[F64], &[F64]),
            (8, 8, 32) => (&[S4, U4], &[S32]),
            (8, 8, 128) => (&[B1], &[S32]),
            _ => return false,
        };
        (if matrix == Matrix::Sums {
            sums
        } else {
            factors
        })
        .contains(&element)
    }
}

impl Fragment {
    pub fn of(shape: Shape, matrix: Matrix, element: Ty) -> Lowered<Self> {
        if !shape.suits(matrix, element) {
            return malformed(format!("has a shape that `.{}` lacks", element.name()));
        }
        let (Shape { m, n, k }, is_turned) = (shape, shape.is_turned());
        let parts = (32 / element.bits() as usize).max(1);
        let (sizes, spread, is_along_rows) = match matrix {
            Matrix::A => ([m, k], parts, true),
            Matrix::B => ([n, k], parts, false),
            Matrix::Sums => ([m.max(n), m.min(n)], 2, !is_turned),
        };
        let distinct = register_count(sizes[0] * sizes[1], element);
        // A tile has its upper eight rows and its lower, and a second factor only eight columns.
        let is_second = matrix == if is_turned { Matrix::A } else { Matrix::B };
        let eights = if is_second { 1 } else { sizes[0].min(16) / 8 };
        let (words, steps) = (spread / parts, sizes[1] / (4 * spread));
        let place = |register: usize| {
            let (word, rest) = (register % words, register % distinct / words);
            let (eight, step, strip) =
                (rest % eights, rest / eights % steps, rest / eights / steps);
            [8 * (eights * strip + eight), 4 * spread * step + word]
        };
        let is_padded = element == Ty::F16 && matrix != Matrix::Sums;
        Ok(Self {
            places: (0..if is_padded { 8 } else { distinct })
                .map(place)
                .collect(),
            spread,
            sizes,
            is_along_rows,
            distinct,
        })
    }
}

pub fn lower(cx: &mut Lowering) -> Lowered {
    require_whole_warp(cx);
    let shape = Shape::take(cx)?;
    // The fragments are the same whichever way they lay in memory.
    let _ = (take_layout(cx)?, take_layout(cx)?);
    let [result, second] = [cx.ty()?, cx.ty()?];
    let [left, right, addend] = match cx.take(Ty::named) {
        Some(third) => [second, third, cx.ty()?],
        None => [Ty::F16, Ty::F16, second],
    };
    if [result, left, right, addend] == [Ty::F64; 4] && shape.suits(Matrix::A, left) {
        return chains::doubles(cx, shape);
    }
    let mut product = Product::take(cx, result, [left, right], addend)?;
    let [d, a, b, c] = cx.operands()?;
    let mut read = |list, matrix, element| {
        let fragment = Fragment::of(shape, matrix, element)?;
        let mut rows = sources(cx, list, fragment.places.len(), element)?;
        rows.truncate(fragment.distinct);
        Ok(rows)
    };
    let mut factors = [read(a, Matrix::A, left)?, read(b, Matrix::B, right)?];
    let c = read(c, Matrix::Sums, addend)?;
    if shape.is_turned() {
        factors.reverse();
        product.factors.reverse();
    }

    // A later tile may read a register that an earlier one is to write, so the results wait in temporaries.
    let d = listed(d, register_count(shape.m * shape.n, result))?;
    let results = Vec::from_iter(d.iter().map(|_| cx.temporary(1)));
    let (down, across) = (shape.m.max(shape.n).div_ceil(16), shape.m.min(shape.n) / 8);
    let share = |rows: &[_], index: usize, count: usize| {
        rows[index * rows.len() / count..][..rows.len() / count].to_vec()
    };
    let tile = |strip: usize, column: usize| Tile {
        right: share(&factors[1], column, across),
        addend: share(&c, strip * across + column, down * across),
        result: share(&results, strip * across + column, down * across),
    };
    let strips = (0..down).map(|strip| {
        let tiles = (0..across).map(|column| tile(strip, column));
        mma::strip(cx, &share(&factors[0], strip, down), tiles.collect())
    });
    let mut strips = Vec::from_iter(strips);
    if left == Ty::Tf32 {
        strips = strips.iter().flat_map(in_two_steps).collect();
    }
    let multiply = Multiply {
        product,
        strips,
        sparsity: None,
        adds: None,
    };
    multiply.emit(cx);
    (d.iter().zip(results))
        .try_for_each(|(register, row)| cx.write(register, register_type(result), row))
}

/// An H100 sums `tf32` products four at a time here, and rounds in between.
fn in_two_steps(strip: &Strip) -> [Strip; 2] {
    [0, 1].map(|step| {
        let tile = |tile: &Tile| Tile {
            right: vec![tile.right[step]],
            addend: [&tile.addend, &tile.result][step].clone(),
            result: tile.result.clone(),
        };
        Strip {
            left: vec![strip.left[step]],
            tiles: strip.tiles.iter().map(tile).collect(),
        }
    })
}
