//! `wmma.load` and `wmma.store`, as plain accesses by each lane.

use super::wmma::{Fragment, Matrix};
use super::{Shape, listed, register_type, require_whole_warp, take_layout};
use crate::emulator::engine::access::{Address, Purpose, Transfer};
use crate::emulator::engine::instruction::{Role, Use};
use crate::emulator::engine::lanes::binary;
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::ptx::lower::memory::{Consistency, Place};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed, unsupported};
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::{Space, Ty};
use crate::finding::{Finding, FindingKind};

/// A fragment's matrix in memory.
struct Stored {
    fragment: Fragment,
    matrix: Matrix,
    element: Ty,
    space: Space,
    /// True if the elements of a register are neighbours in memory too.
    is_in_line: bool,
}

impl Stored {
    fn take(cx: &mut Lowering, matrices: &[(&str, Matrix)]) -> Lowered<Self> {
        require_whole_warp(cx);
        let Some(matrix) = cx.choose(matrices) else {
            return malformed("does not say which matrix it moves");
        };
        let (is_by_rows, shape) = (take_layout(cx)?, Shape::take(cx)?);
        let (space, element) = (cx.space(), cx.ty()?);
        let fragment = Fragment::of(shape, matrix, element)?;
        let is_in_line = is_by_rows == fragment.is_along_rows;
        if element.bits() < 8 && !is_in_line {
            return malformed("has a layout that elements of less than a byte lack");
        }
        Ok(Self {
            fragment,
            matrix,
            element,
            space,
            is_in_line,
        })
    }

    /// How many accesses a register takes, and the bytes of each.
    fn pieces(&self) -> (u16, u32) {
        let whole = register_type(self.element).bits();
        let bits = if self.is_in_line {
            whole
        } else {
            self.element.bits()
        };
        ((whole / bits) as u16, bits / 8)
    }

    /// The bytes that a lane moves at once in ptxas's code for sm_75 to sm_90. Each line must start at a multiple.
    fn alignment(&self) -> u32 {
        let (bits, is_sums) = (self.element.bits(), self.matrix == Matrix::Sums);
        let is_shared = self.space == Space::Shared;
        // Halves that are not in line are moved as if they were, and transposed in registers.
        let is_packed = bits == 16 || bits < 16 && self.is_in_line;
        match (is_packed, is_sums) {
            // This is `ldmatrix`.
            (true, false) if is_shared => 16,
            (true, _) => 4,
            (false, true) if self.is_in_line => 2 * bits / 8,
            (false, _) => bits / 8,
        }
    }

    /// A GPU faults on such a stride, or rounds it down and moves other elements.
    fn require_aligned_stride(&self, cx: &mut Lowering, stride: RowId) {
        let (alignment, bits) = (self.alignment(), self.element.bits());
        let multiple = 8 * alignment / bits;
        cx.each_active_warp(move |warp, _| match warp.row(stride)[0] {
            elements if elements.is_multiple_of(multiple) => Ok(()),
            elements => {
                let message = format!(
                    "a tile's stride of {elements} elements leaves its lines misaligned: it must be a multiple of \
                     {multiple} here, and of {} to suit every GPU",
                    128 / bits
                );
                let finding = Finding::new(FindingKind::MisalignedAccess, message);
                warp.fault(1, finding.with_detail("alignment", alignment))
            }
        });
    }

    /// Makes an access for each piece of each register. `transfer` is given the numbers of both.
    fn access(
        &self,
        cx: &mut Lowering,
        address: &Operand,
        stride: Option<&Operand>,
        transfer: impl Fn(usize, u16) -> Transfer,
    ) -> Lowered {
        let (start, (pieces, bytes)) = (cx.place(address, self.space)?, self.pieces());
        cx.require_alignment(start, self.alignment(), transfer(0, 0).verb());
        let line = Operand::Integer(self.fragment.sizes[usize::from(self.is_in_line)] as u64);
        let stride = cx.source_for(stride.unwrap_or(&line), Ty::U32, Role::Address)?;
        self.require_aligned_stride(cx, stride);
        let (spread, bits, is_in_line) =
            (self.fragment.spread, self.element.bits(), self.is_in_line);
        for (register, &[across, along]) in self.fragment.places.iter().enumerate() {
            for piece in 0..pieces {
                let offset = binary(move |stride: u32, lane: u32| {
                    let across = (across + lane as usize / 4) as u64;
                    let along = (along + usize::from(piece) + lane as usize % 4 * spread) as u64;
                    let [line, within] = if is_in_line {
                        [across, along]
                    } else {
                        [along, across]
                    };
                    (line * u64::from(stride) + within) * u64::from(bits) / 8
                });
                let offset = cx.step(offset, &[stride, row::LANE]);
                let address = moved(cx, start.address, offset)?;
                cx.unaligned_access(
                    Place { address, ..start },
                    bytes,
                    transfer(register, piece),
                    Consistency::WEAK,
                );
            }
        }
        Ok(())
    }
}

/// Adds 64 bits to each lane's address.
fn moved(cx: &mut Lowering, address: Address, offset: RowId) -> Lowered<Address> {
    let mut add = |base| cx.step(binary(u64::wrapping_add), &[base, offset]);
    Ok(match address {
        Address::Global(base) => Address::Global(add(base)),
        Address::GlobalFrom { lanes, .. } => {
            let wide = binary(|base: u32, offset: u64| offset.wrapping_add(base.into()));
            Address::Global(cx.step(wide, &[lanes, offset]))
        }
        Address::Flat(base) => Address::Flat(add(base)),
        Address::Shared(base) => {
            Address::Shared(cx.step(binary(u32::wrapping_add), &[base, offset]))
        }
        _ => return unsupported("that state space"),
    })
}

/// The first two operands, and the stride if there is one.
fn operands<'a>(cx: &Lowering<'a>) -> Lowered<([&'a Operand; 2], Option<&'a Operand>)> {
    match &cx.instruction.operands[..] {
        [first, second] => Ok(([first, second], None)),
        _ => cx
            .operands()
            .map(|[first, second, stride]| ([first, second], Some(stride))),
    }
}

pub fn load(cx: &mut Lowering) -> Lowered {
    let stored = Stored::take(
        cx,
        &[("a", Matrix::A), ("b", Matrix::B), ("c", Matrix::Sums)],
    )?;
    let (([list, address], stride), ty) = (operands(cx)?, register_type(stored.element));
    let (registers, (pieces, bytes)) =
        (listed(list, stored.fragment.places.len())?, stored.pieces());
    // A register may be both the stride and a destination.
    let count = registers.len() as u16 * pieces * ty.words();
    let loaded = cx.staging(count);
    let row_of = |register: usize, piece| loaded + (register as u16 * pieces + piece) * ty.words();
    cx.part.writes.push(Use::rows(loaded, count));
    stored.access(cx, address, stride, |register, piece| Transfer::Load {
        to: row_of(register, piece),
        purpose: Purpose::Data,
    })?;
    cx.next_part();
    cx.part.reads.push(Use::rows(loaded, count));
    for (number, register) in registers.iter().enumerate() {
        let joined = (1..pieces).fold(row_of(number, 0), |low, piece| {
            let join =
                binary(move |low: u32, high: u32| low | high << (8 * bytes * u32::from(piece)));
            cx.step(join, &[low, row_of(number, piece)])
        });
        cx.write(register, ty, joined)?;
    }
    Ok(())
}

pub fn store(cx: &mut Lowering) -> Lowered {
    let stored = Stored::take(cx, &[("d", Matrix::Sums)])?;
    let (([address, list], stride), ty) = (operands(cx)?, register_type(stored.element));
    let (registers, (pieces, _)) = (listed(list, stored.fragment.places.len())?, stored.pieces());
    let count = registers.len() as u16 * pieces * ty.words();
    let parted = cx.staging(count);
    let row_of = |register: usize, piece| parted + (register as u16 * pieces + piece) * ty.words();
    cx.part.writes.push(Use::rows(parted, count));
    for (number, register) in registers.iter().enumerate() {
        let source = cx.source(register, ty)?;
        cx.copy(source, row_of(number, 0), ty.words());
        // Only halves come in pieces.
        if pieces == 2 {
            let high = cx.step(binary(|pair: u32, ()| pair >> 16), &[source]);
            cx.copy(high, row_of(number, 1), 1);
        }
    }
    cx.next_part();
    cx.part
        .reads
        .push(Use::rows(parted, count).with_role(Role::Stored));
    stored.access(cx, address, stride, |register, piece| Transfer::Store {
        from: row_of(register, piece),
    })
}
