//! What a list of timed samples says.

use super::ratio::{FEWEST_ROUNDS, Margin, Ratio, Verdict};
use super::sorted::Sorted;
use crate::backends::Cache;
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub const FEWEST_SAMPLES: usize = 5;

/// The median has settled when its 95% confidence interval is this narrow, relatively or in
/// microseconds. NVIDIA's event clock ticks every 0.032 microseconds, so this is two ticks.
const SETTLED: Margin = Margin(0.005, 0.07);

/// Copies of one kernel can lie this far apart, since each has its own place in the GPU's memory.
const TIE: Margin = Margin(0.005, 0.1);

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
    pub against: Option<Box<Against>>,
    pub baseline: Option<Saved>,
}

/// The other side of `--against`, which was timed in turns with this one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Against {
    /// `None` after too few rounds.
    #[serde(flatten)]
    pub ratio: Option<Ratio>,
    pub rounds: usize,
    /// Whether the ratio had settled.
    pub stable: bool,
    pub timing: Timing,
}

/// The time that `--baseline` has for this launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saved {
    pub file: String,
    pub median_us: f64,
    /// A fraction.
    pub max_slowdown: f64,
    #[serde(flatten)]
    pub ratio: Ratio,
}

impl Timing {
    pub fn new(samples_us: Vec<f64>, sampling: &Sampling) -> Self {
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
            stable: samples_us.len() >= FEWEST_SAMPLES && has_settled(&sorted),
            bytes_per_second: sampling.bytes.and_then(|bytes| rate(bytes as f64)),
            operations_per_second: sampling.operations.and_then(rate),
            throttled_samples: 0,
            throttled_by: None,
            samples_us,
            against: None,
            baseline: None,
        }
    }

    /// Whether the two medians are too close to call one of them the faster.
    pub fn ties_with(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|timing| Sorted::new(&timing.samples_us).confidence());
        let margin = TIE.at(self.median_us.min(other.median_us));
        (self.median_us - other.median_us).abs() <= margin
            || (ours.start() <= theirs.end() && theirs.start() <= ours.end())
    }

    pub fn warnings(&self) -> Vec<String> {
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
        let undecided = self.against.as_ref().and_then(|against| match against.ratio {
            None => Some(format!("a ratio to the other side takes at least {FEWEST_ROUNDS} samples")),
            Some(ratio) => (!against.stable && ratio.verdict == Verdict::Tie).then(|| {
                let rounds = against.rounds;
                format!("the ratio had not settled after {rounds} rounds, so the tie may hide a difference")
            }),
        });
        unstable
            .into_iter()
            .chain(throttled)
            .chain(undecided)
            .collect()
    }
}

fn has_settled(sorted: &Sorted) -> bool {
    let (low, high) = sorted.confidence().into_inner();
    high - low <= SETTLED.at(sorted.quantile(0.5))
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
    fn medians_tie_within_the_margin_or_within_their_noise() {
        let ties = |a: &[f64], b: &[f64]| timing(a).ties_with(&timing(b));
        assert!(ties(&[200.0; 9], &[200.9; 9]) && !ties(&[200.0; 9], &[201.1; 9]));
        assert!(ties(&[2.0; 9], &[2.09; 9]) && !ties(&[2.0; 9], &[2.11; 9]));
        assert!(ties(&[100.0, 110.0, 120.0], &[115.0, 125.0, 135.0]));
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
