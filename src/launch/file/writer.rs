//! Writes a recording from plain bytes and addresses, and names the buffers that its arguments point to.

use super::document::FILE_NAME;
use super::format::{
    Code, FORMAT, Launch, LaunchFile, Memory, Reach, Recording, Source, Variable, launch_prefix,
};
use super::value::{Address, Value};
use crate::backends::{Attributes, Region};
use crate::data::{ChangesWriter, SharedBytes, Unit, file_error};
use crate::launch::blob::POINTER_BYTES;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const BEFORE: &str = "before.data";
const AFTER: &str = "after.data";

#[derive(Clone, Debug, Default)]
pub struct RecordedLaunch {
    /// What [`RecordingWriter::add_image`] gave.
    pub image: String,
    /// The symbol, without `.kd`.
    pub kernel: String,
    /// In groups.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub cooperative: bool,
    /// All bytes after the static ones.
    pub dynamic_shared: u32,
    /// As `--stack`.
    pub stack_bytes: Option<u32>,
    pub attributes: Attributes,
    /// The bytes of each parameter but AMD's hidden ones, or all in one where the image does not list them.
    pub params: Vec<Vec<u8>>,
}

/// Fills an empty folder. Its methods may be called in any order. No memory or variable may overlap another.
pub struct RecordingWriter {
    folder: PathBuf,
    recording: Recording,
    images: usize,
    launches: Vec<RecordedLaunch>,
    before: ChangesWriter,
    after: ChangesWriter,
    /// By the position of the launch that follows them: the program's writes, and what they replaced.
    writes: BTreeMap<usize, [ChangesWriter; 2]>,
}

impl RecordingWriter {
    pub fn new(folder: &Path, source: Source) -> Result<Self> {
        Ok(Self {
            folder: folder.into(),
            recording: Recording {
                before: Value::new(BEFORE),
                after: Value::new(AFTER),
                no_result: None,
                not_replayable: Vec::new(),
                source,
                checksums: BTreeMap::new(),
                memory: Vec::new(),
                reaches: Vec::new(),
                variables: Vec::new(),
                code: Vec::new(),
            },
            images: 0,
            launches: Vec::new(),
            before: ChangesWriter::new(create(folder, BEFORE)?, Unit::Block)?,
            after: ChangesWriter::new(create(folder, AFTER)?, Unit::Block)?,
            writes: BTreeMap::new(),
        })
    }

    /// Gives the name of its file. `loaded` is where an AMD code object lay.
    pub fn add_image(
        &mut self,
        bytes: &[u8],
        extension: &str,
        loaded: Option<Region>,
    ) -> Result<String> {
        self.images += 1;
        let file = format!("image{}.{extension}", self.images);
        (create(&self.folder, &file)?.write_all(bytes)).map_err(file_error)?;
        self.recording.code.extend(loaded.map(|region| Code {
            file: file.clone(),
            address: Address(region.address),
            bytes: region.bytes,
        }));
        Ok(file)
    }

    pub fn add_launch(&mut self, launch: RecordedLaunch) {
        self.launches.push(launch);
    }

    /// Lists an allocation. If it `continues` the one that was added last, the two become one.
    pub fn add_memory(&mut self, Region { address, bytes }: Region, host: bool, continues: bool) {
        let memory = &mut self.recording.memory;
        match memory.last_mut() {
            Some(last) if continues && last.region().end() == address => last.bytes += bytes,
            _ => memory.push(Memory {
                address: Address(address),
                bytes,
                host,
                buffers: BTreeMap::new(),
            }),
        }
    }

    /// Says that an argument may be meant for any allocation above it, up to the one that begins at `last`.
    pub fn add_reach(&mut self, pointer: u64, last: u64) {
        let (address, bytes) = (Address(pointer), last - pointer);
        let reaches = &mut self.recording.reaches;
        match reaches.iter_mut().find(|it| it.address == address) {
            Some(known) => known.bytes = known.bytes.max(bytes),
            None => reaches.push(Reach { address, bytes }),
        }
    }

    /// Lists a variable of what [`Self::add_image`] gave.
    pub fn add_variable(&mut self, image: &str, name: &str, region: Region) {
        self.recording.variables.push(Variable {
            file: image.into(),
            name: name.into(),
            address: Address(region.address),
            bytes: region.bytes,
        });
    }

    /// Starts to store some of an allocation or a variable, as the first launch that reaches it found it.
    pub fn add_before(&mut self, address: u64, before: &SharedBytes) -> Result<()> {
        self.before.add(address, None, before)
    }

    /// Starts to store how the last launch left it.
    pub fn add_after(
        &mut self,
        address: u64,
        before: &SharedBytes,
        after: &SharedBytes,
    ) -> Result<()> {
        self.after.add(address, Some(before), after)
    }

    /// What the program did to an allocation or a variable between two launches: `left` is how the earlier one left
    /// it, and `found` how the one at position `launch`, counting from 0, found it.
    pub fn add_writes(
        &mut self,
        launch: usize,
        address: u64,
        left: &SharedBytes,
        found: &SharedBytes,
    ) -> Result<()> {
        if left[..] == found[..] {
            return Ok(());
        }
        let [writes, overwritten] = match self.writes.entry(launch) {
            Entry::Occupied(begun) => begun.into_mut(),
            Entry::Vacant(new) => {
                // Whole blocks would paint over results that the program left alone.
                let begin =
                    |name: String| ChangesWriter::new(create(&self.folder, &name)?, Unit::Word);
                let [writes, overwritten] = names_ahead_of(launch).map(begin);
                new.insert([writes?, overwritten?])
            }
        };
        writes.add(address, Some(left), found)?;
        overwritten.add(address, Some(found), left)?;
        // Otherwise the states of many launches could pile up in memory.
        writes.wait().and(overwritten.wait())
    }

    /// Says that the last launch did not finish in the program.
    pub fn leave_without_result(&mut self, why: String) {
        self.recording.no_result = Some(why);
    }

    /// `why` is a clause such as "the kernel reads a texture".
    pub fn add_not_replayable(&mut self, why: String) {
        self.recording.not_replayable.push(why);
    }

    /// Writes the launch file last, so that a folder without one is known to be unfinished.
    pub fn finish(mut self) -> Result<()> {
        let recording = &mut self.recording;
        recording.memory.sort_by_key(|memory| memory.address.0);
        let launches = (self.launches.iter().enumerate())
            .map(|(position, launch)| {
                let has_writes = self.writes.contains_key(&position);
                let [writes, overwritten] =
                    names_ahead_of(position).map(|name| has_writes.then(|| Value::new(name)));
                Launch {
                    writes,
                    overwritten,
                    ..keys_of(launch, position, recording)
                }
            })
            .collect();
        let between = (self.writes.into_iter())
            .flat_map(|(position, files)| names_ahead_of(position).into_iter().zip(files));
        let ends = [(BEFORE.into(), self.before), (AFTER.into(), self.after)];
        for (name, file) in between.chain(ends) {
            self.recording.checksums.insert(name, file.finish()?);
        }
        let text = toml::to_string_pretty(&LaunchFile {
            format: Value::new(FORMAT),
            launches,
            recording: Some(self.recording),
            ..LaunchFile::default()
        })?;
        (create(&self.folder, FILE_NAME)?.write_all(text.as_bytes())).map_err(file_error)
    }
}

fn names_ahead_of(position: usize) -> [String; 2] {
    ["writes", "overwritten"].map(|stem| format!("{stem}{}.data", position + 1))
}

/// It will hold the user's data, so it is its owner's alone.
fn create(folder: &Path, name: &str) -> Result<File> {
    let path = folder.join(name);
    let file = (File::options().write(true).create_new(true).mode(0o600)).open(&path);
    (file.map_err(file_error)).with_context(|| format!("cannot create {}", path.display()))
}

fn keys_of(launch: &RecordedLaunch, position: usize, recording: &mut Recording) -> Launch {
    let dimensions = |[x, y, z]: [u32; 3]| Value::new(format!("{x},{y},{z}"));
    let prefix = launch_prefix(position);
    let params = (launch.params.iter().enumerate())
        .map(|(index, bytes)| param_text(bytes, &format!("{prefix}arg{index}"), recording));
    Launch {
        file: Some(Value::new(&launch.image)),
        kernel: Some(Value::new(&launch.kernel)),
        grid: Some(dimensions(launch.grid)),
        block: Some(dimensions(launch.block)),
        cluster: launch.cluster.map(dimensions),
        cooperative: launch.cooperative,
        dyn_shared: Some(Value::new(launch.dynamic_shared)),
        stack: launch.stack_bytes.map(Value::new),
        params: Some(params.collect()),
        attributes: launch.attributes,
        ..Launch::default()
    }
}

/// Each word that points into memory, or reaches some, begins a buffer, which is named after the first parameter that has the word.
fn param_text(bytes: &[u8], label: &str, recording: &mut Recording) -> String {
    let mut text = String::new();
    for (index, word) in bytes.chunks(POINTER_BYTES).enumerate() {
        let name = match bytes.len() {
            POINTER_BYTES => label.into(),
            _ => format!("{label}_{}", index * POINTER_BYTES),
        };
        let address = word.try_into().ok().map(u64::from_le_bytes);
        match address.and_then(|address| target_of(address, name, recording)) {
            Some(target) => _ = write!(text, "ptr={target}"),
            None => word.iter().for_each(|byte| _ = write!(text, "{byte:02x}")),
        }
        text.push(' ');
    }
    text.trim_end().into()
}

/// `NAME`, or `NAME-BYTES` for a pointer below the next allocation.
fn target_of(address: u64, new_name: String, recording: &mut Recording) -> Option<String> {
    let memory = &mut recording.memory;
    buffer_at(address, new_name.clone(), memory).or_else(|| {
        let reach = recording
            .reaches
            .iter()
            .find(|it| it.address.0 == address)?;
        let start = memory
            .iter()
            .map(|it| it.address.0)
            .find(|&start| start > address)?;
        let distance = Some(start - address).filter(|&it| it <= reach.bytes)?;
        Some(format!(
            "{}-{distance}",
            buffer_at(start, new_name, memory)?
        ))
    })
}

fn buffer_at(address: u64, new_name: String, memory: &mut [Memory]) -> Option<String> {
    let after = memory.partition_point(|memory| memory.address.0 <= address);
    let memory = memory[..after].last_mut()?;
    let offset = Some(address - memory.address.0).filter(|&offset| offset < memory.bytes)?;
    let known = memory.buffers.iter().find(|(_, at)| **at == offset);
    let name = known.map_or(new_name, |(name, _)| name.clone());
    memory.buffers.insert(name.clone(), offset);
    Some(name)
}
