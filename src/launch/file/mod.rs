//! The launch file, and the recording that is a folder around one. `docs/launch-files.md` describes both.

mod format;
mod value;
mod writer;

#[allow(unused_imports)]
pub use format::{Attributes, Source};
#[allow(unused_imports)]
pub use writer::{RecordedLaunch, RecordingWriter};

/// The launch file of a folder.
pub const FILE_NAME: &str = "launch.toml";

/// The most memory that a recording may hold unless `--max-size` says otherwise.
pub const DEFAULT_MAX_BYTES: u64 = 4 << 30;
