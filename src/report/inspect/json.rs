//! Writes the JSON of an [`InspectReport`](super::InspectReport) an image at a time. A large
//! library's runs to hundreds of megabytes, which are never all in memory.

use super::{FileReport, Verdict};
use crate::report::Console;
use crate::report::console::SCHEMA;
use anyhow::Result;
use std::io::Write;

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
