//! The contents of a buffer, produced piece by piece so that no copy of it has to fit in memory.

use super::ElementType;
use super::changes::Changes;
use super::convert::Conversion;
use super::fill::Fill;
use super::fortran::Fortran;
use super::random::random;
use super::source::Source;
use crate::text::{binary_size, counted};
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use twox_hash::XxHash3_128;

/// No GPU comes near this, and it keeps all size arithmetic far from overflow.
const MAX_BYTES: u64 = 1 << 44;

/// NumPy's own limit.
const MAX_AXES: usize = 64;

/// Random arrays up to this size are kept once they are uploaded again, as repeated launches do.
const KEPT_RANDOM_BYTES: u64 = 64 << 20;

/// Little-endian elements in C order.
#[derive(Debug)]
pub struct Array {
    pub element: ElementType,
    pub shape: Vec<u64>,
    contents: Contents,
    /// By offset and length.
    uploaded: Mutex<HashMap<(u64, usize), Arc<Uploaded>>>,
}

/// What spares making a piece again.
#[derive(Debug)]
struct Uploaded {
    digest: u128,
    kept: OnceLock<Vec<u8>>,
}

#[derive(Debug)]
pub(super) enum Contents {
    Poison,
    Computed(Fill),
    Stored {
        source: Source,
        offset: u64,
        big_endian: bool,
    },
    Transposed {
        stored: Fortran,
        big_endian: bool,
    },
    /// An array of another type, converted element by element.
    Converted(Box<Array>),
    /// Zeros with these changes, from this address on.
    Recorded(Vec<Arc<Changes>>, u64),
}

impl Array {
    pub(super) fn new(element: ElementType, shape: Vec<u64>, contents: Contents) -> Result<Self> {
        checked_bytes(element, &shape)?;
        Ok(Self {
            element,
            shape,
            contents,
            uploaded: Mutex::default(),
        })
    }

    pub fn poisoned(element: ElementType, shape: Vec<u64>) -> Result<Self> {
        Self::new(element, shape, Contents::Poison)
    }

    pub fn zeroed(element: ElementType, shape: Vec<u64>) -> Result<Self> {
        Self::new(element, shape, Contents::Computed(Fill::Constant(0)))
    }

    pub fn recorded(
        element: ElementType,
        shape: Vec<u64>,
        data: Vec<Arc<Changes>>,
        address: u64,
    ) -> Result<Self> {
        Self::new(element, shape, Contents::Recorded(data, address))
    }

    pub fn scalar(element: ElementType, bits: u64) -> Self {
        Self {
            element,
            shape: Vec::new(),
            contents: Contents::Computed(Fill::Constant(bits)),
            uploaded: Mutex::default(),
        }
    }

    /// From a value such as `0`, `1,2,3` or `uniform:-1:1`. Random fills follow `seed`, and differ
    /// from `stream` to `stream`.
    pub fn filled(
        element: ElementType,
        shape: Vec<u64>,
        value: &str,
        seed: u64,
        stream: u64,
    ) -> Result<Self> {
        let count = checked_bytes(element, &shape)? / element.size() as u64;
        if let Some(fill) = Fill::named(value, element, count, random(seed, stream))? {
            return Self::new(element, shape, Contents::Computed(fill));
        }
        let values: Vec<_> = value
            .split(',')
            .map(|text| element.parse(text))
            .collect::<Result<_>>()?;
        let contents = match values[..] {
            [bits] => Contents::Computed(Fill::Constant(bits)),
            _ if values.len() as u64 == count => Contents::Stored {
                source: Source::Memory(
                    values
                        .iter()
                        .flat_map(|&bits| element.bytes_of(bits))
                        .collect(),
                ),
                offset: 0,
                big_endian: false,
            },
            _ => bail!(
                "{} for {}: give one value or all",
                counted(values.len(), "value"),
                counted(count, "element")
            ),
        };
        Self::new(element, shape, contents)
    }

    pub fn count(&self) -> u64 {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> u64 {
        self.count() * self.element.size() as u64
    }

    /// True when the user gave no contents, so that an element which keeps them was never written.
    pub fn is_poisoned(&self) -> bool {
        matches!(self.contents, Contents::Poison)
    }

    /// Fills `bytes` with the contents from byte `offset` on. Both are whole elements.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let (element, size) = (self.element, self.element.size());
        let first = offset / size as u64;
        match &self.contents {
            Contents::Poison => Fill::Constant(element.poison()).write(element, first, bytes),
            Contents::Computed(fill) => {
                match self
                    .uploaded(offset, bytes)
                    .as_ref()
                    .and_then(|piece| piece.kept.get())
                {
                    Some(kept) => bytes.copy_from_slice(kept),
                    None => fill.write(element, first, bytes),
                }
            }
            Contents::Stored {
                source,
                offset: start,
                ..
            } => source.read(start + offset, bytes)?,
            Contents::Transposed { stored, .. } => stored.read(size, first as usize, bytes),
            Contents::Converted(stored) => self.convert(stored, first, bytes)?,
            Contents::Recorded(data, address) => {
                bytes.fill(0);
                (data.iter()).try_for_each(|changes| changes.apply(address + offset, bytes))?;
            }
        }
        if let Contents::Stored {
            big_endian: true, ..
        }
        | Contents::Transposed {
            big_endian: true, ..
        } = self.contents
        {
            element.swap_bytes(bytes);
        }
        Ok(())
    }

    /// As [`Self::read`], for a piece that [`Self::is_intact`] will be asked about.
    pub fn read_for_upload(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.read(offset, bytes)?;
        match (&self.contents, self.uploaded(offset, bytes)) {
            // Making these again costs no more than a digest.
            (Contents::Poison | Contents::Computed(Fill::Constant(_) | Fill::Iota), _) => {}
            (Contents::Computed(_), Some(piece)) if self.bytes() <= KEPT_RANDOM_BYTES => {
                piece.kept.get_or_init(|| bytes.to_vec());
            }
            _ => {
                let piece = Uploaded {
                    digest: XxHash3_128::oneshot(bytes),
                    kept: OnceLock::new(),
                };
                let mut uploaded = self.uploaded.lock().expect("no holder panics");
                uploaded.insert((offset, bytes.len()), piece.into());
            }
        }
        Ok(())
    }

    /// True if a digest shows that `bytes` is what was uploaded from `offset`. False tells nothing.
    pub fn is_intact(&self, offset: u64, bytes: &[u8]) -> bool {
        (self.uploaded(offset, bytes))
            .is_some_and(|piece| piece.digest == XxHash3_128::oneshot(bytes))
    }

    fn uploaded(&self, offset: u64, bytes: &[u8]) -> Option<Arc<Uploaded>> {
        let uploaded = self.uploaded.lock().expect("no holder panics");
        uploaded.get(&(offset, bytes.len())).cloned()
    }

    fn convert(&self, stored: &Self, first: u64, bytes: &mut [u8]) -> Result<()> {
        let (from, to) = (stored.element, self.element);
        if from == to {
            return stored.read(first * from.size() as u64, bytes);
        }
        let mut original = vec![0; bytes.len() / to.size() * from.size()];
        stored.read(first * from.size() as u64, &mut original)?;
        Conversion { from, to }.apply(&original, bytes);
        Ok(())
    }
}

pub(super) fn checked_bytes(element: ElementType, shape: &[u64]) -> Result<u64> {
    ensure!(
        shape.len() <= MAX_AXES,
        "the shape has {} axes, and the limit is {MAX_AXES}",
        shape.len()
    );
    (shape
        .iter()
        .try_fold(element.size() as u64, |bytes, &length| {
            bytes.checked_mul(length)
        }))
    .filter(|&bytes| bytes <= MAX_BYTES)
    .with_context(|| {
        format!(
            "{} is over the limit of {} for a buffer",
            shape_text(shape, element),
            binary_size(MAX_BYTES)
        )
    })
}

/// `64x64xf16`, as the command line spells it.
pub fn shape_text(shape: &[u64], element: ElementType) -> String {
    let lengths: String = shape.iter().map(|length| format!("{length}x")).collect();
    format!(
        "{}{element}",
        if shape.is_empty() { "1x" } else { &lengths }
    )
}
