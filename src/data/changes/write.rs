//! Writes a file of changes in the background, on several threads.

use super::{Entry, Frames, HEADER_BYTES, MAGIC, Packer, Unit, index_checksum};
use crate::data::parallel::{pieces, thread_count};
use crate::data::source::file_error;
use anyhow::{Context, Result, ensure};
use memmap2::MmapMut;
use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

/// A state of some memory, which lasts until it has been written.
pub type SharedBytes = Arc<MmapMut>;

pub struct ChangesWriter {
    work: Arc<Work>,
    threads: Vec<JoinHandle<Result<()>>>,
    most_threads: usize,
}

struct Work {
    unit: Unit,
    queue: Mutex<Queue>,
    output: Mutex<Output>,
}

#[derive(Default)]
struct Queue {
    pieces: VecDeque<Piece>,
    /// The threads that will look for another piece. One that finds none ends.
    takers: usize,
    /// The scratch space of those that have ended, since new pages cost more than packing does.
    spares: Vec<(Packer, Frames)>,
}

struct Piece {
    /// That of the whole states.
    address: u64,
    old: Option<SharedBytes>,
    new: SharedBytes,
    offset: u64,
    length: usize,
}

/// Frames lie in the order in which they were ready.
struct Output {
    file: File,
    length: u64,
    entries: Vec<Entry>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl ChangesWriter {
    pub fn new(mut file: File, unit: Unit) -> Result<Self> {
        let header = [*MAGIC, (unit as u64).to_le_bytes()];
        file.write_all(header.as_flattened()).map_err(file_error)?;
        let output = Output {
            file,
            length: HEADER_BYTES,
            entries: Vec::new(),
        };
        let work = Work {
            unit,
            queue: Mutex::default(),
            output: output.into(),
        };
        Ok(Self {
            work: work.into(),
            threads: Vec::new(),
            most_threads: thread_count(usize::MAX),
        })
    }

    /// Starts to store what turns `old`, or zeros without it, into `new`. Calls may come in any order, but must not
    /// overlap. A failure to write shows in [`Self::wait`].
    pub fn add(
        &mut self,
        address: u64,
        old: Option<&SharedBytes>,
        new: &SharedBytes,
    ) -> Result<()> {
        ensure!(
            old.is_none_or(|old| old.len() == new.len()),
            "the two states of the memory at {address:#x} differ in length"
        );
        let mut queue = lock(&self.work.queue);
        (queue.pieces).extend(pieces(new.len() as u64).map(|(offset, length)| Piece {
            address,
            old: old.cloned(),
            new: new.clone(),
            offset,
            length,
        }));
        while queue.takers < self.most_threads.min(queue.pieces.len().div_ceil(2)) {
            let (work, scratch) = (self.work.clone(), queue.spares.pop().unwrap_or_default());
            let thread = thread::Builder::new().spawn(move || work.serve(scratch));
            self.threads.push(thread.context("cannot start a thread")?);
            queue.takers += 1;
        }
        Ok(())
    }

    /// Returns once all that was added is in the file.
    pub fn wait(&mut self) -> Result<()> {
        let mut threads = self.threads.drain(..);
        threads.try_for_each(|it| it.join().expect("a writer does not panic"))?;
        lock(&self.work.queue).spares.clear();
        Ok(())
    }

    /// Writes the index, and gives its checksum.
    pub fn finish(mut self) -> Result<String> {
        self.wait()?;
        let Output { file, entries, .. } = &mut *lock(&self.work.output);
        entries.sort_by_key(|entry| entry.address);
        let mut index: Vec<_> = entries.iter().flat_map(Entry::encode).collect();
        index.extend((entries.len() as u64).to_le_bytes());
        file.write_all(&index).map_err(file_error)?;
        Ok(index_checksum(entries))
    }
}

impl Work {
    fn serve(&self, (mut packer, mut frames): (Packer, Frames)) -> Result<()> {
        loop {
            let mut queue = lock(&self.queue);
            let Some(piece) = queue.pieces.pop_front() else {
                queue.takers -= 1;
                queue.spares.push((packer, frames));
                return Ok(());
            };
            drop(queue);
            let range = piece.offset as usize..piece.offset as usize + piece.length;
            let old = piece.old.as_ref().map(|old| &old[range.clone()]);
            let address = piece.address + piece.offset;
            packer.pack(self.unit, address, old, &piece.new[range], &mut frames)?;
            if !frames.is_empty() {
                lock(&self.output).take(&mut frames)?;
            }
        }
    }
}

impl Output {
    /// Leaves `frames` empty.
    fn take(&mut self, frames: &mut Frames) -> Result<()> {
        self.file.write_all(&frames.bytes).map_err(file_error)?;
        (self.entries).extend(frames.entries.drain(..).map(|it| it.behind(self.length)));
        self.length += frames.bytes.len() as u64;
        frames.bytes.clear();
        Ok(())
    }
}
