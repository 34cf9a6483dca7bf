//! Special registers, and the addresses of variables.

use super::call::FRAME;
use super::{Lowered, Lowering, masks, unsupported};
use crate::arch::volume;
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::lanes::{plain_unary, unary};
use crate::emulator::engine::op::{Action, Op};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::wave::sgpr;
use crate::emulator::ptx::module::{Variable, function_address};
use crate::emulator::ptx::program::RESERVED_SHARED_BYTES;
use crate::emulator::ptx::syntax::Symbol;
use crate::emulator::ptx::types::Space;
use crate::vectors::Vectors;

/// The most warps that a multiprocessor holds.
const WARP_SLOTS: u64 = 64;

/// `tid.y` is `tid` and 1.
pub fn with_axis(name: &str) -> (&str, usize) {
    match name.split_once('.') {
        Some((stem, axis)) => (stem, "xyz".find(axis).unwrap_or(0)),
        None => (name, 0),
    }
}

impl<'a> Lowering<'a> {
    /// The value of a special register that is the same throughout the launch.
    pub(super) fn fixed_special(&self, name: &str) -> Option<u64> {
        let (launch, cluster) = (self.launch, self.launch.cluster.unwrap_or([1; 3]));
        let own_shared = u64::from(launch.shared_bytes() - launch.kernel.reserved_shared);
        Some(match with_axis(name) {
            ("ntid", axis) => launch.block[axis].into(),
            ("nctaid", axis) => launch.grid[axis].into(),
            ("nclusterid", axis) => (launch.grid[axis] / cluster[axis]).into(),
            ("cluster_nctaid", axis) => cluster[axis].into(),
            ("cluster_nctarank", _) => volume(cluster),
            ("nwarpid", _) => WARP_SLOTS,
            ("nsmid", _) => launch.multiprocessors.into(),
            ("gridid", _) => launch.grid_id,
            ("envreg1", _) => launch.grid_workspace >> 32,
            ("envreg2", _) => launch.grid_workspace & u64::from(u32::MAX),
            ("dynamic_smem_size", _) => launch.dynamic_shared.into(),
            // These are as an H200 gives them.
            ("total_smem_size", _) => own_shared.next_multiple_of(128),
            ("aggr_smem_size", _) => own_shared + u64::from(RESERVED_SHARED_BYTES),
            (
                "reserved_smem_offset_begin" | "reserved_smem_offset_0" | "reserved_smem_offset_1",
                _,
            ) => 0,
            ("reserved_smem_offset_end", _) => 288,
            ("reserved_smem_offset_cap", _) => RESERVED_SHARED_BYTES.into(),
            ("current_graph_exec", _) => 0,
            _ if name.starts_with("envreg") || name.starts_with("pm") => 0,
            _ => return None,
        })
    }

    /// The rows of any other, in one word or two.
    pub(super) fn special(&mut self, name: &str, words: u16) -> Lowered<RowId> {
        let of_lane = |cx: &mut Self, mask: fn(u32) -> u32| {
            cx.step(
                plain_unary(move |lane: u32| mask(1 << (lane % 32))),
                &[row::LANE],
            )
        };
        let word = match with_axis(name) {
            ("clock64" | "globaltimer", _) => return Ok(self.clock(0, 2)),
            ("clock" | "globaltimer_lo", _) => self.clock(0, 1),
            ("clock_hi" | "globaltimer_hi", _) => self.clock(1, 1),
            ("tid", axis) => row::VGPR0 + axis as RowId,
            ("ctaid", axis) => self.spread(masks::GROUP + axis as u8, 1),
            ("clusterid", axis) => self.spread(masks::CLUSTER + axis as u8, 1),
            ("cluster_ctaid", axis) => self.spread(masks::WITHIN_CLUSTER + axis as u8, 1),
            ("cluster_ctarank", _) => self.spread(masks::RANK, 1),
            ("laneid", _) => row::LANE,
            ("warpid", _) => self.spread(masks::WARP, 1),
            ("smid", _) => self.spread(masks::MULTIPROCESSOR, 1),
            ("lanemask_eq", _) => of_lane(self, |bit| bit),
            ("lanemask_lt", _) => of_lane(self, |bit| bit - 1),
            ("lanemask_le", _) => of_lane(self, |bit| bit | (bit - 1)),
            ("lanemask_gt", _) => of_lane(self, |bit| !(bit | (bit - 1))),
            ("lanemask_ge", _) => of_lane(self, |bit| !(bit - 1)),
            _ => return unsupported(format!("`%{name}`")),
        };
        Ok(self.widened(word, words))
    }

    /// A word, with an upper word of 0 if two are wanted.
    pub(super) fn widened(&mut self, word: RowId, words: u16) -> RowId {
        match words {
            1 => word,
            _ => self.step(unary(|word: u32| u64::from(word)), &[word]),
        }
    }

    fn clock(&mut self, first_word: u8, words: u16) -> RowId {
        self.push(Op::portable(ReadClock));
        self.part.polls = true;
        self.spread(sgpr::TEMPORARY + first_word, words)
    }

    pub(super) fn variable(&self, symbol: Symbol) -> Option<&'a Variable> {
        match symbol {
            Symbol::Variable(index) => {
                let declared = &self.launch.module.variables[index as usize];
                Some(self.launch.kernel.shared.get(&index).unwrap_or(declared))
            }
            Symbol::Own(index) => Some(&self.function.variables[index as usize].variable),
            Symbol::Function(_) => None,
        }
    }

    pub(super) fn space_of(&self, symbol: Symbol) -> Space {
        self.variable(symbol).map_or(Space::Generic, |it| it.space)
    }

    /// A symbol's address in its space, and for a variable on the stack the row that this counts from.
    pub(super) fn address_of(&self, symbol: Symbol) -> (u64, Option<RowId>) {
        let is_on_stack = self.function.is_recursive && self.space_of(symbol) == Space::Local;
        let address = match symbol {
            Symbol::Function(index) => function_address(index),
            _ => self.variable(symbol).map_or(0, |variable| variable.address),
        };
        (
            address,
            is_on_stack.then(|| self.function.rows.start + FRAME),
        )
    }
}

/// Every clock counts instructions, so that a run can be repeated exactly.
struct ReadClock;

impl Action for ReadClock {
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        convoy.clock += 1;
        spaces.activity.effects += 1;
        let time = convoy.clock;
        convoy.each_unit_with(false, |unit| unit.write(sgpr::TEMPORARY, true, time));
        Ok(())
    }
}
