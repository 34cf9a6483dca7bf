//! Follows an undefined condition through a branch that only chooses values.
//!
//! Such a branch is no finding. Where its sides meet, all that either might have written becomes undefined.

use super::memory::Shadow;
use super::on_chip::PrivateShadow;
use super::origin::{Cause, Origin};
use super::registers::{Register, Registers};
use crate::emulator::engine::declarations::{Choice, ChosenStore, Declarations};
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::instruction::Role;
use crate::emulator::engine::memory::owner;
use crate::emulator::engine::observed::{Issue, Visit};
use crate::emulator::engine::row::{ROW_LANES, Row, lanes};
use crate::emulator::engine::wave::{Half, sgpr};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

/// Lanes of a wave that are between such a branch and its join.
struct Open {
    choice: Rc<Choice>,
    wave: usize,
    lanes: u32,
    origins: [Origin; ROW_LANES],
    /// For each of its stores.
    addresses: Vec<Row>,
}

pub struct Choices {
    declared: Option<Arc<Declarations>>,
    private_bytes: u32,
    /// By the branch's address.
    known: HashMap<u64, Option<Rc<Choice>>>,
    open: Vec<Open>,
}

impl Choices {
    pub fn new(dispatch: &Dispatch) -> Self {
        Self {
            declared: dispatch.frontend.declarations(),
            private_bytes: dispatch.private_bytes,
            known: HashMap::new(),
            open: Vec::new(),
        }
    }

    pub fn start_group(&mut self) {
        self.open.clear();
    }

    #[inline(always)]
    pub fn are_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Takes on the undefined condition of one wave's instruction, if it is such a branch.
    pub fn open(&mut self, registers: &mut Registers, issue: &Issue, wave: usize) -> Option<()> {
        let (find, pc) = (
            self.declared.as_ref()?.choices.as_ref()?,
            issue.instruction.pc,
        );
        let condition = issue
            .instruction
            .reads
            .iter()
            .find(|it| it.role == Role::Control)?;
        let register = Register::named(condition).next()?;
        let undefined = registers.undefined(register, wave, condition.bits) as u32;
        let lanes =
            Some(undefined & issue.waves.units()[wave].word(sgpr::EXEC)).filter(|&it| it != 0)?;
        let choice = self
            .known
            .entry(pc)
            .or_insert_with(|| find(pc).map(Rc::new))
            .clone()?;
        let half = &issue.waves.halves()[wave];
        let addresses = choice
            .stores
            .iter()
            .map(|store| self.addresses(store, half, lanes));
        let shadow = registers.shadow(register, wave);
        let origins = std::array::from_fn(|lane| {
            let thread = half.first_thread + lane;
            (shadow.origins[lane].or_read(Cause::Register, register.0 as u64, thread, pc))
                .computed()
        });
        let addresses = addresses.collect::<Option<_>>()?;
        self.open.push(Open {
            choice,
            wave,
            lanes,
            origins,
            addresses,
        });
        Some(())
    }

    /// `None` unless the store stays within private memory in all these lanes.
    fn addresses(&self, store: &ChosenStore, half: &Half, active: u32) -> Option<Row> {
        let word =
            |word: usize, lane: usize| u64::from(half.rows[usize::from(store.base) + word][lane]);
        let addresses = half.rows[usize::from(store.base)].plus(store.offset as u32);
        let is_private = |lane: usize| {
            (!store.is_flat || owner::mark_of(word(1, lane) << 32 | word(0, lane)).is_some())
                && addresses[lane].saturating_add(store.bytes) <= self.private_bytes
        };
        lanes(active).all(is_private).then_some(addresses)
    }

    /// For waves that are about to run a block.
    #[inline(never)]
    pub fn close(
        &mut self,
        visit: &Visit,
        registers: &mut Registers,
        private: &mut [PrivateShadow],
    ) {
        let start = visit.block.listing.first().map(|it| it.pc);
        self.open.retain_mut(|open| {
            if Some(open.choice.join) == start && visit.members >> open.wave & 1 != 0 {
                let joining = open.lanes & visit.waves.units()[open.wave].word(sgpr::EXEC);
                open.spoil(joining, registers, &mut private[open.wave]);
                open.lanes &= !joining;
            }
            open.lanes != 0
        });
    }
}

impl Open {
    fn spoil(&self, joining: u32, registers: &mut Registers, private: &mut PrivateShadow) {
        for register in self.choice.registers.iter().flat_map(Register::named) {
            registers.update(register, self.wave, |shadow| {
                lanes(joining).for_each(|lane| shadow.spoil(register, lane, self.origins[lane]));
            });
        }
        for (store, addresses) in self.choice.stores.iter().zip(&self.addresses) {
            for lane in lanes(joining) {
                for skipped in (0..store.bytes).step_by(4) {
                    let address = (addresses[lane] + skipped).into();
                    private.write(lane, address, store.bytes, u32::MAX, self.origins[lane]);
                }
            }
        }
    }
}
