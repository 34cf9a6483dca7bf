//! One job from start to end: plan, launch, check, and time if asked.

use super::collect::collect;
use super::execute::Staged;
use super::outcome::{Counterpart, Outcome, Status};
use super::repeat::{Judge, Outputs};
use super::request::Request;
use super::source::Source;
use super::timing::{self, Sampling};
use super::transfer;
use super::workbench::{Prepared, Workbench};
use crate::data::Tolerance;
use crate::fail;
use crate::finding::{Completion, Ending};
use anyhow::{Context, Result};

pub struct Job {
    pub request: Request,
    /// The same launch with another file or on another device.
    pub against: Option<Request>,
    pub repeat: u32,
    pub dry_run: bool,
    pub sampling: Option<Sampling>,
}

impl Job {
    pub fn launches_more_than_once(&self) -> bool {
        self.repeat > 1 || self.against.is_some() || self.sampling.is_some()
    }
}

pub fn perform(workbench: &mut Workbench, job: &Job) -> Outcome {
    let mut outcome = Outcome {
        dry_run: job.dry_run,
        ..Outcome::default()
    };
    if let Err(error) = (Session {
        workbench,
        job,
        outcome: &mut outcome,
    })
    .run()
    {
        outcome.fail(&error);
    }
    workbench.arrays.age();
    outcome
}

struct Session<'a> {
    workbench: &'a mut Workbench,
    job: &'a Job,
    outcome: &'a mut Outcome,
}

impl Session<'_> {
    fn run(&mut self) -> Result<()> {
        let job = self.job;
        let source = self.workbench.check(&job.request)?;
        let other_source = job
            .against
            .as_ref()
            .map(|other| self.workbench.check(other))
            .transpose()
            .context("--against")?;
        let main = self.workbench.prepare(&job.request, source)?;
        if job.sampling.is_some() && main.plan.choice.device.is_emulated() {
            let why = main
                .plan
                .choice
                .emulated_because
                .as_ref()
                .map_or(String::new(), |why| format!(" ({why})"));
            fail!(
                NoDevice,
                "bench needs a real GPU{why}: the emulator's time says nothing about one. Use `offload run` to check the kernel"
            );
        }
        let other = match job.against.as_ref().zip(other_source) {
            Some((request, source)) => Some(self.prepare_other(request, source)?),
            None => None,
        };
        self.outcome.describe(&main.plan);
        if job.repeat > 1 && job.request.tolerance != Tolerance::default() {
            self.outcome.notes.push(
                "the runs are compared with one another within the tolerance, not exactly".into(),
            );
        }
        if other.as_ref().is_some_and(|other| {
            other.plan.choice.device.id == main.plan.choice.device.id
                && other.plan.selected.image.bytes == main.plan.selected.image.bytes
        }) {
            self.outcome
                .warnings
                .push("both sides of --against are the same image on the same device".into());
        }
        if job.dry_run {
            return Ok(());
        }
        self.check(&main, other.as_ref())?;
        if let Some(sampling) = job
            .sampling
            .as_ref()
            .filter(|_| self.outcome.status == Status::Ok)
        {
            let changed: Vec<_> = self
                .outcome
                .buffers
                .iter()
                .map(|buffer| buffer.changed != Some(0))
                .collect();
            let (completion, timing) = timing::measure(self.workbench, &main, &changed, sampling)?;
            self.outcome
                .absorb(completion, &main.plan, " while it was being timed");
            self.outcome
                .warnings
                .extend(timing.iter().flat_map(timing::Timing::warnings));
            self.outcome.timing = timing;
        }
        Ok(())
    }

    fn prepare_other(&mut self, request: &Request, source: Option<Source>) -> Result<Prepared> {
        let other = self
            .workbench
            .prepare(request, source)
            .context("--against")?;
        self.outcome.against = Some(Counterpart {
            file: request.file.display().to_string(),
            device: other.plan.choice.device.id.clone(),
            kernel: other.plan.selected.kernel().name.clone(),
        });
        Ok(other)
    }

    /// Stops at the first run in which anything is wrong.
    fn check(&mut self, main: &Prepared, other: Option<&Prepared>) -> Result<()> {
        let repeat = self.job.repeat;
        let other_name = self
            .outcome
            .against
            .as_ref()
            .map(|other| format!("{} on {}", other.file, other.device));
        let mut judge = Judge::new(
            &main.plan,
            other.map(|other| &other.plan).zip(other_name.clone()),
            repeat,
        )?;
        for run in 1..=repeat {
            let in_run = if repeat > 1 {
                format!(" in run {run}")
            } else {
                String::new()
            };
            let (completion, outputs) = self.launch_main(main, repeat > 1 || other.is_some())?;
            self.outcome.absorb(completion, &main.plan, &in_run);
            let Some(outputs) = outputs else {
                return Ok(());
            };
            let mut other_outputs = None;
            if let Some((other, name)) = other.zip(other_name.as_ref()) {
                let completion = self.workbench.stage(other, |staged| {
                    let completion = staged.launch(|device, launch| device.launch(launch))?;
                    other_outputs = read_outputs(staged, &completion)?;
                    Ok(completion)
                })?;
                let finished = completion.ending == Ending::Finished;
                self.outcome
                    .absorb(completion, &other.plan, &format!(" ({name}){in_run}"));
                if !finished {
                    return Ok(());
                }
            }
            let findings = judge.judge(run, outputs, other_outputs, &mut self.outcome.warnings)?;
            self.outcome.absorb(
                Completion {
                    findings,
                    ..Completion::new(Ending::Finished)
                },
                &main.plan,
                &in_run,
            );
            if self.outcome.status != Status::Ok {
                break;
            }
        }
        Ok(())
    }

    /// Gives the buffers' bytes if they are to be compared and the kernel finished.
    fn launch_main(
        &mut self,
        main: &Prepared,
        compares: bool,
    ) -> Result<(Completion, Option<Outputs>)> {
        let (outcome, mut outputs) = (&mut *self.outcome, None);
        let completion = self.workbench.stage(main, |staged| {
            let mut completion = staged.launch(|device, launch| device.launch(launch))?;
            outcome.runs += 1;
            if completion.ending == Ending::Finished {
                // Later runs are checked too, but what is shown and saved is the first one's.
                let is_first = outcome.runs == 1;
                let collected = collect(staged, is_first)?;
                completion.findings.extend(collected.findings);
                if is_first {
                    outcome.buffers = collected.buffers;
                    outcome.warnings.extend(collected.warnings);
                }
            }
            if compares {
                outputs = read_outputs(staged, &completion)?;
            }
            Ok(completion)
        })?;
        // A destructor may have faulted since.
        let outputs = outputs.filter(|_| completion.ending == Ending::Finished);
        Ok((completion, outputs))
    }
}

fn read_outputs(staged: &mut Staged, completion: &Completion) -> Result<Option<Outputs>> {
    let read = || {
        staged
            .buffers
            .iter()
            .map(|&region| transfer::read_all(staged.device, region))
            .collect()
    };
    (completion.ending == Ending::Finished)
        .then(read)
        .transpose()
}
