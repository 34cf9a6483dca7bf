//! Works on the pieces of a large array in several threads, with only a few pieces in memory at once.

use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{LazyLock, Mutex};
use std::thread;

/// Small enough to stay in the host's cache between being made, copied and compared.
pub const PIECE_BYTES: usize = 1 << 20;

/// Each thread holds a few pieces, and more threads than this would only wait for memory.
const MAX_THREADS: usize = 16;

static THREAD_LIMIT: AtomicUsize = AtomicUsize::new(MAX_THREADS);

/// Holds all later work on arrays to so many threads. `None` allows every core.
pub fn limit_threads(limit: Option<NonZeroUsize>) {
    let limit = limit.map_or(MAX_THREADS, |limit| limit.get().min(MAX_THREADS));
    THREAD_LIMIT.store(limit, Relaxed);
}

/// How many threads so many jobs are worth.
pub fn thread_count(jobs: usize) -> usize {
    // Asking for the number of cores reads several files, which a small array should not pay for.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZeroUsize::get));
    match THREAD_LIMIT.load(Relaxed).min(jobs / 2) {
        0 | 1 => 1,
        most => most.min(*CORES),
    }
}

/// The offset and length of each piece of so many bytes.
pub fn pieces(bytes: u64) -> impl Iterator<Item = (u64, usize)> {
    let length = move |offset: u64| (bytes - offset).min(PIECE_BYTES as u64) as usize;
    (0..bytes)
        .step_by(PIECE_BYTES)
        .map(move |offset| (offset, length(offset)))
}

/// Gives each job to `work` and each result to `finish`, in the jobs' order, up to the first error.
///
/// `jobs` and `finish` run on the calling thread, so they may use a device. `work` gets scratch space that its
/// thread keeps from job to job.
pub fn in_order<Job: Send, Done: Send, Scratch: Default>(
    jobs: impl Iterator<Item = Result<Job>>,
    work: impl Fn(Job, &mut Scratch) -> Result<Done> + Sync,
    mut finish: impl FnMut(Done) -> Result<()>,
) -> Result<()> {
    let threads = thread_count(jobs.size_hint().0);
    if threads == 1 {
        let mut scratch = Scratch::default();
        return { jobs }.try_for_each(|job| finish(work(job?, &mut scratch)?));
    }
    let (submit, queue) = mpsc::channel::<(Job, SyncSender<Result<Done>>)>();
    let queue = Mutex::new(queue);
    let serve = || {
        let (mut scratch, next) = (Scratch::default(), || queue.lock().ok()?.recv().ok());
        while let Some((job, reply)) = next() {
            // Nobody listens once an earlier job has failed.
            _ = reply.send(work(job, &mut scratch));
        }
    };
    thread::scope(|scope| {
        // The threads end when this is dropped, so every way out of the scope must drop it.
        let submit = submit;
        for _ in 0..threads {
            (thread::Builder::new().spawn_scoped(scope, serve)).context("cannot start a thread")?;
        }
        let mut pending = VecDeque::new();
        let mut collect = |result: Receiver<_>| finish(result.recv()??);
        for job in jobs {
            let (reply, result) = mpsc::sync_channel(1);
            submit
                .send((job?, reply))
                .expect("the queue outlives the scope");
            pending.push_back(result);
            if pending.len() > threads + 4 {
                pending.pop_front().map_or(Ok(()), &mut collect)?;
            }
        }
        pending.into_iter().try_for_each(collect)
    })
}

/// Calls `fill` with the offset and bytes of each piece of `all`.
pub fn fill_pieces(
    all: &mut [u8],
    fill: impl Fn(u64, &mut [u8]) -> Result<()> + Sync,
) -> Result<()> {
    // Two threads that touch one huge page at once would each clear a page for it.
    const STRETCH_BYTES: usize = 8 * PIECE_BYTES;
    let stretch = if all.len() < 8 * STRETCH_BYTES {
        PIECE_BYTES
    } else {
        STRETCH_BYTES
    };
    let work = |(start, bytes): (u64, &mut [u8]), _: &mut ()| {
        let offsets = (start..).step_by(PIECE_BYTES);
        offsets
            .zip(bytes.chunks_mut(PIECE_BYTES))
            .try_for_each(|(offset, piece)| fill(offset, piece))
    };
    in_order(
        (0..).step_by(stretch).zip(all.chunks_mut(stretch)).map(Ok),
        work,
        Ok,
    )
}

/// Passes what `read` gives to `write`, which runs on a thread of its own. Returns the count of bytes.
pub fn copy_in_two_threads(
    mut read: impl FnMut(&mut [u8]) -> Result<usize>,
    mut write: impl FnMut(&[u8]) -> Result<()> + Send,
) -> Result<u64> {
    /// One for each side, and two that even out their pace.
    const PIECES: usize = 4;
    let (give_full, full) = mpsc::channel::<(Vec<u8>, usize)>();
    let (give_spare, spare) = mpsc::channel();
    let write_all = move || {
        full.into_iter().try_fold(0, |total, (piece, count)| {
            write(&piece[..count])?;
            _ = give_spare.send(piece);
            Ok(total + count as u64)
        })
    };
    thread::scope(move |scope| {
        let writer = thread::Builder::new().spawn_scoped(scope, write_all);
        let writer = writer.context("cannot start a thread")?;
        // If the writer fails the spares run out, and joining it tells why.
        for mut piece in (0..PIECES).map(|_| vec![0; PIECE_BYTES]).chain(spare) {
            match read(&mut piece)? {
                0 => break,
                count => _ = give_full.send((piece, count)),
            }
        }
        drop(give_full);
        writer.join().expect("the writer does not panic")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_in_order_and_stop_at_the_first_error() {
        let mut seen = Vec::new();
        let work = |job: u64, _: &mut ()| {
            thread::sleep(std::time::Duration::from_micros(job % 3 * 200));
            anyhow::ensure!(job < 70, "job {job}");
            Ok(job)
        };
        let result = in_order((0..100).map(Ok), work, |job| {
            seen.push(job);
            Ok(())
        });
        assert_eq!(result.unwrap_err().to_string(), "job 70");
        assert_eq!(seen, Vec::from_iter(0..70));
    }

    #[test]
    fn a_copy_keeps_the_order_and_ends_when_either_side_fails() {
        let copy = |readable: u8, writable: usize| {
            let (mut next, mut copied) = (0, Vec::new());
            let read = |piece: &mut [u8]| {
                anyhow::ensure!(next < readable, "unreadable");
                (piece[0], next) = (next, next + 1);
                Ok(usize::from(next <= 20))
            };
            let write = |piece: &[u8]| {
                anyhow::ensure!(copied.len() < writable, "full");
                copied.extend_from_slice(piece);
                Ok(())
            };
            let count = copy_in_two_threads(read, write).map_err(|error| error.to_string());
            count.map(|count| (count, copied))
        };
        assert_eq!(copy(99, 99), Ok((20, Vec::from_iter(0..20))));
        assert_eq!(copy(9, 99), Err("unreadable".into()));
        assert_eq!(copy(99, 9), Err("full".into()));
    }
}
