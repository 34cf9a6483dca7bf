//! How a launch is run and observed.

use super::checks::UnfilledBuffers;
use super::engine::schedule::Scheduling;
use super::sources::SourceMap;
use super::trace::TracedWave;
use crate::finding::Leads;

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub scheduling: Scheduling<'a>,
    /// Also look for races, missing waits and uses of unwritten values.
    pub check: bool,
    pub is_openmp: bool,
    /// What the checks of an earlier run of this launch left for the next.
    pub leads: Option<&'a Leads>,
    pub profile: bool,
    /// Prints this wave's instructions on standard output.
    pub trace: Option<TracedWave>,
    /// The buffers that were given no contents. A checked launch notes there what it writes.
    pub unfilled: Option<&'a UnfilledBuffers>,
    /// Drops what the checks find in static shared memory. The OpenMP runtime of LLVM 13 and 14 reads some of its
    /// variables on the wrong side of a barrier, which does no harm, and no symbol tells those from others.
    pub excuses_static_shared: bool,
    /// Without it, a finding has guest addresses and no source lines.
    pub sources: Option<&'a dyn SourceMap>,
    // The rest is AMD's alone.
    /// Whether registers have error correction. `None` is as the processor usually comes.
    pub sramecc: Option<bool>,
    /// What a kernel is given as the address of its `amd_queue_t`.
    pub queue_address: u64,
    pub dispatch_id: u64,
    /// A zeroed word in which the barrier of the global data share counts. Only a cooperative launch has that barrier.
    pub grid_barrier: Option<u64>,
}

impl Options<'_> {
    /// Whether anything follows the instructions one by one.
    pub(super) fn is_observed(&self) -> bool {
        self.check || self.profile || self.trace.is_some()
    }
}
