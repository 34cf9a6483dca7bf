//! The words of a `missing-wait` finding.

use super::flight::{Hazard, Ticket};
use super::footprint::{Effect, Footprint, Meeting, Unfinished};
use crate::emulator::checks::race_evidence::report::Party;
use crate::emulator::engine::incident::{Actor, Incident};
use crate::emulator::engine::instruction::counting::{Queue, Reach};
use crate::finding::{Finding, FindingKind};

/// What had to be waited for, before an access that meets an asynchronous one.
#[derive(Clone, Copy)]
pub enum Unawaited {
    /// With the number of batches that have been closed since, its own among them.
    Batch(&'static Queue, usize),
    /// The barrier at this address of shared memory.
    Gate(u32),
}

/// `needed` is the count to which a wait had to let the queue's counter fall.
fn finding(what: String, queue: &Queue, needed: i64, place: &str) -> Finding {
    let counter = queue.counter;
    let message = format!("{what}: wait for {counter} to fall to {needed} {place}");
    Finding::new(FindingKind::MissingWait, message)
        .with_detail("counter", counter)
        .with_detail("needed", needed)
}

fn place(is_shared: bool, address: u64) -> String {
    match is_shared {
        true => format!("shared-memory address {address}"),
        false => format!("global address {address:#x}"),
    }
}

fn participle(effect: Effect) -> &'static str {
    match effect {
        Effect::Read => "read",
        Effect::Write => "overwritten",
        Effect::Update => "updated",
    }
}

fn in_memory(finding: Finding, meeting: &Meeting) -> Incident {
    let finding = Finding {
        address: Some(meeting.address),
        ..finding
    };
    Incident::between(finding, meeting.later, meeting.earlier)
}

pub(super) fn register(hazard: &Hazard, name: &str, needed: i64, at: Actor) -> Incident {
    let load = &hazard.load;
    let done = participle(if hazard.is_write {
        Effect::Write
    } else {
        Effect::Read
    });
    let operation = match load.is_source {
        true => format!("a {} that reads it", load.ticket.queue.operation),
        false => format!("a {} into it", load.ticket.queue.operation),
    };
    let what = format!("{name} is {done} while {operation} may still be in flight");
    let finding = finding(what, load.ticket.queue, needed, "first").with_detail("register", name);
    Incident::between(finding, at, Actor { pc: load.pc, ..at })
}

/// An access by the wave whose own load or copy is filling the memory.
pub(super) fn overtaken(
    later: &Footprint,
    load: Ticket,
    needed: i64,
    meeting: &Meeting,
) -> Incident {
    let (place, done) = (
        place(later.is_shared, meeting.address),
        participle(later.effect),
    );
    let what = format!(
        "{place} is {done} while a {} into it may still be in flight",
        load.queue.operation
    );
    in_memory(finding(what, load.queue, needed, "first"), meeting)
}

/// An access to shared memory that meets an asynchronous one.
pub fn unawaited(address: u64, later: Party, earlier: Party, missing: Unawaited) -> Incident {
    let what = format!(
        "this {} of {} meets an asynchronous {} that may still be in flight",
        later.verb,
        place(true, address),
        earlier.verb
    );
    let mut finding = match missing {
        Unawaited::Batch(queue, 0) => {
            let what = what + ", and that no commit has put in a batch";
            finding(what, queue, 0, "after a `commit_group`")
        }
        Unawaited::Batch(queue, closed) => finding(what, queue, closed as i64 - 1, "first"),
        Unawaited::Gate(gate) => {
            let barrier = place(true, gate.into());
            let message = format!("{what}: wait for the barrier at {barrier} first");
            Finding::new(FindingKind::MissingWait, message).with_detail("barrier", gate)
        }
    };
    finding.address = Some(address);
    let [at, other] = [later, earlier].map(|Party { thread, pc, .. }| Actor { thread, pc });
    Incident {
        other_group: Some(earlier.group).filter(|&group| group != later.group),
        ..Incident::between(finding, at, other)
    }
}

pub(super) fn barrier(
    later: &Footprint,
    earlier: &Unfinished,
    needed: i64,
    meeting: &Meeting,
) -> Incident {
    let access = match earlier.reach {
        Reach::Nobody => "load into it",
        _ => earlier.footprint.verb,
    };
    let what = format!(
        "{} is {} in wave {}, but wave {} reached the barrier with its {access} still in flight",
        place(later.is_shared, meeting.address),
        participle(later.effect),
        later.wave,
        earlier.footprint.wave,
    );
    in_memory(
        finding(what, earlier.ticket.queue, needed, "before the barrier"),
        meeting,
    )
}
