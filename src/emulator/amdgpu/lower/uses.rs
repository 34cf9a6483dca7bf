//! Notes the registers that an instruction reads and writes, as its ops are made.

use crate::emulator::engine::instruction::{File, Index, Role, Use};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::sgpr;

impl Use {
    pub(super) fn indexed(self, index: Option<Index>) -> Self {
        Self { index, ..self }
    }

    /// False for constants and temporaries, which a program cannot name.
    fn is_architectural(&self) -> bool {
        let first = self.registers.start;
        !self.registers.is_empty()
            && match self.file {
                File::Vector => first >= row::VGPR0,
                _ => first <= sgpr::SCC.into(),
            }
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        self.is_vector() == other.is_vector()
            && self.index == other.index
            && self.registers.start <= other.registers.start
            && self.registers.end >= other.registers.end
            && other.bits & !self.bits == 0
    }
}

#[derive(Default)]
pub struct Uses {
    pub reads: Vec<Use>,
    pub writes: Vec<Use>,
}

impl Uses {
    pub fn read(&mut self, read: Use) {
        // A later op may read what an earlier op of the same instruction wrote.
        if read.is_architectural() && !self.writes.iter().any(|write| write.covers(&read)) {
            self.reads.push(read);
        }
    }

    pub fn write(&mut self, write: Use) {
        if write.is_architectural() && !self.writes.contains(&write) {
            self.writes.push(write);
        }
    }

    /// Writes the bits of the rows that have not been read as [kept](Role::Kept).
    pub fn write_rows(&mut self, first: RowId, count: u16) {
        let write = Use::rows(first, count);
        let kept = self.reads.iter().rfind(|read| {
            read.role == Role::Kept && read.bits != u32::MAX && read.registers == write.registers
        });
        let bits = !kept.map_or(0, |kept| kept.bits);
        self.write(Use { bits, ..write });
    }

    /// The reads since there were `mark` of them.
    pub fn since(&mut self, mark: usize) -> impl Iterator<Item = &mut Use> {
        self.reads[mark..].iter_mut()
    }

    /// The reads, each once.
    pub fn distinct_reads(&self) -> Vec<Use> {
        let mut distinct = Vec::new();
        for read in &self.reads {
            if !distinct.contains(read) {
                distinct.push(read.clone());
            }
        }
        distinct
    }
}

#[cfg(test)]
mod tests;
