//! Starts the program with the shim in it, passes signals on to it, and ends as it did.

use super::protocol::SOCKET_VARIABLE;
use super::sigpipe;
use crate::signals::not_ignored;
use crate::watchdog::leave;
use anyhow::{Context, Result};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use serde::Serialize;
use signal_hook::consts::*;
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithRawSiginfo};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{env, io};

/// How the program ended. Exactly one is set.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ending {
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

impl Ending {
    /// True if somebody stopped the program, or the command that a shell ran as the program.
    pub fn is_interruption(self) -> bool {
        let signal = self.signal.or(self.exit_code.map(|code| code - 128));
        matches!(signal, Some(SIGHUP | SIGINT | SIGQUIT | SIGKILL | SIGTERM))
    }

    /// Returns only if the program succeeded.
    pub fn pass_on_failure(self) {
        if let Some(signal) = self.signal {
            // A core file of this process could take the place of the program's.
            let nothing = Rlimit {
                current: Some(0),
                maximum: Some(0),
            };
            _ = setrlimit(Resource::Core, nothing);
            _ = signal_hook::low_level::emulate_default_handler(signal);
            leave(128 + signal);
        }
        if let Some(code @ 1..) = self.exit_code {
            leave(code);
        }
    }
}

/// While this lives no catchable signal ends the process, so a recording is always finished or removed.
pub struct Supervisor(SignalsInfo<WithRawSiginfo>);

impl Supervisor {
    pub fn new() -> Result<Self> {
        let heeded = not_ignored(&[
            SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXFSZ,
        ]);
        let signals = SignalsInfo::new(heeded.into_iter().chain([SIGCHLD]));
        Ok(Self(signals.context("cannot catch signals")?))
    }

    pub fn run_program(
        &mut self,
        words: &[OsString],
        output: File,
        shim: &Path,
        socket: &str,
    ) -> Result<Ending> {
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .stdout(output)
            .env(SOCKET_VARIABLE, socket);
        sigpipe::pass_on(&mut command);
        // A library that the user preloads stays first, and finds the shim in place of the driver.
        append(&mut command, "LD_PRELOAD", ":", shim);
        // ROCr calls into the tools that are named here. With a profiler registered it does so only on request.
        append(&mut command, "HSA_TOOLS_LIB", " ", shim);
        command.env("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "1");
        // AddressSanitizer refuses to start behind any preloaded library.
        append(
            &mut command,
            "ASAN_OPTIONS",
            ":",
            "verify_asan_link_order=0",
        );
        let status =
            (self.run(command)).with_context(|| format!("cannot start {}", words[0].display()))?;
        Ok(Ending {
            exit_code: status.code(),
            signal: status.signal(),
        })
    }

    pub fn run(&mut self, mut command: Command) -> io::Result<ExitStatus> {
        let mut child = command.spawn()?;
        drop(command);
        loop {
            for caught in self.0.wait() {
                let is_passed_on = match caught.si_signo {
                    // With SIGXFSZ caught, a write past `ulimit -f` fails as one to a full disk does.
                    SIGCHLD | SIGXFSZ => false,
                    // The terminal sends these to the child as well.
                    SIGINT | SIGQUIT => caught.si_code != libc::SI_KERNEL,
                    _ => true,
                };
                if let Some(signal) =
                    Signal::from_named_raw(caught.si_signo).filter(|_| is_passed_on)
                {
                    _ = kill_process(Pid::from_child(&child), signal);
                }
            }
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
        }
    }
}

fn append(command: &mut Command, variable: &str, separator: &str, item: impl AsRef<OsStr>) {
    let earlier = env::var_os(variable).filter(|value| !value.is_empty());
    let items = Vec::from_iter(earlier.into_iter().chain([item.as_ref().into()]));
    command.env(variable, items.join(OsStr::new(separator)));
}
