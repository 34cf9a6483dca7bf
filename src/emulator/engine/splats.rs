//! Chooses the rows that hold an instruction's scalar sources in every lane.

use super::op::Op;
use super::permute::Broadcast;
use super::row::{RowId, row};
use super::wave::{Scalar, Word};

/// A mask of the rows from [`row::SPLAT`] on that one instruction uses.
#[derive(Default)]
pub struct Splats(u32);

impl Splats {
    /// The first of the rows that hold one or two words of a scalar, once the ops that this adds have run.
    pub fn rows(&mut self, scalar: Scalar, words: u16, ops: &mut Vec<Op>) -> RowId {
        let words = &scalar.parts()[..words.into()];
        let is_ready = |ready: &[u32]| {
            let ready = ready.iter().map(|&word| Word::Constant(word));
            ready.eq(words.iter().copied())
        };
        if let Some(ready) = row::CONSTANTS.windows(words.len()).position(is_ready) {
            return row::CONSTANT + ready as RowId;
        }
        let first = self.take(words);
        for (row, &word) in (first..).zip(words) {
            ops.push(Op::vectorised(Broadcast(row, word)));
        }
        first
    }

    /// One scalar always asks for the same rows, which may then hold it already.
    fn take(&mut self, words: &[Word]) -> RowId {
        let key = match words[0] {
            Word::Register(register) => !u32::from(register),
            Word::Constant(word) => word,
        };
        let slots = row::SPLATS + 1 - words.len();
        let wanted = ((u64::from(key.wrapping_mul(0x9e37_79b9)) * slots as u64) >> 32) as usize;
        let mask = |slot: usize| (2 * words.len() as u32 - 1) << slot;
        // An instruction has few scalars, so there is always room.
        let mut free = (wanted..slots)
            .chain(0..wanted)
            .filter(|&slot| self.0 & mask(slot) == 0);
        let slot = free.next().unwrap_or(wanted);
        self.0 |= mask(slot);
        row::SPLAT + slot as RowId
    }
}
