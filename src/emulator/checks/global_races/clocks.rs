//! The time of each wave of a group, and which accesses of the whole grid are ordered before it.

use super::kind::{Class, Kind};
use super::knowledge::{Agent, Knowledge};
use super::stamp::{Layout, Stamp};
use crate::emulator::checks::fences::Fences;
use crate::emulator::checks::gates::Gates;
use crate::emulator::engine::access::Scope;
use crate::emulator::engine::row::lanes;
use crate::emulator::engine::synchronisation::{Gate, Synchronisation};

/// In a time: one tick, and the bit that says that the wave's earlier stores were fenced.
const TICK: u32 = 2;
const FENCED: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Ordered,
    Unordered,
    /// Its wave then set a flag that this one has seen, with no fence between.
    Unfenced,
    /// It was fenced, but this wave has read the flag with a relaxed load and has not fenced since.
    Unacquired,
}

#[derive(Clone)]
struct Wave {
    time: u32,
    /// The kind of its last access. What follows a write gets a new tick, since the write may have set a flag.
    last: Kind,
    last_write: u32,
    /// Its time when it last wrote shared memory, which holds flags too.
    at_shared_write: u32,
    /// What it has acquired since the last barrier.
    knowledge: Knowledge,
}

pub struct Clocks {
    layout: Layout,
    group: u64,
    waves: Vec<Wave>,
    /// What the waves brought to the barriers that have completed, and to the next.
    common: Knowledge,
    gathering: Knowledge,
    gates: Gates<Knowledge>,
    /// Counts the changes to any of this knowledge. It is 0 in a group that has acquired nothing.
    pub news: u64,
    completed: u32,
    /// Masks of the waves that have signalled the next barrier, and that have yet to leave the last.
    signalled: u32,
    behind: u32,
    /// Masks of the waves that have stored since their last fence, and that have written shared memory since
    /// their last global access.
    unfenced: u32,
    wrote_shared: u32,
    /// Those since the last barrier, if the program states them.
    fences: Option<Fences>,
    /// What relaxed loads have found. A wave learns what is fenced there at its next fence.
    unacquired: Knowledge,
}

impl Clocks {
    pub fn new(layout: Layout, waves: usize, states_fences: bool) -> Self {
        let wave = Wave {
            time: 0,
            last: Kind::Nothing,
            last_write: 0,
            at_shared_write: 0,
            knowledge: Knowledge::default(),
        };
        Self {
            layout,
            group: 0,
            waves: vec![wave; waves],
            common: Knowledge::default(),
            gathering: Knowledge::default(),
            gates: Gates::default(),
            news: 0,
            completed: 0,
            signalled: 0,
            behind: 0,
            unfenced: 0,
            wrote_shared: 0,
            fences: states_fences.then(|| Fences::new(waves)),
            unacquired: Knowledge::default(),
        }
    }

    pub fn start_group(&mut self, group: u64) {
        for wave in &mut self.waves {
            (wave.time, wave.last_write, wave.at_shared_write) = (0, 0, 0);
            wave.knowledge.clear();
        }
        self.common.clear();
        self.gathering.clear();
        self.gates.clear();
        self.unacquired.clear();
        self.fences.iter_mut().for_each(Fences::clear);
        (self.group, self.news, self.completed) = (group, 0, 0);
        (
            self.signalled,
            self.behind,
            self.unfenced,
            self.wrote_shared,
        ) = (0, 0, 0, 0);
    }

    #[inline(always)]
    pub fn arrive(&mut self, waves: u32) {
        self.signalled |= waves;
        if self.news > 0 {
            for wave in lanes(waves) {
                self.gathering.join(&self.waves[wave].knowledge);
            }
        }
    }

    #[inline(always)]
    pub fn complete_barrier(&mut self) {
        self.completed = self.completed.saturating_add(1);
        self.behind = std::mem::take(&mut self.signalled);
        self.fences.iter_mut().for_each(Fences::clear);
        if self.news > 0 {
            self.news += u64::from(self.common.join(&self.gathering));
            self.gathering.clear();
        }
    }

    #[inline(always)]
    pub fn leave_barrier(&mut self, waves: u32) {
        self.behind &= !waves;
    }

    pub fn pass(&mut self, event: Synchronisation) {
        match event {
            Synchronisation::Arrive(gate, waves) | Synchronisation::Deliver(_, gate, waves) => {
                self.fence(waves, Scope::Group);
                for number in lanes(waves) {
                    let mut knowledge = self.acquired(number);
                    // Another group of the cluster may wait at any other.
                    if !matches!(gate, Gate::Named(_)) {
                        self.add_fenced(number, &mut knowledge);
                    }
                    knowledge.raise(Agent::group(self.group), self.passed(number));
                    let wave = &mut self.waves[number];
                    knowledge.raise(Agent::wave(self.group, number), wave.time | FENCED);
                    // What follows gets a new tick, as it does after a write.
                    wave.last = Kind::Write;
                    self.gates.filling(gate).join(&knowledge);
                }
            }
            Synchronisation::Complete(gate) => self.gates.complete(gate),
            Synchronisation::Leave(gate, waves) => {
                if let Some(released) = self.gates.last_complete(gate) {
                    for wave in lanes(waves) {
                        self.news += u64::from(self.waves[wave].knowledge.join(released));
                    }
                }
            }
            Synchronisation::Commit(..) | Synchronisation::Wait { .. } => {}
        }
    }

    pub fn swap_gates(&mut self, peer: &mut Self) {
        std::mem::swap(&mut self.gates, &mut peer.gates);
    }

    #[inline(always)]
    pub fn fence(&mut self, waves: u32, scope: Scope) {
        self.unfenced &= !waves;
        if let Some(fences) = &mut self.fences {
            for wave in lanes(waves) {
                fences.add(wave, (self.waves[wave].last_write | FENCED).into());
            }
            if scope == Scope::Device {
                lanes(waves).for_each(|wave| self.fence_device(wave));
            }
        }
    }

    fn fence_device(&mut self, wave: usize) {
        let mut knowledge = self.waves[wave].knowledge.clone();
        let is_news = self.add_fenced(wave, &mut knowledge) | knowledge.join(&self.unacquired);
        self.news += u64::from(is_news);
        self.waves[wave].knowledge = knowledge;
    }

    /// Adds the writes that a fence of this wave covers: its own, and those of its group that are ordered before it.
    fn add_fenced(&self, number: usize, knowledge: &mut Knowledge) -> bool {
        let passed = self.passed(number);
        let mut is_news = knowledge.raise(Agent::group(self.group).fenced(), passed);
        for other in 0..self.waves.len() {
            let agent = Agent::wave(self.group, other);
            let time = match other == number {
                true => self.waves[number].last_write,
                false => knowledge.time_of(agent),
            };
            is_news |= time > passed && knowledge.raise(agent.fenced(), time);
        }
        is_news
    }

    #[inline(always)]
    pub fn states_fences(&self) -> bool {
        self.fences.is_some()
    }

    /// How many barriers the wave has signalled.
    #[inline(always)]
    pub fn barriers(&self, wave: usize) -> u32 {
        self.completed.saturating_add(self.signalled >> wave & 1)
    }

    /// A time after those of all the accesses that precede so many barriers.
    #[inline(always)]
    fn horizon(&self, barriers: u32) -> u32 {
        match barriers < self.layout.max_barriers {
            true => barriers << self.layout.tick_bits,
            false => u32::MAX,
        }
    }

    /// The horizon of the barriers that the wave has left.
    #[inline(always)]
    fn passed(&self, wave: usize) -> u32 {
        self.horizon(self.completed - (self.behind >> wave & 1))
    }

    /// The time of the wave's next access.
    #[inline(always)]
    pub fn advance(&mut self, number: usize, kind: Kind) -> u32 {
        let (bit, bits) = (1 << number, self.layout.tick_bits);
        let floor = self.barriers(number).min(self.layout.max_barriers) << bits;
        let (wave, ceiling) = (&mut self.waves[number], floor + (1 << bits) - TICK);
        // A wave that spins on a lock would soon run out of ticks.
        let mut ticks = wave.last.writes() && (wave.last, kind) != (Kind::Exchange, Kind::Exchange);
        if self.wrote_shared & bit != 0 {
            (wave.at_shared_write, ticks) = (wave.time, true);
            self.wrote_shared &= !bit;
        }
        wave.time = (wave.time + TICK * u32::from(ticks)).clamp(floor + TICK, ceiling);
        wave.last = kind;
        let is_fenced = self.unfenced & bit == 0 || wave.time == ceiling;
        if kind.class() == Class::Store || kind == Kind::Sum {
            self.unfenced |= bit;
            wave.last_write = wave.time;
        }
        wave.time | (FENCED * u32::from(is_fenced))
    }

    /// How another wave's access stands to the next of this one.
    #[inline(always)]
    pub fn relation(&self, wave: usize, earlier: Stamp) -> Relation {
        let (group, time) = (
            self.layout.group(earlier),
            self.layout.time(earlier) & !FENCED,
        );
        if group == self.group && time <= self.passed(wave) {
            Relation::Ordered
        } else if self.news == 0 {
            Relation::Unordered
        } else {
            self.relation_by_flags(wave, earlier, group, time)
        }
    }

    fn relation_by_flags(&self, wave: usize, earlier: Stamp, group: u64, time: u32) -> Relation {
        let known =
            |agent| (self.common.time_of(agent)).max(self.waves[wave].knowledge.time_of(agent));
        let writer = self.layout.wave(earlier);
        let agents = [Agent::group(group), Agent::wave(group, writer)];
        let [barrier, flag] = agents.map(known);
        if let Some(fences) = &self.fences {
            let is_data = matches!(
                earlier.kind(),
                Kind::Write | Kind::VolatileWrite | Kind::Unlock | Kind::Sum
            );
            let is_fenced = match group == self.group {
                true => time <= barrier || fences.lie_between(writer, time.into(), flag.into()),
                false => agents.iter().any(|agent| time <= known(agent.fenced())),
            };
            let is_offered = |agent: &Agent| time <= self.unacquired.time_of(agent.fenced());
            return match () {
                _ if time > barrier.max(flag) => Relation::Unordered,
                // A write with the flag's own time is the flag.
                _ if is_fenced || !is_data || time == flag & !FENCED => Relation::Ordered,
                _ if group != self.group && agents.iter().any(is_offered) => Relation::Unacquired,
                _ => Relation::Unfenced,
            };
        } else if time <= barrier {
            return Relation::Ordered;
        }
        // A time does not say since when stores went unfenced, so only the last one before the flag is held to.
        let is_unfenced = flag == time + TICK
            && group != self.group
            && matches!(earlier.kind(), Kind::Write | Kind::AnyWrite);
        match (time <= flag, is_unfenced) {
            (false, _) => Relation::Unordered,
            (true, true) => Relation::Unfenced,
            (true, false) => Relation::Ordered,
        }
    }

    /// Adds the store, and what its wave and its group's barriers put before it.
    pub fn add_store(&self, knowledge: &mut Knowledge, store: Stamp) -> bool {
        let (group, wave) = (self.layout.group(store), self.layout.wave(store));
        knowledge.raise(
            Agent::group(group),
            self.horizon(self.layout.barriers(store)),
        ) | knowledge.raise(Agent::wave(group, wave), self.layout.time(store))
    }

    #[inline(always)]
    pub fn has_acquired(&self, wave: usize) -> bool {
        !self.common.is_empty() || !self.waves[wave].knowledge.is_empty()
    }

    /// What the wave has learnt from flags and locks, by itself or through a barrier.
    pub fn acquired(&self, wave: usize) -> Knowledge {
        let mut knowledge = self.waves[wave].knowledge.clone();
        knowledge.join(&self.common);
        knowledge
    }

    /// All that is ordered before one of the group's own writes.
    pub fn released_by(&self, write: Stamp) -> Knowledge {
        let mut knowledge = self.acquired(self.layout.wave(write));
        self.add_store(&mut knowledge, write);
        knowledge
    }

    pub fn acquire(&mut self, wave: usize, knowledge: &Knowledge, is_relaxed: bool) {
        let own = &mut self.waves[wave].knowledge;
        self.news += u64::from(match is_relaxed {
            true => self.unacquired.join(knowledge) | own.join(&knowledge.without_fences()),
            false => own.join(knowledge),
        });
    }

    /// The wave has atomically read what `store` may have stored.
    pub fn acquire_store(&mut self, wave: usize, store: Stamp) {
        let is_own = self.layout.group(store) == self.group
            && (self.layout.wave(store) == wave || self.layout.time(store) <= self.passed(wave));
        if !is_own {
            let mut knowledge = std::mem::take(&mut self.waves[wave].knowledge);
            self.news += u64::from(self.add_store(&mut knowledge, store));
            self.waves[wave].knowledge = knowledge;
        }
    }

    #[inline(always)]
    pub fn write_shared(&mut self, waves: u32) {
        self.wrote_shared |= waves;
    }

    /// The wave has read a flag or a lock in shared memory, which any write to that memory may have set.
    pub fn acquire_shared(&mut self, number: usize) {
        let mut knowledge = std::mem::take(&mut self.waves[number].knowledge);
        let passed = self.passed(number);
        for (other, wave) in self
            .waves
            .iter()
            .enumerate()
            .filter(|&(other, _)| other != number)
        {
            let time = match self.wrote_shared >> other & 1 {
                0 => wave.at_shared_write,
                _ => wave.time,
            };
            let agent = Agent::wave(self.group, other);
            let is_news = time > passed && knowledge.raise(agent, time | FENCED);
            self.news += u64::from(is_news | knowledge.join(&wave.knowledge));
        }
        self.waves[number].knowledge = knowledge;
    }
}
