//! Finds an instruction's functions and lines in an ELF file's symbols and DWARF debug information.

use super::SourceMap;
use super::blame::{Frame, blame};
use super::text::{SourceFile, SourceTexts};
use crate::finding::Location;
use crate::image::demangle;
use gimli::{EndianSlice, LittleEndian};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Unit<'a, 'data> = gimli::UnitRef<'a, Slice<'data>>;

/// How far back, in bytes, an instruction with no line looks for one.
const NEAR_BYTES: u64 = 1024;
/// `addr2line` recurses for each level of inlined calls, so deeper entries could overflow the stack.
const MAX_DEPTH: isize = 512;

/// One loaded file. Nothing of it is read until an address is asked for.
pub struct ElfSources<'a> {
    file: &'a [u8],
    path: Option<&'a Path>,
    /// The guest addresses that it occupies. The first stands for the file's address 0.
    addresses: Range<u64>,
    index: Mutex<Option<Index<'a>>>,
}

impl<'a> ElfSources<'a> {
    /// `path` is where the user's file lies, if it is known.
    pub fn new(file: &'a [u8], addresses: Range<u64>, path: Option<&'a Path>) -> Self {
        Self {
            file,
            path,
            addresses,
            index: Mutex::new(None),
        }
    }
}

impl SourceMap for ElfSources<'_> {
    fn locate(&self, pc: u64) -> Option<Location> {
        let pc = (self.addresses.contains(&pc)).then(|| pc - self.addresses.start)?;
        let mut index = self.index.lock().unwrap_or_else(PoisonError::into_inner);
        if index.is_none() {
            *index = Index::new(self.file, self.path);
        }
        Some(index.as_mut()?.locate(pc))
    }
}

struct Function<'a> {
    addresses: Range<u64>,
    name: &'a str,
    is_kernel: bool,
}

struct Index<'a> {
    /// `None` if the debug information is damaged.
    context: Option<addr2line::Context<Slice<'a>>>,
    /// By rising address.
    functions: Vec<Function<'a>>,
    is_openmp: bool,
    /// By the path that `context` gives.
    files: HashMap<String, Arc<SourceFile>>,
    texts: SourceTexts,
}

impl<'a> Index<'a> {
    fn new(file: &'a [u8], path: Option<&Path>) -> Option<Self> {
        let elf = ElfFile64::<object::LittleEndian>::parse(file).ok()?;
        let load = |id: gimli::SectionId| {
            let data = elf.section_by_name(id.name()).and_then(|it| it.data().ok());
            gimli::Result::Ok(Slice::new(data.unwrap_or_default(), LittleEndian))
        };
        let dwarf = gimli::Dwarf::load(load)
            .ok()
            .filter(|dwarf| is_shallow(dwarf) == Ok(true));
        let context = dwarf.and_then(|dwarf| addr2line::Context::from_dwarf(dwarf).ok());
        let symbols = || elf.symbols().chain(elf.dynamic_symbols());
        let names = symbols().filter_map(|symbol| symbol.name().ok());
        let kernels: HashSet<_> = names.filter_map(|name| name.strip_suffix(".kd")).collect();
        let code = symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
        let mut functions = Vec::from_iter(code.filter_map(|symbol| {
            let (start, name) = (symbol.address(), symbol.name().ok()?);
            Some(Function {
                addresses: start..start.saturating_add(symbol.size()),
                is_kernel: kernels.contains(name),
                name,
            })
        }));
        functions.sort_by_key(|function| (function.addresses.start, function.addresses.end));
        Some(Self {
            context,
            functions,
            is_openmp: kernels.iter().any(|it| it.starts_with("__omp_offloading_")),
            files: HashMap::new(),
            texts: SourceTexts::new(path),
        })
    }

    fn locate(&mut self, pc: u64) -> Location {
        let frames = self.frames(pc).unwrap_or_default();
        let mut location = blame(&frames, self.is_openmp, &mut self.texts);
        location.pc = pc;
        let after = (self.functions).partition_point(|it| it.addresses.start <= pc);
        let function = self.functions[..after].last();
        let function = function.filter(|function| function.addresses.contains(&pc));
        let start = function.map_or(0, |function| function.addresses.start);
        if location.source.is_none() && location.function.is_none() {
            let callee = function.filter(|function| !function.is_kernel);
            location.function = callee.map(|function| readable(function.name));
        }
        if frames.first().is_some_and(|own| own.line.is_none()) && location.source.is_none() {
            let mut earlier = (start.max(pc.saturating_sub(NEAR_BYTES))..pc)
                .rev()
                .step_by(4);
            location.near = earlier.find_map(|pc| {
                let frames = self.frames(pc)?;
                frames.iter().find(|frame| !frame.is_library())?.place()
            });
        }
        location
    }

    /// The innermost first.
    fn frames(&mut self, pc: u64) -> Option<Vec<Frame>> {
        let context = self.context.as_ref()?;
        let unit = context.find_dwarf_and_unit(pc).skip_all_loads()?;
        let mut found = context.find_frames(pc).skip_all_loads().ok()?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next().ok()? {
            let place = frame.location.as_ref();
            let file = place.and_then(|place| place.file).map(|path| {
                let known = self.files.entry(path.to_owned());
                known
                    .or_insert_with(|| source_file(unit, path).into())
                    .clone()
            });
            let name = frame.function.as_ref().and_then(|it| it.raw_name().ok());
            frames.push(Frame {
                function: name.map(|name| readable(&name)),
                file,
                line: place.and_then(|place| place.line),
                column: place.and_then(|place| place.column),
            });
        }
        Some(frames)
    }
}

fn is_shallow(dwarf: &gimli::Dwarf<Slice>) -> gimli::Result<bool> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let abbreviations = dwarf.abbreviations(&header)?;
        let mut entries = header.entries_raw(&abbreviations, None)?;
        while !entries.is_empty() {
            if entries.next_depth() > MAX_DEPTH {
                return Ok(false);
            }
            if let Some(entry) = entries.read_abbreviation()? {
                entries.skip_attributes(entry.attributes())?;
            }
        }
    }
    Ok(true)
}

/// Demangled, and without the namespace that nvcc makes up for what is private to a file.
pub fn readable(symbol: &str) -> String {
    let Some(name) = demangle(symbol) else {
        return symbol.to_owned();
    };
    let is_made_up = |word: &str| word.starts_with("_INTERNAL_");
    let is_between_words = |it: char| !(it.is_alphanumeric() || it == '_');
    let parts = name.split_inclusive("::").map(|part| {
        let last = (part.strip_suffix("::")).and_then(|it| it.rsplit(is_between_words).next());
        let dropped = last
            .filter(|it| is_made_up(it))
            .map_or(0, |it| it.len() + 2);
        &part[..part.len() - dropped]
    });
    parts.collect()
}

/// The unit's file that has this whole path.
fn source_file(unit: Unit, path: &str) -> SourceFile {
    let text = |value| Some(unit.attr_string(value).ok()?.to_string_lossy().into_owned());
    let folder = PathBuf::from(&*unit.comp_dir.unwrap_or_default().to_string_lossy());
    let header = unit.line_program.as_ref().map(|program| program.header());
    let found = header.and_then(|header| {
        header.file_names().iter().find_map(|file| {
            // Directory 0 is the one that the compiler ran in.
            let directory = file
                .directory(header)
                .filter(|_| file.directory_index() != 0);
            let directory = PathBuf::from(directory.and_then(text).unwrap_or_default());
            let name = directory.join(text(file.path_name())?);
            (folder.join(&name) == Path::new(path)).then(|| SourceFile {
                name: name.display().to_string(),
                folder: folder.clone(),
                md5: Some(*file.md5()).filter(|md5| header.file_has_md5() && *md5 != [0; 16]),
                embedded: file
                    .source()
                    .and_then(text)
                    .filter(|it| !it.trim().is_empty()),
            })
        })
    });
    found.unwrap_or_else(|| SourceFile {
        name: path.to_owned(),
        ..SourceFile::default()
    })
}
