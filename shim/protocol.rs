//! What the shim and `offload record` say to each other. Both compile this file.
//!
//! The shim connects anew for each [`Opening`], so it holds no descriptor that the program could close or
//! inherit. What it must know at every launch is on the [`Board`], in shared memory.

use super::wire::{Wire, message};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// The variable that holds the name of the recorder's abstract socket.
pub const SOCKET_VARIABLE: &str = "OFFLOAD_RECORDER";
pub const SLOTS: usize = 1 << 20;
/// One huge page, so that no two of the recorder's threads fault on the same one.
pub const WINDOW_BYTES: usize = 2 << 20;
/// The shim fills one window while the recorder empties others.
pub const WINDOWS: usize = 8;

/// Starts as zeros.
#[repr(C)]
pub struct Board {
    /// Where [`Question::Read`] puts its bytes. A window is the shim's from the question until its answer.
    pub windows: [UnsafeCell<[u8; WINDOW_BYTES]>; WINDOWS],
    pub slots: [Slot; SLOTS],
    /// Launches of wanted kernels that are still to be passed over.
    pub skip: AtomicU64,
    /// Launches that are still to be recorded after those.
    pub left: AtomicU64,
    /// The longest wait for the device, in milliseconds. 0 sets no limit.
    pub patience: AtomicU64,
    /// Under `--list` each geometry of a kernel has its own slot, and nothing is recorded.
    pub is_listing: AtomicBool,
}

// SAFETY: all is atomic but the windows, whose use the questions put in order.
unsafe impl Sync for Board {}

#[repr(C)]
pub struct Slot {
    /// This and the next three are counted only under `--list`.
    pub launches: AtomicU64,
    pub launches_in_graphs: AtomicU64,
    /// Which of its kernel's launches was the first with this geometry, counting from 1.
    pub first: AtomicU64,
    /// With any geometry. It is kept in the kernel's first slot, whose index is `kernel`.
    pub kernel_launches: AtomicU64,
    pub kernel: AtomicUsize,
    pub is_wanted: AtomicBool,
}

message! {
    /// The first message of a connection.
    pub enum Opening {
        /// The answer is a path that opens the [`Board`].
        Hello,
        /// The answer is the index of the kernel's slot, as a `u32`.
        Kernel(kernel: Sighting),
        /// A launch of a wanted kernel is held back, and [`Question`]s follow.
        Launch(launch: Box<Launch>),
        /// Why a launch of a wanted kernel cannot be recorded. The answer is `()`.
        Failure(reason: String),
        /// Something that the user should know, such as launches that cannot be seen. The answer is `()`.
        Note(text: String),
    }
}

message! {
    #[derive(Clone, Debug, PartialEq, Eq, Hash)]
    pub struct Sighting {
        pub symbol: String,
        /// Only under `--list`.
        pub geometry: Option<Geometry>,
    }
}

message! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct Geometry {
        /// In groups.
        pub grid: [u32; 3],
        pub block: [u32; 3],
        pub cluster: Option<[u32; 3]>,
        /// Bytes.
        pub dynamic_shared: u32,
    }
}

message! {
    #[derive(Clone, Debug, Default)]
    pub struct Launch {
        pub process: u32,
        /// Tells the process's devices or contexts apart. A recording keeps to one.
        pub context: u64,
        /// The device as `-d` names it, such as by its PCI address.
        pub device: String,
        /// Such as `NVIDIA H200`.
        pub device_name: String,
        /// Such as `CUDA 13.0`.
        pub driver: String,
        /// Such as `sm_90` or `gfx90a:xnack-`.
        pub target: String,
        /// Tells the process's loaded images apart. Launches with the same one share variables.
        pub module: u64,
        pub symbol: String,
        pub geometry: Geometry,
        /// The whole argument block, unless there is a `dispatch`.
        pub arguments: Vec<u8>,
        /// Each parameter's offset in it and size, where the driver settles them. For PTX that depends on the GPU.
        pub parameters: Option<Vec<[u32; 2]>>,
        pub dispatch: Option<Dispatch>,
        pub is_cooperative: bool,
        /// The percentage of the L1 cache that is preferred as shared memory.
        pub carveout: Option<u32>,
        /// Bytes of dynamic shared memory that the kernel was allowed, where that is beyond the default.
        pub max_dynamic_shared: Option<u32>,
        /// A `CUclusterSchedulingPolicy` other than the default.
        pub cluster_policy: Option<u32>,
        /// Bytes for `malloc` in kernels, where the program set that.
        pub heap: Option<u64>,
        /// Private bytes for each thread, where the program set that.
        pub stack: Option<u64>,
        /// What the launch has and a replay will lack.
        pub lacks: Vec<String>,
        /// What would explain a replay that goes wrong.
        pub suspects: Vec<String>,
    }
}

message! {
    /// What only a launch on AMD has.
    #[derive(Clone, Copy, Debug)]
    pub struct Dispatch {
        /// Where the image was loaded. Its variables lie there as they do in the file.
        pub code: Span,
        /// The address of the argument block.
        pub arguments: u64,
        /// The grid in threads, which may end within a group.
        pub threads: [u32; 3],
        /// For each thread, with its stack.
        pub private_bytes: u32,
    }
}

message! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Span {
        pub address: u64,
        pub bytes: u64,
    }
}

message! {
    pub struct Transfer {
        pub span: Span,
        pub window: u32,
    }
}

impl Span {
    pub fn end(self) -> u64 {
        self.address.saturating_add(self.bytes)
    }

    pub fn holds(self, address: u64) -> bool {
        (self.address..self.end()).contains(&address)
    }

    /// The ranges that a text of `/proc/self/maps` lists, in order, each with whether it can be read.
    pub fn mapped(maps: &str) -> impl Iterator<Item = (Self, bool)> {
        maps.lines().filter_map(|line| {
            let (range, access) = line.split_once(' ')?;
            let (start, end) = range.split_once('-')?;
            let [address, end] = [start, end].map(|text| u64::from_str_radix(text, 16).ok());
            let (address, bytes) = (address?, end?.checked_sub(address?)?);
            Some((Self { address, bytes }, access.starts_with('r')))
        })
    }
}

message! {
    /// Each answer is a `Result<T, String>`, with the `T` that is named here. The recorder ends by closing the
    /// connection, at any point. If it had not asked for `Run` by then, the shim launches as usual.
    pub enum Question {
        /// `()`, once the work that was queued earlier has finished.
        Settle,
        /// `Vec<u8>`: the file that the kernel was loaded from.
        Image,
        /// `String`: the process's `/proc/self/maps`. No pointer outside those ranges is looked up.
        Maps,
        /// `Vec<Span>`: the allocations that hold any of these addresses, which are in order.
        Allocations(addresses: Vec<u64>),
        /// `Vec<Span>`: the allocations of the device's own memory that begin in this range, in order.
        AllocationsIn(range: Span),
        /// `bool`: whether the allocation at this address lies in the host's memory.
        IsOnHost(address: u64),
        /// `Vec<Option<Span>>`: where each of these variables of the kernel's module is.
        Variables(names: Vec<String>),
        /// `()`, once the bytes are at the start of the window.
        Read(transfer: Transfer),
        /// `()`, once the kernel has been launched and has finished.
        Run,
    }
}
