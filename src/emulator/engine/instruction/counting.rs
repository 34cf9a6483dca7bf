//! How an instruction starts work that a wave does not wait for, and how another waits for it.
//!
//! The engine completes every operation at once. Only the check for missing waits reads this.

/// How many queues an instruction set may have.
pub const QUEUES: usize = 4;

/// Operations that one wait covers. Those that share a counter, but can overtake each other, are two queues.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Queue {
    /// Less than [`QUEUES`].
    pub number: usize,
    /// As a wait names it.
    pub counter: &'static str,
    /// The word in a message for one that fills registers or memory.
    pub operation: &'static str,
    /// How many can be in flight before the wave stalls for the oldest. `None` if they complete in
    /// any order, so that only a wait for all of them says anything.
    pub depth: Option<u32>,
    /// True if one load may follow another into a register with no wait between them.
    pub fills_in_order: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Counting {
    /// What it waits for before it does anything else.
    pub waits: Vec<Wait>,
    /// The queues that it joins. Its registers and memory are in flight until those have been waited for.
    pub starts: Vec<Start>,
    /// For a barrier: queues that the wave empties straight after it, which is taken to be soon enough.
    pub emptied_after: [bool; QUEUES],
    /// True for a copy between registers that the assembler is free to drop. Its result is in flight if its source is.
    pub is_copy: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub queue: &'static Queue,
    /// How many of the newest operations may stay in flight.
    pub left: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub queue: &'static Queue,
    pub lanes: Lanes,
    /// False if it counts as one with those that follow, up to the first for which this is true.
    pub ends_batch: bool,
    pub reach: Reach,
}

/// The lanes for which a queue does the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    All,
    /// Those whose address is in shared memory.
    Shared,
    Unshared,
}

/// Who is sure to see an access to memory that is still in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// It copies between shared and global memory, and later accesses of its own wave can overtake it.
    Nobody,
    Wave,
    /// Also the other waves of its group, after a barrier.
    Group,
}
