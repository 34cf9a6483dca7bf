//! Accesses that race with nothing so far, and that the detector has not been told of.

use super::history::{Event, Kind};
use crate::emulator::engine::row::{Row, lanes};
use crate::vectors::Portable;
use std::collections::HashMap;
use std::ops::Range;

/// These keep a backlog within about a megabyte.
const MAX_ACCESSES: usize = 4096;
const MAX_RELEASES: usize = 16_384;

/// Where the active lanes of an access go.
pub enum Lanes<'a> {
    /// They form a [run](Row::run) from here.
    Run(u32),
    /// At offsets plus a bias. Offsets that were given with the same `key` are likely to be the same.
    At {
        offsets: &'a Row,
        bias: u32,
        key: usize,
    },
}

impl<'a> Lanes<'a> {
    #[inline(always)]
    pub fn at(offsets: &'a Row) -> Self {
        Self::At {
            offsets,
            bias: 0,
            key: 0,
        }
    }
}

pub struct Deferred {
    /// The event of lane 0. The other lanes differ only in their thread.
    pub event: Event,
    pub bytes: u32,
    pub active: u32,
    /// It is added to a row of [`Backlog::rows`], or else to the offsets of a run from 0.
    bias: u32,
    row: Option<u16>,
}

/// An access to an address that may be a lock or a flag.
#[derive(Clone, Copy)]
pub struct Release {
    pub address: u64,
    pub time: u64,
    pub wave: u8,
    pub kind: Kind,
}

#[derive(Default)]
pub struct Backlog {
    pub accesses: Vec<Deferred>,
    /// The offsets of those that are no runs.
    rows: Vec<Row>,
    /// By key, the place of the last of those. An unrolled loop uses one row many times.
    recent: Vec<u16>,
    /// Accesses to global memory that may release a lock or set a flag.
    pub releases: Vec<Release>,
}

impl Backlog {
    pub fn clear(&mut self) {
        self.accesses.clear();
        self.rows.clear();
        self.releases.clear();
    }

    #[inline(always)]
    pub fn push(&mut self, event: Event, bytes: u32, active: u32, lanes: Lanes) {
        let (bias, row) = match lanes {
            Lanes::Run(start) => (start.wrapping_sub(active.trailing_zeros() * bytes), None),
            Lanes::At { offsets, bias, key } => (bias, Some(self.keep(offsets, key))),
        };
        self.accesses.push(Deferred {
            event,
            bytes,
            active,
            bias,
            row,
        });
    }

    #[inline(always)]
    fn keep(&mut self, offsets: &Row, key: usize) -> u16 {
        const KEYS: usize = 128;
        if self.recent.len() != KEYS {
            self.recent = vec![0; KEYS];
        }
        let place = &mut self.recent[key % KEYS];
        match self.rows.get(usize::from(*place)) {
            Some(known)
                if known
                    .iter()
                    .zip(offsets.iter())
                    .fold(0, |any, (a, b)| any | a ^ b)
                    == 0 => {}
            _ => {
                *place = self.rows.len() as u16;
                self.rows.push(*offsets);
            }
        }
        *place
    }

    #[inline(always)]
    pub fn offsets(&self, access: &Deferred) -> Row {
        let unbiased = match access.row {
            Some(row) => self.rows[usize::from(row)],
            None => Row(std::array::from_fn(|lane| lane as u32 * access.bytes)),
        };
        unbiased.plus(access.bias)
    }

    /// From the lowest byte that an active lane touches to just past the highest.
    #[inline(always)]
    pub fn span(&self, access: &Deferred) -> Range<u32> {
        let offset = |lane: u32| access.bias.wrapping_add(lane * access.bytes);
        let (lowest, highest) = match access.row {
            Some(_) => self.offsets(access).extremes(Portable, access.active),
            None => (
                offset(access.active.trailing_zeros()),
                offset(access.active.ilog2()),
            ),
        };
        lowest..highest + access.bytes
    }

    pub fn is_full(&self) -> bool {
        self.accesses.len() >= MAX_ACCESSES || self.releases.len() >= MAX_RELEASES
    }

    /// Drops each access that its wave has repeated since, and says whether that made enough room.
    #[cold]
    pub fn shrink(&mut self) -> bool {
        // For each sort of access, the waves that made one at each offset.
        let mut seen: HashMap<(Kind, u32), Vec<u32>> = HashMap::new();
        let mut kept = Vec::new();
        for access in self.accesses.iter().rev() {
            let (waves, wave) = (
                seen.entry((access.event.kind, access.bytes)).or_default(),
                1 << access.event.agent,
            );
            let (offsets, mut active) = (self.offsets(access), access.active);
            for lane in lanes(active) {
                let offset = offsets[lane] as usize;
                if waves.len() <= offset {
                    waves.resize(offset + 1, 0);
                }
                active &= !(u32::from(waves[offset] & wave != 0) << lane);
                waves[offset] |= wave;
            }
            kept.extend((active != 0).then_some((access.event, access.bytes, active, offsets)));
        }
        self.accesses.clear();
        self.rows.clear();
        for (event, bytes, active, offsets) in kept.into_iter().rev() {
            self.push(event, bytes, active, Lanes::at(&offsets));
        }
        self.accesses.len() <= MAX_ACCESSES / 2 && self.releases.len() < MAX_RELEASES
    }
}
