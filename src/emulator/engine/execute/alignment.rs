//! For an instruction set in which a misaligned access faults.

use crate::emulator::engine::access::Address;
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::incident::{Executed, Incident};
use crate::emulator::engine::op::Action;
use crate::emulator::engine::registers::Rows;
use crate::emulator::engine::row::{ROW_LANES, RowId, row};
use crate::emulator::engine::spaces::Spaces;
use crate::finding::{Finding, FindingKind};
use crate::text::counted;
use crate::vectors::Vectors;

/// Comes before an access whose address has no part in a scalar register.
pub struct Aligned {
    pub address: Address,
    pub offset: i64,
    /// A power of two.
    pub bytes: u32,
    pub verb: &'static str,
    pub pc: u64,
}

/// The row with the lower word of each lane's address.
pub fn low_row(address: Address) -> RowId {
    match address {
        Address::Private { lanes, .. } => lanes.unwrap_or(row::ZERO),
        Address::GlobalFrom { lanes, .. } => lanes,
        Address::Shared(row)
        | Address::Cluster(row)
        | Address::Global(row)
        | Address::Flat(row) => row,
    }
}

impl Action for Aligned {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        let columns = convoy.columns();
        let register = columns.rows.register(low_row(self.address));
        for column in columns.rows.columns(columns.active) {
            let addresses = columns.rows.get(register, column).plus(self.offset as u32);
            let wrong = addresses.misaligned(v, self.bytes) & columns.lanes[column.number() % 32];
            if wrong != 0 {
                let (half, lane) = (column.number(), wrong.trailing_zeros() as usize);
                let finding = self.finding(&convoy.waves.halves()[half].rows, lane, spaces);
                return Err(Incident::new(finding, half * ROW_LANES + lane, self.pc));
            }
        }
        Ok(())
    }
}

impl Aligned {
    #[cold]
    fn finding(&self, rows: &Rows, lane: usize, spaces: &Spaces) -> Finding {
        let word = |more: usize| u64::from(rows[usize::from(low_row(self.address)) + more][lane]);
        let (space, address) = match self.address {
            Address::Shared(_) | Address::Cluster(_) => ("shared-memory", None),
            Address::Private { .. } => ("private", None),
            Address::GlobalFrom { .. } => ("global", Some(word(0))),
            Address::Global(_) => ("global", Some(word(1) << 32 | word(0))),
            Address::Flat(_) => ("generic", Some(word(1) << 32 | word(0))),
        };
        let whole = address.map(|address| address.wrapping_add_signed(self.offset));
        let address = whole.unwrap_or((word(0) as u32).wrapping_add(self.offset as u32).into());
        let buffer = whole.and_then(|address| spaces.global.memory().nearest(address));
        let offset = (buffer.as_ref()).map(|it| address.wrapping_sub(it.address) as i64);
        let place = match buffer.as_ref().zip(offset) {
            Some((buffer, offset)) => format!("offset {offset} in `{}`", buffer.label),
            None if whole.is_some() => format!("address {address:#x}"),
            None => format!("address {address}"),
        };
        let (verb, bytes) = (self.verb, self.bytes);
        let message = format!(
            "a {space} {verb} of {} at {place} is misaligned: its address must be a multiple of {bytes}",
            counted(bytes, "byte")
        );
        let mut finding = Finding::new(FindingKind::MisalignedAccess, message);
        finding.address = Some(address);
        (finding.with_detail("bytes", bytes))
            .with_detail("buffer", buffer.map(|buffer| buffer.label))
            .with_detail("offset", offset)
    }
}
