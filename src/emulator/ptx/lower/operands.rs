//! Finds the rows and masks of operands, and notes their uses.
//!
//! A value of fewer than 32 bits lies in the low bits of a row, and the bits above it may be anything. A destination
//! shares no row with a source, unless they are the same register.

use super::{Lowered, Lowering, malformed};
use crate::emulator::engine::instruction::{Role, Use};
use crate::emulator::engine::lane_exit::{Condition, PerLane};
use crate::emulator::engine::lanes::{Type, ternary, unary};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::{Scalar, sgpr};
use crate::emulator::ptx::alu;
use crate::emulator::ptx::program::{Home, Register};
use crate::emulator::ptx::syntax::{Operand, RegisterId};
use crate::emulator::ptx::types::Ty;

impl<'a> Lowering<'a> {
    pub(super) fn register(&self, id: RegisterId) -> &'a Register {
        &self.function.registers[id as usize]
    }

    /// The size of the register, if the operand is one. A predicate has 1 bit.
    pub fn register_bits(&self, operand: &Operand) -> Option<u32> {
        match *operand {
            Operand::Register(id) | Operand::Not(id) => Some(self.register(id).bits),
            _ => None,
        }
    }

    /// Its bits as a value of this type, if they are the same throughout the launch.
    pub fn constant(&self, operand: &Operand, ty: Ty) -> Option<u64> {
        let bits = match *operand {
            Operand::Register(id) => {
                let bits = match &self.register(id).home {
                    Home::Same(same) => self.constant(same, Ty::B64)?,
                    &Home::Argument { offset, ty } => self.argument(offset, ty),
                    Home::Sum(terms) => {
                        let second = self.constant(&terms[1], Ty::B64)?;
                        second.wrapping_add(self.constant(&terms[0], Ty::B64)?)
                    }
                    _ => return None,
                };
                bits & u64::MAX >> (64 - self.register(id).bits)
            }
            Operand::Special(ref name) => self.fixed_special(name)?,
            Operand::Symbol(symbol, offset) => match self.address_of(symbol) {
                (address, None) => address.wrapping_add_signed(offset),
                _ => return None,
            },
            Operand::Integer(bits) => bits,
            // The assembler takes these as bits, even for a double.
            Operand::Single(bits) => bits.into(),
            Operand::Double(value) if ty.bits() == 64 => value.to_bits(),
            Operand::Double(value) => (value as f32).to_bits().into(),
            _ => return None,
        };
        Some(bits & u64::MAX >> (64 - ty.bits().min(64)))
    }

    /// A value among the kernel's arguments, extended by its type.
    pub(super) fn argument(&self, offset: u32, ty: Ty) -> u64 {
        let given = self.launch.arguments.iter().skip(offset as usize);
        let given = given.take(ty.bits() as usize / 8).rev();
        let (bits, spare) = (
            given.fold(0, |high, &byte| high << 8 | u64::from(byte)),
            64 - ty.bits(),
        );
        match ty.is_signed() {
            true => ((bits << spare) as i64 >> spare) as u64,
            false => bits,
        }
    }

    /// An operand that has to be a constant.
    pub fn immediate(&self, operand: &Operand) -> Lowered<u64> {
        (self.constant(operand, Ty::B64)).map_or_else(|| malformed("needs a constant"), Ok)
    }

    /// Rows that hold one or two words of a constant in every lane.
    pub fn splat(&mut self, bits: u64, words: u16) -> RowId {
        self.flush();
        (self.splats).rows(Scalar::constant(bits), words, &mut self.part.ops)
    }

    /// Rows that hold one scalar register of the warp, or a pair, in every lane.
    pub fn spread(&mut self, register: u8, words: u16) -> RowId {
        self.flush();
        (self.splats).rows(Scalar::pair(register), words, &mut self.part.ops)
    }

    /// A word that an exit reads, or an op that takes constants as they are.
    pub fn per_lane(&mut self, operand: &Operand, ty: Ty, role: Role) -> Lowered<PerLane> {
        Ok(match self.constant(operand, ty) {
            Some(bits) => PerLane::Constant(bits as u32),
            None => PerLane::Row(self.source_for(operand, ty, role)?),
        })
    }

    /// The first row of a source of arithmetic. A wider register gives its low bits.
    pub fn source(&mut self, operand: &Operand, ty: Ty) -> Lowered<RowId> {
        self.source_for(operand, ty, Role::Value)
    }

    pub fn source_for(&mut self, operand: &Operand, ty: Ty, role: Role) -> Lowered<RowId> {
        let is_written = || {
            self.instruction
                .operands
                .iter()
                .any(|own| std::ptr::eq(own, operand))
        };
        if matches!((operand, ty), (Operand::Integer(_), Ty::F32 | Ty::F64)) && is_written() {
            return malformed(
                "has an integer where it needs a floating-point constant, such as `1.0`",
            );
        }
        if let Some(bits) = self.constant(operand, ty).filter(|_| ty.words() <= 2) {
            return Ok(self.splat(bits, ty.words()));
        }
        match *operand {
            Operand::Register(id) => match &self.register(id).home {
                Home::Same(same) => self.source_for(same, ty, role),
                _ => {
                    let first = self.rows_of(id, ty)?;
                    self.part.reads.push(Use {
                        bits: ty.mask(),
                        kind: lane_type(ty),
                        ..Use::rows(first, ty.words()).with_role(role)
                    });
                    Ok(first)
                }
            },
            // ptxas gives a constant of 128 bits an upper half of 0, whatever its sign.
            Operand::Integer(bits) => {
                let whole = self.temporary(ty.words());
                self.pack(&[bits, 0].map(Operand::Integer), Ty::B64, whole)?;
                Ok(whole)
            }
            Operand::Plus(id, addend) if ty.words() <= 2 && !ty.is_float() => {
                let terms = [
                    self.source_for(&Operand::Register(id), ty, role)?,
                    self.splat(addend as u64, ty.words()),
                ];
                let sum = self.step(alu::sum(ty), &terms);
                self.flush();
                Ok(sum)
            }
            Operand::Special(ref name) if ty.words() <= 2 => self.special(name, ty.words()),
            Operand::Symbol(symbol, offset) if ty.words() <= 2 => {
                let (address, frame) = self.address_of(symbol);
                let address = address.wrapping_add_signed(offset) as u32;
                let sum = unary(move |frame: u32| frame.wrapping_add(address));
                let sum = self.step(sum, &[frame.unwrap_or(row::ZERO)]);
                Ok(self.widened(sum, ty.words()))
            }
            _ => malformed("has an operand that is no register or constant, where it needs one"),
        }
    }

    fn rows_of(&self, id: RegisterId, ty: Ty) -> Lowered<RowId> {
        match *self.register(id) {
            Register {
                bits,
                home: Home::Rows(first),
                ..
            } if bits > 1 && bits >= ty.bits() => Ok(first),
            _ => malformed(format!(
                "has a register that cannot hold a `.{}`",
                ty.name()
            )),
        }
    }

    /// The first row of a destination, for an op that writes all the active lanes of its words itself. A sink gives
    /// a temporary.
    pub fn destination(&mut self, operand: &Operand, ty: Ty) -> Lowered<RowId> {
        match *operand {
            Operand::Sink => Ok(self.temporary(ty.words())),
            Operand::Register(id) => {
                let first = self.rows_of(id, ty)?;
                self.part.writes.push(Use {
                    kind: lane_type(ty),
                    ..Use::rows(first, ty.words())
                });
                Ok(first)
            }
            _ => malformed("has a destination that is no register"),
        }
    }

    /// Moves a value of this type to a destination. For a wider register it is extended, by its sign if the
    /// type is signed. The rows of `value` must not be read afterwards.
    pub fn write(&mut self, operand: &Operand, ty: Ty, mut value: RowId) -> Lowered {
        let bits = self.register_bits(operand).unwrap_or(0);
        let Some(wide) = Ty::of_bits(bits).filter(|_| bits > ty.bits()) else {
            let first = self.destination(operand, ty)?;
            self.copy(value, first, ty.words());
            return Ok(());
        };
        let spare = 32_u32.saturating_sub(ty.bits());
        let extension = match (wide.words(), ty.is_signed()) {
            (1, true) => unary(move |word: i32| word << spare >> spare),
            (1, false) => unary(move |word: u32| word << spare >> spare),
            (2, true) => unary(move |word: i32| i64::from(word << spare >> spare)),
            (2, false) => unary(move |word: u32| u64::from(word << spare >> spare)),
            _ => return malformed("has a 128-bit destination for a narrower type"),
        };
        value = self.step(extension, &[value]);
        self.write(operand, wide, value)
    }

    /// The mask of the lanes in which a predicate, its negation or a constant is true. Lanes that are not active
    /// may be in it too.
    pub fn predicate(&mut self, operand: &Operand) -> Lowered<u8> {
        match *operand {
            Operand::Special(ref name) if &**name == "is_explicit_cluster" => {
                self.predicate(&Operand::Integer(self.launch.cluster.is_some().into()))
            }
            Operand::Integer(0) => Ok(sgpr::ZERO),
            Operand::Integer(_) => Ok(sgpr::EXEC),
            Operand::Not(id) => {
                let mask = self.predicate(&Operand::Register(id))?;
                Ok(self.combine_masks([mask; 3], |lanes, _, _| !lanes))
            }
            _ => match *self.predicate_home(operand)? {
                Home::Mask(mask) => {
                    self.part.reads.push(Use::lane_mask(Scalar::word(mask)));
                    Ok(mask)
                }
                Home::Rows(row) => {
                    let bit = Use::rows(row, 1);
                    self.part.reads.push(Use { bits: 1, ..bit });
                    let test = unary(|word: u32| word & 1 != 0);
                    Ok(self.step_with_masks(test, &[row], sgpr::ZERO).1)
                }
                _ => unreachable!("no predicate is folded"),
            },
        }
    }

    /// A predicate that decides what lanes do.
    pub(super) fn condition(&mut self, operand: &Operand) -> Lowered<Condition> {
        let earlier = self.part.reads.len();
        let (mask, is_negated) = match *operand {
            Operand::Not(id) => (self.predicate(&Operand::Register(id))?, true),
            _ => (self.predicate(operand)?, false),
        };
        (self.part.reads[earlier..].iter_mut()).for_each(|read| read.role = Role::Control);
        Ok(Condition { mask, is_negated })
    }

    /// 1 in the lanes of a mask, and 0 in the others.
    pub fn row_of_mask(&mut self, mask: u8) -> RowId {
        let bit = ternary(|(), (), is_set: bool| u32::from(is_set));
        self.step_with_masks(bit, &[row::ZERO], mask).0
    }

    fn predicate_home(&self, operand: &Operand) -> Lowered<&'a Home> {
        match *operand {
            Operand::Register(id) if self.register(id).bits == 1 => Ok(&self.register(id).home),
            _ => malformed("has an operand that is no predicate, where it needs one"),
        }
    }

    /// Moves the active lanes of a mask to a predicate or a sink.
    pub fn write_predicate(&mut self, operand: &Operand, mask: u8) -> Lowered {
        if *operand == Operand::Sink {
            return Ok(());
        }
        match *self.predicate_home(operand)? {
            Home::Mask(own) => self.write_mask(own, mask),
            Home::Rows(own) => {
                let value = self.row_of_mask(mask);
                self.part.writes.push(Use::rows(own, 1));
                self.copy(value, own, 1);
            }
            _ => unreachable!("no predicate is folded"),
        }
        Ok(())
    }

    fn write_mask(&mut self, own: u8, mask: u8) {
        self.part.writes.push(Use::lane_mask(Scalar::word(own)));
        self.copy_mask(mask, own);
    }

    /// The mask of the lanes whose carry flag is set.
    pub fn carry(&mut self) -> u8 {
        let carry = super::masks::CARRY;
        self.part.reads.push(Use::lane_mask(Scalar::word(carry)));
        carry
    }

    pub fn write_carry(&mut self, mask: u8) {
        self.write_mask(super::masks::CARRY, mask);
    }
}

/// How a trace shows a value.
fn lane_type(ty: Ty) -> Type {
    match ty {
        Ty::F16 => Type::F16,
        Ty::F16x2 => Type::F16Pair,
        Ty::Bf16x2 => Type::Bf16Pair,
        Ty::F32 | Ty::Tf32 => Type::F32,
        Ty::F64 => Type::F64,
        Ty::S16 => Type::I16,
        Ty::S32 => Type::I32,
        Ty::S64 => Type::I64,
        _ if ty.bits() == 16 => Type::U16,
        _ if ty.bits() == 64 => Type::U64,
        _ => Type::U32,
    }
}
