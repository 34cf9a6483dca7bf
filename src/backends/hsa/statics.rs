//! Variables that the runtime does not list because they are local to the image, as `static` ones are.
//!
//! The loader keeps an image's layout, since code reaches data relative to itself. So such a
//! variable lies at a fixed distance from any symbol that the runtime does list.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, Sym};

pub struct LocalVariable<'a> {
    /// The descriptor of one of the image's kernels.
    pub landmark: &'a str,
    /// From the landmark, modulo 2^64.
    pub distance: u64,
    pub bytes: u64,
}

/// `None` if the image has no such variable in global memory.
pub fn find<'a>(image: &'a [u8], name: &str) -> Option<LocalVariable<'a>> {
    let (locals, listed): (Vec<_>, Vec<_>) = objects(image)?
        .into_iter()
        .partition(|(_, symbol)| symbol.is_local());
    let (_, variable) = locals.into_iter().find(|(own, _)| *own == name)?;
    let (landmark, descriptor) = listed.into_iter().find(|(own, _)| own.ends_with(".kd"))?;
    Some(LocalVariable {
        landmark,
        distance: variable.st_value(LE).wrapping_sub(descriptor.st_value(LE)),
        bytes: variable.st_size(LE),
    })
}

/// Whether the image has a variable of this name that the runtime does list.
pub fn is_listed(image: &[u8], name: &str) -> bool {
    let mut objects = objects(image).into_iter().flatten();
    !name.ends_with(".kd") && objects.any(|(own, symbol)| own == name && !symbol.is_local())
}

/// The variables and kernel descriptors in global memory, by name.
fn objects(image: &[u8]) -> Option<Vec<(&str, &elf::Sym64<LE>)>> {
    let sections = FileHeader64::<LE>::parse(image)
        .ok()?
        .sections(LE, image)
        .ok()?;
    let table = sections.symbols(LE, image, elf::SHT_SYMTAB).ok()?;
    let objects = table.enumerate().filter_map(|(index, symbol)| {
        let section = sections
            .section(table.symbol_section(LE, symbol, index).ok()??)
            .ok()?;
        let is_loaded = section.sh_flags(LE).0 & elf::SHF_ALLOC.0 != 0;
        let name = str::from_utf8(table.symbol_name(LE, symbol).ok()?).ok()?;
        (is_loaded && symbol.st_type() == elf::STT_OBJECT).then_some((name, symbol))
    });
    Some(objects.collect())
}
