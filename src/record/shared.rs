//! The board, which is a file in memory that the program maps too.

#![allow(unsafe_code)]

use super::protocol::{Board, WINDOW_BYTES, WINDOWS};
use memmap2::{Advice, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

/// A path to one of this process's descriptors, which only its owner may open.
pub fn path_of(file: &File) -> io::Result<PathBuf> {
    // In a container `/proc` may number this process otherwise than `getpid` does.
    Ok(fs::canonicalize("/proc/self")?.join(format!("fd/{}", file.as_raw_fd())))
}

pub struct Shared {
    pub board_path: String,
    mapping: MmapRaw,
    _file: File,
}

impl Shared {
    pub fn new() -> io::Result<Self> {
        let file = File::from(memfd_create("offload-board", MemfdFlags::CLOEXEC)?);
        file.set_len(size_of::<Board>() as u64)?;
        Ok(Self {
            board_path: path_of(&file)?.display().to_string(),
            mapping: MmapRaw::map_raw(&file)?,
            _file: file,
        })
    }

    /// Gives the windows their pages, so that the first reads need not wait for them.
    pub fn prepare_windows(&self) {
        _ = (self.mapping).advise_range(Advice::PopulateWrite, 0, WINDOWS * WINDOW_BYTES);
    }

    pub fn board(&self) -> &Board {
        // SAFETY: the mapping has the board's size, and any bytes are a board.
        unsafe { &*self.mapping.as_ptr().cast() }
    }

    /// What the last `Read` into this window gave. It must not be kept until the next.
    pub fn window(&self, index: u32) -> &[u8] {
        // SAFETY: one launch is questioned at a time, and its shim writes only while it answers a `Read`.
        unsafe { &*self.board().windows[index as usize].get() }
    }
}
