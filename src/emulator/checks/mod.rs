//! The checks of `--check`. They know no instruction set.

mod divergence;
mod fences;
mod frames;
mod gates;
mod global_races;
mod lane_order;
mod lane_races;
mod masks;
mod overruns;
mod peers;
mod products;
mod proxies;
mod race_evidence;
mod races;
mod shared_races;
mod undefined;
mod waits;

use super::engine::access::Scope;
use super::engine::checks::{
    Checker, Checks, GlobalAccess, GlobalBatch, PrivateAccess, ScalarAccess, SharedAccess,
    SharedBatch,
};
use super::engine::dispatch::Dispatch;
use super::engine::gathering::Gathering;
use super::engine::incident::Incident;
use super::engine::observed::{Issue, Visit};
use super::engine::synchronisation::Synchronisation;
use super::engine::tally::Ledger;
use super::profile::{Counter, Profiler};
use crate::finding::{Completion, Leads};
pub use race_evidence::inquiry::Verdict;
use races::{DispatchRaces, Races};
use std::any::Any;
pub use undefined::UnfilledBuffers;

/// What the checks of one dispatch share, on all of its host threads. A check keeps such state here in an
/// `Arc`, and gives each group a clone.
pub struct DispatchChecks {
    races: DispatchRaces,
    unfilled: UnfilledBuffers,
    /// Not a check, but it hears the same events.
    profiler: Option<Profiler>,
}

impl DispatchChecks {
    /// `leads` are what an earlier run of the same launch has left.
    pub fn new(
        dispatch: &Dispatch,
        leads: Option<&Leads>,
        unfilled: Option<&UnfilledBuffers>,
        profiler: Option<Profiler>,
    ) -> Self {
        Self {
            races: DispatchRaces::new(dispatch, leads.map_or_else(Default::default, Leads::open)),
            unfilled: unfilled.cloned().unwrap_or_default(),
            profiler,
        }
    }

    /// Corrects the ledger by what is known only once every group has stopped.
    pub fn review(&self, ledger: &mut Ledger, has_finished: bool) -> Verdict {
        self.races.conclude(ledger, has_finished)
    }

    /// Adds what was not checked, or asks for another run.
    pub fn finish(&self, verdict: Verdict, completion: &mut Completion) {
        match verdict {
            Verdict::RunAgain(leads) => completion.leads = Some(Leads::new(leads)),
            Verdict::Final(gaps) => completion
                .not_checked
                .extend(gaps.into_iter().map(str::to_owned)),
        }
    }
}

impl Checker for DispatchChecks {
    fn for_group(&self, dispatch: &Dispatch) -> Box<dyn Checks> {
        let suspects = undefined::Suspects::default();
        let declared = dispatch.frontend.declarations();
        Box::new(GroupChecks {
            divergence: (declared.clone()).map(|it| divergence::Divergence::new(dispatch, it)),
            frames: (declared.clone().filter(|_| dispatch.private_bytes > 0))
                .map(|it| frames::Frames::new(it, suspects.clone())),
            products: (declared.clone().filter(|it| !it.product_steps.is_empty()))
                .map(products::Products::new),
            proxies: (declared.clone().filter(|it| it.has_asynchronous_reads))
                .map(|it| proxies::Proxies::new(dispatch, it)),
            overruns: declared.map(|it| overruns::Overruns::new(dispatch, it, suspects.clone())),
            masks: (dispatch.has_independent_lanes).then(|| masks::Masks::new(suspects.clone())),
            peers: (dispatch.grid.cluster_size() > 1).then(Default::default),
            races: self.races.for_group(dispatch, suspects.clone()),
            waits: waits::Waits::new(dispatch),
            undefined: undefined::UndefinedValues::new(dispatch, &self.unfilled, suspects),
            profile: self.profiler.as_ref().map(|it| it.counter(dispatch)),
            is_followed: false,
        })
    }
}

/// Every check of one group. One that has nothing to look at is `None`.
struct GroupChecks {
    overruns: Option<overruns::Overruns>,
    divergence: Option<divergence::Divergence>,
    frames: Option<frames::Frames>,
    products: Option<products::Products>,
    proxies: Option<proxies::Proxies>,
    masks: Option<masks::Masks>,
    peers: Option<peers::Peers>,
    races: Races,
    waits: waits::Waits,
    undefined: undefined::UndefinedValues,
    profile: Option<Counter>,
    /// Whether any check asked for the instructions of the current block.
    is_followed: bool,
}

/// Runs `$body` for each check in turn. The calls are static, so an event that a check ignores costs nothing.
macro_rules! each_check {
    ($all:ident, |$check:ident| $body:expr) => {
        each_check!($all, |$check| $body, profile overruns frames divergence products proxies masks peers)
    };
    ($all:ident, |$check:ident| $body:expr, $($optional:ident)*) => {{
        $(if let Some($check) = &mut $all.$optional {
            $body;
        })*
        let $check = &mut $all.races;
        $body;
        let $check = &mut $all.waits;
        $body;
        // It comes after those whose marks it takes.
        let $check = &mut $all.undefined;
        $body;
    }};
}

impl Checks for GroupChecks {
    fn start_group(&mut self, index: u64) {
        each_check!(self, |check| check.start_group(index));
    }

    fn enter_block(&mut self, visit: &Visit) -> bool {
        let mut follows = false;
        each_check!(self, |check| follows |= check.enter_block(visit));
        self.is_followed = follows;
        follows
    }

    fn needs_rest_of_block(&self) -> bool {
        self.undefined.needs_rest_of_block()
    }

    fn before_instruction(&mut self, issue: &mut Issue) {
        if !self.is_followed {
            return self.undefined.before_instruction(issue);
        }
        each_check!(self, |check| check.before_instruction(issue));
    }

    fn after_instruction(&mut self, issue: &mut Issue) {
        if !self.is_followed {
            return self.undefined.after_instruction(issue);
        }
        each_check!(self, |check| check.after_instruction(issue));
    }

    fn leave_block(&mut self, visit: &Visit) {
        each_check!(self, |check| check.leave_block(visit));
    }

    /// What those before the race checks note does no harm if they hear of the access again.
    fn settles_shared(&mut self, batch: &SharedBatch) -> bool {
        self.profile.is_none()
            && (self.proxies.is_none() || batch.op.is_load())
            && (self.overruns.as_mut()).is_none_or(|it| it.settles_shared(batch))
            && (self.divergence.as_mut()).is_none_or(|it| it.settles_shared(batch))
            && self.undefined.settles_shared(batch)
            && self.races.settles_shared(batch)
            && self.waits.settles_shared(batch)
    }

    fn settles_global(&mut self, batch: &GlobalBatch) -> bool {
        self.profile.is_none()
            && self.races.settles_global(batch)
            && self.undefined.settles_global(batch)
            && self.waits.settles_global(batch)
    }

    fn shared_access(&mut self, access: &SharedAccess) {
        each_check!(self, |check| check.shared_access(access));
    }

    fn global_access(&mut self, access: &GlobalAccess) {
        each_check!(self, |check| check.global_access(access));
    }

    fn private_access(&mut self, access: &PrivateAccess) {
        each_check!(self, |check| check.private_access(access));
    }

    fn scalar_load(&mut self, access: &ScalarAccess) {
        each_check!(self, |check| check.scalar_load(access));
    }

    fn fence(&mut self, waves: u32, scope: Scope) {
        each_check!(self, |check| check.fence(waves, scope));
    }

    fn fence_proxy(&mut self, wave: usize) {
        each_check!(self, |check| check.fence_proxy(wave));
    }

    fn gather(&mut self, gathering: &Gathering) {
        each_check!(self, |check| check.gather(gathering));
    }

    fn arrive(&mut self, waves: u32) {
        each_check!(self, |check| check.arrive(waves));
    }

    fn complete_barrier(&mut self) {
        each_check!(self, |check| check.complete_barrier());
    }

    fn leave_barrier(&mut self, waves: u32) {
        each_check!(self, |check| check.leave_barrier(waves));
    }

    fn synchronise(&mut self, event: Synchronisation) {
        each_check!(self, |check| check.synchronise(event));
    }

    fn lend(&mut self) -> Option<&mut dyn Any> {
        Some(self)
    }

    fn swap_shared(&mut self, peer: &mut dyn Any) {
        if let Some(peers) = &mut self.peers {
            peers.swap_shared(peer);
        }
        if let Some(peer) = peer.downcast_mut::<Self>() {
            if let (Some(own), Some(peer)) = (&mut self.proxies, &mut peer.proxies) {
                own.swap_with(peer);
            }
            self.races.swap_with(&mut peer.races);
            self.undefined.swap_with(&mut peer.undefined);
        }
    }

    fn take_incidents(&mut self, group_has_finished: bool) -> Vec<Incident> {
        let mut found = Vec::new();
        each_check!(self, |check| {
            found.extend(check.take_incidents(group_has_finished))
        });
        found
    }
}
