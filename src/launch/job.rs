//! One job from start to end: plan, launch, check, and time if asked.

use super::bind::buffer::Buffer;
use super::execute::benchmark::Side;
use super::execute::context::{Context, Spoils};
use super::execute::instance::Instance;
use super::execute::statistics::Sampling;
use super::execute::timing::{self, Candidate, Progress};
use super::execute::transfer;
use super::outcome::{Counterpart, Outcome, Status};
use super::plan::{Plan, lost};
use super::request::Request;
use super::spoil;
use super::verify::compare::{self, Comparer, Outputs};
use super::verify::readback::{covered_mismatches, read_back};
use super::verify::{evidence, save, stopped};
use crate::backends::Device;
use crate::data::Tolerance;
use crate::data::parallel::{self, pieces};
use crate::fail;
use crate::finding::Completion;
use anyhow::{Context as _, Result, ensure};

pub struct Job {
    pub request: Request,
    /// The same launches with another build or on another device, or those of another launch file.
    pub against: Option<Request>,
    /// True in a sweep over files or devices, one point of which may be the other side itself.
    pub may_be_the_reference: bool,
    pub repeat: u32,
    pub dry_run: bool,
    pub sampling: Option<Sampling>,
}

impl Job {
    /// Does the whole job, as the only one of this process.
    pub fn perform(&self) -> Outcome {
        let mut context = Context::new(
            self.compares_runs() || self.sampling.is_some() || self.request.emulation.check,
        );
        let (mut outcome, candidate) = self.check(&mut context);
        timing::measure(
            &mut context,
            candidate.as_slice(),
            &mut |_, timed, progress| {
                if progress == Progress::Final {
                    outcome.add_timing(Outcome::of_timing(timed, self.request.timeout));
                }
            },
        );
        outcome
    }

    /// Does all of the job but its timing, and gives what is to be timed if the checks passed.
    pub(super) fn check(&self, context: &mut Context) -> (Outcome, Option<Candidate>) {
        parallel::limit_threads(self.request.emulation.jobs);
        let outcome = Outcome {
            dry_run: self.dry_run,
            ..Outcome::default()
        };
        let mut checker = Checker {
            job: self,
            context,
            outcome,
            expects_change: false,
            other_changed: Vec::new(),
        };
        let candidate = checker.run().unwrap_or_else(|error| {
            checker.outcome.fail(&error);
            None
        });
        // A candidate's arrays stay cached, so that points which are timed together can share them.
        if candidate.is_none() {
            checker.context.arrays.evict_unused();
        }
        (checker.outcome, candidate)
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = &Request> {
        [&self.request].into_iter().chain(&self.against)
    }

    /// For a launch that has been checked and saved already, and is now wanted only to be timed.
    pub(super) fn without_checks(mut self) -> Self {
        self.request.prints.clear();
        self.request.saves.clear();
        // Two sides are timed together, so they are compared again, from the same poison.
        if self.against.is_none() {
            self.request.expects.clear();
            self.request.checks_recorded = false;
            self.request.tolerance = Tolerance::default();
        }
        Self { repeat: 1, ..self }
    }

    fn compares_runs(&self) -> bool {
        self.repeat > 1 || self.against.is_some()
    }
}

/// Plans and launches one job, and gathers its outcome.
struct Checker<'a> {
    job: &'a Job,
    context: &'a mut Context,
    outcome: Outcome,
    /// Whether some `--expect` would have failed a kernel that did nothing.
    expects_change: bool,
    /// Which buffers the other side of `--against` wrote, if it is to be timed.
    other_changed: Vec<bool>,
}

impl Checker<'_> {
    fn run(&mut self) -> Result<Option<Candidate>> {
        let job = self.job;
        save::refuse_overwrites(&job.requests().collect::<Vec<_>>())?;
        // Both sides are validated before either loads a driver.
        let validated = self.context.validate(&job.request, None)?;
        let other_validated = (job.against.as_ref())
            .map(|other| self.context.validate(other, Some(&validated.buffers)));
        let other_validated = other_validated.transpose().context("--against")?;
        save::probe_all(&job.request)?;
        let sides = (&job.request, job.against.as_ref());
        let spoils = match job.dry_run {
            true => Ok(Vec::new()),
            false => spoil::find(self.context, sides, &validated.buffers),
        };
        let mut plan = self.context.plan(&job.request, validated, None)?;
        if job.sampling.is_some() && plan.choice.device.is_emulated() {
            let why = plan
                .choice
                .emulated_because
                .map_or(String::new(), |why| format!(" ({why})"));
            fail!(
                NoDevice,
                "bench needs a real GPU{why}: the emulator's time says nothing about one. Use `offload run` to \
                 check the kernel"
            );
        }
        let other = (job.against.as_ref().zip(other_validated))
            .map(|(other, validated)| self.context.plan(other, validated, Some(&plan.buffers)));
        let mut other = other.transpose().context("--against")?;
        let results = spoils.as_deref().unwrap_or_default();
        let lost = |request, plan: &Plan| lost::check(request, &plan.recorded_variables, results);
        plan.notes.extend(lost(&job.request, &plan)?);
        if let Some((other, request)) = other.as_ref().zip(job.against.as_ref()) {
            plan.notes
                .extend(lost(request, other).context("--against")?);
        }
        self.outcome.describe(&plan);
        if job.repeat > 1 && job.request.tolerance != Tolerance::default() {
            let note = "the runs are compared with one another within the tolerance, not exactly";
            self.outcome.notes.push(note.into());
        }
        if let Some((other, request)) = other.as_ref().zip(job.against.as_ref()) {
            self.describe_other_side(&plan, other, request)?;
        }
        if job.dry_run {
            return Ok(None);
        }
        self.launch_spoilt(&mut plan, other.as_mut(), spoils)?;
        let sampling = job
            .sampling
            .clone()
            .filter(|_| self.outcome.status == Status::Ok);
        let changed = self
            .outcome
            .buffers
            .iter()
            .map(|buffer| buffer.changed != Some(0));
        let main = Side {
            plan,
            changed: changed.collect(),
        };
        Ok(sampling.map(|sampling| Candidate {
            sides: [main]
                .into_iter()
                .chain(self.other_to_time(other))
                .collect(),
            sampling,
        }))
    }

    fn other_to_time(&mut self, other: Option<Plan>) -> Option<Side> {
        let plan = other?;
        if plan.choice.device.is_emulated() {
            let note = "the other side of --against ran in the emulator, and was not timed";
            self.outcome.notes.push(note.into());
            return None;
        }
        let changed = std::mem::take(&mut self.other_changed);
        Some(Side { plan, changed })
    }

    /// Two files may hold the same code, as when a commit leaves a kernel alone, so that only gets a
    /// note. Comparing one file with itself on one device is refused.
    fn describe_other_side(&mut self, main: &Plan, other: &Plan, request: &Request) -> Result<()> {
        let (file, device) = (request.named.display(), &other.choice.device.id);
        self.outcome.against = Some(Counterpart {
            file: file.to_string(),
            device: device.clone(),
            kernel: other.last_step().kernel().name.clone(),
        });
        self.outcome.notes.extend(request.notes.iter().cloned());
        self.outcome.notes.extend(compare::unmatched(main, other));
        if main.choice.device.id != *device || !main.has_same_steps(other) {
            return Ok(());
        }
        let because = (main.choice.emulated_because.as_ref())
            .map_or(String::new(), |why| format!(" (because {why})"));
        ensure!(
            !is_same_source(&self.job.request, request) || self.job.may_be_the_reference,
            "--against would compare {file} with itself: both sides run on {device}{because}. Name another build \
             or device, or compare runs with --repeat"
        );
        let note = "both sides of --against are the same code on the same device";
        self.outcome.notes.push(note.into());
        Ok(())
    }

    /// Launches with a recording's results spoilt. The plans are left as they were, to be timed as the program ran.
    fn launch_spoilt(
        &mut self,
        main: &mut Plan,
        mut other: Option<&mut Plan>,
        spoils: Spoils,
    ) -> Result<()> {
        for plan in [&mut *main].into_iter().chain(other.as_deref_mut()) {
            plan.spoil(spoils.as_deref().unwrap_or_default())?;
        }
        self.outcome.notes.extend(evidence::spoilt_results(main));
        self.launch_all(main, other.as_deref())?;
        if let Err(why) = spoils
            && self.outcome.status == Status::Ok
        {
            let changed = self.outcome.buffers.iter().map(|buffer| buffer.changed);
            let why = Vec::from_iter(why.lines().take(2).map(str::trim)).join(" ");
            match evidence::unproven_outputs(main, changed, &why) {
                Some(warning) => self.outcome.warnings.push(warning),
                None => self.outcome.notes.push(evidence::unsought_results(&why)),
            }
        }
        [main].into_iter().chain(other).for_each(Plan::unspoil);
        Ok(())
    }

    /// Stops at the first run in which anything is wrong.
    fn launch_all(&mut self, main: &Plan, other: Option<&Plan>) -> Result<()> {
        let (repeat, timeout) = (self.job.repeat, main.timeout);
        let other = other.zip(self.outcome.against.as_ref().map(Counterpart::to_string));
        let mut comparer = Comparer::new(main, other.clone(), repeat)?;
        for run in 1..=repeat {
            let in_run = if repeat > 1 {
                format!(" in run {run}")
            } else {
                String::new()
            };
            let (mut ours, mut theirs) = (Outputs::new(), None);
            let completion = self.launch_main(main, &mut ours)?;
            if !self.outcome.absorb(completion, timeout, &in_run) || !self.job.compares_runs() {
                return Ok(());
            }
            if let Some((other, name)) = &other {
                let completion =
                    self.context
                        .launch(other, |instance, device, mut completion| {
                            if completion.is_finished() {
                                completion.findings.extend(covered_mismatches(instance));
                                theirs = Some(read_outputs(instance, device)?);
                            }
                            Ok(completion)
                        })?;
                if !self
                    .outcome
                    .absorb(completion, timeout, &format!(" ({name}){in_run}"))
                {
                    return Ok(());
                }
                if let Some(outputs) = theirs
                    .as_ref()
                    .filter(|_| run == 1 && self.job.sampling.is_some())
                {
                    self.other_changed = changed_buffers(other, outputs)?;
                }
            }
            self.outcome
                .add_findings(comparer.compare(run, ours, theirs)?, &in_run);
            if self.outcome.status != Status::Ok {
                return Ok(());
            }
        }
        // Runs that all met an `--expect` of a change have shown something already.
        if self.outcome.result_checked && (other.is_some() || !self.expects_change) {
            self.outcome.add_findings(comparer.empty_checks()?, "");
        }
        Ok(())
    }

    /// Puts the buffers' bytes in `outputs` if they are to be compared and the kernel finished.
    fn launch_main(&mut self, plan: &Plan, outputs: &mut Outputs) -> Result<Completion> {
        let (outcome, compares) = (&mut self.outcome, self.job.compares_runs());
        let has_expectations = plan.buffers.iter().any(Buffer::is_checked);
        let ignores_all = !plan.buffers.is_empty() && plan.buffers.iter().all(|it| it.is_ignored);
        self.context
            .launch(plan, |instance, device, mut completion| {
                outcome.add_run(instance, &mut completion);
                if !completion.is_finished() {
                    // After a first run that finished, its results are what is shown.
                    if completion.stopped.is_some() && outcome.runs == 1 {
                        outcome.buffers = stopped::print_buffers(instance, device)?;
                    }
                    return Ok(completion);
                }
                // Later runs are checked too, but what is shown and saved is the first one's.
                let is_first = outcome.runs == 1;
                let mut results = read_back(instance, device, is_first)?;
                if has_expectations
                    && !compares
                    && !results.expects_change
                    && results.findings.is_empty()
                {
                    results.findings.push(evidence::expects_no_change(plan));
                }
                completion.findings.extend(results.findings);
                self.expects_change = results.expects_change;
                outcome.result_checked = (has_expectations || compares) && !ignores_all;
                if is_first {
                    outcome.buffers = results.buffers;
                }
                if compares {
                    *outputs = read_outputs(instance, device)?;
                }
                Ok(completion)
            })
    }
}

fn is_same_source(one: &Request, other: &Request) -> bool {
    let files = |request: &Request| {
        let images = request.launches.iter().map(|launch| launch.file.clone());
        Vec::from_iter(images.chain(request.launch_file.clone()))
    };
    let (ours, theirs) = (files(one), files(other));
    ours.len() == theirs.len()
        && ours
            .iter()
            .zip(&theirs)
            .all(|(a, b)| save::is_same_file(a, b))
}

fn changed_buffers(plan: &Plan, outputs: &Outputs) -> Result<Vec<bool>> {
    let mut scratch = Vec::new();
    let has_changed = |(buffer, output): (&Buffer, &Vec<u8>)| {
        for (offset, length) in pieces(output.len() as u64) {
            let now = &output[offset as usize..][..length];
            if buffer.before(offset, now, &mut scratch)? != now {
                return Ok(true);
            }
        }
        Ok(false)
    };
    plan.buffers.iter().zip(outputs).map(has_changed).collect()
}

fn read_outputs(instance: &Instance, device: &mut dyn Device) -> Result<Outputs> {
    let regions = instance.buffers.iter();
    regions
        .map(|&region| transfer::read_all(device, region))
        .collect()
}
