//! The two files in memory that the program opens: the shim, and the board.
//!
//! They are named through this process's descriptors, which only its owner may open. Nothing is left on a disk,
//! and a folder mounted `noexec` is no obstacle.

#![allow(unsafe_code)]

use super::protocol::Board;
use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));

pub struct Shared {
    pub shim_path: String,
    pub board_path: String,
    mapping: MmapRaw,
    _files: [File; 2],
}

impl Shared {
    pub fn new() -> io::Result<Self> {
        // In a container `/proc` may number this process otherwise than `getpid` does.
        let process = fs::canonicalize("/proc/self")?;
        let path = |file: &File| format!("{}/fd/{}", process.display(), file.as_raw_fd());
        let create = |name| memfd_create(name, MemfdFlags::CLOEXEC).map(File::from);
        let (mut shim, board) = (create("offload-shim")?, create("offload-board")?);
        shim.write_all(SHIM)?;
        board.set_len(size_of::<Board>() as u64)?;
        Ok(Self {
            shim_path: path(&shim),
            board_path: path(&board),
            mapping: MmapRaw::map_raw(&board)?,
            _files: [shim, board],
        })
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
