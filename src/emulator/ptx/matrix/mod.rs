//! The tensor cores' instructions.
//!
//! All products but a few come down to tiles of 16 by 8 sums, whose operands lie in registers as those of
//! `mma` do. In such a register lane `4g + q` has row `g` of the first factor or of the sums, or column `g` of the
//! second factor. Along the other axis it has the `q`th word, or of the sums the `q`th pair.

mod chains;
mod fragments;
mod mma;
mod moves;
mod multiply;
mod sparse;
mod sums;
mod wgmma;
mod wmma;

use super::lower::{Lowered, Lowering, Refusal, malformed};
use super::syntax::Operand;
use super::types::Ty;
use crate::emulator::engine::row::RowId;
use crate::finding::{Finding, FindingKind};

pub fn lower(cx: &mut Lowering) -> Lowered {
    let name = cx.name;
    let family = match name {
        "ldmatrix" => moves::load,
        "stmatrix" => moves::store,
        "movmatrix" => moves::transpose,
        "mma" => mma::lower,
        "wmma" if cx.accept("load") => fragments::load,
        "wmma" if cx.accept("store") => fragments::store,
        "wmma" if cx.accept("mma") => wmma::lower,
        "wgmma" => wgmma::lower,
        _ => return Err(Refusal::Opcode),
    };
    cx.accept_all(&["sync", "aligned"]);
    cx.converge();
    cx.part.crosses_lanes = true;
    family(cx)
}

/// A matrix lies in all 32 lanes, and a GPU gives garbage if some have ended or stand aside.
fn require_whole_warp(cx: &mut Lowering) {
    let name = cx.name.to_owned();
    cx.each_active_warp(move |warp, _| match warp.active.count_ones() {
        32 => Ok(()),
        count => {
            let message = format!("`{name}` needs all 32 lanes of its warp, and runs with {count}");
            warp.fault(
                warp.active,
                Finding::new(FindingKind::BarrierDivergence, message),
            )
        }
    });
}

/// The rows of the result, its columns, and the depth of the sums. A move has no depth, and 0 stands for it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    m: usize,
    n: usize,
    k: usize,
}

impl Shape {
    fn take(cx: &mut Lowering) -> Lowered<Self> {
        let named = |name: &str| {
            let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
            let (n, k) = rest.split_once('k').unwrap_or((rest, "0"));
            let [m, n, k] = [m, n, k].map(|size| size.parse::<u16>().ok().map(usize::from));
            Some(Self {
                m: m?,
                n: n?,
                k: k?,
            })
        };
        (cx.take(named)).map_or_else(|| malformed("needs a shape"), Ok)
    }
}

/// True for `.row`.
fn take_layout(cx: &mut Lowering) -> Lowered<bool> {
    let layout = cx.choose(&[("row", true), ("col", false)]);
    layout.map_or_else(|| malformed("needs `.row` or `.col` for each matrix"), Ok)
}

/// The type of the registers that hold elements of this one.
fn register_type(element: Ty) -> Ty {
    match element {
        Ty::F64 | Ty::F32 | Ty::S32 => element,
        Ty::F16 => Ty::F16x2,
        Ty::Bf16 => Ty::Bf16x2,
        _ => Ty::B32,
    }
}

/// How many registers of each lane hold so many elements of a warp.
fn register_count(elements: usize, element: Ty) -> usize {
    elements * element.bits() as usize / (32 * register_type(element).bits() as usize)
}

fn listed(operand: &Operand, count: usize) -> Lowered<&[Operand]> {
    match operand.elements() {
        all if all.len() == count => Ok(all),
        all => malformed(format!(
            "has a list of {} registers where its shape and types need {count}",
            all.len()
        )),
    }
}

/// The first row of each of a fragment's `count` registers.
fn sources(cx: &mut Lowering, list: &Operand, count: usize, element: Ty) -> Lowered<Vec<RowId>> {
    let source = |register| cx.source(register, register_type(element));
    listed(list, count)?.iter().map(source).collect()
}

fn destinations(
    cx: &mut Lowering,
    list: &Operand,
    count: usize,
    element: Ty,
) -> Lowered<Vec<RowId>> {
    let destination = |register| cx.destination(register, register_type(element));
    listed(list, count)?.iter().map(destination).collect()
}
