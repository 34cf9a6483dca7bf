//! Runs a block one instruction at a time, for the checks that follow instructions.

use super::checks::Checks;
use super::convoy::Convoy;
use super::guard::Narrowed;
use super::incident::Executed;
use super::instruction::Instruction;
use super::op::{Block, Op};
use super::spaces::Spaces;
use super::waves::Waves;

/// Some waves of a group at a block.
pub struct Visit<'a> {
    pub block: &'a Block,
    /// The block's number, counted from 0. It stands for the same block as long as the checks live.
    pub number: usize,
    /// A mask of the waves.
    pub members: u32,
    pub waves: &'a Waves,
}

/// Those waves at one instruction of the block.
pub struct Issue<'a, 'spaces, 'memory> {
    pub instruction: &'a Instruction,
    /// The [block's number](Visit::number), and the instruction's place in its listing.
    pub block: usize,
    pub position: usize,
    pub members: u32,
    /// A check that changes a register must put it back.
    pub waves: &'a mut Waves,
    ops: &'a [Op],
    clock: u64,
    spaces: &'a mut Spaces<'spaces, 'memory>,
}

impl Issue<'_, '_, '_> {
    /// Runs the instruction on one wave, unseen by any check. It changes what it always changes, so this is
    /// for instructions that touch no memory, and the caller puts back the registers that it writes.
    pub fn rerun(&mut self, wave: usize) -> Executed {
        let mut convoy = Convoy::new(self.waves, 1 << wave, self.clock);
        run_ops(self.ops, &mut convoy, self.spaces)
    }
}

fn run_ops(ops: &[Op], convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
    ops.iter().try_for_each(|op| op.run(convoy, spaces))
}

/// Runs a block to its end, or to the instruction after which [a check needs the rest](Checks::needs_rest_of_block),
/// whose position it then gives.
fn run_until_needed(
    block: &Block,
    convoy: &mut Convoy,
    spaces: &mut Spaces,
) -> Executed<Option<usize>> {
    let mut done = 0;
    for &position in &block.reading_memory {
        let end = block.listing[position].ops.end;
        run_ops(&block.ops[done..end], convoy, spaces)?;
        if spaces
            .checks
            .as_deref()
            .is_some_and(Checks::needs_rest_of_block)
        {
            return Ok(Some(position));
        }
        done = end;
    }
    run_ops(&block.ops[done..], convoy, spaces).map(|()| None)
}

/// Runs the ops of block `number`. Its exit is left to the caller.
#[inline(never)]
pub fn run(
    (block, number): (&Block, usize),
    members: u32,
    convoy: &mut Convoy,
    spaces: &mut Spaces,
) -> Executed {
    let visit = Visit {
        block,
        number,
        members,
        waves: convoy.waves,
    };
    let checks = spaces.checks.as_mut();
    let is_followed = checks.is_some_and(|checks| checks.enter_block(&visit));
    let tell = |position: usize, has_run: bool, convoy: &mut Convoy, spaces: &mut Spaces| {
        // Without the checks in `spaces`, a rerun tells them nothing.
        let Some(mut checks) = spaces.checks.take() else {
            return;
        };
        let instruction = &block.listing[position];
        let narrowed =
            (instruction.guard).map(|guard| Narrowed::new(guard, convoy.waves, members, true));
        let mut issue = Issue {
            instruction,
            block: number,
            position,
            members,
            waves: convoy.waves,
            ops: &block.ops[instruction.ops.clone()],
            clock: convoy.clock,
            spaces,
        };
        match has_run {
            false => checks.before_instruction(&mut issue),
            true => checks.after_instruction(&mut issue),
        }
        narrowed.inspect(|narrowed| narrowed.restore(convoy.waves));
        *spaces.checks = Some(checks);
    };
    let mut first = 0;
    if !is_followed {
        let stop = run_until_needed(block, convoy, spaces)?;
        stop.inspect(|&position| tell(position, true, convoy, spaces));
        first = stop.map_or(block.listing.len(), |position| position + 1);
    }
    for (position, instruction) in block.listing.iter().enumerate().skip(first) {
        tell(position, false, convoy, spaces);
        run_ops(&block.ops[instruction.ops.clone()], convoy, spaces)?;
        tell(position, true, convoy, spaces);
    }
    if let Some(checks) = spaces.checks {
        checks.leave_block(&Visit {
            block,
            number,
            members,
            waves: convoy.waves,
        });
    }
    Ok(())
}
