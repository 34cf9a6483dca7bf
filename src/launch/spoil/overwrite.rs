//! Overwrites what a recording left unchanged, and sees what the launches then make of it.

use crate::backends::{Device, Region};
use crate::data::parallel::{in_order, pieces};
use crate::data::{Changes, Frames, Packer, Unit};
use crate::launch::bind::buffer::Buffer;
use crate::launch::blob::POINTER_BYTES;
use crate::launch::execute::instance::Instance;
use crate::launch::execute::transfer;
use crate::launch::plan::Plan;
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// Bytes without a type count as unchanged only in runs of this many. An updated number often keeps some of its bytes.
const RAW_BYTES: usize = 4;

/// Marks repeat, so that they pack well. With a prime period, a copy of some is unlikely to land on the same ones.
const MARK_PERIOD: u64 = 251;

/// Most stretches of this length are all results or all not, which spares looking at each element.
const RUN_BYTES: usize = 4096;

/// So many numbers below zero are not lowered, since a kernel may take one such as -1 for "none".
const SENTINELS: u64 = 128;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Fill {
    Zeros,
    /// Bytes from 0x40 to 0x43, each unlike the one that it replaces. They make an ordinary number in any float type.
    Marks,
    /// Each number's bits a little nearer to zero. An index or a count stays in range, so the kernel runs much as it did.
    Lowered,
    /// The same, and zeros are raised to at most 3.
    Nudged,
}

impl Fill {
    /// Whether inputs survive it well enough for the kernel to write where it did.
    pub fn is_slight(self) -> bool {
        matches!(self, Self::Lowered | Self::Nudged)
    }

    /// The fill that can show the results which are zero, if this one cannot.
    pub fn for_zeros(self) -> Option<Self> {
        match self {
            Self::Zeros => Some(Self::Marks),
            Self::Lowered => Some(Self::Nudged),
            Self::Marks | Self::Nudged => None,
        }
    }

    fn overwrite(self, buffer: &Buffer, address: u64, bytes: &mut [u8]) {
        let raises = |index: u64| match self {
            // A zero without a type may be the upper half of an index, which would then lie far out of range.
            Self::Nudged if buffer.is_raw() => index.is_multiple_of(2),
            Self::Nudged => true,
            _ => false,
        };
        match (self, unit_of(buffer)) {
            (Self::Zeros, _) => bytes.fill(0),
            (Self::Marks, _) => mark(address, bytes),
            (_, 1) => nudge::<1>(address, bytes, raises),
            (_, 2) => nudge::<2>(address, bytes, raises),
            (_, 4) => nudge::<4>(address, bytes, raises),
            _ => nudge::<8>(address, bytes, raises),
        }
    }
}

fn unit_of(buffer: &Buffer) -> usize {
    match buffer.is_raw() {
        true => RAW_BYTES,
        false => buffer.array.element.size(),
    }
}

fn mark(address: u64, bytes: &mut [u8]) {
    let marks = (0..MARK_PERIOD).map(|index| 0x40 | (index * index % MARK_PERIOD % 4) as u8);
    let mut marks = Vec::from_iter(marks);
    marks.rotate_left((address % MARK_PERIOD) as usize);
    for period in bytes.chunks_mut(marks.len()) {
        for (byte, &mark) in period.iter_mut().zip(&marks) {
            *byte = mark ^ u8::from(*byte == mark);
        }
    }
}

/// The step varies with the address, so that a result which is a copy of an input does not move as that does.
fn nudge<const BYTES: usize>(address: u64, bytes: &mut [u8], raises: impl Fn(u64) -> bool) {
    let minus_one = u64::MAX >> (64 - 8 * BYTES);
    for (index, number) in (address / BYTES as u64..).zip(bytes.as_chunks_mut::<BYTES>().0) {
        let mut word = [0; 8];
        word[..BYTES].copy_from_slice(number);
        let step = index % MARK_PERIOD;
        let nudged = match u64::from_le_bytes(word) {
            0 => u64::from(raises(index)) * (1 + step % 3),
            value if minus_one - value < SENTINELS => value,
            value if step < value => value - 1 - step,
            value => value - 1 - step % value,
        };
        number.copy_from_slice(&nudged.to_le_bytes()[..BYTES]);
    }
}

/// The changes that overwrite, in the buffers at these positions, all that neither the launches nor the program
/// changed, or only the elements of that which `among` changes. Pointers stay, since nothing could stand in for one.
pub fn unchanged(
    plan: &Plan,
    positions: &[usize],
    fill: Fill,
    among: Option<&Changes>,
) -> Result<Frames> {
    let mut all = Frames::default();
    let recorded = (plan.recorded.as_deref()).expect("the search is over a recording");
    let targets = recorded.all_regions();

    let buffers = positions.iter().map(|&position| &plan.buffers[position]);
    let jobs = buffers.flat_map(|it| pieces(it.array.bytes()).map(move |piece| Ok((it, piece))));
    let work = |(buffer, (offset, length)): (&Buffer, (u64, usize)), scratch: &mut Scratch| {
        let (packer, [before, start, later]) = scratch;
        let address = buffer.reference().expect("it is a candidate").1 + offset;
        let (mut frames, unit) = (Frames::default(), unit_of(buffer));
        let touches = |changes: &&Changes| changes.may_touch(address, length as u64);
        if among.is_some_and(|it| !touches(&it)) {
            return Ok(frames);
        }
        before.resize(length, 0);
        buffer.array.read(offset, before)?;
        start.clone_from(before);
        fill.overwrite(buffer, address, start);
        let own = recorded.changes().filter(touches).map(|it| (it, true));
        for (changes, keeps_changed) in own.chain(among.map(|it| (it, false))) {
            later.clone_from(before);
            changes.apply(address, later)?;
            let units = (start.chunks_mut(unit)).zip(before.chunks(unit).zip(later.chunks(unit)));
            for (start, (before, later)) in units {
                if (before != later) == keeps_changed {
                    start.copy_from_slice(before);
                }
            }
        }
        keep_pointers(&targets, address, before, start);
        (packer.pack(Unit::Word, address, Some(before), start, &mut frames)).map(|()| frames)
    };
    in_order(Vec::from_iter(jobs).into_iter(), work, |frames| {
        all.append(&frames);
        Ok(())
    })?;
    Ok(all)
}

type Scratch = (Packer, [Vec<u8>; 3]);

/// Copies to `start` the aligned words of `before` that point into or just past one of `targets`, which rise.
fn keep_pointers(targets: &[Region], address: u64, before: &[u8], start: &mut [u8]) {
    let skipped = (address.wrapping_neg() as usize % POINTER_BYTES).min(before.len());
    let words = before[skipped..].as_chunks::<POINTER_BYTES>().0;
    for (word, own) in words.iter().zip(start[skipped..].as_chunks_mut().0) {
        let value = u64::from_le_bytes(*word);
        let target = targets.get(targets.partition_point(|it| it.end() < value));
        if target.is_some_and(|it| it.address <= value) {
            *own = *word;
        }
    }
}

/// What the launches left of a plan whose buffers are spoilt. The default is that of launches which did not finish.
#[derive(Default)]
pub struct Aftermath {
    pub has_finished: bool,
    /// Whether all is as recorded, but for spoilt elements that were left alone.
    pub is_as_recorded: bool,
    /// The changes that spoil only the elements which were not left alone.
    pub written: Frames,
}

impl Aftermath {
    pub fn of(instance: &Instance, device: &mut dyn Device) -> Result<Self> {
        let mut all = Self {
            has_finished: true,
            is_as_recorded: instance.covered.is_empty(),
            ..Self::default()
        };
        for (buffer, &region) in instance.plan.buffers.iter().zip(&instance.buffers) {
            if buffer.is_spoilt() || (all.is_as_recorded && buffer.reference().is_some()) {
                let examine = |offset, now: &[u8], scratch: &mut _| {
                    Self::of_piece(buffer, offset, now, scratch)
                };
                transfer::download(device, region, examine, |_, _, part| {
                    all.is_as_recorded &= part.is_as_recorded;
                    all.written.append(&part.written);
                    Ok(())
                })?;
            }
        }
        Ok(all)
    }

    fn of_piece(buffer: &Buffer, offset: u64, now: &[u8], scratch: &mut Scratch) -> Result<Self> {
        let (packer, [start, before, result]) = scratch;
        let (recorded, address) = buffer.reference().expect("it is compared");
        let (element, address) = (buffer.array.element, address + offset);
        let start = buffer.before(offset, now, start)?;
        let mut piece = Self::default();
        if start == now && !recorded.after.may_touch(address, now.len() as u64) {
            piece.is_as_recorded = true;
            return Ok(piece);
        }
        recorded.read_before(address, now.len(), before)?;
        result.clone_from(before);
        recorded.after.apply(address, result)?;

        let mut kept = before.clone();
        piece.is_as_recorded = true;
        for (at, kept) in (0..).step_by(RUN_BYTES).zip(kept.chunks_mut(RUN_BYTES)) {
            let [now, start, result] = [now, start, result].map(|all| &all[at..][..kept.len()]);
            if now == result {
                kept.copy_from_slice(start);
            } else if start == kept {
                piece.is_as_recorded &= buffer.tolerance.accepts_all(element, now, result);
            } else if now != start || kept != result {
                let (verdicts, size) = (
                    buffer.tolerance.verdicts(element, now, result),
                    element.size(),
                );
                let elements = kept
                    .chunks_mut(size)
                    .zip(now.chunks(size).zip(start.chunks(size)));
                for ((kept, (now, start)), is_accepted) in elements.zip(verdicts) {
                    if start == kept || now != start {
                        piece.is_as_recorded &= is_accepted;
                        kept.copy_from_slice(start);
                    }
                }
            }
        }
        packer.pack(Unit::Word, address, Some(before), &kept, &mut piece.written)?;
        Ok(piece)
    }
}
