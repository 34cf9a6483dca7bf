//! The shim as a file in memory, and a path to it that leads nowhere once this process has ended.
//!
//! The program may leave a daemon behind, whose children go on preloading that path. A plain `/proc/PID/fd/N` would
//! then name a file of whichever process has the number next, and root would load it. So the path goes on from a
//! folder's descriptor to a random name in that folder, which no later process has.
//!
//! That name can get out, since the loader prints a path that it cannot open. Others' descriptors are closed to all but
//! root, so only root needs more: its path is that of a link to the first, in a place where nobody else can make one.

use super::shared::path_of;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::geteuid;
use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use tempfile::TempDir;

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));

const ROOTS_PLACE: &str = "/run";

/// The folder holds only links, so a mount with `noexec` is no obstacle.
pub struct Preload {
    pub path: PathBuf,
    _folder: TempDir,
    _files: [File; 2],
}

impl Preload {
    pub fn new() -> io::Result<Self> {
        let mut shim = File::from(memfd_create("offload-shim", MemfdFlags::CLOEXEC)?);
        shim.write_all(SHIM)?;
        let mut builder = tempfile::Builder::new();
        (builder.prefix("offload-")).permissions(Permissions::from_mode(0o700));
        let is_roots_alone = |it: fs::Metadata| it.uid() == 0 && it.mode() & 0o022 == 0;
        let may_guard = geteuid().is_root() && fs::metadata(ROOTS_PLACE).is_ok_and(is_roots_alone);
        let guarded = may_guard.then(|| builder.tempdir_in(ROOTS_PLACE).ok());
        let (folder, is_guarded) = match guarded.flatten() {
            Some(folder) => (folder, true),
            None => (builder.tempdir()?, false),
        };
        let opened = File::open(&folder)?;
        let secret = format!("shim-{:016x}.so", RandomState::new().hash_one(()));
        let mut path = path_of(&opened)?.join(secret);
        symlink(path_of(&shim)?, &path)?;
        if is_guarded {
            let link = folder.path().join("shim.so");
            symlink(std::mem::replace(&mut path, link.clone()), link)?;
        }
        Ok(Self {
            path,
            _folder: folder,
            _files: [shim, opened],
        })
    }
}
