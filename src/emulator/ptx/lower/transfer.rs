//! `ld`, `st`, `atom` and `red`.

use super::memory::{Consistency, Place};
use super::{Lowered, Lowering, Refusal, malformed};
use crate::emulator::engine::access::{Order, Purpose, Transfer};
use crate::emulator::engine::guard::{Guarded, Indivisible};
use crate::emulator::engine::instruction::{Kind, Role, Use};
use crate::emulator::engine::lane_exit::Condition;
use crate::emulator::engine::lanes::plain_binary;
use crate::emulator::engine::op::Op;
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::sgpr;
use crate::emulator::ptx::alu;
use crate::emulator::ptx::syntax::{Operand, Symbol};
use crate::emulator::ptx::types::{Space, Ty};

/// The most that one access of the engine moves.
const MAX_ACCESS_BYTES: u32 = 16;

/// What the four have in common.
struct Common<'a> {
    space: Space,
    length: usize,
    consistency: Consistency,
    /// Without the policy of a cache hint.
    operands: &'a [Operand],
}

pub fn lower(cx: &mut Lowering) -> Lowered {
    let lower = match cx.name {
        _ if cx.instruction.has("async") || cx.instruction.has("bulk") => {
            return Err(Refusal::Opcode);
        }
        "ld" | "ldu" => load,
        "st" => store,
        "atom" | "red" => update,
        _ => return Err(Refusal::Opcode),
    };
    let mut operands = &cx.instruction.operands[..];
    if cx.accept("L2::cache_hint") {
        operands = operands.split_last().map_or(operands, |(_, others)| others);
    }
    // Code from before PTX had a memory model waits for a flag with loads that bypass the nearest cache.
    cx.part.polls = cx.name == "ld" && ["cg", "cv"].iter().any(|it| cx.instruction.has(it));
    cx.modifiers.retain(|it| {
        let is_cache = matches!(*it, "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt" | "nc");
        !(is_cache
            || matches!(*it, "weak" | "mmio")
            || it.starts_with("L1::")
            || it.starts_with("L2::"))
    });
    let common = Common {
        space: cx.space(),
        length: cx.vector_length(),
        consistency: cx.consistency(matches!(cx.name, "atom" | "red")),
        operands,
    };
    if common.space == Space::Constant && !matches!(cx.name, "ld" | "ldu") {
        return malformed("cannot write to constant memory");
    }
    if let (Order::Atomic(scope), true) = (common.consistency.order, common.consistency.releases) {
        cx.announce_fence(scope);
    }
    lower(cx, common)
}

/// The bytes of a whole vector.
fn size_of(ty: Ty, length: usize) -> Lowered<u32> {
    match ty.bits() / 8 * length as u32 {
        bytes @ 1..=32 => Ok(bytes),
        _ => malformed(format!("cannot move {length} of `.{}`", ty.name())),
    }
}

fn load(cx: &mut Lowering, common: Common) -> Lowered {
    let ([to, address], ty) = (common.operands, cx.ty()?) else {
        return malformed("takes a destination and an address");
    };
    let (to, bytes) = (cx.vector(to, common.length)?, size_of(ty, common.length)?);
    if let Some(first) = argument_at(cx, address, ty, common.length) {
        for (offset, element) in (first..).step_by(ty.bits() as usize / 8).zip(to) {
            let value = cx.splat(cx.argument(offset, ty), ty.words());
            cx.write(element, ty, value)?;
        }
        cx.part.kind = Some(Kind::Vector);
        return Ok(());
    }
    let (place, words) = (cx.place(address, common.space)?, bytes.div_ceil(4) as u16);
    cx.part.polls |= common.consistency.order != Order::Plain;
    let purpose = cx.purpose(to, address, common.consistency.order);
    // A load clears the bits of its last word that it does not fill.
    let fits = |bits: u32| bits == ty.bits() || bits > ty.bits() && bits <= 32 && !ty.is_signed();
    let (first, is_direct) = match to {
        [only] if cx.register_bits(only).is_some_and(fits) => (cx.destination(only, ty)?, true),
        _ => (cx.staging(words), false),
    };
    cx.part
        .writes
        .extend((!is_direct).then(|| Use::rows(first, words)));
    cx.in_pieces(place, bytes, common.consistency, |word| Transfer::Load {
        to: first + word,
        purpose,
    });
    if is_direct {
        return Ok(());
    }
    cx.next_part();
    cx.part.reads.push(Use::rows(first, words));
    cx.unpack(first, ty, to)
}

/// The offset among the kernel's arguments, if that is what an address names. Such a load is a constant.
fn argument_at(cx: &Lowering, address: &Operand, ty: Ty, length: usize) -> Option<u32> {
    let Operand::Address(address) = address else {
        return None;
    };
    let Operand::Symbol(symbol @ Symbol::Own(_), _) = address.base else {
        return None;
    };
    let (variable, more) = (
        cx.variable(symbol)?,
        (length as i64 - 1) * i64::from(ty.bits() / 8),
    );
    variable.argument(address.offset.checked_add(more)?, ty)?;
    variable.argument(address.offset, ty)
}

fn store(cx: &mut Lowering, common: Common) -> Lowered {
    let ([address, from], ty) = (common.operands, cx.ty()?) else {
        return malformed("takes an address and a value");
    };
    let (from, bytes) = (cx.vector(from, common.length)?, size_of(ty, common.length)?);
    let first = match from {
        [only] => cx.source_for(only, ty, Role::Stored)?,
        _ => cx.staged(from, ty)?,
    };
    let place = cx.place(address, common.space)?;
    cx.in_pieces(place, bytes, common.consistency, |word| Transfer::Store {
        from: first + word,
    });
    Ok(())
}

fn update(cx: &mut Lowering, common: Common) -> Lowered {
    if cx.instruction.has("b128") {
        return exchange_wide(cx, common);
    }
    let (atomic, ty) = alu::atomic(cx)?;
    let (to, address, given) = match (cx.name, common.operands) {
        ("atom", [to, address, given @ ..]) => (cx.vector(to, common.length)?, address, given),
        ("red", [address, given @ ..]) => (&[][..], address, given),
        _ => return malformed("needs an address"),
    };
    let (values, compared) = match given {
        [values] if !atomic.two_operands => (cx.vector(values, common.length)?, None),
        [compared, value] if atomic.two_operands => {
            (cx.vector(value, common.length)?, Some(compared))
        }
        _ => return malformed("has the wrong number of operands"),
    };
    let (place, bytes) = (cx.place(address, common.space)?, size_of(ty, 1)?);
    cx.require_alignment(place, size_of(ty, common.length)?, "atomic update");
    let compared = compared
        .map(|it| cx.source_for(it, ty, Role::Stored))
        .transpose()?;
    // The elements of a vector are updated one by one. A result may go where a later operand is.
    let results = cx.staging(ty.words() * common.length as u16);
    let mut staged = Vec::new();
    for (number, value) in values.iter().enumerate() {
        let returns = match to.get(number).filter(|to| !cx.is_unread(to)) {
            Some(only) if common.length == 1 => Some(cx.destination(only, ty)?),
            Some(element) => {
                let first = results + number as RowId * ty.words();
                cx.part.writes.push(Use::rows(first, ty.words()));
                staged.push((element, first));
                Some(first)
            }
            None => None,
        };
        let value = cx.source_for(value, ty, Role::Stored)?;
        let transfer = Transfer::Atomic {
            atomic,
            operands: [value, compared.unwrap_or(row::ZERO)],
            returns,
        };
        let offset = place.offset.wrapping_add(number as i64 * i64::from(bytes));
        cx.unaligned_access(
            Place { offset, ..place },
            bytes,
            transfer,
            common.consistency,
        );
        cx.part.polls |= returns.is_some();
    }
    cx.part.is_ordered = cx.part.polls || !atomic.commutes;
    if !staged.is_empty() {
        cx.next_part();
    }
    staged.into_iter().try_for_each(|(element, first)| {
        cx.part.reads.push(Use::rows(first, ty.words()));
        cx.write(element, ty, first)
    })
}

/// `atom.exch.b128` and `atom.cas.b128`, for which the host has no instruction.
fn exchange_wide(cx: &mut Lowering, common: Common) -> Lowered {
    let (compares, ty) = (cx.choose(&[("exch", false), ("cas", true)]), cx.ty()?);
    let (to, address, compared, value) = match (cx.name, compares, common.operands) {
        ("atom", Some(false), [to, address, value]) => (to, address, None, value),
        ("atom", Some(true), [to, address, compared, value]) => {
            (to, address, Some(compared), value)
        }
        _ => return malformed("is neither an exchange nor a compare-and-swap, with its operands"),
    };
    let (place, old) = (cx.place(address, common.space)?, cx.staging(4));
    let compared = compared
        .map(|it| cx.source_for(it, ty, Role::Control))
        .transpose()?;
    let from = cx.source_for(value, ty, Role::Stored)?;
    cx.require_alignment(place, 16, "atomic update");
    let ops = cx.ops_of(|cx| {
        let purpose = Purpose::Flag;
        cx.unaligned_access(
            place,
            16,
            Transfer::Load { to: old, purpose },
            common.consistency,
        );
        let mask = compared.map_or(sgpr::EXEC, |compared| {
            let [low, high] = [0, 2].map(|word| {
                let equal = plain_binary(|a: u64, b: u64| a == b);
                cx.step_with_masks(equal, &[old + word, compared + word], sgpr::ZERO)
                    .1
            });
            cx.combine_masks([low, high, high], |low, high, _| low & high)
        });
        let ops = cx.ops_of(|cx| {
            cx.unaligned_access(place, 16, Transfer::Store { from }, common.consistency)
        });
        let condition = Condition {
            mask,
            is_negated: false,
        };
        cx.push(Op::portable(Guarded { condition, ops }));
    });
    cx.push(Op::portable(Indivisible(ops)));
    cx.part.writes.push(Use::rows(old, 4));
    (cx.part.polls, cx.part.is_ordered) = (true, true);
    cx.next_part();
    cx.part.reads.push(Use::rows(old, 4));
    cx.write(to, ty, old)
}

impl Lowering<'_> {
    /// The ops that `make` adds, taken out of the part again.
    fn ops_of(&mut self, make: impl FnOnce(&mut Self)) -> Vec<Op> {
        self.flush();
        let start = self.part.ops.len();
        make(self);
        self.flush();
        self.part.ops.split_off(start)
    }

    /// Packs elements into staging rows, in a part of their own. The next part is noted to store those rows.
    pub fn staged(&mut self, elements: &[Operand], ty: Ty) -> Lowered<RowId> {
        let bits = elements.len() as u32 * ty.bits();
        let (words, first) = (
            bits.div_ceil(32) as u16,
            self.staging(bits.div_ceil(32) as u16),
        );
        self.pack(elements, ty, first)?;
        self.part.writes.push(Use::rows(first, words));
        self.next_part();
        self.part
            .reads
            .push(Use::rows(first, words).with_role(Role::Stored));
        Ok(first)
    }

    /// A load or a store of any size. `transfer` is given the number of each piece's first word.
    fn in_pieces(
        &mut self,
        place: Place,
        bytes: u32,
        consistency: Consistency,
        transfer: impl Fn(RowId) -> Transfer,
    ) {
        self.require_alignment(place, bytes, transfer(0).verb());
        for start in (0..bytes).step_by(MAX_ACCESS_BYTES as usize) {
            let offset = place.offset.wrapping_add(start.into());
            let (bytes, transfer) = (bytes.min(MAX_ACCESS_BYTES), transfer(start as RowId / 4));
            self.unaligned_access(Place { offset, ..place }, bytes, transfer, consistency);
        }
    }

    fn is_unread(&self, operand: &Operand) -> bool {
        let is_unread = |id| self.function.registers[id as usize].is_unread;
        *operand == Operand::Sink || operand.register().is_some_and(is_unread)
    }
}
