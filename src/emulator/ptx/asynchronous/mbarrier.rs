//! Barriers in shared memory, which count arrivals and bytes.

use super::copies::COPIES;
use super::warp::Warp;
use super::{invalid, misaligned};
use crate::emulator::engine::access::{Access, Order, Scope, Transfer};
use crate::emulator::engine::cluster::split_address;
use crate::emulator::engine::execute::shared;
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::instruction::{Kind, Role};
use crate::emulator::engine::lanes::unary;
use crate::emulator::engine::memory::Offsets;
use crate::emulator::engine::row::{Row, lanes, row};
use crate::emulator::engine::spaces::{Awaited, Spaces};
use crate::emulator::engine::synchronisation::{Gate, Synchronisation, Tracker};
use crate::emulator::meanings::atomic::{described, op};
use crate::emulator::ptx::lower::memory::{Consistency, weak_access};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::{Space, Ty};
use crate::text::counted;
use crate::vectors::Portable;

const BYTES: u32 = 8;

/// The manual's limit on each count.
const MOST: i64 = (1 << 20) - 1;

/// In the top two bits of an initialised barrier. Neither zeroed nor unwritten memory has it.
const MARK: u64 = 0b01;

/// The object's bits are opaque to a kernel, and so are those of the state that an arrival gives it.
#[derive(Clone, Copy)]
struct State {
    is_odd: bool,
    /// Arrivals: those of each phase, and those that the present one still needs.
    expected: i64,
    pending: i64,
    /// Those announced less those delivered, in either order.
    bytes: i64,
}

/// What one thread or one copy does to a barrier.
#[derive(Clone, Copy, Default)]
struct Change {
    bytes: i64,
    arrivals: i64,
    /// True if later phases expect that many fewer.
    drops: bool,
}

impl State {
    fn of(bits: u64) -> Self {
        Self {
            is_odd: bits >> 61 & 1 != 0,
            expected: bits as i64 & MOST,
            pending: (bits >> 20) as i64 & MOST,
            bytes: (bits << 3) as i64 >> 43,
        }
    }

    fn bits(self) -> u64 {
        let counts = self.expected | self.pending << 20 | (self.bytes & (2 * MOST + 1)) << 40;
        MARK << 62 | u64::from(self.is_odd) << 61 | counts as u64
    }

    /// Says whether the phase is now complete. The error follows "the mbarrier".
    fn apply(&mut self, change: Change) -> Result<bool, String> {
        if change.arrivals > self.pending {
            let (come, pending) = (counted(change.arrivals as u64, "arrival"), self.pending);
            return Err(format!(
                "gets {come} in a phase that expects only {pending} more"
            ));
        }
        self.bytes += change.bytes;
        if self.bytes.abs() > MOST {
            return Err(format!(
                "counts {} bytes, and can count up to {MOST} either way",
                self.bytes
            ));
        }
        self.pending -= change.arrivals;
        self.expected = (self.expected - change.arrivals * i64::from(change.drops)).max(0);
        let completes = (self.pending, self.bytes) == (0, 0);
        if completes {
            (self.is_odd, self.pending) = (!self.is_odd, self.expected);
        }
        Ok(completes)
    }
}

fn explain([address, bits]: [u64; 2]) -> String {
    let state = State::of(bits);
    let bytes = counted(state.bytes.unsigned_abs(), "byte");
    let arrivals = counted(state.expected as u64, "arrival");
    let arrivals = (state.pending > 0).then(|| format!("lacks {} of {arrivals}", state.pending));
    let bytes = match state.bytes {
        0 => None,
        1.. => Some(format!("expects {bytes} that no copy has delivered")),
        _ => Some(format!("has got {bytes} more than it expects")),
    };
    let lacks = Vec::from_iter(arrivals.into_iter().chain(bytes));
    format!(
        "the mbarrier at shared-memory address {address} is in a phase of parity {} that {}",
        u8::from(state.is_odd),
        if lacks.is_empty() {
            "nobody is left to arrive at".to_owned()
        } else {
            lacks.join(" and ")
        },
    )
}

/// A barrier of the group whose shared memory is at hand.
struct Barrier {
    offset: u32,
    state: State,
}

impl Barrier {
    /// Tells the checks that these lanes use it, which races with making or unmaking it.
    fn open(warp: &mut Warp, lanes: u32, offset: u32, spaces: &mut Spaces) -> Executed<Self> {
        if !offset.is_multiple_of(BYTES) {
            return warp.fault(lanes, misaligned("an mbarrier", offset.into(), BYTES));
        }
        if spaces.checks.is_some() || offset.saturating_add(BYTES) > spaces.shared.allowed {
            let (access, offsets) = (
                use_at(warp.pc),
                Offsets {
                    row: row::ZERO,
                    bias: offset,
                },
            );
            // The lanes of a warp come to one barrier as one.
            let first = lanes & lanes.wrapping_neg();
            shared::announce(Portable, &access, &warp.lanes(first), offsets, spaces)?;
        }
        let bits = u64::from_le_bytes(spaces.shared.bytes.as_chunks().0[(offset / BYTES) as usize]);
        let barrier = Self {
            offset,
            state: State::of(bits),
        };
        match bits >> 62 {
            MARK => Ok(barrier),
            _ => barrier.fault(
                warp,
                lanes,
                &format!(
                    "is not initialised: first come `mbarrier.init`, of 1 to {MOST}, and a barrier"
                ),
            ),
        }
    }

    #[cold]
    fn fault<T>(&self, warp: &Warp, lanes: u32, problem: &str) -> Executed<T> {
        let mut finding = invalid(format!(
            "the mbarrier at shared-memory address {} {problem}",
            self.offset
        ));
        finding.address = Some(self.offset.into());
        warp.fault(lanes, finding)
    }

    fn gate(&self) -> Gate {
        Gate::InMemory(self.offset)
    }

    fn change(
        &mut self,
        warp: &Warp,
        lane: usize,
        change: Change,
        spaces: &mut Spaces,
    ) -> Executed {
        match self.state.apply(change) {
            Err(problem) => return self.fault(warp, 1 << lane, &problem),
            Ok(true) => spaces.synchronise(Synchronisation::Complete(self.gate())),
            Ok(false) => {}
        }
        spaces.shared.bytes.as_chunks_mut().0[(self.offset / BYTES) as usize] =
            self.state.bits().to_le_bytes();
        Ok(())
    }
}

/// How the checks see any use. It orders nothing by itself, since only a complete phase does.
fn use_at(pc: u64) -> Access {
    let transfer = Transfer::Atomic {
        atomic: described(op(|old, _, _| old), "add", false, true),
        operands: [row::ZERO; 2],
        returns: None,
    };
    weak_access(BYTES, transfer, Order::Atomic(Scope::Device), pc)
}

/// Runs `action` on the barrier at an address of the cluster.
fn with_barrier<T>(
    warp: &mut Warp,
    (address, lanes): (u32, u32),
    spaces: &mut Spaces,
    action: impl FnOnce(&mut Warp, Barrier, &mut Spaces) -> Executed<T>,
) -> Executed<T> {
    spaces.activity.effects += u64::from(split_address(address).0.is_some());
    spaces.visit(address, warp.actor(lanes), |spaces, offset| {
        let barrier = Barrier::open(warp, lanes, offset, spaces)?;
        action(warp, barrier, spaces)
    })
}

/// Runs `action` on each barrier that an active lane names, with the lanes that name it.
fn each_barrier(
    warp: &mut Warp,
    addresses: Offsets,
    spaces: &mut Spaces,
    action: impl Fn(&mut Warp, u32, Barrier, &mut Spaces) -> Executed,
) -> Executed {
    warp.by_address(addresses).try_for_each(|(address, alike)| {
        let action =
            |warp: &mut Warp, barrier, spaces: &mut Spaces| action(warp, alike, barrier, spaces);
        with_barrier(warp, (address, alike), spaces, action)
    })
}

/// What tracks an access that reports to the barrier at this address.
pub fn tracker(address: u32) -> Tracker {
    Tracker::Gate(split_address(address).1)
}

/// Reports to a barrier that the accesses of these lanes have moved so many bytes in all.
pub fn deliver(
    warp: &mut Warp,
    (address, lanes): (u32, u32),
    bytes: u64,
    spaces: &mut Spaces,
) -> Executed {
    with_barrier(
        warp,
        (address, lanes),
        spaces,
        |warp, mut barrier, spaces| {
            spaces.synchronise(Synchronisation::Deliver(
                tracker(address),
                barrier.gate(),
                1 << warp.number,
            ));
            let change = Change {
                bytes: -(bytes as i64),
                ..Change::default()
            };
            barrier.change(warp, lanes.trailing_zeros() as usize, change, spaces)
        },
    )
}

/// The address of a barrier that the current part uses.
pub fn operand(cx: &mut Lowering, address: &Operand, space: Space) -> Lowered<Offsets> {
    cx.part.accesses.push(use_at(cx.pc));
    cx.part.kind.get_or_insert(Kind::Barrier);
    cx.shared_address(address, space)
}

pub fn lower(cx: &mut Lowering) -> Lowered {
    // A relaxed use is taken to order accesses too, since a fence beside it may make it do so.
    cx.consistency(false);
    cx.accept("b64");
    let (space, form) = (cx.space(), cx.take(Some).unwrap_or_default());
    match form {
        "init" | "inval" => make(cx, space, form == "init"),
        "arrive" | "arrive_drop" | "expect_tx" | "complete_tx" => change(cx, space, form),
        "test_wait" | "try_wait" => wait(cx, space),
        "pending_count" => {
            let [count, state] = cx.operands()?;
            let state = cx.source(state, Ty::B64)?;
            let pending = cx.step(unary(|bits: u64| State::of(bits).pending as u32), &[state]);
            cx.write(count, Ty::U32, pending)
        }
        _ => malformed("is no form of `mbarrier`"),
    }
}

fn make(cx: &mut Lowering, space: Space, is_made: bool) -> Lowered {
    let (address, count) = match is_made {
        true => cx.operands().map(|[address, count]| (address, count))?,
        false => cx
            .operands()
            .map(|[address]| (address, &Operand::Integer(0)))?,
    };
    let count = cx.source_for(count, Ty::U32, Role::Address)?;
    let fresh = unary(|count: u32| match i64::from(count) {
        count @ 1..=MOST => State {
            is_odd: false,
            expected: count,
            pending: count,
            bytes: 0,
        }
        .bits(),
        _ => 0,
    });
    let (from, place) = (cx.step(fresh, &[count]), cx.place(address, space)?);
    cx.access(place, BYTES, Transfer::Store { from }, Consistency::WEAK);
    Ok(())
}

fn change(cx: &mut Lowering, space: Space, form: &str) -> Lowered {
    let (arrives, drops) = (form.starts_with("arrive"), form == "arrive_drop");
    let sign = match form {
        "complete_tx" => -1,
        _ => i64::from(!arrives || cx.accept("expect_tx")),
    };
    cx.accept("noComplete");
    let (state, address, count) = match &cx.instruction.operands[..] {
        [state, address] if sign == 0 => (state, address, &Operand::Integer(1)),
        _ if arrives => cx
            .operands()
            .map(|[state, address, count]| (state, address, count))?,
        _ => cx
            .operands()
            .map(|[address, count]| (&Operand::Sink, address, count))?,
    };
    let (address, count) = (
        operand(cx, address, space)?,
        cx.source_for(count, Ty::U32, Role::Address)?,
    );
    let state = cx.destination(state, Ty::B64)?;
    cx.each_active_warp(move |warp, spaces| {
        let counts: Row = *warp.row(count);
        each_barrier(warp, address, spaces, |warp, alike, mut barrier, spaces| {
            spaces.synchronise(Synchronisation::Arrive(barrier.gate(), 1 << warp.number));
            lanes(alike).try_for_each(|lane| {
                let (before, count) = (barrier.state.bits(), i64::from(counts[lane]));
                warp.row_mut(state)[lane] = before as u32;
                warp.row_mut(state + 1)[lane] = (before >> 32) as u32;
                let change = Change {
                    bytes: sign * count,
                    arrivals: if sign == 0 { count } else { arrives.into() },
                    drops,
                };
                barrier.change(warp, lane, change, spaces)
            })
        })
    });
    Ok(())
}

fn wait(cx: &mut Lowering, space: Space) -> Lowered {
    let ([result, address, phase] | [result, address, phase, _]) = &cx.instruction.operands[..]
    else {
        return malformed("takes 3 operands, and perhaps a time");
    };
    let (is_parity, address) = (cx.accept("parity"), operand(cx, address, space)?);
    let phase = cx.source_for(
        phase,
        if is_parity { Ty::U32 } else { Ty::B64 },
        Role::Address,
    )?;
    let is_over = cx.temporary_mask();
    cx.part.polls = true;
    cx.each_active_warp(move |warp, spaces| {
        let mut over = 0;
        for (address, alike) in warp.by_address(address) {
            let odd = lanes(alike).filter(|&lane| match is_parity {
                true => warp.row(phase)[lane] & 1 != 0,
                false => State::of(warp.pair(phase, lane)).is_odd,
            });
            let odd = odd.fold(0, |mask, lane| mask | 1 << lane);
            // Only a barrier of the group's own can be waited for.
            let barrier = Barrier::open(warp, alike, address, spaces)?;
            let waiting = if barrier.state.is_odd {
                odd
            } else {
                alike & !odd
            };
            if waiting != alike {
                spaces.synchronise(Synchronisation::Leave(barrier.gate(), 1 << warp.number));
            }
            if waiting != 0 {
                let (at, state) = (warp.actor(waiting), [address.into(), barrier.state.bits()]);
                let weight = 1 + u8::from(barrier.state.bytes != 0);
                warp.wait_in_vain(
                    spaces,
                    Awaited {
                        at,
                        explain,
                        state,
                        weight,
                    },
                );
            }
            over |= alike & !waiting;
        }
        warp.set_mask(is_over, over);
        Ok(())
    });
    cx.write_predicate(result, is_over)
}

/// `cp.async.mbarrier.arrive`. Without `.noinc` the barrier first expects one more arrival, so no count changes.
pub fn arrive_after_copies(cx: &mut Lowering) -> Lowered {
    if !["async", "mbarrier", "arrive", "b64"]
        .into_iter()
        .all(|it| cx.accept(it))
    {
        return malformed("is no form of `cp.async`");
    }
    let change = Change {
        arrivals: cx.accept("noinc").into(),
        ..Change::default()
    };
    let (space, [address]) = (cx.space(), cx.operands()?);
    let address = operand(cx, address, space)?;
    cx.each_active_warp(move |warp, spaces| {
        each_barrier(warp, address, spaces, |warp, alike, mut barrier, spaces| {
            let copies = Tracker::Queue(&COPIES);
            spaces.synchronise(Synchronisation::Deliver(
                copies,
                barrier.gate(),
                1 << warp.number,
            ));
            lanes(alike).try_for_each(|lane| barrier.change(warp, lane, change, spaces))
        })
    });
    Ok(())
}
