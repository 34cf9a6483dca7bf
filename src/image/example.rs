//! The `run` command that `inspect` and `run` suggest for a kernel, to paste and edit.

use super::signature::{number_type, pointee, unqualified};
use super::vector::vector_type;
use super::{ExecutionMode, Kernel, Param, ParamKind};
use crate::arch::{Vendor, threads_in};
use crate::text::{axes, shell_word};

/// A structure larger than this is read from a file rather than spelled out.
const LARGEST_SPELLED_OUT: u32 = 64;

/// What the user has chosen so far. The command adds whatever else the kernel needs.
#[derive(Clone, Copy, Default)]
pub struct ExampleCommand<'a> {
    pub file: &'a str,
    pub kernel: Option<&'a str>,
    pub device: Option<&'a str>,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub cluster: Option<[u32; 3]>,
    pub dyn_shared: Option<u64>,
    pub trip_count: Option<u64>,
    pub thread_limit: Option<u32>,
    pub num_teams: Option<u32>,
    /// From [`Kernel::takes_vectors`].
    pub takes_vectors: bool,
}

impl ExampleCommand<'_> {
    /// The launch's threads or its loop's iterations, which is the length of each buffer.
    pub fn elements(&self, kernel: &Kernel, vendor: Vendor) -> u32 {
        if let Some(trips) = self.trip_count {
            return trips.try_into().unwrap_or(u32::MAX);
        }
        let block = self.block.unwrap_or_else(|| kernel.default_block(vendor));
        let grid = self.grid.or(self.cluster).or(kernel.required_cluster);
        threads_in(block).saturating_mul(grid.map_or(1, threads_in))
    }

    /// The command as a shell takes it. `arguments` are from [`example_arguments`].
    pub fn line(&self, kernel: &Kernel, elements: u32, arguments: &str) -> String {
        let mut line =
            String::with_capacity(128 + self.file.len() + kernel.name.len() + arguments.len());
        // A word that starts with a dash would be read as a flag.
        let folder = if self.file.starts_with('-') { "./" } else { "" };
        line.extend(["offload run ", folder, &shell_word(self.file)]);
        if let Some(name) = self.kernel {
            let flag = if name.starts_with('-') {
                " --kernel="
            } else {
                " -k "
            };
            line.extend([flag, &shell_word(name)]);
        }
        let is_triton = kernel.triton.is_some();
        let needs_size = kernel.uses_dynamic_shared && !is_triton;
        let dyn_shared = self.dyn_shared.map(|bytes| bytes.to_string());
        let any_cluster =
            (kernel.needs_cluster && kernel.required_cluster.is_none()).then_some([1; 3]);
        // A buffer of vectors has more elements than the launch has threads, which takes a --grid.
        let has_vectors = kernel.openmp.is_none() && self.takes_vectors;
        let grid = (self.grid.or(kernel.required_cluster.filter(|_| !is_triton)))
            .or(has_vectors.then(|| self.cluster.unwrap_or([1; 3])));
        let flags = [
            ("-d", self.device.map(Into::into)),
            ("--block", self.block.map(axes)),
            (
                "--dyn-shared",
                dyn_shared.or(needs_size.then(|| "max".into())),
            ),
            ("--grid", grid.map(axes)),
            ("--cluster", self.cluster.or(any_cluster).map(axes)),
        ];
        for (flag, value) in flags.into_iter().chain(self.openmp_flags(kernel, elements)) {
            if let Some(value) = value {
                line.extend([" ", flag, " ", &value]);
            }
        }
        line + arguments
    }

    /// The flags that stand in for what an OpenMP program works out only when it runs. `--grid` and
    /// `--block` take their place, and cannot be combined with them.
    fn openmp_flags(&self, kernel: &Kernel, elements: u32) -> [(&'static str, Option<String>); 3] {
        let Some(openmp) = &kernel.openmp else {
            return Default::default();
        };
        let (clauses, has_no_grid) = (openmp.environment.as_ref(), self.grid.is_none());
        let lacks_trips = has_no_grid && openmp.mode == ExecutionMode::NoLoop;
        let lacks_threads = self.block.is_none() && clauses.is_some_and(|it| it.max_threads == 0);
        let lacks_teams =
            has_no_grid && clauses.is_some_and(|it| it.min_teams >= 1 && it.max_teams < 0);
        let trips = self.trip_count.or(lacks_trips.then_some(elements.into()));
        let threads = self.thread_limit.or(lacks_threads.then_some(elements));
        let teams = self.num_teams.or(lacks_teams.then_some(1));
        [
            ("--trip-count", trips.map(|trips| trips.to_string())),
            ("--thread-limit", threads.map(|threads| threads.to_string())),
            ("--num-teams", teams.map(|teams| teams.to_string())),
        ]
    }
}

/// A word for each parameter, with a space before it. Buffers have `elements` elements, and integers
/// that can hold that count have it as their value.
pub fn example_arguments(kernel: &Kernel, params: &[Param], elements: u32) -> String {
    let mut words = String::new();
    for (index, (param, descriptor)) in kernel.as_arguments(params).into_iter().enumerate() {
        let word = match descriptor {
            Some(it) => param.named(format!("{}{}=0", "16x".repeat(it.rank), it.element)),
            None => param.example(index, elements),
        };
        words.extend([" ", &word]);
    }
    words
}

impl Kernel {
    /// True if a parameter points to vectors.
    pub fn takes_vectors(&self) -> bool {
        (self.params.iter()).any(|it| {
            it.type_name
                .as_deref()
                .and_then(pointee)
                .and_then(vector_type)
                .is_some()
        })
    }
}

impl Param {
    /// A buffer with the parameter's name before it, if that can be a buffer's.
    fn named(&self, buffer: String) -> String {
        let name = self.name.as_deref().unwrap_or_default();
        // Unnamed buffers are `argN`, so such a name could be taken twice.
        let is_label = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !name.starts_with("arg");
        if is_label {
            format!("{name}:{buffer}")
        } else {
            buffer
        }
    }

    fn example(&self, index: usize, elements: u32) -> String {
        let type_name = unqualified(self.type_name.as_deref().unwrap_or_default());
        // OpenMP passes a narrower number in an 8-byte slot.
        let stated = number_type(type_name).filter(|(_, size)| *size <= self.size);
        let (stated, size) = stated.map_or((None, self.size), |(name, size)| (Some(name), size));
        let bits = self.size.saturating_mul(8);
        match (self.kind, size) {
            (ParamKind::TensorMap, _) => {
                format!("tensormap=tensor{index},box=16x16 --buffer tensor{index}:64x64xf32=0")
            }
            (ParamKind::Pointer, _) | (ParamKind::Unknown, 8) => {
                self.named(buffer(type_name, elements))
            }
            (ParamKind::SharedPointer { align }, _) => {
                format!("shared={}", u64::from(elements) * u64::from(align))
            }
            (ParamKind::Float, _) => {
                stated.map_or(format!("f{bits}=1"), |name| format!("{name}=1"))
            }
            (_, 1 | 2 | 4 | 8) => {
                let is_count = size >= 4 && (stated.is_some() || type_name.is_empty());
                let value = match is_count {
                    true => elements,
                    false => 0,
                };
                stated.map_or(format!("i{bits}={value}"), |name| format!("{name}={value}"))
            }
            (_, size @ 1..=LARGEST_SPELLED_OUT) => {
                let field = 1 << size.trailing_zeros().min(3);
                let fields = vec![format!("u{}=0", field * 8); (size / field) as usize];
                format!("struct={}", fields.join(","))
            }
            _ => format!("bytes=@arg{index}.bin"),
        }
    }
}

fn buffer(pointer_type: &str, elements: u32) -> String {
    let target = pointee(pointer_type).unwrap_or_default();
    let (target, lanes) = vector_type(target).unwrap_or((target, 1));
    // OpenCL pads a vector of three lanes to four.
    let elements = u64::from(elements) * u64::from(lanes).next_power_of_two();
    let is_input = pointer_type
        .trim_end_matches(['*', '&'])
        .ends_with(" const");
    // Zeros are safe as indices, and as the pointers in a table.
    let (element, fill) = match number_type(target) {
        Some((name, 2..)) if name.contains('f') && is_input => (name, "iota"),
        Some((name, _)) => (name, "0"),
        None => ("f32", "0"),
    };
    format!("{elements}x{element}={fill}")
}
