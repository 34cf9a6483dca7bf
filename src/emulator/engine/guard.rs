//! Ops that only some of the active lanes run, in waves of 32.

use super::convoy::Convoy;
use super::incident::Executed;
use super::lane_exit::Condition;
use super::op::{Action, Op};
use super::row::lanes;
use super::spaces::Spaces;
use super::wave::sgpr;
use super::waves::Waves;
use crate::vectors::Vectors;
use std::sync::Mutex;

/// What EXEC held before a condition took lanes out of it.
pub struct Narrowed {
    before: [u32; 32],
    /// Masks of waves: those that have lost a lane, and those that have any left.
    changed: u32,
    active: u32,
}

impl Narrowed {
    /// With `all` false, a wave that would have no lane keeps them all, and must not run.
    #[inline(always)]
    pub fn new(condition: Condition, waves: &mut Waves, members: u32, all: bool) -> Self {
        let (mut before, mut after, mut changed, mut active) = ([0; 32], [0; 32], 0, 0);
        for wave in lanes(members) {
            let unit = &waves.units()[wave];
            before[wave] = unit.word(sgpr::EXEC);
            after[wave] = before[wave] & condition.lanes(unit.word(condition.mask));
            changed |= u32::from(after[wave] != before[wave]) << wave;
            active |= u32::from(after[wave] != 0) << wave;
        }
        changed &= if all { u32::MAX } else { active };
        waves.set_exec(changed, &after);
        Self {
            before,
            changed,
            active,
        }
    }

    #[inline(always)]
    pub fn restore(&self, waves: &mut Waves) {
        waves.set_exec(self.changed, &self.before);
    }
}

/// A guarded instruction, or the body of a short `if`. That costs less here than parting the lanes would.
pub struct Guarded {
    pub condition: Condition,
    pub ops: Vec<Op>,
}

impl Action for Guarded {
    #[inline(always)]
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        let members = convoy.members();
        let narrowed = Narrowed::new(self.condition, convoy.waves, members, false);
        if narrowed.active != 0 {
            let mut inner = Convoy::new(convoy.waves, narrowed.active, convoy.clock);
            (self.ops.iter()).try_for_each(|op| op.run(&mut inner, spaces))?;
            convoy.clock = inner.clock;
            narrowed.restore(convoy.waves);
        }
        Ok(())
    }
}

/// Ops that each active lane runs by itself, while no other runs any such ops. That makes a load and a store atomic.
pub struct Indivisible(pub Vec<Op>);

impl Action for Indivisible {
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        static TURN: Mutex<()> = Mutex::new(());
        let _alone = TURN.lock();
        for wave in lanes(convoy.members()) {
            let active = convoy.waves.units()[wave].word(sgpr::EXEC);
            for lane in lanes(active) {
                convoy.waves.set_exec(1 << wave, &[1 << lane; 32]);
                let mut alone = Convoy::new(convoy.waves, 1 << wave, convoy.clock);
                (self.0.iter()).try_for_each(|op| op.run(&mut alone, spaces))?;
            }
            convoy.waves.set_exec(1 << wave, &[active; 32]);
        }
        Ok(())
    }
}
