//! Counts what the waves of one group at a time do.

use super::model::BankRequest;
use super::{MemoryModel, Tallies};
use crate::emulator::engine::access::{Access, Transfer};
use crate::emulator::engine::checks::{
    Checks, GlobalAccess, PrivateAccess, ScalarAccess, SharedAccess,
};
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::incident::Incident;
use crate::emulator::engine::instruction::{Instruction, Kind, Role};
use crate::emulator::engine::observed::{Issue, Visit};
use crate::emulator::engine::row::{ROW_LANES, lanes};
use crate::finding::{MemoryCounts, Traffic};

/// The counts of one instruction.
#[derive(Clone)]
pub struct Slot {
    pub pc: u64,
    pub kind: Kind,
    /// The scalar register with the mask of the lanes that take part, if it obeys one.
    pub enable: Option<u8>,
    pub runs: u64,
    pub active_lanes: u64,
    pub memory: MemoryCounts,
}

impl Slot {
    fn new(instruction: &Instruction) -> Self {
        let enable = instruction.reads.iter().find(|it| it.role == Role::Enable);
        Self {
            pc: instruction.pc,
            kind: instruction.kind,
            enable: enable.map(|enable| enable.registers.start as u8),
            runs: 0,
            active_lanes: 0,
            memory: MemoryCounts::default(),
        }
    }
}

pub struct Counter {
    model: MemoryModel,
    all: Tallies,
    /// By the block's number. These are not in `all` yet.
    blocks: Vec<Vec<Slot>>,
    /// The block and position of the instruction that is running.
    current: (usize, usize),
    /// For each wave, what that instruction has touched of global memory.
    pieces: Vec<Vec<(u64, u32)>>,
    /// The same for shared memory. A phase can have lanes of both halves of a wave.
    requests: Vec<Vec<BankRequest>>,
    wave_size: usize,
}

impl Counter {
    pub fn new(model: MemoryModel, all: Tallies, dispatch: &Dispatch) -> Self {
        let waves = dispatch.waves_per_group();
        Self {
            model,
            all,
            blocks: Vec::new(),
            current: (0, 0),
            pieces: vec![Vec::new(); waves],
            requests: vec![Vec::new(); waves],
            wave_size: dispatch.wave_size,
        }
    }

    fn slot(&mut self) -> &mut Slot {
        &mut self.blocks[self.current.0][self.current.1]
    }

    fn hand_over(&mut self) {
        self.all.add(self.blocks.drain(..).flatten());
    }
}

fn add_bytes(traffic: &mut Traffic, op: &Access, active: u32) {
    *match op.transfer {
        Transfer::Load { .. } => &mut traffic.bytes_read,
        Transfer::Store { .. } => &mut traffic.bytes_written,
        Transfer::Atomic { .. } => &mut traffic.bytes_updated,
    } += u64::from(op.bytes * active.count_ones());
}

impl Checks for Counter {
    fn start_group(&mut self, _index: u64) {}

    fn enter_block(&mut self, visit: &Visit) -> bool {
        if self.blocks.len() <= visit.number {
            self.blocks.resize(visit.number + 1, Vec::new());
        }
        let slots = &mut self.blocks[visit.number];
        if slots.is_empty() {
            slots.extend(visit.block.listing.iter().map(Slot::new));
        }
        true
    }

    fn before_instruction(&mut self, issue: &mut Issue) {
        self.current = (issue.block, issue.position);
        if issue.instruction.is_auxiliary {
            return;
        }
        let (slot, waves) = (self.slot(), u64::from(issue.members.count_ones()));
        slot.runs += waves;
        if let Some(enable) = slot.enable {
            let active = lanes(issue.members).map(|wave| issue.waves.wave(wave).mask(enable));
            slot.active_lanes += active.map(|mask| u64::from(mask.count_ones())).sum::<u64>();
        }
    }

    fn after_instruction(&mut self, issue: &mut Issue) {
        if issue.instruction.accesses.is_empty() {
            return;
        }
        for wave in lanes(issue.members) {
            let (lines, least) = self.model.cache_lines(&mut self.pieces[wave]);
            self.pieces[wave].clear();
            let memory = &mut self.blocks[issue.block][issue.position].memory;
            for request in self.requests[wave].drain(..) {
                let (turns, conflicts) = self.model.bank_turns(&request);
                memory.bank_turns += turns;
                memory.bank_conflicts += conflicts;
            }
            memory.cache_lines += lines;
            memory.least_cache_lines += least;
        }
    }

    fn shared_access(&mut self, access: &SharedAccess) {
        add_bytes(&mut self.slot().memory.shared, access.op, access.active);
        let first_lane = access.half.first_thread % self.wave_size;
        let requests = &mut self.requests[access.half.wave];
        // Each half makes an instruction's accesses in the same order.
        let lacks_half = |request: &BankRequest| (request.active >> first_lane) as u32 == 0;
        let request = match requests.iter().position(lacks_half) {
            Some(index) => &mut requests[index],
            None => requests.push_mut(BankRequest {
                access: *access.op,
                offsets: [0; 64],
                active: 0,
            }),
        };
        request.offsets[first_lane..][..ROW_LANES].copy_from_slice(&access.offsets.0);
        request.active |= u64::from(access.active) << first_lane;
    }

    fn global_access(&mut self, access: &GlobalAccess) {
        add_bytes(&mut self.slot().memory.global, access.op, access.active);
        let piece = |lane| {
            (
                access.addresses.of(&access.half.rows, lane),
                access.op.bytes,
            )
        };
        self.pieces[access.half.wave].extend(lanes(access.active).map(piece));
    }

    fn private_access(&mut self, access: &PrivateAccess) {
        add_bytes(&mut self.slot().memory.private, access.op, access.active);
    }

    fn scalar_load(&mut self, access: &ScalarAccess) {
        self.slot().memory.scalar_bytes_read += u64::from(access.bytes);
    }

    /// A thousand groups may be waiting at once, and should not each hold counts for the whole kernel.
    fn take_incidents(&mut self, group_has_finished: bool) -> Vec<Incident> {
        if !group_has_finished {
            self.hand_over();
        }
        Vec::new()
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.hand_over();
    }
}
