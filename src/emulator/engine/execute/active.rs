//! The lanes that take part in one memory instruction.

use crate::emulator::engine::access::{Access, Transfer};
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::incident::{Executed, Incident};
use crate::emulator::engine::row::{ROW_LANES, Row, RowId, lanes};
use crate::emulator::engine::wave::{Half, ScalarUnit, sgpr};
use crate::finding::Finding;
use crate::vectors::Vectors;

/// The active lanes of one half of a wave, at one memory instruction.
pub struct Lanes<'a> {
    pub half: &'a mut Half,
    pub active: u32,
    pub unit: &'a ScalarUnit,
}

impl Lanes<'_> {
    #[cold]
    pub fn fault(&self, op: &Access, lane: usize, finding: Finding) -> Box<Incident> {
        let mut incident = Incident::new(finding, self.half.first_thread + lane, op.pc);
        incident.variable = op.stated.and_then(|stated| stated.variable);
        incident
    }

    #[inline(always)]
    pub fn row(&self, row: RowId) -> &Row {
        &self.half.rows[usize::from(row)]
    }

    /// The active lanes of the whole wave.
    #[inline(always)]
    pub fn exec(&self) -> u64 {
        self.unit.pair(sgpr::EXEC)
    }

    /// The same access by the lanes of `active` only, or `None` if that mask is empty.
    #[inline(always)]
    pub fn only(&mut self, active: u32) -> Option<Lanes<'_>> {
        (active != 0).then_some(Lanes {
            half: self.half,
            active,
            unit: self.unit,
        })
    }

    /// Applies an atomic operation lane by lane. `update` replaces the value at a lane's address by
    /// the given function of it, and gives back the old one.
    #[inline(always)]
    pub fn each_atomic(
        &mut self,
        op: &Access,
        mut update: impl FnMut(usize, &dyn Fn(u64) -> u64) -> Result<u64, Box<Finding>>,
    ) -> Executed {
        let Transfer::Atomic {
            atomic,
            operands,
            returns,
        } = op.transfer
        else {
            return Ok(());
        };
        for lane in lanes(self.active) {
            let high = |row: RowId| {
                if atomic.wide {
                    self.row(row + 1)[lane]
                } else {
                    0
                }
            };
            let [a, b] =
                operands.map(|row| u64::from(self.row(row)[lane]) | u64::from(high(row)) << 32);
            let old = update(lane, &|old| atomic.function.apply(old, a, b));
            let old = old.map_err(|finding| self.fault(op, lane, *finding))?;
            if let Some(row) = returns.map(usize::from) {
                self.half.rows[row][lane] = old as u32;
                if atomic.wide {
                    self.half.rows[row + 1][lane] = (old >> 32) as u32;
                }
            }
        }
        Ok(())
    }
}

/// Calls `action` for each half that has an active lane.
#[inline(always)]
pub fn each_half(convoy: &mut Convoy, action: impl FnMut(Lanes) -> Executed) -> Executed {
    each_half_among(convoy, u32::MAX, action)
}

#[inline(always)]
pub fn each_half_among(
    convoy: &mut Convoy,
    halves: u32,
    mut action: impl FnMut(Lanes) -> Executed,
) -> Executed {
    for number in lanes(convoy.columns().active & halves) {
        let active = convoy.columns().lanes[number];
        let (unit, half) = convoy.waves.half(number);
        action(Lanes { half, active, unit })?;
    }
    Ok(())
}

/// An atomic operation on a half at an address, made of one on the word around it. `update` is given that word's
/// address and the function for it, and gives its old value.
pub fn update_half(
    address: u64,
    function: &dyn Fn(u64) -> u64,
    update: impl FnOnce(u64, &dyn Fn(u64) -> u64) -> Option<u64>,
) -> Option<u64> {
    let shift = 8 * (address & 2);
    let half = |word: u64| word >> shift & 0xffff;
    let on_word = |word: u64| word & !(0xffff << shift) | (function(half(word)) & 0xffff) << shift;
    update(address & !2, &on_word).map(half)
}

/// Calls `action`, in a function of its own, for the lanes that a batch has left `unserved` in `halves`.
#[inline(always)]
pub fn each_unserved<V: Vectors>(
    v: V,
    convoy: &mut Convoy,
    (halves, unserved): (u32, &[u32; 32]),
    mut action: impl FnMut(Lanes) -> Executed,
) -> Executed {
    if halves == 0 {
        return Ok(());
    }
    v.call(
        #[inline(always)]
        move || {
            each_half_among(
                convoy,
                halves,
                #[inline(always)]
                |each| {
                    let active = unserved[each.half.first_thread / ROW_LANES];
                    action(Lanes { active, ..each })
                },
            )
        },
    )
}
