//! A finding while it is still tied to a thread's number and a guest address.

use crate::finding::{Finding, FindingKind};

/// A finding, and the thread and instruction that it is about.
#[derive(Clone)]
pub struct Incident {
    pub finding: Finding,
    pub at: Actor,
    pub other: Option<Actor>,
    /// The index of the group of `other`, if it is not the group that reports this.
    pub other_group: Option<u64>,
    /// Where the value that was read came to matter, in the group that reports this.
    pub used: Option<Actor>,
    /// For a fault: the [variable](super::access::Stated::variable) that the address is made from.
    pub variable: Option<u16>,
    pub key: Key,
    /// How many times a thread did it.
    pub count: u64,
}

#[derive(Clone, Copy)]
pub struct Actor {
    /// The thread's linear index within its group.
    pub thread: usize,
    pub pc: u64,
}

/// Incidents with equal keys are one bug. Its instructions are the cause, and need not be the incident's sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub kind: FindingKind,
    /// The lower address first. A key of one instruction has it twice.
    pub pcs: [u64; 2],
    /// Keeps apart what is never one bug, even on one source line.
    pub tag: u64,
}

impl Key {
    pub fn at(kind: FindingKind, pc: u64) -> Self {
        Self::pair(kind, pc, pc)
    }

    /// The order of the two makes no difference.
    pub fn pair(kind: FindingKind, pc: u64, other: u64) -> Self {
        Self {
            kind,
            pcs: [pc.min(other), pc.max(other)],
            tag: 0,
        }
    }

    pub fn tagged(self, tag: u64) -> Self {
        Self { tag, ..self }
    }
}

pub type Executed<T = ()> = Result<T, Box<Incident>>;

impl Incident {
    pub fn new(finding: Finding, thread: usize, pc: u64) -> Box<Self> {
        Box::new(Self {
            key: Key::at(finding.kind, pc),
            finding,
            at: Actor { thread, pc },
            other: None,
            other_group: None,
            used: None,
            variable: None,
            count: 1,
        })
    }

    pub fn between(finding: Finding, at: Actor, other: Actor) -> Self {
        Self {
            key: Key::pair(finding.kind, at.pc, other.pc),
            other: Some(other),
            ..*Self::new(finding, at.thread, at.pc)
        }
    }
}
