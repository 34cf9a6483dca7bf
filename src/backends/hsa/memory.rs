//! Device memory, and the pinned host memory through which data and arguments reach a GPU.

use super::api::{Agent, CallError, status};
use super::attribute as at;
use super::fault::Fault;
use super::isolated::IsolatedMemory;
use super::runtime::{PoolInfo, Runtime};
use super::signal::{CompletionSignal, Waited};
use crate::backends::{Region, TRANSFER_BYTES};
use crate::error::ErrorKind;
use crate::fail;
use crate::text::binary_size;
use crate::watchdog;
use anyhow::Result;
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::time::Duration;

/// A healthy GPU moves [`TRANSFER_BYTES`] in a millisecond or so.
const COPY_LIMIT: Duration = Duration::from_secs(30);

pub fn allocate(runtime: Runtime, pool: &PoolInfo, bytes: usize) -> Result<*mut c_void, CallError> {
    let (api, mut start) = (runtime.api, null_mut());
    // SAFETY: the pool is the runtime's, and `start` takes the result.
    unsafe { api.hsa_amd_memory_pool_allocate(pool.pool, bytes, 0, &mut start) }?;
    Ok(start)
}

/// The first CPU that has a pool with this flag, and that pool. A NUMA node may have none.
pub fn host_pool(runtime: Runtime, flag: u32) -> Result<(Agent, PoolInfo)> {
    (runtime.agents(at::DEVICE_TYPE_CPU).into_iter())
        .find_map(|cpu| Some((cpu, runtime.pool(cpu, flag)?)))
        .ok_or_else(|| ErrorKind::Driver.error("the HSA runtime offers no host memory pool"))
}

/// Memory from a CPU's pool, which `gpu` may access.
pub fn allocate_for(
    runtime: Runtime,
    pool: &PoolInfo,
    gpu: Agent,
    bytes: usize,
) -> Result<*mut c_void, CallError> {
    let (api, start) = (runtime.api, allocate(runtime, pool, bytes)?);
    // SAFETY: `start` is a whole allocation. Until this call no GPU has it mapped.
    unsafe { api.hsa_amd_agents_allow_access(1, &gpu, null(), start) }?;
    Ok(start)
}

/// Page-aligned host memory that one GPU may access. It grows on demand.
pub struct HostBuffer {
    runtime: Runtime,
    cpu: Agent,
    gpu: Agent,
    pool: PoolInfo,
    start: *mut c_void,
    capacity: usize,
}

impl HostBuffer {
    /// Takes its memory from a pool with this flag.
    pub fn new(runtime: Runtime, gpu: Agent, flag: u32) -> Result<Self> {
        let (cpu, pool) = host_pool(runtime, flag)?;
        Ok(Self {
            runtime,
            cpu,
            gpu,
            pool,
            start: null_mut(),
            capacity: 0,
        })
    }

    /// The first `bytes` bytes. The GPU must have finished with the buffer.
    pub fn first(&mut self, bytes: usize) -> Result<&mut [u8]> {
        const SMALLEST: usize = 64 << 10;
        if self.start.is_null() || bytes > self.capacity {
            let api = self.runtime.api;
            let capacity = bytes.max(SMALLEST).next_power_of_two();
            let start = allocate_for(self.runtime, &self.pool, self.gpu, capacity)?;
            self.capacity = capacity;
            let old = std::mem::replace(&mut self.start, start);
            if !old.is_null() {
                // SAFETY: `old` came from a pool, and no slice of it outlives a borrow of `self`.
                unsafe { api.hsa_amd_memory_pool_free(old) }?;
            }
        }
        // SAFETY: the allocation is mapped host memory of at least `bytes`, and `self` owns it.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start.cast(), bytes) })
    }
}

/// One GPU's own memory. The host never dereferences its addresses: not all of it may be visible.
pub struct DeviceMemory {
    runtime: Runtime,
    gpu: Agent,
    pub pool: PoolInfo,
    isolated: Option<IsolatedMemory>,
    /// Copies go through this. `hsa_memory_copy` needs no such buffer, but it pins the caller's
    /// pages anew for each copy and waits without limit.
    staging: HostBuffer,
    copied: CompletionSignal,
    /// A copy did not finish, and may still use the staging buffer and the signal.
    pub is_stuck: bool,
    flush_buffer: Option<Region>,
}

impl DeviceMemory {
    pub fn new(runtime: Runtime, gpu: Agent) -> Result<Self> {
        let pool = (runtime.pool(gpu, at::POOL_COARSE_GRAINED))
            .ok_or_else(|| ErrorKind::Driver.error("the GPU has no memory pool of its own"))?;
        Ok(Self {
            runtime,
            gpu,
            pool,
            isolated: IsolatedMemory::new(runtime, gpu, pool.pool),
            staging: HostBuffer::new(runtime, gpu, at::POOL_FINE_GRAINED)?,
            copied: CompletionSignal::new(runtime)?,
            is_stuck: false,
            flush_buffer: None,
        })
    }

    pub fn allocate(&mut self, bytes: u64, label: &str) -> Result<Region> {
        let mut allocated = allocate(self.runtime, &self.pool, bytes as usize);
        if let (Err(_), Some(isolated)) = (&allocated, &mut self.isolated) {
            isolated.release_spares()?;
            allocated = allocate(self.runtime, &self.pool, bytes as usize);
        }
        match allocated {
            Ok(start) => Ok(Region {
                address: start as u64,
                bytes,
            }),
            // ROCr gives the second status for a request larger than the whole pool.
            Err(error)
                if matches!(
                    error.status,
                    status::OUT_OF_RESOURCES | status::INVALID_ALLOCATION
                ) =>
            {
                fail!(
                    Refused,
                    "there is no room for the {} of {label} on the GPU, which has {} in all",
                    binary_size(bytes),
                    binary_size(self.pool.bytes)
                )
            }
            Err(error) => Err(error.into()),
        }
    }

    pub fn allocate_isolated(&mut self, bytes: u64) -> Result<Option<Region>> {
        match &mut self.isolated {
            Some(isolated) => Ok(isolated.allocate(bytes)?),
            None => Ok(None),
        }
    }

    pub fn granule(&self) -> u64 {
        self.isolated.as_ref().map_or(1, IsolatedMemory::granule)
    }

    pub fn allocate_at(&mut self, region: Region) -> Result<bool> {
        Ok((self.isolated.as_mut()).map_or(Ok(false), |isolated| isolated.allocate_at(region))?)
    }

    /// Waits until new mappings are usable. Call it before any work that may touch them.
    pub fn settle(&mut self) {
        if let Some(isolated) = &mut self.isolated {
            isolated.settle();
        }
    }

    pub fn free(&mut self, region: Region) -> Result<()> {
        if (self.isolated.as_mut()).is_some_and(|isolated| isolated.free(region)) {
            return Ok(());
        }
        let start = region.address as *mut c_void;
        // SAFETY: the runtime looks the address up, and refuses one that it did not hand out.
        Ok(unsafe { self.runtime.api.hsa_amd_memory_pool_free(start) }?)
    }

    pub fn write(&mut self, mut address: u64, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(TRANSFER_BYTES) {
            let staged = self.staging.first(piece.len())?;
            staged.copy_from_slice(piece);
            let source = (staged.as_ptr() as u64, self.staging.cpu);
            self.transfer(source, (address, self.gpu), piece.len())?;
            address += piece.len() as u64;
        }
        Ok(())
    }

    pub fn read(&mut self, mut address: u64, bytes: &mut [u8]) -> Result<()> {
        for piece in bytes.chunks_mut(TRANSFER_BYTES) {
            let staged = self.staging.first(piece.len())?.as_mut_ptr() as u64;
            self.transfer((address, self.gpu), (staged, self.staging.cpu), piece.len())?;
            piece.copy_from_slice(self.staging.first(piece.len())?);
            address += piece.len() as u64;
        }
        Ok(())
    }

    pub fn copy(&mut self, from: Region, to: u64) -> Result<()> {
        self.transfer(
            (from.address, self.gpu),
            (to, self.gpu),
            from.bytes as usize,
        )
    }

    /// Each end is an address and the agent that owns it.
    fn transfer(&mut self, from: (u64, Agent), to: (u64, Agent), bytes: usize) -> Result<()> {
        self.settle();
        let (api, done) = (self.runtime.api, self.copied.arm());
        let (source, target) = (from.0 as *const c_void, to.0 as *mut c_void);
        // SAFETY: a host end is the staging buffer, which holds `bytes` and is never dropped.
        // A bad device address makes the GPU fault, not the host.
        unsafe {
            api.hsa_amd_memory_async_copy(target, to.1, source, from.1, bytes, 0, null(), done)
        }?;
        let waited = self.copied.wait(Some(COPY_LIMIT));
        self.is_stuck |= !matches!(waited, Waited::Done);
        match waited {
            Waited::Done => Ok(()),
            Waited::Failed => fail!(Driver, "the HSA runtime could not copy {bytes} bytes"),
            // These copies stay inside their buffers, and the driver may tell of a kernel's stray
            // access only after the kernel has finished.
            Waited::Faulted(fault @ Fault::Memory { .. }) => {
                fail!(Fault, "{}", fault.finding().message)
            }
            Waited::Faulted(fault) => {
                fail!(Driver, "the GPU has stopped: {}", fault.finding().message)
            }
            Waited::TimedOut => fail!(
                Timeout,
                "the GPU did not copy {bytes} bytes within {} s; if its DMA engine is at fault, \
                 HSA_ENABLE_SDMA=0 avoids it",
                COPY_LIMIT.as_secs()
            ),
        }
    }

    /// Overwrites this many bytes, and returns when that is done. The fill ends with a system-scope
    /// release, so the next kernel has no dirty L2 lines to write back.
    pub fn evict_caches(&mut self, bytes: u64) -> Result<()> {
        let buffer = match self.flush_buffer {
            Some(buffer) => buffer,
            None => self.allocate(bytes, "the buffer that evicts the cache")?,
        };
        self.flush_buffer = Some(buffer);
        let (start, words) = (buffer.address as *mut c_void, buffer.bytes as usize / 4);
        // SAFETY: the range is one allocation of this GPU, which a kernel of the runtime fills.
        let fill = || unsafe { self.runtime.api.hsa_amd_memory_fill(start, 0, words) };
        Ok(watchdog::limited("evicting the cache", fill)?)
    }
}
