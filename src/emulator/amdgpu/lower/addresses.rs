//! Joins the instructions that make a 64-bit address, which are a quarter of many kernels' work.
//!
//! An addition of the low words and the one that takes its carry become one [`WideSum`], in the place of the second.
//! That also takes over the shift of its index, and a copy of a scalar in its base, if nothing else reads those.

use super::Translator;
use super::chain::{Operand, Part, Place};
use super::operand::FIRST_VGPR;
use super::uses::Uses;
use super::vector::Fields;
use crate::emulator::engine::instruction::Use;
use crate::emulator::engine::lanes::Type;
use crate::emulator::engine::op::Op;
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::{Scalar, Word, sgpr};
use crate::emulator::engine::wide_sum::WideSum;

#[derive(Clone, Copy, PartialEq)]
pub enum Term {
    Row(RowId),
    Uniform(Word),
}

impl Term {
    fn read(self) -> Use {
        match self {
            Self::Row(row) => Use::rows(row, 1),
            Self::Uniform(Word::Register(register)) => Use::scalars(register, 1),
            Self::Uniform(Word::Constant(_)) => Use::scalars(0, 0),
        }
    }
}

/// An addition of two words.
#[derive(Clone, Copy)]
pub struct Addition {
    terms: [Term; 2],
    result: RowId,
    /// The first register of the mask.
    carry: u8,
}

#[derive(Clone, Copy)]
pub struct Sum {
    /// The terms of the low words and of the high words. The second of each is a row, and together they are the index.
    terms: [[Term; 2]; 2],
    shift: u32,
    result: [RowId; 2],
}

/// What an instruction may do for an address.
#[derive(Clone, Copy)]
pub enum Step {
    Low(Addition),
    /// Nothing reads the carry after it, nor the one that it gives.
    High(Addition),
    Shift {
        from: RowId,
        to: RowId,
        count: u32,
    },
    Copy {
        from: Word,
        to: RowId,
    },
    Sum(Sum),
}

/// One instruction of a block.
pub struct Translated {
    pub ops: Vec<Op>,
    pub uses: Uses,
    pub step: Option<Step>,
    /// True if it writes its rows in just the active lanes.
    pub writes_active_lanes: bool,
}

impl Translated {
    fn reads(&self, registers: &Use) -> bool {
        self.uses.reads.iter().any(|it| it.may_overlap(registers))
    }

    fn writes(&self, registers: &Use) -> bool {
        self.uses.writes.iter().any(|it| it.may_overlap(registers))
    }

    fn changes_exec(&self) -> bool {
        self.writes(&Use::scalars(sgpr::EXEC, 2))
    }

    fn remove(&mut self) {
        (self.ops, self.uses, self.step) = Default::default();
    }

    fn become_sum(&mut self, sum: Sum) {
        self.remove();
        self.uses.reads = Vec::from_iter(sum.terms.as_flattened().iter().map(|term| term.read()));
        self.uses.writes = sum.result.map(|row| Use::rows(row, 1)).into();
        self.step = Some(Step::Sum(sum));
    }
}

impl Translator<'_> {
    pub(super) fn address_step(&self, name: &str, fields: &Fields) -> Option<Step> {
        let term = |operand: Operand| match operand.place {
            _ if operand.part != Part::WHOLE || operand.abs || operand.neg => None,
            Place::Code(code @ FIRST_VGPR..) => {
                Some(Term::Row(row::VGPR0 + (code - FIRST_VGPR) as RowId))
            }
            Place::Code(code) => Some(Term::Uniform(self.scalar(code, Type::U32).ok()?.parts()[0])),
            _ => None,
        };
        let is_modified = self.has_dpp() || fields.modifiers.clamp || fields.part != Part::WHOLE;
        if self.target.is_observed || is_modified {
            return None;
        }
        let ([a, b, _], to) = (fields.operands, row::VGPR0 + fields.destination as RowId);
        let addition = |carry| {
            Some(Addition {
                terms: [term(a)?, term(b)?],
                result: to,
                carry,
            })
        };
        match name {
            "add_co_u32" => {
                addition(fields.masks.output.filter(|&it| it <= sgpr::VCC)?).map(Step::Low)
            }
            "addc_co_u32" | "add_co_ci_u32" => {
                let (taken, given) = (fields.masks.input.register()?, fields.masks.output?);
                let is_last = (given == sgpr::DISCARD || self.is_unread(given))
                    && (given == taken || self.is_unread(taken));
                addition(taken).filter(|_| is_last).map(Step::High)
            }
            "lshlrev_b64" => match (term(a)?, term(b)?) {
                (Term::Uniform(Word::Constant(count @ 1..32)), Term::Row(from)) => {
                    Some(Step::Shift { from, to, count })
                }
                _ => None,
            },
            "mov_b32" => match term(a)? {
                Term::Uniform(from) => Some(Step::Copy { from, to }),
                Term::Row(_) => None,
            },
            _ => None,
        }
    }
}

/// The ops of instructions that run one after another. `ends` says that the wave ends after them.
pub fn joined(mut code: Vec<Translated>, wave_size: usize, ends: bool) -> Vec<Op> {
    for position in 0..code.len() {
        if let Some(Step::Low(low)) = code[position].step {
            join_additions(low, &mut code[position..], wave_size);
        }
    }
    for position in (0..code.len()).rev() {
        take_over(&mut code[position..], ends);
    }
    let ops = code.into_iter().flat_map(|it| match it.step {
        Some(Step::Sum(sum)) => vec![Op::vectorised(sum.op())],
        _ => it.ops,
    });
    ops.collect()
}

/// `code` starts with the addition `low`.
fn join_additions(low: Addition, code: &mut [Translated], wave_size: usize) -> Option<()> {
    let carry = Use::scalars(low.carry, wave_size as u16 / 32);
    let (result, sources) = (Use::rows(low.result, 1), low.terms.map(Term::read));
    let is_in_the_way = |it: &Translated| {
        [&carry, &result]
            .iter()
            .any(|own| it.reads(own) || it.writes(own))
            || sources.iter().any(|source| it.writes(source))
            || it.changes_exec()
    };
    let second = 1 + code[1..].iter().position(is_in_the_way)?;
    let Some(Step::High(high)) = code[second].step else {
        return None;
    };
    let reads_first = (high.terms.iter().map(|term| term.read()))
        .any(|read| read.may_overlap(&carry) || read.may_overlap(&result));
    if high.carry != low.carry || reads_first {
        return None;
    }
    let with_row_last = |terms: [Term; 2]| match terms {
        [_, Term::Row(_)] => Some(terms),
        [row @ Term::Row(_), other] => Some([other, row]),
        [Term::Uniform(Word::Constant(0)), other] | [other, Term::Uniform(Word::Constant(0))] => {
            Some([other, Term::Row(row::ZERO)])
        }
        _ => None,
    };
    let sum = Sum {
        terms: [with_row_last(low.terms)?, with_row_last(high.terms)?],
        shift: 0,
        result: [low.result, high.result],
    };
    code[0].remove();
    code[second].become_sum(sum);
    Some(())
}

/// Drops the shift or copy that starts `code`, if sums can do its work for all that reads its result.
fn take_over(code: &mut [Translated], ends: bool) -> Option<()> {
    let step = code[0].step?;
    let (source, mut live) = match step {
        Step::Shift { from, to, .. } => (Use::rows(from, 2), vec![to, to + 1]),
        Step::Copy { from, to } => (Term::Uniform(from).read(), vec![to]),
        _ => return None,
    };
    let (words, mut is_source_whole, mut changed) = (live.len(), true, Vec::new());
    for (position, it) in code.iter().enumerate().skip(1) {
        if live.iter().any(|&row| it.reads(&Use::rows(row, 1))) {
            let Some(Step::Sum(sum)) = it.step.filter(|_| is_source_whole && live.len() == words)
            else {
                return None;
            };
            changed.push((position, sum.taking_over(step)?));
        }
        let overwrites = |&row: &RowId| {
            let mut writes = it.uses.writes.iter();
            it.writes_active_lanes && writes.any(|write| write.covers(&Use::rows(row, 1)))
        };
        live.retain(|row| !overwrites(row));
        if live.is_empty() {
            break;
        }
        if it.changes_exec() || live.iter().any(|&row| it.writes(&Use::rows(row, 1))) {
            return None;
        }
        is_source_whole &= !it.writes(&source);
    }
    if live.is_empty() || ends {
        code[0].remove();
        for (position, sum) in changed {
            code[position].become_sum(sum);
        }
    }
    Some(())
}

impl Sum {
    /// The same sum, from the source of a shift or a copy in place of its result.
    fn taking_over(mut self, step: Step) -> Option<Self> {
        match step {
            Step::Shift { from, to, count } => {
                for (word, terms) in (0..).zip(&mut self.terms) {
                    if terms[0] == Term::Row(to + word) && matches!(terms[1], Term::Row(_)) {
                        terms.reverse();
                    }
                    let is_shifted = |term| [to, to + 1].map(Term::Row).contains(&term);
                    if self.shift != 0 || terms[1] != Term::Row(to + word) || is_shifted(terms[0]) {
                        return None;
                    }
                    terms[1] = Term::Row(from + word);
                }
                self.shift = count;
            }
            Step::Copy { from, to } => {
                for terms in &mut self.terms {
                    if terms[0] == Term::Row(to) {
                        terms[0] = Term::Uniform(from);
                    }
                    if terms[1] == Term::Row(to) {
                        (from == Word::Constant(0)).then(|| terms[1] = Term::Row(row::ZERO))?;
                    }
                }
            }
            _ => return None,
        }
        Some(self)
    }

    fn op(self) -> WideSum {
        let row = |term| match term {
            Term::Row(row) => row,
            Term::Uniform(_) => row::ZERO,
        };
        let word = |term| match term {
            Term::Row(_) => Word::Constant(0),
            Term::Uniform(word) => word,
        };
        WideSum {
            base: self.terms.map(|[base, _]| row(base)),
            uniform_base: Scalar::of_parts(self.terms.map(|[base, _]| word(base))),
            index: self.terms.map(|[_, index]| row(index)),
            shift: self.shift,
            result: self.result,
        }
    }
}
