//! A vector clock over all the waves of a grid, which stays small however many there are.
//!
//! Neighbouring groups mostly do the same, so the clock is kept as steps: runs of groups with one time. When
//! there are too many steps, narrow ones are raised to a neighbour's time. That can only hide a race.

const MAX_STEPS: usize = 128;

/// A wave of a group, or all of its waves. Those of one wave number and neighbouring groups are neighbours.
#[derive(Clone, Copy)]
pub struct Agent(u64);

impl Agent {
    const GROUP_BITS: u32 = 48;
    const FIRST_FENCED: u64 = 64 << Self::GROUP_BITS;

    /// Stands for those of its accesses that a fence for the whole device has followed.
    pub fn fenced(self) -> Self {
        Self(self.0 + Self::FIRST_FENCED)
    }

    pub fn group(group: u64) -> Self {
        Self(group)
    }

    pub fn wave(group: u64, wave: usize) -> Self {
        Self((wave as u64 + 1) << Self::GROUP_BITS | group)
    }
}

/// For each agent, the time up to which its accesses are ordered before the present.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Knowledge {
    /// Each time holds from its agent up to the next step. Before the first it is 0.
    steps: Vec<(u64, u32)>,
}

impl Knowledge {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn clear(&mut self) {
        self.steps.clear();
    }

    pub fn time_of(&self, agent: Agent) -> u32 {
        let after = self.steps.partition_point(|&(from, _)| from <= agent.0);
        after.checked_sub(1).map_or(0, |step| self.steps[step].1)
    }

    /// Leaves out the [fenced](Agent::fenced) agents.
    pub fn without_fences(&self) -> Self {
        let kept = self
            .steps
            .iter()
            .filter(|step| step.0 < Agent::FIRST_FENCED);
        let mut steps = Vec::from_iter(kept.copied());
        push(&mut steps, Agent::FIRST_FENCED, 0);
        Self { steps }
    }

    /// Says whether that was news.
    pub fn raise(&mut self, agent: Agent, time: u32) -> bool {
        self.time_of(agent) < time && self.merge(&[(agent.0, time), (agent.0 + 1, 0)])
    }

    /// Says whether `other` had any news.
    pub fn join(&mut self, other: &Self) -> bool {
        !other.is_empty() && self.merge(&other.steps)
    }

    fn merge(&mut self, other: &[(u64, u32)]) -> bool {
        if self.steps == other {
            return false;
        }
        let mut merged = Vec::with_capacity(self.steps.len() + other.len());
        let (mut own, mut other, mut times) = (&self.steps[..], other, (0, 0));
        while let ([a, ..], [b, ..]) = (own, other) {
            let from = a.0.min(b.0);
            if a.0 == from {
                (times.0, own) = (a.1, &own[1..]);
            }
            if b.0 == from {
                (times.1, other) = (b.1, &other[1..]);
            }
            push(&mut merged, from, times.0.max(times.1));
            // Two clocks mostly share their past.
            if a == b {
                let shared = own.iter().zip(other).take_while(|(a, b)| a == b).count();
                merged.extend_from_slice(&own[..shared]);
                times = (own[..shared].last()).map_or(times, |last| (last.1, last.1));
                (own, other) = (&own[shared..], &other[shared..]);
            }
        }
        // Each ends with a step to 0, so the rest of the longer one stands as it is.
        for &(from, time) in own.iter().chain(other) {
            push(&mut merged, from, time);
        }
        if merged == self.steps {
            return false;
        }
        self.steps = merged;
        while self.steps.len() > MAX_STEPS {
            self.coarsen();
        }
        true
    }

    /// Levels pairs of steps, where that raises the time of the fewest agents.
    #[cold]
    fn coarsen(&mut self) {
        let steps = std::mem::take(&mut self.steps);
        let raised = |three: &[(u64, u32)]| match three[0].1 < three[1].1 {
            true => three[1].0 - three[0].0,
            false => three[2].0 - three[1].0,
        };
        let costs = Vec::from_iter(steps.windows(3).map(raised));
        let limit = *costs.clone().select_nth_unstable(costs.len() / 4).1;
        let mut index = 0;
        while let Some(&(from, time)) = steps.get(index) {
            let levels = usize::from(costs.get(index).is_some_and(|&cost| cost <= limit));
            push(&mut self.steps, from, time.max(steps[index + levels].1));
            index += 1 + levels;
        }
    }
}

fn push(steps: &mut Vec<(u64, u32)>, from: u64, time: u32) {
    if steps.last().map_or(0, |step| step.1) != time {
        steps.push((from, time));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_that_do_the_same_take_one_step_in_any_order() {
        let mut all = Knowledge::default();
        for group in (0..1000).map(|index| index / 10 * 10 + index * 7 % 10) {
            let mut own = Knowledge::default();
            own.raise(Agent::wave(group, 3), 5);
            assert!(all.join(&own) && !all.join(&own));
        }
        assert_eq!(all.steps.len(), 2);
        let agents = [(999, 3), (1000, 3), (5, 2)].map(|(group, wave)| Agent::wave(group, wave));
        assert_eq!(agents.map(|agent| all.time_of(agent)), [5, 0, 0]);
    }

    #[test]
    fn a_join_takes_the_later_time_of_each_agent() {
        let times = |code: u32| [0, 1, 2, 3].map(|digit| code / 3_u32.pow(digit) % 3);
        let clock = |times: [u32; 4]| {
            let mut clock = Knowledge::default();
            for (group, time) in (0..).zip(times) {
                clock.raise(Agent::group(group), time);
            }
            let read = [0, 1, 2, 3].map(|group| clock.time_of(Agent::group(group)));
            assert_eq!(read, times);
            clock
        };
        for (a, b) in (0..81 * 81).map(|pair| (times(pair / 81), times(pair % 81))) {
            let (mut joined, later) = (clock(a), [0, 1, 2, 3].map(|at| a[at].max(b[at])));
            assert_eq!(joined.join(&clock(b)), later != a);
            assert!(joined == clock(later));
        }
    }

    #[test]
    fn a_ragged_clock_stays_small_and_forgets_nothing() {
        let (mut all, time) = (Knowledge::default(), |group: u64| {
            (group * group % 37) as u32
        });
        for group in 0..600 {
            all.raise(Agent::group(3 * group), time(group));
            assert!(all.steps.len() <= MAX_STEPS);
        }
        assert!((0..600).all(|group| all.time_of(Agent::group(3 * group)) >= time(group)));
        assert_eq!(all.time_of(Agent::group(1800)), 0);
    }
}
