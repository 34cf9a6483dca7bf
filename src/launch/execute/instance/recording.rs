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
        // The recording's buffers come first, and cover its memory in order.
        let starts = plan.buffers.iter().take_while(|it| it.symbol.is_none());
        let starts: Vec<_> = starts
            .map_while(|it| Some(it.recorded.as_ref()?.address))
            .collect();
        let (mut memory, mut unplaced) = (Vec::new(), Vec::new());
        for allocation in &recorded.keys.memory {
            let region = allocation.region();
            let [first, end] = [region.address, region.end()]
                .map(|address| starts.partition_point(|&start| start < address));
            match (first..end).map(&shared).collect::<Option<Vec<_>>>() {
                Some(parts) => memory.push((region, parts[0].address)),
                None => unplaced.push(allocation),
            }
        }
        let in_place = placement::allocate_in_place(device, &unplaced)?;
        self.allocations.extend(&in_place);
        for (index, allocation) in unplaced.iter().enumerate() {
            let (region, label) = (allocation.region(), placement::label(allocation));
            let (room, address) = match in_place.iter().find(|span| span.contains(region)) {
                Some(&span) => (placement::share_of(span, &unplaced, index), region.address),
                None => {
                    let room =
                        self.allocate_guarded(device, region.bytes + MOVE_UNIT, 1, &label)?;
                    (
                        room,
                        room.address + region.address.wrapping_sub(room.address) % MOVE_UNIT,
                    )
                }
            };
            if let Some(guards) = &mut self.guards {
                let guard =
                    Guard::around_recorded(label, room, Region { address, ..region }, guards.len());
                guards.push_mut(guard).write_pattern(device)?;
            }
            memory.push((region, address));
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
        self.placement = Placement::new(memory, variables, code);
        Ok(())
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
