//! The value of `tensormap=`, and the map that it makes over a buffer. Lists have the outermost axis first.

use crate::arch::tensor_map::{Axis, Element, Fill, Interleave, L2Promotion, Swizzle, TensorMap};
use crate::data::{Array, ElementType};
use anyhow::{Context, Result, anyhow, bail, ensure};

pub const KEYS: [&str; 9] = [
    "box",
    "swizzle",
    "shape",
    "strides",
    "type",
    "fill",
    "element-strides",
    "interleave",
    "l2-promotion",
];

/// The map's types that no buffer has.
const FLOAT_MODES: [Element; 3] = [Element::Tf32, Element::F32Ftz, Element::Tf32Ftz];

/// What is `None` comes from the buffer, from Triton's sidecar or from a default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MapRequest {
    pub buffer: String,
    /// In bytes.
    pub offset: i64,
    pub element: Option<Element>,
    pub shape: Option<Vec<u64>>,
    /// In elements.
    pub strides: Option<Vec<u64>>,
    pub box_shape: Option<Vec<u64>>,
    pub element_strides: Option<Vec<u64>>,
    pub interleave: Option<Interleave>,
    pub swizzle: Option<Swizzle>,
    pub l2_promotion: Option<L2Promotion>,
    pub fill: Option<Fill>,
}

/// The part of a buffer that a map describes.
pub struct Tensor {
    pub element: Element,
    pub shape: Vec<u64>,
    /// In elements.
    pub strides: Vec<u64>,
}

impl MapRequest {
    /// Takes one `KEY=VALUE`.
    pub fn set(&mut self, option: &str) -> Result<()> {
        fn once<T>(field: &mut Option<T>, value: T) -> Result<()> {
            ensure!(field.replace(value).is_none(), "it is given twice");
            Ok(())
        }
        let (key, value) = option.split_once('=').unwrap_or((option, ""));
        match key {
            "box" => once(&mut self.box_shape, list(value)?),
            "shape" => once(&mut self.shape, list(value)?),
            "strides" => once(&mut self.strides, list(value)?),
            "element-strides" => once(&mut self.element_strides, list(value)?),
            "type" => once(&mut self.element, element_named(value)?),
            "swizzle" => once(
                &mut self.swizzle,
                sized(value, &Swizzle::ALL, Swizzle::bytes)?,
            ),
            "interleave" => {
                let interleave = sized(value, &Interleave::ALL, Interleave::bytes)?;
                once(&mut self.interleave, interleave)
            }
            "l2-promotion" => {
                let promotion = sized(value, &L2Promotion::ALL, L2Promotion::bytes)?;
                once(&mut self.l2_promotion, promotion)
            }
            "fill" if value == "zero" => once(&mut self.fill, Fill::Zero),
            "fill" if value == "nan" => once(&mut self.fill, Fill::Nan),
            "fill" => bail!("write fill=zero or fill=nan"),
            _ => bail!(
                "a tensor map's keys are {}, and their lists are written as 64x32",
                KEYS.join(", ")
            ),
        }
    }

    /// `array` is the buffer's. The tensor is refused unless all of it lies there.
    pub fn tensor(&self, array: &Array) -> Result<Tensor> {
        let (name, offset) = (&self.buffer, self.offset);
        let element = self.element.unwrap_or(element_of(array.element));
        let is_whole = offset == 0 && element.bytes() == array.element.size() as u64;
        let shape = match &self.shape {
            Some(shape) => shape.clone(),
            None if is_whole && self.strides.is_none() => array.shape.clone(),
            None => bail!("with an offset, strides or a type of another size, give shape= too"),
        };
        ensure!(
            !shape.is_empty() && !shape.contains(&0),
            "the tensor needs at least one axis, and at least one element along each; give a shape= that has"
        );
        let rows_after =
            |axis: usize| (shape[axis + 1..].iter().copied()).fold(1, u64::saturating_mul);
        let dense = (0..shape.len()).map(rows_after).collect();
        let strides = for_each_axis("strides", self.strides.clone().unwrap_or(dense), &shape)?;
        ensure!(
            strides.last() == Some(&1),
            "the last stride must be 1, since a map's innermost axis is contiguous"
        );
        let reaches = (shape.iter().zip(&strides))
            .map(|(length, stride)| (length - 1).saturating_mul(*stride));
        let span = reaches
            .fold(1, u64::saturating_add)
            .saturating_mul(element.bytes());
        ensure!(
            offset >= 0 && span.saturating_add(offset as u64) <= array.bytes(),
            "the tensor spans {span} bytes from byte {offset} of {name}, which has {}",
            array.bytes()
        );
        Ok(Tensor {
            element,
            shape,
            strides,
        })
    }

    /// The map over a buffer that lies at `address`, within the driver's limits.
    pub fn over(&self, array: &Array, address: u64) -> Result<TensorMap> {
        let Tensor {
            element,
            shape,
            strides,
        } = self.tensor(array)?;
        let box_shape = (self.box_shape.clone()).context(
            "give the box that the kernel copies, outermost axis first, as in box=64x32",
        )?;
        let box_shape = for_each_axis("box", box_shape, &shape)?;
        let steps = self.element_strides.clone().unwrap_or(vec![1; shape.len()]);
        let steps = for_each_axis("element-strides", steps, &shape)?;
        let axis = |index: usize| Axis {
            length: shape[index],
            stride: strides[index].saturating_mul(element.bytes()),
            box_length: box_shape[index],
            element_stride: steps[index],
        };
        let map = TensorMap {
            address: address.wrapping_add_signed(self.offset),
            element,
            axes: (0..shape.len()).rev().map(axis).collect(),
            interleave: self.interleave.unwrap_or_default(),
            swizzle: self.swizzle.unwrap_or_default(),
            l2_promotion: self.l2_promotion.unwrap_or_default(),
            fill: self.fill.unwrap_or_default(),
        };
        map.check().map_err(|why| anyhow!(why))?;
        Ok(map)
    }
}

fn for_each_axis(key: &str, values: Vec<u64>, shape: &[u64]) -> Result<Vec<u64>> {
    ensure!(
        values.len() == shape.len(),
        "{key}={} needs one number for each axis of the tensor, which is {}; give the buffer its axes, or shape=",
        list_text(&values),
        list_text(shape)
    );
    Ok(values)
}

fn list(text: &str) -> Result<Vec<u64>> {
    let numbers: Option<_> = text.split('x').map(|part| part.parse().ok()).collect();
    numbers.context("write whole numbers with an x between them, as in 64x32")
}

pub fn list_text(numbers: &[u64]) -> String {
    Vec::from_iter(numbers.iter().map(u64::to_string)).join("x")
}

/// The choice of that many bytes. `none` is the first, of 0.
fn sized<T: Copy>(text: &str, choices: &[T], bytes: fn(T) -> u64) -> Result<T> {
    let sizes: Vec<_> = choices.iter().map(|&it| bytes(it).to_string()).collect();
    let text = if text == "none" { "0" } else { text };
    let index = sizes.iter().position(|size| size == text);
    let index =
        index.with_context(|| format!("it is none, or one of {} bytes", sizes[1..].join(", ")))?;
    Ok(choices[index])
}

fn element_named(name: &str) -> Result<Element> {
    let mode = FLOAT_MODES
        .into_iter()
        .find(|mode| mode.to_string() == name);
    (ElementType::named(name).map(element_of))
        .or(mode)
        .context("give a buffer's type such as f16, or tf32, f32ftz or tf32ftz")
}

/// A map has no signed integers below 32 bits and no 8-bit floats, and moves them as unsigned integers.
fn element_of(element: ElementType) -> Element {
    match element {
        ElementType::I16 | ElementType::U16 => Element::U16,
        ElementType::I32 => Element::I32,
        ElementType::U32 => Element::U32,
        ElementType::I64 => Element::I64,
        ElementType::U64 => Element::U64,
        ElementType::F16 => Element::F16,
        ElementType::Bf16 => Element::Bf16,
        ElementType::F32 => Element::F32,
        ElementType::F64 => Element::F64,
        _ => Element::U8,
    }
}
