//! Shares a dispatch's groups out among host threads.
//!
//! Groups start in order, and a thread normally runs one at a time, so memory does not grow with
//! the grid. A thread takes on more only when all that it has are waiting, as they do at a
//! barrier across the grid. The groups of a cluster start together, on one thread.

use super::block_cache::BlockCache;
use super::cluster::Membership;
use super::dispatch::Dispatch;
use super::group::{Group, Turn};
use super::memory::View;
use super::stall::Stalls;
use super::standing::Standing;
use super::tally::Ledger;
use crate::finding::{Ending, FindingKind, Stopped};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A launch that is over sooner than this is not worth starting threads for.
const SOLO_TIME: Duration = Duration::from_millis(1);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// How long a thread rests when its groups are waiting and another thread's are not.
const IDLE_TIME: Duration = Duration::from_micros(50);
/// Groups claimed at once, so that threads seldom touch the shared counter.
const MAX_BATCH: u64 = 64;
/// How many groups may be under way at once unless the launch is cooperative.
const MAX_RESIDENT_GROUPS: usize = 1024;
const MAX_RESIDENT_THREADS: usize = 1 << 18;
const MAX_RESIDENT_PRIVATE_BYTES: usize = 64 << 20;
/// Reading the clock takes as long as a short group does, so it waits for this much work.
const CLOCK_INSTRUCTIONS: u64 = 1 << 14;
const MAX_JOBS: usize = 1024;
/// After a fault, how many turns a thread's lower groups may take, counted for each wave. That is about 30 million
/// instructions. A limit in time would let the host's load decide which fault is reported.
const TURNS_AFTER_FAULT: usize = 1024;
/// How many blocks each wave runs in a survey: its share of a thread's allowance, within bounds.
const SURVEY_ALLOWANCE: usize = 1 << 17;
const SURVEY_STEPS: (usize, usize) = (64, 2048);

#[derive(Clone, Copy, Default)]
pub struct Scheduling<'a> {
    /// Host threads; `None` uses every core. With one, a run is the same every time.
    pub jobs: Option<NonZeroUsize>,
    pub timeout: Option<Duration>,
    /// Setting it ends the run as a time-out would.
    pub cancel: Option<&'a AtomicBool>,
    /// Called now and then, from any thread, with the groups finished and the groups in all.
    pub progress: Option<fn(u64, u64)>,
    /// Keeps every group under way at once, however many there are.
    pub cooperative: bool,
    pub host: Option<&'a dyn Host>,
    /// True if other threads of the process may write global memory, so that no wait for it is endless.
    pub has_other_writers: bool,
}

/// Answers what waves ask of the host through memory. It is called between turns, so that it needs no thread
/// and a wave that waits for it is never taken to be stuck.
pub trait Host: Sync {
    /// Answers the requests that are waiting. Gives a count that rises whenever a call, on any thread, has
    /// answered one. `None` ends the run as a time-out would.
    fn serve(&self) -> Option<u64>;
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How a launch ended, and what its groups reported.
pub struct Run {
    pub ending: Ending,
    pub ledger: Ledger,
    pub stopped: Option<Stopped>,
    /// Empty unless the clock, the user or a deadlock stopped it.
    pub standing: Standing,
}

/// What threads leave behind when they stop.
#[derive(Default)]
struct Remains {
    ledger: Ledger,
    standing: Standing,
    groups_under_way: u64,
}

struct Schedule<'a> {
    dispatch: &'a Dispatch<'a>,
    options: &'a Scheduling<'a>,
    total: u64,
    batch: u64,
    max_resident: usize,
    started: Instant,
    next: AtomicU64,
    finished: AtomicU64,
    /// Groups under way beyond each thread's first.
    extra_resident: AtomicUsize,
    /// Threads with a group that is not waiting.
    busy: AtomicUsize,
    stop: AtomicBool,
    /// When progress was last reported, as a count of intervals since the start.
    last_progress: AtomicU64,
    stalls: Mutex<Stalls>,
    /// The lowest index of a group that has faulted, or `u64::MAX`.
    first_fault: AtomicU64,
    /// Whether some fault is other than a deadlock.
    has_crashed: AtomicBool,
    remains: Mutex<Remains>,
}

pub fn run(dispatch: &Dispatch, options: &Scheduling) -> Run {
    let total = dispatch.grid.group_count();
    let private_bytes = dispatch.fixed_private_bytes.max(1) as usize;
    let threads = MAX_RESIDENT_THREADS.min(MAX_RESIDENT_PRIVATE_BYTES / private_bytes);
    let cluster_size = dispatch.grid.cluster_size() as u64;
    let schedule = Schedule {
        dispatch,
        options,
        total,
        batch: if options.cooperative {
            cluster_size
        } else {
            ((total / 4096).clamp(1, MAX_BATCH)).next_multiple_of(cluster_size)
        },
        max_resident: MAX_RESIDENT_GROUPS.min(threads / dispatch.grid.threads_per_group()),
        started: Instant::now(),
        next: AtomicU64::new(0),
        finished: AtomicU64::new(0),
        extra_resident: AtomicUsize::new(0),
        busy: AtomicUsize::new(0),
        stop: AtomicBool::new(false),
        last_progress: AtomicU64::new(0),
        stalls: Mutex::default(),
        first_fault: AtomicU64::new(u64::MAX),
        has_crashed: AtomicBool::new(false),
        remains: Mutex::default(),
    };
    std::thread::scope(|scope| {
        let mut has_helpers = false;
        Worker::new(&schedule).run(&mut |elapsed| {
            if elapsed < SOLO_TIME || std::mem::replace(&mut has_helpers, true) {
                return;
            }
            let jobs = options
                .jobs
                .or_else(|| std::thread::available_parallelism().ok());
            let unclaimed = total.saturating_sub(schedule.next.load(Relaxed)) / cluster_size;
            for _ in 0..unclaimed.min(jobs.map_or(0, |jobs| jobs.get().min(MAX_JOBS) as u64 - 1)) {
                let help = || Worker::new(&schedule).run(&mut |_| {});
                // The threads that did start finish the work.
                if std::thread::Builder::new()
                    .spawn_scoped(scope, help)
                    .is_err()
                {
                    break;
                }
            }
        });
    });

    let remains = std::mem::take(&mut *lock(&schedule.remains));
    let finished = schedule.finished.load(Acquire);
    Run {
        ending: match remains.ledger.fault {
            Some(_) => Ending::Faulted,
            None if finished < total => Ending::TimedOut,
            None => Ending::Finished,
        },
        stopped: (finished < total).then(|| Stopped {
            groups_finished: finished,
            groups_under_way: remains.groups_under_way,
            groups_not_started: total - finished - remains.groups_under_way,
        }),
        ledger: remains.ledger,
        standing: remains.standing,
    }
}

impl Schedule<'_> {
    fn has_room(&self) -> bool {
        self.options.cooperative || self.extra_resident.load(Relaxed) < self.max_resident
    }

    /// Obeys the time limit and reports progress.
    fn tick(&self, elapsed: Duration) {
        let is_cancelled = self
            .options
            .cancel
            .is_some_and(|cancel| cancel.load(Relaxed));
        if is_cancelled || self.options.timeout.is_some_and(|limit| elapsed >= limit) {
            self.stop.store(true, Relaxed);
        }
        let interval = elapsed.div_duration_f32(PROGRESS_INTERVAL) as u64;
        if let Some(progress) = self.options.progress
            && self.last_progress.load(Relaxed) < interval
            && self.last_progress.fetch_max(interval, Relaxed) < interval
        {
            progress(self.finished.load(Relaxed), self.total);
        }
    }
}

struct Worker<'a> {
    schedule: &'a Schedule<'a>,
    cache: BlockCache<'a>,
    global: View<'a>,
    entry_block: usize,
    claimed: Range<u64>,
    /// Finished groups that the shared count does not include yet.
    uncounted: u64,
    /// The work of the groups that have finished since the clock was read.
    unclocked: u64,
    #[allow(
        clippy::vec_box,
        reason = "a group moves in and out for each few hundred instructions"
    )]
    resident: Vec<Box<Group>>,
    /// The last groups to finish, whose memory the next ones take over.
    #[allow(clippy::vec_box, reason = "as above")]
    spares: Vec<Box<Group>>,
    is_busy: bool,
    /// What [`Host::serve`] last gave.
    answers: u64,
    /// Whether all of its groups were waiting in their last turns.
    is_waiting: bool,
    turns_after_fault: usize,
    ledger: Ledger,
}

impl<'a> Worker<'a> {
    fn new(schedule: &'a Schedule<'a>) -> Self {
        let dispatch = schedule.dispatch;
        let mut cache = BlockCache::new(dispatch.frontend);
        let entry_block = cache.find(dispatch.entry, dispatch.mode);
        // What the checks count depends on the order of waves, and must not depend on the number of threads.
        if dispatch.checker.is_some() && schedule.total > 2 {
            cache.explore();
        }
        Self {
            schedule,
            entry_block,
            cache,
            global: View::new(dispatch.memory),
            claimed: 0..0,
            uncounted: 0,
            unclocked: 0,
            resident: Vec::new(),
            spares: Vec::new(),
            is_busy: false,
            answers: 0,
            is_waiting: false,
            turns_after_fault: 0,
            ledger: Ledger::default(),
        }
    }

    /// `after_turn` is given the time since the launch began.
    fn run(mut self, after_turn: &mut dyn FnMut(Duration)) {
        let schedule = self.schedule;
        while self.may_go_on() && (!self.resident.is_empty() || self.admit()) {
            let (mut position, mut all_wait) = (0, true);
            while position < self.resident.len() && self.may_go_on() {
                let turn = self.turn(position);
                all_wait &= matches!(turn, Turn::Sleeping | Turn::Spinning);
                position += usize::from(!matches!(turn, Turn::Finished));
                if self.unclocked >= CLOCK_INSTRUCTIONS || !matches!(turn, Turn::Finished) {
                    self.unclocked = 0;
                    let elapsed = schedule.started.elapsed();
                    schedule.tick(elapsed);
                    after_turn(elapsed);
                }
            }
            self.set_busy(!all_wait);
            self.is_waiting = all_wait;
            if self.resident.is_empty() || !self.may_go_on() {
                continue;
            }
            self.count_finished();
            // These groups may be waiting for a group that another thread is still running.
            let is_stalled = all_wait && schedule.busy.load(Relaxed) == 0;
            if is_stalled || schedule.options.cooperative {
                // Doubling keeps the turns wasted on waiting groups in proportion to their number.
                let mut wanted = 0..self.resident.len();
                while wanted.next().is_some() && schedule.has_room() && self.admit() {}
            }
            if all_wait && (!is_stalled || schedule.options.has_other_writers) {
                std::thread::sleep(IDLE_TIME);
            }
        }
        self.count_finished();
        self.set_busy(false);
        let standing = self.survey();
        let mut remains = lock(&schedule.remains);
        remains.ledger.merge(self.ledger);
        remains.standing.merge(standing);
        remains.groups_under_way += self.resident.len() as u64;
    }

    /// After a fault, lower groups go on, so that the fault reported is the one that a single thread would meet.
    /// Those that wait may be waiting for the group that faulted.
    fn may_go_on(&self) -> bool {
        let first_fault = self.schedule.first_fault.load(Relaxed);
        let has_lower_work = || {
            let oldest = self.resident.first().map(|group| group.placement.index);
            let next = oldest.or(self.claimed.clone().next());
            next.is_some_and(|index| index < first_fault)
                && !self.is_waiting
                && self.turns_after_fault < TURNS_AFTER_FAULT
                && self.ledger.fault.is_none()
        };
        !self.schedule.stop.load(Relaxed) && (first_fault == u64::MAX || has_lower_work())
    }

    /// Where the waves of its unfinished groups stand, unless a fault other than a deadlock is the reason.
    fn survey(&mut self) -> Standing {
        let (schedule, mut standing) = (self.schedule, Standing::default());
        if schedule.has_crashed.load(Relaxed) {
            return standing;
        }
        let waves = self.resident.len() * schedule.dispatch.waves_per_group();
        let steps = (SURVEY_ALLOWANCE / waves.max(1)).clamp(SURVEY_STEPS.0, SURVEY_STEPS.1);
        for group in &mut self.resident {
            group.swap_with_seat();
            let stands = group.survey(schedule.dispatch, &mut self.cache, &mut self.global, steps);
            group.swap_with_seat();
            standing.add_group(group.placement.index, stands);
        }
        standing
    }

    fn set_busy(&mut self, is_busy: bool) {
        match (std::mem::replace(&mut self.is_busy, is_busy), is_busy) {
            (false, true) => self.schedule.busy.fetch_add(1, Relaxed),
            (true, false) => self.schedule.busy.fetch_sub(1, Relaxed),
            _ => return,
        };
    }

    fn count_finished(&mut self) {
        if self.uncounted > 0 {
            self.schedule
                .finished
                .fetch_add(std::mem::take(&mut self.uncounted), Release);
        }
    }

    /// Starts the next group or cluster, if there is one.
    fn admit(&mut self) -> bool {
        let schedule = self.schedule;
        if self.claimed.is_empty() && self.claimed.end < schedule.total {
            self.count_finished();
            let first = schedule.next.fetch_add(schedule.batch, Relaxed);
            self.claimed = first..(first + schedule.batch).min(schedule.total);
        }
        let Some(first) = self.claimed.next() else {
            return false;
        };
        let grid = &schedule.dispatch.grid;
        match grid.cluster_size() {
            1 => _ = self.start(first),
            size => {
                self.claimed.start = first + size as u64;
                for (earlier, membership) in (first..).zip(Membership::all(size)) {
                    self.start(grid.starting(earlier)).join(membership);
                }
            }
        }
        true
    }

    #[inline(always)]
    fn start(&mut self, index: u64) -> &mut Group {
        let schedule = self.schedule;
        let spare = self.spares.pop();
        let mut group = spare.unwrap_or_else(|| Box::new(Group::new(schedule.dispatch)));
        group.start(schedule.dispatch, index, self.entry_block, &self.cache);
        if !self.resident.is_empty() {
            schedule.extra_resident.fetch_add(1, Relaxed);
        }
        self.resident.push_mut(group)
    }

    /// Gives a group a turn, and retires it if that finishes it.
    fn turn(&mut self, position: usize) -> Turn {
        let (schedule, group) = (self.schedule, &mut self.resident[position]);
        let dispatch = schedule.dispatch;
        group.swap_with_seat();
        let mut turn = group.turn(dispatch, &mut self.cache, &mut self.global);
        if let Some(host) = schedule.options.host
            && matches!(turn, Ok(Turn::Busy | Turn::Sleeping | Turn::Spinning))
            && let answers = host.serve()
            && answers != Some(self.answers)
        {
            schedule.stop.fetch_or(answers.is_none(), Relaxed);
            self.answers = answers.unwrap_or(self.answers);
            // An answer may let this group go on, and may have freed memory.
            (turn, self.global) = (Ok(Turn::Busy), View::new(dispatch.memory));
        }
        if matches!(turn, Ok(Turn::Spinning)) {
            let (effects, finished) = (
                group.effects() + self.answers,
                schedule.finished.load(Acquire),
            );
            let is_frozen = lock(&schedule.stalls).close_cycle(
                &mut group.spinning,
                effects,
                finished,
                schedule.total,
            );
            let is_frozen = is_frozen && !schedule.options.has_other_writers;
            turn = group
                .held_barrier(dispatch, &self.cache, is_frozen)
                .map_or(turn, Err);
        }
        let index = group.placement.index;
        for incident in group.take_incidents() {
            self.ledger.add_check(index, incident);
        }
        group.end_turn();
        let turn = turn.unwrap_or_else(|incident| {
            let is_deadlock = incident.finding.kind == FindingKind::BarrierDeadlock;
            schedule.has_crashed.fetch_or(!is_deadlock, Relaxed);
            schedule.first_fault.fetch_min(index, Relaxed);
            self.ledger.add_fault(index, *incident);
            Turn::Busy
        });
        if matches!(turn, Turn::Busy) && schedule.first_fault.load(Relaxed) != u64::MAX {
            self.turns_after_fault += dispatch.waves_per_group();
        }
        if matches!(turn, Turn::Finished) {
            self.unclocked += group.work();
            self.spares.truncate(dispatch.grid.cluster_size() - 1);
            self.spares.push(self.resident.remove(position));
            self.uncounted += 1;
            if !self.resident.is_empty() {
                schedule.extra_resident.fetch_sub(1, Relaxed);
            }
        }
        turn
    }
}
