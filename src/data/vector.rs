//! Compiles loops over elements for the processor's widest vectors.
//!
//! The loops are plain Rust without fused operations, so their results are the same on every processor.

/// Elements that go through one stage after another while they stay in the first-level cache.
pub const BLOCK: usize = 1024;

/// Runs a vectorised `$body` with the constant `$name` set to `$value`, which is one of those listed.
macro_rules! specialised {
    ($name:ident: $type:ty = $value:expr, [$($case:expr),*], $body:expr) => {
        match $value {
            $(value if value == $case => {
                const $name: $type = $case;
                $crate::vectors::with_vectors(#[inline(always)] move || $body)
            })*
            other => unreachable!("no loop for {other}"),
        }
    };
}

/// For a loop that depends only on the size of an element.
macro_rules! for_size {
    ($name:ident = $size:expr, $body:expr) => {
        $crate::data::vector::specialised!($name: usize = $size, [1, 2, 4, 8], $body)
    };
}

/// For a loop that calls the scalar methods of an element type, which then fold to that type's case.
macro_rules! for_type {
    ($name:ident = $element:expr, $body:expr) => {{
        use $crate::data::ElementType::*;
        $crate::data::vector::specialised!(
            $name: $crate::data::ElementType = $element,
            [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F16, Bf16, F32, F64],
            $body
        )
    }};
}

pub(super) use {for_size, for_type, specialised};

/// The bits of a little-endian element.
#[inline(always)]
pub fn load<const SIZE: usize>(element: &[u8; SIZE]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..SIZE].copy_from_slice(element);
    u64::from_le_bytes(bytes)
}

/// The bits of the elements at each index.
#[inline(always)]
pub fn pairs<const SIZE: usize>(a: &[u8], b: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let (a, b) = (a.as_chunks::<SIZE>().0, b.as_chunks::<SIZE>().0);
    a.iter().zip(b).map(|(a, b)| (load(a), load(b)))
}

#[inline(always)]
pub fn store<const SIZE: usize>(element: &mut [u8; SIZE], bits: u64) {
    element.copy_from_slice(&bits.to_le_bytes()[..SIZE]);
}
