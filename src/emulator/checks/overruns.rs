//! Finds an access that leaves its variable, and stays within the group's shared memory or the thread's own.
//!
//! The front end names the variable if it can tell which one the address comes from. Any other access has to lie in
//! some variable, and the front end leaves gaps between them.

use super::race_evidence::touch::overlap;
use super::undefined::Suspects;
use crate::emulator::engine::access::Access;
use crate::emulator::engine::checks::{Checks, PrivateAccess, SharedAccess, SharedBatch};
use crate::emulator::engine::declarations::{Declarations, Variable};
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::incident::{Incident, Key};
use crate::emulator::engine::row::{Row, lanes};
use crate::emulator::engine::tally::Tally;
use crate::finding::{Finding, FindingKind};
use crate::text::counted;
use std::ops::Range;
use std::sync::Arc;

/// The parts of shared or private memory that may be used, sorted and apart.
struct Inhabited(Vec<Range<u32>>);

impl Inhabited {
    /// `unnamed` is in use too.
    fn new(declared: &Declarations, is_shared: bool, unnamed: Range<u32>) -> Self {
        let own = (declared.variables.iter()).filter(|it| it.is_shared == is_shared);
        let mut parts = Vec::from_iter(own.map(|it| it.bytes.clone()).chain([unnamed]));
        parts.sort_by_key(|part| part.start);
        parts.dedup_by(|next, part| {
            let joins = next.start <= part.end;
            part.end = part.end.max(if joins { next.end } else { 0 });
            joins
        });
        Self(parts)
    }

    /// The part that holds an address, or else one beside it.
    #[inline(always)]
    fn around(&self, address: u32) -> &Range<u32> {
        let after = self.0.partition_point(|part| part.start <= address);
        &self.0[after.saturating_sub(1)]
    }
}

/// Some lanes' access.
struct Reach<'a> {
    op: &'a Access,
    is_shared: bool,
    first_thread: usize,
    active: u32,
    offsets: &'a Row,
}

pub struct Overruns {
    declared: Arc<Declarations>,
    /// Private memory, and shared memory.
    inhabited: [Inhabited; 2],
    suspects: Suspects,
    tally: Tally,
}

impl Overruns {
    pub fn new(dispatch: &Dispatch, declared: Arc<Declarations>, suspects: Suspects) -> Self {
        let stack = dispatch.fixed_private_bytes..dispatch.private_bytes;
        Self {
            inhabited: [
                Inhabited::new(&declared, false, stack),
                Inhabited::new(&declared, true, 0..dispatch.reserved_shared_bytes),
            ],
            declared,
            suspects,
            tally: Tally::default(),
        }
    }

    #[inline(always)]
    fn named(&self, op: &Access, is_shared: bool) -> Option<&Variable> {
        let variable = &self.declared.variables[usize::from(op.stated?.variable?)];
        (variable.is_shared == is_shared).then_some(variable)
    }

    /// Where an access that starts at this address has to lie.
    #[inline(always)]
    fn bounds(&self, op: &Access, is_shared: bool, address: u32) -> &Range<u32> {
        match self.named(op, is_shared) {
            Some(variable) => &variable.bytes,
            None => self.inhabited[usize::from(is_shared)].around(address),
        }
    }

    #[inline(always)]
    fn is_inside(&self, op: &Access, is_shared: bool, span: &Range<u32>) -> bool {
        let bounds = self.bounds(op, is_shared, span.start);
        bounds.start <= span.start && span.end <= bounds.end
    }

    #[cold]
    fn examine(&mut self, reach: Reach) {
        let (op, widen) = (reach.op, |it: &Range<u32>| {
            u64::from(it.start)..u64::from(it.end)
        });
        let key = Key::at(kind(reach.is_shared), op.pc);
        for lane in lanes(reach.active) {
            let start = reach.offsets[lane];
            let own = widen(&(start..start + op.bytes));
            let [inside, at_end] = [start, start + op.bytes - 1]
                .map(|byte| overlap(&own, &widen(self.bounds(op, reach.is_shared, byte))));
            let touches = !(inside.is_empty() && at_end.is_empty());
            if inside == own || touches && op.may_overhang(own.start) {
                continue;
            }
            let starts_inside = inside.contains(&own.start);
            let named = op.stated.and_then(|stated| stated.variable);
            let incident = || incident(&self.declared, named, &reach, lane);
            let first = if starts_inside { inside.count() } else { 0 };
            (self.suspects).stray((op, lane, first), &mut self.tally, key, incident);
        }
    }
}

fn kind(is_shared: bool) -> FindingKind {
    match is_shared {
        true => FindingKind::SharedOutOfBounds,
        false => FindingKind::PrivateOutOfBounds,
    }
}

/// Blames the `named` variable, or else the nearest.
fn incident(declared: &Declarations, named: Option<u16>, reach: &Reach, lane: usize) -> Incident {
    let (op, address) = (reach.op, reach.offsets[lane]);
    let distance = |(number, it): &(u16, &Variable)| {
        let outside =
            (it.bytes.start.saturating_sub(address)).max(address.saturating_sub(it.bytes.end));
        (named != Some(*number), outside)
    };
    let own = (0..=u16::MAX).zip(&declared.variables);
    let own = own.filter(|(_, it)| it.is_shared == reach.is_shared);
    let mut finding = Finding::new(kind(reach.is_shared), "").with_detail("bytes", op.bytes);
    let place = match own.min_by_key(distance) {
        Some((_, variable)) => variable.locate_overrun(address, &mut finding),
        None => "no variable lies there".to_owned(),
    };
    finding.address = Some(address.into());
    finding.message = format!(
        "a {} {} of {} is out of bounds: {place}",
        if reach.is_shared {
            "shared-memory"
        } else {
            "private"
        },
        op.transfer.verb(),
        counted(op.bytes, "byte"),
    );
    *Incident::new(finding, reach.first_thread + lane, op.pc)
}

impl Checks for Overruns {
    fn start_group(&mut self, _: u64) {}

    #[inline(always)]
    fn settles_shared(&mut self, batch: &SharedBatch) -> bool {
        self.is_inside(batch.op, true, &batch.span)
    }

    #[inline(always)]
    fn shared_access(&mut self, access: &SharedAccess) {
        if !self.is_inside(access.op, true, &access.span) {
            self.examine(Reach {
                op: access.op,
                is_shared: true,
                first_thread: access.half.first_thread,
                active: access.active,
                offsets: access.offsets,
            });
        }
    }

    #[inline(always)]
    fn private_access(&mut self, access: &PrivateAccess) {
        if !self.is_inside(access.op, false, &access.span) {
            self.examine(Reach {
                op: access.op,
                is_shared: false,
                first_thread: access.half.first_thread,
                active: access.active,
                offsets: access.offsets,
            });
        }
    }

    fn take_incidents(&mut self, _: bool) -> Vec<Incident> {
        self.tally.take()
    }
}
