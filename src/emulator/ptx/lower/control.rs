//! Branches, the end of a thread, barriers, fences, sleep, and hints that have nothing to do.

use super::{Lowered, Lowering, Refusal, malformed, unsupported};
use crate::emulator::engine::access::Scope;
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::fence::{AnnounceFence, Fence};
use crate::emulator::engine::gathering::Aim;
use crate::emulator::engine::incident::{Executed, Incident};
use crate::emulator::engine::instruction::{Kind, Role};
use crate::emulator::engine::lane_exit::{LaneExit, NamedArrival, PerLane};
use crate::emulator::engine::op::{Action, Exit, Op};
use crate::emulator::engine::row::{RowId, lanes};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::wave::sgpr;
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::Ty;
use crate::finding::{Finding, FindingKind};
use crate::vectors::Vectors;

/// The hardware sleeps no longer than a millisecond.
const MAX_SLEEP: u32 = 1_000_000;

pub fn lower(cx: &mut Lowering) -> Lowered {
    match cx.name {
        "bra" | "brx" => branch(cx)?,
        "exit" => cx.end_thread(),
        "trap" | "brkpt" => {
            let message = format!("the kernel ran `{}`", cx.name);
            cx.exit(Exit::Fault(Finding::new(FindingKind::Trap, message).into()));
        }
        "bar" | "barrier" if !cx.instruction.has("cluster") => barrier(cx)?,
        "fence" | "membar" => {
            cx.choose(&["sc", "acq_rel", "acquire", "release"].map(|name| (name, ())));
            let scope = cx.accept("gl").then_some(Scope::Device);
            let Some(scope) = scope.or_else(|| cx.scope()) else {
                return unsupported("no scope");
            };
            let spans_groups = scope != Scope::Group;
            cx.push(Op::portable(Fence { spans_groups }));
            cx.announce_fence(scope);
            (cx.part.kind, cx.part.polls) = (Some(Kind::Fence), true);
        }
        "nanosleep" => {
            let ([time], ty) = (cx.operands()?, cx.ty()?);
            let time = cx.per_lane(time, ty, Role::Value)?;
            cx.push(Op::portable(Sleep(time)));
            (cx.part.kind, cx.part.is_ordered) = (Some(Kind::Other), true);
            cx.exit(Exit::Sleep);
        }
        "prefetch" | "prefetchu" | "applypriority" | "discard" | "pmevent" => cx.modifiers.clear(),
        "createpolicy" => {
            cx.modifiers.clear();
            let policy = cx.splat(0, 2);
            let to = cx.instruction.operands.first().unwrap_or(&Operand::Sink);
            cx.write(to, Ty::B64, policy)?;
        }
        _ => return Err(Refusal::Opcode),
    }
    Ok(())
}

fn branch(cx: &mut Lowering) -> Lowered {
    cx.accept("uni");
    cx.part.kind = Some(Kind::Branch);
    let function = cx.function;
    let mut targets = cx.instruction.targets().map(|index| function.pc_of(index));
    if cx.name == "brx" && cx.accept("idx") {
        let [index, _] = cx.operands()?;
        let table = Vec::from_iter(targets.map(|pc| pc as u32));
        let index = cx.source_for(index, Ty::U32, Role::Control)?;
        let targets = cx.look_up(index, 1, move |index| {
            let count = table.len();
            let beyond = || format!("a branch takes target {index} of a list of {count}");
            table.get(index as usize).copied().ok_or_else(beyond)
        });
        cx.exit(Exit::Lanes(LaneExit::Jump { targets, calls: 0 }));
        return Ok(());
    }
    let Some(target) = targets.next() else {
        return malformed("has no label");
    };
    let exit = match cx.guard.take() {
        _ if target == cx.pc + super::PARTS => return Ok(()),
        Some(condition) => LaneExit::Fork { condition, target },
        None => LaneExit::Jump {
            targets: PerLane::Constant(target as u32),
            calls: 0,
        },
    };
    cx.exit(Exit::Lanes(exit));
    Ok(())
}

fn barrier(cx: &mut Lowering) -> Lowered {
    cx.accept("cta");
    let is_aligned = cx.accept("aligned") || cx.name == "bar";
    let Some(action) = cx.take(|it| matches!(it, "sync" | "arrive" | "red").then_some(it)) else {
        return malformed("needs `.sync`, `.arrive` or `.red`");
    };
    let (result, place, votes) = match (action, &cx.instruction.operands[..]) {
        ("red", [result, place @ .., votes]) => (Some(result), place, Some(votes)),
        (_, place) => (None, place, None),
    };
    let (number, threads) = match place {
        [number] if action != "arrive" && (action == "red") == result.is_some() => (number, None),
        [number, threads] => (number, Some(threads)),
        _ => return malformed("needs a barrier's number, and for `.arrive` a count of threads"),
    };
    let mut steering = |operand| cx.per_lane(operand, Ty::U32, Role::Control);
    let arrival = NamedArrival {
        number: steering(number)?,
        threads: threads.map(&mut steering).transpose()?,
        waits: action != "arrive",
        is_aligned,
        votes: votes.map(|votes| cx.condition(votes)).transpose()?,
    };
    cx.part.kind = Some(Kind::Barrier);
    cx.exit(Exit::Lanes(LaneExit::Barrier(arrival)));
    let Some(result) = result else {
        return Ok(());
    };
    let counts = [sgpr::VOTES, sgpr::VOTES + 1, sgpr::ZERO];
    let all_if = |holds: bool| u32::from(holds).wrapping_neg();
    let verdict = match (
        cx.take(|it| matches!(it, "popc" | "and" | "or").then_some(it)),
        cx.ty()?,
    ) {
        (Some("popc"), Ty::U32) => {
            let count = cx.spread(sgpr::VOTES, 1);
            return cx.write(result, Ty::U32, count);
        }
        (Some("and"), Ty::Pred) => cx.combine_masks(counts, move |_, no, _| all_if(no == 0)),
        (Some("or"), Ty::Pred) => cx.combine_masks(counts, move |yes, _, _| all_if(yes != 0)),
        _ => return malformed("needs `.popc.u32`, `.and.pred` or `.or.pred`"),
    };
    cx.write_predicate(result, verdict)
}

impl Lowering<'_> {
    /// Tells the checks that the wave's earlier stores are released.
    pub fn announce_fence(&mut self, scope: Scope) {
        if self.is_checked {
            self.push(Op::portable(AnnounceFence(scope)));
        }
    }

    /// Barriers stop waiting for a thread that exits. But a branch to the kernel's `ret` is also how a compiler
    /// skips a barrier, so only the other ways to end are taken to be meant.
    pub(super) fn end_thread(&mut self) {
        if self.name == "exit" || self.guard.is_some() {
            self.announce_gathering(Aim::Withdraw, PerLane::Constant(u32::MAX), sgpr::EXEC);
        }
        self.part.kind = Some(Kind::Other);
        self.exit(Exit::End);
    }

    /// The address that `find` gives for each active lane's key. What it says instead ends the run.
    pub(super) fn look_up(
        &mut self,
        keys: RowId,
        words: u16,
        find: impl Fn(u64) -> Result<u32, String> + 'static,
    ) -> PerLane {
        let (targets, pc) = (self.temporary(1), self.pc);
        self.each_warp(move |wave, _| {
            for lane in lanes(wave.exec() as u32) {
                let key = super::value_in(wave, (keys, words), lane);
                *wave.lane_mut(targets, lane) = find(key).map_err(|message| {
                    let finding = Finding::new(FindingKind::DeviceFault, message);
                    Incident::new(finding, wave.halves[0].first_thread + lane, pc)
                })?;
            }
            Ok(())
        });
        PerLane::Row(targets)
    }
}

/// Moves the clock on, at an instruction a nanosecond, so that a loop which sleeps until some time ends.
struct Sleep(PerLane);

impl Action for Sleep {
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, _: &mut Spaces) -> Executed {
        let wave = convoy.members().trailing_zeros() as usize;
        let wave = convoy.waves.wave(wave);
        let time = self.0.of(&wave.halves[0].rows, wave.first_lane());
        convoy.clock += u64::from(time.min(MAX_SLEEP));
        Ok(())
    }
}
