//! Picks one of the kernels' names by `-k`, or says why that is not possible.

use crate::image::{self, Match, match_name};
use crate::text::{counted, some_of};
use std::collections::HashMap;
use std::path::Path;

/// `kernels` has each symbol with its demangled name, and is not empty.
pub fn choose<'a>(
    file: &Path,
    pattern: Option<&str>,
    mut kernels: Vec<(&'a str, &'a str)>,
) -> Result<&'a str, String> {
    // One kernel's symbol may be another's demangled name.
    let quality = |&(symbol, demangled): &(&str, &str)| match pattern {
        Some(pattern) => Some((pattern == symbol, match_name(pattern, symbol, demangled)?)),
        None => Some((false, Match::Part)),
    };
    let best = kernels.iter().filter_map(quality).max();
    if best.is_some() {
        kernels.retain(|kernel| quality(kernel) == best);
        if let [(symbol, _)] = kernels[..] {
            return Ok(symbol);
        }
    }

    let mut symbols_by_name: HashMap<&str, Vec<&str>> = HashMap::new();
    let mut names = Vec::new();
    for &(symbol, demangled) in &kernels {
        let symbols = symbols_by_name.entry(demangled).or_default();
        names.extend(symbols.is_empty().then_some(demangled));
        symbols.push(symbol);
    }
    let (file, count) = (file.display(), counted(kernels.len(), "kernel"));
    let problem = match (pattern, best) {
        (None, _) => format!("{file} has {count}; choose one with -k"),
        (Some(pattern), None) => {
            names = image::nearest_names(pattern, names);
            let advice = image::demangle(pattern).map_or(
                "",
                |_| ". A symbol changes with its parameters, so give -k the name alone",
            );
            format!("{file} has no kernel that matches `{pattern}`{advice}; it has {count}")
        }
        (Some(pattern), Some(_)) if names.len() == 1 => {
            format!(
                "`{pattern}` matches {count} of {file} that have the same name; give -k the symbol of one"
            )
        }
        (Some(pattern), Some(_)) => {
            format!("`{pattern}` matches {count} of {file}; give more of the name")
        }
    };
    let lines = names
        .into_iter()
        .flat_map(|name| match &symbols_by_name[name][..] {
            [_] => vec![name.to_owned()],
            symbols => (symbols
                .iter()
                .map(|symbol| format!("{name}, by its symbol {symbol}")))
            .collect(),
        });
    Err(format!(
        "{problem}:\n  {}",
        some_of(&lines.collect::<Vec<_>>(), "\n  ")
    ))
}
