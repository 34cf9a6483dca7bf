//! Times a kernel again and again on the same inputs, until the median has settled.

use super::blob::SupportContents;
use super::execute::Staged;
use super::transfer;
use super::workbench::{Prepared, Workbench};
use crate::backends::{Cache, Region};
use crate::finding::{Completion, Ending};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// Long enough for an idle GPU to reach its working clocks. Later points of a sweep find it there.
const FIRST_WARM_UP: Duration = Duration::from_millis(50);
const LATER_WARM_UP: Duration = Duration::from_millis(1);

/// Asking the driver takes milliseconds, and clocks change more slowly than this.
const THROTTLE_INTERVAL: Duration = Duration::from_millis(50);

/// Stability is looked at after each batch.
const BATCH: usize = 64;
const FEWEST_SAMPLES: usize = 5;

/// The median has settled when its 95% confidence interval is this narrow, relatively or in
/// microseconds. NVIDIA's event clock ticks every 0.032 microseconds, so this is two ticks.
const SETTLED_FRACTION: f64 = 0.005;
const SETTLED_MICROSECONDS: f64 = 0.07;

#[derive(Clone, Debug)]
pub struct Sampling {
    pub cache: Cache,
    /// Exactly this many, instead of sampling until stable.
    pub samples: Option<u32>,
    pub max_time: Duration,
    /// The work of one launch, for the rates.
    pub bytes: Option<u64>,
    pub operations: Option<f64>,
}

/// Times are microseconds on the device's clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub cache: Cache,
    pub median_us: f64,
    /// The interquartile range.
    pub spread_us: f64,
    pub min_us: f64,
    pub max_us: f64,
    pub samples: usize,
    pub stable: bool,
    pub bytes_per_second: Option<f64>,
    pub operations_per_second: Option<f64>,
    /// Samples shortly after which the GPU reported throttling. None is discarded.
    pub throttled_samples: usize,
    pub throttled_by: Option<String>,
    /// In the order taken.
    pub samples_us: Vec<f64>,
}

impl Timing {
    fn new(samples_us: Vec<f64>, sampling: &Sampling) -> Self {
        let sorted = Sorted::new(&samples_us);
        let median_us = sorted.quantile(0.5);
        let rate = |work: f64| Some(work / median_us * 1e6).filter(|rate| rate.is_finite());
        Self {
            cache: sampling.cache,
            median_us,
            spread_us: sorted.quantile(0.75) - sorted.quantile(0.25),
            min_us: sorted.quantile(0.0),
            max_us: sorted.quantile(1.0),
            samples: samples_us.len(),
            stable: sorted.has_settled(),
            bytes_per_second: sampling.bytes.and_then(|bytes| rate(bytes as f64)),
            operations_per_second: sampling.operations.and_then(rate),
            throttled_samples: 0,
            throttled_by: None,
            samples_us,
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let unstable = (!self.stable).then(|| {
            format!(
                "the median had not settled after {} samples; raise --max-time or --samples",
                self.samples
            )
        });
        let throttled = (self.throttled_by.as_ref()).map(|cause| {
            format!(
                "{} of {} samples were taken while {cause} held the clocks down",
                self.throttled_samples, self.samples
            )
        });
        unstable.into_iter().chain(throttled).collect()
    }
}

struct Sorted(Vec<f64>);

impl Sorted {
    fn new(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        Self(sorted)
    }

    /// Interpolated, as NumPy does by default.
    fn quantile(&self, fraction: f64) -> f64 {
        let rank = fraction.clamp(0.0, 1.0) * (self.0.len() - 1) as f64;
        let (below, above) = (self.0[rank.floor() as usize], self.0[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    }

    /// The count of samples below the true median is binomial, which bounds the median between two
    /// of them whatever their distribution.
    fn has_settled(&self) -> bool {
        let reach = 0.98 / (self.0.len() as f64).sqrt();
        let width = self.quantile(0.5 + reach) - self.quantile(0.5 - reach);
        self.0.len() >= FEWEST_SAMPLES
            && width <= (SETTLED_FRACTION * self.quantile(0.5)).max(SETTLED_MICROSECONDS)
    }
}

/// `changed` says which buffers the kernel wrote when it was checked.
pub(super) fn measure(
    workbench: &mut Workbench,
    prepared: &Prepared,
    changed: &[bool],
    sampling: &Sampling,
) -> Result<(Completion, Option<Timing>)> {
    let warm_up = if std::mem::replace(&mut workbench.has_timed, true) {
        LATER_WARM_UP
    } else {
        FIRST_WARM_UP
    };
    let variables = workbench.variables(prepared);
    let mut timing = None;
    let completion = workbench.stage(prepared, |staged| {
        let mut sampler = Sampler {
            staged,
            cache: sampling.cache,
            backups: Vec::new(),
            last: Completion::new(Ending::Finished),
        };
        if sampler.back_up(changed, variables)? {
            timing = sampler.sample_all(warm_up, sampling)?;
        }
        Ok(sampler.last)
    })?;
    Ok((completion, timing))
}

struct Sampler<'a, 'b> {
    staged: &'a mut Staged<'b>,
    cache: Cache,
    /// A copy on the device of each region that the kernel changes, with that region's address.
    backups: Vec<(Region, u64)>,
    last: Completion,
}

impl Sampler<'_, '_> {
    const BACKUP: &'static str = "a copy to restore the inputs from";

    /// Launches once, to learn which variables and runtime structures the kernel changes too.
    fn back_up(&mut self, changed: &[bool], mut others: Vec<Region>) -> Result<bool> {
        let staged = &mut *self.staged;
        for (region, _) in staged
            .buffers
            .clone()
            .into_iter()
            .zip(changed)
            .filter(|(_, changed)| **changed)
        {
            let copy = staged.allocate(region.bytes, Self::BACKUP)?;
            staged.device.copy(region, copy.address)?;
            self.backups.push((copy, region.address));
        }
        let supports = staged.supports.iter().zip(&staged.plan.supports.0);
        others.extend(
            supports
                .filter(|(_, support)| !matches!(support.contents, SupportContents::Unspecified))
                .map(|(region, _)| region),
        );
        let before: Vec<_> = others
            .iter()
            .map(|&region| transfer::read_all(staged.device, region))
            .collect::<Result<_>>()?;
        self.last = staged.launch(|device, launch| device.launch(launch))?;
        if self.last.ending != Ending::Finished {
            return Ok(false);
        }
        for (region, before) in others.into_iter().zip(before) {
            if transfer::read_all(staged.device, region)? != before {
                let copy = staged.allocate(region.bytes, Self::BACKUP)?;
                transfer::write_all(staged.device, copy, &before)?;
                self.backups.push((copy, region.address));
            }
        }
        Ok(true)
    }

    /// Microseconds, or `None` if the kernel did not finish.
    fn sample(&mut self) -> Result<Option<f64>> {
        for &(copy, address) in &self.backups {
            self.staged.device.copy(copy, address)?;
        }
        let mut elapsed = None;
        self.last = self.staged.launch(|device, launch| {
            let (completion, time) = device.time(launch, self.cache)?;
            elapsed = time;
            Ok(completion)
        })?;
        Ok(elapsed.map(|time| time.as_nanos() as f64 / 1e3))
    }

    fn sample_all(&mut self, warm_up: Duration, sampling: &Sampling) -> Result<Option<Timing>> {
        // The first timed launch also sets the timer up, so the warm-up counts from its end.
        let mut warm_at = None;
        while warm_at.is_none_or(|warm_at| Instant::now() < warm_at) {
            if self.sample()?.is_none() {
                return Ok(None);
            }
            warm_at.get_or_insert(Instant::now() + warm_up);
        }
        let (mut samples, start) = (Vec::new(), Instant::now());
        let (mut asked_at, mut asked_after) = (start, 0);
        let (mut throttled_samples, mut throttled_by) = (0, None);
        loop {
            let Some(sample) = self.sample()? else {
                return Ok(None);
            };
            samples.push(sample);
            let count = samples.len();
            let ends_batch = count.is_multiple_of(BATCH);
            let is_done = match sampling.samples {
                Some(wanted) => count == wanted as usize,
                None => {
                    (ends_batch && Sorted::new(&samples).has_settled())
                        || (count >= FEWEST_SAMPLES && start.elapsed() >= sampling.max_time)
                }
            };
            if is_done || asked_at.elapsed() >= THROTTLE_INTERVAL {
                if let Some(cause) = self.staged.device.throttling() {
                    throttled_samples += count - asked_after;
                    throttled_by = Some(cause);
                }
                (asked_at, asked_after) = (Instant::now(), count);
            }
            if is_done {
                return Ok(Some(Timing {
                    throttled_samples,
                    throttled_by,
                    ..Timing::new(samples, sampling)
                }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(samples: &[f64]) -> Timing {
        let sampling = Sampling {
            cache: Cache::Cold,
            samples: None,
            max_time: Duration::ZERO,
            bytes: Some(9000),
            operations: None,
        };
        Timing::new(samples.to_vec(), &sampling)
    }

    #[test]
    fn statistics_are_numpys() {
        // numpy.percentile([7, 1, 4, 10, 2, 5], [25, 50, 75]) is [2.5, 4.5, 6.5].
        let timing = timing(&[7.0, 1.0, 4.0, 10.0, 2.0, 5.0]);
        assert_eq!(
            (
                timing.median_us,
                timing.spread_us,
                timing.min_us,
                timing.max_us
            ),
            (4.5, 4.0, 1.0, 10.0)
        );
        assert_eq!(timing.bytes_per_second, Some(2e9));
        assert!(!timing.stable);
    }

    #[test]
    fn outliers_do_not_unsettle_the_median() {
        assert!(timing(&[[100.0; 45].as_slice(), &[900.0; 5]].concat()).stable);
    }

    #[test]
    fn throttled_samples_are_kept_and_warned_of() {
        let timing = Timing {
            throttled_samples: 5,
            throttled_by: Some("the power cap".into()),
            ..timing(&[3.0; 5])
        };
        assert_eq!(
            timing.warnings(),
            ["5 of 5 samples were taken while the power cap held the clocks down"]
        );
    }
}
