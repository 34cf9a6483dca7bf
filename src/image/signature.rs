//! What a mangled name says about a kernel's parameters.

use super::vector::vector_type;
use super::{Param, ParamKind, limits};
use std::fmt::{self, Write};
use std::ops::Range;

/// A demangled name, and where its parameter types stand in it.
#[derive(Debug)]
pub struct Signature {
    pub demangled: String,
    types: Vec<Type>,
}

#[derive(Debug)]
struct Type {
    text: Range<usize>,
    kind: ParamKind,
    size: Option<u32>,
}

/// Substitutions let a short name expand exponentially, so the output is cut off.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > limits::DEMANGLED_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

/// What follows the function in the demangled name of an OpenMP kernel. Since the name then ends
/// in no parameter list, the function's parameters are never taken for the kernel's.
const REGION: &str = " [OpenMP region at line ";

/// `None` for a name that is not mangled.
pub fn demangle(name: &str) -> Option<String> {
    match super::region(name) {
        Some((function, line)) => Some(format!("{}{REGION}{line}]", demangle_function(function)?)),
        None => match without_file_prefix(name) {
            Some(own) => Some(demangle_function(own).unwrap_or_else(|| own.into())),
            None => demangle_function(name),
        },
    }
}

/// With `-rdc=true`, nvcc puts a length and an id of the source file before the name of what is `static`.
fn without_file_prefix(name: &str) -> Option<&str> {
    let (length, rest) = name.strip_prefix("__nv_static_")?.split_once('_')?;
    rest.get(length.parse().ok()?..)?.strip_prefix('_')
}

fn demangle_function(name: &str) -> Option<String> {
    if !(name.starts_with("_Z") || name.starts_with("_R")) || name.len() > limits::DEMANGLED_BYTES {
        return None;
    }
    let mut text = Bounded(String::new());
    // Rust's older scheme is C++'s with no parameter list, so only Rust's names pass this.
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        write!(text, "{rust:#}").ok()?;
    } else {
        let symbol = cpp_demangle::Symbol::new(name).ok()?;
        symbol
            .structured_demangle(&mut text, &Default::default())
            .ok()?;
    }
    Some(text.0)
}

impl Signature {
    /// `None` for a name that is not mangled.
    pub fn of(name: &str) -> Option<Self> {
        let demangled = demangle(name)?;
        let describe = |text: Range<usize>| {
            let (kind, size) = kind_of_type(&demangled[text.clone()]);
            Type { text, kind, size }
        };
        // The demangler puts the `*` of `T*...` on the last type alone, so its list would mislead.
        let has_modified_pack = name
            .split("Dp")
            .skip(1)
            .any(|rest| rest.starts_with(['P', 'R', 'O', 'K', 'V', 'r', 'N', 'S']));
        let list = parameter_list(&demangled).filter(|_| !has_modified_pack);
        let types = list.unwrap_or_default().into_iter().map(describe).collect();
        Some(Self { demangled, types })
    }

    /// Gives each parameter its kind and type, unless the name does not agree with the layout, as when
    /// the compiler dropped an empty structure.
    pub fn apply(&self, params: &mut [Param]) {
        let mut pairs = self.types.iter().zip(&*params);
        if self.types.len() != params.len()
            || !pairs.all(|(stated, param)| param.could_be(stated.kind, stated.size))
        {
            return;
        }
        for (stated, param) in self.types.iter().zip(params) {
            param.kind = param.kind.refined_by(stated.kind);
            // Debug information sees through `Traits<T>::pointer`, but nvcc's leaves namespaces out.
            let text = &self.demangled[stated.text.clone()];
            let is_better = |known: &str| holds_numbers(known) || stated.kind != param.kind;
            if !param.type_name.as_deref().is_some_and(is_better) {
                param.type_name = Some(text.into());
            }
        }
    }
}

/// The ranges of the types between the last pair of parentheses.
fn parameter_list(demangled: &str) -> Option<Vec<Range<usize>>> {
    let text = demangled.strip_suffix(')')?;
    let mut types = Vec::new();
    let (mut end, mut parentheses, mut angles) = (text.len(), 0_u32, 0_u32);
    for (index, byte) in text.bytes().enumerate().rev() {
        match byte {
            b'(' if parentheses == 0 => {
                types.extend((index + 1 < end).then_some(index + 1..end));
                types.reverse();
                return (angles == 0).then_some(types);
            }
            b')' | b'}' | b']' => parentheses += 1,
            b'(' | b'{' | b'[' => parentheses = parentheses.checked_sub(1)?,
            b'>' if parentheses == 0 => angles += 1,
            b'<' if parentheses == 0 => angles = angles.checked_sub(1)?,
            b',' if parentheses == 0 && angles == 0 => {
                types.push(end - text[index + 1..end].trim_start().len()..end);
                end = index;
            }
            _ => {}
        }
    }
    None
}

/// The name of what stands before a demangled name's parameter list, without its result type.
pub fn function_name(demangled: &str) -> &str {
    let demangled = demangled
        .rsplit_once(REGION)
        .map_or(demangled, |(function, _)| function);
    let list = parameter_list(demangled).map(|types| {
        types
            .first()
            .map_or(demangled.len() - 1, |first| first.start)
    });
    let name = list
        .and_then(|start| demangled[..start].strip_suffix('('))
        .unwrap_or(demangled);
    name.strip_prefix("void ").unwrap_or(name)
}

/// A type without the qualifiers at its end.
pub fn unqualified(mut text: &str) -> &str {
    const QUALIFIERS: [&str; 4] = [" const", " volatile", " restrict", " __restrict"];
    while let Some(rest) = QUALIFIERS.iter().find_map(|word| text.strip_suffix(word)) {
        text = rest;
    }
    text
}

/// The argument type, such as `f32`, of a C++, OpenCL or Triton number type.
pub fn number_type(text: &str) -> Option<(&'static str, u32)> {
    Some(match text {
        "char" | "signed char" | "int8_t" => ("i8", 1),
        "bool" => ("bool", 1),
        "unsigned char" | "uchar" | "char8_t" => ("u8", 1),
        "short" => ("i16", 2),
        "unsigned short" | "ushort" | "char16_t" => ("u16", 2),
        "int" => ("i32", 4),
        "unsigned int" | "uint" | "char32_t" => ("u32", 4),
        "long" | "long long" => ("i64", 8),
        "unsigned long" | "unsigned long long" | "ulong" => ("u64", 8),
        "half" | "_Float16" | "__fp16" | "__half" | "c10::Half" | "cutlass::half_t" => ("f16", 2),
        "std::bfloat16_t"
        | "__bf16"
        | "__nv_bfloat16"
        | "__hip_bfloat16"
        | "hip_bfloat16"
        | "c10::BFloat16"
        | "cutlass::bfloat16_t" => ("bf16", 2),
        "f8E4M3FN" | "__nv_fp8_e4m3" | "__hip_fp8_e4m3" => ("f8e4m3", 1),
        "f8E5M2" | "__nv_fp8_e5m2" | "__hip_fp8_e5m2" => ("f8e5m2", 1),
        "f8E4M3FNUZ" | "__hip_fp8_e4m3_fnuz" => ("f8e4m3fnuz", 1),
        "f8E5M2FNUZ" | "__hip_fp8_e5m2_fnuz" => ("f8e5m2fnuz", 1),
        "float" => ("f32", 4),
        "double" => ("f64", 8),
        _ => return None,
    })
}

/// What a pointer or a reference leads to, without its qualifiers.
pub fn pointee(text: &str) -> Option<&str> {
    let target = unqualified(text).strip_suffix(['*', '&'])?;
    Some(unqualified(target.trim_end()))
}

/// True for a number or a vector, and for a pointer to them.
pub(super) fn holds_numbers(text: &str) -> bool {
    let target = pointee(text).unwrap_or(unqualified(text));
    number_type(target).is_some() || vector_type(target).is_some()
}

/// `float const*` for `float*`.
pub(super) fn with_const_pointee(text: &str) -> String {
    match text.strip_suffix('*').map(str::trim_end) {
        Some(target) if !target[unqualified(target).len()..].contains("const") => {
            format!("{target} const*")
        }
        _ => text.into(),
    }
}

/// The kind of a source type, and its size where the name alone settles that.
pub fn kind_of_type(text: &str) -> (ParamKind, Option<u32>) {
    let text = unqualified(text);
    if let Some((name, size)) = number_type(text) {
        let kind = if name.contains('f') {
            ParamKind::Float
        } else {
            ParamKind::Integer
        };
        return (kind, Some(size));
    }
    if text.ends_with(['*', '&']) && !text.ends_with("::*") {
        return (ParamKind::Pointer, Some(8));
    }
    if text == "CUtensorMap_st" {
        return (ParamKind::TensorMap, Some(128));
    }
    // A member of a template, such as `Traits<T>::pointer`, can be an alias of anything.
    let is_class = text.ends_with('>') || !text.contains('>');
    let is_plain = !text.ends_with([')', ']', '.', '*']) && !text.starts_with("decltype");
    (
        if is_class && is_plain {
            ParamKind::Value
        } else {
            ParamKind::Unknown
        },
        None,
    )
}
