//! The races that LLVM's OpenMP runtime has with itself, which do no harm and are not the user's to fix.
//!
//! The first thread of a team to need a state of its own, as for a task, installs a table by a compare-and-swap and
//! sets a flag to 1. The others read both with plain loads. No symbol tells these variables from the user's in
//! static shared memory, so they are known by what is done to them.

use crate::emulator::checks::race_evidence::touch::Touch;
use crate::emulator::engine::access::Transfer;
use crate::emulator::engine::checks::SharedAccess;

const SET: [u8; 4] = 1u32.to_le_bytes();
const POINTER_BYTES: u32 = 8;

pub struct Runtime {
    /// 0 for a kernel that is not OpenMP's.
    pub static_bytes: u32,
    /// The addresses at which the group has installed a pointer.
    tables: Vec<u32>,
}

impl Runtime {
    pub fn new(static_bytes: u32) -> Self {
        Self {
            static_bytes,
            tables: Vec::new(),
        }
    }

    pub fn start_group(&mut self) {
        self.tables.clear();
    }

    #[inline(always)]
    fn is_variable(&self, touch: &Touch) -> bool {
        touch.end <= self.static_bytes.into() && touch.has_one_address()
    }

    /// True for a load of the flag or of the table's address once it is there, which stands for an atomic one.
    #[inline(always)]
    pub fn polls(&self, access: &SharedAccess) -> bool {
        let (start, is_load) = (access.span.start, access.op.is_load());
        self.is_variable(&Touch::of_shared(access))
            && is_load
            && match access.op.bytes {
                POINTER_BYTES => self.tables.contains(&start),
                bytes => access.memory[start as usize..][..bytes as usize] == SET,
            }
    }

    /// True if the access sets the flag or installs the table, so that earlier reads do not race with it.
    pub fn publishes(&mut self, touch: &Touch) -> bool {
        let (start, lane) = (touch.start as u32, touch.active.trailing_zeros() as usize);
        match touch.op.transfer {
            _ if !self.is_variable(touch) => false,
            Transfer::Store { from } => touch.op.bytes == 4 && touch.register(from, lane) == 1,
            Transfer::Atomic { atomic, .. } if atomic.wide && atomic.serves_parts => {
                if !self.tables.contains(&start) {
                    self.tables.push(start);
                }
                true
            }
            _ => false,
        }
    }
}
