//! One op for the several instructions that make a 64-bit address from words.

use super::convoy::Convoy;
use super::incident::Executed;
use super::op::Action;
use super::row::{ROW_LANES, Row, RowId};
use super::spaces::Spaces;
use super::wave::Scalar;
use crate::emulator::meanings::integer::add_with_carry;
use crate::vectors::Vectors;

/// Gives `base + (index << shift)` in the enabled lanes. Each pair is a low and a high word, which need not
/// be neighbours.
#[derive(Clone, Copy)]
pub struct WideSum {
    /// Each word of the base is in one of these two, and is 0 in the other.
    pub base: [RowId; 2],
    pub uniform_base: Scalar,
    pub index: [RowId; 2],
    /// Below 32.
    pub shift: u32,
    pub result: [RowId; 2],
}

impl Action for WideSum {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, _: &mut Spaces) -> Executed {
        let (columns, shift) = (convoy.columns(), self.shift % 32);
        let pair =
            |[low, high]: [RowId; 2]| [columns.rows.register(low), columns.rows.register(high)];
        let (base, index, result) = (pair(self.base), pair(self.index), pair(self.result));
        for column in columns.rows.columns(columns.active) {
            let uniform = self.uniform_base.words(|word| columns.word(word, column));
            let row = |register| columns.rows.get(register, column);
            let (base, index) = ([row(base[0]), row(base[1])], [row(index[0]), row(index[1])]);
            let (mut sum, mut carry) = ([Row::default(); 2], [false; ROW_LANES]);
            for lane in 0..ROW_LANES {
                let (low, high) = (index[0][lane], index[1][lane]);
                let high = high << shift | low >> 1 >> (31 - shift);
                (sum[0][lane], carry[lane]) =
                    add_with_carry(base[0][lane] | uniform[0], low << shift, false);
                (sum[1][lane], _) = add_with_carry(base[1][lane] | uniform[1], high, carry[lane]);
            }
            let enabled = columns.lanes[column.number() % 32];
            for word in 0..2 {
                let row = columns.rows.get_mut(result[word], column);
                match enabled {
                    u32::MAX => *row = sum[word],
                    _ => row.blend(v, &sum[word], enabled),
                }
            }
        }
        Ok(())
    }
}
