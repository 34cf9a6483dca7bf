//! The shim's locks, which a `fork` in another thread cannot leave taken.

use crate::system;
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;
use std::{process, thread};

/// Guards every [`Table`], so that `fork` has one lock to wait for.
static IS_LOCKED: AtomicBool = AtomicBool::new(false);
/// The process in which a launch is being recorded, or 0.
static RECORDING_IN: AtomicU32 = AtomicU32::new(0);

pub struct Table<T>(UnsafeCell<T>);

// SAFETY: the value is reached only under the lock.
unsafe impl<T: Send> Sync for Table<T> {}

impl<T> Table<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// `work` must be short, and may use neither a driver nor another table.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        lock();
        // SAFETY: the lock is held.
        let result = work(unsafe { &mut *self.0.get() });
        unlock();
        result
    }
}

extern "C" fn lock() {
    while IS_LOCKED.swap(true, Acquire) {
        thread::yield_now();
    }
}

extern "C" fn unlock() {
    IS_LOCKED.store(false, Release);
}

/// Called once, before the first table is used.
pub fn prepare_for_fork() {
    // SAFETY: the handlers stay loaded, and only take and release the lock.
    unsafe { system::pthread_atfork(lock, unlock, unlock) };
}

/// While one thread has this, the launches of all others wait, so that they change nothing that it reads.
pub struct Turn(());

impl Turn {
    pub fn take() -> Self {
        while RECORDING_IN.swap(process::id(), Acquire) == process::id() {
            Self::wait();
        }
        Self(())
    }

    /// Returns at once unless a thread has the turn.
    pub fn wait() {
        wait_while_own(&RECORDING_IN);
    }
}

/// Waits while `holder`, which is 0 or a process's number, names this process. A forked child finds its parent there.
pub fn wait_while_own(holder: &AtomicU32) {
    // Asking for the number is a system call, which a launch that is not held must not pay for.
    let is_own = |holder| holder != 0 && holder == process::id();
    while is_own(holder.load(Acquire)) {
        thread::sleep(Duration::from_micros(200));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        RECORDING_IN.store(0, Release);
    }
}
