//! Where the waves of a stopped launch stand, grouped by place.

use super::incident::Actor;
use super::spaces::Awaited;
use std::collections::BTreeMap;

/// One wave's place.
#[derive(Clone, Copy)]
pub struct Stand {
    pub doing: Doing,
    pub at: Actor,
}

#[derive(Clone, Copy)]
pub enum Doing {
    /// The place is a test of a barrier in memory that keeps failing.
    AtGate(Awaited),
    /// The place is a read of one address that it repeats.
    Polling(Polled),
    /// The place is the branch that closes its loop.
    Looping,
    /// It is in no loop that is short enough to see.
    Running,
    AtBarrier,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Polled {
    pub is_shared: bool,
    pub address: u64,
    /// Up to 8, which `value` holds.
    pub bytes: u32,
    pub value: u64,
}

impl Polled {
    /// With no value yet.
    pub fn new(is_shared: bool, address: u64, bytes: u32) -> Self {
        Self {
            is_shared,
            address,
            bytes: bytes.min(8),
            value: 0,
        }
    }
}

impl Doing {
    /// Likely causes come before the waves that they hold up.
    fn rank(self) -> u8 {
        match self {
            Self::Polling(_) => 0,
            Self::AtGate(_) => 4,
            Self::Looping => 1,
            Self::Running => 2,
            Self::AtBarrier => 3,
        }
    }

    fn address(self) -> Option<u64> {
        match self {
            Self::Polling(polled) => Some(polled.address),
            _ => None,
        }
    }
}

/// The waves that do the same at one instruction.
pub struct Crowd {
    /// The index of the lowest group with such a wave, and its first one.
    pub group: u64,
    pub first: Stand,
    pub waves: u64,
    pub groups: u64,
    /// Whether some poll another address than the first does.
    pub has_other_addresses: bool,
}

#[derive(Default)]
pub struct Standing(BTreeMap<(u8, u64), Crowd>);

impl Standing {
    /// `stands` has one for each of the group's waves, in their order.
    pub fn add_group(&mut self, group: u64, stands: Vec<Stand>) {
        let mut own = Self::default();
        for first in stands {
            own.add(Crowd {
                group,
                first,
                waves: 1,
                groups: 1,
                has_other_addresses: false,
            });
        }
        own.0.values_mut().for_each(|crowd| crowd.groups = 1);
        self.merge(own);
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_values().for_each(|crowd| self.add(crowd));
    }

    pub fn crowds(&self) -> impl Iterator<Item = &Crowd> {
        self.0.values()
    }

    fn add(&mut self, new: Crowd) {
        let key = (new.first.doing.rank(), new.first.at.pc);
        let Some(known) = self.0.get_mut(&key) else {
            self.0.insert(key, new);
            return;
        };
        known.waves += new.waves;
        known.groups += new.groups;
        known.has_other_addresses |=
            new.has_other_addresses || new.first.doing.address() != known.first.doing.address();
        if new.group < known.group {
            (known.group, known.first) = (new.group, new.first);
        }
    }
}
