//! Reads back what `info --json` printed on many hosts.
//!
//! Such a file is rarely only JSON: `srun -l` and `pdsh` put a label before each line, and job
//! logs have banners and error messages in between. A line that holds no report is passed on, since
//! it is often all that a dead node leaves.

use crate::report::info::{HostReport, SCHEMA, SkippedLine};
use crate::text::binary_size;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Deserializer, Value};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// Room for some 20,000 hosts of eight GPUs.
const MOST_BYTES: u64 = 512 << 20;
const MOST_SKIPPED: usize = 100_000;

#[derive(Default)]
pub struct Saved {
    pub hosts: Vec<HostReport>,
    pub skipped: Vec<SkippedLine>,
}

/// At least one host.
pub fn read(paths: &[PathBuf]) -> Result<Saved> {
    let mut saved = Saved::default();
    let mut names = Vec::new();
    for path in paths {
        let name = if path == Path::new("-") {
            "standard input".into()
        } else {
            path.display().to_string()
        };
        let text = text_of(path).with_context(|| format!("cannot read {name}"))?;
        let hosts_before = (saved.hosts.len(), saved.skipped.len());
        saved.add_file(&name, &text)?;
        if hosts_before == (saved.hosts.len(), saved.skipped.len()) {
            saved.skip(&name, 1, "(the file is empty)");
        }
        names.push(name);
    }
    if saved.hosts.is_empty() {
        bail!(
            "there is no host's report in {}; make one with `offload info --json`",
            names.join(", ")
        );
    }
    Ok(saved)
}

fn text_of(path: &Path) -> Result<String> {
    let too_large = || {
        anyhow!(
            "it is larger than the limit of {}; split it",
            binary_size(MOST_BYTES)
        )
    };
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let file = File::open(path)?;
        if file.metadata()?.len() > MOST_BYTES {
            return Err(too_large());
        }
        Box::new(file)
    };
    let mut bytes = Vec::new();
    if source.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_BYTES {
        return Err(too_large());
    }
    String::from_utf8(bytes).context("it is not UTF-8 text; save it as UTF-8")
}

/// The length of the text's first line, with its end.
fn line_bytes(text: &str) -> usize {
    text.find(['\n', '\r']).map_or(text.len(), |end| end + 1)
}

/// Where a report, or an array of reports, starts in the text's first line.
fn start_of_json(text: &str) -> Option<usize> {
    let start = text.find(['{', '[', '\n', '\r'])?;
    let (label, value) = (trim(&text[..start]), &text[start..]);
    let object = value.strip_prefix('[').map_or(value, str::trim_start);
    let opens_object =
        (object.strip_prefix('{')).is_some_and(|keys| keys.trim_start().starts_with('"'));
    let is_labelled = label.is_empty() || label.ends_with(':');
    // Whatever else comes before it, this is how every report begins.
    let unmistakable = || text[..line_bytes(text)].find("{\"schema\":");
    (opens_object && is_labelled)
        .then_some(start)
        .or_else(unmistakable)
}

/// Files that were joined can each have brought a byte order mark.
fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

impl Saved {
    fn add_file(&mut self, file: &str, text: &str) -> Result<()> {
        let (mut rest, mut line) = (text, 1);
        while !rest.is_empty() {
            let used = match start_of_json(rest) {
                Some(start) => {
                    let bytes = self.add_json(file, line, &rest[start..]);
                    start + bytes.with_context(|| format!("{file}, line {line}"))?
                }
                None => {
                    let bytes = line_bytes(rest);
                    self.skip(file, line, &rest[..bytes]);
                    bytes
                }
            };
            ensure!(
                self.skipped.len() <= MOST_SKIPPED,
                "more than {MOST_SKIPPED} lines hold no report; pick the reports out of {file} with grep schema"
            );
            line += rest[..used].matches('\n').count();
            rest = &rest[used..];
        }
        Ok(())
    }

    /// Takes the one JSON value at the start of the text, and gives its length.
    fn add_json(&mut self, file: &str, line: usize, text: &str) -> Result<usize> {
        let mut values = Deserializer::from_str(text).into_iter();
        let Some(Ok(value)) = values.next() else {
            bail!(
                "this report is not valid JSON, as when it is cut short or mixed with other output; collect it again, or delete it"
            );
        };
        let documents = match value {
            Value::Array(documents) => documents,
            document => vec![document],
        };
        for document in documents {
            if document.get("host").is_none() || document.get("schema").is_none() {
                self.skip(file, line, &document.to_string());
            } else if document["schema"] != SCHEMA {
                bail!(
                    "this report has schema {}, and this version reads schema {SCHEMA}",
                    document["schema"]
                );
            } else {
                let host = HostReport::deserialize(document);
                self.hosts
                    .push(host.context("this is not a report of `offload info --json`")?);
            }
        }
        Ok(values.byte_offset())
    }

    fn skip(&mut self, file: &str, line: usize, text: &str) {
        const MOST_CHARACTERS: usize = 200;
        let text = trim(text);
        if !text.is_empty() {
            self.skipped.push(SkippedLine {
                file: file.into(),
                line,
                text: text.chars().take(MOST_CHARACTERS).collect(),
            });
        }
    }
}
