//! Catches accesses outside a buffer on a real GPU. The emulator needs none of this.
//!
//! A buffer lies at the end of a mapping that has unmapped addresses on both sides, so a stray access
//! faults. That leaves slack before it, and up to the alignment after it. The slack holds a pattern,
//! and a write there is found once the kernel has finished.

use super::transfer;
use crate::backends::{Device, ISOLATION_BYTES, Region};
use crate::finding::{Completion, Ending, Finding, FindingKind};
use crate::text::counted;
use anyhow::Result;

/// What `cudaMalloc` and `hipMalloc` promise, and so what kernels may count on.
const ALIGNMENT: u64 = 256;

/// The slack on each side where the driver cannot leave addresses unmapped.
const MARGIN: u64 = 1 << 20;

/// What lies past a guard's slack.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Beyond {
    Unmapped,
    /// Anything, since the driver cannot leave addresses unmapped.
    Unguarded,
    /// Whatever else a recording has.
    Recorded,
}

pub struct Guard {
    label: String,
    /// All that was allocated.
    pub allocation: Region,
    pub buffer: Region,
    beyond: Beyond,
    /// Repeats from each address that is a multiple of its length.
    pattern: Vec<u8>,
}

impl Guard {
    /// Allocates a buffer with room for its guards. `serial` tells it from the launch's other ones.
    pub fn allocate(
        device: &mut dyn Device,
        label: &str,
        bytes: u64,
        element_bytes: usize,
        serial: usize,
    ) -> Result<Self> {
        // No device has this much, and the sums below must not overflow.
        let bytes = bytes.min(1 << 62);
        let aligned = bytes.next_multiple_of(ALIGNMENT);
        let isolated = device.allocate_isolated(bytes.max(1), label)?;
        let (allocation, offset) = match isolated {
            Some(mapping) => (mapping, mapping.bytes - aligned),
            None => (device.allocate(aligned + 2 * MARGIN, label)?, MARGIN),
        };
        Ok(Self {
            label: label.into(),
            allocation,
            buffer: Region {
                address: allocation.address + offset,
                bytes,
            },
            beyond: isolated.map_or(Beyond::Unguarded, |_| Beyond::Unmapped),
            pattern: pattern(element_bytes, serial),
        })
    }

    /// Makes slack of all of `room` that is not the recorded allocation `buffer`.
    pub fn around_recorded(label: String, room: Region, buffer: Region, serial: usize) -> Self {
        Self {
            label,
            allocation: room,
            buffer,
            beyond: Beyond::Recorded,
            pattern: pattern(4, serial),
        }
    }

    /// The slack after the buffer, and that before it.
    fn slack(&self) -> [Region; 2] {
        let between = |address, end: u64| Region {
            address,
            bytes: end - address,
        };
        [
            between(self.buffer.end(), self.allocation.end()),
            between(self.allocation.address, self.buffer.address),
        ]
    }

    fn fill(&self, address: u64, bytes: &mut [u8]) {
        let mut pattern = self.pattern.clone();
        pattern.rotate_left((address % ALIGNMENT) as usize);
        for period in bytes.chunks_mut(pattern.len()) {
            period.copy_from_slice(&pattern[..period.len()]);
        }
    }

    pub fn write_pattern(&self, device: &mut dyn Device) -> Result<()> {
        self.slack().into_iter().try_for_each(|slack| {
            transfer::upload(device, slack, |offset, piece| {
                self.fill(slack.address + offset, piece);
                Ok(())
            })
        })
    }

    /// The lowest and the highest address in the slack that no longer hold the pattern.
    fn overwritten(&self, device: &mut dyn Device, slack: Region) -> Result<Option<(u64, u64)>> {
        let examine = |offset, piece: &[u8], expected: &mut Vec<u8>| {
            let start = slack.address + offset;
            expected.resize(piece.len(), 0);
            self.fill(start, expected);
            if piece == expected {
                return Ok(None);
            }
            let differs = |&at: &usize| piece[at] != expected[at];
            let ends = (0..piece.len())
                .find(differs)
                .zip((0..piece.len()).rfind(differs));
            Ok(ends.map(|(low, high)| (start + low as u64, start + high as u64)))
        };
        let mut span = None;
        transfer::download(device, slack, examine, |_, _, found| {
            if let Some((low, high)) = found {
                span.get_or_insert((low, high)).1 = high;
            }
            Ok(())
        })?;
        Ok(span)
    }

    fn stray_write(&self, (lowest, highest): (u64, u64)) -> Finding {
        let [first, last] = [lowest, highest].map(|address| self.offset_of(address));
        let bytes = if first == last {
            format!("byte {first}")
        } else {
            format!("bytes {first} to {last}")
        };
        let message = format!("a write {}: it changed {bytes}", self.side_of(first));
        let mut finding = Finding::new(FindingKind::GlobalOutOfBounds, message);
        finding.address = Some(lowest);
        finding
            .with_detail("buffer", &self.label)
            .with_detail("offset", first)
    }

    /// Such as `past the end of y, which has 64 bytes`.
    fn side_of(&self, offset: i64) -> String {
        let side = if offset < 0 {
            "before the start"
        } else {
            "past the end"
        };
        let size = counted(self.buffer.bytes, "byte");
        format!("{side} of {}, which has {size}", self.label)
    }

    fn offset_of(&self, address: u64) -> i64 {
        address.wrapping_sub(self.buffer.address).cast_signed()
    }

    fn surrounds(&self, address: u64) -> bool {
        let reserved = self.allocation.address.saturating_sub(ISOLATION_BYTES)
            ..self.allocation.end() + ISOLATION_BYTES;
        self.beyond == Beyond::Unmapped && reserved.contains(&address)
    }
}

/// Values that a kernel is likely to change if it reads, computes and writes them back: negative, of
/// ordinary size in each float type, and different for each buffer, so that copying one buffer's
/// slack to another's shows too.
fn pattern(element_bytes: usize, serial: usize) -> Vec<u8> {
    /// The sign and exponent of a float a little below -2.
    const TOP: u8 = 0xc0;
    /// Bytes from 0x80 to 0xfe, so none is a small number, 0 or all ones.
    const VALUES: usize = 127;
    let byte = |index: usize| match index % element_bytes {
        place if place > 0 && place == element_bytes - 1 => TOP,
        _ => 0x80 + ((37 * index + 53 * serial + 11) % VALUES) as u8,
    };
    (0..ALIGNMENT as usize).map(byte).collect()
}

/// Adds what the guards can tell to how a launch ended. A stray write makes it a fault.
pub fn examine(
    guards: &[Guard],
    device: &mut dyn Device,
    completion: &mut Completion,
) -> Result<()> {
    if guards.iter().any(|guard| guard.beyond == Beyond::Unguarded) {
        completion.not_checked.push(format!(
            "reads outside the buffers, and writes more than {} MiB from them: this driver gave no guard pages",
            MARGIN >> 20
        ));
    }
    if !completion.is_finished() {
        for finding in &mut completion.findings {
            name_buffer(guards, finding);
        }
        return Ok(());
    }
    for guard in guards {
        for slack in guard.slack() {
            if let Some(span) = guard.overwritten(device, slack)? {
                completion.findings.push(guard.stray_write(span));
                completion.ending = Ending::Faulted;
            }
        }
    }
    Ok(())
}

/// Names the buffer next to a fault's page. The unmapped addresses around a buffer belong to no other.
fn name_buffer(guards: &[Guard], finding: &mut Finding) {
    if let Some(address) = finding.address
        && let Some(guard) = guards.iter().find(|guard| guard.surrounds(address))
    {
        let offset = guard.offset_of(address);
        let side = guard.side_of(offset);
        finding.message += &format!("\nthat is {side}: the page begins at its byte {offset}");
        finding
            .details
            .insert("buffer".into(), (*guard.label).into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::ElementType;

    #[test]
    fn the_pattern_is_ordinary_and_differs_between_buffers() {
        for element in ["f16", "bf16", "f32", "f64"].map(|name| ElementType::named(name).unwrap()) {
            let [one, other] = [0, 1].map(|serial| pattern(element.size(), serial));
            for (a, b) in element.elements(&one).zip(element.elements(&other)) {
                assert!(
                    (-2e5..=-2.0).contains(&element.float(a)) && a != b,
                    "{element}: {a:#x}"
                );
            }
        }
    }
}
