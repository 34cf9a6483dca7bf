//! Holds what random instructions are said to read and write, unnamed registers included, to what their ops do.

use crate::emulator::amdgpu::lower::{Target, block, instruction_at};
use crate::emulator::amdgpu::processor::Isa;
use crate::emulator::engine::convoy::Convoy;
use crate::emulator::engine::instruction::{Instruction, Role, Use};
use crate::emulator::engine::memory::{AddressSpace, SharedMemory, View};
use crate::emulator::engine::op::Block;
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::spaces::{Activity, Spaces};
use crate::emulator::engine::wave::{Mode, sgpr};
use crate::emulator::engine::waves::Waves;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;

/// As far as an operand at the last register reaches.
const ROWS: RowId = row::AGPR0 + 256 + 32;
/// Of each mnemonic.
const SAMPLES: u32 = 2;

fn random(seed: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish()
}

/// One wave whose registers all differ from those of the other `side`.
fn state(size: usize, side: u32) -> Waves {
    let mut waves = Waves::new(1, size);
    waves.reserve_rows(ROWS.into());
    let mut wave = waves.wave(0);
    for row in row::VGPR0..ROWS {
        wave.scatter(
            row,
            &std::array::from_fn(|lane| random((side, row, lane)) as u32),
            u64::MAX,
        );
    }
    for register in 0..sgpr::SCC {
        wave.set_word(register, random((side, register)) as u32);
    }
    wave.set_word(sgpr::SCC, side);
    wave.set_word(sgpr::M0, 1 + side);
    waves
}

fn run(block: &Block, mut waves: Waves) -> Waves {
    let memory = AddressSpace::new(0);
    let mut spaces = Spaces {
        global: &mut View::new(&memory),
        shared: &mut SharedMemory::new(0, 0),
        private_bytes: 0,
        checks: &mut None,
        activity: &mut Activity::default(),
        membership: &mut None,
    };
    let mut convoy = Convoy::new(&mut waves, 1, 0);
    assert!(
        block
            .ops
            .iter()
            .all(|op| op.run(&mut convoy, &mut spaces).is_ok())
    );
    waves
}

/// Copies the bits that `uses` name, as `from` resolves them before the instruction, in the lanes of `lanes`.
fn copy(uses: &[Use], start: &Waves, from: &mut Waves, to: &mut Waves, lanes: u64) {
    let (from, mut to) = (from.wave(0), to.wave(0));
    for used in uses {
        let blend = |new: u32, old: u32| new & used.bits | old & !used.bits;
        for register in used.resolve(&start.units()[0]) {
            if used.is_vector() {
                let (new, old) = (from.gather(register), to.gather(register));
                to.scatter(
                    register,
                    &std::array::from_fn(|lane| blend(new[lane], old[lane])),
                    lanes,
                );
            } else {
                let word = blend(from.word(register as u8), to.word(register as u8));
                to.set_word(register as u8, word);
            }
        }
    }
}

fn agree(a: &Waves, b: &Waves) -> bool {
    let scalars = |waves: &Waves| {
        Vec::from_iter((0..=sgpr::SCC).map(|register| waves.units()[0].word(register)))
    };
    let mut halves = a.halves().iter().zip(b.halves());
    scalars(a) == scalars(b)
        && halves.all(|(a, b)| {
            (row::VGPR0.into()..ROWS.into()).all(|row: usize| a.rows[row] == b.rows[row])
        })
}

fn check(
    block: &Block,
    instruction: &Instruction,
    start: &Waves,
    other: &Waves,
) -> Result<(), &'static str> {
    let (mut before, mut alike) = (start.clone(), other.clone());
    let is_masked = instruction
        .reads
        .iter()
        .any(|read| read.role == Role::Enable);
    let lanes = if is_masked {
        before.wave(0).exec()
    } else {
        u64::MAX
    };
    copy(&instruction.reads, start, &mut before, &mut alike, u64::MAX);
    let (mut after, mut alike) = (run(block, start.clone()), run(block, alike));
    copy(&instruction.writes, start, &mut after, &mut before, lanes);
    if !agree(&before, &after) {
        return Err("writes more than it says");
    }
    copy(&instruction.writes, start, &mut alike, &mut before, lanes);
    agree(&before, &after)
        .then_some(())
        .ok_or("reads more, or writes less, than it says")
}

#[test]
fn instructions_read_and_write_what_they_say() {
    // The top nine bits of the encodings that random words seldom hit.
    let prefixes = [
        0x17d, 0x17e, 0x0fc, 0x0f8, 0x1a0, 0x1a3, 0x1a4, 0x1a5, 0x1a7, 0x198, 0x1a8, 0x1ab, 0x1ac,
        0x1ae,
    ];
    let mut failures = Vec::new();
    for (isa, size) in [(Isa::Gfx942, 64), (Isa::Gfx120, 32)] {
        let target = Target {
            is_observed: true,
            ..Target::bare(isa, size)
        };
        let (states, mut counts) = ([0, 1].map(|side| state(size, side)), HashMap::new());
        for seed in 0..12_000 {
            // Modifiers are mostly off, as most of them rule most instructions out.
            let modifiers = if seed % 3 == 0 {
                0
            } else {
                0x1f << 59 | 0xff00
            };
            let mut bits = u128::from(random(seed)) | u128::from(random(!seed)) << 64;
            if let Some(&prefix) = prefixes.get(seed % 19) {
                bits = bits & !(0x1ff << 23 | if prefix > 0x180 { modifiers } else { 0 })
                    | prefix << 23;
            }
            let bytes = bits.to_le_bytes();
            let fetch = |pc: u64, buffer: &mut [u8]| {
                let code = if pc == 0 { &bytes[..12] } else { &[] };
                (&mut &*code).read(buffer).unwrap()
            };
            let Some(decoded) = instruction_at(isa, &fetch, 0) else {
                continue;
            };
            let count = counts.entry(decoded.name).or_insert(0);
            if *count == SAMPLES {
                continue;
            }
            let block = block(target, Mode::default(), &fetch, 0);
            let Some(instruction) = block
                .listing
                .first()
                .filter(|it| !it.touches_memory() && !it.ops.is_empty())
            else {
                continue;
            };
            let side = *count as usize % 2;
            *count += 1;
            if let Err(why) = check(&block, instruction, &states[side], &states[1 - side]) {
                failures.push(format!(
                    "{isa:?} {} {:02x?} {why}",
                    decoded.mnemonic(),
                    &bytes[..decoded.length]
                ));
            }
        }
        let covered = counts.values().filter(|&&count| count > 0).count();
        assert!(covered > 500, "only {covered} mnemonics of {isa:?}");
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
