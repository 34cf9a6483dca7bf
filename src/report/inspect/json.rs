//! Writes the JSON an image at a time. A large library's runs to hundreds of megabytes, which are
//! never all in memory.

use crate::inspect::{Encoder, FileReport, ImageReport, Output, Verdict};
use crate::launch::Description;
use crate::report::Console;
use crate::report::console::SCHEMA;
use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Serializer, Value};
use std::io::{self, Write};

pub struct JsonStream<'a> {
    console: &'a Console,
    /// A terminal gets the document indented, so all of it waits here until it is whole.
    is_terminal: bool,
    pending: Vec<u8>,
    has_file: bool,
    has_image: bool,
}

impl<'a> JsonStream<'a> {
    pub fn new(console: &'a Console, launch_files: &[Description]) -> Result<Self> {
        let launch_files = serde_json::to_string(launch_files)?;
        Ok(Self {
            console,
            is_terminal: console.is_terminal(),
            pending: format!(r#"{{"schema":{SCHEMA},"launch_files":{launch_files},"files":["#)
                .into(),
            has_file: false,
            has_image: false,
        })
    }

    fn flush_with(&mut self, more: &[u8]) -> Result<()> {
        let parts = [&self.pending[..], more];
        (self.console).stream(|out| parts.iter().try_for_each(|part| out.write_all(part)))?;
        self.pending.clear();
        Ok(())
    }
}

/// A kernel's report gives its long texts as bytes where they have nothing to escape.
struct BytesAsText;

impl serde_json::ser::Formatter for BytesAsText {
    fn write_byte_array<W: Write + ?Sized>(&mut self, out: &mut W, text: &[u8]) -> io::Result<()> {
        [b"\"", text, b"\""]
            .iter()
            .try_for_each(|part| out.write_all(part))
    }
}

/// The `"key":value` pairs of a structure, for an object that has others too.
fn members(value: &impl Serialize) -> Result<String> {
    let object: Map<_, _> = serde_json::from_value(serde_json::to_value(value)?)?;
    let member = |(key, value)| format!(r#""{key}":{value}"#);
    Ok(Vec::from_iter(object.into_iter().map(member)).join(","))
}

impl Output for JsonStream<'_> {
    fn encoder(&self) -> Option<Encoder> {
        /// Enough for most kernels, so that the buffer is seldom moved.
        const BYTES_PER_KERNEL: usize = 3072;
        Some(|image| {
            let mut json = Vec::with_capacity(512 + image.kernels().len() * BYTES_PER_KERNEL);
            image.serialize(&mut Serializer::with_formatter(&mut json, BytesAsText))?;
            Ok(json)
        })
    }

    fn file(&mut self, file: FileReport) -> Result<()> {
        let last_end = if self.has_file { "]}," } else { "" };
        (self.has_file, self.has_image) = (true, false);
        Ok(write!(
            self.pending,
            r#"{last_end}{{{},"images":["#,
            members(&file)?
        )?)
    }

    fn image(&mut self, _: ImageReport, json: &[u8]) -> Result<()> {
        const FLUSH_BYTES: usize = 64 << 10;
        self.pending.extend(self.has_image.then_some(b','));
        self.has_image = true;
        if self.is_terminal || self.pending.len() + json.len() < FLUSH_BYTES {
            self.pending.extend(json);
            return Ok(());
        }
        self.flush_with(json)
    }

    fn finish(&mut self, verdict: &Verdict) -> Result<()> {
        let last_end = if self.has_file { "]}" } else { "" };
        writeln!(self.pending, "{last_end}],{}}}", members(verdict)?)?;
        if self.is_terminal {
            self.pending =
                format!("{:#}\n", serde_json::from_slice::<Value>(&self.pending)?).into();
        }
        self.flush_with(&[])
    }
}
