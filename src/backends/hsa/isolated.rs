//! Device memory with unmapped addresses on each side, from ROCr's virtual memory calls.
//!
//! ROCr 6.3 backs the addresses that it reserves with as much host memory, so it is asked only for
//! the buffer's own. The GPU shares the process's addresses, and an inaccessible host mapping on
//! each side keeps everything else away from those.

use super::api::{Access, Agent, Allocation, CallError, Pool, VirtualMemoryApi};
use super::attribute::{self as at, System};
use super::runtime::Runtime;
use crate::backends::linux::host_memory;
use crate::backends::{ISOLATION_BYTES, Region};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

/// A mapping starts at a multiple of the GPU's large page, as an ordinary large buffer does, so
/// that it needs no more TLB entries than one.
const ALIGNMENT: u64 = 2 << 20;

/// ROCr does not wait for the driver to update the page tables. On gfx1201, work that starts within
/// 2 ms of a new mapping can read zeros and lose its stores (ROCm/rocm-systems#11693).
const SETTLING_TIME: Duration = Duration::from_millis(3);

pub struct IsolatedMemory {
    calls: &'static VirtualMemoryApi,
    gpu: Agent,
    pool: Pool,
    granule: u64,
    /// The limit on bytes mapped at once, since each can cost a byte of host memory.
    most_bytes: u64,
    in_use: Vec<Mapping>,
    /// Freed and still mapped. A repeated launch asks for the same sizes, and need not wait again.
    spare: Vec<Mapping>,
    mapped_at: Option<Instant>,
}

/// What has been acquired so far, in this order.
struct Mapping {
    region: Region,
    /// The addresses that are kept clear, before the region and after it.
    guards: Option<[Region; 2]>,
    is_reserved: bool,
    allocation: Option<Allocation>,
    is_mapped: bool,
}

fn pointer(region: Region) -> *mut c_void {
    region.address as *mut c_void
}

fn unmap(region: Region) {
    // SAFETY: the region is part of a mapping that `Mapping::find_room` made and nothing refers to.
    unsafe { libc::munmap(pointer(region), region.bytes as usize) };
}

impl Mapping {
    /// Finds addresses for a region and its guards, and leaves the region's free for ROCr to take.
    fn find_room(bytes: u64) -> Option<Self> {
        const FLAGS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

        let span = bytes + 2 * ISOLATION_BYTES + ALIGNMENT;
        // SAFETY: the system chooses the addresses, so they were unused.
        let start = unsafe { libc::mmap(null_mut(), span as usize, libc::PROT_NONE, FLAGS, -1, 0) };
        let start = (start != libc::MAP_FAILED).then_some(start as u64)?;
        let address = (start + ISOLATION_BYTES).next_multiple_of(ALIGNMENT);
        let region = Region { address, bytes };
        unmap(region);
        let sides = [(start, address), (region.end(), start + span)];
        Some(Self {
            region,
            guards: Some(sides.map(|(address, end)| Region {
                address,
                bytes: end - address,
            })),
            is_reserved: false,
            allocation: None,
            is_mapped: false,
        })
    }
}

impl IsolatedMemory {
    /// `None` unless both the runtime and the kernel driver have the calls.
    pub fn new(runtime: Runtime, gpu: Agent, pool: Pool) -> Option<Self> {
        let calls = runtime.api.virtual_memory.as_ref()?;
        if runtime.read(System, at::HAS_VIRTUAL_MEMORY)? == 0 {
            return None;
        }
        Some(Self {
            calls,
            gpu,
            pool,
            granule: runtime.read(pool, at::POOL_GRANULE)? as u64,
            most_bytes: host_memory() / 4,
            in_use: Vec::new(),
            spare: Vec::new(),
            mapped_at: None,
        })
    }

    /// `None` if the runtime refuses a step, as it does under `ulimit -v` or for want of memory. An
    /// ordinary allocation then either serves or says what is lacking.
    pub fn allocate(&mut self, bytes: u64) -> Result<Option<Region>, CallError> {
        let Some(bytes) = bytes.checked_next_multiple_of(self.granule) else {
            return Ok(None);
        };
        let fits = |spare: &Mapping| spare.region.bytes == bytes && spare.guards.is_some();
        let mapping = match self.spare.iter().position(fits) {
            Some(position) => self.spare.remove(position),
            None => {
                self.release_spares()?;
                let has_room = self.has_room(bytes);
                let Some(mut mapping) = has_room.then(|| Mapping::find_room(bytes)).flatten()
                else {
                    return Ok(None);
                };
                if !self.reserve(&mut mapping) || self.back(&mut mapping).is_err() {
                    return self.release(mapping).map(|()| None);
                }
                self.mapped_at = Some(Instant::now());
                mapping
            }
        };
        let region = mapping.region;
        self.in_use.push(mapping);
        Ok(Some(region))
    }

    pub fn granule(&self) -> u64 {
        self.granule
    }

    /// Maps these very addresses, with no guards. False if the runtime will not.
    pub fn allocate_at(&mut self, region: Region) -> Result<bool, CallError> {
        self.release_spares()?;
        let mut mapping = Mapping {
            region,
            guards: None,
            is_reserved: false,
            allocation: None,
            is_mapped: false,
        };
        if !self.has_room(region.bytes)
            || !self.reserve(&mut mapping)
            || self.back(&mut mapping).is_err()
        {
            return self.release(mapping).map(|()| false);
        }
        self.mapped_at = Some(Instant::now());
        self.in_use.push(mapping);
        Ok(true)
    }

    fn has_room(&self, bytes: u64) -> bool {
        let mapped: u64 = self.in_use.iter().map(|own| own.region.bytes).sum();
        bytes <= self.most_bytes - mapped
    }

    /// False if the region is not one of these.
    pub fn free(&mut self, region: Region) -> bool {
        let is_it = |mapping: &Mapping| mapping.region.address == region.address;
        let position = self.in_use.iter().position(is_it);
        self.spare
            .extend(position.map(|position| self.in_use.swap_remove(position)));
        position.is_some()
    }

    pub fn release_spares(&mut self) -> Result<(), CallError> {
        (std::mem::take(&mut self.spare).into_iter()).try_for_each(|spare| self.release(spare))
    }

    /// Returns when the GPU can be given work on every mapping.
    pub fn settle(&mut self) {
        if let Some(mapped_at) = self.mapped_at.take() {
            std::thread::sleep(SETTLING_TIME.saturating_sub(mapped_at.elapsed()));
        }
    }

    /// False if ROCr did not get the region's addresses. It then reserves others, or none.
    fn reserve(&self, mapping: &mut Mapping) -> bool {
        let Region { address, bytes } = mapping.region;
        let mut start = null_mut();
        // SAFETY: the call stores one pointer, and never takes addresses that are in use.
        mapping.is_reserved = unsafe {
            self.calls
                .hsa_amd_vmem_address_reserve(&mut start, bytes as usize, address, 0)
        }
        .is_ok();
        mapping.region.address = start as u64;
        mapping.is_reserved && start as u64 == address
    }

    /// Puts memory behind the mapping's region, and gives the GPU access.
    fn back(&self, mapping: &mut Mapping) -> Result<(), CallError> {
        const PINNED: u32 = 1;
        const READ_AND_WRITE: u32 = 3;

        let calls = self.calls;
        let (start, bytes) = (pointer(mapping.region), mapping.region.bytes as usize);
        let mut allocation = Allocation::default();
        let access = Access {
            permissions: READ_AND_WRITE,
            agent: self.gpu,
        };
        // SAFETY: the region is reserved, and is as large as the allocation.
        unsafe {
            calls.hsa_amd_vmem_handle_create(self.pool, bytes, PINNED, 0, &mut allocation)?;
            mapping.allocation = Some(allocation);
            calls.hsa_amd_vmem_map(start, bytes, 0, allocation, 0)?;
            mapping.is_mapped = true;
            calls.hsa_amd_vmem_set_access(start, bytes, &access, 1)
        }
    }

    /// The order matters: ROCr refuses to free addresses that are still mapped.
    fn release(&self, mapping: Mapping) -> Result<(), CallError> {
        let calls = self.calls;
        let (start, bytes) = (pointer(mapping.region), mapping.region.bytes as usize);
        mapping.guards.into_iter().flatten().for_each(unmap);
        // SAFETY: each call undoes one that succeeded, and the GPU has finished with the memory.
        unsafe {
            if mapping.is_mapped {
                calls.hsa_amd_vmem_unmap(start, bytes)?;
            }
            if let Some(allocation) = mapping.allocation {
                calls.hsa_amd_vmem_handle_release(allocation)?;
            }
            if mapping.is_reserved {
                calls.hsa_amd_vmem_address_free(start, bytes)?;
            }
        }
        Ok(())
    }
}
