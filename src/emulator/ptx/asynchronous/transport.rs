//! Copies up to 32 pieces at a time through a warp's temporaries, with the engine's own loads and stores.
//!
//! So a copy has the same faults and checks as any other access.

use super::warp::Warp;
use crate::emulator::engine::access::{Address, Atomic, Order, Purpose, Transfer};
use crate::emulator::engine::execute::addressing;
use crate::emulator::engine::incident::Executed;
use crate::emulator::engine::instruction::Kind;
use crate::emulator::engine::op::Op;
use crate::emulator::engine::row::{ROW_LANES, Row, RowId, lanes, row};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::ptx::lower::Lowering;
use crate::emulator::ptx::lower::memory::weak_access;
use crate::emulator::ptx::types::Space;

/// The largest piece, and that of every bulk copy.
pub const PIECE_BYTES: u32 = 16;

#[derive(Clone, Copy, Default)]
pub struct Piece {
    pub from: u64,
    pub to: u64,
    /// How many of its first bytes are read. The others are filled.
    pub read: u32,
}

/// The temporaries of an instruction that copies.
#[derive(Clone, Copy)]
pub struct Buffers {
    /// Two rows each.
    from: RowId,
    to: RowId,
    /// Four rows, and then one for a single byte.
    data: RowId,
    mask: u8,
    pc: u64,
}

/// What a copy does with each piece.
#[derive(Clone, Copy)]
pub struct Route {
    pub from: Space,
    pub to: Space,
    pub bytes: u32,
    pub order: Order,
    /// False if each lane copies for its own thread.
    pub is_collective: bool,
    /// Combines it with what is there, in place of storing it.
    pub reduction: Option<Atomic>,
    /// The word of which the bytes that are not read are taken.
    pub fill: u32,
    /// Changes each word that is read.
    pub conversion: Option<fn(u32) -> u32>,
}

impl Route {
    pub fn plain(from: Space, to: Space, order: Order) -> Self {
        Self {
            from,
            to,
            bytes: PIECE_BYTES,
            order,
            is_collective: true,
            reduction: None,
            fill: 0,
            conversion: None,
        }
    }
}

impl Buffers {
    pub fn new(cx: &mut Lowering) -> Self {
        let buffers = Self {
            from: cx.temporary(2),
            to: cx.temporary(2),
            data: cx.temporary(5),
            mask: cx.temporary_mask(),
            pc: cx.pc,
        };
        let accesses = [buffers.load(0), Transfer::Store { from: buffers.data }];
        let accesses =
            accesses.map(|transfer| weak_access(PIECE_BYTES, transfer, Order::Plain, cx.pc));
        cx.part.accesses.extend(accesses);
        cx.part.kind = Some(Kind::Flat);
        buffers
    }

    fn load(self, word: RowId) -> Transfer {
        Transfer::Load {
            to: self.data + word,
            purpose: Purpose::Data,
        }
    }

    pub fn transport(self, route: Route) -> Transport {
        let op = |(space, row), bytes, transfer, offset: u32| {
            let address = match space {
                Space::Shared => Address::Shared(row),
                Space::Cluster => Address::Cluster(row),
                _ => Address::Global(row),
            };
            let mut access = weak_access(bytes, transfer, route.order, self.pc);
            access.stated.get_or_insert_default().is_collective = route.is_collective;
            addressing::op(access, address, offset.into()).under_mask(self.mask)
        };
        let (source, target) = ((route.from, self.from), (route.to, self.to));
        let stores = match route.reduction {
            None => vec![op(
                target,
                route.bytes,
                Transfer::Store { from: self.data },
                0,
            )],
            Some(atomic) => {
                let bytes = 4 << u32::from(atomic.wide);
                let update = |offset: u32| Transfer::Atomic {
                    atomic,
                    operands: [self.data + offset as RowId / 4, row::ZERO],
                    returns: None,
                };
                let offsets = (0..route.bytes).step_by(bytes as usize);
                offsets
                    .map(|offset| op(target, bytes, update(offset), offset))
                    .collect()
            }
        };
        Transport {
            load: op(source, route.bytes, self.load(0), 0),
            load_byte: op(source, 1, self.load(4), 0),
            stores,
            buffers: self,
            route,
        }
    }
}

pub struct Transport {
    buffers: Buffers,
    route: Route,
    load: Op,
    load_byte: Op,
    stores: Vec<Op>,
}

impl Transport {
    /// Copies any number of pieces for one thread.
    pub fn copy_all(
        &self,
        warp: &mut Warp,
        lane: usize,
        pieces: impl Iterator<Item = Piece>,
        spaces: &mut Spaces,
    ) -> Executed {
        let (mut pieces, mut batch) = (pieces.fuse(), [Piece::default(); ROW_LANES]);
        loop {
            let count = (batch.iter_mut().zip(&mut pieces))
                .map(|(place, piece)| *place = piece)
                .count();
            if count == 0 {
                return Ok(());
            }
            self.copy(warp, u32::MAX >> (ROW_LANES - count), &batch, spaces)
                .map_err(|mut incident| {
                    incident.at = warp.actor(1 << lane);
                    incident
                })?;
        }
    }

    /// Copies the piece of each of these lanes.
    pub fn copy(
        &self,
        warp: &mut Warp,
        active: u32,
        pieces: &[Piece; ROW_LANES],
        spaces: &mut Spaces,
    ) -> Executed {
        let (Buffers { from, to, data, .. }, route) = (self.buffers, &self.route);
        let those = |test: &dyn Fn(&Piece) -> bool| {
            (0..ROW_LANES).fold(0, |mask, lane| {
                mask | u32::from(test(&pieces[lane])) << lane
            }) & active
        };
        set_addresses(warp, from, pieces.map(|piece| piece.from));
        set_addresses(warp, to, pieces.map(|piece| piece.to));
        let whole = those(&|piece| piece.read >= route.bytes);
        if whole != active {
            (data..data + 4).for_each(|row| *warp.row_mut(row) = Row([route.fill; ROW_LANES]));
        }
        self.run(&self.load, warp, whole, spaces)?;
        for byte in 0..route.bytes {
            let partial = if whole == active {
                0
            } else {
                those(&|piece| piece.read > byte) & !whole
            };
            if partial == 0 {
                break;
            }
            set_addresses(
                warp,
                from,
                pieces.map(|piece| piece.from.wrapping_add(byte.into())),
            );
            self.run(&self.load_byte, warp, partial, spaces)?;
            let (bytes, shift) = (*warp.row(data + 4), byte % 4 * 8);
            let words = warp.row_mut(data + byte as RowId / 4);
            lanes(partial).for_each(|lane| {
                words[lane] = words[lane] & !(0xff << shift) | bytes[lane] << shift
            });
        }
        if let Some(convert) = route.conversion {
            for word in 0..4 {
                let (read, words) = (
                    those(&|piece| piece.read > 4 * word),
                    warp.row_mut(data + word as RowId),
                );
                lanes(read).for_each(|lane| words[lane] = convert(words[lane]));
            }
        }
        (self.stores.iter()).try_for_each(|store| self.run(store, warp, active, spaces))
    }

    fn run(&self, op: &Op, warp: &mut Warp, lanes: u32, spaces: &mut Spaces) -> Executed {
        warp.set_mask(self.buffers.mask, lanes);
        op.run(&mut warp.convoy, spaces)
    }
}

#[inline(always)]
fn set_addresses(warp: &mut Warp, row: RowId, addresses: [u64; ROW_LANES]) {
    *warp.row_mut(row) = Row(addresses.map(|address| address as u32));
    *warp.row_mut(row + 1) = Row(addresses.map(|address| (address >> 32) as u32));
}
