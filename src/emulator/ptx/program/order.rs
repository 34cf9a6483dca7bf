//! Puts a function's blocks in the order in which diverged lanes should run them.
//!
//! The engine runs the lanes at the lowest address first. They meet the others as early as they can if every branch
//! goes forward but that at the end of a loop, and if a loop's blocks lie together. Compilers keep to neither.

use super::graph::{is_cycle, ordered_components};
use crate::emulator::ptx::syntax::{Instruction, Operand};
use std::ops::Range;

/// Loops that lie deeper keep the order of the text.
const MAX_LOOP_DEPTH: usize = 32;

/// The basic blocks of a function.
pub struct Blocks {
    pub ranges: Vec<Range<usize>>,
    /// For each: those that its labels name, and then the one that it runs into, if any.
    pub successors: Vec<Vec<usize>>,
}

impl Blocks {
    pub fn of(code: &[Instruction]) -> Self {
        let mut is_start = vec![false; code.len() + 1];
        is_start[0] = true;
        for (index, instruction) in code.iter().enumerate() {
            for target in instruction.targets() {
                (is_start[target], is_start[index + 1]) = (true, true);
            }
            is_start[index + 1] |= !instruction.runs_on();
        }
        let starts = Vec::from_iter((0..code.len()).filter(|&index| is_start[index]));
        let ends = starts.iter().skip(1).copied().chain([code.len()]);
        let ranges = Vec::from_iter(starts.iter().zip(ends).map(|(&start, end)| start..end));
        let successors = |range: &Range<usize>| {
            let all = code[range.end - 1].successors(range.end - 1);
            Vec::from_iter(all.map(|index| starts.partition_point(|&start| start < index)))
        };
        Self {
            successors: ranges.iter().map(successors).collect(),
            ranges,
        }
    }

    fn reachable(&self) -> Vec<usize> {
        let (mut is_reached, mut pending) = (vec![false; self.ranges.len()], vec![0]);
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut is_reached[block], true) {
                pending.extend(&self.successors[block]);
            }
        }
        Vec::from_iter((0..self.ranges.len()).filter(|&block| is_reached[block]))
    }

    /// Adds the blocks of a region to `order`. They are in rising order, and edges to `header` do not count.
    /// Says whether the last to be added is outside any loop within the region.
    fn arrange(
        &mut self,
        region: &[usize],
        header: usize,
        depth: usize,
        order: &mut Vec<usize>,
    ) -> bool {
        let within = |&block: &usize| {
            let inner = self.successors[block].iter().filter(|&&it| it != header);
            Vec::from_iter(inner.filter_map(|next| region.binary_search(next).ok()))
        };
        let edges = Vec::from_iter(region.iter().map(within));
        let (mut is_entered, mut ends_plainly) = (vec![false; region.len()], true);
        for component in ordered_components(&edges) {
            let blocks = Vec::from_iter(component.iter().map(|&node| region[node]));
            let entry = component.iter().find(|&&node| is_entered[node]);
            ends_plainly = !is_cycle(&component, &edges);
            match entry.filter(|_| !ends_plainly && depth < MAX_LOOP_DEPTH) {
                Some(&entry) => self.arrange_loop(&blocks, region[entry], depth + 1, order),
                None => order.extend(blocks),
            }
            for &next in component.iter().flat_map(|&node| &edges[node]) {
                is_entered[next] = true;
            }
        }
        ends_plainly
    }

    /// Lanes that go round early wait for the others, in an empty block at the loop's end.
    fn arrange_loop(
        &mut self,
        blocks: &[usize],
        header: usize,
        depth: usize,
        order: &mut Vec<usize>,
    ) {
        let ends_plainly = self.arrange(blocks, header, depth, order);
        let goes_round = |block: &&usize| self.successors[**block].contains(&header);
        if ends_plainly && blocks.iter().filter(goes_round).eq(order.last()) {
            return;
        }
        let latch = self.ranges.len();
        for &block in blocks {
            let back = self.successors[block]
                .iter_mut()
                .filter(|it| **it == header);
            back.for_each(|next| *next = latch);
        }
        self.ranges.push(0..0);
        self.successors.push(vec![header]);
        order.push(latch);
    }
}

/// The same function in that order, without what no path reaches.
pub fn reorder(code: Vec<Instruction>) -> Vec<Instruction> {
    let (mut blocks, mut order) = (Blocks::of(&code), Vec::new());
    blocks.arrange(&blocks.reachable(), 0, 0, &mut order);
    let mut old = Vec::from_iter(code.into_iter().map(Some));
    let (mut new, mut starts) = (Vec::<Instruction>::new(), vec![0; blocks.ranges.len()]);
    // Until all blocks have their places, labels hold the numbers of blocks.
    for (position, &block) in order.iter().enumerate() {
        starts[block] = new.len() as u32;
        let mut successors = blocks.successors[block].iter();
        for index in blocks.ranges[block].clone() {
            let instruction = new.push_mut(old[index].take().expect("blocks do not overlap"));
            for (label, &next) in instruction.labels_mut().zip(&mut successors) {
                *label = next as u32;
            }
        }
        if let Some(&next) = successors
            .next()
            .filter(|&it| Some(it) != order.get(position + 1))
        {
            let (label, at) = (Operand::Label(next as u32), new[new.len() - 1].span.start);
            new.push(Instruction::implied("bra", vec![label], at));
        }
    }
    for label in new.iter_mut().flat_map(Instruction::labels_mut) {
        *label = starts[*label as usize];
    }
    new
}
