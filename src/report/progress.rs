//! A progress bar on standard error, when that is a terminal.

use std::io::{IsTerminal, Write, stderr};
use std::sync::atomic::{AtomicBool, Ordering};

static IS_DRAWN: AtomicBool = AtomicBool::new(false);

/// Returns to the start of the line and erases it.
const ERASE: &str = "\r\x1b[K";

pub fn draw(done: u64, total: u64, noun: &str) {
    const WIDEST_BAR: usize = 30;
    if !stderr().is_terminal() || std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
        return;
    }
    let count = format!("{done}/{total} {noun}");
    let columns = rustix::termios::tcgetwinsize(stderr())
        .ok()
        .map(|size| usize::from(size.ws_col))
        .filter(|&columns| columns > 0);
    // A line that wraps could not be erased.
    let width = columns
        .unwrap_or(80)
        .saturating_sub(count.len() + 4)
        .min(WIDEST_BAR);
    let filled = (width as f64 * done as f64 / total.max(1) as f64) as usize;
    IS_DRAWN.store(true, Ordering::Relaxed);
    // Progress is not worth failing over.
    let _ =
        stderr().write_all(format!("{ERASE}[{:width$}] {count}", "=".repeat(filled)).as_bytes());
}

pub fn clear() {
    if IS_DRAWN.swap(false, Ordering::Relaxed) {
        let _ = stderr().write_all(ERASE.as_bytes());
    }
}
