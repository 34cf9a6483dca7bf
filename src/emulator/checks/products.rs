//! Finds an asynchronous product with no fence between it and the last use of its registers.
//!
//! Compilers put moves where they please, and arithmetic that the source has before a fence among the products after
//! it. So both pass on what is known of their sources, and arithmetic itself counts only once that batch is closed.

use crate::emulator::engine::checks::Checks;
use crate::emulator::engine::declarations::{Declarations, ProductStep};
use crate::emulator::engine::incident::{Actor, Incident, Key};
use crate::emulator::engine::observed::Visit;
use crate::emulator::engine::row::ROW_LANES;
use crate::emulator::engine::tally::Tally;
use crate::finding::{Finding, FindingKind};
use std::sync::Arc;

const KIND: FindingKind = FindingKind::MissingWait;

/// The mask of the waves that have done something since their last fence, and the instruction that did it last.
#[derive(Clone, Copy, Default)]
struct Unfenced {
    waves: u32,
    pc: u64,
}

#[derive(Clone, Copy, Default)]
struct Register {
    read: Unfenced,
    written: Unfenced,
}

pub struct Products {
    declared: Arc<Declarations>,
    registers: Vec<Register>,
    /// The mask of the waves that have ever fenced.
    fenced: u32,
    /// Those that have not closed a batch since.
    in_batch: u32,
    /// For each block that has run, the index of its first step.
    firsts: Vec<Option<usize>>,
    tally: Tally,
}

impl Products {
    pub fn new(declared: Arc<Declarations>) -> Self {
        Self {
            registers: vec![Register::default(); declared.product_registers],
            declared,
            fenced: 0,
            in_batch: 0,
            firsts: Vec::new(),
            tally: Tally::default(),
        }
    }

    #[inline(never)]
    fn follow(&mut self, visit: &Visit) {
        let (steps, block, waves) = (&self.declared.product_steps, visit.block, visit.members);
        let Some(start) = block.listing.first().map(|it| it.pc) else {
            return;
        };
        if self.firsts.len() <= visit.number {
            self.firsts.resize(visit.number + 1, None);
        }
        let first = *self.firsts[visit.number]
            .get_or_insert_with(|| steps.partition_point(|it| it.0 < start));
        let registers = &mut self.registers;
        for &(pc, ref step) in steps[first..].iter().take_while(|it| it.0 <= block.exit_pc) {
            let between_batches = waves & !self.in_batch;
            match *step {
                ProductStep::Read(number) => registers[number].read.add(between_batches, pc),
                ProductStep::Load(number) => registers[number].written.add(waves, pc),
                ProductStep::Compute {
                    to,
                    ref from,
                    is_move,
                } => {
                    let mut sources = from.iter().map(|&it| registers[it].written);
                    let source = sources.find(|it| it.waves & waves != 0);
                    registers[to].clear(waves);
                    if !is_move {
                        registers[to].written.add(between_batches, pc);
                    }
                    if let Some(source) = source {
                        registers[to].written.add(source.waves & waves, source.pc);
                    }
                }
                ProductStep::Fence => {
                    registers.iter_mut().for_each(|it| it.clear(waves));
                    self.fenced |= waves;
                    self.in_batch |= waves;
                }
                ProductStep::Commit => self.in_batch &= !waves,
                ProductStep::Product {
                    ref sums,
                    ref factor,
                } => {
                    let written = sums
                        .iter()
                        .chain(factor)
                        .map(|&it| (registers[it].written, "writes"));
                    let read = sums.iter().map(|&it| (registers[it].read, "reads"));
                    let found = written.chain(read).find(|(it, _)| it.waves & waves != 0);
                    let late = waves & found.map_or(!self.fenced, |(it, _)| it.waves);
                    if late != 0 {
                        let count = u64::from(late.count_ones()) * ROW_LANES as u64;
                        let thread = late.trailing_zeros() as usize * ROW_LANES;
                        self.tally.add(Key::at(KIND, pc), count, || {
                            incident(Actor { thread, pc }, found)
                        });
                        // The products that follow lack the same fence.
                        registers.iter_mut().for_each(|it| it.clear(late));
                        self.fenced |= late;
                    }
                }
            }
        }
    }
}

impl Unfenced {
    #[inline(always)]
    fn add(&mut self, waves: u32, pc: u64) {
        if waves != 0 {
            (self.waves, self.pc) = (self.waves | waves, pc);
        }
    }
}

impl Register {
    #[inline(always)]
    fn clear(&mut self, waves: u32) {
        self.read.waves &= !waves;
        self.written.waves &= !waves;
    }
}

/// `earlier` is the use of a register, with the word for it.
fn incident(at: Actor, earlier: Option<(Unfenced, &str)>) -> Incident {
    let message = match earlier {
        Some((_, verb)) => {
            format!(
                "no `wgmma.fence` lies between this product and an instruction that {verb} its registers"
            )
        }
        None => "no `wgmma.fence` comes before the wave's first product".to_owned(),
    };
    let finding = (Finding::new(KIND, message).with_detail("cause", "missing-fence"))
        .with_detail("fence", "wgmma.fence");
    Incident {
        other: earlier.map(|(it, _)| Actor { pc: it.pc, ..at }),
        ..*Incident::new(finding, at.thread, at.pc)
    }
}

impl Checks for Products {
    fn start_group(&mut self, _: u64) {
        self.registers.fill(Register::default());
        (self.fenced, self.in_batch) = (0, 0);
    }

    #[inline(always)]
    fn leave_block(&mut self, visit: &Visit) {
        self.follow(visit);
    }

    fn take_incidents(&mut self, _: bool) -> Vec<Incident> {
        self.tally.take()
    }
}
