//! Operations on values that are the same for every lane.

use super::convoy::Convoy;
use super::incident::Executed;
use super::op::{Action, Op};
use super::spaces::Spaces;
use super::wave::{Scalar, ScalarUnit, Word, sgpr};
use crate::vectors::Vectors;

#[derive(Clone, Copy)]
pub struct Operands {
    pub sources: [Scalar; 2],
    /// Where the result's low word and its high word go.
    pub destination: [u8; 2],
    /// Where the second source is saved. Only a [`mask_function`] whose destination is EXEC does that.
    pub saved: [u8; 2],
}

/// Makes the op that applies a function to its operands.
pub type Function = Box<dyn Fn(Operands) -> Op>;

/// `function` takes two sources and SCC, and gives the result and the new SCC. Sources of one word
/// arrive zero-extended.
pub fn function(function: impl Fn(u64, u64, bool) -> (u64, bool) + Copy + 'static) -> Function {
    Box::new(move |operands| applied(function, operands))
}

/// As [`function`], for one whose sources are as wide as its result. It has a quicker op for when it sets EXEC,
/// as it does around each `if` and in each loop.
pub fn mask_function(
    function: impl Fn(u64, u64, bool) -> (u64, bool) + Copy + 'static,
) -> Function {
    Box::new(move |operands| match operands.destination {
        [sgpr::EXEC, sgpr::DISCARD] => Op::vectorised(SetsExec::<_, false>(function, operands)),
        [sgpr::EXEC, _] => Op::vectorised(SetsExec::<_, true>(function, operands)),
        _ => applied(function, operands),
    })
}

fn applied(function: impl Fn(u64, u64, bool) -> (u64, bool) + 'static, operands: Operands) -> Op {
    let is_word = |source: &Scalar| source.parts()[1] == Word::Constant(0);
    match operands.destination[1] == sgpr::DISCARD && operands.sources.iter().all(is_word) {
        true => Op::portable(Applied::<_, false>(function, operands)),
        false => Op::portable(Applied::<_, true>(function, operands)),
    }
}

/// Unless `WIDE`, these two leave out the high words.
#[inline(always)]
fn read<const WIDE: bool>(unit: &ScalarUnit, source: Scalar) -> u64 {
    unit.read(source) & if WIDE { u64::MAX } else { u32::MAX.into() }
}

#[inline(always)]
fn write<const WIDE: bool>(unit: &mut ScalarUnit, [low, high]: [u8; 2], value: u64) {
    unit.set_word(low, value as u32);
    if WIDE {
        unit.set_word(high, (value >> 32) as u32);
    }
}

struct Applied<F, const WIDE: bool>(F, Operands);

impl<F: Fn(u64, u64, bool) -> (u64, bool) + 'static, const WIDE: bool> Action for Applied<F, WIDE> {
    #[inline(always)]
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, _: &mut Spaces) -> Executed {
        let Operands {
            sources: [a, b],
            destination,
            ..
        } = self.1;
        convoy.each_unit_with(
            sgpr::overlaps_exec(destination[0], 2),
            #[inline(always)]
            |unit| {
                let (a, b) = (read::<WIDE>(unit, a), read::<WIDE>(unit, b));
                let (result, scc) = self.0(a, b, unit.word(sgpr::SCC) != 0);
                write::<WIDE>(unit, destination, result);
                unit.set_word(sgpr::SCC, scc.into());
            },
        );
        Ok(())
    }
}

struct SetsExec<F, const WIDE: bool>(F, Operands);

impl<F: Fn(u64, u64, bool) -> (u64, bool) + 'static, const WIDE: bool> Action
    for SetsExec<F, WIDE>
{
    #[inline(always)]
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, _: &mut Spaces) -> Executed {
        let (
            Operands {
                sources: [a, b],
                saved,
                ..
            },
            halves,
        ) = (self.1, convoy.halves());
        convoy.waves.change_exec(
            halves,
            #[inline(always)]
            |unit| {
                let (a, b) = (read::<WIDE>(unit, a), read::<WIDE>(unit, b));
                let (result, scc) = self.0(a, b, unit.word(sgpr::SCC) != 0);
                write::<WIDE>(unit, saved, b);
                write::<WIDE>(unit, [sgpr::EXEC, sgpr::EXEC + 1], result);
                unit.set_word(sgpr::SCC, scc.into());
            },
        );
        Ok(())
    }
}
