//! No protocol has a request for a failed assertion: the kernel prints a line and traps. This finds that line.

use crate::finding::{Completion, Ending, Finding, FindingKind, Location, Site};
use crate::text::counted;

/// The text between the braces of a pattern.
#[derive(Clone, Default, PartialEq, Eq)]
struct Assertion {
    condition: String,
    function: String,
    file: String,
    line: u32,
}

/// The lines of CUDA, HIP, Triton, OpenMP's device runtime and LLVM's C library.
const PATTERNS: [&str; 5] = [
    "{place}: {function}: block: [{thread}] Assertion `{condition}` failed.",
    "{place}: {function}: Device-side assertion `{condition}' failed.",
    "device assertion failed: '{condition}', in {function} at {place}",
    "{place}: {function}: Assertion `{condition}' failed.",
    "{place}: Assertion failed: '{condition}' in function: '{function}'",
];

const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_DISTINCT: usize = 100;

impl Assertion {
    fn parse(mut text: &str, pattern: &str) -> Option<Self> {
        let (mut parts, mut assertion) = (pattern.split(['{', '}']), Self::default());
        text = text.strip_prefix(parts.next()?)?;
        while let (Some(name), Some(after)) = (parts.next(), parts.next()) {
            let value;
            (value, text) = match after {
                "" => (text, ""),
                _ => text.split_once(after)?,
            };
            match name {
                "condition" => assertion.condition = value.into(),
                "function" => assertion.function = value.into(),
                "thread" => {}
                _ => {
                    let (file, line) = value.rsplit_once(':')?;
                    (assertion.file, assertion.line) = (file.into(), line.parse().ok()?);
                }
            }
        }
        Some(assertion)
    }
}

#[derive(Default)]
pub struct Assertions {
    /// Each with the first lane that failed it.
    failed: Vec<(Assertion, Option<u64>)>,
    /// The unfinished line of standard error. LLVM's C library writes its line in pieces.
    line: Vec<u8>,
}

impl Assertions {
    pub fn watch(&mut self, is_error: bool, text: &[u8], lane: Option<u64>) {
        if text.len() > MAX_LINE_BYTES || self.failed.len() == MAX_DISTINCT {
            return;
        }
        if !is_error {
            return self.note(text, lane);
        }
        self.line.extend(text);
        if text.ends_with(b"\n") || self.line.len() > MAX_LINE_BYTES {
            let line = std::mem::take(&mut self.line);
            self.note(&line, lane);
        }
    }

    fn note(&mut self, line: &[u8], lane: Option<u64>) {
        let line = String::from_utf8_lossy(line);
        let parse = |pattern| Assertion::parse(line.trim_end_matches(['\n', '\0']), pattern);
        if line.contains("ssertion ")
            && let Some(assertion) = PATTERNS.into_iter().find_map(parse)
            && self.failed.iter().all(|(known, _)| *known != assertion)
        {
            self.failed.push((assertion, lane));
        }
    }

    /// Makes a launch's trap say which assertion failed.
    pub fn explain(&self, completion: &mut Completion) {
        let Some(((assertion, lane), others)) = self.failed.split_first() else {
            return;
        };
        let findings = &mut completion.findings;
        match completion.ending {
            Ending::Finished => return,
            Ending::Faulted
                if findings
                    .first()
                    .is_some_and(|it| it.kind == FindingKind::Trap) => {}
            // Another wave faulted or hung before this one reached its trap.
            _ => findings.insert(0, Finding::new(FindingKind::Trap, "")),
        }
        let Assertion {
            condition,
            function,
            file,
            line,
        } = assertion;
        let mut trap = findings.remove(0);
        trap.message = format!("the assertion `{condition}` failed at {file}:{line}");
        // Triton names no function.
        if function != "unknown" {
            trap.message += &format!(", in {function}");
        }
        // The trap itself mostly stands in a header's `__assert_fail`. The kernel chose this file's name, so its
        // line is not quoted.
        if let Some(Site { location, .. }) = &mut trap.site
            && location
                .line()
                .is_none_or(|(_, own)| own != u64::from(*line))
        {
            *location = Location {
                pc: location.pc,
                ptx_line: location.ptx_line,
                source: Some(format!("{file}:{line}")),
                ..Location::default()
            };
        }
        if let (None, Some(lane)) = (&trap.site, lane) {
            trap.message += &format!(", in lane {lane} of a wave");
        }
        if !others.is_empty() {
            trap.message += &format!("; {} failed too", counted(others.len(), "other"));
            if trap.site.is_some() {
                trap.message += ", and any of them may be this thread's";
            }
        }
        let trap = trap.with_detail("assertion", condition);
        findings.insert(0, trap.with_detail("file", file).with_detail("line", line));
    }
}
