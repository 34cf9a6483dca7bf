//! Parses the body of one function. `image/ptx/` has read the module's declarations.

mod names;
pub mod needs;
mod operand;
mod typing;

use super::module::{Declared, Module, Variable, range_in};
use super::syntax::{Instruction, Operand, Symbol};
use super::types::{Space, Ty};
use crate::image::ptx::tokens::Tokens;
use crate::image::ptx::variable;
use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use names::{Meaning, Scopes};
use std::ops::Range;
use std::sync::Arc;

/// The instruction with which each function starts. No text can spell it.
pub const ENTER: &str = "(enter)";

/// A function as it is written.
#[derive(Default)]
pub struct Body {
    /// The first is [`ENTER`], which has the registers among the parameters as its destination. Each `ret` has
    /// those among the results as its operand. No path runs past the last.
    pub code: Vec<Instruction>,
    pub registers: Vec<DeclaredRegister>,
    pub variables: Vec<OwnVariable>,
    /// Registers or variables.
    pub params: Vec<Operand>,
    pub results: Vec<Operand>,
}

#[derive(Clone)]
pub struct DeclaredRegister {
    /// Where the text first names it.
    pub name: Range<u32>,
    pub ty: Ty,
}

pub struct OwnVariable {
    pub variable: Variable,
    /// The last local variable before it whose scope was still open. Those of closed scopes may share its memory.
    pub after: Option<u32>,
}

/// What a label stands for.
enum Labelled<'a> {
    Instruction(u32),
    Targets(Vec<&'a str>),
}

struct Parser<'a> {
    module: &'a Module,
    tokens: Tokens<'a>,
    /// Where the text of `tokens` ends in the module's.
    end: usize,
    body: Body,
    scopes: Scopes<'a>,
    /// Each branch's place in the code, its scope, and the label that it names.
    branches: Vec<(usize, usize, &'a str)>,
    labels: HashMap<(usize, &'a str), Labelled<'a>>,
    /// Each with its [common type](typing::common_type).
    spellings: HashMap<&'a str, (Arc<str>, Option<Ty>)>,
    /// The mnemonic whose operands are being read.
    current: &'a str,
}

/// `function` must have a body.
pub fn body(module: &Module, function: &Declared) -> Result<Body> {
    let range = function.body.clone().unwrap_or_default();
    let mut parser = Parser {
        module,
        tokens: Tokens::new(&module.text[range.clone()]),
        end: range.end,
        body: Body::default(),
        scopes: Scopes::new(),
        branches: Vec::new(),
        labels: HashMap::default(),
        spellings: HashMap::default(),
        current: "",
    };
    (parser.signature(function))
        .map_err(|problem| module.error_at(function.params.start, problem))?;
    let entered = Operand::List(registers_among(&parser.body.params));
    (parser.body.code).push(Instruction::implied(
        ENTER,
        vec![entered],
        range.start as u32,
    ));
    while !parser.tokens.rest().is_empty() {
        let start = parser.position();
        (parser.statement()).map_err(|problem| module.error_at(start, problem))?;
    }
    let results = Operand::List(registers_among(&parser.body.results));
    (parser.body.code).push(Instruction::implied("ret", vec![results], range.end as u32));
    for (index, scope, label) in std::mem::take(&mut parser.branches) {
        let start = parser.body.code[index].span.start as usize;
        (parser.resolve(index, scope, label)).map_err(|problem| module.error_at(start, problem))?;
    }
    Ok(parser.body)
}

fn registers_among(operands: &[Operand]) -> Vec<Operand> {
    let is_register = |operand: &&Operand| !matches!(operand, Operand::Symbol(..));
    operands.iter().filter(is_register).cloned().collect()
}

impl<'a> Parser<'a> {
    fn position(&self) -> usize {
        self.end - self.tokens.remaining()
    }

    fn signature(&mut self, function: &Declared) -> Result<()> {
        let text = &self.module.text;
        let [results, params] = [&function.results, &function.params]
            .map(|range| variable::Variable::read_list(&mut Tokens::new(&text[range.clone()])));
        self.body.results = self.declare_all(results?)?;
        self.body.params = self.declare_all(params?)?;
        if let Some((offsets, _)) = &function.arguments {
            ensure!(
                self.body.variables.len() == offsets.len() && self.body.results.is_empty(),
                "a kernel's parameters must all be `.param`, and it has no result"
            );
            for (own, &offset) in self.body.variables.iter_mut().zip(offsets) {
                (own.variable.space, own.variable.address) = (Space::Param, offset.into());
            }
            self.scopes.innermost().last_local = None;
        }
        Ok(())
    }

    fn declare_all(&mut self, declared: Vec<variable::Variable<'a>>) -> Result<Vec<Operand>> {
        let mut operand = |declared: &variable::Variable<'a>| {
            self.declare(declared)?;
            self.named(declared.name)
        };
        declared.iter().map(&mut operand).collect()
    }

    fn declare(&mut self, declared: &variable::Variable<'a>) -> Result<()> {
        let name = declared.name;
        let meaning = match declared.space {
            ".reg" => {
                let Some(ty) = declared.element.strip_prefix('.').and_then(Ty::named) else {
                    bail!("`{name:.200}` has no type that a register can have");
                };
                let length = match declared.lengths[..] {
                    [] => None,
                    [length @ (2 | 4 | 8)] => Some(length as u32),
                    _ => bail!("the register `{name:.200}` cannot be an array"),
                };
                Meaning::Unused { ty, length }
            }
            ".global" | ".const" => {
                let place = range_in(&self.module.text, name.as_bytes()).start;
                match self.module.inner_variables.get(&place) {
                    Some(&index) if declared.numbered.is_none() => {
                        Meaning::Symbol(Symbol::Variable(index))
                    }
                    _ => bail!("`{name:.200}` is not one variable of a known size"),
                }
            }
            ".shared" | ".local" | ".param" => {
                let first = self.body.variables.len() as u32;
                (0..declared.count()?).try_for_each(|_| self.add_variable(declared))?;
                Meaning::Symbol(Symbol::Own(first))
            }
            _ => bail!("`{name:.200}` has no state space"),
        };
        self.scopes.declare(name, declared.numbered, meaning)
    }

    fn add_variable(&mut self, declared: &variable::Variable) -> Result<()> {
        let index = self.body.variables.len() as u32;
        let (space, after) = match declared.is_shared() {
            true => (Space::Shared, None),
            false => (
                Space::Local,
                self.scopes.innermost().last_local.replace(index),
            ),
        };
        let mut variable = Variable::new(declared, space)?;
        // A GPU passes these in registers, so their alignment does not bind it.
        if declared.space == ".param" {
            let widest = 1 << variable.bytes.clamp(1, 16).ilog2();
            variable.alignment = variable.alignment.max(widest);
        }
        self.body.variables.push(OwnVariable { variable, after });
        Ok(())
    }

    fn statement(&mut self) -> Result<()> {
        if !self.tokens.rest().starts_with(b".") {
            return match self.tokens.rest()[0] {
                b'{' => self.tokens.require("{").and(self.scopes.open()),
                b'}' => self.tokens.require("}").and(self.scopes.close()),
                b';' => self.tokens.require(";"),
                b'#' => {
                    self.tokens.line();
                    Ok(())
                }
                _ => self.instruction(),
            };
        }
        match self.tokens.peek().unwrap_or_default() {
            ".loc" | ".file" => _ = self.tokens.line(),
            ".pragma" => _ = self.tokens.statement()?,
            ".extern" => _ = self.tokens.next(),
            _ => {
                let all = variable::Variable::read_all(&mut self.tokens)?;
                all.iter().try_for_each(|declared| self.declare(declared))?;
            }
        }
        Ok(())
    }

    /// Reads an instruction or a label.
    fn instruction(&mut self) -> Result<()> {
        let start = self.position() as u32;
        let guard = self.tokens.accept("@").then(|| self.operand(0));
        let (guard, word) = (guard.transpose()?, self.tokens.compound()?);
        if guard.is_none() && self.tokens.accept(":") {
            return self.label(word);
        }
        let (mnemonic, ty) = self.mnemonic(word)?;
        self.current = word;
        let mut instruction = Instruction {
            mnemonic,
            guard,
            operands: Vec::new(),
            span: start..start,
        };
        match instruction.name() {
            name @ ("bra" | "brx") => {
                if name == "brx" {
                    instruction.operands.push(self.operand(0)?);
                    self.tokens.require(",")?;
                }
                let branch = (self.body.code.len(), self.scopes.innermost().number);
                (self.branches).push((branch.0, branch.1, self.tokens.name()?));
            }
            "ret" => {
                (instruction.operands).push(Operand::List(registers_among(&self.body.results)))
            }
            "call" => instruction.operands = self.call()?,
            _ if self.tokens.rest().starts_with(b";") => {}
            _ => instruction.operands = self.operands(0)?,
        }
        if let Some(ty) = ty {
            typing::check(ty, &instruction.operands, &self.body.registers)?;
        }
        instruction.span.end = self.position() as u32;
        self.body.code.push(instruction);
        self.tokens.require(";")
    }

    /// `word` is its start. Space may stand before a modifier.
    fn mnemonic(&mut self, word: &'a str) -> Result<(Arc<str>, Option<Ty>)> {
        let is_modifier = |rest: &[u8]| matches!(rest, [b'.', next, ..] if !next.is_ascii_digit());
        if is_modifier(self.tokens.rest()) {
            let mut joined = word.to_owned();
            while is_modifier(self.tokens.rest()) {
                self.tokens.skip_bytes(1);
                joined.extend([".", self.tokens.compound()?]);
            }
            return self.spelling(&joined);
        }
        if let Some(known) = self.spellings.get(word) {
            return Ok(known.clone());
        }
        let spelling = self.spelling(word)?;
        Ok(self.spellings.entry(word).or_insert(spelling).clone())
    }

    fn spelling(&self, word: &str) -> Result<(Arc<str>, Option<Ty>)> {
        let name = word.split('.').next().unwrap_or_default();
        ensure!(
            names::is_instruction(name)
                || self.module.is_newer && name.starts_with(char::is_lowercase),
            "`{name:.40}` is no instruction of PTX"
        );
        self.module.dialect.allow(word)?;
        Ok((word.into(), typing::common_type(word)))
    }

    /// The results, the function and the arguments.
    fn call(&mut self) -> Result<Vec<Operand>> {
        let mut operands = vec![Operand::List(Vec::new()); 3];
        if self.tokens.rest().starts_with(b"(") {
            operands[0] = Operand::List(self.enclosed(")", 0)?);
            self.tokens.require(",")?;
        }
        operands[1] = self.operand(0)?;
        while self.tokens.accept(",") {
            match self.tokens.rest().starts_with(b"(") {
                true => operands[2] = Operand::List(self.enclosed(")", 0)?),
                // A prototype or a list of targets, which only an assembler needs.
                false => _ = self.tokens.name()?,
            }
        }
        Ok(operands)
    }

    fn label(&mut self, name: &'a str) -> Result<()> {
        let labelled = match self.tokens.peek() {
            Some(".callprototype" | ".calltargets") => return self.tokens.statement().map(drop),
            Some(".branchtargets") => {
                self.tokens.next();
                let list = Tokens::new(self.tokens.statement()?);
                Labelled::Targets(list.filter(|token| *token != ",").collect())
            }
            _ => Labelled::Instruction(self.body.code.len() as u32),
        };
        let key = (self.scopes.innermost().number, name);
        ensure!(
            self.labels.insert(key, labelled).is_none(),
            "the label `{name:.200}` is defined twice"
        );
        Ok(())
    }

    /// Gives a branch its last operand.
    fn resolve(&mut self, index: usize, scope: usize, name: &'a str) -> Result<()> {
        let find = |name: &'a str| {
            let mut scopes = self.scopes.outwards_from(scope);
            scopes.find_map(|scope| self.labels.get(&(scope, name)))
        };
        let label = |name: &'a str| match find(name) {
            Some(&Labelled::Instruction(target)) => Ok(Operand::Label(target)),
            _ => bail!("there is no label `{name:.200}`"),
        };
        let operand = match (self.body.code[index].name(), find(name)) {
            ("bra", _) => label(name)?,
            (_, Some(Labelled::Targets(all))) => {
                Operand::List(all.iter().map(|name| label(name)).collect::<Result<_>>()?)
            }
            _ => bail!("there is no list of branch targets `{name:.200}`"),
        };
        self.body.code[index].operands.push(operand);
        Ok(())
    }
}
