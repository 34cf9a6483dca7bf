//! The signals that end the process, and what must happen first.
//!
//! A thread waits for them, since the one that works may be blocked on a pipe or in a driver. It is started
//! only when something needs it.

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU, SIGXFSZ};
use signal_hook::iterator::Signals;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{fs, io, thread};

static CLEAN_UP: OnceLock<fn()> = OnceLock::new();
/// Whether the next SIGINT only sets [`IS_INTERRUPTED`].
static IS_CATCHING: AtomicBool = AtomicBool::new(false);
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From here on, a signal that ends the process first calls `clean_up`. A process has one such function.
pub fn clean_up_with(clean_up: fn()) -> io::Result<()> {
    CLEAN_UP.get_or_init(|| clean_up);
    watch()
}

/// Does `work`, during which the first Ctrl-C only sets the flag that it is given, and a second ends the
/// process. Also says whether the first came.
pub fn interruptible<T>(work: impl FnOnce(&'static AtomicBool) -> T) -> io::Result<(T, bool)> {
    watch()?;
    IS_CATCHING.store(true, SeqCst);
    let result = work(&IS_INTERRUPTED);
    Ok((result, !IS_CATCHING.swap(false, SeqCst)))
}

fn watch() -> io::Result<()> {
    static IS_WATCHING: Mutex<bool> = Mutex::new(false);
    let mut is_watching = IS_WATCHING.lock().unwrap_or_else(PoisonError::into_inner);
    if *is_watching {
        return Ok(());
    }
    let fatal = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU, SIGXFSZ];
    let mut signals = Signals::new(not_ignored(&fatal))?;
    thread::Builder::new().spawn(move || signals.forever().for_each(receive))?;
    *is_watching = true;
    Ok(())
}

fn receive(signal: i32) {
    match signal {
        // With this one caught, a write past `ulimit -f` fails as one to a full disk does.
        SIGXFSZ => {}
        SIGINT if IS_CATCHING.swap(false, SeqCst) => IS_INTERRUPTED.store(true, SeqCst),
        _ => {
            CLEAN_UP.get().inspect(|clean_up| clean_up());
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    }
}

/// A signal that is ignored, as `nohup` has SIGHUP, must stay so.
pub fn not_ignored(signals: &[i32]) -> Vec<i32> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    let is_heeded = |signal: &i32| mask.unwrap_or(0) >> (signal - 1) & 1 == 0;
    signals.iter().copied().filter(is_heeded).collect()
}
