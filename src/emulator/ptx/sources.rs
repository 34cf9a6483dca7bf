//! From an address to its line of the PTX, and by `.loc` and `.file` to its line of the source.

use super::launch::Launch;
use super::program::Function;
use crate::emulator::sources::{Frame, SourceFile, SourceMap, SourceTexts, blame, readable};
use crate::finding::Location;
use crate::image::ptx::tokens::{Tokens, integer};
use memchr::memmem;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

const MAX_INLINING: usize = 64;

/// A file's number, a line and a column.
type Position = [u32; 3];

/// One `.loc`.
struct Mark {
    /// Where it stands in the text.
    offset: usize,
    position: Position,
    /// For inlined code: the label of its function's name, and the earlier mark of the call if there is one.
    function: Option<String>,
    caller: Option<Result<usize, Position>>,
}

/// Nothing is read until an address is asked for.
pub struct PtxSources<'a> {
    launch: &'a Launch<'a>,
    index: Mutex<Option<Index>>,
}

struct Index {
    line_ends: Vec<usize>,
    files: HashMap<u32, Arc<SourceFile>>,
    /// By the function's index in the module.
    marks: HashMap<u32, Vec<Mark>>,
    /// By label.
    names: HashMap<String, Option<String>>,
    texts: SourceTexts,
}

impl<'a> PtxSources<'a> {
    pub fn new(launch: &'a Launch<'a>) -> Self {
        let index = Mutex::new(None);
        Self { launch, index }
    }
}

impl SourceMap for PtxSources<'_> {
    fn locate(&self, pc: u64) -> Option<Location> {
        let (function, instruction) = self.launch.kernel.at(pc)?;
        let mut index = self.index.lock().unwrap_or_else(PoisonError::into_inner);
        let index = index.get_or_insert_with(|| Index::new(self.launch));
        let offset = function.code[instruction].span.start as usize;
        let name =
            |function: &Function| &*self.launch.module.functions[function.declared as usize].name;
        let is_openmp = name(&self.launch.kernel.functions[0]).starts_with("__omp_offloading_");
        let own_name = readable(name(function));
        let frames = index.frames(self.launch, (function, &own_name), offset);
        let mut location = blame(&frames, is_openmp, &mut index.texts);
        if location.source.is_none() && location.function.is_none() && function.start > 0 {
            location.function = Some(own_name);
        }
        location.pc = offset as u64;
        location.ptx_line = Some(index.line_ends.partition_point(|&end| end < offset) as u64 + 1);
        Some(location)
    }
}

impl Index {
    fn new(launch: &Launch) -> Self {
        let text = &launch.module.text;
        let files = launch
            .module
            .files
            .iter()
            .filter_map(|line| file(&text[line.clone()]));
        Self {
            line_ends: memchr::memchr_iter(b'\n', text).collect(),
            files: files.collect(),
            marks: HashMap::new(),
            names: HashMap::new(),
            texts: SourceTexts::new(launch.path),
        }
    }

    /// The innermost first.
    fn frames(
        &mut self,
        launch: &Launch,
        (function, name): (&Function, &str),
        offset: usize,
    ) -> Vec<Frame> {
        let (text, declared) = (&launch.module.text, function.declared);
        let body = launch.module.functions[declared as usize]
            .body
            .clone()
            .unwrap_or_default();
        let marks = self
            .marks
            .entry(declared)
            .or_insert_with(|| marks(&text[..body.end], body.start));
        let frame = |[file, line, column]: Position, function: Option<String>| Frame {
            function,
            file: self.files.get(&file).cloned(),
            line: Some(line).filter(|&line| line > 0),
            column: Some(column).filter(|&column| column > 0),
        };
        // The start of a function, where its frame is made, belongs to its first line.
        let after = marks.partition_point(|mark| mark.offset < offset);
        let last = (!marks.is_empty()).then(|| after.saturating_sub(1));
        let (mut next, mut frames) = (last.map(Ok), Vec::new());
        while let Some(found) = next.take().filter(|_| frames.len() < MAX_INLINING) {
            frames.push(match found.map(|index| &marks[index]) {
                Ok(mark) => {
                    next = mark.caller;
                    let inlined = mark.function.as_ref().map(|label| {
                        let known = self.names.entry(label.clone());
                        known.or_insert_with(|| string_at(text, label)).clone()
                    });
                    frame(
                        mark.position,
                        inlined.unwrap_or_else(|| Some(name.to_owned())),
                    )
                }
                Err(position) => frame(position, Some(name.to_owned())),
            });
        }
        frames
    }
}

fn number(tokens: &mut Tokens) -> Option<u32> {
    integer(tokens.next()?)?.try_into().ok()
}

fn position(tokens: &mut Tokens) -> Option<Position> {
    Some([number(tokens)?, number(tokens)?, number(tokens)?])
}

/// From `1 "name"` or `1 "folder" "name"`.
fn file(line: &[u8]) -> Option<(u32, Arc<SourceFile>)> {
    let mut tokens = Tokens::new(line);
    let number = number(&mut tokens)?;
    let mut strings =
        Vec::from_iter(tokens.map_while(|it| it.strip_prefix('"')?.strip_suffix('"')));
    let file = SourceFile {
        name: strings.pop()?.replace("\\\\", "\\"),
        folder: strings.pop().unwrap_or_default().into(),
        ..SourceFile::default()
    };
    Some((number, file.into()))
}

/// Those from `start` on.
fn marks(text: &[u8], start: usize) -> Vec<Mark> {
    let (mut marks, mut latest) = (Vec::new(), HashMap::new());
    for offset in memmem::find_iter(&text[start..], ".loc").map(|offset| start + offset) {
        let mut tokens = Tokens::new(Tokens::new(&text[offset..]).line());
        let Some(own) = tokens
            .accept(".loc")
            .then(|| position(&mut tokens))
            .flatten()
        else {
            continue;
        };
        let function = tokens
            .find(|token| *token == "function_name")
            .and_then(|_| tokens.next());
        let call = tokens
            .find(|token| *token == "inlined_at")
            .and_then(|_| position(&mut tokens));
        marks.push(Mark {
            offset,
            position: own,
            function: function.map(str::to_owned),
            caller: call.map(|call| latest.get(&call).copied().ok_or(call)),
        });
        latest.insert(own, marks.len() - 1);
    }
    marks
}

/// The name that a section spells out in bytes after a label.
fn string_at(text: &[u8], label: &str) -> Option<String> {
    let start = memmem::rfind(text, format!("{label}:").as_bytes())? + label.len() + 1;
    let numbers = Tokens::new(&text[start..]).filter(|token| !matches!(*token, ".b8" | ","));
    let bytes =
        numbers.map_while(|number| u8::try_from(integer(number)?).ok().filter(|&it| it != 0));
    let name = String::from_utf8(bytes.collect()).ok()?;
    (!name.is_empty()).then(|| readable(&name))
}
