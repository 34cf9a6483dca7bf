//! Keeps a driver that hangs or crashes from taking the report with it.
//!
//! Listing devices runs on a thread that can be abandoned. Later calls must stay on their caller's
//! thread, so a hang or a crash in one of them ends the process, with a report. Trying each image in
//! a worker first would start the runtime twice for every launch. Crash reports are made beforehand:
//! after a crash the heap and its locks cannot be trusted.
#![allow(unsafe_code)]

use crate::error::{ErrorKind, Failure};
use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

/// Stands in [`DEATHS`] for a call of `exit`, which is no signal.
const EXIT: c_int = 0;

const DEATHS: [(c_int, &str); 7] = [
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGABRT, "SIGABRT"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGTRAP, "SIGTRAP"),
    (EXIT, "a call of exit"),
];

type Observer = Box<dyn FnMut(&'static str)>;

thread_local! {
    static OBSERVER: RefCell<Option<Observer>> = const { RefCell::new(None) };
}

/// Back ends call this before a driver call that could hang, with the call's name.
pub fn entering(call: &'static str) {
    OBSERVER.with_borrow_mut(|observer| {
        if let Some(observer) = observer {
            observer(call);
        }
    });
}

/// Tells `observer` whenever this thread goes on to a call of another name.
pub fn observe(mut observer: impl FnMut(&'static str) + 'static) {
    let mut last = "";
    OBSERVER.set(Some(Box::new(move |call| {
        if std::mem::replace(&mut last, call) != call {
            observer(call);
        }
    })));
}

/// How long a driver gets under this `--timeout`. A short one is meant for the kernel, and should not
/// cut off a slow driver: a cold start of eight GPUs takes seconds.
pub fn driver_limit(timeout: Option<Duration>) -> Duration {
    timeout.map_or(Duration::MAX, |limit| limit.max(Duration::from_secs(10)))
}

/// Why a thread or a worker gave no answer, with the driver call that it entered last.
pub enum NoAnswer {
    Hung {
        call: Option<String>,
        limit: Duration,
    },
    Crashed {
        call: Option<String>,
        how: String,
    },
}

/// Runs driver calls on a thread of their own, and gives up on them after `limit`. A stuck call
/// keeps its thread, so end the process after reporting it.
pub fn within<T: Send + 'static>(
    limit: Duration,
    calls: impl FnOnce() -> T + Send + 'static,
) -> Result<T, NoAnswer> {
    let (sender, answer) = mpsc::channel();
    let last_call = Arc::new(Mutex::new(None));
    let shared = last_call.clone();
    std::thread::spawn(move || {
        observe(move |call| *shared.lock().expect("no holder panics") = Some(call.to_owned()));
        // Sending fails only when the caller has stopped waiting.
        _ = sender.send(calls());
    });
    answer.recv_timeout(limit).map_err(|silence| {
        let (call, how) = (
            last_call.lock().expect("no holder panics").take(),
            "a panic".into(),
        );
        match silence {
            RecvTimeoutError::Timeout => NoAnswer::Hung { call, limit },
            RecvTimeoutError::Disconnected => NoAnswer::Crashed { call, how },
        }
    })
}

/// Ends the process without running the drivers' exit handlers, which take tens of milliseconds
/// and wait forever on a hung kernel. The operating system releases the devices.
pub fn leave(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// Replaces the process with a new one of the same command, whose address space is laid out anew. Returns if that
/// has been tried often enough, or fails.
pub fn start_again() {
    const RESTARTS: &str = "OFFLOAD_INTERNAL_RESTARTS";
    const MOST: u32 = 3;
    let restarts = std::env::var(RESTARTS).map_or(0, |count| count.parse().unwrap_or(MOST));
    let out = WATCHDOG.get().and_then(|it| it.out.try_clone().ok());
    let Some((program, out)) = std::env::current_exe()
        .ok()
        .zip(out)
        .filter(|_| restarts < MOST)
    else {
        return;
    };
    // This layout fills the address space from the bottom, away from where a program's memory usually lay. It also
    // differs from the last one where addresses are not randomised.
    // SAFETY: the calls only read and set flags of the process, which take effect in the next program.
    unsafe { libc::personality((libc::personality(0xffff_ffff) | libc::ADDR_COMPAT_LAYOUT) as _) };
    let mut words = std::env::args_os();
    _ = Command::new(program)
        .arg0(words.next().unwrap_or_default())
        .args(words)
        .env(RESTARTS, (restarts + 1).to_string())
        .stdout(out)
        .exec();
}

/// A finished report.
pub struct CrashReport {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub exit_code: i32,
}

pub struct Watchdog {
    /// Where [`CrashReport::stdout`] goes.
    pub out: File,
    /// Gets each SIGBUS first, and returns true if it has put the cause right. The watchdog's
    /// handler takes the place of the one for mapped files that are cut short.
    pub recover: fn(&libc::siginfo_t) -> bool,
    pub limit: Option<Duration>,
    pub compose: Box<dyn Fn(Failure) -> CrashReport + Send + Sync>,
}

/// The reports for one of [`DEATHS`].
struct Death {
    cause: c_int,
    while_loading: CrashReport,
    later: CrashReport,
}

static WATCHDOG: OnceLock<Watchdog> = OnceLock::new();
static PREPARED: OnceLock<Vec<Death>> = OnceLock::new();
static IS_LOADING: AtomicBool = AtomicBool::new(false);

impl Watchdog {
    /// Until this is called, [`limited`] and [`loading`] only run what they are given.
    pub fn install(self) {
        WATCHDOG.get_or_init(|| self);
    }

    /// Safe in a signal handler.
    fn end(&self, report: &CrashReport) -> ! {
        static IS_ENDING: AtomicBool = AtomicBool::new(false);

        // There is one report, however many threads die.
        while IS_ENDING.swap(true, SeqCst) {
            std::thread::sleep(Duration::from_secs(1));
        }
        // If a stream is broken, the exit code still tells. `io::stderr` would take a lock.
        let _ = rustix::io::write(rustix::stdio::stderr(), &report.stderr);
        let _ = (&self.out).write_all(&report.stdout);
        leave(report.exit_code)
    }

    fn prepare(&self) -> Vec<Death> {
        let report = |kind, message| (self.compose)(Failure { kind, message });
        let death = |(cause, name)| Death {
            cause,
            while_loading: report(
                ErrorKind::BadInput,
                format!(
                    "AMD's loader crashed on the code object, with {name}. The file is probably \
                     damaged: build or copy it again"
                ),
            ),
            later: report(
                ErrorKind::Driver,
                format!(
                    "the process crashed with {name} while it was using AMD's runtime. If the code \
                     object is sound, `offload doctor` examines the installation"
                ),
            ),
        };
        DEATHS.map(death).into()
    }
}

/// Runs driver calls that have no time limit of their own. `doing` reads like "opening hsa:0".
pub fn limited<T>(doing: &str, calls: impl FnOnce() -> T) -> T {
    let Some(watchdog) = WATCHDOG.get().filter(|own| own.limit.is_some()) else {
        return calls();
    };
    let limit = driver_limit(watchdog.limit);
    let message = format!(
        "the driver had not finished {doing} after {} s. Look for GPU errors in `dmesg`; if it is \
         only slow, raise --timeout",
        limit.as_secs_f64()
    );
    // The thread ends when this function returns and drops the sender.
    let (_running, ended) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            let kind = ErrorKind::Timeout;
            watchdog.end(&(watchdog.compose)(Failure { kind, message }));
        }
    });
    calls()
}

/// Runs calls that hand a code object to AMD's loader, which trusts it. A crash after they return
/// is reported too, because the loader may have overwritten memory that is used only later.
pub fn loading<T>(calls: impl FnOnce() -> T) -> T {
    let Some(watchdog) = WATCHDOG.get() else {
        return calls();
    };
    if PREPARED.get().is_none() {
        PREPARED.get_or_init(|| watchdog.prepare());
        catch_deaths();
    }
    IS_LOADING.store(true, SeqCst);
    let _loading = Loading;
    limited("loading the code object", calls)
}

struct Loading;

impl Drop for Loading {
    fn drop(&mut self) {
        IS_LOADING.store(false, SeqCst);
    }
}

fn catch_deaths() {
    const STACK_BYTES: usize = 64 << 10;

    // A handler needs a stack of its own when the loader has overflowed this thread's.
    let stack = libc::stack_t {
        ss_sp: vec![0u8; STACK_BYTES].leak().as_mut_ptr().cast(),
        ss_flags: 0,
        ss_size: STACK_BYTES,
    };
    // SAFETY: the stack is never freed, and all zeros is a valid `sigaction`. The handler has the
    // form that `SA_SIGINFO` asks for, and uses only atomics and calls that are safe in one.
    unsafe {
        libc::sigaltstack(&stack, std::ptr::null_mut());
        libc::atexit(on_exit);
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for (signal, _) in DEATHS.into_iter().filter(|&(cause, _)| cause != EXIT) {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

extern "C" fn on_signal(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    if signal != libc::SIGBUS || !WATCHDOG.get().is_some_and(|own| (own.recover)(info)) {
        on_death(signal);
    }
}

fn on_death(cause: c_int) {
    let mut deaths = PREPARED.get().into_iter().flatten();
    if let Some((watchdog, death)) = WATCHDOG.get().zip(deaths.find(|own| own.cause == cause)) {
        watchdog.end(if IS_LOADING.load(SeqCst) {
            &death.while_loading
        } else {
            &death.later
        });
    }
}

/// A panic of this program also ends in `exit`, and keeps its own status.
extern "C" fn on_exit() {
    if IS_LOADING.load(SeqCst) {
        on_death(EXIT);
    }
}
