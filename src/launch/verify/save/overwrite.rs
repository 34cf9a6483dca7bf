//! Refuses a save that would destroy a file which the command depends on, or tensors that it does not write.

use super::replacement::{cannot_save, destination, is_stream};
use crate::data::{Format, Location, safetensors};
use crate::image::Binary;
use crate::launch::request::Request;
use crate::text::some_of;
use anyhow::{Result, bail};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The same for every path to one file, through links of either kind.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// The device's number and the inode's.
    Inode(u64, u64),
    /// A file that is still to be made.
    Future(PathBuf),
}

impl Identity {
    fn of(path: &Path) -> Self {
        match fs::metadata(path) {
            Ok(file) => Self::Inode(file.dev(), file.ino()),
            Err(_) => Self::Future(destination(path).unwrap_or_else(|_| path.into())),
        }
    }
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    Identity::of(one) == Identity::of(other)
}

/// A file that is saved to.
struct Saved<'a> {
    path: &'a Path,
    /// The position of the request that saves to it.
    request: usize,
    buffers: Vec<&'a str>,
}

/// `requests` are all that a command launches: both sides of `--against`, at every point of a sweep.
pub fn refuse_overwrites(requests: &[&Request]) -> Result<()> {
    let mut saved = HashMap::new();
    for (index, request) in requests.iter().enumerate() {
        for (name, path) in request.saves.iter().filter(|(_, path)| !is_stream(path)) {
            let file = saved.entry(Identity::of(path)).or_insert(Saved {
                path,
                request: index,
                buffers: Vec::new(),
            });
            if file.request != index {
                bail!(
                    "{}: two points of the sweep save to it; give each its own file",
                    cannot_save(path)
                );
            }
            file.buffers.push(name);
        }
    }
    if saved.is_empty() {
        return Ok(());
    }
    let refuse = |path: &Path, what: &str| match saved.get(&Identity::of(path)) {
        Some(file) => bail!(
            "{}: that would overwrite {}, {what}; save to another file",
            cannot_save(file.path),
            path.display()
        ),
        None => Ok(()),
    };

    let references = requests.iter().flat_map(|request| &request.expects);
    for path in files_in(references.map(|(_, value)| value)) {
        refuse(&path, "the reference of --expect")?;
    }
    for request in requests {
        (request.launch_file.iter()).try_for_each(|path| refuse(path, "the launch file"))?;
        let mut recorded = request.recorded.iter().flat_map(|it| it.files());
        recorded.try_for_each(|path| refuse(path, "a part of the recording"))?;
    }
    let launches = || requests.iter().flat_map(|request| &request.launches);
    let kernels: BTreeSet<_> = launches().map(|launch| &launch.file).collect();
    for kernel in kernels {
        refuse(kernel, "the kernel's file")?;
        for path in companions(kernel) {
            if saved.contains_key(&Identity::of(&path)) && is_code(&path) {
                refuse(&path, "which belongs to the kernel")?;
            }
        }
    }
    let inputs = launches().flat_map(|launch| {
        let globals = launch.globals.iter().map(|(_, value)| value);
        launch.arguments.iter().chain(globals)
    });
    let inputs = inputs.chain(requests.iter().flat_map(|request| &request.buffers));
    let inputs: HashSet<_> = files_in(inputs).map(|path| Identity::of(&path)).collect();
    for (identity, file) in &saved {
        let mut lost = safetensors::names(file.path).unwrap_or_default();
        // An input's only tensor may be updated in place, whatever its name.
        let is_update = lost.len() == 1 && inputs.contains(identity);
        lost.retain(|name| !file.buffers.contains(&&**name));
        if !lost.is_empty() && !is_update {
            bail!(
                "{}: that would replace the file and lose its {}; save to another file, or remove this one first",
                cannot_save(file.path),
                some_of(&lost, ", ")
            );
        }
    }
    Ok(())
}

/// The files that these values name after an `@`.
fn files_in<'a>(values: impl Iterator<Item = &'a String>) -> impl Iterator<Item = PathBuf> {
    let locations: BTreeSet<_> = (values.filter_map(|value| value.split_once('@')))
        .map(|(_, location)| location)
        .collect();
    locations.into_iter().map(|text| Location::new(text).path)
}

/// The files that may be read along with a kernel: those in its folder, or Triton's beside it.
fn companions(kernel: &Path) -> Vec<PathBuf> {
    match fs::read_dir(kernel) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => (["json", "ttir", "ttgir", "source"].iter())
            .map(|extension| kernel.with_extension(extension))
            .filter(|path| path.exists())
            .collect(),
    }
}

/// A kernel's folder may also hold the results of an earlier run.
fn is_code(path: &Path) -> bool {
    match Format::named_by(path) {
        Some(format) => format == Format::Code,
        None => Binary::scan(path).is_ok_and(|binary| !binary.entries.is_empty()),
    }
}
