//! Reads the buffers back in one pass that previews, prints, saves and checks them.

use super::evidence::{Sensitivity, workspace_advice};
use super::save::Saves;
use crate::backends::Device;
use crate::data::{Changes, Comparison, Difference, ElementType, Number, Spool, Values};
use crate::finding::{Finding, FindingKind};
use crate::launch::bind::buffer::Buffer;
use crate::launch::execute::instance::{Covered, Instance};
use crate::launch::execute::transfer;
use crate::text::counted;
use anyhow::Result;
use serde::{Deserialize, Serialize};

const PREVIEW_ELEMENTS: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BufferOutcome {
    pub name: String,
    #[serde(rename = "type")]
    pub element: ElementType,
    pub shape: Vec<u64>,
    pub bytes: u64,
    /// Elements whose bits differ from before the launch. Unknown when the kernel did not finish.
    pub changed: Option<u64>,
    /// Elements that still hold the poison, in a buffer that was given no contents.
    pub never_written: Option<u64>,
    /// A few elements, from `preview_start` on, which include the first changed one.
    pub preview: Vec<Number>,
    pub preview_start: u64,
    /// Every element, with `--print`. A sweep's worker sends them apart from the outcome.
    #[serde(skip_deserializing)]
    pub values: Option<Values>,
    /// With `--expect`.
    pub as_expected: Option<bool>,
    /// Whether it ends as it did in the recording that it is from, unless it has `--expect` or is ignored.
    pub as_recorded: Option<bool>,
    pub saved: Vec<String>,
}

impl BufferOutcome {
    pub fn before_launch(buffer: &Buffer) -> Self {
        Self {
            name: buffer.name.clone(),
            element: buffer.array.element,
            shape: buffer.array.shape.clone(),
            bytes: buffer.array.bytes(),
            changed: None,
            never_written: None,
            preview: Vec::new(),
            preview_start: 0,
            values: None,
            as_expected: None,
            as_recorded: None,
            saved: Vec::new(),
        }
    }
}

#[derive(Default)]
pub struct Results {
    pub buffers: Vec<BufferOutcome>,
    pub findings: Vec<Finding>,
    /// Whether some `--expect` would have failed a kernel that did nothing.
    pub expects_change: bool,
}

/// Buffers are printed and saved only if `outputs` is set.
pub fn read_back(instance: &Instance, device: &mut dyn Device, outputs: bool) -> Result<Results> {
    let mut results = Results {
        findings: covered_mismatches(instance),
        ..Results::default()
    };
    let mut saves = Saves::create(if outputs { &instance.plan.buffers } else { &[] })?;
    for (buffer, &region) in instance.plan.buffers.iter().zip(&instance.buffers) {
        let (mut survey, mut printed) = (
            Survey::new(buffer),
            (buffer.print && outputs).then(Spool::default),
        );
        let examine = |offset, piece: &[u8], scratch: &mut _| {
            Survey::of_piece(buffer, offset, piece, scratch)
        };
        transfer::download(device, region, examine, |offset, piece, next| {
            survey.append(next);
            if let Some(spool) = &mut printed {
                spool.write(piece, "keep the values of --print")?;
            }
            saves.write(buffer, offset, piece)
        })?;
        let (mut outcome, changed, sensitivity) = (
            BufferOutcome::before_launch(buffer),
            survey.changed,
            survey.sensitivity,
        );
        let array = &buffer.array;
        (outcome.preview_start, outcome.preview) = survey.preview.unwrap_or_default();
        outcome.values = printed.map(|spool| Values::new(array.element, spool));
        outcome.changed = Some(changed);
        outcome.never_written = array.is_poisoned().then(|| array.count() - changed);
        let paths = buffer.saves.iter().map(|path| path.display().to_string());
        outcome.saved = paths.collect();
        if buffer.is_checked() {
            let (reference, verdict) = match buffer.reference() {
                None => ("--expect", &mut outcome.as_expected),
                Some(_) => ("the recording", &mut outcome.as_recorded),
            };
            let finding = mismatch(FindingKind::Mismatch, buffer, &survey.comparison, reference);
            *verdict = Some(finding.is_none());
            results
                .findings
                .extend(finding.or_else(|| sensitivity.too_loose(buffer)));
            results.expects_change |= !sensitivity.passes_untouched();
        }
        if changed > 0 && instance.plan.is_read_only(buffer) {
            results.findings.push(const_modified(&buffer.name, changed));
        }
        results.buffers.push(outcome);
    }
    // Only now, so that a failure on one buffer replaces none of the files.
    saves.finish()?;
    Ok(results)
}

/// The findings for results that were wrong before the recorded program's writes put others in their place.
pub fn covered_mismatches(instance: &Instance) -> Vec<Finding> {
    let finding = |covered: &Covered| {
        let (buffer, launches) = (&instance.plan.buffers[covered.buffer], covered.launches);
        let reference = format!("the recording after launch {launches}");
        let finding = mismatch(
            FindingKind::Mismatch,
            buffer,
            &covered.comparison,
            &reference,
        )?;
        Some(finding.with_detail("launch", launches))
    };
    instance.covered.iter().filter_map(finding).collect()
}

/// What was found in a stretch of a buffer.
struct Survey {
    changed: u64,
    /// The index of its first element, and its elements.
    preview: Option<(u64, Vec<Number>)>,
    comparison: Comparison,
    sensitivity: Sensitivity,
}

impl Survey {
    fn new(buffer: &Buffer) -> Self {
        Self {
            changed: 0,
            preview: None,
            comparison: Comparison::new(buffer.array.element, buffer.tolerance),
            sensitivity: Sensitivity::new(buffer, buffer.tolerance),
        }
    }

    fn of_piece(
        buffer: &Buffer,
        offset: u64,
        piece: &[u8],
        [initial, expected, untouched]: &mut [Vec<u8>; 3],
    ) -> Result<Self> {
        let (mut survey, element) = (Self::new(buffer), buffer.array.element);
        let initial = buffer.before(offset, piece, initial)?;
        if initial != piece {
            survey.changed = element.count_differing(piece, initial);
        }
        if survey.changed > 0 || offset == 0 {
            let row = PREVIEW_ELEMENTS * element.size();
            let mut rows = piece.chunks(row).zip(initial.chunks(row));
            let start = row
                * rows
                    .position(|(now, before)| survey.changed == 0 || now != before)
                    .unwrap_or(0);
            let shown = element
                .elements(&piece[start..])
                .take(PREVIEW_ELEMENTS)
                .map(|bits| element.number(bits));
            survey.preview = Some((
                (offset + start as u64) / element.size() as u64,
                shown.collect(),
            ));
        }
        if let Some(reference) = &buffer.expected {
            expected.resize(piece.len(), 0);
            reference.read(offset, expected)?;
            survey.sensitivity.feed(initial, expected);
            survey.comparison.feed(
                piece,
                expected,
                buffer.array.is_poisoned().then_some(initial),
            );
        } else if let Some((recorded, address)) = buffer.reference() {
            let writes = recorded.writes.iter().flatten().map(|it| &**it);
            let expected = if buffer.is_spoilt() {
                recorded.read_before(address + offset, piece.len(), expected)?;
                recorded.after.apply(address + offset, expected)?;
                expected
            } else {
                let after = [&*recorded.after].into_iter();
                with_changes(initial, address + offset, after, expected)?
            };
            // What the program wrote between the launches is no proof that they did anything.
            let untouched = with_changes(initial, address + offset, writes, untouched)?;
            survey.sensitivity.feed(untouched, expected);
            survey.comparison.feed(piece, expected, None);
        }
        Ok(survey)
    }

    fn append(&mut self, next: Self) {
        if self.changed == 0 && next.preview.is_some() {
            self.preview = next.preview;
        }
        self.changed += next.changed;
        self.comparison.append(next.comparison);
        self.sensitivity.merge(next.sensitivity);
    }
}

/// `bytes`, which lie at `address`, after these changes. It is copied to `scratch` only if one touches it.
fn with_changes<'a, 'b>(
    bytes: &'a [u8],
    address: u64,
    changes: impl Iterator<Item = &'b Changes>,
    scratch: &'a mut Vec<u8>,
) -> Result<&'a [u8]> {
    let mut changes = (changes.filter(|it| it.may_touch(address, bytes.len() as u64))).peekable();
    if changes.peek().is_none() {
        return Ok(bytes);
    }
    bytes.clone_into(scratch);
    changes.try_for_each(|it| it.apply(address, scratch))?;
    Ok(scratch)
}

/// The finding for a comparison that failed. `reference` says what the buffer was compared with.
pub fn mismatch(
    kind: FindingKind,
    buffer: &Buffer,
    comparison: &Comparison,
    reference: &str,
) -> Option<Finding> {
    let (first, worst) = comparison.first_and_worst()?;
    let (name, differing, never_written) =
        (&buffer.name, comparison.differing, comparison.never_written);
    let mut message = format!(
        "{name} differs from {reference} in {differing} of {}",
        counted(comparison.compared, "element")
    );
    if never_written > 0 {
        message += &format!("; {} never written", counted(never_written, "element"));
        if buffer.array.element.is_float() {
            // Arithmetic on the poison gives a NaN with the same payload.
            message +=
                " (or computed from the poison: a buffer that is read needs a fill, such as =0)";
        }
    }
    message += &format!(
        "\nfirst: {}\nworst: {}",
        describe(buffer, &first),
        describe(buffer, &worst)
    );
    if buffer.is_raw() {
        message += &format!("\nThose are bytes: --view {name}=TYPE makes numbers of them");
    }
    if never_written > 0 && buffer.recorded.is_some() {
        message += &format!(
            "\nIf the array is shorter than {name}, give its shape with --view {name}=SHAPE"
        );
    }
    if buffer.is_spoilt() {
        message += &format!(
            "\n{name} was spoilt first where it held the recorded result already, so a build must write that again"
        );
    }
    message.extend(workspace_advice(buffer));
    let finding = Finding::new(kind, message)
        .with_detail("buffer", name)
        .with_detail("compared", comparison.compared)
        .with_detail("count", differing)
        .with_detail("never_written", never_written)
        .with_detail("first", first)
        .with_detail("worst", worst);
    Some(finding)
}

fn const_modified(name: &str, changed: u64) -> Finding {
    let message = format!(
        "the kernel changed {} of {name}, which it was given only through pointers to const",
        counted(changed, "element")
    );
    Finding::new(FindingKind::ConstModified, message)
        .with_detail("buffer", name)
        .with_detail("count", changed)
}

fn describe(buffer: &Buffer, difference: &Difference) -> String {
    let mut rest = difference.index;
    let mut position: Vec<_> = (buffer.array.shape.iter().rev())
        .map(|length| {
            let along_axis = rest % length;
            rest /= length;
            along_axis.to_string()
        })
        .collect();
    position.reverse();
    let place = format!("{}[{}]", buffer.name, position.join(","));
    let Difference {
        actual, expected, ..
    } = difference;
    if difference.never_written {
        return format!("{place} was never written, expected {expected}");
    }
    let errors = [
        difference
            .absolute_error
            .map(|error| format!("absolute error {error:.3e}")),
        difference
            .relative_error
            .map(|error| format!("relative {error:.3e}")),
        difference.ulp_error.map(|error| format!("{error} ULP")),
    ];
    match errors.into_iter().flatten().collect::<Vec<_>>().join(", ") {
        errors if errors.is_empty() => format!("{place} is {actual}, expected {expected}"),
        errors => format!("{place} is {actual}, expected {expected} ({errors})"),
    }
}
