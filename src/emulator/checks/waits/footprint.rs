//! The memory that an access in flight touches, and whether a later access can overtake it.

use super::flight::Ticket;
use crate::emulator::engine::access::{Access, Transfer};
use crate::emulator::engine::checks::{GlobalAccess, SharedAccess};
use crate::emulator::engine::incident::Actor;
use crate::emulator::engine::instruction::counting::Reach;
use crate::emulator::engine::row::{ROW_LANES, lanes};
use crate::emulator::engine::wave::Half;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    Write,
    Update,
}

impl Effect {
    pub fn of(op: &Access) -> Self {
        match op.transfer {
            Transfer::Load { .. } => Self::Read,
            Transfer::Store { .. } => Self::Write,
            Transfer::Atomic { .. } => Self::Update,
        }
    }
}

/// One instruction's access by 32 lanes.
#[derive(Clone)]
pub struct Footprint {
    pub is_shared: bool,
    pub effect: Effect,
    /// The word for it in a message.
    pub verb: &'static str,
    pub wave: usize,
    pub pc: u64,
    first_thread: usize,
    active: u32,
    bytes: u64,
    starts: [u64; ROW_LANES],
    span: Range<u64>,
}

/// Where a later access meets an earlier one.
pub struct Meeting {
    pub address: u64,
    pub later: Actor,
    pub earlier: Actor,
    /// How many of the later one's lanes do.
    pub count: u64,
}

impl Footprint {
    fn new(op: &Access, half: &Half, active: u32, starts: [u64; ROW_LANES]) -> Self {
        Self {
            is_shared: false,
            effect: Effect::of(op),
            verb: op.transfer.verb(),
            wave: half.wave,
            pc: op.pc,
            first_thread: half.first_thread,
            active,
            bytes: op.bytes.into(),
            starts,
            span: 0..0,
        }
    }

    #[inline]
    pub fn shared(access: &SharedAccess) -> Self {
        let starts = std::array::from_fn(|lane| access.offsets[lane].into());
        Self {
            is_shared: true,
            span: access.span.start.into()..access.span.end.into(),
            ..Self::new(access.op, access.half, access.active, starts)
        }
    }

    pub fn global(access: &GlobalAccess) -> Self {
        let starts = std::array::from_fn(|lane| access.addresses.of(&access.half.rows, lane));
        let (low, high) = lanes(access.active).fold((u64::MAX, 0), |(low, high), lane| {
            (starts[lane].min(low), starts[lane].max(high))
        });
        Self {
            span: low..high.saturating_add(access.op.bytes.into()),
            ..Self::new(access.op, access.half, access.active, starts)
        }
    }

    /// The first byte that this and `earlier` both touch.
    pub fn meets(&self, earlier: &Self) -> Option<Meeting> {
        let overlaps = |start: u64, end: u64| start < earlier.span.end && earlier.span.start < end;
        if self.is_shared != earlier.is_shared || !overlaps(self.span.start, self.span.end) {
            return None;
        }
        let mut met = lanes(self.active).filter_map(|lane| {
            let start = self.starts[lane];
            if !overlaps(start, start.saturating_add(self.bytes)) {
                return None;
            }
            // An earlier lane overlaps if it starts within this window.
            let (low, width) = (
                start.wrapping_sub(earlier.bytes - 1),
                earlier.bytes - 1 + self.bytes,
            );
            let within = (0..ROW_LANES).fold(0, |mask, other| {
                mask | u32::from(earlier.starts[other].wrapping_sub(low) < width) << other
            });
            Some((lane, lanes(within & earlier.active).next()?))
        });
        let (lane, other) = met.next()?;
        let actor = |access: &Self, lane| Actor {
            thread: access.first_thread + lane,
            pc: access.pc,
        };
        Some(Meeting {
            address: self.starts[lane].max(earlier.starts[other]),
            later: actor(self, lane),
            earlier: actor(earlier, other),
            count: 1 + met.count() as u64,
        })
    }
}

/// An access that has not been waited for.
#[derive(Clone)]
pub struct Unfinished {
    pub footprint: Footprint,
    pub ticket: Ticket,
    pub reach: Reach,
}

impl Unfinished {
    /// True if it makes a difference whether this or a later access comes first. Two stores are left
    /// alone, as they mostly store one value, unless the later one is sure to be the quicker.
    pub fn matters_to(&self, later: Effect, later_reach: Option<Reach>) -> bool {
        match (self.footprint.effect, later) {
            (Effect::Write, Effect::Write) => {
                self.reach == Reach::Nobody && later_reach != Some(Reach::Nobody)
            }
            (earlier, later) => earlier != later,
        }
    }
}
