//! The `hang` finding of each place where the waves of a stopped launch stand.

use super::engine::memory::Memory;
use super::engine::standing::{Crowd, Doing, Polled};
use crate::finding::{Finding, FindingKind};
use crate::text::counted;

/// All of it but its site.
pub fn finding(crowd: &Crowd, memory: &dyn Memory) -> Finding {
    let (state, mut finding) = match crowd.first.doing {
        Doing::Polling(polled) => ("polling", polling(polled, memory)),
        Doing::Looping => ("looping", hang("in a loop")),
        Doing::Running => ("running", hang("still running")),
        Doing::AtGate(awaited) => {
            let why = (awaited.explain)(awaited.state);
            ("barrier", hang(format!("waiting at a barrier: {why}")))
        }
        Doing::AtBarrier => ("barrier", hang("waiting at a barrier")),
    };
    let (waves, groups) = (counted(crowd.waves, "wave"), counted(crowd.groups, "group"));
    let verb = if crowd.waves == 1 { "is" } else { "are" };
    finding.message = format!("{waves} of {groups} {verb} {}", finding.message);
    if crowd.has_other_addresses {
        finding.message += "; some of them poll other addresses";
    }
    finding
        .with_detail("state", state)
        .with_detail("waves", crowd.waves)
        .with_detail("groups", crowd.groups)
}

fn hang(doing: impl Into<String>) -> Finding {
    Finding::new(FindingKind::Hang, doing)
}

fn polling(polled: Polled, memory: &dyn Memory) -> Finding {
    let Polled { address, value, .. } = polled;
    let buffer = memory.nearest(address).filter(|_| !polled.is_shared);
    let offset = buffer.as_ref().map(|it| address.wrapping_sub(it.address));
    let place = match buffer.as_ref().zip(offset) {
        Some((buffer, offset)) => format!("offset {offset} in `{}`", buffer.label),
        None if polled.is_shared => format!("shared-memory address {address}"),
        None => format!("address {address:#x}"),
    };
    let in_hex = if value > 9 {
        format!(" ({value:#x})")
    } else {
        String::new()
    };
    let mut finding = hang(format!("polling {place}, which holds {value}{in_hex}"));
    finding.address = Some(address);
    finding
        .with_detail("space", if polled.is_shared { "shared" } else { "global" })
        .with_detail("buffer", buffer.map(|buffer| buffer.label))
        .with_detail("offset", offset)
        .with_detail("bytes", polled.bytes)
        .with_detail("value", value)
}
