//! Bounds-checked reads of little-endian fields.

use anyhow::{Error, Result, anyhow};

pub trait Fields {
    fn slice_at(&self, offset: u64, length: u64) -> Result<&[u8]>;

    fn array_at<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        Ok(self.slice_at(offset, N as u64)?.try_into()?)
    }

    fn u16_at(&self, offset: u64) -> Result<u16> {
        self.array_at(offset).map(u16::from_le_bytes)
    }

    fn u32_at(&self, offset: u64) -> Result<u32> {
        self.array_at(offset).map(u32::from_le_bytes)
    }

    fn u64_at(&self, offset: u64) -> Result<u64> {
        self.array_at(offset).map(u64::from_le_bytes)
    }
}

impl Fields for [u8] {
    #[inline]
    fn slice_at(&self, offset: u64, length: u64) -> Result<&[u8]> {
        let end = offset.saturating_add(length);
        if end <= self.len() as u64 {
            Ok(&self[offset as usize..end as usize])
        } else {
            Err(truncated(end, self.len()))
        }
    }
}

#[cold]
fn truncated(needed: u64, present: usize) -> Error {
    anyhow!("it is truncated: {needed} bytes are needed, and there are {present}")
}

/// The bytes before the first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// Text without the mark that some Windows editors put in front of UTF-8.
pub fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
