//! The device variables through which the host tells the OpenMP runtime where it is.

use crate::arch::Vendor;
use crate::backends::select::Choice;
use crate::fail;
use crate::image::Image;
use crate::launch::blob::{Blob, Contents, Place, RuntimeBuffers};
use crate::launch::variables::Variables;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

pub const SYMBOL: &str = "__omp_rtl_device_environment";
pub const MEMORY_POOL: &str = "__omp_rtl_device_memory_pool";
const SYMBOL_BEFORE_LLVM_16: &str = "omptarget_device_environment";

pub fn is_device_environment(symbol: &str) -> bool {
    [SYMBOL, SYMBOL_BEFORE_LLVM_16].contains(&symbol)
}

/// A field is `None` where the image's layout has no room for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceEnvironment {
    pub symbol: String,
    pub size: u64,
    pub debug_kind: u32,
    pub device_count: Option<u32>,
    pub device_number: Option<u32>,
    pub dynamic_shared: Option<u32>,
    pub clock_hz: Option<u64>,
    pub resident_warps: Option<u64>,
}

impl DeviceEnvironment {
    /// `None` for an image without the symbol, which is normal.
    pub fn new(
        image: &Image,
        choice: &Choice,
        variables: &Variables,
        dynamic_shared: u32,
    ) -> Result<Option<Self>> {
        let Some(variable) = image
            .variable(SYMBOL)
            .or(image.variable(SYMBOL_BEFORE_LLVM_16))
        else {
            return Ok(None);
        };
        let (symbol, size) = (variable.name.to_owned(), variable.size);
        // The longest is the 48-byte layout and one more word, whose default is 0.
        if ![4, 12, 16, 24, 48, 52, 56].contains(&size) {
            fail!(
                Refused,
                "the device environment {symbol} has {size} bytes, a layout that offload does not know (it knows \
                 4, 12, 16, 24, 48, 52 and 56); build the image with a released LLVM"
            );
        }
        const DEBUG: &str = "LIBOMPTARGET_DEVICE_RTL_DEBUG";
        let debug_kind = variables.number(DEBUG)?.unwrap_or(0);
        let Ok(debug_kind) = u32::try_from(debug_kind) else {
            bail!("{DEBUG}={debug_kind} does not fit 32 bits; the bits in use are 1, 2 and 4");
        };
        let device = &choice.device;
        let number = if device.is_emulated() {
            0
        } else {
            device.index
        };
        let resident_warps =
            u64::from(device.compute_units) * u64::from(device.max_warps_per_unit.unwrap_or(0));
        Ok(Some(Self {
            symbol,
            size,
            debug_kind,
            device_count: (size >= 12).then_some(choice.device_count),
            device_number: (size >= 12).then_some(number),
            dynamic_shared: (size >= 16).then_some(dynamic_shared),
            clock_hz: (size >= 48).then_some(device.timer_hz.unwrap_or(0)),
            resident_warps: (size >= 48).then_some(resident_warps),
        }))
    }

    /// The indirect-call table, at 24 and 32 in the longer layouts, stays empty: it maps addresses
    /// of a host program, and there is none.
    pub fn encode(&self) -> Blob {
        let mut blob = Blob::zeroed(self.size as usize);
        // The 24-byte layout of some vendor forks has a 64-bit size after a word of padding.
        let dynamic_offset = if self.size == 24 { 16 } else { 12 };
        let words = [
            (0, Some(self.debug_kind)),
            (4, self.device_count),
            (8, self.device_number),
            (dynamic_offset, self.dynamic_shared),
        ];
        for (offset, word) in words {
            if let Some(word) = word {
                blob.put(offset, word);
            }
        }
        if let (Some(clock_hz), Some(resident_warps)) = (self.clock_hz, self.resident_warps) {
            blob.put(16, clock_hz);
            blob.put(40, resident_warps);
        }
        blob
    }
}

/// Allocates what an AMD image's runtime expects to be given, adds the pointers to `writes`, and
/// gives the size of the pool behind `malloc`. On NVIDIA the driver has its own heap.
pub fn memory_pools(
    image: &Image,
    heap_bytes: Option<u64>,
    buffers: &mut RuntimeBuffers,
    writes: &mut Vec<(String, Blob)>,
) -> Option<u64> {
    const DEFAULT_POOL_BYTES: u64 = 512 << 20;
    const STATE: &str = "omptarget_nvptx_device_State";
    if image.target.vendor() != Vendor::Amd {
        return None;
    }
    // Forks of LLVM 13 ask for the runtime's state by its size instead of declaring it.
    let state_size = image
        .variable(&format!("{STATE}_size"))
        .and_then(|size| (*size.initial).try_into().ok());
    if let Some(bytes @ 1..) = state_size.map(u64::from_le_bytes) {
        let state = buffers.add("the OpenMP runtime's state", bytes, Contents::Zeros);
        writes.push((STATE.into(), state));
    }
    image.variable(MEMORY_POOL).filter(|pool| pool.size == 16)?;
    let bytes = heap_bytes.unwrap_or(DEFAULT_POOL_BYTES);
    if bytes > 0 {
        let label = "the OpenMP memory pool (LIBOMPTARGET_HEAP_SIZE)";
        let mut pool = buffers.add(label, bytes, Contents::Unspecified);
        pool.put(8, Blob::pointer(Place::PoolSize(buffers.0.len() - 1)));
        writes.push((MEMORY_POOL.into(), pool));
    }
    Some(bytes)
}
