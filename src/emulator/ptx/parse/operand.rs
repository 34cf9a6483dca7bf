//! Parses operands.

use super::names::{Meaning, is_special, is_special_triple};
use super::{DeclaredRegister, Parser};
use crate::emulator::ptx::module::range_in;
use crate::emulator::ptx::syntax::{Address, Instruction, Operand, RegisterId, Symbol};
use crate::emulator::ptx::types::{Space, Ty};
use crate::image::ptx::expression::{Constant, expression};
use crate::image::ptx::tokens::word_length;
use anyhow::{Result, bail, ensure};

/// A vector in an address is as deep as real operands go.
const MAX_DEPTH: usize = 4;

fn starts_name(text: &[u8]) -> bool {
    matches!(text, [b'%' | b'_' | b'$' | b'a'..=b'z' | b'A'..=b'Z', ..])
        && text
            .strip_prefix(b"WARP_SZ")
            .is_none_or(|rest| word_length(rest) > 0)
}

impl<'a> Parser<'a> {
    /// One or more, with commas between them.
    pub(super) fn operands(&mut self, depth: usize) -> Result<Vec<Operand>> {
        let mut all = Vec::with_capacity(3);
        loop {
            let mut operand = self.operand(depth)?;
            if let (Operand::Register(id), [b'+', ..]) = (&operand, self.tokens.rest()) {
                operand = Operand::Plus(*id, self.offset()?);
            }
            if self.tokens.accept("|") {
                operand = Operand::Pair(Box::new([operand, self.operand(depth + 1)?]));
            }
            all.push(operand);
            if !self.tokens.accept(",") {
                return Ok(all);
            }
        }
    }

    pub(super) fn operand(&mut self, depth: usize) -> Result<Operand> {
        ensure!(depth < MAX_DEPTH, "an operand is nested too deeply");
        let rest = self.tokens.rest();
        if starts_name(rest) {
            let word = self.tokens.compound()?;
            let operand = self.named(word)?;
            return self.displaced(operand);
        }
        let after = rest.get(1..).unwrap_or_default().trim_ascii_start();
        let is_applied_to_name = starts_name(after);
        match rest.first() {
            Some(b'[') => self.address(depth),
            Some(b'{') => self.enclosed("}", depth).map(Operand::Vector),
            Some(&sign @ (b'!' | b'-')) if is_applied_to_name => {
                self.tokens.skip_bytes(1);
                match (sign, self.operand(depth + 1)?) {
                    (b'!', Operand::Register(id)) => Ok(Operand::Not(id)),
                    (b'!', _) => bail!("`!` stands before what is no predicate"),
                    (_, operand) => Ok(Operand::Minus(operand.into())),
                }
            }
            _ => Ok(match self.constant()? {
                Constant::Single(bits) => Operand::Single(bits),
                Constant::Double(value) => Operand::Double(value),
                integer => Operand::Integer(integer.integer()?),
            }),
        }
    }

    fn constant(&mut self) -> Result<Constant> {
        expression(&mut self.tokens, &|_, _| None)
    }

    /// The operands from an opening bracket to this closing one.
    pub(super) fn enclosed(&mut self, closing: &str, depth: usize) -> Result<Vec<Operand>> {
        self.tokens.skip_bytes(1);
        if self.tokens.accept(closing) {
            return Ok(Vec::new());
        }
        let elements = self.operands(depth + 1)?;
        self.tokens.require(closing).map(|()| elements)
    }

    /// What a `+` or a `-` adds, if one comes next.
    fn offset(&mut self) -> Result<i64> {
        match self.tokens.rest().first() {
            Some(b'+' | b'-') => Ok(self.constant()?.integer()? as i64),
            _ => Ok(0),
        }
    }

    /// Adds what follows a variable's name: an offset in bytes, or an index.
    fn displaced(&mut self, operand: Operand) -> Result<Operand> {
        let Operand::Symbol(symbol, _) = operand else {
            return Ok(operand);
        };
        if !self.tokens.accept("[") {
            return Ok(Operand::Symbol(symbol, self.offset()?));
        }
        let variable = match symbol {
            Symbol::Variable(index) => &self.module.variables[index as usize],
            Symbol::Own(index) => &self.body.variables[index as usize].variable,
            Symbol::Function(_) => bail!("a function has no elements"),
        };
        let (space, element_bytes) = (variable.space, variable.element_bytes);
        let index = starts_name(self.tokens.rest()).then(|| self.tokens.name());
        let (index, more) = match index.transpose()? {
            Some(name) => (Some(self.named(name)?), self.offset()? as u64),
            None => (None, self.constant()?.integer()?),
        };
        self.tokens.require("]")?;
        let start = Operand::Symbol(symbol, more.wrapping_mul(element_bytes) as i64);
        match index {
            Some(Operand::Register(index)) => {
                Ok(self.indexed((start, space), index, element_bytes))
            }
            Some(_) => bail!("an index is a register or a constant"),
            None => Ok(start),
        }
    }

    /// Works out the address of an element in a register of its own, ahead of the instruction that names it.
    fn indexed(
        &mut self,
        (start, space): (Operand, Space),
        index: RegisterId,
        element_bytes: u64,
    ) -> Operand {
        let (at, base) = (
            self.position() as u32,
            Operand::Register(self.body.registers.len() as RegisterId),
        );
        self.body.registers.push(DeclaredRegister {
            name: at..at,
            ty: Ty::B64,
        });
        let is_access = !self.current.starts_with("mov") && !self.current.starts_with("cvta");
        let is_generic =
            is_access && !(Space::NAMES.iter()).any(|(name, _)| self.current.contains(name));
        let first = match Space::NAMES.iter().find(|it| is_generic && it.1 == space) {
            Some((name, _)) => format!("cvta.{name}.u64"),
            None => "mov.u64".to_owned(),
        };
        let second = match self.body.registers[index as usize].ty.bits() {
            64 => "mad.lo.s64",
            _ => "mad.wide.u32",
        };
        let terms = [
            Operand::Register(index),
            Operand::Integer(element_bytes),
            base.clone(),
        ];
        self.body.code.extend([
            Instruction::implied(&first, vec![base.clone(), start], at),
            Instruction::implied(
                second,
                [base.clone()].into_iter().chain(terms).collect(),
                at,
            ),
        ]);
        let (offset, rest) = (0, Vec::new());
        match is_access {
            true => Operand::Address(Box::new(Address { base, offset, rest })),
            false => base,
        }
    }

    fn address(&mut self, depth: usize) -> Result<Operand> {
        self.tokens.skip_bytes(1);
        let (base, offset) = match self.operand(depth + 1)? {
            Operand::Symbol(symbol, offset) => (Operand::Symbol(symbol, 0), offset),
            base @ (Operand::Register(_) | Operand::Integer(_)) => (base, self.offset()?),
            _ => bail!("an address starts with a register, a variable or an integer"),
        };
        let rest = match self.tokens.accept(",") {
            true => self.operands(depth + 1)?,
            false => Vec::new(),
        };
        self.tokens.require("]")?;
        self.tokens.accept(".unified");
        Ok(Operand::Address(Box::new(Address { base, offset, rest })))
    }

    /// `word` is a name, perhaps with a dot and the part that is meant.
    pub(super) fn named(&mut self, word: &'a str) -> Result<Operand> {
        let (name, part) = match word.split_once('.') {
            Some((name, part)) => (name, Some(part)),
            None => (word, None),
        };
        let (text, registers) = (&self.module.text, &mut self.body.registers);
        let number = |ty, count| {
            let (first, place) = (registers.len(), range_in(text, name.as_bytes()));
            let name = place.start as u32..place.end as u32;
            registers.resize(first + count as usize, DeclaredRegister { name, ty });
            first as RegisterId
        };
        let found = self.scopes.find(name, number);
        let found = found.or_else(|| self.module.symbols.get(name).copied().map(Meaning::Symbol));
        let axis = part.and_then(|part| ["xyzw", "rgba"].iter().find_map(|all| all.find(part)));
        let axis = axis.filter(|_| part.is_some_and(|part| part.len() == 1));
        if found.is_none() && name.starts_with('%') {
            self.module.dialect.allow(name)?;
        }
        Ok(match (found, part) {
            (Some(Meaning::Symbol(symbol)), None) => Operand::Symbol(symbol, 0),
            (Some(Meaning::Registers { first, length }), _) => match (length, part, axis) {
                (None, None, _) => Operand::Register(first),
                (None, Some(part), _) => Operand::Selected(first, part.into()),
                (Some(length), None, _) => {
                    Operand::Vector((first..first + length).map(Operand::Register).collect())
                }
                (Some(length), _, Some(axis)) if (axis as u32) < length => {
                    Operand::Register(first + axis as u32)
                }
                _ => bail!("`{word:.200}` is no element of its vector"),
            },
            (None, None) if name == "_" => Operand::Sink,
            _ => match (name.strip_prefix('%'), part, axis) {
                (Some(special), None, _) if is_special(special) => Operand::Special(special.into()),
                (Some(special), _, axis @ Some(_)) | (Some(special), None, axis)
                    if is_special_triple(special) =>
                {
                    let element = |axis: usize| match "xyz".get(axis..=axis) {
                        Some(axis) => Operand::Special(format!("{special}.{axis}").into()),
                        None => Operand::Integer(0),
                    };
                    axis.map_or_else(|| Operand::Vector((0..4).map(element).collect()), element)
                }
                _ => bail!("`{word:.200}` is not declared"),
            },
        })
    }
}
