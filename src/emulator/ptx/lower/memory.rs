//! Addresses, and the accesses that lanes make through them.

use super::{Lowered, Lowering, malformed, unsupported};
use crate::emulator::engine::access::{Access, Address, Order, Scope, Transfer};
use crate::emulator::engine::execute::addressing;
use crate::emulator::engine::instruction::{Kind, Role};
use crate::emulator::engine::row::RowId;
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::{Space, Ty};

/// Where each lane's access goes.
#[derive(Clone, Copy)]
pub struct Place {
    pub address: Address,
    pub offset: i64,
}

/// What an instruction says of its order among those of other threads.
#[derive(Clone, Copy)]
pub struct Consistency {
    pub order: Order,
    pub acquires: bool,
    pub releases: bool,
}

impl Consistency {
    pub const WEAK: Self = Self {
        order: Order::Plain,
        acquires: false,
        releases: false,
    };
}

impl Lowering<'_> {
    /// Takes the modifiers of semantics and scope. `is_atomic` is true if it is relaxed even without them.
    pub fn consistency(&mut self, is_atomic: bool) -> Consistency {
        let stated = self.choose(&[
            ("relaxed", (false, false)),
            ("acquire", (true, false)),
            ("release", (false, true)),
            ("acq_rel", (true, true)),
        ]);
        let scope = self.scope().unwrap_or(Scope::Device);
        let (acquires, releases) = stated.unwrap_or_default();
        let order = match self.accept("volatile") {
            true => Order::Volatile,
            false if is_atomic || stated.is_some() => Order::Atomic(scope),
            false => Order::Plain,
        };
        Consistency {
            order,
            acquires,
            releases,
        }
    }

    pub fn scope(&mut self) -> Option<Scope> {
        self.choose(&[
            ("cta", Scope::Group),
            ("cluster", Scope::Device),
            ("gpu", Scope::Device),
            ("sys", Scope::Device),
        ])
    }

    /// Two rows that hold the base of an address operand, and the offset to add. The sum is an address in the
    /// instruction's space, or a generic one. In shared or local memory only the first row counts.
    pub fn address_rows(&mut self, operand: &Operand, _space: Space) -> Lowered<(RowId, i64)> {
        let Operand::Address(address) = operand else {
            return malformed("needs an address in brackets");
        };
        let base = self.source_for(&address.base, Ty::B64, Role::Address)?;
        Ok((base, address.offset))
    }

    /// The place that an operand in brackets names.
    pub fn place(&mut self, operand: &Operand, space: Space) -> Lowered<Place> {
        let (base, offset) = self.address_rows(operand, space)?;
        let address = match space {
            Space::Global => Address::Global(base),
            Space::Shared => Address::Shared(base),
            _ => return unsupported("that state space"),
        };
        Ok(Place { address, offset })
    }

    /// Each active lane moves 1, 2, 4, 8 or 16 bytes, which must be aligned. The caller notes the uses of the rows
    /// that `transfer` names.
    pub fn access(
        &mut self,
        place: Place,
        bytes: u32,
        transfer: Transfer,
        consistency: Consistency,
    ) {
        let access = Access {
            bytes,
            transfer,
            order: consistency.order,
            pc: self.pc,
        };
        self.part.kind.get_or_insert(match place.address {
            Address::Shared(_) => Kind::Shared,
            Address::Private { .. } => Kind::Private,
            Address::Flat(_) => Kind::Flat,
            _ => Kind::Global,
        });
        self.part.accesses.push(access);
        self.push(addressing::op(access, place.address, place.offset));
    }
}
