//! Turns a function of one lane into a loop over a row, in the host's widest vector code.

use super::convoy::Convoy;
use super::incident::Executed;
use super::op::{Action, Op};
use super::registers::{Column, Register, Rows};
use super::row::{ROW_LANES, Row, RowId};
use super::spaces::Spaces;
use super::wave::sgpr;
use crate::vectors::Vectors;
use std::convert::identity;
use std::hint::black_box;
use std::marker::PhantomData;

/// How a register holds an operand. A function always sees 16-bit kinds widened to 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Unused,
    /// One bit of a lane mask.
    Flag,
    U16,
    I16,
    F16,
    /// A half-precision value that the function sees as its bits.
    F16Bits,
    U32,
    I32,
    F32,
    /// Two halves that the function takes apart itself.
    F16Pair,
    Bf16Pair,
    U64,
    I64,
    F64,
}

impl Type {
    pub const fn words(self) -> u16 {
        match self {
            Self::Unused | Self::Flag => 0,
            Self::U64 | Self::I64 | Self::F64 => 2,
            _ => 1,
        }
    }

    pub fn is_16_bit(self) -> bool {
        matches!(self, Self::U16 | Self::I16 | Self::F16 | Self::F16Bits)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }
}

/// Where one application of an [`Operation`] finds its sources and leaves its results.
#[derive(Clone, Copy)]
pub struct Step {
    /// A 64-bit value takes the next row too.
    pub sources: [RowId; 3],
    pub result: RowId,
    /// All ones where the lanes that are not enabled do not matter, as in an intermediate value; else 0.
    pub ignored: u32,
    pub mask_in: u8,
    pub mask_out: u8,
    /// Whether that mask keeps the bits of the lanes that are not enabled. Otherwise they are cleared.
    pub merges_mask: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subnormals {
    FollowMode,
    Kept,
    Flushed,
}

pub struct Operation {
    pub op: Box<dyn FnOnce(Step) -> Op>,
    pub sources: [Type; 3],
    pub result: Type,
    pub takes_mask: bool,
    pub gives_mask: bool,
    /// True if the function honours the clamp bit on an integer result.
    pub saturates: bool,
    /// True if a floating-point result depends on the rounding mode.
    pub rounds: bool,
    pub subnormals: Subnormals,
}

pub trait LaneInput: Copy + 'static {
    const TYPE: Type;
    fn from_lane(low: u32, high: u32, flag: bool) -> Self;
}

pub trait LaneOutput: 'static {
    const TYPE: Type;
    const GIVES_MASK: bool = false;
    /// The low word, the high word and the mask bit.
    fn into_lane(self) -> (u32, u32, bool);
}

macro_rules! number {
    ($rust:ty, $kind:ident, $from_bits:expr, $to_bits:expr) => {
        impl LaneInput for $rust {
            const TYPE: Type = Type::$kind;

            #[inline(always)]
            fn from_lane(low: u32, high: u32, _: bool) -> Self {
                $from_bits(u64::from(low) | u64::from(high) << 32)
            }
        }

        impl LaneOutput for $rust {
            const TYPE: Type = Type::$kind;

            #[inline(always)]
            fn into_lane(self) -> (u32, u32, bool) {
                let bits: u64 = $to_bits(self);
                (bits as u32, (bits >> 32) as u32, false)
            }
        }
    };
}

number!(u32, U32, |bits| bits as u32, u64::from);
number!(i32, I32, |bits| bits as i32, |value| value as u64);
number!(u64, U64, |bits| bits, |value| value);
number!(i64, I64, |bits| bits as i64, |value| value as u64);
number!(f64, F64, f64::from_bits, f64::to_bits);
number!(
    f32,
    F32,
    |bits| f32::from_bits(bits as u32),
    |value: f32| value.to_bits().into()
);

impl LaneInput for () {
    const TYPE: Type = Type::Unused;

    #[inline(always)]
    fn from_lane(_: u32, _: u32, _: bool) {}
}

impl LaneInput for bool {
    const TYPE: Type = Type::Flag;

    #[inline(always)]
    fn from_lane(_: u32, _: u32, flag: bool) -> bool {
        flag
    }
}

impl LaneOutput for bool {
    const TYPE: Type = Type::Unused;
    const GIVES_MASK: bool = true;

    #[inline(always)]
    fn into_lane(self) -> (u32, u32, bool) {
        (0, 0, self)
    }
}

impl<T: LaneOutput> LaneOutput for (T, bool) {
    const TYPE: Type = T::TYPE;
    const GIVES_MASK: bool = true;

    #[inline(always)]
    fn into_lane(self) -> (u32, u32, bool) {
        let (low, high, _) = self.0.into_lane();
        (low, high, self.1)
    }
}

/// The registers of a source's low and high words. Both are in use only for a type of two words.
#[inline(always)]
fn registers_of<T: LaneInput>(rows: &Rows, first: RowId) -> [Register; 2] {
    match const { T::TYPE.words() } {
        0 => rows.registers(0, 1),
        words => rows.registers(first, words.into()),
    }
}

/// A function of one lane, with the types of its sources. With `RARE_FLAG` it has a quicker copy for
/// when no lane has its flag set.
struct Lanewise<F, Sources, const RARE_FLAG: bool> {
    step: Step,
    function: F,
    sources: PhantomData<Sources>,
}

impl<
    A: LaneInput,
    B: LaneInput,
    C: LaneInput,
    R: LaneOutput,
    F: Fn(A, B, C, bool) -> R + 'static,
    const RARE_FLAG: bool,
> Action for Lanewise<F, (A, B, C), RARE_FLAG>
{
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, _: &mut Spaces) -> Executed {
        let (step, words) = (self.step, const { R::TYPE.words() as usize });
        // A carry that nothing reads is much of an addition's work.
        let gives_mask = R::GIVES_MASK && (words == 0 || step.mask_out != sgpr::DISCARD);
        let mut columns = convoy.columns();
        let [a, b, c] = step.sources;
        let sources = [
            registers_of::<A>(columns.rows, a),
            registers_of::<B>(columns.rows, b),
            registers_of::<C>(columns.rows, c),
        ];
        let result = columns
            .rows
            .registers::<2>(if words == 0 { 0 } else { step.result }, words);
        for column in columns.rows.columns(columns.active) {
            let enabled = columns.lanes[column.number() % 32];
            let (values, flags) = match columns.mask(step.mask_in, column) {
                0 if RARE_FLAG => self.compute(v, columns.rows, sources, column, None),
                mask_in => self.compute(v, columns.rows, sources, column, Some(mask_in)),
            };
            if gives_mask {
                let set = flags.mask(
                    v,
                    #[inline(always)]
                    |words| v.negative(words),
                );
                let kept = match step.merges_mask {
                    true => columns.mask(step.mask_out, column) & !enabled,
                    false => 0,
                };
                columns.set_mask(step.mask_out, column, set & enabled | kept);
            }
            if enabled | step.ignored == u32::MAX {
                for word in 0..words {
                    *columns.rows.get_mut(result[word], column) = values[word];
                }
            } else {
                for word in 0..words {
                    keep_enabled(
                        v,
                        columns.rows.get_mut(result[word], column),
                        &values[word],
                        enabled,
                    );
                }
            }
        }
        if gives_mask && !step.merges_mask {
            columns.finish_mask(step.mask_out);
        }
        Ok(())
    }
}

impl<
    A: LaneInput,
    B: LaneInput,
    C: LaneInput,
    R: LaneOutput,
    F: Fn(A, B, C, bool) -> R,
    const RARE_FLAG: bool,
> Lanewise<F, (A, B, C), RARE_FLAG>
{
    /// The result's low and high words, and all ones in each lane whose mask bit is set.
    #[inline(always)]
    fn compute<V: Vectors>(
        &self,
        v: V,
        rows: &Rows,
        [a, b, c]: [[Register; 2]; 3],
        column: Column,
        mask_in: Option<u32>,
    ) -> ([Row; 2], Row) {
        let both = identity(
            #[inline(always)]
            |[low, high]: [Register; 2]| [rows.get(low, column), rows.get(high, column)],
        );
        let (a, b, c) = (both(a), both(b), both(c));
        let (mut low, mut high, mut flags) = (Row::default(), Row::default(), Row::default());
        // From this the compiler gets back the mask, where from its bits it would build lanes one by one.
        let flags_in = match mask_in {
            Some(mask_in) if !V::IS_FALLBACK => Row([u32::MAX; ROW_LANES]).only(v, mask_in),
            _ => Row::default(),
        };
        let mut compute_lane = identity(
            #[inline(always)]
            |lane: usize| {
                let flag = match mask_in {
                    None => false,
                    Some(mask_in) if V::IS_FALLBACK => mask_in & 1 << lane != 0,
                    Some(_) => (flags_in[lane] as i32) < 0,
                };
                let result = (self.function)(
                    A::from_lane(a[0][lane], a[1][lane], flag),
                    B::from_lane(b[0][lane], b[1][lane], flag),
                    C::from_lane(c[0][lane], c[1][lane], flag),
                    flag,
                );
                let (low_word, high_word, bit) = result.into_lane();
                (low[lane], high[lane], flags[lane]) =
                    (low_word, high_word, u32::from(bit).wrapping_neg());
            },
        );
        if V::IS_FALLBACK {
            // A hidden count is neither unrolled nor vectorised, which would take most of the build's time.
            let mut lane = 0;
            while lane < ROW_LANES {
                compute_lane(lane);
                lane = black_box(lane + 1);
            }
        } else {
            for lane in 0..ROW_LANES {
                compute_lane(lane);
            }
        }
        ([low, high], flags)
    }
}

#[inline(always)]
fn keep_enabled<V: Vectors>(v: V, result: &mut Row, values: &Row, enabled: u32) {
    let mut blend = identity(
        #[inline(always)]
        move || result.blend(v, values, enabled),
    );
    if V::IS_FALLBACK {
        v.call(blend)
    } else {
        blend()
    }
}

fn operation<
    A: LaneInput,
    B: LaneInput,
    C: LaneInput,
    R: LaneOutput,
    F: Fn(A, B, C, bool) -> R + 'static,
    const RARE_FLAG: bool,
>(
    function: F,
    compile: impl FnOnce(Lanewise<F, (A, B, C), RARE_FLAG>) -> Op + 'static,
) -> Operation {
    Operation {
        op: Box::new(move |step| {
            compile(Lanewise {
                step,
                function,
                sources: PhantomData,
            })
        }),
        sources: [A::TYPE, B::TYPE, C::TYPE],
        result: R::TYPE,
        takes_mask: C::TYPE == Type::Flag,
        gives_mask: R::GIVES_MASK,
        saturates: false,
        rounds: true,
        subnormals: Subnormals::FollowMode,
    }
}

fn vectorised<A: LaneInput, B: LaneInput, C: LaneInput, R: LaneOutput>(
    function: impl Fn(A, B, C, bool) -> R + 'static,
) -> Operation {
    operation::<A, B, C, R, _, false>(function, Op::vectorised)
}

/// An operation on three sources and the lane's bit of a mask, which is seldom set.
pub fn ternary_with_flag<A: LaneInput, B: LaneInput, C: LaneInput, R: LaneOutput>(
    function: impl Fn(A, B, C, bool) -> R + 'static,
) -> Operation {
    Operation {
        takes_mask: true,
        ..operation::<A, B, C, R, _, true>(function, Op::vectorised)
    }
}

pub fn ternary<A: LaneInput, B: LaneInput, C: LaneInput, R: LaneOutput>(
    function: impl Fn(A, B, C) -> R + 'static,
) -> Operation {
    vectorised(
        #[inline(always)]
        move |a, b, c, _| function(a, b, c),
    )
}

pub fn binary<A: LaneInput, B: LaneInput, R: LaneOutput>(
    function: impl Fn(A, B) -> R + 'static,
) -> Operation {
    vectorised(
        #[inline(always)]
        move |a, b, (), _| function(a, b),
    )
}

pub fn unary<A: LaneInput, R: LaneOutput>(function: impl Fn(A) -> R + 'static) -> Operation {
    vectorised(
        #[inline(always)]
        move |a, (), (), _| function(a),
    )
}

/// As [`ternary`] without the copies in vector code. It keeps the build short where an operation
/// is too rare or too branchy to gain from vector code.
pub fn plain_ternary<A: LaneInput, B: LaneInput, C: LaneInput, R: LaneOutput>(
    function: impl Fn(A, B, C) -> R + 'static,
) -> Operation {
    operation::<A, B, C, R, _, false>(
        #[inline(always)]
        move |a, b, c, _| function(a, b, c),
        Op::portable,
    )
}

pub fn plain_binary<A: LaneInput, B: LaneInput, R: LaneOutput>(
    function: impl Fn(A, B) -> R + 'static,
) -> Operation {
    plain_ternary(
        #[inline(always)]
        move |a, b, ()| function(a, b),
    )
}

pub fn plain_unary<A: LaneInput, R: LaneOutput>(function: impl Fn(A) -> R + 'static) -> Operation {
    plain_ternary(
        #[inline(always)]
        move |a, (), ()| function(a),
    )
}
