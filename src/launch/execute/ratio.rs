//! How one time stands to another: the other side's of `--against`, or a saved one.

use super::sorted::Sorted;
use serde::{Deserialize, Serialize};

/// With fewer, no interval holds the median 19 times in 20.
pub const FEWEST_ROUNDS: usize = 6;

/// Enough for a drift of the clocks to have shown, and for each side to have used each of the timer's streams.
const SETTLING_ROUNDS: usize = 32;

/// A difference that is this fraction of a time, or this many microseconds if that is more.
#[derive(Clone, Copy)]
pub struct Margin(pub f64, pub f64);

impl Margin {
    pub fn at(self, microseconds: f64) -> f64 {
        (self.0 * microseconds).max(self.1)
    }
}

/// A ratio has settled when the samples put it in an interval this wide.
const SETTLED: Margin = Margin(0.004, 0.03);

/// No number of samples removes these. Each build's code has a place of its own in the GPU's memory, and in
/// another process the buffers have too.
const BETWEEN_BUILDS: Margin = Margin(0.005, 0.05);
const BETWEEN_PROCESSES: Margin = Margin(0.012, 0.15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Faster,
    Slower,
    Tie,
}

/// This side's time over the other's, with its 95% confidence interval.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ratio {
    pub ratio: f64,
    pub ratio_low: f64,
    pub ratio_high: f64,
    /// A tie when the interval holds 1.
    pub verdict: Verdict,
}

impl Ratio {
    fn new(ratio: f64, low: f64, high: f64) -> Self {
        let verdict = match (low > 1.0, high < 1.0) {
            (true, _) => Verdict::Slower,
            (_, true) => Verdict::Faster,
            _ => Verdict::Tie,
        };
        Self {
            ratio,
            ratio_low: low.max(0.0),
            ratio_high: high,
            verdict,
        }
    }

    /// Of medians from two processes, each with its samples.
    pub fn between_processes(now: (f64, &[f64]), then: (f64, &[f64])) -> Self {
        // How far below and above the median its interval ends, in logarithms, since times skew upwards.
        let [[now_below, now_above], [then_below, then_above]] = [now.1, then.1].map(|samples| {
            let sorted = Sorted::new(samples);
            let (median, (low, high)) = (sorted.quantile(0.5), sorted.confidence().into_inner());
            [over(median, low).ln(), over(high, median).ln()]
        });
        let (ratio, margin) = (
            over(now.0, then.0),
            over(BETWEEN_PROCESSES.at(then.0), then.0),
        );
        let low = ratio / now_below.hypot(then_above).exp();
        let high = ratio * now_above.hypot(then_below).exp();
        Self::new(ratio, low.min(ratio - margin), high.max(ratio + margin))
    }
}

/// A device's clock can give 0 for a kernel that does nothing.
fn over(microseconds: f64, other: f64) -> f64 {
    const NANOSECOND: f64 = 1e-3;
    microseconds.max(NANOSECOND) / other.max(NANOSECOND)
}

/// The ratio of each round, in which the two sides took a turn each. Those turns lie within milliseconds of
/// each other, so a drift of the clocks cancels.
#[derive(Default)]
pub struct Rounds(Vec<f64>);

impl Rounds {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, ours: &[f64], theirs: &[f64]) {
        let [ours, theirs] = [ours, theirs].map(|turn| Sorted::new(turn).middle_mean());
        self.0.push(over(ours, theirs));
    }

    /// `theirs` is the other side's median, here and below.
    pub fn have_settled(&self, theirs: f64) -> bool {
        self.count() >= SETTLING_ROUNDS && {
            let (low, high) = Sorted::new(&self.0).confidence().into_inner();
            high - low <= over(SETTLED.at(theirs), theirs) * high.max(1.0)
        }
    }

    pub fn ratio(&self, theirs: f64) -> Option<Ratio> {
        (self.count() >= FEWEST_ROUNDS).then(|| {
            let ratios = Sorted::new(&self.0);
            let (low, high) = ratios.confidence().into_inner();
            let margin = over(BETWEEN_BUILDS.at(theirs), theirs);
            Ratio::new(ratios.quantile(0.5), low - margin, high + margin)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rounds on a GPU that slows by a third as they go, with an outlier in each turn.
    fn verdict(ours: f64, theirs: f64, rounds: u32) -> Option<Verdict> {
        let mut all = Rounds::default();
        for round in 0..rounds {
            let drift = 1.0 + f64::from(round) / f64::from(3 * rounds);
            let turn = |time: f64| [time * drift, time * drift, time * drift, 1e4];
            all.add(&turn(ours), &turn(theirs));
        }
        all.ratio(theirs).map(|ratio| ratio.verdict)
    }

    #[test]
    fn two_percent_shows_through_drift_and_outliers() {
        assert_eq!(verdict(102.0, 100.0, 6), Some(Verdict::Slower));
        assert_eq!(verdict(5.0, 5.1, 40), Some(Verdict::Faster));
        assert_eq!(verdict(100.2, 100.0, 40), Some(Verdict::Tie));
        assert_eq!(verdict(2.03, 2.0, 40), Some(Verdict::Tie));
        assert_eq!(verdict(0.0, 0.0, 40), Some(Verdict::Tie));
        assert_eq!(verdict(200.0, 100.0, 5), None);
    }
}
