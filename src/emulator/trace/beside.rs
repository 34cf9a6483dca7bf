//! Lets the trace hear the events that go to a group's checks.

use super::recorder::Recorder;
use crate::emulator::engine::access::Scope;
use crate::emulator::engine::checks::{
    Checks, GlobalAccess, GlobalBatch, PrivateAccess, ScalarAccess, SharedAccess, SharedBatch,
};
use crate::emulator::engine::gathering::Gathering;
use crate::emulator::engine::incident::Incident;
use crate::emulator::engine::observed::{Issue, Visit};
use crate::emulator::engine::synchronisation::Synchronisation;
use std::any::Any;

pub struct Beside(pub Recorder, pub Box<dyn Checks>);

#[deny(
    clippy::missing_trait_methods,
    reason = "a new event must reach the checks"
)]
impl Checks for Beside {
    fn start_group(&mut self, index: u64) {
        self.0.start_group(index);
        self.1.start_group(index);
    }

    fn enter_block(&mut self, visit: &Visit) -> bool {
        self.0.enter_block(visit) | self.1.enter_block(visit)
    }

    fn needs_rest_of_block(&self) -> bool {
        self.1.needs_rest_of_block()
    }

    fn before_instruction(&mut self, issue: &mut Issue) {
        self.0.before_instruction(issue);
        self.1.before_instruction(issue);
    }

    fn after_instruction(&mut self, issue: &mut Issue) {
        self.0.after_instruction(issue);
        self.1.after_instruction(issue);
    }

    fn leave_block(&mut self, visit: &Visit) {
        self.0.leave_block(visit);
        self.1.leave_block(visit);
    }

    fn settles_shared(&mut self, batch: &SharedBatch) -> bool {
        self.1.settles_shared(batch)
    }

    fn settles_global(&mut self, batch: &GlobalBatch) -> bool {
        self.1.settles_global(batch)
    }

    fn shared_access(&mut self, access: &SharedAccess) {
        self.1.shared_access(access);
    }

    fn global_access(&mut self, access: &GlobalAccess) {
        self.1.global_access(access);
    }

    fn private_access(&mut self, access: &PrivateAccess) {
        self.1.private_access(access);
    }

    fn scalar_load(&mut self, access: &ScalarAccess) {
        self.1.scalar_load(access);
    }

    fn fence(&mut self, waves: u32, scope: Scope) {
        self.1.fence(waves, scope);
    }

    fn fence_proxy(&mut self, wave: usize) {
        self.1.fence_proxy(wave);
    }

    fn gather(&mut self, gathering: &Gathering) {
        self.1.gather(gathering);
    }

    fn arrive(&mut self, waves: u32) {
        self.1.arrive(waves);
    }

    fn complete_barrier(&mut self) {
        self.1.complete_barrier();
    }

    fn leave_barrier(&mut self, waves: u32) {
        self.1.leave_barrier(waves);
    }

    fn synchronise(&mut self, event: Synchronisation) {
        self.1.synchronise(event);
    }

    fn lend(&mut self) -> Option<&mut dyn Any> {
        self.1.lend()
    }

    fn swap_shared(&mut self, peer: &mut dyn Any) {
        self.1.swap_shared(peer);
    }

    fn take_incidents(&mut self, group_has_finished: bool) -> Vec<Incident> {
        self.0.take_incidents(group_has_finished);
        self.1.take_incidents(group_has_finished)
    }
}
