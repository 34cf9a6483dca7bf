//! Turns paths into a list of files.

use anyhow::{Context, Result};
use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Input {
    pub path: PathBuf,
    /// False for a file that was found in a directory.
    pub is_named: bool,
}

pub fn collect(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for path in paths {
        if path.is_dir() {
            let found = files_under(path)?.into_iter();
            inputs.extend(found.map(|path| Input {
                path,
                is_named: false,
            }));
        } else {
            inputs.push(Input {
                path: path.clone(),
                is_named: true,
            });
        }
    }
    Ok(inputs)
}

/// Regular files in the order of their paths. A library's chain of version links counts once, and
/// links to directories, which can form loops, are not followed.
fn files_under(root: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut directories = vec![root.to_owned()];
    while let Some(directory) = directories.pop() {
        let cannot_list = || format!("cannot list {}", directory.display());
        for item in directory.read_dir().with_context(cannot_list)? {
            let item = item.with_context(cannot_list)?;
            let (path, kind) = (item.path(), item.file_type().with_context(cannot_list)?);
            if kind.is_dir() {
                directories.push(path);
            } else if kind.is_file() || path.is_file() {
                files.push((kind.is_symlink(), path));
            }
        }
    }
    files.sort();
    let mut seen = HashSet::new();
    files.retain(|(is_link, path)| {
        path.metadata().map_or(true, |file| {
            seen.insert((file.dev(), file.ino())) || !is_link
        })
    });
    let mut paths: Vec<_> = files.into_iter().map(|(_, path)| path).collect();
    paths.sort();
    Ok(paths)
}
