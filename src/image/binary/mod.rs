//! A file, and the images that it holds.

mod linking;
mod mapping;
mod parallel;

pub use mapping::recover_from_bus_error;
pub use parallel::Search;

use super::containers::{self, Format};
use super::triton::Sidecar;
use super::{Contents, Entry, Image, Unpacker, limits};
use anyhow::{Context, Result, bail, ensure};
use mapping::Mapping;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

pub struct Binary {
    pub path: PathBuf,
    /// `None` for a file that is neither device code nor something that can hold it.
    pub format: Option<Format>,
    pub entries: Vec<Entry>,
    /// What could not be listed. Damage inside a listed image shows when that image is read.
    pub damage: Vec<String>,
    /// Where the device code went, if the file shows that it was moved out.
    pub elsewhere: Option<String>,
    /// The PTX that a program's cubins were linked from. It has the same kernels again, so it is not among `entries`.
    link_inputs: Vec<Entry>,
    data: Data,
    sidecar: Option<Sidecar>,
}

enum Data {
    Mapped(Mapping),
    Owned(Vec<u8>),
}

/// Lists a file's images. It has at least one, or this is an error that says why not.
pub fn open(path: &Path) -> Result<Binary> {
    let binary = Binary::scan(path)?;
    if binary.entries.is_empty() {
        bail!("{}: {}", path.display(), binary.why_empty());
    }
    Ok(binary)
}

impl Binary {
    /// As [`open`], but a readable file with no images is no error.
    pub fn scan(path: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", path.display());
        let mut binary = Self::list(path, Data::read(path).with_context(cannot_read)?);
        binary.check_unchanged().with_context(cannot_read)?;
        if binary.format == Some(Format::Image) {
            binary.sidecar = Sidecar::beside(path)?;
        }
        Ok(binary)
    }

    /// Lists bytes that are already in memory. `path` only names them.
    pub fn from_bytes(path: &Path, bytes: Vec<u8>) -> Self {
        Self::list(path, Data::Owned(bytes))
    }

    fn list(path: &Path, data: Data) -> Self {
        let (data, wrapper) = match containers::cupy::unwrap(data.bytes()) {
            Some(code) => (Data::Owned(code), Some(Format::CupyCache)),
            None => (data, None),
        };
        let listing = containers::list(data.bytes(), &|| data.release(0..data.bytes().len()));
        Self {
            path: path.into(),
            format: wrapper.or(listing.format),
            entries: listing.entries,
            link_inputs: listing.link_inputs,
            damage: listing.damage,
            elsewhere: listing.elsewhere,
            data,
            sidecar: None,
        }
    }

    /// What was read so far can be trusted only if this passes.
    pub fn check_unchanged(&self) -> Result<()> {
        ensure!(
            !matches!(&self.data, Data::Mapped(mapping) if mapping.has_changed(&self.path)),
            "the file was cut short or changed while it was being read; try again once it is written"
        );
        Ok(())
    }

    /// The reason why there are no entries.
    pub fn why_empty(&self) -> String {
        match (self.damage.first().or(self.elsewhere.as_ref()), self.format) {
            (Some(reason), _) => reason.clone(),
            (None, Some(format)) => format!("this {} holds no GPU code", format.description()),
            (None, None) => containers::recognize_foreign(self.data.bytes()).unwrap_or(
                "it is not a GPU binary: give an hsaco, a cubin, PTX, or a file that holds them"
                    .into(),
            ),
        }
    }

    /// True for a file with no images that may be a wrapper around some, or a failed copy.
    pub fn may_hide_code(&self) -> bool {
        self.format.is_none() && containers::recognize_foreign(self.data.bytes()).is_some()
    }

    /// True for what can rightly have a library's name: a known format, Mach-O, or a linker script.
    pub fn is_linkable(&self) -> bool {
        const MACH_O: [&[u8]; 2] = [b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"];
        let bytes = self.data.bytes();
        let is_script = |text: &str| text.contains("INPUT") || text.contains("GROUP");
        self.format.is_some()
            || MACH_O.iter().any(|magic| bytes.starts_with(magic))
            || str::from_utf8(bytes).is_ok_and(is_script)
    }

    pub fn sidecar_path(&self) -> Option<PathBuf> {
        self.sidecar
            .as_ref()
            .map(|_| self.path.with_extension("json"))
    }

    /// Triton's IR of the kernel, which says what its arguments have to be.
    pub fn ir_path(&self) -> Option<&Path> {
        self.sidecar.as_ref()?.ir_path()
    }

    /// True for the PTX that Triton's cache keeps beside the cubin made from it.
    pub fn is_source_of_triton_cubin(&self) -> bool {
        let is_ptx = self
            .entries
            .iter()
            .all(|entry| entry.kind == super::ImageKind::Ptx);
        is_ptx && self.sidecar.is_some() && self.path.with_extension("cubin").is_file()
    }

    /// The other way round: for a cubin in Triton's cache, the PTX that it was made from.
    pub fn triton_ptx(&self) -> Option<PathBuf> {
        self.sidecar.as_ref()?;
        let is_cubin = self.entries.first()?.kind == super::ImageKind::Cubin;
        Some(self.path.with_extension("ptx")).filter(|ptx| is_cubin && ptx.is_file())
    }

    /// True for a cubin whose own PTX is not at hand.
    pub fn lacks_ptx_for(&self, entry: &Entry) -> bool {
        entry.kind == super::ImageKind::Cubin && self.triton_ptx().is_none()
    }

    /// Unpacks and validates one of `entries`, and reads its kernels.
    pub fn load(&self, entry: &Entry) -> Result<Image> {
        let load = || -> Result<Image> {
            let mut unpacker = self.unpacker();
            let bytes = unpacker.bytes(entry)?;
            Ok(Image::new(
                entry.kind,
                bytes.to_vec(),
                self.contents(entry, bytes)?,
            ))
        };
        let image = load();
        self.data.release(entry.stored.clone());
        let image = self.check_unchanged().and(image);
        image.with_context(|| format!("cannot use the {entry} of {}", self.path.display()))
    }

    /// For reading many entries without a copy of each.
    pub fn unpacker(&self) -> Unpacker<'_> {
        Unpacker::new(self.data.bytes())
    }

    /// Reads the bytes that an [`Unpacker`] gave for the entry, as [`Contents::skim`] does.
    pub fn contents(&self, entry: &Entry, bytes: &[u8]) -> Result<Contents> {
        let contents = Contents::skim(entry.kind, bytes);
        let mut contents = self.check_unchanged().and(contents)?;
        // Only the container knows a family suffix, or the name of a processor newer than the table.
        if let Some(listed) = &entry.target
            && (contents.target.selects(listed) || !contents.target.is_named())
        {
            contents.target = listed.clone();
        }
        if let Some(sidecar) = &self.sidecar {
            contents.read_debug_info(bytes);
            let json = self.path.with_extension("json");
            let annotated = sidecar.annotate(&mut contents.kernels);
            annotated.with_context(|| format!("cannot use Triton's {}", json.display()))?;
        }
        Ok(contents)
    }
}

impl Data {
    fn release(&self, range: Range<usize>) {
        if let Self::Mapped(mapping) = self {
            mapping.release(range);
        }
    }

    fn read(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "it is a directory: name one file in it");
        if metadata.is_file() && metadata.len() > 0 {
            return Ok(Self::Mapped(Mapping::new(&file, metadata)?));
        }
        ensure!(
            metadata.is_file() || metadata.file_type().is_fifo(),
            "it is a device, not a file"
        );
        let mut bytes = Vec::new();
        file.take(limits::IMAGE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= limits::IMAGE_BYTES,
            "a pipe may carry at most {} bytes: save it to a file",
            limits::IMAGE_BYTES
        );
        Ok(Self::Owned(bytes))
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(mapping) => mapping.bytes(),
            Self::Owned(bytes) => bytes,
        }
    }
}
