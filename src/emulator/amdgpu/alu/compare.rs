//! Comparisons.

use crate::emulator::engine::lanes::{Operation, Subnormals, Type, binary};
use crate::emulator::meanings::compare::{
    Condition, comparison, quick_comparison, wide_comparison,
};
use crate::emulator::real::Real;

fn condition_named(name: &str) -> Option<Condition> {
    // The hardware's own numbering has one bit for each ordering.
    const NAMES: [&str; 16] = [
        "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq",
        "nlt", "t",
    ];
    let name = match name {
        "ne" => "lg",
        "tru" => "t",
        other => other,
    };
    NAMES
        .iter()
        .position(|each| *each == name)
        .map(Condition::of_bits)
}

/// `name` is what follows `v_cmp_`, such as `lt_f32`.
pub fn operation(name: &str) -> Option<Operation> {
    let (condition, kind) = name.split_once('_')?;
    if condition == "class" {
        let operation = match kind {
            "f16" => class::<f32>(2f32.powi(-14)).reading(&[Type::F16, Type::U16]),
            "f32" => class(f32::MIN_POSITIVE),
            _ => class(f64::MIN_POSITIVE),
        };
        return Some(operation.with(Subnormals::Kept));
    }
    let condition = condition_named(condition)?;
    let operation = match kind {
        "u16" | "u32" => quick_comparison::<u32>(condition, true),
        "i16" | "i32" => quick_comparison::<i32>(condition, true),
        "f16" | "f32" => quick_comparison::<f32>(condition, false),
        "u64" => wide_comparison::<u64>(condition),
        "i64" => wide_comparison::<i64>(condition),
        "f64" => comparison::<f64>(condition),
        _ => return None,
    };
    Some(if kind.ends_with("16") {
        operation.narrowed()
    } else {
        operation
    })
}

/// The second source has a bit for each class: signalling NaN, quiet NaN, then from negative
/// infinity through normal, subnormal and zero, and back out to positive infinity.
fn class<F: Real>(smallest_normal: F) -> Operation {
    binary(move |value: F, classes: u32| {
        let size = value.abs();
        let rank = u32::from(size > F::ZERO)
            + u32::from(size >= smallest_normal)
            + u32::from(size == F::INFINITY);
        let class = match (value.is_nan(), value.is_sign_negative()) {
            (true, _) => u32::from(!value.is_signalling()),
            (false, true) => 5 - rank,
            (false, false) => 6 + rank,
        };
        classes >> class & 1 != 0
    })
}
