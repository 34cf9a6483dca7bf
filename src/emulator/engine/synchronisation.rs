//! What orders accesses besides the barrier of a whole group. Only the checks ask.
//!
//! The engine completes an asynchronous access at once. For the checks it lasts until its [`Tracker`] says otherwise.

use super::instruction::counting::Queue;

/// A barrier that only some of a group's waves need join.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Gate {
    Named(u8),
    /// An object at this address of shared memory.
    InMemory(u32),
    /// A wave arrives at that of every group of its cluster, and leaves its own group's.
    Cluster,
}

/// What tells that an asynchronous access is complete.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tracker {
    /// The batch of its wave that it is in.
    Queue(&'static Queue),
    /// The phase of a [`Gate::InMemory`] that it is delivered to.
    Gate(u32),
}

/// Each has a mask of the waves that do it.
#[derive(Clone, Copy)]
pub enum Synchronisation {
    Arrive(Gate, u32),
    Complete(Gate),
    /// The waves see that the gate's last phase is complete.
    Leave(Gate, u32),
    /// The gate's present phase completes only after all that the waves have started under the tracker.
    Deliver(Tracker, Gate, u32),
    /// Closes a batch of the queue.
    Commit(&'static Queue, u32),
    /// One wave waits for all its batches but the `left` newest, and for as many of each wave of its `team`.
    Wait {
        queue: &'static Queue,
        left: u32,
        wave: usize,
        team: u32,
    },
}

impl Synchronisation {
    /// The mask of the waves for whose earlier accesses it is as good as a fence.
    pub fn releasing(self) -> u32 {
        match self {
            Self::Arrive(_, waves) | Self::Deliver(_, _, waves) => waves,
            _ => 0,
        }
    }
}
