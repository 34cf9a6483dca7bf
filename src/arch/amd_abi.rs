//! AMD's dispatch ABI, as the "AMDGPU Usage" guide of LLVM and the HSA specification define it.

use crate::fail;
use anyhow::{Result, bail};

/// Bytes per thread for a call stack of unknown depth. It is LLVM's libomptarget's default, the
/// largest of the runtimes': HIP gives 1 KiB. A GPU does not report an overflow, so too little
/// would be a wrong result, whereas too much only costs memory.
const DEFAULT_STACK_BYTES: u32 = 16 << 10;

/// The most private memory that ROCr gives one wave: 8191 units of 1 KiB.
const MAX_WAVE_PRIVATE_BYTES: u32 = 8191 << 10;

/// Spare bytes to allocate after an argument block: a scalar load may be wider than the argument
/// that it is for.
pub const KERNARG_PADDING: usize = 64;

fn field<const N: usize>(bytes: &[u8; 64], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
}

/// The 64 bytes at the symbol `NAME.kd`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelDescriptor {
    pub static_shared: u32,
    /// Per thread, without a dynamic stack.
    pub private_bytes: u32,
    pub kernarg_bytes: u32,
    /// From the descriptor to the first instruction.
    pub entry_offset: i64,
    pub rsrc1: u32,
    pub rsrc2: u32,
    pub rsrc3: u32,
    pub properties: u16,
    pub kernarg_preload: u16,
}

impl KernelDescriptor {
    pub const BYTES: usize = 64;

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        Self {
            static_shared: u32::from_le_bytes(field(bytes, 0)),
            private_bytes: u32::from_le_bytes(field(bytes, 4)),
            kernarg_bytes: u32::from_le_bytes(field(bytes, 8)),
            entry_offset: i64::from_le_bytes(field(bytes, 16)),
            rsrc3: u32::from_le_bytes(field(bytes, 44)),
            rsrc1: u32::from_le_bytes(field(bytes, 48)),
            rsrc2: u32::from_le_bytes(field(bytes, 52)),
            properties: u16::from_le_bytes(field(bytes, 56)),
            kernarg_preload: u16::from_le_bytes(field(bytes, 58)),
        }
    }

    pub fn wave_size(&self) -> u32 {
        if self.properties & 1 << 10 != 0 {
            32
        } else {
            64
        }
    }

    pub fn uses_dynamic_stack(&self) -> bool {
        self.properties & 1 << 11 != 0
    }
}

/// The packet's private size: the fixed part, and a stack if one is asked for or the kernel's depth
/// is unknown. A stated size counts whatever the kernel's flag says: hand-written code may lack it.
pub fn private_segment_size(fixed: u32, dynamic_stack: bool, stack_bytes: Option<u32>) -> u32 {
    let default = if dynamic_stack {
        DEFAULT_STACK_BYTES
    } else {
        0
    };
    fixed.saturating_add(stack_bytes.unwrap_or(default))
}

/// The limit on [`private_segment_size`]. Above it ROCr stops the queue.
pub fn max_private_bytes(wave_size: u32) -> u32 {
    MAX_WAVE_PRIVATE_BYTES / wave_size.max(1)
}

/// The shape of a launch in whole groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

impl Geometry {
    /// Counts up to the last axis that has more than one thread.
    pub fn dimensions(&self) -> u16 {
        let is_used = |axis: &usize| self.grid[*axis] > 1 || self.block[*axis] > 1;
        (0..3).rfind(is_used).map_or(1, |axis| axis as u16 + 1)
    }
}

/// An AQL kernel dispatch packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DispatchPacket {
    pub header: u16,
    /// The number of dimensions.
    pub setup: u16,
    pub workgroup_size: [u16; 3],
    /// In threads.
    pub grid_size: [u32; 3],
    /// Bytes per thread.
    pub private_segment_size: u32,
    /// Static and dynamic shared bytes.
    pub group_segment_size: u32,
    /// The address of the kernel descriptor.
    pub kernel_object: u64,
    pub kernarg_address: u64,
    pub completion_signal: u64,
}

impl DispatchPacket {
    pub const BYTES: usize = 64;

    /// A dispatch that waits for earlier packets, with system-scope acquire and release.
    pub const HEADER: u16 = 0x1502;

    /// A packet with its header and geometry set, and every other field 0.
    pub fn new(geometry: Geometry) -> Result<Self> {
        let mut packet = Self {
            header: Self::HEADER,
            setup: geometry.dimensions(),
            ..Self::default()
        };
        for (axis, name) in ["x", "y", "z"].into_iter().enumerate() {
            let (groups, threads) = (geometry.grid[axis], geometry.block[axis]);
            let (Ok(group_size), Some(grid_size)) =
                (u16::try_from(threads), groups.checked_mul(threads))
            else {
                fail!(
                    Refused,
                    "{groups} groups of {threads} threads along {name} do not fit an AMD dispatch, \
                     which has at most {} threads along an axis",
                    u32::MAX
                );
            };
            packet.workgroup_size[axis] = group_size;
            packet.grid_size[axis] = grid_size;
        }
        Ok(packet)
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        Self {
            header: u16::from_le_bytes(field(bytes, 0)),
            setup: u16::from_le_bytes(field(bytes, 2)),
            workgroup_size: [4, 6, 8].map(|offset| u16::from_le_bytes(field(bytes, offset))),
            grid_size: [12, 16, 20].map(|offset| u32::from_le_bytes(field(bytes, offset))),
            private_segment_size: u32::from_le_bytes(field(bytes, 24)),
            group_segment_size: u32::from_le_bytes(field(bytes, 28)),
            kernel_object: u64::from_le_bytes(field(bytes, 32)),
            kernarg_address: u64::from_le_bytes(field(bytes, 40)),
            completion_signal: u64::from_le_bytes(field(bytes, 56)),
        }
    }

    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut put = |offset: usize, value: &[u8]| {
            bytes[offset..offset + value.len()].copy_from_slice(value);
        };
        put(0, &self.header.to_le_bytes());
        put(2, &self.setup.to_le_bytes());
        for axis in 0..3 {
            put(4 + 2 * axis, &self.workgroup_size[axis].to_le_bytes());
            put(12 + 4 * axis, &self.grid_size[axis].to_le_bytes());
        }
        put(24, &self.private_segment_size.to_le_bytes());
        put(28, &self.group_segment_size.to_le_bytes());
        put(32, &self.kernel_object.to_le_bytes());
        put(40, &self.kernarg_address.to_le_bytes());
        put(56, &self.completion_signal.to_le_bytes());
        bytes
    }
}

/// Where a kernel's metadata puts one hidden argument.
#[derive(Clone, Copy, Debug)]
pub struct HiddenSlot<'a> {
    /// The metadata's `.value_kind`.
    pub kind: &'a str,
    pub offset: u32,
    pub size: u32,
}

/// What the hidden arguments tell a kernel.
#[derive(Clone, Copy, Debug)]
pub struct HiddenValues {
    pub geometry: Geometry,
    /// The threads of the last group along each axis, or 0 where that is whole.
    pub remainders: [u32; 3],
    pub dynamic_shared: u32,
    pub queue: QueueFacts,
    pub services: ServiceAddresses,
}

/// Where a kernel finds what the host provides. One that is not provided is 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct ServiceAddresses {
    pub hostcall: u64,
    pub printf: u64,
    pub heap: u64,
    pub grid_sync: u64,
}

/// What a kernel is told about its `amd_queue_t`.
#[derive(Clone, Copy, Debug)]
pub struct QueueFacts {
    pub address: u64,
    /// The high words of the flat addresses of shared and of private memory. Only code for gfx8 and
    /// earlier asks for them.
    pub apertures: [u32; 2],
}

impl HiddenValues {
    fn value(&self, kind: &str) -> Option<u64> {
        let Geometry { grid, block } = self.geometry;
        let whole_groups = |axis: usize| grid[axis] - u32::from(self.remainders[axis] > 0);
        Some(match kind.strip_prefix("hidden_")? {
            "block_count_x" => whole_groups(0).into(),
            "block_count_y" => whole_groups(1).into(),
            "block_count_z" => whole_groups(2).into(),
            "group_size_x" => block[0].into(),
            "group_size_y" => block[1].into(),
            "group_size_z" => block[2].into(),
            "grid_dims" => self.geometry.dimensions().into(),
            "dynamic_lds_size" => self.dynamic_shared.into(),
            "queue_ptr" => self.queue.address,
            "shared_base" => self.queue.apertures[0].into(),
            "private_base" => self.queue.apertures[1].into(),
            "remainder_x" => self.remainders[0].into(),
            "remainder_y" => self.remainders[1].into(),
            "remainder_z" => self.remainders[2].into(),
            "global_offset_x" | "global_offset_y" | "global_offset_z" | "none" => 0,
            "hostcall_buffer" => self.services.hostcall,
            "printf_buffer" => self.services.printf,
            "heap_v1" => self.services.heap,
            "multigrid_sync_arg" => self.services.grid_sync,
            // For launches from a kernel. Most kernels that list these make none, so null is not an error.
            "default_queue" | "completion_action" => 0,
            _ => return None,
        })
    }
}

/// The whole argument block: the explicit bytes, each hidden argument at its own offset, zeros
/// up to `kernarg_bytes`, and [`KERNARG_PADDING`].
pub fn pack_kernarg<'a>(
    explicit: &[u8],
    kernarg_bytes: u32,
    hidden: impl IntoIterator<Item = HiddenSlot<'a>>,
    values: &HiddenValues,
) -> Result<Vec<u8>> {
    /// Far above what any runtime accepts; it keeps a damaged file from asking for gigabytes.
    const MAX_BYTES: usize = 16 << 20;

    let bytes = explicit.len().max(kernarg_bytes as usize);
    if bytes > MAX_BYTES {
        bail!("the kernel asks for {bytes} bytes of arguments, and the limit is {MAX_BYTES}");
    }
    let mut block = explicit.to_vec();
    block.resize(bytes + KERNARG_PADDING, 0);
    for HiddenSlot { kind, offset, size } in hidden {
        let Some(value) = values.value(kind) else {
            fail!(
                Refused,
                "the kernel needs the hidden argument `{kind}`, which this version cannot supply"
            );
        };
        let (start, end) = (offset as usize, offset as usize + size as usize);
        if end > bytes {
            bail!(
                "the kernel's metadata is damaged: `{kind}` ends at byte {end} of a \
                 {bytes}-byte argument block"
            );
        }
        let padded = value.to_le_bytes().into_iter().chain(std::iter::repeat(0));
        for (byte, value) in block[start..end].iter_mut().zip(padded) {
            *byte = value;
        }
    }
    Ok(block)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUES: HiddenValues = HiddenValues {
        geometry: Geometry {
            grid: [7, 2, 1],
            block: [96, 1, 1],
        },
        remainders: [0; 3],
        dynamic_shared: 256,
        queue: QueueFacts {
            address: 0,
            apertures: [0; 2],
        },
        services: ServiceAddresses {
            hostcall: 0,
            printf: 0,
            heap: 0,
            grid_sync: 0,
        },
    };

    fn slot(kind: &str, offset: u32, size: u32) -> HiddenSlot<'_> {
        HiddenSlot { kind, offset, size }
    }

    #[test]
    fn each_hidden_argument_goes_to_its_own_offset() {
        let hidden = [
            slot("hidden_block_count_x", 4, 4),
            slot("hidden_group_size_x", 10, 2),
            slot("hidden_grid_dims", 12, 2),
            slot("hidden_dynamic_lds_size", 16, 4),
        ];
        let block = pack_kernarg(&[9; 3], 20, hidden, &VALUES).unwrap();
        let expected = [9, 9, 9, 0, 7, 0, 0, 0, 0, 0, 96, 0, 2, 0, 0, 0, 0, 1, 0, 0];
        assert_eq!(block[..20], expected);
        assert_eq!(block[20..], [0; KERNARG_PADDING]);
    }

    #[test]
    fn an_unknown_or_misplaced_hidden_argument_is_named() {
        for bad in [slot("hidden_novelty", 0, 8), slot("hidden_none", 4, 8)] {
            let error = pack_kernarg(&[], 8, [bad], &VALUES).unwrap_err();
            assert!(error.to_string().contains(bad.kind), "{error}");
        }
    }

    #[test]
    fn a_packet_counts_threads_and_survives_its_bytes() {
        let packet = DispatchPacket {
            group_segment_size: 1280,
            kernel_object: 0x1122_3344_5566,
            ..DispatchPacket::new(VALUES.geometry).unwrap()
        };
        let bytes = packet.to_bytes();
        assert_eq!(bytes[..6], [0x02, 0x15, 2, 0, 96, 0]);
        assert_eq!(bytes[12..16], 672u32.to_le_bytes());
        assert_eq!(DispatchPacket::from_bytes(&bytes), packet);
    }

    #[test]
    fn a_grid_of_too_many_threads_is_refused() {
        let geometry = Geometry {
            grid: [1 << 22, 1, 1],
            block: [1024, 1, 1],
        };
        assert!(DispatchPacket::new(geometry).is_err());
    }
}
