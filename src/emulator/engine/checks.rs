//! What the engine tells a group's checks. `emulator::checks` has the checks themselves.

use super::access::{Access, Addresses, Order, Purpose, Scope};
use super::dispatch::Dispatch;
use super::gathering::Gathering;
use super::incident::Incident;
use super::memory::{Memory, Offsets};
use super::observed::{Issue, Visit};
use super::row::{Row, lanes};
use super::synchronisation::Synchronisation;
use super::wave::{Half, sgpr};
use super::waves::Waves;
use std::any::Any;
use std::ops::Range;

/// One instruction's access to shared memory by 32 lanes, before it happens. It is in bounds.
pub struct SharedAccess<'a> {
    pub op: &'a Access,
    pub half: &'a Half,
    pub active: u32,
    /// The active lanes of the whole wave.
    pub exec: u64,
    pub offsets: &'a Row,
    /// From the lowest byte that an active lane touches to just past the highest.
    pub span: Range<u32>,
    /// True only if the lanes form a [run](Row::run), as most do.
    pub is_run: bool,
    pub memory: &'a [u8],
}

/// A whole convoy's [ordinary](Access::is_ordinary) access to shared memory, before it happens. It is in bounds.
pub struct SharedBatch<'a> {
    pub op: &'a Access,
    /// A mask of the group's halves that have an active lane.
    pub halves: u32,
    pub waves: &'a Waves,
    pub offsets: Offsets,
    /// From the lowest byte that an active lane touches to just past the highest.
    pub span: Range<u32>,
    /// Where each half's lanes start, if they form [runs](Row::run) that ascend and lie apart. Stores always have these.
    pub starts: Option<&'a [u32; 32]>,
}

impl SharedBatch<'_> {
    /// Each half's part, and a span that covers it.
    #[inline(always)]
    pub fn parts(&self) -> impl Iterator<Item = (&Half, u32, Range<u32>)> {
        lanes(self.halves).map(|number| {
            let active = self.waves.enabled()[number];
            let own = |starts: &[u32; 32]| {
                starts[number]..starts[number] + active.count_ones() * self.op.bytes
            };
            let span = self.starts.map_or(self.span.clone(), own);
            (&self.waves.halves()[number], active, span)
        })
    }

    /// Calls `see` with each half's part, until it says false. The parts have no `memory`.
    #[inline(always)]
    pub fn all(&self, mut see: impl FnMut(&SharedAccess) -> bool) -> bool {
        for (half, active, span) in self.parts() {
            let access = SharedAccess {
                op: self.op,
                half,
                active,
                exec: self.waves.units()[half.wave].pair(sgpr::EXEC),
                offsets: &self.offsets.resolve(&half.rows),
                span,
                is_run: self.starts.is_some(),
                memory: &[],
            };
            if !see(&access) {
                return false;
            }
        }
        true
    }

    #[inline(always)]
    pub fn each(&self, mut see: impl FnMut(&SharedAccess)) {
        self.all(
            #[inline(always)]
            |access| {
                see(access);
                true
            },
        );
    }

    /// A mask of the waves that have an active lane.
    #[inline(always)]
    pub fn members(&self) -> u32 {
        self.waves.waves_of(self.halves)
    }
}

/// A whole convoy's [ordinary](Access::is_ordinary) load from global memory, before it happens. It may yet fault.
pub struct GlobalBatch<'a> {
    /// A mask of the waves that have an active lane.
    pub members: u32,
    /// From the lowest byte that an active lane touches to just past the highest.
    pub span: Range<u64>,
    pub memory: &'a dyn Memory,
}

/// One instruction's access to global memory by 32 lanes, before it happens. It may yet fault.
pub struct GlobalAccess<'a> {
    pub op: &'a Access,
    pub half: &'a Half,
    pub active: u32,
    /// The active lanes of the whole wave.
    pub exec: u64,
    pub addresses: Addresses,
    /// The addresses of all lanes, if they form a [run](Row::run).
    pub run: Option<Range<u64>>,
    pub memory: &'a dyn Memory,
}

/// One instruction's access to private memory by 32 lanes, before it happens. It is in bounds.
pub struct PrivateAccess<'a> {
    pub op: &'a Access,
    pub half: &'a Half,
    pub active: u32,
    pub offsets: &'a Row,
    /// From the lowest offset that an active lane touches to just past the highest.
    pub span: Range<u32>,
}

/// One wave's load from global memory into scalar registers, before it happens. It may yet fault.
pub struct ScalarAccess<'a> {
    pub pc: u64,
    pub wave: usize,
    /// The wave's first active thread.
    pub thread: usize,
    pub address: u64,
    /// Up to 64. Compilers widen such loads, so the last may lie past the buffer's end.
    pub bytes: u32,
    pub destination: u8,
    pub order: Order,
    pub purpose: Purpose,
    pub memory: &'a dyn Memory,
}

/// Makes the checks of each group that is under way. All host threads of a dispatch share it.
pub trait Checker: Sync {
    fn for_group(&self, dispatch: &Dispatch) -> Box<dyn Checks>;
}

/// A group's checks. The value is reused for the next group, which begins with `start_group`.
/// A check leaves out the events that it has no use for.
pub trait Checks {
    /// `index` is the group's place in the grid.
    fn start_group(&mut self, index: u64);

    /// Waves are about to run a block. Says whether this check needs to hear of each of its instructions,
    /// which it may anyway if another does.
    fn enter_block(&mut self, _visit: &Visit) -> bool {
        false
    }

    /// Asked after each of [`Block::reading_memory`](super::op::Block::reading_memory), in a block
    /// whose instructions no check has asked for.
    /// If so, the checks hear of the end of this instruction and of all that follow it.
    fn needs_rest_of_block(&self) -> bool {
        false
    }

    fn before_instruction(&mut self, _issue: &mut Issue) {}

    /// Not called for an instruction that faults.
    fn after_instruction(&mut self, _issue: &mut Issue) {}

    /// The block's ops have run, and the waves are about to take its exit.
    fn leave_block(&mut self, _visit: &Visit) {}

    /// True if this is all that the check needs to hear of the access. Otherwise each half's follows.
    fn settles_shared(&mut self, _batch: &SharedBatch) -> bool {
        false
    }

    /// The same for global memory.
    fn settles_global(&mut self, _batch: &GlobalBatch) -> bool {
        false
    }

    fn shared_access(&mut self, _access: &SharedAccess) {}

    fn global_access(&mut self, _access: &GlobalAccess) {}

    fn private_access(&mut self, _access: &PrivateAccess) {}

    fn scalar_load(&mut self, _access: &ScalarAccess) {}

    /// The waves of this mask fence. In machine code, they wait for their stores to global memory or for some of them.
    fn fence(&mut self, _waves: u32, _scope: Scope) {}

    /// The wave fences between ordinary accesses to shared memory and the asynchronous reads of it that follow.
    fn fence_proxy(&mut self, _wave: usize) {}

    fn gather(&mut self, _gathering: &Gathering) {}

    /// The waves of this mask signal the barrier or end.
    fn arrive(&mut self, _waves: u32) {}

    fn complete_barrier(&mut self) {}

    fn leave_barrier(&mut self, _waves: u32) {}

    fn synchronise(&mut self, _event: Synchronisation) {}

    /// What the checks of another group of the cluster take in [`Self::swap_shared`].
    fn lend(&mut self) -> Option<&mut dyn Any> {
        None
    }

    /// Trades what is known of the group's shared memory for that of another's. Until they trade back, the accesses
    /// and the gates that the checks hear of are in the other group.
    fn swap_shared(&mut self, _peer: &mut dyn Any) {}

    /// What has been found since this was last called.
    fn take_incidents(&mut self, group_has_finished: bool) -> Vec<Incident>;
}
