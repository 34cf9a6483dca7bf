//! Compares a buffer with what it should hold, piece by piece.

use super::vector::{BLOCK, for_size, for_type, pairs};
use super::{ElementType, Number};
use crate::vectors::with_vectors;
use serde::{Deserialize, Serialize};

/// An element passes if `|actual - expected| <= atol + rtol * |expected|`, or if it lies within
/// `ulp` representable values. All zero means exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
    pub ulp: u64,
}

impl Tolerance {
    /// Where floats are compared too, the tolerance is meant for them: an index must not be off by one.
    pub fn for_type(self, element: ElementType, floats_are_compared: bool) -> Self {
        if floats_are_compared && !element.is_float() {
            Self::default()
        } else {
            self
        }
    }

    /// NaN matches only NaN, and an infinity only itself, whatever the tolerance.
    #[inline(always)]
    fn accepts(self, element: ElementType, actual: u64, expected: u64) -> bool {
        let (a, e) = (element.float(actual), element.float(expected));
        // No operator here short-circuits, so that loops over this can be vectorised.
        let is_near = (absolute_error(element, actual, expected)
            <= self.atol + self.rtol * e.abs())
            | (steps_between(element, actual, expected) <= self.ulp);
        if a.is_finite() & e.is_finite() {
            is_near
        } else {
            (a == e) | (a.is_nan() & e.is_nan())
        }
    }

    /// Whether each element is accepted.
    pub fn verdicts(self, element: ElementType, actual: &[u8], expected: &[u8]) -> Vec<bool> {
        let mut verdicts = vec![true; actual.len() / element.size()];
        let slots = &mut verdicts[..];
        for_type!(TYPE = element, {
            let pairs = pairs::<{ TYPE.size() }>(actual, expected);
            for (slot, (actual, expected)) in slots.iter_mut().zip(pairs) {
                *slot = self.accepts(TYPE, actual, expected);
            }
        });
        verdicts
    }

    pub fn accepts_all(self, element: ElementType, actual: &[u8], expected: &[u8]) -> bool {
        let mut blocks = actual
            .chunks(BLOCK * element.size())
            .zip(expected.chunks(BLOCK * element.size()));
        blocks.all(|(a, e)| {
            a == e || self.verdicts(element, a, e) == [true; BLOCK][..a.len() / element.size()]
        })
    }

    /// Whether zeros would be accepted for all of `expected`.
    pub fn accepts_zeros(self, element: ElementType, expected: &[u8]) -> bool {
        const ZEROS: &[u8] = &[0; 8 * BLOCK];
        (expected.chunks(ZEROS.len()))
            .all(|block| self.accepts_all(element, &ZEROS[..block.len()], block))
    }
}

#[inline(always)]
fn absolute_error(element: ElementType, actual: u64, expected: u64) -> f64 {
    if element.is_float() {
        (element.float(actual) - element.float(expected)).abs()
    } else {
        // Subtracting first keeps large integers apart that would round to one f64.
        steps_between(element, actual, expected) as f64
    }
}

/// The distance in representable values. The two zeros of a float are one value.
#[inline(always)]
fn steps_between(element: ElementType, a: u64, b: u64) -> u64 {
    rank(element, a).abs_diff(rank(element, b))
}

/// A number that goes up by one from each value to the next.
#[inline(always)]
fn rank(element: ElementType, bits: u64) -> u64 {
    let sign = element.mask() / 2 + 1;
    match (element.is_float(), bits & sign == 0) {
        (true, true) => sign + bits,
        (true, false) => sign - (bits - sign),
        _ if element.is_signed_integer() => bits ^ sign,
        _ => bits,
    }
}

/// One element that failed.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// Counted in C order.
    pub index: u64,
    pub actual: Number,
    pub expected: Number,
    pub never_written: bool,
    /// The errors are unknown where a value is not finite, and the relative one where 0 was expected.
    pub absolute_error: Option<f64>,
    pub relative_error: Option<f64>,
    pub ulp_error: Option<u64>,
}

/// How bad an element is. The bits of absolute errors sort as the errors do, and count from [`LEAST_WRONG`].
type Severity = u64;
const ACCEPTED: Severity = 0;
/// An unwritten element has no error of its own, and is counted apart: any wrong value is worse.
const NEVER_WRITTEN: Severity = 1;
const LEAST_WRONG: Severity = 2;

#[derive(Debug)]
pub struct Comparison {
    element: ElementType,
    tolerance: Tolerance,
    pub compared: u64,
    pub differing: u64,
    /// Those of the differing elements that still hold their poison.
    pub never_written: u64,
    first: Option<Failed>,
    worst: Option<(Severity, Failed)>,
}

#[derive(Clone, Copy, Debug)]
struct Failed {
    index: u64,
    actual: u64,
    expected: u64,
    never_written: bool,
}

impl Comparison {
    pub fn new(element: ElementType, tolerance: Tolerance) -> Self {
        Self {
            element,
            tolerance,
            compared: 0,
            differing: 0,
            never_written: 0,
            first: None,
            worst: None,
        }
    }

    /// Takes the next piece. `poison` is what the piece held before the launch, if that was poison.
    /// An element that still holds it always fails, so the poison must not be an acceptable value.
    pub fn feed(&mut self, actual: &[u8], expected: &[u8], poison: Option<&[u8]>) {
        let element = self.element;
        let block_bytes = BLOCK * element.size();
        let mut poisons = poison.map(|poison| poison.chunks(block_bytes));
        for (actual, expected) in actual.chunks(block_bytes).zip(expected.chunks(block_bytes)) {
            let (first, count) = (self.compared, (actual.len() / element.size()) as u64);
            self.compared += count;
            let poison = poisons.as_mut().and_then(Iterator::next);
            let poison = poison.filter(|poison| element.count_differing(actual, poison) < count);
            if poison.is_none() && self.tolerance.accepts_all(element, actual, expected) {
                continue;
            }
            let severities = self.severities(actual, expected, poison);
            self.record(first, &severities, actual, expected);
        }
    }

    fn severities(&self, actual: &[u8], expected: &[u8], poison: Option<&[u8]>) -> Vec<Severity> {
        let (element, tolerance) = (self.element, self.tolerance);
        let mut severities = vec![ACCEPTED; actual.len() / element.size()];
        let slots = &mut severities[..];
        for_type!(TYPE = element, {
            let pairs = pairs::<{ TYPE.size() }>(actual, expected);
            for (slot, (actual, expected)) in slots.iter_mut().zip(pairs) {
                // A NaN counts as the largest error.
                let error = absolute_error(TYPE, actual, expected).min(f64::INFINITY);
                let is_wrong = !tolerance.accepts(TYPE, actual, expected);
                *slot = u64::from(is_wrong) * (LEAST_WRONG + error.to_bits());
            }
        });
        if let Some(poison) = poison {
            let slots = &mut severities[..];
            for_size!(SIZE = element.size(), {
                for (slot, (now, before)) in slots.iter_mut().zip(pairs::<SIZE>(actual, poison)) {
                    *slot = if now == before { NEVER_WRITTEN } else { *slot };
                }
            });
        }
        severities
    }

    /// Takes the comparison of the elements that come next.
    pub fn append(&mut self, next: Self) {
        let moved = |failed: Failed| Failed {
            index: self.compared + failed.index,
            ..failed
        };
        self.first = self.first.or(next.first.map(moved));
        if let Some((severity, failed)) = next.worst
            && self.worst.is_none_or(|(known, _)| severity > known)
        {
            self.worst = Some((severity, moved(failed)));
        }
        self.compared += next.compared;
        self.differing += next.differing;
        self.never_written += next.never_written;
    }

    /// For a block whose first element has the index `first`.
    fn record(&mut self, first: u64, severities: &[Severity], actual: &[u8], expected: &[u8]) {
        let (mut differing, mut never_written, mut worst) = (0, 0, ACCEPTED);
        with_vectors(
            #[inline(always)]
            || {
                for &severity in severities {
                    differing += u64::from(severity != ACCEPTED);
                    never_written += u64::from(severity == NEVER_WRITTEN);
                    worst = worst.max(severity);
                }
            },
        );
        self.differing += differing;
        self.never_written += never_written;
        let element = self.element;
        let first_of_at_least = |least: Severity| {
            let at = severities.iter().position(|&it| it >= least)?;
            Some(Failed {
                index: first + at as u64,
                actual: element.elements(actual).nth(at)?,
                expected: element.elements(expected).nth(at)?,
                never_written: severities[at] == NEVER_WRITTEN,
            })
        };
        self.first = self.first.or_else(|| first_of_at_least(NEVER_WRITTEN));
        if worst > self.worst.map_or(ACCEPTED, |(known, _)| known) {
            self.worst = first_of_at_least(worst).map(|failed| (worst, failed));
        }
    }

    /// The first failing element, and the one with the largest absolute error.
    pub fn first_and_worst(&self) -> Option<(Difference, Difference)> {
        Some((self.describe(self.first?), self.describe(self.worst?.1)))
    }

    fn describe(
        &self,
        Failed {
            index,
            actual,
            expected,
            never_written,
        }: Failed,
    ) -> Difference {
        let element = self.element;
        let error = Some(absolute_error(element, actual, expected))
            .filter(|error| error.is_finite() && !never_written);
        Difference {
            index,
            actual: element.number(actual),
            expected: element.number(expected),
            never_written,
            absolute_error: error,
            relative_error: error
                .map(|error| error / element.float(expected).abs())
                .filter(|error| error.is_finite()),
            ulp_error: error.map(|_| steps_between(element, actual, expected)),
        }
    }
}
