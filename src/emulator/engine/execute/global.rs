//! Accesses to global memory.

use super::active::{Lanes, each_unserved, update_half};
use crate::emulator::engine::access::{Access, Addresses, Transfer};
use crate::emulator::engine::checks::{GlobalAccess, GlobalBatch};
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::memory::{Batch, Move, Offsets, View};
use crate::emulator::engine::row::{Extremes, ROW_LANES, lanes, row};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::wave::Scalar;
use crate::vectors::Vectors;

/// What the lanes' lower words count from, given the words of their wave's base and the upper word that they share.
#[inline(always)]
fn origin(addresses: Addresses, [low, high]: [u32; 2], upper: u32) -> u64 {
    (addresses.base).wrapping_add(u64::from(low) | u64::from(high.wrapping_add(upper)) << 32)
}

/// A load or a store by some halves of a convoy. Each wave adds its `base` to the addresses.
#[inline(always)]
pub fn transfer<V: Vectors>(
    v: V,
    op: &Access,
    (job, halves): (Move, u32),
    (base, addresses): (Scalar, Addresses),
    convoy: &mut Convoy,
    spaces: &mut Spaces,
) -> Executed {
    let (columns, mut unserved, mut left) = (convoy.columns(), [0; 32], 0);
    let [low, high] = [
        columns.rows.register(addresses.low),
        columns.rows.register(addresses.high),
    ];
    let mut waiting = columns.active & halves;
    // The halves nearly always use one buffer, and lie within 4 GiB of one another. Then one turn does.
    while let Some(first) = columns.rows.columns(waiting).next() {
        count(job.stores, spaces);
        let leader = columns.lanes[first.number()].trailing_zeros() as usize % ROW_LANES;
        let (words, upper) = (
            base.words(|register| columns.word(register, first)),
            columns.rows.get(high, first)[leader],
        );
        let start = origin(addresses, words, upper);
        let (window, bias) = spaces
            .global
            .window(start, columns.rows.get(low, first)[leader]);
        let alike = match base.register() {
            Some(_) => columns.those(waiting, |column| {
                base.words(|register| columns.word(register, column)) == words
            }),
            None => columns.those(
                waiting,
                #[inline(always)]
                |column| {
                    columns.lanes[column.number()] & !columns.rows.get(high, column).equal(v, upper)
                        == 0
                },
            ),
        };
        let job = Move {
            offsets: Offsets {
                row: addresses.low,
                bias,
            },
            ..job
        };
        let batch = Batch {
            columns: alike,
            active: columns.lanes,
            unserved: &mut unserved,
        };
        left |= window.transfer_batch(v, job, batch, columns.rows);
        if alike >> first.number() & 1 == 0 {
            unserved[first.number()] = columns.lanes[first.number()];
            left |= 1 << first.number();
        }
        waiting &= !(alike | left);
    }
    each_unserved(
        v,
        convoy,
        (left, &unserved),
        #[inline(always)]
        move |each| {
            let addresses = addresses.plus(each.unit.read(base));
            serve(v, op, each, addresses, spaces)
        },
    )
}

/// Tells the checks of a convoy's ordinary load at once, and says whether that is enough for them.
#[inline(always)]
pub fn settle<V: Vectors>(
    v: V,
    op: &Access,
    (base, addresses): (Scalar, Addresses),
    convoy: &mut Convoy,
    spaces: &mut Spaces,
) -> bool {
    let columns = convoy.columns();
    let (halves, low, high) = (
        columns.active,
        columns.rows.register(addresses.low),
        columns.rows.register(addresses.high),
    );
    let Some(first) = columns.rows.columns(halves).next() else {
        return true;
    };
    let leader = columns.lanes[first.number() % 32].trailing_zeros() as usize % ROW_LANES;
    let words_of = |column| base.words(|register| columns.word(register, column));
    let (words, upper) = (words_of(first), columns.rows.get(high, first)[leader]);
    let (mut extremes, mut strays) = (Extremes::new(v), 0);
    for column in columns.rows.columns(halves) {
        let active = columns.lanes[column.number() % 32];
        strays |= match base.register() {
            Some(_) => u32::from(words_of(column) != words),
            None => active & !columns.rows.get(high, column).equal(v, upper),
        };
        extremes.add(columns.rows.get(low, column), active);
    }
    let (lowest, highest) = extremes.finish();
    let start = origin(addresses, words, upper).wrapping_add(lowest.into());
    let batch = GlobalBatch {
        members: convoy.waves.waves_of(halves),
        span: start..start.saturating_add(u64::from(highest - lowest) + u64::from(op.bytes)),
        memory: spaces.global.memory(),
    };
    strays == 0 && (spaces.checks.as_mut()).is_some_and(|checks| checks.settles_global(&batch))
}

#[inline(always)]
pub fn access<V: Vectors>(
    v: V,
    op: &Access,
    each: Lanes,
    addresses: Addresses,
    spaces: &mut Spaces,
) -> Executed {
    announce(v, op, &each, addresses, spaces);
    serve(v, op, each, addresses, spaces)
}

/// Reports the access to the checks, and counts it in the group's activity.
#[inline(always)]
pub fn announce<V: Vectors>(
    v: V,
    op: &Access,
    each: &Lanes,
    addresses: Addresses,
    spaces: &mut Spaces,
) {
    if let Some(checks) = spaces.checks {
        let high = each.row(addresses.high);
        let upper = high[each.active.trailing_zeros() as usize % ROW_LANES];
        let run = each.row(addresses.low).run(v, each.active, op.bytes);
        let base = addresses.base.wrapping_add(u64::from(upper) << 32);
        let address = |offset: u32| base.wrapping_add(offset.into());
        checks.global_access(&GlobalAccess {
            run: (run.filter(|_| each.active & !high.equal(v, upper) == 0))
                .map(|run| address(run.start)..address(run.end)),
            op,
            half: each.half,
            active: each.active,
            exec: each.exec(),
            memory: spaces.global.memory(),
            addresses,
        });
    }
    count(matches!(op.transfer, Transfer::Store { .. }), spaces);
}

#[inline(always)]
fn count(stores: bool, spaces: &mut Spaces) {
    spaces.activity.effects += u64::from(stores);
    spaces.activity.global_reads += u64::from(!stores);
}

#[inline(always)]
fn serve<V: Vectors>(
    v: V,
    op: &Access,
    mut each: Lanes,
    addresses: Addresses,
    spaces: &mut Spaces,
) -> Executed {
    v.call(
        #[inline(always)]
        move || {
            // The lanes are nearly always all in the buffer of the first, and within 4 GiB of one another.
            let (high, leader) = (
                each.row(addresses.high),
                each.active.trailing_zeros() as usize % ROW_LANES,
            );
            let near = each.active & high.equal(v, high[leader]);
            let base = addresses.base.wrapping_add(u64::from(high[leader]) << 32);
            let (window, bias) = spaces.global.window(base, each.row(addresses.low)[leader]);
            let Some(job) = op.moving(Offsets {
                row: addresses.low,
                bias,
            }) else {
                return atomic(op, &mut each, addresses, spaces);
            };
            let unserved = window.transfer(v, job, near, &mut each.half.rows) | each.active & !near;
            each.only(unserved).map_or(Ok(()), |mut each| {
                lane_by_lane(op, &mut each, addresses, spaces.global)
            })
        },
    )
}

#[inline(never)]
fn lane_by_lane(op: &Access, each: &mut Lanes, addresses: Addresses, view: &mut View) -> Executed {
    let bytes = op.bytes as usize;
    for lane in lanes(each.active) {
        let rows = &mut each.half.rows;
        let address = addresses.of(rows, lane);
        let mapping = view.mapping(address);
        let served = match op.transfer {
            Transfer::Load { to, .. } => {
                let tail = || {
                    mapping
                        .update_tail(address, |word| word)
                        .filter(|_| op.may_overhang(address))
                };
                let words = mapping
                    .load(address, bytes)
                    .or_else(|| Some([tail()?.0 as u32; 4]));
                words.map(|words| {
                    for (row, &word) in (usize::from(to)..).zip(&words[..bytes.div_ceil(4)]) {
                        rows[row][lane] = word;
                    }
                })
            }
            Transfer::Store { from } => {
                let word = |word: usize| rows[usize::from(from) + word.min((bytes - 1) / 4)][lane];
                mapping.store(address, bytes, std::array::from_fn(word))
            }
            Transfer::Atomic { .. } => None,
        };
        if served.is_none() {
            return Err(each.fault(
                op,
                lane,
                view.explain(op.transfer.verb(), address, op.bytes),
            ));
        }
    }
    Ok(())
}

#[inline(never)]
fn atomic(op: &Access, each: &mut Lanes, addresses: Addresses, spaces: &mut Spaces) -> Executed {
    let Transfer::Atomic {
        atomic,
        operands,
        returns,
    } = op.transfer
    else {
        return Ok(());
    };
    let wide = addresses.of_all(&each.half.rows);
    let (view, effects) = (&mut *spaces.global, &mut spaces.activity.effects);
    if op.bytes == 4 {
        let mapping = view.mapping(wide[each.active.trailing_zeros() as usize % ROW_LANES]);
        let (mut old, operands) = (
            *each.row(returns.unwrap_or(row::ZERO)),
            operands.map(|row| each.row(row)),
        );
        let (unserved, changed) =
            atomic
                .function
                .apply_in_mapping(mapping, &wide, each.active, operands, &mut old);
        if let Some(row) = returns {
            each.half.rows[usize::from(row)] = old;
        }
        *effects += u64::from(changed);
        each.active = unserved;
    }
    each.each_atomic(op, |lane, function| {
        let (address, mapping) = (wide[lane], view.mapping(wide[lane]));
        if op.bytes == 2 {
            let is_inside = mapping.contains(address + 1) && mapping.is_writable();
            let old = update_half(address, function, |word, function| {
                let whole = mapping.update(word, false, function);
                let (old, changed) = whole.or_else(|| mapping.update_tail(word, function))?;
                *effects += u64::from(changed);
                Some(old)
            });
            let old = old.filter(|_| is_inside);
            return old.ok_or_else(|| view.explain(op.transfer.verb(), address, 2).into());
        }
        let mut updated = mapping.update(address, atomic.wide, function);
        if updated.is_none() && mapping.is_writable() && op.may_overhang(address) {
            updated = mapping.update_tail(address, function);
        }
        let (old, changed) =
            updated.ok_or_else(|| view.explain(op.transfer.verb(), address, op.bytes))?;
        *effects += u64::from(changed);
        Ok(old)
    })
}
