//! Turns the flags of `run` and `bench`, and the launch file if they name one, into the job for one point of a sweep.

use super::keys::overlay;
use super::request::{Reader, choice};
use crate::backends::Cache;
use crate::backends::select::Selector;
use crate::cli::bench::TimingArgs;
use crate::cli::run::RunArgs;
use crate::cli::values::{self, whole_number};
use crate::data::Tolerance;
use crate::launch::file::{Document, LaunchFile, Value};
use crate::launch::sweep::{self, Point};
use crate::launch::{Job, Request, Sampling, check_replaced, with_image};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::str::FromStr;

#[derive(Clone, Copy)]
pub struct Flags<'a> {
    pub run: &'a RunArgs,
    pub timing: Option<&'a TimingArgs>,
}

fn substitute(point: &Point, path: &Path) -> PathBuf {
    (path.to_str()).map_or(path.into(), |text| point.substitute(text).into())
}

fn is_template(path: &Path) -> bool {
    path.to_string_lossy().contains('{') && !path.exists()
}

/// The launch file that a path names, unless that depends on the point.
fn open_unless_swept(path: &Path) -> Result<Option<Document>> {
    match is_template(path) {
        true => Ok(None),
        false => Document::open(path),
    }
}

impl Flags<'_> {
    /// `None` if neither a flag nor a key asks for a sweep.
    pub fn points(&self) -> Result<Option<Vec<Point>>> {
        let args = self.run;
        let document = open_unless_swept(&args.file)?;
        let mut keys = overlay(document.as_ref(), args, self.timing)?;
        let texts = |values: Vec<Value>| Vec::from_iter(values.into_iter().map(|it| it.text));
        let sweeps = texts(std::mem::take(&mut keys.sweep.0));
        if sweeps.is_empty() {
            return Ok(None);
        }
        let against = self.against(document.as_ref(), &keys, &Point::default());
        let paths = [Some(&args.file), args.with.as_ref(), against.as_ref()];
        let mut templates = vec![toml::to_string(&keys)?];
        templates.extend(paths.iter().flatten().map(|it| it.to_string_lossy().into()));
        if let Some(other) = against.as_deref().map(open_unless_swept) {
            let other = other.context("--against")?;
            templates.extend(other.map(|it| toml::to_string(&it.keys)).transpose()?);
        }
        sweep::points(&sweeps, &templates, &texts(keys.save.0)).map(Some)
    }

    pub fn job_at(&self, point: &Point) -> Result<Job> {
        let (args, named) = (self.run, substitute(point, &self.run.file));
        let document = Document::open(&named)?;
        let keys = overlay(document.as_ref(), args, self.timing)?;
        let reader = Reader {
            named: &named,
            document: document.as_ref(),
            keys: &keys,
            point,
        };
        let own = reader.request(args)?;
        let mut request = match &args.with {
            Some(image) => {
                check_replaced(&own)?;
                with_image(own.clone(), &substitute(point, image)).context("--with")?
            }
            None => own.clone(),
        };
        let against = (self.against(reader.document, &keys, point))
            .map(|other| self.other_side(&reader, (&own, &mut request), &other))
            .transpose()?;
        ensure!(
            against.is_some() || keys.against_device.is_none(),
            "--against-device is for the file of --against, and there is none"
        );
        let repeat = reader.value("repeat", &keys.repeat, whole_number(1, u32::MAX))?;
        let repeat = args.checks.repeat.or(repeat).unwrap_or(1);
        let compares = !request.expects.is_empty() || request.checks_recorded;
        ensure!(
            compares
                || against.is_some()
                || repeat > 1
                || request.tolerance == Tolerance::default(),
            "a tolerance was given, but nothing is compared; add --expect, --against or --repeat"
        );
        let is_swept = |text: &str| point.substitute(text) != text;
        Ok(Job {
            against,
            may_be_the_reference: named != args.file
                || (document.is_some() && !point.0.is_empty())
                || args.with.as_deref().is_some_and(is_template)
                || args.device.as_deref().is_some_and(is_swept),
            request,
            repeat,
            dry_run: args.dry_run,
            sampling: (self.timing.map(|timing| sampling(timing, &reader))).transpose()?,
        })
    }

    /// The launches of a recording, with none of the flags that would change them.
    pub fn as_recorded(&self, path: &Path) -> Result<Request> {
        let document = Document::open(path)?.context("the recording is gone")?;
        Reader::of(&document, &Point::default()).request(self.run)
    }

    /// What `--against` or its key names, which is a device unless a file has that name.
    fn against(
        &self,
        document: Option<&Document>,
        keys: &LaunchFile,
        point: &Point,
    ) -> Option<PathBuf> {
        let from_key = || {
            let text = point.substitute(&keys.against.as_ref()?.text);
            let path = document?.locate(&text);
            let is_device = !path.exists() && Selector::from_str(&text).is_ok();
            Some(if is_device { text.into() } else { path })
        };
        let flag = self.run.checks.against.as_ref();
        flag.map(|path| substitute(point, path)).or_else(from_key)
    }

    /// `own` is the main side as it would be without `--with`.
    fn other_side(
        &self,
        reader: &Reader,
        (own, main): (&Request, &mut Request),
        other: &Path,
    ) -> Result<Request> {
        let device =
            (other.to_str().filter(|_| !other.exists())).and_then(|text| text.parse().ok());
        let named_device = reader.value(
            "against-device",
            &reader.keys.against_device,
            Selector::from_str,
        )?;
        ensure!(
            device.is_none() || named_device.is_none(),
            "--against names a device already; leave --against-device out"
        );
        let request = match (&device, Document::open(other).context("--against")?) {
            (Some(_), _) => Ok(main.clone()),
            (None, None) => with_image(own.clone(), other),
            (None, Some(document)) => {
                let reader = Reader {
                    named: other,
                    ..Reader::of(&document, reader.point)
                };
                self.with_launches_of(&reader, main)
            }
        };
        let mut request = request.context("--against")?;
        request.device = device.or(named_device).or(request.device);
        request.prints.clear();
        request.saves.clear();
        request.emulation.check = false;
        request.emulation.profile = false;
        request.emulation.trace = None;
        Ok(request)
    }

    /// Of the other side's launch file, only the launches, buffers and device count. Both sides get the memory of
    /// whichever is a recording.
    fn with_launches_of(&self, other: &Reader, main: &mut Request) -> Result<Request> {
        let other = other.request(self.run)?;
        if let Some((ours, theirs)) = main.recorded.as_ref().zip(other.recorded.as_ref()) {
            ensure!(
                ours.regions() == theirs.regions(),
                "{} and {} are different recordings, so their inputs differ; name the other's image instead",
                ours.path.display(),
                theirs.path.display()
            );
        }
        if main.recorded.is_none() && other.recorded.is_some() {
            (main.recorded, main.max_bytes) = (other.recorded, other.max_bytes);
        }
        Ok(Request {
            named: other.named,
            launch_file: other.launch_file,
            launches: other.launches,
            buffers: other.buffers,
            takes_inputs: true,
            device: (other.device.filter(|_| self.run.device.is_none())).or(main.device.clone()),
            max_bytes: other.max_bytes.or(main.max_bytes),
            notes: Vec::new(),
            ..main.clone()
        })
    }
}

fn sampling(args: &TimingArgs, reader: &Reader) -> Result<Sampling> {
    let keys = reader.keys;
    let samples = reader.value(
        "samples",
        &keys.samples,
        whole_number(1, TimingArgs::MAX_SAMPLES),
    )?;
    let max_time = reader.value("max-time", &keys.max_time, values::seconds)?;
    Ok(Sampling {
        cache: (args.cache.or(reader.value("cache", &keys.cache, choice)?)).unwrap_or(Cache::Cold),
        samples: args.samples.or(samples.filter(|_| args.max_time.is_none())),
        max_time: (args.max_time.or(max_time)).unwrap_or(TimingArgs::DEFAULT_MAX_TIME),
        bytes: reader.value("bytes", &keys.bytes, values::size)?,
        operations: reader.value("ops", &keys.ops, values::non_negative)?,
    })
}
