//! Comparisons.

use crate::emulator::engine::lanes::{LaneInput, LaneOutput, Operation, Type, binary};

/// A condition, as the set of orderings in which it holds.
#[derive(Clone, Copy)]
pub struct Condition {
    less: bool,
    equal: bool,
    greater: bool,
    unordered: bool,
}

impl Condition {
    /// Bits 0 to 3 stand for less, equal, greater and unordered.
    pub fn of_bits(bits: usize) -> Self {
        Self {
            less: bits & 1 != 0,
            equal: bits & 2 != 0,
            greater: bits & 4 != 0,
            unordered: bits & 8 != 0,
        }
    }

    #[inline(always)]
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        self.holds_for(a < b, a == b, a > b)
    }

    #[inline(always)]
    fn holds_for(self, less: bool, equal: bool, greater: bool) -> bool {
        less & self.less
            | equal & self.equal
            | greater & self.greater
            | !(less | equal | greater) & self.unordered
    }
}

pub fn comparison<T: LaneInput + PartialOrd>(condition: Condition) -> Operation {
    binary(move |a: T, b: T| condition.holds(a, b))
}

/// For integers of 64 bits. It compares their words as they lie in registers, which takes fewer vector instructions.
pub fn wide_comparison<T: LaneInput + LaneOutput>(condition: Condition) -> Operation {
    let sign = u32::from(<T as LaneInput>::TYPE == Type::I64) << 31;
    binary(
        #[inline(always)]
        move |a: T, b: T| {
            let ((a_low, a_high, _), (b_low, b_high, _)) = (a.into_lane(), b.into_lane());
            let less = (a_high ^ sign < b_high ^ sign) | (a_high == b_high) & (a_low < b_low);
            let equal = (a_high == b_high) & (a_low == b_low);
            condition.holds_for(less, equal, !(less | equal))
        },
    )
}

/// The common conditions need one comparison, and the others three.
pub fn quick_comparison<T: LaneInput + PartialOrd>(
    condition: Condition,
    is_integer: bool,
) -> Operation {
    let Condition {
        less,
        equal,
        greater,
        unordered,
    } = condition;
    // Integers are never unordered, so that case may go whichever way is simpler.
    let not = if is_integer {
        u8::from(less) + u8::from(equal) + u8::from(greater) > 1
    } else {
        unordered
    };
    match (less != not, equal != not, greater != not) {
        (true, false, false) => binary(move |a: T, b: T| (a < b) != not),
        (false, true, false) => binary(move |a: T, b: T| (a == b) != not),
        (false, false, true) => binary(move |a: T, b: T| (a > b) != not),
        _ => comparison::<T>(condition),
    }
}
