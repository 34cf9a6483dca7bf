//! `cp.async`, by which each thread copies a few bytes into shared memory, and the batches that are waited for.

use super::transport::{Buffers, Piece, Route};
use super::{invalid, misaligned};
use crate::emulator::engine::access::Order;
use crate::emulator::engine::instruction::counting::Queue;
use crate::emulator::engine::instruction::{Kind, Role};
use crate::emulator::engine::row::lanes;
use crate::emulator::engine::synchronisation::{Synchronisation, Tracker};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::{Space, Ty};

pub static COPIES: Queue = Queue {
    number: 1,
    counter: "cp.async.wait_group",
    operation: "copy",
    depth: Some(u32::MAX),
    fills_in_order: false,
};

pub fn lower(cx: &mut Lowering) -> Lowered {
    cx.accept("async");
    if cx.accept("commit_group") {
        commit(cx, &COPIES)
    } else if cx.accept("wait_group") {
        wait_group(cx, &COPIES).map(drop)
    } else if cx.accept("wait_all") {
        commit(cx, &COPIES).map(|()| wait(cx, &COPIES, 0))
    } else {
        copy(cx)
    }
}

/// A warp's lanes are taken to make their batches together.
pub fn commit(cx: &mut Lowering, queue: &'static Queue) -> Lowered {
    let [] = cx.operands()?;
    tell(cx, move |wave| Synchronisation::Commit(queue, 1 << wave));
    Ok(())
}

/// Gives the number of batches that it leaves in flight.
pub fn wait_group(cx: &mut Lowering, queue: &'static Queue) -> Lowered<u32> {
    let [left] = cx.operands()?;
    let left = cx.immediate(left)?.try_into().unwrap_or(u32::MAX);
    wait(cx, queue, left);
    Ok(left)
}

fn wait(cx: &mut Lowering, queue: &'static Queue, left: u32) {
    tell(cx, move |wave| Synchronisation::Wait {
        queue,
        left,
        wave,
        team: 1 << wave,
    });
}

fn tell(cx: &mut Lowering, event: impl Fn(usize) -> Synchronisation + 'static) {
    cx.part.kind = Some(Kind::Wait);
    cx.each_active_warp(move |warp, spaces| {
        spaces.synchronise(event(warp.number));
        Ok(())
    });
}

/// Takes the hints to the cache, and gives the operands without the policy that one of them adds.
pub fn without_hints<'a>(cx: &mut Lowering<'a>) -> &'a [Operand] {
    let (all, has_policy) = (&cx.instruction.operands, cx.accept("L2::cache_hint"));
    cx.accept_all(&["L2::64B", "L2::128B", "L2::256B"]);
    &all[..all.len().saturating_sub(has_policy.into())]
}

fn copy(cx: &mut Lowering) -> Lowered {
    cx.accept_all(&["ca", "cg"]);
    let ([to, from, size, limit @ ..], [Space::Shared, Space::Global]) =
        (without_hints(cx), [cx.space(), cx.space()])
    else {
        return malformed("needs `.shared.global`, two addresses and a size");
    };
    let bytes @ (4 | 8 | 16) = cx.immediate(size)? else {
        return malformed("copies 4, 8 or 16 bytes");
    };
    let (to, from) = (
        cx.shared_address(to, Space::Shared)?,
        cx.global_address(from, Space::Global)?,
    );
    let (limit, ignored) = match limit {
        [] => (size, None),
        [ignored] if cx.register_bits(ignored) == Some(1) => (size, Some(cx.predicate(ignored)?)),
        [limit] => (limit, None),
        _ => return malformed("has too many operands"),
    };
    let limit = cx.source_for(limit, Ty::U32, Role::Address)?;
    let order = Order::Asynchronous(Tracker::Queue(&COPIES));
    let transport = Buffers::new(cx).transport(Route {
        bytes: bytes as u32,
        is_collective: false,
        ..Route::plain(Space::Global, Space::Shared, order)
    });
    cx.each_active_warp(move |warp, spaces| {
        let ignored = ignored.map_or(0, |mask| warp.mask(mask));
        let pieces = std::array::from_fn(|lane| Piece {
            from: warp.global_address(from, lane),
            to: warp.shared_address(to, lane).into(),
            read: warp.row(limit)[lane] * (!ignored >> lane & 1),
        });
        for lane in lanes(warp.active) {
            let Piece { from, to, read } = pieces[lane];
            let finding = if to & (bytes - 1) != 0 {
                misaligned("the destination of a `cp.async`", to, bytes as u32)
            } else if from & (bytes - 1) != 0 && read != 0 {
                misaligned("the source of a `cp.async`", from, bytes as u32)
            } else if u64::from(read) > bytes {
                invalid(format!("a `cp.async` of {bytes} bytes is to read {read}"))
            } else {
                continue;
            };
            return warp.fault(1 << lane, finding);
        }
        transport.copy(warp, warp.active, &pieces, spaces)
    });
    Ok(())
}
