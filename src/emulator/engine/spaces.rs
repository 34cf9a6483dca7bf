//! What a wave can reach besides its own registers.

use super::checks::Checks;
use super::cluster::{Membership, split_address};
use super::incident::{Actor, Executed, Incident};
use super::memory::{SharedMemory, View};
use super::synchronisation::Synchronisation;
use crate::finding::{Finding, FindingKind};
use crate::text::counted;

pub struct Spaces<'a, 'memory> {
    pub global: &'a mut View<'memory>,
    pub shared: &'a mut SharedMemory,
    /// Per thread.
    pub private_bytes: u32,
    pub checks: &'a mut Option<Box<dyn Checks>>,
    pub activity: &'a mut Activity,
    pub membership: &'a mut Option<Membership>,
}

/// Counts from which the scheduler tells whether a group is waiting for another.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    /// Writes to global memory and reads of the clock: signs that a loop may yet end.
    pub effects: u64,
    pub global_reads: u64,
    pub fences: u64,
    /// How often a wave has found a gate shut.
    pub vain_waits: u64,
    /// The most telling such wait since the group's last snapshot.
    pub awaited: Option<Awaited>,
}

/// A wait that was in vain.
#[derive(Clone, Copy)]
pub struct Awaited {
    pub at: Actor,
    /// Says from `state` what is waited for, and why it does not come. It is asked only if the wait is endless.
    pub explain: fn([u64; 2]) -> String,
    pub state: [u64; 2],
    /// Higher for a wait that is more likely the cause of others than their result.
    pub weight: u8,
}

impl Spaces<'_, '_> {
    pub fn synchronise(&mut self, event: Synchronisation) {
        if let Some(checks) = self.checks {
            checks.synchronise(event);
        }
    }

    pub fn wait_in_vain(&mut self, awaited: Awaited) {
        self.activity.vain_waits += 1;
        if (self.activity.awaited).is_none_or(|known| known.weight < awaited.weight) {
            self.activity.awaited = Some(awaited);
        }
    }

    /// A group of a launch without clusters is a cluster by itself.
    pub fn cluster(&mut self) -> &Membership {
        let alone = || Membership::all(1).next().expect("it has one member");
        self.membership.get_or_insert_with(alone)
    }

    /// Runs `action` with the shared memory that `address` lies in as the group's own, and gives it the offset there.
    pub fn visit<T>(
        &mut self,
        address: u32,
        at: Actor,
        action: impl FnOnce(&mut Self, u32) -> Executed<T>,
    ) -> Executed<T> {
        let (Some(rank), offset) = split_address(address) else {
            return action(self, address);
        };
        let cluster = self.cluster();
        let problem = if rank >= cluster.size() {
            format!(
                "the cluster has {}",
                counted(cluster.size() as u64, "group")
            )
        } else if cluster.has_ended(rank) {
            "that group has ended: meet at the cluster's barrier before any group ends".to_owned()
        } else {
            return self.visit_rank(rank, |spaces| action(spaces, offset));
        };
        let message = format!(
            "an access goes to shared-memory address {offset} of the group of rank {rank}, and {problem}"
        );
        let mut finding = Finding::new(FindingKind::DeviceFault, message);
        finding.address = Some(offset.into());
        let finding = finding.with_detail("rank", rank);
        Err(Incident::new(finding, at.thread, at.pc))
    }

    /// The same for a group of the cluster that has not ended.
    pub fn visit_rank<T>(&mut self, rank: usize, action: impl FnOnce(&mut Self) -> T) -> T {
        let swap = |spaces: &mut Self| {
            if let Some(own) = spaces.membership.as_ref().filter(|own| own.rank != rank) {
                own.swap_with_peer(rank, spaces.shared, spaces.checks);
            }
        };
        swap(self);
        let result = action(self);
        swap(self);
        result
    }
}
