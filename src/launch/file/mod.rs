//! The launch file, and the recording that is a folder around one. See `docs/launch-files.md` and `docs/replay.md`.

mod document;
mod format;
mod recorded;
mod value;
mod writer;

pub use crate::backends::Attributes;
pub use document::{Document, FILE_NAME};
pub use format::{Launch, LaunchFile, MAX_REACH_BYTES, Memory, Source, Variable, launch_prefix};
pub use recorded::{Block, DEFAULT_MAX_BYTES, Recorded};
pub use value::{Pairs, Value, Values};
pub use writer::{RecordedLaunch, RecordingWriter};
