//! Checks an argument against what the file says about its parameter.

use super::syntax::Argument;
use crate::arch::tensor_map;
use crate::data::ElementType;
use crate::image::{Param, ParamKind, number_type, pointee, vector_type};
use crate::text::counted;

/// How much of an argument's type could be checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checked {
    Type,
    /// The file does not give the type.
    SizeOnly,
    /// The parameter points to something other than plain numbers.
    NotElements,
}

/// `widens` allows a narrower value in the slot, as OpenMP passes them.
pub fn check(param: &Param, argument: &Argument, widens: bool) -> Result<Checked, String> {
    use ParamKind::*;
    let (given, size) = match argument {
        Argument::Scalar(element, _) => (format!("a scalar of type {element}"), element.size()),
        Argument::Buffer { .. } => ("a buffer".into(), 8),
        Argument::Pointer(_) => ("a pointer".into(), 8),
        Argument::Table(..) => ("a table of pointers".into(), 8),
        Argument::TensorMap(_) if param.size == 8 => ("a tensor map".into(), 8),
        Argument::TensorMap(_) => ("a tensor map".into(), tensor_map::BYTES),
        Argument::ByValue(blob) => ("a value".into(), blob.bytes.len()),
        Argument::Shared(_) => ("shared memory".into(), param.size as usize),
    };
    let wrong = |advice: &str| {
        Err(format!(
            "it is {given}, but the parameter is {}{advice}",
            describe(param)
        ))
    };
    let checked = match (param.kind, argument) {
        (TensorMap, Argument::TensorMap(_)) => Checked::Type,
        // Only `struct=` can hold the address of a buffer, as a tensor map has to.
        (TensorMap, Argument::ByValue(blob)) if !blob.pointers.is_empty() => Checked::SizeOnly,
        (TensorMap, _) => {
            return wrong("; write tensormap=NAME,box=64x64 over a buffer of --buffer");
        }
        (SharedPointer { .. }, Argument::Shared(_)) => Checked::Type,
        (SharedPointer { .. }, _) => return wrong("; write shared=BYTES"),
        (_, Argument::Shared(_)) => {
            return wrong("; shared= is only for OpenCL's __local arguments, so use --dyn-shared");
        }
        (Pointer, Argument::Scalar(..) | Argument::ByValue(_)) => {
            return wrong("; give a buffer such as 1024xf32, null, or ptr=ADDRESS");
        }
        (Pointer, Argument::Buffer { array, .. }) => {
            check_elements(param, array.element).map_err(|why| {
                format!(
                    "{why}; to pass its bytes all the same, make it with --buffer and pass ptr=NAME"
                )
            })?
        }
        // Triton, which has no pointers to pointers, takes a table as 64-bit integers.
        (Pointer, Argument::Table(..)) => {
            check_elements(param, ElementType::U64).or_else(|_| wrong(""))?
        }
        (Pointer, Argument::TensorMap(_)) => match check_elements(param, ElementType::U8) {
            Ok(Checked::NotElements) if points_to_map(param) => Checked::Type,
            checked => checked.or_else(|_| wrong(""))?,
        },
        (Pointer, _) => Checked::Type,
        (
            Integer | Float,
            Argument::Buffer { .. } | Argument::Table(..) | Argument::TensorMap(_),
        )
        | (Float, Argument::Pointer(_)) => {
            return wrong("; give a scalar");
        }
        (Integer | Float, Argument::Scalar(element, _))
            if element.is_float() != (param.kind == Float) =>
        {
            return wrong("");
        }
        (Integer | Float, Argument::Scalar(element, bits)) => {
            // A wrong size has its own message below.
            let fits_slot = widens || size == param.size as usize;
            let wanted = param.type_name.as_deref().and_then(element_type);
            if fits_slot && wanted.is_some_and(|wanted| !arrives_intact(*element, *bits, wanted)) {
                return wrong("");
            }
            Checked::Type
        }
        (Integer | Float, _) => Checked::Type,
        (Value, Argument::Buffer { .. }) if widens => return wrong("; give a scalar"),
        (Value | Unknown, Argument::Buffer { .. }) if param.size > 8 => {
            return wrong("; to pass an array by value, put struct= before it");
        }
        (Value | Unknown, _) => Checked::SizeOnly,
    };
    if size > param.size as usize || (size < param.size as usize && !widens) {
        return Err(format!(
            "it has {}, but the parameter is {}",
            counted(size, "byte"),
            describe(param)
        ));
    }
    Ok(checked)
}

fn points_to_map(param: &Param) -> bool {
    param.type_name.as_deref().and_then(pointee) == Some("CUtensorMap_st")
}

/// Such as `float const* x (8 bytes)`.
pub fn describe(param: &Param) -> String {
    let kind = match (&param.type_name, param.kind) {
        (Some(name), _) => name,
        (None, ParamKind::Pointer) => "a pointer",
        (None, ParamKind::SharedPointer { .. }) => "a __local pointer",
        (None, ParamKind::Integer) => "an integer",
        (None, ParamKind::Float) => "a float",
        (None, ParamKind::Value) => "a value",
        (None, ParamKind::TensorMap) => "a tensor map",
        (None, ParamKind::Unknown) => "of unknown type",
    };
    let name = param
        .name
        .as_ref()
        .map_or(String::new(), |name| format!(" `{name}`"));
    format!("{kind}{name} ({})", counted(param.size, "byte"))
}

fn element_type(type_name: &str) -> Option<ElementType> {
    ElementType::named(number_type(type_name)?.0)
}

/// The number that an integer scalar stands for.
pub fn integer_value(element: ElementType, bits: u64) -> i128 {
    let unused = 64 - 8 * element.size() as u32;
    if element.is_signed_integer() {
        ((bits << unused) as i64 >> unused).into()
    } else {
        bits.into()
    }
}

/// Whether a kernel that reads a `wanted` from the slot, whose other bytes are zero, gets this number.
/// Signedness does not count, because it changes no bits.
fn arrives_intact(given: ElementType, bits: u64, wanted: ElementType) -> bool {
    if given.is_float() || wanted.is_float() {
        return given == wanted;
    }
    let (value, mask) = (integer_value(given, bits), i128::from(wanted.mask()));
    match wanted {
        ElementType::Bool => matches!(value, 0 | 1),
        _ if value < 0 => given.size() >= wanted.size() && value >= -(mask / 2) - 1,
        _ => value <= mask,
    }
}

/// The name of the type that a pointer points to, or of its elements if that is a vector.
fn target_of(param: &Param) -> Option<&str> {
    let target = pointee(param.type_name.as_ref()?).unwrap_or_default();
    Some(vector_type(target).map_or(target, |(element, _)| element))
}

/// The numbers that a parameter points to, unless they are bytes, which may stand for anything.
pub fn elements_of(param: &Param) -> Option<ElementType> {
    element_type(target_of(param)?).filter(|element| element.size() > 1 || element.is_float())
}

/// An error only where the pointee is plainly another number type, or a vector of one.
pub fn check_elements(param: &Param, given: ElementType) -> Result<Checked, String> {
    /// C's pointers to data of any type.
    const UNTYPED: [&str; 6] = [
        "void",
        "char",
        "signed char",
        "unsigned char",
        "uchar",
        "std::byte",
    ];
    let Some(target) = target_of(param) else {
        return Ok(Checked::SizeOnly);
    };
    if UNTYPED.contains(&target) {
        return Ok(Checked::Type);
    }
    let Some(wanted) = element_type(target) else {
        return Ok(Checked::NotElements);
    };
    // Signedness changes no bits, and 8-bit floats are commonly kept in integers.
    let agrees = match (wanted.is_float(), given.is_float()) {
        (true, true) => given == wanted,
        (false, false) => given.size() == wanted.size(),
        _ => given.size() == 1 && wanted.size() == 1,
    };
    if agrees {
        Ok(Checked::Type)
    } else {
        Err(format!(
            "it is a buffer of {given}, but the parameter is {}",
            describe(param)
        ))
    }
}
