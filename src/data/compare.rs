//! Compares a buffer with what it should hold, piece by piece.

use super::vector::{BLOCK, for_type, load};
use super::{ElementType, Number};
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
            const SIZE: usize = TYPE.size();
            let pairs = actual
                .as_chunks::<SIZE>()
                .0
                .iter()
                .zip(expected.as_chunks::<SIZE>().0);
            for (slot, (actual, expected)) in slots.iter_mut().zip(pairs) {
                *slot = self.accepts(TYPE, load(actual), load(expected));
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

#[derive(Debug)]
pub struct Comparison {
    element: ElementType,
    tolerance: Tolerance,
    pub compared: u64,
    pub differing: u64,
    /// Those of the differing elements that still hold their poison.
    pub never_written: u64,
    first: Option<Failed>,
    worst: Option<(f64, Failed)>,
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
            let mut poison = poison.map(|poison| element.elements(poison));
            let verdicts = (first..).zip(self.tolerance.verdicts(element, actual, expected));
            let pairs = element.elements(actual).zip(element.elements(expected));
            for ((index, is_accepted), (actual, expected)) in verdicts.zip(pairs) {
                let never_written = poison.as_mut().and_then(Iterator::next) == Some(actual);
                if never_written || !is_accepted {
                    self.record(Failed {
                        index,
                        actual,
                        expected,
                        never_written,
                    });
                }
            }
        }
    }

    /// Takes the comparison of the elements that come next.
    pub fn append(&mut self, next: Self) {
        let moved = |failed: Failed| Failed {
            index: self.compared + failed.index,
            ..failed
        };
        self.first = self.first.or(next.first.map(moved));
        if let Some((severity, failed)) = next.worst {
            self.keep_worst(severity, moved(failed));
        }
        self.compared += next.compared;
        self.differing += next.differing;
        self.never_written += next.never_written;
    }

    fn record(&mut self, failed: Failed) {
        self.differing += 1;
        self.never_written += u64::from(failed.never_written);
        self.first.get_or_insert(failed);
        // An unwritten element has no error of its own, and is counted apart: any wrong value is worse.
        let severity = match absolute_error(self.element, failed.actual, failed.expected) {
            _ if failed.never_written => -1.0,
            error if error.is_nan() => f64::INFINITY,
            error => error,
        };
        self.keep_worst(severity, failed);
    }

    fn keep_worst(&mut self, severity: f64, failed: Failed) {
        if self.worst.is_none_or(|(worst, _)| severity > worst) {
            self.worst = Some((severity, failed));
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
