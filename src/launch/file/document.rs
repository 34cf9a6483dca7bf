//! Reads a launch file, and finds the files that it names.

use super::format::{FORMAT, LaunchFile};
use super::value::Value;
use crate::data::{Location, expand_home, file_error};
use crate::text::binary_size;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

/// The launch file of a folder.
pub const FILE_NAME: &str = "launch.toml";

const MAX_TEXT_BYTES: u64 = 4 << 20;
const MAX_IMAGE_BYTES: u64 = 1 << 30;
const MAX_LAUNCHES: usize = 4096;

pub struct Document {
    pub path: PathBuf,
    pub keys: LaunchFile,
    /// The offset of each newline.
    line_ends: Vec<usize>,
    /// The folder, free of links, that no path may leave. A recording or a folder may come from a stranger.
    boundary: Option<PathBuf>,
}

impl Document {
    /// `None` if the path names neither a `.toml` file nor a folder with a launch file.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let inner = path.join(FILE_NAME);
        let is_folder = inner.symlink_metadata().is_ok();
        let is_toml = (path.extension()).is_some_and(|it| it.eq_ignore_ascii_case("toml"));
        if !is_folder && !is_toml {
            return Ok(None);
        }
        let mut document = Self {
            path: if is_folder { inner } else { path.into() },
            keys: LaunchFile::default(),
            line_ends: Vec::new(),
            boundary: None,
        };
        if is_folder {
            document.confine()?;
        }
        document.read()?;
        if document.keys.recording.is_some() {
            document.confine()?;
        }
        if document.is_confined() {
            document.refuse_side_effects()?;
        }
        Ok(Some(document))
    }

    /// These keys would write files, or bring in another launch file or device.
    fn refuse_side_effects(&self) -> Result<()> {
        let keys = [
            ("save", self.keys.save.0.first()),
            ("against", self.keys.against.as_ref()),
            ("against-device", self.keys.against_device.as_ref()),
        ];
        for (key, value) in keys {
            if let Some(value) = value {
                bail!(
                    "{}: a recording or a folder may not have the key `{key}`; remove it, and give --{key}",
                    self.place(value)
                );
            }
        }
        Ok(())
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    fn confine(&mut self) -> Result<()> {
        let folder = Path::new(".").join(self.folder()).canonicalize();
        self.boundary = Some(folder.map_err(file_error)?);
        self.check_inside(&self.path)
    }

    pub fn is_confined(&self) -> bool {
        self.boundary.is_some()
    }

    fn read(&mut self) -> Result<()> {
        #[derive(Deserialize)]
        struct Header {
            format: Option<Value>,
        }
        let (file, mut bytes) = (self.path.display(), Vec::new());
        (File::open(&self.path).and_then(|it| it.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)))
            .map_err(file_error)
            .with_context(|| format!("cannot read {file}"))?;
        ensure!(
            bytes.len() as u64 <= MAX_TEXT_BYTES,
            "{file} is over the limit of {} for a launch file; keep data in files of its own, as in x:@x.npy",
            binary_size(MAX_TEXT_BYTES)
        );
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        self.line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).collect();

        // A newer format's keys would be refused as unknown, which would hide the reason.
        match self.parse::<Header>(&text)?.format {
            Some(format) if format.text.parse().is_ok_and(|it: u64| it > FORMAT.into()) => bail!(
                "{}: format {} is newer than this offload, which reads format {FORMAT}; update offload",
                self.place(&format),
                format.text
            ),
            Some(format) if format.text != FORMAT.to_string() => {
                bail!("{}: write `format = {FORMAT}`", self.place(&format))
            }
            Some(_) => {}
            None => bail!("{file} is no launch file: one begins with `format = {FORMAT}`"),
        }
        self.keys = self.parse(&text)?;
        let count = self.keys.launches.len();
        ensure!(count > 0, "{file} has no [[launch]]; add one with a `file`");
        ensure!(
            count <= MAX_LAUNCHES,
            "{file} has {count} launches, and the limit is {MAX_LAUNCHES}"
        );
        Ok(())
    }

    fn parse<T: DeserializeOwned>(&self, text: &str) -> Result<T> {
        toml::from_str(text).map_err(|error| {
            let message = error.message().replacen(" field `", " key `", 1);
            let hint = match &*message {
                "invalid type: map, expected a sequence" => {
                    "; put its name in double brackets, as in [[launch]]"
                }
                _ if message.contains("`kernel`, `args`") => {
                    "; keys for all launches go above the first [[launch]]"
                }
                _ => "",
            };
            let offset = error.span().map(|span| span.start);
            anyhow!("{}: {message}{hint}", self.place_of(offset))
        })
    }

    /// Such as `sum.toml:12`.
    pub fn place(&self, value: &Value) -> String {
        self.place_of(value.offset)
    }

    fn place_of(&self, offset: Option<usize>) -> String {
        let line = |offset| self.line_ends.partition_point(|&end| end < offset) + 1;
        let line = offset.map_or(String::new(), |offset| format!(":{}", line(offset)));
        format!("{}{line}", self.path.display())
    }

    /// Where a path of this file's leads. It need not exist.
    pub fn locate(&self, path: &str) -> PathBuf {
        self.folder().join(expand_home(path))
    }

    /// As [`Self::locate`], for a file that will be read.
    pub fn input(&self, path: &str) -> Result<PathBuf> {
        let path = self.locate(path);
        self.check_inside(&path).map(|()| path)
    }

    /// As [`Self::input`], for a kernel's file, which is read with those of the same stem beside it.
    pub fn image(&self, path: &str) -> Result<PathBuf> {
        let path = self.input(path)?;
        if self.is_confined() {
            let bytes = path.metadata().map_err(file_error)?.len();
            ensure!(
                bytes <= MAX_IMAGE_BYTES,
                "{} has {}, and the limit for an image in a recording or a folder is {}",
                path.display(),
                binary_size(bytes),
                binary_size(MAX_IMAGE_BYTES)
            );
            let siblings = fs::read_dir(Path::new(".").join(&path).with_file_name(""));
            for sibling in siblings.map_err(file_error)?.flatten() {
                let sibling = sibling.path();
                if sibling.file_stem() == path.file_stem() && !sibling.is_dir() {
                    self.check_inside(&sibling)?;
                }
            }
        }
        Ok(path)
    }

    /// The text of an argument, with what follows its `@` located.
    pub fn argument(&self, text: &str) -> Result<String> {
        let Some((form, location)) = text.split_once('@') else {
            return Ok(text.into());
        };
        let location = self.locate(location);
        let location = (location.to_str()).context("the name of its folder is not UTF-8")?;
        self.check_inside(&Location::new(location).path)?;
        Ok(format!("{form}@{location}"))
    }

    fn check_inside(&self, path: &Path) -> Result<()> {
        let Some(boundary) = &self.boundary else {
            return Ok(());
        };
        let shown = path.display();
        let real = (path.canonicalize().map_err(file_error))
            .with_context(|| format!("cannot read {shown}"))?;
        ensure!(
            real.starts_with(boundary),
            "{shown} leads out of {}, and the paths of a recording or a folder must stay inside it; copy the file \
             there or give it as a flag. A launch file that is no recording may lead anywhere if you name it itself",
            boundary.display()
        );
        // Opening a pipe would wait for ever.
        ensure!(real.is_file(), "{shown} is not a plain file");
        Ok(())
    }
}
