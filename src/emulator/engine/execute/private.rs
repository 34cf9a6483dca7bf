//! Accesses to private memory, whose words are interleaved by lane as in the hardware.

use super::active::Lanes;
use crate::emulator::engine::access::{Access, Transfer};
use crate::emulator::engine::checks::{Checks, PrivateAccess};
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::memory::{Move, Offsets, Window};
use crate::emulator::engine::row::{ROW_LANES, Row, lanes, row};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::wave::Half;
use crate::finding::{Finding, FindingKind};
use crate::text::counted;
use crate::vectors::Vectors;

const ROW_BYTES: u32 = size_of::<Row>() as u32;

#[inline(always)]
pub fn access<V: Vectors>(
    v: V,
    op: &Access,
    mut each: Lanes,
    offsets: Offsets,
    spaces: &mut Spaces,
) -> Executed {
    let allowed = spaces.private_bytes;
    if let Some(checks) = spaces.checks {
        announce(v, op, &each, (offsets, allowed), checks.as_mut());
    }
    // Spills, most variables and a loop's elements are whole words at one offset, which makes them whole rows.
    let own = each.row(offsets.row);
    let (leader, is_uniform) = match offsets.row {
        row::ZERO => (0, true),
        _ => {
            let leader = own[each.active.trailing_zeros() as usize % ROW_LANES];
            (leader, own.equal(v, leader) & each.active == each.active)
        }
    };
    let start = leader.wrapping_add(offsets.bias);
    let end = u64::from(start) + u64::from(op.bytes);
    if is_uniform
        && (start | op.bytes).is_multiple_of(4)
        && end <= allowed.into()
        && let Some(job) = op.moving(offsets)
    {
        let (Half { rows, private, .. }, active) = (&mut *each.half, each.active);
        reserve(private, end as usize / 4);
        for (row, word) in
            (usize::from(job.data)..).zip(&mut private[start as usize / 4..end as usize / 4])
        {
            match job.stores {
                true if active == u32::MAX => *word = rows[row],
                false if active == u32::MAX => rows[row] = *word,
                true => word.blend(v, &rows[row], active),
                false => rows[row].blend(v, word, active),
            }
        }
        return Ok(());
    }
    v.call(
        #[inline(always)]
        move || indexed(v, op, &mut each, offsets, allowed),
    )
}

/// Tells the checks of an access, if it is in bounds.
#[inline(always)]
fn announce<V: Vectors>(
    v: V,
    op: &Access,
    each: &Lanes,
    (offsets, allowed): (Offsets, u32),
    checks: &mut dyn Checks,
) {
    let (half, active) = (&*each.half, each.active);
    v.call(
        #[inline(always)]
        move || {
            let offsets = &offsets.resolve(&half.rows);
            let (lowest, highest) = offsets.extremes(v, active);
            if u64::from(highest) + u64::from(op.bytes) <= allowed.into() {
                checks.private_access(&PrivateAccess {
                    op,
                    half,
                    active,
                    offsets,
                    span: lowest..highest + op.bytes,
                });
            }
        },
    )
}

#[inline(always)]
fn indexed<V: Vectors>(
    v: V,
    op: &Access,
    each: &mut Lanes,
    offsets: Offsets,
    allowed: u32,
) -> Executed {
    let resolved = offsets.resolve(&each.half.rows);
    // The rows that exist may reach a little further than a lane may.
    let reserved = allowed.min(4 * each.half.private.len() as u32);
    let is_reserved = each.active & resolved.beyond(v, op.bytes, reserved) == 0;
    if !is_reserved
        && let Some(lane) = lanes(each.active & resolved.beyond(v, op.bytes, allowed)).next()
    {
        return Err(each.fault(op, lane, out_of_bounds(op, resolved[lane], allowed)));
    }
    let bytes = op.bytes.min(4);
    let is_aligned = each.active & resolved.misaligned(v, bytes) == 0;
    let Some(job) = op.moving(offsets).filter(|_| is_aligned) else {
        return lane_by_lane(op, each, &resolved);
    };
    let Half { rows, private, .. } = &mut *each.half;
    if !is_reserved {
        reserve(
            private,
            (resolved.extremes(v, each.active).1 + op.bytes).div_ceil(4) as usize,
        );
    }
    let interleaved = &mut rows[usize::from(row::SCRATCH)];
    for lane in 0..ROW_LANES {
        interleaved[lane] =
            (resolved[lane] / 4).wrapping_mul(ROW_BYTES) | (4 * lane as u32) | (resolved[lane] % 4);
    }
    for word in 0..op.bytes.div_ceil(4) {
        let offsets = Offsets {
            row: row::SCRATCH,
            bias: word * ROW_BYTES,
        };
        let unserved = Window::of_rows(private).transfer_apart(
            v,
            Move {
                offsets,
                data: job.data + word as u16,
                bytes,
                ..job
            },
            each.active,
            rows,
        );
        debug_assert_eq!(unserved, 0);
    }
    Ok(())
}

#[inline(always)]
fn reserve(private: &mut Vec<Row>, words: usize) {
    if private.len() < words {
        private.resize(words, Row::UNWRITTEN);
    }
}

/// Up to a word at any offset, in the two rows that it may straddle.
struct Unaligned<'a> {
    rows: &'a mut [Row],
    lane: usize,
    shift: u32,
    mask: u64,
}

impl<'a> Unaligned<'a> {
    #[inline(always)]
    fn new(private: &'a mut Vec<Row>, lane: usize, offset: u32, bytes: u32) -> Self {
        let (word, shift) = (offset as usize / 4, offset % 4 * 8);
        reserve(private, word + 2);
        Self {
            rows: &mut private[word..word + 2],
            lane,
            shift,
            mask: u64::MAX >> (64 - 8 * bytes.min(4)) << shift,
        }
    }

    #[inline(always)]
    fn both(&self) -> u64 {
        u64::from(self.rows[0][self.lane]) | u64::from(self.rows[1][self.lane]) << 32
    }

    #[inline(always)]
    fn get(&self) -> u32 {
        ((self.both() & self.mask) >> self.shift) as u32
    }

    #[inline(always)]
    fn set(&mut self, value: u32) {
        let both = self.both() & !self.mask | u64::from(value) << self.shift & self.mask;
        (self.rows[0][self.lane], self.rows[1][self.lane]) = (both as u32, (both >> 32) as u32);
    }
}

#[inline(never)]
fn lane_by_lane(op: &Access, each: &mut Lanes, offsets: &Row) -> Executed {
    let words = op.bytes.div_ceil(4);
    let (data, stores) = match op.transfer {
        Transfer::Load { to, .. } => (to, false),
        Transfer::Store { from } => (from, true),
        Transfer::Atomic { .. } => return atomic(op, each, offsets),
    };
    let Half { rows, private, .. } = &mut *each.half;
    for (word, row) in (0..words).zip(usize::from(data)..) {
        let row = &mut rows[row];
        for lane in lanes(each.active) {
            let mut place = Unaligned::new(private, lane, offsets[lane] + 4 * word, op.bytes);
            if stores {
                place.set(row[lane]);
            } else {
                row[lane] = place.get();
            }
        }
    }
    Ok(())
}

fn atomic(op: &Access, each: &mut Lanes, offsets: &Row) -> Executed {
    let mut private = std::mem::take(&mut each.half.private);
    let outcome = each.each_atomic(op, |lane, function| {
        let places = || (0..op.bytes.div_ceil(4)).map(|word| (offsets[lane] + 4 * word, 32 * word));
        let old = places().fold(0, |old, (offset, shift)| {
            old | u64::from(Unaligned::new(&mut private, lane, offset, op.bytes).get()) << shift
        });
        for (offset, shift) in places() {
            Unaligned::new(&mut private, lane, offset, op.bytes)
                .set((function(old) >> shift) as u32);
        }
        Ok(old)
    });
    each.half.private = private;
    outcome
}

#[cold]
fn out_of_bounds(op: &Access, offset: u32, allowed: u32) -> Finding {
    let message = format!(
        "a private {} of {} at address {} is out of bounds: each thread has {}; the cause is an \
         overrun of a local array, or calls too deep for --stack",
        op.transfer.verb(),
        counted(op.bytes, "byte"),
        offset as i32,
        counted(allowed, "byte"),
    );
    let mut finding = Finding::new(FindingKind::PrivateOutOfBounds, message);
    finding.address = Some(offset.into());
    let details = [("bytes", op.bytes), ("allowed", allowed)];
    finding
        .details
        .extend(details.map(|(key, value)| (key.to_owned(), value.into())));
    finding
}
