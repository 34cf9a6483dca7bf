//! Which counter an instruction raises, and what a wait asks for.
//!
//! The rules are those of the memory models in LLVM's "AMDGPU Usage" guide, and of its pass that inserts waits.

use super::{Translator, instruction_at};
use crate::emulator::amdgpu::decode::{Format, Instruction};
use crate::emulator::engine::access::Transfer;
use crate::emulator::engine::instruction::Kind;
use crate::emulator::engine::instruction::counting::{
    Counting, Lanes, QUEUES, Queue, Reach, Start, Wait,
};

/// How far after a barrier to look for its wait.
const LATE_WAIT_INSTRUCTIONS: usize = 96;

/// A generation's queues. Before gfx12 the shared and the scalar one have one counter.
struct Queues {
    loads: Queue,
    /// gfx9 counts stores with the loads.
    stores: Option<Queue>,
    shared: Queue,
    scalar: Queue,
}

const fn queue(number: usize, counter: &'static str, depth: Option<u32>) -> Queue {
    Queue {
        number,
        counter,
        operation: "load",
        depth,
        fills_in_order: depth.is_some(),
    }
}

static GFX9: Queues = Queues {
    loads: queue(0, "vmcnt", Some(63)),
    stores: None,
    shared: queue(2, "lgkmcnt", Some(15)),
    scalar: queue(3, "lgkmcnt", None),
};

static GFX10: Queues = Queues {
    loads: queue(0, "vmcnt", Some(63)),
    stores: Some(queue(1, "vscnt", Some(63))),
    shared: queue(2, "lgkmcnt", Some(63)),
    scalar: queue(3, "lgkmcnt", None),
};

static GFX12: Queues = Queues {
    // Its loads lower the counter in order, but may write their registers in any.
    loads: Queue {
        fills_in_order: false,
        ..queue(0, "loadcnt", Some(63))
    },
    stores: Some(queue(1, "storecnt", Some(63))),
    shared: queue(2, "dscnt", Some(63)),
    scalar: queue(3, "kmcnt", None),
};

impl Queues {
    fn all(&'static self) -> impl Iterator<Item = &'static Queue> {
        [&self.loads, &self.shared, &self.scalar]
            .into_iter()
            .chain(&self.stores)
    }

    fn of_stores(&'static self) -> &'static Queue {
        self.stores.as_ref().unwrap_or(&self.loads)
    }
}

/// The counters that `s_waitcnt` has fields for: the name, the value, and the value that asks for nothing.
pub fn waitcnt_fields(generation: u32, wait: &Instruction) -> [(&'static str, u32, u32); 3] {
    let field = |high, low| wait.field(high, low);
    let split = field(15, 14) << 4 | field(3, 0);
    let (vector, export, other) = match generation {
        9 => (split, field(6, 4), (field(11, 8), 15)),
        10 => (split, field(6, 4), (field(13, 8), 63)),
        _ => (field(15, 10), field(2, 0), (field(9, 4), 63)),
    };
    [
        ("vmcnt", vector, 63),
        ("expcnt", export, 7),
        ("lgkmcnt", other.0, other.1),
    ]
}

impl Translator<'_> {
    fn queues(&self) -> &'static Queues {
        match self.generation {
            9 => &GFX9,
            10 | 11 => &GFX10,
            _ => &GFX12,
        }
    }

    pub(super) fn counting(&self, kind: Kind) -> Counting {
        let mut counting = Counting {
            waits: self.waits(&self.instruction),
            starts: self.starts(kind),
            ..Counting::default()
        };
        if kind == Kind::Barrier {
            counting.emptied_after = self.emptied_after();
        }
        counting
    }

    /// The value to which an instruction lets a counter fall, if it waits for that one.
    fn awaited(&self, wait: &Instruction, counter: &str) -> Option<u32> {
        match wait.name.strip_prefix("s_wait")? {
            "_idle" => Some(0),
            "cnt" if self.generation == 12 => Some(0),
            "cnt" => {
                let mut fields = waitcnt_fields(self.generation, wait).into_iter();
                fields.find_map(|(name, left, _)| (name == counter).then_some(left))
            }
            // The register's value is added to the constant. It is not known here, and 0 reports least.
            names if wait.format == Format::Sopk => {
                names.ends_with(counter).then(|| wait.field(5, 0))
            }
            // With two counters, the last has the low byte.
            names => {
                let position = names.rsplit('_').position(|name| name == counter)? as u32;
                Some(wait.field(8 * position + 5, 8 * position))
            }
        }
    }

    /// If the instruction waits for loads from global memory, or else for stores to it, how many may stay in flight.
    pub(super) fn left_in_flight(&self, instruction: &Instruction, stores: bool) -> Option<u32> {
        let queue = if stores {
            self.queues().of_stores()
        } else {
            &self.queues().loads
        };
        let mut waits = self.waits(instruction).into_iter();
        waits.find_map(|wait| (wait.queue.number == queue.number).then_some(wait.left))
    }

    fn waits(&self, instruction: &Instruction) -> Vec<Wait> {
        let wait = |queue: &'static Queue| {
            let left = self.awaited(instruction, queue.counter)?;
            (left < queue.depth.unwrap_or(1)).then_some(Wait { queue, left })
        };
        self.queues().all().filter_map(wait).collect()
    }

    fn starts(&self, kind: Kind) -> Vec<Start> {
        let (queues, name) = (self.queues(), self.instruction.name);
        let start = |queue, lanes, reach| Start {
            queue,
            lanes,
            ends_batch: true,
            reach,
        };
        let first = self.accesses.first().map(|access| access.transfer);
        let returns = !self.uses.writes.is_empty();
        let vector = |lanes| match first {
            Some(Transfer::Load { .. }) if !returns => start(&queues.loads, lanes, Reach::Nobody),
            _ => start(
                if returns {
                    &queues.loads
                } else {
                    queues.of_stores()
                },
                lanes,
                if self.target.splits_groups {
                    Reach::Wave
                } else {
                    Reach::Group
                },
            ),
        };
        let shared = |lanes| start(&queues.shared, lanes, Reach::Wave);
        let bare = |queue| vec![start(queue, Lanes::All, Reach::Group)];
        match (kind, self.instruction.format) {
            _ if self.is_skipped() => Vec::new(),
            (Kind::Fence, _) if name.starts_with("global_wb") => bare(queues.of_stores()),
            (Kind::Fence, _) => bare(&queues.loads),
            (Kind::Flat, _) => vec![vector(Lanes::Unshared), shared(Lanes::Shared)],
            (Kind::Global | Kind::Private, _) => vec![vector(Lanes::All)],
            (_, Format::Ds) => vec![shared(Lanes::All)],
            (_, Format::Smem) => bare(&queues.scalar),
            _ if name.starts_with("s_sendmsg_rtn") => bare(&queues.scalar),
            _ => Vec::new(),
        }
    }

    /// The queues that are emptied on some path from this barrier, before the wave goes on to shared memory or
    /// writes to global memory. Clang's `__gpu_sync_threads` puts its fence, and so its waits, there.
    fn emptied_after(&self) -> [bool; QUEUES] {
        let mut emptied = [self.target.excuses_barriers; QUEUES];
        let mut paths = std::collections::VecDeque::from([self.next_pc()]);
        for _ in 0..LATE_WAIT_INSTRUCTIONS {
            let Some(pc) = paths.pop_front() else { break };
            let Some(next) = instruction_at(self.isa, self.fetch, pc) else {
                continue;
            };
            for wait in self.waits(&next) {
                emptied[wait.queue.number] |= wait.left == 0;
            }
            let ends_search = match next.format {
                Format::Ds | Format::Flat => true,
                Format::Global => next.name.contains("store") || next.name.contains("atomic"),
                Format::Buffer => self.isa.has_architected_scratch() && next.name.contains("store"),
                _ if next.name == "s_barrier_wait" => false,
                _ => ["s_barrier", "s_endpgm", "s_setpc", "s_swappc"]
                    .iter()
                    .any(|start| next.name.starts_with(start)),
            };
            if next.format == Format::Sopp && next.name.contains("branch") {
                paths.push_back(next.branch_target(pc));
            }
            if !ends_search && next.name != "s_branch" {
                paths.push_back(pc + next.length as u64);
            }
        }
        emptied
    }
}
