//! Triton's tensor descriptors, each of which is one argument and several parameters.

use super::{Kernel, Param};
use crate::arch::tensor_map::{Element, Swizzle};
use std::ops::Range;

#[derive(Clone, Debug, PartialEq)]
pub struct TensorDescriptor {
    /// Among the user's parameters. The last are the shape as `i32` and the strides as `i64`.
    pub params: Range<usize>,
    pub rank: usize,
    pub element: Element,
    pub form: DescriptorForm,
}

/// What comes before a descriptor's shape and strides.
#[derive(Clone, Debug, PartialEq)]
pub enum DescriptorForm {
    /// A tensor map. The box has its outermost axis first.
    Map {
        box_shape: Vec<u64>,
        swizzle: Swizzle,
    },
    /// A pointer, the shape and strides as `i64`, and this many of two flags: to pad with NaN, and to round to TF32.
    Scalars { flags: usize },
    /// Something that cannot be built, by its name.
    Unsupported(&'static str),
}

impl Kernel {
    pub fn descriptors(&self) -> &[TensorDescriptor] {
        self.triton
            .as_ref()
            .map_or(&[], |triton| &triton.descriptors)
    }

    /// The user's parameters as the user writes them: each descriptor once, with its first parameter.
    pub fn as_arguments<'a>(
        &'a self,
        params: &'a [Param],
    ) -> Vec<(&'a Param, Option<&'a TensorDescriptor>)> {
        let argument = |(index, param)| match (self.descriptors().iter())
            .find(|it| it.params.contains(&index))
        {
            Some(descriptor) if descriptor.params.start != index => None,
            descriptor => Some((param, descriptor)),
        };
        params.iter().enumerate().filter_map(argument).collect()
    }
}
