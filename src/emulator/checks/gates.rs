//! What waves have brought to each gate, for either race check's kind of clock.

use crate::emulator::engine::synchronisation::Gate;
use foldhash::HashMap;

#[derive(Default)]
pub struct Gates<Clock>(HashMap<Gate, Phases<Clock>>);

/// Each phase adds to the one before it.
#[derive(Default)]
struct Phases<Clock> {
    filling: Clock,
    complete: Clock,
}

impl<Clock: Clone + Default> Gates<Clock> {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn filling(&mut self, gate: Gate) -> &mut Clock {
        &mut self.0.entry(gate).or_default().filling
    }

    pub fn complete(&mut self, gate: Gate) {
        let phases = self.0.entry(gate).or_default();
        phases.complete.clone_from(&phases.filling);
    }

    pub fn last_complete(&self, gate: Gate) -> Option<&Clock> {
        Some(&self.0.get(&gate)?.complete)
    }
}
