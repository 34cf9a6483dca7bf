//! Loads a module: finds its functions, and places its variables.

use super::parse::needs::Dialect;
use super::program::{Linking, Program};
use super::syntax::Symbol;
use super::types::{Space, Ty};
use crate::emulator::engine::memory::{AddressSpace, Part};
use crate::emulator::sources::readable;
use crate::fail;
use crate::image::ptx::module::parse;
use crate::image::ptx::tokens::{Tokens, line_of};
use crate::image::ptx::variable::{self, declared_in};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

/// Nothing lies in this many bytes before each variable, so that an overrun of one reaches no other.
const GAP_BYTES: u64 = 64 << 10;
const MAX_CONSTANT_BYTES: u64 = 64 << 10;
const MAX_ALIGNMENT: u64 = 1 << 20;

const NEWEST_VERSION: [u32; 2] = [9, 0];

/// The address of the first function, and the distance to the next. No memory lies there.
const FIRST_FUNCTION: u64 = 1 << 20;
const FUNCTION_STEP: u64 = 16;

pub struct Module {
    pub(super) text: Arc<[u8]>,
    pub(super) functions: Vec<Declared>,
    pub(super) variables: Vec<Variable>,
    pub(super) symbols: HashMap<Box<str>, Symbol>,
    /// The global and constant variables that functions declare, by where their names stand.
    pub(super) inner_variables: HashMap<usize, u32>,
    /// Where the text after each `.file` lies.
    pub(super) files: Vec<Range<usize>>,
    /// The functions whose addresses initialisers hold.
    pub(super) addressed: BTreeSet<u32>,
    /// The generic address of address 0 of the constant space.
    pub(super) constants: u64,
    pub(super) is_debug: bool,
    /// True if it may have instructions whose names the parser does not know.
    pub(super) is_newer: bool,
    pub(super) dialect: Dialect,
    /// The number in its `.target`.
    pub(super) sm: u32,
    kernels: Mutex<HashMap<String, Arc<Program>>>,
}

/// A function, with the places of its parts in the text.
pub struct Declared {
    pub name: Box<str>,
    pub results: Range<usize>,
    pub params: Range<usize>,
    /// `None` if it is defined elsewhere.
    pub body: Option<Range<usize>>,
    /// For a kernel: each parameter's offset, and the size of them all.
    pub arguments: Option<(Vec<u32>, u32)>,
}

#[derive(Clone)]
pub struct Variable {
    pub name: Box<str>,
    pub space: Space,
    /// 0 for dynamic shared memory.
    pub bytes: u64,
    pub element_bytes: u64,
    pub alignment: u64,
    /// In its space. That of a shared variable depends on the kernel, and a local one's counts from its frame.
    pub address: u64,
    /// True if another module is to define it.
    pub is_missing: bool,
}

impl Variable {
    pub(super) fn new(declared: &variable::Variable, space: Space) -> Result<Self> {
        let (name, alignment) = (declared.name, declared.alignment());
        ensure!(!declared.element.is_empty(), "`{name:.200}` has no type");
        ensure!(
            alignment.is_power_of_two() && alignment <= MAX_ALIGNMENT,
            "the alignment of `{name:.200}` is not a power of two up to {MAX_ALIGNMENT}"
        );
        Ok(Self {
            name: name.into(),
            space,
            bytes: declared.bytes(),
            element_bytes: declared.element_bytes,
            alignment,
            address: 0,
            is_missing: declared.is_extern && space != Space::Shared,
        })
    }

    /// Where an aligned value at an offset of it lies among the kernel's arguments, if it is a parameter that has one.
    pub(super) fn argument(&self, offset: i64, ty: Ty) -> Option<u32> {
        let (offset, bytes) = (u64::try_from(offset).ok()?, u64::from(ty.bits() / 8));
        let is_inside = self.space == Space::Param && offset + bytes <= self.bytes;
        let start = self.address + offset;
        (is_inside && (1..=8).contains(&bytes) && start.is_multiple_of(bytes))
            .then_some(start as u32)
    }
}

pub fn function_address(index: u32) -> u64 {
    FIRST_FUNCTION + FUNCTION_STEP * u64::from(index)
}

/// Where a part of a text lies in it.
pub fn range_in(text: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
    let start = start.min(text.len() - part.len());
    start..start + part.len()
}

/// The error for what is malformed at an offset of a text.
pub fn error_at(text: &[u8], offset: usize, problem: impl std::fmt::Display) -> anyhow::Error {
    let line = line_of(text, offset);
    anyhow!("the PTX is malformed at line {line}: {problem:#}")
}

impl Module {
    pub fn load(text: &[u8], space: &mut AddressSpace) -> Result<Self> {
        let parsed = parse(text)?;
        let at = |part: &[u8], problem| error_at(text, range_in(text, part).start, problem);
        if let Some(stray) = parsed.stray {
            let token = Tokens::new(stray).next().unwrap_or_default();
            return Err(at(stray, anyhow!("`{token:.40}` starts no declaration")));
        }
        if !parsed.has_wide_addresses {
            fail!(
                NoDevice,
                "the emulator runs PTX with `.address_size 64`, and this has 32-bit addresses; compile it for 64 bits"
            );
        }
        let mut module = Self {
            text: text.into(),
            functions: Vec::new(),
            variables: Vec::new(),
            symbols: HashMap::new(),
            inner_variables: HashMap::new(),
            files: Vec::from_iter(parsed.files.iter().map(|file| range_in(text, file))),
            addressed: BTreeSet::new(),
            constants: 0,
            is_debug: parsed.is_debug,
            is_newer: parsed.version > NEWEST_VERSION,
            dialect: Dialect::new(parsed.version, &parsed.target),
            sm: parsed.target.sm().unwrap_or(0),
            kernels: Mutex::default(),
        };
        // A definition takes the place of a declaration.
        let mut functions = Vec::from_iter(&parsed.functions);
        functions.sort_by_key(|function| function.body.is_none());
        for function in functions {
            let symbol = Symbol::Function(module.functions.len() as u32);
            module.symbols.entry(function.name.into()).or_insert(symbol);
            module.functions.push(Declared {
                name: function.name.into(),
                results: range_in(text, function.results),
                params: range_in(text, function.params),
                body: function.body.map(|body| range_in(text, body)),
                arguments: function.kernel.as_ref().map(|kernel| {
                    let offsets = kernel.params.iter().map(|param| param.offset);
                    (offsets.collect(), kernel.argument_bytes)
                }),
            });
        }
        for [alias, name] in parsed.aliases {
            let symbol = module.symbols.get(name).copied();
            let unknown = || at(name.as_bytes(), anyhow!("`{name:.200}` is not declared"));
            (module.symbols).insert(alias.into(), symbol.ok_or_else(unknown)?);
        }

        let (mut written, mut declared) = (parsed.variables, Vec::new());
        written.sort_by_key(|variable| variable.is_extern);
        for variable in written {
            let count = variable
                .count()
                .map_err(|problem| at(variable.name.as_bytes(), problem))?;
            for number in 0..count {
                let suffix = variable
                    .numbered
                    .map_or_else(String::new, |_| number.to_string());
                let name = variable.name.to_owned() + &suffix;
                if let Entry::Vacant(symbol) = module.symbols.entry(name.into()) {
                    symbol.insert(Symbol::Variable(declared.len() as u32));
                    declared.push(variable.clone());
                }
            }
        }
        for body in parsed.functions.iter().filter_map(|function| function.body) {
            let found = declared_in(body, ".global").chain(declared_in(body, ".const"));
            let has_size = |it: &variable::Variable| it.bytes() > 0 || !it.initializer.is_empty();
            for variable in found.flatten().flatten().filter(has_size) {
                let place = range_in(text, variable.name.as_bytes()).start;
                module.inner_variables.insert(place, declared.len() as u32);
                declared.push(variable);
            }
        }
        let each = |action: &mut dyn FnMut(usize, &variable::Variable) -> Result<()>| {
            declared.iter().enumerate().try_for_each(|(index, it)| {
                action(index, it).map_err(|problem| at(it.name.as_bytes(), problem))
            })
        };
        let mut constant_bytes = 0;
        each(&mut |_, declared| module.declare(declared, &mut constant_bytes))?;
        module.place(Space::Global, space)?;
        module.constants = module.place(Space::Constant, space)?;
        each(&mut |index, declared| module.initialise(index, declared, space))?;
        Ok(module)
    }

    fn declare(&mut self, declared: &variable::Variable, constant_bytes: &mut u64) -> Result<()> {
        let space = match declared.space {
            ".global" => Space::Global,
            ".const" => Space::Constant,
            ".shared" => Space::Shared,
            _ => bail!("`{:.200}` is not global, constant or shared", declared.name),
        };
        let variable = self.variables.push_mut(Variable::new(declared, space)?);
        if variable.bytes == 0 {
            variable.bytes = declared.initialise(&|_, _| Some(0), |_, _| {})?;
        }
        if space == Space::Constant && !variable.is_missing {
            *constant_bytes = constant_bytes.saturating_add(variable.bytes);
            ensure!(
                *constant_bytes <= MAX_CONSTANT_BYTES,
                "the module's constants come to {constant_bytes} bytes, and NVIDIA's limit is {MAX_CONSTANT_BYTES}; \
                 make some of them global"
            );
        }
        Ok(())
    }

    /// Allocates the variables of a space, and gives the generic address of the allocation.
    fn place(&mut self, kind: Space, space: &mut AddressSpace) -> Result<u64> {
        let (mut parts, mut end) = (Vec::new(), 0_u64);
        for variable in self.variables.iter_mut().filter(|it| it.space == kind) {
            variable.address = (end + GAP_BYTES).next_multiple_of(variable.alignment.max(256));
            // Far more than any machine has, so it is refused below.
            end = variable.address.saturating_add(variable.bytes).min(1 << 62);
            parts.push(Part {
                range: variable.address as usize..end as usize,
                is_writable: kind == Space::Global,
                label: Some(readable(&variable.name)),
            });
        }
        if parts.is_empty() {
            return Ok(0);
        }
        let base = space.allocate_in_parts(end, "the module's variables", parts)?;
        let placed = self.variables.iter_mut().filter(|it| it.space == kind);
        (placed.filter(|it| it.space == Space::Global)).for_each(|it| it.address += base);
        Ok(base)
    }

    fn initialise(
        &mut self,
        index: usize,
        declared: &variable::Variable,
        space: &mut AddressSpace,
    ) -> Result<()> {
        let variable = &self.variables[index];
        if declared.initializer.is_empty() || variable.bytes == 0 {
            return Ok(());
        }
        let Some(address) = self.generic_address(variable) else {
            bail!("a shared variable cannot have an initialiser");
        };
        let contents = space.bytes_mut(address, variable.bytes as usize)?;
        let addressed = RefCell::new(Vec::new());
        let address_of = |name: &str, is_generic: bool| match *self.symbols.get(name)? {
            Symbol::Function(index) => {
                Some(function_address(*addressed.borrow_mut().push_mut(index)))
            }
            Symbol::Variable(index) => {
                let variable = &self.variables[index as usize];
                let generic = self
                    .generic_address(variable)
                    .filter(|_| !variable.is_missing)?;
                Some(if is_generic {
                    generic
                } else {
                    variable.address
                })
            }
            Symbol::Own(_) => None,
        };
        let put = |offset: u64, bytes: &[u8]| {
            contents[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        };
        (declared.initialise(&address_of, put))
            .with_context(|| format!("the initialiser of `{:.200}`", variable.name))?;
        self.addressed.extend(addressed.into_inner());
        Ok(())
    }

    fn generic_address(&self, variable: &Variable) -> Option<u64> {
        match variable.space {
            Space::Global => Some(variable.address),
            Space::Constant => Some(self.constants + variable.address),
            _ => None,
        }
    }

    /// The address and the size of a global or constant variable.
    pub fn variable(&self, name: &str) -> Option<(u64, u64)> {
        let Symbol::Variable(index) = *self.symbols.get(name)? else {
            return None;
        };
        let variable = &self.variables[index as usize];
        Some((self.generic_address(variable)?, variable.bytes))
    }

    /// The same for each variable that a kernel can change.
    pub fn changeable(&self) -> Vec<(u64, u64)> {
        let global = self.variables.iter().filter(|it| it.space == Space::Global);
        let regions = global.map(|variable| (variable.address, variable.bytes));
        regions.filter(|&(_, bytes)| bytes > 0).collect()
    }

    /// Parses a kernel and the functions that it reaches. An error gives the line of what is malformed.
    pub fn kernel(&self, name: &str) -> Result<Arc<Program>> {
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = kernels.get(name) {
            return Ok(known.clone());
        }
        let index = match self.symbols.get(name) {
            Some(&Symbol::Function(index))
                if self.functions[index as usize].arguments.is_some() =>
            {
                index
            }
            _ => bail!("the PTX has no kernel `{name}`"),
        };
        let program = Arc::new(Program::link(self, index, Linking::default())?);
        super::lower::validate(self, &program)?;
        kernels.insert(name.to_owned(), program.clone());
        Ok(program)
    }

    /// The same kernel, as a launch wants it.
    pub(super) fn relink(&self, program: &Arc<Program>, linking: Linking) -> Result<Arc<Program>> {
        match linking == Linking::default() {
            true => Ok(program.clone()),
            false => Program::link(self, program.functions[0].declared, linking).map(Arc::new),
        }
    }

    pub(super) fn error_at(&self, offset: usize, problem: impl std::fmt::Display) -> anyhow::Error {
        error_at(&self.text, offset, problem)
    }
}
