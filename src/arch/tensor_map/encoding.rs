//! The 128 bytes of a tensor map. NVIDIA calls them opaque; this is what driver 580 writes for sm_90.

use super::{Axis, BYTES, Element, Fill, Interleave, L2Promotion, MOST_AXES, Swizzle, TensorMap};

/// A run of bits, counted from the lowest of the first byte.
#[derive(Clone, Copy)]
struct Bits {
    start: usize,
    count: usize,
}

const fn bits(byte: usize, bit: usize, count: usize) -> Bits {
    let start = 8 * byte + bit;
    Bits { start, count }
}

impl Bits {
    fn get(self, map: &[u8; BYTES]) -> u64 {
        let window = u128::from_le_bytes(*map[self.start / 8..].first_chunk().expect("it fits"));
        (window >> (self.start % 8)) as u64 & (u64::MAX >> (64 - self.count))
    }

    /// Drops the bits of the value for which there is no room.
    fn set(self, map: &mut [u8; BYTES], value: u64) {
        let changes = (self.get(map) ^ value) & (u64::MAX >> (64 - self.count));
        let changes = (u128::from(changes) << (self.start % 8)).to_le_bytes();
        for (byte, change) in map[self.start / 8..].iter_mut().zip(changes) {
            *byte ^= change;
        }
    }
}

const ADDRESS: Bits = bits(0, 0, 64);
const IS_IM2COL: Bits = bits(8, 0, 1);
const LAST_AXIS: Bits = bits(8, 4, 3);
const ELEMENT: Bits = bits(8, 7, 4);
const INTERLEAVE: Bits = bits(8, 11, 2);
const SWIZZLE: Bits = bits(8, 13, 2);
const FILL: Bits = bits(8, 15, 1);
const ROUNDS_TO_TF32: Bits = bits(8, 16, 1);
const L2_PROMOTION: Bits = bits(8, 17, 2);
/// Of unknown meaning, and never set for sm_90. See [`TensorMap::mend`].
const UNSAFE_WHEN_SMALL: Bits = bits(8, 21, 1);
const CLEARED_WITH_SWIZZLE: Bits = bits(8, 22, 1);

/// The driver derives these two. `tensormap.replace` leaves them alone, so no copy can depend on them.
const BOX_BYTES: Bits = bits(64, 0, 32);
const SHARED_ALIGNMENT: Bits = bits(72, 0, 32);

/// A stride is kept in units of 16 bytes, as its low 32 bits and its high 4.
fn stride(ordinal: usize) -> [Bits; 2] {
    [bits(12 + 4 * ordinal, 0, 32), bits(28, 4 * ordinal, 4)]
}

/// These three hold their value less 1.
fn length(axis: usize) -> Bits {
    bits(32 + 4 * axis, 0, 32)
}

fn element_stride(axis: usize) -> Bits {
    bits(52, 3 * axis, 3)
}

fn box_length(axis: usize) -> Bits {
    bits(55 + axis, 0, 8)
}

/// What `tensormap.replace` can set, with the instruction's `ord` where it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    GlobalAddress,
    /// Its value is the number of axes less 1.
    Rank,
    BoxDim(usize),
    GlobalDim(usize),
    /// Ordinal 0 is the stride of the second axis.
    GlobalStride(usize),
    ElementStride(usize),
    /// Its value is that of [`Element::of_ptx`].
    Elemtype,
    InterleaveLayout,
    SwizzleMode,
    FillMode,
}

impl Field {
    /// By the instruction's modifier, without the dot. `None` for another name, or an ordinal out of range.
    pub fn named(name: &str, ordinal: Option<usize>) -> Option<Self> {
        Some(match (name, ordinal) {
            ("global_address", None) => Self::GlobalAddress,
            ("rank", None) => Self::Rank,
            ("box_dim", Some(axis @ ..MOST_AXES)) => Self::BoxDim(axis),
            ("global_dim", Some(axis @ ..MOST_AXES)) => Self::GlobalDim(axis),
            ("global_stride", Some(at)) if at < MOST_AXES - 1 => Self::GlobalStride(at),
            ("element_stride", Some(axis @ ..MOST_AXES)) => Self::ElementStride(axis),
            ("elemtype", None) => Self::Elemtype,
            ("interleave_layout", None) => Self::InterleaveLayout,
            ("swizzle_mode", None) => Self::SwizzleMode,
            ("fill_mode", None) => Self::FillMode,
            _ => return None,
        })
    }

    /// Does what `tensormap.replace` does with this operand.
    pub fn replace(self, map: &mut [u8; BYTES], value: u64) {
        let less_one = value.wrapping_sub(1);
        match self {
            Self::GlobalAddress => ADDRESS.set(map, value),
            Self::Rank => LAST_AXIS.set(map, value),
            Self::BoxDim(axis) => box_length(axis).set(map, less_one),
            Self::GlobalDim(axis) => length(axis).set(map, less_one),
            Self::GlobalStride(ordinal) => {
                let [low, high] = stride(ordinal);
                low.set(map, value >> 4);
                high.set(map, value >> 36);
            }
            Self::ElementStride(axis) => element_stride(axis).set(map, less_one),
            // TF32 is `f32` with a flag, which no other type takes back.
            Self::Elemtype if matches!(value, 11 | 12) => {
                ELEMENT.set(map, value - 4);
                ROUNDS_TO_TF32.set(map, 1);
            }
            Self::Elemtype => ELEMENT.set(map, value),
            Self::InterleaveLayout => INTERLEAVE.set(map, value),
            Self::SwizzleMode => {
                SWIZZLE.set(map, value);
                CLEARED_WITH_SWIZZLE.set(map, 0);
            }
            Self::FillMode => FILL.set(map, value),
        }
    }
}

impl TensorMap {
    /// The driver's bytes for a map that has passed [`Self::check`].
    pub fn encode(&self) -> [u8; BYTES] {
        let mut map = [0; BYTES];
        let element = (0..).find(|&number| Element::of_ptx(number) == Some(self.element));
        let mut set = |field: Field, value| field.replace(&mut map, value);
        set(Field::GlobalAddress, self.address);
        set(Field::Rank, self.axes.len() as u64 - 1);
        set(Field::Elemtype, element.expect("PTX has every type"));
        set(Field::InterleaveLayout, self.interleave as u64);
        set(Field::SwizzleMode, self.swizzle as u64);
        set(Field::FillMode, self.fill as u64);
        for (index, axis) in self.axes.iter().enumerate() {
            set(Field::GlobalDim(index), axis.length);
            set(Field::BoxDim(index), axis.box_length);
            set(Field::ElementStride(index), axis.element_stride);
            if let Some(ordinal) = index.checked_sub(1) {
                set(Field::GlobalStride(ordinal), axis.stride);
            }
        }
        L2_PROMOTION.set(&mut map, self.l2_promotion as u64);
        BOX_BYTES.set(&mut map, self.nominal_box_bytes());
        SHARED_ALIGNMENT.set(&mut map, (8 * self.swizzle.bytes()).max(16));
        map
    }

    /// Corrects what a driver of this CUDA version, such as 13000, made of the map. Up to 13.1 it can set a
    /// bit that is wrong for a tensor below 128 KiB, which CUTLASS and Triton clear too.
    pub fn mend(&self, map: &mut [u8; BYTES], version: i32) {
        if version <= 13010 && self.span() < 128 << 10 {
            UNSAFE_WHEN_SMALL.set(map, 0);
        }
    }

    /// Reads a map that the driver or a kernel made. The error says what the bytes are instead, to follow
    /// "the tensor map ". A kernel can make a map that breaks the driver's limits, which [`Self::check`] tells.
    pub fn decode(map: &[u8; BYTES]) -> Result<Self, String> {
        if IS_IM2COL.get(map) == 1 {
            return Err("is an im2col map, and only tiled ones are supported".into());
        }
        let invalid = |what: &str, number: u64| format!("has no valid {what}: it holds {number}");
        let number = match (ELEMENT.get(map), ROUNDS_TO_TF32.get(map)) {
            (stored @ (7 | 8), 1) => stored + 4,
            (11.., _) => {
                return Err("has packed 4-bit or 6-bit elements, which are not supported".into());
            }
            (stored, _) => stored,
        };
        let element = Element::of_ptx(number).expect("the number is below 13");
        let rank = LAST_AXIS.get(map) + 1;
        if rank > MOST_AXES as u64 {
            return Err(invalid("rank", rank));
        }
        let axis = |index: usize| Axis {
            length: length(index).get(map) + 1,
            stride: (index.checked_sub(1).map(stride)).map_or(element.bytes(), |[low, high]| {
                low.get(map) << 4 | high.get(map) << 36
            }),
            box_length: box_length(index).get(map) + 1,
            element_stride: element_stride(index).get(map) + 1,
        };
        let interleave = INTERLEAVE.get(map);
        Ok(Self {
            address: ADDRESS.get(map),
            element,
            axes: (0..rank as usize).map(axis).collect(),
            interleave: *(Interleave::ALL.get(interleave as usize))
                .ok_or_else(|| invalid("interleave", interleave))?,
            swizzle: Swizzle::ALL[SWIZZLE.get(map) as usize],
            l2_promotion: L2Promotion::ALL[L2_PROMOTION.get(map) as usize],
            fill: [Fill::Zero, Fill::Nan][FILL.get(map) as usize],
        })
    }
}
