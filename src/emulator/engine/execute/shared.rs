//! Accesses to shared memory.

use super::active::{Lanes, each_half_among, each_unserved};
use crate::emulator::engine::access::{Access, Purpose, Transfer};
use crate::emulator::engine::checks::{SharedAccess, SharedBatch};
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::memory::{Batch, Move, Offsets, SharedMemory, Window};
use crate::emulator::engine::registers::{Column, Rows};
use crate::emulator::engine::row::{Extremes, Row, lanes};
use crate::emulator::engine::spaces::Spaces;
use crate::finding::{Finding, FindingKind};
use crate::text::counted;
use crate::vectors::Vectors;

/// A load or a store by some halves of a convoy.
#[inline(always)]
pub fn transfer<V: Vectors>(
    v: V,
    op: &Access,
    (job, halves): (Move, u32),
    convoy: &mut Convoy,
    spaces: &mut Spaces,
) -> Executed {
    let (columns, mut unserved) = (convoy.columns(), [0; 32]);
    let batch = Batch {
        columns: columns.active & halves,
        active: columns.lanes,
        unserved: &mut unserved,
    };
    let left = (spaces.shared.window()).transfer_batch(v, job, batch, columns.rows);
    each_unserved(
        v,
        convoy,
        (left, &unserved),
        #[inline(always)]
        move |each| serve(v, op, each, job.offsets, spaces),
    )
}

/// Tells the checks of a convoy's ordinary access at once, and says whether that is enough for them.
#[inline(always)]
pub fn settle<V: Vectors>(
    v: V,
    op: &Access,
    offsets: Offsets,
    convoy: &mut Convoy,
    spaces: &mut Spaces,
) -> bool {
    let columns = convoy.columns();
    let (halves, register) = (columns.active, columns.rows.register(offsets.row));
    let (mut starts, mut end, mut are_runs) = ([0; 32], 0, true);
    for column in columns.rows.columns(halves) {
        let (own, active) = (
            columns.rows.get(register, column),
            columns.lanes[column.number() % 32],
        );
        let run = own.run(v, active, op.bytes);
        match run.map(|run| (run.start.wrapping_add(offsets.bias), run.end - run.start)) {
            Some((start, bytes)) if u64::from(start) >= end => {
                (starts[column.number() % 32], end) = (start, u64::from(start) + u64::from(bytes))
            }
            _ => {
                are_runs = false;
                break;
            }
        }
    }
    let mut start = starts[halves.trailing_zeros() as usize % 32];
    if !are_runs {
        // Lanes that store may collide, and so may those that load in order to.
        if let Transfer::Store { .. }
        | Transfer::Load {
            purpose: Purpose::Sum { .. },
            ..
        } = op.transfer
        {
            return false;
        }
        let mut extremes = Extremes::new(v);
        for column in columns.rows.columns(halves) {
            let own = columns.rows.get(register, column).plus(offsets.bias);
            extremes.add(&own, columns.lanes[column.number() % 32]);
        }
        let (lowest, highest) = extremes.finish();
        (start, end) = (lowest, u64::from(highest) + u64::from(op.bytes));
    }
    let batch = SharedBatch {
        op,
        halves,
        waves: convoy.waves,
        offsets,
        span: start..end as u32,
        starts: are_runs.then_some(&starts),
    };
    halves != 0
        && end <= spaces.shared.allowed.into()
        && (spaces.checks.as_mut()).is_some_and(|checks| checks.settles_shared(&batch))
}

/// An atomic operation on one word, by a whole convoy.
#[inline(always)]
pub fn update<V: Vectors>(
    v: V,
    op: &Access,
    offsets: Offsets,
    convoy: &mut Convoy,
    spaces: &mut Spaces,
) -> Executed {
    let columns = convoy.columns();
    let (active, mut left) = (*columns.lanes, columns.active);
    let register = columns.rows.register(offsets.row);
    for column in columns.rows.columns(left) {
        let (indices, active) = (
            word_indices(columns.rows.get(register, column).plus(offsets.bias)),
            active[column.number()],
        );
        if active & indices.beyond(v, 1, spaces.shared.allowed / 4) != 0 {
            break;
        }
        update_words(
            v,
            op,
            (columns.rows, column),
            active,
            &indices,
            &mut spaces.shared.bytes,
        );
        left ^= 1 << column.number();
    }
    each_half_among(
        convoy,
        left,
        #[inline(always)]
        |each| serve(v, op, each, offsets, spaces),
    )
}

/// Rotating makes the index of a misaligned offset huge.
#[inline(always)]
fn word_indices(mut offsets: Row) -> Row {
    for offset in offsets.iter_mut() {
        *offset = offset.rotate_right(2);
    }
    offsets
}

#[inline(always)]
fn update_words<V: Vectors>(
    v: V,
    op: &Access,
    (rows, column): (&mut Rows, Column),
    active: u32,
    indices: &Row,
    memory: &mut [u8],
) {
    let Transfer::Atomic {
        atomic,
        operands: [a, b],
        returns,
    } = op.transfer
    else {
        return;
    };
    let mut old = Row::default();
    let operands = [
        rows.get(rows.register(a), column),
        rows.get(rows.register(b), column),
    ];
    atomic.function.apply_to_words(
        memory.as_chunks_mut().0,
        indices,
        active,
        operands,
        returns.and(Some(&mut old)),
    );
    if let Some(row) = returns {
        rows.get_mut(rows.register(row), column)
            .blend(v, &old, active);
    }
}

#[inline(always)]
pub fn access<V: Vectors>(
    v: V,
    op: &Access,
    each: Lanes,
    offsets: Offsets,
    spaces: &mut Spaces,
) -> Executed {
    if spaces.checks.is_some() {
        v.call(
            #[inline(always)]
            || announce(v, op, &each, offsets, spaces),
        )?;
    }
    serve(v, op, each, offsets, spaces)
}

/// Tells the checks of an access, if it is in bounds.
#[inline(always)]
pub fn announce<V: Vectors>(
    v: V,
    op: &Access,
    each: &Lanes,
    offsets: Offsets,
    spaces: &mut Spaces,
) -> Executed {
    let offsets = &offsets.resolve(&each.half.rows);
    let run = offsets.run(v, each.active, op.bytes);
    let (lowest, highest) = match &run {
        Some(run) => (run.start, run.end - op.bytes),
        None => offsets.extremes(v, each.active),
    };
    if u64::from(highest) + u64::from(op.bytes) > spaces.shared.allowed.into() {
        check_bounds(v, op, each, offsets, spaces.shared)?;
    }
    if let Some(checks) = spaces.checks {
        let (span, memory) = (lowest..highest + op.bytes, &spaces.shared.bytes);
        checks.shared_access(&SharedAccess {
            op,
            half: each.half,
            active: each.active,
            exec: each.exec(),
            offsets,
            span,
            is_run: run.is_some(),
            memory,
        });
    }
    Ok(())
}

#[inline(always)]
fn check_bounds<V: Vectors>(
    v: V,
    op: &Access,
    each: &Lanes,
    offsets: &Row,
    shared: &SharedMemory,
) -> Executed {
    let is_excused = |offset: u32| offset < shared.allowed && op.may_overhang(offset.into());
    let mut beyond = lanes(each.active & offsets.beyond(v, op.bytes, shared.allowed));
    beyond
        .find(|&lane| !is_excused(offsets[lane]))
        .map_or(Ok(()), |lane| {
            Err(each.fault(op, lane, out_of_bounds(shared, op, offsets[lane])))
        })
}

#[inline(always)]
pub fn serve<V: Vectors>(
    v: V,
    op: &Access,
    mut each: Lanes,
    offsets: Offsets,
    spaces: &mut Spaces,
) -> Executed {
    if let Some(job) = op.moving(offsets) {
        each.active = spaces
            .shared
            .window()
            .transfer(v, job, each.active, &mut each.half.rows);
    }
    if each.active == 0 {
        return Ok(());
    }
    v.call(
        #[inline(always)]
        move || {
            let (shared, resolved) = (&mut *spaces.shared, offsets.resolve(&each.half.rows));
            check_bounds(v, op, &each, &resolved, shared)?;
            if let Some(job) = op.moving(offsets) {
                // The padding takes the loads that overhang.
                let unserved = Window::of_bytes(&mut shared.bytes).transfer(
                    v,
                    job,
                    each.active,
                    &mut each.half.rows,
                );
                debug_assert_eq!(unserved, 0);
                return Ok(());
            }
            if let Some(lane) = lanes(each.active & resolved.misaligned(v, op.bytes)).next() {
                let message = format!(
                    "a shared-memory atomic update of {} bytes at address {} is misaligned",
                    op.bytes, resolved[lane]
                );
                return Err(each.fault(op, lane, Finding::new(FindingKind::DeviceFault, message)));
            }
            atomic(v, op, &mut each, &resolved, &mut shared.bytes)
        },
    )
}

#[inline(always)]
fn atomic<V: Vectors>(
    v: V,
    op: &Access,
    each: &mut Lanes,
    offsets: &Row,
    memory: &mut [u8],
) -> Executed {
    if op.bytes == 4 {
        update_words(
            v,
            op,
            (&mut each.half.rows, Column::FIRST),
            each.active,
            &word_indices(*offsets),
            memory,
        );
        return Ok(());
    }
    each.each_atomic(op, |lane, function| {
        let (place, mut old) = (
            &mut memory[offsets[lane] as usize..][..op.bytes as usize],
            [0; 8],
        );
        old[..place.len()].copy_from_slice(place);
        let old = u64::from_le_bytes(old);
        place.copy_from_slice(&function(old).to_le_bytes()[..place.len()]);
        Ok(old)
    })
}

#[cold]
fn out_of_bounds(shared: &SharedMemory, op: &Access, offset: u32) -> Finding {
    let (allowed, fixed) = (shared.allowed, shared.static_bytes);
    let message = format!(
        "a shared-memory {} of {} at address {} is out of bounds: the group has {} \
             ({fixed} static + {} dynamic)",
        op.transfer.verb(),
        counted(op.bytes, "byte"),
        offset as i32,
        counted(allowed, "byte"),
        allowed - fixed,
    );
    let mut finding = Finding::new(FindingKind::SharedOutOfBounds, message);
    finding.address = Some(offset.into());
    let details = [
        ("bytes", op.bytes),
        ("allowed", allowed),
        ("static_shared", fixed),
        ("dyn_shared", allowed - fixed),
    ];
    finding
        .details
        .extend(details.map(|(key, value)| (key.to_owned(), value.into())));
    finding
}
