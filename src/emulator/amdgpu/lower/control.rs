//! Branches, barriers, traps, hardware registers, and the waits and hints that have nothing to do.

use super::{Lowered, Translator, unsupported};
use crate::emulator::engine::access::Scope;
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::fence::{AnnounceFence, Fence};
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::instruction::{Role, Use};
use crate::emulator::engine::lanes::Type;
use crate::emulator::engine::memory::{PRIVATE_APERTURE, SHARED_APERTURE};
use crate::emulator::engine::op::{Action, Arrival, Exit, Op};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::wave::{Mode, Scalar, sgpr};
use crate::finding::{Finding, FindingKind};
use crate::vectors::Vectors;

/// Every instruction completes at once, so whatever only waits or advises can be dropped.
const HINTS: &[&str] = &[
    "s_wait",
    "s_nop",
    "s_delay_alu",
    "s_clause",
    "s_setprio",
    "s_wakeup",
    "s_version",
    "s_inst_prefetch",
    "s_set_inst_prefetch_distance",
    "s_prefetch",
    "s_buffer_prefetch",
    "s_atc_probe",
    "s_icache_inv",
    "s_dcache",
    "s_gl1_inv",
    "s_incperflevel",
    "s_decperflevel",
    "s_ttracedata",
    // No debugger is attached, so these are never taken.
    "s_cbranch_cdbg",
    "v_nop",
    "v_pipeflush",
    "v_clrexcp",
    "ds_nop",
];

/// Cache controls, which compilers emit for fences.
const FENCES: &[&str] = &[
    "buffer_wb",
    "buffer_inv",
    "buffer_gl",
    "global_wb",
    "global_inv",
];

/// In instructions. Loops that fence are mostly waiting, and this makes them give way soon.
const FENCE_COST: u64 = 128;

mod hardware_register {
    pub const MODE: u32 = 1;
    pub const TRAP_STATUS: u32 = 3;
    pub const HW_ID: u32 = 4;
    pub const APERTURES: u32 = 15;
    pub const EXCEPTION_FLAGS: [u32; 2] = [17, 18];
    pub const XCC_ID: u32 = 20;
    pub const FLAT_SCRATCH: [u32; 2] = [20, 21];
    pub const HW_IDS: [u32; 2] = [23, 24];
    pub const CYCLES_LOW: u32 = 29;
    pub const CYCLES_HIGH: u32 = 30;
}

pub fn is_hint(name: &str) -> bool {
    HINTS.iter().any(|prefix| name.starts_with(prefix))
}

pub fn is_fence(name: &str) -> bool {
    FENCES.iter().any(|prefix| name.starts_with(prefix))
}

fn trap(message: impl Into<String>) -> Exit {
    Exit::Fault(Finding::new(FindingKind::Trap, message).into())
}

struct ReadClock {
    destination: u8,
    wide: bool,
    shift: u32,
    mask: u64,
}

impl Action for ReadClock {
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        convoy.clock += 1;
        spaces.activity.effects += 1;
        let time = convoy.clock >> self.shift & self.mask;
        convoy.each_unit(|unit| unit.write(self.destination, self.wide, time));
        Ok(())
    }
}

impl Translator<'_> {
    /// Translates the instruction if it is one of this file's.
    pub(super) fn control(&mut self) -> Lowered<Option<Exit>> {
        let name = self.instruction.name;
        let writes_back = is_fence(name) || name.starts_with("s_dcache_wb");
        if self.finds_purposes
            && (writes_back || self.left_in_flight(&self.instruction, true).is_some())
        {
            self.ops.push(Op::portable(AnnounceFence(Scope::Device)));
        }
        if is_hint(name) {
            return Ok(Some(Exit::Continue));
        }
        if is_fence(name) {
            // That cache serves one group, whose waves are all on one host thread.
            self.fence(name != "buffer_gl0_inv");
            return Ok(Some(Exit::Continue));
        }
        let (next, target) = (self.next_pc(), self.instruction.branch_target(self.pc));
        let branch = |tested, if_zero| Exit::Branch {
            tested,
            if_zero,
            target,
        };
        let barrier = |signal, wait| {
            Exit::Barrier(Arrival {
                signal,
                wait,
                reports_first: name.ends_with("isfirst"),
            })
        };
        let (constant, destination) = (self.field(15, 0), self.scalar_register(self.field(22, 16)));
        Ok(Some(match name {
            "s_endpgm" => Exit::End,
            "s_sleep" | "s_sleep_var" => Exit::Sleep,
            "s_branch" => branch(Scalar::constant(0), true),
            "s_cbranch_scc0" => branch(Scalar::word(sgpr::SCC), true),
            "s_cbranch_scc1" => branch(Scalar::word(sgpr::SCC), false),
            "s_cbranch_vccz" => branch(self.lane_mask(sgpr::VCC), true),
            "s_cbranch_vccnz" => branch(self.lane_mask(sgpr::VCC), false),
            "s_cbranch_execz" => branch(self.lane_mask(sgpr::EXEC), true),
            "s_cbranch_execnz" => branch(self.lane_mask(sgpr::EXEC), false),
            "s_getpc_b64" | "s_call_b64" => {
                self.move_scalar(Scalar::constant(next), destination, true);
                match name {
                    "s_call_b64" => branch(Scalar::constant(0), true),
                    _ => Exit::Continue,
                }
            }
            "s_setpc_b64" => Exit::Jump(self.scalar(self.field(7, 0), Type::U64)?),
            "s_swappc_b64" => {
                self.move_scalar(
                    self.scalar(self.field(7, 0), Type::U64)?,
                    sgpr::TEMPORARY,
                    true,
                );
                self.uses
                    .since(0)
                    .for_each(|read| read.role = Role::Control);
                self.move_scalar(Scalar::constant(next), destination, true);
                Exit::Jump(Scalar::pair(sgpr::TEMPORARY))
            }

            "ds_gws_barrier" => self.grid_barrier()?,
            "s_barrier" => barrier(true, true),
            // The group's own barrier is number -1.
            "s_barrier_wait" if constant == 0xffff => barrier(false, true),
            "s_barrier_signal" | "s_barrier_signal_isfirst" if self.field(7, 0) == 193 => {
                self.uses
                    .write(Use::scalars(sgpr::SCC, name.ends_with("isfirst").into()));
                barrier(true, false)
            }
            "s_barrier_wait" | "s_barrier_signal" | "s_barrier_signal_isfirst" => {
                return unsupported("a named barrier");
            }

            "s_trap" => match constant & 0xff {
                2 => trap(
                    "the kernel trapped, as it does on `abort`, a failed `assert` or `__builtin_trap`",
                ),
                // A debug trap does nothing when no debugger is attached.
                3 => Exit::Continue,
                number => trap(format!("the kernel raised trap {number}")),
            },
            "s_sethalt" if constant & 1 == 0 => Exit::Continue,
            "s_sethalt" => trap("the wave halted itself"),
            "s_code_end" | "v_illegal" => trap("the kernel ran past the end of its code"),
            // An interrupt has no host to wake, and registers are freed when the wave ends.
            "s_sendmsg" if constant == 1 || constant == 3 && self.generation >= 11 => {
                Exit::Continue
            }
            "s_sendmsg" => return unsupported(format!("message {constant}")),

            "s_memtime" | "s_memrealtime" => {
                self.read_clock(self.scalar_register(self.field(12, 6)), true, 0, u64::MAX)
            }
            "s_sendmsg_rtn_b32" | "s_sendmsg_rtn_b64" => match self.field(7, 0) {
                131 => self.read_clock(destination, name.ends_with("b64"), 0, u64::MAX),
                message => return unsupported(format!("message {message}")),
            },
            "s_getreg_b32" => self.read_hardware_register(destination)?,
            "s_setreg_b32" | "s_setreg_imm32_b32" | "s_round_mode" | "s_denorm_mode" => {
                self.write_hardware_register()?;
                Exit::Jump(Scalar::constant(next))
            }
            "s_setvskip" => {
                self.set_skipping()?;
                Exit::Jump(Scalar::constant(next))
            }
            _ if name.starts_with("s_set_gpr_idx") => {
                self.set_indexing()?;
                Exit::Jump(Scalar::constant(next))
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn fence(&mut self, spans_groups: bool) {
        self.extra_cost = FENCE_COST;
        self.ops.push(Op::portable(Fence { spans_groups }));
    }

    /// Every clock counts the wave's instructions, so that a run can be repeated exactly.
    fn read_clock(&mut self, destination: u8, wide: bool, shift: u32, mask: u64) -> Exit {
        self.uses
            .write(Use::scalars(destination, 1 + u16::from(wide)));
        self.ops.push(Op::portable(ReadClock {
            destination,
            wide,
            shift,
            mask,
        }));
        Exit::Continue
    }

    /// The register, the first bit, and a mask as wide as the field.
    fn hardware_field(&self) -> (u32, u32, u32) {
        (
            self.field(5, 0),
            self.field(10, 6),
            u32::MAX >> (31 - self.field(15, 11)),
        )
    }

    fn read_hardware_register(&mut self, destination: u8) -> Lowered<Exit> {
        use hardware_register::*;
        let (register, shift, mask) = self.hardware_field();
        let value = match (register, self.generation) {
            (MODE, _) => self.mode.register,
            (APERTURES, ..=11) => (SHARED_APERTURE >> 32 | PRIVATE_APERTURE >> 48) as u32,
            (CYCLES_LOW, 10..) => {
                let counted = if self.generation == 12 {
                    u32::MAX
                } else {
                    0xf_ffff
                };
                let mask = u64::from(mask & counted >> shift);
                return Ok(self.read_clock(destination, false, shift, mask));
            }
            (CYCLES_HIGH, 12) => {
                return Ok(self.read_clock(destination, false, 32 + shift, mask.into()));
            }
            // Every wave is on compute unit 0, and no exception is ever recorded.
            (HW_ID, 9) | (TRAP_STATUS, ..=11) => 0,
            (XCC_ID, _) if self.isa.is_cdna3_or_later() => 0,
            (_, 10..) if HW_IDS.contains(&register) => 0,
            (_, 12) if EXCEPTION_FLAGS.contains(&register) => 0,
            _ => return unsupported(format!("hardware register {register}")),
        };
        self.move_scalar(
            Scalar::constant((value >> shift & mask).into()),
            destination,
            false,
        );
        Ok(Exit::Continue)
    }

    fn write_hardware_register(&mut self) -> Lowered {
        use hardware_register::*;
        let constant = |value: u32| Scalar::constant(value.into());
        let ((register, shift, mask), value) = match self.instruction.name {
            "s_round_mode" => ((MODE, 0, 15), constant(self.field(3, 0))),
            "s_denorm_mode" => ((MODE, 4, 15), constant(self.field(3, 0))),
            "s_setreg_b32" => (
                self.hardware_field(),
                self.scalar(self.field(22, 16), Type::U32)?,
            ),
            _ => (self.hardware_field(), constant(self.instruction.literal())),
        };
        match (register, self.generation) {
            (MODE, _) => self.custom(&[Use::scalar(value)], &[], move |wave| {
                let bits = (wave.read(value) as u32 & mask) << shift;
                wave.mode.register = wave.mode.register & !(mask << shift) | bits;
            }),
            (TRAP_STATUS, ..=11) => {}
            // Private memory is the emulator's own, wherever the kernel thinks that it lies.
            (_, 10..) if FLAT_SCRATCH.contains(&register) => {}
            _ => return unsupported(format!("hardware register {register}")),
        }
        Ok(())
    }

    /// The second source says which bit of the first decides.
    fn set_skipping(&mut self) -> Lowered {
        let bits = self.scalar(self.field(7, 0), Type::U32)?;
        let position = self.scalar(self.field(15, 8), Type::U32)?;
        let reads = [bits, position].map(|read| Use::scalar(read).with_role(Role::Control));
        self.custom(&reads, &[], move |wave| {
            let is_set = wave.read(bits) as u32 >> (wave.read(position) & 31) & 1;
            wave.mode.register =
                wave.mode.register & !Mode::VECTOR_SKIP | (is_set * Mode::VECTOR_SKIP);
        });
        Ok(())
    }

    /// M0 holds the index in its low byte and, at bit 12, the operands that take it.
    fn set_indexing(&mut self) -> Lowered {
        let form = self.instruction.name.trim_start_matches("s_set_gpr_idx_");
        let (changed, operands) = match form {
            "on" => (0xf0ff, self.field(11, 8)),
            "idx" => (0xff, 0),
            "mode" => (0xf000, self.field(3, 0)),
            _ => (0, 0),
        };
        let index = match changed & 0xff {
            0 => Scalar::constant(0),
            _ => self.scalar(self.field(7, 0), Type::U32)?,
        };
        let is_on = form == "on" || form != "off" && self.mode.indexing.is_some();
        let m0 = |bits| Use {
            bits,
            ..Use::scalars(sgpr::M0, (changed != 0).into())
        };
        let reads = [Use::scalar(index), m0(!changed).with_role(Role::Kept)];
        self.custom(&reads, &[m0(changed)], move |wave| {
            let bits = wave.read(index) as u32 & 0xff | operands << 12;
            let m0 = wave.word(sgpr::M0) & !changed | bits;
            wave.set_word(sgpr::M0, m0);
            wave.mode.indexing = is_on.then_some(m0 as u16 & 0xf0ff);
        });
        Ok(())
    }
}
