//! The syntax of kernel arguments, which `--buffer` and `--global` share.

use crate::arch::tensor_map::ALIGNMENT;
use crate::data::{Array, ElementType};
use crate::launch::blob::{Blob, POINTER_BYTES, Place, RuntimeBuffers};
use crate::launch::tensor_map::{self, MapRequest};
use crate::text::{is_identifier, parse_size};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::collections::HashMap;
use std::sync::Arc;

/// More than any kernel's parameter block or any GPU's constant bank.
const BY_VALUE_LIMIT: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub enum Argument {
    Scalar(ElementType, u64),
    Buffer {
        name: Option<String>,
        array: Arc<Array>,
    },
    /// `null` or `ptr=`.
    Pointer(Blob),
    /// `shared=`: an OpenCL `__local` argument of this many bytes.
    Shared(u64),
    /// `struct=` or `bytes=`.
    ByValue(Blob),
    /// `ptrs=`: a pointer to the table, and the places in buffers that the table holds.
    Table(Blob, Vec<Place>),
    TensorMap(MapRequest),
}

/// Keeps arrays from one plan to the next, so that a pipe is read once and the points of a sweep
/// do not each compute the same random numbers.
#[derive(Default)]
pub struct Arrays {
    current: HashMap<String, Arc<Array>>,
    previous: HashMap<String, Arc<Array>>,
}

impl Arrays {
    pub fn get(&mut self, key: String, make: impl FnOnce() -> Result<Array>) -> Result<Arc<Array>> {
        let array = match self.current.get(&key).or(self.previous.get(&key)) {
            Some(array) => array.clone(),
            None => Arc::new(make()?),
        };
        self.current.insert(key, array.clone());
        Ok(array)
    }

    /// Forgets the arrays that nothing has asked for since the last call.
    pub fn evict_unused(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }
}

pub struct Parser<'a> {
    pub arrays: &'a mut Arrays,
    /// Gets the tables of `ptrs=`.
    pub runtime_buffers: &'a mut RuntimeBuffers,
    pub seed: u64,
}

impl Parser<'_> {
    /// `label` is what the buffer is called if `text` gives it no name, which picks a file's tensor.
    /// `stream` tells one buffer's random numbers from another's.
    pub fn parse(&mut self, label: Option<&str>, text: &str, stream: u64) -> Result<Argument> {
        let (name, form) = split_name(text)?;
        let label = name.or(label);
        let (head, value) = match form.strip_prefix('@') {
            Some(_) => ("", Some(form)),
            None => form
                .split_once('=')
                .map_or((form, None), |(head, value)| (head, Some(value))),
        };
        let argument = match (head, value) {
            ("null", None) => Argument::Pointer(Blob::zeroed(POINTER_BYTES)),
            ("ptr", Some(target)) => Argument::Pointer(pointer(target)?),
            ("ptrs", Some(targets)) => self.table(targets)?,
            ("tensormap", Some(value)) => Argument::TensorMap(map_request(value)?),
            ("shared", Some(size)) => {
                Argument::Shared(parse_size(size).map_err(|why| anyhow!(why))?)
            }
            ("struct", Some(fields)) => Argument::ByValue(self.structure(fields, stream)?),
            ("bytes", Some(path)) => {
                let path = path.strip_prefix('@').context("write bytes=@FILE")?;
                let array = self.arrays.get(format!("{label:?} {form}"), || {
                    Array::from_bytes_of(path, label)
                })?;
                Argument::ByValue(by_value(&array)?)
            }
            _ => return self.typed(name, label, head, value, stream),
        };
        Ok(argument)
    }

    /// The value of a `--buffer`.
    pub fn named_buffer(&mut self, text: &str, stream: u64) -> Result<(String, Arc<Array>)> {
        match self.parse(None, text, stream)? {
            Argument::Buffer {
                name: Some(name),
                array,
            } => Ok((name, array)),
            _ => bail!("give a named buffer, such as table:256xu32=iota"),
        }
    }

    /// A scalar or a buffer. `head` is what precedes the `=`, and is empty for a bare `@FILE`.
    fn typed(
        &mut self,
        name: Option<&str>,
        label: Option<&str>,
        head: &str,
        value: Option<&str>,
        stream: u64,
    ) -> Result<Argument> {
        let path = value.and_then(|value| value.strip_prefix('@'));
        let (shape, element) = match (head, path) {
            ("", Some(_)) => (Vec::new(), None),
            _ => shape_and_type(head).map(|(shape, element)| (shape, Some(element)))?,
        };
        if let (Some(element), [], None) = (element, &shape[..], path) {
            let value = value.with_context(|| {
                format!(
                    "a scalar needs a value, as in {head}=1; \
                     a buffer needs a length, as in 1024x{head}"
                )
            })?;
            return Ok(Argument::Scalar(element, element.parse(value)?));
        }
        let seed = self.seed;
        let key = format!("{seed} {stream} {:?} {head} {value:?}", path.and(label));
        let array = self.arrays.get(key, || match (element, value, path) {
            (Some(element), None, _) => Array::poisoned(element, shape),
            (Some(element), Some(fill), None) => Array::filled(element, shape, fill, seed, stream),
            (_, _, path) => {
                let shape = Some(&*shape).filter(|shape| !shape.is_empty());
                Array::from_file(path.unwrap_or_default(), label, element, shape)
            }
        })?;
        Ok(Argument::Buffer {
            name: name.map(Into::into),
            array,
        })
    }

    fn table(&mut self, targets: &str) -> Result<Argument> {
        let mut table = Blob::default();
        for target in targets.split(',') {
            let entry = match target {
                "" => bail!("an entry is empty; write buffers' names as in ptrs=a,b+64,null"),
                "null" => Blob::zeroed(POINTER_BYTES),
                _ => pointer(target)?,
            };
            table.put(table.bytes.len(), entry);
        }
        let places = table.pointers.iter().map(|(_, to)| to.clone()).collect();
        let pointer = self.runtime_buffers.holding("the table of ptrs=", table);
        Ok(Argument::Table(pointer, places))
    }

    /// Lays fields out as C does: each at a multiple of its element's size, and the whole padded to
    /// a multiple of the largest.
    fn structure(&mut self, text: &str, stream: u64) -> Result<Blob> {
        let (mut whole, mut largest) = (Blob::default(), 1);
        for field in split_fields(text) {
            let (part, alignment) = self
                .field(field, stream)
                .with_context(|| format!("field `{field}`"))?;
            whole.put(whole.bytes.len().next_multiple_of(alignment), part);
            largest = largest.max(alignment);
        }
        let size = whole.bytes.len().next_multiple_of(largest);
        whole.bytes.resize(size, 0);
        Ok(whole)
    }

    fn field(&mut self, text: &str, stream: u64) -> Result<(Blob, usize)> {
        ensure!(
            !text.contains("struct="),
            "structures do not nest; list the inner fields, with any padding as u8 fields"
        );
        match self.parse(None, text, stream)? {
            Argument::Scalar(element, bits) => Ok((element.bytes_of(bits).into(), element.size())),
            Argument::Pointer(pointer) | Argument::Table(pointer, _) => {
                Ok((pointer, POINTER_BYTES))
            }
            Argument::TensorMap(request) => Ok((Blob::tensor_map(request), ALIGNMENT)),
            Argument::ByValue(bytes) => Ok((bytes, 1)),
            Argument::Buffer { name: None, array } if !array.is_poisoned() => {
                Ok((by_value(&array)?, array.element.size()))
            }
            _ => bail!(
                "a field is a scalar, a filled array, null, ptr=, ptrs= or tensormap=; make the buffer with --buffer"
            ),
        }
    }
}

pub fn by_value(array: &Array) -> Result<Blob> {
    ensure!(
        array.bytes() <= BY_VALUE_LIMIT,
        "it has {} bytes, and the limit for a value is {BY_VALUE_LIMIT}",
        array.bytes()
    );
    let mut bytes = vec![0; array.bytes() as usize];
    array.read(0, &mut bytes)?;
    Ok(bytes.into())
}

fn split_name(text: &str) -> Result<(Option<&str>, &str)> {
    match text
        .split_once(':')
        .filter(|(name, _)| !name.contains(['=', '@']))
    {
        Some((name, form)) if is_identifier(name) => Ok((Some(name), form)),
        Some((name, _)) => {
            bail!("`{name}` is not a name: use letters, digits and _, starting with a letter")
        }
        None => Ok((None, text)),
    }
}

/// Splits at the commas that start a field, so that `4xi32=1,2,3,4`, a path and a tensor map stay whole.
fn split_fields(text: &str) -> Vec<&str> {
    let (mut fields, mut start) = (Vec::new(), 0);
    for (comma, _) in text.match_indices(',') {
        let next = text[comma + 1..].split(',').next().unwrap_or_default();
        let key = next.split('=').next().unwrap_or_default();
        let starts_field =
            next == "null" || (next.contains('=') && !tensor_map::KEYS.contains(&key));
        if starts_field && !text[start..comma].contains('@') {
            fields.push(&text[start..comma]);
            start = comma + 1;
        }
    }
    fields.push(&text[start..]);
    fields
}

pub fn shape_and_type(head: &str) -> Result<(Vec<u64>, ElementType)> {
    let mut parts: Vec<_> = head.split('x').collect();
    let Some(element) = parts.pop().and_then(ElementType::named) else {
        let types = ElementType::ALL
            .map(|element| element.to_string())
            .join(" ");
        bail!(
            "`{head}` is no type or argument form. Write a scalar as i32=7, a buffer as out:1024xf32 or \
             x:@x.npy, or null, ptr=NAME, ptrs=NAMES, tensormap=NAME, shared=BYTES, struct=FIELDS, bytes=@FILE. \
             The types are {types}"
        );
    };
    let length = |part: &str| {
        (part.parse().ok().filter(|&length| length > 0)).with_context(|| {
            format!("`{part}` is not a length: give a whole number from 1 up, below 2^64")
        })
    };
    let shape = parts.into_iter().map(length).collect::<Result<_>>()?;
    Ok((shape, element))
}

/// `NAME`, `NAME+BYTES`, `NAME-BYTES`, or an address.
pub fn pointer(target: &str) -> Result<Blob> {
    if target.starts_with(|c: char| c.is_ascii_digit()) {
        return Ok(ElementType::U64.parse(target)?.into());
    }
    let (name, offset) = name_and_offset(target)?;
    Ok(Blob::pointer(Place::Buffer { name, offset }))
}

/// `NAME[+BYTES][,KEY=VALUE]...`
fn map_request(text: &str) -> Result<MapRequest> {
    let mut parts = text.split(',');
    let (buffer, offset) = name_and_offset(parts.next().unwrap_or_default())?;
    ensure!(
        !buffer.is_empty() && !buffer.contains('='),
        "a buffer's name comes first, as in tensormap=a,box=64x64; make the buffer with --buffer"
    );
    let mut request = MapRequest {
        buffer,
        offset,
        ..MapRequest::default()
    };
    parts.try_for_each(|option| request.set(option).with_context(|| format!("`{option}`")))?;
    Ok(request)
}

fn name_and_offset(target: &str) -> Result<(String, i64)> {
    let (name, offset) = match target.find(['+', '-']).map(|sign| target.split_at(sign)) {
        Some((name, signed)) => {
            let bytes = parse_size(&signed[1..]).map_err(|why| anyhow!(why))?;
            let bytes = i64::try_from(bytes).context("the offset must be below 2^63")?;
            let is_negative = signed.starts_with('-');
            (name, if is_negative { -bytes } else { bytes })
        }
        None => (target, 0),
    };
    Ok((name.into(), offset))
}
