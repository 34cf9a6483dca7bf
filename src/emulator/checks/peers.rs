//! Finds an access to the shared memory of another group of the cluster, with nothing to show that it has started.

use crate::emulator::engine::access::Order;
use crate::emulator::engine::checks::{Checks, GlobalAccess, SharedAccess};
use crate::emulator::engine::incident::{Incident, Key};
use crate::emulator::engine::synchronisation::{Gate, Synchronisation};
use crate::emulator::engine::tally::Tally;
use crate::finding::{Finding, FindingKind};
use std::any::Any;

#[derive(Default)]
pub struct Peers {
    is_away: bool,
    /// Whether any wave has left the cluster's barrier, or has used global memory in a way that may stand for it.
    have_started: bool,
    tally: Tally,
}

impl Checks for Peers {
    fn start_group(&mut self, _: u64) {
        self.have_started = false;
    }

    fn shared_access(&mut self, access: &SharedAccess) {
        if !self.is_away || self.have_started {
            return;
        }
        let (kind, op) = (FindingKind::SharedRace, access.op);
        let thread = access.half.first_thread + access.active.trailing_zeros() as usize;
        let count = access.active.count_ones().into();
        self.tally.add(Key::at(kind, op.pc), count, || {
            let message = format!(
                "this {} goes to the shared memory of another group, which may not have started: meet at the \
                 cluster's barrier first",
                op.transfer.verb()
            );
            let finding = Finding::new(kind, message).with_detail("cause", "group-not-started");
            *Incident::new(finding, thread, op.pc)
        });
    }

    fn global_access(&mut self, access: &GlobalAccess) {
        self.have_started |= matches!(access.op.order, Order::Volatile | Order::Atomic(_));
    }

    fn synchronise(&mut self, event: Synchronisation) {
        self.have_started |= matches!(event, Synchronisation::Leave(Gate::Cluster, _));
    }

    fn swap_shared(&mut self, _: &mut dyn Any) {
        self.is_away ^= true;
    }

    fn take_incidents(&mut self, _: bool) -> Vec<Incident> {
        self.tally.take()
    }
}
