//! The checks for races as one: in shared memory, in global memory, and between the lanes of a wave.

use super::global_races::{GlobalMemory, GlobalRaces};
use super::lane_order::LaneOrder;
use super::lane_races::LaneRaces;
use super::race_evidence::inquiry::{Inquiry, Leads, Verdict};
use super::race_evidence::report::Reporter;
use super::race_evidence::touch::Touch;
use super::shared_races::SharedRaces;
use super::undefined::Suspects;
use crate::emulator::engine::access::{Access, Scope, Transfer};
use crate::emulator::engine::checks::{
    Checks, GlobalAccess, GlobalBatch, ScalarAccess, SharedAccess, SharedBatch,
};
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::gathering::Gathering;
use crate::emulator::engine::incident::Incident;
use crate::emulator::engine::observed::Visit;
use crate::emulator::engine::row::row;
use crate::emulator::engine::synchronisation::Synchronisation;
use crate::emulator::engine::tally::Ledger;
use crate::vectors::with_vectors;
use std::sync::Arc;

/// What the groups of a dispatch share.
pub struct DispatchRaces {
    inquiry: Arc<Inquiry>,
    global: Option<Arc<GlobalMemory>>,
}

impl DispatchRaces {
    pub fn new(dispatch: &Dispatch, leads: Arc<Leads>) -> Self {
        Self {
            global: GlobalMemory::new(dispatch, leads.written_late.clone()).map(Arc::new),
            inquiry: Arc::new(Inquiry::new(dispatch, leads)),
        }
    }

    pub fn for_group(&self, dispatch: &Dispatch, suspects: Suspects) -> Races {
        let (bytes, waves) = (dispatch.shared_bytes, dispatch.waves_per_group());
        let declared = self.inquiry.declared.as_ref();
        Races {
            order: (declared.filter(|it| it.lanes_can_race)).map(|_| LaneOrder::new(waves)),
            reporter: Reporter::new(self.inquiry.clone(), suspects),
            shared: (bytes > 0).then(|| SharedRaces::new(dispatch)),
            global: (self.global.clone())
                .map(|all| GlobalRaces::new(all, waves, declared.is_some())),
            lanes: LaneRaces::new(waves, dispatch.wave_size),
        }
    }

    /// Settles which of the ledger's races stand, once every group has stopped.
    pub fn conclude(&self, ledger: &mut Ledger, has_finished: bool) -> Verdict {
        let written_late = self.global.iter().flat_map(|global| global.written_late());
        let mut verdict = self
            .inquiry
            .conclude(ledger, written_late.collect(), has_finished);
        if let Verdict::Final(gaps) = &mut verdict {
            gaps.extend(match &self.global {
                None => Some("global-memory races, in a grid of so many threads"),
                Some(global) if global.has_gaps() => {
                    Some("some global-memory races, past the limits of what the check records")
                }
                Some(_) => None,
            });
        }
        verdict
    }
}

pub struct Races {
    reporter: Reporter,
    shared: Option<SharedRaces>,
    global: Option<GlobalRaces>,
    lanes: LaneRaces,
    order: Option<LaneOrder>,
}

impl Races {
    /// See [`Checks::swap_shared`].
    pub fn swap_with(&mut self, peer: &mut Self) {
        if let (Some(own), Some(peer)) = (&mut self.shared, &mut peer.shared) {
            own.swap_with(peer);
        }
        if let (Some(own), Some(peer)) = (&mut self.global, &mut peer.global) {
            own.clocks().swap_gates(peer.clocks());
        }
        self.order.iter_mut().for_each(LaneOrder::swap_shared);
    }

    #[inline(always)]
    fn touch_lanes(&mut self, touch: &Touch, exec: u64) {
        self.lanes.access(touch, exec, &mut self.reporter);
        if let Some(order) = &mut self.order {
            order.access(touch, &mut self.reporter);
        }
    }

    /// Notes a batch that can race with nothing so far, and says whether it is one.
    #[inline(always)]
    fn defer(&mut self, batch: &SharedBatch) -> bool {
        let Some(shared) = &mut self.shared else {
            return false;
        };
        if let Some(order) = &self.order
            && !order.is_clear_of(batch)
        {
            return false;
        }
        if !shared.defer(batch) {
            return false;
        }
        if let Some(order) = &mut self.order {
            order.log(batch);
        }
        if let Some(global) = self.global.as_mut().filter(|_| !batch.op.is_load()) {
            global.clocks().write_shared(batch.members());
        }
        true
    }

    #[inline(always)]
    fn touch_global(&mut self, touch: &Touch, exec: u64) {
        self.reporter.start_access();
        if let Some(global) = &mut self.global
            && !global.access(touch, &mut self.reporter)
        {
            return;
        }
        self.touch_lanes(touch, exec);
        if let Some(shared) = &mut self.shared {
            shared.global_access(touch);
        }
    }
}

impl Checks for Races {
    fn start_group(&mut self, index: u64) {
        self.reporter.group = index;
        self.lanes.start_group();
        self.order.iter_mut().for_each(LaneOrder::start_group);
        if let Some(shared) = &mut self.shared {
            shared.start_group(index);
        }
        if let Some(global) = &mut self.global {
            global.start_group(index);
        }
    }

    #[inline(always)]
    fn enter_block(&mut self, visit: &Visit) -> bool {
        self.lanes.enter_block(visit);
        false
    }

    #[inline]
    fn settles_shared(&mut self, batch: &SharedBatch) -> bool {
        !self.lanes.has_contests()
            && !self.reporter.is_watching()
            && with_vectors(
                #[inline(always)]
                || self.defer(batch),
            )
    }

    /// Nothing races with a read of what is never written.
    #[inline]
    fn settles_global(&mut self, batch: &GlobalBatch) -> bool {
        (self.global.as_mut()).is_some_and(|global| global.is_constant(&batch.span, batch.memory))
    }

    fn shared_access(&mut self, access: &SharedAccess) {
        self.reporter.start_access();
        let acquires = with_vectors(
            #[inline(always)]
            || {
                self.touch_lanes(&Touch::of_shared(access), access.exec);
                match &mut self.shared {
                    Some(shared) => shared.access(access, &mut self.reporter),
                    None => false,
                }
            },
        );
        // A flag or a lock in shared memory can guard global memory.
        if let Some(global) = &mut self.global {
            if acquires {
                global.clocks().acquire_shared(access.half.wave);
            }
            if !access.op.is_load() {
                global.clocks().write_shared(1 << access.half.wave);
            }
        }
    }

    fn global_access(&mut self, access: &GlobalAccess) {
        with_vectors(
            #[inline(always)]
            || {
                let mut left = access.active;
                while left != 0 {
                    let touch = Touch::of_global(access, left);
                    left &= !touch.active;
                    self.touch_global(&touch, access.exec);
                }
            },
        );
    }

    fn scalar_load(&mut self, access: &ScalarAccess) {
        // Nearly all are of the kernel's arguments.
        let is_constant =
            |global: &mut GlobalRaces| global.is_read_only(access.address, access.memory);
        if access.bytes == 0 || self.global.as_mut().is_some_and(is_constant) {
            return;
        }
        let (to, purpose) = (row::ZERO, access.purpose);
        let op = Access {
            bytes: access.bytes,
            transfer: Transfer::Load { to, purpose },
            order: access.order,
            stated: None,
            pc: access.pc,
        };
        self.touch_global(&Touch::of_scalar(access, &op), 1);
    }

    fn fence(&mut self, waves: u32, scope: Scope) {
        if let Some(order) = &mut self.order {
            order.fence(waves);
        }
        if let Some(shared) = &mut self.shared {
            shared.fence(waves);
        }
        if let Some(global) = &mut self.global {
            global.clocks().fence(waves, scope);
        }
    }

    fn gather(&mut self, gathering: &Gathering) {
        if let Some(order) = &mut self.order {
            order.gather(gathering);
        }
    }

    fn arrive(&mut self, waves: u32) {
        if let Some(order) = &mut self.order {
            order.meet_all(waves);
        }
        if let Some(shared) = &mut self.shared {
            shared.arrive(waves);
        }
        if let Some(global) = &mut self.global {
            global.clocks().arrive(waves);
        }
    }

    fn complete_barrier(&mut self) {
        if let Some(shared) = &mut self.shared {
            shared.complete_barrier();
        }
        if let Some(global) = &mut self.global {
            global.clocks().complete_barrier();
        }
    }

    fn leave_barrier(&mut self, waves: u32) {
        if let Some(shared) = &mut self.shared {
            shared.leave_barrier(waves);
        }
        if let Some(global) = &mut self.global {
            global.clocks().leave_barrier(waves);
        }
    }

    fn synchronise(&mut self, event: Synchronisation) {
        if let Some(order) = &mut self.order {
            order.pass(event);
        }
        if let Some(shared) = &mut self.shared {
            shared.pass(event);
        }
        if let Some(global) = &mut self.global {
            global.clocks().pass(event);
        }
    }

    fn take_incidents(&mut self, _: bool) -> Vec<Incident> {
        if let Some(global) = &mut self.global {
            global.settle();
        }
        self.reporter.take_incidents()
    }
}
