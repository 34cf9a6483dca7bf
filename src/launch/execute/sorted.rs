//! Statistics of order, which assume nothing about how samples are distributed.

use std::ops::RangeInclusive;

/// At least one sample.
pub struct Sorted(Vec<f64>);

impl Sorted {
    pub fn new(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        Self(sorted)
    }

    /// Interpolated, as NumPy does by default.
    pub fn quantile(&self, fraction: f64) -> f64 {
        let rank = fraction.clamp(0.0, 1.0) * (self.0.len() - 1) as f64;
        let (below, above) = (self.0[rank.floor() as usize], self.0[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    }

    /// The mean of the middle half. It ignores outliers as the median does, but is finer than a tick of the clock.
    pub fn middle_mean(&self) -> f64 {
        let cut = (self.0.len() + 1) / 4;
        let middle = &self.0[cut..self.0.len() - cut];
        middle.iter().sum::<f64>() / middle.len() as f64
    }

    /// The median's 95% confidence interval. The count of samples below the true median is binomial,
    /// which bounds it between two of them.
    pub fn confidence(&self) -> RangeInclusive<f64> {
        let count = self.0.len() as f64;
        let cut = (count / 2.0 - 0.98 * count.sqrt() - 0.5).max(0.0) as usize;
        self.0[cut]..=self.0[self.0.len() - 1 - cut]
    }
}

#[cfg(test)]
#[test]
fn the_interval_has_the_ranks_of_the_sign_test() {
    // The largest k for which a binomial count of n fair coins is below k at most 2.5% of the time.
    for (count, rank) in [(6, 1), (9, 2), (20, 6), (100, 40)] {
        let sorted = Sorted::new(&Vec::from_iter((1..=count).map(f64::from)));
        assert_eq!(
            sorted.confidence(),
            f64::from(rank)..=f64::from(count + 1 - rank)
        );
    }
}
