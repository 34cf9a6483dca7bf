//! Finds results that nothing reads, so that they need not be computed.

use super::{Target, Translator, instruction_at};
use crate::emulator::engine::instruction::Use;
use crate::emulator::engine::op::Exit;
use crate::emulator::engine::wave::sgpr;
use std::collections::HashSet;

/// How many instructions to look at, over all paths.
const MAX_INSTRUCTIONS: usize = 64;

impl Translator<'_> {
    /// True if the code that follows overwrites a lane mask, or ends, before it could read it. Most
    /// carries go that way.
    pub(super) fn is_unread(&self, register: u8) -> bool {
        // The registers after VCC have jobs of their own.
        if self.target.is_observed || register > sgpr::VCC {
            return false;
        }
        let mask = Use::scalar(self.lane_mask(register));
        let target = Target {
            is_observed: true,
            ..self.target
        };
        let (mut paths, mut seen) = (vec![self.next_pc()], HashSet::new());
        while let Some(pc) = paths.pop() {
            if !seen.insert(pc) {
                continue;
            }
            let instruction = instruction_at(self.isa, self.fetch, pc);
            let Some(instruction) = instruction.filter(|_| seen.len() <= MAX_INSTRUCTIONS) else {
                return false;
            };
            let mut next = Translator::new(target, self.mode, self.fetch, instruction, pc);
            let exit = next.translate();
            match exit {
                _ if next.uses.reads.iter().any(|read| read.may_overlap(&mask)) => return false,
                Ok(Exit::End) => {}
                Ok(Exit::Continue) if next.uses.writes.iter().any(|write| write.covers(&mask)) => {}
                Ok(Exit::Continue | Exit::Barrier(_)) => paths.push(next.next_pc()),
                Ok(Exit::Branch { target, .. }) => paths.extend([target, next.next_pc()]),
                _ => return false,
            }
        }
        true
    }
}
