//! Finds lanes of one wave that store to one address in one instruction.
//!
//! Where lanes run in step, that is the only way in which they can race. It is a bug if they store different values,
//! or if each adds to the value that they all loaded. In shared memory it must also be read afterwards, since
//! kernels send the stores of idle lanes to a slot that nothing reads.

use super::race_evidence::inquiry::Excuse;
use super::race_evidence::report::{Fault, Party, Race, Reporter};
use super::race_evidence::touch::{Touch, overlap};
use crate::emulator::engine::access::{Order, Purpose, Transfer};
use crate::emulator::engine::instruction::{Instruction, Kind, Role};
use crate::emulator::engine::observed::Visit;
use crate::emulator::engine::row::{ROW_LANES, Row, lanes};
use std::ops::Range;

/// How many places a group remembers that its lanes have fought over.
const MAX_CONTESTED: usize = 64;
/// How many loads a wave remembers whose values are yet to be added to and stored.
const MAX_SUMS: usize = 8;

/// Where the lanes of an earlier access went.
#[derive(Clone, Copy, Default)]
struct Trail {
    offsets: Row,
    base: u64,
    active: u32,
    /// `None` for a scalar load, which is for every lane of its wave.
    first_thread: Option<usize>,
    pc: u64,
}

impl Trail {
    #[inline(always)]
    fn follow(&mut self, touch: &Touch) {
        (self.offsets, self.base, self.active) = (*touch.offsets, touch.base, touch.active);
        (self.first_thread, self.pc) = (touch.half.map(|_| touch.first_thread), touch.op.pc);
    }

    fn address_of(&self, thread: usize) -> Option<u64> {
        let lane = thread.wrapping_sub(self.first_thread.unwrap_or(thread));
        let is_active = lane < ROW_LANES && self.active >> lane & 1 != 0;
        is_active.then(|| self.base.wrapping_add(self.offsets[lane].into()))
    }
}

/// A wave's latest loads of [`Purpose::Sum`], each with the instruction that will store the result.
#[derive(Clone, Default)]
struct Sums {
    loads: Vec<(u64, Trail)>,
    count: usize,
}

struct Contested {
    is_shared: bool,
    bytes: Range<u64>,
    race: Race,
}

#[derive(Default)]
pub struct LaneRaces {
    has_halves: bool,
    /// The lower half of a wave of 64 at the store that its upper half is about to make, and its span.
    lower: Trail,
    lower_span: Range<u64>,
    sums: Vec<Sums>,
    contested: Vec<Contested>,
    /// Code that passes values between lanes is written for lanes in step, and may update a value from all of them.
    is_wave_aware: bool,
    seen_blocks: Vec<bool>,
}

impl LaneRaces {
    pub fn new(waves: usize, wave_size: usize) -> Self {
        Self {
            has_halves: wave_size > ROW_LANES,
            sums: vec![Sums::default(); waves],
            ..Self::default()
        }
    }

    pub fn start_group(&mut self) {
        self.contested.clear();
    }

    #[inline(always)]
    pub fn enter_block(&mut self, visit: &Visit) {
        if self.seen_blocks.get(visit.number) != Some(&true) {
            let count = self.seen_blocks.len().max(visit.number + 1);
            self.seen_blocks.resize(count, false);
            self.seen_blocks[visit.number] = true;
            self.is_wave_aware |= visit.block.listing.iter().any(passes_values);
        }
    }

    #[inline(always)]
    pub fn has_contests(&self) -> bool {
        !self.contested.is_empty()
    }

    /// `exec` has the active lanes of the whole wave.
    #[inline(always)]
    pub fn access(&mut self, touch: &Touch, exec: u64, reporter: &mut Reporter) {
        if self.has_contests() {
            self.revisit(touch, reporter);
        }
        if matches!(touch.op.order, Order::Atomic(_)) {
            return;
        }
        match touch.op.transfer {
            Transfer::Load {
                purpose: Purpose::Sum { store },
                ..
            } => {
                let sums = &mut self.sums[touch.wave];
                if sums.loads.len() < MAX_SUMS {
                    sums.loads.push(Default::default());
                }
                let (pc, trail) = &mut sums.loads[sums.count % MAX_SUMS];
                *pc = touch.op.pc.wrapping_add_signed(store.into());
                trail.follow(touch);
                sums.count += 1;
            }
            Transfer::Store { .. } => self.store(touch, exec, reporter),
            _ => {}
        }
    }

    #[inline(always)]
    fn store(&mut self, touch: &Touch, exec: u64, reporter: &mut Reporter) {
        let judged = if touch.rises_by(touch.op.bytes) {
            0
        } else {
            self.within_half(touch, reporter)
        };
        if !self.has_halves || exec as u32 == 0 || exec >> ROW_LANES == 0 {
            return;
        }
        if touch.first_thread.is_multiple_of(2 * ROW_LANES) {
            self.lower.follow(touch);
            self.lower_span = touch.span();
        } else if !overlap(&std::mem::take(&mut self.lower_span), &touch.span()).is_empty() {
            self.across_halves(&touch.only(touch.active & !judged), reporter);
        }
    }

    /// Gives the lanes that share an address with a lower one.
    #[inline(never)]
    fn within_half(&mut self, touch: &Touch, reporter: &mut Reporter) -> u32 {
        let mut judged = 0;
        for (lane, rival) in collisions(touch, touch.offsets, |lane| {
            touch.active & !(u32::MAX << lane)
        }) {
            let bytes = overlap(&touch.bytes_of(lane), &touch.bytes_of(rival));
            let differs = |&at: &u64| touch.stored(lane, at) != touch.stored(rival, at);
            let difference = bytes.clone().find(differs);
            self.judge(
                touch,
                lane,
                touch.first_thread + rival,
                bytes,
                difference,
                reporter,
            );
            judged |= 1 << lane;
        }
        judged
    }

    /// The lower half's values are in memory by now.
    #[inline(never)]
    fn across_halves(&mut self, touch: &Touch, reporter: &mut Reporter) {
        let (lower, first_thread) = (self.lower, touch.first_thread - ROW_LANES);
        if (lower.pc, lower.base, lower.first_thread)
            != (touch.op.pc, touch.base, Some(first_thread))
        {
            return;
        }
        let rivals = Touch {
            offsets: &lower.offsets,
            ..*touch
        };
        for (lane, rival) in collisions(touch, &lower.offsets, |_| lower.active) {
            let bytes = overlap(&touch.bytes_of(lane), &rivals.bytes_of(rival));
            let difference = touch
                .only(1 << lane)
                .changes(bytes.clone())
                .next()
                .map(|(_, first)| first);
            self.judge(
                touch,
                lane,
                first_thread + rival,
                bytes,
                difference,
                reporter,
            );
        }
    }

    /// A lane and the thread `rival` both store to `bytes`, and their values first differ at `difference`.
    fn judge(
        &mut self,
        touch: &Touch,
        lane: usize,
        rival: usize,
        bytes: Range<u64>,
        difference: Option<u64>,
        reporter: &mut Reporter,
    ) {
        let (this, address) = (reporter.party(touch, lane), touch.bytes_of(lane).start);
        let load_of = |thread| {
            let mut loads = self.sums[touch.wave].loads.iter();
            loads.find(|(pc, load)| *pc == this.pc && load.address_of(thread) == Some(address))
        };
        let other = Party {
            thread: rival,
            ..this
        };
        let (fault, other, bytes) = match (load_of(rival).zip(load_of(this.thread)), difference) {
            (Some(((_, load), _)), _) if difference.is_some() || !self.is_wave_aware => {
                let (pc, verb) = (load.pc, "read");
                (Fault::LostUpdate, Party { pc, verb, ..other }, bytes)
            }
            (_, Some(first)) => (Fault::LanesDiffer, other, first..bytes.end),
            _ => return,
        };
        let (address, is_shared) = (bytes.start, touch.is_shared());
        let race = Race {
            fault,
            address,
            this,
            other,
        };
        if !is_shared {
            reporter.report(touch, race);
        }
        let is_known = |it: &Contested| it.is_shared == is_shared && it.bytes == bytes;
        if self.contested.len() < MAX_CONTESTED && !self.contested.iter().any(is_known) {
            self.contested.push(Contested {
                is_shared,
                bytes,
                race,
            });
        }
    }

    /// A store ends the contest for a place. A read of it shows whether the winner matters.
    #[inline(never)]
    fn revisit(&mut self, touch: &Touch, reporter: &mut Reporter) {
        self.contested.retain(
            |Contested {
                 is_shared,
                 bytes,
                 race,
             }| {
                if *is_shared != touch.is_shared() || overlap(bytes, &touch.span()).is_empty() {
                    return true;
                }
                let mut parts = touch.lanes_at(bytes.clone()).peekable();
                match touch.op.transfer {
                    _ if parts.peek().is_none() => true,
                    // The upper half of the same instruction joins the contest.
                    Transfer::Store { .. } => touch.op.pc == race.this.pc,
                    // Each lane looks whether it has won, so this is an election.
                    Transfer::Load {
                        purpose: Purpose::Matched,
                        ..
                    } if race.fault == Fault::LanesDiffer || !is_shared => {
                        if !is_shared {
                            reporter.excuse(Excuse::Competes(race.this.pc));
                        }
                        false
                    }
                    _ if *is_shared => {
                        parts.for_each(|(lane, part)| reporter.suspect(touch, lane, part, *race));
                        true
                    }
                    _ => true,
                }
            },
        );
    }
}

/// Moves to and from one lane, which take no mask, do not count: compilers spill scalar registers that way.
fn passes_values(instruction: &Instruction) -> bool {
    let has_mask = instruction
        .reads
        .iter()
        .any(|read| read.role == Role::Enable);
    instruction.crosses_lanes && (has_mask || instruction.kind == Kind::Matrix)
}

/// Each active lane that overlaps any of its `rivals`, whose offsets are `others`, with the last of those.
fn collisions(
    touch: &Touch,
    others: &Row,
    rivals: impl Fn(usize) -> u32,
) -> impl Iterator<Item = (usize, usize)> {
    let others = others.plus(touch.base as u32);
    let (found, colliding) = touch.overlaps(&others, touch.op.bytes, rivals);
    lanes(colliding).map(move |lane| (lane, found[lane].ilog2() as usize))
}
