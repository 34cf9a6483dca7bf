//! Gives registers their rows and masks. Those whose lives do not overlap share them.

use super::{Home, Register};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// The first row and the first mask that nothing has.
#[derive(Clone, Copy)]
pub struct Free {
    pub row: u32,
    pub mask: u8,
}

/// Gives a home to each register that still needs one. Predicates take rows once the masks below `mask_limit` are
/// gone. The rows mean nothing if the last of them is too high for a row's number.
pub fn allocate(registers: &mut [Register], mut free: Free, mask_limit: u8) -> Free {
    let needs_home = |&id: &usize| registers[id].home == Home::Unplaced;
    let mut waiting = Vec::from_iter((0..registers.len()).filter(needs_home));
    waiting.sort_by_key(|&id| registers[id].life.span.start);
    // Homes that have been given up, by their size in rows. A mask has none.
    let mut vacant: [Vec<Home>; 5] = Default::default();
    let mut living = BinaryHeap::new();
    for id in waiting {
        let Range { start, end } = registers[id].life.span;
        while let Some(&Reverse((ended, other, size))) = living.peek()
            && ended <= start
        {
            let other: &Register = &registers[other];
            Vec::push(&mut vacant[usize::from(size)], other.home.clone());
            living.pop();
        }
        let has_mask = !vacant[0].is_empty() || free.mask < mask_limit;
        let size = match registers[id].bits {
            1 if has_mask => 0,
            bits => bits.div_ceil(32) as u8,
        };
        registers[id].home = vacant[usize::from(size)].pop().unwrap_or_else(|| {
            let Free { row, mask } = free;
            (free.row, free.mask) = (row + u32::from(size), mask + u8::from(size == 0));
            match size {
                0 => Home::Mask(mask),
                _ => Home::Rows(row as u16),
            }
        });
        living.push(Reverse((end, id, size)));
    }
    free
}
