//! Puts another build in the place of a request's own, for `--with` and `--against`.

use super::KernelFile;
use crate::data::file_error;
use crate::image::stable_name;
use crate::launch::file::FILE_NAME;
use crate::launch::request::{LaunchRequest, Request};
use crate::text::some_of;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Nothing else opens a file that `--with` replaces, so a recording's misspelt name would run the build unchecked.
pub fn check_replaced(request: &Request) -> Result<()> {
    if request.launch_file.is_some() {
        return Ok(());
    }
    let launch = &request.launches[0];
    ensure!(
        !launch.file.is_dir(),
        "{} has no {FILE_NAME}, so it is no recording for --with to go by; copy or record it again",
        launch.file.display()
    );
    KernelFile::open(&launch.file, launch.kernel.as_deref()).map(drop)
}

/// Where there are several kernels, the image need not have all: the others keep their files.
pub fn with_image(mut request: Request, image: &Path) -> Result<Request> {
    // Later the error would be laid to a line of the launch file.
    (fs::metadata(image).map_err(file_error))
        .with_context(|| format!("cannot read {}", image.display()))?;
    name_kernels(&mut request.launches, image);
    // An OpenMP region's name begins with its source file's device and inode, which a copy or an editor changes.
    for kernel in request
        .launches
        .iter_mut()
        .filter_map(|it| it.kernel.as_mut())
    {
        *kernel = stable_name(kernel).into();
    }
    let kernels = request.launches.iter().map(|it| (it.kernel.clone(), None));
    let mut failures: BTreeMap<_, _> = kernels.collect();
    if failures.len() > 1 {
        for (kernel, failure) in &mut failures {
            *failure = KernelFile::open(image, kernel.as_deref()).err();
        }
    }
    if failures.values().all(Option::is_some) {
        return Err(failures
            .into_values()
            .flatten()
            .next()
            .expect("there is a launch"));
    }
    let (mut kept, mut own_builds) = (Vec::new(), BTreeMap::new());
    for (index, launch) in request.launches.iter_mut().enumerate() {
        match failures[&launch.kernel] {
            Some(_) => kept.push(index + 1),
            None => {
                let find = || own_build(image, launch.kernel.as_deref(), &launch.file);
                let key = (launch.kernel.clone(), launch.file.clone());
                let build = own_builds.entry(key).or_insert_with(find);
                launch.file = build.clone().unwrap_or(image.into());
            }
        }
    }
    if own_builds.values().any(Option::is_some) {
        let note = format!(
            "of a kernel's several builds in {}, the one with the launch's own code runs",
            image.display()
        );
        request.notes.push(note);
    }
    if !kept.is_empty() {
        request.notes.push(format!(
            "{} lacks the kernel of launch {}, which comes from its own file",
            image.display(),
            some_of(&kept, ", ")
        ));
    }
    request.named = image.into();
    Ok(request)
}

/// Names the kernel of each launch that takes its file's only one. If all launch that same kernel and `image` lacks
/// it, they stay unnamed, and so take the only one of `image`.
fn name_kernels(launches: &mut [LaunchRequest], image: &Path) {
    let symbol_in = |file: &Path, kernel: Option<&str>| {
        // A pipe can be read only once.
        let opened = (file.is_file() || file.is_dir()).then(|| KernelFile::open(file, kernel));
        Some(opened?.ok()?.symbol)
    };
    let is_one_kernel =
        (launches.iter()).all(|it| it.kernel.is_none() && it.file == launches[0].file);
    let is_wanted =
        |own: &String| !is_one_kernel || symbol_in(image, Some(stable_name(own))).is_some();
    let mut symbols = BTreeMap::new();
    for launch in launches.iter_mut().filter(|it| it.kernel.is_none()) {
        let find = || symbol_in(&launch.file, None).filter(is_wanted);
        launch.kernel = symbols
            .entry(launch.file.clone())
            .or_insert_with(find)
            .clone();
    }
}

/// Tuning leaves several builds of a kernel in a cache. The one that the program ran has the PTX for the emulator.
fn own_build(cache: &Path, kernel: Option<&str>, own: &Path) -> Option<PathBuf> {
    let builds = cache
        .is_dir()
        .then(|| KernelFile::open(cache, kernel))?
        .ok()?
        .binaries;
    let own = (builds.len() > 1).then(|| fs::read(own))?.ok()?;
    let mut paths = builds.into_iter().map(|build| build.path);
    paths.find(|path| fs::read(path).is_ok_and(|bytes| bytes == own))
}
