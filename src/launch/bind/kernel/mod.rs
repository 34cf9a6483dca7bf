//! Finds the kernel in a file, and the image of it that suits a device.

mod builds;
mod names;
mod replace;

pub use replace::{check_replaced, with_image};

use crate::arch::{Target, Vendor};
use crate::backends::DeviceInfo;
use crate::backends::select::Selector;
use crate::image::{
    self, Binary, Entry, Image, ImageKind, Kernel, NameFilter, Role, Search, Unpacker,
};
use crate::text::{shell_word, some_of};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

/// One kernel of one image.
#[derive(Clone)]
pub struct Selected {
    pub image: Rc<Image>,
    index: usize,
    /// Why another image might have been the one that the user meant.
    pub warnings: Vec<String>,
}

impl Selected {
    pub fn kernel(&self) -> &Kernel {
        &self.image.kernels[self.index]
    }
}

/// A file with one of its kernels chosen, which it may hold for several targets.
pub struct KernelFile {
    /// One file, or the builds of one kernel in Triton's cache.
    binaries: Vec<Binary>,
    symbol: String,
    /// The images that have the kernel. There is at least one.
    images: Vec<ImageId>,
    damage: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ImageId {
    binary: usize,
    entry: usize,
}

/// A kernel's name, wherever it occurs.
#[derive(Default)]
struct Listed {
    matches: bool,
    images: Vec<ImageId>,
}

impl KernelFile {
    pub fn open(path: &Path, pattern: Option<&str>) -> Result<Self> {
        let binaries = if path.is_dir() {
            builds::in_folder(path, pattern)?
        } else {
            vec![image::open(path)?.with_link_inputs()]
        };
        let filter = pattern.map(|pattern| NameFilter::new([pattern]));
        let (mut kernels, mut damage) = (BTreeMap::new(), Vec::new());
        for (index, binary) in binaries.iter().enumerate() {
            damage.extend_from_slice(&binary.damage);
            list_kernels(binary, index, filter.as_ref(), &mut kernels, &mut damage)?;
            // The build that cannot be read may be the one that is meant.
            if let (2.., Some(problem)) = (binaries.len(), damage.first()) {
                bail!(
                    "{}: {problem}; remove that build, or name another's folder",
                    binary.path.display()
                );
            }
        }
        if kernels.is_empty() {
            let file = path.display();
            let mut entries = binaries.iter().flat_map(|binary| &binary.entries);
            match (
                damage.first(),
                entries.find(|entry| !entry.kind.has_kernels()),
            ) {
                (Some(problem), _) => bail!("{file}: {problem}"),
                (None, Some(entry)) => bail!(
                    "{file} holds {}, which must be compiled and linked first",
                    entry.kind.description()
                ),
                (None, None) => bail!("{file} has no kernel to launch"),
            }
        }
        // Only the message for a miss needs the names of the other kernels.
        if kernels.values().any(|listed| listed.matches) {
            kernels.retain(|_, listed| listed.matches);
        }
        let demangled: Vec<_> = kernels.keys().map(|it| image::demangle(it)).collect();
        let listed = (kernels.keys().zip(&demangled))
            .map(|(symbol, name)| (&**symbol, name.as_deref().unwrap_or(symbol)));
        let symbol =
            names::choose(path, pattern, listed.collect()).map_err(|why| match damage.first() {
                Some(problem) => anyhow!("{why}\nPart of the file is unreadable: {problem}"),
                None => anyhow!(why),
            })?;
        Ok(Self {
            binaries,
            images: kernels[symbol].images.clone(),
            symbol: symbol.into(),
            damage,
        })
    }

    fn entry(&self, id: ImageId) -> &Entry {
        &self.binaries[id.binary].entries[id.entry]
    }

    fn vendor(&self, id: ImageId) -> Option<Vendor> {
        self.entry(id).target.as_ref().map(Target::vendor)
    }

    pub fn vendors(&self) -> Vec<Vendor> {
        (self.images.iter())
            .filter_map(|&id| self.vendor(id))
            .collect()
    }

    /// An image to check the arguments against before any device is known. `recorded` is the target of the device that
    /// the launch was recorded on, whose image the recorded bytes suit.
    pub fn likeliest(
        &self,
        selector: Option<&Selector>,
        recorded: Option<&Target>,
    ) -> Result<Selected> {
        let vendor = selector.and_then(Selector::vendor);
        // The emulator's id names its processor.
        let device = selector.map(Selector::to_string).unwrap_or_default();
        let target: Option<Target> = device.split_once(':').and_then(|(_, it)| it.parse().ok());
        let mut candidates = self.images.clone();
        let mut prefer = |suits: &dyn Fn(ImageId) -> bool| {
            if candidates.iter().any(|&id| suits(id)) {
                candidates.retain(|&id| suits(id));
            }
        };
        prefer(&|id| self.vendor(id) == vendor);
        prefer(&|id| {
            (target.as_ref()).is_some_and(|target| self.entry(id).runs_on(target).is_ok())
        });
        prefer(&|id| !self.entry(id).is_relocatable() || self.entry(id).kind == ImageKind::Ptx);
        if let Some(recorded) = recorded {
            let is_emulated = selector.is_some_and(Selector::is_emulator);
            prefer(&|id| !is_emulated || self.entry(id).kind != ImageKind::Cubin);
            candidates.sort_by_key(|&id| Reverse(self.entry(id).runs_on(recorded).ok()));
        }
        // One file's images are one source built for many targets, so only `load_for` compares them, once
        // the device is known. A cache's builds may differ in anything, the parameters included.
        let alternatives = if self.binaries.len() > 1 {
            &candidates[..]
        } else {
            &[]
        };
        self.load_unambiguous(candidates[0], alternatives, true)
    }

    /// The image that suits the device best, or why none does.
    pub fn best_for(&self, device: &DeviceInfo) -> Result<ImageId, String> {
        let (mut ranked, mut reasons) = (Vec::new(), BTreeSet::new());
        let is_ptx = |id| self.entry(id).kind == ImageKind::Ptx;
        let has_ptx = self.images.iter().copied().any(is_ptx);
        // Reversed, so that the first of equally good images wins.
        for &id in self.images.iter().rev() {
            match device.runs(&self.binaries[id.binary], self.entry(id)) {
                Ok(rank) => ranked.push((id, rank)),
                // Advice on getting PTX would mislead.
                Err(_)
                    if device.is_emulated()
                        && has_ptx
                        && self.entry(id).kind == ImageKind::Cubin => {}
                Err(reason) => _ = reasons.insert(reason),
            }
        }
        let best = ranked
            .iter()
            .max_by_key(|(_, rank)| rank)
            .map(|(id, _)| *id);
        best.ok_or_else(|| some_of(&Vec::from_iter(reasons), "; "))
    }

    pub fn load_for(&self, device: &DeviceInfo) -> Result<Selected> {
        let best = self.best_for(device).map_err(anyhow::Error::msg)?;
        let identity = |id| (self.entry(id).kind, &self.entry(id).target);
        let mut alternatives = self.images.clone();
        alternatives.retain(|&id| identity(id) == identity(best));
        let selected = self.load_unambiguous(best, &alternatives, device.is_emulated())?;
        match self.binaries[best.binary].triton_ptx() {
            Some(ptx) if device.is_emulated() => {
                Self::open(&ptx, Some(&self.symbol))?.load_for(device)
            }
            _ => Ok(selected),
        }
    }

    /// Refuses unless all of `alternatives`, which may include `id`, have the same code for the kernel. With `links`,
    /// relocatable PTX is joined with the rest of its file's.
    fn load_unambiguous(
        &self,
        id: ImageId,
        alternatives: &[ImageId],
        links: bool,
    ) -> Result<Selected> {
        let (binary, entry) = (&self.binaries[id.binary], self.entry(id));
        let mut image = binary.load(entry)?;
        for &other in alternatives.iter().filter(|&&other| other != id) {
            let other = self.binaries[other.binary].load(self.entry(other))?;
            if !image.has_same_code(&other, &self.symbol) {
                bail!(self.ambiguity(alternatives));
            }
        }
        if links && entry.kind == ImageKind::Ptx && entry.is_relocatable() {
            image = binary.link(&image.target)?;
        }
        self.select(image, &binary.path)
    }

    fn ambiguity(&self, alternatives: &[ImageId]) -> String {
        let path = |id: &ImageId| &*self.binaries[id.binary].path;
        if self.binaries.len() > 1 {
            return builds::ambiguity(
                &self.symbol,
                &alternatives.iter().map(path).collect::<Vec<_>>(),
            );
        }
        let describe = |&id: &ImageId| {
            let entry = self.entry(id);
            let line = format!(
                "image {}: {entry}, {} bytes {}",
                id.entry, entry.size, entry.place
            );
            line.trim_end().to_owned()
        };
        let file = path(&alternatives[0]).to_string_lossy();
        format!(
            "{file} has different code for {} in several images:\n  {}\nWrite each to a file with `offload inspect \
             {} --extract DIR`, and run the one that has the image's number in its name",
            image::demangle(&self.symbol)
                .as_ref()
                .unwrap_or(&self.symbol),
            some_of(
                &alternatives.iter().map(describe).collect::<Vec<_>>(),
                "\n  "
            ),
            shell_word(&file)
        )
    }

    fn select(&self, image: Image, path: &Path) -> Result<Selected> {
        let file = path.display();
        if image.kind == ImageKind::Ptx && !image.linked {
            bail!(
                "the PTX in {file} is not linked yet: it calls {}, which it does not define. The emulator links \
                 a program or an archive from `nvcc -rdc=true` that has PTX for each object, and a GPU takes the \
                 cubin that nvlink makes. Or compile the kernel and its functions as one source file",
                some_of(&image.unlinked_functions(), ", ")
            );
        }
        ensure!(
            image.linked,
            "the device code in {file} is not linked yet; link it with `ld.lld -shared` or nvlink, or give the \
             linked program"
        );
        let index = image.kernels.iter().position(|it| it.name == self.symbol);
        let index = index.with_context(|| format!("{file} changed while it was being read"))?;
        let unreadable = |problem| format!("part of the file is unreadable: {problem}");
        Ok(Selected {
            image: Rc::new(image),
            index,
            warnings: self.damage.iter().take(1).map(unreadable).collect(),
        })
    }
}

/// The images of each kernel, by its symbol. Where the filter matches, other kernels may be missing.
/// `number` is the binary's position in [`KernelFile::binaries`].
fn list_kernels(
    binary: &Binary,
    number: usize,
    filter: Option<&NameFilter>,
    kernels: &mut BTreeMap<String, Listed>,
    damage: &mut Vec<String>,
) -> Result<()> {
    let read = |index: usize, unpacker: &mut Unpacker| {
        let entry = &binary.entries[index];
        let contents = (unpacker.bytes(entry)).and_then(|bytes| binary.contents(entry, bytes));
        let contents = contents.with_context(|| format!("cannot use the {entry}"))?;
        let users = (contents.kernels.into_iter()).filter(|it| it.role() == Role::User);
        let rate = |it: Kernel| {
            (
                filter.is_some_and(|filter| filter.matches(&it.name)),
                it.name,
            )
        };
        anyhow::Ok((index, Vec::from_iter(users.map(rate))))
    };
    let is_found = Cell::new(false);
    let has_match = || is_found.get();
    let search = filter.map(|filter| Search {
        filter,
        is_found: &has_match,
    });
    binary.read_each(
        |entry| entry.kind.has_kernels(),
        search,
        read,
        |outcome| {
            match outcome {
                Ok((entry, symbols)) => {
                    for (matches, symbol) in symbols {
                        is_found.set(is_found.get() || matches);
                        let listed = kernels.entry(symbol).or_default();
                        listed.matches = matches;
                        listed.images.push(ImageId {
                            binary: number,
                            entry,
                        });
                    }
                }
                Err(error) => damage.push(format!("{error:#}")),
            }
            Ok(())
        },
    )
}
