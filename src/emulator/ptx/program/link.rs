//! Parses a kernel and the functions that it can call.

use crate::emulator::ptx::module::Module;
use crate::emulator::ptx::parse::{self, Body};
use crate::emulator::ptx::syntax::{Operand, Symbol};
use anyhow::Result;
use std::collections::{BTreeSet, HashMap};

/// The kernel comes first.
pub struct Reached {
    /// Each with its index in the module.
    pub bodies: Vec<(u32, Body)>,
    /// For each, those that it may call.
    pub callees: Vec<Vec<usize>>,
}

pub fn reach(module: &Module, kernel: u32) -> Result<Reached> {
    let (mut wanted, mut numbers) = (vec![kernel], HashMap::from([(kernel, 0)]));
    let (mut bodies, mut callees, mut addressed) = (Vec::new(), Vec::new(), None);
    while let Some(&index) = wanted.get(bodies.len()) {
        let body = parse::body(module, &module.functions[index as usize])?;
        let (mut called, mut calls_pointer) = (BTreeSet::new(), false);
        for call in body.code.iter().filter(|it| it.name() == "call") {
            match call.operands[1] {
                Operand::Symbol(Symbol::Function(callee), _) => _ = called.insert(callee),
                _ => calls_pointer = true,
            }
        }
        if calls_pointer {
            called.extend(
                addressed
                    .get_or_insert_with(|| addressed_functions(module))
                    .iter(),
            );
        }
        let is_callable = |&callee: &u32| {
            let declared = &module.functions[callee as usize];
            declared.body.is_some() && declared.arguments.is_none()
        };
        let mut number = |callee: u32| {
            *numbers.entry(callee).or_insert_with(|| {
                wanted.push(callee);
                wanted.len() - 1
            })
        };
        callees.push(
            called
                .into_iter()
                .filter(is_callable)
                .map(&mut number)
                .collect(),
        );
        bodies.push((index, body));
    }
    size_open_parameters(&mut bodies);
    Ok(Reached { bodies, callees })
}

/// A last parameter may be an array of no stated length, for variable arguments. It gets room for the longest.
fn size_open_parameters(bodies: &mut [(u32, Body)]) {
    let last_of = |list: &[Operand]| match list.last() {
        Some(&Operand::Symbol(Symbol::Own(index), _)) => Some(index as usize),
        _ => None,
    };
    let given = bodies.iter().flat_map(|(_, body)| {
        let calls = body.code.iter().filter(|it| it.name() == "call");
        let lasts = calls.filter_map(|call| last_of(call.operands[2].elements()));
        lasts.map(|index| body.variables[index].variable.bytes)
    });
    let longest = given.max().unwrap_or(0);
    for (_, body) in bodies {
        let last = last_of(&body.params).map(|index| &mut body.variables[index].variable);
        if let Some(open) = last.filter(|it| it.bytes == 0) {
            open.bytes = longest;
        }
    }
}

/// The functions that a pointer may lead to. Any kernel of the module may have stored it.
fn addressed_functions(module: &Module) -> BTreeSet<u32> {
    let mut all = module.addressed.clone();
    let defined = module.functions.iter().filter(|it| it.body.is_some());
    // What is malformed is reported if the kernel reaches it.
    for body in defined.filter_map(|function| parse::body(module, function).ok()) {
        for instruction in &body.code {
            let is_call = instruction.name() == "call";
            instruction.each_symbol(usize::from(is_call) * 2, |symbol| {
                if let Symbol::Function(index) = symbol {
                    all.insert(index);
                }
            });
        }
    }
    all
}
