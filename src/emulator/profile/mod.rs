//! `--profile`: exact counts for each instruction, summed by source line. It knows no instruction set.

mod counter;
mod model;

pub use counter::Counter;
pub use model::{MemoryModel, equal_runs, neighbouring_phases};

use super::engine::checks::{Checker, Checks};
use super::engine::dispatch::Dispatch;
use super::engine::instruction::Kind;
use super::findings::Sites;
use crate::finding::{Counts, Profile, ProfileLine};
use counter::Slot;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The counts of all host threads, by the instruction's address.
#[derive(Clone, Default)]
pub struct Tallies(Arc<Mutex<BTreeMap<u64, Slot>>>);

impl Tallies {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, Slot>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, slots: impl Iterator<Item = Slot>) {
        let mut all = self.lock();
        for slot in slots.filter(|slot| slot.runs > 0) {
            let add = |known: &mut Slot| {
                known.runs += slot.runs;
                known.active_lanes += slot.active_lanes;
                known.memory += slot.memory;
            };
            all.entry(slot.pc).and_modify(add).or_insert(slot);
        }
    }
}

/// The profile of one dispatch, while it runs.
#[derive(Clone)]
pub struct Profiler {
    model: MemoryModel,
    tallies: Tallies,
}

/// What the instructions of one row have in common, in the order of the rows.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Row<'a> {
    Line(&'a str, u64),
    NoLine { function: Option<&'a str> },
    Instruction(u64),
}

impl Profiler {
    pub fn new(model: MemoryModel) -> Self {
        let tallies = Tallies::default();
        Self { model, tallies }
    }

    pub fn counter(&self, dispatch: &Dispatch) -> Counter {
        Counter::new(self.model, self.tallies.clone(), dispatch)
    }

    /// Call it once every [`Counter`] has been dropped.
    pub fn profile(&self, sites: &Sites, complete: bool) -> Profile {
        let (slots, dispatch) = (self.tallies.lock(), sites.dispatch);
        let locations = Vec::from_iter(slots.keys().map(|&pc| sites.location(pc)));
        let has_lines = locations.iter().any(|location| location.line().is_some());
        let (mut rows, mut total) = (BTreeMap::new(), Counts::default());
        for (slot, location) in slots.values().zip(&locations) {
            let (line, function) = (location.line(), location.function.as_deref());
            let row = match line {
                Some((file, line)) => Row::Line(file, line),
                None if has_lines => Row::NoLine { function },
                None => Row::Instruction(slot.pc),
            };
            let row = rows.entry(row).or_insert_with(|| ProfileLine {
                source: line.map(|(file, line)| format!("{file}:{line}")),
                text: match has_lines {
                    true => location.text.clone(),
                    false => Some(dispatch.frontend.instruction_text(slot.pc)),
                },
                function: location.function.clone().filter(|_| line.is_none()),
                pc: location.pc,
                ptx_line: location.ptx_line,
                instruction: (!has_lines).then(|| dispatch.frontend.instruction_name(slot.pc)),
                counts: Counts::default(),
            });
            let counts = Counts {
                instructions: slot.runs,
                kinds: [(word(slot.kind).to_owned(), slot.runs)].into(),
                active_lanes: slot.active_lanes,
                lanes: slot
                    .enable
                    .map_or(0, |_| slot.runs * dispatch.wave_size as u64),
                memory: slot.memory,
            };
            row.counts += &counts;
            total += &counts;
        }
        Profile {
            complete,
            wave_size: dispatch.wave_size as u32,
            banks: self.model.banks,
            cache_line_bytes: self.model.cache_line_bytes,
            total,
            lines: rows.into_values().collect(),
        }
    }
}

impl Checker for Profiler {
    fn for_group(&self, dispatch: &Dispatch) -> Box<dyn Checks> {
        Box::new(self.counter(dispatch))
    }
}

fn word(kind: Kind) -> &'static str {
    match kind {
        Kind::Scalar => "scalar",
        Kind::Vector => "vector",
        Kind::Matrix => "matrix",
        Kind::Shared => "shared",
        Kind::Global => "global",
        Kind::Private => "private",
        Kind::Flat => "flat",
        Kind::ScalarLoad => "scalar_load",
        Kind::Branch => "branch",
        Kind::Barrier => "barrier",
        Kind::Wait => "wait",
        Kind::Fence => "fence",
        Kind::Other => "other",
    }
}
