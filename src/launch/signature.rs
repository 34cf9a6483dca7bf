//! Holds an argument against what the file says about its parameter.

use super::argument::Argument;
use crate::data::ElementType;
use crate::image::{Param, ParamKind, number_type, unqualified};
use crate::text::counted;

/// `Ok(true)` when the type could be checked, and `Ok(false)` when only the size could.
/// `widens` allows a narrower value in the slot, as OpenMP passes them.
pub fn check(param: &Param, argument: &Argument, widens: bool) -> Result<bool, String> {
    use ParamKind::*;
    let (given, size) = match argument {
        Argument::Scalar(element, _) => (format!("a scalar of type {element}"), element.size()),
        Argument::Buffer { .. } => ("a buffer".into(), 8),
        Argument::Pointer(_) => ("a pointer".into(), 8),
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
        (TensorMap, _) => {
            return Err(
                "the parameter is a tensor map (CUtensorMap), which offload cannot build".into(),
            );
        }
        (SharedPointer { .. }, Argument::Shared(_)) => true,
        (SharedPointer { .. }, _) => return wrong("; write shared=BYTES"),
        (_, Argument::Shared(_)) => {
            return wrong("; shared= is only for OpenCL's __local arguments, so use --dyn-shared");
        }
        (Pointer, Argument::Scalar(..) | Argument::ByValue(_)) => {
            return wrong("; give a buffer such as 1024xf32, null, or ptr=ADDRESS");
        }
        (Pointer, Argument::Buffer { array, .. }) if !may_point_to(param, array.element) => {
            return Err(format!(
                "it is a buffer of {}, but the parameter is {}; to pass it all the same, make it with --buffer and pass ptr=NAME",
                array.element,
                describe(param)
            ));
        }
        (Pointer, _) => true,
        (Integer | Float, Argument::Buffer { .. }) | (Float, Argument::Pointer(_)) => {
            return wrong("; give a scalar");
        }
        (Integer | Float, Argument::Scalar(element, _))
            if element.is_float() != (param.kind == Float) =>
        {
            return wrong("");
        }
        (Integer | Float, _) => true,
        (Value, Argument::Buffer { .. }) if widens => return wrong("; give a scalar"),
        (Value | Unknown, Argument::Buffer { .. }) if param.size > 8 => {
            return wrong("; to pass an array by value, put struct= before it");
        }
        (Value | Unknown, _) => false,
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

/// False only where the pointee is plainly another number type. Bytes stand for anything, and
/// signedness is let pass because it changes no bits.
fn may_point_to(param: &Param, given: ElementType) -> bool {
    let Some(wanted) = param.type_name.as_deref().and_then(pointee) else {
        return true;
    };
    let same_integer = !wanted.is_float() && !given.is_float() && wanted.size() == given.size();
    given == wanted || same_integer || matches!(given, ElementType::U8 | ElementType::I8)
}

/// `None` for a pointer to bytes too, which C uses for data of any type.
fn pointee(type_name: &str) -> Option<ElementType> {
    let (name, size) = number_type(unqualified(
        unqualified(type_name).strip_suffix('*')?.trim_end(),
    ))?;
    ElementType::named(name).filter(|_| size > 1)
}
