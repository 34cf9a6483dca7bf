//! Finds the stretch of code in which each register holds a value.

use super::order::Blocks;
use crate::emulator::ptx::syntax::{Instruction, Operand};
use std::ops::Range;

#[derive(Clone, Default)]
pub struct Life {
    /// Indices of instructions. It covers every one that names the register or that runs while it is live.
    pub span: Range<u32>,
    pub writes: u32,
    /// True if some path reads it before an unguarded instruction has written it.
    pub may_be_unwritten: bool,
}

impl Life {
    pub fn is_set_once(&self) -> bool {
        self.writes == 1 && !self.may_be_unwritten
    }

    pub fn cover(&mut self, more: Range<u32>) {
        self.span = match self.span.is_empty() {
            true => more,
            false => self.span.start.min(more.start)..self.span.end.max(more.end),
        };
    }
}

pub fn lives(code: &[Instruction], registers: usize) -> Vec<Life> {
    const NONE: usize = usize::MAX;
    let blocks = Blocks::of(code);
    let mut lives = vec![Life::default(); registers];
    // Pairs of a register and a block: those that read what the block was given, and those that overwrite it.
    let (mut exposed, mut overwritten) = (Vec::new(), Vec::new());
    let (mut exposed_in, mut overwritten_in) = (vec![NONE; registers], vec![NONE; registers]);
    for (block, range) in blocks.ranges.iter().enumerate() {
        for index in range.clone() {
            code[index].each_register(|id, is_written| {
                let id = id as usize;
                lives[id].cover(index as u32..index as u32 + 1);
                lives[id].writes += u32::from(is_written);
                if overwritten_in[id] == block {
                } else if is_written && code[index].guard.is_none() {
                    overwritten_in[id] = block;
                    overwritten.push((id, block));
                } else if !is_written && std::mem::replace(&mut exposed_in[id], block) != block {
                    exposed.push((id, block));
                }
            });
        }
    }
    // `wgmma` goes on using its lists of registers until some later wait, and the check of waits goes by rows.
    let products = code.iter().filter(|it| it.name() == "wgmma");
    let lists = products
        .flat_map(|it| &it.operands)
        .filter(|it| matches!(it, Operand::Vector(_)));
    for id in lists
        .flat_map(Operand::elements)
        .filter_map(Operand::register)
    {
        lives[id as usize].cover(0..code.len() as u32);
    }
    exposed.sort_unstable();
    overwritten.sort_unstable();

    let mut predecessors = vec![Vec::new(); blocks.ranges.len()];
    for (block, successors) in blocks.successors.iter().enumerate() {
        successors
            .iter()
            .for_each(|&next| predecessors[next].push(block));
    }
    // For each block, the last register found to be live at its start or to end there on the way back.
    let (mut live_in, mut stops) = (
        vec![NONE; predecessors.len()],
        vec![NONE; predecessors.len()],
    );
    for reads in exposed.chunk_by(|a, b| a.0 == b.0) {
        let id = reads[0].0;
        let writes = &overwritten[overwritten.partition_point(|&(other, _)| other < id)..];
        let writes = writes.iter().take_while(|&&(other, _)| other == id);
        writes.for_each(|&(_, block)| stops[block] = id);
        let (life, mut pending) = (&mut lives[id], Vec::from_iter(reads.iter().map(|it| it.1)));
        while let Some(block) = pending.pop() {
            if std::mem::replace(&mut live_in[block], id) == id {
                continue;
            }
            let start = blocks.ranges[block].start as u32;
            life.cover(start..start + 1);
            life.may_be_unwritten |= block == 0;
            for &earlier in &predecessors[block] {
                let end = blocks.ranges[earlier].end as u32;
                life.cover(end - 1..end);
                pending.extend((stops[earlier] != id).then_some(earlier));
            }
        }
    }
    lives
}
