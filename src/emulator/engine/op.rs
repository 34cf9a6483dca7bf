//! The one form into which every instruction set is translated.

#![allow(unsafe_code)]

use super::convoy::Convoy;
use super::incident::Executed;
use super::instruction::Instruction;
use super::lane_exit::LaneExit;
use super::spaces::Spaces;
use super::wave::{Scalar, Wave, sgpr};
use crate::finding::Finding;
#[cfg(target_arch = "x86_64")]
use crate::vectors::{Avx2, Avx512, with_features};
use crate::vectors::{Host, Portable, Vectors};

/// Instructions that run one after another, with no branch or barrier among them.
pub struct Block {
    pub ops: Vec<Op>,
    /// Its instructions, that of the exit included. Empty unless the dispatch is observed.
    pub listing: Vec<Instruction>,
    /// The positions in the listing of those that [read memory](Instruction::reads_memory) or an absent lane.
    pub reading_memory: Vec<usize>,
    pub exit: Exit,
    /// The address of the instruction that `exit` stands for.
    pub exit_pc: u64,
    /// The address after the last instruction.
    pub next_pc: u64,
    pub instructions: u64,
    /// How many rows a wave needs to run it.
    pub rows: usize,
    /// True if its result may depend on the order in which waves run it, with no race: a lock, a counter
    /// or a floating-point sum.
    pub is_ordered: bool,
    /// True if it reads something that a loop may be waiting on. Only lanes that branch on their own ask.
    pub polls: bool,
}

pub enum Exit {
    Continue,
    /// Goes to `target` if whether `tested` is zero equals `if_zero`.
    Branch {
        tested: Scalar,
        if_zero: bool,
        target: u64,
    },
    /// Also follows a change of mode, since the mode selects the translation.
    Jump(Scalar),
    Barrier(Arrival),
    /// For an instruction set whose lanes branch on their own, in place of the three above.
    Lanes(LaneExit),
    Sleep,
    End,
    Fault(Box<Finding>),
}

/// What a wave does at its group's barrier.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub signal: bool,
    pub wait: bool,
    /// Sets SCC if this wave is the first to signal.
    pub reports_first: bool,
}

/// What one instruction, or one part of it, does to each wave of a convoy. Mark `run` `#[inline(always)]`.
pub trait Action: 'static {
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed;
}

/// An action, compiled for this host. Running it costs one indirect call.
pub struct Op(Box<dyn Compiled>);

impl Op {
    pub fn vectorised(action: impl Action) -> Self {
        match Host::best() {
            Host::Portable => Self::portable(action),
            #[cfg(target_arch = "x86_64")]
            Host::Avx2(proof) => Self(Box::new((proof, action))),
            #[cfg(target_arch = "x86_64")]
            Host::Avx512(proof) => Self(Box::new((proof, action))),
        }
    }

    /// For an action that gains too little from vector code to be compiled three times.
    pub fn portable(action: impl Action) -> Self {
        Self(Box::new((Portable, action)))
    }

    /// For a rare instruction that cannot fail.
    pub fn custom(action: impl Fn(&mut Wave) + 'static) -> Self {
        Self::portable(Custom(action))
    }

    /// The same op, with the lanes of the mask in `register` enabled in place of those of EXEC.
    pub fn under_mask(self, register: u8) -> Self {
        match register {
            sgpr::EXEC => self,
            _ => Self::portable(UnderMask(self, register)),
        }
    }

    #[inline(always)]
    pub fn run(&self, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        convoy.waves.enable_exec(convoy.halves());
        self.run_as_enabled(convoy, spaces)
    }

    #[inline(always)]
    fn run_as_enabled(&self, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        // SAFETY: the box holds the proof of the features that its code was compiled for.
        unsafe { self.0.run(convoy, spaces) }
    }
}

trait Compiled {
    /// Unsafe only because a method must be, to be compiled for more features than its trait.
    unsafe fn run(&self, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed;
}

impl<A: Action> Compiled for (Portable, A) {
    unsafe fn run(&self, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        self.1.run(self.0, convoy, spaces)
    }
}

#[cfg(target_arch = "x86_64")]
impl<A: Action> Compiled for (Avx2, A) {
    with_features!(Avx2 unsafe fn run(&self, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        self.1.run(self.0, convoy, spaces)
    });
}

#[cfg(target_arch = "x86_64")]
impl<A: Action> Compiled for (Avx512, A) {
    with_features!(Avx512 unsafe fn run(&self, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        self.1.run(self.0, convoy, spaces)
    });
}

struct UnderMask(Op, u8);

impl Action for UnderMask {
    #[inline(always)]
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        convoy.waves.enable(convoy.halves(), self.1);
        self.0.run_as_enabled(convoy, spaces)
    }
}

struct Custom<F>(F);

impl<F: Fn(&mut Wave) + 'static> Action for Custom<F> {
    #[inline(always)]
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, _: &mut Spaces) -> Executed {
        convoy.each_wave(|wave| {
            self.0(wave);
            Ok(())
        })
    }
}
