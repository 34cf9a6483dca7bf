//! Loads a code object as AMD's runtime does, and maps its addresses back to source lines.

use crate::emulator::engine::memory::{AddressSpace, Part};
use crate::emulator::sources::ElfSources;
use anyhow::{Context, Result, bail, ensure};
use object::elf::{PF_W, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol, ObjectSymbolTable};
use object::{RelocationFlags, RelocationTarget};
use std::ops::Range;
use std::path::Path;

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// Dynamic relocation types, from the "AMDGPU Usage" guide.
mod relocation {
    pub const NONE: u32 = 0;
    pub const ABS32_LO: u32 = 1;
    pub const ABS32_HI: u32 = 2;
    pub const ABS64: u32 = 3;
    pub const ABS32: u32 = 6;
    pub const RELATIVE64: u32 = 13;
}

pub struct CodeObject {
    file: Vec<u8>,
    /// The guest addresses that it occupies. The first stands for the file's address 0.
    addresses: Range<u64>,
}

impl CodeObject {
    pub fn load(file: &[u8], space: &mut AddressSpace) -> Result<Self> {
        let elf = Elf::parse(file).context("the code object is damaged")?;
        let mut parts = Vec::new();
        let mut contents = Vec::new();
        for header in elf.elf_program_headers() {
            let (start, bytes) = (header.p_vaddr(LittleEndian), header.p_memsz(LittleEndian));
            if header.p_type(LittleEndian) != PT_LOAD || bytes == 0 {
                continue;
            }
            let data = header
                .data(LittleEndian, file)
                .ok()
                .filter(|data| data.len() as u64 <= bytes);
            let (Some(data), Some(end)) = (data, start.checked_add(bytes)) else {
                bail!("the code object is damaged: a segment's sizes make no sense");
            };
            parts.push(Part::new(
                start as usize..end as usize,
                header.p_flags(LittleEndian).contains(PF_W),
            ));
            contents.push((start, data));
        }
        let end = parts.iter().map(|part| part.range.end as u64).max();
        let end =
            end.context("the code object has nothing to load; link it with `ld.lld -shared`")?;
        let base = space.allocate_in_parts(end, "the code object", parts)?;
        let loaded = Self {
            file: file.to_vec(),
            addresses: base..base + end,
        };
        let image = space.bytes_mut(base, end as usize)?;
        for (start, data) in contents {
            image[start as usize..][..data.len()].copy_from_slice(data);
        }
        relocate(&elf, image, base).inspect_err(|_| space.free(base))?;
        Ok(loaded)
    }

    pub fn file(&self) -> &[u8] {
        &self.file
    }

    /// The guest address of the file's address 0.
    pub fn base(&self) -> u64 {
        self.addresses.start
    }

    /// `path` is where the user's file lies.
    pub fn sources<'a>(&'a self, path: Option<&'a Path>) -> ElfSources<'a> {
        ElfSources::new(&self.file, self.addresses.clone(), path)
    }

    /// The guest address and the size of a symbol, exported or not.
    pub fn symbol(&self, name: &str) -> Result<Option<(u64, u64)>> {
        let elf = Elf::parse(&*self.file)?;
        let mut defined = elf
            .dynamic_symbols()
            .chain(elf.symbols())
            .filter(|symbol| !symbol.is_undefined());
        let Some(symbol) = defined.find(|symbol| symbol.name_bytes() == Ok(name.as_bytes())) else {
            return Ok(None);
        };
        let end = symbol.address().saturating_add(symbol.size());
        ensure!(
            end <= self.addresses.end - self.addresses.start,
            "the code object is damaged: `{name}` lies outside its segments"
        );
        Ok(Some((
            self.addresses.start + symbol.address(),
            symbol.size(),
        )))
    }
}

fn relocate(elf: &Elf, image: &mut [u8], base: u64) -> Result<()> {
    for (offset, entry) in elf.dynamic_relocations().into_iter().flatten() {
        let symbol = match (entry.target(), elf.dynamic_symbol_table()) {
            (RelocationTarget::Symbol(index), Some(table)) => Some(table.symbol_by_index(index)?),
            _ => None,
        };
        let target = match symbol {
            Some(symbol) if symbol.is_undefined() && symbol.is_weak() => 0,
            Some(symbol) if symbol.is_undefined() => bail!(
                "the code object uses `{}` and does not define it; link in the library that does",
                String::from_utf8_lossy(symbol.name_bytes()?)
            ),
            Some(symbol) if symbol.section_index().is_none() => symbol.address(),
            Some(symbol) => base.wrapping_add(symbol.address()),
            None => 0,
        };
        let RelocationFlags::Elf { r_type } = entry.flags() else {
            continue;
        };
        let absolute = target.wrapping_add_signed(entry.addend());
        let (value, bytes) = match r_type.0 {
            relocation::NONE => continue,
            relocation::ABS32 | relocation::ABS32_LO => (absolute, 4),
            relocation::ABS32_HI => (absolute >> 32, 4),
            relocation::ABS64 => (absolute, 8),
            relocation::RELATIVE64 => (base.wrapping_add_signed(entry.addend()), 8),
            other => {
                bail!("the code object has a relocation of type {other}, which no loader applies")
            }
        };
        let place = image
            .get_mut(offset as usize..)
            .and_then(|rest| rest.get_mut(..bytes));
        let place = place.context("the code object is damaged: a relocation lies outside it")?;
        place.copy_from_slice(&value.to_le_bytes()[..bytes]);
    }
    Ok(())
}
