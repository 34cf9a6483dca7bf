//! The declarations at the top level of a PTX module, as NVIDIA's PTX ISA manual defines them.

use super::tokens::{Tokens, line_of};
use super::variable::Variable;
use crate::arch::{Target, threads_in};
use crate::image::{Kernel, Param, limits};
use anyhow::{Context, Result, ensure};

pub struct Module<'a> {
    /// The major and the minor number.
    pub version: [u32; 2],
    pub target: Target,
    pub has_wide_addresses: bool,
    /// True if its target has the option `debug`, with which it is assembled without optimising.
    pub is_debug: bool,
    pub functions: Vec<Function<'a>>,
    pub variables: Vec<Variable<'a>>,
    pub definitions: Vec<Definition<'a>>,
    /// Each has a second name for a function, and that function's own.
    pub aliases: Vec<[&'a str; 2]>,
    /// The text after each `.file`.
    pub files: Vec<&'a [u8]>,
    /// The text from the first token that belongs to no declaration. A newer PTX may have such.
    pub stray: Option<&'a [u8]>,
}

pub struct Function<'a> {
    pub name: &'a str,
    pub is_extern: bool,
    /// Both with their parentheses, or empty.
    pub results: &'a [u8],
    pub params: &'a [u8],
    /// `None` for a declaration.
    pub body: Option<&'a [u8]>,
    /// Set for an `.entry`.
    pub kernel: Option<Box<Kernel>>,
}

/// A function or a variable that the module itself has.
pub struct Definition<'a> {
    pub name: &'a str,
    pub linkage: Linkage,
}

/// From the weakest claim on a name to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linkage {
    Private,
    Weak,
    Visible,
}

pub struct Header {
    pub version: [u32; 2],
    pub target: Target,
    pub is_debug: bool,
}

/// Reads `.version`, and `.target` with its options.
pub fn header(tokens: &mut Tokens) -> Result<Header> {
    ensure!(
        tokens.accept(".version"),
        "it does not start with `.version`"
    );
    let mut numbers = (tokens.clone()).map(|it| it.trim_start_matches('.').parse());
    let version = [(); 2].map(|()| numbers.next().and_then(Result::ok).unwrap_or(0));
    ensure!(
        tokens.by_ref().take(4).any(|token| token == ".target"),
        "it has no `.target` after its `.version`"
    );
    let name = tokens.expect()?;
    let target = name
        .replace("compute_", "sm_")
        .parse()
        .ok()
        .filter(|target: &Target| target.sm().is_some());
    let mut is_debug = false;
    while tokens.peek() == Some(",") {
        is_debug |= tokens.nth(1) == Some("debug");
    }
    Ok(Header {
        version,
        target: target
            .with_context(|| format!("its target `{name:.40}` is not of the form sm_90"))?,
        is_debug,
    })
}

pub fn parse(text: &[u8]) -> Result<Module<'_>> {
    let mut tokens = Tokens::new(text);
    let line_at = |rest: &[u8]| format!("line {}", line_of(text, text.len() - rest.len()));
    let start = tokens.rest();
    let header = header(&mut tokens).with_context(|| line_at(start))?;
    let mut module = Module {
        version: header.version,
        target: header.target,
        has_wide_addresses: false,
        is_debug: header.is_debug,
        definitions: Vec::new(),
        functions: Vec::new(),
        variables: Vec::new(),
        aliases: Vec::new(),
        files: Vec::new(),
        stray: None,
    };
    while let start @ [_, ..] = tokens.rest() {
        (module.read_directive(&mut tokens)).with_context(|| line_at(start))?;
        let count = module.functions.len().max(module.variables.len());
        limits::check_count(count, "functions or variables")?;
    }
    Ok(module)
}

impl<'a> Module<'a> {
    fn read_directive(&mut self, tokens: &mut Tokens<'a>) -> Result<()> {
        let is_extern = tokens.accept(".extern");
        let linkage = if tokens.accept(".visible") {
            Linkage::Visible
        } else if tokens.accept(".weak") || tokens.accept(".common") {
            Linkage::Weak
        } else {
            Linkage::Private
        };
        let definition = |name| Definition { name, linkage };
        if matches!(
            tokens.peek(),
            Some(".global" | ".const" | ".shared" | ".align")
        ) {
            for mut variable in Variable::read_all(tokens)? {
                variable.is_extern = is_extern;
                (self.definitions).extend((!is_extern).then(|| definition(variable.name)));
                self.variables.push(variable);
            }
            return Ok(());
        }
        let start = tokens.rest();
        match tokens.expect()? {
            token @ (".entry" | ".func") => {
                let function = function(tokens, token == ".entry")?;
                (self.definitions).extend(function.body.map(|_| definition(function.name)));
                self.functions.push(Function {
                    is_extern,
                    ..function
                });
            }
            ".address_size" => self.has_wide_addresses = tokens.number()? == 64,
            ".alias" => {
                let alias = tokens.name()?;
                tokens.require(",")?;
                self.aliases.push([alias, tokens.name()?]);
            }
            ".file" => self.files.push(tokens.line()),
            ".loc" | "#" => _ = tokens.line(),
            ".pragma" => _ = tokens.statement()?,
            // The comma is that of a later target's options.
            ".section" | ".target" | "," => _ = tokens.next(),
            "{" => _ = tokens.block()?,
            ";" | "\0" => {}
            _ => _ = self.stray.get_or_insert(start),
        }
        Ok(())
    }
}

fn function<'a>(tokens: &mut Tokens<'a>, is_entry: bool) -> Result<Function<'a>> {
    if tokens.accept(".attribute") {
        tokens.parentheses()?;
    }
    let results = tokens.parentheses()?;
    let name = tokens.expect()?;
    let mut kernel = Kernel::default();
    if is_entry {
        lay_out(&mut tokens.clone(), &mut kernel)
            .with_context(|| format!("cannot read the parameters of {name:.200}"))?;
    }
    let params = tokens.parentheses()?;
    let body = loop {
        match tokens.expect()? {
            "{" => break Some(tokens.block()?),
            ";" => break None,
            ".pragma" => _ = tokens.statement()?,
            ".maxntid" => kernel.max_threads = Some(threads_in(shape(tokens)?)),
            ".reqntid" => kernel.required_block = Some(shape(tokens)?),
            ".reqnctapercluster" => kernel.required_cluster = Some(shape(tokens)?),
            ".explicitcluster" => kernel.needs_cluster = true,
            _ => {}
        }
    };
    let kernel = (is_entry && body.is_some()).then(|| {
        Box::new(Kernel {
            name: name.into(),
            ..kernel
        })
    });
    Ok(Function {
        name,
        is_extern: false,
        results,
        params,
        body,
        kernel,
    })
}

fn shape(tokens: &mut Tokens) -> Result<[u32; 3]> {
    let mut axes = [1; 3];
    for axis in &mut axes {
        *axis = u32::try_from(tokens.number()?)
            .ok()
            .filter(|&axis| axis > 0)
            .context("a launch bound is 0 or too large")?;
        if !tokens.accept(",") {
            break;
        }
    }
    Ok(axes)
}

/// Reads a kernel's parameters, and gives each its offset.
fn lay_out(tokens: &mut Tokens, kernel: &mut Kernel) -> Result<()> {
    for declared in Variable::read_list(tokens)? {
        let size = declared.bytes();
        let offset = u64::from(kernel.argument_bytes)
            .checked_next_multiple_of(declared.alignment())
            .context("an alignment is 0")?;
        let end = offset.saturating_add(size);
        ensure!(
            size > 0 && end <= limits::ARGUMENT_BYTES.into(),
            "each needs a size, within {} bytes in all",
            limits::ARGUMENT_BYTES
        );
        kernel.argument_bytes = end as u32;
        kernel.params.push(Param {
            offset: offset as u32,
            size: size as u32,
            kind: declared.param_kind(),
            // Compilers number the parameters, which says nothing.
            name: (!declared.name.contains("_param_")).then(|| declared.name.into()),
            type_name: None,
        });
    }
    Ok(())
}
