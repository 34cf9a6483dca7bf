//! Where executables, libraries, objects and archives keep device code.

use super::search::search;
use super::{Format, Walker, bundle};
use crate::arch::Target;
use crate::image::bytes::Fields;
use crate::image::elf::Elf;
use crate::image::{ImageKind, message_pack};
use anyhow::{Context, Result};
use object::read::archive::ArchiveFile;
use object::read::coff::CoffHeader;
use object::{LittleEndian, pe};

struct Section<'a> {
    name: &'a [u8],
    /// True for initialised data that is not code.
    is_data: bool,
    /// What the header states, even where the file holds no bytes for it.
    size: u64,
    data: &'a [u8],
}

pub fn is_pe(bytes: &[u8]) -> bool {
    let signature = || bytes.array_at(bytes.u32_at(0x3c)?.into());
    bytes.starts_with(b"MZ") && signature().is_ok_and(|found| found == *b"PE\0\0")
}

/// An object file's magic number is two bytes, so its lack of an optional header is checked too.
pub fn is_coff(bytes: &[u8]) -> bool {
    bytes.get(16..18) == Some(&[0, 0])
}

pub fn elf<'a>(walker: &mut Walker<'a>, bytes: &'a [u8]) -> Result<()> {
    let elf = match Elf::parse(bytes) {
        Ok(elf) if !elf.sections.is_empty() => elf,
        // The section headers come last, so a cut file has lost them but may still hold images.
        parsed => {
            let outcome = parsed.map(drop).context("the ELF file is damaged");
            walker.within("", |_| outcome);
            return search(walker, &bytes[1..], true);
        }
    };
    walker.spend(elf.sections.len() * 40)?;
    let sections = elf.sections.iter().map(|section| Section {
        name: section.name,
        is_data: section.kind == object::elf::SHT_PROGBITS && !section.is_code,
        size: section.size,
        data: section.data,
    });
    list_sections(walker, &sections.collect::<Vec<_>>());
    Ok(())
}

pub fn windows<'a>(walker: &mut Walker<'a>, bytes: &'a [u8]) -> Result<()> {
    let mut offset = if is_pe(bytes) {
        u64::from(bytes.u32_at(0x3c)?) + 4
    } else {
        0
    };
    let header = pe::ImageFileHeader::parse(bytes, &mut offset)?;
    let table = header.sections(bytes, offset)?;
    walker.spend(table.len() * 40)?;
    let mut sections = Vec::new();
    for section in table.iter() {
        let (stored, used) = (
            section.size_of_raw_data.get(LittleEndian),
            section.virtual_size.get(LittleEndian),
        );
        let start = section.pointer_to_raw_data.get(LittleEndian);
        // An object file states no used size, and uninitialised data has no start.
        let stored = if start == 0 { 0 } else { stored };
        let used = if used == 0 { stored } else { stored.min(used) };
        walker.within("", |_| {
            let padded = bytes
                .slice_at(start.into(), stored.into())
                .context("the Windows binary is damaged")?;
            let flags = section.characteristics.get(LittleEndian);
            sections.push(Section {
                name: section.raw_name(),
                is_data: flags.0 & pe::IMAGE_SCN_CNT_INITIALIZED_DATA.0 != 0,
                size: used.into(),
                data: &padded[..used as usize],
            });
            Ok(())
        });
    }
    list_sections(walker, &sections);
    Ok(())
}

pub fn archive<'a>(walker: &mut Walker<'a>, bytes: &'a [u8]) -> Result<()> {
    let archive = ArchiveFile::parse(bytes).context("the archive is damaged")?;
    for member in archive.members() {
        let member = member.context("the archive is damaged")?;
        walker.spend(60 + member.name().len())?;
        walker.within(&String::from_utf8_lossy(member.name()), |walker| {
            let (offset, size) = member.file_range();
            let data = bytes.slice_at(offset, size)?;
            match (Format::of(data), ImageKind::of(data)) {
                // Bitcode in an archive is host code for link-time optimisation, as far as can be told.
                (None, _) | (_, Some(ImageKind::Bitcode)) => Ok(()),
                _ => walker.any(data, None),
            }
        });
    }
    Ok(())
}

/// Sets a section's PTX aside. Damage to it is none to the program.
fn link_inputs<'a>(walker: &mut Walker<'a>, section: &'a [u8]) -> Result<()> {
    walker.spend(section.len())?;
    let (listed, damaged) = (walker.listing.entries.len(), walker.listing.damage.len());
    let _ = walker.run(section);
    let listing = &mut walker.listing;
    listing.damage.truncate(damaged);
    let inputs = listing.entries.drain(listed..);
    (listing.link_inputs).extend(inputs.filter(|entry| entry.kind == ImageKind::Ptx));
    Ok(())
}

fn list_sections<'a>(walker: &mut Walker<'a>, sections: &[Section<'a>]) {
    // Windows cuts names to 8 characters.
    let is_linked_fatbin = |name: &[u8]| matches!(name, b".nv_fatbin" | b".nv_fatb");
    let is_device_linked = sections
        .iter()
        .any(|section| is_linked_fatbin(section.name) && !section.data.is_empty());
    let mut has_blank_section = false;
    for section in sections {
        let name = String::from_utf8_lossy(section.name);
        walker.within(&name, |walker| match section.name {
            // These were the input of the device link, and hold the same kernels again.
            b"__nv_relfatbin" | b"__nv_rel" if is_device_linked => {
                link_inputs(walker, section.data)
            }
            b".nv_fatbin" | b".nv_fatb" | b"__nv_relfatbin" | b"__nv_rel" | b".hip_fatbin"
            | b".hip_fat" | b".llvm.offloading" => {
                walker.spend(section.data.len())?;
                has_blank_section |= section.size > 0 && section.data.iter().all(|&byte| byte == 0);
                walker.run(section.data)
            }
            _ if section.name.starts_with(bundle::MAGIC) => {
                let id = &name[bundle::MAGIC.len()..];
                if bundle::is_host(id) || section.data.len() <= 1 {
                    return Ok(());
                }
                walker.stated(section.data, Target::from_triple(id))
            }
            _ if section.is_data && !is_toolchain_table(section.name) => {
                search(walker, section.data, true)
            }
            _ => Ok(()),
        });
    }
    if let Some(reference) = sections
        .iter()
        .find(|section| matches!(section.name, b".rocm_kpack_ref" | b".kpackrf"))
    {
        walker.listing.elsewhere = Some(kpack_note(reference.data));
    } else if has_blank_section {
        walker.listing.elsewhere = Some(
            "its section for GPU code has no contents: the code was split into another file, \
             as happens to a separate debug file or a ROCm kpack build"
                .into(),
        );
    }
}

/// Sections that can be large, and that only the compiler and linker fill.
fn is_toolchain_table(name: &[u8]) -> bool {
    const PREFIXES: [&[u8]; 5] = [
        b".debug",
        b".zdebug",
        b".eh_frame",
        b".gcc_except_table",
        b".gnu.lto_",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn kpack_note(reference: &[u8]) -> String {
    #[derive(serde::Deserialize)]
    struct Reference {
        kpack_search_paths: Vec<String>,
    }
    let paths =
        message_pack::parse(reference).map(|found: Reference| found.kpack_search_paths.join(", "));
    let paths = paths.unwrap_or_else(|_| "see its .rocm_kpack_ref section".into());
    format!("its GPU code was moved out to ROCm kpack archives ({paths:.1000})")
}
