//! NVIDIA's tensor maps, through which the copy engine of sm_90 and later moves boxes of a tensor.

mod encoding;
mod limits;
#[cfg(test)]
mod tests;

pub use encoding::Field;

use std::fmt;

/// The size of a `CUtensorMap`.
pub const BYTES: usize = 128;

/// What the address of a map must be a multiple of.
pub const ALIGNMENT: usize = 64;

pub const MOST_AXES: usize = 5;

/// The arguments of `cuTensorMapEncodeTiled`. Each enum has the driver's numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    pub address: u64,
    pub element: Element,
    /// The innermost first, as in the driver and in PTX's coordinates.
    pub axes: Vec<Axis>,
    pub interleave: Interleave,
    pub swizzle: Swizzle,
    pub l2_promotion: L2Promotion,
    pub fill: Fill,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// In elements.
    pub length: u64,
    /// In bytes. The innermost axis has the element's size.
    pub stride: u64,
    /// The elements that a box spans.
    pub box_length: u64,
    /// A copy takes each nth of those elements.
    pub element_stride: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    U8,
    U16,
    U32,
    I32,
    U64,
    I64,
    F16,
    F32,
    F64,
    Bf16,
    /// Reductions flush subnormal numbers to zero.
    F32Ftz,
    /// An `f32` in global memory, which a load rounds.
    Tf32,
    Tf32Ftz,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Interleave {
    #[default]
    None,
    Bytes16,
    Bytes32,
}

/// The span in shared memory within which pieces of 16 bytes are permuted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Swizzle {
    #[default]
    None,
    Bytes32,
    Bytes64,
    Bytes128,
}

/// How much the L2 cache fetches at a time. It changes no result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum L2Promotion {
    #[default]
    None,
    Bytes64,
    Bytes128,
    Bytes256,
}

/// What a load gives for the elements of a box that lie outside the tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fill {
    #[default]
    Zero,
    Nan,
}

impl Element {
    /// By PTX's number for it, as in `tensormap.replace` and Triton's sidecar. It is not always the driver's.
    pub fn of_ptx(number: u64) -> Option<Self> {
        use Element::*;
        let all = [
            U8, U16, U32, I32, U64, I64, F16, F32, F32Ftz, F64, Bf16, Tf32, Tf32Ftz,
        ];
        all.get(usize::try_from(number).ok()?).copied()
    }

    pub fn bytes(self) -> u64 {
        use Element::*;
        match self {
            U8 => 1,
            U16 | F16 | Bf16 => 2,
            U32 | I32 | F32 | F32Ftz | Tf32 | Tf32Ftz => 4,
            U64 | I64 | F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        use Element::*;
        !matches!(self, U8 | U16 | U32 | I32 | U64 | I64)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Interleave {
    pub const ALL: [Self; 3] = [Self::None, Self::Bytes16, Self::Bytes32];

    /// 0 for none.
    pub fn bytes(self) -> u64 {
        16 * self as u64
    }
}

impl Swizzle {
    pub const ALL: [Self; 4] = [Self::None, Self::Bytes32, Self::Bytes64, Self::Bytes128];

    /// 0 for none.
    pub fn bytes(self) -> u64 {
        [0, 32, 64, 128][self as usize]
    }
}

impl L2Promotion {
    pub const ALL: [Self; 4] = [Self::None, Self::Bytes64, Self::Bytes128, Self::Bytes256];

    /// 0 for none.
    pub fn bytes(self) -> u64 {
        [0, 64, 128, 256][self as usize]
    }
}

impl TensorMap {
    /// The size of a box as the driver counts it, which rounds down where a copy rounds up.
    fn nominal_box_bytes(&self) -> u64 {
        let lengths = (self.axes.iter()).map(|axis| axis.box_length / axis.element_stride);
        self.element.bytes() * lengths.product::<u64>()
    }

    /// The bytes from the tensor's address to the end of its last element.
    pub fn span(&self) -> u64 {
        let reach = |axis: &Axis| axis.length.saturating_sub(1).saturating_mul(axis.stride);
        (self.axes.iter().map(reach)).fold(self.element.bytes(), u64::saturating_add)
    }
}
