//! Bytes that can be read at any offset, again and again.

use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// A pipe cannot be read twice, so its contents are held in memory, up to this much.
const PIPE_LIMIT: u64 = 1 << 30;

#[derive(Debug)]
pub enum Source {
    /// Stays on disk. The open file keeps its contents even if `--save` replaces the path.
    File {
        file: File,
        path: PathBuf,
        length: u64,
    },
    Memory(Vec<u8>),
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let opened = || {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            if metadata.is_file() {
                return Ok(Self::File {
                    file,
                    path: path.into(),
                    length: metadata.len(),
                });
            }
            let mut bytes = Vec::new();
            file.take(PIPE_LIMIT + 1).read_to_end(&mut bytes)?;
            ensure!(
                bytes.len() as u64 <= PIPE_LIMIT,
                "a pipe or device may give at most 1 GiB; use a file"
            );
            Ok(Self::Memory(bytes))
        };
        opened().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn length(&self) -> u64 {
        match self {
            Self::File { length, .. } => *length,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    /// The range must lie within [`Source::length`].
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        match self {
            Self::File { file, path, .. } => file
                .read_exact_at(into, offset)
                .with_context(|| format!("cannot read {}", path.display())),
            Self::Memory(bytes) => {
                into.copy_from_slice(&bytes[offset as usize..][..into.len()]);
                Ok(())
            }
        }
    }

    /// At most `limit` bytes from `offset` on.
    pub fn part(&self, offset: u64, limit: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; limit.min(self.length() - offset) as usize];
        self.read(offset, &mut bytes)?;
        Ok(bytes)
    }
}

/// Expands a leading `~/`, which shells leave alone in the middle of a word.
pub fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
