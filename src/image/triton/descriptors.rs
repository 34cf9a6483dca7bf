//! Finds the parameters that Triton made of each `TensorDescriptor` argument.

use super::ir::IrParam;
use crate::arch::tensor_map::{self, Element, Swizzle};
use crate::image::{DescriptorForm, Param, ParamKind, TensorDescriptor};
use serde::Deserialize;

/// An entry of the sidecar's `tensordesc_meta`. Those of gfx1250 have only the block.
#[derive(Debug, Deserialize)]
pub struct MapSettings {
    block_size: Vec<u64>,
    swizzle: Option<usize>,
    elem_type: Option<u64>,
    #[serde(default)]
    fp4_padded: bool,
    #[serde(default)]
    is_im2col: bool,
}

impl MapSettings {
    fn form(&self) -> Result<(Element, DescriptorForm), &'static str> {
        let (Some(swizzle), Some(element)) = (self.swizzle, self.elem_type) else {
            return Err("a descriptor for gfx1250's tensor data mover");
        };
        match (Swizzle::ALL.get(swizzle), Element::of_ptx(element)) {
            _ if self.is_im2col => Err("an im2col tensor map"),
            (Some(&swizzle), Some(element)) if !self.fp4_padded => {
                let box_shape = self.block_size.clone();
                Ok((element, DescriptorForm::Map { box_shape, swizzle }))
            }
            _ => Err("a tensor map with packed 4-bit elements or a swizzle of sm_100"),
        }
    }
}

/// The descriptors that are a tensor map, a shape and strides. The sidecar alone shows these, with an
/// entry for each map in order. Marks each map's parameter.
pub fn with_maps(settings: &[MapSettings], params: &mut [Param]) -> Vec<TensorDescriptor> {
    let is_map = |param: &Param| {
        param.kind == ParamKind::TensorMap || param.size as usize == tensor_map::BYTES
    };
    let starts = Vec::from_iter((0..params.len()).filter(|&index| is_map(&params[index])));
    if starts.len() != settings.len() {
        return Vec::new();
    }
    let describe = |(start, settings): (usize, &MapSettings)| {
        let sizes = || params[start + 1..].iter().map(|param| param.size);
        let rank = sizes().take_while(|&size| size == 4).count();
        let has_strides =
            rank > 0 && sizes().skip(rank).take_while(|&size| size == 8).count() >= rank;
        let (element, form) = (settings.form())
            .unwrap_or_else(|what| (Element::U8, DescriptorForm::Unsupported(what)));
        params[start].kind = ParamKind::TensorMap;
        params[start].type_name = Some(format!("tensordesc<{element}{:?}>", settings.block_size));
        has_strides.then_some(TensorDescriptor {
            params: start..start + 1 + 2 * rank,
            rank,
            element,
            form,
        })
    };
    starts
        .into_iter()
        .zip(settings)
        .filter_map(describe)
        .collect()
}

/// The descriptors that are a pointer and scalars, on a GPU without tensor maps. Only the IR shows these.
pub fn lowered(params: &[IrParam]) -> Vec<TensorDescriptor> {
    let at = |start: usize| {
        let (pointer, rest) = params[start..].split_first()?;
        let element = pointer.pointee()?;
        // Triton 3.4 names nothing, and there the types have to do.
        let is_part = |part: &&IrParam| match (&pointer.name, &part.name) {
            (Some(whole), Some(part)) => part
                .strip_prefix(whole)
                .is_some_and(|it| it.starts_with('.')),
            (whole, _) => whole.is_none(),
        };
        let types = Vec::from_iter(rest.iter().take_while(is_part).map(|part| &*part.ir_type));
        let count = |from: usize, name| types[from..].iter().take_while(|&&it| it == name).count();
        let rank = count(0, "i64") / 2;
        let flags = count(2 * rank, "i1");
        let again = 2 * rank + flags;
        // From 3.5 on there is a flag, which tells a descriptor from a tuple.
        let is_descriptor = rank > 0
            && if pointer.name.is_some() {
                matches!(flags, 1 | 2)
            } else {
                flags == 0
            }
            && count(again, "i32") == rank
            && count(again + rank, "i64") >= rank;
        is_descriptor.then_some(TensorDescriptor {
            params: start..start + 1 + again + 2 * rank,
            rank,
            element: element_of(element),
            form: DescriptorForm::Scalars { flags },
        })
    };
    (0..params.len()).filter_map(at).collect()
}

fn element_of(ir_type: &str) -> Element {
    match ir_type {
        "i16" => Element::U16,
        "i32" => Element::I32,
        "i64" => Element::I64,
        "f16" => Element::F16,
        "bf16" => Element::Bf16,
        "f32" => Element::F32,
        "f64" => Element::F64,
        _ => Element::U8,
    }
}
