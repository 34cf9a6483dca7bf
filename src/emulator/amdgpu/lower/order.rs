//! Works out whether a load or a store is atomic or volatile, from its cache-control bits.
//!
//! The patterns are those of LLVM's memory model for each family. An atomic access only bypasses the caches
//! within its scope. A volatile one bypasses all of them and is waited for at once.

use super::Translator;
use super::control::{is_fence, is_hint};
use crate::emulator::amdgpu::decode::Format;
use crate::emulator::engine::access::{Order, Scope};

impl Translator<'_> {
    pub(super) fn order(&self, stores: bool) -> Order {
        let unmarked = if stores {
            Order::PlainOrAtomic
        } else {
            Order::Plain
        };
        let device = Order::Atomic(Scope::Device);
        let is_buffer = match self.instruction.format {
            _ if !self.finds_purposes => return unmarked,
            Format::Smem => {
                return if self.is_scalar_coherent() {
                    device
                } else {
                    unmarked
                };
            }
            Format::Flat | Format::Global => false,
            Format::Buffer => true,
            _ => return unmarked,
        };
        let bit = |flat, buffer| self.bit(if is_buffer { buffer } else { flat });
        let unless_volatile = |order| match self.is_waited_for_alone(stores) {
            true => Order::Volatile,
            false => order,
        };
        let by_level = |level| match level {
            0 => Order::Plain,
            1 => Order::Atomic(Scope::Group),
            2 => device,
            _ => unless_volatile(device),
        };
        match self.generation {
            12 => by_level(self.field(51, 50)),
            9 if self.isa.is_cdna3_or_later() => {
                let (sc0, sc1, streams) = (bit(16, 14), bit(25, 15), self.bit(17));
                by_level(u32::from(sc0 && (sc1 || !streams)) + 2 * u32::from(sc1))
            }
            11 => match (self.bit(14), self.bit(13), bit(15, 12)) {
                (_, true, false) => Order::Volatile,
                (true, false, _) if !stores => device,
                _ => unmarked,
            },
            _ if stores => unless_volatile(unmarked),
            _ if bit(16, 14) => unless_volatile(device),
            _ => unmarked,
        }
    }

    fn is_scalar_coherent(&self) -> bool {
        match self.generation {
            ..=10 => self.bit(16),
            11 => self.bit(14),
            _ => self.field(22, 21) != 0,
        }
    }

    /// True if a wait for this access comes next, and is not part of a fence or of what follows.
    fn is_waited_for_alone(&self, stores: bool) -> bool {
        let mut is_waited_for = false;
        for (next, _) in self.code_from(self.next_pc()) {
            if !is_hint(next.name) {
                let has_own_wait = next.name.starts_with("s_barrier")
                    || next.name.contains("atomic")
                    || matches!(next.name, "s_setpc_b64" | "s_swappc_b64");
                return is_waited_for && !is_fence(next.name) && !(stores && has_own_wait);
            }
            is_waited_for |= self.left_in_flight(&next, stores) == Some(0);
        }
        false
    }
}
