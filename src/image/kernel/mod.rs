//! What an image says about one kernel, in vendor-neutral terms.

mod descriptor;
mod openmp;
mod param;

pub use {descriptor::*, openmp::*, param::*};

use crate::arch::{Usage, Vendor};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kernel {
    /// The symbol, without AMD's `.kd`.
    pub name: String,
    /// The explicit parameters in order, OpenMP's and Triton's extra slots among them.
    pub params: Vec<Param>,
    /// True when the metadata has argument bytes but lists no arguments, as GCC's and some assembly
    /// kernels' does. One parameter of unknown kind then stands for all the bytes.
    pub params_are_unlisted: bool,
    /// AMD's arguments that the launcher fills in.
    pub hidden_params: Vec<HiddenParam>,
    /// Bytes in the whole argument block, hidden arguments included.
    pub argument_bytes: u32,
    /// Bytes per group, without the driver's reserve. Unknown until PTX is compiled.
    pub static_shared: Option<u64>,
    /// True when the file shows that the kernel uses dynamic shared memory.
    pub uses_dynamic_shared: bool,
    /// Bytes per thread.
    pub private_bytes: Option<u64>,
    /// True when `private_bytes` leaves out a call stack of unknown depth.
    pub dynamic_stack: bool,
    /// Per thread. Unknown until PTX is compiled.
    pub registers: Option<u32>,
    /// What AMD's descriptor takes per thread. `amdgpu_waves_per_eu` raises it above `registers`.
    pub allocated_registers: Option<u32>,
    /// AMD's accumulator registers per thread, which `registers` already allows for.
    pub accumulator_registers: Option<u32>,
    /// AMD's registers per wave.
    pub scalar_registers: Option<u32>,
    /// Per-thread registers spilled to private memory. Only AMD's metadata counts them.
    pub vector_spills: Option<u32>,
    pub scalar_spills: Option<u32>,
    /// Instructions that spill or refill a register, where a cubin marks them.
    pub spill_instructions: Option<u32>,
    /// The named barriers that a group of an NVIDIA kernel holds.
    pub barriers: u32,
    /// True when a group may spread over both compute units of an RDNA work-group processor.
    pub wgp_mode: bool,
    /// What the kernel is linked to ask of the host. It may never do so.
    pub host_services: Vec<HostService>,
    /// Set where the kernel chooses; otherwise the device's warp size holds.
    pub wave_size: Option<u32>,
    pub max_threads: Option<u32>,
    /// True when `max_threads` is what AMD's compilers write for a kernel that declares no bound.
    pub max_threads_is_default: bool,
    pub required_block: Option<[u32; 3]>,
    pub required_cluster: Option<[u32; 3]>,
    /// True when the kernel can only be launched in clusters.
    pub needs_cluster: bool,
    /// What AMD's metadata says; [`Kernel::role`] also knows the runtimes' names.
    pub stated_role: Option<Role>,
    pub openmp: Option<OpenMpKernel>,
    pub triton: Option<TritonSidecar>,
    pub assumptions: Assumptions,
}

impl Kernel {
    pub fn role(&self) -> Role {
        let is_openmp =
            |suffix| self.name.starts_with(OPENMP_PREFIX) && self.name.ends_with(suffix);
        match self.name.as_str() {
            "amdgcn.device.init" | "nvptx$device$init" => Role::Constructor,
            "amdgcn.device.fini" | "nvptx$device$fini" => Role::Destructor,
            _ if is_openmp("_ctor") => Role::Constructor,
            _ if is_openmp("_dtor") => Role::Destructor,
            _ => self.stated_role.unwrap_or(Role::User),
        }
    }

    /// The parameters that the user gives values for.
    pub fn user_params(&self) -> &[Param] {
        &self.params[self.user_range()]
    }

    /// Where [`Self::user_params`] lie in `params`.
    pub fn user_range(&self) -> std::ops::Range<usize> {
        let (leading, trailing) = match (&self.openmp, &self.triton) {
            (Some(openmp), _) => openmp.runtime_params(),
            (_, Some(triton)) => (0, triton.scratch.len()),
            _ => (0, 0),
        };
        let end = self.params.len().saturating_sub(trailing);
        leading.min(end)..end
    }

    /// The only block that the kernel works with. An AMD Triton binary states only a maximum, but
    /// also gives wrong results with any other size.
    pub fn fixed_block(&self) -> Option<[u32; 3]> {
        let sidecar = self.triton.as_ref().map(|triton| [triton.threads, 1, 1]);
        self.required_block.or(sidecar)
    }

    /// The most threads, where the source declares that and no compiler or runtime chose it.
    pub fn launch_bound(&self) -> Option<u32> {
        self.max_threads
            .filter(|_| !self.max_threads_is_default && self.openmp.is_none())
    }

    /// The block that a launch gets when it asks for none.
    pub fn default_block(&self, vendor: Vendor) -> [u32; 3] {
        self.default_block_within(vendor, None).0
    }

    /// As [`Self::default_block`] on a device that allows this kernel `limit` threads, with the reason.
    ///
    /// A declared launch bound comes before the vendor's size: libraries such as CUB compile a kernel
    /// for exactly that many threads, and with fewer it quietly does a part of the work.
    pub fn default_block_within(
        &self,
        vendor: Vendor,
        limit: Option<u32>,
    ) -> ([u32; 3], &'static str) {
        let (threads, reason) = match (self.fixed_block(), self.launch_bound()) {
            (Some(block), _) if self.triton.is_some() => return (block, "from the Triton sidecar"),
            (Some(block), _) => return (block, "the size that the kernel requires"),
            (None, Some(bound)) => (bound, "the kernel's launch bound"),
            (None, None) => (
                vendor
                    .default_threads()
                    .min(self.max_threads.unwrap_or(u32::MAX)),
                "the vendor's default, within the kernel's maximum",
            ),
        };
        (
            [threads.min(limit.unwrap_or(u32::MAX)).max(1), 1, 1],
            reason,
        )
    }

    /// AMD's spilled registers of both kinds, or NVIDIA's spill and refill instructions.
    pub fn spills(&self) -> Option<u32> {
        let registers = self
            .vector_spills
            .map(|count| count.saturating_add(self.scalar_spills.unwrap_or(0)));
        registers.or(self.spill_instructions)
    }

    /// The figures that decide occupancy.
    pub fn usage(&self) -> Usage {
        Usage {
            registers: self.registers.max(self.allocated_registers),
            scalar_registers: self.scalar_registers,
            static_shared: self.static_shared,
            wave_size: self.wave_size,
            barriers: self.barriers,
            wgp_mode: self.wgp_mode,
            max_threads: self.max_threads,
        }
    }
}

/// Who launches a kernel: the user, or the runtime after loading and before unloading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    User,
    Constructor,
    Destructor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostService {
    Printf,
    Assert,
    /// Device-side `malloc`.
    Heap,
    /// AMD's general channel to the host, behind HIP's `printf`, `assert` and `malloc`.
    Hostcall,
    /// The server of LLVM's C library for GPUs.
    Rpc,
    /// Launching kernels from a kernel.
    DeviceLaunch,
}

impl HostService {
    pub fn name(self) -> &'static str {
        match self {
            Self::Printf => "printf",
            Self::Assert => "assert",
            Self::Heap => "heap",
            Self::Hostcall => "hostcall",
            Self::Rpc => "rpc",
            Self::DeviceLaunch => "device-launch",
        }
    }

    /// The service behind a function that NVIDIA's driver supplies at load time.
    pub(super) fn of_cuda_function(name: &str) -> Option<Self> {
        match name {
            "vprintf" => Some(Self::Printf),
            "__assertfail" => Some(Self::Assert),
            "malloc" | "free" => Some(Self::Heap),
            _ if name.contains("LaunchDevice") => Some(Self::DeviceLaunch),
            _ => None,
        }
    }
}

/// What Triton's JSON file beside a binary adds to it.
#[derive(Clone, Debug, PartialEq)]
pub struct TritonSidecar {
    pub threads: u32,
    pub dynamic_shared: u64,
    pub cooperative: bool,
    /// The pointers after the user's parameters, each as bytes per group; 0 asks for null.
    pub scratch: Vec<u64>,
    pub descriptors: Vec<TensorDescriptor>,
}

/// What the compiler took for granted about the arguments' values. The code is wrong for any others.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Assumptions {
    #[default]
    None,
    /// From Triton's IR, for each of [`Kernel::user_params`].
    Stated(Vec<Assumed>),
    /// The kernel is Triton's, and this is why its IR cannot say.
    Unknown(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assumed {
    /// An integer, or a pointer's address, is a multiple of this.
    pub divisor: u64,
    /// All that a pointer reaches lies less than 2 GiB from it.
    pub has_32_bit_offsets: bool,
}

impl Assumed {
    pub const NOTHING: Self = Self {
        divisor: 1,
        has_32_bit_offsets: false,
    };
}
