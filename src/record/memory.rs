//! The memory that recorded launches reach, and the search for it.
//!
//! Any word of the arguments, of a variable or of memory found so far may be a pointer. The driver says whether it
//! lies in an allocation, and the whole allocation is then taken, since nothing tells how much of it a kernel uses.

use super::offset::Pointers;
use super::peer::Peer;
use super::pointers::Mapped;
use super::protocol::{Question, Span};
use crate::data::SharedBytes;
use crate::error::fail;
use crate::launch::file::RecordingWriter;
use crate::text::binary_size;
use anyhow::Result;
use memmap2::MmapMut;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// A larger allocation is taken in parts, so that one is written while the next is read.
const AREA_BYTES: u64 = 32 << 20;

/// A part of a library's path, and how to make that library allocate less at once.
const ALLOCATOR_SETTINGS: [(&str, &str); 3] = [
    (
        "jax",
        "for JAX, set XLA_PYTHON_CLIENT_PREALLOCATE=false, or XLA_PYTHON_CLIENT_ALLOCATOR=platform",
    ),
    (
        "libtorch",
        "for PyTorch, set PYTORCH_NO_CUDA_MEMORY_CACHING=1, or expandable_segments:False in PYTORCH_ALLOC_CONF or \
         PYTORCH_CUDA_ALLOC_CONF",
    ),
    (
        "tensorflow",
        "for TensorFlow, set TF_FORCE_GPU_ALLOW_GROWTH=true",
    ),
];

/// A variable, or all or some of an allocation.
struct Area {
    span: Span,
    /// The file of its image, and its name.
    variable: Option<(String, String)>,
    /// As the first launch that reaches it found it. Both states are let go once they are with the writer.
    before: Option<SharedBytes>,
    /// As it was last read, if that was later.
    latest: Option<SharedBytes>,
    /// Whether, at some launch, one allocation held both this and the area below it. A kernel may run across the seam.
    continues: bool,
    is_on_host: bool,
}

impl Area {
    fn now(&self) -> Option<&SharedBytes> {
        self.latest.as_ref().or(self.before.as_ref())
    }

    /// Takes what the launch at this position finds there.
    fn take_state(
        &mut self,
        found: SharedBytes,
        writer: &mut RecordingWriter,
        position: usize,
    ) -> Result<()> {
        match self.now() {
            Some(left) => {
                writer.add_writes(position, self.span.address, left, &found)?;
                self.latest = Some(found);
            }
            None => writer.add_before(self.span.address, self.before.insert(found))?,
        }
        Ok(())
    }

    /// Call it once no launch can change the area any more.
    fn store_result(&mut self, writer: &mut RecordingWriter) -> Result<()> {
        match self.before.take().zip(self.latest.take()) {
            Some((before, after)) => writer.add_after(self.span.address, &before, &after),
            None => Ok(()),
        }
    }
}

pub struct Memory {
    /// By address. None overlaps another.
    areas: BTreeMap<u64, Area>,
    max_bytes: u64,
    pub bytes: u64,
    largest_allocation: u64,
    /// Allocations that only other memory points to, and that would have passed the limit.
    pub left_out: BTreeSet<Span>,
}

/// The areas that one launch reaches, by address.
pub type Reached = BTreeSet<u64>;

impl Memory {
    pub fn new(max_bytes: u64) -> Self {
        Self {
            areas: BTreeMap::new(),
            max_bytes,
            bytes: 0,
            largest_allocation: 0,
            left_out: BTreeSet::new(),
        }
    }

    fn overlapping(&self, span: Span) -> impl Iterator<Item = &Area> {
        let earlier = self.areas.range(..span.end()).rev().map(|(_, area)| area);
        earlier.take_while(move |area| area.span.end() > span.address)
    }

    fn area_at(&self, address: u64) -> Option<&Area> {
        self.overlapping(Span { address, bytes: 1 }).next()
    }

    pub fn holds(&self, address: u64) -> bool {
        self.area_at(address).is_some()
    }

    fn insert(&mut self, span: Span, variable: Option<(String, String)>) {
        self.bytes += span.bytes;
        self.areas.insert(
            span.address,
            Area {
                span,
                variable,
                before: None,
                latest: None,
                continues: false,
                is_on_host: false,
            },
        );
    }

    /// False if an earlier launch has reached its bytes as plain memory.
    pub fn add_variable(&mut self, image: &str, name: &str, span: Span) -> bool {
        let found = self
            .overlapping(span)
            .next()
            .map(|area| area.variable.is_some());
        found.unwrap_or_else(|| {
            self.insert(span, Some((image.into(), name.into())));
            true
        })
    }

    /// Ends the area that holds `address` there. The program may have freed an area and reused only a part of it, and
    /// then the rest cannot be read.
    fn split_at(&mut self, address: u64) -> Result<()> {
        let earlier = self.areas.range_mut(..address).next_back();
        let Some((_, head)) =
            earlier.filter(|(_, it)| it.span.end() > address && it.variable.is_none())
        else {
            return Ok(());
        };
        let (end, cut) = (head.span.end(), address - head.span.address);
        let split = |bytes: &mut Option<SharedBytes>| -> Result<_> {
            let Some(whole) = bytes.take() else {
                return Ok(None);
            };
            let (front, back) = whole.split_at(cut as usize);
            *bytes = Some(copy_of(front)?);
            copy_of(back).map(Some)
        };
        let tail = Area {
            span: Span {
                address,
                bytes: end - address,
            },
            variable: None,
            before: split(&mut head.before)?,
            latest: split(&mut head.latest)?,
            continues: true,
            is_on_host: head.is_on_host,
        };
        head.span.bytes = cut;
        self.areas.insert(address, tail);
        Ok(())
    }

    /// The parts of an allocation that no area has. Between launches it may have grown, or taken another's place.
    fn gaps(&self, allocation: Span) -> Vec<Span> {
        let (mut gaps, mut end) = (Vec::new(), allocation.end());
        let taken = self.overlapping(allocation).map(|area| area.span);
        for span in taken.chain([Span {
            bytes: 0,
            ..allocation
        }]) {
            if span.end() < end {
                gaps.push(Span {
                    address: span.end(),
                    bytes: end - span.end(),
                });
            }
            end = span.address;
        }
        gaps
    }

    /// Reads all that the arguments and the variables lead to, ahead of the launch at this position.
    pub fn reach(
        &mut self,
        peer: &Peer,
        (arguments, pointers, variables): (&[u8], &Pointers, &[Span]),
        (writer, position): (&mut RecordingWriter, usize),
    ) -> Result<Reached> {
        let maps: String = peer.ask(Question::Maps)?;
        let mapped = Mapped::new(&maps);
        let mut search = Search {
            memory: self,
            peer,
            reached: Reached::new(),
            unread: VecDeque::new(),
        };
        variables.iter().for_each(|&span| search.take(span));
        let words = mapped.pointers_in_arguments(arguments);
        search.follow(words.clone(), u64::MAX)?;
        // An end pointer lies just past its allocation.
        let loose = words.into_iter().filter(|&word| !search.memory.holds(word));
        search.follow(loose.map(|word| word - 1).collect(), u64::MAX)?;
        search.memory.check_size(&maps)?;
        for &pointer in &pointers.addresses {
            if let Some(last) = search.follow_upward(pointer, pointers, &mapped)? {
                writer.add_reach(pointer, last);
            }
        }

        while let Some(address) = search.unread.pop_front() {
            let area = search.memory.area(address);
            let (found, pointers) =
                peer.read_and_examine(area.span, |bytes| mapped.pointers_in(bytes))?;
            area.take_state(found.into(), writer, position)?;
            search.follow(pointers.concat(), search.memory.max_bytes)?;
        }
        Ok(search.reached)
    }

    fn area(&mut self, address: u64) -> &mut Area {
        (self.areas.get_mut(&address)).expect("an area keeps its address")
    }

    /// Reads the result of a launch. `writer` is given if no other launch will follow.
    pub fn read_again(
        &mut self,
        peer: &Peer,
        reached: &Reached,
        mut writer: Option<&mut RecordingWriter>,
    ) -> Result<()> {
        for &address in reached {
            let area = self.area(address);
            let old = area.now().expect("what was reached has been read");
            if let Some(changed) = peer.read_if_changed(area.span, old)? {
                area.latest = Some(changed.into());
            }
            if let Some(writer) = &mut writer {
                area.store_result(writer)?;
            }
        }
        Ok(())
    }

    fn check_size(&self, maps: &str) -> Result<()> {
        if self.bytes <= self.max_bytes {
            return Ok(());
        }
        let is_any_loaded = ALLOCATOR_SETTINGS
            .iter()
            .any(|(library, _)| maps.contains(library));
        let settings = ALLOCATOR_SETTINGS
            .iter()
            .filter(|(library, _)| !is_any_loaded || maps.contains(library));
        fail!(
            Refused,
            "the launch reaches {} of memory, and --max-size is {}. Allocations are taken whole, and the largest \
             has {}. Raise --max-size, or make the program allocate in smaller pieces:\n  {}",
            binary_size(self.bytes),
            binary_size(self.max_bytes),
            binary_size(self.largest_allocation),
            Vec::from_iter(settings.map(|(_, setting)| *setting)).join("\n  ")
        )
    }

    pub fn write(self, writer: &mut RecordingWriter) -> Result<()> {
        for mut area in self.areas.into_values() {
            match &area.variable {
                Some((image, name)) => writer.add_variable(image, name, area.span.into()),
                None => writer.add_memory(area.span.into(), area.is_on_host, area.continues),
            }
            area.store_result(writer)?;
        }
        Ok(())
    }
}

struct Search<'a> {
    memory: &'a mut Memory,
    peer: &'a Peer<'a>,
    reached: Reached,
    unread: VecDeque<u64>,
}

impl Search<'_> {
    fn take(&mut self, span: Span) {
        let addresses = self.memory.overlapping(span).map(|area| area.span.address);
        self.unread
            .extend(addresses.filter(|&address| self.reached.insert(address)));
    }

    /// Takes the arrays that an argument may point below, and gives the address of the last.
    fn follow_upward(
        &mut self,
        pointer: u64,
        pointers: &Pointers,
        mapped: &Mapped,
    ) -> Result<Option<u64>> {
        if self
            .memory
            .area_at(pointer)
            .is_some_and(|area| area.variable.is_some())
        {
            return Ok(None);
        }
        let arrays = pointers.arrays_above(pointer, self.peer, mapped)?;
        let starts = Vec::from_iter(arrays.iter().map(|it| it.address));
        self.follow(starts.clone(), self.memory.max_bytes)?;
        Ok(starts.into_iter().rfind(|&start| self.memory.holds(start)))
    }

    /// Takes the allocations that the words point into, as far as all memory stays within `max_bytes`. A word in
    /// memory may be left over from an earlier use, so the replay gets to show whether one that is left out matters.
    fn follow(&mut self, mut words: Vec<u64>, max_bytes: u64) -> Result<()> {
        words.sort_unstable();
        words.retain(|&address| {
            let area = self.memory.area_at(address);
            match area.map(|area| (area.span, area.variable.is_some())) {
                Some((span, true)) => {
                    self.take(span);
                    false
                }
                Some((span, false)) => !self.reached.contains(&span.address),
                None => true,
            }
        });
        if words.is_empty() {
            return Ok(());
        }
        for allocation in self.peer.ask::<Vec<Span>>(Question::Allocations(words))? {
            self.memory.split_at(allocation.address)?;
            self.memory.split_at(allocation.end())?;
            let gaps = self.memory.gaps(allocation);
            if self.memory.bytes + gaps.iter().map(|gap| gap.bytes).sum::<u64>() > max_bytes {
                self.memory.left_out.insert(allocation);
                continue;
            }
            for gap in gaps {
                for address in (gap.address..gap.end()).step_by(AREA_BYTES as usize) {
                    let bytes = AREA_BYTES.min(gap.end() - address);
                    self.memory.insert(Span { address, bytes }, None);
                }
            }
            self.memory.largest_allocation = self.memory.largest_allocation.max(allocation.bytes);
            let is_on_host = self.peer.ask(Question::IsOnHost(allocation.address))?;
            for (&address, area) in
                (self.memory.areas).range_mut(allocation.address..allocation.end())
            {
                area.continues |= address > allocation.address;
                area.is_on_host = is_on_host;
            }
            self.take(allocation);
        }
        Ok(())
    }
}

fn copy_of(bytes: &[u8]) -> Result<SharedBytes> {
    let mut copy = MmapMut::map_anon(bytes.len())?;
    copy.copy_from_slice(bytes);
    Ok(copy.into())
}
