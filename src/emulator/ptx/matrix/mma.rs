//! `mma`: one tile, by one warp.

use super::multiply::{Multiply, Product, Strip, Tile};
use super::sparse::Sparsity;
use super::{
    Shape, chains, destinations, register_count, require_whole_warp, sources, take_layout,
};
use crate::emulator::engine::row::RowId;
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed, unsupported};
use crate::emulator::ptx::types::Ty;

pub fn lower(cx: &mut Lowering) -> Lowered {
    require_whole_warp(cx);
    if let Some(kind) = cx.take(|it| it.starts_with("kind::").then_some(it)) {
        return unsupported(format!("`.{kind}`"));
    }
    let (is_sparse, shape) = (Sparsity::is_asked(cx), Shape::take(cx)?);
    let layouts = [take_layout(cx)?, take_layout(cx)?];
    let [result, left, right, addend] = [cx.ty()?, cx.ty()?, cx.ty()?, cx.ty()?];
    let Shape { m, n, k } = shape;
    if (m, n, k, left, right, is_sparse) == (8, 8, 4, Ty::F16, Ty::F16, false) {
        return chains::quad_pairs(cx, layouts, addend, result);
    } else if layouts != [true, false] {
        return malformed("needs `.row.col`");
    } else if [result, left, right, addend] == [Ty::F64; 4] && !is_sparse {
        return chains::doubles(cx, shape);
    }
    let product = Product::take(cx, result, [left, right], addend)?;
    let kept_bits = (k * left.bits() as usize) >> usize::from(is_sparse);
    let is_short = (m, kept_bits) == (8, 128) && result == Ty::S32 && !is_sparse;
    if n != 8
        || !(is_short || matches!((m, kept_bits), (16, 128 | 256)))
        || is_sparse && left == Ty::B1
    {
        return malformed("has a shape that its types lack");
    }
    let pairs = kept_bits / 128;
    let ([d, a, b, c], sparsity) = match is_sparse {
        true => {
            let [d, a, b, c, metadata, selector] = cx.operands()?;
            (
                [d, a, b, c],
                Some(Sparsity::of(cx, [metadata, selector], left, pairs)?),
            )
        }
        false => (cx.operands::<4>()?.each_ref(), None),
    };
    let a = sources(cx, a, pairs * m / 8, left)?;
    let tile = Tile {
        right: sources(cx, b, register_count(n * k, right), right)?,
        addend: sources(cx, c, register_count(m * n, addend), addend)?,
        result: destinations(cx, d, register_count(m * n, result), result)?,
    };
    let strips = vec![strip(cx, &a, vec![tile])];
    let multiply = Multiply {
        product,
        strips,
        sparsity,
        adds: None,
    };
    multiply.emit(cx);
    Ok(())
}

/// A first factor of one register has eight rows. It is repeated, and the lower half of the result is dropped.
pub fn strip(cx: &mut Lowering, left: &[RowId], mut tiles: Vec<Tile>) -> Strip {
    let mut pairs = left.as_chunks().0.to_vec();
    if let &[only] = left {
        pairs.push([only; 2]);
        for tile in &mut tiles {
            tile.addend.extend_from_within(..);
            tile.result.extend([cx.temporary(1); 2]);
        }
    }
    Strip { left: pairs, tiles }
}
