//! `ldmatrix`, `stmatrix` and `movmatrix`. A register holds a matrix of eight lines of 16 bytes, one after another.

use super::{Shape, destinations, listed, sources};
use crate::emulator::engine::access::{Access, Order, Purpose, Transfer};
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::execute::active::{Lanes, each_half};
use crate::emulator::engine::execute::shared;
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::instruction::{Kind, Role, Use};
use crate::emulator::engine::memory::Offsets;
use crate::emulator::engine::op::{Action, Op};
use crate::emulator::engine::row::{Row, RowId, row};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::ptx::asynchronous::misaligned;
use crate::emulator::ptx::lower::memory::weak_access;
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed, unsupported};
use crate::emulator::ptx::types::Ty;
use crate::vectors::Vectors;
use std::array::from_fn;

const LINE_BYTES: u32 = 16;

/// Where in shared memory the lines of each matrix lie.
pub trait Lines: 'static {
    /// What the warp's registers say of them, read before any matrix is.
    type Known;

    fn read(&self, warp: &Lanes) -> Self::Known;

    fn of(&self, known: &Self::Known, matrix: usize) -> [u32; 8];
}

/// Lane `8m + l` has the address of line `l` of matrix `m`.
struct FromLanes(Offsets);

impl Lines for FromLanes {
    type Known = Row;

    #[inline(always)]
    fn read(&self, warp: &Lanes) -> Row {
        self.0.resolve(&warp.half.rows)
    }

    #[inline(always)]
    fn of(&self, addresses: &Row, matrix: usize) -> [u32; 8] {
        addresses.as_chunks().0[matrix % 4]
    }
}

/// For each matrix, the access that moves a word in each lane.
struct Moves<L>(L, Vec<Access>);

/// Adds the op that moves a matrix for each transfer.
pub fn emit(
    cx: &mut Lowering,
    lines: impl Lines,
    order: Order,
    transfers: impl Iterator<Item = Transfer>,
) {
    let accesses = Vec::from_iter(transfers.map(|transfer| weak_access(4, transfer, order, cx.pc)));
    cx.part.kind = Some(Kind::Shared);
    cx.part.accesses.extend(&accesses);
    cx.push(Op::vectorised(Moves(lines, accesses)));
}

pub fn loads(rows: impl IntoIterator<Item = RowId>) -> impl Iterator<Item = Transfer> {
    let purpose = Purpose::Data;
    rows.into_iter()
        .map(move |to| Transfer::Load { to, purpose })
}

impl<L: Lines> Action for Moves<L> {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        each_half(
            convoy,
            #[inline(always)]
            |mut warp| {
                let known = self.0.read(&warp);
                for (matrix, access) in self.1.iter().enumerate() {
                    move_matrix(v, access, self.0.of(&known, matrix), &mut warp, spaces)?;
                }
                Ok(())
            },
        )
    }
}

#[inline(always)]
fn move_matrix<V: Vectors>(
    v: V,
    access: &Access,
    lines: [u32; 8],
    warp: &mut Lanes,
    spaces: &mut Spaces,
) -> Executed {
    let (any, last) =
        (lines.iter()).fold((0, 0), |(any, last), &line| (any | line, line.max(last)));
    if any % LINE_BYTES != 0 {
        let line = lines
            .iter()
            .position(|line| line % LINE_BYTES != 0)
            .unwrap_or(0);
        let finding = misaligned("a line of a matrix", lines[line].into(), LINE_BYTES);
        return Err(warp.fault(access, 4 * line, finding));
    }
    let is_inside = last
        .checked_add(LINE_BYTES)
        .is_some_and(|end| end <= spaces.shared.allowed);
    if spaces.checks.is_some() || !is_inside || warp.active != u32::MAX {
        let words = Row(from_fn(|lane| {
            lines[lane / 4].wrapping_add(lane as u32 % 4 * 4)
        }));
        warp.half.rows[usize::from(row::SCRATCH)] = words;
        let offsets = Offsets {
            row: row::SCRATCH,
            bias: 0,
        };
        let Some(warp) = warp.only(warp.active) else {
            return Ok(());
        };
        return v.call(
            #[inline(always)]
            || shared::access(v, access, warp, offsets, spaces),
        );
    }
    let (memory, _) = spaces.shared.bytes.as_chunks_mut::<4>();
    match access.transfer {
        Transfer::Load { to, .. } => {
            let (words, _) = warp.half.rows[usize::from(to)].as_chunks_mut::<4>();
            for (words, line) in words.iter_mut().zip(lines) {
                let line = &memory[line as usize / 4..][..4];
                *words = from_fn(|word| u32::from_le_bytes(line[word]));
            }
        }
        Transfer::Store { from } => {
            for (words, line) in warp.row(from).as_chunks::<4>().0.iter().zip(lines) {
                memory[line as usize / 4..][..4].copy_from_slice(&words.map(u32::to_le_bytes));
            }
        }
        Transfer::Atomic { .. } => {}
    }
    Ok(())
}

/// Transposes matrices of 16-bit elements, each from the first row of a pair to the second.
pub struct Transpose(pub Vec<(RowId, RowId)>);

impl Transpose {
    pub fn emit(self, cx: &mut Lowering) {
        cx.part.crosses_lanes = true;
        cx.push(Op::vectorised(self));
    }
}

impl Action for Transpose {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, _: &mut Spaces) -> Executed {
        each_half(
            convoy,
            #[inline(always)]
            |warp| {
                for &(from, to) in &self.0 {
                    let (source, mut turned) = (*warp.row(from), Row::default());
                    for lane in 0..turned.len() {
                        let (word, shift) = (lane % 4 * 8 + lane / 8, lane / 4 % 2 * 16);
                        turned[lane] =
                            source[word] >> shift & 0xffff | source[word + 4] >> shift << 16;
                    }
                    warp.half.rows[usize::from(to)].blend(v, &turned, warp.active);
                }
                Ok(())
            },
        )
    }
}

fn take_shape(cx: &mut Lowering) -> Lowered {
    match (Shape::take(cx)?, cx.accept("b16")) {
        (Shape { m: 8, n: 8, k: 0 }, true) => Ok(()),
        _ => unsupported("a matrix other than `.m8n8` of `.b16`"),
    }
}

/// How many matrices it moves, and whether it transposes them.
fn take_form(cx: &mut Lowering) -> Lowered<(usize, bool)> {
    take_shape(cx)?;
    let count = cx.choose(&[("x1", 1), ("x2", 2), ("x4", 4)]);
    let count = count.map_or_else(|| malformed("needs `.x1`, `.x2` or `.x4`"), Ok)?;
    Ok((count, cx.accept("trans")))
}

pub fn load(cx: &mut Lowering) -> Lowered {
    let ((count, transposes), space, [list, address]) =
        (take_form(cx)?, cx.space(), cx.operands()?);
    let lines = FromLanes(cx.shared_address(address, space)?);
    if !transposes {
        let rows = destinations(cx, list, count, Ty::B16)?;
        emit(cx, lines, Order::Plain, loads(rows));
        return Ok(());
    }
    let loaded = cx.staging(count as u16);
    cx.part.writes.push(Use::rows(loaded, count as u16));
    emit(
        cx,
        lines,
        Order::Plain,
        loads(loaded..loaded + count as u16),
    );
    cx.next_part();
    cx.part.reads.push(Use::rows(loaded, count as u16));
    Transpose(
        (loaded..)
            .zip(destinations(cx, list, count, Ty::B16)?)
            .collect(),
    )
    .emit(cx);
    Ok(())
}

pub fn store(cx: &mut Lowering) -> Lowered {
    let ((count, transposes), space, [address, list]) =
        (take_form(cx)?, cx.space(), cx.operands()?);
    let staged = cx.staging(count as u16);
    let rows = sources(cx, list, count, Ty::B16)?;
    // The check of values cannot follow a store of several registers that are not neighbours.
    cx.part.writes.push(Use::rows(staged, count as u16));
    match transposes {
        true => Transpose(rows.into_iter().zip(staged..).collect()).emit(cx),
        false => rows
            .into_iter()
            .zip(staged..)
            .for_each(|(from, to)| cx.copy(from, to, 1)),
    }
    cx.next_part();
    cx.part
        .reads
        .push(Use::rows(staged, count as u16).with_role(Role::Stored));
    let lines = FromLanes(cx.shared_address(address, space)?);
    let stores = (staged..).take(count).map(|from| Transfer::Store { from });
    emit(cx, lines, Order::Plain, stores);
    Ok(())
}

pub fn transpose(cx: &mut Lowering) -> Lowered {
    take_shape(cx)?;
    if !cx.accept("trans") {
        return malformed("needs `.trans`");
    }
    let [d, a] = cx.operands()?;
    let rows = (
        cx.source(&listed(a, 1)?[0], Ty::B32)?,
        cx.destination(&listed(d, 1)?[0], Ty::B32)?,
    );
    Transpose(vec![rows]).emit(cx);
    Ok(())
}
