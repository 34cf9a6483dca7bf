//! Hands an ignored SIGPIPE on to the program. Rust ignores it ahead of `main`, and resets it in every child.

#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{mem, ptr};

static WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// The loader calls it, ahead of Rust's runtime.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = note_inherited;

extern "C" fn note_inherited() {
    // SAFETY: zeros are a valid action, and the call only fills it in.
    let handler = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
        action.sa_sigaction
    };
    WAS_IGNORED.store(handler == libc::SIG_IGN, Relaxed);
}

pub fn pass_on(command: &mut Command) {
    if WAS_IGNORED.load(Relaxed) {
        // SAFETY: `signal` may be called between `fork` and `exec`.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                Ok(())
            })
        };
    }
}
