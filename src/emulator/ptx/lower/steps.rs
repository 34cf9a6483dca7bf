//! Builds an instruction from functions of one lane, and from functions of masks.

use super::Lowering;
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::lanes::{Operation, Step, unary};
use crate::emulator::engine::op::{Action, Op};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::wave::sgpr;
use crate::vectors::Vectors;

pub struct PendingStep {
    op: Box<dyn FnOnce(Step) -> Op>,
    step: Step,
    words: u16,
}

impl Lowering<'_> {
    /// Applies a function to up to three sources, and gives the temporary that holds its result.
    pub fn step(&mut self, operation: Operation, sources: &[RowId]) -> RowId {
        self.step_with_masks(operation, sources, sgpr::ZERO).0
    }

    /// The same for a function that takes each lane's bit of a mask, or gives one. The mask that comes back has
    /// no lane that is not active.
    pub fn step_with_masks(
        &mut self,
        operation: Operation,
        sources: &[RowId],
        mask_in: u8,
    ) -> (RowId, u8) {
        self.flush();
        let words = operation.result.words();
        let step = Step {
            sources: std::array::from_fn(|index| *sources.get(index).unwrap_or(&row::LANE)),
            result: self.temporary(words),
            ignored: u32::MAX,
            mask_in,
            merges_mask: false,
            mask_out: match operation.gives_mask {
                true => self.temporary_mask(),
                false => sgpr::DISCARD,
            },
        };
        let op = operation.op;
        self.pending = Some(PendingStep { op, step, words });
        (step.result, step.mask_out)
    }

    pub(super) fn flush(&mut self) {
        let pending = self.pending.take();
        (self.part.ops).extend(pending.map(|PendingStep { op, step, .. }| op(step)));
    }

    /// Moves the active lanes of some rows. If the last step made them, it writes to `to` in their place.
    pub fn copy(&mut self, from: RowId, to: RowId, words: u16) {
        match &mut self.pending {
            Some(last) if (last.step.result, last.words) == (from, words) => {
                (last.step.result, last.step.ignored) = (to, 0);
                self.flush();
            }
            _ if from == to => {}
            _ => {
                for word in 0..words {
                    let copy = self.step(unary(|word: u32| word), &[from + word]);
                    self.copy(copy, to + word, 1);
                    self.next_temporary -= u16::from(copy < row::VGPR0);
                }
            }
        }
    }

    /// Applies a function to three masks, and gives the temporary that holds its result.
    pub fn combine_masks(
        &mut self,
        sources: [u8; 3],
        function: impl Fn(u32, u32, u32) -> u32 + 'static,
    ) -> u8 {
        let result = self.temporary_mask();
        self.push(Op::portable(Masks(sources, result, function)));
        result
    }

    /// Moves the active lanes of a mask. If the last step made nothing else, it writes to `to` in its place.
    pub fn copy_mask(&mut self, from: u8, to: u8) {
        if let Some(last) = &mut self.pending
            && (last.step.mask_out, last.words) == (from, 0)
        {
            (last.step.mask_out, last.step.merges_mask) = (to, true);
            return self.flush();
        }
        let merge = |new, old, active: u32| new & active | old & !active;
        self.push(Op::portable(Masks([from, to, sgpr::EXEC], to, merge)));
    }
}

struct Masks<F>([u8; 3], u8, F);

impl<F: Fn(u32, u32, u32) -> u32 + 'static> Action for Masks<F> {
    #[inline(always)]
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, _: &mut Spaces) -> Executed {
        let &Self([a, b, c], result, ref function) = self;
        convoy.each_unit_with(
            false,
            #[inline(always)]
            |unit| unit.set_word(result, function(unit.word(a), unit.word(b), unit.word(c))),
        );
        Ok(())
    }
}
