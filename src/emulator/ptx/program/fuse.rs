//! Fuses a `mul` into an `add` or a `sub`, where neither names a rounding mode and NVIDIA's assembler would.
//!
//! It does so if all uses of the product are such sums in the same basic block, perhaps through `mov` and `neg`.
//! A sum then has the [list](Operand::List) of the two factors in the product's place.

use super::order::Blocks;
use crate::emulator::ptx::parse::Body;
use crate::emulator::ptx::syntax::{Instruction, Operand, RegisterId};
use crate::emulator::ptx::types::Ty;
use std::collections::HashMap;

#[derive(Default)]
struct Product {
    /// The index of the `mul`.
    at: usize,
    /// Those of the instructions that pass it on.
    copies: Vec<usize>,
    sums: usize,
    /// True if something needs it rounded.
    is_needed: bool,
    /// True if a factor is overwritten before the last sum.
    outlives_factor: bool,
}

/// What a register holds.
#[derive(Clone, Copy)]
struct Held {
    product: usize,
    is_negated: bool,
}

struct Sum {
    at: usize,
    sides: [Option<Held>; 2],
}

/// The type, and whether it flushes, of a floating-point instruction that leaves the rounding open.
fn unrounded(instruction: &Instruction) -> Option<(Ty, bool)> {
    let (modifiers, last) = instruction.mnemonic.rsplit_once('.')?;
    let ty = Ty::named(last).filter(|ty| ty.is_float())?;
    let mut modifiers = modifiers.split('.').skip(1);
    let is_open =
        modifiers.all(|it| matches!(it, "ftz" | "sat")) && instruction.operands.len() == 3;
    is_open.then(|| (ty, instruction.has("ftz")))
}

/// If `keeps_products`, they are still computed, for a trace to show.
pub fn fuse(body: &mut Body, keeps_products: bool) {
    let (mut products, mut sums) = survey(&body.code, body.registers.len());
    // Of two products only one can stay unrounded: the first, unless only the second has no other use.
    for sum in &mut sums {
        if let [Some(first), Some(second)] = sum.sides
            && !(products[first.product].is_needed || products[second.product].is_needed)
        {
            let prefers_second =
                products[first.product].sums > 1 && products[second.product].sums == 1;
            products[if prefers_second { first } else { second }.product].is_needed = true;
        }
    }
    let factors = Vec::from_iter(products.iter().map(|product| {
        (!product.is_needed && product.sums > 0)
            .then(|| take_factors(body, product, keeps_products))
    }));
    for Sum { at, sides } in sums {
        for (operand, side) in body.code[at].operands[1..].iter_mut().zip(sides) {
            if let Some(held) = side
                && let Some(list) = factors[held.product].clone()
            {
                *operand = if held.is_negated {
                    Operand::Minus(list.into())
                } else {
                    list
                };
            }
        }
    }
}

/// Leaves the `mul` with a sink for its destination, or with a list of new registers in which to save its factors.
fn take_factors(body: &mut Body, product: &Product, keeps_product: bool) -> Operand {
    let operands = &mut body.code[product.at].operands;
    let mut factors = Operand::List(operands[1..].to_vec());
    if let Some(id) = operands[0].register().filter(|_| product.outlives_factor) {
        let first = body.registers.len() as RegisterId;
        body.registers
            .resize(first as usize + 2, body.registers[id as usize].clone());
        factors = Operand::List(vec![Operand::Register(first), Operand::Register(first + 1)]);
        operands[0] = factors.clone();
    } else if keeps_product {
        return factors;
    } else {
        operands[0] = Operand::Sink;
    }
    for &copy in &product.copies {
        body.code[copy].operands = vec![Operand::Sink, Operand::Integer(0)];
    }
    factors
}

fn survey(code: &[Instruction], registers: usize) -> (Vec<Product>, Vec<Sum>) {
    let (mut products, mut sums) = (Vec::<Product>::new(), Vec::new());
    if !code
        .iter()
        .any(|it| it.name() == "mul" && unrounded(it).is_some())
    {
        return (products, sums);
    }
    // For each register, the last unguarded write and the last of any kind. Then whether some block reads what another
    // left in it, and the products that blocks leave.
    let (mut set_at, mut changed_at) = (vec![None; registers], vec![None; registers]);
    let (mut is_exposed, mut left) = (vec![false; registers], Vec::new());
    for block in Blocks::of(code).ranges {
        let mut holding = HashMap::<RegisterId, Held>::new();
        for at in block.clone() {
            let instruction = &code[at];
            let held = |index: usize| {
                holding
                    .get(&instruction.operands.get(index)?.register()?)
                    .copied()
            };
            let is_plain = instruction.guard.is_none() && !instruction.has("sat");
            let written = instruction
                .operands
                .first()
                .and_then(Operand::register)
                .filter(|_| is_plain);
            let (mut made, mut passed) = (None, [None; 2]);
            match instruction.name() {
                "mul" if written.is_some() && unrounded(instruction).is_some() => {
                    made = Some(Held {
                        product: products.len(),
                        is_negated: false,
                    });
                    products.push(Product {
                        at,
                        ..Product::default()
                    });
                }
                name @ ("mov" | "neg") if written.is_some() && instruction.operands.len() == 2 => {
                    let keeps_type = |held: &Held| {
                        let ty = |it: &Instruction| it.modifiers().last().and_then(Ty::named);
                        name == "mov" || ty(instruction) == ty(&code[products[held.product].at])
                    };
                    if let Some(held) = held(1).filter(keeps_type) {
                        products[held.product].copies.push(at);
                        passed[0] = instruction.operands[1].register();
                        made = Some(Held {
                            is_negated: held.is_negated != (name == "neg"),
                            ..held
                        });
                    }
                }
                "add" | "sub" => {
                    let suits = |held: &Held| {
                        unrounded(instruction) == unrounded(&code[products[held.product].at])
                    };
                    let sides = [1, 2].map(|index| held(index).filter(suits));
                    for (index, held) in sides.iter().enumerate() {
                        let Some(held) = held else { continue };
                        let product = &mut products[held.product];
                        let mut factors = code[product.at].operands[1..]
                            .iter()
                            .filter_map(Operand::register);
                        product.outlives_factor |=
                            factors.any(|id| changed_at[id as usize] >= Some(product.at));
                        product.sums += 1;
                        passed[index] = instruction.operands[1 + index].register();
                    }
                    sums.extend((passed != [None; 2]).then_some(Sum { at, sides }));
                }
                _ => {}
            }
            let mut writes = Vec::new();
            instruction.each_register(|id, is_written| {
                // A guarded write may leave the old value, so it counts as a read too.
                let is_read = !is_written && !passed.contains(&Some(id))
                    || is_written && instruction.guard.is_some();
                if let Some(held) = holding.get(&id).filter(|_| is_read) {
                    products[held.product].is_needed = true;
                }
                is_exposed[id as usize] |= !is_written && set_at[id as usize] < Some(block.start);
                writes.extend(is_written.then_some(id));
            });
            for id in writes {
                holding.remove(&id);
                changed_at[id as usize] = Some(at);
                if instruction.guard.is_none() {
                    set_at[id as usize] = Some(at);
                }
            }
            holding.extend(written.zip(made));
        }
        left.extend(holding);
    }
    for (id, held) in left {
        products[held.product].is_needed |= is_exposed[id as usize];
    }
    (products, sums)
}
