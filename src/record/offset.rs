//! Finds the arrays of arguments that point below them.
//!
//! OpenMP passes the section `p[lo:n]` as the address that `p[0]` would have, and code that counts from 1 passes
//! `p - 1`. Nothing says which allocation such a pointer is meant for, so all that begin a little above it are taken.
//! Only a parameter that can be a pointer is treated so: an integer must not bring in a framework's whole pool.

use super::peer::Peer;
use super::pointers::Mapped;
use super::protocol::{Launch, Question, Span};
use crate::image::{Kernel, ParamKind};
use crate::launch::file::MAX_REACH_BYTES;
use anyhow::Result;

/// How far above a pointer into no allocation its array may begin, outside OpenMP.
const NEAR_BYTES: u64 = 64 << 10;

/// The same for a pointer into an allocation. Allocators align to 256, so the start of an array never finds another.
const TAIL_BYTES: u64 = 255;

/// A larger allocation, such as the pool of OpenMP's runtime, is not taken on a weak guess.
const SMALL_BYTES: u64 = 64 << 20;

/// The parameters of a launch that may be pointers.
pub struct Pointers {
    pub addresses: Vec<u64>,
    is_openmp: bool,
}

impl Pointers {
    pub fn of(launch: &Launch, kernel: &Kernel, values: &[Vec<u8>]) -> Self {
        let is_openmp = kernel.openmp.is_some();
        let params = kernel.params.iter().zip(values);
        // NVIDIA's images mark only some of a region's pointers.
        let addresses = params
            .filter(|(param, _)| param.kind == ParamKind::Pointer || is_openmp)
            .filter_map(|(_, value)| value[..].try_into().ok().map(u64::from_le_bytes))
            .filter(|&address| launch.dispatch.is_none_or(|it| !it.code.holds(address)));
        Self {
            addresses: addresses.collect(),
            is_openmp,
        }
    }

    /// The allocations above `pointer` that it may be meant for, in order.
    pub fn arrays_above(&self, pointer: u64, peer: &Peer, mapped: &Mapped) -> Result<Vec<Span>> {
        let above = |bytes| Span {
            address: pointer.saturating_add(1),
            bytes,
        };
        if !mapped.overlaps(above(MAX_REACH_BYTES)) {
            return Ok(Vec::new());
        }
        // An end pointer lies just past its allocation.
        let around: Vec<Span> = peer.ask(Question::Allocations(vec![pointer - 1, pointer]))?;
        if around.iter().any(|it| it.address == pointer) {
            return Ok(Vec::new());
        }
        let reach = match (self.is_openmp, around.is_empty()) {
            (true, _) => MAX_REACH_BYTES,
            (false, true) => NEAR_BYTES,
            (false, false) => TAIL_BYTES,
        };
        let mut found: Vec<Span> = peer.ask(Question::AllocationsIn(above(reach)))?;
        let likeliest = found.first().copied().filter(|_| around.is_empty());
        found.retain(|&it| {
            it.bytes <= SMALL_BYTES || it.address - pointer <= NEAR_BYTES || Some(it) == likeliest
        });
        Ok(found)
    }
}
