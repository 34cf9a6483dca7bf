//! The AQL packets that the shim reads and writes.

use super::signal::Signal;
use std::array::from_fn;

/// Laid out as `hsa_kernel_dispatch_packet_t`. Every kind has its header and its completion signal there.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Packet {
    pub header: u16,
    /// In a vendor's packet, the low byte is the format.
    setup: u16,
    block: [u16; 3],
    _reserved: u16,
    grid: [u32; 3],
    pub private_bytes: u32,
    pub shared_bytes: u32,
    pub kernel_object: u64,
    /// A barrier has its fifth dependency here.
    pub arguments: u64,
    /// Only AMD's extended dispatch has it.
    dependency: u64,
    pub completion: u64,
}

const _: () = assert!(size_of::<Packet>() == 64);

/// `hsa_packet_type_t`.
const VENDOR: u8 = 0;
const DISPATCH: u8 = 2;
const BARRIER_AND: u16 = 3;

/// AMD's extended dispatch counts the grid in clusters. In the second format its dependency is another field.
const EXTENDED: u8 = 3;
const EXTENDED_WITH_DESCRIPTOR: u8 = 4;

/// The header's bits for waiting until all earlier packets have finished, and for fences of system scope.
const AFTER_ALL_WITH_FENCES: u16 = 1 << 8 | 2 << 9 | 2 << 11;

#[derive(Clone, Copy)]
pub struct Shape {
    pub threads: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
}

impl Packet {
    /// Lowers the signal once the packet processor has come this far.
    pub fn mark(signal: Signal) -> Self {
        Self {
            header: BARRIER_AND,
            completion: signal.0,
            ..Self::default()
        }
    }

    /// Lowers the signal once all earlier packets have finished, and the host can see what they wrote.
    pub fn fence(signal: Signal) -> Self {
        Self {
            header: BARRIER_AND | AFTER_ALL_WITH_FENCES,
            ..Self::mark(signal)
        }
    }

    /// Holds the queue until the signal is 0.
    pub fn gate(signal: Signal) -> Self {
        Self {
            arguments: signal.0,
            ..Self::fence(Signal(0))
        }
    }

    /// Also waits for the signal that a dispatch depends on.
    pub fn ahead_of(self, dispatch: &Self) -> Self {
        match (dispatch.header as u8, dispatch.setup as u8) {
            (VENDOR, EXTENDED) => Self {
                arguments: dispatch.dependency,
                ..self
            },
            _ => self,
        }
    }

    /// `None` for a packet that launches no kernel.
    pub fn shape(&self) -> Option<Shape> {
        let block = self.block.map(|threads| u32::from(threads).max(1));
        let (threads, cluster) = match (self.header as u8, self.setup as u8) {
            (DISPATCH, _) => (self.grid, None),
            (VENDOR, EXTENDED | EXTENDED_WITH_DESCRIPTOR) => {
                let [x, y_and_z, sizes] = self.grid;
                let clusters = [x, y_and_z & 0xffff, y_and_z >> 16];
                let cluster: [u32; 3] = from_fn(|axis| (sizes >> (8 * axis) & 0xff).max(1));
                let threads =
                    |axis: usize| clusters[axis].saturating_mul(cluster[axis] * block[axis]);
                (from_fn(threads), Some(cluster).filter(|&it| it != [1; 3]))
            }
            _ => return None,
        };
        Some(Shape {
            threads: threads.map(|threads| threads.max(1)),
            block,
            cluster,
        })
    }
}
