//! What the groups of a dispatch learn about its races together, and what one run leaves for the next.
//!
//! A racing read counts only if its value matters. When the write comes second, the value's fate is past, so the
//! read is kept as a suspicion, and the launch is run again with that read watched.

use crate::emulator::engine::access::{Access, Transfer};
use crate::emulator::engine::declarations::Declarations;
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::incident::{Incident, Key};
use crate::emulator::engine::row::ROW_LANES;
use crate::emulator::engine::tally::Ledger;
use crate::finding::FindingKind;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// How many suspicions are kept for one pair of instructions, and for all. Together they take about 10 MB.
const MAX_FOR_KEY: usize = 1 << 13;
const MAX_IN_ALL: usize = 1 << 16;
/// The second run may be the first to record a buffer's reads, and then the third watches them.
const MAX_RUNS: u32 = 3;
/// No lane touches more than this.
const MAX_LANE_BYTES: u64 = 16;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One side of a race.
#[derive(Clone, Copy)]
pub struct Party {
    pub group: u64,
    pub thread: usize,
    pub pc: u64,
    pub verb: &'static str,
}

/// Names a read in a way that holds from one run to the next.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reader {
    pub kind: FindingKind,
    pub pc: u64,
    pub group: u64,
    pub wave: usize,
    /// How many barriers the wave had signalled.
    pub barriers: u32,
}

/// Bytes that a reader read, and that a write then raced with.
#[derive(Clone)]
pub struct Suspicion {
    pub bytes: Range<u64>,
    /// A mask of the lanes whose reads those were.
    pub lanes: u32,
    pub writer: Party,
}

/// What an instruction has turned out to be. It holds for all that the instruction does, before or after.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Excuse {
    /// A plain read whose value an atomic operation confirms or corrects, as in a compare-and-swap loop.
    Guess(u64),
    /// A plain read ahead of an atomic maximum or the like. It may decide whether that is needed, and is no result.
    Guard(u64),
    /// A store that is meant to compete with others: an atomic one, or a vote in an election.
    Competes(u64),
}

impl Excuse {
    /// For the read at `pc`, which the same wave has followed with the idempotent atomic operation `op`.
    pub fn ahead_of(op: &Access, pc: u64) -> Self {
        match op.transfer {
            Transfer::Atomic { atomic, .. } if atomic.exchanges => Self::Guess(pc),
            _ => Self::Guard(pc),
        }
    }
}

/// What a run needs to know of those before it.
#[derive(Clone, Default)]
pub struct Leads {
    runs: u32,
    /// Each list is sorted by address.
    watched: HashMap<Reader, Vec<Suspicion>>,
    /// The keys of the watched reads, and whether some of a key's reads were left out.
    keys: HashMap<Key, bool>,
    excuses: HashSet<Excuse>,
    /// The races found so far, with their groups. Another order of the groups may not show them again.
    races: Vec<(u64, Incident)>,
    /// The addresses of buffers that were written after many reads had suggested that they never would be.
    pub written_late: HashSet<u64>,
}

#[derive(Default)]
struct Suspicions {
    by_key: HashMap<Key, Vec<(Reader, Suspicion)>>,
    count: usize,
    cut: HashSet<Key>,
}

pub struct Inquiry {
    pub wave_size: usize,
    pub declared: Option<Arc<Declarations>>,
    pub leads: Arc<Leads>,
    suspicions: Mutex<Suspicions>,
    excuses: Mutex<HashSet<Excuse>>,
}

/// What is left open at the end of a run.
pub enum Verdict {
    RunAgain(Leads),
    /// Phrases for what was not checked.
    Final(Vec<&'static str>),
}

impl Inquiry {
    pub fn new(dispatch: &Dispatch, leads: Arc<Leads>) -> Self {
        Self {
            wave_size: dispatch.wave_size,
            declared: dispatch.frontend.declarations(),
            suspicions: Mutex::default(),
            excuses: Mutex::new(leads.excuses.clone()),
            leads,
        }
    }

    pub fn excuse(&self, excuse: Excuse) {
        lock(&self.excuses).insert(excuse);
    }

    /// False if there is no room for more of this key.
    pub fn suspect(&self, key: Key, reader: Reader, mut suspicion: Suspicion) -> bool {
        let all = &mut *lock(&self.suspicions);
        let list = all.by_key.entry(key).or_default();
        for (known_reader, known) in list.iter_mut().rev().take(2) {
            if *known_reader == reader && known.bytes == suspicion.bytes {
                // A lane's read does not race with its own write, so it needs a suspicion with another writer.
                let writer = 1 << (known.writer.thread % ROW_LANES) & !known.lanes;
                known.lanes |= suspicion.lanes & !writer;
                suspicion.lanes &= writer;
            }
        }
        if suspicion.lanes == 0 {
            return true;
        }
        let has_room = list.len() < MAX_FOR_KEY && (all.count < MAX_IN_ALL || list.is_empty());
        if has_room {
            list.push((reader, suspicion));
            all.count += 1;
        } else {
            all.cut.insert(key);
        }
        has_room
    }

    #[inline(always)]
    pub fn is_watching(&self) -> bool {
        !self.leads.watched.is_empty()
    }

    /// The reader's suspicions that may overlap `span`.
    pub fn watched(&self, reader: &Reader, span: Range<u64>) -> &[Suspicion] {
        let list = self.leads.watched.get(reader).map_or(&[][..], |list| list);
        let first = list.partition_point(|it| it.bytes.start + MAX_LANE_BYTES <= span.start);
        let list = &list[first..];
        &list[..list.partition_point(|it| it.bytes.start < span.end)]
    }

    /// Takes the excused races out of the ledger, and adds those that only an earlier run found.
    /// `written_late` has the buffers some of whose reads this run did not record.
    pub fn conclude(
        &self,
        ledger: &mut Ledger,
        written_late: Vec<u64>,
        has_finished: bool,
    ) -> Verdict {
        let excuses = std::mem::take(&mut *lock(&self.excuses));
        let races = self.settle(ledger, &excuses);
        let is_open = |key: &Key| {
            !has_excuse(key, Excuse::Guess, &excuses) && races.iter().all(|(_, it)| it.key != *key)
        };
        let Suspicions {
            mut by_key, cut, ..
        } = std::mem::take(&mut *lock(&self.suspicions));
        // A race is shown in the lowest group that has it, so a suspicion there counts even if another confirms it.
        by_key.retain(|key, suspicions| {
            let first = suspicions
                .iter()
                .map(|(reader, it)| reader.group.max(it.writer.group))
                .min();
            let is_earlier = |(group, it): &(u64, Incident)| {
                it.key == *key && first < Some(it.other_group.unwrap_or(0).max(*group))
            };
            (is_open(key) || races.iter().any(is_earlier)) && !self.leads.keys.contains_key(key)
        });

        let has_leads = by_key.keys().any(is_open) || !written_late.is_empty();
        if !has_leads && by_key.is_empty() || !has_finished || self.leads.runs + 1 == MAX_RUNS {
            let is_cut = (self.leads.keys.iter()).any(|(key, &is_cut)| is_cut && is_open(key));
            let gaps = [
                (
                    has_leads,
                    "some races in which the read came before the write",
                ),
                (
                    is_cut,
                    "some racing reads, beyond the thousands whose values proved unused",
                ),
            ];
            return Verdict::Final(gaps.iter().filter(|gap| gap.0).map(|gap| gap.1).collect());
        }
        let mut leads = Leads {
            runs: self.leads.runs + 1,
            excuses,
            races,
            ..Leads::clone(&self.leads)
        };
        leads.written_late.extend(written_late);
        for (key, suspicions) in by_key {
            leads.keys.insert(key, cut.contains(&key));
            for (reader, suspicion) in suspicions {
                leads.watched.entry(reader).or_default().push(suspicion);
            }
        }
        for list in leads.watched.values_mut() {
            list.sort_by_key(|it| (it.bytes.start, it.writer.pc, it.writer.group));
        }
        Verdict::RunAgain(leads)
    }

    /// Gives the races that stand.
    fn settle(&self, ledger: &mut Ledger, excuses: &HashSet<Excuse>) -> Vec<(u64, Incident)> {
        let found = ledger.take_checks().into_iter();
        let mut all = Vec::from_iter(found.map(|it| (it.group, it.incident)));
        all.retain(|(_, incident)| !is_excused(incident, excuses));
        // The uses of a racing read were tagged apart, and those that are left are one bug.
        for (_, incident) in all.iter_mut().filter(|(_, it)| it.key.kind.is_race()) {
            incident.key.tag = 0;
        }
        let keys: HashSet<Key> = all.iter().map(|(_, incident)| incident.key).collect();
        let stands = |it: &Incident| !keys.contains(&it.key) && !is_excused(it, excuses);
        all.extend(self.leads.races.iter().filter(|it| stands(&it.1)).cloned());
        for (group, incident) in &all {
            ledger.add_check(*group, incident.clone());
        }
        all.retain(|(_, incident)| incident.key.kind.is_race());
        all
    }
}

fn has_excuse(key: &Key, excuse: fn(u64) -> Excuse, excuses: &HashSet<Excuse>) -> bool {
    (key.pcs.iter()).any(|&pc| excuses.contains(&excuse(pc)))
}

fn is_excused(incident: &Incident, excuses: &HashSet<Excuse>) -> bool {
    let Incident { key, finding, .. } = incident;
    let accesses = finding.details.get("accesses").and_then(|it| it.as_array());
    let only_writes = accesses.is_some_and(|verbs| verbs.iter().all(|verb| verb != "read"));
    let only_decides = finding.details.get("use").is_some_and(|it| it == "branch");
    let has = |excuse| has_excuse(key, excuse, excuses);
    key.kind.is_race()
        && (has(Excuse::Guess)
            || only_decides && has(Excuse::Guard)
            || only_writes && has(Excuse::Competes))
}
