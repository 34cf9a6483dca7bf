//! What vector arithmetic computes in one lane, after AMD's instruction set manuals.

pub mod float;
pub mod integer;

use super::state::{Leeway, Type, real, signed};
use crate::inputs::{float_bits, low_bits};
use std::sync::Arc;

/// From the operands, cut to their widths, to the result. An integer result is exact, not yet
/// wrapped, so that carries and saturation follow from it.
pub type Model = Arc<dyn Fn([u64; 3]) -> i128 + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Plain,
    /// The third operand is the destination.
    Accumulate,
    /// The result is one bit of a lane mask.
    Compare,
    CompareToExec,
    CarryOut,
    CarryInOut,
    /// Has a carry destination, which is not looked at.
    WideMultiply,
    /// The third operand is a lane mask.
    Select,
    /// The model is applied to each half.
    Packed,
}

#[derive(Clone)]
pub struct Operation {
    pub name: String,
    pub result: Type,
    pub operands: Vec<Type>,
    pub model: Model,
    pub shape: Shape,
    pub leeway: Leeway,
    /// The range that `clamp` holds an integer result to.
    pub saturates: Option<(i128, i128)>,
}

#[derive(Default)]
struct Table(Vec<Operation>);

/// Changes the operations that were just added.
struct Added<'a>(&'a mut [Operation]);

impl Added<'_> {
    fn with(self, change: impl Fn(&mut Operation)) -> Self {
        self.0.iter_mut().for_each(change);
        self
    }

    fn shape(self, shape: Shape) -> Self {
        self.with(|operation| operation.shape = shape)
    }

    fn saturating(self, is_signed: bool) -> Self {
        self.with(|operation| {
            let span = 1i128 << operation.result.element().bits();
            let low = if is_signed { -span / 2 } else { 0 };
            operation.saturates = Some((low, low + span - 1));
        })
    }

    fn either_zero(self) -> Self {
        self.with(|operation| operation.leeway.either_zero = true)
    }
}

impl Table {
    /// `names` are the spellings of various generations, without `v_`. The signature is the type
    /// of the result, `=`, and those of the operands.
    fn add(
        &mut self,
        names: &str,
        signature: &str,
        model: impl Fn(u64, u64, u64) -> i128 + Send + Sync + 'static,
    ) -> Added<'_> {
        let model: Model = Arc::new(move |[a, b, c]| model(a, b, c));
        let types: Vec<_> = signature.chars().filter(|&c| c != '=').map(Type).collect();
        let float_bits = if types[0].is_float() {
            types[0].element().bits()
        } else {
            0
        };
        let start = self.0.len();
        self.0.extend(names.split(' ').map(|name| Operation {
            name: format!("v_{name}"),
            result: types[0],
            operands: types[1..].to_vec(),
            model: model.clone(),
            shape: if name.starts_with("pk_") {
                Shape::Packed
            } else {
                Shape::Plain
            },
            leeway: Leeway {
                float_bits,
                ..Leeway::default()
            },
            saturates: None,
        }));
        Added(&mut self.0[start..])
    }

    fn bits(&mut self, names: &str, signature: &str, model: fn(u64, u64, u64) -> u64) -> Added<'_> {
        self.add(names, signature, move |a, b, c| model(a, b, c).into())
    }

    /// Works on numbers: floats by their type, integers as signed. A float result is rounded once,
    /// and an integer one saturates, with 0 for a NaN.
    fn numeric(
        &mut self,
        names: &str,
        signature: &'static str,
        model: impl Fn(f64, f64, f64) -> f64 + Send + Sync + 'static,
    ) -> Added<'_> {
        let types: Vec<_> = signature.chars().map(|c| Type(c).element()).collect();
        self.add(names, signature, move |a, b, c| {
            let number = |index: usize, bits: u64| match types.get(index + 2) {
                Some(ty) if ty.is_float() => real(bits, ty.bits()),
                Some(ty) => signed(bits, ty.bits()) as f64,
                None => 0.0,
            };
            let value = model(number(0, a), number(1, b), number(2, c));
            if types[0].is_float() {
                float_bits(value, types[0].bits()).into()
            } else {
                value as i128
            }
        })
    }
}

pub fn table() -> Vec<Operation> {
    let mut table = Table::default();
    integer::add_all(&mut table);
    float::add_all(&mut table);
    table.0
}

/// Field `index` of `width` bits.
fn part(value: u64, index: u32, width: u32) -> u64 {
    value >> (index * width) & low_bits(width)
}

fn bytewise(byte: impl Fn(u32) -> u64) -> u64 {
    (0..4).map(|index| byte(index) << (index * 8)).sum()
}

pub const FLOAT_COMPARES: [&str; 16] = [
    "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt",
    "tru",
];

/// Bits 0 to 3 of a compare's place in its list accept less, equal, greater and unordered.
pub fn compare_holds(index: usize, order: Option<std::cmp::Ordering>) -> bool {
    index >> order.map_or(3, |order| order as i32 + 1) & 1 == 1
}

fn compare(
    t: &mut Table,
    name: &str,
    signature: &str,
    holds: impl Fn(u64, u64) -> bool + Copy + Send + Sync + 'static,
) {
    for (prefix, shape) in [("cmp", Shape::Compare), ("cmpx", Shape::CompareToExec)] {
        t.add(&format!("{prefix}_{name}"), signature, move |a, b, _| {
            holds(a, b).into()
        })
        .shape(shape);
    }
}
