//! Groups that run together, reach one another's shared memory and have a barrier in common.
//!
//! They take turns on one host thread. Between its turns a group leaves its shared memory and its checks at its seat,
//! where the one that runs can borrow them.

use super::checks::Checks;
use super::memory::SharedMemory;
use super::stall::{Spinning, Stalls};
use super::synchronisation::{Gate, Synchronisation};
use std::cell::RefCell;
use std::mem::swap;
use std::rc::Rc;

/// An address in another group's shared memory has that group's rank plus 1 from this bit up.
const RANK_SHIFT: u32 = 24;

/// The rank that an address of shared memory names, unless it is the group's own, and the offset there.
pub fn split_address(address: u32) -> (Option<usize>, u32) {
    let rank = (address >> RANK_SHIFT).checked_sub(1);
    (rank.map(|rank| rank as usize), address % (1 << RANK_SHIFT))
}

/// How the group of rank `own` names the same offset in the group of rank `rank`.
pub fn map_address(address: u32, rank: u32, own: u32) -> u32 {
    let (_, offset) = split_address(address);
    match rank == own {
        true => offset,
        false => offset | (rank.min(u8::MAX as u32 - 1) + 1) << RANK_SHIFT,
    }
}

struct Seat {
    shared: SharedMemory,
    checks: Option<Box<dyn Checks>>,
    has_ended: bool,
    /// For each wave, the lanes that have arrived at the barrier's present phase.
    arrived: [u32; 32],
    /// True if that is all that have not ended.
    is_ready: bool,
    spinning: Spinning,
    /// Whether the loop in which it last spun reads global memory.
    polls_global: bool,
}

struct Cluster {
    seats: Vec<Seat>,
    stalls: Stalls,
}

/// One group's part in a cluster.
pub struct Membership {
    cluster: Rc<RefCell<Cluster>>,
    pub rank: usize,
}

impl Membership {
    /// Those of a new cluster, by rank.
    pub fn all(size: usize) -> impl Iterator<Item = Self> {
        let seat = |_| Seat {
            shared: SharedMemory::new(0, 0),
            checks: None,
            has_ended: false,
            arrived: [0; 32],
            is_ready: false,
            spinning: Spinning::default(),
            polls_global: false,
        };
        let cluster = Rc::new(RefCell::new(Cluster {
            seats: (0..size).map(seat).collect(),
            stalls: Stalls::default(),
        }));
        (0..size).map(move |rank| Self {
            cluster: cluster.clone(),
            rank,
        })
    }

    pub fn size(&self) -> usize {
        self.cluster.borrow().seats.len()
    }

    pub fn has_ended(&self, rank: usize) -> bool {
        self.cluster.borrow().seats[rank].has_ended
    }

    /// Leaves these at the group's seat, or takes them back.
    pub fn swap_with_seat(&self, shared: &mut SharedMemory, checks: &mut Option<Box<dyn Checks>>) {
        let seat = &mut self.cluster.borrow_mut().seats[self.rank];
        swap(&mut seat.shared, shared);
        swap(&mut seat.checks, checks);
    }

    /// Puts another group's shared memory, and what its checks know of that, in the place of the running group's.
    /// A second call puts them back.
    pub(super) fn swap_with_peer(
        &self,
        rank: usize,
        shared: &mut SharedMemory,
        checks: &mut Option<Box<dyn Checks>>,
    ) {
        let seat = &mut self.cluster.borrow_mut().seats[rank];
        swap(&mut seat.shared, shared);
        let peer = seat.checks.as_mut().and_then(|checks| checks.lend());
        if let (Some(checks), Some(peer)) = (checks, peer) {
            checks.swap_shared(peer);
        }
    }

    pub fn arrive(&self, wave: usize, lanes: u32) {
        self.cluster.borrow_mut().seats[self.rank].arrived[wave] |= lanes;
    }

    /// The lanes of a wave whose arrival is at a phase that is not yet complete.
    pub fn waiting(&self, wave: usize) -> u32 {
        self.cluster.borrow().seats[self.rank].arrived[wave]
    }

    /// The lowest rank for which the barrier still waits.
    pub fn missing_rank(&self) -> Option<usize> {
        let cluster = self.cluster.borrow();
        cluster.seats.iter().position(|seat| !seat.is_ready)
    }

    /// Follows each turn, once the group's checks are at its seat. `live` has each wave's lanes that have not
    /// ended, for which alone the barrier waits.
    pub fn end_turn(&self, live: &[u32]) {
        let cluster = &mut *self.cluster.borrow_mut();
        let seat = &mut cluster.seats[self.rank];
        seat.has_ended = live.iter().all(|&lanes| lanes == 0);
        seat.is_ready = (live.iter().zip(seat.arrived)).all(|(live, arrived)| live & !arrived == 0);
        if cluster.seats.iter().all(|seat| seat.is_ready) {
            cluster.stalls = Stalls::default();
            for seat in &mut cluster.seats {
                (seat.arrived, seat.is_ready) = ([0; 32], seat.has_ended);
                seat.spinning = Spinning::default();
                if let Some(checks) = &mut seat.checks {
                    checks.synchronise(Synchronisation::Complete(Gate::Cluster));
                }
            }
        }
    }

    /// For a group that has closed a cycle, after so many effects: whether no group of the cluster can end that.
    /// `is_frozen` is true if nothing can change global memory.
    pub fn is_stuck(&self, effects: u64, polls_global: bool, is_frozen: bool) -> bool {
        let Cluster { seats, stalls } = &mut *self.cluster.borrow_mut();
        let (ended, size) = (
            seats.iter().filter(|seat| seat.has_ended).count(),
            seats.len(),
        );
        seats[self.rank].polls_global = polls_global;
        stalls.close_cycle(
            &mut seats[self.rank].spinning,
            effects,
            ended as u64,
            size as u64,
        ) && (is_frozen
            || seats
                .iter()
                .all(|seat| seat.has_ended || !seat.polls_global))
    }
}
