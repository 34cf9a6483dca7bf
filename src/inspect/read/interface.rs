//! All that follows from a kernel's name and parameters. Working it out costs more than the rest of a
//! report, and a library has each kernel for many targets, so it is kept.

use crate::arch::Vendor;
use crate::image::{Contents, ExampleCommand, Kernel, Param, Signature, example_arguments};
use crate::inspect::model::{ParamReport, Params};
use foldhash::HashMap;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// The interfaces by name are dropped when they add up to this many bytes.
const CACHE_BYTES: usize = 32 << 20;

/// A source file's images lie together, and each thread may be at another file's.
const RECENT_SOURCES: usize = 16;

pub struct Interface {
    /// The parameters as the image gave them.
    layout: Vec<Param>,
    /// The length of the buffers in `arguments`.
    pub elements: u32,
    pub demangled: Arc<str>,
    pub params: Arc<Params>,
    pub arguments: String,
    pub takes_vectors: bool,
}

#[derive(Default)]
pub struct Interfaces {
    named: Mutex<Named>,
    sources: Mutex<VecDeque<Arc<Source>>>,
}

#[derive(Default)]
struct Named {
    by_name: HashMap<String, Arc<Interface>>,
    bytes: usize,
}

/// The kernels of an image whose debug information has been read. Another target's build of the same
/// source has the same names in its debug information, and the same symbols and layouts. It is taken to
/// declare the same parameters, whose types the symbols spell anyway.
struct Source {
    file: PathBuf,
    debug_names: u128,
    /// Each kernel's symbol, and its parameters before the debug information was read.
    layouts: Vec<(String, Vec<Param>)>,
    interfaces: Vec<Arc<Interface>>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn elements(kernel: &Kernel, vendor: Vendor) -> u32 {
    ExampleCommand::default().elements(kernel, vendor)
}

impl Interfaces {
    /// Those of the kernels with the `wanted` indices. `bytes` are the image's.
    pub fn of_image(
        &self,
        file: &Path,
        contents: &mut Contents,
        bytes: &[u8],
        wanted: &[usize],
    ) -> Vec<Arc<Interface>> {
        if wanted.is_empty() {
            return Vec::new();
        }
        let read = |contents: &mut Contents| {
            contents.read_debug_info(bytes);
            let of = |&index: &usize| self.of(&contents.kernels[index], contents.target.vendor());
            Vec::from_iter(wanted.iter().map(of))
        };
        let Some(debug_names) = contents.debug_names_digest(bytes) else {
            return read(contents);
        };
        let is_same = |it: &&Arc<Source>| it.debug_names == debug_names && it.file == file;
        let known = lock(&self.sources).iter().find(is_same).cloned();
        let kernels = || wanted.iter().map(|&index| &contents.kernels[index]);
        if let Some(source) = known.filter(|it| it.describes(kernels(), contents.target.vendor())) {
            return source.interfaces.clone();
        }
        let layouts = kernels()
            .map(|it| (it.name.clone(), it.params.clone()))
            .collect();
        let interfaces = read(contents);
        let mut sources = lock(&self.sources);
        sources.truncate(RECENT_SOURCES - 1);
        sources.push_front(Arc::new(Source {
            file: file.into(),
            debug_names,
            layouts,
            interfaces: interfaces.clone(),
        }));
        interfaces
    }

    fn of(&self, kernel: &Kernel, vendor: Vendor) -> Arc<Interface> {
        let elements = elements(kernel, vendor);
        // Which parameters `run` fills in depends on more than the name and the layout.
        if kernel.user_params().len() != kernel.params.len() {
            return Arc::new(Interface::of(kernel, elements));
        }
        let cached = lock(&self.named).by_name.get(&kernel.name).cloned();
        if let Some(found) =
            cached.filter(|it| it.layout == kernel.params && it.elements == elements)
        {
            return found;
        }
        let interface = Arc::new(Interface::of(kernel, elements));
        let mut named = lock(&self.named);
        if named.bytes > CACHE_BYTES {
            *named = Named::default();
        }
        named.bytes +=
            kernel.name.len() + interface.demangled.len() + 2 * size_of_val(&kernel.params[..]);
        named.by_name.insert(kernel.name.clone(), interface.clone());
        interface
    }
}

impl Source {
    fn describes<'a>(&self, kernels: impl Iterator<Item = &'a Kernel>, vendor: Vendor) -> bool {
        let known = (self.layouts.iter().zip(&self.interfaces))
            .map(|((name, params), interface)| (name, params, interface.elements));
        known.eq(kernels.map(|kernel| (&kernel.name, &kernel.params, elements(kernel, vendor))))
    }
}

impl Interface {
    fn of(kernel: &Kernel, elements: u32) -> Self {
        let mut params = kernel.params.clone();
        let signature = Signature::of(&kernel.name);
        if let Some(signature) = &signature {
            signature.apply(&mut params);
        }
        let users = kernel.user_range();
        let arguments = example_arguments(kernel, &params[users.clone()], elements);
        let report = |(index, param): (usize, Param)| ParamReport {
            offset: param.offset,
            size: param.size,
            kind: param.kind.name(),
            name: param.name,
            type_name: param.type_name,
            automatic: !users.contains(&index),
        };
        let list = params.into_iter().enumerate().map(report).collect();
        let demangled = signature.as_ref().map_or(&kernel.name, |it| &it.demangled);
        Self {
            layout: kernel.params.clone(),
            elements,
            demangled: demangled.as_str().into(),
            params: Arc::new(Params {
                list,
                json: OnceLock::new(),
            }),
            arguments,
            takes_vectors: kernel.takes_vectors(),
        }
    }
}
