//! Ops that work on one warp at a time, and the operands that they read lane by lane.

use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::execute::active::Lanes;
use crate::emulator::engine::incident::{Actor, Executed, Incident};
use crate::emulator::engine::memory::Offsets;
use crate::emulator::engine::op::{Action, Op};
use crate::emulator::engine::row::{ROW_LANES, Row, RowId, lanes};
use crate::emulator::engine::spaces::{Awaited, Spaces};
use crate::emulator::engine::wave::sgpr;
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::Space;
use crate::finding::Finding;
use crate::vectors::Vectors;

/// A warp that has an active lane.
pub struct Warp<'a> {
    /// Of this warp alone.
    pub convoy: Convoy<'a>,
    pub number: usize,
    pub active: u32,
    pub pc: u64,
}

/// An address in global memory for each lane.
#[derive(Clone, Copy)]
pub struct Pointers {
    row: RowId,
    offset: i64,
}

impl Warp<'_> {
    #[inline(always)]
    pub fn row(&self, row: RowId) -> &Row {
        &self.convoy.waves.halves()[self.number].rows[usize::from(row)]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: RowId) -> &mut Row {
        &mut self.convoy.waves.half(self.number).1.rows[usize::from(row)]
    }

    #[inline(always)]
    pub fn pair(&self, row: RowId, lane: usize) -> u64 {
        u64::from(self.row(row + 1)[lane]) << 32 | u64::from(self.row(row)[lane])
    }

    #[inline(always)]
    pub fn shared_address(&self, offsets: Offsets, lane: usize) -> u32 {
        self.row(offsets.row)[lane].wrapping_add(offsets.bias)
    }

    #[inline(always)]
    pub fn global_address(&self, pointers: Pointers, lane: usize) -> u64 {
        (self.pair(pointers.row, lane)).wrapping_add_signed(pointers.offset)
    }

    pub fn mask(&self, register: u8) -> u32 {
        self.convoy.waves.units()[self.number].word(register)
    }

    pub fn set_mask(&mut self, register: u8, lanes: u32) {
        (self.convoy).each_unit_with(false, |unit| unit.set_word(register, lanes));
    }

    /// Some of its lanes, at a memory instruction.
    pub fn lanes(&mut self, active: u32) -> Lanes<'_> {
        let (unit, half) = self.convoy.waves.half(self.number);
        Lanes { half, active, unit }
    }

    /// Each address that an active lane has, with the lanes that have it.
    pub fn by_address(&self, offsets: Offsets) -> impl Iterator<Item = (u32, u32)> + use<> {
        let (addresses, mut left) = (self.row(offsets.row).plus(offsets.bias), self.active);
        std::iter::from_fn(move || {
            let address = addresses[lanes(left).next()?];
            let alike = (0..ROW_LANES).fold(0, |mask, lane| {
                mask | u32::from(addresses[lane] == address) << lane
            }) & left;
            left &= !alike;
            Some((address, alike))
        })
    }

    /// The first of these lanes, at this instruction.
    pub fn actor(&self, lanes: u32) -> Actor {
        Actor {
            thread: self.number * ROW_LANES + lanes.trailing_zeros() as usize % ROW_LANES,
            pc: self.pc,
        }
    }

    #[cold]
    pub fn fault<T>(&self, lanes: u32, finding: Finding) -> Executed<T> {
        Err(Incident::new(finding, self.actor(lanes).thread, self.pc))
    }

    /// Lets all others run before these lanes look again.
    pub fn wait_in_vain(&mut self, spaces: &mut Spaces, awaited: Awaited) {
        spaces.wait_in_vain(awaited);
        self.convoy.use_up_slice();
    }
}

struct EachActiveWarp<F>(u64, F);

impl<F: Fn(&mut Warp, &mut Spaces) -> Executed + 'static> Action for EachActiveWarp<F> {
    #[inline(always)]
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        let clock = convoy.clock;
        for number in lanes(convoy.members()) {
            let mut warp = Warp {
                active: convoy.waves.units()[number].word(sgpr::EXEC),
                convoy: Convoy::new(convoy.waves, 1 << number, clock),
                number,
                pc: self.0,
            };
            if warp.active != 0 {
                self.1(&mut warp, spaces)?;
            }
            convoy.clock = convoy.clock.max(warp.convoy.clock);
        }
        Ok(())
    }
}

impl Lowering<'_> {
    pub fn each_active_warp(
        &mut self,
        action: impl Fn(&mut Warp, &mut Spaces) -> Executed + 'static,
    ) {
        self.push(Op::portable(EachActiveWarp(self.pc, action)));
    }

    /// An address that must be in shared memory. The low word of a generic one is the same.
    pub fn shared_address(&mut self, operand: &Operand, space: Space) -> Lowered<Offsets> {
        if !matches!(space, Space::Shared | Space::Cluster | Space::Generic) {
            return malformed("needs an address in shared memory");
        }
        let (row, offset) = self.address_rows(operand, space)?;
        let bias = offset as u32;
        Ok(Offsets { row, bias })
    }

    pub fn global_address(&mut self, operand: &Operand, space: Space) -> Lowered<Pointers> {
        let (row, offset) = self.address_rows(operand, space)?;
        Ok(Pointers { row, offset })
    }
}
