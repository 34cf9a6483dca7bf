//! Makes the parts of a Triton tensor descriptor from one buffer, as Triton's launcher does.

use super::Call;
use super::bound::Bound;
use crate::arch::tensor_map::{Element, Fill, L2Promotion};
use crate::data::{Array, ElementType};
use crate::image::{DescriptorForm, Param, TensorDescriptor};
use crate::launch::bind::buffer::{self, Buffer};
use crate::launch::bind::syntax::{Argument, Parser};
use crate::launch::bind::typecheck::Checked;
use crate::launch::blob::{Blob, Place};
use crate::launch::tensor_map::{MapRequest, Tensor, list_text};
use anyhow::{Result, bail, ensure};

/// A tensor descriptor, which waits until every buffer is known.
pub struct Pending<'a> {
    pub label: String,
    pub text: &'a str,
    pub descriptor: &'a TensorDescriptor,
    pub request: MapRequest,
}

impl Call {
    /// The tensor that an argument gives to a descriptor.
    pub(super) fn described_by(&mut self, label: &str, argument: Argument) -> Result<MapRequest> {
        let pointer = match argument {
            Argument::TensorMap(request) => return Ok(request),
            Argument::Buffer { name, array } => {
                self.add(Buffer::new(name.unwrap_or(label.into()), array))?
            }
            Argument::Pointer(pointer) => pointer,
            _ => Blob::default(),
        };
        let Some((_, Place::Buffer { name, offset })) = pointer.pointers.into_iter().next() else {
            bail!(
                "the parameter is a tensor descriptor; give a buffer such as 64x64xf16=0, or tensormap=NAME"
            );
        };
        Ok(MapRequest {
            buffer: name,
            offset,
            ..MapRequest::default()
        })
    }

    pub(super) fn bind_descriptor(
        &mut self,
        parser: &mut Parser,
        params: &[Param],
        pending: Pending,
    ) -> Result<Vec<Bound>> {
        let array = &self.buffers[buffer::position(&self.buffers, &pending.request.buffer)?].array;
        let parts = parts(pending.descriptor, pending.request, array)?;
        let bind = |(param, part): (&Param, Argument)| {
            Ok(Bound {
                passed: self.pass(parser, &pending.label, param, part)?,
                label: pending.label.clone(),
                text: pending.text.into(),
                param: param.clone(),
                checked: Checked::Type,
            })
        };
        params[pending.descriptor.params.clone()]
            .iter()
            .zip(parts)
            .map(bind)
            .collect()
    }
}

/// A value for each of the descriptor's parameters. `array` is that of the request's buffer.
fn parts(
    descriptor: &TensorDescriptor,
    request: MapRequest,
    array: &Array,
) -> Result<Vec<Argument>> {
    let Tensor {
        element,
        shape,
        strides,
    } = request.tensor(array)?;
    let (rank, wanted) = (descriptor.rank, descriptor.element);
    ensure!(
        shape.len() == rank,
        "Triton compiled the descriptor for a tensor of rank {rank}, and this one is {}; give the buffer such a \
         shape, or write tensormap={},shape=...",
        list_text(&shape),
        request.buffer
    );
    let rounds = (element, wanted) == (Element::Tf32, Element::F32);
    let are_integers = !element.is_float() && !wanted.is_float();
    ensure!(
        element == wanted || rounds || (are_integers && element.bytes() == wanted.bytes()),
        "Triton compiled the descriptor for elements of {wanted}, and these are {element}"
    );
    ensure!(
        shape.iter().all(|&length| length <= i32::MAX as u64),
        "Triton passes a descriptor's shape as i32, so each axis must have fewer than 2^31 elements"
    );
    ensure!(
        request.element_strides.is_none() && request.interleave.is_none(),
        "Triton's descriptors have no element-strides or interleave; leave them out"
    );
    let scalars = |element, values: &[u64]| {
        Vec::from_iter(values.iter().map(|&it| Argument::Scalar(element, it)))
    };
    let mut parts = match descriptor.form {
        DescriptorForm::Scalars { flags } => {
            let values = [request.fill == Some(Fill::Nan), rounds].map(u64::from);
            ensure!(
                !values[flags..].contains(&1),
                "this build has no parameter for it: fill=nan needs Triton 3.5, and type=tf32 needs 3.7"
            );
            ensure!(
                values[0] == 0 || element.is_float(),
                "fill=nan needs floats of 16 bits or more"
            );
            let (name, offset) = (request.buffer, request.offset);
            let mut parts = vec![Argument::Pointer(Blob::pointer(Place::Buffer {
                name,
                offset,
            }))];
            parts.extend(scalars(ElementType::I64, &shape));
            parts.extend(scalars(ElementType::I64, &strides));
            parts.extend(scalars(ElementType::Bool, &values[..flags]));
            parts
        }
        _ => {
            // A reduction through the map goes by its signedness, which the buffer need not share.
            let element = Some(if rounds { element } else { wanted });
            let request = MapRequest { element, ..request };
            vec![Argument::TensorMap(with_sidecar(descriptor, request)?)]
        }
    };
    parts.extend(scalars(ElementType::I32, &shape));
    parts.extend(scalars(ElementType::I64, &strides));
    Ok(parts)
}

/// Adds what Triton chose for the map, which the kernel's code depends on.
pub fn with_sidecar(descriptor: &TensorDescriptor, request: MapRequest) -> Result<MapRequest> {
    let DescriptorForm::Map { box_shape, swizzle } = &descriptor.form else {
        bail!(
            "this build takes no tensor map for the descriptor; give the descriptor as one argument"
        );
    };
    ensure!(
        request
            .box_shape
            .as_ref()
            .is_none_or(|given| given == box_shape)
            && request.swizzle.is_none_or(|given| given == *swizzle),
        "Triton compiled the kernel for box={},swizzle={}; leave both out",
        list_text(box_shape),
        swizzle.bytes()
    );
    Ok(MapRequest {
        box_shape: Some(box_shape.clone()),
        swizzle: Some(*swizzle),
        l2_promotion: request.l2_promotion.or(Some(L2Promotion::Bytes128)),
        ..request
    })
}
