//! Wording that messages and reports share.

use std::borrow::Cow;

/// Escapes control characters other than the newline, and those that change the direction of writing, so that
/// names taken from a user's file cannot drive the terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control() && c != '\n'
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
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

/// `256`, `0x100`, `48KiB`, `1MiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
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

/// `4` or `4,2`: the axes that matter, as `--grid` and `--block` take them.
pub fn axes(lengths: [u32; 3]) -> String {
    match lengths {
        [x, 1, 1] => format!("{x}"),
        [x, y, 1] => format!("{x},{y}"),
        [x, y, z] => format!("{x},{y},{z}"),
    }
}

/// The first few of some names, and how many more there are.
pub fn some_of(names: &[impl ToString], separator: &str) -> String {
    first_of(20, names, separator)
}

pub fn first_of(most: usize, items: &[impl ToString], separator: &str) -> String {
    let rest = (items.len() > most).then(|| format!("and {} more", items.len() - most));
    let shown = items.iter().take(most).map(ToString::to_string);
    Vec::from_iter(shown.chain(rest)).join(separator)
}

/// One word of a command line that a POSIX shell reads back unchanged.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:=@,+%".contains(c);
    // A library has megabytes of symbols, and this test of them compiles to vector code.
    let is_symbol = (word.bytes()).fold(true, |all, byte| {
        all & (byte.is_ascii_alphanumeric() | (byte == b'_'))
    });
    if !word.is_empty() && (is_symbol || word.chars().all(is_plain)) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    }
}

/// As [`printable`], with newlines escaped too.
pub fn on_one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

/// Whether it can be the name of a buffer or of a sweep.
pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}
