//! Ops that copy values between the lanes of a wave, or from the scalar unit to all of them.

use super::convoy::Convoy;
use super::incident::Executed;
use super::op::Action;
use super::row::{ROW_LANES, Row, RowId, lanes, vector_starts};
use super::spaces::Spaces;
use super::wave::{Wave, Word, sgpr};
use crate::vectors::Vectors;

/// Puts a scalar register, or a constant, in one of the rows from [`row::SPLAT`](super::row::row::SPLAT) on.
pub struct Broadcast(pub RowId, pub Word);

impl Action for Broadcast {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, _: &mut Spaces) -> Executed {
        let row = self.0;
        let word = match self.1 {
            Word::Constant(word) => word,
            Word::Register(register) => match convoy.common(|unit| unit.word(register)) {
                Some(word) => word,
                None => {
                    return v.call(
                        #[inline(always)]
                        || {
                            for wave in lanes(convoy.members()) {
                                let waves = &mut *convoy.waves;
                                let word = waves.units()[wave].word(register);
                                waves.splat(row, waves.halves_of(1 << wave), word);
                            }
                            Ok(())
                        },
                    );
                }
            },
        };
        convoy.waves.splat(row, convoy.halves(), word);
        Ok(())
    }
}

/// The lane that each lane reads, modulo the wave's size.
#[derive(Clone)]
pub enum Picks {
    /// With the mask of the lanes that have one to read.
    Fixed(Box<[Row; 2]>, u64),
    InRow(RowId),
}

impl Picks {
    pub fn fixed(pick: impl Fn(usize) -> Option<usize>) -> Self {
        let row = |first: usize| {
            Row(std::array::from_fn(|lane| {
                pick(first + lane).unwrap_or(0) as u32
            }))
        };
        let exists = (0..64).fold(0, |mask, lane| {
            mask | u64::from(pick(lane).is_some()) << lane
        });
        Self::Fixed(Box::new([row(0), row(ROW_LANES)]), exists)
    }
}

/// What a permutation does about a source lane that is inactive or does not exist.
#[derive(Clone, Copy)]
pub struct Edges {
    /// An inactive lane is read like any other.
    pub fetch_inactive: bool,
    /// If true, the reading lane gets 0. If false, its destination is left unchanged.
    pub zero_fill: bool,
}

pub struct Permute {
    pub source: RowId,
    pub destination: RowId,
    pub picks: Picks,
    pub edges: Edges,
    /// The lanes that may take part, if active.
    pub writable: u64,
    /// The register that gets the mask of those that did.
    pub served: u8,
}

impl Action for Permute {
    #[inline(always)]
    fn run<V: Vectors>(&self, v: V, convoy: &mut Convoy, _: &mut Spaces) -> Executed {
        convoy.each_wave_with(
            sgpr::overlaps_exec(self.served, 2),
            #[inline(always)]
            |wave| {
                self.in_wave(v, wave);
                Ok(())
            },
        )
    }
}

impl Permute {
    #[inline(always)]
    fn in_wave<V: Vectors>(&self, v: V, wave: &mut Wave) {
        let (exec, size) = (wave.exec(), wave.size());
        let (mut table, mut served) = ([0; 64], 0);
        for (words, half) in table
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(wave.halves.iter().cycle())
        {
            *words = half.rows[usize::from(self.source)].0;
        }
        let reads_all = self.edges.fetch_inactive || exec.count_ones() as usize == size;
        for (number, half) in wave.halves.iter_mut().enumerate() {
            let shift = 32 * (number & 1);
            let (picks, mut found) = match &self.picks {
                Picks::Fixed(rows, exists) => (&rows[number & 1], (exists >> shift) as u32),
                Picks::InRow(row) => (&half.rows[usize::from(*row)], u32::MAX),
            };
            if !reads_all {
                found &= (0..ROW_LANES).fold(0, |mask, lane| {
                    mask | ((exec >> (picks[lane] % 64) & 1) as u32) << lane
                });
            }
            let taking = if self.edges.zero_fill {
                u32::MAX
            } else {
                found
            } & ((exec & self.writable) >> shift) as u32;
            let values = look_up(v, &table, size, picks).only(v, found);
            half.rows[usize::from(self.destination)].blend(v, &values, taking);
            served |= u64::from(taking) << shift;
        }
        wave.set_mask(self.served, served);
    }
}

/// `table` repeats after `size` words.
#[inline(always)]
fn look_up<V: Vectors>(v: V, table: &[u32; 64], size: usize, picks: &Row) -> Row {
    let mut values = Row::default();
    if V::WORDS < 16 && size > ROW_LANES || V::WORDS < 8 {
        for lane in 0..ROW_LANES {
            values[lane] = table[picks[lane] as usize % 64];
        }
        return values;
    }
    let vectors = if V::WORDS < 16 { ROW_LANES } else { 64 } / V::WORDS;
    for first in vector_starts::<V>() {
        let picks = v.load(&picks[first..]);
        let which = v.and(picks, v.splat(((vectors - 1) * V::WORDS) as u32));
        let mut words = v.permute(v.load(table), picks);
        for start in (1..vectors).map(|vector| vector * V::WORDS) {
            words = v.select(
                v.equal(which, v.splat(start as u32)),
                v.permute(v.load(&table[start..]), picks),
                words,
            );
        }
        v.store(words, &mut values[first..]);
    }
    values
}
