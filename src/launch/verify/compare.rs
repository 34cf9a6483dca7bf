//! Compares each run with the first one, and with the other side of `--against`.

use super::evidence::{self, Agreement, Effect};
use super::readback::mismatch;
use crate::data::parallel::{in_order, pieces};
use crate::data::{Comparison, Tolerance};
use crate::finding::{Finding, FindingKind};
use crate::launch::bind::buffer::Buffer;
use crate::launch::file::Recorded;
use crate::launch::plan::Plan;
use crate::text::some_of;
use anyhow::{Result, ensure};
use std::collections::{HashMap, HashSet};

/// The bytes of each buffer after a launch.
pub type Outputs = Vec<Vec<u8>>;

pub struct Comparer<'a> {
    main: Side<'a>,
    other: Option<Side<'a>>,
    repeat: u32,
}

struct Side<'a> {
    plan: &'a Plan,
    /// Empty for the main side.
    name: String,
    first: Option<Outputs>,
}

impl<'a> Comparer<'a> {
    pub fn new(main: &'a Plan, other: Option<(&'a Plan, String)>, repeat: u32) -> Result<Self> {
        if let Some((other, name)) = &other {
            let pairs = matched(main, other);
            let [ours, theirs] = [(main, 0), (other, 1)].map(|(plan, side)| {
                let shapes = pairs
                    .iter()
                    .map(|pair| plan.buffers[pair[side]].shape_text());
                shapes.collect::<Vec<_>>().join(" ")
            });
            ensure!(
                ours == theirs,
                "the buffers would be `{ours}` here but `{theirs}` for {name}; give the arguments"
            );
        }
        let side = |(plan, name)| Side {
            plan,
            name,
            first: None,
        };
        Ok(Self {
            main: side((main, String::new())),
            other: other.map(side),
            repeat,
        })
    }

    /// `main` and `other` are the two sides' buffers after this run.
    pub fn compare(
        &mut self,
        run: u32,
        main: Outputs,
        other: Option<Outputs>,
    ) -> Result<Vec<Finding>> {
        let mut findings = self.main.differences_from_first(self.main.plan, &main);
        if let Some((side, other)) = self.other.as_mut().zip(other) {
            findings.extend(side.differences_from_first(self.main.plan, &other));
            if findings.is_empty() {
                findings = disagreements(self.main.plan, &main, side, &other)?;
            }
            side.first.get_or_insert(other);
        }
        self.main.first.get_or_insert(main);
        for finding in &mut findings {
            finding.details.insert("run".into(), run.into());
            if self.repeat > 1 {
                finding.message = format!("run {run} of {}: {}", self.repeat, finding.message);
            }
        }
        Ok(findings)
    }

    /// Why the runs' agreement proves nothing. Call it once every run has been compared.
    pub fn empty_checks(&self) -> Result<Vec<Finding>> {
        let (reference, agreement) = match &self.other {
            Some(other) => (other, Agreement::Sides),
            None => (&self.main, Agreement::Runs),
        };
        let plan = self.main.plan;
        let outputs = reference.first.as_ref().expect("a run has been compared");
        let effects = matched(plan, reference.plan)
            .into_iter()
            .map(|[ours, theirs]| {
                let buffer = &plan.buffers[ours];
                Effect::new(plan, buffer, &outputs[theirs], tolerance_for(plan, buffer))
            });
        let effects = effects.collect::<Result<Vec<_>>>()?;
        let mut findings = evidence::empty_checks(&effects, agreement);
        if let Some(finding) = findings
            .first_mut()
            .filter(|_| unmatched(plan, reference.plan).is_some())
        {
            finding.message +=
                "\nOnly the buffers that both sides have count: give the outputs one name";
        }
        Ok(findings)
    }
}

impl Side<'_> {
    /// Only what is compared with `main` counts.
    fn differences_from_first(&self, main: &Plan, now: &Outputs) -> Vec<Finding> {
        let reference = if self.name.is_empty() {
            "run 1".into()
        } else {
            format!("run 1 of {}", self.name)
        };
        let differences = matched(main, self.plan)
            .into_iter()
            .filter_map(|[_, position]| {
                let (buffer, first) = (&self.plan.buffers[position], self.first.as_ref()?);
                let mut comparison = comparison_for(self.plan, buffer);
                comparison.feed(&now[position], &first[position], None);
                mismatch(
                    FindingKind::Nondeterministic,
                    buffer,
                    &comparison,
                    &reference,
                )
            });
        differences.collect()
    }
}

/// For each buffer that is compared, its position in each plan. Buffers go by name.
fn matched(main: &Plan, other: &Plan) -> Vec<[usize; 2]> {
    let theirs: HashMap<_, _> = (other.buffers.iter().map(|it| &it.name)).zip(0..).collect();
    let ours = (main.buffers.iter().enumerate()).filter(|(_, it)| !it.is_ignored);
    ours.filter_map(|(position, it)| Some([position, *theirs.get(&it.name)?]))
        .collect()
}

/// A note on the buffers that only one side has.
pub fn unmatched(main: &Plan, other: &Plan) -> Option<String> {
    let mut names = Vec::new();
    for (plan, opposite) in [(main, other), (other, main)] {
        let known: HashSet<_> = opposite.buffers.iter().map(|it| &it.name).collect();
        // Another build keeps its own value of a variable that the recorded launches left alone.
        let is_idle = |it: &Buffer| {
            let is_left = |recorded: &Recorded| !it.is_touched_by(&recorded.after);
            it.recorded.is_some() && plan.recorded.as_deref().is_some_and(is_left)
        };
        let own = (plan.buffers.iter())
            .filter(|it| !it.is_ignored && !known.contains(&it.name) && !is_idle(it));
        names.extend(own.map(|it| &it.name));
    }
    (!names.is_empty()).then(|| {
        format!(
            "only one side has {}, so that is not compared",
            some_of(&names, ", ")
        )
    })
}

fn tolerance_for(plan: &Plan, buffer: &Buffer) -> Tolerance {
    let has_floats = plan.buffers.iter().any(|it| it.array.element.is_float());
    buffer.share_of(plan.tolerance, has_floats)
}

fn comparison_for(plan: &Plan, buffer: &Buffer) -> Comparison {
    Comparison::new(buffer.array.element, tolerance_for(plan, buffer))
}

fn disagreements(
    plan: &Plan,
    ours: &Outputs,
    other: &Side,
    theirs: &Outputs,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for [own, position] in matched(plan, other.plan) {
        let (buffer, ours, theirs) = (&plan.buffers[own], &ours[own], &theirs[position]);
        if ours == theirs {
            continue;
        }
        let (element, tolerance) = (buffer.array.element, tolerance_for(plan, buffer));
        let compare = |(offset, length), scratch: &mut Vec<u8>| {
            let [ours, theirs] = [ours, theirs].map(|all| &all[offset as usize..][..length]);
            let mut poison = None;
            if buffer.array.is_poisoned() {
                poison = Some(buffer.before(offset, ours, scratch)?.to_vec());
            }
            // Poison that the other side left too is no difference, so spoil the pattern there.
            let count = (length / element.size()) as u64;
            if let Some(poison) = poison
                .as_mut()
                .filter(|poison| element.count_differing(poison, ours) < count)
            {
                let sides = ours
                    .chunks(element.size())
                    .zip(theirs.chunks(element.size()));
                for (poison, (ours, theirs)) in poison.chunks_mut(element.size()).zip(sides) {
                    if poison == theirs && poison == ours {
                        poison[0] = !poison[0];
                    }
                }
            }
            let mut part = Comparison::new(element, tolerance);
            part.feed(ours, theirs, poison.as_deref());
            Ok(part)
        };
        let mut comparison = comparison_for(plan, buffer);
        in_order(pieces(buffer.array.bytes()).map(Ok), compare, |part| {
            comparison.append(part);
            Ok(())
        })?;
        let kind = FindingKind::Mismatch;
        findings.extend(mismatch(kind, buffer, &comparison, &other.name));
    }
    Ok(findings)
}
