//! Decompresses images, one at a time, into a buffer that is used again.

use super::entry::{Codec, Entry, ImageKind, Packing};
use super::limits;
use anyhow::{Context, Result, anyhow, ensure};
use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};
use std::io::{self, Read};

/// An LZ4 block cannot expand more than this.
const LZ4_MAX_RATIO: usize = 255;

/// Reads the images of one file. Taking those of a compressed bundle in order decompresses it once.
pub struct Unpacker<'a> {
    file: &'a [u8],
    buffer: Vec<u8>,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
    /// The bundle being read, and its offset in the file.
    bundle: Option<(usize, Stream<'a>)>,
}

impl<'a> Unpacker<'a> {
    pub(super) fn new(file: &'a [u8]) -> Self {
        Self {
            file,
            buffer: Vec::new(),
            zstd: None,
            bundle: None,
        }
    }

    pub fn bytes(&mut self, entry: &Entry) -> Result<&[u8]> {
        let stored = &self.file[entry.stored.clone()];
        let bytes = if entry.packing == Packing::Plain {
            stored
        } else {
            self.decompress(entry, stored)
                .context("cannot decompress it")?;
            &self.buffer
        };
        Ok(match entry.kind {
            ImageKind::Ptx => super::bytes::until_nul(bytes),
            _ => bytes,
        })
    }

    fn decompress(&mut self, entry: &Entry, stored: &'a [u8]) -> Result<()> {
        ensure!(
            entry.size <= limits::IMAGE_BYTES,
            "it claims {} bytes, and the limit for one image is {}",
            entry.size,
            limits::IMAGE_BYTES
        );
        let size = entry.size as usize;
        if size > self.buffer.capacity() {
            // Growing in place would copy the last image for nothing.
            self.buffer = Vec::new();
            self.buffer
                .try_reserve_exact(size)
                .map_err(|_| anyhow!("there is no memory for its {size} bytes"))?;
        }
        match entry.packing {
            Packing::Alone(Codec::Lz4) => {
                ensure!(
                    size / LZ4_MAX_RATIO <= stored.len(),
                    "{} bytes of LZ4 cannot hold the {size} that it claims",
                    stored.len()
                );
                self.buffer.resize(size, 0);
                let written = lz4_flex::block::decompress_into(stored, &mut self.buffer)?;
                self.buffer.truncate(written);
            }
            Packing::InBundle(codec, offset) => {
                let reusable = self.bundle.take().filter(|(start, stream)| {
                    *start == entry.stored.start && stream.position <= offset
                });
                let mut stream = match reusable {
                    Some((_, stream)) => stream,
                    None => Stream::new(codec, stored)?,
                };
                stream.skip_to(offset)?;
                self.buffer.clear();
                stream
                    .by_ref()
                    .take(entry.size)
                    .read_to_end(&mut self.buffer)?;
                self.bundle = Some((entry.stored.start, stream));
            }
            _ => {
                self.buffer.clear();
                self.zstd
                    .get_or_insert_default()
                    .decompress_to_buffer(stored, &mut self.buffer)?;
            }
        }
        ensure!(
            self.buffer.len() == size,
            "it gives {} bytes instead of the {size} that it claims",
            self.buffer.len()
        );
        Ok(())
    }
}

/// The inside of a compressed bundle.
pub struct Stream<'a> {
    decoder: Decoder<'a>,
    position: u64,
}

enum Decoder<'a> {
    Zstd(zstd::stream::read::Decoder<'static, &'a [u8]>),
    Zlib(Box<InflateState>, &'a [u8]),
}

impl<'a> Stream<'a> {
    pub fn new(codec: Codec, stored: &'a [u8]) -> Result<Self> {
        let decoder = if codec == Codec::Zlib {
            Decoder::Zlib(InflateState::new_boxed(DataFormat::Zlib), stored)
        } else {
            Decoder::Zstd(zstd::stream::read::Decoder::with_buffer(stored)?.single_frame())
        };
        Ok(Self {
            decoder,
            position: 0,
        })
    }

    /// Goes forward to an offset, or to the end if that comes first.
    pub fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        let distance = offset.saturating_sub(self.position);
        io::copy(&mut self.by_ref().take(distance), &mut io::sink()).map(drop)
    }

    /// The compressed bytes that have not been read.
    pub fn unread(&self) -> usize {
        match &self.decoder {
            Decoder::Zstd(decoder) => decoder.get_ref().len(),
            Decoder::Zlib(_, input) => input.len(),
        }
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let written = match &mut self.decoder {
            Decoder::Zstd(decoder) => decoder.read(output)?,
            Decoder::Zlib(state, input) => loop {
                let step = inflate(state, input, output, MZFlush::None);
                *input = &input[step.bytes_consumed..];
                let status = step
                    .status
                    .map_err(|_| io::Error::other("its zlib stream is damaged"))?;
                if step.bytes_written > 0
                    || step.bytes_consumed == 0
                    || status == MZStatus::StreamEnd
                {
                    break step.bytes_written;
                }
            },
        };
        self.position += written as u64;
        Ok(written)
    }
}
