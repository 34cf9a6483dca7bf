//! What `cuTensorMapEncodeTiled` refuses. The driver itself says only "invalid argument".

use super::{Fill, Interleave, MOST_AXES, Swizzle, TensorMap};

const LONGEST_AXIS: u64 = 1 << 32;
const STRIDE_LIMIT: u64 = 1 << 40;
const LONGEST_BOX: u64 = 256;
const LARGEST_ELEMENT_STRIDE: u64 = 8;

/// The shared memory of an sm_90 multiprocessor. `cuda.h` does not state this limit.
const LARGEST_BOX_BYTES: u64 = 228 << 10;

/// The engine moves this many bytes at a time.
const GRANULE: u64 = 16;

macro_rules! require {
    ($holds:expr, $($why:tt)+) => {
        if !$holds {
            return Err(format!($($why)+));
        }
    };
}

impl TensorMap {
    /// The first of the driver's limits that the map breaks.
    pub fn check(&self) -> Result<(), String> {
        let rank = self.axes.len();
        require!(
            (1..=MOST_AXES).contains(&rank),
            "the tensor has {rank} axes, and a tensor map has 1 to {MOST_AXES}"
        );
        let alignment = GRANULE.max(self.interleave.bytes());
        require!(
            self.address.is_multiple_of(alignment),
            "the tensor starts {} bytes past a multiple of {alignment}, and has to start at one",
            self.address % alignment
        );
        self.check_axes(alignment)?;
        self.check_box()?;
        require!(
            self.fill == Fill::Zero || self.element.is_float(),
            "only floats of 16 bits or more can be filled with NaN"
        );
        Ok(())
    }

    fn check_axes(&self, alignment: u64) -> Result<(), String> {
        for (index, axis) in self.axes.iter().enumerate() {
            let (length, stride) = (axis.length, axis.stride);
            require!(
                (1..=LONGEST_AXIS).contains(&length),
                "an axis has {length} elements, and may have 1 to 2^32; split it in two"
            );
            require!(
                index == 0 || stride.is_multiple_of(alignment),
                "a stride of {stride} bytes is no multiple of {alignment}; pad the rows to a multiple of {} elements",
                alignment / self.element.bytes()
            );
            require!(
                stride < STRIDE_LIMIT,
                "a stride has {stride} bytes, and must have fewer than 2^40"
            );
            require!(
                (1..=LONGEST_BOX).contains(&axis.box_length),
                "the box has {} elements along an axis, and may have 1 to {LONGEST_BOX}",
                axis.box_length
            );
            require!(
                (1..=LARGEST_ELEMENT_STRIDE).contains(&axis.element_stride),
                "an element stride is {}, and may be 1 to {LARGEST_ELEMENT_STRIDE}",
                axis.element_stride
            );
        }
        Ok(())
    }

    fn check_box(&self) -> Result<(), String> {
        let size = self.element.bytes();
        let (row, swizzle) = (self.axes[0].box_length * size, self.swizzle.bytes());
        require!(
            row.is_multiple_of(GRANULE),
            "a row of the box has {row} bytes, which is no multiple of {GRANULE}; make its innermost axis a \
             multiple of {} elements",
            GRANULE / size
        );
        let bytes = self.nominal_box_bytes();
        require!(
            bytes <= LARGEST_BOX_BYTES,
            "the box has {bytes} bytes, and shared memory holds at most {LARGEST_BOX_BYTES}; use a smaller box"
        );
        if self.interleave == Interleave::None {
            require!(
                self.swizzle == Swizzle::None || row <= swizzle,
                "a row of the box has {row} bytes, more than the swizzle's {swizzle}; give its innermost axis at \
                 most {} elements",
                swizzle / size
            );
        } else {
            let rank = self.axes.len();
            require!(
                rank >= 3,
                "an interleaved tensor needs 3 axes or more, and this has {rank}"
            );
            // `cuda.h` demands this, though driver 580 does not check it.
            require!(
                self.interleave != Interleave::Bytes32 || self.swizzle == Swizzle::Bytes32,
                "an interleave of 32 bytes needs a swizzle of 32"
            );
        }
        Ok(())
    }
}
