//! The process that runs a sweep's points, and what it tells its supervisor.

use super::points::Point;
use crate::launch::execute::context::Context;
use crate::launch::execute::timing::{self, Candidate, Progress};
use crate::launch::job::Job;
use crate::launch::outcome::Outcome;
use crate::worker::Parent;
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// Points that are timed in turns with one another. Each keeps its input files open until then.
const TIMED_TOGETHER: usize = 128;

#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    pub points: &'a [Point],
    pub job_at: &'a dyn Fn(&Point) -> Result<Job>,
}

/// What is left of a sweep. The worker and the supervisor each keep a copy, and both update it from
/// the worker's messages.
#[derive(Default, Serialize, Deserialize)]
pub struct WorkQueue {
    pub total: usize,
    /// The first point that has not been checked.
    pub next: usize,
    /// Points that passed their checks and wait to be timed.
    pub untimed: Vec<usize>,
}

impl WorkQueue {
    /// Whether the next thing to do is to check a point, rather than to time those that wait.
    pub fn is_checking(&self) -> bool {
        self.next < self.total && self.untimed.len() < TIMED_TOGETHER
    }

    pub fn is_done(&self) -> bool {
        self.next >= self.total && self.untimed.is_empty()
    }

    pub fn update(&mut self, message: &Message) {
        match *message {
            Message::Checked { awaits_timing, .. } => {
                self.untimed.extend(awaits_timing.then_some(self.next));
                self.next += 1;
            }
            Message::Timed(point, _, Progress::Final) => {
                self.untimed.retain(|&other| other != point)
            }
            Message::Printed(_) | Message::Timed(..) | Message::TimingStarts => {}
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The next bytes of the buffers that the coming [`Message::Checked`] lists as printed.
    Printed(Vec<u8>),
    /// The queue's next point has been checked.
    Checked {
        outcome: Outcome,
        /// The indices of the buffers of `--print`.
        printed: Vec<usize>,
        awaits_timing: bool,
    },
    TimingStarts,
    /// A point's index, and an outcome for [`Outcome::add_timing`].
    Timed(usize, Outcome, Progress),
}

/// Works until the queue is done, or until a fault or a hang ends this process's use of the GPU.
pub fn work(sweep: Sweep, parent: Parent, queue: WorkQueue) -> Result<()> {
    let mut worker = PointRunner {
        sweep,
        parent,
        queue,
    };
    let (mut context, mut ready) = (Context::new(true), Vec::new());
    while !worker.queue.is_done() && !context.needs_new_process {
        if worker.queue.is_checking() {
            let point = worker.queue.next;
            let (mut outcome, candidate) = worker.check(&mut context, point, |job| job);
            let awaits_timing = candidate.is_some();
            let printed = worker.send_values(&mut outcome)?;
            worker.send(Message::Checked {
                outcome,
                printed,
                awaits_timing,
            })?;
            context.has_reported = true;
            ready.extend(candidate.map(|candidate| (point, candidate)));
        } else {
            worker.time(&mut context, std::mem::take(&mut ready))?;
        }
    }
    Ok(())
}

struct PointRunner<'a> {
    sweep: Sweep<'a>,
    parent: Parent,
    queue: WorkQueue,
}

impl PointRunner<'_> {
    fn check(
        &self,
        context: &mut Context,
        point: usize,
        adapt: fn(Job) -> Job,
    ) -> (Outcome, Option<Candidate>) {
        match (self.sweep.job_at)(&self.sweep.points[point]) {
            Ok(job) => adapt(job).check(context),
            Err(error) => (Outcome::refused(&error), None),
        }
    }

    fn time(&mut self, context: &mut Context, mut ready: Vec<(usize, Candidate)>) -> Result<()> {
        self.send(Message::TimingStarts)?;
        // These were checked by a worker that has ended since.
        let mut inherited = self.queue.untimed.clone();
        inherited.retain(|point| ready.iter().all(|(other, _)| other != point));
        for point in inherited {
            match self.check(context, point, Job::without_checks) {
                (_, Some(candidate)) => ready.push((point, candidate)),
                (outcome, None) => self.send(Message::Timed(point, outcome, Progress::Final))?,
            }
            if context.needs_new_process {
                return Ok(());
            }
        }
        let (points, candidates): (Vec<_>, Vec<_>) = ready.into_iter().unzip();
        let mut sent = Ok(());
        timing::measure(context, &candidates, &mut |index, timed, progress| {
            if sent.is_ok() {
                let outcome = Outcome::of_timing(timed, candidates[index].sides[0].plan.timeout);
                sent = self.send(Message::Timed(points[index], outcome, progress));
            }
        });
        sent
    }

    /// Takes the values of `--print` out of an outcome, so that no message has to hold them all.
    /// Returns the indices of their buffers.
    fn send_values(&mut self, outcome: &mut Outcome) -> Result<Vec<usize>> {
        let mut printed = Vec::new();
        for (index, buffer) in outcome.buffers.iter_mut().enumerate() {
            if let Some(values) = buffer.values.take() {
                for piece in values.pieces() {
                    self.send(Message::Printed(piece?))?;
                }
                printed.push(index);
            }
        }
        Ok(printed)
    }

    fn send(&mut self, message: Message) -> Result<()> {
        self.queue.update(&message);
        Ok(self.parent.send(&message)?)
    }
}
