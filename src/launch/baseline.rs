//! `bench --baseline`: holds timings to those that an earlier `bench --json` gave.

use super::execute::ratio::Ratio;
use super::execute::statistics::{FEWEST_SAMPLES, Saved};
use super::outcome::Outcome;
use super::sweep::{Point, SweepOutcome};
use crate::backends::Cache;
use crate::data::{ElementType, shape_text};
use crate::error::ErrorKind;
use crate::text::{binary_size, some_of};
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::Path;

/// Room for the samples of a sweep of some thousand points.
const LARGEST_FILE: u64 = 256 << 20;

/// A sweep's values by name, whatever the order of its flags. Empty without a sweep.
type Values = BTreeMap<String, String>;

pub struct Baseline {
    file: String,
    runs: HashMap<Values, OldRun>,
    /// A fraction.
    max_slowdown: f64,
}

/// The keys that matter here, each of which a later release keeps.
#[derive(Deserialize)]
struct OldRun {
    #[serde(default)]
    point: Values,
    rows: Option<Vec<OldRun>>,
    demangled: Option<String>,
    device_name: Option<String>,
    emulated: Option<bool>,
    #[serde(default)]
    buffers: Vec<OldBuffer>,
    /// Empty in a report from before there could be several.
    #[serde(default)]
    launches: Vec<OldLaunch>,
    timing: Option<OldTiming>,
}

#[derive(Deserialize)]
struct OldLaunch {
    demangled: String,
}

#[derive(Deserialize)]
struct OldBuffer {
    #[serde(rename = "type")]
    element: ElementType,
    shape: Vec<u64>,
}

#[derive(Deserialize)]
struct OldTiming {
    cache: Cache,
    median_us: f64,
    samples_us: Vec<f64>,
}

impl Baseline {
    /// Refuses, before anything is launched, a file that has nothing for these points.
    pub fn read(path: &Path, max_slowdown: f64, points: &[Point]) -> Result<Self> {
        let file = path.display().to_string();
        let read = || {
            let baseline = Self {
                file: file.clone(),
                runs: runs_in(path)?,
                max_slowdown,
            };
            baseline.check_covers(points).map(|()| baseline)
        };
        read().with_context(|| format!("--baseline {file}"))
    }

    fn check_covers(&self, points: &[Point]) -> Result<()> {
        ensure!(
            self.runs.values().all(|run| run.emulated != Some(true)),
            "it is of the emulator, whose time says nothing about a GPU"
        );
        let timings = Vec::from_iter(self.runs.values().flat_map(|run| &run.timing));
        ensure!(
            !timings.is_empty(),
            "it has no timing; save the output of an `offload bench --json` that passed"
        );
        for timing in timings {
            let is_time = |time: &f64| (0.0..1e12).contains(time);
            ensure!(
                timing.median_us > 0.0
                    && timing
                        .samples_us
                        .iter()
                        .chain([&timing.median_us])
                        .all(is_time),
                "it has a median of 0, or a number that is no time"
            );
            ensure!(
                timing.samples_us.len() >= FEWEST_SAMPLES,
                "it has fewer than {FEWEST_SAMPLES} samples, which do not show its noise; make it without --samples"
            );
        }
        match points.iter().find(|point| self.run_at(point).is_none()) {
            Some(Point(values)) if values.is_empty() => {
                bail!("it is of a sweep; give the same --sweep")
            }
            Some(point) => bail!(
                "it has no point {}; make it with the same --sweep",
                point.label()
            ),
            None => Ok(()),
        }
    }

    fn run_at(&self, point: &Point) -> Option<&OldRun> {
        self.runs.get(&Values::from_iter(point.0.clone()))
    }

    /// Adds the comparison to a timed outcome, and fails one that is too slow or cannot be compared.
    pub fn judge(&self, point: &Point, outcome: &mut Outcome) {
        let old = self.run_at(point).expect("reading checked every point");
        if let Err(error) = self.compare(old, outcome) {
            outcome.fail(&error);
        }
    }

    pub fn judge_sweep(&self, mut sweep: SweepOutcome) -> SweepOutcome {
        for row in &mut sweep.rows {
            self.judge(&row.point, &mut row.outcome);
        }
        match sweep.signal {
            Some(_) => sweep,
            // A point that has slowed down may still be the fastest.
            None => SweepOutcome {
                best: sweep.best,
                tied: sweep.tied,
                ..SweepOutcome::new(sweep.rows)
            },
        }
    }

    fn compare(&self, old: &OldRun, outcome: &mut Outcome) -> Result<()> {
        let file = &self.file;
        if let Some(failure) = &outcome.error {
            // A sweep passes over a point that does not fit, which must not hide that it once did.
            let was_timed = failure.kind == ErrorKind::Refused && old.timing.is_some();
            ensure!(!was_timed, "{}; it was timed in {file}", failure.message);
            return Ok(());
        }
        let incomparable = |why: String| anyhow!("--baseline {file} cannot be compared: {why}");
        let then = (old.timing.as_ref())
            .ok_or_else(|| incomparable("it did not time this point".into()))?;
        old.check_same(outcome).map_err(incomparable)?;
        let Some(timing) = &mut outcome.timing else {
            return Ok(());
        };
        if timing.cache != then.cache {
            let old = format!("{:?}", then.cache).to_lowercase();
            return Err(incomparable(format!(
                "it was timed with a {old} cache; give --cache {old}"
            )));
        }
        if timing.samples < FEWEST_SAMPLES {
            return Err(incomparable(format!(
                "the noise shows only in {FEWEST_SAMPLES} samples or more"
            )));
        }
        let now = timing.median_us;
        let ratio = Ratio::between_processes(
            (now, &timing.samples_us),
            (then.median_us, &then.samples_us),
        );
        let (slowdown, limit) = (100.0 * (ratio.ratio - 1.0), 100.0 * self.max_slowdown);
        let is_beyond_noise = ratio.ratio_low > 1.0;
        timing.baseline = Some(Saved {
            file: file.clone(),
            median_us: then.median_us,
            max_slowdown: self.max_slowdown,
            ratio,
        });
        if slowdown <= limit {
            return Ok(());
        }
        let message = format!(
            "{slowdown:.1}% slower than {file}, {now:.2} us against {:.2}, and --max-slowdown is {limit:.1}%",
            then.median_us
        );
        if is_beyond_noise {
            return Err(ErrorKind::CheckFailed.error(message));
        }
        outcome
            .warnings
            .push(format!("{message}, but that is within the noise"));
        Ok(())
    }
}

impl OldRun {
    /// The file, the geometry and the processor that was compiled for may differ: those are what gets tuned.
    fn check_same(&self, now: &Outcome) -> Result<(), String> {
        let text = |name: &Option<String>| name.clone().unwrap_or_default();
        let mut old = Vec::from_iter(self.launches.iter().map(|it| &it.demangled));
        if old.is_empty() {
            old.extend(&self.demangled);
        }
        let new = Vec::from_iter(now.launches.iter().map(|it| &it.demangled));
        if old != new {
            let [old, new] = [old, new].map(|kernels| some_of(&kernels, ", "));
            return Err(format!(
                "it is of another kernel: {old}, where this is {new}"
            ));
        }
        if self.device_name != now.device_name {
            let [old, new] = [&self.device_name, &now.device_name].map(text);
            return Err(format!(
                "it was timed on {old}, and this is {new}; keep a baseline for each kind of GPU"
            ));
        }
        let old = Vec::from_iter(
            self.buffers
                .iter()
                .map(|it| shape_text(&it.shape, it.element)),
        );
        let new = Vec::from_iter(
            now.buffers
                .iter()
                .map(|it| shape_text(&it.shape, it.element)),
        );
        if old != new {
            let [old, new] = [old, new].map(|shapes| some_of(&shapes, " "));
            return Err(format!("its buffers were `{old}`, and these are `{new}`"));
        }
        Ok(())
    }
}

fn runs_in(path: &Path) -> Result<HashMap<Values, OldRun>> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path)?;
    file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= LARGEST_FILE,
        "it is larger than the limit of {}",
        binary_size(LARGEST_FILE)
    );
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    ensure!(
        !text.trim().is_empty(),
        "it is empty, as when `>` has just written over it; send the new report to another file"
    );
    let mut whole: OldRun =
        serde_json::from_str(&text).context("it is not the output of `offload bench --json`")?;
    let runs = whole.rows.take().unwrap_or_else(|| vec![whole]);
    Ok(runs
        .into_iter()
        .map(|run| (run.point.clone(), run))
        .collect())
}
