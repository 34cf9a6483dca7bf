//! Puts another build in the place of a request's own, for `--with` and `--against`.

use super::KernelFile;
use crate::launch::request::Request;
use crate::text::some_of;
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::Path;

/// Where there are several kernels, the image need not have all: the others keep their files.
pub fn with_image(mut request: Request, image: &Path) -> Result<Request> {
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
    let mut kept = Vec::new();
    for (index, launch) in request.launches.iter_mut().enumerate() {
        match failures[&launch.kernel] {
            Some(_) => kept.push(index + 1),
            None => launch.file = image.into(),
        }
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
