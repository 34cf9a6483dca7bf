//! Runs a convoy until it has to give way.

pub mod active;
pub mod addressing;
pub mod alignment;
pub mod distributed;
pub mod global;
pub mod private;
pub mod shared;

use super::barrier::Barrier;
use super::block_cache::BlockCache;
use super::cohort::{Cohort, Position};
use super::convoy::Convoy;
use super::incident::{Executed, Incident};
use super::observed;
use super::op::Exit;
use super::row::lanes;
use super::spaces::Spaces;
use std::convert::identity;

/// Why a convoy gave way.
#[derive(Clone, Copy)]
pub enum Pause {
    /// Its waves went different ways, caught up with others, reached a barrier or ended.
    Regroup,
    OutOfTime,
    Sleep,
}

/// Runs a block up to its exit.
#[inline(always)]
pub fn run_ops(
    cache: &BlockCache,
    number: usize,
    convoy: &mut Convoy,
    spaces: &mut Spaces,
) -> Executed {
    let block = cache.block(number);
    convoy.waves.reserve_rows(block.rows);
    if block.listing.is_empty() {
        for op in &block.ops {
            op.run(convoy, spaces)?;
        }
    } else {
        observed::run((block, number), convoy.members(), convoy, spaces)?;
    }
    convoy.clock += block.instructions;
    Ok(())
}

/// Runs from `position` until the address `horizon` at the latest, and hands the waves back to their cohort.
#[inline(always)]
pub fn run(
    cache: &mut BlockCache,
    convoy: &mut Convoy,
    cohort: &mut Cohort,
    (position, horizon): (Position, u64),
    barrier: &mut Barrier,
    spaces: &mut Spaces,
) -> Executed<Pause> {
    let (members, mut block) = (position.members, position.block);
    loop {
        run_ops(cache, block, convoy, spaces)?;
        let (from, translated) = (block, cache.block(block));
        let (clock, pc) = (convoy.clock, translated.exit_pc);
        let slice_end = position.slice_end;
        let at = move |members, block| Position {
            members,
            block,
            clock,
            slice_end,
        };
        let is_late = clock >= slice_end;
        // Waves that leave the convoy, and where they go.
        let mut send = identity(
            #[inline(always)]
            |members, block, cache: &BlockCache| match is_late {
                true => cohort.park(at(members, block)),
                false => cohort.make_ready(at(members, block), cache),
            },
        );
        let mut staying = members;
        match translated.exit {
            Exit::Continue => block = cache.follow(from, false),
            Exit::Branch {
                tested, if_zero, ..
            } => {
                let taking = convoy.taking(tested, if_zero);
                block = cache.follow(from, taking == members);
                if taking != 0 && taking != members {
                    send(taking, cache.follow(from, true), cache);
                    staying &= !taking;
                }
            }
            Exit::Jump(target) => {
                for wave in lanes(members) {
                    let unit = &convoy.waves.units()[wave];
                    let own = cache.jump(from, unit.read(target), unit.mode);
                    if wave == members.trailing_zeros() as usize {
                        block = own;
                    } else if own != block {
                        send(1 << wave, own, cache);
                        staying &= !(1 << wave);
                    }
                }
            }
            Exit::Barrier(arrival) => {
                block = cache.follow(from, false);
                barrier.arrive(members, (arrival, pc), convoy.waves, spaces.checks);
                // A convoy of the whole group has nobody to give way to.
                if barrier.live != members || barrier.waiting != 0 {
                    cohort.park(at(members, block));
                    return Ok(Pause::Regroup);
                }
            }
            Exit::Lanes(_) => unreachable!("these waves have no lanes that branch on their own"),
            Exit::Sleep => {
                cohort.park(at(members, cache.follow(from, false)));
                return Ok(Pause::Sleep);
            }
            Exit::End => {
                barrier.end(members, spaces.checks);
                return Ok(Pause::Regroup);
            }
            Exit::Fault(ref finding) => {
                let thread = convoy
                    .waves
                    .wave(members.trailing_zeros() as usize)
                    .first_thread();
                return Err(Incident::new((**finding).clone(), thread, pc));
            }
        }
        if is_late || staying != members || cache.start_of(block) >= horizon {
            send(staying, block, cache);
            return Ok(if is_late {
                Pause::OutOfTime
            } else {
                Pause::Regroup
            });
        }
    }
}
