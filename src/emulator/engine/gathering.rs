//! Tells the checks what the lanes of a wave do together, where each has its own place in the code.

use super::convoy::Convoy;
use super::incident::Executed;
use super::lane_exit::PerLane;
use super::op::Action;
use super::permute::Picks;
use super::row::{Row, lanes};
use super::spaces::Spaces;
use super::wave::{Half, sgpr};
use crate::vectors::Vectors;

pub enum Aim {
    /// To order their accesses.
    Barrier,
    /// Each gets a value that is made of all of theirs. It is the instruction's first result.
    Pool,
    /// The same, from one lane.
    Shuffle(Picks),
    /// They end in a way that excuses them from later barriers.
    Withdraw,
}

/// Comes once the lanes have met, and before any result is written.
pub struct AnnounceGathering {
    pub aim: Aim,
    /// For each lane, those that it waits for.
    pub masks: PerLane,
    /// The scalar register with the lanes that have brought a value, here or at another instruction.
    pub present: u8,
    pub pc: u64,
}

/// The lanes of one wave that are at such an instruction.
pub struct Gathering<'a> {
    pub op: &'a AnnounceGathering,
    pub half: &'a Half,
    pub active: u32,
    pub present: u32,
    /// Those that have not ended.
    pub live: u32,
}

impl Gathering<'_> {
    /// Each mask that any of these lanes gives, with the active lanes that give it.
    pub fn by_mask(&self, mut among: u32) -> impl Iterator<Item = (u32, u32)> {
        let (masks, rows) = (self.op.masks, &self.half.rows);
        std::iter::from_fn(move || {
            let mask = masks.of(rows, lanes(among).next()?);
            let alike = masks.equal(rows, mask) & self.active;
            among &= !alike;
            Some((mask, alike))
        })
    }

    /// For a shuffle: the lane that each reads.
    pub fn sources(&self) -> Option<&Row> {
        match &self.op.aim {
            Aim::Shuffle(Picks::Fixed(rows, _)) => Some(&rows[0]),
            Aim::Shuffle(Picks::InRow(row)) => Some(&self.half.rows[usize::from(*row)]),
            _ => None,
        }
    }
}

impl Action for AnnounceGathering {
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        let Some(checks) = spaces.checks else {
            return Ok(());
        };
        for wave in lanes(convoy.members()) {
            let unit = &convoy.waves.units()[wave];
            checks.gather(&Gathering {
                op: self,
                half: &convoy.waves.halves()[wave],
                active: unit.word(sgpr::EXEC),
                present: unit.word(self.present),
                live: unit.word(sgpr::LIVE),
            });
        }
        Ok(())
    }
}
