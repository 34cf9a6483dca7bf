//! Fails the checks that passed having shown nothing: those that a kernel would also have passed by
//! doing nothing, or by writing zeros.

use crate::data::parallel::pieces;
use crate::data::{ElementType, Tolerance};
use crate::finding::{Finding, FindingKind};
use crate::launch::bind::buffer::Buffer;
use crate::launch::plan::Plan;
use crate::text::some_of;
use anyhow::Result;

/// Which wrong results a comparison of one buffer with its reference would let through.
pub struct Sensitivity {
    element: ElementType,
    tolerance: Tolerance,
    /// The reference differs from what the buffer held before the launch.
    wants_change: bool,
    wants_nonzero: bool,
    passes_untouched: bool,
    passes_zeros: bool,
}

impl Sensitivity {
    pub fn new(buffer: &Buffer, tolerance: Tolerance) -> Self {
        Self {
            element: buffer.array.element,
            tolerance,
            wants_change: false,
            wants_nonzero: false,
            // Poison that is left fails whatever was expected.
            passes_untouched: !buffer.array.is_poisoned() || buffer.array.count() == 0,
            passes_zeros: tolerance != Tolerance::default(),
        }
    }

    /// Takes the next piece. With a real check the first element or so settles everything.
    pub fn feed(&mut self, initial: &[u8], reference: &[u8]) {
        let (element, tolerance) = (self.element, self.tolerance);
        let exact = Tolerance::default();
        self.passes_untouched =
            self.passes_untouched && tolerance.accepts_all(element, initial, reference);
        self.passes_zeros = self.passes_zeros && tolerance.accepts_zeros(element, reference);
        // Each flag matters only while its wrong result would still pass the check.
        self.wants_change |=
            self.passes_untouched && !exact.accepts_all(element, initial, reference);
        self.wants_nonzero |= self.passes_zeros && !exact.accepts_zeros(element, reference);
    }

    /// Takes what was found in another part of the buffer.
    pub fn merge(&mut self, other: Self) {
        self.passes_untouched &= other.passes_untouched;
        self.passes_zeros &= other.passes_zeros;
        self.wants_change |= other.wants_change;
        self.wants_nonzero |= other.wants_nonzero;
    }

    pub fn passes_untouched(&self) -> bool {
        self.passes_untouched
    }

    /// A finding if the tolerance is wider than all that the kernel is meant to do to the buffer.
    pub fn too_loose(&self, buffer: &Buffer) -> Option<Finding> {
        // All of a recording is compared, its inputs too.
        if buffer.reference().is_some() && self.passes_untouched && !self.wants_change {
            return None;
        }
        let (what, size) = if self.passes_zeros && self.wants_nonzero {
            ("an all-zero output", "every expected value")
        } else if self.passes_untouched && self.wants_change {
            ("a kernel that did nothing", "every change that is expected")
        } else {
            return None;
        };
        let message = format!(
            "{what} would pass the check of {}: the tolerance is wider than {size}; tighten it",
            buffer.name
        );
        let advice = workspace_advice(buffer).unwrap_or_default();
        Some(about(buffer, message + &advice))
    }
}

/// A further line for a finding. All of a recording is compared, though a library keeps counters there too.
pub fn workspace_advice(buffer: &Buffer) -> Option<String> {
    let (name, is_recorded) = (&buffer.name, buffer.recorded.is_some());
    (is_recorded && buffer.expected.is_none())
        .then(|| format!("\nIf {name} is only a workspace, --ignore {name} leaves it out"))
}

pub fn expects_no_change(plan: &Plan) -> Finding {
    let message = if plan.buffers.iter().any(|it| it.reference().is_some()) {
        "a kernel that did nothing would pass: the recorded launch changed none of the memory that is compared, \
         and was not seen to write any of it. If an output was there already, clear that with --poison NAME; or run it unchecked with --ignore all"
    } else {
        "a kernel that did nothing would pass: each --expect is what its buffer held before the launch. \
         Give an output no fill, so that it is poisoned, or expect a buffer that changes"
    };
    Finding::new(FindingKind::EmptyCheck, message)
}

/// A note on the buffers that start spoilt.
pub fn spoilt_results(plan: &Plan) -> Option<String> {
    let spoilt = plan.buffers.iter().filter(|it| it.is_spoilt());
    let names = Vec::from_iter(spoilt.map(|it| &it.name));
    (!names.is_empty()).then(|| {
        format!(
            "the recorded launch writes to {} what was there already, so the bytes that it was seen to write are spoilt before the check",
            some_of(&names, ", ")
        )
    })
}

/// A warning on the recorded buffers that may hold results from before the launch, where the recorded build could not
/// show that, for the reason `why`. `changed` has a count for each of the plan's buffers.
pub fn unproven_outputs(
    plan: &Plan,
    changed: impl Iterator<Item = Option<u64>>,
    why: &str,
) -> Option<String> {
    let recorded = plan.recorded.as_ref()?;
    let is_unproven = |(buffer, changed): &(&Buffer, Option<u64>)| {
        *changed == Some(0)
            && !buffer.is_ignored
            && recorded.address_of(&buffer.name).is_some()
            && plan.may_write(buffer, |_| true)
    };
    let unproven = plan.buffers.iter().zip(changed).filter(is_unproven);
    let names = Vec::from_iter(unproven.map(|(buffer, _)| &buffer.name));
    (!names.is_empty()).then(|| {
        format!(
            "{} did not change. If that is an output which was there already, nothing shows that the other build \
             writes it: clear it first with --poison NAME. The recorded build could not be asked: {why}",
            some_of(&names, ", ")
        )
    })
}

/// A note for when no whole buffer is in doubt.
pub fn unsought_results(why: &str) -> String {
    format!(
        "a result that memory held already would match even if it is not written. The recorded build could not be asked: {why}"
    )
}

/// What was found to agree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Agreement {
    Sides,
    Runs,
}

/// What the launch that others are compared with did to one buffer.
pub struct Effect<'a> {
    buffer: &'a Buffer,
    sensitivity: Sensitivity,
    is_read_only: bool,
    /// It began with something other than poison or zeros.
    had_data: bool,
    changed: bool,
    changed_to_number: bool,
    changed_to_nonzero: bool,
}

impl<'a> Effect<'a> {
    pub fn new(
        plan: &Plan,
        buffer: &'a Buffer,
        after: &[u8],
        tolerance: Tolerance,
    ) -> Result<Self> {
        let element = buffer.array.element;
        let mut effect = Self {
            buffer,
            sensitivity: Sensitivity::new(buffer, tolerance),
            is_read_only: plan.is_read_only(buffer),
            // The zeros of a recording are not for the user to fill.
            had_data: buffer.recorded.is_some(),
            changed: false,
            changed_to_number: false,
            changed_to_nonzero: false,
        };
        let mut scratch = Vec::new();
        for (offset, length) in pieces(buffer.array.bytes()) {
            let after = &after[offset as usize..][..length];
            let initial = buffer.before(offset, after, &mut scratch)?;
            effect.sensitivity.feed(initial, after);
            effect.had_data = effect.had_data
                || (!buffer.array.is_poisoned() && initial.iter().any(|&byte| byte != 0));
            if effect.changed_to_nonzero || after == initial {
                continue;
            }
            effect.changed = true;
            let pairs = element.elements(after).zip(element.elements(initial));
            let changed = pairs
                .filter(|(now, before)| now != before)
                .map(|(now, _)| element.float(now));
            for value in changed.filter(|value| !value.is_nan()) {
                effect.changed_to_number = true;
                effect.changed_to_nonzero |= value != 0.0;
            }
        }
        Ok(effect)
    }

    fn empty_check(&self) -> Option<Finding> {
        let (name, array) = (&self.buffer.name, &self.buffer.array);
        let message = if array.is_poisoned() && !self.changed && array.count() > 0 {
            format!(
                "{name} holds only poison, so it is an output that nothing wrote or an input that has no data; \
                 give an input a fill such as =uniform, and an unused buffer =0"
            )
        } else if self.changed && !self.changed_to_number {
            format!(
                "{name} was changed to nothing but NaN, on which any two kernels agree; give the inputs numbers"
            )
        } else {
            return self
                .sensitivity
                .too_loose(self.buffer)
                .filter(|_| self.changed);
        };
        Some(about(self.buffer, message))
    }
}

/// Why the launches' agreement proves nothing, if it does not.
pub fn empty_checks(effects: &[Effect], agreement: Agreement) -> Vec<Finding> {
    if !effects.iter().any(|effect| effect.changed_to_number) {
        let who = match agreement {
            Agreement::Sides => "neither side",
            Agreement::Runs => "no run",
        };
        let message = format!(
            "{who} changed any buffer to anything but NaN, so their agreement shows nothing"
        );
        return vec![Finding::new(FindingKind::EmptyCheck, message)];
    }
    let mut findings: Vec<_> = effects.iter().filter_map(Effect::empty_check).collect();
    if findings.is_empty() && agreement == Agreement::Sides {
        findings.extend(ran_on_zeros(effects));
    }
    findings
}

/// Different kernels agree on an input of zeros. A buffer that stays zero may also be a flag, a lock
/// or a mask, so it is taken for the kernel's main input only if it is as large as every result and no
/// other array holds data, or if it is `const` and larger than every result.
fn ran_on_zeros(effects: &[Effect]) -> Option<Finding> {
    let count = |effect: &Effect| effect.buffer.array.count();
    let results = effects.iter().filter(|effect| effect.changed_to_nonzero);
    let largest_result = results.map(count).max().unwrap_or(0);
    let keeps_data = |effect: &Effect| {
        effect.had_data && count(effect) > 1 && (!effect.changed || effect.changed_to_nonzero)
    };
    let has_data = effects.iter().any(keeps_data);
    let input = effects.iter().rfind(|effect| {
        let is_zeros = !effect.had_data && !effect.changed && count(effect) > 1;
        is_zeros
            && if has_data {
                effect.is_read_only && count(effect) > largest_result
            } else {
                count(effect) >= largest_result
            }
    })?;
    let message = format!(
        "{} held only zeros, on which different kernels agree; \
         give the inputs a fill such as =uniform",
        input.buffer.name
    );
    Some(about(input.buffer, message))
}

fn about(buffer: &Buffer, message: String) -> Finding {
    Finding::new(FindingKind::EmptyCheck, message).with_detail("buffer", &buffer.name)
}
