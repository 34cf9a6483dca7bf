//! Divides an access into runs: neighbouring lanes that touch consecutive bytes.

use super::stamp::WHOLE_WORD;
use crate::emulator::checks::race_evidence::touch::Touch;
use crate::emulator::engine::access::{Atomic, Transfer};
use crate::emulator::engine::row::{RowId, lanes};
use std::ops::Range;

#[derive(Clone)]
pub struct Run {
    /// Offsets in the buffer.
    pub bytes: Range<u64>,
    pub first_lane: usize,
    /// The bytes of each word that it touches, as bits.
    pub in_word: u8,
}

/// The bits that a lane's atomic operation can change, with those of two words laid over each other.
fn changed_bits(touch: &Touch, atomic: Atomic, [a, b]: [RowId; 2], lane: usize) -> u32 {
    let change = |word: RowId| {
        let operand = touch.register(a + word, lane);
        match atomic.neutral {
            Some(neutral) => operand ^ neutral,
            None if atomic.exchanges && atomic.two_operands => {
                operand ^ touch.register(b + word, lane)
            }
            None => u32::MAX,
        }
    };
    change(0) | if atomic.wide { change(1) } else { 0 }
}

/// True for an atomic operation that only reads, such as adding 0.
pub fn changes_nothing(touch: &Touch) -> bool {
    let Transfer::Atomic {
        atomic, operands, ..
    } = touch.op.transfer
    else {
        return false;
    };
    lanes(touch.active).all(|lane| changed_bits(touch, atomic, operands, lane) == 0)
}

/// An atomic operation on a byte or a half works on the word around it, and changes only its own part.
#[inline(always)]
fn in_word(touch: &Touch, lane: usize) -> u8 {
    match touch.op.transfer {
        Transfer::Atomic {
            atomic, operands, ..
        } if atomic.serves_parts && !atomic.wide => {
            let changed = changed_bits(touch, atomic, operands, lane).to_le_bytes();
            (0..4).fold(0, |bits, byte| bits | u8::from(changed[byte] != 0) << byte)
        }
        _ => WHOLE_WORD,
    }
}

/// The number of the element at `offset`, unless the offset is within one.
#[inline(always)]
pub fn element(offset: u64, bytes: u32) -> Option<u64> {
    let index = match bytes.is_power_of_two() {
        true => offset >> bytes.ilog2(),
        false => offset / u64::from(bytes),
    };
    (index * u64::from(bytes) == offset).then_some(index)
}

/// Fills `runs` with the parts of the access that lie in `buffer`. A run of several lanes starts at an element.
#[inline(always)]
pub fn divide(touch: &Touch, buffer: &Range<u64>, runs: &mut Vec<Run>) {
    runs.clear();
    let (bytes, is_atomic) = (
        touch.op.bytes,
        matches!(touch.op.transfer, Transfer::Atomic { .. }),
    );
    if buffer.start <= touch.start
        && touch.end <= buffer.end
        && !is_atomic
        && touch.is_run
        && element(touch.start - buffer.start, bytes).is_some()
    {
        return runs.push(Run {
            bytes: touch.start - buffer.start..touch.end - buffer.start,
            first_lane: touch.active.trailing_zeros() as usize,
            in_word: WHOLE_WORD,
        });
    }
    let mut last_lane = usize::MAX;
    for lane in lanes(touch.active) {
        let (addresses, in_word) = (touch.bytes_of(lane), in_word(touch, lane));
        if !buffer.contains(&addresses.start) {
            continue;
        }
        // A widened load may overhang the end.
        let own = addresses.start - buffer.start..addresses.end.min(buffer.end) - buffer.start;
        match runs.last_mut() {
            Some(run) if run.bytes.start <= own.start && own.end == run.bytes.end && !is_atomic => {
                continue;
            }
            Some(run) if run.bytes == own => {
                run.in_word |= in_word;
                continue;
            }
            Some(run)
                if (run.bytes.end, last_lane + 1, run.in_word) == (own.start, lane, in_word)
                    && element(own.start, bytes).is_some() =>
            {
                run.bytes.end = own.end
            }
            _ => runs.push(Run {
                bytes: own,
                first_lane: lane,
                in_word,
            }),
        }
        last_lane = lane;
    }
}
