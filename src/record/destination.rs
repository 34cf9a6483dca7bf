//! The folder of a recording. It is filled under a hidden name, and then takes an old one's place in one step.

use crate::data::file_error;
use crate::launch::file::FILE_NAME;
use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use std::env;
use std::fs::{self, File, Permissions};
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use tempfile::TempDir;

pub struct Destination {
    /// As the user gave it.
    pub name: String,
    /// Absolute, and what a link points to.
    pub folder: PathBuf,
}

impl Destination {
    /// Refuses now what would be refused after the program has run.
    pub fn new(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let folder = path.canonicalize().or_else(|_| path::absolute(path));
        let folder = folder
            .with_context(|| format!("`{name}` names no folder"))?
            .components()
            .collect();
        let destination = Self { name, folder };
        ensure!(
            env::current_dir().ok().as_ref() != Some(&destination.folder),
            "a recording takes its folder's place, so that cannot be the working folder; name one inside it"
        );
        destination.explained(|| destination.holds_recording())?;
        destination.begin()?;
        Ok(destination)
    }

    pub fn explained<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().with_context(|| format!("cannot write the recording {}", self.name))
    }

    /// An empty folder beside the destination, which is removed when it is dropped.
    pub fn begin(&self) -> Result<TempDir> {
        self.explained(|| {
            let parent = self.folder.parent().context("it is the root folder")?;
            ensure!(
                parent.is_dir(),
                "the folder {} does not exist",
                parent.display()
            );
            let mut builder = tempfile::Builder::new();
            builder
                .prefix(".offload-")
                .permissions(Permissions::from_mode(0o700));
            builder.tempdir_in(parent).map_err(file_error)
        })
    }

    /// False for a folder that is missing or empty. One with anything else in it is an error.
    pub fn holds_recording(&self) -> Result<bool> {
        ensure!(!self.folder.is_symlink(), "it is a link that leads nowhere");
        ensure!(
            self.folder.is_dir() || !self.folder.exists(),
            "it is a file; name a folder"
        );
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == NotFound => return Ok(false),
            entries => entries.map_err(file_error)?,
        };
        let text = fs::read_to_string(self.folder.join(FILE_NAME)).unwrap_or_default();
        let is_recording = text.lines().any(|line| line == "[recording]");
        let mut is_used = false;
        for entry in entries {
            let name = entry.map_err(file_error)?.file_name().display().to_string();
            let is_own = name == FILE_NAME
                || is_written_name(&name) && text.contains(&format!("\"{name}\""));
            if !is_recording || !is_own {
                bail!(
                    "the folder holds {name}, which is no part of a recording; move that, or name another folder"
                );
            }
            is_used = true;
        }
        Ok(is_used)
    }

    pub fn put_in_place(&self, new: TempDir) -> Result<()> {
        if !self.holds_recording()? {
            return fs::rename(new.path(), &self.folder).map_err(file_error);
        }
        // The old recording must outlive any failure to get the new one onto the disk.
        for entry in fs::read_dir(new.path()).map_err(file_error)? {
            (File::open(entry?.path()).and_then(|file| file.sync_data())).map_err(file_error)?;
        }
        match renameat_with(CWD, new.path(), CWD, &self.folder, RenameFlags::EXCHANGE) {
            // NFS and Lustre cannot exchange. There the old one stands aside for a moment.
            Err(Errno::INVAL | Errno::NOSYS) => {
                let old = self.begin()?;
                fs::rename(&self.folder, old.path()).map_err(file_error)?;
                if let Err(error) = fs::rename(new.path(), &self.folder) {
                    _ = fs::rename(old.keep(), &self.folder);
                    return Err(file_error(error));
                }
            }
            result => result.map_err(|errno| file_error(errno.into()))?,
        }
        Ok(())
    }
}

pub fn bytes_in(folder: &Path) -> Result<u64> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.metadata()?.len()))
        .sum()
}

/// An edited launch file may also name a build of the user's own, which must not be removed with it.
fn is_written_name(name: &str) -> bool {
    let number = name
        .strip_prefix("image")
        .and_then(|rest| rest.split('.').next());
    name.ends_with(".data") || number.is_some_and(|number| number.parse::<u32>().is_ok())
}
