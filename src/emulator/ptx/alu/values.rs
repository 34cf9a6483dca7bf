//! Takes an instruction's operands as typed values, and applies functions of one lane to them.

use crate::emulator::engine::lanes::{Operation, plain_ternary, unary};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed, unsupported};
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::Ty;
use crate::text::counted;

#[derive(Clone, Copy)]
pub struct Value {
    pub row: RowId,
    pub ty: Ty,
}

impl Value {
    pub fn new(row: RowId, ty: Ty) -> Self {
        Self { row, ty }
    }
}

/// The low bits of a number, which are signed or not. The count is from 1 to 127.
pub fn low_bits(value: i128, count: u32, is_signed: bool) -> i128 {
    match is_signed {
        true => value << (128 - count) >> (128 - count),
        false => value & ((1 << count) - 1),
    }
}

/// The nearest integer that fits in so many bits.
pub fn clamped(value: i128, bits: u32, is_signed: bool) -> i128 {
    match is_signed {
        true => value.clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1),
        false => value.clamp(0, (1 << bits) - 1),
    }
}

pub fn is_integer(ty: Ty) -> bool {
    use Ty::*;
    matches!(ty, U8 | U16 | U32 | U64 | S8 | S16 | S32 | S64)
}

/// Newer processors have types for which it is valid.
pub fn refuse<T>(ty: Ty) -> Lowered<T> {
    unsupported(format!("`.{}`", ty.name()))
}

pub fn require(ty: Ty, allowed: &[Ty]) -> Lowered {
    if allowed.contains(&ty) {
        Ok(())
    } else {
        refuse(ty)
    }
}

impl<'a> Lowering<'a> {
    /// The operands after the destination, which must be this many.
    pub(super) fn inputs(&self, count: usize) -> Lowered<&'a [Operand]> {
        match self.instruction.operands.as_slice() {
            [_, inputs @ ..] if inputs.len() == count => Ok(inputs),
            all => {
                let wanted = counted(count as u64 + 1, "operand");
                malformed(format!("takes {wanted}, and has {}", all.len()))
            }
        }
    }

    pub(super) fn value(&mut self, operand: &Operand, ty: Ty) -> Lowered<Value> {
        Ok(Value::new(self.source(operand, ty)?, ty))
    }

    /// All the operands after the destination.
    pub(super) fn values<const COUNT: usize>(
        &mut self,
        types: [Ty; COUNT],
    ) -> Lowered<[Value; COUNT]> {
        let all = self.each_value(&types)?;
        Ok(std::array::from_fn(|index| all[index]))
    }

    pub(super) fn each_value(&mut self, types: &[Ty]) -> Lowered<Vec<Value>> {
        let typed = self.inputs(types.len())?.iter().zip(types);
        typed
            .map(|(operand, &ty)| self.value(operand, ty))
            .collect()
    }

    /// Writes the destination. The number of operands has been checked.
    pub(super) fn give(&mut self, ty: Ty, row: RowId) -> Lowered {
        self.write(&self.instruction.operands[0], ty, row)
    }

    pub(super) fn finish(&mut self, ty: Ty, operation: Operation, sources: &[RowId]) -> Lowered {
        let row = self.step(operation, sources);
        self.give(ty, row)
    }

    /// An instruction that is one op. That sees sources of fewer than 32 bits as they lie, with anything above them.
    pub(super) fn apply(&mut self, result: Ty, sources: &[Ty], operation: Operation) -> Lowered {
        let values = self.each_value(sources)?;
        self.finish(
            result,
            operation,
            &Vec::from_iter(values.iter().map(|it| it.row)),
        )
    }

    /// The value in at least 32 bits, with its sign if its type has one.
    pub(super) fn extended(&mut self, Value { row, ty }: Value) -> RowId {
        match (32_u32.saturating_sub(ty.bits()), ty.is_signed()) {
            (0, _) => row,
            (spare, true) => self.step(unary(move |word: i32| word << spare >> spare), &[row]),
            (spare, false) => self.step(unary(move |word: u32| word << spare >> spare), &[row]),
        }
    }

    /// Applies a function of up to three values, lane by lane. It sees a signed integer with its sign and anything
    /// else as its bits, and the low bits of its result are kept.
    pub(super) fn rarely(
        &mut self,
        result: Ty,
        sources: &[Value],
        function: impl Fn([i128; 3]) -> i128 + 'static,
    ) -> RowId {
        self.call_for_each_lane(result, sources, Box::new(function))
    }

    /// An instruction that is one such function.
    pub(super) fn apply_rarely(
        &mut self,
        result: Ty,
        sources: &[Ty],
        function: impl Fn([i128; 3]) -> i128 + 'static,
    ) -> Lowered {
        let sources = self.each_value(sources)?;
        let row = self.rarely(result, &sources, function);
        self.give(result, row)
    }

    fn call_for_each_lane(
        &mut self,
        result: Ty,
        sources: &[Value],
        function: Box<dyn Fn([i128; 3]) -> i128>,
    ) -> RowId {
        let absent = Value::new(row::ZERO, Ty::B32);
        let sources: [Value; 3] =
            std::array::from_fn(|index| *sources.get(index).unwrap_or(&absent));
        let [first, second, third] = sources.map(|it| (it.ty.bits().min(64), it.ty.is_signed()));
        let read = |bits: u64, (count, is_signed)| low_bits(bits.into(), count, is_signed);
        let call =
            move |a, b, c| function([read(a, first), read(b, second), read(c, third)]) as u64;
        if result.words() == 1 && sources.iter().all(|it| it.ty.words() == 1) {
            let narrow = move |a: u32, b: u32, c: u32| call(a.into(), b.into(), c.into()) as u32;
            return self.step(plain_ternary(narrow), &sources.map(|it| it.row));
        }
        // A source of one word may lie in the last row that there is.
        let rows = sources.map(
            |Value { row, ty }| match ty.words() == 1 && row != row::ZERO {
                true => self.step(unary(|word: u32| u64::from(word)), &[row]),
                false => row,
            },
        );
        self.step(plain_ternary(call), &rows)
    }
}
