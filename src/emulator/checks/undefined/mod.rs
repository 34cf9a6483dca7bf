//! Follows undefined values, and reports one when it decides a branch, is used in an address or is stored to a buffer.
//!
//! A bit is undefined if it comes from a register or from memory that nothing has written, or from a read that
//! races. Compilers read such bits on purpose and then drop them, so the read alone is no finding.

mod buffers;
mod choices;
mod heap;
mod memory;
mod on_chip;
mod origin;
mod probe;
mod registers;
mod report;
mod summary;
mod suspects;
mod transfer;

pub use buffers::UnfilledBuffers;
pub use suspects::Suspects;

use crate::emulator::engine::access::{Access, Transfer};
use crate::emulator::engine::checks::{
    Checks, GlobalAccess, GlobalBatch, PrivateAccess, ScalarAccess, SharedAccess, SharedBatch,
};
use crate::emulator::engine::dispatch::Dispatch;
use crate::emulator::engine::gathering::Gathering;
use crate::emulator::engine::incident::{Actor, Incident};
use crate::emulator::engine::instruction::{File, Instruction, Role, Use};
use crate::emulator::engine::observed::{Issue, Visit};
use crate::emulator::engine::op::Exit;
use crate::emulator::engine::row::{ROW_LANES, RowId, lanes, row};
use crate::emulator::engine::tally::Tally;
use crate::emulator::engine::wave::{Half, ScalarUnit, sgpr};
use crate::vectors::with_vectors;
use choices::Choices;
use memory::Shadow;
use on_chip::{Footprint, OnChip, PrivateShadow, SharedShadow};
use origin::Cause;
use probe::Prober;
use registers::{Places, Register, Registers, each_place, enabled_lanes};
use report::{Effect, Reporter};
use summary::Summary;
use transfer::{BufferRules, Mover};

/// The mask of the lanes that take part.
fn enable_of(instruction: &Instruction) -> Option<&Use> {
    (instruction.reads.iter()).find(|read| read.role == Role::Enable)
}

/// The lanes of its rows that an instruction writes in a wave, or reads if it names one.
#[inline(always)]
fn own_lanes(instruction: &Instruction, unit: &ScalarUnit, wave_size: usize) -> Places {
    match instruction.only_lane {
        Some(lane) => 1 << (unit.read(lane) as usize % wave_size),
        None => enabled_lanes(enable_of(instruction), unit),
    }
}

/// False for the bits of a result that stay as they were, whose shadow simply stays too.
fn is_source(read: &Use) -> bool {
    read.role != Role::Kept || read.bits == u32::MAX
}

/// The lane that the first place of a use's register stands for, if the use is a mask of lanes.
fn lane_offset(used: &Use, word: usize) -> usize {
    if used.is_vector() { 0 } else { 32 * (word % 2) }
}

pub struct UndefinedValues {
    mover: Mover,
    prober: Prober,
    choices: Choices,
    shared: SharedShadow,
    reserved_shared_words: usize,
    /// For each 32 threads.
    private: Vec<PrivateShadow>,
    buffers: UnfilledBuffers,
    /// By block.
    summaries: Vec<Option<Summary>>,
    /// The number of the current block.
    block: usize,
    /// False while the summary of the current block stands for its instructions.
    follows: bool,
    /// True if the block's branch is taken by whether a mask has any bit.
    tests_for_zero: bool,
}

impl UndefinedValues {
    pub fn new(dispatch: &Dispatch, buffers: &UnfilledBuffers, suspects: Suspects) -> Self {
        let (frontend, waves) = (dispatch.frontend, dispatch.waves_per_group());
        let given_rows = frontend.initial_rows(&dispatch.grid.placement(0), 0).len() as RowId;
        let scalars = (frontend.initial_scalars().into_iter()).chain([sgpr::EXEC, sgpr::EXEC + 1]);
        let defined =
            (scalars.map(Register::scalar)).chain((0..row::VGPR0 + given_rows).map(Register::row));
        let declared = frontend.declarations();
        let buffers = buffers.for_dispatch(declared.as_ref().is_some_and(|it| it.has_heap));
        let reporter = Reporter {
            tally: Tally::default(),
            suspects,
            excused: Default::default(),
            mixtures: Default::default(),
            buffers: buffers.clone(),
            names: frontend.register_names(),
            declared,
        };
        Self {
            mover: Mover::new(Registers::new(waves, dispatch.wave_size, defined), reporter),
            prober: Prober::default(),
            choices: Choices::new(dispatch),
            shared: SharedShadow::default(),
            reserved_shared_words: dispatch.reserved_shared_bytes as usize / 4,
            private: vec![PrivateShadow::default(); waves * dispatch.wave_size / ROW_LANES],
            buffers,
            summaries: Vec::new(),
            block: 0,
            follows: false,
            tests_for_zero: false,
        }
    }

    /// See [`Checks::swap_shared`].
    pub fn swap_with(&mut self, peer: &mut Self) {
        std::mem::swap(&mut self.shared, &mut peer.shared);
    }

    /// The waves in which a source of the instruction, other than `ignored`, may be undefined.
    #[inline(always)]
    fn doubtful_waves(&self, issue: &Issue, ignored: Option<Register>) -> u32 {
        let mut waves = 0;
        for read in issue
            .instruction
            .reads
            .iter()
            .filter(|read| is_source(read))
        {
            waves |= u32::from(read.index.is_some()).wrapping_neg();
            for register in Register::named(read).filter(|&it| Some(it) != ignored) {
                waves |= self.mover.registers.undefined_waves(register);
            }
        }
        waves & issue.members
    }

    /// Multiplications of 32 bits often go through a 64-bit multiply-add whose upper words are garbage, in the
    /// hottest loops. Settles the results without a probe if that is all that is undefined, and says whether it did.
    #[inline]
    fn pass_upper_addend(&mut self, issue: &Issue) -> bool {
        let (instruction, members) = (issue.instruction, issue.members);
        let Some(addend) = instruction.upper_addend.map(Register::row) else {
            return false;
        };
        let registers = &self.mover.registers;
        let is_whole = |wave: usize| {
            registers.all_lanes & !enabled_lanes(enable_of(instruction), &issue.waves.units()[wave])
                == 0
        };
        if members & !registers.untouched_waves(addend) != 0
            || self.doubtful_waves(issue, Some(addend)) != 0
            || !lanes(members).all(is_whole)
        {
            return false;
        }
        for write in &instruction.writes {
            for (word, register) in Register::named(write).enumerate() {
                match write.is_vector() && word == 0 {
                    true => self.mover.registers.define_whole(register, members),
                    false => self.mover.registers.make_untouched(register, members),
                }
            }
        }
        true
    }

    /// Reports the undefined bits that steer one wave's instruction.
    #[inline(never)]
    fn check_steering(&mut self, issue: &Issue, wave: usize) {
        let (instruction, unit) = (issue.instruction, &issue.waves.units()[wave]);
        let enabled = enabled_lanes(enable_of(instruction), unit);
        for read in &instruction.reads {
            let effect = match read.role {
                Role::Address if enabled != 0 => Effect::Address,
                Role::Control
                    if self
                        .choices
                        .open(&mut self.mover.registers, issue, wave)
                        .is_some() =>
                {
                    continue;
                }
                Role::Control if !self.is_decided(read, unit, wave) => Effect::Branch,
                Role::Enable if instruction.touches_memory() => Effect::Branch,
                _ => continue,
            };
            // The other bits of a lane's own condition belong to lanes that are elsewhere.
            let lanes =
                if read.is_vector() || (read.file, read.role) == (File::LaneMask, Role::Control) {
                    enabled
                } else {
                    Places::MAX
                };
            self.report_use(read, lanes, effect, (unit, wave), instruction.pc);
        }
    }

    /// True if a defined bit shows that what a branch tests is not zero.
    fn is_decided(&self, read: &Use, unit: &ScalarUnit, wave: usize) -> bool {
        self.tests_for_zero
            && Register::named(read).any(|register| {
                let undefined = self.mover.registers.undefined(register, wave, u32::MAX);
                unit.word(register.0 as u8) & !undefined as u32 != 0
            })
    }

    /// Reports each thread once, and then takes the bits as defined, so that one value gives one report.
    fn report_use(
        &mut self,
        read: &Use,
        lanes: Places,
        effect: Effect,
        (unit, wave): (&ScalarUnit, usize),
        pc: u64,
    ) {
        let Mover {
            registers,
            reporter,
            ..
        } = &mut self.mover;
        let (wave_size, all_lanes) = (registers.wave_size(), registers.all_lanes);
        let first_thread = wave * wave_size;
        let leader = (unit.pair(sgpr::EXEC) & all_lanes).trailing_zeros() as usize % 64;
        let mut reported: Places = 0;
        for (word, register) in Register::named(read).enumerate() {
            let places = registers.undefined(register, wave, read.bits) & lanes;
            if places == 0 {
                continue;
            }
            let shadow = registers.shadow(register, wave);
            // A mask that steers an access was made by the test of a condition, which is the place to look at.
            let pc = shadow
                .since
                .filter(|_| read.role == Role::Enable)
                .unwrap_or(pc);
            for place in each_place(places) {
                let origin = shadow.origins[place];
                let reader = usize::from(origin.thread).checked_sub(first_thread);
                let lane = match read.file {
                    // The whole wave uses a scalar, and the thread that read it says most.
                    File::Scalar => reader
                        .filter(|&lane| lane < wave_size && origin.cause != Cause::Unread)
                        .unwrap_or(leader),
                    _ => place + lane_offset(read, word),
                };
                if reported >> lane & 1 == 0 {
                    reported |= if read.file == File::Scalar {
                        Places::MAX
                    } else {
                        1 << lane
                    };
                    let thread = first_thread + lane;
                    let origin = origin.or_read(Cause::Register, register.0 as u64, thread, pc);
                    reporter.report(origin, effect, Actor { thread, pc });
                }
            }
            registers.define(register, 1 << wave, read.bits, |_| lanes);
        }
    }

    /// Defines what the instruction writes in some waves.
    #[inline(always)]
    fn define_results(&mut self, issue: &Issue, waves: u32) {
        let (instruction, units) = (issue.instruction, issue.waves.units());
        let wave_size = self.mover.registers.wave_size();
        let enabled = |wave: usize| own_lanes(instruction, &units[wave], wave_size);
        for write in &instruction.writes {
            if write.index.is_none() {
                for register in Register::named(write) {
                    (self.mover.registers).define(register, waves, write.bits, enabled);
                }
                continue;
            }
            for wave in lanes(waves) {
                for register in Register::resolved(write, &units[wave]) {
                    (self.mover.registers).define(register, 1 << wave, write.bits, enabled);
                }
            }
        }
    }
}

/// Most accesses move defined data to or from memory that is known to be defined.
#[inline(always)]
fn access_on_chip<const COPIES: usize>(
    mover: &mut Mover,
    memory: &mut OnChip<COPIES>,
    (op, half): (&Access, &Half),
    at: &Footprint,
) {
    let is_plain =
        !mover.reporter.suspects.has_marks() && !mover.may_give_undefined(op, half, at.active);
    if is_plain && memory.is_known_defined(at.span) {
        return;
    }
    let is_settled = is_plain
        && with_vectors(
            #[inline(always)]
            || match op.transfer {
                Transfer::Store { .. } => {
                    memory.define(at);
                    true
                }
                _ => memory.is_defined(at),
            },
        );
    if !is_settled {
        let address = |lane: usize| at.offsets[lane].into();
        mover.access(memory, (op, half, at.active), address, None);
    }
}

impl Checks for UndefinedValues {
    fn start_group(&mut self, _: u64) {
        self.mover.start_group();
        self.choices.start_group();
        self.shared.start_group();
        self.shared.define_first(self.reserved_shared_words);
        self.private.iter_mut().for_each(PrivateShadow::start_group);
    }

    fn enter_block(&mut self, visit: &Visit) -> bool {
        if self.choices.are_open() {
            (self.choices).close(visit, &mut self.mover.registers, &mut self.private);
        }
        if self.summaries.len() <= visit.number {
            self.summaries.resize_with(visit.number + 1, || None);
        }
        let summary =
            self.summaries[visit.number].get_or_insert_with(|| Summary::of(&visit.block.listing));
        self.follows = !summary.apply(&mut self.mover.registers, visit);
        self.block = visit.number;
        self.tests_for_zero = matches!(visit.block.exit, Exit::Branch { .. });
        self.follows
    }

    fn needs_rest_of_block(&self) -> bool {
        self.mover.has_loaded()
    }

    #[inline]
    fn before_instruction(&mut self, issue: &mut Issue) {
        if !self.follows {
            return;
        }
        let (instruction, doubtful) = (issue.instruction, self.doubtful_waves(issue, None));
        if doubtful != 0 && self.pass_upper_addend(issue) {
            return;
        }
        for wave in lanes(doubtful) {
            self.check_steering(issue, wave);
        }
        if instruction.touches_memory() {
            return self.mover.start_instruction(instruction);
        }
        let mut plain = issue.members;
        for wave in lanes(doubtful).filter(|_| !instruction.writes.is_empty()) {
            let (registers, mixtures) =
                (&mut self.mover.registers, &mut self.mover.reporter.mixtures);
            let is_probed = self.prober.propagate(registers, mixtures, issue, wave);
            plain &= !(u32::from(is_probed) << wave);
        }
        self.define_results(issue, plain);
    }

    #[inline]
    fn after_instruction(&mut self, issue: &mut Issue) {
        self.follows |= self.mover.has_loaded();
        if self.follows && issue.instruction.touches_memory() {
            self.define_results(issue, issue.members);
            self.mover.finish_instruction(issue.instruction);
        } else if self.mover.has_loaded() {
            self.mover.finish_exchange(issue.instruction);
        }
    }

    fn gather(&mut self, gathering: &Gathering) {
        if self.mover.reporter.suspects.has_marks() {
            self.mover.exchange(gathering.half, gathering.op.pc);
        }
    }

    #[inline]
    fn settles_shared(&mut self, batch: &SharedBatch) -> bool {
        let (op, mover) = (batch.op, &self.mover);
        let may_give = |(half, active, _)| mover.may_give_undefined(op, half, active);
        if mover.reporter.suspects.has_marks()
            || mover.doubtful_givers(op) & batch.members() != 0 && batch.parts().any(may_give)
        {
            return false;
        }
        match op.transfer {
            _ if self.shared.is_known_defined(&batch.span) => {}
            Transfer::Store { .. } => {
                batch.each(|it| self.shared.define(&Footprint::of_shared(it)))
            }
            _ => return self.shared.is_all_defined(&batch.span),
        }
        true
    }

    #[inline]
    fn settles_global(&mut self, batch: &GlobalBatch) -> bool {
        !self.mover.reporter.suspects.has_marks() && !self.buffers.follow_any(&batch.span)
    }

    #[inline]
    fn shared_access(&mut self, access: &SharedAccess) {
        access_on_chip(
            &mut self.mover,
            &mut self.shared,
            (access.op, access.half),
            &Footprint::of_shared(access),
        );
    }

    #[inline]
    fn private_access(&mut self, access: &PrivateAccess) {
        let at = Footprint {
            active: access.active,
            offsets: access.offsets,
            bytes: access.op.bytes,
            span: &access.span,
            is_run: false,
        };
        let memory = &mut self.private[access.half.first_thread / ROW_LANES];
        access_on_chip(&mut self.mover, memory, (access.op, access.half), &at);
    }

    fn global_access(&mut self, access: &GlobalAccess) {
        let (op, half, active) = (access.op, access.half, access.active);
        if !self.mover.reporter.suspects.has_marks()
            && !self.mover.may_give_undefined(op, half, active)
            && !self.buffers.is_in_heap(access)
        {
            match op.transfer {
                Transfer::Store { .. } => return self.buffers.define_stored(access),
                _ if self.buffers.is_defined(access) => return,
                _ => {}
            }
        }
        let address = |lane| access.addresses.of(&half.rows, lane);
        let summary = self.summaries[self.block].as_ref();
        let is_piece = summary.is_some_and(|it| it.struct_stores.contains(&op.pc));
        let buffers = self.buffers.clone();
        let rules = BufferRules {
            // Device libraries send the host packets with unused words.
            holds: &|address| !access.memory.belongs_to_host(address),
            is_unused_end: &|read| {
                is_piece
                    && match read.cause {
                        Cause::Shared => self.shared.follows_data(read),
                        Cause::Private => {
                            self.private[usize::from(read.thread) / ROW_LANES].follows_data(read)
                        }
                        Cause::Global => buffers.follows_data(read),
                        _ => false,
                    }
            },
        };
        (self.mover).access(&mut self.buffers, (op, half, active), address, Some(&rules));
    }

    fn scalar_load(&mut self, access: &ScalarAccess) {
        let addresses = access.address..access.address.saturating_add(access.bytes.into());
        if self.mover.reporter.suspects.has_marks() || self.buffers.overlap(&addresses) {
            self.mover.scalar_load(&self.buffers, access);
        }
    }

    fn take_incidents(&mut self, _: bool) -> Vec<Incident> {
        self.mover.reporter.tally.take()
    }
}
