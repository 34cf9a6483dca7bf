//! Turns a launch's incidents into findings, one for each bug.
//!
//! A compiler copies an instruction when it unrolls or inlines, and one missing barrier exposes many pairs of
//! accesses. So incidents with different keys are merged here by what the source says of their instructions.

use super::engine::dispatch::Dispatch;
use super::engine::incident::{Actor, Key};
use super::engine::schedule::Run;
use super::engine::tally::Reported;
use super::hangs;
use super::sources::SourceMap;
use crate::finding::{Completion, Ending, Finding, FindingKind, Location, Site};
use std::collections::{HashMap, HashSet};

const MAX_FINDINGS: usize = 20;
/// How many sites a finding lists besides its own.
const MAX_ALSO: usize = 16;

/// Names the threads and instructions of one launch.
pub struct Sites<'a> {
    pub dispatch: &'a Dispatch<'a>,
    pub sources: Option<&'a dyn SourceMap>,
}

impl Sites<'_> {
    pub fn location(&self, pc: u64) -> Location {
        let found = self.sources.and_then(|sources| sources.locate(pc));
        found.unwrap_or(Location {
            pc,
            ..Location::default()
        })
    }

    pub fn site(&self, group: u64, actor: Actor) -> Site {
        let placement = self.dispatch.grid.placement(group);
        Site {
            group: placement.id,
            thread: placement.thread_id(actor.thread),
            instruction: self.dispatch.frontend.instruction_name(actor.pc),
            assembly: self.dispatch.frontend.instruction_text(actor.pc),
            location: self.location(actor.pc),
        }
    }

    /// The incident's finding, with its sites filled in.
    pub fn finding(&self, reported: &Reported) -> Finding {
        let (group, incident) = (reported.group, &reported.incident);
        let other_group = incident.other_group.unwrap_or(group);
        Finding {
            site: Some(self.site(group, incident.at)),
            other_site: incident.other.map(|other| self.site(other_group, other)),
            use_site: (incident.used.filter(|used| used.pc != incident.at.pc))
                .map(|used| self.site(group, used)),
            count: Some(incident.count),
            ..incident.finding.clone()
        }
    }

    /// The same for a fault. An overrun of all shared or private memory gets the variable that it started from.
    fn fault(&self, reported: &Reported) -> Finding {
        let mut finding = self.finding(reported);
        let is_shared = match finding.kind {
            FindingKind::SharedOutOfBounds => true,
            FindingKind::PrivateOutOfBounds => false,
            _ => return finding,
        };
        if let Some(declared) = self.dispatch.frontend.declarations()
            && let Some((number, address)) = reported.incident.variable.zip(finding.address)
            && let Some(variable) = declared.variables.get(usize::from(number))
            && variable.is_shared == is_shared
            && let Some((what, _)) = finding.message.clone().split_once(": ")
        {
            let place = variable.locate_overrun(address as u32, &mut finding);
            finding.message = format!("{what}: {place}");
        }
        finding
    }

    /// The fault, where the waves stand, and then what the checks found.
    pub fn conclude(&self, run: Run, excuses_static_shared: bool) -> Completion {
        let (ending, mut ledger) = (run.ending, run.ledger);
        let (mut completion, mut checks) = (Completion::new(ending), ledger.take_checks());
        completion.stopped = run.stopped;
        // After a fault, what the runtime did wrong may be the cause.
        if excuses_static_shared && ending == Ending::Finished {
            checks.retain(|it| !self.is_in_static_shared(&it.incident.finding));
            let note =
                "static shared memory, on which the OpenMP runtime of LLVM 13 and 14 itself races";
            completion.not_checked.push(note.to_owned());
        }
        let hangs = Vec::from_iter(run.standing.crowds().map(|crowd| Finding {
            site: Some(self.site(crowd.group, crowd.first.at)),
            ..hangs::finding(crowd, self.dispatch.memory)
        }));
        completion
            .findings
            .extend(ledger.fault.map(|fault| self.fault(&fault)));
        for (mut findings, noun) in [
            (hangs, "places of waves"),
            (self.merge(&checks), "findings"),
        ] {
            if let left_out @ 1.. = findings.len().saturating_sub(MAX_FINDINGS) {
                let note = format!("{left_out} more {noun}, which are not listed");
                completion.not_checked.push(note);
                findings.truncate(MAX_FINDINGS);
            }
            completion.findings.extend(findings);
        }
        completion
    }

    fn is_in_static_shared(&self, finding: &Finding) -> bool {
        use FindingKind::{SharedRace, UninitializedShared};
        let bytes = u64::from(self.dispatch.static_shared_bytes);
        matches!(finding.kind, SharedRace | UninitializedShared)
            && finding.address.is_some_and(|address| address < bytes)
    }

    /// One finding for each bug among `incidents`, which keep their order, except that races come first.
    fn merge(&self, incidents: &[Reported]) -> Vec<Finding> {
        let mut known = HashMap::new();
        let mut place = |pc| {
            let describe = || Place::new(&self.location(pc), pc, self.dispatch);
            known.entry(pc).or_insert_with(describe).clone()
        };
        let keys = incidents.iter().map(|it| it.incident.key);
        let causes = Vec::from_iter(keys.map(|key| Cause::new(key, key.pcs.map(&mut place))));
        let bugs = bugs(&causes).into_iter();
        let mut findings = Vec::from_iter(
            bugs.map(|members| self.combine(members.iter().map(|&index| &incidents[index]))),
        );
        findings.sort_by_key(|finding| !finding.kind.is_race());
        findings
    }

    /// The finding of the first of one bug's incidents, with the count of all and the lines that the others add.
    fn combine<'a>(&self, mut members: impl Iterator<Item = &'a Reported>) -> Finding {
        let first = members.next().expect("a bug has an incident");
        let (mut finding, mut count) = (self.finding(first), first.incident.count);
        let mut pcs: HashSet<u64> = finding.sites().map(|site| site.location.pc).collect();
        for member in members {
            count += member.incident.count;
            for site in self.finding(member).sites() {
                let line = site.location.line();
                let is_new = pcs.insert(site.location.pc)
                    && (line.is_none() || finding.sites().all(|it| it.location.line() != line));
                if is_new && finding.also.len() < MAX_ALSO {
                    finding.also.push(site.clone());
                }
            }
        }
        finding.count = Some(count);
        finding.with_detail("instructions", pcs.len())
    }
}

/// Where an instruction is, as exactly as the image says. Places are ordered as the program is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Place {
    Line {
        file: String,
        line: u64,
    },
    Instruction {
        pc: u64,
        function: Option<String>,
        mnemonic: String,
    },
}

impl Place {
    fn new(location: &Location, pc: u64, dispatch: &Dispatch) -> Self {
        match location.line() {
            Some((file, line)) => Self::Line {
                file: file.to_owned(),
                line,
            },
            None => Self::Instruction {
                pc,
                function: location.function.clone(),
                mnemonic: dispatch.frontend.instruction_name(pc),
            },
        }
    }

    /// What the copies of an instruction have in common.
    fn of_copies(&self) -> Self {
        let mut place = self.clone();
        if let Self::Instruction { pc, .. } = &mut place {
            *pc = 0;
        }
        place
    }
}

/// A [`Key`] with places for its instructions, the earlier first.
struct Cause {
    kind: FindingKind,
    tag: u64,
    places: [Place; 2],
}

/// Causes of one kind and tag are one bug if they have any of these in common.
#[derive(PartialEq, Eq, Hash)]
enum Link<'a> {
    /// One barrier after this place orders it before all its partners, and one ahead of a later place likewise.
    /// A place that is the earlier of one pair and the later of another needs two, so those stay apart.
    Earlier(&'a Place),
    Later(&'a Place),
    Copies([Place; 2]),
}

impl Cause {
    fn new(key: Key, mut places: [Place; 2]) -> Self {
        places.sort();
        Self {
            kind: key.kind,
            tag: key.tag,
            places,
        }
    }

    fn links(&self) -> [Link<'_>; 3] {
        let [earlier, later] = &self.places;
        let mut copies = [earlier, later].map(Place::of_copies);
        copies.sort();
        [
            Link::Earlier(earlier),
            Link::Later(later),
            Link::Copies(copies),
        ]
    }
}

/// The indices of each bug's causes. Both are in the order of `causes`.
fn bugs(causes: &[Cause]) -> Vec<Vec<usize>> {
    let racing: HashSet<_> = (causes.iter())
        .flat_map(|cause| cause.places.iter().map(|place| (cause.kind, place)))
        .collect();
    // A read that can come before its write also finds nothing written.
    let is_symptom = |cause: &Cause| {
        let race = cause.kind.may_follow_from();
        race.is_some_and(|race| racing.contains(&(race, &cause.places[0])))
    };
    // A forest in which each tree is a bug, and its root the bug's first cause.
    let mut parents = Vec::from_iter(0..causes.len());
    let root = |parents: &[usize], mut index: usize| {
        while parents[index] != index {
            index = parents[index];
        }
        index
    };
    let kept = Vec::from_iter((0..causes.len()).filter(|&index| !is_symptom(&causes[index])));
    let mut holders = HashMap::new();
    for &index in &kept {
        let cause = &causes[index];
        for link in cause.links() {
            let holder = *holders
                .entry((cause.kind, cause.tag, link))
                .or_insert(index);
            let [a, b] = [holder, index].map(|index| root(&parents, index));
            parents[a.max(b)] = a.min(b);
        }
    }
    let mut bugs = vec![Vec::new(); causes.len()];
    kept.into_iter()
        .for_each(|index| bugs[root(&parents, index)].push(index));
    bugs.retain(|members| !members.is_empty());
    bugs
}

#[cfg(test)]
mod tests {
    use super::*;
    use FindingKind::{SharedRace, UninitializedShared};

    fn line(line: u64) -> Place {
        let file = "a.c".to_owned();
        Place::Line { file, line }
    }

    fn cause(kind: FindingKind, places: [Place; 2]) -> Cause {
        Cause::new(Key::at(kind, 0), places)
    }

    fn races(pairs: &[[u64; 2]]) -> Vec<Cause> {
        Vec::from_iter(pairs.iter().map(|pair| cause(SharedRace, pair.map(line))))
    }

    #[test]
    fn pairs_that_one_barrier_would_order_are_one_bug() {
        let pairs = [[8, 12], [20, 22], [13, 9], [12, 8], [9, 12]];
        assert_eq!(bugs(&races(&pairs)), [vec![0, 2, 3, 4], vec![1]]);
    }

    #[test]
    fn a_read_between_two_writes_lacks_two_barriers() {
        assert_eq!(bugs(&races(&[[8, 12], [12, 15]])), [[0], [1]]);
    }

    #[test]
    fn without_lines_copies_are_told_by_their_mnemonics() {
        let pair = |pcs: [u64; 2], mnemonics: [&str; 2]| {
            let place = |side: usize| Place::Instruction {
                pc: pcs[side],
                function: None,
                mnemonic: mnemonics[side].to_owned(),
            };
            cause(SharedRace, [0, 1].map(place))
        };
        let causes = [
            pair([4, 8], ["store", "load"]),
            pair([12, 16], ["store", "add"]),
            pair([20, 24], ["load", "store"]),
        ];
        assert_eq!(bugs(&causes), [vec![0, 2], vec![1]]);
    }

    #[test]
    fn a_racing_read_is_not_also_an_unwritten_one() {
        let mut causes = races(&[[8, 12]]);
        causes.extend([12, 14].map(|at| cause(UninitializedShared, [at; 2].map(line))));
        assert_eq!(bugs(&causes), [[0], [2]]);
    }
}
