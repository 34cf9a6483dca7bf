//! Safe forms of the driver calls that take pointers. The context must be current for most.
#![allow(unsafe_code)]

use super::api::{
    self, CallResult, Driver, Function, LaunchAttribute, LaunchConfig, Stream, status,
};
use crate::arch::tensor_map::{self, Axis, TensorMap};
use crate::backends::Region;
use crate::error::ErrorKind;
use crate::image::Image;
use anyhow::{Context, Result};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;

impl Driver {
    pub fn name_of(&self, device: c_int) -> CallResult<String> {
        let mut name = [0; 256];
        // SAFETY: the buffer is one byte longer than the length given, so it stays terminated.
        unsafe { self.cuDeviceGetName(name.as_mut_ptr(), 255, device) }?;
        Ok(until_nul(&name))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> CallResult {
        // SAFETY: the driver has read the slice by the time it returns.
        unsafe { self.cuMemcpyHtoD_v2(address, bytes.as_ptr(), bytes.len()) }
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> CallResult {
        // SAFETY: the driver has filled the slice by the time it returns.
        unsafe { self.cuMemcpyDtoH_v2(bytes.as_mut_ptr(), address, bytes.len()) }
    }

    pub fn encode_tensor_map(&self, map: &TensorMap) -> CallResult<[u8; tensor_map::BYTES]> {
        #[repr(align(128))]
        struct Aligned([u8; tensor_map::BYTES]);
        // The driver reads no more than the rank calls for, but refuses a null list of strides.
        let wide = |of: fn(&Axis) -> u64| Vec::from_iter(map.axes.iter().map(of).chain([0]));
        let narrow = |of| Vec::from_iter(wide(of).into_iter().map(|value| value as u32));
        let mut encoded = Aligned([0; tensor_map::BYTES]);
        // SAFETY: the result has a map's size and alignment, and each list has an entry for each axis.
        unsafe {
            self.cuTensorMapEncodeTiled(
                encoded.0.as_mut_ptr(),
                map.element as c_int,
                map.axes.len() as u32,
                map.address,
                wide(|axis| axis.length).as_ptr(),
                wide(|axis| axis.stride)[1..].as_ptr(),
                narrow(|axis| axis.box_length).as_ptr(),
                narrow(|axis| axis.element_stride).as_ptr(),
                map.interleave as c_int,
                map.swizzle as c_int,
                map.l2_promotion as c_int,
                map.fill as c_int,
            )
        }?;
        map.mend(&mut encoded.0, self.cuDriverGetVersion()?);
        Ok(encoded.0)
    }

    /// A zeroed word of host memory that the GPU can read, and its address there.
    pub fn mapped_word(&self) -> CallResult<(&'static AtomicU32, u64)> {
        const DEVICE_MAPPED: u32 = 2;
        let word = self.cuMemHostAlloc(4, DEVICE_MAPPED)?;
        // SAFETY: the word is the driver's own, page-aligned and never freed.
        unsafe {
            word.cast::<u32>().write(0);
            Ok((
                AtomicU32::from_ptr(word.cast()),
                self.cuMemHostGetDevicePointer_v2(word, 0)?,
            ))
        }
    }
}

fn until_nul(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes)
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

pub struct Module {
    driver: &'static Driver,
    handle: api::Module,
    /// For each kernel, where its parameters lie in an argument block.
    parameters: HashMap<String, Vec<Range<usize>>>,
}

impl Module {
    /// Compiles PTX or loads a cubin.
    pub fn load(driver: &'static Driver, image: &Image) -> Result<Self> {
        const ERROR_LOG_AND_ITS_SIZE: [c_int; 2] = [5, 6];
        let terminated = [&image.bytes[..], &[0]].concat();
        let mut log = vec![0u8; 16 << 10];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        let options = ERROR_LOG_AND_ITS_SIZE.as_ptr();
        // SAFETY: the driver takes no length, but PTX ends at the NUL, and reading an `Image` has
        // checked a cubin's extent. The log is as long as its option says.
        let loaded = unsafe {
            driver.cuModuleLoadDataEx(terminated.as_ptr(), 2, options, values.as_mut_ptr())
        };
        let handle = loaded.map_err(|error| {
            let (kind, advice) = match error.status {
                Some(status::UNSUPPORTED_PTX_VERSION) => (
                    ErrorKind::NoDevice,
                    "; update the driver, or compile the PTX to a cubin with ptxas",
                ),
                Some(status::NO_BINARY_FOR_GPU) => (ErrorKind::NoDevice, ""),
                Some(status::OUT_OF_MEMORY) => (ErrorKind::Refused, ""),
                _ => (ErrorKind::BadInput, ""),
            };

            let (meaning, log) = (error.meaning, until_nul(&log));
            kind.error(
                format!("the driver cannot load the image: {meaning}{advice}\n{log}").trim_end(),
            )
        })?;
        let parameters = image.kernels.iter().map(|kernel| {
            let places = (kernel.params.iter())
                .map(|param| param.offset as usize..param.offset as usize + param.size as usize);
            (kernel.name.clone(), places.collect())
        });
        Ok(Self {
            driver,
            handle,
            parameters: parameters.collect(),
        })
    }

    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let parameters = (self.parameters.get(name))
            .with_context(|| format!("the image has no kernel {name}"))?;
        let name = CString::new(name)?;
        Ok(Kernel {
            driver: self.driver,
            // SAFETY: the name is terminated.
            function: unsafe { self.driver.cuModuleGetFunction(self.handle, name.as_ptr()) }?,
            parameters: parameters.clone(),
        })
    }

    pub fn global(&self, name: &str) -> Result<Option<Region>> {
        let (name, mut bytes) = (CString::new(name)?, 0);
        // SAFETY: the name is terminated.
        match unsafe {
            self.driver
                .cuModuleGetGlobal_v2(&mut bytes, self.handle, name.as_ptr())
        } {
            Ok(address) => Ok(Some(Region {
                address,
                bytes: bytes as u64,
            })),
            Err(error) if error.is(status::NOT_FOUND) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

pub struct Kernel {
    driver: &'static Driver,
    function: Function,
    parameters: Vec<Range<usize>>,
}

#[derive(Default)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub dynamic_shared: u32,
    pub cooperative: bool,
    /// Whether shared memory takes the place of the L1 cache.
    pub is_oversized: bool,
}

impl Kernel {
    pub fn function(&self) -> Function {
        self.function
    }

    /// Queues the kernel without waiting for it. No wrapper can vouch for what it does on the GPU.
    pub fn enqueue(&self, shape: &Shape, arguments: &[u8], stream: Stream) -> CallResult {
        // Each parameter goes by its own pointer, so that the driver places it. Where it puts a
        // PTX parameter of large alignment depends on the GPU.
        let mut pointers: Vec<*mut c_void> = (self.parameters.iter())
            .map(|place| arguments[place.clone()].as_ptr().cast_mut().cast())
            .collect();
        let (driver, f, pointers) = (self.driver, self.function, pointers.as_mut_ptr());
        let ([gx, gy, gz], [x, y, z], shared) = (shape.grid, shape.block, shape.dynamic_shared);
        let mut attributes = Vec::from_iter(shape.cluster.map(LaunchAttribute::cluster));
        attributes.extend(
            shape
                .is_oversized
                .then(LaunchAttribute::oversized_shared_memory),
        );
        // SAFETY: there is a pointer for each parameter, to as many bytes as the loaded image
        // declares. The driver copies them and the attributes before it returns.
        unsafe {
            // Drivers before CUDA 11.8 have only the first two calls.
            if attributes.is_empty() && shape.cooperative {
                driver.cuLaunchCooperativeKernel(f, gx, gy, gz, x, y, z, shared, stream, pointers)
            } else if attributes.is_empty() {
                driver.cuLaunchKernel(f, gx, gy, gz, x, y, z, shared, stream, pointers, null_mut())
            } else {
                attributes.extend(shape.cooperative.then(LaunchAttribute::cooperative));
                let config = LaunchConfig {
                    grid: shape.grid,
                    block: shape.block,
                    dynamic_shared: shared,
                    stream,
                    attributes: attributes.as_ptr(),
                    attribute_count: attributes.len() as u32,
                };
                driver.cuLaunchKernelEx(&config, f, pointers, null_mut())
            }
        }
    }
}
