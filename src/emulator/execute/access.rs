//! Works out each lane's address, and hands the lanes to the memory space that it lies in.

use super::{Executed, Lanes, Spaces, global, private};
use crate::emulator::memory::{PRIVATE_APERTURE, SHARED_APERTURE};
use crate::emulator::op::{Access, Address, BufferAddress, Transfer};
use crate::emulator::wave::{ROW_LANES, Row, RowId, Wave, lanes, mask_beyond, mask_where, sgpr};
use crate::finding::Finding;

pub type Addresses = [u64; ROW_LANES];

const ZEROS: &Row = &Row([0; ROW_LANES]);

#[inline(always)]
fn plus(row: &Row, offset: u32) -> Row {
    let mut sums = *row;
    for sum in sums.iter_mut() {
        *sum = sum.wrapping_add(offset);
    }
    sums
}

#[inline(always)]
fn wide_plus(low: &Row, high: &Row, offset: u64) -> Addresses {
    let mut sums = [0; ROW_LANES];
    for lane in 0..ROW_LANES {
        sums[lane] = (u64::from(low[lane]) | u64::from(high[lane]) << 32).wrapping_add(offset);
    }
    sums
}

impl Lanes<'_> {
    #[inline(always)]
    fn row(&self, row: RowId) -> &Row {
        &self.half.rows[usize::from(row)]
    }

    #[inline(always)]
    fn row_or_zeros(&self, row: Option<RowId>) -> &Row {
        row.map_or(ZEROS, |row| self.row(row))
    }
}

#[inline(always)]
pub fn run(op: &Access, wave: &mut Wave, spaces: &mut Spaces) -> Executed {
    let (base, descriptor) = match op.address {
        Address::Private { base, .. } => (wave.read(base), [0; 2]),
        Address::GlobalFrom { base, .. } => (wave.pair(base), [0; 2]),
        Address::Buffer(buffer) => (
            wave.read(buffer.scalar_offset),
            [
                wave.pair(buffer.descriptor),
                wave.pair(buffer.descriptor + 2),
            ],
        ),
        _ => (0, [0; 2]),
    };
    let (size, offset) = (wave.size(), base.wrapping_add_signed(op.offset.into()));
    for (number, half) in wave.halves.iter_mut().enumerate() {
        let active = wave.sgprs[usize::from(sgpr::EXEC) + (number & 1)];
        if active == 0 {
            continue;
        }
        let lanes = &mut Lanes {
            half,
            active,
            wave: wave.index,
            first_thread: wave.index * size + number * ROW_LANES,
            pc: op.pc,
        };
        let addresses = match op.address {
            Address::Shared(row) => {
                let offsets = plus(lanes.row(row), offset as u32);
                spaces.shared.access(op, lanes, &offsets)?;
                continue;
            }
            Address::Private { lanes: row, .. } => {
                let offsets = plus(lanes.row_or_zeros(row), offset as u32);
                private::access(op, lanes, &offsets, spaces.private_bytes)?;
                continue;
            }
            Address::Global(row) => wide_plus(lanes.row(row), lanes.row(row + 1), offset),
            Address::GlobalFrom { lanes: row, .. } => wide_plus(lanes.row(row), ZEROS, offset),
            Address::Flat(row) => {
                let addresses = wide_plus(lanes.row(row), lanes.row(row + 1), offset);
                serve_apertures(op, lanes, &addresses, spaces)?;
                addresses
            }
            Address::Buffer(buffer) => {
                let descriptor = Descriptor::new(descriptor, buffer);
                let offsets = plus(lanes.row_or_zeros(buffer.offset), op.offset as u32);
                let start = descriptor.base + base;
                if descriptor.is_private {
                    // The stack pointer counts the bytes of the whole wave.
                    let offsets = plus(&offsets, start as u32 >> size.ilog2());
                    private::access(op, lanes, &offsets, spaces.private_bytes)?;
                } else {
                    let indices = *lanes.row_or_zeros(buffer.index);
                    let counts = [&mut wave.effects, &mut wave.global_reads];
                    descriptor.access(op, lanes, start, [&indices, &offsets], spaces, counts)?;
                }
                continue;
            }
        };
        if lanes.active != 0 {
            let counts = [&mut wave.effects, &mut wave.global_reads];
            global::access(op, lanes, &addresses, spaces, counts)?;
        }
    }
    Ok(())
}

/// Serves the lanes whose flat address is shared or private, and leaves the others active.
#[inline(always)]
fn serve_apertures(
    op: &Access,
    lanes: &mut Lanes,
    addresses: &Addresses,
    spaces: &mut Spaces,
) -> Executed {
    let (mut offsets, mut apertures) = (*ZEROS, *ZEROS);
    for lane in 0..ROW_LANES {
        offsets[lane] = addresses[lane] as u32;
        // An address just below an aperture is an underrun of it.
        apertures[lane] = (addresses[lane].wrapping_add(1 << 31) >> 32) as u32;
    }
    let active = lanes.active;
    let shared = active & mask_where(&apertures, |high| high == (SHARED_APERTURE >> 32) as u32);
    let private = active & mask_where(&apertures, |high| high == (PRIVATE_APERTURE >> 32) as u32);
    if shared != 0 {
        lanes.active = shared;
        spaces.shared.access(op, lanes, &offsets)?;
    }
    if private != 0 {
        lanes.active = private;
        private::access(op, lanes, &offsets, spaces.private_bytes)?;
    }
    lanes.active = active & !(shared | private);
    Ok(())
}

/// The four registers that describe a buffer.
struct Descriptor {
    base: u64,
    stride: u64,
    records: u64,
    range: Range,
    is_private: bool,
    /// Lanes are interleaved, or add their number to the index, outside private memory.
    is_exotic: bool,
}

/// What has to lie below the number of records. Other accesses read 0 and write nothing, which
/// compilers use to mask lanes, so they are no fault.
#[derive(Clone, Copy)]
enum Range {
    IndexAndOffsetInStride,
    Index,
    Nothing,
    Offset,
}

impl Descriptor {
    #[inline(always)]
    fn new([low, high]: [u64; 2], buffer: BufferAddress) -> Self {
        let stride = low >> 48 & 0x3fff;
        let (is_swizzled, adds_lane) = (low >> 63 != 0, high >> 55 & 1 != 0);
        let range = match (buffer.has_range_selector, high >> 60 & 3) {
            (true, 0) => Range::IndexAndOffsetInStride,
            (true, 1) => Range::Index,
            (true, 2) => Range::Nothing,
            (false, _) if stride != 0 && buffer.index.is_some() => Range::Index,
            _ => Range::Offset,
        };
        Self {
            base: low & ((1 << 48) - 1),
            stride,
            records: high & u64::from(u32::MAX),
            range,
            is_private: is_swizzled && adds_lane,
            is_exotic: is_swizzled || adds_lane,
        }
    }

    /// True if the bytes that end at `end` are in range.
    fn reaches(&self, index: u32, end: u64) -> bool {
        let index = u64::from(index);
        match self.range {
            Range::IndexAndOffsetInStride => index < self.records && end <= self.stride,
            Range::Index => index < self.records,
            Range::Nothing => self.records != 0,
            Range::Offset => index * self.stride + end <= self.records,
        }
    }

    fn access(
        &self,
        op: &Access,
        each: &mut Lanes,
        start: u64,
        [indices, offsets]: [&Row; 2],
        spaces: &mut Spaces,
        [effects, reads]: [&mut u64; 2],
    ) -> Executed {
        let active = each.active;
        if self.is_exotic {
            return Err(global::swizzled_buffer(each));
        }
        let reaching = |bytes: u32| {
            if matches!(self.range, Range::Offset) && self.stride == 0 {
                return active & !mask_beyond(offsets, bytes, self.records as u32);
            }
            let end = |lane: usize| u64::from(offsets[lane]) + u64::from(bytes);
            let reached = lanes(active).filter(|&lane| self.reaches(indices[lane], end(lane)));
            reached.fold(0, |mask, lane| mask | 1 << lane)
        };
        // Each word of a load or store is checked by itself, which matters only at the very end.
        let is_atomic = matches!(op.transfer, Transfer::Atomic { .. });
        let piece = if is_atomic || reaching(op.bytes.min(4)) == reaching(op.bytes) {
            op.bytes
        } else {
            4
        };
        for skipped in (0..op.bytes).step_by(piece as usize) {
            let word = (skipped / 4) as RowId;
            let (transfer, result) = match op.transfer {
                Transfer::Load { to, purpose } => (
                    Transfer::Load {
                        to: to + word,
                        purpose,
                    },
                    Some(to + word),
                ),
                Transfer::Store { from } => (Transfer::Store { from: from + word }, None),
                Transfer::Atomic { returns, .. } => (op.transfer, returns),
            };
            let addresses = std::array::from_fn(|lane| {
                let within = u64::from(indices[lane]) * self.stride + u64::from(offsets[lane]);
                start + within + u64::from(skipped)
            });
            each.active = reaching(skipped + piece);
            if each.active != 0 {
                let part = Access {
                    bytes: piece,
                    transfer,
                    ..*op
                };
                global::access(
                    &part,
                    each,
                    &addresses,
                    spaces,
                    [&mut *effects, &mut *reads],
                )?;
            }
            if let Some(result) = result {
                for row in &mut each.half.rows[result.into()..][..piece.div_ceil(4) as usize] {
                    row.blend(ZEROS, active & !each.active);
                }
            }
        }
        Ok(())
    }
}

/// The verb for an access in a message.
pub fn verb(transfer: Transfer) -> &'static str {
    match transfer {
        Transfer::Load { .. } => "read",
        Transfer::Store { .. } => "write",
        Transfer::Atomic { .. } => "atomic update",
    }
}

/// One lane of a word, or of a pair of words if `wide`.
#[inline(always)]
pub fn lane_value(rows: &[Row], row: RowId, wide: bool, lane: usize) -> u64 {
    let row = usize::from(row);
    u64::from(rows[row][lane])
        | if wide {
            u64::from(rows[row + 1][lane]) << 32
        } else {
            0
        }
}

/// Applies an atomic operation lane by lane. `update` replaces the value at a lane's address by
/// the given function of it, and gives back the old one.
#[inline(always)]
pub fn each_atomic(
    op: &Access,
    each: &mut Lanes,
    mut update: impl FnMut(usize, &dyn Fn(u64) -> u64) -> Result<u64, Box<Finding>>,
) -> Executed {
    let Transfer::Atomic {
        atomic,
        operands,
        returns,
    } = op.transfer
    else {
        return Ok(());
    };
    for lane in lanes(each.active) {
        let [a, b] = operands.map(|row| lane_value(&each.half.rows, row, atomic.wide, lane));
        let old = update(lane, &|old| (atomic.function)(old, a, b));
        let old = old.map_err(|finding| each.fault(lane, *finding))?;
        if let Some(row) = returns.map(usize::from) {
            each.half.rows[row][lane] = old as u32;
            if atomic.wide {
                each.half.rows[row + 1][lane] = (old >> 32) as u32;
            }
        }
    }
    Ok(())
}
