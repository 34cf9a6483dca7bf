//! Bytes that hold device addresses which are not known until the launch.

use super::tensor_map::MapRequest;
use crate::arch::tensor_map;
use crate::image::Param;

/// A place in device memory, named before it is allocated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// A byte offset into the user's buffer of this name.
    Buffer { name: String, offset: i64 },
    /// The start of one of the plan's runtime buffers.
    RuntimeBuffer(usize),
    /// Not an address but a length: a runtime buffer's size, plus its distance above the variable that
    /// is being written. LLVM 19's allocator takes its limit from the variable's own address by
    /// mistake, and would otherwise trap unless the pool lay below the image.
    PoolSize(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blob {
    pub bytes: Vec<u8>,
    /// Each 8-byte field that is to hold an address, by its offset.
    pub pointers: Vec<(usize, Place)>,
    /// Each tensor map that is to be made, by its offset. Its buffer is among the pointers too.
    pub tensor_maps: Vec<(usize, MapRequest)>,
}

pub const POINTER_BYTES: usize = 8;

impl Blob {
    pub fn zeroed(size: usize) -> Self {
        vec![0; size].into()
    }

    /// An argument block of zeros.
    pub fn for_params(params: &[Param]) -> Self {
        let ends = params
            .iter()
            .map(|param| param.offset as usize + param.size as usize);
        Self::zeroed(ends.max().unwrap_or(0))
    }

    pub fn pointer(place: Place) -> Self {
        Self {
            bytes: vec![0; POINTER_BYTES],
            pointers: vec![(0, place)],
            tensor_maps: Vec::new(),
        }
    }

    pub fn tensor_map(request: MapRequest) -> Self {
        let (name, offset) = (request.buffer.clone(), request.offset);
        Self {
            bytes: vec![0; tensor_map::BYTES],
            pointers: vec![(0, Place::Buffer { name, offset })],
            tensor_maps: vec![(0, request)],
        }
    }

    /// Copies `part` in at `offset`, growing if it must.
    pub fn put(&mut self, offset: usize, part: impl Into<Blob>) {
        let part = part.into();
        let end = offset + part.bytes.len();
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[offset..end].copy_from_slice(&part.bytes);
        let moved = part.pointers.into_iter().map(|(at, to)| (offset + at, to));
        self.pointers.extend(moved);
        let moved = (part.tensor_maps.into_iter()).map(|(at, map)| (offset + at, map));
        self.tensor_maps.extend(moved);
    }

    /// The offsets of the fields that point into the user's buffer of this name.
    pub fn pointers_to(&self, buffer: &str) -> impl Iterator<Item = usize> {
        self.pointers.iter().filter_map(move |(at, place)| {
            matches!(place, Place::Buffer { name, .. } if name == buffer).then_some(*at)
        })
    }

    pub fn resolve(&self, address_of: impl Fn(&Place) -> u64) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for (at, place) in &self.pointers {
            bytes[*at..][..POINTER_BYTES].copy_from_slice(&address_of(place).to_le_bytes());
        }
        bytes
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }
}

impl From<u32> for Blob {
    fn from(value: u32) -> Self {
        value.to_le_bytes().to_vec().into()
    }
}

impl From<u64> for Blob {
    fn from(value: u64) -> Self {
        value.to_le_bytes().to_vec().into()
    }
}

/// Device memory that a host program, or a runtime such as OpenMP's or Triton's, would set up for a launch.
#[derive(Clone, Debug)]
pub struct RuntimeBuffer {
    pub label: &'static str,
    pub bytes: u64,
    pub contents: Contents,
}

#[derive(Clone, Debug)]
pub enum Contents {
    Unspecified,
    Zeros,
    Exactly(Blob),
}

#[derive(Clone, Debug, Default)]
pub struct RuntimeBuffers(pub Vec<RuntimeBuffer>);

impl RuntimeBuffers {
    /// Adds an allocation and gives a pointer to it.
    pub fn add(&mut self, label: &'static str, bytes: u64, contents: Contents) -> Blob {
        self.0.push(RuntimeBuffer {
            label,
            bytes,
            contents,
        });
        Blob::pointer(Place::RuntimeBuffer(self.0.len() - 1))
    }

    /// Adds an allocation that holds these bytes, and gives a pointer to it.
    pub fn holding(&mut self, label: &'static str, blob: Blob) -> Blob {
        self.add(label, blob.bytes.len() as u64, Contents::Exactly(blob))
    }

    /// The contents that may hold addresses.
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.0.iter().filter_map(|buffer| match &buffer.contents {
            Contents::Exactly(blob) => Some(blob),
            _ => None,
        })
    }
}
