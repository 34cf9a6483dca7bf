//! `cp.async.bulk` and `cp.reduce.async.bulk`, by which one thread copies a range of bytes or a tensor's box.

use super::boxes::TensorBox;
use super::copies::{commit, wait_group, without_hints};
use super::transport::{Buffers, PIECE_BYTES, Piece, Route};
use super::warp::{Pointers, Warp};
use super::{ignore, invalid, maps, mbarrier, misaligned};
use crate::emulator::engine::access::{Atomic, Order};
use crate::emulator::engine::cluster::{map_address, split_address};
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::instruction::counting::{Lanes, Queue, Reach, Start, Wait};
use crate::emulator::engine::instruction::{Kind, Role};
use crate::emulator::engine::memory::Offsets;
use crate::emulator::engine::row::{RowId, lanes};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::synchronisation::Tracker;
use crate::emulator::ptx::alu::{self, OPERATIONS};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed, unsupported};
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::{Space, Ty};

/// A copy out of shared memory is in both queues: that of its reads, and that of its writes.
static READS: Queue = Queue {
    number: 2,
    counter: "cp.async.bulk.wait_group.read",
    operation: "copy",
    depth: Some(u32::MAX),
    fills_in_order: false,
};

static WRITES: Queue = Queue {
    number: 3,
    counter: "cp.async.bulk.wait_group",
    operation: "copy",
    // Most kernels never wait for these, and the check keeps the addresses of all that may be in flight.
    depth: Some(4),
    fills_in_order: false,
};

fn start(ends_batch: bool) -> Start {
    Start {
        queue: &WRITES,
        lanes: Lanes::Unshared,
        ends_batch,
        reach: Reach::Nobody,
    }
}

/// The end of a copy that is not in the shared memory of the group that it is for.
enum Far {
    Global(Pointers, RowId),
    /// The source of a copy to another group.
    Shared(Offsets, RowId),
    Tensor {
        map: Pointers,
        coordinates: Vec<RowId>,
        /// The map's type settles what the operation of this name does.
        reduction: Option<&'static str>,
    },
}

struct Bulk {
    near: Offsets,
    far: Far,
    /// That of a copy into shared memory. Any other joins its thread's batch.
    barrier: Option<Offsets>,
    /// A mask of the ranks that get a copy each.
    multicast: Option<RowId>,
    reduction: Option<Atomic>,
    buffers: Buffers,
}

pub fn lower(cx: &mut Lowering) -> Lowered {
    if cx.instruction.has("prefetch") {
        return ignore(cx, Kind::Other);
    }
    cx.accept_all(&["async", "bulk"]);
    if cx.accept("commit_group") {
        cx.part.counting.starts.push(start(true));
        return commit(cx, &READS);
    } else if cx.accept("wait_group") {
        let (queue, left) = (&WRITES, wait_group(cx, &READS)?);
        if !cx.accept("read") {
            cx.part.counting.waits.push(Wait { queue, left });
        }
        return Ok(());
    }
    if let Some(mode) =
        cx.take(|it| (it.starts_with("im2col") || it.starts_with("tile::")).then_some(it))
    {
        return unsupported(format!("`.{mode}`"));
    }
    let (reduces, is_tensor) = (cx.accept("reduce"), cx.accept("tensor"));
    let ([to, from], operands) = ([cx.space(), cx.space()], without_hints(cx));
    let is_inward = match (to, from) {
        (Space::Shared | Space::Cluster, Space::Global) if !reduces => true,
        (Space::Cluster, Space::Shared) if !is_tensor => true,
        (Space::Global, Space::Shared) => false,
        _ => return malformed("has state spaces between which it cannot copy"),
    };
    let tracking = if is_inward {
        "mbarrier::complete_tx::bytes"
    } else {
        "bulk_group"
    };
    if !cx.accept(tracking) {
        return malformed(format!("needs `.{tracking}`"));
    }
    let mut operands = operands.iter();
    let mut next = || {
        operands
            .next()
            .map_or_else(|| malformed("has too few operands"), Ok)
    };
    let [first, second] = [next()?, next()?];
    let [near, far] = if is_inward {
        [first, second]
    } else {
        [second, first]
    };
    let far = match is_tensor {
        true => tensor(cx, far, reduces)?,
        false => {
            let size = cx.source_for(next()?, Ty::U32, Role::Address)?;
            match to {
                Space::Cluster if from == Space::Shared => {
                    Far::Shared(cx.shared_address(far, from)?, size)
                }
                _ => Far::Global(cx.global_address(far, Space::Global)?, size),
            }
        }
    };
    let bulk = Bulk {
        buffers: Buffers::new(cx),
        near: cx.shared_address(near, Space::Shared)?,
        far,
        barrier: (is_inward.then(|| mbarrier::operand(cx, next()?, Space::Shared))).transpose()?,
        multicast: (cx
            .accept("multicast::cluster")
            .then(|| cx.source_for(next()?, Ty::U16, Role::Address)))
        .transpose()?,
        reduction: (reduces && !is_tensor).then(|| reduction(cx)).transpose()?,
    };
    if operands.next().is_some() {
        return malformed("has too many operands");
    }
    cx.part.is_ordered = reduces;
    cx.part
        .counting
        .starts
        .extend((!is_inward).then(|| start(false)));
    cx.each_active_warp(move |warp, spaces| {
        lanes(warp.active).try_for_each(|lane| bulk.run(warp, lane, spaces))
    });
    Ok(())
}

/// Unlike `red`, it keeps subnormal numbers.
fn reduction(cx: &mut Lowering) -> Lowered<Atomic> {
    cx.accept("noftz");
    let (name, ty) = (cx.choose(&OPERATIONS).unwrap_or_default(), cx.ty()?);
    alu::atomic_named(name, ty, alu::Adder::Global)
        .map_or_else(|| malformed("has no such operation on its type"), Ok)
}

fn tensor(cx: &mut Lowering, operand: &Operand, reduces: bool) -> Lowered<Far> {
    cx.accept("tile");
    let axes = cx.choose(&[("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)]);
    let listed = match operand {
        Operand::Address(address) => {
            Vec::from_iter(address.rest.iter().flat_map(Operand::elements))
        }
        _ => Vec::new(),
    };
    if axes != Some(listed.len()) {
        return malformed("needs a tensor map, and a coordinate for each of its dimensions");
    }
    let coordinates = listed
        .into_iter()
        .map(|it| cx.source_for(it, Ty::S32, Role::Address));
    Ok(Far::Tensor {
        coordinates: coordinates.collect::<Lowered<_>>()?,
        map: cx.global_address(operand, Space::Generic)?,
        reduction: reduces.then(|| cx.choose(&OPERATIONS).unwrap_or_default()),
    })
}

impl Bulk {
    fn run(&self, warp: &mut Warp, lane: usize, spaces: &mut Spaces) -> Executed {
        let near = warp.shared_address(self.near, lane);
        let Some(barrier) = self
            .barrier
            .map(|barrier| warp.shared_address(barrier, lane))
        else {
            let order = Order::Asynchronous(Tracker::Queue(&READS));
            let route = Route::plain(Space::Shared, Space::Global, order);
            return self.copy(warp, lane, (near, route), spaces).map(drop);
        };
        let order = Order::Asynchronous(mbarrier::tracker(barrier));
        let copy_to = |warp: &mut Warp, near: u32, barrier: u32, spaces: &mut Spaces| {
            let to = if split_address(near).0.is_some() {
                Space::Cluster
            } else {
                Space::Shared
            };
            let bytes = self.copy(
                warp,
                lane,
                (near, Route::plain(Space::Global, to, order)),
                spaces,
            )?;
            mbarrier::deliver(warp, (barrier, 1 << lane), bytes, spaces)
        };
        let Some(ranks) = self.multicast else {
            return copy_to(warp, near, barrier, spaces);
        };
        let own = spaces.cluster().rank as u32;
        lanes(warp.row(ranks)[lane] & 0xffff).try_for_each(|rank| {
            let [near, barrier] =
                [near, barrier].map(|address| map_address(address, rank as u32, own));
            copy_to(warp, near, barrier, spaces)
        })
    }

    /// Gives the number of bytes.
    fn copy(
        &self,
        warp: &mut Warp,
        lane: usize,
        (near, mut route): (u32, Route),
        spaces: &mut Spaces,
    ) -> Executed<u64> {
        let is_inward = self.barrier.is_some();
        let directed = |near: u32, far: u64, read: u32| match is_inward {
            true => Piece {
                from: far,
                to: near.into(),
                read,
            },
            false => Piece {
                from: near.into(),
                to: far,
                read: PIECE_BYTES,
            },
        };
        let (far, size) = match self.far {
            Far::Global(pointers, size) => (warp.global_address(pointers, lane), size),
            Far::Shared(offsets, size) => {
                route.from = Space::Shared;
                (warp.shared_address(offsets, lane).into(), size)
            }
            Far::Tensor {
                map,
                ref coordinates,
                reduction,
            } => {
                let corner =
                    Vec::from_iter(coordinates.iter().map(|&row| warp.row(row)[lane] as i32));
                let tensor = maps::read(warp.global_address(map, lane), spaces)
                    .and_then(|map| {
                        TensorBox::new(map, corner, near, is_inward)?.fitting(spaces.shared.allowed)
                    })
                    .and_then(|tensor| Ok((tensor.adapt(route, reduction)?, tensor)));
                let (route, tensor) = tensor.or_else(|finding| warp.fault(1 << lane, *finding))?;
                // A store writes all 16 bytes of a piece that begins inside the tensor, as an H100's does.
                let pieces = tensor
                    .pieces()
                    .filter(|&(.., inside)| is_inward || inside > 0);
                let pieces = pieces.map(|(near, far, inside)| directed(near, far, inside));
                self.buffers
                    .transport(route)
                    .copy_all(warp, lane, pieces, spaces)?;
                return Ok(tensor.bytes());
            }
        };
        let size = warp.row(size)[lane];
        if let Some(stray) = [near.into(), far]
            .into_iter()
            .find(|it| it % u64::from(PIECE_BYTES) != 0)
        {
            return warp.fault(
                1 << lane,
                misaligned("an end of a bulk copy", stray, PIECE_BYTES),
            );
        } else if !size.is_multiple_of(PIECE_BYTES) {
            let message =
                format!("a bulk copy has {size} bytes, which must be a multiple of {PIECE_BYTES}");
            return warp.fault(1 << lane, invalid(message));
        }
        let pieces = (0..size).step_by(PIECE_BYTES as usize);
        let pieces = pieces.map(|at| {
            directed(
                near.wrapping_add(at),
                far.wrapping_add(at.into()),
                PIECE_BYTES,
            )
        });
        route.reduction = self.reduction;
        self.buffers
            .transport(route)
            .copy_all(warp, lane, pieces, spaces)?;
        Ok(size.into())
    }
}
