//! Decides which conflicts are races, and reports those.

use super::GlobalRaces;
use super::buffer::Buffer;
use super::cell::{Conflict, Encounter};
use super::kind::{Class, Kind};
use super::stamp::{Stamp, WHOLE_WORD};
use crate::emulator::checks::race_evidence::inquiry::Excuse;
use crate::emulator::checks::race_evidence::report::{Fault, Reporter};
use crate::emulator::checks::race_evidence::touch::Touch;
use crate::emulator::engine::access::{Purpose, Transfer};
use std::ops::Range;

impl GlobalRaces {
    /// Acts on what the access came upon.
    pub(super) fn judge(
        &mut self,
        touch: &Touch,
        buffer: &Buffer,
        kind: Kind,
        reporter: &mut Reporter,
    ) {
        let pc = |stamp: Stamp| self.all.sites.site(stamp.site()).pc;
        // The first read of a compare-and-swap loop may be atomic, and says nothing of the stores that it meets.
        let is_guess = matches!(
            touch.op.transfer,
            Transfer::Load {
                purpose: Purpose::Guess,
                ..
            }
        );
        for encounter in &self.encounters {
            match *encounter {
                Encounter::Conflict(ref conflict) => {
                    self.judge_conflict(touch, buffer, kind, conflict, reporter)
                }
                Encounter::Guess(read) => reporter.excuse(Excuse::ahead_of(touch.op, pc(read))),
                Encounter::Competing(_) if is_guess => {}
                Encounter::Competing(store) => reporter.excuse(Excuse::Competes(pc(store))),
            }
        }
        self.encounters.clear();
    }

    fn judge_conflict(
        &self,
        touch: &Touch,
        buffer: &Buffer,
        kind: Kind,
        conflict: &Conflict,
        reporter: &mut Reporter,
    ) {
        let Conflict { earlier, fault, .. } = *conflict;
        if !kind.writes()
            && fault != Fault::ReadOnly
            && earlier.kind().class() == Class::Store
            && self.has_stored_the_same(conflict)
        {
            return;
        }
        let (layout, start) = (&self.all.layout, buffer.addresses.start);
        let site = self.all.sites.site(earlier.site());
        let in_word = conflict.in_word & site.in_word;
        for offsets in pieces(conflict.bytes.clone(), site.bytes, in_word) {
            let other = layout.party(earlier, site, offsets.start);
            let bytes = start + offsets.start..start + offsets.end;
            match (kind.class(), earlier.kind().class()) {
                (Class::Read | Class::AtomicRead, _) => {
                    reporter.racing_read(touch, bytes, other, fault)
                }
                (_, Class::Read | Class::AtomicRead) => {
                    // The reader saw a store, which this one only repeats.
                    if conflict.stores == 0 || changing_lanes(touch, &bytes) != 0 {
                        reporter.overtaken_read(
                            touch,
                            bytes,
                            other,
                            (layout.barriers(earlier), u32::MAX),
                        );
                    }
                }
                (Class::Store, Class::Store) => {
                    let has_landed = || {
                        other.group == reporter.group
                            || self.flight.await_stores_of(other.group, &self.all.flights)
                    };
                    if changing_lanes(touch, &bytes) != 0 && has_landed() {
                        let changing = touch.only(changing_lanes(touch, &bytes));
                        reporter.racing_write(&changing, bytes, other, fault);
                    }
                }
                _ => reporter.racing_write(touch, bytes, other, fault),
            }
        }
    }

    /// Whether the reader has itself made one of several unordered stores to the cell. Either those store one value,
    /// so that it does not matter which is read, or they are reported.
    fn has_stored_the_same(&self, conflict: &Conflict) -> bool {
        conflict.after_store
            || conflict.stores > 1 && self.stored_at.contains(conflict.earlier.site())
    }
}

/// The lanes that are about to change any of `bytes`.
fn changing_lanes(touch: &Touch, bytes: &Range<u64>) -> u32 {
    touch
        .changes(bytes.clone())
        .fold(0, |mask, (lane, _)| mask | 1 << lane)
}

/// Divides `bytes` among the lanes of an earlier access, and keeps those that `in_word` has.
fn pieces(bytes: Range<u64>, lane_bytes: u32, in_word: u8) -> impl Iterator<Item = Range<u64>> {
    let is_whole = in_word == WHOLE_WORD;
    let size = if is_whole { lane_bytes.into() } else { 1 };
    let all = (bytes.start / size..bytes.end.div_ceil(size))
        .map(move |index| bytes.start.max(index * size)..bytes.end.min((index + 1) * size));
    all.filter(move |piece| is_whole || in_word >> (piece.start % 4) & 1 != 0)
}
