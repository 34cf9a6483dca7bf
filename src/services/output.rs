//! Takes a kernel's text to descriptors 1 and 2, where NVIDIA's driver puts it too.

use super::assertion::Assertions;
use crate::text::{binary_size, printable};
use std::io::Write;

/// For one launch.
const MAX_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stream {
    #[default]
    Out,
    Error,
}

impl Stream {
    /// Both of HIP's protocols mark standard error in the lowest bit of a control word.
    pub fn of_control(control: u64) -> Self {
        [Self::Out, Self::Error][control as usize & 1]
    }
}

#[derive(Default)]
pub struct Output {
    /// Drops all text, and still notes failed assertions.
    pub is_muted: bool,
    pub assertions: Assertions,
    bytes: usize,
    has_warned: bool,
    /// Not yet written, and all for one stream.
    pending: (Stream, String),
    /// For each stream, whether its last line has no end yet.
    is_in_line: [bool; 2],
}

impl Output {
    /// `lane` is the thread's place in its wave, where the protocol tells.
    pub fn print(&mut self, stream: Stream, text: &[u8], lane: Option<u64>) {
        self.assertions.watch(stream == Stream::Error, text, lane);
        if self.is_muted || text.is_empty() {
            return;
        }
        self.bytes += text.len();
        if self.bytes > MAX_BYTES {
            let limit = binary_size(MAX_BYTES as u64);
            self.warn(&format!(
                "the kernel has printed {limit}, the limit for a launch; the rest is dropped"
            ));
            self.is_muted = true;
        } else {
            self.queue(stream, &escaped(text));
        }
    }

    pub fn warn(&mut self, warning: &str) {
        if !self.is_muted {
            self.end_lines();
            self.queue(Stream::Error, &format!("warning: {warning}\n"));
        }
    }

    /// For what each call of a launch might warn of.
    pub fn warn_once(&mut self, warning: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            self.warn(warning);
        }
    }

    /// So that what follows starts on a line of its own.
    pub fn end_lines(&mut self) {
        for stream in [Stream::Out, Stream::Error] {
            if self.is_in_line[stream as usize] {
                self.queue(stream, "\n");
            }
        }
    }

    fn queue(&mut self, stream: Stream, text: &str) {
        if self.pending.0 != stream {
            self.flush();
        }
        self.pending.0 = stream;
        self.pending.1 += text;
        self.is_in_line[stream as usize] = !text.ends_with('\n');
    }

    pub fn flush(&mut self) {
        let (stream, text) = std::mem::take(&mut self.pending);
        let write = |to: &mut dyn Write| to.write_all(text.as_bytes()).and_then(|()| to.flush());
        // A reader may have gone away, and a stream that is broken will fail the report.
        let _ = match stream {
            _ if text.is_empty() => Ok(()),
            Stream::Out => write(&mut std::io::stdout()),
            Stream::Error => write(&mut std::io::stderr()),
        };
    }
}

/// Keeps newlines, tabs and printable UTF-8. A pipe gets the same, since it often ends at a terminal.
fn escaped(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks().map(|chunk| {
        let cells = Vec::from_iter(chunk.valid().split('\t').map(printable));
        format!("{}{}", cells.join("\t"), chunk.invalid().escape_ascii())
    });
    chunks.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_past_the_limit_is_dropped_with_one_warning() {
        let mut output = Output {
            bytes: (64 << 20) - 4,
            ..Output::default()
        };
        for text in ["last", "dropped", "too"] {
            output.print(Stream::Error, text.as_bytes(), None);
        }
        let warning =
            "warning: the kernel has printed 64 MiB, the limit for a launch; the rest is dropped";
        assert_eq!(output.pending.1, format!("last\n{warning}\n"));
    }
}
