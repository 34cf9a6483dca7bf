//! Wording that messages and reports share.

use std::borrow::Cow;

/// Escapes control characters other than the newline, so that names taken from a user's file
/// cannot drive the terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\n';
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// `1 byte`, `2 bytes`.
pub fn counted(count: impl TryInto<u8> + std::fmt::Display + Copy, noun: &str) -> String {
    let plural = if matches!(count.try_into(), Ok(1)) {
        ""
    } else {
        "s"
    };
    format!("{count} {noun}{plural}")
}

/// A size in the largest binary unit that it reaches, such as `48 KiB` or `79.2 GiB`.
pub fn binary_size(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = bytes.checked_ilog2().unwrap_or(0) / 10;
    let unit = 1u64 << (10 * power);
    let decimals = usize::from(!bytes.is_multiple_of(unit));
    format!(
        "{:.decimals$} {}",
        bytes as f64 / unit as f64,
        UNITS[power as usize]
    )
}

/// One word of a command line that a POSIX shell reads back unchanged.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:=@,+%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    }
}
