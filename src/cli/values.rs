//! Parsers for flag values that several commands take.

use crate::launch::refuse_grouped_digits;
pub use crate::text::parse_size as size;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

/// `X`, `X,Y` or `X,Y,Z`; an axis left out is 1.
pub fn dimensions(text: &str) -> Result<[u32; 3], String> {
    let wrong = || {
        format!(
            "`{text}` is not X, X,Y or X,Y,Z with whole numbers from 1 to {}",
            u32::MAX
        )
    };
    refuse_grouped_digits(text)?;
    let mut axes = [1; 3];
    for (index, part) in text.split(',').enumerate() {
        let length = part.trim().parse().ok().filter(|&length| length > 0);
        *axes.get_mut(index).ok_or_else(wrong)? = length.ok_or_else(wrong)?;
    }
    Ok(axes)
}

pub fn whole_number<T: FromStr + PartialOrd + Display + Clone>(
    least: T,
    most: T,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        let number = text
            .parse()
            .ok()
            .filter(|number| (&least..=&most).contains(&number));
        number.ok_or_else(|| format!("`{text}` is not a whole number from {least} to {most}"))
    }
}

/// Seconds, whole or not, up to a year.
pub fn seconds(text: &str) -> Result<Duration, String> {
    const YEAR: f64 = 365.0 * 86_400.0;
    text.parse()
        .ok()
        .filter(|seconds| (0.0..=YEAR).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or_else(|| format!("`{text}` is not a number of seconds from 0 to {YEAR}"))
}

/// A finite number that is 0 or more, such as `1e-5`.
pub fn non_negative(text: &str) -> Result<f64, String> {
    (text.parse().ok())
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or_else(|| format!("`{text}` is not a finite number from 0 up"))
}
