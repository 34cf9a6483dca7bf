//! The kernels that construct and destroy an image's global objects.

use crate::fail;
use crate::image::{Image, Kernel, Role};
use anyhow::Result;

#[derive(Default)]
pub struct Constructors {
    pub init: Phase,
    pub fini: Phase,
}

#[derive(Default)]
pub struct Phase {
    /// Each runs as one thread, in this order.
    pub kernels: Vec<Kernel>,
    pub table: Option<FunctionTable>,
}

/// NVIDIA's linker builds no `.init_array`, so the host has to.
pub struct FunctionTable {
    /// Variables that each hold a function's address, by rising priority.
    pub entries: Vec<String>,
    /// The variables that are to hold the table's start and end.
    pub bounds: [String; 2],
}

impl Constructors {
    /// Refuses an image that cannot be brought to the state its kernels expect.
    ///
    /// HIP's runtime runs the kernels that the metadata marks as `init` when it loads a module, and
    /// keeps the objects alive until it unloads it. So with `is_hip` the marked kernels are left out.
    pub fn of(image: &Image, is_hip: bool) -> Result<Self> {
        for symbol in image.symbols() {
            let name = symbol.name;
            let is_constructor = name.ends_with("_ctor") && source_line(name).is_some();
            if is_constructor && image.kernels.iter().all(|kernel| kernel.name != name) {
                fail!(
                    Refused,
                    "the constructor {name} is a plain function that cannot be launched, as LLVM 14 emits them for \
                     AMD, so the kernel would see unconstructed objects. Build the image with LLVM 15 or later"
                );
            }
        }
        let find = |role, array| {
            let mut phase = Phase::find(image, role, array);
            phase
                .kernels
                .retain(|kernel| !is_hip || kernel.stated_role.is_none());
            phase
        };
        let (init, mut fini) = (
            find(Role::Constructor, "init"),
            find(Role::Destructor, "fini"),
        );
        fini.kernels.reverse();
        Ok(Self { init, fini })
    }
}

impl Phase {
    /// Up to LLVM 16 OpenMP has a kernel for each object. Otherwise one kernel walks the `init` or
    /// `fini` array.
    fn find(image: &Image, role: Role, array: &str) -> Self {
        let kernels = image.kernels.iter().filter(|kernel| kernel.role() == role);
        let mut kernels: Vec<_> = kernels.cloned().collect();
        // clang marks a HIP file's own constructor as well as the kernel that calls it from the array.
        let walker = format!("amdgcn.device.{array}");
        if kernels.iter().any(|kernel| kernel.name == walker) {
            kernels.retain(|kernel| kernel.name == walker || kernel.stated_role.is_none());
        }
        kernels.sort_by_key(|kernel| source_line(&kernel.name));

        let prefix = format!("__{array}_array_object_");
        let mut entries: Vec<_> = image
            .variables()
            .map(|variable| variable.name.to_string())
            .filter(|name| name.starts_with(&prefix))
            .collect();
        entries.sort_by_key(|name| name.rsplit_once('_')?.1.parse::<u32>().ok());
        let bounds = ["start", "end"].map(|bound| format!("__{array}_array_{bound}"));
        let table = (!entries.is_empty() && !kernels.is_empty())
            .then_some(FunctionTable { entries, bounds });
        Self { kernels, table }
    }
}

/// The line in `__omp_offloading_..._l6_ctor`, which orders the objects of one source file.
fn source_line(name: &str) -> Option<u32> {
    let (stem, _) = name.strip_prefix("__omp_offloading_")?.rsplit_once('_')?;
    stem.rsplit_once("_l")?.1.parse().ok()
}
