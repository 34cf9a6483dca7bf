//! Arguments of the right shape for a kernel, as `run` takes them.

use super::signature::{number_type, unqualified};
use super::{Kernel, Param, ParamKind};

/// A structure larger than this is read from a file rather than spelled out.
const LARGEST_SPELLED_OUT: u32 = 64;

impl Kernel {
    /// One word for each of [`Kernel::user_params`], to paste and edit. Buffers have `elements`
    /// elements, and integers that can hold that count have it as their value.
    pub fn example_arguments(&self, elements: u32) -> Vec<String> {
        let params = self.user_params().iter().enumerate();
        params
            .map(|(index, param)| param.example(index, elements))
            .collect()
    }
}

impl Param {
    /// One word of [`Kernel::example_arguments`].
    pub fn example(&self, index: usize, elements: u32) -> String {
        let type_name = unqualified(self.type_name.as_deref().unwrap_or_default());
        let stated = number_type(type_name)
            .filter(|(_, size)| *size == self.size)
            .map(|(name, _)| name);
        let bits = self.size.saturating_mul(8);
        match (self.kind, self.size) {
            (ParamKind::Pointer, _) | (ParamKind::Unknown, 8) => buffer(type_name, elements),
            (ParamKind::SharedPointer { align }, _) => {
                format!("shared={}", u64::from(elements) * u64::from(align))
            }
            (ParamKind::Float, _) => {
                stated.map_or(format!("f{bits}=1"), |name| format!("{name}=1"))
            }
            (_, 1 | 2 | 4 | 8) => {
                let is_count = self.size >= 4 && (stated.is_some() || type_name.is_empty());
                let value = if is_count { elements } else { 0 };
                stated.map_or(format!("i{bits}={value}"), |name| format!("{name}={value}"))
            }
            (_, size @ 1..=LARGEST_SPELLED_OUT) => {
                let field = 1 << size.trailing_zeros().min(3);
                let fields = vec![format!("u{}=0", field * 8); (size / field) as usize];
                format!("struct={}", fields.join(","))
            }
            _ => format!("bytes=@arg{index}.bin"),
        }
    }
}

fn buffer(pointer_type: &str, elements: u32) -> String {
    let pointee = pointer_type
        .strip_suffix(['*', '&'])
        .unwrap_or_default()
        .trim_end();
    let element = number_type(unqualified(pointee)).map_or("f32", |(name, _)| name);
    // Zeros are safe as indices, and as the pointers in a table.
    let fill = if element.contains('f') && pointee.ends_with(" const") {
        "iota"
    } else {
        "0"
    };
    format!("{elements}x{element}={fill}")
}
