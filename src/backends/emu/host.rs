//! The host's side of an emulated launch: its services, and the state of HIP's grid-wide sync.

use super::code::Stage;
use crate::emulator::{self, AddressSpace, Arena, Mapping, Memory as _};
use crate::finding::Completion;
use crate::services::{self, Activity, Services};
use anyhow::Result;
use std::sync::{Mutex, PoisonError};

impl services::Memory for Arena {
    fn allocate_shared(&self, bytes: u64, label: &str) -> Result<u64> {
        self.allocate(bytes, label)
    }

    fn view(&self, address: u64, _bytes: u64) -> Mapping<'_> {
        self.mapping(address).unwrap_or_default()
    }

    fn allocate(&self, bytes: u64, label: &str) -> Result<u64> {
        self.allocate(bytes, label)
    }

    fn free(&self, address: u64) {
        self.free(address);
    }
}

/// `mg_info` of ROCm's `cg.cl`, which `hidden_multigrid_sync_arg` points to.
///
/// Up to ROCm 7 it has the barrier's counter at byte 32 and the number of groups at 40. Later device libraries have
/// that number at 32 and the counter at 256, and no image shows which it uses. So this has the older layout. A newer
/// library then finds no group to be the last to arrive, and the host opens the barrier in its place.
#[derive(Clone, Copy)]
pub struct GridSync {
    pub address: u64,
    groups: u32,
}

impl GridSync {
    const GROUPS: usize = 40;
    const LATER_COUNTER: u64 = 256;
    /// Where the emulator counts arrivals at the barrier of the global data share, which older processors use.
    pub const HARDWARE_BARRIER: u64 = 384;
    const BYTES: usize = 512;

    /// A cooperative launch has far fewer groups than the 65,535 that a counter holds.
    pub fn allocate(stage: &mut Stage, groups: u32) -> Result<Self> {
        let address = stage.grid_sync_state(Self::BYTES as u64)?;
        stage.space.bytes_mut(address, Self::BYTES)?[Self::GROUPS..][..4]
            .copy_from_slice(&groups.to_le_bytes());
        Ok(Self { address, groups })
    }

    /// The counter has the arrivals in its low half, and the barriers completed above.
    fn open_if_complete(self, space: &AddressSpace) -> bool {
        let (counter, groups) = (self.address + Self::LATER_COUNTER, u64::from(self.groups));
        let open = |word: u64| {
            if word & 0xffff == groups {
                word + 0x1_0000 - groups
            } else {
                word
            }
        };
        let updated = space
            .mapping(counter)
            .and_then(|mapping| mapping.update(counter, false, open));
        updated.is_some_and(|(_, has_changed)| has_changed)
    }
}

pub struct Host<'a> {
    space: &'a AddressSpace,
    grid_sync: Option<GridSync>,
    /// With the count that [`emulator::Host::serve`] gives.
    services: Mutex<(&'a mut Services, u64)>,
}

impl<'a> Host<'a> {
    /// `None` for a launch that cannot call the host.
    pub fn new(
        space: &'a AddressSpace,
        services: &'a mut Services,
        grid_sync: Option<GridSync>,
    ) -> Option<Self> {
        (services.is_listening() || grid_sync.is_some()).then(|| Self {
            space,
            grid_sync,
            services: Mutex::new((services, 0)),
        })
    }
}

impl emulator::Host for Host<'_> {
    fn serve(&self) -> Option<u64> {
        let (services, answers) =
            &mut *self.services.lock().unwrap_or_else(PoisonError::into_inner);
        let activity = services.serve(&self.space.arena);
        let has_opened = self
            .grid_sync
            .is_some_and(|sync| sync.open_if_complete(self.space));
        *answers += u64::from(activity == Activity::Answered || has_opened);
        (activity != Activity::Stopped).then_some(*answers)
    }
}

/// Adds the bugs that the kernel's use of `malloc` would have hidden.
pub fn note_heap(services: &Services, is_checked: bool, completion: &mut Completion) {
    let usage = services.heap_usage();
    let gaps = [
        (
            usage.has_slabs,
            "bounds of small blocks from malloc, which share a slab of 2 MiB",
        ),
        (
            usage.has_blocks && is_checked,
            match usage.is_by_library {
                true => "races and unwritten reads in blocks from malloc",
                false => "races in blocks from malloc",
            },
        ),
    ];
    let gaps = gaps.into_iter().filter(|(applies, _)| *applies);
    completion
        .not_checked
        .extend(gaps.map(|(_, gap)| gap.to_owned()));
}
