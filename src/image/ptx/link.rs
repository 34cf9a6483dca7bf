//! Joins the modules of a program that was compiled in parts, as `nvcc -rdc=true` does, into one text.
//!
//! Each module keeps its number of lines. The result is for the emulator, which lets a definition follow or precede
//! its `.extern` declaration.

use super::module::{self, Definition, Linkage, Module};
use super::tokens::{Tokens, integer};
use crate::arch::Target;
use anyhow::Result;
use std::collections::{HashMap, HashSet};
use std::io::Write;

struct Part<'a> {
    text: &'a [u8],
    module: Module<'a>,
}

/// Takes every module for `target`, and of the others, in their order, those that define something which is lacking.
pub fn link(texts: &[Vec<u8>], target: &Target) -> Result<Vec<u8>> {
    let read = |text| module::parse(text).map(|module| Part { text, module });
    let all: Result<Vec<_>> = texts.iter().map(Vec::as_slice).map(read).collect();
    let (mut parts, mut spare): (Vec<_>, Vec<_>) =
        (all?.into_iter()).partition(|part| part.module.target == *target);
    while let Some(index) = supplier(&parts, &spare) {
        parts.push(spare.remove(index));
    }
    Ok(join(&parts, target))
}

impl Part<'_> {
    fn exports(&self) -> impl Iterator<Item = &str> {
        let all = self.module.definitions.iter();
        (all.filter(|it| it.linkage != Linkage::Private)).map(|it| it.name)
    }

    fn imports(&self) -> impl Iterator<Item = &str> {
        let functions = self.module.functions.iter().filter(|it| it.is_extern);
        let variables = self.module.variables.iter().filter(|it| it.is_extern);
        (functions.map(|it| it.name)).chain(variables.map(|it| it.name))
    }
}

fn supplier(parts: &[Part], spare: &[Part]) -> Option<usize> {
    let mut lacking: HashSet<_> = parts.iter().flat_map(Part::imports).collect();
    (parts.iter().flat_map(Part::exports)).for_each(|name| _ = lacking.remove(name));
    (spare.iter()).position(|part| part.exports().any(|name| lacking.contains(name)))
}

fn join(parts: &[Part], target: &Target) -> Vec<u8> {
    // A name belongs to its first definition of the strongest linkage.
    let mut owners = HashMap::<&str, &Definition>::new();
    for definition in parts.iter().flat_map(|part| &part.module.definitions) {
        let owner = owners.entry(definition.name).or_insert(definition);
        if definition.linkage > owner.linkage {
            *owner = definition;
        }
    }
    let imported: HashSet<_> = parts.iter().flat_map(Part::imports).collect();
    let modules = || parts.iter().map(|part| &part.module);
    let [major, minor] = modules().map(|it| it.version).max().unwrap_or_default();
    let options = match modules().all(|it| it.is_debug) {
        true => ", debug",
        false => "",
    };
    let mut joined = format!(".version {major}.{minor} .target {target}{options} ").into_bytes();
    let mut first_file = 0;
    for (number, part) in parts.iter().enumerate() {
        let mut renaming = Renaming {
            number,
            first_file,
            ..Renaming::default()
        };
        for definition in &part.module.definitions {
            let (name, is_owner) = (
                definition.name,
                std::ptr::eq(owners[definition.name], definition),
            );
            match definition.linkage {
                Linkage::Private if !is_owner || imported.contains(name) => {
                    renaming.everywhere.insert(name)
                }
                _ => !is_owner && renaming.once.insert(name.as_ptr()),
            };
        }
        first_file = renaming.copy(part.text, &mut joined);
    }
    joined
}

/// How one module's text changes.
#[derive(Default)]
struct Renaming<'a> {
    /// What a new name ends in.
    number: usize,
    /// Private names that mean something else in another module.
    everywhere: HashSet<&'a str>,
    /// Where the names of overridden definitions stand. Their uses go to the definition that stays.
    once: HashSet<*const u8>,
    /// What is added to the number of each source file.
    first_file: u64,
}

impl Renaming<'_> {
    /// Gives the first number of a source file that is still free.
    fn copy(&self, text: &[u8], joined: &mut Vec<u8>) -> u64 {
        /// The label of an inlined function's name, which each module numbers from 0.
        const NAME_LABEL: &str = "$L__info_string";
        let mut tokens = Tokens::new(text);
        let _ = module::header(&mut tokens);
        let mut copied = text.len() - tokens.remaining();
        joined.extend(text[..copied].iter().filter(|&&byte| byte == b'\n'));
        let (mut previous, mut free) = ("", self.first_file);
        while let Some(token) = tokens.next() {
            let end = text.len() - tokens.remaining();
            let is_file = matches!(previous, ".file" | ".loc" | "inlined_at");
            // A variable may have the name of an instruction, which a modifier follows.
            let is_renamed = self.everywhere.contains(token) && text.get(end) != Some(&b'.')
                || self.once.contains(&token.as_ptr())
                || token.starts_with(NAME_LABEL);
            previous = token;
            let _ = match integer(token).filter(|_| is_file) {
                Some(file) => {
                    let file = file.saturating_add(self.first_file);
                    free = free.max(file.saturating_add(1));
                    joined.extend(&text[copied..end - token.len()]);
                    write!(joined, "{file}")
                }
                None if is_renamed => {
                    joined.extend(&text[copied..end]);
                    write!(joined, "${}", self.number)
                }
                None => continue,
            };
            copied = end;
        }
        joined.extend(&text[copied..]);
        joined.extend((!text.ends_with(b"\n")).then_some(b'\n'));
        free
    }
}
