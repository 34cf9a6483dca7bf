//! The code that one host thread has translated so far.

use super::frontend::Frontend;
use super::lane_exit::LaneExit;
use super::op::{Block, Exit};
use super::wave::Mode;
use std::collections::HashMap;

const MAX_EXPLORED_BLOCKS: usize = 4096;

struct Cached {
    block: Block,
    start: (u64, Mode),
    /// Cached successors: the next block, and the last target of its branch or jump.
    successors: [Option<usize>; 2],
}

pub struct BlockCache<'a> {
    frontend: &'a dyn Frontend,
    blocks: Vec<Cached>,
    by_start: HashMap<(u64, Mode), usize>,
    /// Whether any block [is ordered](Block::is_ordered).
    pub has_ordered: bool,
    /// After [`Self::explore`], the most rows that a block needs.
    pub explored_rows: Option<usize>,
}

impl<'a> BlockCache<'a> {
    pub fn new(frontend: &'a dyn Frontend) -> Self {
        Self {
            frontend,
            blocks: Vec::new(),
            by_start: HashMap::new(),
            has_ordered: false,
            explored_rows: None,
        }
    }

    #[inline(always)]
    pub fn block(&self, index: usize) -> &Block {
        &self.blocks[index].block
    }

    /// The index of the block that starts at `pc`, translated now if it is new.
    #[inline(never)]
    pub fn find(&mut self, pc: u64, mode: Mode) -> usize {
        *self.by_start.entry((pc, mode)).or_insert_with(|| {
            let block = self.frontend.translate(pc, mode);
            self.has_ordered |= block.is_ordered;
            self.blocks.push(Cached {
                block,
                start: (pc, mode),
                successors: [None; 2],
            });
            self.blocks.len() - 1
        })
    }

    #[inline(always)]
    pub fn start_of(&self, block: usize) -> u64 {
        self.blocks[block].start.0
    }

    /// Translates the blocks that branches lead to from those known. The order of a group's waves then does not
    /// depend on which groups this host thread has run before, unless the code makes calls.
    pub fn explore(&mut self) {
        let mut next = 0;
        while next < self.blocks.len().min(MAX_EXPLORED_BLOCKS) {
            let ways: &[bool] = match self.block(next).exit {
                Exit::Branch { .. } => &[false, true],
                Exit::Continue | Exit::Barrier(_) | Exit::Sleep => &[false],
                Exit::Lanes(exit) => {
                    exit.target()
                        .inspect(|&pc| _ = self.find(pc, Mode::default()));
                    if exit.goes_on() { &[false] } else { &[] }
                }
                Exit::Jump(_) | Exit::End | Exit::Fault(_) => &[],
            };
            ways.iter().for_each(|&taken| _ = self.follow(next, taken));
            next += 1;
        }
        self.explored_rows = self.blocks.iter().map(|cached| cached.block.rows).max();
    }

    /// The address of the barrier instruction that this block follows, if it follows one.
    pub fn barrier_before(&self, block: usize) -> Option<u64> {
        let mut blocks = self.blocks.iter().map(|cached| &cached.block);
        let start = self.start_of(block);
        let is_barrier =
            |exit: &Exit| matches!(exit, Exit::Barrier(_) | Exit::Lanes(LaneExit::Barrier(_)));
        let before = blocks.find(|it| is_barrier(&it.exit) && it.next_pc == start);
        before.map(|before| before.exit_pc)
    }

    /// The block after block `from`, or the target of its branch.
    #[inline(always)]
    pub fn follow(&mut self, from: usize, taken: bool) -> usize {
        let Cached {
            block,
            start: (_, mode),
            successors,
        } = &self.blocks[from];
        match (successors[usize::from(taken)], &block.exit) {
            (Some(known), _) => known,
            (None, &Exit::Branch { target, .. }) if taken => self.link(from, taken, target, *mode),
            (None, _) => self.link(from, taken, block.next_pc, *mode),
        }
    }

    /// As [`Self::find`], but quick if block `from` jumped to the same place last time.
    #[inline(always)]
    pub fn jump(&mut self, from: usize, pc: u64, mode: Mode) -> usize {
        let known =
            self.blocks[from].successors[1].filter(|&last| self.blocks[last].start == (pc, mode));
        known.unwrap_or_else(|| self.link(from, true, pc, mode))
    }

    #[cold]
    fn link(&mut self, from: usize, taken: bool, pc: u64, mode: Mode) -> usize {
        let block = self.find(pc, mode);
        *self.blocks[from].successors[usize::from(taken)].insert(block)
    }
}
