//! The findings of undefined values that mattered.

use super::buffers::UnfilledBuffers;
use super::origin::{Cause, Mixtures, Origin};
use super::registers::Register;
use super::suspects::Suspects;
use crate::emulator::engine::declarations::{Declarations, shared_place};
use crate::emulator::engine::frontend::RegisterNames;
use crate::emulator::engine::incident::{Actor, Incident, Key};
use crate::emulator::engine::instruction::File;
use crate::emulator::engine::tally::Tally;
use crate::finding::{Finding, FindingKind};
use std::collections::HashSet;
use std::sync::Arc;

/// Tags a race whose value decides a branch. That may be excused later, and the value's other uses must not go with it.
const BRANCH: u64 = 1;

/// How a value comes to matter.
#[derive(Clone, Copy)]
pub enum Effect {
    Branch,
    Address,
    Store,
}

impl Effect {
    /// Its name in JSON, and what a message says that the value does.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Branch => ("branch", "decides a branch"),
            Self::Address => ("address", "is used in an address"),
            Self::Store => ("store", "is stored to a buffer"),
        }
    }
}

pub struct Reporter {
    pub tally: Tally,
    pub suspects: Suspects,
    pub buffers: UnfilledBuffers,
    pub names: RegisterNames,
    pub declared: Option<Arc<Declarations>>,
    pub mixtures: Mixtures,
    /// The instructions whose reads are known to do no harm in this group.
    pub excused: HashSet<u64>,
}

impl Reporter {
    /// One thread's use of a value.
    #[cold]
    pub fn report(&mut self, origin: Origin, effect: Effect, used: Actor) {
        self.report_read(origin, effect, used);
        for index in 0..self.mixtures.others(&origin).len() {
            let other = self.mixtures.others(&origin)[index];
            if other.bug() != origin.bug() {
                self.report_read(other, effect, used);
            }
        }
    }

    /// All uses of what one instruction read are one finding.
    fn report_read(&mut self, origin: Origin, effect: Effect, used: Actor) {
        if self.excused.contains(&origin.pc) {
            return;
        }
        let (name, phrase) = effect.words();
        let kind = match origin.cause {
            Cause::Race => {
                let race = origin.location as usize;
                let key = self.suspects.key(race);
                let is_apart = key.kind.is_race() && matches!(effect, Effect::Branch);
                let key = if is_apart { key.tagged(BRANCH) } else { key };
                return self.tally.add(key, 1, || {
                    let mut incident = self.suspects.incident(race);
                    incident.finding.message += &format!(", and the value read {phrase}");
                    Incident {
                        finding: incident.finding.with_detail("use", name),
                        used: Some(used),
                        ..incident
                    }
                });
            }
            Cause::Unread | Cause::Register => FindingKind::UninitializedRegister,
            Cause::Private => FindingKind::UninitializedPrivate,
            Cause::Shared => FindingKind::UninitializedShared,
            Cause::Global => FindingKind::UninitializedGlobal,
        };
        let buffer =
            (self.buffers.locate(origin.location)).filter(|_| origin.cause == Cause::Global);
        let start = buffer.map_or(0, |(_, offset)| origin.location - offset);
        self.tally
            .add(Key::at(kind, origin.pc).tagged(start), 1, || {
                let (place, mut finding) = describe(
                    kind,
                    origin,
                    buffer,
                    (&self.names, self.declared.as_deref()),
                );
                finding.message = format!(
                    "{place} is read before anything has written it, and the value {phrase}"
                );
                let read = Incident::new(
                    finding.with_detail("use", name),
                    origin.thread.into(),
                    origin.pc,
                );
                Incident {
                    used: Some(used),
                    ..*read
                }
            });
    }
}

/// What was read, as a message names it, and a finding with the same in its details.
fn describe(
    kind: FindingKind,
    origin: Origin,
    buffer: Option<(&str, u64)>,
    (names, declared): (&RegisterNames, Option<&Declarations>),
) -> (String, Finding) {
    let address = origin.location;
    let mut finding = Finding {
        address: Some(address),
        ..Finding::new(kind, "")
    };
    match (origin.cause, buffer) {
        (_, Some((label, offset))) => (
            format!("offset {offset} in `{label}`, which was given no contents,"),
            (finding.with_detail("buffer", label)).with_detail("offset", offset),
        ),
        (Cause::Shared, _) => (shared_place(declared, address, &mut finding), finding),
        (Cause::Global, _) => (
            format!("address {address:#x}, in a block from `malloc`,"),
            finding,
        ),
        (Cause::Private, _) => (format!("private-memory address {address}"), finding),
        _ => {
            let register = Register(address as usize);
            let name = match register.as_row() {
                Some(row) => names(origin.pc, File::Vector, row),
                None => names(origin.pc, File::Scalar, address as u16),
            };
            let finding = Finding::new(kind, "").with_detail("register", &name);
            (format!("register {name}"), finding)
        }
    }
}
