//! Which accesses to shared memory are ordered before the next of each wave.
//!
//! An access is by an agent: a wave of the cluster, or a tracker of asynchronous accesses. Each wave has a vector
//! clock: for every agent, the time up to which that agent's accesses are ordered before its own. Barriers, atomic
//! operations and waits merge the clocks. Agents that have to share a number can hide a race, but never invent one.

use super::history::{AGENTS, Clock, Event, MAX_WAVES, join};
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::grid::Grid;
use crate::emulator::engine::instruction::counting::Queue;
use crate::emulator::engine::row::lanes;
use crate::emulator::engine::synchronisation::Tracker;
use std::collections::VecDeque;

/// Waves have the numbers below this. Each group of a cluster has an equal share of the others.
const FIRST_TRACKER: usize = 128;

/// A wait that leaves more batches than this in flight is taken to leave this many.
const REMEMBERED_BATCHES: usize = 64;

pub fn is_tracker(agent: u8) -> bool {
    usize::from(agent) >= FIRST_TRACKER
}

/// A tracker that the group has used.
struct Tracked {
    tracker: Tracker,
    /// Whose it is, if it is a queue.
    wave: Option<usize>,
    batches: u64,
    /// When the last few of those were closed.
    closed: VecDeque<u64>,
}

pub struct Clocks {
    /// Counts accesses. It runs on from group to group, so old histories need no clearing.
    pub now: u64,
    pub group_start: u64,
    known: Vec<Clock>,
    /// How many entries of a clock are in use.
    width: usize,
    /// When each wave reached the barrier that is filling, or ended, and what they knew of other agents.
    arrived: Clock,
    /// The same for the last barrier to complete.
    passed: Clock,
    /// The numbers last from group to group.
    trackers: Vec<Tracked>,
    grid: Grid,
    group: u64,
    rank: usize,
    first_wave: usize,
}

impl Clocks {
    pub fn new(dispatch: &Dispatch) -> Self {
        let waves = dispatch.waves_per_group();
        let is_clustered = dispatch.grid.cluster_size() > 1;
        Self {
            now: 0,
            group_start: 0,
            known: vec![[0; AGENTS]; waves],
            width: if is_clustered { AGENTS } else { waves },
            arrived: [0; AGENTS],
            passed: [0; AGENTS],
            trackers: Vec::new(),
            grid: dispatch.grid,
            group: 0,
            rank: 0,
            first_wave: 0,
        }
    }

    pub fn is_clustered(&self) -> bool {
        self.grid.cluster_size() > 1
    }

    /// The groups of a cluster all begin at time 0, so their histories must be cleared.
    pub fn start_group(&mut self, group: u64) {
        if self.is_clustered() {
            (self.now, self.arrived, self.passed) = (0, [0; AGENTS], [0; AGENTS]);
            self.rank = self.grid.rank_of(group);
            self.first_wave = self.rank * self.known.len();
        }
        (self.group, self.group_start) = (group, self.now);
        for wave in 0..self.known.len() {
            let own = usize::from(self.agent(wave));
            self.known[wave][..self.width].fill(self.now);
            self.known[wave][own] = u64::MAX;
        }
        for tracked in &mut self.trackers {
            tracked.batches = 0;
            tracked.closed.clear();
        }
    }

    #[inline(always)]
    pub fn tick(&mut self) -> u64 {
        self.now += 1;
        self.now
    }

    #[inline(always)]
    pub fn known(&self, wave: usize) -> &Clock {
        &self.known[wave]
    }

    #[inline(always)]
    pub fn agent(&self, wave: usize) -> u8 {
        ((self.first_wave + wave) % FIRST_TRACKER) as u8
    }

    /// The group's own wave with this number, if it has one.
    #[inline(always)]
    pub fn wave_of(&self, agent: u8) -> Option<usize> {
        let wave = usize::from(agent).wrapping_sub(self.first_wave) % FIRST_TRACKER;
        (!is_tracker(agent) && wave < self.known.len()).then_some(wave)
    }

    /// The index in the grid of the agent's group.
    pub fn group_of(&self, agent: u8) -> u64 {
        let rank = match usize::from(agent).checked_sub(FIRST_TRACKER) {
            Some(tracker) => tracker / self.trackers_per_group(),
            None if self.wave_of(agent).is_some() => self.rank,
            None => usize::from(agent) / self.known.len(),
        };
        self.grid.peer_of(self.group, rank)
    }

    fn trackers_per_group(&self) -> usize {
        ((AGENTS - FIRST_TRACKER) / self.grid.cluster_size()).max(1)
    }

    /// Its place in `trackers`.
    fn find(&mut self, wave: usize, tracker: Tracker) -> usize {
        let wave = matches!(tracker, Tracker::Queue(_)).then_some(wave);
        let is_it = |it: &Tracked| (it.wave, it.tracker) == (wave, tracker);
        self.trackers.iter().position(is_it).unwrap_or_else(|| {
            self.trackers.push(Tracked {
                tracker,
                wave,
                batches: 0,
                closed: VecDeque::new(),
            });
            self.width = (FIRST_TRACKER + self.trackers.len()).clamp(self.width, AGENTS);
            self.trackers.len() - 1
        })
    }

    /// The agent of the accesses that a wave starts under a tracker.
    pub fn tracker_agent(&mut self, wave: usize, tracker: Tracker) -> u8 {
        let (place, share) = (self.find(wave, tracker), self.trackers_per_group());
        (FIRST_TRACKER + (self.rank * share + place % share) % (AGENTS - FIRST_TRACKER)) as u8
    }

    pub fn commit(&mut self, wave: usize, queue: &'static Queue) {
        let place = self.find(wave, Tracker::Queue(queue));
        let tracked = &mut self.trackers[place];
        tracked.batches += 1;
        tracked.closed.push_front(self.now);
        tracked.closed.truncate(REMEMBERED_BATCHES + 1);
    }

    pub fn wait(&mut self, wave: usize, queue: &'static Queue, left: u32, team: u32) {
        let own = self.find(wave, Tracker::Queue(queue));
        let Some(last @ 1..) = self.trackers[own].batches.checked_sub(left.into()) else {
            return;
        };
        for member in lanes(team) {
            let agent = usize::from(self.tracker_agent(member, Tracker::Queue(queue)));
            let place = self.find(member, Tracker::Queue(queue));
            let Tracked {
                batches, closed, ..
            } = &self.trackers[place];
            let newer = batches.saturating_sub(last) as usize;
            let time = closed.get(newer).or(closed.back()).copied();
            self.known[wave][agent] = self.known[wave][agent].max(time.unwrap_or(0));
        }
    }

    /// For an access in one of the group's queues: how many batches have been closed since, its own among them.
    /// `None` if its wave has waited for it.
    pub fn batches_since(
        &self,
        wave: usize,
        queue: &'static Queue,
        access: &Event,
    ) -> Option<usize> {
        let is_it = |it: &&Tracked| (it.wave, it.tracker) == (Some(wave), Tracker::Queue(queue));
        let closed = &self.trackers.iter().find(is_it)?.closed;
        let covering = closed.iter().take_while(|&&time| time >= access.time);
        (!access.precedes(&self.known[wave])).then(|| covering.count())
    }

    /// Adds all that precedes the wave's access at `time`.
    #[inline(always)]
    pub fn release(&self, wave: usize, time: u64, into: &mut Vec<u64>) {
        into.resize(self.width.max(into.len()), 0);
        let (own, known) = (usize::from(self.agent(wave)), &self.known[wave]);
        let own_time = into[own].max(time);
        join(into, &known[..self.width]);
        into[own] = own_time;
    }

    /// Adds all that the wave has started under the tracker.
    pub fn deliver(&mut self, wave: usize, tracker: Tracker, into: &mut Vec<u64>) {
        let agent = usize::from(self.tracker_agent(wave, tracker));
        self.release(wave, self.now, into);
        into[agent] = self.now.max(into[agent]);
    }

    #[inline(always)]
    pub fn acquire(&mut self, wave: usize, released: &[u64]) {
        join(&mut self.known[wave], released);
    }

    /// The wave has seen what this access wrote, which is taken to have been a release.
    pub fn acquire_write(&mut self, wave: usize, write: &Event) {
        if let Some(writer) = self.wave_of(write.agent) {
            let mut released = Vec::new();
            self.release(writer, write.time, &mut released);
            self.acquire(wave, &released);
        }
        let known = &mut self.known[wave][usize::from(write.agent)];
        *known = write.time.max(*known);
    }

    #[inline(always)]
    pub fn arrive(&mut self, wave: usize) {
        let own = usize::from(self.agent(wave));
        // All of the group's waves arrive, so what one knows of the others is no news.
        if self.width > MAX_WAVES {
            join(&mut self.arrived, &self.known[wave][..self.width]);
        }
        self.arrived[own] = self.now;
    }

    /// Whether the wave has signalled the barrier since this time.
    pub fn has_arrived_since(&self, wave: usize, time: u64) -> bool {
        time <= self.arrived[usize::from(self.agent(wave))]
    }

    /// Whether the access is the last group's, or lies before a barrier that is complete.
    pub fn is_behind_barrier(&self, access: &Event) -> bool {
        access.time <= self.group_start || access.precedes(&self.passed)
    }

    /// Says whether the barrier orders every access so far, given the time of each wave's last.
    pub fn complete_barrier(&mut self, latest: &[u64]) -> bool {
        self.passed[..self.width].copy_from_slice(&self.arrived[..self.width]);
        (latest.iter().zip(&self.passed))
            .all(|(&time, &passed)| time <= passed.max(self.group_start))
    }

    #[inline(always)]
    pub fn leave_barrier(&mut self, wave: usize) {
        join(&mut self.known[wave], &self.passed[..self.width]);
    }
}
