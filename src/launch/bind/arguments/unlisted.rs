//! Lays out the arguments of a kernel whose metadata gives only the number of their bytes.

use crate::arch::tensor_map;
use crate::image::{Param, ParamKind};
use crate::launch::bind::syntax::Argument;
use crate::launch::blob::POINTER_BYTES;
use crate::text::counted;

/// The arguments so far, as the fields of a C structure.
#[derive(Default)]
pub struct StructLayout {
    end: usize,
    largest_alignment: usize,
}

impl StructLayout {
    /// Makes up the parameter that takes this argument.
    pub fn next(&mut self, argument: &Argument) -> Result<Param, String> {
        let (size, alignment) = match argument {
            Argument::Scalar(element, _) => (element.size(), element.size()),
            Argument::ByValue(blob) => {
                let size = blob.bytes.len();
                let at_most = 1 << size.trailing_zeros().min(3);
                if !self.end.is_multiple_of(at_most) {
                    return Err(format!(
                        "it would start at byte {}, and the file does not say how it is aligned; give its fields \
                         as arguments of their own, or padding before it",
                        self.end
                    ));
                }
                (size, 1)
            }
            Argument::TensorMap(_) => (tensor_map::BYTES, tensor_map::ALIGNMENT),
            _ => (POINTER_BYTES, POINTER_BYTES),
        };
        let offset = self.end.next_multiple_of(alignment);
        self.end = offset + size;
        self.largest_alignment = self.largest_alignment.max(alignment);
        Ok(Param {
            offset: u32::try_from(offset).map_err(|_| "the arguments are too large")?,
            size: size as u32,
            kind: ParamKind::Unknown,
            name: None,
            type_name: None,
        })
    }

    /// Only the padding at a structure's end may be left out.
    pub fn check_fills(&self, bytes: u32) -> Result<(), String> {
        let padded = self.end.next_multiple_of(self.largest_alignment.max(1));
        if [self.end, padded].contains(&(bytes as usize)) {
            return Ok(());
        }
        Err(format!(
            "the kernel takes {} of arguments, and those given fill {}",
            counted(bytes, "byte"),
            self.end
        ))
    }
}
