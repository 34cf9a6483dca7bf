//! Takes the connections of the shim, from every process and thread of the program.

use super::Options;
use super::capture::Capture;
use super::destination::Destination;
use super::peer::Peer;
use super::program::Ending;
use super::protocol::{Launch, Opening, SLOTS};
use super::roster::{NAME_WIDTH, Roster};
use super::shared::Shared;
use super::summary::{Recording, Summary};
use super::wire::{receive, send};
use crate::error::{ErrorKind, Failure};
use crate::image::{demangle, short_name};
use anyhow::{Context, Result, anyhow};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IsTerminal, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{mem, process, thread};
use tempfile::TempDir;

enum Stage {
    Waiting,
    Taking(Box<Capture>),
    /// The folder stays hidden while a better match may still come.
    Done(Result<(Recording, TempDir)>),
    /// The program has ended. A process that it left behind gets no more questions.
    Closed,
}

struct Progress {
    /// The roster's round that the stage belongs to.
    round: u32,
    stage: Stage,
}

pub struct Server {
    options: Options,
    destination: Option<Destination>,
    shared: Shared,
    socket_name: String,
    /// Held through all the questions about a launch, and taken before `roster`.
    progress: Mutex<Progress>,
    roster: Mutex<Roster>,
    notes: Mutex<BTreeSet<String>>,
    /// The connection about the launch that is being taken.
    held: Mutex<Option<UnixStream>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    pub fn start(options: Options, destination: Option<Destination>) -> Result<Arc<Self>> {
        let shared = Shared::new().context("cannot make memory to share with the program")?;
        let board = shared.board();
        board.is_listing.store(destination.is_none(), Relaxed);
        board
            .patience
            .store(options.timeout.as_micros().div_ceil(1000) as u64, Relaxed);
        let socket_name = format!(
            "offload-{:016x}",
            RandomState::new().hash_one(process::id())
        );
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&socket_name)?);
        let listener = listener.context("cannot make a socket for the shim")?;
        let server = Arc::new(Self {
            roster: Mutex::new(Roster::new(options.clone(), board)),
            progress: Mutex::new(Progress {
                round: 0,
                stage: Stage::Waiting,
            }),
            notes: Mutex::default(),
            held: Mutex::default(),
            options,
            destination,
            shared,
            socket_name,
        });
        let own = server.clone();
        thread::Builder::new().spawn(move || own.accept(&listener))?;
        if server.destination.is_some() {
            let own = server.clone();
            thread::Builder::new().spawn(move || own.shared.prepare_windows())?;
        }
        Ok(server)
    }

    pub fn socket_name(&self) -> &str {
        &self.socket_name
    }

    /// An abstract socket has no permissions, so each peer's user is checked before a byte is read.
    fn accept(self: Arc<Self>, listener: &UnixListener) {
        let is_owner =
            |socket: &UnixStream| socket_peercred(socket).is_ok_and(|peer| peer.uid == geteuid());
        for socket in listener.incoming().flatten().filter(is_owner) {
            let server = self.clone();
            // A shim whose connection is dropped lets its program go on.
            _ = thread::Builder::new().spawn(move || server.serve(socket));
        }
    }

    fn serve(&self, socket: UnixStream) -> io::Result<()> {
        match receive(&socket)? {
            Opening::Hello => send(&socket, &self.shared.board_path),
            Opening::Kernel(sighting) => {
                let slot = lock(&self.roster).admit(sighting, self.shared.board());
                if slot.is_none() {
                    self.note(format!(
                        "only the first {SLOTS} kernels and geometries were counted"
                    ));
                }
                send(&socket, &(slot.unwrap_or(SLOTS) as u32))
            }
            Opening::Launch(launch) => {
                self.take(&launch, socket);
                Ok(())
            }
            Opening::Failure(reason) => {
                let mut progress = self.progress();
                if let Stage::Waiting | Stage::Taking(_) = progress.stage {
                    self.set_left(progress.round, 0);
                    progress.stage = Stage::Done(Err(ErrorKind::Refused.error(reason)));
                }
                send(&socket, &())
            }
            Opening::Note(text) => {
                self.note(text);
                send(&socket, &())
            }
        }
    }

    fn note(&self, text: String) {
        lock(&self.notes).insert(text);
    }

    /// Drops what was taken of a kernel that a better match has hidden since.
    fn progress(&self) -> MutexGuard<'_, Progress> {
        let (mut progress, round) = (lock(&self.progress), lock(&self.roster).round);
        if progress.round != round && !matches!(progress.stage, Stage::Closed) {
            *progress = Progress {
                round,
                stage: Stage::Waiting,
            };
        }
        progress
    }

    fn set_left(&self, round: u32, left: u64) {
        let roster = lock(&self.roster);
        if roster.round == round {
            self.shared.board().left.store(left, Relaxed);
        }
    }

    fn take(&self, launch: &Launch, socket: UnixStream) {
        let mut progress = self.progress();
        let Some(destination) = self
            .destination
            .as_ref()
            .filter(|_| lock(&self.roster).wants(&launch.symbol))
        else {
            return;
        };
        let capture = match mem::replace(&mut progress.stage, Stage::Waiting) {
            Stage::Waiting => {
                Capture::new(launch, destination, self.options.max_bytes).map(Box::new)
            }
            Stage::Taking(capture) if capture.place == (launch.process, launch.context) => {
                Ok(capture)
            }
            stage => {
                if let Stage::Taking(_) = stage {
                    self.note(
                        "matching launches of other processes or devices were passed over".into(),
                    );
                }
                progress.stage = stage;
                return;
            }
        };
        *lock(&self.held) = socket.try_clone().ok();
        let peer = Peer {
            socket: &socket,
            shared: &self.shared,
        };
        let count = self.options.count;
        let capture = capture.and_then(|mut it| it.take(launch, &peer, count).map(|()| it));
        let left = match &capture {
            Ok(capture) if !capture.is_cut_short() => count - capture.launches.len() as u64,
            _ => 0,
        };
        self.set_left(progress.round, left);
        let has_gone = peer.has_gone();
        // The program goes on while the files are written.
        self.let_go();
        drop(socket);
        progress.stage = match capture {
            Ok(capture) if left > 0 || has_gone && capture.is_cut_short() => Stage::Taking(capture),
            Ok(capture) => Stage::Done(capture.write(destination).inspect(|_| announce())),
            Err(error) => {
                let name = demangle(&launch.symbol).unwrap_or_else(|| launch.symbol.clone());
                Stage::Done(Err(error.context(format!(
                    "cannot record {}",
                    short_name(&name, NAME_WIDTH)
                ))))
            }
        };
    }

    fn let_go(&self) {
        if let Some(socket) = lock(&self.held).take() {
            _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Waits for a recording that is being written.
    pub fn finish(&self, program: Ending) -> Summary {
        self.shared.board().left.store(0, Relaxed);
        // A child that the program forked in the middle of a launch would keep the connection open.
        self.let_go();
        let stage = mem::replace(&mut self.progress().stage, Stage::Closed);
        let (roster, board) = (lock(&self.roster), self.shared.board());
        let mut summary = Summary {
            program,
            kernels: None,
            recording: None,
            replay: None,
            notes: Vec::from_iter(mem::take(&mut *lock(&self.notes))),
            error: None,
        };
        let Some(destination) = &self.destination else {
            let kernels = summary.kernels.insert(roster.listing(board));
            summary
                .notes
                .extend(kernels.is_empty().then(|| roster.why_none(board)));
            return summary;
        };
        let recording = match stage {
            Stage::Done(recording) => recording,
            Stage::Taking(capture) => {
                let (taken, count) = (capture.launches.len(), self.options.count);
                let when = match capture.is_cut_short() {
                    true => "during the launch".into(),
                    false => format!("after {taken} of the {count} launches that --count asks for"),
                };
                // An interruption leaves no half of a launch, and destroys no earlier recording.
                let is_kept =
                    !capture.is_cut_short() && matches!(destination.holds_recording(), Ok(false));
                if program.is_interruption() && !is_kept {
                    Err(ErrorKind::Interrupted.error(format!("a signal ended the program {when}")))
                } else {
                    summary.notes.push(format!("the program ended {when}"));
                    capture.write(destination)
                }
            }
            Stage::Waiting | Stage::Closed => Err(anyhow!(roster.why_none(board))),
        };
        let recording = recording.and_then(|(recording, hidden)| {
            destination.explained(|| destination.put_in_place(hidden))?;
            Ok(recording)
        });
        match recording {
            Ok(recording) => {
                let symbols =
                    Vec::from_iter(recording.launches.iter().map(|launch| &*launch.kernel));
                summary.notes.extend(roster.notes(&symbols));
                summary.recording = Some(recording);
            }
            Err(error) => summary.error = Some(Failure::from(&error)),
        }
        summary
    }
}

/// Somebody who watches a long program need not wait for its end.
fn announce() {
    if io::stderr().is_terminal() {
        _ = writeln!(
            io::stderr(),
            "offload: recorded; it is put in place when the program ends, also by Ctrl-C"
        );
    }
}
