//! Finds the use of a pointer to private memory that is not the thread's to use: another thread's, or that of a
//! function which has returned.
//!
//! A frame can be in use only while its function, or one that it calls, is running.

use super::undefined::Suspects;
use crate::emulator::engine::checks::{Checks, PrivateAccess};
use crate::emulator::engine::declarations::{Declarations, Frame};
use crate::emulator::engine::incident::{Incident, Key};
use crate::emulator::engine::memory::owner;
use crate::emulator::engine::row::{RowId, lanes};
use crate::emulator::engine::tally::Tally;
use crate::finding::{Finding, FindingKind};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

const KIND: FindingKind = FindingKind::PrivateOutOfBounds;

#[derive(Clone, Copy)]
enum Fault<'a> {
    /// With its mark.
    OtherThread(u32),
    /// `None` on the stack.
    Ended(Option<&'a Frame>),
}

pub struct Frames {
    declared: Arc<Declarations>,
    /// For each function that has been seen to use a pointer, the bytes of the frames that may be in use meanwhile.
    in_use: Vec<Option<Vec<Range<u32>>>>,
    group: u64,
    suspects: Suspects,
    tally: Tally,
}

impl Frames {
    pub fn new(declared: Arc<Declarations>, suspects: Suspects) -> Self {
        Self {
            in_use: vec![None; declared.frames.len()],
            declared,
            group: 0,
            suspects,
            tally: Tally::default(),
        }
    }

    /// `pointer` is the first row of its flat address, if it has one.
    #[inline(never)]
    fn examine(&mut self, access: &PrivateAccess, pointer: Option<RowId>) {
        let (op, half, frames) = (access.op, access.half, &self.declared.frames);
        let function = frames.partition_point(|it| it.start <= op.pc) - 1;
        let in_use = self.in_use[function].get_or_insert_with(|| frames_in_use(frames, function));
        let is_in_use = |span: Range<u32>| {
            (in_use.iter()).any(|it| it.start <= span.start && span.end <= it.end)
        };
        let row = |row: RowId| &half.rows[usize::from(row)];
        let first_mark = owner::mark(self.group, half.first_thread);
        if pointer.is_none_or(|low| owner::are_own(row(low + 1), access.active, first_mark))
            && is_in_use(access.span.clone())
        {
            return;
        }
        // Calls save registers beyond the stack's end, but with no flat address.
        let stack_end = pointer.and(self.declared.stack_pointer).map(row);
        for lane in lanes(access.active) {
            let (address, own) = (access.offsets[lane], first_mark + lane as u32);
            let flat =
                pointer.map(|low| u64::from(row(low + 1)[lane]) << 32 | u64::from(row(low)[lane]));
            let fault = match flat.and_then(owner::mark_of) {
                Some(mark @ 1..) if mark != own => Fault::OtherThread(mark),
                _ if stack_end.is_some_and(|end| address >= end[lane]) => Fault::Ended(None),
                _ if is_in_use(address..address + 1) => continue,
                _ => match frames.iter().find(|it| it.bytes.contains(&address)) {
                    None => continue,
                    frame => Fault::Ended(frame),
                },
            };
            let incident = || fault.incident(access, lane);
            (self.suspects).stray(
                (op, lane, 0),
                &mut self.tally,
                Key::at(KIND, op.pc),
                incident,
            );
        }
    }
}

/// Those of a function, and of all that may lead to a call of it.
fn frames_in_use(frames: &[Frame], function: usize) -> Vec<Range<u32>> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![function]);
    while let Some(next) = pending.pop() {
        if found.insert(next) {
            pending.extend(&frames[next].callers);
        }
    }
    found
        .into_iter()
        .map(|it| frames[it].bytes.clone())
        .collect()
}

impl Fault<'_> {
    fn incident(self, access: &PrivateAccess, lane: usize) -> Incident {
        let thread = access.half.first_thread + lane;
        let (cause, place) = match self {
            Self::OtherThread(mark) => {
                let owner = match owner::thread_of(mark) {
                    other if other as usize == thread => "a thread of another group".to_owned(),
                    other => format!("another thread, number {other} of its group"),
                };
                let place =
                    format!("the private memory of {owner}; use shared or global memory for that");
                ("other-thread", place)
            }
            Self::Ended(frame) => {
                let function = frame.map_or("a call".to_owned(), |it| format!("`{}`", it.function));
                (
                    "ended-frame",
                    format!("the frame of {function}, which has returned"),
                )
            }
        };
        let message = format!(
            "this {} goes through a pointer into {place}",
            access.op.transfer.verb()
        );
        let mut finding = Finding::new(KIND, message).with_detail("cause", cause);
        finding.address = Some(access.offsets[lane].into());
        *Incident::new(
            finding.with_detail("bytes", access.op.bytes),
            thread,
            access.op.pc,
        )
    }
}

impl Checks for Frames {
    fn start_group(&mut self, index: u64) {
        self.group = index;
    }

    #[inline(always)]
    fn private_access(&mut self, access: &PrivateAccess) {
        if let Some(stated) = access.op.stated.filter(|it| it.variable.is_none()) {
            self.examine(access, stated.marked_pointer);
        }
    }

    fn take_incidents(&mut self, _: bool) -> Vec<Incident> {
        self.tally.take()
    }
}
