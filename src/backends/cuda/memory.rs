//! Device memory: plain allocations, and with the virtual memory calls isolated ones and ones at given addresses.
#![allow(unsafe_code)]

use super::api::{AccessDescription, AllocationProperties, CallResult, Driver, Location, status};
use crate::backends::{ISOLATION_BYTES, Region, spans};
use std::ffi::c_int;
use std::sync::Mutex;

/// The addresses that are kept for [`Allocator::at`]. They belong to the process, and stay reserved to its end.
static RESERVED: Mutex<Vec<Region>> = Mutex::new(Vec::new());

/// False if the driver gave other addresses for any of the regions, which must rise. It needs no context, and should
/// come before the first, which might take the addresses.
pub fn reserve(driver: &Driver, regions: &[Region]) -> bool {
    /// The driver moves a reservation that is aligned to less.
    const UNIT: u64 = 32 << 20;
    let mut reserved = RESERVED.lock().expect("no holder panics");
    let mut has_all = true;
    for span in spans(regions, UNIT) {
        if reserved.iter().any(|own| own.contains(span)) {
            continue;
        }
        match driver.cuMemAddressReserve(span.bytes, 0, span.address, 0) {
            Ok(address) if address == span.address => reserved.push(span),
            // The address is only a hint, and a call that ignores it succeeds.
            Ok(elsewhere) => {
                // SAFETY: this is the range that was just reserved.
                _ = unsafe { driver.cuMemAddressFree(elsewhere, span.bytes) };
                has_all = false;
            }
            // A driver without the call would lack it in a new process too.
            Err(_) => {}
        }
    }
    has_all
}

/// The context must be current for each call.
pub struct Allocator {
    driver: &'static Driver,
    device: c_int,
    /// What mappings are a multiple of, or `None` where the driver or the GPU cannot make them.
    granule: Option<u64>,
    /// The addresses of the isolated regions, in use or spare.
    isolated: Vec<u64>,
    /// The regions at given addresses, in use or spare, each with where its memory lies.
    placed: Vec<(Region, Location)>,
    /// Freed regions, kept until one of another size is wanted. A sweep asks for the same sizes at
    /// every point, and the driver takes about a millisecond for each.
    spare: Vec<Region>,
}

impl Allocator {
    pub fn new(driver: &'static Driver, device: c_int, has_virtual_memory: bool) -> Self {
        const MINIMUM: c_int = 0;
        let properties = AllocationProperties::at(Location::device(device));
        let granule = || driver.cuMemGetAllocationGranularity(&properties, MINIMUM);
        Self {
            driver,
            device,
            granule: has_virtual_memory.then(granule).and_then(Result::ok),
            isolated: Vec::new(),
            placed: Vec::new(),
            spare: Vec::new(),
        }
    }

    pub fn plain(&mut self, bytes: u64) -> CallResult<Region> {
        if let Some(region) = self.reuse(bytes, false)? {
            return Ok(region);
        }
        let address = self.driver.cuMemAlloc_v2(bytes as usize)?;
        Ok(Region { address, bytes })
    }

    pub fn isolated(&mut self, bytes: u64) -> CallResult<Option<Region>> {
        let Some(granule) = self.granule else {
            return Ok(None);
        };
        let bytes = bytes.next_multiple_of(granule);
        if let Some(region) = self.reuse(bytes, true)? {
            return Ok(Some(region));
        }
        self.with_memory(bytes, Location::device(self.device), |this, memory| {
            this.map_isolated(memory, bytes)
        })
    }

    pub fn granule(&self) -> Option<u64> {
        self.granule
    }

    /// False unless [`reserve`] has got the addresses and they are not in use.
    pub fn at(&mut self, region: Region) -> CallResult<bool> {
        self.place(region, Location::device(self.device))
    }

    /// As [`Self::at`], in the host's memory that is nearest to the GPU. False too if the driver cannot map that.
    pub fn on_host_at(&mut self, region: Region) -> bool {
        const HOST_NUMA_ID: c_int = 134;
        // A host without NUMA gives -1, and has its memory at node 0.
        let node = self.driver.cuDeviceGetAttribute(HOST_NUMA_ID, self.device);
        node.and_then(|node| self.place(region, Location::host_node(node.max(0))))
            .unwrap_or(false)
    }

    fn place(&mut self, region: Region, location: Location) -> CallResult<bool> {
        if let Some(index) = self.spare.iter().position(|spare| *spare == region)
            && self.placed.contains(&(region, location))
        {
            self.spare.remove(index);
            return Ok(true);
        }
        self.release_spares()?;
        let reserved = RESERVED.lock().expect("no holder panics");
        let is_free = self.granule.is_some()
            && reserved.iter().any(|own| own.contains(region))
            && !self.placed.iter().any(|(own, _)| own.overlaps(region));
        if is_free {
            self.with_memory(region.bytes, location, |this, memory| {
                this.map(memory, region)
            })?;
            self.placed.push((region, location));
        }
        Ok(is_free)
    }

    /// Gives `map` the handle of new physical memory.
    fn with_memory<T>(
        &mut self,
        bytes: u64,
        location: Location,
        map: impl FnOnce(&mut Self, u64) -> CallResult<T>,
    ) -> CallResult<T> {
        let (driver, properties) = (self.driver, AllocationProperties::at(location));
        let memory = driver.cuMemCreate(bytes, &properties, 0)?;
        let mapped = map(self, memory);
        // SAFETY: the handle is not used again. A mapping keeps its memory alive until it is unmapped.
        unsafe { driver.cuMemRelease(memory) }?;
        mapped
    }

    fn map(&self, memory: u64, Region { address, bytes }: Region) -> CallResult {
        let access = AccessDescription::read_write(self.device);
        // SAFETY: each caller's range lies in a reservation, and is as long as the memory.
        unsafe {
            self.driver.cuMemMap(address, bytes, 0, memory, 0)?;
            self.driver.cuMemSetAccess(address, bytes, &access, 1)
        }
    }

    /// `None` when there are no addresses to be had, as under a low `ulimit -v`.
    fn map_isolated(&mut self, memory: u64, bytes: u64) -> CallResult<Option<Region>> {
        let (driver, reserved) = (self.driver, bytes + 2 * ISOLATION_BYTES);
        let start = match driver.cuMemAddressReserve(reserved, 0, 0, 0) {
            Err(error) if error.is(status::OUT_OF_MEMORY) => return Ok(None),
            result => result?,
        };
        let address = start + ISOLATION_BYTES;
        self.map(memory, Region { address, bytes })?;
        self.isolated.push(address);
        Ok(Some(Region { address, bytes }))
    }

    pub fn free(&mut self, region: Region) {
        self.spare.push(region);
    }

    /// A spare region of this size and kind. If there is none, the others go back to the driver.
    fn reuse(&mut self, bytes: u64, isolated: bool) -> CallResult<Option<Region>> {
        let suits = |region: &Region| {
            region.bytes == bytes
                && self.isolated.contains(&region.address) == isolated
                && self.placed.iter().all(|(own, _)| own != region)
        };
        if let Some(index) = self.spare.iter().position(suits) {
            return Ok(Some(self.spare.remove(index)));
        }
        self.release_spares().map(|()| None)
    }

    fn release_spares(&mut self) -> CallResult {
        while let Some(region) = self.spare.pop() {
            self.release(region)?;
        }
        Ok(())
    }

    fn release(&mut self, Region { address, bytes }: Region) -> CallResult {
        if let Some(index) = self
            .placed
            .iter()
            .position(|(own, _)| own.address == address)
        {
            self.placed.swap_remove(index);
            // SAFETY: this is a range that `at` mapped.
            return unsafe { self.driver.cuMemUnmap(address, bytes) };
        }
        let Some(index) = self.isolated.iter().position(|&known| known == address) else {
            return self.driver.cuMemFree_v2(address);
        };
        self.isolated.swap_remove(index);
        // SAFETY: these are the ranges that `map_isolated` mapped and reserved.
        unsafe {
            self.driver.cuMemUnmap(address, bytes)?;
            self.driver
                .cuMemAddressFree(address - ISOLATION_BYTES, bytes + 2 * ISOLATION_BYTES)
        }
    }
}
