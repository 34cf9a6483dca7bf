//! `offload inspect`.

use crate::cli::inspect::InspectArgs;
use crate::error::Exit;
use crate::inspect::{self, Limits, Options};
use crate::launch::Description;
use crate::launch::file::Document;
use crate::report::inspect::{JsonStream, TextListing};
use crate::report::{Console, launch_file};
use anyhow::Result;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// What is to be inspected, once each launch file or recording has given way to its images.
struct Inputs {
    paths: Vec<PathBuf>,
    kernels: Vec<String>,
    launch_files: Vec<Description>,
}

impl Inputs {
    fn of(args: &InspectArgs) -> Result<Self> {
        let (mut paths, mut launched, mut launch_files) = (Vec::new(), BTreeSet::new(), Vec::new());
        for path in &args.paths {
            let Some(document) = Document::open(path)? else {
                paths.push(path.clone());
                launched.insert(None);
                continue;
            };
            let description = launch_files.push_mut(Description::of(&document)?);
            for (image, kernel) in &description.sources {
                paths.extend((!paths.contains(image)).then(|| image.clone()));
                launched.insert(kernel.clone());
            }
        }
        // A library's image has hundreds of kernels beside the one that was launched.
        let is_open = args.kernels.is_empty() && !args.images;
        let launched: Option<Vec<_>> = launched.into_iter().collect();
        Ok(Self {
            paths,
            kernels: (launched.filter(|_| is_open)).unwrap_or_else(|| args.kernels.clone()),
            launch_files,
        })
    }
}

pub fn execute(args: &InspectArgs, console: &Console) -> Result<Exit> {
    let Inputs {
        paths,
        kernels,
        launch_files,
    } = Inputs::of(args)?;
    let options = Options {
        kernels: &kernels,
        arch: &args.arch,
        images_only: args.images,
        extract: args.extract.as_deref(),
        block: &args.block,
        dyn_shared: &args.dyn_shared,
        limits: Limits {
            registers: args.max_registers,
            shared: args.max_shared,
            private: args.max_private,
            spills: args.max_spills.or(args.no_spills.then_some(0)),
            occupancy: args.min_occupancy,
        },
        together: args.together,
        fits: &args.fits,
        require: &args.require,
        device: args.device.as_ref(),
        allow_partial: args.allow_partial,
        allow_ptx: args.allow_ptx,
        baseline: args.baseline.as_deref(),
        no_regressions: args.no_regressions,
    };
    let verdict = if console.is_json() {
        inspect::inspect(
            &paths,
            &options,
            &mut JsonStream::new(console, &launch_files)?,
        )?
    } else {
        for description in &launch_files {
            console.print_text(&launch_file::describe(description, console))?;
            console.print_text("")?;
        }
        let mut listing = TextListing::new(console, &options, args.all, args.verbose);
        inspect::inspect(&paths, &options, &mut listing)?
    };
    if let Some(failure) = &verdict.error {
        console.complain(&failure.message);
    }
    Ok(verdict.exit())
}
