//! Finds an asynchronous read of shared memory with no proxy fence between it and the ordinary write that it reads.
//!
//! The fence may be the writer's, or that of a wave which has synchronised with the writer since. Any barrier, flag or
//! lock is taken to synchronise a wave with all that have come to any before, which can only hide a bug.

use crate::emulator::engine::access::{Access, Order, Scope, Transfer};
use crate::emulator::engine::checks::{Checks, GlobalAccess, SharedAccess};
use crate::emulator::engine::declarations::{Declarations, shared_place};
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::incident::{Actor, Incident, Key};
use crate::emulator::engine::row::{ROW_LANES, lanes};
use crate::emulator::engine::synchronisation::Synchronisation;
use crate::emulator::engine::tally::Tally;
use crate::finding::{Finding, FindingKind};
use std::ops::Range;
use std::sync::Arc;

const KIND: FindingKind = FindingKind::SharedRace;

/// A word's last ordinary write. Its time is 0 if another sort of write has followed.
#[derive(Clone, Copy, Default)]
struct Write {
    time: u64,
    pc: u32,
    thread: u16,
}

/// Times, each the latest up to which something holds of the wave's writes.
#[derive(Clone, Copy, Default)]
struct Wave {
    written: u64,
    released: u64,
    fenced: u64,
}

pub struct Proxies {
    declared: Arc<Declarations>,
    words: Vec<Write>,
    /// It runs on from group to group, so old writes need no clearing.
    now: u64,
    waves: Vec<Wave>,
    /// For each wave, what all had released when it last synchronised.
    acquired: Vec<Vec<Wave>>,
    /// It covers every write that has yet to be fenced.
    unfenced: Option<Range<u32>>,
    /// True while `words` are those of another group of the cluster.
    is_away: bool,
    tally: Tally,
}

fn words_of(access: &SharedAccess, lane: usize) -> Range<usize> {
    let start = access.offsets[lane];
    start as usize / 4..(start + access.op.bytes).div_ceil(4) as usize
}

impl Proxies {
    pub fn new(dispatch: &Dispatch, declared: Arc<Declarations>) -> Self {
        let waves = vec![Wave::default(); dispatch.waves_per_group()];
        Self {
            declared,
            words: vec![Write::default(); dispatch.shared_bytes.div_ceil(4) as usize],
            now: 0,
            acquired: vec![waves.clone(); waves.len()],
            waves,
            unfenced: None,
            is_away: false,
            tally: Tally::default(),
        }
    }

    /// See [`Checks::swap_shared`].
    pub fn swap_with(&mut self, peer: &mut Self) {
        std::mem::swap(&mut self.words, &mut peer.words);
        self.is_away ^= true;
    }

    fn release(&mut self, waves: u32) {
        lanes(waves).for_each(|wave| self.waves[wave].released = self.now);
    }

    fn acquire(&mut self, waves: u32) {
        lanes(waves).for_each(|wave| self.acquired[wave].copy_from_slice(&self.waves));
    }

    /// A volatile or atomic access may be that of a flag.
    #[inline(always)]
    fn pass_flag(&mut self, op: &Access, wave: usize) {
        if matches!(op.order, Order::Volatile | Order::Atomic(_)) {
            self.release(1 << wave);
            self.acquire(1 << wave);
        }
    }

    #[inline(always)]
    fn may_meet_unfenced(&self, span: &Range<u32>) -> bool {
        (self.unfenced.as_ref()).is_some_and(|it| it.start < span.end && span.start < it.end)
    }

    #[inline(never)]
    fn write(&mut self, access: &SharedAccess) {
        let (op, half, span) = (access.op, access.half, &access.span);
        let mut time = 0;
        if !self.is_away && !matches!(op.order, Order::Asynchronous(_)) {
            self.now += 1;
            (time, self.waves[half.wave].written) = (self.now, self.now);
            let known = self.unfenced.take().unwrap_or(span.clone());
            self.unfenced = Some(known.start.min(span.start)..known.end.max(span.end));
        } else if !self.is_away && !self.may_meet_unfenced(span) {
            return;
        }
        for lane in lanes(access.active) {
            let (pc, thread) = (op.pc as u32, (half.first_thread + lane) as u16);
            self.words[words_of(access, lane)].fill(Write { time, pc, thread });
        }
    }

    #[inline(never)]
    fn read(&mut self, access: &SharedAccess) {
        for lane in lanes(access.active) {
            let is_unfenced = |&word: &usize| {
                let write = self.words[word];
                write.time > self.waves[usize::from(write.thread) / ROW_LANES].fenced
            };
            let Some(word) = words_of(access, lane).find(is_unfenced) else {
                continue;
            };
            let (Write { pc, thread, .. }, address) = (self.words[word], 4 * word as u64);
            let writer = Actor {
                thread: thread.into(),
                pc: pc.into(),
            };
            let reader = Actor {
                thread: access.half.first_thread + lane,
                pc: access.op.pc,
            };
            self.tally.add(Key::pair(KIND, reader.pc, writer.pc), 1, || {
                let mut finding = (Finding::new(KIND, "").with_detail("cause", "missing-fence"))
                    .with_detail("fence", "fence.proxy.async")
                    .with_detail("accesses", ["read", "write"]);
                let place = shared_place(Some(&self.declared), address, &mut finding);
                finding.address = Some(address);
                finding.message = format!(
                    "a race at {place}: no `fence.proxy.async` lies between an ordinary write and this asynchronous read"
                );
                Incident::between(finding, reader, writer)
            });
        }
    }
}

impl Checks for Proxies {
    fn start_group(&mut self, _: u64) {
        self.waves
            .iter_mut()
            .for_each(|wave| wave.fenced = self.now);
        self.unfenced = None;
    }

    #[inline(always)]
    fn shared_access(&mut self, access: &SharedAccess) {
        match (access.op.transfer, access.op.order) {
            (Transfer::Load { .. }, Order::Asynchronous(_))
                if self.may_meet_unfenced(&access.span) =>
            {
                self.read(access)
            }
            (Transfer::Load { .. }, _) => {}
            _ => self.write(access),
        }
        self.pass_flag(access.op, access.half.wave);
    }

    #[inline(always)]
    fn global_access(&mut self, access: &GlobalAccess) {
        self.pass_flag(access.op, access.half.wave);
    }

    fn fence(&mut self, waves: u32, _: Scope) {
        self.release(waves);
    }

    fn fence_proxy(&mut self, wave: usize) {
        for (other, acquired) in self.waves.iter_mut().zip(&self.acquired[wave]) {
            other.fenced = other.fenced.max(acquired.released);
        }
        self.waves[wave].fenced = self.now;
        if self.waves.iter().all(|it| it.written <= it.fenced) {
            self.unfenced = None;
        }
    }

    fn arrive(&mut self, waves: u32) {
        self.release(waves);
    }

    fn leave_barrier(&mut self, waves: u32) {
        self.acquire(waves);
    }

    fn synchronise(&mut self, event: Synchronisation) {
        self.release(event.releasing());
        if let Synchronisation::Leave(_, waves) = event {
            self.acquire(waves);
        }
    }

    fn take_incidents(&mut self, _: bool) -> Vec<Incident> {
        self.tally.take()
    }
}
