//! Calls of the functions that the driver supplies.

use super::{Lowered, Lowering, masks, unsupported, value_in};
use crate::emulator::engine::grid::Placement;
use crate::emulator::engine::incident::Incident;
use crate::emulator::engine::instruction::{Kind, Use};
use crate::emulator::engine::memory::{SHARED_APERTURE, View, owner, read_available};
use crate::emulator::engine::row::{UNWRITTEN, lanes};
use crate::emulator::engine::spaces::Spaces;
use crate::emulator::engine::wave::Half;
use crate::emulator::ptx::launch::Call;
use crate::emulator::ptx::syntax::Operand;

impl Lowering<'_> {
    /// The arguments are in the transfer rows, and the result goes there.
    pub(super) fn call_external(&mut self, name: &str, arguments: &[Operand]) -> Lowered {
        let is_launch = ["LaunchDevice", "GetParameterBuffer"].map(|part| name.contains(part));
        if is_launch.contains(&true) {
            return unsupported(format!("`{name}`: a kernel cannot launch another"));
        }
        let Some(externals) = self.launch.externals.cloned() else {
            return unsupported(format!("`{name}`, which the module does not define"));
        };
        let slots = self.slots(arguments).into_iter();
        let slots = Vec::from_iter(slots.map(|(_, rows)| (rows.start, rows.len().min(2) as u16)));
        let (name, pc, result) = (name.to_owned(), self.pc, self.launch.kernel.transfer + 1);
        let block = Placement {
            size: self.launch.block,
            ..Placement::default()
        };
        self.next_part();
        // It lists no reads, since the check of values would make the call again to see what they do.
        self.part.writes.push(Use::rows(result, 2));
        (self.part.kind, self.part.is_ordered) = (Some(Kind::Branch), true);
        self.part.polls = true;
        self.each_warp(move |wave, spaces| {
            let (memory, mut outcome) = (spaces.global.memory(), Ok(()));
            for lane in lanes(wave.exec() as u32) {
                let (half, thread) = (&wave.halves[0], wave.halves[0].first_thread + lane);
                let given = externals.call(&Call {
                    name: &name,
                    arguments: &Vec::from_iter(
                        slots.iter().map(|&rows| value_in(wave, rows, lane)),
                    ),
                    group: [0, 1, 2].map(|axis| wave.word(masks::GROUP + axis)),
                    thread: block.thread_id(thread),
                    read: &|address, buffer| read_generic(spaces, (half, lane), address, buffer),
                    memory,
                });
                match given {
                    Ok(bits) => {
                        *wave.lane_mut(result, lane) = bits as u32;
                        *wave.lane_mut(result + 1, lane) = (bits >> 32) as u32;
                    }
                    // The other lanes make their calls too, as each prints its own failed assertion.
                    Err(finding) => outcome = outcome.and(Err(Incident::new(*finding, thread, pc))),
                }
            }
            spaces.activity.effects += 1;
            // It may have freed memory.
            *spaces.global = View::new(memory);
            outcome
        });
        self.next_part();
        Ok(())
    }
}

/// Copies what one lane sees at a generic address, and says how many bytes there were.
fn read_generic(
    spaces: &Spaces,
    (half, lane): (&Half, usize),
    address: u64,
    buffer: &mut [u8],
) -> usize {
    let offset = address as u32 as usize;
    let mut copy = |end: u32, byte: &dyn Fn(usize) -> u8| {
        let places = buffer.iter_mut().zip(offset..end as usize);
        places.map(|(to, at)| *to = byte(at)).count()
    };
    match address >> 32 << 32 {
        SHARED_APERTURE => copy(spaces.shared.allowed, &|at| spaces.shared.bytes[at]),
        _ if owner::mark_of(address).is_some() => copy(spaces.private_bytes, &|at| {
            let word = half.private.get(at / 4);
            word.map_or(UNWRITTEN, |word| word[lane].to_le_bytes()[at % 4])
        }),
        _ => read_available(spaces.global.memory(), address, buffer),
    }
}
