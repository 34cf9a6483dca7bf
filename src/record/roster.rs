//! The kernels that the program has shown so far, and which of them `-k` means.
//!
//! As for `run`, a better match hides a worse one: `-k add` means `add` and not `add_one`. The better one may
//! be launched later, and then the recording starts over.

use super::Options;
use super::protocol::{Board, SLOTS, Sighting};
use super::summary::{KernelUse, Shape, ShapeUse};
use crate::image::{Match, demangle, match_name, nearest_names, short_name};
use crate::text::{counted, first_of};
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

/// Of a name in a message.
pub const NAME_WIDTH: usize = 150;

struct Kernel {
    symbol: String,
    demangled: String,
    /// How each pattern matches it.
    matches: Vec<Option<Match>>,
    /// Under `--list`, one for each geometry.
    slots: Vec<(usize, Option<Shape>)>,
}

pub struct Roster {
    options: Options,
    /// In the order of their first launch.
    kernels: Vec<Kernel>,
    by_symbol: HashMap<String, usize>,
    slots: HashMap<Sighting, usize>,
    /// The best match of each pattern.
    best: Vec<Option<Match>>,
    /// Counts the times that the recording has started over.
    pub round: u32,
}

impl Roster {
    pub fn new(options: Options, board: &Board) -> Self {
        let roster = Self {
            best: vec![None; options.patterns.len()],
            options,
            kernels: Vec::new(),
            by_symbol: HashMap::new(),
            slots: HashMap::new(),
            round: 0,
        };
        roster.begin_round(board);
        roster
    }

    fn begin_round(&self, board: &Board) {
        for kernel in &self.kernels {
            for (slot, _) in &kernel.slots {
                board.slots[*slot]
                    .is_wanted
                    .store(self.means(kernel), Relaxed);
            }
        }
        if self.options.output.is_some() {
            board.skip.store(self.options.nth - 1, Relaxed);
            board.left.store(self.options.count, Relaxed);
        }
    }

    fn means(&self, kernel: &Kernel) -> bool {
        let is_best = |(own, best): (&Option<Match>, &Option<Match>)| own.is_some() && own == best;
        self.best.is_empty() || kernel.matches.iter().zip(&self.best).any(is_best)
    }

    pub fn wants(&self, symbol: &str) -> bool {
        (self.by_symbol.get(symbol)).is_some_and(|&index| self.means(&self.kernels[index]))
    }

    /// Gives the slot, or `None` when the board is full.
    pub fn admit(&mut self, sighting: Sighting, board: &Board) -> Option<usize> {
        if let Some(&slot) = self.slots.get(&sighting) {
            return Some(slot);
        }
        let slot = Some(self.slots.len()).filter(|&slot| slot < SLOTS)?;
        let known = self.by_symbol.get(&sighting.symbol).copied();
        let index = known.unwrap_or_else(|| self.add_kernel(&sighting.symbol, board));
        self.kernels[index]
            .slots
            .push((slot, sighting.geometry.map(Shape::from)));
        board.slots[slot]
            .is_wanted
            .store(self.means(&self.kernels[index]), Relaxed);
        board.slots[slot]
            .kernel
            .store(self.kernels[index].slots[0].0, Relaxed);
        self.slots.insert(sighting, slot);
        Some(slot)
    }

    fn add_kernel(&mut self, symbol: &str, board: &Board) -> usize {
        let demangled = demangle(symbol).unwrap_or_else(|| symbol.into());
        let patterns = self.options.patterns.iter();
        let matches =
            Vec::from_iter(patterns.map(|pattern| match_name(pattern, symbol, &demangled)));
        let mut hides_another = false;
        for (best, own) in self.best.iter_mut().zip(&matches) {
            hides_another |= best.is_some() && *own > *best;
            *best = (*best).max(*own);
        }
        if hides_another {
            self.round += 1;
            self.begin_round(board);
        }
        self.by_symbol.insert(symbol.into(), self.kernels.len());
        self.kernels.push(Kernel {
            symbol: symbol.into(),
            demangled,
            matches,
            slots: Vec::new(),
        });
        self.kernels.len() - 1
    }

    /// Leaves out a kernel that was only put into a graph.
    pub fn listing(&self, board: &Board) -> Vec<KernelUse> {
        let shape_use = |&(slot, shape): &(usize, Option<Shape>)| {
            let slot = &board.slots[slot];
            Some(ShapeUse {
                shape: shape?,
                launches: Some(slot.launches.load(Relaxed)).filter(|&count| count > 0)?,
                launches_in_graphs: slot.launches_in_graphs.load(Relaxed),
                nth: slot.first.load(Relaxed),
            })
        };
        let kernel_use = |kernel: &Kernel| {
            let geometries = Vec::from_iter(kernel.slots.iter().filter_map(shape_use));
            Some(KernelUse {
                kernel: kernel.symbol.clone(),
                demangled: kernel.demangled.clone(),
                launches: Some(geometries.iter().map(|it| it.launches).sum())
                    .filter(|&count| count > 0)?,
                geometries,
            })
        };
        self.meant().filter_map(kernel_use).collect()
    }

    fn meant(&self) -> impl Iterator<Item = &Kernel> {
        self.kernels.iter().filter(|kernel| self.means(kernel))
    }

    /// What to tell of the patterns, given the symbols that were recorded.
    pub fn notes(&self, recorded: &[&str]) -> Vec<String> {
        let unmatched =
            (self.options.patterns.iter().zip(&self.best)).filter(|(_, best)| best.is_none());
        let mut notes =
            Vec::from_iter(unmatched.map(|(pattern, _)| format!("no kernel matches `{pattern}`")));
        let others = self
            .meant()
            .filter(|kernel| !recorded.contains(&&*kernel.symbol));
        let others = Vec::from_iter(others.map(|kernel| &*kernel.demangled));
        if !others.is_empty() && !self.best.is_empty() {
            let count = counted(others.len(), "other kernel");
            notes.push(format!(
                "-k also matches {count}; give more of the name for one of those:{}",
                lines(others)
            ));
        }
        notes
    }

    /// Why no launch was chosen.
    pub fn why_none(&self, board: &Board) -> String {
        let Options { patterns, nth, .. } = &self.options;
        let seen = (nth - 1).saturating_sub(board.skip.load(Relaxed));
        match (self.kernels.len(), self.meant().count()) {
            (0, _) => "the program launched no kernel that could be seen. It must use the CUDA driver or AMD's \
                       runtime, and its processes must keep their environment. Nsight Compute hides the launches that it profiles"
                .into(),
            (kernels, 0) => {
                let names = nearest_names(&patterns[0], self.kernels.iter().map(|kernel| &*kernel.demangled));
                let (patterns, count) = (patterns.join("` or `"), counted(kernels, "kernel"));
                format!("no kernel matches `{patterns}`; the program has {count}:{}", lines(names))
            }
            _ if seen == 0 => "the kernel was put into a graph that was never launched".into(),
            _ => format!("--nth is {nth}, but the program's matching launches came to {seen}"),
        }
    }
}

fn lines(names: Vec<&str>) -> String {
    let names = Vec::from_iter(names.into_iter().map(|name| short_name(name, NAME_WIDTH)));
    format!("\n  {}", first_of(10, &names, "\n  "))
}
