//! The one place where a group's shared memory is added up and checked against the device's limit.

use crate::backends::DeviceInfo;
use crate::fail;
use crate::image::{Assumptions, Kernel};
use crate::launch::bind::arguments::LocalArgument;
use crate::launch::request::{Fallback, LaunchRequest, SharedSize};
use anyhow::Result;
use serde::{Deserialize, Serialize};

const SIZE_VARIABLE: &str = "LIBOMPTARGET_SHARED_MEMORY_SIZE";
const SIDECAR: &str = "the Triton sidecar";
const DEFAULT: &str = "the default";
const ASK_FOR_SIZE: &str = "add `--dyn-shared BYTES` (or `max`, or 0 if this launch uses none)";

/// The dynamic shared memory that was asked for.
#[derive(Clone, Copy, Debug)]
pub struct SharedRequest {
    size: SharedSize,
    origin: &'static str,
}

impl SharedRequest {
    pub fn new(
        request: &LaunchRequest,
        kernel: &Kernel,
        has_local_arguments: bool,
    ) -> Result<Self> {
        let sidecar = kernel.triton.as_ref().map(|triton| triton.dynamic_shared);
        let (size, origin) = if let Some(size) = request.dynamic_shared {
            if let (SharedSize::Bytes(bytes), Some(needed)) = (size, sidecar)
                && bytes < needed
            {
                fail!(
                    Refused,
                    "--dyn-shared {bytes} is less than the {needed} bytes that the Triton sidecar says the kernel \
                     uses; leave the flag out"
                );
            }
            (size, "--dyn-shared")
        } else if kernel.openmp.is_some()
            && let Some(bytes) = request.variables.number(SIZE_VARIABLE)?
        {
            (SharedSize::Bytes(bytes), SIZE_VARIABLE)
        } else if let Some(bytes) = sidecar {
            (SharedSize::Bytes(bytes), SIDECAR)
        } else if matches!(kernel.assumptions, Assumptions::Unknown(_)) {
            // Too little would go unnoticed on an AMD GPU, which reads zeros past the end.
            (
                SharedSize::Max,
                "the device's limit, as Triton's sidecar is missing",
            )
        } else if kernel.uses_dynamic_shared && kernel.openmp.is_none() && !has_local_arguments {
            fail!(
                Refused,
                "this kernel uses dynamic shared memory, and the file does not say how much; {ASK_FOR_SIZE}"
            );
        } else {
            (SharedSize::Bytes(0), DEFAULT)
        };
        Ok(Self { size, origin })
    }

    /// The emulator reports an access to dynamic shared memory that was never given, so a region
    /// may try without any there. A GPU may drop the access in silence.
    pub fn require_for_openmp(self, kernel: &Kernel, device: &DeviceInfo) -> Result<()> {
        let lacks_size = kernel.uses_dynamic_shared && self.origin == DEFAULT;
        if kernel.openmp.is_some() && lacks_size && !device.is_emulated() {
            fail!(
                Refused,
                "this region uses dynamic shared memory, whose size only its host program knows; {ASK_FOR_SIZE}"
            );
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedUser {
    pub name: String,
    pub bytes: u64,
}

/// Such as `16 static + 256 dynamic`.
pub fn sum_of(users: &[SharedUser]) -> String {
    let terms = users.iter().map(|it| format!("{} {}", it.bytes, it.name));
    terms.collect::<Vec<_>>().join(" + ")
}

/// A group's shared memory: the static part, then `--dyn-shared`, then each `__local` argument.
#[derive(Clone, Debug)]
pub struct SharedMemory {
    pub static_bytes: u64,
    /// Everything after the static part, as the launch states it.
    pub dynamic_bytes: u32,
    pub users: Vec<SharedUser>,
    pub local_offsets: Vec<u64>,
    /// The `--dyn-shared` bytes, whether or not they fitted.
    pub requested: u64,
    /// Set when those bytes did not fit and the launch goes ahead without them.
    pub fallback: Option<Fallback>,
    pub derivation: String,
}

pub struct Budget<'a> {
    pub static_bytes: u64,
    pub locals: &'a [LocalArgument],
    pub device: &'a DeviceInfo,
}

impl Budget<'_> {
    /// `why_no_fallback` is set for a kernel that could not tell that a fallback happened.
    pub fn fit(
        &self,
        wanted: SharedRequest,
        fallback: Fallback,
        why_no_fallback: Option<&str>,
    ) -> Result<SharedMemory> {
        let (id, limit) = (&self.device.id, self.device.shared_memory_per_group);
        let requested = match wanted.size {
            SharedSize::Bytes(bytes) => bytes,
            SharedSize::Max => self.largest_dynamic().unwrap_or(0),
        };
        let mut granted = None;
        let layout = self.lay_out(requested);
        if layout.total > limit {
            let problem = format!(
                "shared memory does not fit: {} = {} bytes, and {id} allows {limit} per group (on-chip memory)",
                sum_of(&layout.users),
                layout.total
            );
            match (self.largest_dynamic(), fallback, why_no_fallback) {
                (None, ..) => fail!(
                    Refused,
                    "{problem}. It is too much with no dynamic bytes at all, so no fallback can help; declare less"
                ),
                (_, Fallback::Abort, _) | (.., Some(_)) if wanted.origin == SIDECAR => fail!(
                    Refused,
                    "{problem}. Triton fixed that size; compile the kernel with smaller blocks or fewer stages"
                ),
                (Some(largest), Fallback::Abort, _) => fail!(
                    Refused,
                    "{problem}. The most that fits is --dyn-shared {largest}"
                ),
                (Some(largest), _, Some(why)) => fail!(
                    Refused,
                    "{problem}. No fallback is possible, because {why}. The most that fits is --dyn-shared {largest}"
                ),
                (Some(_), ..) => granted = Some(fallback),
            }
        }
        let layout = self.lay_out(if granted.is_some() { 0 } else { requested });
        let outcome = match granted {
            Some(Fallback::Null) => "; they do not fit, so the kernel gets size 0",
            Some(_) => "; they do not fit, so each team gets them in device memory",
            None => "",
        };
        Ok(SharedMemory {
            static_bytes: self.static_bytes,
            dynamic_bytes: u32::try_from(layout.total - self.static_bytes)?,
            users: layout.users,
            local_offsets: layout.local_offsets,
            requested,
            fallback: granted,
            derivation: format!(
                "dynamic shared: {requested} bytes, from {}{outcome}",
                wanted.origin
            ),
        })
    }

    /// What is left when the `__local` arguments lie as near to the end as their alignment allows.
    fn largest_dynamic(&self) -> Option<u64> {
        let first_local = (self.locals.iter().rev())
            .try_fold(self.device.shared_memory_per_group, |end, local| {
                Some(end.checked_sub(local.bytes)? / local.align * local.align)
            })?;
        first_local.checked_sub(self.static_bytes)
    }

    fn lay_out(&self, dynamic: u64) -> SharedLayout {
        let mut layout = SharedLayout::default();
        layout.add("static", self.static_bytes);
        layout.add("dynamic", dynamic);
        for local in self.locals {
            let padding = (local.align - layout.total % local.align) % local.align;
            if padding > 0 {
                layout.add("for alignment", padding);
            }
            layout.local_offsets.push(layout.total);
            layout.add(&format!("for {}", local.label), local.bytes);
        }
        layout
    }
}

#[derive(Default)]
struct SharedLayout {
    users: Vec<SharedUser>,
    local_offsets: Vec<u64>,
    total: u64,
}

impl SharedLayout {
    fn add(&mut self, name: &str, bytes: u64) {
        self.users.push(SharedUser {
            name: name.into(),
            bytes,
        });
        self.total = self.total.saturating_add(bytes);
    }
}
