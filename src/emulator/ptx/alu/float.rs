//! Exact arithmetic in single and double precision.

use super::values::{Value, refuse};
use crate::emulator::engine::lanes::{Operation, binary, ternary, unary};
use crate::emulator::engine::row::RowId;
use crate::emulator::meanings::float::{Nans, extreme, flushed};
use crate::emulator::meanings::integer::xor;
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed};
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::Ty;
use crate::emulator::real::Real;
use crate::emulator::rounding::Rounding;

/// The one NaN that arithmetic on singles gives.
pub const NAN: f32 = f32::from_bits(0x7fff_ffff);
/// What arithmetic on doubles gives if no source is a NaN.
const DOUBLE_NAN: f64 = f64::from_bits(0xfff8 << 48);

/// Takes the rounding mode. Where none is required, the default is to nearest.
pub fn rounding(cx: &mut Lowering, is_required: bool) -> Lowered<Rounding> {
    let stated = cx.choose(&[
        ("rn", Rounding::NearestEven),
        ("rz", Rounding::TowardZero),
        ("rm", Rounding::Down),
        ("rp", Rounding::Up),
    ]);
    match stated {
        None if is_required => malformed("needs a rounding mode, such as `.rn`"),
        _ => Ok(stated.unwrap_or(Rounding::NearestEven)),
    }
}

#[inline(always)]
pub fn canonical(value: f32) -> f32 {
    if value.is_nan() { NAN } else { value }
}

/// The optimiser turns `canonical(value.sqrt())` into a bare square root, whose NaN is the host's.
#[inline(always)]
pub fn square_root(value: f32) -> f32 {
    if value >= 0.0 {
        value.abs().sqrt().copysign(value)
    } else {
        NAN
    }
}

/// The result, unless it is a NaN. Then it is the first source that is one.
#[inline(always)]
pub fn with_payload(result: f64, [first, second, third]: [f64; 3]) -> f64 {
    let or = |source: f64, other: f64| if source.is_nan() { source } else { other };
    let nan = or(first, or(second, or(third, DOUBLE_NAN))).quieted();
    if result.is_nan() { nan } else { result }
}

/// What `.sat` does.
#[inline(always)]
pub fn within_unit<F: Real>(value: F) -> F {
    let at_most_one = if value > F::ONE { F::ONE } else { value };
    if value > F::ZERO {
        at_most_one
    } else {
        F::ZERO
    }
}

/// A subnormal becomes zero if `flushes`.
#[inline(always)]
pub fn flushed_if(flushes: bool, value: f32) -> f32 {
    if flushes { flushed(value) } else { value }
}

/// The result of an operation whose sources may be scaled by 1 or 2. Under `.ftz` it is zero if it would be subnormal
/// after rounding to full precision, even if rounding to a subnormal's precision would make it normal.
#[inline(always)]
pub fn flushed_result(flushes: bool, scaled: impl Fn(f32) -> f32) -> f32 {
    let result = scaled(1.0);
    match flushes && scaled(2.0).abs() < 2.0 * f32::MIN_POSITIVE {
        true => 0f32.copysign(result),
        false => result,
    }
}

pub fn flush(cx: &mut Lowering, row: RowId) -> RowId {
    cx.step(unary(flushed), &[row])
}

pub fn single(bits: i128) -> f32 {
    f32::from_bits(bits as u32)
}

pub fn double(bits: i128) -> f64 {
    f64::from_bits(bits as u64)
}

pub fn lower(cx: &mut Lowering, ty: Ty) -> Lowered {
    let flushes = ty == Ty::F32 && cx.accept("ftz");
    let (is_abs, is_single) = (cx.name == "abs", ty == Ty::F32);
    match cx.name {
        "add" | "sub" | "mul" | "fma" | "mad" => sum_or_product(cx, ty, flushes),
        "div" | "rcp" | "sqrt" => quotient_or_root(cx, ty, flushes),
        "min" | "max" if is_single => {
            let choice = Choice::take(cx);
            let operation = binary(
                #[inline(always)]
                move |a, b| canonical(choice.of(flushed_if(flushes, a), flushed_if(flushes, b))),
            );
            cx.apply(ty, &[ty; 2], operation)
        }
        "min" | "max" => {
            let largest = cx.name == "max";
            let operation = binary(move |a: f64, b: f64| {
                with_payload(extreme(a, b, largest, Nans::Ignored), [b; 3])
            });
            cx.apply(ty, &[ty; 2], operation)
        }
        "abs" | "neg" if is_single => {
            let operation = unary(move |a: f32| {
                canonical(flushed_if(flushes, if is_abs { a.abs() } else { -a }))
            });
            cx.apply(ty, &[ty], operation)
        }
        "abs" | "neg" => cx.apply(ty, &[ty], double_with_sign(is_abs)),
        "copysign" if is_single => {
            cx.apply(ty, &[ty; 2], binary(|sign: f32, a: f32| a.copysign(sign)))
        }
        "copysign" => cx.apply(ty, &[ty; 2], binary(|sign: f64, a: f64| a.copysign(sign))),
        _ => refuse(ty),
    }
}

/// `abs` or `neg`. A NaN keeps its sign.
fn double_with_sign(is_abs: bool) -> Operation {
    unary(move |a: f64| with_payload(if is_abs { a.abs() } else { -a }, [a; 3]))
}

/// `min` or `max` with its modifiers, for every format up to single precision.
#[derive(Clone, Copy)]
pub struct Choice {
    pub largest: bool,
    pub nans: Nans,
    /// It compares sizes, and gives the sign of the product.
    pub by_size: bool,
}

impl Choice {
    pub fn take(cx: &mut Lowering) -> Self {
        Self {
            largest: cx.name == "max",
            nans: if cx.accept("NaN") {
                Nans::Propagated
            } else {
                Nans::Ignored
            },
            by_size: cx.accept("xorsign") && cx.accept("abs"),
        }
    }

    #[inline(always)]
    pub fn of(self, a: f32, b: f32) -> f32 {
        let sign = u32::from(self.by_size) << 31;
        let size = |value: f32| f32::from_bits(value.to_bits() & !sign);
        let chosen = extreme(size(a), size(b), self.largest, self.nans);
        f32::from_bits(chosen.to_bits() | (a.to_bits() ^ b.to_bits()) & sign)
    }
}

/// The sources of an `add`, `sub`, `mul` or `fma`, as those of an `fma`. The constants are the bits of 1, of -1 and of
/// the zero that changes no sum.
pub fn terms(cx: &mut Lowering, ty: Ty, [one, minus_one, zero]: [u64; 3]) -> Lowered<[Value; 3]> {
    if matches!(cx.name, "fma" | "mad") {
        return cx.values([ty; 3]);
    }
    if let Some(terms) = fused_terms(cx, ty)? {
        return Ok(terms);
    }
    let [a, b] = cx.values([ty; 2])?;
    let name = cx.name;
    let mut constant = |bits| Value::new(cx.splat(bits, ty.words()), ty);
    Ok(match name {
        "add" => [b, constant(one), a],
        "sub" => [b, constant(minus_one), a],
        _ => [a, b, constant(zero)],
    })
}

/// The factors that stand in place of a source, and whether their product is negated.
fn factors(operand: &Operand) -> Option<(&[Operand; 2], bool)> {
    match operand {
        Operand::List(list) => Some((list.as_slice().try_into().ok()?, false)),
        Operand::Minus(inner) => Some((factors(inner)?.0, true)),
        _ => None,
    }
}

/// The same for a sum into which a product has been fused.
fn fused_terms(cx: &mut Lowering, ty: Ty) -> Lowered<Option<[Value; 3]>> {
    let inputs = cx.inputs(2)?;
    let Some((side, ([a, b], is_negated))) =
        (0..2).find_map(|side| Some((side, factors(&inputs[side])?)))
    else {
        return Ok(None);
    };
    let mut terms = [
        cx.value(a, ty)?,
        cx.value(b, ty)?,
        cx.value(&inputs[1 - side], ty)?,
    ];
    let is_subtracted = |at| cx.name == "sub" && side == at;
    let negated = [(0, is_negated != is_subtracted(1)), (2, is_subtracted(0))];
    for (index, _) in negated.into_iter().filter(|it| it.1) {
        let row = terms[index].row;
        terms[index].row = match ty {
            Ty::F64 => cx.step(double_with_sign(false), &[row]),
            _ => {
                let signs = cx.splat(if ty == Ty::F32 { 1 << 31 } else { 0x8000_8000 }, 1);
                cx.step(binary(xor), &[row, signs])
            }
        };
    }
    Ok(Some(terms))
}

/// A `mul` that has been fused into its sums, and only saves its factors for them.
pub fn fused_product(cx: &mut Lowering, ty: Ty) -> Lowered {
    cx.accept("ftz");
    if let [Operand::List(copies), factors @ ..] = cx.instruction.operands.as_slice() {
        for (copy, factor) in copies.iter().zip(factors) {
            let row = cx.source(factor, ty)?;
            cx.write(copy, ty, row)?;
        }
    }
    Ok(())
}

fn sum_or_product(cx: &mut Lowering, ty: Ty, flushes: bool) -> Lowered {
    let rounding = rounding(cx, matches!(cx.name, "fma" | "mad"))?;
    let saturates = ty == Ty::F32 && cx.accept("sat");
    if rounding == Rounding::NearestEven && !flushes && !saturates {
        let is_fused = cx
            .instruction
            .operands
            .iter()
            .any(|it| factors(it).is_some());
        let name = if is_fused { "fma" } else { cx.name };
        let operation = match (name, ty) {
            ("add", Ty::F32) => binary(|a: f32, b: f32| canonical(a + b)),
            ("sub", Ty::F32) => binary(|a: f32, b: f32| canonical(a - b)),
            ("mul", Ty::F32) => binary(|a: f32, b: f32| canonical(a * b)),
            (_, Ty::F32) => ternary(|a: f32, b, c| canonical(a.mul_add(b, c))),
            ("add", _) => binary(|a: f64, b| with_payload(a + b, [b, a, a])),
            ("sub", _) => binary(|a: f64, b| with_payload(a - b, [b, a, a])),
            ("mul", _) => binary(|a: f64, b| with_payload(a * b, [b, a, a])),
            _ => ternary(|a: f64, b, c| with_payload(a.mul_add(b, c), [b, c, a])),
        };
        if !matches!(name, "fma" | "mad") {
            return cx.apply(ty, &[ty; 2], operation);
        }
        let terms = terms(cx, ty, [0; 3])?;
        return cx.finish(ty, operation, &terms.map(|it| it.row));
    }
    let constants = [1.0, -1.0, rounding.neutral_zero::<f32>()];
    if ty == Ty::F64 {
        let terms = terms(cx, ty, constants.map(|it| f64::from(it).to_bits()))?;
        let is_sum = matches!(cx.name, "add" | "sub");
        let row = cx.rarely(ty, &terms, move |terms| {
            let [a, b, c] = terms.map(double);
            let order = if is_sum { [a, c, c] } else { [b, c, a] };
            with_payload(rounding.fma(a, b, c), order).to_bits().into()
        });
        return cx.give(ty, row);
    }
    let terms = terms(cx, ty, constants.map(|it| it.to_bits().into()))?;
    let operation = match rounding {
        Rounding::NearestEven => with_modifiers(flushes, saturates, f32::mul_add),
        _ => with_modifiers(
            flushes,
            saturates,
            #[inline(always)]
            move |a, b, c| rounding.single_fma(a, b, c),
        ),
    };
    cx.finish(ty, operation, &terms.map(|it| it.row))
}

fn with_modifiers(
    flushes: bool,
    saturates: bool,
    fma: impl Fn(f32, f32, f32) -> f32 + 'static,
) -> Operation {
    ternary(
        #[inline(always)]
        move |a, b, c| {
            let (a, b, c) = (
                flushed_if(flushes, a),
                flushed_if(flushes, b),
                flushed_if(flushes, c),
            );
            let result = flushed_result(
                flushes,
                #[inline(always)]
                |scale| fma(scale * a, b, scale * c),
            );
            if saturates {
                within_unit(result)
            } else {
                canonical(result)
            }
        },
    )
}

fn quotient_or_root(cx: &mut Lowering, ty: Ty, flushes: bool) -> Lowered {
    let rounding = rounding(cx, true)?;
    // The manual has no `.ftz` for doubles here. The assembler takes one, and ignores it.
    cx.accept("ftz");
    let is_root = cx.name == "sqrt";
    let sources = if cx.name == "div" {
        cx.values([ty; 2])?
    } else {
        let one = if ty == Ty::F32 {
            1f32.to_bits().into()
        } else {
            1f64.to_bits()
        };
        let [a] = cx.values([ty])?;
        [
            if is_root {
                a
            } else {
                Value::new(cx.splat(one, ty.words()), ty)
            },
            a,
        ]
    };
    let read = move |value| flushed_if(flushes, value);
    let operation = match (rounding, ty, is_root) {
        (Rounding::NearestEven, Ty::F32, false) => binary(move |a, b| {
            canonical(flushed_result(flushes, |scale| scale * read(a) / read(b)))
        }),
        (Rounding::NearestEven, Ty::F32, true) => unary(move |a| square_root(read(a))),
        (Rounding::NearestEven, _, false) => binary(|a: f64, b| with_payload(a / b, [a, b, b])),
        (Rounding::NearestEven, _, true) => unary(|a: f64| with_payload(a.sqrt(), [a; 3])),
        _ => {
            fn directed<F: Real>(rounding: Rounding, is_root: bool, a: F, b: F) -> F {
                if is_root {
                    rounding.sqrt(a)
                } else {
                    rounding.quotient(a, b)
                }
            }
            let row = cx.rarely(ty, &sources, move |[a, b, _]| match ty {
                Ty::F32 => {
                    let (a, b) = (read(single(a)), read(single(b)));
                    canonical(flushed_result(flushes, |scale| {
                        directed(rounding, is_root, scale * a, b)
                    }))
                    .to_bits()
                    .into()
                }
                _ => {
                    let (a, b) = (double(a), double(b));
                    with_payload(directed(rounding, is_root, a, b), [a, b, b])
                        .to_bits()
                        .into()
                }
            });
            return cx.give(ty, row);
        }
    };
    cx.finish(ty, operation, &sources.map(|it| it.row))
}
