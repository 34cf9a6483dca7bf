//! C's `printf`, with OpenCL's vectors. A kernel's format never reaches the C library.
//!
//! The text is glibc's. A protocol asks a [`Format`] for its [`Slot`]s, finds a [`Value`] for each in its own
//! encoding, and has them rendered.

mod float;
mod parse;
#[cfg(test)]
mod tests;

use super::stop::{Served, refused};
use crate::text::binary_size;
use parse::{Conversion, Count, Piece};

/// The most that one call may send, and the most that it may print.
pub const MAX_CALL_BYTES: usize = 1 << 20;
/// The largest width, and the largest precision of a number.
const MAX_FIELD: usize = 8192;
const NULL: &[u8] = b"(null)";

pub struct Format<'a>(Vec<Piece<'a>>);

/// An argument after C's promotions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Int,
    /// Also a pointer that is printed as one.
    Long,
    Double,
    String,
}

/// One argument that a format asks for.
#[derive(Clone, Copy)]
pub struct Slot {
    pub kind: Kind,
    /// How many values it has: more than 1 for an OpenCL vector.
    pub elements: usize,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// An integer, or the bits of a double.
    Bits(u64),
    String(&'a [u8]),
}

/// The bytes of a C string, or all of them if it has no end.
pub fn c_string(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// A little-endian number of up to 8 bytes.
pub fn number(bytes: &[u8]) -> u64 {
    (bytes.iter().rev()).fold(0, |number, &byte| number << 8 | u64::from(byte))
}

pub fn check_length(bytes: usize) -> Served {
    if bytes <= MAX_CALL_BYTES {
        return Ok(());
    }
    let limit = binary_size(MAX_CALL_BYTES as u64);
    refused(format!(
        "the kernel prints more than {limit} in one call, which is the limit; print it in parts"
    ))
}

impl<'a> Format<'a> {
    pub fn parse(format: &'a [u8]) -> Served<Self> {
        parse::pieces(c_string(format)).map(Self)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let star = Slot {
            kind: Kind::Int,
            elements: 1,
        };
        let conversions = self.0.iter().filter_map(|piece| match piece {
            Piece::Text(_) => None,
            Piece::Conversion(conversion) => Some(conversion),
        });
        conversions.flat_map(move |conversion| {
            let counts = [conversion.width, conversion.precision].into_iter();
            let stars = counts.filter(|&count| count == Some(Count::Star));
            stars.map(move |_| star).chain([conversion.slot()])
        })
    }

    /// The first conversion that NVIDIA's driver prints wrongly, as it does the arguments after it. It knows no
    /// lengths but `h`, `l` and `ll` and no precision from an argument, and takes 32 arguments at most.
    pub fn first_beyond_cuda(&self) -> Option<&[u8]> {
        let mut arguments = 0;
        self.0.iter().find_map(|piece| {
            let Piece::Conversion(conversion) = piece else {
                return None;
            };
            arguments += 1 + usize::from(conversion.width == Some(Count::Star));
            let is_unknown = conversion.bits == 8
                || conversion.precision == Some(Count::Star)
                || conversion
                    .spelling
                    .iter()
                    .any(|byte| b"zjtqLvbB'".contains(byte));
            (is_unknown || arguments > 32).then_some(conversion.spelling)
        })
    }

    /// A conversion with no value left stands as it was written. Triton's failed assertions come so.
    pub fn render<'v>(&self, values: impl IntoIterator<Item = Value<'v>>) -> Served<Vec<u8>> {
        let (mut values, mut text) = (values.into_iter().fuse(), Vec::new());
        for piece in &self.0 {
            match piece {
                Piece::Text(literal) => text.extend_from_slice(literal),
                Piece::Conversion(conversion) => {
                    let field = Field::new(conversion, &mut values)?;
                    for element in 0..conversion.elements {
                        let Some(value) = values.next() else {
                            text.extend_from_slice(conversion.spelling);
                            break;
                        };
                        text.extend((element > 0).then_some(b','));
                        field.write(value, &mut text);
                    }
                }
            }
            check_length(text.len())?;
        }
        Ok(text)
    }
}

/// Renders what HIP sends: 8 bytes for each number, and each string in place, padded to a multiple of 8.
pub fn render_inline(format: &[u8], mut arguments: &[u8]) -> Served<Vec<u8>> {
    let format = Format::parse(format)?;
    format.render(format.slots().map_while(|slot| {
        Some(match slot.kind {
            _ if arguments.is_empty() => return None,
            Kind::String => Value::String(take_string(&mut arguments)),
            _ => Value::Bits(number(arguments.split_off(..8)?)),
        })
    }))
}

/// Takes a string that is padded to a multiple of 8 bytes off the front.
pub fn take_string<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let string = c_string(bytes);
    *bytes = &bytes[(string.len() + 1).next_multiple_of(8).min(bytes.len())..];
    string
}

/// A conversion whose width and precision are known.
struct Field<'a> {
    conversion: &'a Conversion<'a>,
    is_left: bool,
    width: usize,
    precision: Option<usize>,
}

impl<'a> Field<'a> {
    fn new<'v>(
        conversion: &'a Conversion<'a>,
        values: &mut impl Iterator<Item = Value<'v>>,
    ) -> Served<Self> {
        let mut settle = |count| match count? {
            Count::Given(count) => Some(i64::from(count)),
            Count::Star => match values.next()? {
                Value::Bits(bits) => Some(i64::from(bits as i32)),
                Value::String(_) => None,
            },
        };
        let width = settle(conversion.width).unwrap_or(0);
        let field = Self {
            conversion,
            is_left: conversion.has(b'-') || width < 0,
            width: width.unsigned_abs() as usize,
            precision: settle(conversion.precision).and_then(|count| count.try_into().ok()),
        };
        let digits = field.precision.filter(|_| conversion.letter != b's');
        match field.width.max(digits.unwrap_or(0)) {
            ..=MAX_FIELD => Ok(field),
            asked => refused(format!(
                "the kernel's printf asks for a width or precision of {asked} with `{}`, and the limit is {MAX_FIELD}",
                conversion.spelling.escape_ascii()
            )),
        }
    }

    fn write(&self, value: Value, text: &mut Vec<u8>) {
        let (conversion, letter) = (self.conversion, self.conversion.letter);
        let bits = match value {
            // glibc prints all of its word for a null string, or none.
            Value::Bits(0) if letter == b's' => {
                let fits = self.precision.is_none_or(|most| most >= NULL.len());
                return self.pad("", if fits { NULL } else { b"" }, false, text);
            }
            Value::String(string) => {
                let shown = string.len().min(self.precision.unwrap_or(usize::MAX));
                return self.pad("", &string[..shown], false, text);
            }
            Value::Bits(bits) => bits,
        };
        let (mut prefix, mut digits, takes_zeros) = match letter {
            b'c' => return self.pad("", &[bits as u8], false, text),
            b'p' if bits == 0 => return self.pad("", b"(nil)", false, text),
            _ if conversion.slot().kind == Kind::Double => {
                let (value, lower) = (f64::from_bits(bits), letter.to_ascii_lowercase());
                let radix = if lower == b'a' && value.is_finite() {
                    "0x"
                } else {
                    ""
                };
                let digits =
                    float::digits(value.abs(), lower, self.precision, conversion.has(b'#'));
                let sign = self.sign(value.is_sign_negative());
                (format!("{sign}{radix}"), digits, value.is_finite())
            }
            _ => {
                let (prefix, digits) = self.integer(bits);
                (prefix, digits, self.precision.is_none())
            }
        };
        if letter.is_ascii_uppercase() {
            prefix.make_ascii_uppercase();
            digits.make_ascii_uppercase();
        }
        let takes_zeros = takes_zeros && conversion.has(b'0');
        self.pad(&prefix, digits.as_bytes(), takes_zeros, text);
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        match is_negative {
            true => "-",
            false if self.conversion.has(b'+') => "+",
            false if self.conversion.has(b' ') => " ",
            false => "",
        }
    }

    /// The sign or the mark of the radix, and the digits.
    fn integer(&self, bits: u64) -> (String, String) {
        let (conversion, unused) = (self.conversion, 64 - self.conversion.bits);
        let (signed, value) = ((bits << unused) as i64 >> unused, bits << unused >> unused);
        let marked = |mark: &str| match conversion.has(b'#') && value != 0 {
            true => mark.to_owned(),
            false => String::new(),
        };
        let (prefix, digits) = match conversion.letter.to_ascii_lowercase() {
            b'u' => (String::new(), value.to_string()),
            b'o' => (String::new(), format!("{value:o}")),
            b'b' => (marked("0b"), format!("{value:b}")),
            b'x' => (marked("0x"), format!("{value:x}")),
            b'p' => (format!("{}0x", self.sign(false)), format!("{value:x}")),
            _ => (
                self.sign(signed < 0).into(),
                signed.unsigned_abs().to_string(),
            ),
        };
        let least = self.precision.unwrap_or(1);
        let mut digits = format!("{:0>least$}", digits.trim_start_matches('0'));
        if conversion.letter == b'o' && conversion.has(b'#') && !digits.starts_with('0') {
            digits.insert(0, '0');
        }
        (prefix, digits)
    }

    fn pad(&self, prefix: &str, body: &[u8], takes_zeros: bool, text: &mut Vec<u8>) {
        let spare = self.width.saturating_sub(prefix.len() + body.len());
        let (before, zeros, after) = match (self.is_left, takes_zeros) {
            (true, _) => (0, 0, spare),
            (false, true) => (0, spare, 0),
            (false, false) => (spare, 0, 0),
        };
        text.extend(std::iter::repeat_n(b' ', before));
        text.extend(prefix.bytes());
        text.extend(std::iter::repeat_n(b'0', zeros));
        text.extend(body);
        text.extend(std::iter::repeat_n(b' ', after));
    }
}
