//! What the lanes of a warp do together: shuffles, votes, matches, reductions, elections and `bar.warp.sync`.

use super::{Lowered, Lowering, Refusal, Stand, malformed, unsupported, value_in};
use crate::emulator::engine::gathering::{Aim, AnnounceGathering};
use crate::emulator::engine::instruction::{Kind, Role, Use};
use crate::emulator::engine::lane_exit::{LaneExit, Meeting, PerLane, Venue};
use crate::emulator::engine::lanes::ternary;
use crate::emulator::engine::op::{Exit, Op};
use crate::emulator::engine::permute::{Edges, Permute, Picks};
use crate::emulator::engine::row::{ROW_LANES, RowId, lanes, row};
use crate::emulator::engine::wave::sgpr;
use crate::emulator::ptx::syntax::Operand;
use crate::emulator::ptx::types::Ty;
use std::hash::{DefaultHasher, Hash, Hasher};

pub fn lower(cx: &mut Lowering) -> Lowered {
    let name = cx.name;
    let lower = match name {
        "shfl" => shuffle,
        "vote" => vote,
        "match" => find_matches,
        "redux" => reduce,
        "elect" => elect,
        "bar" if cx.accept("warp") => synchronise,
        "activemask" => {
            let ([to], ty, active) = (cx.operands()?, cx.ty()?, cx.spread(sgpr::EXEC, 1));
            return cx.write(to, ty, active);
        }
        _ => return Err(Refusal::Opcode),
    };
    // Before sm_70, shuffles and votes had forms with no mask, for the lanes that happen to be active.
    let (operands, masks) = match (cx.accept("sync"), &cx.instruction.operands[..]) {
        (true, [operands @ .., masks]) => (operands, Some(masks)),
        (false, operands) if matches!(cx.name, "shfl" | "vote") => (operands, None),
        _ => return malformed("needs `.sync` and a mask of lanes"),
    };
    lower(cx, operands, masks)
}

/// Lanes that have met, and the value that each has brought.
struct Gathering {
    values: RowId,
    words: u16,
    masks: PerLane,
    /// The scalar register with the mask of them all.
    present: u8,
}

fn wrong_operands<T>() -> Lowered<T> {
    malformed("has the wrong number of operands")
}

impl Lowering<'_> {
    /// Lanes meet only at instructions with the same modifiers.
    fn kind_of_meeting(&self) -> u32 {
        let mut hasher = DefaultHasher::new();
        self.instruction.mnemonic.hash(&mut hasher);
        hasher.finish() as u32
    }

    fn meet(&mut self, masks: &Operand, venue: Venue) -> Lowered {
        let masks = self.per_lane(masks, Ty::B32, Role::Control)?;
        self.exit(Exit::Lanes(LaneExit::Meet(Meeting { masks, venue })));
        Ok(())
    }

    /// Tells the checks of lanes that have met, with the masks of those that each one waited for.
    pub(super) fn announce_gathering(&mut self, aim: Aim, masks: PerLane, present: u8) {
        if self.is_checked {
            let pc = self.pc;
            self.push(Op::portable(AnnounceGathering {
                aim,
                masks,
                present,
                pc,
            }));
        }
    }

    /// Waits for the lanes of the masks, each of which brings a value. `None` if all that is to be done here is to
    /// leave that value for lanes at another instruction.
    fn gather(
        &mut self,
        masks: Option<&Operand>,
        value: &Operand,
        ty: Ty,
    ) -> Lowered<Option<Gathering>> {
        let (words, deposits) = (ty.words(), self.staging(2));
        if let Some(masks) = masks.filter(|_| self.stand == Stand::Together) {
            let venue = Venue::Exchange {
                kind: self.kind_of_meeting(),
                deposit: self.pc + Stand::Deposit.part(),
                collect: self.pc + Stand::Collect.part(),
            };
            self.meet(masks, venue)?;
        }
        let (values, present) = match (self.stand, ty) {
            (Stand::Collect, _) => {
                self.part.reads.push(Use::rows(deposits, words));
                (deposits, sgpr::MET)
            }
            (_, Ty::Pred) => {
                let mask = self.predicate(value)?;
                (self.row_of_mask(mask), sgpr::EXEC)
            }
            _ => (self.source(value, ty)?, sgpr::EXEC),
        };
        if self.stand == Stand::Deposit {
            self.part.writes.push(Use::rows(deposits, words));
            self.copy(values, deposits, words);
            return Ok(None);
        }
        self.part.crosses_lanes = true;
        let masks = masks.map(|masks| self.per_lane(masks, Ty::B32, Role::Value));
        Ok(Some(Gathering {
            values,
            words,
            masks: masks.transpose()?.unwrap_or(PerLane::Constant(u32::MAX)),
            present,
        }))
    }

    /// Applies a function to the lanes of each mask, and to the values of all. It gives each of those lanes a word,
    /// and returns a mask.
    fn for_each_mask(
        &mut self,
        gathering: Gathering,
        function: impl Fn(u32, &[u64; ROW_LANES], &mut [u32; ROW_LANES]) -> u32 + 'static,
    ) -> (RowId, u8) {
        self.announce_gathering(Aim::Pool, gathering.masks, gathering.present);
        let (results, flags) = (self.temporary(1), self.temporary_mask());
        self.each_warp(move |wave, _| {
            let Gathering { masks, present, .. } = gathering;
            let values = std::array::from_fn(|lane| {
                value_in(wave, (gathering.values, gathering.words), lane)
            });
            let (mut left, mut set, present) = (wave.exec() as u32, 0, wave.word(present));
            let rows = &mut wave.halves[0].rows;
            while let Some(lane) = lanes(left).next() {
                let (mask, mut words) = (masks.of(rows, lane), [0; ROW_LANES]);
                let alike = left & masks.equal(rows, mask);
                set |= function(mask & present, &values, &mut words) & alike;
                lanes(alike).for_each(|lane| rows[usize::from(results)][lane] = words[lane]);
                left ^= alike;
            }
            wave.set_word(flags, set);
            Ok(())
        });
        (results, flags)
    }

    /// Writes `d|p`.
    fn write_both(&mut self, to: &Operand, (words, flags): (RowId, u8)) -> Lowered {
        let [value, predicate] = to.sides();
        self.write(value, Ty::B32, words)?;
        self.write_predicate(predicate, flags)
    }
}

fn all_if(holds: bool) -> u32 {
    u32::from(holds).wrapping_neg()
}

fn those(members: u32, test: impl Fn(usize) -> bool) -> u32 {
    (lanes(members).filter(|&lane| test(lane))).fold(0, |mask, lane| mask | 1 << lane)
}

fn synchronise(cx: &mut Lowering, operands: &[Operand], masks: Option<&Operand>) -> Lowered {
    let ([], Some(masks)) = (operands, masks) else {
        return wrong_operands();
    };
    cx.part.kind = Some(Kind::Barrier);
    let kind = cx.kind_of_meeting();
    cx.meet(masks, Venue::Anywhere { kind })?;
    if cx.is_checked {
        let masks = cx.per_lane(masks, Ty::B32, Role::Value)?;
        cx.announce_gathering(Aim::Barrier, masks, sgpr::EXEC);
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

impl Shuffle {
    /// The lane that a lane reads, and whether the one that it asks for is in range.
    #[inline(always)]
    fn pick(self, lane: u32, amount: u32, bounds: u32) -> (u32, bool) {
        let (amount, segment) = (amount & 31, bounds >> 8 & 31);
        let bound = (lane & segment | bounds & 31 & !segment) as i32;
        let wanted = match self {
            Self::Up => lane.wrapping_sub(amount),
            Self::Down => lane + amount,
            Self::Butterfly => lane ^ amount,
            Self::Index => lane & segment | amount & !segment,
        };
        let is_in_range = match self {
            Self::Up => wanted as i32 >= bound,
            _ => wanted as i32 <= bound,
        };
        (if is_in_range { wanted } else { lane }, is_in_range)
    }
}

fn shuffle(cx: &mut Lowering, operands: &[Operand], masks: Option<&Operand>) -> Lowered {
    use Shuffle::{Butterfly, Down, Index, Up};
    let mode = cx.choose(&[
        ("up", Up),
        ("down", Down),
        ("bfly", Butterfly),
        ("idx", Index),
    ]);
    let (Some(mode), Ty::B32) = (mode, cx.ty()?) else {
        return malformed("needs `.up`, `.down`, `.bfly` or `.idx`, and `.b32`");
    };
    let [to, value, amount, bounds] = operands else {
        return wrong_operands();
    };
    let Some(gathering) = cx.gather(masks, value, Ty::B32)? else {
        return Ok(());
    };
    let [to, in_range] = to.sides();
    let (picks, flags) = match [amount, bounds].map(|it| cx.constant(it, Ty::B32)) {
        [Some(amount), Some(bounds)] if *in_range == Operand::Sink => {
            let pick = |lane: usize| mode.pick(lane as u32 % 32, amount as u32, bounds as u32);
            (Picks::fixed(|lane| Some(pick(lane).0 as usize)), sgpr::ZERO)
        }
        _ => {
            let sources = [
                row::LANE,
                cx.source(amount, Ty::B32)?,
                cx.source(bounds, Ty::B32)?,
            ];
            let pick = ternary(
                #[inline(always)]
                move |lane, amount, bounds| mode.pick(lane, amount, bounds),
            );
            let (picks, flags) = cx.step_with_masks(pick, &sources, sgpr::ZERO);
            (Picks::InRow(picks), flags)
        }
    };
    cx.announce_gathering(
        Aim::Shuffle(picks.clone()),
        gathering.masks,
        gathering.present,
    );
    let destination = cx.destination(to, Ty::B32)?;
    cx.push(Op::vectorised(Permute {
        source: gathering.values,
        destination,
        picks,
        edges: Edges {
            fetch_inactive: gathering.present != sgpr::EXEC,
            zero_fill: true,
        },
        writable: u64::MAX,
        served: sgpr::DISCARD,
    }));
    cx.write_predicate(in_range, flags)
}

fn vote(cx: &mut Lowering, operands: &[Operand], masks: Option<&Operand>) -> Lowered {
    let verdict = cx.choose::<fn(u32, u32) -> bool>(&[
        ("all", |members, yes| yes == members),
        ("any", |_, yes| yes != 0),
        ("uni", |members, yes| yes == members || yes == 0),
    ]);
    match (verdict.is_some() || cx.accept("ballot"), cx.ty()?) {
        (true, ty) if ty == verdict.map_or(Ty::B32, |_| Ty::Pred) => {}
        _ => return malformed("needs `.all.pred`, `.any.pred`, `.uni.pred` or `.ballot.b32`"),
    }
    let [to, predicate] = operands else {
        return wrong_operands();
    };
    let Some(gathering) = cx.gather(masks, predicate, Ty::Pred)? else {
        return Ok(());
    };
    let (ballot, flags) = cx.for_each_mask(gathering, move |members, votes, ballot| {
        ballot.fill(those(members, |lane| votes[lane] != 0));
        all_if(verdict.is_some_and(|verdict| verdict(members, ballot[0])))
    });
    match verdict {
        Some(_) => cx.write_predicate(to, flags),
        None => cx.write(to, Ty::B32, ballot),
    }
}

fn find_matches(cx: &mut Lowering, operands: &[Operand], masks: Option<&Operand>) -> Lowered {
    let wants_all = cx.choose(&[("all", true), ("any", false)]);
    let (Some(wants_all), ty @ (Ty::B32 | Ty::B64)) = (wants_all, cx.ty()?) else {
        return malformed("needs `.any` or `.all`, and `.b32` or `.b64`");
    };
    let [to, value] = operands else {
        return wrong_operands();
    };
    let Some(gathering) = cx.gather(masks, value, ty)? else {
        return Ok(());
    };
    let results = cx.for_each_mask(gathering, move |members, values, matches| {
        let (mut left, mut agree) = (members, true);
        while let Some(first) = lanes(left).next() {
            let alike = those(left, |lane| values[lane] == values[first]);
            agree &= alike == members;
            lanes(alike).for_each(|lane| matches[lane] = alike & all_if(agree || !wants_all));
            left ^= alike;
        }
        all_if(agree)
    });
    cx.write_both(to, results)
}

fn reduce(cx: &mut Lowering, operands: &[Operand], masks: Option<&Operand>) -> Lowered {
    let name =
        cx.take(|it| matches!(it, "add" | "min" | "max" | "and" | "or" | "xor").then_some(it));
    let ty = cx.ty()?;
    let combine: fn(u32, u32) -> u32 = match (name, ty) {
        (Some("add"), Ty::U32 | Ty::S32) => u32::wrapping_add,
        (Some("min"), Ty::U32) => u32::min,
        (Some("max"), Ty::U32) => u32::max,
        (Some("min"), Ty::S32) => |a, b| (a as i32).min(b as i32) as u32,
        (Some("max"), Ty::S32) => |a, b| (a as i32).max(b as i32) as u32,
        (Some("and"), Ty::B32) => |a, b| a & b,
        (Some("or"), Ty::B32) => |a, b| a | b,
        (Some("xor"), Ty::B32) => |a, b| a ^ b,
        _ => return unsupported(format!("that operation on `.{}`", ty.name())),
    };
    let [to, value] = operands else {
        return wrong_operands();
    };
    let Some(gathering) = cx.gather(masks, value, ty)? else {
        return Ok(());
    };
    let (total, _) = cx.for_each_mask(gathering, move |members, values, total| {
        let own = lanes(members).map(|lane| values[lane] as u32);
        total.fill(own.reduce(combine).unwrap_or(0));
        0
    });
    cx.write(to, ty, total)
}

fn elect(cx: &mut Lowering, operands: &[Operand], masks: Option<&Operand>) -> Lowered {
    let [to] = operands else {
        return wrong_operands();
    };
    let Some(gathering) = cx.gather(masks, &Operand::Integer(0), Ty::B32)? else {
        return Ok(());
    };
    let results = cx.for_each_mask(gathering, |members, _, leader| {
        leader.fill(members.trailing_zeros());
        members & members.wrapping_neg()
    });
    cx.write_both(to, results)
}
