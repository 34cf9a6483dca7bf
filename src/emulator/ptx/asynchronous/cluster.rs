//! A cluster's barrier, and addresses in the shared memory of its other groups.

use crate::emulator::engine::cluster::{self, split_address};
use crate::emulator::engine::instruction::Kind;
use crate::emulator::engine::lanes::{binary, ternary};
use crate::emulator::engine::spaces::Awaited;
use crate::emulator::engine::synchronisation::{Gate, Synchronisation};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed, masks};
use crate::emulator::ptx::types::Ty;

pub fn barrier(cx: &mut Lowering) -> Lowered {
    cx.accept("cluster");
    // A relaxed arrival is taken to order accesses too, since a fence before it may make it do so.
    cx.consistency(false);
    let ([], form) = (
        cx.operands()?,
        cx.choose(&[("arrive", true), ("wait", false)]),
    );
    if cx.accept("aligned") {
        cx.converge();
    }
    cx.part.kind = Some(Kind::Barrier);
    match form {
        Some(true) => arrive(cx),
        Some(false) => wait(cx),
        None => return malformed("needs `.arrive` or `.wait`"),
    }
    Ok(())
}

fn arrive(cx: &mut Lowering) {
    cx.each_active_warp(|warp, spaces| {
        spaces.activity.effects += 1;
        spaces.cluster().arrive(warp.number, warp.active);
        for rank in 0..spaces.cluster().size() {
            if spaces.checks.is_some() && !spaces.cluster().has_ended(rank) {
                let arrival = Synchronisation::Arrive(Gate::Cluster, 1 << warp.number);
                spaces.visit_rank(rank, |spaces| spaces.synchronise(arrival));
            }
        }
        Ok(())
    });
}

fn wait(cx: &mut Lowering) {
    let is_over = cx.temporary_mask();
    cx.each_active_warp(move |warp, spaces| {
        let waiting = warp.active & spaces.cluster().waiting(warp.number);
        warp.set_mask(is_over, !waiting);
        if waiting != warp.active {
            spaces.synchronise(Synchronisation::Leave(Gate::Cluster, 1 << warp.number));
        }
        if waiting != 0 {
            let awaited = Awaited {
                at: warp.actor(waiting),
                explain: |[rank, _]| {
                    format!("the cluster's barrier lacks threads of the group of rank {rank}")
                },
                state: [spaces.cluster().missing_rank().unwrap_or(0) as u64, 0],
                weight: 0,
            };
            warp.wait_in_vain(spaces, awaited);
        }
        Ok(())
    });
    cx.wait_until(is_over);
}

pub fn map_address(cx: &mut Lowering) -> Lowered {
    cx.space();
    let (ty, [d, address, rank]) = (cx.ty()?, cx.operands()?);
    let sources = [
        cx.source(address, ty)?,
        cx.source(rank, Ty::U32)?,
        cx.spread(masks::RANK, 1),
    ];
    let operation = match ty.words() {
        1 => ternary(cluster::map_address),
        _ => ternary(|address: u64, rank: u32, own: u32| {
            address >> 32 << 32 | u64::from(cluster::map_address(address as u32, rank, own))
        }),
    };
    let mapped = cx.step(operation, &sources);
    cx.write(d, ty, mapped)
}

pub fn rank_of_address(cx: &mut Lowering) -> Lowered {
    cx.space();
    let (ty, [d, address]) = (cx.ty()?, cx.operands()?);
    let sources = [cx.source(address, ty)?, cx.spread(masks::RANK, 1)];
    let rank =
        binary(|address: u32, own: u32| split_address(address).0.map_or(own, |rank| rank as u32));
    let rank = cx.step(rank, &sources);
    cx.write(d, Ty::U32, rank)
}
