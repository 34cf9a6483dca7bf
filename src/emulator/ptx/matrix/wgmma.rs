//! `wgmma`: each of a warpgroup's four warps makes 16 rows of the product.
//!
//! A warp loads its operands from shared memory as `ldmatrix` would, and multiplies them at once.

use super::moves::{self, Lines, Transpose};
use super::multiply::{Multiply, Product, Strip, Tile};
use super::sparse::Sparsity;
use super::{Shape, destinations, listed, register_count, register_type};
use crate::emulator::engine::access::Order;
use crate::emulator::engine::execute::active::Lanes;
use crate::emulator::engine::instruction::counting::{self, Queue, Reach, Start, Wait};
use crate::emulator::engine::instruction::{Kind, Role, Use};
use crate::emulator::engine::row::{ROW_LANES, RowId, lanes};
use crate::emulator::engine::spaces::Awaited;
use crate::emulator::engine::synchronisation::{Synchronisation, Tracker};
use crate::emulator::engine::wave::sgpr;
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed, masks};
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::Ty;

static PRODUCTS: Queue = Queue {
    number: 0,
    counter: "wgmma.wait_group",
    operation: "product",
    depth: Some(u32::MAX),
    fills_in_order: true,
};

const WARPS: usize = 4;

fn start(ends_batch: bool) -> Start {
    Start {
        queue: &PRODUCTS,
        lanes: counting::Lanes::All,
        ends_batch,
        reach: Reach::Group,
    }
}

pub fn lower(cx: &mut Lowering) -> Lowered {
    if cx.accept("mma_async") {
        return multiply(cx);
    } else if cx.accept("wait_group") {
        return wait(cx);
    }
    let [] = cx.operands()?;
    if cx.accept("commit_group") {
        cx.part.counting.starts.push(start(true));
        cx.part.kind = Some(Kind::Wait);
        cx.each_warp(|wave, spaces| {
            let batches = wave.word(masks::BATCHES).wrapping_add(1);
            wave.set_word(masks::BATCHES, batches);
            spaces.synchronise(Synchronisation::Commit(&PRODUCTS, 1 << wave.halves[0].wave));
            Ok(())
        });
    } else if cx.accept("fence") {
        cx.part.kind = Some(Kind::Fence);
    } else {
        return malformed("is no form of `wgmma`");
    }
    Ok(())
}

/// A product is complete only once all four warps have made their parts. Libraries rely on that when one thread
/// frees the operands' memory for them all.
fn wait(cx: &mut Lowering) -> Lowered {
    let [left] = cx.operands()?;
    let (left, is_over) = (cx.immediate(left)?.min(1 << 16) as u32, cx.temporary_mask());
    let queue = &PRODUCTS;
    cx.part.counting.waits.push(Wait { queue, left });
    cx.part.kind = Some(Kind::Wait);
    cx.each_active_warp(move |warp, spaces| {
        let (wave, units) = (warp.number, warp.convoy.waves.units());
        let team = 0xf << (wave / WARPS * WARPS) & u32::MAX >> (32 - units.len());
        let wanted = units[wave].word(masks::BATCHES).wrapping_sub(left);
        let is_behind =
            |&other: &usize| (units[other].word(masks::BATCHES).wrapping_sub(wanted) as i32) < 0;
        let behind = lanes(team).find(is_behind);
        warp.set_mask(is_over, behind.map_or(u32::MAX, |_| 0));
        match behind {
            None => spaces.synchronise(Synchronisation::Wait {
                queue,
                left,
                wave,
                team,
            }),
            Some(other) => warp.wait_in_vain(
                spaces,
                Awaited {
                    at: warp.actor(warp.active),
                    explain: |[other, _]| {
                        format!("warp {other} of the warpgroup has not committed the same `wgmma`")
                    },
                    state: [other as u64, 0],
                    weight: 0,
                },
            ),
        }
        Ok(())
    });
    cx.wait_until(is_over);
    Ok(())
}

/// An operand in shared memory, as matrices of eight lines.
struct Described {
    descriptor: RowId,
    /// For each matrix: its place among the operand's rows or columns, and along the depth.
    places: Vec<[u32; 2]>,
    /// How many places further down each later warp begins.
    per_warp: u32,
    /// True if a line runs across the depth.
    is_transposed: bool,
}

/// The fields of a descriptor, in bytes.
struct Layout {
    start: u32,
    leading: u32,
    stride: u32,
    /// From one line of a matrix to the next. Their pieces of 16 bytes are swizzled within it.
    pitch: u32,
    /// Where in its eight lines of 128 bytes the pattern of that begins.
    base: u32,
    first_place: u32,
}

impl Lines for Described {
    type Known = Layout;

    #[inline(always)]
    fn read(&self, warp: &Lanes) -> Layout {
        let lane = warp.active.trailing_zeros() as usize % ROW_LANES;
        let [low, high] = [0, 1].map(|word| warp.row(self.descriptor + word)[lane]);
        let bytes = |field: u32| (field & 0x3fff) << 4;
        Layout {
            start: bytes(low),
            leading: bytes(low >> 16),
            stride: bytes(high),
            pitch: [16, 128, 64, 32][high as usize >> 30],
            base: high >> 17 & 7,
            first_place: self.per_warp * (warp.half.wave % WARPS) as u32,
        }
    }

    #[inline(always)]
    fn of(&self, layout: &Layout, matrix: usize) -> [u32; 8] {
        let ([outer, depth], &Layout { pitch, .. }) = (self.places[matrix], layout);
        let outer = outer + layout.first_place;
        // Without a swizzle the two offsets keep their axes.
        let [along, across] = if self.is_transposed && pitch > 16 {
            [outer, depth]
        } else {
            [depth, outer]
        };
        let along =
            (along << 4 & (pitch - 1)) + (along << 4 >> pitch.trailing_zeros()) * layout.leading;
        let first = layout.start + along + across * layout.stride;
        std::array::from_fn(|line| {
            let address = first + line as u32 * pitch;
            (address ^ (address >> 7).wrapping_sub(layout.base) << 4 & (pitch - 1)) & 0x3ffff
        })
    }
}

/// Loads an operand into staging rows, and gives those.
fn load(
    cx: &mut Lowering,
    descriptor: &Operand,
    places: Vec<[u32; 2]>,
    per_warp: u32,
    is_transposed: bool,
) -> Lowered<Vec<RowId>> {
    let count = places.len() as u16;
    let (first, descriptor) = (
        cx.staging(count),
        cx.source_for(descriptor, Ty::B64, Role::Address)?,
    );
    let (rows, uses) = (first..first + count, Use::rows(first, count));
    let lines = Described {
        descriptor,
        places,
        per_warp,
        is_transposed,
    };
    cx.part.writes.push(uses.clone());
    moves::emit(
        cx,
        lines,
        Order::Asynchronous(Tracker::Queue(&PRODUCTS)),
        moves::loads(rows.clone()),
    );
    cx.next_part();
    if is_transposed {
        cx.part.reads.push(uses.clone());
        cx.part.writes.push(uses);
        Transpose(rows.clone().map(|row| (row, row)).collect()).emit(cx);
        cx.next_part();
    }
    Ok(rows.collect())
}

fn multiply(cx: &mut Lowering) -> Lowered {
    let (is_sparse, Shape { m, n, k }) = (Sparsity::is_asked(cx), Shape::take(cx)?);
    let [result, left, right] = [cx.ty()?, cx.ty()?, cx.ty()?];
    let mut product = Product::take(cx, result, [left, right], result)?;
    let depth = 2 << usize::from(is_sparse);
    let is_known = left.bits() >= 8 || left == Ty::B1 && !is_sparse;
    if m != 64
        || !matches!((n, n % 8), (8..=256, 0))
        || k * left.bits() as usize != 128 * depth
        || !is_known
    {
        return malformed("has a shape that its types lack");
    }
    let (d, a, b, metadata, adds, flags) = match &cx.instruction.operands[..] {
        [d, a, b, metadata, selector, adds, flags @ ..] if is_sparse => {
            (d, a, b, Some([metadata, selector]), adds, flags)
        }
        [d, a, b, adds, flags @ ..] if !is_sparse => (d, a, b, None, adds, flags),
        _ => return malformed("has too few operands"),
    };
    let is_in_registers = matches!(a, Operand::Vector(_));
    let flags = flags.iter().map(|flag| Ok(cx.immediate(flag)? as i32));
    let (signs, [turns_a, turns_b]) = match (left.bits(), &flags.collect::<Lowered<Vec<_>>>()?[..])
    {
        (_, []) if !left.is_float() => ([1, 1], [0, 0]),
        (8 | 32, &[a, b]) if left.is_float() => ([a, b], [0, 0]),
        (16, &[a, b, turns_b]) if is_in_registers => ([a, b], [0, turns_b]),
        (16, &[a, b, turns_a, turns_b]) if !is_in_registers => ([a, b], [turns_a, turns_b]),
        _ => return malformed("has the wrong number of scales and transposes for its types"),
    };
    product.is_negated = (signs[0] < 0) != (signs[1] < 0);

    let places = (0..n as u32 / 8).flat_map(|tile| (0..depth as u32).map(move |step| [tile, step]));
    let b = load(cx, b, places.collect(), 0, turns_b != 0)?;
    let a = match is_in_registers {
        true => {
            let held = |register| cx.source_for(register, register_type(left), Role::Held);
            listed(a, 4)?.iter().map(held).collect::<Lowered<_>>()?
        }
        false => {
            let rows = load(cx, a, vec![[0, 0], [1, 0], [0, 1], [1, 1]], 2, turns_a != 0)?;
            cx.part.reads.push(Use::rows(rows[0], 4));
            rows
        }
    };
    cx.part.reads.push(Use::rows(b[0], b.len() as u16));
    let sparsity = metadata
        .map(|operands| Sparsity::of(cx, operands, left, 2))
        .transpose()?;
    let d = destinations(cx, d, register_count(16 * n, result), result)?;
    // The check of waits takes time for each pair of uses, so neighbouring rows make one.
    let runs = d.chunk_by(|row, next| row + 1 == *next);
    cx.part.writes = runs
        .map(|run| Use::rows(run[0], run.len() as u16))
        .collect();
    let adds = cx.predicate(adds)?;
    if adds != sgpr::ZERO {
        // An earlier product into the same registers need not be waited for.
        let kept = cx
            .part
            .writes
            .iter()
            .map(|it| it.clone().with_role(Role::Kept));
        cx.part.reads.extend(kept);
    }
    let tile = |(right, sums): (&[RowId], &[RowId])| Tile {
        right: right.to_vec(),
        addend: sums.to_vec(),
        result: sums.to_vec(),
    };
    let strip = Strip {
        left: a.as_chunks().0.to_vec(),
        tiles: b
            .chunks(depth)
            .zip(d.chunks(d.len() * 8 / n))
            .map(tile)
            .collect(),
    };
    // Unoptimised code stores the sums to its stack at once, and the assembler waits for them there.
    if !cx.launch.module.is_debug {
        cx.part.counting.starts.push(start(false));
    }
    let multiply = Multiply {
        product,
        strips: vec![strip],
        sparsity,
        adds: Some(adds),
    };
    multiply.emit(cx);
    Ok(())
}
