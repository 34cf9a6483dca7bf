//! Addresses, and the accesses that lanes make through them.

use super::{Lowered, Lowering, malformed};
use crate::emulator::engine::access::{Access, Address, Order, Scope, Stated, Transfer};
use crate::emulator::engine::execute::addressing;
use crate::emulator::engine::execute::alignment::{Aligned, low_row};
use crate::emulator::engine::instruction::{Kind, Role};
use crate::emulator::engine::memory::SHARED_APERTURE;
use crate::emulator::engine::op::Op;
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::{Scalar, sgpr};
use crate::emulator::ptx::program::Home;
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::{Space, Ty};

/// Where each lane's access goes.
#[derive(Clone, Copy)]
pub struct Place {
    pub address: Address,
    pub offset: i64,
    /// See [`Stated::variable`].
    pub variable: Option<u16>,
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

    /// What an address operand adds up to. A variable's name may stand without brackets.
    fn sum_of(&mut self, operand: &Operand, space: Space) -> Lowered<Sum> {
        let (mut base, mut offset) = match operand {
            Operand::Address(address) => (&address.base, address.offset),
            Operand::Symbol(..) => (operand, 0),
            _ => return malformed("needs an address in brackets"),
        };
        let space = match (space, base) {
            (Space::Generic | Space::Param, &Operand::Symbol(symbol, _)) => self.space_of(symbol),
            (Space::Param, _) if self.function.start > 0 => Space::Local,
            _ => space,
        };
        let mut add = |constant: u64| offset = offset.wrapping_add_unsigned(constant);
        let rows = loop {
            if let Some(constant) = self.constant(base, Ty::B64) {
                add(constant);
                break None;
            }
            let register = base.register().map(|id| self.register(id));
            match (base, register.map(|register| &register.home)) {
                (_, Some(Home::Same(same))) => base = same,
                (_, Some(Home::Sum(terms))) => {
                    add(self.constant(&terms[0], Ty::B64).unwrap_or(0));
                    base = &terms[1];
                }
                (&Operand::Symbol(symbol, more), _) => {
                    let (address, frame) = self.address_of(symbol);
                    add(address.wrapping_add_signed(more));
                    break frame.map(|frame| (frame, 1));
                }
                _ => {
                    let is_short = matches!(space, Space::Shared | Space::Cluster | Space::Local);
                    let is_wide = !is_short && register.is_some_and(|it| it.bits >= 64);
                    let ty = if is_wide { Ty::U64 } else { Ty::U32 };
                    let first = self.source_for(base, ty, Role::Address)?;
                    self.known_zeros = (first, register.map_or(0, |register| register.zeros));
                    break Some((first, ty.words()));
                }
            }
        };
        Ok(Sum {
            space,
            rows,
            offset,
        })
    }

    /// Two rows that hold the base of an address operand, and the offset to add. The sum is an address in the
    /// instruction's space, or a generic one. In shared or local memory only the first row counts.
    pub fn address_rows(&mut self, operand: &Operand, space: Space) -> Lowered<(RowId, i64)> {
        let sum = self.sum_of(operand, space)?;
        let window = if space == Space::Generic {
            self.window_of(sum.space)
        } else {
            0
        };
        let base = match (sum.rows, space) {
            (Some((first, 2)), _)
            | (Some((first, _)), Space::Shared | Space::Cluster | Space::Local) => first,
            (Some((first, _)), _) => self.widened(first, 2),
            (None, _) => self.splat(0, 2),
        };
        Ok((base, sum.offset.wrapping_add_unsigned(window)))
    }

    /// The place that an operand in brackets names.
    pub fn place(&mut self, operand: &Operand, space: Space) -> Lowered<Place> {
        let Sum {
            space,
            rows,
            mut offset,
        } = self.sum_of(operand, space)?;
        let (first, words) = rows.unwrap_or((row::ZERO, 1));
        let address = match space {
            Space::Shared => Address::Shared(first),
            Space::Cluster => Address::Cluster(first),
            Space::Local => Address::Private {
                base: Scalar::constant(0),
                lanes: Some(first),
            },
            Space::Generic if words == 2 => Address::Flat(first),
            // The engine finds the space from the rows alone.
            Space::Generic if offset as u64 >= SHARED_APERTURE && rows.is_none() => {
                Address::Flat(self.splat(std::mem::take(&mut offset) as u64, 2))
            }
            _ => {
                offset = offset.wrapping_add_unsigned(self.window_of(space));
                match words {
                    2 => Address::Global(first),
                    _ => Address::GlobalFrom {
                        base: sgpr::ZERO,
                        lanes: first,
                    },
                }
            }
        };
        let variable = self.variable_of(operand);
        Ok(Place {
            address,
            offset,
            variable,
        })
    }

    /// See [`Stated::variable`].
    fn variable_of(&self, address: &Operand) -> Option<u16> {
        let flows = Some(&self.function.flows).filter(|_| self.is_checked)?;
        let object = (flows.object(address)).filter(|it| self.address_of(it.symbol).1.is_none())?;
        let part = flows.part_of(self.variable(object.symbol)?, object);
        self.launch.kernel.number_of(&part)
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
        self.require_alignment(place, bytes, transfer.verb());
        self.unaligned_access(place, bytes, transfer, consistency);
    }

    /// Ends the run at an active lane whose address is no multiple of `bytes`, a power of two.
    pub fn require_alignment(&mut self, place: Place, bytes: u32, verb: &'static str) {
        let zeros = match (low_row(place.address), self.known_zeros) {
            (row::ZERO, _) => u32::BITS,
            (own, (known, zeros)) if own == known => zeros,
            _ => 0,
        };
        if zeros.min(place.offset.trailing_zeros()) < bytes.trailing_zeros() {
            self.push(Op::vectorised(Aligned {
                address: place.address,
                offset: place.offset,
                bytes,
                verb,
                pc: self.pc,
            }));
        }
    }

    /// As [`Self::access`], at any address.
    pub fn unaligned_access(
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
            stated: Some(Stated {
                acquires: consistency.acquires,
                is_collective: false,
                variable: place.variable,
                is_read_only: self.name == "ldu" || self.instruction.has("nc"),
                marked_pointer: match place.address {
                    Address::Flat(first) if self.is_checked => Some(first),
                    _ => None,
                },
            }),
            pc: self.pc,
        };
        self.part.kind.get_or_insert(match place.address {
            Address::Shared(_) | Address::Cluster(_) => Kind::Shared,
            Address::Private { .. } => Kind::Private,
            Address::Flat(_) => Kind::Flat,
            _ => Kind::Global,
        });
        self.part.accesses.push(access);
        self.push(addressing::op(access, place.address, place.offset));
    }
}

/// An access that a warp makes as a whole. It acquires and releases nothing.
pub fn weak_access(bytes: u32, transfer: Transfer, order: Order, pc: u64) -> Access {
    Access {
        bytes,
        transfer,
        order,
        stated: Some(Stated {
            is_collective: true,
            ..Stated::default()
        }),
        pc,
    }
}

/// An address: a constant, plus perhaps one row or two.
struct Sum {
    /// The instruction's, or that of the variable which it names.
    space: Space,
    rows: Option<(RowId, u16)>,
    offset: i64,
}
