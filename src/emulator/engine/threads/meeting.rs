//! Lanes that wait for others of their wave.

use super::named::Signal;
use super::paths::Path;
use super::run::Runner;
use crate::emulator::engine::incident::{Actor, Executed, Incident};
use crate::emulator::engine::lane_exit::{Meeting, NamedArrival, Venue};
use crate::emulator::engine::row::{ROW_LANES, lanes};
use crate::emulator::engine::wave::sgpr;
use crate::finding::{Finding, FindingKind};

/// Lanes of one wave, at one instruction and with one mask.
#[derive(Clone, Copy)]
pub struct Waiter {
    /// It stands after the instruction.
    pub path: Path,
    wave: usize,
    wanted: u32,
    pc: u64,
    goal: Goal,
}

#[derive(Clone, Copy)]
enum Goal {
    Meeting(Venue),
    /// A wave arrives at a barrier only with all its lanes.
    Barrier(Signal),
}

impl Waiter {
    fn lanes(&self) -> u32 {
        self.path.lanes[self.wave]
    }

    pub fn actor(&self) -> Actor {
        Actor {
            thread: self.wave * ROW_LANES + self.lanes().trailing_zeros() as usize,
            pc: self.pc,
        }
    }

    fn meets(&self, other: &Self) -> bool {
        use Venue::{Anywhere, Exchange, Here};
        (self.wave, self.wanted) == (other.wave, other.wanted)
            && match (self.goal, other.goal) {
                (Goal::Barrier(a), Goal::Barrier(b)) => a.number == b.number,
                (Goal::Meeting(a), Goal::Meeting(b)) => match (a, b) {
                    (Here, Here) => self.path.order() == other.path.order(),
                    (Anywhere { kind: a }, Anywhere { kind: b })
                    | (Exchange { kind: a, .. }, Exchange { kind: b, .. }) => a == b,
                    _ => false,
                },
                _ => false,
            }
    }
}

impl Runner<'_, '_, '_, '_> {
    fn live(&self, wave: usize) -> u32 {
        self.waves.units()[wave].word(sgpr::LIVE)
    }

    /// The waves that have lanes elsewhere.
    #[inline(always)]
    fn diverged(&self, path: &Path) -> u32 {
        let is_diverged = |&wave: &usize| path.lanes[wave] != self.live(wave);
        (lanes(path.members).filter(is_diverged)).fold(0, |mask, wave| mask | 1 << wave)
    }

    /// Takes the lanes that have to wait out of the path, which stands after the instruction at `pc`.
    #[inline(always)]
    pub fn meet(&mut self, path: &mut Path, meeting: Meeting, pc: u64) -> Executed {
        match self.diverged(path) {
            0 => Ok(()),
            diverged => self.meet_diverged(path, diverged, meeting, pc),
        }
    }

    fn meet_diverged(
        &mut self,
        path: &mut Path,
        waves: u32,
        meeting: Meeting,
        pc: u64,
    ) -> Executed {
        for wave in lanes(waves) {
            let (rows, own) = (&self.waves.halves()[wave].rows, path.lanes[wave]);
            let wanted = lanes(own).fold(0, |all, lane| all | meeting.masks.of(rows, lane));
            if wanted & self.live(wave) & !own == 0 {
                continue;
            }
            while let Some(lane) = lanes(path.lanes[wave]).next() {
                let wanted = meeting.masks.of(rows, lane);
                self.waiters.push(Waiter {
                    path: path.split(1 << wave, |_| meeting.masks.equal(rows, wanted)),
                    wave,
                    wanted,
                    pc,
                    goal: Goal::Meeting(meeting.venue),
                });
            }
            self.release(wave, path)?;
        }
        Ok(())
    }

    /// The same at a barrier. The path keeps its lanes only if there is nobody to give way to.
    #[inline(always)]
    pub fn arrive(&mut self, path: &mut Path, arrival: NamedArrival, pc: u64) -> Executed {
        for wave in lanes(self.diverged(path)) {
            let goal = Goal::Barrier(Signal::of(arrival, self.waves, (path, 1 << wave), pc)?);
            self.waiters.push(Waiter {
                path: path.split(1 << wave, |_| u32::MAX),
                wave,
                wanted: u32::MAX,
                pc,
                goal,
            });
            self.release(wave, path)?;
        }
        let mut left = path.members;
        while left != 0 {
            let together = if arrival.is_uniform() {
                left
            } else {
                left & left.wrapping_neg()
            };
            let signal = Signal::of(arrival, self.waves, (path, together), pc)?;
            (self.named).signal(together, signal, self.barrier, self.waves, self.spaces);
            left ^= together;
        }
        if arrival.waits && (self.barrier.live != path.members || self.barrier.waiting != 0) {
            self.paths.park(path);
            path.members = 0;
        }
        Ok(())
    }

    /// Lets go those waiters of a wave whose lanes have all come. They get the time that `running` has left.
    pub fn release(&mut self, wave: usize, running: &Path) -> Executed {
        let live = self.live(wave);
        loop {
            let own = || self.waiters.iter().filter(|waiter| waiter.wave == wave);
            let absent = |waiter: &Waiter| {
                let present = own().filter(|other| other.meets(waiter));
                present.fold(waiter.wanted & live, |absent, other| {
                    absent & !other.lanes()
                })
            };
            let Some(&first) = own().find(|waiter| absent(waiter) == 0) else {
                return match own().fold(live, |running, waiter| running & !waiter.lanes()) {
                    0 => Err(self.stuck(wave, absent)),
                    _ => Ok(()),
                };
            };
            *self.releases += 1;
            let mut met = Vec::from_iter(self.waiters.extract_if(.., |other| other.meets(&first)));
            for Waiter { path, .. } in &mut met {
                (path.clock, path.slice_end) = (running.clock, running.slice_end);
            }
            let is_apart = met.iter().any(|it| it.path.order() != first.path.order());
            match first.goal {
                Goal::Barrier(signal) => self.arrive_together(signal, &met),
                Goal::Meeting(Venue::Exchange { .. }) if is_apart => self.exchange_apart(&met)?,
                Goal::Meeting(_) => met.iter().for_each(|it| self.paths.make_ready(&it.path)),
            }
        }
    }

    fn arrive_together(&mut self, mut signal: Signal, met: &[Waiter]) {
        for waiter in &met[1..] {
            if let Goal::Barrier(more) = waiter.goal {
                signal.join(more);
            }
        }
        let wave = 1 << met[0].wave;
        (self.named).signal(wave, signal, self.barrier, self.waves, self.spaces);
        met.iter().for_each(|waiter| self.paths.park(&waiter.path));
    }

    /// Nothing else runs between the deposits and the last collection, so those lanes find the values as they were.
    fn exchange_apart(&mut self, met: &[Waiter]) -> Executed {
        let all = met.iter().fold(0, |all, waiter| all | waiter.lanes());
        self.waves.units_changing(0)[met[0].wave].set_word(sgpr::MET, all);
        for collects in [false, true] {
            for &Waiter { mut path, goal, .. } in met {
                let Goal::Meeting(Venue::Exchange {
                    deposit, collect, ..
                }) = goal
                else {
                    continue;
                };
                self.go_to(&mut path, if collects { collect } else { deposit });
                self.enable(&path);
                self.run_block(&mut path)?;
                if collects {
                    self.go_on(&mut path);
                    self.paths.make_ready(&path);
                }
            }
        }
        Ok(())
    }

    /// For a wave whose lanes all wait. `absent` gives the lanes that a waiter lacks.
    #[cold]
    fn stuck(&self, wave: usize, absent: impl Fn(&Waiter) -> u32) -> Box<Incident> {
        let mut own = self.waiters.iter().filter(|waiter| waiter.wave == wave);
        let first = own.next().expect("the wave has a lane");
        let missing = absent(first);
        let other = own.find(|it| it.lanes() & missing != 0).unwrap_or(first);
        let place = match other.pc == first.pc {
            true => format!("have come with the mask {:#010x}", other.wanted),
            false => "wait at another instruction".to_owned(),
        };
        let message = format!(
            "the lanes {:#010x} of wave {wave} wait for the lanes {missing:#010x}, which {place}: all that a mask \
             names must do the same with the same mask, and all of a wave must come to a barrier",
            first.lanes()
        );
        let finding = Finding::new(FindingKind::BarrierDivergence, message);
        Incident::between(finding, first.actor(), other.actor()).into()
    }
}
