//! Parsers for flag values that several commands take.

use std::time::Duration;

/// `256`, `0x100`, `48KiB`, `1MiB`.
pub fn size(text: &str) -> Result<u64, String> {
    let units = [("KiB", 10), ("MiB", 20), ("GiB", 30), ("B", 0)];
    let (digits, shift) = units
        .iter()
        .filter(|_| !text.starts_with("0x"))
        .find_map(|(unit, shift)| Some((text.strip_suffix(unit)?.trim_end(), *shift)))
        .unwrap_or((text, 0));
    let number = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    let too_large = || format!("`{text}` is too large: a size must be below 2^64 bytes");
    match number {
        Ok(number) => number.checked_mul(1 << shift).ok_or_else(too_large),
        Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => Err(too_large()),
        Err(_) => Err(format!(
            "`{text}` is not a size: give a whole number of bytes, 0 or more, such as 256 or 48KiB"
        )),
    }
}

/// `X`, `X,Y` or `X,Y,Z`; an axis left out is 1.
pub fn dimensions(text: &str) -> Result<[u32; 3], String> {
    let wrong = || {
        format!(
            "`{text}` is not X, X,Y or X,Y,Z with whole numbers from 1 to {}",
            u32::MAX
        )
    };
    let mut axes = [1; 3];
    for (index, part) in text.split(',').enumerate() {
        let length = part.trim().parse().ok().filter(|&length| length > 0);
        *axes.get_mut(index).ok_or_else(wrong)? = length.ok_or_else(wrong)?;
    }
    Ok(axes)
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
