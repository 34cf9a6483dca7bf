//! A recording in the making: one held launch after another, and then the files.

use super::destination::{Destination, bytes_in};
use super::memory::Memory;
use super::offset::Pointers;
use super::peer::Peer;
use super::protocol::{Launch, Question, Span};
use super::summary::{Recording, TakenLaunch};
use super::{hsa, image};
use crate::image::{Binary, Format, Image, Kernel, ParamKind};
use crate::launch::file::{Attributes, RecordedLaunch, RecordingWriter, Source};
use crate::text::{binary_size, counted};
use anyhow::{Context, Result};
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// One of the program's loaded images.
struct Module {
    /// In the recording.
    file: String,
    image: Image,
    variables: Vec<Span>,
}

pub struct Capture {
    folder: TempDir,
    writer: RecordingWriter,
    /// The process and its context, which all launches share.
    pub place: (u32, u64),
    device: String,
    modules: HashMap<u64, Module>,
    memory: Memory,
    pub launches: Vec<TakenLaunch>,
    not_replayable: Vec<String>,
    suspects: BTreeSet<String>,
    /// Why a launch did not finish, after which no other can follow.
    no_result: Option<String>,
    busy: Duration,
}

impl Capture {
    pub fn new(first: &Launch, destination: &Destination, max_bytes: u64) -> Result<Self> {
        let source = Source {
            device: first.device_name.clone(),
            target: first.target.clone(),
            driver: first.driver.clone(),
        };
        let folder = destination.begin()?;
        Ok(Self {
            writer: destination.explained(|| RecordingWriter::new(folder.path(), source))?,
            folder,
            place: (first.process, first.context),
            device: first.device.clone(),
            modules: HashMap::new(),
            memory: Memory::new(max_bytes),
            launches: Vec::new(),
            not_replayable: Vec::new(),
            suspects: BTreeSet::new(),
            no_result: None,
            busy: Duration::ZERO,
        })
    }

    /// `count` is the most launches that will be taken in all.
    pub fn take(&mut self, launch: &Launch, peer: &Peer, count: u64) -> Result<()> {
        peer.ask::<()>(Question::Settle)?;
        let start = Instant::now();
        if !self.modules.contains_key(&launch.module) {
            let module = self.add_module(launch, peer)?;
            self.modules.insert(launch.module, module);
        }
        let module = &self.modules[&launch.module];
        let kernel = (module.image.kernels.iter()).find(|kernel| kernel.name == launch.symbol);
        let kernel = kernel.context("the kernel's image does not list it")?;
        let mut launch = launch.clone();
        let lacks = hsa::complete(&mut launch, &module.image, kernel, peer)?;
        for why in lacks.into_iter().chain(launch.lacks.clone()) {
            if !self.not_replayable.contains(&why) {
                self.not_replayable.push(why);
            }
        }
        let mut recorded = recorded_launch(&launch, kernel, &module.file)?;
        if let Some(param) = hsa::rebuilt_param(&module.image, kernel) {
            recorded.params[param].clear();
        }
        let pointers = Pointers::of(&launch, kernel, &recorded.params);
        let place = (&mut self.writer, self.launches.len());
        let reached = self.memory.reach(
            peer,
            (&launch.arguments, &pointers, &module.variables),
            place,
        )?;
        self.suspects.extend(launch.suspects.iter().cloned());
        self.suspects
            .extend(loose_pointers(kernel, &recorded.params, &self.memory));
        self.writer.add_launch(recorded);
        self.launches.push(TakenLaunch {
            kernel: kernel.name.clone(),
            demangled: kernel.demangled(),
            shape: launch.geometry.into(),
        });
        self.busy += start.elapsed();

        // The inputs of a kernel that faults or hangs are just what a bug report needs.
        if let Err(error) = peer.ask::<()>(Question::Run) {
            self.no_result = Some(error.to_string());
            return Ok(());
        }
        let start = Instant::now();
        let is_last = self.launches.len() as u64 == count;
        (self.memory).read_again(peer, &reached, is_last.then_some(&mut self.writer))?;
        self.busy += start.elapsed();
        Ok(())
    }

    pub fn is_cut_short(&self) -> bool {
        self.no_result.is_some()
    }

    /// The file is kept as the program loaded it, so that its PTX and its other targets stay.
    fn add_module(&mut self, launch: &Launch, peer: &Peer) -> Result<Module> {
        let bytes: Vec<u8> = peer.ask(Question::Image)?;
        let binary = Binary::from_bytes(Path::new("the program's image"), bytes.clone());
        let image = image::in_use(&binary, launch)?;
        let extension = if binary.format == Some(Format::Image) {
            image.kind.extension()
        } else {
            "fatbin"
        };
        let loaded = launch.dispatch.map(|dispatch| dispatch.code.into());
        let file = self.writer.add_image(&bytes, extension, loaded)?;

        let (found, mut variables) = (image::variables(&image, launch, peer)?, Vec::new());
        for (name, span) in found.into_iter().filter(|(_, span)| span.bytes > 0) {
            match self.memory.add_variable(&file, &name, span) {
                true => variables.push(span),
                false => (self.not_replayable).push(format!(
                    "an earlier launch from another image points to the variable {name}"
                )),
            }
        }
        Ok(Module {
            file,
            image,
            variables,
        })
    }

    /// The folder is still hidden.
    pub fn write(mut self, destination: &Destination) -> Result<(Recording, TempDir)> {
        let start = Instant::now();
        let (memory_bytes, left_out) = (self.memory.bytes, &self.memory.left_out);
        if !left_out.is_empty() {
            self.suspects.insert(format!(
                "words in memory point to {} of {} in all, left out to stay within --max-size",
                counted(left_out.len(), "more allocation"),
                binary_size(left_out.iter().map(|span| span.bytes).sum())
            ));
        }
        for why in &self.not_replayable {
            self.writer.add_not_replayable(why.clone());
        }
        if let Some(why) = &self.no_result {
            self.writer.leave_without_result(why.clone());
            (self.not_replayable).push(format!("the recording has no result: {why}"));
        }
        destination.explained(|| {
            self.memory.write(&mut self.writer)?;
            self.writer.finish()
        })?;
        let recording = Recording {
            path: destination.name.clone(),
            folder: destination.folder.clone(),
            device: self.device,
            launches: self.launches,
            memory_bytes,
            stored_bytes: bytes_in(self.folder.path())?,
            seconds: (self.busy + start.elapsed()).as_secs_f64(),
            not_replayable: self.not_replayable,
            has_result: self.no_result.is_none(),
            suspects: Vec::from_iter(self.suspects),
        };
        Ok((recording, self.folder))
    }
}

fn recorded_launch(launch: &Launch, kernel: &Kernel, image: &str) -> Result<RecordedLaunch> {
    let in_image = Vec::from_iter(kernel.params.iter().map(|param| [param.offset, param.size]));
    let places = launch.parameters.as_ref().unwrap_or(&in_image);
    let params = places.iter().map(|&[offset, size]| {
        let bytes = launch
            .arguments
            .get(offset as usize..(offset + size) as usize);
        bytes
            .map(Vec::from)
            .context("the launch has fewer bytes of arguments than its kernel")
    });
    Ok(RecordedLaunch {
        image: image.into(),
        kernel: kernel.name.clone(),
        grid: launch.geometry.grid,
        block: launch.geometry.block,
        cluster: launch.geometry.cluster,
        cooperative: launch.is_cooperative,
        dynamic_shared: launch.geometry.dynamic_shared,
        stack_bytes: launch.stack.and_then(|bytes| bytes.try_into().ok()),
        attributes: Attributes {
            max_dyn_shared: launch.max_dynamic_shared,
            carve_out: launch.carveout,
            cluster_policy: launch.cluster_policy,
            heap: launch.heap,
            threads: hsa::partial_grid(launch),
        },
        params: params.collect::<Result<_>>()?,
    })
}

/// Says which parameters are declared as pointers and lead to nothing that is recorded.
fn loose_pointers(kernel: &Kernel, values: &[Vec<u8>], memory: &Memory) -> Vec<String> {
    let is_loose =
        |address: u64| address != 0 && !memory.holds(address) && !memory.holds(address - 1);
    let params = kernel.params.iter().zip(values).enumerate();
    let loose = params.filter(|(_, (param, value))| {
        param.kind == ParamKind::Pointer
            && value[..]
                .try_into()
                .map(u64::from_le_bytes)
                .is_ok_and(is_loose)
    });
    Vec::from_iter(loose.map(|(index, _)| {
        format!("parameter {index} points into no allocation of the driver's: to the host's own memory, or below its array \
             by more than `record` follows")
    }))
}
