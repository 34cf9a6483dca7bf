//! Where each 16 bytes of a tensor's box lie, in the tensor and in shared memory.

use super::transport::{PIECE_BYTES, Route};
use super::{invalid, misaligned};
use crate::arch::tensor_map::{Element, Fill, Interleave, TensorMap};
use crate::emulator::ptx::alu;
use crate::emulator::ptx::types::Ty;
use crate::finding::{Finding, FindingKind};

/// What a box's address in shared memory must be a multiple of. A swizzle's pattern goes by these lines too.
const LINE_BYTES: u32 = 128;

/// An H100 fills with this in every 16 bits, which makes a NaN of each type.
const NAN_FILL: u32 = 0x7ff7_7ff7;

pub struct TensorBox {
    map: TensorMap,
    corner: Vec<i32>,
    shared: u32,
    is_loaded: bool,
    /// How many elements it takes along each axis.
    counts: Vec<u64>,
}

impl TensorBox {
    pub fn new(
        mut map: TensorMap,
        corner: Vec<i32>,
        shared: u32,
        is_loaded: bool,
    ) -> Result<Self, Box<Finding>> {
        let rank = map.axes.len();
        if map.interleave == Interleave::None {
            map.axes[0].element_stride = 1;
        } else {
            // The innermost axis then counts groups of channels, and a box has just one along the channels' own.
            map.axes[0].stride = map.interleave.bytes();
            map.axes[rank.saturating_sub(2)].box_length = 1;
        }
        let start = i64::from(corner[0]) * map.axes[0].stride as i64;
        let problem = if rank != corner.len() {
            format!(
                "a tensor copy has {} coordinates, and its map has rank {rank}",
                corner.len()
            )
        } else if start % i64::from(PIECE_BYTES) != 0 {
            format!(
                "a tensor copy's innermost coordinate is {}, which is {start} bytes \
                 and must be a multiple of {PIECE_BYTES}",
                corner[0]
            )
        } else if !is_loaded && corner.iter().any(|&coordinate| coordinate < 0) {
            format!(
                "a copy to a tensor has the coordinates {corner:?}, and only a load may have negative ones"
            )
        } else if !shared.is_multiple_of(LINE_BYTES) {
            return Err(
                misaligned("a tensor's box in shared memory", shared.into(), LINE_BYTES).into(),
            );
        } else {
            let counts = map
                .axes
                .iter()
                .map(|axis| axis.box_length.div_ceil(axis.element_stride));
            return Ok(Self {
                counts: counts.collect(),
                map,
                corner,
                shared,
                is_loaded,
            });
        };
        Err(invalid(problem).into())
    }

    /// A store skips what lies outside the tensor, so a box far too large would not fault by itself.
    pub fn fitting(self, shared_bytes: u32) -> Result<Self, Box<Finding>> {
        if self.bytes() <= shared_bytes.into() {
            return Ok(self);
        }
        let message = format!(
            "a tensor's box has {} bytes, and the group has {shared_bytes} of shared memory",
            self.bytes()
        );
        Err(Finding::new(FindingKind::SharedOutOfBounds, message).into())
    }

    pub fn bytes(&self) -> u64 {
        self.counts.iter().product::<u64>() * self.map.axes[0].stride
    }

    /// Adds what the map says of the elements. `reduction` names an operation.
    pub fn adapt(&self, mut route: Route, reduction: Option<&str>) -> Result<Route, Box<Finding>> {
        let element = self.map.element;
        route.fill = if self.map.fill == Fill::Nan {
            NAN_FILL
        } else {
            0
        };
        if self.is_loaded && matches!(element, Element::Tf32 | Element::Tf32Ftz) {
            route.conversion = Some(to_tf32);
        }
        let Some(name) = reduction else {
            return Ok(route);
        };
        let ty = match (element, name) {
            (Element::U32, _) => Some(Ty::U32),
            (_, "inc" | "dec") | (Element::U8 | Element::U16, _) | (Element::I64, "add") => None,
            (Element::I32, _) => Some(Ty::S32),
            (Element::U64, _) => Some(Ty::U64),
            (Element::I64, _) => Some(Ty::S64),
            (Element::F16, _) => Some(Ty::F16),
            (Element::Bf16, _) => Some(Ty::Bf16),
            (Element::F64, _) => Some(Ty::F64),
            _ => Some(Ty::F32),
        };
        let adder = match element {
            Element::F32Ftz | Element::Tf32Ftz => alu::Adder::Flushing,
            _ => alu::Adder::Global,
        };
        route.reduction = ty.and_then(|ty| alu::atomic_named(name, ty, adder));
        match route.reduction {
            Some(_) => Ok(route),
            None => Err(invalid(format!(
                "a tensor of {element:?} elements has no reduction `.{name}`"
            ))
            .into()),
        }
    }

    /// Each piece's address in shared memory, its address in the tensor, and how many of its bytes are inside that.
    pub fn pieces(&self) -> impl Iterator<Item = (u32, u64, u32)> {
        let (inner, swizzle) = (self.map.axes[0], self.map.swizzle.bytes() as u32);
        let row_bytes = (self.counts[0] * inner.stride) as u32;
        // A row that is narrower than its swizzle is padded to it.
        let pitch = if self.map.interleave == Interleave::None {
            row_bytes.max(swizzle)
        } else {
            row_bytes
        };
        let pattern = swizzle.saturating_sub(PIECE_BYTES);
        (0..self.counts[1..].iter().product()).flat_map(move |row: u64| {
            let start = self.row_start(row);
            (0..row_bytes)
                .step_by(PIECE_BYTES as usize)
                .map(move |byte| {
                    let near = self.shared.wrapping_add(row as u32 * pitch + byte);
                    let (byte, size) = (i64::from(byte), inner.stride as i64);
                    let skipped = match inner.element_stride {
                        1 => 0,
                        every => byte / size * (every as i64 - 1),
                    };
                    let along = (i64::from(self.corner[0]) + skipped) * size + byte;
                    let inside = (inner.length as i64 * size - along).clamp(0, PIECE_BYTES.into());
                    let far = start
                        .filter(|_| along >= 0)
                        .map(|start| start.wrapping_add_signed(along));
                    let near = near ^ (near / LINE_BYTES * PIECE_BYTES) & pattern;
                    (near, far.unwrap_or(0), far.map_or(0, |_| inside as u32))
                })
        })
    }

    /// The address in the tensor of one of the box's rows, unless it lies outside.
    fn row_start(&self, mut row: u64) -> Option<u64> {
        let mut address = self.map.address;
        for ((axis, &count), &first) in self
            .map
            .axes
            .iter()
            .zip(&self.counts)
            .zip(&self.corner)
            .skip(1)
        {
            let index = (row % count * axis.element_stride).checked_add_signed(first.into());
            address = address.wrapping_add(
                index
                    .filter(|&index| index < axis.length)?
                    .wrapping_mul(axis.stride),
            );
            row /= count;
        }
        Some(address)
    }
}

fn to_tf32(bits: u32) -> u32 {
    match f32::from_bits(bits).is_nan() {
        true => 0x7fff_e000,
        false => (bits + 0xfff + (bits >> 13 & 1)) & !0x1fff,
    }
}
