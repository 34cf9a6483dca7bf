//! The binaries that a folder stands for: its one compiled file, a kernel's builds in Triton's cache, or a dump of PTX.

use super::names;
use crate::image::{self, Binary, ImageKind};
use crate::text::counted;
use anyhow::{Context, Result, anyhow, bail};
use std::path::Path;

/// There is at least one.
pub fn in_folder(folder: &Path, pattern: Option<&str>) -> Result<Vec<Binary>> {
    let (compiled, ptx) = device_files(folder)?;
    if compiled.len() == 1 {
        return Ok(compiled);
    }
    let builds = if compiled.is_empty() {
        image::builds_under(folder)?
    } else {
        Default::default()
    };
    if builds.is_empty() && compiled.is_empty() && !ptx.is_empty() {
        return Ok(ptx);
    }
    if builds.is_empty() {
        bail!(
            "{} is a folder with {} of compiled GPU code; name one file \
             (`offload inspect` lists them)",
            folder.display(),
            counted(compiled.len(), "file")
        );
    }
    let kernels = builds.keys().map(|name| (&**name, &**name)).collect();
    let name = names::choose(folder, pattern, kernels).map_err(|why| anyhow!(why))?;
    builds[name].iter().map(|path| image::open(path)).collect()
}

/// Those with machine code, and those with PTX alone.
fn device_files(folder: &Path) -> Result<(Vec<Binary>, Vec<Binary>)> {
    let (mut compiled, mut ptx) = (Vec::new(), Vec::new());
    for entry in
        std::fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?
    {
        let path = entry?.path();
        if path.is_file() {
            let binary = Binary::scan(&path)?;
            let has = |kind| binary.entries.iter().any(|entry| entry.kind == kind);
            if has(ImageKind::Hsaco) || has(ImageKind::Cubin) {
                compiled.push(binary);
            } else if has(ImageKind::Ptx) {
                ptx.push(binary);
            }
        }
    }
    ptx.sort_by(|a, b| a.path.cmp(&b.path));
    Ok((compiled, ptx))
}

/// The message for several builds of one kernel: each file, with what is not the same in all.
pub fn ambiguity(kernel: &str, files: &[&Path]) -> String {
    let described = image::build_differences(files);
    let mut builds: Vec<_> = described.iter().zip(files).collect();
    builds.sort();
    let mut message = format!(
        "{kernel} has {}; name the file or the folder of one. They differ in:",
        counted(files.len(), "build")
    );
    for alike in builds.chunk_by(|a, b| a.0 == b.0) {
        let rest = if alike.len() > 1 {
            " (the source or a constexpr value)"
        } else {
            ""
        };
        for (own, file) in alike {
            let differences = format!("{own}{rest}");
            message += &format!("\n  {}\n    {}", file.display(), differences.trim_start());
        }
    }
    message
}
