//! What a block does to the registers as long as it meets no undefined bit.
//!
//! Then it only defines what it writes. That can be done ahead for the whole block, which runs unobserved.

use super::registers::{Places, Register, Registers, enabled_lanes};
use super::{enable_of, is_source};
use crate::emulator::engine::instruction::{Instruction, Role, Use};
use crate::emulator::engine::observed::Visit;
use crate::emulator::engine::row::lanes;
use std::collections::HashMap;

/// Lanes, by whether the block's first enabling mask has them when the block is entered.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lanes {
    Enabled,
    Disabled,
    All,
}

impl Lanes {
    #[inline(always)]
    fn among(self, enabled: Places) -> Places {
        match self {
            Self::Enabled => enabled,
            Self::Disabled => !enabled,
            Self::All => Places::MAX,
        }
    }
}

#[derive(Default)]
pub struct Summary {
    enable: Option<Use>,
    /// The bits that must be defined on entry.
    needed: Vec<(Register, u32, Lanes)>,
    /// The registers whose every bit is written.
    written: Vec<(Register, Lanes)>,
    /// Those of both lists, each once.
    used: Vec<Register>,
    /// True if its registers are chosen at run time.
    is_indexed: bool,
    /// The addresses of the stores that [may be pieces of one struct](struct_stores).
    pub struct_stores: Vec<u64>,
}

impl Summary {
    pub fn of(listing: &[Instruction]) -> Self {
        let mut summary = Self {
            enable: listing.iter().find_map(enable_of).cloned(),
            struct_stores: struct_stores(listing),
            ..Self::default()
        };
        let enable = Vec::from_iter(summary.enable.iter().flat_map(Register::named));
        let mut written = HashMap::new();
        for instruction in listing {
            let is_as_entered = enable_of(instruction) == summary.enable.as_ref()
                && !enable.iter().any(|mask| written.contains_key(mask));
            let own_lanes = |used: &Use| match used.is_vector() && is_as_entered {
                true => Lanes::Enabled,
                false => Lanes::All,
            };
            for read in instruction.reads.iter().filter(|read| is_source(read)) {
                let lanes = match instruction.crosses_lanes {
                    true => Lanes::All,
                    false => own_lanes(read),
                };
                summary.need(read, lanes, &written);
            }
            for write in &instruction.writes {
                let lanes = own_lanes(write);
                let has_known_lanes = instruction.guard.is_none()
                    && (!write.is_vector() || is_as_entered || enable_of(instruction).is_none());
                if write.bits != u32::MAX || !has_known_lanes || write.index.is_some() {
                    // Writing changes nothing if all that it might write is defined already.
                    summary.need(write, lanes, &written);
                    continue;
                }
                for register in Register::named(write) {
                    let known = written.get(&register).copied();
                    if known != Some(lanes) && known != Some(Lanes::All) {
                        written.insert(register, lanes);
                        summary.written.push((register, lanes));
                    }
                }
            }
        }
        let needed = summary.needed.iter().map(|&(register, ..)| register);
        summary.used = Vec::from_iter(needed.chain(written.into_keys()));
        summary.used.sort_unstable_by_key(|register| register.0);
        summary.used.dedup();
        summary
    }

    fn need(&mut self, used: &Use, lanes: Lanes, written: &HashMap<Register, Lanes>) {
        self.is_indexed |= used.index.is_some();
        for register in Register::named(used) {
            let need = match (written.get(&register), lanes) {
                (None, _) => (register, used.bits, lanes),
                (Some(Lanes::Enabled), Lanes::All) => (register, used.bits, Lanes::Disabled),
                _ => continue,
            };
            if !self.needed.contains(&need) {
                self.needed.push(need);
            }
        }
    }

    /// Defines what the block writes and says so, unless it may meet an undefined bit in the registers.
    #[inline]
    pub fn apply(&self, registers: &mut Registers, visit: &Visit) -> bool {
        let doubtful =
            (self.used.iter()).fold(0, |waves, &it| waves | registers.undefined_waves(it));
        !self.is_indexed && (doubtful & visit.members == 0 || self.apply_by_lanes(registers, visit))
    }

    #[inline(never)]
    fn apply_by_lanes(&self, registers: &mut Registers, visit: &Visit) -> bool {
        let enabled = |wave: usize| enabled_lanes(self.enable.as_ref(), &visit.waves.units()[wave]);
        let is_met = |&(register, bits, wanted): &(Register, u32, Lanes)| {
            lanes(registers.undefined_waves(register) & visit.members).all(|wave| {
                registers.undefined(register, wave, bits) & wanted.among(enabled(wave)) == 0
            })
        };
        if !self.needed.iter().all(is_met) {
            return false;
        }
        // The waves in which some lane is disabled, once that is of interest.
        let mut partial = None;
        for &(register, written) in &self.written {
            if registers.undefined_waves(register) & visit.members == 0 {
                continue;
            }
            let partial = match written {
                Lanes::All => 0,
                _ => *partial.get_or_insert_with(|| {
                    let is_partial = |&wave: &usize| registers.all_lanes & !enabled(wave) != 0;
                    (lanes(visit.members).filter(is_partial)).fold(0, |mask, wave| mask | 1 << wave)
                }),
            };
            registers.define_whole(register, visit.members & !partial);
            registers.define(register, partial, u32::MAX, enabled);
        }
        true
    }
}

/// A compiler copies a large struct with the widest stores, and with offsets from one address.
fn struct_stores(listing: &[Instruction]) -> Vec<u64> {
    let is_store = |it: &&Instruction| it.touches_memory() && !it.reads_memory();
    let is_widest = |it: &Instruction| it.accesses.iter().any(|access| access.bytes == 16);
    fn address(store: &Instruction) -> impl Iterator<Item = &Use> {
        store.reads.iter().filter(|read| read.role == Role::Address)
    }
    let stores = Vec::from_iter(listing.iter().filter(is_store));
    let is_piece = |store: &&&Instruction| {
        stores.iter().any(|other| {
            other.pc != store.pc
                && (is_widest(store) || is_widest(other))
                && address(store).eq(address(other))
        })
    };
    stores
        .iter()
        .filter(is_piece)
        .map(|store| store.pc)
        .collect()
}
