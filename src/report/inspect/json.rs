//! Writes the JSON of an [`InspectReport`](super::InspectReport) an image at a time. A large
//! library's runs to hundreds of megabytes, which are never all in memory.

use super::{FileReport, ImageReport, ParamReport, Verdict};
use crate::report::Console;
use crate::report::console::SCHEMA;
use anyhow::Result;
use serde::{Serialize, Serializer};
use std::io::Write;

/// Parameters that many kernels share. They are most of a kernel's JSON, so for a stream they are
/// serialised once.
pub struct Params {
    pub list: Vec<ParamReport>,
    /// Only [`JsonStream::serialize`] can write parameters that have this.
    json: Option<Vec<u8>>,
}

impl Params {
    pub fn new(list: Vec<ParamReport>, is_for_stream: bool) -> Self {
        let json = is_for_stream
            .then(|| serde_json::to_vec(&list).ok())
            .flatten();
        Self { list, json }
    }
}

impl Serialize for Params {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.json {
            Some(json) => serializer.serialize_bytes(json),
            None => self.list.serialize(serializer),
        }
    }
}

/// Compact JSON in which a byte string is JSON already.
struct Splicing;

impl serde_json::ser::Formatter for Splicing {
    fn write_byte_array<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        json: &[u8],
    ) -> std::io::Result<()> {
        out.write_all(json)
    }
}

pub struct JsonStream<'a> {
    console: &'a Console,
    pending: Vec<u8>,
    has_file: bool,
    has_image: bool,
}

impl<'a> JsonStream<'a> {
    const FLUSH_BYTES: usize = 64 << 10;

    pub fn new(console: &'a Console) -> Self {
        Self {
            console,
            pending: format!(r#"{{"schema":{SCHEMA},"files":["#).into(),
            has_file: false,
            has_image: false,
        }
    }

    /// A terminal gets indented JSON from the whole report instead.
    pub fn suits(console: &Console) -> bool {
        console.is_json() && !console.is_terminal()
    }

    /// The bytes for [`Self::image`]. Any thread can make them.
    pub fn serialize(image: &ImageReport) -> Result<Vec<u8>> {
        /// Enough for most kernels, so that the buffer is seldom moved.
        const BYTES_PER_KERNEL: usize = 3072;
        let mut json = Vec::with_capacity(512 + image.kernels().len() * BYTES_PER_KERNEL);
        image.serialize(&mut serde_json::Serializer::with_formatter(
            &mut json, Splicing,
        ))?;
        Ok(json)
    }

    /// Starts a file whose `images` is still empty.
    pub fn file(&mut self, file: &FileReport) -> Result<()> {
        if std::mem::replace(&mut self.has_file, true) {
            self.pending.extend(b"]},");
        }
        serde_json::to_writer(&mut self.pending, file)?;
        self.pending.truncate(self.pending.len() - "]}".len());
        self.has_image = false;
        Ok(())
    }

    /// Adds a serialised image to the last file.
    pub fn image(&mut self, json: &[u8]) -> Result<()> {
        if std::mem::replace(&mut self.has_image, true) {
            self.pending.push(b',');
        }
        if self.pending.len() + json.len() < Self::FLUSH_BYTES {
            self.pending.extend(json);
            return Ok(());
        }
        self.flush_with(json)
    }

    pub fn finish(mut self, verdict: &Verdict) -> Result<()> {
        self.pending
            .extend(if self.has_file { &b"]}],"[..] } else { b"]," });
        let mut object = serde_json::to_vec(verdict)?;
        object.push(b'\n');
        self.flush_with(&object["{".len()..])
    }

    fn flush_with(&mut self, more: &[u8]) -> Result<()> {
        self.console.stream(|out| {
            out.write_all(&self.pending)
                .and_then(|()| out.write_all(more))
        })?;
        self.pending.clear();
        Ok(())
    }
}
