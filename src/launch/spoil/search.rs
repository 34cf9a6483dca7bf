//! The worker that runs the recorded build on overwritten memory, to see what it writes again.
//!
//! A trial overwrites what the recording left unchanged in some buffers. If each such element then comes back as
//! recorded or stays as it is, and all others end as recorded, those that came back are results. Anything else means
//! that some of it is input. Zeros are tried first, because they are the safest index or count.
//!
//! A buffer with inputs may hold results too: a structure, or a slab that arrays were carved from. So at the end those
//! buffers are changed only slightly, to see where the launches write, and what they wrote is tried alone.

use super::overwrite::{self, Aftermath, Fill};
use crate::backends::Emulation;
use crate::data::{Changes, Frames, Tolerance};
use crate::launch::execute::context::Context;
use crate::launch::plan::Plan;
use crate::launch::request::Request;
use crate::worker::Parent;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

/// A trial has hung after this many times the usual run, and this much more. One that is cut off too soon would pass
/// a result off as an input.
const HANG_FACTOR: u32 = 10;
const HANG_MARGIN: Duration = Duration::from_secs(2);

/// All that the answer depends on. It names none of the user's other files, which may be pipes.
#[derive(Serialize, Deserialize)]
pub(super) struct Question {
    /// Its launch file.
    pub recording: OsString,
    /// The positions of the launches whose results are wanted.
    pub launches: Vec<usize>,
    pub device: Option<String>,
    pub views: Vec<String>,
    pub ignores: Vec<String>,
    pub tolerance: Tolerance,
    pub timeout: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    question: Question,
    /// `None` for the first worker.
    pub(super) left: Option<Trials>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Trials {
    /// The last comes first.
    waiting: Vec<Trial>,
    /// The positions of the buffers that are known to hold inputs other than zeros.
    with_inputs: Vec<usize>,
    /// How long a run takes, once the recorded build has been seen to give its result.
    usual: Option<Duration>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Trial {
    /// Positions among the candidates, or for a slight fill among the buffers with inputs.
    buffers: Range<usize>,
    fill: Fill,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// Changes to the memory that the launches undo. They go on top of those that were found earlier.
    Found(Frames),
    /// What is left to do if nothing more is heard of this worker.
    Left(Trials),
    Failed(String),
}

impl Task {
    pub(super) fn new(question: Question) -> Self {
        let left = None;
        Self { question, left }
    }

    pub fn recording(&self) -> &Path {
        self.question.recording.as_ref()
    }

    pub(super) fn is_done(&self) -> bool {
        (self.left.as_ref()).is_some_and(|left| left.waiting.is_empty())
    }
}

impl Trial {
    /// None for one buffer.
    fn halves(&self) -> impl Iterator<Item = Self> + use<> {
        let (Range { start, end }, fill) = (self.buffers.clone(), self.fill);
        let middle = start.midpoint(end);
        let halves = (middle > start).then_some([middle..end, start..middle]);
        (halves.into_iter().flatten()).map(move |buffers| Self { buffers, fill })
    }
}

/// `recording` is the request that the task's launch file makes by itself.
pub fn work(task: Task, recording: Result<Request>, parent: &Parent) -> Result<()> {
    let search = || Search::new(&task.question, recording?, parent)?.run(task.left);
    search().or_else(|error| Ok(parent.send(&Message::Failed(format!("{error:#}")))?))
}

struct Search<'a> {
    context: Context,
    plan: Plan,
    /// The positions of the buffers that may hold results. The first `named` are those that arguments point to.
    candidates: Vec<usize>,
    named: usize,
    /// The positions of the other buffers that are compared.
    inputs: Vec<usize>,
    timeout: Option<Duration>,
    parent: &'a Parent,
}

impl<'a> Search<'a> {
    fn new(question: &Question, own: Request, parent: &'a Parent) -> Result<Self> {
        let device = question.device.as_deref().map(str::parse).transpose();
        let request = Request {
            device: device.map_err(anyhow::Error::msg)?,
            views: question.views.clone(),
            ignores: question.ignores.clone(),
            tolerance: question.tolerance,
            timeout: question.timeout,
            poisons: Vec::new(),
            prints: Vec::new(),
            expects: Vec::new(),
            emulation: Emulation {
                jobs: own.emulation.jobs,
                ..Emulation::default()
            },
            ..own
        };
        crate::data::parallel::limit_threads(request.emulation.jobs);
        let mut context = Context::new(true);
        let validated = context.validate(&request, None)?;
        let plan = context.plan(&request, validated, None)?;
        let [mut candidates, mut unnamed, mut inputs] = <[Vec<_>; 3]>::default();
        for (position, buffer) in plan.buffers.iter().enumerate() {
            let Some((recorded, _)) = buffer.reference() else {
                continue;
            };
            let may_write = plan.may_write(buffer, |step| question.launches.contains(&step));
            match (may_write, recorded.address_of(&buffer.name)) {
                (true, Some(_)) => candidates.push(position),
                (true, None) => unnamed.push(position),
                (false, _) => inputs.push(position),
            }
        }
        let named = candidates.len();
        candidates.extend(unnamed);
        Ok(Self {
            context,
            plan,
            candidates,
            named,
            inputs,
            timeout: request.timeout,
            parent,
        })
    }

    /// Goes on until no trial is left, or a fault or a hang ends this process's use of the GPU.
    fn run(mut self, left: Option<Trials>) -> Result<()> {
        let trials = [
            (0..usize::MAX, Fill::Lowered),
            (self.named..self.candidates.len(), Fill::Zeros),
            (0..self.named, Fill::Zeros),
        ];
        let mut left = left.unwrap_or(Trials {
            waiting: trials.map(|(buffers, fill)| Trial { buffers, fill }).into(),
            with_inputs: self.inputs.clone(),
            usual: None,
        });
        while !self.context.needs_new_process
            && let Some(mut trial) = left.waiting.pop()
        {
            let (is_slight, is_first) = (trial.fill.is_slight(), matches!(trial.fill, Fill::Zeros));
            let all = if is_slight {
                &left.with_inputs
            } else {
                &self.candidates
            };
            trial.buffers.end = trial.buffers.end.min(all.len());
            let mut group = all[trial.buffers.clone()].to_vec();
            if let Fill::Nudged = trial.fill {
                group.retain(|&position| !self.may_hold_offsets(position));
            }
            match group[..] {
                _ if is_slight => {}
                // Most arguments are inputs, so halving would take more trials than one for each. Most other memory is idle.
                [_, _, ..] if trial.buffers.start < self.named => {
                    left.waiting.extend(trial.halves());
                    continue;
                }
                // Floats are no index or count.
                [only] if self.plan.buffers[only].array.element.is_float() => {
                    trial.fill = Fill::Marks
                }
                _ => {}
            }
            let start = overwrite::unchanged(&self.plan, &group, trial.fill, None)?;
            if !start.is_empty() {
                let usual = left.usual.map_or_else(|| self.time_usual_run(), Ok)?;
                left.usual = Some(usual);
                let mut if_lost = left.clone();
                if_lost.waiting.extend(trial.halves());
                // A buffer that bore zeros has shown its results already, and raising its zeros would invite a fault.
                if group.len() == 1 && is_first {
                    if_lost.with_inputs.extend(&group);
                }
                self.parent.send(&Message::Left(if_lost.clone()))?;
                let limit = usual * HANG_FACTOR + HANG_MARGIN;
                self.plan.timeout = Some(self.timeout.map_or(limit, |own| own.min(limit)));
                let is_settled = match is_slight {
                    true => self.try_among_inputs(start, &group)?,
                    false => self.try_out(start, group.len() == 1)?,
                };
                if !is_settled {
                    left = if_lost;
                    continue;
                }
            }
            let next = trial.fill.for_zeros();
            left.waiting
                .extend(next.map(|fill| Trial { fill, ..trial }));
        }
        Ok(self.parent.send(&Message::Left(left))?)
    }

    /// To raise a zero among those would move a whole array's writes past its end.
    fn may_hold_offsets(&self, position: usize) -> bool {
        let buffer = &self.plan.buffers[position];
        self.inputs.contains(&position) && !buffer.is_raw() && !buffer.array.element.is_float()
    }

    fn time_usual_run(&mut self) -> Result<Duration> {
        let start = Instant::now();
        ensure!(
            self.launch(Frames::default())?.is_as_recorded,
            "it does not give the recorded result on {}",
            self.plan.choice.device.id
        );
        Ok(start.elapsed())
    }

    /// Reports the results among `start`, and says whether it holds no input.
    fn try_out(&mut self, start: Frames, may_narrow: bool) -> Result<bool> {
        let mut last = self.launch(start.clone())?;
        let has_no_input = last.is_as_recorded;
        // One buffer may hold both inputs and results. What was written is then tried alone.
        if !has_no_input && may_narrow && !last.written.is_empty() && last.written != start {
            last = self.launch(last.written)?;
        }
        self.report(last).map(|_| has_no_input)
    }

    /// Reports the results that a slight change to the `group` shows. False if the launches could not bear that, or if
    /// they need some of what they wrote.
    fn try_among_inputs(&mut self, start: Frames, group: &[usize]) -> Result<bool> {
        let seen = self.launch(start)?;
        if seen.written.is_empty() {
            return Ok(seen.has_finished);
        }
        // A tolerance would pass a slight change that a build left alone.
        let written = Changes::of(seen.written);
        let marks = overwrite::unchanged(&self.plan, group, Fill::Marks, Some(&written))?;
        let last = self.launch(marks)?;
        self.report(last)
    }

    /// What was written is a result if all is as recorded, which this says.
    fn report(&self, last: Aftermath) -> Result<bool> {
        if last.is_as_recorded && !last.written.is_empty() {
            self.parent.send(&Message::Found(last.written))?;
        }
        Ok(last.is_as_recorded)
    }

    fn launch(&mut self, start: Frames) -> Result<Aftermath> {
        self.plan.spoil(&[Changes::of(start).into()])?;
        let mut aftermath = Aftermath::default();
        (self.context).launch(&self.plan, |instance, device, completion| {
            if completion.is_finished() && completion.findings.is_empty() {
                aftermath = Aftermath::of(instance, device)?;
            }
            Ok(completion)
        })?;
        self.plan.unspoil();
        Ok(aftermath)
    }
}
