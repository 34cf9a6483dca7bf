//! What orders the accesses of different waves: barriers, gates, locks, flags and fences.

use super::Detector;
use crate::emulator::checks::fences::Fences;
use crate::emulator::checks::shared_races::backlog::Release;
use crate::emulator::checks::shared_races::history::Kind;
use crate::emulator::engine::memory::SHARED_APERTURE;
use crate::emulator::engine::row::lanes;
use crate::emulator::engine::synchronisation::Synchronisation;

/// Bounds the memory that a group spends on remembering its atomic operations.
const MAX_LOCKS: usize = 1 << 16;

/// What atomic operations have left at one address.
#[derive(Default)]
pub struct Lock {
    released: Vec<u64>,
    /// The waves that swapped it, as bits. A plain store by one of them is an unlock.
    takers: u32,
}

impl Detector {
    pub fn fence(&mut self, waves: u32) {
        if let Some(fences) = &mut self.fences {
            let time = self.clocks.tick();
            lanes(waves).for_each(|wave| fences.add(wave, time));
        }
    }

    #[inline(always)]
    pub fn forget_fences(&mut self) {
        self.fences.iter_mut().for_each(Fences::clear);
        self.has_flags = false;
    }

    pub fn pass(&mut self, event: Synchronisation) {
        self.fence(event.releasing());
        let (clocks, gates) = (&mut self.clocks, &mut self.shadow.gates);
        match event {
            Synchronisation::Arrive(gate, waves) => {
                lanes(waves).for_each(|wave| clocks.release(wave, clocks.now, gates.filling(gate)));
            }
            Synchronisation::Deliver(tracker, gate, waves) => {
                lanes(waves).for_each(|wave| clocks.deliver(wave, tracker, gates.filling(gate)));
            }
            Synchronisation::Complete(gate) => gates.complete(gate),
            Synchronisation::Leave(gate, waves) => {
                let released = gates.last_complete(gate).map_or(&[][..], Vec::as_slice);
                lanes(waves).for_each(|wave| clocks.acquire(wave, released));
            }
            Synchronisation::Commit(queue, waves) => {
                lanes(waves).for_each(|wave| clocks.commit(wave, queue));
            }
            Synchronisation::Wait {
                queue,
                left,
                wave,
                team,
            } => clocks.wait(wave, queue, left, team),
        }
    }

    pub fn arrive(&mut self, wave: usize) {
        self.clocks.arrive(wave);
        self.previous[wave] = None;
        self.barriers[wave] = self.barriers[wave].wrapping_add(1);
    }

    pub fn barriers(&self, wave: usize) -> u32 {
        self.barriers[wave]
    }

    pub(super) fn has_taken(&self, wave: usize, address: u64) -> bool {
        self.shadow
            .locks
            .get(&address)
            .is_some_and(|lock| lock.takers >> wave & 1 != 0)
    }

    /// Memory order is not in the instruction, so every atomic operation is taken to release.
    pub fn synchronise(&mut self, release: Release, acquires: bool) {
        let Release {
            address,
            time,
            kind,
            ..
        } = release;
        let wave = usize::from(release.wave);
        self.has_flags |= acquires && self.fences.is_some();
        let is_new = match kind {
            Kind::Atomic | Kind::Exchange => self.shadow.locks.len() < MAX_LOCKS,
            // Few plain stores set a flag, so they get only a small share of the table.
            Kind::Write => self.shadow.locks.len() < MAX_LOCKS / 16,
            Kind::Read | Kind::Poll => false,
        };
        let lock = match is_new {
            true => Some(self.shadow.locks.entry(address).or_default()),
            false => self.shadow.locks.get_mut(&address),
        };
        let Some(lock) = lock else { return };
        if acquires {
            self.clocks.acquire(wave, &lock.released);
        }
        if kind != Kind::Poll {
            self.clocks.release(wave, time, &mut lock.released);
        }
        lock.takers |= u32::from(kind == Kind::Exchange) << wave;
        self.shadow.has_takers |= lock.takers != 0 && address >= SHARED_APERTURE;
    }

    /// The store that set a flag is taken to have been a release.
    pub(super) fn acquire_from_writer(&mut self, wave: usize, address: usize) {
        let history = self.shadow.words[address / 4].history_of(address % 4);
        let [write, _] = history.writes.0;
        if write.time > self.clocks.group_start {
            self.clocks.acquire_write(wave, &write);
        }
    }
}
