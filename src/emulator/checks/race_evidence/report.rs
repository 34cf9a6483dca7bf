//! Turns two conflicting accesses into an incident, now or once the value that was read proves to matter.

use super::inquiry::{Excuse, Inquiry, Reader, Suspicion};
use super::touch::{Space, Touch};
use crate::emulator::checks::undefined::Suspects;
use crate::emulator::engine::declarations::shared_place;
use crate::emulator::engine::incident::{Actor, Incident, Key};
use crate::emulator::engine::tally::Tally;
use crate::finding::{Finding, FindingKind};
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

pub use super::inquiry::Party;

/// What is wrong with two accesses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Unordered,
    /// A flag orders them, and no fence lies between the earlier one and the flag.
    Unfenced,
    /// The writer has fenced, and the reader has not since it read the flag with a relaxed load.
    Unacquired,
    /// They are atomic, but not with respect to other groups.
    NarrowScope,
    /// The write comes first, and the read goes through a cache that it does not reach.
    ReadOnly,
    /// Two lanes of one instruction store different values.
    LanesDiffer,
    /// Two lanes of one instruction each store a value computed from the same old one.
    LostUpdate,
}

#[derive(Clone, Copy)]
pub struct Race {
    pub fault: Fault,
    pub address: u64,
    pub this: Party,
    pub other: Party,
}

/// Reports for one group at a time.
pub struct Reporter {
    pub group: u64,
    inquiry: Arc<Inquiry>,
    suspects: Suspects,
    tally: Tally,
    /// The lanes of the present access that are in the tally. Each counts once, however many it races with.
    counted: u32,
    /// What the inquiry has been told or has no more room for, so that it is not locked again for that.
    excused: HashSet<Excuse>,
    full: HashSet<Key>,
}

fn kind(touch: &Touch) -> FindingKind {
    match touch.space {
        Space::Shared(_) => FindingKind::SharedRace,
        Space::Global(_) => FindingKind::GlobalRace,
    }
}

impl Reporter {
    pub fn new(inquiry: Arc<Inquiry>, suspects: Suspects) -> Self {
        Self {
            group: 0,
            inquiry,
            suspects,
            tally: Tally::default(),
            counted: 0,
            excused: HashSet::new(),
            full: HashSet::new(),
        }
    }

    #[inline(always)]
    pub fn start_access(&mut self) {
        self.counted = 0;
    }

    pub fn take_incidents(&mut self) -> Vec<Incident> {
        self.tally.take()
    }

    pub fn party(&self, touch: &Touch, lane: usize) -> Party {
        Party {
            group: self.group,
            thread: touch.first_thread + lane,
            pc: touch.op.pc,
            verb: touch.op.transfer.verb(),
        }
    }

    pub fn excuse(&mut self, excuse: Excuse) {
        if self.excused.insert(excuse) {
            self.inquiry.excuse(excuse);
        }
    }

    pub fn report(&mut self, touch: &Touch, race: Race) {
        let key = Key::pair(kind(touch), race.this.pc, race.other.pc);
        let bit = 1 << (race.this.thread - touch.first_thread);
        let is_new = self.counted & bit == 0;
        self.counted |= bit;
        self.tally
            .add(key, is_new.into(), || race.incident(touch, &self.inquiry));
    }

    /// The first lane meets an asynchronous access that nothing has waited for. One such instruction is one bug.
    #[cold]
    pub fn missing_wait(
        &mut self,
        touch: &Touch,
        pc: u64,
        describe: impl FnOnce(Party) -> Incident,
    ) {
        let lane = touch.active.trailing_zeros() as usize;
        let (this, is_new) = (self.party(touch, lane), self.counted >> lane & 1 == 0);
        self.counted |= 1 << lane;
        let key = Key::at(FindingKind::MissingWait, pc);
        self.tally.add(key, is_new.into(), || describe(this));
    }

    /// Reports the race if what the lane is about to read from `bytes` matters.
    pub fn suspect(&mut self, touch: &Touch, lane: usize, bytes: Range<u64>, race: Race) {
        let key = Key::pair(kind(touch), race.this.pc, race.other.pc);
        let start = touch.bytes_of(lane).start;
        let within = (bytes.start - start) as usize..(bytes.end - start) as usize;
        let incident = || race.incident(touch, &self.inquiry);
        self.suspects.mark(lane, within, key, incident);
    }

    fn race(&self, touch: &Touch, lane: usize, address: u64, other: Party, fault: Fault) -> Race {
        Race {
            fault,
            address,
            this: self.party(touch, lane),
            other,
        }
    }

    /// The lanes that read any of `bytes` race with a write.
    #[cold]
    pub fn racing_read(&mut self, touch: &Touch, bytes: Range<u64>, other: Party, fault: Fault) {
        for (lane, part) in touch.lanes_at(bytes) {
            let race = self.race(touch, lane, part.start, other, fault);
            self.suspect(touch, lane, part, race);
        }
    }

    /// The lanes that write any of `bytes` race with another write.
    #[cold]
    pub fn racing_write(&mut self, touch: &Touch, bytes: Range<u64>, other: Party, fault: Fault) {
        for (lane, part) in touch.lanes_at(bytes) {
            self.report(touch, self.race(touch, lane, part.start, other, fault));
        }
    }

    /// The lanes that write any of `bytes` race with a read, made by `lanes` after their wave's `barriers` barriers.
    /// Only another run can show whether that read mattered.
    #[cold]
    pub fn overtaken_read(
        &mut self,
        touch: &Touch,
        bytes: Range<u64>,
        read: Party,
        (barriers, lanes): (u32, u32),
    ) {
        let key = Key::pair(kind(touch), touch.op.pc, read.pc);
        if self.full.contains(&key) {
            return;
        }
        let reader = Reader {
            kind: key.kind,
            pc: read.pc,
            group: read.group,
            wave: read.thread / self.inquiry.wave_size,
            barriers,
        };
        for (lane, bytes) in touch.lanes_at(bytes) {
            let writer = self.party(touch, lane);
            if !self.inquiry.suspect(
                key,
                reader,
                Suspicion {
                    bytes,
                    lanes,
                    writer,
                },
            ) {
                self.full.insert(key);
                return;
            }
        }
    }

    /// Whether an earlier run left reads to [watch](Self::watch).
    #[inline(always)]
    pub fn is_watching(&self) -> bool {
        self.inquiry.is_watching()
    }

    /// Treats a read as racing if an earlier run found that a write was going to race with it.
    #[cold]
    pub fn watch(&mut self, touch: &Touch, barriers: u32) {
        let reader = Reader {
            kind: kind(touch),
            pc: touch.op.pc,
            group: self.group,
            wave: touch.wave,
            barriers,
        };
        let inquiry = self.inquiry.clone();
        for Suspicion {
            bytes,
            lanes,
            writer,
        } in inquiry.watched(&reader, touch.span())
        {
            self.racing_read(
                &touch.only(touch.active & lanes),
                bytes.clone(),
                *writer,
                Fault::Unordered,
            );
        }
    }
}

impl Race {
    fn incident(&self, touch: &Touch, inquiry: &Inquiry) -> Incident {
        let Self { this, other, .. } = *self;
        let buffer = match touch.space {
            Space::Shared(_) => None,
            Space::Global(memory) => memory.nearest(self.address),
        };
        let buffer = buffer.map(|buffer| (buffer.label, self.address - buffer.address));
        let (cause, explanation) = self.explain(inquiry.wave_size);
        let mut finding = Finding::new(kind(touch), "")
            .with_detail("accesses", [this.verb, other.verb])
            .with_detail("cause", cause);
        let place = match &buffer {
            Some((label, offset)) => format!("offset {offset} in `{label}`"),
            None if touch.is_shared() => {
                shared_place(inquiry.declared.as_deref(), self.address, &mut finding)
            }
            None => format!("address {:#x}", self.address),
        };
        finding.message = format!("a race at {place}: {explanation}");
        finding.address = Some(self.address);
        if let Some((label, offset)) = buffer {
            finding = finding
                .with_detail("buffer", label)
                .with_detail("offset", offset);
        }
        let [at, other_actor] = [this, other].map(|Party { thread, pc, .. }| Actor { thread, pc });
        Incident {
            other_group: Some(other.group).filter(|&group| group != this.group),
            ..Incident::between(finding, at, other_actor)
        }
    }

    /// Its cause in JSON, and in words.
    fn explain(&self, wave_size: usize) -> (&'static str, String) {
        let [verb, other_verb] = [self.this.verb, self.other.verb];
        let [wave, other_wave] = [self.this, self.other].map(|party| party.thread / wave_size);
        let [lane, other_lane] = [self.this, self.other].map(|party| party.thread % wave_size);
        let is_own_group = self.this.group == self.other.group;
        let words = match self.fault {
            Fault::Unordered if is_own_group && wave == other_wave => {
                let words = format!(
                    "no barrier of wave {wave}, such as `__syncwarp`, separates this {verb} in lane {lane} from the \
                     {other_verb} in lane {other_lane}"
                );
                return ("unordered-lanes", words);
            }
            Fault::Unordered if is_own_group => format!(
                "no barrier separates this {verb} in wave {wave} from the {other_verb} in wave {other_wave}"
            ),
            Fault::Unordered => {
                format!("nothing orders this {verb} and another group's {other_verb}")
            }
            Fault::Unfenced if is_own_group => format!(
                "this {verb} waits for a flag of wave {other_wave}, but no fence lies between that wave's \
                 {other_verb} and the flag"
            ),
            Fault::Unfenced => format!(
                "this {verb} waits for a flag of another group, but no fence lies between that group's {other_verb} \
                 and the flag, or only one for the group itself"
            ),
            Fault::Unacquired => format!(
                "this {verb} waits for a flag that another group sets after its {other_verb}, but the flag's load is \
                 relaxed and no fence follows it"
            ),
            Fault::NarrowScope => format!(
                "this {verb} meets another group's {other_verb}, and one of them is atomic only within its group"
            ),
            Fault::ReadOnly => format!(
                "this {verb} is of data that is taken to be read-only, as with `__ldg` or `const __restrict__`, so \
                 it may miss this launch's earlier {other_verb}"
            ),
            Fault::LanesDiffer => {
                format!("two lanes of wave {wave} write different values at once")
            }
            Fault::LostUpdate => format!(
                "two lanes of wave {wave} update it at once with no atomic operation, so one update is lost"
            ),
        };
        (self.fault.name(), words)
    }
}

impl Fault {
    fn name(self) -> &'static str {
        match self {
            Self::Unordered => "unordered",
            Self::Unfenced | Self::Unacquired => "missing-fence",
            Self::NarrowScope => "narrow-scope",
            Self::ReadOnly => "read-only-load",
            Self::LanesDiffer => "conflicting-lanes",
            Self::LostUpdate => "lost-update",
        }
    }
}
