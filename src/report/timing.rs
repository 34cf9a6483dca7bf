//! The text form of a timing.

use super::{Console, json_word};
use crate::launch::{Ratio, Timing, Verdict};

pub fn describe(timing: &Timing, console: &Console) -> Vec<String> {
    let mut lines = vec![format!(
        "median {}, spread {} (interquartile), {} to {}, {} samples, {} cache",
        duration(timing.median_us),
        duration(timing.spread_us),
        duration(timing.min_us),
        duration(timing.max_us),
        timing.samples,
        json_word(&timing.cache)
    )];
    lines.extend(rates(timing));
    if console.is_terminal() {
        lines.extend(histogram(timing, console.width().unwrap_or(80)));
    }
    if let Some(against) = &timing.against {
        let other = &against.timing;
        let (median, spread) = (duration(other.median_us), duration(other.spread_us));
        lines.push(format!("the other side: median {median}, spread {spread}"));
        lines.extend(against.ratio.map(|ratio| sentence(ratio, "the other side")));
    }
    if let Some(saved) = &timing.baseline {
        lines.push(format!(
            "the baseline: median {}",
            duration(saved.median_us)
        ));
        lines.push(sentence(saved.ratio, "the baseline"));
    }
    lines
}

fn sentence(ratio: Ratio, other: &str) -> String {
    let verdict = match ratio.verdict {
        Verdict::Faster => "faster than",
        Verdict::Slower => "slower than",
        Verdict::Tie => "a tie with",
    };
    format!(
        "{verdict} {other}: {:.3} times its time (95% confidence interval {:.3} to {:.3})",
        ratio.ratio, ratio.ratio_low, ratio.ratio_high
    )
}

/// For a table, such as `1.021, slower`.
pub fn ratio_cell(ratio: Ratio) -> String {
    format!("{:.3}, {}", ratio.ratio, json_word(&ratio.verdict))
}

pub fn duration(microseconds: f64) -> String {
    match microseconds {
        ..1e3 => format!("{microseconds:.2} us"),
        ..1e6 => format!("{:.3} ms", microseconds / 1e3),
        _ => format!("{:.3} s", microseconds / 1e6),
    }
}

/// In decimal units, as data sheets give them.
pub fn rates(timing: &Timing) -> Option<String> {
    let scaled = |rate: f64, unit: &str| {
        let power = (rate.max(1.0).log10() as usize / 3).min(5);
        format!(
            "{:.2} {}{unit}/s",
            rate / 1e3f64.powi(power as i32),
            ["", "k", "M", "G", "T", "P"][power]
        )
    };
    let rates = [
        (timing.bytes_per_second, "B"),
        (timing.operations_per_second, "op"),
    ];
    let rates: Vec<_> = rates
        .into_iter()
        .filter_map(|(rate, unit)| Some(scaled(rate?, unit)))
        .collect();
    (!rates.is_empty()).then(|| rates.join(", "))
}

/// Far outliers share the last bin, so that they do not squeeze the rest into the first.
fn histogram(timing: &Timing, columns: u16) -> Vec<String> {
    const BINS: usize = 6;
    const LABEL_COLUMNS: usize = 22;
    let top = timing.max_us.min(timing.median_us + 4.0 * timing.spread_us);
    let step = (top - timing.min_us) / BINS as f64;
    if step <= 0.0 {
        return Vec::new();
    }
    let mut counts = [0usize; BINS];
    for sample in &timing.samples_us {
        counts[(((sample - timing.min_us) / step) as usize).min(BINS - 1)] += 1;
    }
    let (tallest, width) = (
        counts.into_iter().max().unwrap_or(1),
        usize::from(columns).saturating_sub(LABEL_COLUMNS).min(40),
    );
    let line = |(bin, count): (usize, &usize)| {
        let from = duration(timing.min_us + bin as f64 * step);
        format!(
            "{from:>12} {count:>6} {}",
            "█".repeat((count * width).div_ceil(tallest))
        )
    };
    counts.iter().enumerate().map(line).collect()
}
