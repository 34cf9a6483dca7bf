//! Times launches again and again on the same inputs, in turns, until their medians have settled.
//!
//! A GPU's clocks drift, and one part of its memory is a little faster than another. So the launches
//! take short turns in a shuffled order, and those with the same inputs use the same memory.

use super::benchmark::{Benchmark, Side, Stop};
use super::contest::Contest;
use super::context::Context;
use super::statistics::{Sampling, Timing};
use crate::backends::Device;
use crate::error::ErrorKind;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

/// Long enough for an idle GPU to reach its working clocks.
const WARM_UP: Duration = Duration::from_millis(50);

/// Launches this close to the fastest are sampled as long as any of them is, so that their medians
/// span the same stretch of time.
const CONTENDER_FRACTION: f64 = 0.02;
const CONTENDER_MICROSECONDS: f64 = 0.2;

/// Asking the driver takes milliseconds, and clocks change more slowly than this.
const THROTTLE_INTERVAL: Duration = Duration::from_millis(50);

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// A launch that has passed its checks.
pub struct Candidate {
    /// The main side, and then the other side of `--against` if that is to be timed too.
    pub sides: Vec<Side>,
    pub sampling: Sampling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    /// The samples so far, in case the rest are never taken.
    Interim,
    Final,
}

/// Takes a candidate's index and its timing.
type Report<'a> = &'a mut dyn FnMut(usize, Result<Timing, Stop>, Progress);

/// Gives each candidate a final report, unless a failure of one makes the rest need a new process.
pub fn measure(context: &mut Context, candidates: &[Candidate], report: Report) {
    let mut waiting = candidates.iter().enumerate().peekable();
    while waiting.peek().is_some() && !context.needs_new_process {
        let mut scheduler = Scheduler {
            context,
            contests: Vec::new(),
            launched_last: None,
        };
        while let Some(&(index, candidate)) = waiting.peek()
            && !scheduler.context.needs_new_process
        {
            match scheduler.add(index, candidate) {
                Ok(()) => {}
                // The device's memory is full, so the rest are timed once these have gone.
                Err(Stop::Error(error))
                    if ErrorKind::of(&error) == ErrorKind::Refused
                        && !scheduler.contests.is_empty() =>
                {
                    break;
                }
                Err(stop) => report(index, Err(stop), Progress::Final),
            }
            waiting.next();
        }
        if scheduler.context.needs_new_process {
            return;
        }
        if let Err((index, stop)) = scheduler.run(report) {
            // The other benchmarks still hold their memory, and the supervisor of a sweep retries them.
            context.needs_new_process = true;
            report(index, Err(stop), Progress::Final);
        }
    }
    context.arrays.evict_unused();
}

/// Gives turns to the contests that are on their devices at once.
struct Scheduler<'a, 'b> {
    context: &'b mut Context,
    contests: Vec<Contest<'a>>,
    launched_last: Option<usize>,
}

impl<'a> Scheduler<'a, '_> {
    fn add(&mut self, index: usize, candidate: &'a Candidate) -> Result<(), Stop> {
        let mut contest = Contest::new(index);
        let others = Vec::from_iter(self.contests.iter().flat_map(|contest| &contest.sides));
        for side in &candidate.sides {
            match Benchmark::new(
                self.context,
                (side, &candidate.sampling),
                &others,
                contest.sides.first(),
            ) {
                Ok(benchmark) => contest.sides.push(benchmark),
                Err(stop) => {
                    release(self.context, contest);
                    return Err(stop);
                }
            }
        }
        self.contests.push(contest);
        Ok(())
    }

    /// Acts for each side of a contest on its device. A failure comes with the candidate's index.
    fn for_sides(
        &mut self,
        at: usize,
        act: impl Fn(&mut Benchmark, &mut dyn Device) -> Result<(), Stop>,
    ) -> Result<(), (usize, Stop)> {
        let contest = &mut self.contests[at];
        let acted = contest.sides.iter_mut().try_for_each(|side| {
            let device = side.enter(self.context, &mut self.launched_last)?;
            act(side, device)
        });
        acted.map_err(|stop| (contest.index, stop))
    }

    fn run(mut self, report: Report) -> Result<(), (usize, Stop)> {
        let everyone = 0..self.contests.len();
        let start = Instant::now();
        let turns = everyone.clone().cycle();
        for at in turns.take_while(|_| start.elapsed() < WARM_UP) {
            self.for_sides(at, |side, device| side.sample(device).map(drop))?;
        }
        let (mut asked_at, mut reported_at) = (Instant::now(), Instant::now());
        loop {
            let round = self.next_round();
            for &at in &round {
                let contest = &mut self.contests[at];
                (contest.play_round(self.context, &mut self.launched_last))
                    .map_err(|stop| (contest.index, stop))?;
                if asked_at.elapsed() >= THROTTLE_INTERVAL {
                    self.ask_about_throttling();
                    asked_at = Instant::now();
                }
                if reported_at.elapsed() >= REPORT_INTERVAL {
                    self.report(report, Progress::Interim);
                    reported_at = Instant::now();
                }
            }
            if round.is_empty() {
                break;
            }
        }
        self.ask_about_throttling();
        for at in everyone {
            self.for_sides(at, |side, device| side.run_destructors(device))?;
        }
        self.report(report, Progress::Final);
        for contest in self.contests {
            release(self.context, contest);
        }
        Ok(())
    }

    /// The contests that take a turn next, in a random order.
    fn next_round(&self) -> Vec<usize> {
        let medians = self.contests.iter().filter_map(Contest::median_us);
        let bar = medians.fold(f64::INFINITY, f64::min) * (1.0 + CONTENDER_FRACTION)
            + CONTENDER_MICROSECONDS;
        let contends = |contest: &Contest| contest.median_us().is_some_and(|median| median <= bar);
        let is_open =
            (self.contests.iter()).any(|contest| contends(contest) && contest.needs_more());
        let goes_on = |contest: &Contest| {
            contest.needs_more() || (is_open && contends(contest) && contest.may_have_more())
        };
        let mut round: Vec<_> = (0..self.contests.len())
            .filter(|&at| goes_on(&self.contests[at]))
            .collect();
        let shuffle = RandomState::new();
        round.sort_by_cached_key(|at| shuffle.hash_one(at));
        round
    }

    /// Asks each device once, for all the samples that it has given since it was last asked.
    fn ask_about_throttling(&mut self) {
        let mut answers = HashMap::new();
        for side in self
            .contests
            .iter_mut()
            .flat_map(|contest| &mut contest.sides)
        {
            let (plan, answer) = (side.instance.plan, answers.entry(side.device_id()));
            let ask = || self.context.open(plan).0.throttling();
            side.series
                .note_throttling(|| answer.or_insert_with(ask).clone());
        }
    }

    fn report(&self, report: Report, progress: Progress) {
        for contest in &self.contests {
            if let Some(timing) = contest.timing() {
                report(contest.index, Ok(timing), progress);
            }
        }
    }
}

/// What is to be reported stands even if freeing fails, and the context notes that it did.
fn release(context: &mut Context, contest: Contest) {
    for side in contest.sides {
        _ = context.release(side.instance);
    }
}
