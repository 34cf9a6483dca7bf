//! The part of an instance that comes from a recording.

use super::Instance;
use crate::backends::amd::statics::range_name;
use crate::backends::{Device, Region};
use crate::data::Comparison;
use crate::fail;
use crate::launch::blob::Blob;
use crate::launch::execute::guard::Guard;
use crate::launch::execute::placement::{self, MOVE_UNIT, Placement};
use crate::launch::execute::transfer;
use crate::launch::file::{Block, Memory, Recorded};
use crate::launch::plan::Step;
use anyhow::Result;

/// A buffer that was not as recorded where the program went on to overwrite it.
pub struct Covered {
    /// How many launches had run.
    pub launches: usize,
    /// Its position in the plan.
    pub buffer: usize,
    pub comparison: Comparison,
}

impl Instance<'_> {
    /// Compares what the program's writes ahead of the step at `position` will hide from the final check.
    pub(super) fn compare_overwritten(
        &self,
        device: &mut dyn Device,
        position: usize,
    ) -> Result<Vec<Covered>> {
        let step = self.plan.steps.get(position);
        let Some(overwritten) = step.and_then(|step| step.overwritten.as_deref()) else {
            return Ok(Vec::new());
        };
        let (placement, mut covered) = (&self.placement, Vec::new());
        for (index, (buffer, &region)) in self.plan.buffers.iter().zip(&self.buffers).enumerate() {
            let Some((_, address)) = buffer
                .reference()
                .filter(|it| overwritten.may_touch(it.1, region.bytes))
            else {
                continue;
            };
            let fresh = || Comparison::new(buffer.array.element, buffer.tolerance);
            let examine = |offset, piece: &[u8], expected: &mut Vec<u8>| {
                piece.clone_into(expected);
                placement.apply(overwritten, address + offset, expected)?;
                let mut part = fresh();
                part.feed(piece, expected, None);
                Ok(part)
            };
            let mut comparison = fresh();
            transfer::download(device, region, examine, |_, _, part| {
                comparison.append(part);
                Ok(())
            })?;
            covered.extend((comparison.differing > 0).then_some(Covered {
                launches: position,
                buffer: index,
                comparison,
            }));
        }
        Ok(covered)
    }

    /// Allocates a recording's memory, and finds its variables.
    pub(super) fn place_recording(
        &mut self,
        device: &mut dyn Device,
        shared: impl Fn(usize) -> Option<Region>,
    ) -> Result<()> {
        let plan = self.plan;
        let Some(recorded) = &plan.recorded else {
            return Ok(());
        };
        let (mut memory, mut reaches) = (Vec::new(), Vec::new());
        for ((range, allocations), shift) in self.place_blocks(device, recorded, shared)? {
            let placed = |region: Region| (region, region.address.wrapping_add(shift));
            memory.extend(allocations.iter().map(|it| placed(it.region())));
            let pointers = recorded.keys.reaches.iter().map(|it| Region {
                address: it.address.0,
                bytes: 0,
            });
            reaches.extend(pointers.filter(|&it| range.contains(it)).map(placed));
        }
        let mut variables = Vec::new();
        for (step, recorded) in &plan.recorded_variables {
            let found = device.global(plan.steps[*step].function.module, &recorded.name)?;
            let found = found.filter(|found| found.bytes >= recorded.bytes);
            variables.extend(found.map(|found| (recorded.region(), found.address)));
        }
        let mut code = Vec::new();
        for step in plan.steps.iter().filter(|step| step.constructors.is_some()) {
            if let Some(region) = recorded.code_of(&step.file) {
                let first_byte = device.global(step.function.module, &range_name(&(0..1)))?;
                code.extend(first_byte.map(|found| (region, found.address)));
            }
        }
        self.placement = Placement::new(memory, variables, code, reaches);
        Ok(())
    }

    /// Gives each of the recording's blocks with how far it has moved.
    fn place_blocks<'r>(
        &mut self,
        device: &mut dyn Device,
        recorded: &'r Recorded,
        shared: impl Fn(usize) -> Option<Region>,
    ) -> Result<Vec<(Block<'r>, u64)>> {
        // The recording's buffers come first, and cover its memory in order.
        let starts = self
            .plan
            .buffers
            .iter()
            .take_while(|it| it.symbol.is_none());
        let starts = Vec::from_iter(starts.map_while(|it| Some(it.recorded.as_ref()?.address)));
        let (mut placed, mut unplaced) = (Vec::new(), Vec::new());
        for block @ (range, _) in recorded.blocks() {
            let [first, end] = [range.address, range.end()]
                .map(|address| starts.partition_point(|&start| start < address));
            let shift_of = |at: usize| Some(shared(at)?.address.wrapping_sub(starts[at]));
            match shift_of(first)
                .filter(|&shift| (first..end).all(|at| shift_of(at) == Some(shift)))
            {
                Some(shift) => placed.push((block, shift)),
                None => unplaced.push(block),
            }
        }
        let memory = Vec::from_iter(unplaced.iter().flat_map(|(_, allocations)| *allocations));
        let in_place = placement::allocate_in_place(device, &memory)?;
        self.allocations
            .extend(in_place.iter().map(|(span, _)| span));
        let span_of = |it: &Memory| in_place.iter().find(|(span, _)| span.contains(it.region()));
        self.has_misplaced_host_memory = (memory.iter())
            .any(|it| it.host && span_of(it).is_none_or(|(_, is_on_host)| !is_on_host));
        let regions = Vec::from_iter(memory.iter().map(|it| it.region()));
        for block @ (range, allocations) in unplaced {
            let shift = match allocations.iter().map(span_of).collect::<Option<Vec<_>>>() {
                Some(spans) => {
                    let first = regions.partition_point(|it| it.address < range.address);
                    for (index, &(span, _)) in (first..).zip(spans) {
                        self.guard_recorded(device, memory[index], span, &regions, index)?;
                    }
                    0
                }
                None => self.move_block(device, (range, allocations))?,
            };
            placed.push((block, shift));
        }
        Ok(placed)
    }

    /// Allocates a block wherever the device likes, and says how far it has moved.
    fn move_block(&mut self, device: &mut dyn Device, (range, allocations): Block) -> Result<u64> {
        let label = match allocations {
            [only] => placement::label(only),
            _ => format!("{} with its neighbours", placement::label(&allocations[0])),
        };
        let room = self.allocate_guarded(device, range.bytes + MOVE_UNIT, 1, &label)?;
        let address = room.address + range.address.wrapping_sub(room.address) % MOVE_UNIT;
        let shift = address.wrapping_sub(range.address);
        let moved = Vec::from_iter(allocations.iter().map(|it| Region {
            address: it.address.0.wrapping_add(shift),
            bytes: it.bytes,
        }));
        for (index, allocation) in allocations.iter().enumerate() {
            self.guard_recorded(device, allocation, room, &moved, index)?;
        }
        Ok(shift)
    }

    /// Guards the share of `room` around an allocation that lies at `regions[index]`.
    fn guard_recorded(
        &mut self,
        device: &mut dyn Device,
        allocation: &Memory,
        room: Region,
        regions: &[Region],
        index: usize,
    ) -> Result<()> {
        let Some(guards) = &mut self.guards else {
            return Ok(());
        };
        let (label, share) = (
            placement::label(allocation),
            placement::share_of(room, regions, index),
        );
        let guard = Guard::around_recorded(label, share, regions[index], guards.len());
        guards.push_mut(guard).write_pattern(device)
    }

    /// The step's argument block, with a recording's addresses made the device's.
    pub(super) fn arguments_of(&self, step: &Step) -> Result<Blob> {
        let mut block = step.arguments.clone();
        if step.has_recorded_addresses
            && let Err(offset) = self.placement.move_arguments(&mut block.bytes)
        {
            fail!(
                Refused,
                "byte {offset} of the arguments of {} begins what may be a pointer, and it is not aligned. {} cannot \
                 give that memory its recorded address, and moves only aligned pointers; try `-d emu`",
                step.kernel().demangled(),
                self.plan.choice.device.id
            );
        }
        Ok(block)
    }

    /// Whether any of a recording's memory is not at its recorded address.
    pub fn has_moved_memory(&self) -> bool {
        self.placement.has_moved_memory
    }
}
