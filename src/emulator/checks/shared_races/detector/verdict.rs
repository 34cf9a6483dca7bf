//! Decides which conflicts in a word's history are races, missing waits or missing fences, and reports those.

use super::{Detector, words_of};
use crate::emulator::checks::race_evidence::report::{Fault, Party, Reporter};
use crate::emulator::checks::race_evidence::touch::Touch;
use crate::emulator::checks::shared_races::clocks::{Clocks, is_tracker};
use crate::emulator::checks::shared_races::history::{Event, Kind};
use crate::emulator::checks::waits::report::{Unawaited, unawaited};
use crate::emulator::engine::row::lanes;
use crate::emulator::engine::synchronisation::Tracker;
use std::ops::Range;

impl Detector {
    /// `touch` has one lane, and `bytes` are those of `word` that it touches.
    #[inline(always)]
    pub(super) fn visit(
        &mut self,
        touch: &Touch,
        word: usize,
        bytes: Range<usize>,
        event: Event,
        reporter: &mut Reporter,
    ) {
        let known = self.clocks.known(touch.wave);
        let addresses =
            |bytes: Range<usize>| (4 * word + bytes.start) as u64..(4 * word + bytes.end) as u64;
        let is_whole = bytes.len() == 4 && self.shadow.words[word].bytes.is_none();
        let is_silent =
            event.kind == Kind::Write && touch.changes(addresses(bytes.clone())).next().is_none();
        let (publishes, mut reported) = (self.runtime.publishes(touch), [0; 4]);
        for (history, byte) in self.shadow.words[word].histories(bytes) {
            let conflicts = history.conflicts(event, known, is_silent);
            history.record(event, is_silent);
            for (earlier, reported) in conflicts.into_iter().zip(&mut reported) {
                let Some(earlier) = earlier else { continue };
                // A narrow atomic operation exchanges its neighbours too, and leaves them as they were.
                let kinds = [event.kind, earlier.kind];
                if !is_whole && kinds.contains(&Kind::Read) && kinds.contains(&Kind::Exchange) {
                    continue;
                }
                if publishes && earlier.kind == Kind::Read {
                    continue;
                }
                let other = party(&self.clocks, self.entry, earlier);
                let racing = addresses(byte..if is_whole { 4 } else { byte + 1 });
                let tracker = self.shadow.trackers.get(usize::from(earlier.agent));
                let missing = tracker
                    .copied()
                    .flatten()
                    .and_then(|tracker| match tracker {
                        Tracker::Gate(address) => Some(Unawaited::Gate(address)),
                        Tracker::Queue(_) if other.group != reporter.group => None,
                        Tracker::Queue(queue) => {
                            let wave = other.thread / self.wave_size;
                            let closed = self.clocks.batches_since(wave, queue, &earlier);
                            Some(Unawaited::Batch(queue, closed?))
                        }
                    });
                let reader =
                    (self.clocks.wave_of(earlier.agent)).filter(|_| earlier.kind == Kind::Read);
                // Only a value that goes to one of the group's registers can be shown not to matter.
                if let Some(missing) = missing {
                    let describe = |this| unawaited(racing.start, this, other, missing);
                    reporter.missing_wait(touch, other.pc, describe);
                } else if event.kind == Kind::Read && !is_tracker(event.agent) {
                    reporter.racing_read(touch, racing, other, Fault::Unordered);
                } else if let Some(wave) = reader {
                    let has_arrived = self.clocks.has_arrived_since(wave, earlier.time);
                    let barriers = self.barriers[wave].wrapping_sub(has_arrived.into());
                    reporter.overtaken_read(touch, racing, other, (barriers, u32::MAX));
                } else if std::mem::replace(reported, earlier.time) != earlier.time {
                    reporter.racing_write(touch, racing, other, Fault::Unordered);
                }
            }
        }
    }

    /// Finds the plain reads that only a flag or a lock puts after another wave's write, with no fence between.
    #[inline(never)]
    pub(super) fn find_unfenced(&self, touch: &Touch, reporter: &mut Reporter) {
        let (Some(fences), known) = (&self.fences, self.clocks.known(touch.wave)) else {
            return;
        };
        for lane in lanes(touch.active) {
            for (word, bytes) in words_of(touch.offsets[lane] as usize, touch.op.bytes) {
                let [write, _] = self.shadow.words[word].history_of(bytes.start).writes.0;
                let flag = known[usize::from(write.agent)];
                let is_unfenced = |writer: usize| {
                    writer != touch.wave && !fences.lie_between(writer, write.time, flag)
                };
                if write.time < flag
                    && !self.clocks.is_behind_barrier(&write)
                    && self.clocks.wave_of(write.agent).is_some_and(is_unfenced)
                {
                    let bytes = (4 * word + bytes.start) as u64..(4 * word + bytes.end) as u64;
                    let other = party(&self.clocks, self.entry, write);
                    reporter.racing_read(&touch.only(1 << lane), bytes, other, Fault::Unfenced);
                }
            }
        }
    }
}

fn party(clocks: &Clocks, entry: u64, event: Event) -> Party {
    Party {
        group: clocks.group_of(event.agent),
        thread: event.thread.into(),
        pc: entry.wrapping_add_signed(event.pc.into()),
        verb: event.kind.verb(),
    }
}
