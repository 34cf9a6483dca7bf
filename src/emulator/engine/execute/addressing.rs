//! The ops of memory instructions. Each hands its lanes to the space that their addresses lie in.

use super::active::{Lanes, each_half, each_half_among};
use super::{distributed, global, private, shared};
use crate::emulator::engine::access::{Access, Address, Addresses};
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::memory::owner::MARK_BITS;
use crate::emulator::engine::memory::{Move, Offsets, PRIVATE_APERTURE, SHARED_APERTURE};
use crate::emulator::engine::op::{Action, Op};
use crate::emulator::engine::row::{ROW_LANES, Row, RowId, row};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::wave::Scalar;
use crate::vectors::Vectors;

pub fn op(access: Access, address: Address, offset: i64) -> Op {
    let offsets = |row| Offsets {
        row,
        bias: offset as u32,
    };
    let addresses = |low, high| Addresses {
        base: offset as u64,
        low,
        high,
    };
    /// The action for any access, or its quicker form for a load or a store of one word.
    macro_rules! by_transfer {
        ($action:expr) => {
            match access.moving(offsets(row::ZERO)) {
                Some(job) if job.bytes != 4 => Op::vectorised($action),
                Some(job) if job.stores => Op::vectorised(OneWord::<_, true>($action, job.data)),
                Some(job) => Op::vectorised(OneWord::<_, false>($action, job.data)),
                None => Op::vectorised($action),
            }
        };
    }
    match address {
        Address::Shared(row) => by_transfer!(Shared(access, offsets(row))),
        Address::Cluster(row) => Op::portable(Distributed(access, offsets(row))),
        Address::Private { base, lanes } => {
            Op::vectorised(Private(access, base, offsets(lanes.unwrap_or(row::ZERO))))
        }
        Address::Global(low) => {
            by_transfer!(Global(access, Scalar::constant(0), addresses(low, low + 1)))
        }
        Address::GlobalFrom { base, lanes } => by_transfer!(Global(
            access,
            Scalar::pair(base),
            addresses(lanes, row::ZERO),
        )),
        Address::Flat(low) => {
            Op::vectorised(Flat(access, addresses(low, low + 1), access.in_shared()))
        }
    }
}

/// Most accesses move one word. This serves those with the least code, unless there are checks to tell.
struct OneWord<A, const STORES: bool>(A, RowId);

/// An access that can be made as one move for a whole convoy.
trait Batched: Action {
    fn offsets(&self) -> Offsets;

    /// Tells the checks of one half's part.
    fn announce<V: Vectors>(&self, v: V, each: Lanes, spaces: &mut Spaces) -> Executed;

    /// Serves the active lanes of `halves`, and tells nobody.
    fn transfer<V: Vectors>(
        &self,
        v: V,
        job: Move,
        halves: u32,
        convoy: &mut Convoy,
        spaces: &mut Spaces,
    ) -> Executed;
}

/// How the checks hear of a convoy's access.
#[derive(Clone, Copy, PartialEq)]
enum Telling {
    Needless,
    /// Of every half, and then all are served.
    Ahead,
    /// Of each half once those before it are in memory.
    InTurns,
}

impl Telling {
    /// `settle` tells them of the whole convoy, and says whether that is enough.
    #[inline(always)]
    fn of(op: &Access, spaces: &mut Spaces, settle: impl FnOnce(&mut Spaces) -> bool) -> Self {
        match op.is_ordinary() {
            _ if spaces.checks.is_none() => Self::Needless,
            true if settle(spaces) => Self::Needless,
            true if op.is_load() => Self::Ahead,
            _ => Self::InTurns,
        }
    }
}

#[inline(always)]
fn tell_and_transfer<V: Vectors>(
    v: V,
    action: &impl Batched,
    (job, telling): (Move, Telling),
    convoy: &mut Convoy,
    spaces: &mut Spaces,
) -> Executed {
    let mut waiting = convoy.columns().active;
    while waiting != 0 {
        let halves = match telling {
            Telling::InTurns => 1 << waiting.trailing_zeros(),
            _ => waiting,
        };
        if telling != Telling::Needless {
            each_half_among(
                convoy,
                halves,
                #[inline(always)]
                |each| action.announce(v, each, spaces),
            )?;
        }
        action.transfer(v, job, halves, convoy, spaces)?;
        waiting ^= halves;
    }
    Ok(())
}

impl<A: Batched, const STORES: bool> Action for OneWord<A, STORES> {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        let Self(action, data) = self;
        if spaces.checks.is_some() {
            return run_apart(v, action, convoy, spaces);
        }
        let job = Move {
            offsets: action.offsets(),
            data: *data,
            bytes: 4,
            stores: STORES,
        };
        action.transfer(v, job, u32::MAX, convoy, spaces)
    }
}

/// Runs an action in a function of its own, which its callers share.
#[inline(always)]
fn run_apart<V: Vectors>(
    v: V,
    action: &impl Action,
    convoy: &mut Convoy,
    spaces: &mut Spaces,
) -> Executed {
    v.call(
        #[inline(always)]
        move || action.run(v, convoy, spaces),
    )
}

struct Shared(Access, Offsets);

impl Batched for Shared {
    #[inline(always)]
    fn offsets(&self) -> Offsets {
        self.1
    }

    #[inline(always)]
    fn announce<V: Vectors>(&self, v: V, each: Lanes, spaces: &mut Spaces) -> Executed {
        shared::announce(v, &self.0, &each, self.1, spaces)
    }

    #[inline(always)]
    fn transfer<V: Vectors>(
        &self,
        v: V,
        job: Move,
        halves: u32,
        convoy: &mut Convoy,
        spaces: &mut Spaces,
    ) -> Executed {
        shared::transfer(v, &self.0, (job, halves), convoy, spaces)
    }
}

impl Action for Shared {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        let Self(op, offsets) = self;
        let telling = Telling::of(
            op,
            spaces,
            #[inline(always)]
            |spaces| shared::settle(v, op, *offsets, convoy, spaces),
        );
        if let Some(job) = op.moving(*offsets) {
            return tell_and_transfer(v, self, (job, telling), convoy, spaces);
        }
        v.call(
            #[inline(always)]
            move || {
                if telling == Telling::Needless && op.bytes == 4 {
                    return shared::update(v, op, *offsets, convoy, spaces);
                }
                each_half(
                    convoy,
                    #[inline(always)]
                    |each| match telling {
                        Telling::Needless => shared::serve(v, op, each, *offsets, spaces),
                        _ => shared::access(v, op, each, *offsets, spaces),
                    },
                )
            },
        )
    }
}

struct Distributed(Access, Offsets);

impl Action for Distributed {
    #[inline(always)]
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        each_half(convoy, |each| {
            distributed::access(&self.0, each, self.1, spaces)
        })
    }
}

struct Private(Access, Scalar, Offsets);

impl Action for Private {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        each_half(
            convoy,
            #[inline(always)]
            |each| {
                let bias = self.2.bias.wrapping_add(each.unit.read(self.1) as u32);
                private::access(v, &self.0, each, Offsets { bias, ..self.2 }, spaces)
            },
        )
    }
}

struct Global(Access, Scalar, Addresses);

impl Batched for Global {
    /// Their bias depends on the buffer.
    #[inline(always)]
    fn offsets(&self) -> Offsets {
        Offsets {
            row: self.2.low,
            bias: 0,
        }
    }

    #[inline(always)]
    fn announce<V: Vectors>(&self, v: V, each: Lanes, spaces: &mut Spaces) -> Executed {
        global::announce(
            v,
            &self.0,
            &each,
            self.2.plus(each.unit.read(self.1)),
            spaces,
        );
        Ok(())
    }

    #[inline(always)]
    fn transfer<V: Vectors>(
        &self,
        v: V,
        job: Move,
        halves: u32,
        convoy: &mut Convoy,
        spaces: &mut Spaces,
    ) -> Executed {
        global::transfer(v, &self.0, (job, halves), (self.1, self.2), convoy, spaces)
    }
}

impl Action for Global {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        let &Self(ref op, base, addresses) = self;
        if let Some(job) = op.moving(self.offsets()) {
            let telling = Telling::of(
                op,
                spaces,
                #[inline(always)]
                |spaces| !job.stores && global::settle(v, op, (base, addresses), convoy, spaces),
            );
            return tell_and_transfer(v, self, (job, telling), convoy, spaces);
        }
        v.call(
            #[inline(always)]
            move || {
                each_half(
                    convoy,
                    #[inline(always)]
                    |each| {
                        let addresses = addresses.plus(each.unit.read(base));
                        global::access(v, op, each, addresses, spaces)
                    },
                )
            },
        )
    }
}

/// The second access is that of the lanes in shared memory.
struct Flat(Access, Addresses, Access);

impl Flat {
    /// The active lanes in shared memory, and those in private memory.
    #[inline(always)]
    fn in_apertures<V: Vectors>(&self, v: V, each: &Lanes) -> [u32; 2] {
        let (low, high) = (each.row(self.1.low), each.row(self.1.high));
        // This leaves out the addresses of buffers, which an instruction's offset cannot take to an aperture.
        let far = each.active & high.above(v, (SHARED_APERTURE >> 33) as u32);
        if far == 0 {
            return [0; 2];
        }
        // An address just below an aperture is an underrun of it.
        let bias = self.1.base.wrapping_add(1 << 31);
        let is_marked = self.0.stated.is_some_and(|it| it.marked_pointer.is_some());
        let upper = |address: u64| (address >> 32) as u32;
        let (mut apertures, mut unmarked) = (Row::default(), Row::default());
        for lane in 0..ROW_LANES {
            let carry = u32::from(low[lane] > !(bias as u32));
            apertures[lane] = high[lane].wrapping_add(upper(bias)).wrapping_add(carry);
            unmarked[lane] = apertures[lane] & !upper(MARK_BITS * u64::from(is_marked));
        }
        [
            far & apertures.equal(v, upper(SHARED_APERTURE)),
            far & unmarked.equal(v, upper(PRIVATE_APERTURE)),
        ]
    }
}

impl Action for Flat {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        let (op, offsets) = (
            &self.0,
            Offsets {
                row: self.1.low,
                bias: self.1.base as u32,
            },
        );
        each_half(
            convoy,
            #[inline(always)]
            |mut each| {
                let ([in_shared, in_private], active) = (self.in_apertures(v, &each), each.active);
                if let Some(each) = each.only(in_shared) {
                    match spaces.membership {
                        Some(_) => distributed::access(&self.2, each, offsets, spaces)?,
                        None => shared::access(v, &self.2, each, offsets, spaces)?,
                    }
                }
                if let Some(each) = each.only(in_private) {
                    private::access(v, op, each, offsets, spaces)?;
                }
                each.only(active & !(in_shared | in_private)).map_or(
                    Ok(()),
                    #[inline(always)]
                    |each| global::access(v, op, each, self.1, spaces),
                )
            },
        )
    }
}
