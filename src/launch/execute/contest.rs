//! A launch that is being timed, with the other side of its `--against` if it has one.

use super::benchmark::{Benchmark, Stop, TURN_SAMPLES};
use super::context::Context;
use super::ratio::{FEWEST_ROUNDS, Rounds};
use super::statistics::{Against, Timing};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

/// The turns of both sides are shortened to fit in this.
const LONGEST_ROUND: Duration = Duration::from_millis(20);

/// `--samples` is spread over this many rounds at least.
const ROUNDS_FOR_FIXED_SAMPLES: usize = 32;

/// The ratio is looked at after each batch of rounds. Looking after each would stop at a lucky one.
const BATCH: usize = 16;

pub struct Contest<'a> {
    /// The candidate's index.
    pub index: usize,
    /// One or two, with the main side first.
    pub sides: Vec<Benchmark<'a>>,
    rounds: Rounds,
    /// The samples in each side's next turn.
    turn: usize,
    has_settled: bool,
}

impl<'a> Contest<'a> {
    pub fn new(index: usize) -> Self {
        Self {
            index,
            sides: Vec::new(),
            rounds: Rounds::default(),
            turn: 1,
            has_settled: false,
        }
    }

    /// Gives each side a turn. `launched_last` is as for [`Benchmark::enter`].
    pub fn play_round(
        &mut self,
        context: &mut Context,
        launched_last: &mut Option<usize>,
    ) -> Result<(), Stop> {
        let [ours, theirs] = &mut self.sides[..] else {
            return self.sides[0].take_turn(context, launched_last, None);
        };
        let (start, turn) = (Instant::now(), self.turn);
        let mut order = [&mut *ours, &mut *theirs];
        // A fixed order could keep step with something else that repeats, such as the timer's streams.
        order.rotate_left(RandomState::new().hash_one(()) as usize % 2);
        for side in order {
            side.take_turn(context, launched_last, Some(turn))?;
        }
        let taken = ours.series.samples.len();
        (self.rounds).add(
            &ours.series.samples[taken - turn..],
            &theirs.series.samples[taken - turn..],
        );
        if self.rounds.count().is_multiple_of(BATCH) {
            let median = theirs.series.median_us;
            self.has_settled = median.is_some_and(|median| self.rounds.have_settled(median));
        }
        let fitting = LONGEST_ROUND.div_duration_f64(start.elapsed()) * turn as f64;
        let allowed = (ours.sampling().samples.map(|wanted| wanted as usize))
            .map_or(usize::MAX, |wanted| {
                (wanted / ROUNDS_FOR_FIXED_SAMPLES).min(wanted - taken)
            });
        self.turn = (fitting as usize).min(allowed).clamp(1, TURN_SAMPLES);
        Ok(())
    }

    pub fn median_us(&self) -> Option<f64> {
        self.sides[0].series.median_us
    }

    pub fn may_have_more(&self) -> bool {
        let lacks_rounds = self.sides.len() > 1
            && self.sides[0].sampling().samples.is_none()
            && self.rounds.count() < FEWEST_ROUNDS;
        lacks_rounds || self.sides.iter().all(Benchmark::may_have_more)
    }

    pub fn needs_more(&self) -> bool {
        let has_settled = self.sides.iter().all(|side| side.series.has_settled)
            && (self.has_settled || self.sides.len() == 1);
        self.may_have_more() && !has_settled
    }

    /// `None` before the first round.
    pub fn timing(&self) -> Option<Timing> {
        let against = self.sides.get(1).and_then(Benchmark::timing).map(|timing| {
            Box::new(Against {
                ratio: self.rounds.ratio(timing.median_us),
                rounds: self.rounds.count(),
                stable: self.has_settled || self.rounds.have_settled(timing.median_us),
                timing,
            })
        });
        Some(Timing {
            against,
            ..self.sides[0].timing()?
        })
    }
}
