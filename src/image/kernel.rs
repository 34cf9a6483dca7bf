//! What an image says about one kernel, in vendor-neutral terms.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kernel {
    /// The symbol, without AMD's `.kd`.
    pub name: String,
    /// The explicit parameters in order, OpenMP's and Triton's extra slots among them.
    pub params: Vec<Param>,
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
    /// Set where the kernel chooses; otherwise the device's warp size holds.
    pub wave_size: Option<u32>,
    pub max_threads: Option<u32>,
    pub required_block: Option<[u32; 3]>,
    pub required_cluster: Option<[u32; 3]>,
    /// True when the kernel can only be launched in clusters.
    pub needs_cluster: bool,
    pub openmp: Option<OpenMpKernel>,
    pub triton: Option<TritonSidecar>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Param {
    pub offset: u32,
    pub size: u32,
    pub kind: ParamKind,
    pub name: Option<String>,
    /// The source type, such as `float const*`, from the metadata or the mangled name.
    pub type_name: Option<String>,
}

/// As much as the file reveals about a parameter's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParamKind {
    Pointer,
    /// An OpenCL `__local` pointer, with the alignment of what it points to.
    SharedPointer {
        align: u32,
    },
    Integer,
    Float,
    /// Passed by value and not known to be a number: a structure, or a scalar of unstated type.
    Value,
    /// A `CUtensorMap` passed by value.
    TensorMap,
    /// Only the size is known.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HiddenParam {
    pub offset: u32,
    pub size: u32,
    /// The metadata's `.value_kind`, such as `hidden_block_count_x`.
    pub kind: String,
}

/// What the compiler recorded about an OpenMP target region.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenMpKernel {
    pub mode: ExecutionMode,
    /// Present from LLVM 17 on.
    pub environment: Option<KernelEnvironment>,
    /// True when one of the parameters is the launch-environment pointer, not the user's.
    pub has_launch_environment: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExecutionMode {
    Spmd,
    Generic,
    GenericSpmd,
    Bare,
    NoLoop,
}

/// The fields of `<kernel>_kernel_environment`.
#[derive(Clone, Debug, PartialEq)]
pub struct KernelEnvironment {
    pub min_threads: i32,
    pub max_threads: i32,
    pub min_teams: i32,
    pub max_teams: i32,
    pub reduction_element_bytes: u32,
    /// Absent in the 40-byte form, whose reduction buffer has an element per team.
    pub reduction_elements: Option<u32>,
}

/// What Triton's JSON file beside a binary adds to it.
#[derive(Clone, Debug, PartialEq)]
pub struct TritonSidecar {
    pub threads: u32,
    pub dynamic_shared: u64,
    /// Groups that one Triton program spans.
    pub groups_per_program: u32,
    pub cooperative: bool,
    /// The pointers after the user's parameters, each as bytes per group; 0 asks for null.
    pub scratch: Vec<u64>,
}
