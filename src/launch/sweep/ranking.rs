//! What a sweep comes to: its status, its fastest point, and the points that tie with that one.

use super::points::Point;
use crate::error::{ErrorKind, Failure};
use crate::launch::execute::statistics::Timing;
use crate::launch::outcome::{Outcome, Status};
use serde::Serialize;
use std::collections::HashMap;

#[derive(Serialize)]
pub struct Row {
    pub point: Point,
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// The JSON of a sweep.
#[derive(Serialize)]
pub struct SweepOutcome {
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// The index of the fastest row that passed its checks, when the rows were timed.
    pub best: Option<usize>,
    /// The best row and those that are too close to it to call. Empty when it is clearly the fastest.
    pub tied: Vec<usize>,
    pub rows: Vec<Row>,
    /// The signal that ended the sweep, in which case the rows are only its first ones.
    #[serde(skip)]
    pub signal: Option<i32>,
}

impl SweepOutcome {
    /// Finding out what does not fit is a sweep's job, so a refused launch fails it only if no
    /// point ran. Otherwise it ends as its worst row does.
    pub fn new(rows: Vec<Row>) -> Self {
        let any_passed = rows.iter().any(|row| row.outcome.status == Status::Ok);
        let failures = rows
            .iter()
            .filter_map(|row| Some((row, row.outcome.error.as_ref()?)));
        // Reversed, so that the first of equally bad rows is named.
        let worst = (failures.rev())
            .filter(|(_, failure)| !(failure.kind == ErrorKind::Refused && any_passed))
            .max_by_key(|(row, failure)| {
                (row.outcome.status != Status::Refused, failure.kind.exit())
            });
        let timings = ranked_timings(&rows);
        let best = timings
            .iter()
            .min_by(|a, b| a.1.median_us.total_cmp(&b.1.median_us));
        let ties = |timing: &Timing| best.is_some_and(|(_, best)| timing.ties_with(best));
        let tied: Vec<_> = timings
            .iter()
            .filter(|(_, timing)| ties(timing))
            .map(|(index, _)| *index)
            .collect();
        Self {
            status: worst.map_or(Status::Ok, |(row, _)| row.outcome.status),
            error: worst.map(|(row, failure)| Failure {
                kind: failure.kind,
                message: format!("{}: {}", row.point.label(), failure.message),
            }),
            best: best.map(|(index, _)| *index),
            tied: if tied.len() > 1 { tied } else { Vec::new() },
            rows,
            signal: None,
        }
    }

    pub(super) fn interrupt(&mut self, signal: i32, total: usize) {
        (self.status, self.signal) = (Status::Failed, Some(signal));
        self.error = Some(Failure {
            kind: ErrorKind::Interrupted,
            message: format!("interrupted after {} of {total} points", self.rows.len()),
        });
    }

    /// The one outcome that says it all, when every point was refused alike, as for a missing file.
    pub fn common_refusal(&self) -> Option<&Outcome> {
        let first = &self.rows.first()?.outcome;
        let is_alike = |row: &Row| row.outcome.launch.is_none() && row.outcome.error == first.error;
        (self.signal.is_none() && self.rows.iter().all(is_alike)).then_some(first)
    }

    /// Whether the best row had no `--expect`, and so may have won by skipping work.
    pub fn best_is_unchecked(&self) -> bool {
        let mut buffers = self
            .best
            .iter()
            .flat_map(|&best| &self.rows[best].outcome.buffers);
        self.best.is_some()
            && buffers.all(|buffer| buffer.as_expected.or(buffer.as_recorded).is_none())
    }
}

/// The rows that may win. One that leaves poison where another writes has skipped work.
fn ranked_timings(rows: &[Row]) -> Vec<(usize, &Timing)> {
    let outcomes = rows.iter().map(|row| &row.outcome).enumerate();
    let passed = outcomes.filter(|(_, outcome)| outcome.status == Status::Ok);
    let mut least_poison = HashMap::new();
    for buffer in passed.clone().flat_map(|(_, outcome)| &outcome.buffers) {
        let least = least_poison
            .entry((&buffer.name, &buffer.shape))
            .or_insert(buffer.never_written);
        *least = buffer.never_written.min(*least);
    }
    let complete = passed.filter(|(_, outcome)| {
        (outcome.buffers.iter())
            .all(|buffer| buffer.never_written == least_poison[&(&buffer.name, &buffer.shape)])
    });
    complete
        .filter_map(|(index, outcome)| Some((index, outcome.timing.as_ref()?)))
        .collect()
}
