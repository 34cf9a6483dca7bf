//! Work on several threads, with results in the order of the jobs.

use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::sync::{Mutex, mpsc};

/// Jobs that may be started beyond the oldest unfinished one. It bounds the results in memory,
/// and is enough to keep the other threads busy while one of them has a huge image.
const WINDOW: usize = 64;

/// Each thread makes one worker and gives it many jobs, so that its buffers are used again.
pub fn in_order<Job: Send, Done: Send, Worker: FnMut(Job) -> Done>(
    threads: usize,
    mut jobs: impl Iterator<Item = Job>,
    new_worker: impl Fn() -> Worker + Sync,
    mut consume: impl FnMut(Done) -> Result<()>,
) -> Result<()> {
    if threads <= 1 {
        return jobs.map(new_worker()).try_for_each(consume);
    }
    let (queue, queued) = mpsc::channel::<(Job, mpsc::SyncSender<Done>)>();
    let queued = Mutex::new(queued);
    let take = || queued.lock().ok()?.recv().ok();
    std::thread::scope(|scope| {
        // Dropped on any return, which lets the threads end.
        let queue = queue;
        for _ in 0..threads {
            let thread = std::thread::Builder::new().spawn_scoped(scope, || {
                let mut work = new_worker();
                while let Some((job, reply)) = take() {
                    // Nobody waits for the reply once `consume` has failed.
                    let _ = reply.send(work(job));
                }
            });
            thread.context("cannot start a thread")?;
        }
        let mut replies = VecDeque::new();
        loop {
            for job in jobs.by_ref().take(WINDOW - replies.len()) {
                let (reply, replied) = mpsc::sync_channel(1);
                queue
                    .send((job, reply))
                    .ok()
                    .context("the reading threads have ended")?;
                replies.push_back(replied);
            }
            match replies.pop_front() {
                Some(replied) => consume(replied.recv()?)?,
                None => return Ok(()),
            }
        }
    })
}
