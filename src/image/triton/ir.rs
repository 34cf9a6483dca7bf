//! The kernel's signature in Triton's IR, such as
//! `tt.func public @add(%x: !tt.ptr<f32> {tt.divisibility = 16 : i32} loc("x"(#loc)), %n: i32)`.

use crate::image::signature::kind_of_type;
use crate::image::{Assumed, Param, ParamKind};
use std::collections::HashSet;

/// One parameter of the compiled kernel. Tuples and tensor descriptors are already taken apart.
#[derive(Clone, Debug)]
pub struct IrParam {
    /// Triton keeps the source's names from 3.5 on.
    pub name: Option<String>,
    /// Such as `!tt.ptr<f32>`.
    pub ir_type: String,
    is_tensor_map: bool,
    pub assumed: Assumed,
}

/// `None` when the text has no whole function of this name.
pub fn parameters(text: &str, kernel: &str) -> Option<Vec<IrParam>> {
    let (_, rest) = [format!("@{kernel}("), format!("@\"{kernel}\"(")]
        .iter()
        .flat_map(|name| ["public ", ""].map(|visibility| format!("tt.func {visibility}{name}")))
        .find_map(|start| text.split_once(&start))?;
    let (list, body) = split_list(rest)?;
    body.contains("tt.return").then_some(())?;
    let ends_name = |c: char| !c.is_alphanumeric() && !"_.$-".contains(c);
    let used = (body
        .split('%')
        .filter_map(|rest| rest.split(ends_name).next()))
    .collect();
    let params = list.into_iter().map(|text| parameter(text, &used));
    let mut params: Vec<_> = params.collect::<Option<_>>()?;
    for run in params.chunk_by_mut(|a, b| a.name.is_some() && a.name == b.name) {
        name_parts(run);
    }
    Some(params)
}

/// The items of a list whose `(` has been taken, and what follows its `)`.
fn split_list(text: &str) -> Option<(Vec<&str>, &str)> {
    let (mut items, mut start) = (Vec::new(), 0);
    let (mut depth, mut is_quoted) = (0_u32, false);
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            // MLIR writes a quote inside a string as `\22`.
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b',' | b')' if depth == 0 => {
                items.extend(Some(text[start..index].trim()).filter(|item| !item.is_empty()));
                start = index + 1;
                if byte == b')' {
                    return Some((items, &text[start..]));
                }
            }
            b'(' | b'<' | b'{' | b'[' => depth += 1,
            b')' | b'>' | b'}' | b']' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// `used` has the names of the values in the function's body, without their `%`.
fn parameter(text: &str, used: &HashSet<&str>) -> Option<IrParam> {
    let (value, rest) = text.split_once(": ")?;
    let (rest, location) = rest.split_once(" loc(").unwrap_or((rest, ""));
    let (ir_type, attributes) = rest.split_once(" {").unwrap_or((rest, ""));
    let attribute = |name: &str| {
        let (_, rest) = attributes.split_once(&format!("{name} = "))?;
        let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse::<u64>().ok()
    };
    // A name is `"x"(#loc)`, and a bare position is `"file.py":6:0`.
    let located = location
        .strip_prefix('"')
        .and_then(|rest| rest.split_once('"'));
    let name = located.filter(|(_, after)| !after.starts_with(':'));

    // Triton 3.4 and 3.5 leave attributes behind when they take a descriptor apart, on its flag or on
    // parts that nothing reads. Triton's own launches break those, so they cannot be required.
    let is_read = used.contains(value.strip_prefix('%')?);
    let assumed = Assumed {
        divisor: attribute("tt.divisibility").unwrap_or(1).max(1),
        has_32_bit_offsets: attribute("tt.pointer_range") == Some(32),
    };
    Some(IrParam {
        name: name.map(|(name, _)| name.into()),
        ir_type: ir_type.into(),
        is_tensor_map: ir_type.contains(".tensordesc") || attribute("tt.nv_tma_desc").is_some(),
        assumed: if is_read && ir_type != "i1" {
            assumed
        } else {
            Assumed::NOTHING
        },
    })
}

/// Up to 3.7 the parts of a tuple or a descriptor all have its name. They get the ones of 3.8.
fn name_parts(run: &mut [IrParam]) {
    let (Some(name), 2..) = (run[0].name.clone(), run.len()) else {
        return;
    };
    let suffixes = descriptor_parts(run)
        .unwrap_or_else(|| (0..run.len()).map(|index| format!(".{index}")).collect());
    for (param, suffix) in run.iter_mut().zip(suffixes) {
        param.name = Some(format!("{name}{suffix}"));
    }
}

/// A descriptor is a tensor map, a shape and strides. Where the GPU has no tensor maps, a pointer, a
/// shape, strides and one or two flags stand for the map.
fn descriptor_parts(run: &[IrParam]) -> Option<Vec<String>> {
    let count = |ir_type| run.iter().filter(|part| part.ir_type == ir_type).count();
    let (rank, flags) = (count("i32"), count("i1"));
    let axes = |shape_type| {
        let list = |what, ir_type| (0..rank).map(move |axis| (format!(".{what}.{axis}"), ir_type));
        list("shape", shape_type).chain(list("stride", "i64"))
    };
    let mut parts = vec![(String::new(), &*run[0].ir_type)];
    if !run[0].is_tensor_map {
        (flags > 0).then_some(())?;
        parts.extend(axes("i64"));
        let flags = [".padding", ".roundF32ToTF32"].iter().take(flags);
        parts.extend(flags.map(|flag| (flag.to_string(), "i1")));
    }
    parts.extend(axes("i32"));
    let types = parts.iter().map(|(_, ir_type)| *ir_type);
    let is_descriptor = rank > 0 && types.eq(run.iter().map(|part| &*part.ir_type));
    is_descriptor.then(|| parts.into_iter().map(|(suffix, _)| suffix).collect())
}

impl IrParam {
    /// Such as `f32`, for a pointer.
    pub fn pointee(&self) -> Option<&str> {
        self.ir_type
            .strip_prefix("!tt.ptr<")?
            .split([',', '>'])
            .next()
    }

    /// The parameter with its name and type, or `None` if the binary's cannot be this one.
    pub fn describe(&self, param: &Param) -> Option<Param> {
        let type_name = self.type_name();
        let (kind, size) = match &type_name {
            _ if self.is_tensor_map => (ParamKind::TensorMap, None),
            Some(name) => kind_of_type(name),
            None => (ParamKind::Unknown, None),
        };
        param.could_be(kind, size).then(|| Param {
            kind: param.kind.refined_by(kind),
            name: self.name.clone(),
            type_name,
            ..param.clone()
        })
    }

    /// In the demangler's spelling. The IR does not tell signed integers from unsigned ones.
    pub fn type_name(&self) -> Option<String> {
        if self.is_tensor_map {
            return None;
        }
        let Some(pointee) = self.ir_type.strip_prefix("!tt.ptr<") else {
            return Some(number_name(&self.ir_type).into());
        };
        let pointee = pointee.strip_suffix('>')?;
        let (element, space) = pointee.split_once(", ").unwrap_or((pointee, ""));
        let is_const = matches!(space, "\"constant\"" | "4");
        let qualifier = if is_const { " const" } else { "" };
        Some(format!("{}{qualifier}*", number_name(element)))
    }
}

/// The 8-bit floats keep the IR's names.
fn number_name(ir_type: &str) -> &str {
    match ir_type {
        "i1" => "bool",
        "i8" => "int8_t",
        "i16" => "short",
        "i32" => "int",
        "i64" => "long",
        "f16" => "half",
        "bf16" => "__bf16",
        "f32" => "float",
        "f64" => "double",
        other => other,
    }
}
