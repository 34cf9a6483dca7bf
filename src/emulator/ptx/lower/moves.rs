//! `mov`, and conversions between the addresses of a space and generic ones.

use super::{Lowered, Lowering, Refusal, malformed, masks, unsupported};
use crate::emulator::engine::instruction::{Kind, Role};
use crate::emulator::engine::lanes::{binary, plain_unary, ternary, unary};
use crate::emulator::engine::memory::{PRIVATE_APERTURE, SHARED_APERTURE, owner};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::sgpr;
use crate::emulator::ptx::program::Home;
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::{Space, Ty};

pub fn lower(cx: &mut Lowering) -> Lowered {
    match cx.name {
        "mov" => mov(cx),
        "cvta" => convert_address(cx),
        "isspacep" => test_address(cx),
        _ => Err(Refusal::Opcode),
    }
}

/// An instruction whose result has no home does nothing, since each use finds the value by itself. Nor does a
/// product that has been fused into its sums.
pub fn lower_folded(cx: &mut Lowering) -> Lowered {
    let first = cx.instruction.operands.first().and_then(Operand::register);
    let home = first.map(|id| &cx.function.registers[id as usize].home);
    let is_folded = !matches!(home, None | Some(Home::Rows(_) | Home::Mask(_)))
        && cx.instruction.writes_first();
    let is_fused = matches!(cx.name, "mul" | "mov" | "neg")
        && cx.instruction.operands.first() == Some(&Operand::Sink);
    if !is_folded && !is_fused {
        return Err(Refusal::Opcode);
    }
    cx.modifiers.clear();
    cx.part.kind = Some(Kind::Vector);
    Ok(())
}

fn mov(cx: &mut Lowering) -> Lowered {
    let ([to, from], length, ty) = (cx.operands()?, cx.vector_length(), cx.ty()?);
    let element = |all: &[Operand]| match Ty::of_bits(ty.bits() / all.len().max(1) as u32) {
        Some(element) if matches!(all.len(), 1 | 2 | 4) => Ok(element),
        _ => malformed(format!(
            "cannot cut a `.{}` into {} parts",
            ty.name(),
            all.len()
        )),
    };
    match (to, from) {
        _ if ty == Ty::Pred => {
            let mask = cx.predicate(from)?;
            cx.write_predicate(to, mask)
        }
        _ if length > 1 => {
            let (to, from) = (cx.vector(to, length)?, cx.vector(from, length)?);
            let all = cx.temporary((length as u32 * ty.bits()).div_ceil(32) as u16);
            cx.pack(from, ty, all)?;
            cx.unpack(all, ty, to)
        }
        (Operand::Vector(parts), _) => {
            let whole = cx.source(from, ty)?;
            cx.flush();
            cx.unpack(whole, element(parts)?, parts)
        }
        (_, Operand::Vector(parts)) => {
            let whole = cx.destination(to, ty)?;
            cx.pack(parts, element(parts)?, whole)
        }
        _ => {
            let value = cx.source(from, ty)?;
            cx.part.counting.is_copy = !cx.part.reads.is_empty();
            cx.write(to, ty, value)
        }
    }
}

impl Lowering<'_> {
    /// Takes `.v2`, `.v4` or `.v8`, or gives 1.
    pub fn vector_length(&mut self) -> usize {
        self.choose(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
    }

    /// The elements of an operand, which must be this many.
    pub fn vector<'o>(&self, operand: &'o Operand, length: usize) -> Lowered<&'o [Operand]> {
        match operand.elements() {
            elements if elements.len() == length => Ok(elements),
            elements => malformed(format!(
                "has {} elements where it needs {length}",
                elements.len()
            )),
        }
    }

    /// Puts elements side by side in the active lanes of the rows from `to` on.
    pub fn pack(&mut self, elements: &[Operand], ty: Ty, to: RowId) -> Lowered {
        let in_a_word = (32 / ty.bits()).max(1) as usize;
        for (to, together) in (to..)
            .step_by(ty.words().into())
            .zip(elements.chunks(in_a_word))
        {
            let value = |cx: &mut Self, element: &Operand| match element {
                Operand::Sink => Ok(cx.splat(0, ty.words().min(2))),
                _ => cx.source(element, ty),
            };
            let mut packed = value(self, &together[0])?;
            for (shift, element) in (0..).step_by(ty.bits() as usize).zip(together).skip(1) {
                let (more, below) = (value(self, element)?, u32::MAX >> (32 - shift));
                let join = binary(move |low: u32, high: u32| low & below | high << shift);
                packed = self.step(join, &[packed, more]);
            }
            self.copy(packed, to, ty.words());
        }
        Ok(())
    }

    /// The other way round.
    pub fn unpack(&mut self, from: RowId, ty: Ty, elements: &[Operand]) -> Lowered {
        let placed = (0..).step_by(ty.bits() as usize).zip(elements);
        for (bit, element) in placed.filter(|(_, element)| **element != Operand::Sink) {
            let (mut value, shift): (_, u32) = (from + (bit / 32) as RowId, bit % 32);
            if shift > 0 {
                value = self.step(unary(move |word: u32| word >> shift), &[value]);
            }
            self.write(element, ty, value)?;
        }
        Ok(())
    }

    /// The generic address of address 0 of a space.
    pub fn window_of(&self, space: Space) -> u64 {
        match space {
            Space::Generic | Space::Global => 0,
            Space::Shared | Space::Cluster => SHARED_APERTURE,
            Space::Local => PRIVATE_APERTURE,
            Space::Constant => self.launch.module.constants,
            Space::Param => self.launch.arguments_address,
        }
    }
}

fn convert_address(cx: &mut Lowering) -> Lowered {
    let ([to, from], is_from_generic) = (cx.operands()?, cx.accept("to"));
    let (space, ty) = (cx.space(), cx.ty()?);
    if space == Space::Generic || !matches!(ty, Ty::U32 | Ty::U64) {
        return malformed("needs a state space, and `.u32` or `.u64`");
    }
    let space = match *from {
        Operand::Symbol(symbol, _) if space == Space::Param => cx.space_of(symbol),
        _ => space,
    };
    let window = cx.window_of(space);
    // Every window starts at a multiple of 4 GiB, and is smaller.
    let address = match (window, is_from_generic) {
        (0, _) => cx.source(from, ty)?,
        (_, true) if ty == Ty::U32 => cx.source(from, ty)?,
        (PRIVATE_APERTURE, _) if cx.is_checked && ty == Ty::U64 => {
            convert_marked(cx, from, is_from_generic)?
        }
        // Null must not become the address of the first variable: LLVM compares the two.
        (_, true) => {
            let generic = cx.source(from, ty)?;
            cx.step(
                unary(move |generic: u64| generic.wrapping_sub(window)),
                &[generic],
            )
        }
        _ if ty == Ty::U32 => return unsupported("a generic address of 32 bits"),
        _ => {
            let offset = cx.source(from, Ty::U32)?;
            // An address just below the space stays just below its window.
            let generic = move |offset: i32| window.wrapping_add_signed(offset.into());
            cx.step(unary(generic), &[offset])
        }
    };
    cx.write(to, ty, address)
}

/// For a checked launch, in which a generic address in local memory says whose that is.
fn convert_marked(cx: &mut Lowering, from: &Operand, is_from_generic: bool) -> Lowered<RowId> {
    if is_from_generic {
        let local = |generic: u64| {
            let mark = u64::from(owner::mark_of(generic).unwrap_or(0));
            generic.wrapping_sub(PRIVATE_APERTURE | mark << 32)
        };
        let generic = cx.source(from, Ty::U64)?;
        return Ok(cx.step(plain_unary(local), &[generic]));
    }
    let generic = |offset: i32, first: u32, lane: u32| {
        (PRIVATE_APERTURE | u64::from(first.wrapping_add(lane)) << 32)
            .wrapping_add_signed(offset.into())
    };
    let sources = [
        cx.source(from, Ty::U32)?,
        cx.spread(masks::OWNER, 1),
        row::LANE,
    ];
    Ok(cx.step(ternary(generic), &sources))
}

fn test_address(cx: &mut Lowering) -> Lowered {
    let ([to, address], space) = (cx.operands()?, cx.space());
    let (address, window) = (
        cx.source_for(address, Ty::U64, Role::Value)?,
        cx.window_of(space),
    );
    // An address in another group's shared memory has that group's rank above its offset.
    let shift = match space {
        Space::Shared => 24,
        Space::Local if cx.is_checked => 64 - owner::MARK_BITS.leading_zeros(),
        _ => 32,
    };
    let test = match space {
        Space::Generic => return malformed("needs a state space"),
        Space::Global => {
            let constants = cx.window_of(Space::Constant);
            let is_constant =
                move |address: u64| constants != 0 && address >> 32 == constants >> 32;
            unary(move |address: u64| address < SHARED_APERTURE && !is_constant(address))
        }
        _ => unary(move |address: u64| window != 0 && address >> shift == window >> shift),
    };
    let (_, mask) = cx.step_with_masks(test, &[address], sgpr::ZERO);
    cx.write_predicate(to, mask)
}
