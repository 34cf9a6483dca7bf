//! First factors that keep half of their elements along the depth.

use crate::emulator::engine::registers::Rows;
use crate::emulator::engine::row::{ROW_LANES, RowId};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::Ty;

/// Says where along the depth each element of a sparse first factor belongs.
#[derive(Clone, Copy)]
pub struct Sparsity {
    metadata: RowId,
    /// Which lanes of each four hold the metadata.
    selector: usize,
}

impl Sparsity {
    /// Takes `.sp` in either spelling.
    pub fn is_asked(cx: &mut Lowering) -> bool {
        cx.accept("sp") || cx.accept("sp::ordered_metadata")
    }

    /// `pairs` is how many the strip has.
    pub fn of(
        cx: &mut Lowering,
        [metadata, selector]: [&Operand; 2],
        element: Ty,
        pairs: usize,
    ) -> Lowered<Self> {
        let (selector, choices) = (cx.immediate(selector)?, 4 / Self::lanes(element, pairs));
        if selector >= choices as u64 {
            return malformed(format!(
                "has the selector {selector}, which must be below {choices}"
            ));
        }
        Ok(Self {
            metadata: cx.source(metadata, Ty::B32)?,
            selector: selector as usize,
        })
    }

    /// How many lanes of each four hold metadata.
    fn lanes(element: Ty, pairs: usize) -> usize {
        pairs * if element.bits() >= 16 { 1 } else { 2 }
    }

    /// For one part of each word of a pair of registers, which element of the second factor it meets:
    /// 4 times the step, plus the place in it.
    ///
    /// Four bits of metadata are for a chunk of the depth, and give the places of the two quarters of it that are
    /// kept. A quarter is an element, or two of 4 bits, or half of a `tf32`.
    #[inline(never)]
    pub fn picks(
        self,
        rows: &Rows,
        element: Ty,
        pairs: usize,
        pair: usize,
        part: usize,
    ) -> [u32; 2 * ROW_LANES] {
        let quarter_bits = (element.bits() as usize).clamp(8, 16);
        std::array::from_fn(|index| {
            let (is_lower, four, place) = (index / ROW_LANES, index % ROW_LANES / 4, index % 4);
            let bit = 32 * (4 * pair + place) + part * element.bits() as usize;
            let (quarter, chunk) = (bit / quarter_bits, bit / quarter_bits / 2);
            let (lane, shift) = match quarter_bits {
                16 => (chunk / 4, 16 * is_lower + 4 * (chunk % 4)),
                _ => (2 * (chunk / 8) + is_lower, 4 * (chunk % 8)),
            };
            let first = 4 * four + self.selector * Self::lanes(element, pairs);
            let bits = rows[usize::from(self.metadata)][first + lane] as usize >> shift;
            let met =
                (4 * chunk + (bits >> (2 * (quarter % 2)) & 3)) * quarter_bits + bit % quarter_bits;
            let step = met % 32 / element.bits() as usize * 2 * pairs + met / 128;
            (4 * step + met / 32 % 4) as u32
        })
    }
}
