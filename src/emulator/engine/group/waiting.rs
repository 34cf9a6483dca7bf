//! A group between its turns in a cluster, and waits that nothing will end.

use super::Group;
use crate::emulator::engine::cluster::Membership;
use crate::emulator::engine::incident::Incident;
use crate::emulator::engine::wave::sgpr;
use crate::finding::{Finding, FindingKind};

impl Group {
    /// For a group that has just started.
    pub fn join(&mut self, membership: Membership) {
        self.membership = Some(membership);
        self.swap_with_seat();
    }

    /// Takes its shared memory and its checks from its seat, if it is in a cluster, or leaves them there.
    #[inline(always)]
    pub fn swap_with_seat(&mut self) {
        if let Some(membership) = &self.membership {
            membership.swap_with_seat(&mut self.shared, &mut self.checks);
        }
    }

    /// Goes back to its seat after a turn, or leaves the cluster if it has ended.
    #[inline(always)]
    pub fn end_turn(&mut self) {
        let Some(membership) = &self.membership else {
            return;
        };
        let live = Vec::from_iter(self.waves.units().iter().map(|unit| unit.word(sgpr::LIVE)));
        membership.swap_with_seat(&mut self.shared, &mut self.checks);
        membership.end_turn(&live);
        if membership.has_ended(membership.rank) {
            self.swap_with_seat();
            self.membership = None;
        }
    }

    /// For a group that spins: whether it always will. It will if it reads no global memory, or if no group can
    /// change that memory (`is_frozen`), unless another group of its cluster can end it.
    pub(super) fn is_endless(&self, is_frozen: bool) -> bool {
        let polls_global = (self.snapshot.as_ref())
            .is_none_or(|snapshot| snapshot.activity.global_reads != self.activity.global_reads);
        match &self.membership {
            Some(membership) => membership.is_stuck(self.activity.effects, polls_global, is_frozen),
            None => is_frozen || !polls_global,
        }
    }

    /// For a group that always will spin: the gate that it waits for meanwhile.
    pub(super) fn shut_gate(&self) -> Option<Box<Incident>> {
        let awaited = self.activity.awaited?;
        let message = format!("a wait can never end: {}", (awaited.explain)(awaited.state));
        let finding = Finding::new(FindingKind::BarrierDeadlock, message);
        Some(Incident::new(finding, awaited.at.thread, awaited.at.pc))
    }
}
