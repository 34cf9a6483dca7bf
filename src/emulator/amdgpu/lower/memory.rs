//! Loads, stores and atomics: what all spaces share, and the flat and buffer encodings.

use super::chain::{Masks, Part, Place};
use super::transpose::Transposition;
use super::{Lowered, Translator, Unsupported, unsupported};
use crate::emulator::amdgpu::alu::atomic;
use crate::emulator::amdgpu::buffer::{BufferAccess, BufferAddress};
use crate::emulator::amdgpu::decode::Format;
use crate::emulator::engine::access::{Access, Address, Atomic, Order, Scope, Transfer};
use crate::emulator::engine::execute::addressing;
use crate::emulator::engine::instruction::{Role, Use, Widening};
use crate::emulator::engine::lanes::{Type, binary};
use crate::emulator::engine::op::Op;
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::{Scalar, sgpr};

/// What the mnemonic of a load or store says, in any generation's spelling.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub stores: bool,
    pub bytes: u32,
    pub signed: bool,
    /// Set if only half of the register takes part: true for the upper one.
    half: Option<bool>,
    /// For the LDS forms with two addresses: elements in one step of each offset.
    pub stride: Option<u32>,
    /// The lane's number stands in for an address register.
    pub by_lane: bool,
    /// What is loaded goes to shared memory, not to a register.
    to_shared: bool,
}

impl Shape {
    pub fn load(bytes: u32) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }

    pub fn store(bytes: u32) -> Self {
        Self {
            stores: true,
            ..Self::load(bytes)
        }
    }

    pub fn widening(self) -> Widening {
        Widening {
            shift: Part::half(self.half == Some(true)).shift,
            is_signed: self.signed,
        }
    }

    pub fn parse(name: &str) -> Lowered<Self> {
        let mut shape = Self::default();
        for word in name.split('_') {
            match word {
                "load" | "read" => {}
                "store" | "write" => shape.stores = true,
                "read2" | "2addr" => shape.stride = Some(1),
                "read2st64" | "stride64" => shape.stride = Some(64),
                "write2" => (shape.stores, shape.stride) = (true, Some(1)),
                "write2st64" => (shape.stores, shape.stride) = (true, Some(64)),
                "d16" | "hi" => shape.half = Some(word == "hi"),
                "addtid" => shape.by_lane = true,
                "lds" if !shape.stores => shape.to_shared = true,
                "sbyte" | "i8" => (shape.bytes, shape.signed) = (1, true),
                "sshort" | "i16" => (shape.bytes, shape.signed) = (2, true),
                "ubyte" | "byte" | "u8" | "b8" => shape.bytes = 1,
                "ushort" | "short" | "u16" | "b16" => shape.bytes = 2,
                "dword" | "b32" => shape.bytes = 4,
                "dwordx2" | "b64" => shape.bytes = 8,
                "dwordx3" | "b96" => shape.bytes = 12,
                "dwordx4" | "b128" => shape.bytes = 16,
                "dwordx8" | "b256" => shape.bytes = 32,
                "dwordx16" | "b512" => shape.bytes = 64,
                _ => return Err(Unsupported::Opcode),
            }
        }
        Ok(shape)
    }
}

#[derive(Clone, Copy)]
pub enum Action {
    Move(Shape),
    Atomic(Atomic),
}

impl Action {
    pub fn atomic(name: &str) -> Lowered<Self> {
        named_atomic(name).map(Self::Atomic)
    }

    /// The registers that one operand takes.
    pub fn words(self) -> u16 {
        match self {
            Self::Move(shape) => shape.bytes.div_ceil(4) as u16,
            Self::Atomic(atomic) => 1 + u16::from(atomic.wide),
        }
    }
}

pub fn named_atomic(name: &str) -> Lowered<Atomic> {
    atomic::operation(name).ok_or(Unsupported::Opcode)
}

#[derive(Clone, Copy)]
pub enum Addressing {
    Direct(Address),
    Buffer(BufferAddress),
}

impl Addressing {
    pub fn shared(row: RowId) -> Self {
        Self::Direct(Address::Shared(row))
    }

    fn registers(self) -> Vec<Use> {
        let optional = |row: Option<RowId>| Use::rows(row.unwrap_or(row::ZERO), 1);
        match self {
            Self::Direct(Address::Shared(row) | Address::Cluster(row)) => vec![Use::rows(row, 1)],
            Self::Direct(Address::Global(row) | Address::Flat(row)) => vec![Use::rows(row, 2)],
            Self::Direct(Address::GlobalFrom { base, lanes }) => {
                vec![Use::rows(lanes, 1), Use::scalars(base, 2)]
            }
            Self::Direct(Address::Private { base, lanes }) => {
                vec![optional(lanes), Use::scalar(base)]
            }
            Self::Buffer(buffer) => vec![
                optional(buffer.index),
                optional(buffer.offset),
                Use::scalars(buffer.descriptor, 4),
                Use::scalar(buffer.scalar_offset),
            ],
        }
    }
}

/// The fields that the flat, scratch, global and buffer encodings have in common.
pub struct VectorFields {
    address: u32,
    data: u32,
    destination: u32,
    pub offset: i32,
    returns: bool,
    pub to_shared: bool,
}

/// Those that only the buffer encoding has.
pub struct BufferFields {
    pub has_offset: bool,
    pub has_index: bool,
    reports_failure: bool,
    descriptor: u32,
    /// An operand code.
    pub scalar_offset: u32,
}

impl Translator<'_> {
    fn note_access(&mut self, access: Access, address: Addressing) {
        self.accesses.push(access);
        self.uses.read(self.exec());
        for read in address.registers() {
            self.uses.read(read.with_role(Role::Address));
        }
        let words = access.bytes.div_ceil(4) as RowId;
        let stored = |row| Use {
            bits: u32::MAX >> 32u32.saturating_sub(8 * access.bytes),
            ..Use::rows(row, words).with_role(Role::Stored)
        };
        match access.transfer {
            Transfer::Load { to, .. } => self.uses.write(Use::rows(to, words)),
            Transfer::Store { from, .. } => self.uses.read(stored(from)),
            Transfer::Atomic {
                atomic,
                operands,
                returns,
                ..
            } => {
                for &row in &operands[..1 + usize::from(atomic.two_operands)] {
                    self.uses.read(stored(row));
                }
                if let Some(row) = returns {
                    self.uses.write(Use::rows(row, words));
                }
            }
        }
    }

    fn access(&mut self, address: Addressing, offset: i32, bytes: u32, transfer: Transfer) {
        let access = Access {
            bytes,
            transfer,
            stated: None,
            order: match transfer {
                Transfer::Load { .. } => self.order(false),
                Transfer::Store { .. } => self.order(true),
                Transfer::Atomic { .. } => Order::Atomic(Scope::Device),
            },
            pc: self.pc,
        };
        self.note_access(access, address);
        self.ops.push(match address {
            Addressing::Direct(address) => addressing::op(access, address, offset.into()),
            Addressing::Buffer(address) => Op::vectorised(BufferAccess {
                access,
                address,
                offset,
            }),
        });
    }

    /// A load into, or a store from, the registers at `data`.
    pub(super) fn transfer(&mut self, shape: Shape, address: Addressing, offset: i32, data: RowId) {
        if shape.stores {
            let mut from = data;
            if shape.half == Some(true) {
                let mark = self.uses.reads.len();
                self.extract(data, Part::unsigned(16, 8 * shape.bytes));
                self.uses
                    .since(mark)
                    .for_each(|read| read.role = Role::Stored);
                from = self.temporary(1);
                self.finish(from, 1, Masks::EXEC);
            }
            return self.access(address, offset, shape.bytes, Transfer::Store { from });
        }
        self.widening = shape.widening();
        let needs_shaping = shape.signed || shape.half.is_some();
        let to = if needs_shaping {
            self.temporary(1)
        } else {
            data
        };
        let loaded = Use::rows(data, shape.bytes.div_ceil(4) as u16);
        let purpose = self.purpose(loaded, &address.registers(), self.order(false));
        self.access(address, offset, shape.bytes, Transfer::Load { to, purpose });
        if needs_shaping {
            let signed = shape.signed;
            let value = self.extract(
                to,
                Part {
                    signed,
                    ..Part::unsigned(0, 8 * shape.bytes)
                },
            );
            if let Some(high) = shape.half {
                self.insert(value, Part::half(high), (!self.sramecc).then_some(data));
            }
            self.finish(data, 1, Masks::EXEC);
        }
    }

    /// A row with `stride` times each lane's number, plus the bits of M0 that are in `m0_mask`.
    pub(super) fn lane_addresses(&mut self, m0_mask: u32, stride: u32) -> Lowered<RowId> {
        let base = if m0_mask != 0 {
            Scalar::word(sgpr::M0)
        } else {
            Scalar::constant(0)
        };
        let mark = self.uses.reads.len();
        let base = self.rows_of(Place::Uniform(base), Type::U32)?;
        self.uses
            .since(mark)
            .for_each(|read| read.role = Role::Address);
        self.step(
            binary(move |base: u32, lane: u32| (base & m0_mask) + stride * lane),
            &[base, row::LANE],
        );
        let addresses = self.temporary(1);
        self.finish(addresses, 1, Masks::EXEC);
        Ok(addresses)
    }

    pub(super) fn atomic(
        &mut self,
        atomic: Atomic,
        address: Addressing,
        offset: i32,
        operands: [RowId; 2],
        returns: Option<RowId>,
    ) {
        self.is_ordered |= returns.is_some() || !atomic.commutes;
        let transfer = Transfer::Atomic {
            atomic,
            operands,
            returns,
        };
        self.access(address, offset, if atomic.wide { 8 } else { 4 }, transfer);
    }

    pub(super) fn vector_fields(&self) -> VectorFields {
        let is_buffer = self.instruction.format == Format::Buffer;
        if self.generation == 12 {
            return VectorFields {
                address: self.field(71, 64),
                data: if is_buffer {
                    self.field(39, 32)
                } else {
                    self.field(62, 55)
                },
                destination: self.field(39, 32),
                offset: self.instruction.signed_field(95, 72),
                returns: self.bit(52),
                to_shared: false,
            };
        }
        VectorFields {
            address: self.field(39, 32),
            data: self.field(47, 40),
            destination: if is_buffer {
                self.field(47, 40)
            } else {
                self.field(63, 56)
            },
            offset: match (is_buffer, self.generation) {
                (true, _) => self.field(11, 0) as i32,
                (false, 10) => self.instruction.signed_field(11, 0),
                (false, _) => self.instruction.signed_field(12, 0),
            },
            returns: self.bit(if is_buffer || self.generation == 11 {
                14
            } else {
                16
            }),
            to_shared: match is_buffer {
                true => self.generation <= 10 && self.bit(16),
                false => self.generation <= 10 && !self.isa.is_cdna3_or_later() && self.bit(13),
            },
        }
    }

    fn flat_address(&mut self, number: u32, by_lane: bool) -> Lowered<Address> {
        let code = if self.generation == 12 {
            self.field(6, 0)
        } else {
            self.field(54, 48)
        };
        let base =
            Some(self.scalar_register(code)).filter(|&base| base != sgpr::DISCARD && code != 0x7f);
        Ok(match (self.instruction.format, base) {
            (Format::Flat, _) => Address::Flat(self.vgprs(number, 2)),
            (Format::Global, None) if by_lane => return unsupported("no base address"),
            (Format::Global, None) => Address::Global(self.vgprs(number, 2)),
            (Format::Global, Some(base)) => Address::GlobalFrom {
                base,
                lanes: if by_lane {
                    self.lane_addresses(0, 4)?
                } else {
                    self.vgprs(number, 1)
                },
            },
            _ => {
                let has_lanes = match self.generation {
                    9 if self.isa.is_cdna3_or_later() => self.bit(13),
                    9 => base.is_none(),
                    10 => base.is_none() && code != 0x7f,
                    11 => self.bit(55),
                    _ => self.bit(49),
                };
                Address::Private {
                    base: base.map_or(Scalar::constant(0), Scalar::word),
                    lanes: has_lanes.then(|| self.vgprs(number, 1)),
                }
            }
        })
    }

    pub(super) fn buffer_fields(&self) -> BufferFields {
        let (has_offset, has_index, reports_failure) = match self.generation {
            ..=10 => (
                self.bit(12),
                self.bit(13),
                self.bit(55) && !self.isa.has_unified_registers(),
            ),
            11 => (self.bit(54), self.bit(55), self.bit(53)),
            _ => (self.bit(62), self.bit(63), self.bit(22)),
        };
        let (descriptor, scalar_offset) = match self.generation {
            12 => (self.field(47, 41), self.field(6, 0)),
            _ => (4 * self.field(52, 48), self.field(63, 56)),
        };
        BufferFields {
            has_offset,
            has_index,
            reports_failure,
            descriptor,
            scalar_offset,
        }
    }

    fn buffer_address(&mut self, number: u32) -> Lowered<Addressing> {
        let BufferFields {
            has_offset,
            has_index,
            reports_failure,
            descriptor,
            scalar_offset,
        } = self.buffer_fields();
        if reports_failure {
            return unsupported("tfe");
        }
        Ok(Addressing::Buffer(BufferAddress {
            descriptor: descriptor as u8,
            scalar_offset: self.scalar(scalar_offset, Type::U32)?,
            index: has_index.then(|| self.vgprs(number, 1)),
            offset: has_offset.then(|| self.vgprs(number + u32::from(has_index), 1)),
            isa: self.isa,
        }))
    }

    pub(super) fn vector_memory(&mut self) -> Lowered {
        let (name, fields) = (self.bare_name(), self.vector_fields());
        if let Some(transposition) = Transposition::named(name) {
            let address = Addressing::Direct(self.flat_address(fields.address, false)?);
            let destination = self.vgprs(fields.destination, transposition.words());
            return self.load_transposed(transposition, address, fields.offset, destination);
        }
        let kind = match name.strip_prefix("atomic_") {
            Some(name) => Action::atomic(name)?,
            None => Action::Move(Shape::parse(name)?),
        };
        let address = match self.instruction.format {
            Format::Buffer => self.buffer_address(fields.address)?,
            _ => Addressing::Direct(self.flat_address(
                fields.address,
                matches!(kind, Action::Move(shape) if shape.by_lane),
            )?),
        };
        let accumulator = self.isa.has_unified_registers() && self.bit(55);
        let words = kind.words();
        match kind {
            Action::Atomic(atomic) => {
                let data = self.registers(fields.data, 2 * words, accumulator);
                let returns = fields
                    .returns
                    .then(|| self.registers(fields.destination, words, accumulator));
                self.atomic(
                    atomic,
                    address,
                    fields.offset,
                    [data, data + words],
                    returns,
                );
            }
            Action::Move(shape) if shape.to_shared || fields.to_shared => {
                if shape.stores || shape.bytes == 8 {
                    return unsupported("the lds bit");
                }
                let from = self.temporary(words);
                self.transfer(shape, address, fields.offset, from);
                // Three words take the room of four.
                let stride = 4 * u32::from(words.next_power_of_two());
                let m0_mask = self.isa.shared_bytes().next_power_of_two() - 1;
                let slots = Addressing::shared(self.lane_addresses(m0_mask, stride)?);
                self.access(
                    slots,
                    fields.offset,
                    shape.bytes.max(4),
                    Transfer::Store { from },
                );
            }
            Action::Move(shape) => {
                let number = if shape.stores {
                    fields.data
                } else {
                    fields.destination
                };
                let data = self.registers(number, words, accumulator);
                self.transfer(shape, address, fields.offset, data);
            }
        }
        Ok(())
    }
}
