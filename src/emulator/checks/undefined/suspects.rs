//! Reads that race or go astray, whose findings wait until the value matters.
//!
//! A compiler may move a load above the test that guards it. Such a load races, and its value is dropped.

use crate::emulator::engine::access::{Access, Transfer};
use crate::emulator::engine::incident::{Incident, Key};
use crate::emulator::engine::row::row;
use crate::emulator::engine::tally::Tally;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

/// Some bytes of one lane's load.
pub struct Mark {
    pub lane: usize,
    pub bytes: Range<usize>,
    /// For [`Suspects::incident`].
    pub race: usize,
}

/// A handle that a group's other checks share with its check of values.
#[derive(Clone, Default)]
pub struct Suspects(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    marks: Vec<Mark>,
    races: Vec<Incident>,
    numbers: HashMap<Key, usize>,
}

impl Suspects {
    /// Marks bytes of the load, atomic operation or exchange between lanes that
    /// the checks are being told of. `lane` counts within its 32 lanes, and is 0 for a scalar load.
    /// `incident` is called once for each key in a group.
    pub fn mark(
        &self,
        lane: usize,
        bytes: Range<usize>,
        key: Key,
        incident: impl FnOnce() -> Incident,
    ) {
        let State {
            marks,
            races,
            numbers,
        } = &mut *self.0.borrow_mut();
        let race = *numbers.entry(key).or_insert_with(|| {
            races.push(Incident { key, ..incident() });
            races.len() - 1
        });
        marks.push(Mark { lane, bytes, race });
    }

    /// For a lane whose access goes where it must not, from its byte `first` on. Compilers widen loads, and code reads
    /// beyond a tile and drops the value, so only other accesses go to the tally at once.
    pub fn stray(
        &self,
        (op, lane, first): (&Access, usize, usize),
        tally: &mut Tally,
        key: Key,
        incident: impl FnOnce() -> Incident,
    ) {
        match op.transfer {
            Transfer::Load { to, .. } if to != row::ZERO => {
                self.mark(lane, first..op.bytes as usize, key, incident)
            }
            _ => tally.add(key, 1, incident),
        }
    }

    pub(super) fn start_group(&self) {
        let mut state = self.0.borrow_mut();
        state.races.clear();
        state.numbers.clear();
    }

    #[inline(always)]
    pub(super) fn has_marks(&self) -> bool {
        !self.0.borrow().marks.is_empty()
    }

    /// The marks of the current access.
    pub(super) fn take_marks(&self) -> Vec<Mark> {
        std::mem::take(&mut self.0.borrow_mut().marks)
    }

    pub(super) fn key(&self, race: usize) -> Key {
        self.0.borrow().races[race].key
    }

    pub(super) fn incident(&self, race: usize) -> Incident {
        self.0.borrow().races[race].clone()
    }
}
