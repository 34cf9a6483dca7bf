//! The contents of a buffer, produced piece by piece so that no copy of it has to fit in memory.

use super::ElementType;
use super::fill::{Fill, random};
use super::npy::{self, Header};
use super::source::{Source, expand_home};
use crate::text::{binary_size, counted};
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;
use std::sync::OnceLock;

/// No GPU comes near this, and it keeps all size arithmetic far from overflow.
const MAX_BYTES: u64 = 1 << 44;

/// NumPy's own limit.
const MAX_AXES: usize = 64;

/// Random arrays up to this size are made once and kept, since repeated launches read them often.
const KEPT_RANDOM_BYTES: u64 = 64 << 20;

/// Little-endian elements in C order.
#[derive(Debug)]
pub struct Array {
    pub element: ElementType,
    pub shape: Vec<u64>,
    contents: Contents,
}

#[derive(Debug)]
enum Contents {
    Poison,
    Computed {
        fill: Fill,
        kept: OnceLock<Vec<u8>>,
    },
    Stored {
        source: Source,
        offset: u64,
        big_endian: bool,
    },
    /// The data of a Fortran-order file, whose first axis varies fastest.
    Transposed {
        bytes: Vec<u8>,
        big_endian: bool,
    },
    /// An array of another type, converted element by element.
    Converted(Box<Array>),
}

impl Array {
    fn new(element: ElementType, shape: Vec<u64>, contents: Contents) -> Result<Self> {
        checked_bytes(element, &shape)?;
        Ok(Self {
            element,
            shape,
            contents,
        })
    }

    pub fn poisoned(element: ElementType, shape: Vec<u64>) -> Result<Self> {
        Self::new(element, shape, Contents::Poison)
    }

    pub fn zeroed(element: ElementType, shape: Vec<u64>) -> Result<Self> {
        Self::new(element, shape, Contents::computed(Fill::Constant(0)))
    }

    pub fn scalar(element: ElementType, bits: u64) -> Self {
        Self {
            element,
            shape: Vec::new(),
            contents: Contents::computed(Fill::Constant(bits)),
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
            return Self::new(element, shape, Contents::computed(fill));
        }
        let values: Vec<_> = value
            .split(',')
            .map(|text| element.parse(text))
            .collect::<Result<_>>()?;
        let contents = match values[..] {
            [bits] => Contents::computed(Fill::Constant(bits)),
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

    /// From a NumPy file, or from raw little-endian bytes. What the user states must agree with
    /// what the file says.
    pub fn from_file(
        path: &str,
        element: Option<ElementType>,
        shape: Option<&[u64]>,
    ) -> Result<Self> {
        Self::open(&expand_home(path), element, shape, false)
    }

    /// A file's bytes, whatever they look like.
    pub fn from_bytes_of(path: &str) -> Result<Self> {
        Self::from_raw(Source::open(&expand_home(path))?, ElementType::U8, None)
    }

    /// The values that `buffer` should end up with. A NumPy file of another numeric type is
    /// converted, since references are usually computed in 64 bits.
    pub fn expected(buffer: &Self, value: &str, seed: u64, stream: u64) -> Result<Self> {
        match value.strip_prefix('@') {
            Some(path) => Self::open(
                &expand_home(path),
                Some(buffer.element),
                Some(&buffer.shape),
                true,
            ),
            None => Self::filled(buffer.element, buffer.shape.clone(), value, seed, stream),
        }
    }

    fn open(
        path: &Path,
        element: Option<ElementType>,
        shape: Option<&[u64]>,
        convert: bool,
    ) -> Result<Self> {
        let source = Source::open(path)?;
        let start = source.part(0, npy::HEADER_LIMIT)?;
        let has_extension = |name: &str| {
            path.extension()
                .is_some_and(|found| found.eq_ignore_ascii_case(name))
        };
        let opened = || {
            ensure!(
                !start.is_empty() || path.is_file(),
                "the pipe is empty; it can be read only once, so save its data to a file"
            );
            ensure!(!start.is_empty(), "the file is empty");
            if start.starts_with(npy::MAGIC) {
                return Self::from_npy(source, Header::parse(&start)?, element, shape, convert);
            }
            ensure!(
                !(start.starts_with(b"PK\x03\x04")
                    && (element.is_none() || ["npz", "pt", "pth"].into_iter().any(has_extension))),
                "this is a zip archive, as .npz and PyTorch files are; save the one array with numpy.save"
            );
            ensure!(
                !has_extension("npy"),
                "the file does not start as a NumPy file does; if it is raw bytes, rename it"
            );
            ensure!(
                !["csv", "tsv", "txt"].into_iter().any(has_extension),
                "text files are not read; convert it with numpy.save(FILE, numpy.loadtxt(...))"
            );
            let element = element.context(
                "this is not a NumPy file; for raw bytes state the type, as in f32=@FILE",
            )?;
            Self::from_raw(source, element, shape)
        };
        opened().with_context(|| path.display().to_string())
    }

    fn from_raw(source: Source, element: ElementType, shape: Option<&[u64]>) -> Result<Self> {
        let length = source.length();
        let shape = shape.map_or(vec![length.div_ceil(element.size() as u64)], Vec::from);
        let needed = checked_bytes(element, &shape)?;
        ensure!(
            length == needed,
            "the file has {}, but {} needs {needed}",
            counted(length, "byte"),
            shape_text(&shape, element)
        );
        Self::new(
            element,
            shape,
            Contents::Stored {
                source,
                offset: 0,
                big_endian: false,
            },
        )
    }

    fn from_npy(
        source: Source,
        header: Header,
        stated: Option<ElementType>,
        shape: Option<&[u64]>,
        convert: bool,
    ) -> Result<Self> {
        let element = stored_type(&header, stated, convert)?;
        let needed = checked_bytes(element, &header.shape)?;
        let (offset, big_endian) = (header.data_offset, header.big_endian);
        let present = source.length() - offset;
        let described = shape_text(&header.shape, element);
        ensure!(
            present >= needed,
            "the file is truncated: {described} needs {needed} bytes of data, and it has {present}"
        );
        ensure!(
            present == needed,
            "{} follow the {described} array; save one array to a file",
            counted(present - needed, "byte")
        );
        let contents = if header.fortran_order && header.shape.len() > 1 {
            Contents::Transposed {
                bytes: source.part(offset, needed)?,
                big_endian,
            }
        } else {
            Contents::Stored {
                source,
                offset,
                big_endian,
            }
        };
        let stored = Self::new(element, header.shape, contents)?;
        let (element, shape) = (
            stated.unwrap_or(element),
            shape.unwrap_or(&stored.shape).to_vec(),
        );
        ensure!(
            is_same_layout(&shape, &stored.shape)?,
            "the file holds {described}, not {}",
            shape_text(&shape, element)
        );
        if element == stored.element && shape == stored.shape {
            return Ok(stored);
        }
        if element != stored.element {
            stored.check_fits(element)?;
        }
        Self::new(element, shape, Contents::Converted(Box::new(stored)))
    }

    /// Rounding must not turn a reference into one that a wrong output matches.
    fn check_fits(&self, to: ElementType) -> Result<()> {
        const PIECE_BYTES: u64 = 1 << 20;
        let from = self.element;
        let (mut has_nonzero, mut keeps_nonzero, mut piece) = (false, false, Vec::new());
        for offset in (0..self.bytes()).step_by(PIECE_BYTES as usize) {
            piece.resize(PIECE_BYTES.min(self.bytes() - offset) as usize, 0);
            self.read(offset, &mut piece)?;
            for (index, bits) in (offset / from.size() as u64..).zip(from.elements(&piece)) {
                let (value, rounded) = (from.float(bits), to.float(to.nearest(from.float(bits))));
                let fits = if to.is_float() {
                    rounded.is_finite() || !value.is_finite()
                } else {
                    to.integer_range().contains(&from.integer(bits))
                };
                ensure!(
                    fits,
                    "element {index} is {}, which does not fit the buffer's type {to}",
                    from.number(bits)
                );
                has_nonzero |= value != 0.0;
                keeps_nonzero |= rounded != 0.0;
            }
        }
        ensure!(
            keeps_nonzero || !has_nonzero,
            "every value would become 0 as {to}, so an output of zeros would pass"
        );
        Ok(())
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
            Contents::Computed { fill, kept }
                if fill.is_random() && self.bytes() <= KEPT_RANDOM_BYTES =>
            {
                let all = kept.get_or_init(|| {
                    let mut all = vec![0; self.bytes() as usize];
                    fill.write(element, 0, &mut all);
                    all
                });
                bytes.copy_from_slice(&all[offset as usize..][..bytes.len()]);
            }
            Contents::Computed { fill, .. } => fill.write(element, first, bytes),
            Contents::Stored {
                source,
                offset: start,
                ..
            } => source.read(start + offset, bytes)?,
            Contents::Transposed { bytes: stored, .. } => {
                for (index, slot) in (first..).zip(bytes.chunks_exact_mut(size)) {
                    slot.copy_from_slice(
                        &stored[self.fortran_index(index) as usize * size..][..size],
                    );
                }
            }
            Contents::Converted(stored) => self.convert(stored, first, bytes)?,
        }
        if let Contents::Stored {
            big_endian: true, ..
        }
        | Contents::Transposed {
            big_endian: true, ..
        } = self.contents
        {
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        Ok(())
    }

    fn fortran_index(&self, mut c_index: u64) -> u64 {
        self.shape.iter().rev().fold(0, |index, &length| {
            let position = c_index % length;
            c_index /= length;
            index * length + position
        })
    }

    fn convert(&self, stored: &Self, first: u64, bytes: &mut [u8]) -> Result<()> {
        let (from, to) = (stored.element, self.element);
        if from == to {
            return stored.read(first * from.size() as u64, bytes);
        }
        let mut original = vec![0; bytes.len() / to.size() * from.size()];
        stored.read(first * from.size() as u64, &mut original)?;
        for (bits, slot) in from
            .elements(&original)
            .zip(bytes.chunks_exact_mut(to.size()))
        {
            let converted = if to.is_float() {
                to.nearest(from.float(bits))
            } else {
                from.integer(bits) as u64
            };
            slot.copy_from_slice(&converted.to_le_bytes()[..to.size()]);
        }
        Ok(())
    }
}

impl Contents {
    fn computed(fill: Fill) -> Self {
        Self::Computed {
            fill,
            kept: OnceLock::new(),
        }
    }
}

/// The type in which a NumPy file's bytes are to be read.
fn stored_type(header: &Header, stated: Option<ElementType>, convert: bool) -> Result<ElementType> {
    let descr = &header.descr;
    match (header.element, stated) {
        (Some(element), None) => Ok(element),
        (None, None) if header.element_size == 2 => {
            bail!(
                "NumPy stored its type as plain bytes ({descr}); state the type, as in bf16=@FILE"
            )
        }
        (None, None) => bail!(
            "NumPy stored its type as plain bytes ({descr}); state which it is: f8e4m3=@FILE, f8e5m2=@FILE, \
             f8e4m3fnuz=@FILE or f8e5m2fnuz=@FILE"
        ),
        (None, Some(stated)) if stated.size() == header.element_size => Ok(stated),
        (None, Some(stated)) => bail!(
            "its elements ({descr}) have {}, and {stated} has {}",
            counted(header.element_size, "byte"),
            stated.size()
        ),
        (Some(element), Some(stated)) if element == stated => Ok(element),
        // PyTorch users save bf16 and fp8 through an integer view of the same width.
        (Some(element), Some(stated))
            if !npy::can_name(stated) && !element.is_float() && element.size() == stated.size() =>
        {
            Ok(stated)
        }
        (Some(element), Some(stated)) if convert && (stated.is_float() || !element.is_float()) => {
            Ok(element)
        }
        (Some(element), Some(stated)) => {
            bail!("the file holds {element}, not {stated}; convert it with astype()")
        }
    }
}

/// A flat array stands for any shape of its size, but 2x3 is not 3x2.
fn is_same_layout(a: &[u64], b: &[u64]) -> Result<bool> {
    let [long_a, long_b] = [a, b].map(|shape| {
        shape
            .iter()
            .filter(|&&length| length != 1)
            .collect::<Vec<_>>()
    });
    let same_count = checked_bytes(ElementType::U8, a)? == checked_bytes(ElementType::U8, b)?;
    Ok(same_count && (long_a.len() <= 1 || long_b.len() <= 1 || long_a == long_b))
}

fn checked_bytes(element: ElementType, shape: &[u64]) -> Result<u64> {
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
