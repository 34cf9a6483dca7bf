//! Places in a kernel.

use serde::{Deserialize, Serialize};

/// Where an instruction lies, in the image and in the source. Each line is `file:line`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// The instruction's address, as a disassembler shows it for the file.
    /// In PTX it is the offset of its text.
    pub pc: u64,
    /// Its line in the PTX.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ptx_line: Option<u64>,
    /// The line that it carries out. A runtime's code, and code that the compiler gave no line, has none.
    pub source: Option<String>,
    /// The function that it is in, unless that is the user's own code at `source`.
    pub function: Option<String>,
    /// Its line within a library's header.
    pub library_source: Option<String>,
    /// The user's line at which `function` was inlined.
    pub called_from: Option<String>,
    /// For code that the compiler gave no line, the last line before it.
    pub near: Option<String>,
    /// What stands on [`Self::line`], if the file is at hand.
    pub text: Option<String>,
}

impl Location {
    /// The file and number of [`Self::source`], or else of [`Self::called_from`].
    pub fn line(&self) -> Option<(&str, u64)> {
        let place = self.source.as_ref().or(self.called_from.as_ref())?;
        let (file, line) = place.rsplit_once(':')?;
        Some((file, line.parse().ok()?))
    }
}

/// One thread at one instruction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub group: [u32; 3],
    pub thread: [u32; 3],
    /// The mnemonic, and the same with its operands.
    pub instruction: String,
    pub assembly: String,
    #[serde(flatten)]
    pub location: Location,
}
