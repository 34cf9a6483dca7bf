//! Where a code object's variables lie, including those that the runtime does not list: `static`
//! ones, and ones with no symbol at all.
//!
//! A loader keeps the file's layout, since code reaches data relative to itself. So the addresses
//! here are the file's, and one symbol's address on the device gives all the others.

use crate::backends::Region;
use crate::fail;
use anyhow::Result;
use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader};
use object::{Object, ObjectSection, ObjectSymbol};
use std::collections::HashMap;
use std::mem::take;
use std::ops::Range;

/// The data of one code object.
pub struct Layout<'a> {
    file: ElfFile64<'a, LE>,
    /// The variables and kernel descriptors in global memory, by rising address.
    objects: Vec<Datum<'a>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Datum<'a> {
    start: u64,
    end: u64,
    name: &'a str,
    is_local: bool,
}

impl Datum<'_> {
    fn is_descriptor(&self) -> bool {
        self.name.ends_with(".kd")
    }
}

/// Where these addresses of the file are, when its address 0 was loaded at `base`.
pub fn loaded_at(base: u64, range: Range<u64>) -> Region {
    Region {
        address: base.wrapping_add(range.start),
        bytes: range.end - range.start,
    }
}

/// Stands for a variable's name where there is none, such as `0x3a00..0x3a10`.
pub fn range_name(range: &Range<u64>) -> String {
    format!("{:#x}..{:#x}", range.start, range.end)
}

/// The reverse of [`range_name`].
pub fn named_range(name: &str) -> Option<Range<u64>> {
    let address = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
    let (start, end) = name.split_once("..")?;
    Some(address(start)?..address(end)?).filter(|range| !range.is_empty())
}

impl<'a> Layout<'a> {
    pub fn of(image: &'a [u8]) -> Result<Self> {
        let file = ElfFile64::<LE>::parse(image)?;
        let symbols = file.symbols().chain(file.dynamic_symbols());
        let objects = symbols.filter_map(|symbol| {
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            let is_loaded = section.elf_section_header().sh_flags(LE).0 & elf::SHF_ALLOC.0 != 0;
            (is_loaded && symbol.elf_symbol().st_type() == elf::STT_OBJECT).then_some(Datum {
                start: symbol.address(),
                end: symbol.address().checked_add(symbol.size())?,
                name: symbol.name().ok()?,
                is_local: symbol.is_local(),
            })
        });
        let mut objects: Vec<_> = objects.collect();
        objects.sort();
        objects.dedup();
        Ok(Self { file, objects })
    }

    /// The kernel descriptors that the runtime lists, each with its address.
    pub fn descriptors(&self) -> impl Iterator<Item = (&'a str, u64)> {
        (self.objects.iter())
            .filter(|datum| datum.is_descriptor() && !datum.is_local)
            .map(|datum| (datum.name, datum.start))
    }

    fn variables(&self) -> impl Iterator<Item = &Datum<'a>> {
        self.objects.iter().filter(|datum| !datum.is_descriptor())
    }

    /// The names of the variables that the runtime lists.
    pub fn listed(&self) -> impl Iterator<Item = &'a str> {
        let listed = self.variables().filter(|datum| !datum.is_local);
        listed.map(|datum| datum.name)
    }

    /// The exported variable of this name, or else the only local one, or the bytes of a [`range_name`].
    pub fn variable(&self, name: &str) -> Result<Option<Range<u64>>> {
        if let Some(range) = named_range(name) {
            let holds = |all: Range<u64>| all.start <= range.start && range.end <= all.end;
            let is_loaded = self.segments(elf::PT_LOAD).any(|(all, _)| holds(all));
            return Ok(is_loaded.then_some(range));
        }
        let (locals, listed): (Vec<_>, Vec<_>) = (self.variables())
            .filter(|datum| datum.name == name)
            .partition(|datum| datum.is_local);
        if listed.is_empty() && locals.len() > 1 {
            fail!(
                BadInput,
                "the image has {} static variables called {name}, from different source files, and \
                 nothing says which is meant; rename one, or remove its `static`",
                locals.len()
            );
        }
        let found = listed.first().or(locals.first());
        Ok(found.map(|datum| datum.start..datum.end))
    }

    /// All that a launch can change: each writable segment, whatever symbols it has, and the
    /// read-only variables, which the host can set.
    pub fn changeable(&self) -> Vec<Range<u64>> {
        let part = |(segment, is_writable): (Range<u64>, bool)| {
            if is_writable {
                return Some(segment);
            }
            (self.variables())
                .filter(|datum| segment.start <= datum.start && datum.end <= segment.end)
                .map(|datum| datum.start..datum.end)
                .reduce(|all, next| all.start..all.end.max(next.end))
        };
        let parts = self.segments(elf::PT_LOAD).filter_map(part);
        parts.filter(|part| !part.is_empty()).collect()
    }

    /// Whether kernels can write data that is in none of the [`Layout::listed`] variables.
    #[cfg_attr(not(feature = "hip"), allow(dead_code))]
    pub fn has_unlisted_data(&self) -> bool {
        !self.data_outside(|datum| !datum.is_local).is_empty()
    }

    /// All that kernels can write, and the constants that the host can set. Each part has a name for
    /// [`Layout::variable`], which is its [`range_name`] if it has no symbol or shares one's name.
    pub fn state(&self) -> Vec<(String, Range<u64>)> {
        let mut uses = HashMap::<_, u32>::new();
        (self.variables()).for_each(|datum| *uses.entry(datum.name).or_default() += 1);
        let is_named = |datum: &Datum| !datum.is_local || uses[datum.name] == 1;
        let data = self.data_sections();
        let is_data = |datum: &Datum| data.iter().any(|(all, _)| all.contains(&datum.start));
        let named = (self.variables())
            .filter(|datum| is_named(datum) && (!datum.is_local || is_data(datum)))
            .map(|datum| (datum.name.into(), datum.start..datum.end));
        let unnamed = self.data_outside(is_named).into_iter();
        Vec::from_iter(named.chain(unnamed.map(|range| (range_name(&range), range))))
    }

    /// The addresses and the alignment of each section that kernels can write.
    fn data_sections(&self) -> Vec<(Range<u64>, u64)> {
        // RELRO segments hold the loader's tables, and constants that have addresses in them.
        let fixed: Vec<_> = self.segments(elf::PT_GNU_RELRO).collect();
        let data = self.file.sections().filter_map(|section| {
            let header = section.elf_section_header();
            let whole = section.address()..section.address().saturating_add(section.size());
            let is_data = header.sh_flags(LE).0 & elf::SHF_WRITE.0 != 0
                && header.sh_type(LE) != elf::SHT_DYNAMIC
                && !fixed.iter().any(|(range, _)| range.contains(&whole.start));
            is_data.then_some((whole, section.align()))
        });
        data.collect()
    }

    /// The parts of those sections that the chosen variables leave. A gap is padding, and left out, if no other
    /// variable lies in it and the next one's alignment can explain it.
    fn data_outside(&self, is_chosen: impl Fn(&Datum) -> bool) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        for (section, alignment) in self.data_sections() {
            let (mut reached, mut has_other) = (section.start, false);
            for datum in self.variables().filter(|own| section.contains(&own.start)) {
                if !is_chosen(datum) {
                    has_other = true;
                    continue;
                }
                let most_padding = alignment.min(1 << datum.start.trailing_zeros().min(63));
                if take(&mut has_other) || datum.start.saturating_sub(reached) >= most_padding {
                    gaps.push(reached..datum.start);
                }
                reached = reached.max(datum.end);
            }
            gaps.push(reached..section.end);
        }
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// The addresses of each segment of a type, and whether it is writable.
    fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = (Range<u64>, bool)> {
        let headers = self.file.elf_program_headers().iter();
        headers
            .filter(move |header| header.p_type(LE) == kind)
            .map(|header| {
                let start = header.p_vaddr(LE);
                let end = start.saturating_add(header.p_memsz(LE));
                (start..end, header.p_flags(LE).contains(elf::PF_W))
            })
    }
}
