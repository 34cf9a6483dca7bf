//! The waves of a group that run one block in step.
//!
//! An op is applied to every wave of a convoy before the next op starts, so finding and decoding it
//! is paid for once.

use super::row::lanes;
use super::wave::{Scalar, ScalarUnit, Wave};
use super::waves::{Columns, Waves};

/// Instructions after which a wave lets the others of its group run, so that spin locks advance.
pub const SLICE_INSTRUCTIONS: u64 = 4096;

pub struct Convoy<'a> {
    pub waves: &'a mut Waves,
    /// Masks of its waves and of their halves.
    members: u32,
    halves: u32,
    pub clock: u64,
}

impl<'a> Convoy<'a> {
    #[inline(always)]
    pub fn new(waves: &'a mut Waves, members: u32, clock: u64) -> Self {
        Self {
            halves: waves.halves_of(members),
            waves,
            members,
            clock,
        }
    }

    #[inline(always)]
    pub fn members(&self) -> u32 {
        self.members
    }

    #[inline(always)]
    pub fn halves(&self) -> u32 {
        self.halves
    }

    /// Its waves have nothing to do until others have run.
    pub fn use_up_slice(&mut self) {
        self.clock += SLICE_INSTRUCTIONS;
    }

    /// What `read` gives, if that is the same for every wave.
    #[inline(always)]
    pub fn common<T: PartialEq>(&self, read: impl Fn(&ScalarUnit) -> T) -> Option<T> {
        let units = self.waves.units();
        let mut values = lanes(self.members).map(|index| read(&units[index]));
        let first = values.next()?;
        values.all(|value| value == first).then_some(first)
    }

    /// The waves for which whether `tested` is zero equals `if_zero`.
    #[inline(always)]
    pub fn taking(&mut self, tested: Scalar, if_zero: bool) -> u32 {
        let zero = match tested == self.waves.exec() {
            true => self.members & !self.waves.active_waves(self.halves),
            false => self.members_where(|unit| unit.read(tested) == 0),
        };
        if if_zero { zero } else { self.members ^ zero }
    }

    #[inline(always)]
    fn members_where(&self, test: impl Fn(&ScalarUnit) -> bool) -> u32 {
        let units = self.waves.units();
        lanes(self.members).fold(0, |found, index| {
            found | u32::from(test(&units[index])) << index
        })
    }

    #[inline(always)]
    pub fn wave_size(&self) -> usize {
        self.waves.wave_size()
    }

    /// Its halves, with the lanes that were enabled when the op began.
    #[inline(always)]
    pub fn columns(&mut self) -> Columns<'_> {
        self.waves.columns(self.halves)
    }

    #[inline(always)]
    pub fn each_unit(&mut self, action: impl FnMut(&mut ScalarUnit)) {
        self.each_unit_with(true, action);
    }

    /// It is quicker for an action that leaves EXEC alone to say so.
    #[inline(always)]
    pub fn each_unit_with(&mut self, changes_exec: bool, mut action: impl FnMut(&mut ScalarUnit)) {
        let units = self
            .waves
            .units_changing(if changes_exec { self.halves } else { 0 });
        for index in lanes(self.members) {
            action(&mut units[index]);
        }
    }

    #[inline(always)]
    pub fn each_wave<E>(
        &mut self,
        action: impl FnMut(&mut Wave) -> Result<(), E>,
    ) -> Result<(), E> {
        self.each_wave_with(true, action)
    }

    /// As [`Self::each_unit_with`].
    #[inline(always)]
    pub fn each_wave_with<E>(
        &mut self,
        changes_exec: bool,
        mut action: impl FnMut(&mut Wave) -> Result<(), E>,
    ) -> Result<(), E> {
        let changed = if changes_exec { self.halves } else { 0 };
        for index in lanes(self.members) {
            action(&mut self.waves.wave_changing(index, changed))?;
        }
        Ok(())
    }
}
