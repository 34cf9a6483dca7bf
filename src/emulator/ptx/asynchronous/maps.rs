//! Tensor maps in a kernel's memory: reading one, and `tensormap`, which changes and publishes them.

use super::transport::{Buffers, PIECE_BYTES, Piece, Route};
use super::{invalid, misaligned};
use crate::arch::tensor_map::{ALIGNMENT, BYTES, Field, TensorMap};
use crate::emulator::engine::access::Order;
use crate::emulator::engine::instruction::{Kind, Role};
use crate::emulator::engine::memory::SHARED_APERTURE;
use crate::emulator::engine::row::lanes;
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::ptx::lower::{Lowered, Lowering, malformed, unsupported};
use crate::emulator::ptx::types::Space;
use crate::finding::{Finding, FindingKind};

type Found<T> = Result<T, Box<Finding>>;

/// `address` is a generic one.
fn bytes_at(address: u64, spaces: &mut Spaces) -> Found<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    if let Ok(offset) = u32::try_from(address.wrapping_sub(SHARED_APERTURE)) {
        bytes = *in_shared(offset, spaces)?;
    } else if spaces
        .global
        .mapping(address)
        .read_available(address, &mut bytes)
        < BYTES
    {
        let mut finding = spaces.global.explain("read", address, BYTES as u32);
        finding.message += "; it was to be a tensor map";
        return Err(finding.into());
    }
    Ok(bytes)
}

fn in_shared<'a>(offset: u32, spaces: &'a mut Spaces) -> Found<&'a mut [u8; BYTES]> {
    let allowed = spaces.shared.allowed;
    let rest = spaces.shared.bytes[..allowed as usize].get_mut(offset as usize..);
    rest.and_then(<[u8]>::first_chunk_mut).ok_or_else(|| {
        let message =
            format!("a tensor map at shared-memory address {offset} passes the end, at {allowed}");
        Finding::new(FindingKind::SharedOutOfBounds, message).into()
    })
}

/// The map that a copy names.
pub fn read(address: u64, spaces: &mut Spaces) -> Found<TensorMap> {
    if address >> 32 == SHARED_APERTURE >> 32 {
        let message = "a copy's tensor map is in shared memory: \
                       copy it to global memory with `tensormap.cp_fenceproxy`";
        return Err(invalid(message).into());
    } else if !address.is_multiple_of(ALIGNMENT as u64) {
        return Err(misaligned("a tensor map", address, ALIGNMENT as u32).into());
    }
    let map = TensorMap::decode(&bytes_at(address, spaces)?);
    let map = map.map_err(|problem| {
        Finding::new(
            FindingKind::Unsupported,
            format!("the tensor map {problem}"),
        )
    })?;
    map.check()
        .map_err(|problem| invalid(format!("the tensor map is not valid: {problem}")))?;
    Ok(map)
}

pub fn lower(cx: &mut Lowering) -> Lowered {
    match cx.choose(&[("replace", true), ("cp_fenceproxy", false)]) {
        Some(true) => replace(cx),
        Some(false) => publish(cx),
        None => malformed("is no form of `tensormap`"),
    }
}

fn replace(cx: &mut Lowering) -> Lowered {
    cx.accept_all(&["tile", "b1024"]);
    let (space, ty, name) = (cx.space(), cx.ty()?, cx.take(Some).unwrap_or_default());
    let (address, ordinal, value) = match &cx.instruction.operands[..] {
        [address, ordinal, value] => (address, Some(cx.immediate(ordinal)? as usize), value),
        _ => cx
            .operands()
            .map(|[address, value]| (address, None, value))?,
    };
    let Some(field) = Field::named(name, ordinal) else {
        return unsupported(format!("the field `.{name}`, or that ordinal"));
    };
    let in_group = (space == Space::Shared)
        .then(|| cx.shared_address(address, space))
        .transpose()?;
    let anywhere = (space != Space::Shared)
        .then(|| cx.global_address(address, space))
        .transpose()?;
    let value = cx.source_for(value, ty, Role::Address)?;
    cx.part.kind = Some(Kind::Other);
    cx.each_active_warp(move |warp, spaces| {
        lanes(warp.active).try_for_each(|lane| {
            let offset =
                in_group.map(|it| SHARED_APERTURE + u64::from(warp.shared_address(it, lane)));
            let address = offset.or(anywhere.map(|it| warp.global_address(it, lane)));
            let value = if ty.words() == 2 {
                warp.pair(value, lane)
            } else {
                warp.row(value)[lane].into()
            };
            replace_at(address.unwrap_or(0), field, value, spaces)
                .or_else(|finding| warp.fault(1 << lane, *finding))
        })
    });
    Ok(())
}

fn replace_at(address: u64, field: Field, value: u64, spaces: &mut Spaces) -> Found<()> {
    let old = bytes_at(address, spaces)?;
    let mut new = old;
    field.replace(&mut new, value);
    if let Ok(offset) = u32::try_from(address.wrapping_sub(SHARED_APERTURE)) {
        *in_shared(offset, spaces)? = new;
        return Ok(());
    }
    spaces.activity.effects += 1;
    for (address, (_, new)) in (address..)
        .zip(old.into_iter().zip(new))
        .filter(|(_, (old, new))| old != new)
    {
        let stored = spaces
            .global
            .mapping(address)
            .store(address, 1, [new.into(); 4]);
        stored.ok_or_else(|| spaces.global.explain("write", address, 1))?;
    }
    Ok(())
}

/// A warp copies one map from shared to global memory.
fn publish(cx: &mut Lowering) -> Lowered {
    cx.accept_all(&["tensormap::generic", "sync", "aligned"]);
    cx.consistency(false);
    let ([to, from, size], [Space::Global, Space::Shared]) =
        (cx.operands()?, [cx.space(), cx.space()])
    else {
        return malformed("needs `.global.shared::cta`");
    };
    if cx.immediate(size)? != BYTES as u64 {
        return malformed(format!("copies {BYTES} bytes"));
    }
    cx.converge();
    let (to, from) = (
        cx.global_address(to, Space::Global)?,
        cx.shared_address(from, Space::Shared)?,
    );
    let transport =
        Buffers::new(cx).transport(Route::plain(Space::Shared, Space::Global, Order::Plain));
    cx.each_active_warp(move |warp, spaces| {
        let lane = warp.active.trailing_zeros() as usize;
        let (to, from) = (
            warp.global_address(to, lane),
            u64::from(warp.shared_address(from, lane)),
        );
        let pieces = (0..BYTES as u64)
            .step_by(PIECE_BYTES as usize)
            .map(|at| Piece {
                from: from + at,
                to: to.wrapping_add(at),
                read: PIECE_BYTES,
            });
        transport.copy_all(warp, lane, pieces, spaces)
    });
    Ok(())
}
