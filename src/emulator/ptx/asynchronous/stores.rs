//! `st.async` and `red.async`, which write to a group of the cluster and report to a barrier there.

use super::{mbarrier, misaligned};
use crate::emulator::engine::access::{Access, Order, Transfer};
use crate::emulator::engine::execute::distributed;
use crate::emulator::engine::instruction::{Kind, Role, Use};
use crate::emulator::engine::row::{lanes, row};
use crate::emulator::ptx::alu;
use crate::emulator::ptx::lower::memory::weak_access;
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed, unsupported};

pub fn lower(cx: &mut Lowering) -> Lowered {
    cx.accept_all(&["async", "weak"]);
    if !cx.accept("mbarrier::complete_tx::bytes") {
        return unsupported("no mbarrier");
    }
    cx.consistency(false);
    let (space, [address, values, barrier]) = (cx.space(), cx.operands()?);
    let count = cx.choose(&[("v2", 2), ("v4", 4)]).unwrap_or(1);
    let (atomic, ty) = match cx.name {
        "red" => alu::atomic(cx).map(|(atomic, ty)| (Some(atomic), ty))?,
        _ => (None, cx.ty()?),
    };
    let words = count * ty.words();
    if values.elements().len() != usize::from(count)
        || ty.bits() < 32
        || words > 4
        || atomic.is_some() && count > 1
    {
        return malformed("writes 4, 8 or 16 bytes, from as many registers as its vector has");
    }
    let from = cx.staging(words);
    cx.part.writes.push(Use::rows(from, words));
    for (value, to) in values
        .elements()
        .iter()
        .zip((from..).step_by(ty.words().into()))
    {
        let source = cx.source(value, ty)?;
        cx.copy(source, to, ty.words());
    }
    cx.next_part();

    cx.part
        .reads
        .push(Use::rows(from, words).with_role(Role::Stored));
    let transfer = atomic.map_or(Transfer::Store { from }, |atomic| Transfer::Atomic {
        atomic,
        operands: [from, row::ZERO],
        returns: None,
    });
    let access = weak_access(4 * u32::from(words), transfer, Order::Plain, cx.pc);
    cx.part.accesses.push(access);
    cx.part.kind = Some(Kind::Shared);
    let (address, barrier) = (
        cx.shared_address(address, space)?,
        mbarrier::operand(cx, barrier, space)?,
    );
    cx.each_active_warp(move |warp, spaces| {
        if let Some(lane) =
            lanes(warp.active).find(|&lane| warp.shared_address(address, lane) % access.bytes != 0)
        {
            let stray = warp.shared_address(address, lane).into();
            return warp.fault(
                1 << lane,
                misaligned("an asynchronous write", stray, access.bytes),
            );
        }
        warp.by_address(barrier).try_for_each(|(barrier, alike)| {
            let order = Order::Asynchronous(mbarrier::tracker(barrier));
            distributed::access(
                &Access { order, ..access },
                warp.lanes(alike),
                address,
                spaces,
            )?;
            mbarrier::deliver(
                warp,
                (barrier, alike),
                (access.bytes * alike.count_ones()).into(),
                spaces,
            )
        })
    });
    Ok(())
}
