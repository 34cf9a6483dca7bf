//! Which bits of a group's registers are undefined.
//!
//! Nearly always a register is wholly defined or wholly untouched, and two masks of waves say so. Only
//! in between does it have a [`Shadow`].

use super::origin::Origin;
use crate::emulator::engine::instruction::Use;
use crate::emulator::engine::row::{RowId, lanes};
use crate::emulator::engine::wave::ScalarUnit;

pub const MAX_LANES: usize = 64;

/// A word for each lane of a vector register. A scalar register has only the first.
pub type Words = [u32; MAX_LANES];

/// A mask of the lanes of a vector register, or of the bits of a scalar one.
pub type Places = u64;

pub fn each_place(mut places: Places) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (places != 0).then_some(places.trailing_zeros() as usize % MAX_LANES)?;
        places &= places - 1;
        Some(place)
    })
}

/// The scalar registers and the rows, in one numbering.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Register(pub usize);

impl Register {
    const FIRST_ROW: usize = 256;

    pub fn scalar(number: u8) -> Self {
        Self(number.into())
    }

    pub fn row(row: RowId) -> Self {
        Self(Self::FIRST_ROW + usize::from(row))
    }

    /// Those that a use names, without its index.
    #[inline(always)]
    pub fn named(used: &Use) -> impl Iterator<Item = Self> + use<> {
        let base = usize::from(used.is_vector()) * Self::FIRST_ROW;
        (used.registers.clone()).map(move |number| Self(base + usize::from(number)))
    }

    /// Those that a use comes to in one wave.
    #[inline(always)]
    pub fn resolved(used: &Use, unit: &ScalarUnit) -> impl Iterator<Item = Self> + use<> {
        let base = usize::from(used.is_vector()) * Self::FIRST_ROW;
        (used.resolve(unit)).map(move |number| Self(base + usize::from(number)))
    }

    pub fn as_row(self) -> Option<RowId> {
        self.0.checked_sub(Self::FIRST_ROW).map(|row| row as RowId)
    }

    /// The places in which `words` has any bit.
    #[inline(always)]
    pub fn places(self, words: &Words) -> Places {
        match self.as_row() {
            None => words[0].into(),
            Some(_) => (0..MAX_LANES).fold(0, |found, lane| {
                found | Places::from(words[lane] != 0) << lane
            }),
        }
    }

    /// The part of `words` that lies in `places`.
    #[inline(always)]
    pub fn within(self, words: &Words, places: Places) -> Words {
        let mut kept = [0; MAX_LANES];
        match self.as_row() {
            None => kept[0] = words[0] & places as u32,
            Some(_) if places == Places::MAX => kept = *words,
            Some(_) => each_place(places).for_each(|lane| kept[lane] = words[lane]),
        }
        kept
    }
}

/// The undefined bits of one wave's register.
pub struct Shadow {
    pub bits: Words,
    pub places: Places,
    /// The union of `bits`.
    any: u32,
    /// Only those of `places` have a meaning.
    pub origins: [Origin; MAX_LANES],
    /// The instruction that made a defined register undefined.
    pub since: Option<u64>,
}

impl Shadow {
    /// Makes all of one lane undefined, in a row or in a mask of 32 lanes.
    pub fn spoil(&mut self, register: Register, lane: usize, origin: Origin) {
        match register.as_row() {
            Some(_) => self.bits[lane] = u32::MAX,
            None => self.bits[0] |= 1 << lane,
        }
        self.origins[lane] = origin;
    }
}

/// Masks of waves.
#[derive(Clone, Copy)]
struct State {
    /// Those in which the register has an undefined bit.
    undefined: u32,
    /// Those of them in which nothing has happened to it yet, so that its shadow is out of date.
    untouched: u32,
}

impl State {
    const UNTOUCHED: Self = Self {
        undefined: u32::MAX,
        untouched: u32::MAX,
    };
    const DEFINED: Self = Self {
        undefined: 0,
        untouched: 0,
    };
}

pub struct Registers {
    initial: Vec<State>,
    /// Those beyond its end are untouched.
    states: Vec<State>,
    /// By register, then by wave. They are kept from group to group.
    shadows: Vec<Option<Box<Shadow>>>,
    waves: usize,
    wave_size: usize,
    pub all_lanes: Places,
}

impl Registers {
    pub fn new(waves: usize, wave_size: usize, defined: impl Iterator<Item = Register>) -> Self {
        let mut initial = Vec::new();
        for Register(number) in defined {
            initial.resize(initial.len().max(number + 1), State::UNTOUCHED);
            initial[number] = State::DEFINED;
        }
        Self {
            initial,
            states: Vec::new(),
            shadows: Vec::new(),
            waves,
            wave_size,
            all_lanes: Places::MAX >> (MAX_LANES - wave_size),
        }
    }

    #[inline(always)]
    pub fn wave_size(&self) -> usize {
        self.wave_size
    }

    pub fn start_group(&mut self) {
        let known = self.states.len().max(self.initial.len());
        self.states.clone_from(&self.initial);
        self.states.resize(known, State::UNTOUCHED);
    }

    #[inline(always)]
    fn state(&self, register: Register) -> State {
        *self.states.get(register.0).unwrap_or(&State::UNTOUCHED)
    }

    #[inline(always)]
    fn state_mut(&mut self, register: Register) -> &mut State {
        if self.states.len() <= register.0 {
            self.states.resize(register.0 + 1, State::UNTOUCHED);
        }
        &mut self.states[register.0]
    }

    /// The mask of the waves in which the register has an undefined bit.
    #[inline(always)]
    pub fn undefined_waves(&self, register: Register) -> u32 {
        self.state(register).undefined
    }

    /// The places of the register in which one of `bits` is undefined.
    #[inline]
    pub fn undefined(&self, register: Register, wave: usize, bits: u32) -> Places {
        if self.undefined_waves(register) >> wave & 1 == 0 {
            return 0;
        }
        match self.current_shadow(register, wave) {
            Some(shadow) if shadow.any & bits == 0 => 0,
            Some(shadow) if shadow.any & !bits == 0 => shadow.places,
            Some(shadow) => register.places(&shadow.bits.map(|word| word & bits)),
            _ if register.as_row().is_some() => self.all_lanes,
            _ => bits.into(),
        }
    }

    /// [The instruction](Shadow::since) from which on the register has been undefined.
    pub fn undefined_since(&self, register: Register, wave: usize) -> Option<u64> {
        self.current_shadow(register, wave)?.since
    }

    /// `None` if the register is defined or untouched.
    #[inline(always)]
    pub fn current_shadow(&self, register: Register, wave: usize) -> Option<&Shadow> {
        let state = self.state(register);
        let is_current = (state.undefined & !state.untouched) >> wave & 1 != 0;
        let shadow = self.shadows.get(register.0 * self.waves + wave);
        shadow.filter(|_| is_current)?.as_deref()
    }

    /// The register's shadow, brought up to date.
    pub fn shadow(&mut self, register: Register, wave: usize) -> &mut Shadow {
        let (index, all_lanes) = (register.0 * self.waves + wave, self.all_lanes);
        let state = self.state_mut(register);
        let [is_undefined, is_untouched] =
            [state.undefined, state.untouched].map(|waves| waves >> wave & 1 != 0);
        state.untouched &= !(1 << wave);
        if self.shadows.len() <= index {
            self.shadows.resize_with(index + 1, || None);
        }
        let shadow = self.shadows[index].get_or_insert_with(|| {
            Box::new(Shadow {
                bits: [0; MAX_LANES],
                places: 0,
                any: 0,
                origins: [Origin::default(); MAX_LANES],
                since: None,
            })
        });
        if is_untouched {
            shadow.bits = register.within(&[u32::MAX; MAX_LANES], all_lanes);
            shadow.places = register.as_row().map_or(u32::MAX.into(), |_| all_lanes);
            (shadow.any, shadow.since) = (u32::MAX, None);
            shadow.origins.fill(Origin::default());
        } else if !is_undefined {
            (shadow.bits, shadow.places) = ([0; MAX_LANES], 0);
            (shadow.any, shadow.since) = (0, None);
        }
        shadow
    }

    /// Lets `change` set the bits and origins of the register's shadow.
    pub fn update(&mut self, register: Register, wave: usize, change: impl FnOnce(&mut Shadow)) {
        let shadow = self.shadow(register, wave);
        change(shadow);
        shadow.places = register.places(&shadow.bits);
        shadow.any = shadow.bits.iter().fold(0, |any, word| any | word);
        let is_undefined = u32::from(shadow.any != 0);
        let state = self.state_mut(register);
        state.undefined = state.undefined & !(1 << wave) | is_undefined << wave;
    }

    /// The mask of the waves in which the register is wholly undefined, with no read to blame.
    #[inline(always)]
    pub fn untouched_waves(&self, register: Register) -> u32 {
        self.state(register).untouched
    }

    #[inline(always)]
    pub fn make_untouched(&mut self, register: Register, waves: u32) {
        let state = self.state_mut(register);
        state.undefined |= waves;
        state.untouched |= waves;
    }

    /// Defines the whole register in the waves of a mask.
    #[inline(always)]
    pub fn define_whole(&mut self, register: Register, waves: u32) {
        let state = self.state_mut(register);
        state.undefined &= !waves;
        state.untouched &= !waves;
    }

    /// Defines `bits` of the register in the waves of a mask. `enabled` gives the lanes of a wave that are written.
    #[inline(always)]
    pub fn define(
        &mut self,
        register: Register,
        waves: u32,
        bits: u32,
        enabled: impl Fn(usize) -> Places,
    ) {
        for wave in lanes(self.undefined_waves(register) & waves) {
            let written = register.as_row().map_or(Places::MAX, |_| enabled(wave));
            if bits == u32::MAX && self.all_lanes & !written == 0 {
                self.define_whole(register, 1 << wave);
            } else {
                self.define_part(register, wave, bits, written);
            }
        }
    }

    #[inline(never)]
    fn define_part(&mut self, register: Register, wave: usize, bits: u32, written: Places) {
        if self.undefined(register, wave, bits) & written != 0 {
            self.update(register, wave, |shadow| {
                each_place(written).for_each(|lane| shadow.bits[lane] &= !bits)
            });
        }
    }
}

/// The lanes that a mask of lanes enables in a wave, which is all of them if there is no mask.
#[inline(always)]
pub fn enabled_lanes(enable: Option<&Use>, unit: &ScalarUnit) -> Places {
    enable.map_or(Places::MAX, |enable| {
        let first = enable.registers.start as u8;
        match enable.registers.len() {
            1 => unit.word(first).into(),
            _ => unit.pair(first),
        }
    })
}
