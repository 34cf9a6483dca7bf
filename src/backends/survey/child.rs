//! Puts each question to a driver in a process of its own.
//!
//! A driver can crash its caller, or hold it in a sleep that no signal ends. A child in that state
//! costs only its own answer: it shares no stream with this process, and nobody waits for its end.
//!
//! A child is this program again, with the same arguments and its question in a variable. So it
//! reaches the same command whichever of the binaries is running.

use super::watch;
use crate::backends::Unavailable;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

const QUESTION: &str = "OFFLOAD_INTERNAL_QUESTION";

/// A line that a child sends.
#[derive(Serialize, Deserialize)]
enum Message<A> {
    Entered(String),
    Answer(A),
}

/// If this process is a child, answers its question and returns true. The caller should then end.
pub fn serve<Q: DeserializeOwned, A: Serialize>(answer: impl FnOnce(Q) -> A) -> io::Result<bool> {
    let Ok(question) = std::env::var(QUESTION) else {
        return Ok(false);
    };
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // The socket is standard input because drivers print to the other two streams.
    let socket = || io::stdin().as_fd().try_clone_to_owned().map(File::from);
    let progress = socket()?;
    // A send fails only when the parent is gone, and the signal above is then on its way.
    watch::observe(move |call| drop(send(&progress, &Message::<()>::Entered(call.into()))));
    send(
        &socket()?,
        &Message::Answer(answer(serde_json::from_str(&question)?)),
    )?;
    Ok(true)
}

fn send(mut socket: &File, message: &impl Serialize) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// A question that a child is working on.
pub struct Pending {
    backend: String,
    process: Child,
    socket: BufReader<UnixStream>,
    /// All that the child prints.
    output: File,
    asked: Instant,
}

impl Pending {
    /// Call it on the main thread: the child is killed when the thread that made it ends.
    pub fn ask(backend: &str, question: &impl Serialize) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let output = File::from(memfd_create("driver output", MemfdFlags::CLOEXEC)?);
        let process = Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .env(QUESTION, serde_json::to_string(question)?)
            .stdin(std::os::fd::OwnedFd::from(theirs))
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .spawn()?;
        Ok(Self {
            backend: backend.into(),
            process,
            socket: BufReader::new(ours),
            output,
            asked: Instant::now(),
        })
    }

    /// Waits until `limit` after the question was asked, or for ever if that is zero. Then ends
    /// the child and gives it `grace` to let go of its GPU.
    /// What the driver printed goes to standard error.
    pub fn answer<A: DeserializeOwned>(
        mut self,
        limit: Duration,
        grace: Duration,
    ) -> Result<A, Unavailable> {
        let answer = self.listen(limit);
        // Neither can fail in a way that changes the answer.
        let _ = self.process.kill();
        let _ = self.relay_output();
        self.status_within(grace);
        answer
    }

    fn listen<A: DeserializeOwned>(&mut self, limit: Duration) -> Result<A, Unavailable> {
        /// A socket refuses a time limit of zero.
        const SHORTEST_WAIT: Duration = Duration::from_millis(1);

        let mut call = None;
        let mut line = String::new();
        loop {
            line.clear();
            let left = limit
                .saturating_sub(self.asked.elapsed())
                .max(SHORTEST_WAIT);
            let received = (self
                .socket
                .get_ref()
                .set_read_timeout(Some(left).filter(|_| !limit.is_zero())))
            .and_then(|()| self.socket.read_line(&mut line));
            if received.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return Err(watch::hung(&self.backend, call.as_deref(), limit));
            }
            match serde_json::from_str(&line) {
                // A driver that is polled in a loop never lets a read time out.
                Ok(Message::Entered(name)) if !limit.is_zero() && self.asked.elapsed() > limit => {
                    return Err(watch::hung(&self.backend, Some(&name), limit));
                }
                Ok(Message::Entered(name)) => call = Some(name),
                Ok(Message::Answer(answer)) => return Ok(answer),
                Err(_) => {
                    let status = self.status_within(Duration::from_secs(1));
                    let how = status.map_or("no answer".into(), |status| status.to_string());
                    return Err(watch::crashed(&self.backend, call.as_deref(), &how));
                }
            }
        }
    }

    fn status_within(&mut self, limit: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            let status = self.process.try_wait().ok()?;
            if status.is_some() || start.elapsed() >= limit {
                return status;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn relay_output(&mut self) -> io::Result<u64> {
        /// A driver stuck in a loop can print without end.
        const MOST_BYTES: u64 = 1 << 20;

        self.output.rewind()?;
        io::copy(&mut (&self.output).take(MOST_BYTES), &mut io::stderr())
    }
}
