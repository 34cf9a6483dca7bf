//! Accesses to the shared memory of any group of a cluster.

use super::active::Lanes;
use super::shared;
use crate::emulator::engine::access::Access;
use crate::emulator::engine::cluster::split_address;
use crate::emulator::engine::incident::{Actor, Executed};
use crate::emulator::engine::memory::Offsets;
use crate::emulator::engine::row::lanes;
use crate::emulator::engine::spaces::Spaces;
use crate::vectors::Portable;

#[inline(never)]
pub fn access(op: &Access, mut each: Lanes, offsets: Offsets, spaces: &mut Spaces) -> Executed {
    let (addresses, mut left) = (offsets.resolve(&each.half.rows), each.active);
    while let Some(leader) = lanes(left).next() {
        let (rank, offset) = split_address(addresses[leader]);
        let alike = lanes(left).filter(|&lane| split_address(addresses[lane]).0 == rank);
        let active = alike.fold(0, |mask, lane| mask | 1 << lane);
        left &= !active;
        let at = Actor {
            thread: each.half.first_thread + leader,
            pc: op.pc,
        };
        // Even a read counts, since what a group writes to its own shared memory does not.
        spaces.activity.effects += u64::from(rank.is_some());
        spaces.visit(addresses[leader], at, |spaces, _| {
            let bias = offsets.bias.wrapping_sub(addresses[leader] - offset);
            each.only(active).map_or(Ok(()), |each| {
                shared::access(Portable, op, each, Offsets { bias, ..offsets }, spaces)
            })
        })?;
    }
    Ok(())
}
