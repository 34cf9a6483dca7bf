//! PTX text. Only declarations are parsed; bodies are searched for the few names that matter.

pub(super) mod embedded;
pub mod expression;
pub mod link;
pub mod module;
pub mod tokens;
pub mod variable;

use super::{Contents, HostService, Symbol, SymbolKind, limits};
use crate::arch::Target;
use anyhow::Result;
use memchr::{memchr, memmem, memrchr};
use module::Module;
use std::collections::{HashMap, HashSet};
use tokens::Tokens;
use variable::Variable;

/// True when the first thing after blank lines and comments is `.version`, or the `.target` of a file that lacks it.
pub fn is_ptx(text: &[u8]) -> bool {
    let start = &text[..text.len().min(limits::PTX_PREAMBLE_BYTES)];
    matches!(Tokens::new(start).next(), Some(".version" | ".target"))
}

pub fn header_target(text: &[u8]) -> Option<Target> {
    Some(module::header(&mut Tokens::new(text)).ok()?.target)
}

pub fn read(text: &[u8]) -> Result<Contents> {
    let mut module = module::parse(text)?;
    let linked = mark_needs(&mut module);
    Ok(Contents {
        target: module.target,
        kernels: module
            .functions
            .into_iter()
            .filter_map(|function| Some(*function.kernel?))
            .collect(),
        compiler: compiler(text),
        linked,
        code_object_version: None,
        has_unread_debug_info: false,
    })
}

/// The word after each `.entry`, or `None` where something else follows. Nothing is parsed, so these
/// are the names of all kernels and perhaps more.
pub fn entry_names(text: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    const ENTRY: &str = ".entry";
    memmem::find_iter(text, ENTRY).map(|at| {
        let rest = text[at + ENTRY.len()..].trim_ascii_start();
        Some(&rest[..tokens::word_length(rest)]).filter(|word| !word.is_empty())
    })
}

pub fn symbols(text: &[u8]) -> Result<Vec<Symbol<'_>>> {
    let module = module::parse(text)?;
    let symbol = |name, is_extern, kind, size, initial: Vec<u8>| Symbol {
        name,
        kind: if is_extern {
            SymbolKind::Undefined
        } else {
            kind
        },
        size,
        initial: initial.into(),
    };
    let functions = (module.functions.iter())
        .filter(|function| function.is_extern || function.body.is_some())
        .map(|it| symbol(it.name, it.is_extern, SymbolKind::Function, 0, Vec::new()));
    let variables = module.variables.iter().filter(|it| !it.is_shared());
    let variables = variables.map(|it| {
        let (size, initial) = size_and_initial(it);
        symbol(it.name, it.is_extern, SymbolKind::Variable, size, initial)
    });
    Ok(functions.chain(variables).collect())
}

/// An address, which only the loader knows, reads as 0. So does all from a malformed value on.
fn size_and_initial(variable: &Variable) -> (u64, Vec<u8>) {
    let mut initial = Vec::new();
    let size = variable.initialise(&|_, _| Some(0), |_, bytes| initial.extend(bytes));
    let known = variable.bytes().max(initial.len() as u64);
    (size.unwrap_or(known), initial)
}

/// The most static shared memory that each kernel can get: what it declares itself, and all that the
/// module and its functions do. A kernel that may spill into shared memory has no bound.
pub fn shared_bounds(text: &[u8]) -> Result<HashMap<&str, u64>> {
    let module = module::parse(text)?;
    let declared_in = |body: &[u8]| match memmem::find(body, b"enable_smem_spilling") {
        Some(_) => u64::MAX,
        None => variable::declared_in(body, ".shared")
            .flat_map(|all| match all {
                Ok(all) => all.iter().map(Variable::most_bytes).collect(),
                Err(_) => vec![u64::MAX],
            })
            .fold(0, u64::saturating_add),
    };
    let (kernels, functions): (Vec<_>, Vec<_>) =
        (module.functions.iter()).partition(|function| function.kernel.is_some());
    let variables = module
        .variables
        .iter()
        .filter(|variable| variable.is_shared());
    let common = (variables.map(Variable::most_bytes))
        .chain(
            functions
                .iter()
                .filter_map(|function| function.body)
                .map(declared_in),
        )
        .fold(0, u64::saturating_add);
    let bound = |body: Option<&[u8]>| common.saturating_add(body.map_or(0, declared_in));
    Ok(kernels
        .iter()
        .map(|kernel| (kernel.name, bound(kernel.body)))
        .collect())
}

/// Something that a kernel needs because it, or a function that it calls, names a symbol.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    DynamicShared,
    Service(HostService),
    /// A function that another module defines.
    Linking,
}

/// What calling a function that the module only declares takes. The driver supplies those of the
/// device runtime, whose names are reserved.
fn need_of_external(name: &str) -> Option<Need> {
    let is_reserved = name == "vfprintf"
        || ["__", "cuda", "cnp"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
    let service = HostService::of_cuda_function(name).map(Need::Service);
    service.or((!is_reserved).then_some(Need::Linking))
}

pub fn unlinked_functions(text: &[u8]) -> Vec<&str> {
    let functions = module::parse(text).map_or(Vec::new(), |module| module.functions);
    let defined: HashSet<_> = (functions
        .iter()
        .filter(|it| it.body.is_some())
        .map(|it| it.name))
    .collect();
    let names = functions.iter().filter(|it| it.is_extern).map(|it| it.name);
    names
        .filter(|&name| need_of_external(name) == Some(Need::Linking) && !defined.contains(name))
        .collect()
}

/// Returns whether the module has every function that its kernels call.
fn mark_needs(module: &mut Module) -> bool {
    let dynamic: HashSet<_> = (module.variables.iter())
        .filter(|variable| variable.is_extern && variable.is_shared() && variable.bytes() == 0)
        .map(|variable| variable.name.as_bytes())
        .collect();
    let defined = module.functions.iter().filter(|it| it.body.is_some());
    let defined: HashSet<_> = defined.map(|function| function.name).collect();
    let mut pending: Vec<(&str, Need)> = (module.functions.iter())
        .filter(|function| function.is_extern && !defined.contains(function.name))
        .filter_map(|function| Some((function.name, need_of_external(function.name)?)))
        .collect();
    if dynamic.is_empty() && pending.is_empty() {
        return true;
    }

    let mut callers: HashMap<&str, Vec<&str>> = HashMap::new();
    for function in &module.functions {
        let body = function.body.unwrap_or_default();
        if mentions_any(body, &dynamic) {
            pending.push((function.name, Need::DynamicShared));
        }
        for callee in callees(body) {
            callers.entry(callee).or_default().push(function.name);
        }
    }
    let mut needs: HashMap<&str, Vec<Need>> = HashMap::new();
    while let Some((name, need)) = pending.pop() {
        let known = needs.entry(name).or_default();
        if !known.contains(&need) {
            known.push(need);
            let callers = callers.get(name).into_iter().flatten();
            pending.extend(callers.map(|&caller| (caller, need)));
        }
    }
    let mut is_linked = true;
    for function in &mut module.functions {
        let (Some(kernel), Some(needs)) = (&mut function.kernel, needs.get_mut(function.name))
        else {
            continue;
        };
        needs.sort();
        for need in needs {
            match *need {
                Need::DynamicShared => kernel.uses_dynamic_shared = true,
                Need::Service(service) => kernel.host_services.push(service),
                Need::Linking => is_linked = false,
            }
        }
    }
    is_linked
}

/// Whether the code, and not just a comment, holds one of the names as a whole word.
fn mentions_any(body: &[u8], names: &HashSet<&[u8]>) -> bool {
    /// Up to this many names, searching for each is far faster than splitting all into words.
    const FEW: usize = 16;
    let has_name = |code| Tokens::new(code).any(|token| names.contains(token.as_bytes()));
    if names.len() > FEW {
        return has_name(body);
    }
    names.iter().any(|name| {
        let mut rest = body;
        while let Some(found) = memmem::find(rest, name) {
            let start = memrchr(b'\n', &rest[..found]).unwrap_or(0);
            let end = memchr(b'\n', &rest[found..]).map_or(rest.len(), |length| found + length);
            if has_name(&rest[start..end]) {
                return true;
            }
            rest = &rest[end..];
        }
        false
    })
}

/// The functions in `call.uni (result), callee, (arguments);`.
fn callees(body: &[u8]) -> impl Iterator<Item = &str> {
    let mut starts = memmem::find_iter(body, b"call");
    std::iter::from_fn(move || {
        let start = starts.next()?;
        let window = &body[start..body.len().min(start + limits::DEMANGLED_BYTES)];
        let is_instruction = start == 0 || body[start - 1].is_ascii_whitespace();
        let mut tokens = Tokens::new(window);
        if !is_instruction || !matches!(window.get(4), Some(b'.' | b' ' | b'\t' | b'\n' | b'\r')) {
            return Some(None);
        }
        tokens.next();
        tokens.accept(".uni");
        if tokens.accept("(") {
            tokens.by_ref().take(8).find(|token| *token == ")");
            tokens.accept(",");
        }
        Some(tokens.next())
    })
    .flatten()
}

/// nvcc names its release in the opening comment.
fn compiler(text: &[u8]) -> Option<String> {
    let opening = String::from_utf8_lossy(&text[..text.len().min(limits::LABEL_BYTES)]);
    let start = opening.find("Cuda compilation tools")?;
    opening[start..].lines().next().map(Into::into)
}
