//! Takes an instruction's modifiers, which are named without their dots. One that is left over stops the run by name.

use super::{Lowered, Lowering, malformed, unsupported};
use crate::emulator::ptx::types::{Space, Ty};

/// How the names start of the types that only processors after sm_90 have.
const NEWER_TYPES: [&str; 12] = [
    "e2m", "e3m", "e4m3x4", "e5m2x4", "ue", "b4x", "b6x", "b8x", "b256", "b1024", "u2", "s2",
];

impl<'a> Lowering<'a> {
    /// Takes the first modifier that `read` makes something of.
    pub fn take<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let mut numbered = self.modifiers.iter().enumerate();
        let (index, found) = numbered.find_map(|(index, it)| Some((index, read(it)?)))?;
        self.modifiers.remove(index);
        Some(found)
    }

    /// Takes the modifier, if it is there.
    pub fn accept(&mut self, modifier: &str) -> bool {
        self.take(|own| (own == modifier).then_some(())).is_some()
    }

    /// Takes those of the modifiers that are there.
    pub fn accept_all(&mut self, modifiers: &[&str]) {
        self.modifiers.retain(|own| !modifiers.contains(own));
    }

    /// Takes the first modifier that is among the choices.
    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take(|own| Some(choices.iter().find(|(name, _)| *name == own)?.1))
    }

    /// Takes the next type.
    pub fn ty(&mut self) -> Lowered<Ty> {
        let is_newer = |name: &&str| NEWER_TYPES.iter().any(|part| name.starts_with(part));
        match (
            self.take(Ty::named),
            self.modifiers.iter().copied().find(is_newer),
        ) {
            (Some(ty), _) => Ok(ty),
            (None, Some(name)) => unsupported(format!("`.{name}`")),
            _ if self.launch.module.is_newer => unsupported("no type that it knows"),
            _ => malformed("lacks a type"),
        }
    }

    /// Takes the next state space.
    pub fn space(&mut self) -> Space {
        self.choose(&Space::NAMES).unwrap_or(Space::Generic)
    }
}
