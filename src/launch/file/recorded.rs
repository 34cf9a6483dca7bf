//! Opens a recording's data, and checks that its addresses and names make sense.

use super::document::Document;
use super::format::{Code, MAX_REACH_BYTES, Memory, Recording, Variable};
use super::value::Value;
use crate::arch::Target;
use crate::backends::Region;
use crate::data::Changes;
use crate::image::demangle;
use crate::text::{binary_size, is_identifier};
use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The most memory that a recording may hold unless `--max-size` says otherwise.
pub const DEFAULT_MAX_BYTES: u64 = 4 << 30;

/// Allocations, variables and names together.
const MAX_PARTS: usize = 16384;

/// No processor has addresses beyond this, and sums below it cannot overflow.
const END_OF_ADDRESSES: u64 = 1 << 57;

/// A range that can move only in one piece, with its allocations. The end pointer of one may be the start of the next,
/// and a pointer below its array must stay as far from it.
pub type Block<'a> = (Region, &'a [Memory]);

#[derive(Debug)]
pub struct Recorded {
    /// The launch file.
    pub path: PathBuf,
    /// With its memory by rising address.
    pub keys: Recording,
    pub before: Arc<Changes>,
    pub after: Arc<Changes>,
    /// What the program changed ahead of each launch.
    pub writes: Vec<Option<Arc<Changes>>>,
    /// What those writes replaced.
    pub overwritten: Vec<Option<Arc<Changes>>>,
    /// By its name in the launch file: each image's path, and a kernel of it.
    images: BTreeMap<String, (PathBuf, Option<String>)>,
    /// Where each named buffer begins.
    addresses: HashMap<String, u64>,
}

impl Recorded {
    /// `None` for a launch file that is no recording.
    pub fn open(document: &Document) -> Result<Option<Self>> {
        let Some(mut keys) = document.keys.recording.clone() else {
            return Ok(None);
        };
        keys.memory.sort_by_key(|memory| memory.address.0);
        let addresses = check(&keys).with_context(|| document.path.display().to_string())?;
        let (mut stretches, regions) = (0, all_regions(&keys));
        let mut changes = |file: &Value| {
            (document.input(&file.text))
                .and_then(|path| Changes::open(&path))
                .and_then(|changes| {
                    // One large file could be named again for every launch.
                    stretches += changes.stretches().len();
                    let limit = Changes::MAX_STRETCHES;
                    ensure!(
                        stretches <= limit,
                        "the data files have over {limit} stretches in all"
                    );
                    let checksum = keys.checksums.get(&file.text);
                    ensure!(
                        checksum.is_none_or(|it| *it == changes.checksum()),
                        "{} is damaged, or is another recording's: its index fails its checksum; copy or record it again",
                        changes.path().display()
                    );
                    check_covered(&changes, &regions).map(|()| changes)
                })
                .with_context(|| document.place(file))
        };
        let (mut writes, mut overwritten, mut images) = (Vec::new(), Vec::new(), BTreeMap::new());
        if let Some(file) = &document.keys.launches[0].writes {
            bail!(
                "{}: the first launch can have no `writes`",
                document.place(file)
            );
        }
        for launch in &document.keys.launches {
            writes.push((launch.writes.as_ref().map(&mut changes).transpose()?).map(Arc::new));
            overwritten
                .push((launch.overwritten.as_ref().map(&mut changes).transpose()?).map(Arc::new));
            if let Some(file) = &launch.file {
                let path = document.image(&file.text);
                let kernel = launch.kernel.as_ref().map(|it| it.text.clone());
                let image = (path.with_context(|| document.place(file))?, kernel);
                images.insert(file.text.clone(), image);
            }
        }
        Ok(Some(Self {
            path: document.path.clone(),
            before: changes(&keys.before)?.into(),
            after: changes(&keys.after)?.into(),
            keys,
            writes,
            overwritten,
            images,
            addresses,
        }))
    }

    pub fn address_of(&self, buffer: &str) -> Option<u64> {
        self.addresses.get(buffer).copied()
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.keys.variables.iter().any(|it| it.is_named(name))
    }

    /// The path of the image that has this variable, and one of its kernels.
    pub fn image_of(&self, variable: &Variable) -> Option<(&Path, Option<&str>)> {
        let (path, kernel) = self.images.get(&variable.file)?;
        Some((path, kernel.as_deref()))
    }

    /// Where the program had the image at this path, unless some of that was recorded as plain memory.
    pub fn code_of(&self, path: &Path) -> Option<Region> {
        let is_it =
            |code: &&Code| (self.images.get(&code.file)).is_some_and(|(own, _)| own == path);
        let &Code { address, bytes, .. } = self.keys.code.iter().find(is_it)?;
        let code = Region {
            address: address.0,
            bytes,
        };
        let is_sound = code.address.saturating_add(bytes) <= END_OF_ADDRESSES
            && !self.regions().iter().any(|memory| memory.overlaps(code));
        is_sound.then_some(code)
    }

    /// That of the device that it was made on.
    pub fn target(&self) -> Option<Target> {
        self.keys.source.target.parse().ok()
    }

    pub fn has_image(&self, path: &Path) -> bool {
        self.images.values().any(|(own, _)| own == path)
    }

    pub fn regions(&self) -> Vec<Region> {
        self.keys.memory.iter().map(Memory::region).collect()
    }

    /// By rising address.
    pub fn blocks(&self) -> Vec<Block<'_>> {
        let reaches = self.keys.reaches.iter().map(|it| Region {
            address: it.address.0,
            bytes: it.bytes,
        });
        let mut blocks = Vec::from_iter(reaches.chain(self.regions()));
        blocks.sort_by_key(|it| it.address);
        blocks.dedup_by(|next, kept| {
            let touches = next.address <= kept.end();
            if touches {
                kept.bytes = kept.end().max(next.end()) - kept.address;
            }
            touches
        });
        let memory = &self.keys.memory;
        let below = |address| memory.partition_point(|it| it.address.0 < address);
        let filled = blocks
            .into_iter()
            .map(|it| (it, &memory[below(it.address)..below(it.end())]));
        filled.filter(|(_, memory)| !memory.is_empty()).collect()
    }

    /// Those of all memory and variables, by rising address.
    pub fn all_regions(&self) -> Vec<Region> {
        all_regions(&self.keys)
    }

    /// All that the program and the launches changed.
    pub fn changes(&self) -> impl Iterator<Item = &Changes> {
        let all = self.writes.iter().flatten().chain([&self.after]);
        all.map(|it| &**it)
    }

    /// Makes `bytes` so much of the memory from `address` on, as it was ahead of the launches.
    pub fn read_before(&self, address: u64, length: usize, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.clear();
        bytes.resize(length, 0);
        self.before.apply(address, bytes)
    }

    /// Of all memory and variables.
    pub fn bytes(&self) -> u64 {
        all_regions(&self.keys).iter().map(|it| it.bytes).sum()
    }

    /// All that the recording is made of.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let writes = (self.writes.iter().chain(&self.overwritten))
            .flatten()
            .map(|it| &**it);
        let data = [&*self.before, &*self.after].into_iter().chain(writes);
        let images = self.images.values().map(|(path, _)| &**path);
        data.map(Changes::path).chain(images).chain([&*self.path])
    }
}

impl Recording {
    /// Whether a buffer of this name begins in its memory, whatever the views are.
    pub fn has_buffer(&self, name: &str) -> bool {
        let has = |(index, memory): (usize, &Memory)| {
            memory.buffers.contains_key(name)
                || (name == Memory::name(index) && memory.buffers.values().all(|&at| at > 0))
        };
        self.memory.iter().enumerate().any(has)
    }
}

impl Memory {
    /// What the bytes ahead of the first named buffer are called, in the allocation at this position.
    pub fn name(index: usize) -> String {
        format!("memory{index}")
    }

    pub fn region(&self) -> Region {
        Region {
            address: self.address.0,
            bytes: self.bytes,
        }
    }
}

impl Variable {
    /// Whether this is its symbol or its demangled name.
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || demangle(&self.name).is_some_and(|own| own == name)
    }

    pub fn region(&self) -> Region {
        Region {
            address: self.address.0,
            bytes: self.bytes,
        }
    }
}

fn all_regions(keys: &Recording) -> Vec<Region> {
    let variables = keys.variables.iter().map(Variable::region);
    let mut regions = Vec::from_iter(variables.chain(keys.memory.iter().map(Memory::region)));
    regions.retain(|region| region.bytes > 0);
    regions.sort_by_key(|region| region.address);
    regions
}

/// `regions` must rise.
fn check_covered(changes: &Changes, regions: &[Region]) -> Result<()> {
    for (address, bytes) in changes.stretches() {
        let region = regions[..regions.partition_point(|it| it.address <= address)].last();
        ensure!(
            region.is_some_and(|it| address.saturating_add(bytes) <= it.end()),
            "{} has data at {address:#x}, where no memory is recorded; it or the launch file is damaged",
            changes.path().display()
        );
    }
    Ok(())
}

/// Gives the address of each named buffer.
fn check(keys: &Recording) -> Result<HashMap<String, u64>> {
    let names: usize = keys.memory.iter().map(|it| it.buffers.len()).sum();
    let parts = keys.memory.len() + keys.variables.len() + keys.reaches.len() + names;
    ensure!(
        parts <= MAX_PARTS,
        "it has {parts} allocations, variables and buffers, and the limit is {MAX_PARTS}"
    );
    let mut reached = 0;
    for Region { address, bytes } in all_regions(keys) {
        let what = || format!("the {} at {address:#x}", binary_size(bytes));
        ensure!(
            address.saturating_add(bytes) <= END_OF_ADDRESSES,
            "{} lie beyond the addresses of any device",
            what()
        );
        ensure!(address >= reached, "{} overlap other memory", what());
        reached = address + bytes;
    }
    for reach in &keys.reaches {
        ensure!(
            reach.bytes <= MAX_REACH_BYTES && reach.address.0 < END_OF_ADDRESSES,
            "the reach at {:#x} has {}, and the limit is {} within a device's addresses",
            reach.address.0,
            binary_size(reach.bytes),
            binary_size(MAX_REACH_BYTES)
        );
    }
    let mut addresses = HashMap::new();
    for memory in &keys.memory {
        let Region { address, bytes } = memory.region();
        ensure!(bytes > 0, "the memory at {address:#x} has no bytes");
        for (name, &offset) in &memory.buffers {
            ensure!(
                is_identifier(name),
                "`{name}` is not a name: use letters, digits and _, starting with a letter"
            );
            ensure!(
                offset < bytes,
                "{name} begins at byte {offset} of memory that has {bytes}"
            );
            let earlier = addresses.insert(name.clone(), address + offset);
            ensure!(earlier.is_none(), "two buffers are named `{name}`");
        }
    }
    Ok(addresses)
}
