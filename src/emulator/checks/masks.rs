//! Finds a wrong mask of members, and a shuffle from a lane that takes no part.
//!
//! Reductions shuffle from beyond their last lane and drop what they get, so a result has to matter to be reported.

use super::undefined::Suspects;
use crate::emulator::engine::checks::Checks;
use crate::emulator::engine::gathering::{Aim, Gathering};
use crate::emulator::engine::incident::{Incident, Key};
use crate::emulator::engine::row::{ROW_LANES, lanes};
use crate::emulator::engine::tally::Tally;
use crate::finding::{Finding, FindingKind};

/// What is wrong for one lane. Some name another.
#[derive(Clone, Copy)]
enum Fault {
    NotInMask,
    OtherMask(usize),
    AbsentSource(usize),
}

pub struct Masks {
    suspects: Suspects,
    tally: Tally,
}

impl Masks {
    pub fn new(suspects: Suspects) -> Self {
        let tally = Tally::default();
        Self { suspects, tally }
    }

    /// The lanes `alike` have all given `mask`.
    #[inline(never)]
    fn examine(&mut self, gathering: &Gathering, mask: u32, alike: u32) {
        let dissenter = lanes(mask & gathering.active & !alike).next();
        for lane in lanes(alike) {
            let source = gathering.sources().map(|it| it[lane] as usize % ROW_LANES);
            let absent = source.filter(|source| (mask & gathering.present) >> source & 1 == 0);
            let fault = match mask >> lane & 1 {
                0 => Some(Fault::NotInMask),
                _ => (dissenter.map(Fault::OtherMask)).or(absent.map(Fault::AbsentSource)),
            };
            let Some(fault) = fault else { continue };
            let (thread, pc) = (gathering.half.first_thread + lane, gathering.op.pc);
            let key = Key::at(fault.kind(), pc);
            let incident = || *Incident::new(fault.finding(gathering, lane, mask), thread, pc);
            match gathering.op.aim {
                Aim::Barrier => self.tally.add(key, 1, incident),
                _ => self.suspects.mark(lane, 0..4, key, incident),
            }
        }
    }
}

impl Fault {
    fn kind(self) -> FindingKind {
        match self {
            Self::AbsentSource(_) => FindingKind::UninitializedRegister,
            _ => FindingKind::BarrierDivergence,
        }
    }

    fn finding(self, gathering: &Gathering, lane: usize, mask: u32) -> Finding {
        let (cause, problem) = match self {
            Self::NotInMask => (
                "not-in-mask",
                format!("is not in its own mask {mask:#010x}"),
            ),
            Self::OtherMask(other) => (
                "different-masks",
                format!(
                    "gives the mask {mask:#010x}, and lane {other}, which is in it, gives {:#010x}",
                    gathering.op.masks.of(&gathering.half.rows, other)
                ),
            ),
            Self::AbsentSource(source) => {
                let reason = match [mask, gathering.live].map(|lanes| lanes >> source & 1) {
                    [0, _] => format!("is not in the mask {mask:#010x}"),
                    [_, 0] => "has ended or has no thread".to_owned(),
                    _ => "is at another instruction".to_owned(),
                };
                let problem = format!("shuffles from lane {source}, which {reason}");
                ("absent-lane", problem)
            }
        };
        let message = format!("lane {lane} of wave {} {problem}", gathering.half.wave);
        (Finding::new(self.kind(), message).with_detail("cause", cause)).with_detail("mask", mask)
    }
}

impl Checks for Masks {
    fn start_group(&mut self, _: u64) {}

    fn gather(&mut self, gathering: &Gathering) {
        for (mask, alike) in gathering.by_mask(gathering.active) {
            let may_miss = gathering.sources().is_some() && mask & gathering.present != u32::MAX;
            if may_miss || mask & gathering.active != alike {
                self.examine(gathering, mask, alike);
            }
        }
    }

    fn take_incidents(&mut self, _: bool) -> Vec<Incident> {
        self.tally.take()
    }
}
