//! Makes buffers of a recording's memory and variables.
//!
//! An allocation may hold many of the program's arrays, and nothing says where one ends. So it is cut wherever a
//! named buffer begins, and wherever `--view` says that one ends.

use super::buffer::{Buffer, RecordedBuffer, position};
use super::kernel::{KernelFile, Selected};
use super::syntax::{Arrays, Parser, shape_and_type};
use super::typecheck;
use crate::arch::Vendor;
use crate::backends::Region;
use crate::backends::amd::statics::{Layout, named_range};
use crate::data::{Array, ElementType, shape_text};
use crate::fail;
use crate::image::{Image, demangle};
use crate::launch::blob::RuntimeBuffers;
use crate::launch::file::{Memory, Recorded, Variable};
use crate::launch::openmp;
use crate::launch::request::Request;
use crate::text::{counted, on_one_line, some_of};
use anyhow::{Context, Result, bail, ensure};
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

/// What a buffer's bytes are taken for. With no shape it reaches as far as it can.
#[derive(Clone)]
struct View {
    element: ElementType,
    shape: Vec<u64>,
}

impl View {
    fn flat(element: ElementType) -> Self {
        let shape = Vec::new();
        Self { element, shape }
    }
}

/// Cuts buffers from one recording.
struct Cutter<'a> {
    recorded: &'a Recorded,
    arrays: &'a mut Arrays,
    /// Those of `--view` that are still to be applied.
    views: HashMap<&'a str, View>,
    /// The contents from `--buffer` that are still to be applied. Each is a view too.
    inputs: HashMap<String, Arc<Array>>,
    /// By address: the types that the kernels' parameters point to.
    declared: HashMap<u64, ElementType>,
    /// For the buffers that have no type otherwise.
    default: Option<ElementType>,
    /// The names of `--poison`.
    poisons: &'a [String],
    buffers: Vec<Buffer>,
    names: HashSet<String>,
}

/// The recording's buffers: those of its memory by rising address, and then its variables. `kernels` has each
/// launch's. `main` is the other side's buffers, whose cuts and types hold here too.
pub fn buffers(
    request: &Request,
    kernels: &[&Selected],
    main: Option<&[Buffer]>,
    arrays: &mut Arrays,
) -> Result<Vec<Buffer>> {
    let Some(recorded) = request.recorded.as_deref() else {
        ensure!(
            request.views.is_empty() && request.poisons.is_empty(),
            "--view and --poison are for the buffers of a recording, and this is none"
        );
        return Ok(Vec::new());
    };
    let mut cutter = Cutter {
        declared: declared_types(request, kernels, recorded),
        poisons: &request.poisons,
        ..Cutter::new(recorded, arrays)
    };
    request
        .views
        .iter()
        .try_for_each(|it| cutter.take_view(it))?;
    match main {
        Some(main) => {
            let is_memory = |it: &&Buffer| it.recorded.is_some() && it.symbol.is_none();
            (cutter.buffers).extend(main.iter().filter(is_memory).map(Buffer::as_input));
            cutter.names = cutter.buffers.iter().map(|it| it.name.clone()).collect();
        }
        None => {
            cutter.take_inputs(request)?;
            cutter.cut_all()?
        }
    }
    let (mut originals, mut listed, mut namesakes) =
        (HashMap::new(), HashMap::new(), HashMap::new());
    for (step, variable) in variables(request, kernels) {
        let (launch, image) = (&request.launches[step], &kernels[step].image);
        let is_replaced = !recorded.has_image(&launch.file);
        // The runtime is told the size of dynamic shared memory there.
        let is_stale = openmp::is_device_environment(&variable.name) && !launch.as_recorded.shared;
        // HIP's runtime cannot reach AMD's `static` variables, and need not where they are as the image has them.
        let listed = listed
            .entry(step)
            .or_insert_with(|| listed_variables(image));
        let is_static = (listed.as_ref()).is_some_and(|all| !all.contains(&*variable.name));
        // The file's image for another target is another build too.
        let is_resized =
            (image.variable(&variable.name)).is_some_and(|it| it.size != variable.bytes);
        let may_stay = is_replaced || is_resized || is_static;
        let is_set = !is_stale && is_the_programs(recorded, variable, may_stay, &mut originals)?;
        if let Some((other, is_other_set)) =
            namesakes.insert((step, &variable.name), (variable, is_set))
            && other.file != variable.file
            && (is_set || is_other_set)
        {
            refuse_merging(recorded, [other, variable], &launch.file)?;
        }
        if is_set {
            cutter.add_variable(variable, step, (image, &launch.file))?;
        }
    }
    if let Some(name) = cutter.views.keys().min().filter(|_| main.is_none()) {
        let names: Vec<_> = cutter.buffers.iter().map(|it| &it.name).collect();
        bail!(
            "--view: the recording has no buffer named `{name}`, or another view covers it; its buffers are {}",
            some_of(&names, ", ")
        );
    }
    if let Some(name) = cutter.inputs.keys().min() {
        bail!(
            "--buffer: `{name}` lies within the shape that is given to the buffer ahead of it; shorten that"
        );
    }
    for name in request.poisons.iter().filter(|_| main.is_none()) {
        position(&cutter.buffers, name).context("--poison")?;
    }
    Ok(cutter.buffers)
}

/// The buffers of a recording's memory where nothing gives them a type.
pub fn plain_buffers(recorded: &Recorded) -> Result<Vec<Buffer>> {
    let mut arrays = Arrays::default();
    let mut cutter = Cutter::new(recorded, &mut arrays);
    cutter.cut_all().map(|()| cutter.buffers)
}

/// The recorded variables that the launches' images have, each with the position of a launch from its image.
pub fn variables<'a>(request: &'a Request, kernels: &[&Selected]) -> Vec<(usize, &'a Variable)> {
    let Some(recorded) = request.recorded.as_deref() else {
        return Vec::new();
    };
    let mut files = HashSet::new();
    let firsts = (request.launches.iter().zip(kernels).enumerate())
        .filter(|(_, (launch, _))| files.insert(&launch.file))
        .map(|(step, (launch, selected))| {
            let names: HashSet<_> = selected.image.variables().map(|it| it.name).collect();
            (step, &*launch.file, names)
        });
    let firsts: Vec<_> = firsts.collect();
    let mut counts = HashMap::<_, usize>::new();
    for variable in &recorded.keys.variables {
        *counts.entry(&variable.name).or_default() += 1;
    }
    let place = |variable: &'a Variable| {
        let (own, _) = recorded.image_of(variable)?;
        let suits = |(_, file, names): &&(_, &Path, HashSet<&str>)| {
            match names.contains(&*variable.name) {
                true => *file == own || !recorded.has_image(file),
                // Bytes without a symbol mean nothing in another build.
                false => *file == own && named_range(&variable.name).is_some(),
            }
        };
        // Another build takes one of several namesakes only from an image that no launch has any more.
        let is_foreign = |it: &&(_, &Path, _)| counts[&variable.name] > 1 && it.1 != own;
        Some((
            firsts.iter().filter(suits).min_by_key(is_foreign)?.0,
            variable,
        ))
    };
    let variables = recorded.keys.variables.iter();
    variables
        .filter(|it| it.bytes > 0)
        .filter_map(place)
        .collect()
}

/// One build can stand in for several images, and then has one variable where each of them had its own.
fn refuse_merging(
    recorded: &Recorded,
    pair @ [one, other]: [&Variable; 2],
    build: &Path,
) -> Result<()> {
    /// Larger ones are taken to differ, since their sizes are not checked yet.
    const MOST_BYTES: u64 = 16 << 20;
    let mut contents = [Vec::new(), Vec::new()];
    let mut may_differ = false;
    for (variable, start) in pair.iter().zip(&mut contents) {
        let Region { address, bytes } = variable.region();
        may_differ |=
            bytes > MOST_BYTES || recorded.changes().any(|it| it.may_touch(address, bytes));
        recorded.read_before(address, bytes.min(MOST_BYTES) as usize, start)?;
    }
    if may_differ || contents[0] != contents[1] {
        fail!(
            Refused,
            "{} and {} each have a variable {} with a value of its own, and {} would have one for both; record a \
             launch of only one of them, or give each launch its own build with `file` in a copy of the launch file",
            on_one_line(&one.file),
            on_one_line(&other.file),
            on_one_line(&one.name),
            build.display()
        );
    }
    Ok(())
}

/// The variables that AMD's runtimes know by name. `None` for another vendor's image.
fn listed_variables(image: &Image) -> Option<HashSet<&str>> {
    let is_amd = image.target.vendor() == Vendor::Amd;
    let layout = is_amd.then(|| Layout::of(&image.bytes).ok())??;
    Some(layout.listed().collect())
}

/// False for a variable whose value is its build's own business: a table of functions, or with `may_stay`
/// whatever neither the program nor the launches changed.
fn is_the_programs<'a>(
    recorded: &'a Recorded,
    variable: &Variable,
    may_stay: bool,
    originals: &mut HashMap<&'a Path, Selected>,
) -> Result<bool> {
    const VTABLE: &str = "_ZTV";
    let Region { address, bytes } = variable.region();
    if recorded.after.may_touch(address, bytes) {
        return Ok(true);
    }
    let Some((path, kernel)) = recorded.image_of(variable).filter(|_| may_stay) else {
        return Ok(!variable.name.starts_with(VTABLE));
    };
    if !originals.contains_key(path) {
        originals.insert(
            path,
            KernelFile::open(path, kernel)?.likeliest(None, recorded.target().as_ref())?,
        );
    }
    let Some(original) = originals[path].image.variable(&variable.name) else {
        return Ok(true);
    };
    // Past its initialiser a variable starts as zeros.
    let mut start = vec![0; original.initial.len().min(bytes as usize)];
    recorded.before.apply(address, &mut start)?;
    let is_whole = start.len() as u64 == bytes;
    Ok(start != *original.initial || (!is_whole && recorded.before.may_touch(address, bytes)))
}

fn declared_types(
    request: &Request,
    kernels: &[&Selected],
    recorded: &Recorded,
) -> HashMap<u64, ElementType> {
    let mut types = HashMap::new();
    for (launch, selected) in request.launches.iter().zip(kernels) {
        let kernel = selected.kernel();
        let given = match &launch.params {
            Some(params) => params.iter().zip(&kernel.params[..]),
            None => launch.arguments.iter().zip(kernel.user_params()),
        };
        for (text, param) in given {
            let address = (text.strip_prefix("ptr=")).and_then(|name| recorded.address_of(name));
            if let Some((address, element)) = address.zip(typecheck::elements_of(param)) {
                types.entry(address).or_insert(element);
            }
        }
    }
    types
}

impl<'a> Cutter<'a> {
    fn new(recorded: &'a Recorded, arrays: &'a mut Arrays) -> Self {
        Self {
            recorded,
            arrays,
            views: HashMap::new(),
            inputs: HashMap::new(),
            declared: HashMap::new(),
            default: None,
            poisons: &[],
            buffers: Vec::new(),
            names: HashSet::new(),
        }
    }

    fn take_view(&mut self, text: &'a str) -> Result<()> {
        let (name, form) = text.split_once('=').unwrap_or(("", text));
        let (shape, element) = shape_and_type(form).ok().with_context(|| {
            format!("--view {text}: write it as NAME=TYPE, such as arg2=bf16 or arg2=64x64xf32")
        })?;
        if name.is_empty() {
            ensure!(
                shape.is_empty(),
                "--view {text}: a shape needs a buffer's name, as in arg2={form}"
            );
            self.default = Some(element);
        } else {
            let earlier = self.views.insert(name, View { element, shape });
            ensure!(
                earlier.is_none(),
                "--view names {name} twice; give one type"
            );
        }
        Ok(())
    }

    fn take_inputs(&mut self, request: &Request) -> Result<()> {
        let mut parser = Parser {
            arrays: self.arrays,
            runtime_buffers: &mut RuntimeBuffers::default(),
            seed: request.seed,
        };
        let texts = (request.buffers.iter()).filter(|it| request.replaced_by(it).is_some());
        // The streams of other buffers count up from 0.
        for (text, stream) in texts.zip((0..u64::MAX).rev()) {
            let parsed = parser.named_buffer(text, stream);
            let (name, array) = parsed.with_context(|| format!("--buffer {text}"))?;
            ensure!(
                !self.inputs.contains_key(&name)
                    && !self.views.contains_key(&*name)
                    && !self.poisons.contains(&name),
                "--buffer gives {name} its type and contents, and so does another --buffer, --view or --poison; give one"
            );
            self.inputs.insert(name, array);
        }
        Ok(())
    }

    fn cut_all(&mut self) -> Result<()> {
        let mut all = self.recorded.keys.memory.iter().enumerate();
        all.try_for_each(|(index, memory)| self.cut(memory, Memory::name(index)))
    }

    /// `unnamed` is for the bytes ahead of the first named buffer.
    fn cut(&mut self, memory: &Memory, unnamed: String) -> Result<()> {
        let mut starts: Vec<_> = (memory.buffers.iter().map(|(name, at)| (*at, name))).collect();
        starts.sort();
        let (mut at, mut gap_name) = (0, unnamed);
        while at < memory.bytes {
            let name = match starts.get(starts.partition_point(|(start, _)| *start < at)) {
                Some(&(start, name)) if start == at => name.clone(),
                _ => gap_name,
            };
            let next = starts.get(starts.partition_point(|(start, _)| *start <= at));
            let region = Region {
                address: memory.address.0 + at,
                bytes: next.map_or(memory.bytes, |(start, _)| *start) - at,
            };
            gap_name = format!("{name}_rest");
            at += self.add(name, region, memory.bytes - at)?.array.bytes();
        }
        Ok(())
    }

    /// Adds a buffer that fills `region` as far as its type allows, or has a shape of at most `room` bytes.
    fn add(&mut self, name: String, region: Region, room: u64) -> Result<&mut Buffer> {
        let implied = self.declared.get(&region.address).copied().or(self.default);
        let implied = implied.filter(|element| element.size() as u64 <= region.bytes);
        let view = self.views.remove(&*name).or(implied.map(View::flat));
        let is_raw = view.is_none();
        let View { element, mut shape } = view.unwrap_or(View::flat(ElementType::U8));
        if shape.is_empty() {
            shape.push((region.bytes / element.size() as u64).max(1));
        }
        let (recorded, address) = (self.recorded, region.address);
        let described = shape_text(&shape, element);
        let is_poisoned = self.poisons.contains(&name);
        let key = format!(
            "{} {address} {described} {is_poisoned}",
            recorded.path.display()
        );
        let make = || match is_poisoned {
            true => Array::poisoned(element, shape),
            false => Array::recorded(element, shape, vec![recorded.before.clone()], address),
        };
        let input = self.inputs.remove(&name);
        let is_replaced = input.is_some();
        let array = input.map_or_else(|| self.arrays.get(key, make), Ok)?;
        ensure!(
            array.bytes() <= room,
            "{} {name}: {} has {} bytes, and the recorded memory ends {} after its start",
            if is_replaced { "--buffer" } else { "--view" },
            shape_text(&array.shape, array.element),
            array.bytes(),
            counted(room, "byte")
        );
        ensure!(
            self.names.insert(name.clone()),
            "two buffers are named `{name}`; rename one in {}",
            recorded.path.display()
        );
        Ok(self.buffers.push_mut(Buffer {
            recorded: Some(RecordedBuffer {
                address,
                is_raw: is_raw && !is_replaced,
                is_replaced,
                reference: None,
                unspoilt: None,
            }),
            ..Buffer::new(name, array)
        }))
    }

    fn add_variable(
        &mut self,
        variable: &Variable,
        step: usize,
        (image, file): (&Image, &Path),
    ) -> Result<()> {
        let mut name = demangle(&variable.name).unwrap_or_else(|| variable.name.clone());
        let size = match named_range(&variable.name) {
            Some(range) => range.end - range.start,
            None => image.variable(&variable.name).map_or(0, |it| it.size),
        };
        if size != variable.bytes {
            fail!(
                Refused,
                "the variable {name} was recorded with {}, and has {size} in {}; give it the same size, or \
                 another name",
                counted(variable.bytes, "byte"),
                file.display()
            );
        }
        if self.names.contains(&name) {
            name = format!("{}:{}", variable.file, variable.name);
        }
        // A default type is meant for arrays, and might leave some of a variable out.
        let default = self.default.take();
        let buffer = self.add(name, variable.region(), size)?;
        (buffer.symbol, buffer.step) = (Some(variable.name.clone()), step);
        ensure!(
            buffer.array.bytes() == size,
            "--view {}: the variable has {}, which that does not fill",
            buffer.name,
            counted(size, "byte")
        );
        self.default = default;
        Ok(())
    }
}
